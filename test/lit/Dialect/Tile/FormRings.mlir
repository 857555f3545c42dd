// RUN: mla-opt %s --tile-assign-layouts --tile-form-rings --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=tile.fetch

// With four slots, three groups start before the loop. Each iteration waits for the oldest, and
// refills a slot only behind the barrier. A tile of 4 KiB is 8 copies of 16 bytes for 32 lanes.
// CHECK-LABEL: @ring
// CHECK: %[[RING:.+]] = tile.alloc {ring, slots = 4 : i32}
// CHECK-COUNT-3: tile.commit
// CHECK-NOT: tile.commit
// CHECK: scf.for
// CHECK:   tile.wait groups 2 filled %{{.+}} copies 8
// CHECK:   tile.barrier
// CHECK:   tile.async_copy {{.+}} to %[[RING]][
// CHECK:   tile.commit
// CHECK:   tile.local_load %[[RING]][
func.func @ring(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %by : i32 {
    %at = llvm.getelementptr %p[%i] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
    %slot = tile.fetch %at[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
  } {tile.slots = 4 : i32}
  return
}

// -----

// The ring of a loop that is never empty is filled once, before the enclosing loop.
// CHECK-LABEL: @spanning
// CHECK: tile.async_copy
// CHECK: scf.for
// CHECK-NOT: tile.async_copy
// CHECK:   scf.for
// CHECK:     tile.wait
func.func @spanning(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  scf.for %j = %from to %to step %by : i32 {
    %rows = tile.iota : tensor<32x1xi32>
    scf.for %i = %from to %to step %by : i32 {
      %at = llvm.getelementptr %p[%i] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %slot = tile.fetch %at[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
      %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
      tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
    } {tile.non_empty}
  }
  return
}

// -----

// Otherwise each run of the loop fills it, and a barrier keeps that from the last reads.
// CHECK-LABEL: @restarting
// CHECK-NOT: tile.async_copy
// CHECK: scf.for
// CHECK:   tile.async_copy
// CHECK:   scf.for
// CHECK:     tile.store
// CHECK:   tile.barrier
func.func @restarting(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  scf.for %j = %from to %to step %by : i32 {
    %rows = tile.iota : tensor<32x1xi32>
    scf.for %i = %from to %to step %by : i32 {
      %at = llvm.getelementptr %p[%i] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
      %slot = tile.fetch %at[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
      %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
      tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
    }
  }
  return
}

// -----

// Rows that are aligned for no copy instruction pass through registers.
// CHECK-LABEL: @staged
// CHECK-NOT: tile.async_copy
// CHECK: scf.for
// CHECK:   tile.local_store
// CHECK:   tile.barrier
// CHECK:   tile.load {{.+}}constant
func.func @staged(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %by : i32 {
    %at = llvm.getelementptr %p[%i] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
    %slot = tile.fetch %at[%rows : tensor<32x1xi32>] {alignment = 2 : i32}
        -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
  }
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %by : i32 {
    %row = tile.iota : tensor<1x1xi32>
    // expected-error @+1 {{a fetch cannot run ahead of this value}}
    %stored = tile.load %p[%row : tensor<1x1xi32>] -> tensor<1x1xi32>
    %offset = tile.extract %stored : tensor<1x1xi32>
    %at = llvm.getelementptr %p[%offset] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
    %slot = tile.fetch %at[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
  }
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  // expected-error @+1 {{expected 2 to 16 slots, but got 1}}
  scf.for %i = %from to %to step %by : i32 {
    %slot = tile.fetch %p[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
  } {tile.slots = 1 : i32}
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %from: i64, %to: i64, %by: i64)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  // expected-error @+1 {{must count in i32 to hold a ring}}
  scf.for %i = %from to %to step %by : i64 {
    %slot = tile.fetch %p[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
  }
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %by : i32 {
    // expected-error @+1 {{can only be used by tile.local_load}}
    %slot = tile.fetch %p[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.local_store %t, %slot : tensor<32x64xf16> -> !tile.shared<tensor<32x64xf16>>
  }
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  // expected-error @+1 {{must stand directly in an scf.for}}
  %slot = tile.fetch %p[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
  return
}

// -----

// The first copies overtake other work, but not the wait for the previous kernel.
// CHECK-LABEL: @awaiting
// CHECK-NOT: tile.async_copy
// CHECK: tile.await_previous
// CHECK: tile.async_copy
// CHECK: tile.pause
// CHECK: scf.for
// CHECK-NOT: tile.admit_next
// CHECK: return
func.func @awaiting(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  tile.await_previous
  tile.pause
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %by : i32 {
    %slot = tile.fetch %p[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
  } {tile.slots = 2 : i32}
  return
}

// -----

// The next kernel is admitted once no copy is left to start, and also if the loop was empty.
// CHECK-LABEL: @admitting
// CHECK: scf.for
// CHECK:   tile.barrier
// CHECK:   %[[DONE:.+]] = arith.cmpi ne
// CHECK-NEXT: scf.if %[[DONE]]
// CHECK-NEXT: tile.admit_next
// CHECK:   scf.yield
// CHECK: tile.admit_next
// CHECK-NEXT: return
func.func @admitting(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %by : i32 {
    %slot = tile.fetch %p[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
  } {tile.slots = 2 : i32}
  tile.admit_next
  return
}

// -----

// CHECK-LABEL: @group
// CHECK: %[[RING:.+]] = tile.alloc {ring
// CHECK: tile.group_mma %{{.+}}, %[[RING]][%
!slot = !tile.shared<tensor<64x64xf16>>
func.func @group(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %rows = tile.iota : tensor<64x1xi32>
  %a = arith.constant dense<1.0> : tensor<64x64xf16>
  %c = arith.constant dense<0.0> : tensor<64x64xf32>
  scf.for %i = %from to %to step %by : i32 {
    %slot = tile.fetch %p[%rows : tensor<64x1xi32>] -> !slot
    %d = tile.group_mma %a, %slot, %c : tensor<64x64xf16>, !slot -> tensor<64x64xf32>
    tile.store %d : tensor<64x64xf32> to %p[%rows : tensor<64x1xi32>]
  }
  return
}

// -----

!slot = !tile.shared<tensor<64x64xf16>>
func.func @f(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %rows = tile.iota : tensor<64x1xi32>
  %c = arith.constant dense<0.0> : tensor<64x64xf32>
  scf.for %i = %from to %to step %by : i32 {
    // expected-error @+1 {{can only be used by tile.local_load, or as a product's b}}
    %slot = tile.fetch %p[%rows : tensor<64x1xi32>] -> !slot
    %d = tile.group_mma %slot, %slot, %c : !slot, !slot -> tensor<64x64xf32>
    tile.store %d : tensor<64x64xf32> to %p[%rows : tensor<64x1xi32>]
  }
  return
}

// -----

// Two staged tiles take turns in one buffer. Each waits only for its own two loads.
// CHECK-LABEL: @staged
// CHECK: %[[BUFFER:.+]] = tile.alloc :
// CHECK-NOT: tile.alloc
// CHECK: scf.for
// CHECK: tile.wait groups 1 filled %{{.+}} copies 2
// CHECK: tile.local_store %{{.+}}, %[[BUFFER]]
// CHECK: tile.load
// CHECK: tile.local_load %[[BUFFER]]
// CHECK: tile.wait groups 1 filled %{{.+}} copies 2
// CHECK: tile.local_store %{{.+}}, %[[BUFFER]]
// CHECK: tile.load
// CHECK: tile.local_load %[[BUFFER]]
!tile = tensor<16x64xf16>
func.func @staged(%p: !llvm.ptr<1>, %q: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"gfx942">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<16x1xi32>
  scf.for %i = %from to %to step %by : i32 {
    %first = tile.fetch %p[%rows : tensor<16x1xi32>] {staged} -> !tile.shared<!tile>
    %t = tile.local_load %first : !tile.shared<!tile> -> !tile
    tile.store %t : !tile to %p[%rows : tensor<16x1xi32>]
    %second = tile.fetch %q[%rows : tensor<16x1xi32>] {staged} -> !tile.shared<!tile>
    %u = tile.local_load %second : !tile.shared<!tile> -> !tile
    tile.store %u : !tile to %p[%rows : tensor<16x1xi32>]
  }
  return
}
