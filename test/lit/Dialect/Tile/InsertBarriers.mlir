// Every barrier that the pass inserts is listed.
// RUN: mla-opt %s --tile-insert-barriers --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=tile.barrier

!buffer = !tile.shared<tensor<4x4xf32>>

// CHECK-LABEL: @write_read_write
// CHECK: tile.local_store
// CHECK: tile.barrier
// CHECK: tile.local_load
// CHECK: tile.local_load
// CHECK: tile.barrier
// CHECK: tile.local_store
func.func @write_read_write(%t: tensor<4x4xf32>) {
  %a = tile.alloc : !buffer
  tile.local_store %t, %a : tensor<4x4xf32> -> !buffer
  %x = tile.local_load %a : !buffer -> tensor<4x4xf32>
  %y = tile.local_load %a : !buffer -> tensor<4x4xf32>
  tile.local_store %t, %a : tensor<4x4xf32> -> !buffer
  return
}

// CHECK-LABEL: @one_serves_two_buffers
// CHECK: tile.local_store
// CHECK: tile.local_store
// CHECK: tile.barrier
// CHECK: tile.local_load
// CHECK: tile.local_load
func.func @one_serves_two_buffers(%t: tensor<4x4xf32>) {
  %a = tile.alloc : !buffer
  %b = tile.alloc : !buffer
  tile.local_store %t, %a : tensor<4x4xf32> -> !buffer
  tile.local_store %t, %b : tensor<4x4xf32> -> !buffer
  %x = tile.local_load %a : !buffer -> tensor<4x4xf32>
  %y = tile.local_load %b : !buffer -> tensor<4x4xf32>
  return
}

// The next iteration's write must wait for this one's read.
// CHECK-LABEL: @back_edge
// CHECK: tile.alloc
// CHECK: scf.for
// CHECK: tile.barrier
// CHECK: tile.local_store
// CHECK: tile.barrier
// CHECK: tile.local_load
func.func @back_edge(%t: tensor<4x4xf32>, %n: i32) {
  %a = tile.alloc : !buffer
  scf.for %i = %n to %n step %n : i32 {
    tile.local_store %t, %a : tensor<4x4xf32> -> !buffer
    %x = tile.local_load %a : !buffer -> tensor<4x4xf32>
  }
  return
}

// A barrier on one path does not order the other.
// CHECK-LABEL: @branch
// CHECK: tile.local_store
// CHECK: scf.if
// CHECK: tile.barrier
// CHECK: tile.barrier
// CHECK: tile.local_load
func.func @branch(%t: tensor<4x4xf32>, %c: i1) {
  %a = tile.alloc : !buffer
  tile.local_store %t, %a : tensor<4x4xf32> -> !buffer
  scf.if %c {
    tile.barrier
  }
  %x = tile.local_load %a : !buffer -> tensor<4x4xf32>
  return
}

// CHECK-LABEL: @ring
// CHECK: tile.local_store
// CHECK: tile.local_load
func.func @ring(%t: tensor<4x4xf32>) {
  %a = tile.alloc {ring} : !buffer
  tile.local_store %t, %a : tensor<4x4xf32> -> !buffer
  %x = tile.local_load %a : !buffer -> tensor<4x4xf32>
  return
}

// -----

!buffer = !tile.shared<tensor<4x4xf32>>
func.func @f(%t: tensor<4x4xf32>) {
  %a = tile.alloc : !buffer
  tile.local_store %t, %a : tensor<4x4xf32> -> !buffer
  %c = tile.any_above %t, %t : tensor<4x4xf32>, tensor<4x4xf32>
  // expected-error @+1 {{needs a barrier, but not all waves may take it}}
  scf.if %c {
    %x = tile.local_load %a : !buffer -> tensor<4x4xf32>
  }
  return
}

// -----

// A product reads both of its buffers until its wait, and needs a fence to see what was stored.
!buffer = !tile.shared<tensor<64x64xbf16>>
// CHECK-LABEL: @group
// CHECK: tile.local_store
// CHECK-NEXT: tile.fence operands
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.async_mma
// CHECK: tile.barrier
// CHECK-NEXT: tile.mma_wait
// CHECK-NEXT: tile.barrier
// CHECK: tile.local_store
func.func @group(%t: tensor<64x64xbf16>, %c: tensor<64x64xf32>) {
  %a = tile.alloc : !buffer
  %b = tile.alloc : !buffer
  tile.local_store %t, %a : tensor<64x64xbf16> -> !buffer
  %d = tile.async_mma %a, %b, %c : !buffer, !buffer -> tensor<64x64xf32>
  tile.barrier
  tile.mma_wait pending 0
  tile.local_store %t, %b : tensor<64x64xbf16> -> !buffer
  return
}

// -----

func.func @f(%t: tensor<4x4xf32>, %i: i32) {
  %c = tile.any_above %t, %t : tensor<4x4xf32>, tensor<4x4xf32>
  %n = arith.extui %c : i1 to i32
  // expected-error @+1 {{needs a barrier, but not all waves may take it}}
  scf.for %j = %i to %n step %i : i32 {
    tile.barrier
  }
  return
}

// -----

func.func @f(%t: tensor<4x4xf32>) {
  // expected-error @+1 {{needs a barrier, but not all waves may take it}}
  scf.while : () -> () {
    %c = tile.any_above %t, %t : tensor<4x4xf32>, tensor<4x4xf32>
    scf.condition(%c)
  } do {
    tile.barrier
    scf.yield
  }
  return
}

// -----

// Only the leader has its results.
func.func @f(%true: i1) {
  %c = tile.leader -> i1 {
    tile.yield %true : i1
  }
  // expected-error @+1 {{needs a barrier, but not all waves may take it}}
  scf.if %c {
    tile.barrier
  }
  return
}

// -----

// The disagreement may leave a region as its result.
func.func @f(%t: tensor<4x4xf32>, %same: i1) {
  %r = scf.if %same -> i1 {
    %c = tile.any_above %t, %t : tensor<4x4xf32>, tensor<4x4xf32>
    scf.yield %c : i1
  } else {
    scf.yield %same : i1
  }
  // expected-error @+1 {{needs a barrier, but not all waves may take it}}
  scf.if %r {
    tile.barrier
  }
  return
}

// -----

// Buffers that share addresses are ordered like one, and blocks of one buffer that do not meet are not.
#plain = #tile.swizzle<order = [1, 2, 4, 8], masks = [0, 0, 0, 0]>
!buffer = !tile.shared<tensor<4x4xf32>, layout = #plain>
!half = !tile.shared<tensor<2x4xf32>, layout = #plain>
// CHECK-LABEL: @addresses
// CHECK: tile.local_load
// CHECK: tile.barrier
// CHECK-NEXT: tile.local_store
// CHECK-NEXT: tile.local_store
func.func @addresses(%t: tensor<2x4xf32>) {
  %a = tile.alloc {address = 0 : i32} : !buffer
  %x = tile.local_load %a : !buffer -> tensor<4x4xf32>
  %b = tile.alloc {address = 0 : i32} : !buffer
  %top = tile.subview %b[0, 0] : !buffer -> !half
  %bottom = tile.subview %b[2, 0] : !buffer -> !half
  tile.local_store %t, %top : tensor<2x4xf32> -> !half
  tile.local_store %t, %bottom : tensor<2x4xf32> -> !half
  return
}

// -----

// CHECK-LABEL: @overlap
// CHECK: tile.workgroup_id
// CHECK-NEXT: tile.admit_next
// CHECK-NEXT: tile.await_previous
// CHECK-NEXT: tile.read
func.func @overlap(%p: !llvm.ptr<1>) attributes {tile.launch = {overlap = 1}} {
  %id = tile.workgroup_id 0
  %n = tile.read %p : i32
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>) attributes {tile.launch = {overlap = 1}} {
  // expected-error @+1 {{touches global memory before tile.await_previous}}
  %n = tile.read %p : i32
  tile.await_previous
  return
}

// -----

// A role's own barrier does not wait for the other waves that ran the opening.
!buffer = !tile.shared<tensor<4x4xf32>>
// CHECK-LABEL: @opening
// CHECK: tile.local_store
// CHECK-NEXT: tile.barrier
// CHECK-NEXT: tile.warp_specialize
// CHECK: tile.barrier
func.func @opening(%t: tensor<4x4xf32>) {
  %a = tile.alloc : !buffer
  tile.local_store %t, %a : tensor<4x4xf32> -> !buffer
  tile.warp_specialize {
    tile.role <"reader", waves = 2> {
      tile.barrier
      %x = tile.local_load %a : !buffer -> tensor<4x4xf32>
    }
  }
  return
}

// -----

// A fence of another kind is no substitute.
!buffer = !tile.shared<tensor<64x64xbf16>>
// CHECK-LABEL: @other_fence
// CHECK: tile.fence operands
// CHECK-NEXT: tile.fence release
// CHECK-NEXT: tile.barrier
func.func @other_fence(%t: tensor<64x64xbf16>, %c: tensor<64x64xf32>) {
  %a = tile.alloc : !buffer
  tile.local_store %t, %a : tensor<64x64xbf16> -> !buffer
  tile.fence release
  %d = tile.async_mma %a, %a, %c : !buffer, !buffer -> tensor<64x64xf32>
  return
}

// -----

!buffer = !tile.shared<tensor<64x64xbf16>>
func.func @f(%a: !buffer, %t: tensor<64x64xf32>) {
  %c = tile.any_above %t, %t : tensor<64x64xf32>, tensor<64x64xf32>
  // expected-error @+1 {{needs a warpgroup, but not all waves may take it}}
  scf.if %c {
    %d = tile.async_mma %a, %a, %t : !buffer, !buffer -> tensor<64x64xf32>
  }
  return
}
