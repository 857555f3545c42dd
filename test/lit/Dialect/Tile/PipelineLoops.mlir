// RUN: mla-opt %s --tile-assign-layouts --tile-pipeline-loops --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=tile.fetch

// RUN: %refused mla-opt %S/../../../compiler/gemm.mlir --mla-select-schedule=target=gfx950 \
// RUN:   --tile-pipeline-loops | FileCheck %s --check-prefix=EARLY
// EARLY: needs layouts; run tile-assign-layouts first

// With four slots, three are committed before the loop: empty ones, if it does not run. Each
// iteration waits for the oldest, and fills the one that the iteration before has released.
// CHECK-LABEL: @ahead
// CHECK: %[[PIPE:.+]] = tile.pipe depth 4
// CHECK-COUNT-6: tile.commit %[[PIPE]]
// CHECK-NOT: tile.commit
// CHECK: scf.for
// CHECK:   %[[OLDEST:.+]] = tile.wait %[[PIPE]] filled
// CHECK:   %[[FREE:.+]] = tile.acquire %[[PIPE]]
// CHECK:   tile.async_copy {{.+}} to %[[FREE]]
// CHECK:   tile.commit %[[PIPE]]
// CHECK:   tile.local_load %[[OLDEST]]
// CHECK:   tile.release %[[PIPE]]
func.func @ahead(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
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

// The pipe of a loop that is never empty is filled once, before the enclosing loop.
// CHECK-LABEL: @spanning
// CHECK: tile.pipe
// CHECK: tile.async_copy
// CHECK: scf.for
// CHECK-NOT: tile.async_copy
// CHECK:   scf.for
// CHECK:     tile.wait
func.func @spanning(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %j = %from to %to step %by : i32 {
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

// Otherwise each run of the loop has a pipe of its own.
// CHECK-LABEL: @restarting
// CHECK-NOT: tile.pipe
// CHECK: scf.for
// CHECK:   tile.pipe
// CHECK:   tile.async_copy
// CHECK:   scf.for
func.func @restarting(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %j = %from to %to step %by : i32 {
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

// Registers cannot be indexed, so each of the two tiles that wait in them gets a pipe and a copy of
// the body.
// CHECK-LABEL: @staged
// CHECK: %[[FIRST:.+]] = tile.pipe depth 2 {staged}
// CHECK: %[[SECOND:.+]] = tile.pipe depth 2 {staged}
// CHECK: scf.for
// CHECK:   tile.wait %[[FIRST]]
// CHECK:   tile.store
// CHECK:   tile.wait %[[SECOND]]
// CHECK:   scf.if
// CHECK:     tile.store
func.func @staged(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"gfx942">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %by : i32 {
    %at = llvm.getelementptr %p[%i] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
    %slot = tile.fetch %at[%rows : tensor<32x1xi32>] {staged} -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
  } {tile.slots = 3 : i32}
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
  // expected-error @+1 {{must count in signed i32 to be pipelined}}
  scf.for %i = %from to %to step %by : i64 {
    %slot = tile.fetch %p[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
  }
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  // expected-error @+1 {{must stand directly in an scf.for}}
  %slot = tile.fetch %p[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
  %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
  tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %by : i32 {
    %at = llvm.getelementptr %p[%i] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
    // expected-error @+1 {{has no role, so it must be staged like the loop's other fetches}}
    %slot = tile.fetch %at[%rows : tensor<32x1xi32>] {slots = 2 : i32} -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
  }
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  %long = arith.extsi %by : i32 to i64
  // expected-error @+1 {{must count in signed i32 to be pipelined}}
  scf.for %j = %long to %long step %long : i64 {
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

func.func @f(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %by : i32 {
    // expected-error @+1 {{can only be read, by loads and products}}
    %slot = tile.fetch %p[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    tile.local_store %t, %slot : tensor<32x64xf16> -> !tile.shared<tensor<32x64xf16>>
  }
  return
}

// -----

// In two bursts, the second half of a slot is copied after the last branch, and committed then.
// CHECK-LABEL: @bursts
// CHECK: scf.for
// CHECK:   %[[FREE:.+]] = tile.acquire
// CHECK:   %[[FIRST:.+]] = tile.subview %[[FREE]][0, 0]
// CHECK:   tile.async_copy {{.+}} to %[[FIRST]]
// CHECK:   {tile.expect = true}
// CHECK:   tile.store
// CHECK:   %[[SECOND:.+]] = tile.subview %[[FREE]][16, 0]
// CHECK:   tile.async_copy {{.+}} to %[[SECOND]]
// CHECK:   tile.commit
func.func @bursts(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32, %stores: i1)
    attributes {tile.target = #tile.target<"gfx950">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %to step %by : i32 {
    %at = llvm.getelementptr %p[%i] : (!llvm.ptr<1>, i32) -> !llvm.ptr<1>, i8
    %slot = tile.fetch %at[%rows : tensor<32x1xi32>] -> !tile.shared<tensor<32x64xf16>>
    %t = tile.local_load %slot : !tile.shared<tensor<32x64xf16>> -> tensor<32x64xf16>
    scf.if %stores {
      tile.store %t : tensor<32x64xf16> to %p[%rows : tensor<32x1xi32>]
    }
  } {tile.bursts = 2 : i32}
  return
}
