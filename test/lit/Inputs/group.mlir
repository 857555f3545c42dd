// Two products of a warpgroup on each fetched tile, as attention has them.

#group = #tile.tiling<"wgmma.k16.bf16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 2, 4, 8],
                      wave_m = [16, 32], wave_n = [0, 0], wave_k = [0, 0]>
!operand = tensor<64x64xbf16>
!sum = tensor<64x64xf32>

func.func @group(%data: !llvm.ptr<1> {tile.name = "data"}, %result: !llvm.ptr<1> {tile.name = "result"},
                 %n: i32 {tile.name = "n"})
    attributes {tile.waves = 4 : i32} {
  %c0 = arith.constant 0 : i32
  %c1 = arith.constant 1 : i32
  %iota = tile.iota : tensor<64x1xi32>
  %stride = arith.constant dense<256> : tensor<64x1xi32>
  %rows = arith.muli %iota, %stride : tensor<64x1xi32>
  %zero = arith.constant dense<0.0> : !sum
  %q = tile.load %data[%rows : tensor<64x1xi32>] -> !operand
  %out = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zero) -> !sum : i32 {
    %slot = tile.fetch %data[%rows : tensor<64x1xi32>] -> !tile.shared<!operand>
    %k = tile.local_load %slot : !tile.shared<!operand> -> !operand
    %s = tile.mma %q, %k, %zero {tiling = #group, transposed} : !operand, !operand -> !sum
    %p = arith.truncf %s : !sum to !operand
    %next = tile.mma %p, %k, %sum {tiling = #group, depth = 64 : i32} : !operand, !operand -> !sum
    scf.yield %next : !sum
  }
  tile.store %out : !sum to %result[%rows : tensor<64x1xi32>]
  return
}
