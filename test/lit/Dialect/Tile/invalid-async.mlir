// Roles, pipes, and asynchronous copies and products.
// RUN: mla-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{expected waves that are a power of two up to 16}}
#a = #tile.role<"producer", waves = 3>

// -----

// expected-error @+1 {{and registers that are not negative}}
#a = #tile.role<"producer", waves = 4, registers = -8>

// -----

// expected-error @+1 {{expected a tile, but got}}
!t = !tile.pipe<f32>

// -----

// expected-error @+1 {{expected a tile of 4 to 64-bit elements}}
!t = !tile.pipe<tensor<4x4xi1>>

// -----

func.func @f() {
  // expected-error @+1 {{must hold only roles, and end the kernel}}
  tile.warp_specialize {
    tile.barrier
  }
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{must hold only roles, and end the kernel}}
  tile.warp_specialize {
    tile.role <"a", waves = 1> {}
  }
  tile.barrier
  return
}

// -----

func.func @f(%t: tensor<4x4xf32>) {
  tile.warp_specialize {
    tile.role <"a", waves = 1> {
      // expected-error @+1 {{uses a tile from outside its role}}
      %r = arith.negf %t : tensor<4x4xf32>
    }
  }
  return
}

// -----

#role = #tile.role<"a", waves = 4>
func.func @f(%t: tensor<4x4xf32>) {
  // expected-error @+1 {{expected a buffer for each tile}}
  %r = tile.handoff %t, %t : tensor<4x4xf32>, tensor<4x4xf32> {role = #role, slots = 1 : i32}
      -> !tile.shared<tensor<4x4xf32>>
  return
}

// -----

#role = #tile.role<"a", waves = 4>
func.func @f(%t: tensor<4x4xf32>) {
  // expected-error @+1 {{must stand directly in an scf.for to be late}}
  %r = tile.handoff %t : tensor<4x4xf32> {role = #role, slots = 1 : i32, late}
      -> !tile.shared<tensor<4x4xf32>>
  return
}

// -----

#role = #tile.role<"a", waves = 4>
func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @+1 {{expected a tile like 'tensor<4x4xf32>'}}
  %r = tile.handoff %t : tensor<4x8xf32> {role = #role, slots = 1 : i32} -> !tile.shared<tensor<4x4xf32>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{attribute 'depth' failed to satisfy constraint}}
  %r = tile.pipe depth 17 : !tile.pipe<tensor<4x4xf32>>
  return
}

// -----

!b = !tile.shared<tensor<64x64xbf16>>
func.func @f(%p: !llvm.ptr<1>, %o: tensor<32x1xi32>, %b: !b) {
  %half = tile.subview %b[0, 0] : !b -> !tile.shared<tensor<32x64xbf16>>
  // expected-error @+1 {{expected a whole slot}}
  tile.async_copy %p[%o : tensor<32x1xi32>] to %half : !tile.shared<tensor<32x64xbf16>>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %n: i32, %s: i64) {
  %twice = arith.addi %n, %n : i32
  // expected-error @+1 {{expected arguments of the kernel}}
  %map = tile.tensor_map %p, %twice, %s, %s {offset = 0 : i32, width = 128 : i32, box_rows = 64 : i32}
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %n: i32, %s: i64) {
  // expected-error @+1 {{expected an offset and a width that are multiples of 16}}
  %map = tile.tensor_map %p, %n, %s, %s {offset = 8 : i32, width = 128 : i32, box_rows = 64 : i32}
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %n: i32, %s: i64) {
  // expected-error @+1 {{box_rows that are a power of two from 8 to 256}}
  %map = tile.tensor_map %p, %n, %s, %s {offset = 0 : i32, width = 128 : i32, box_rows = 4 : i32}
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %n: i32, %s: i64)
    attributes {tile.target = #tile.target<"gfx950">} {
  // expected-error @+1 {{gfx950 has no copy engine for tensor maps}}
  %map = tile.tensor_map %p, %n, %s, %s {offset = 0 : i32, width = 128 : i32, box_rows = 64 : i32}
  return
}

// -----

!b = !tile.shared<tensor<64x64xbf16>>
func.func @f(%p: !llvm.ptr<1>, %n: i32, %s: i64, %i: tensor<1x1xi32>) {
  %map = tile.tensor_map %p, %n, %s, %s {offset = 0 : i32, width = 128 : i32, box_rows = 64 : i32}
  // expected-error @+1 {{needs a role}}
  %r = tile.tma_fetch %map[%i, %i] rows %i : tensor<1x1xi32> -> !b
  return
}

// -----

#role = #tile.role<"a", waves = 4>
!b = !tile.shared<tensor<64x64xbf16>>
func.func @f(%p: !llvm.ptr<1>, %n: i32, %s: i64, %i: tensor<1x1xi32>) {
  %map = tile.tensor_map %p, %n, %s, %s {offset = 0 : i32, width = 128 : i32, box_rows = 32 : i32}
  // expected-error @+1 {{a column of its boxes that fills 64 rows}}
  %r = tile.tma_fetch %map[%i, %i] rows %i : tensor<1x1xi32> {role = #role} -> !b
  return
}

// -----

#role = #tile.role<"a", waves = 4>
!b = !tile.shared<tensor<64x64xbf16>>
func.func @f(%p: !llvm.ptr<1>, %n: i32, %s: i64, %i: tensor<1x1xi32>) {
  %map = tile.tensor_map %p, %n, %s, %s {offset = 0 : i32, width = 256 : i32, box_rows = 64 : i32}
  // expected-error @+1 {{expected rows of at least the map's 256 bytes}}
  %r = tile.tma_fetch %map[%i, %i] rows %i : tensor<1x1xi32> {role = #role} -> !b
  return
}

// -----

!b = !tile.shared<tensor<64x64xbf16>>
func.func @f(%p: !llvm.ptr<1>, %n: i32, %s: i64, %i: tensor<1x1xi32>, %b: !b) {
  %map = tile.tensor_map %p, %n, %s, %s {offset = 0 : i32, width = 128 : i32, box_rows = 32 : i32}
  %half = tile.subview %b[0, 0] : !b -> !tile.shared<tensor<32x64xbf16>>
  // expected-error @+1 {{expected a whole slot}}
  tile.tma_copy %map[%i, %i] rows %i : tensor<1x1xi32> to %half : !tile.shared<tensor<32x64xbf16>>
  return
}

// -----

!b = !tile.shared<tensor<64x64xbf16>>
func.func @f(%a: tensor<64x32xbf16>, %b: !b, %c: tensor<64x64xf32>) {
  // expected-error @+1 {{expected b to have k = 32, but got 64}}
  %r = tile.async_mma %a, %b, %c : tensor<64x32xbf16>, !b -> tensor<64x64xf32>
  return
}

// -----

!b = !tile.shared<tensor<64x64xbf16>>
func.func @f(%b: !b, %c: tensor<64x128xf32>) {
  // expected-error @+1 {{expected a column of c that is a multiple of 64}}
  %r = tile.async_mma %b, %b, %c {column = 32 : i32} : !b, !b -> tensor<64x128xf32>
  return
}

// -----

#tiling = #tile.tiling<"mma.m16n8k16.bf16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 2, 4, 8],
                       wave_m = [16, 32], wave_n = [0, 0], wave_k = [0, 0]>
!b = !tile.shared<tensor<64x64xbf16>>
func.func @f(%b: !b, %c: tensor<64x64xf32>)
    attributes {tile.target = #tile.target<"sm_90a">} {
  // expected-error @+1 {{does not fit mma.m16n8k16.bf16: it is one wave's instruction}}
  %r = tile.async_mma %b, %b, %c {tiling = #tiling} : !b, !b -> tensor<64x64xf32>
  return
}

// -----

#tiling = #tile.tiling<"wgmma.k16.bf16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 2, 4, 8],
                       wave_m = [0, 0], wave_n = [16, 32], wave_k = [0, 0]>
!b = !tile.shared<tensor<64x64xbf16>>
func.func @f(%b: !b, %c: tensor<64x64xf32>)
    attributes {tile.target = #tile.target<"sm_90a">} {
  // expected-error @+1 {{the waves of a warpgroup must split m}}
  %r = tile.async_mma %b, %b, %c {tiling = #tiling} : !b, !b -> tensor<64x64xf32>
  return
}

// -----

#tiling = #tile.tiling<"wgmma.k16.bf16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 2, 4, 8],
                       wave_m = [16, 32], wave_n = [0, 0], wave_k = [0, 0]>
!b = tensor<64x64xbf16>
func.func @f(%b: !b, %c: tensor<64x64xf32>)
    attributes {tile.target = #tile.target<"sm_90a">} {
  // expected-error @+1 {{expected b to be a buffer}}
  %r = tile.async_mma %b, %b, %c {tiling = #tiling} : !b, !b -> tensor<64x64xf32>
  return
}

// -----

func.func @f(%pipe: !tile.pipe<tensor<4x4xf32>>) {
  tile.leader {
    // expected-error @+1 {{needs all threads, but the leader is alone}}
    tile.commit %pipe : !tile.pipe<tensor<4x4xf32>>
  }
  return
}

// -----

#tiling = #tile.tiling<"wgmma.k16.bf16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 2, 4, 8],
                       wave_m = [16, 32], wave_n = [0, 0], wave_k = [0, 0]>
func.func @f(%x: tensor<64x64xbf16>, %c: tensor<64x128xf32>) attributes {tile.target = #tile.target<"sm_90a">} {
  // expected-error @+1 {{expected one share for a warpgroup's instruction}}
  %r = tile.mma %x, %x, %c {tiling = #tiling} : tensor<64x64xbf16>, tensor<64x64xbf16> -> tensor<64x128xf32>
  return
}
