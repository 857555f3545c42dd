// RUN: mla-opt %s --tile-lower-delays | FileCheck %s --implicit-check-not="tile.delay "
// RUN: mla-opt %s --tile-lower-delays --tile-assign-layouts --tile-form-rings \
// RUN:   | FileCheck %s --check-prefix=RINGS

!tile = tensor<32x64xf16>

// A fetched tile stays where it landed, so of four slots only two are on their way.
// CHECK-LABEL: @fetched
// CHECK-NOT: tile.alloc
// CHECK: %[[SLOT:.+]] = tile.fetch
// CHECK: tile.local_load %[[SLOT]] {delay = 1 : i32}
// RINGS-LABEL: @fetched
// RINGS: tile.wait groups 1
func.func @fetched(%p: !llvm.ptr<1>, %from: i32, %to: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %one = arith.constant 1 : i32
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %one : i32 {
    %slot = tile.fetch %p[%rows : tensor<32x1xi32>] -> !tile.shared<!tile>
    %t = tile.local_load %slot : !tile.shared<!tile> -> !tile
    %previous = tile.delay %t by 1 : !tile
    tile.store %previous : !tile to %p[%rows : tensor<32x1xi32>]
  } {tile.slots = 4 : i32}
  return
}

// Both delays of a computed tile share one ring, and the loop gets a barrier.
// CHECK-LABEL: @computed
// CHECK: %[[RING:.+]] = tile.alloc {ring, slots = 3 : i32}
// CHECK: scf.for
// CHECK-NEXT: tile.barrier
// CHECK: %[[NOW:.+]] = arith.remui
// CHECK-COUNT-2: tile.local_load %[[RING]][
// CHECK: tile.local_store %{{.+}}, %[[RING]][%[[NOW]]]
func.func @computed(%p: !llvm.ptr<1>, %t: f16, %from: i32, %to: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %one = arith.constant 1 : i32
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %one : i32 {
    %now = tile.splat %t : !tile
    %previous = tile.delay %now by 1 : !tile
    %earlier = tile.delay %now by 2 : !tile
    %sum = arith.addf %previous, %earlier : !tile
    tile.store %sum : !tile to %p[%rows : tensor<32x1xi32>]
  }
  return
}
