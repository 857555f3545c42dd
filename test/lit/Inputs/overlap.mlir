// A kernel that says itself where it waits for its predecessor.
func.func @overlap(%data: !llvm.ptr<1> {tile.name = "data"}) attributes {tile.waves = 1 : i32} {
  %start = arith.constant dense<0> : tensor<1x1xi32>
  tile.await_previous
  %row = tile.load %data[%start : tensor<1x1xi32>] -> tensor<1x32xf32>
  tile.admit_next
  %negated = arith.negf %row : tensor<1x32xf32>
  tile.store %negated : tensor<1x32xf32> to %data[%start : tensor<1x1xi32>]
  return
}
