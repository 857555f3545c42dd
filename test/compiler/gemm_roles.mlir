// gemm.mlir with its asynchrony written out: a producer role copies into a pipe, and a consumer
// multiplies from its slots. Each workgroup computes 64 × 64 of c. On Hopper the pipe becomes
// mbarriers and the product wgmma; on AMD the two roles alternate at a barrier.

!pointer = !llvm.ptr<1>
!column = tensor<64x1xi32>
!slot = !tile.shared<tensor<64x64xbf16>>
!pipe = !tile.pipe<tensor<64x64xbf16>, tensor<64x64xbf16>>
!sum = tensor<64x64xf32>

func.func @gemm_roles(%a: !pointer {tile.name = "a"}, %b: !pointer {tile.name = "b"},
                      %c: !pointer {tile.name = "c"}, %m: i32 {tile.name = "m"},
                      %n: i32 {tile.name = "n"}, %k: i32 {tile.name = "k"})
    attributes {tile.waves = 4 : i32, tile.launch = {rows = 64}} {
  %c0 = arith.constant 0 : i32
  %c64 = arith.constant 64 : i32
  %id = tile.workgroup_id 0
  %across = arith.divui %n, %c64 : i32
  %blockRow = arith.divui %id, %across : i32
  %blockColumn = arith.remui %id, %across : i32
  %row = arith.muli %blockRow, %c64 : i32
  %column = arith.muli %blockColumn, %c64 : i32
  %rowsLeft = arith.subi %m, %row : i32
  %tiles = tile.pipe depth 3 : !pipe

  tile.warp_specialize {
    tile.role <"producer", waves = 2, registers = 56> {
      %iota = tile.iota : !column
      %bf16Bytes = arith.constant dense<2> : !column
      %steps = arith.muli %iota, %bf16Bytes : !column
      %aStrides = tile.splat %k : !column
      %bStrides = tile.splat %n : !column
      %aOffsets = arith.muli %steps, %aStrides : !column
      %bOffsets = arith.muli %steps, %bStrides : !column
      %aRow = arith.muli %row, %k : i32
      scf.for %depth = %c0 to %k step %c64 : i32 {
        %aStart = arith.addi %aRow, %depth : i32
        %bRow = arith.muli %depth, %n : i32
        %bStart = arith.addi %bRow, %column : i32
        %aBase = llvm.getelementptr %a[%aStart] : (!pointer, i32) -> !pointer, bf16
        %bBase = llvm.getelementptr %b[%bStart] : (!pointer, i32) -> !pointer, bf16
        %aSlot, %bSlot = tile.acquire %tiles : !pipe
        tile.async_copy %aBase[%aOffsets : !column] rows %rowsLeft to %aSlot : !slot
        tile.async_copy %bBase[%bOffsets : !column] to %bSlot : !slot
        tile.commit %tiles : !pipe
      }
    }

    tile.role <"consumer", waves = 4> {
      %zero = arith.constant dense<0.0> : !sum
      %product = scf.for %depth = %c0 to %k step %c64 iter_args(%sum = %zero) -> !sum : i32 {
        %aSlot, %bSlot = tile.wait %tiles : !pipe
        %running = tile.async_mma %aSlot, %bSlot, %sum : !slot, !slot -> !sum
        %next = tile.mma_wait pending 0, %running : !sum
        tile.release %tiles : !pipe
        scf.yield %next : !sum
      }
      %iota = tile.iota : !column
      %f32Bytes = arith.constant dense<4> : !column
      %steps = arith.muli %iota, %f32Bytes : !column
      %cStrides = tile.splat %n : !column
      %cOffsets = arith.muli %steps, %cStrides : !column
      %cRow = arith.muli %row, %n : i32
      %cStart = arith.addi %cRow, %column : i32
      %cBase = llvm.getelementptr %c[%cStart] : (!pointer, i32) -> !pointer, f32
      tile.store %product : !sum to %cBase[%cOffsets : !column] rows %rowsLeft
    }
  }
  return
}
