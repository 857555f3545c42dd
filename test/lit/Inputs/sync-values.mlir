  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %t = arith.constant dense<1.0> : !t
  %zero = arith.constant dense<0.0> : !sum
  %rows = tile.iota : tensor<64x1xi32>
  %a = tile.alloc {address = 0 : i32} : !slot
  %b = tile.alloc {address = 8192 : i32} : !slot
