// Arithmetic on pairs of f32, which invites v_pk_add_f32, v_pk_mul_f32 and v_pk_fma_f32.

llvm.func @packed_fma(%data: !llvm.ptr<1>) attributes {
    rocdl.kernel, tile.params = ["data"], tile.target = #tile.target<"gfx950">, tile.launch = {threads = 64}} {
  %lane = rocdl.workitem.id.x : i32
  %mine = llvm.getelementptr %data[%lane] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, vector<2xf32>
  %x = llvm.load %mine : !llvm.ptr<1> -> vector<2xf32>
  %high = llvm.shufflevector %x, %x [1, 1] : vector<2xf32>
  %fused = llvm.intr.fma(%x, %high, %x) : (vector<2xf32>, vector<2xf32>, vector<2xf32>) -> vector<2xf32>
  %sum = llvm.fadd %fused, %x : vector<2xf32>
  %product = llvm.fmul %sum, %x : vector<2xf32>
  llvm.store %product, %mine : vector<2xf32>, !llvm.ptr<1>
  llvm.return
}
