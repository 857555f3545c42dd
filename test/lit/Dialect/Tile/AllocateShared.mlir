// RUN: mla-opt %s --tile-allocate-shared --mlir-print-local-scope --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s

// Buffers do not overlap, and each has room for all of its slots.
// CHECK-LABEL: @addresses
// CHECK-SAME: shared_bytes = 24576
// CHECK-DAG: tile.alloc {address = 0 : i32,
// CHECK-DAG: tile.alloc {address = 12288 : i32,
func.func @addresses() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %first = tile.alloc {ring} : !tile.shared<tensor<32x32xf32>, slots = 3>
  %second = tile.alloc {ring} : !tile.shared<tensor<32x32xf16>, slots = 6>
  return
}

// -----

// Lanes that each read a row of 128 bytes would all meet in the same banks.
#rows = #tile.layout<reg = [1, 2, 4, 8, 16], lane = [32, 64, 128, 256, 512], wave = []>
// CHECK-LABEL: @swizzled
// CHECK: masks = [0, 0, 0, 0, 0, {{[1-9][0-9]*, [1-9][0-9]*, [1-9][0-9]*}}, 0, 0]
func.func @swizzled() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %ring = tile.alloc {ring} : !tile.shared<tensor<32x32xf32>>
  %t = tile.local_load %ring : !tile.shared<tensor<32x32xf32>> -> tensor<32x32xf32, #rows>
  return
}

// -----

#columns = #tile.layout<reg = [32, 64, 128, 256, 512], lane = [1, 2, 4, 8, 16], wave = []>
// CHECK-LABEL: @plain
// CHECK: masks = [{{(0, )+0}}]
func.func @plain() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %ring = tile.alloc {ring} : !tile.shared<tensor<32x32xf32>>
  %t = tile.local_load %ring : !tile.shared<tensor<32x32xf32>> -> tensor<32x32xf32, #columns>
  return
}

// -----

// expected-error @+1 {{needs 69632 bytes of shared memory, but gfx942 has 65536}}
func.func @f() attributes {tile.target = #tile.target<"gfx942">, tile.waves = 1 : i32} {
  %ring = tile.alloc {ring} : !tile.shared<tensor<32x32xf32>, slots = 17>
  return
}

// -----

func.func @f(%c: i1) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %a = tile.alloc : !tile.shared<tensor<32x32xf32>>
  // expected-error @+1 {{cannot use this buffer}}
  %b = arith.select %c, %a, %a : !tile.shared<tensor<32x32xf32>>
  return
}

// -----

func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %a = tile.alloc : !tile.shared<tensor<32x32xf32>>
  // expected-error @+1 {{needs a layout; run tile-assign-layouts first}}
  %t = tile.local_load %a : !tile.shared<tensor<32x32xf32>> -> tensor<32x32xf32>
  return
}

// -----

#columns = #tile.layout<reg = [32, 64, 128, 256, 512], lane = [1, 2, 4, 8, 16], wave = []>
func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{is accessed in a layout that splits its bytes between threads}}
  %a = tile.alloc : !tile.shared<tensor<32x32xi4>>
  %t = tile.local_load %a : !tile.shared<tensor<32x32xi4>> -> tensor<32x32xi4, #columns>
  return
}

// -----

// Matrix units dictate the swizzle of what they read, which starts anew every 1,024 bytes.
#group = #tile.tiling<"wgmma.k16.bf16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 2, 4, 8],
                      wave_m = [16, 32], wave_n = [0, 0], wave_k = [0, 0]>
!b = !tile.shared<tensor<64x64xbf16>>
// CHECK-LABEL: @operand
// CHECK: tile.alloc {address = 0 : i32, ring} : !tile.shared<tensor<1x64xf32>
// CHECK: tile.alloc {address = 1024 : i32, {{.+}} masks = [0, 0, 0, 0, 0, 0, 8, 16, 32, 0, 0, 0]
func.func @operand(%c: tensor<64x64xf32>)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %before = tile.alloc {ring} : !tile.shared<tensor<1x64xf32>, slots = 3>
  %b = tile.alloc {ring} : !b
  %d = tile.async_mma %b, %b, %c {tiling = #group} : !b, !b -> tensor<64x64xf32>
  return
}

// -----

// Buffers that would not fit otherwise share addresses, but only if their lives do not meet. A use
// in a loop lasts as long as the loop.
#l = #tile.layout<reg = [1, 2, 256, 512, 1024, 2048, 4096], lane = [4, 8, 16, 32, 64, 128], wave = []>
!t = tensor<64x128xf32, #l>
!b = !tile.shared<tensor<64x128xf32>>
// CHECK-LABEL: @liveness
// CHECK-SAME: shared_bytes = 65536
// CHECK: tile.alloc {address = 0 : i32}
// CHECK: scf.for
// CHECK: tile.alloc {address = 32768 : i32}
// CHECK: tile.alloc {address = 0 : i32}
func.func @liveness(%t: !t, %n: i32) attributes {tile.target = #tile.target<"gfx942">, tile.waves = 1 : i32} {
  %before = tile.alloc : !b
  scf.for %i = %n to %n step %n : i32 {
    %u = tile.local_load %before : !b -> !t
    %inside = tile.alloc : !b
    tile.local_store %u, %inside : !t -> !b
  }
  %after = tile.alloc : !b
  tile.local_store %t, %after : !t -> !b
  return
}

// -----

// Roles run at the same time, so their buffers never share.
!b = !tile.shared<tensor<64x128xf32>, slots = 2>
// expected-error @+1 {{needs 131072 bytes of shared memory}}
func.func @f() attributes {tile.target = #tile.target<"gfx942">, tile.waves = 1 : i32} {
  tile.warp_specialize {
    tile.role <"a", waves = 1> { %a = tile.alloc : !b }
    tile.role <"b", waves = 1> { %b = tile.alloc : !b }
  }
  return
}
