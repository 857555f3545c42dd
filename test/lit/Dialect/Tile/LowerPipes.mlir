// RUN: mla-opt %s --tile-assign-layouts --tile-lower-pipes --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not="tile.{{pipe|acquire|wait|release|barrier|mbarrier|await|commit}}"

// `--tile-form-rings` pipelines the loops first.
// RUN: mla-opt %S/../../../compiler/gemm.mlir --mla-select-schedule=target=gfx950 --tile-assign-layouts \
// RUN:   --tile-form-rings | FileCheck %s --check-prefix=RINGS --implicit-check-not="tile.{{fetch|pipe}}"
// RINGS: tile.alloc {ring} : !tile.shared<tensor<32x64xbf16>, slots = 3>

!t = tensor<32x64xf16>
!slot = !tile.shared<!t>
!pipe = !tile.pipe<!t>

// Within a role, a wait leaves the later groups in flight, and its barrier also frees the slot that
// was released before it. A tile of 4 KiB is 8 copies of 16 bytes for 32 lanes.
// CHECK-LABEL: @counted
// CHECK: %[[RING:.+]] = tile.alloc {ring} : !tile.shared<tensor<32x64xf16>, slots = 3>
// CHECK-COUNT-2: tile.commit_copies
// CHECK: scf.for
// CHECK:   tile.await_copies groups 1 filled %{{.+}} copies 8
// CHECK:   tile.barrier
// CHECK:   tile.async_copy
// CHECK:   tile.commit_copies
// CHECK:   tile.local_load
func.func @counted(%p: !llvm.ptr<1>, %n: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  %pipe = tile.pipe depth 3 : !pipe
  %first = tile.acquire %pipe : !pipe
  tile.async_copy %p[%rows : tensor<32x1xi32>] to %first : !slot
  tile.commit %pipe : !pipe
  %second = tile.acquire %pipe : !pipe
  tile.async_copy %p[%rows : tensor<32x1xi32>] to %second : !slot
  tile.commit %pipe : !pipe
  scf.for %i = %n to %n step %n : i32 {
    %full = tile.wait %pipe : !pipe
    %free = tile.acquire %pipe : !pipe
    tile.async_copy %p[%rows : tensor<32x1xi32>] to %free : !slot
    tile.commit %pipe : !pipe
    %t = tile.local_load %full : !slot -> !t
    tile.store %t : !t to %p[%rows : tensor<32x1xi32>]
    tile.release %pipe : !pipe
  }
  return
}

// A slot that has only just been released needs a barrier of its own.
// CHECK-LABEL: @refilled
// CHECK: scf.for
// CHECK:   tile.barrier
// CHECK:   tile.async_copy
// CHECK:   tile.commit_copies
// CHECK:   tile.await_copies groups 0
// CHECK:   tile.barrier
func.func @refilled(%p: !llvm.ptr<1>, %n: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  %pipe = tile.pipe depth 1 : !pipe
  scf.for %i = %n to %n step %n : i32 {
    %free = tile.acquire %pipe : !pipe
    tile.async_copy %p[%rows : tensor<32x1xi32>] to %free : !slot
    tile.commit %pipe : !pipe
    %full = tile.wait %pipe : !pipe
    %t = tile.local_load %full : !slot -> !t
    tile.store %t : !t to %p[%rows : tensor<32x1xi32>]
    tile.release %pipe : !pipe
  }
  return
}

// Rows that no copy instruction fits are loaded before the slot is free, and stored just before the next wait.
// CHECK-LABEL: @unaligned
// CHECK: scf.for
// CHECK:   tile.load {{.+}}constant
// CHECK:   tile.barrier
// CHECK:   tile.commit_copies
// CHECK:   tile.local_store
// CHECK:   tile.await_copies
// CHECK:   tile.barrier
func.func @unaligned(%p: !llvm.ptr<1>, %n: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  %pipe = tile.pipe depth 1 : !pipe
  scf.for %i = %n to %n step %n : i32 {
    %free = tile.acquire %pipe : !pipe
    tile.async_copy %p[%rows : tensor<32x1xi32>] to %free {alignment = 2 : i32} : !slot
    tile.commit %pipe : !pipe
    %full = tile.wait %pipe : !pipe
    %t = tile.local_load %full : !slot -> !t
    tile.store %t : !t to %p[%rows : tensor<32x1xi32>]
    tile.release %pipe : !pipe
  }
  return
}

// The loop carries a staged tile in registers, and stores it where it is waited for.
// CHECK-LABEL: @staged
// CHECK: %[[FIRST:.+]] = tile.load
// CHECK: scf.for {{.+}} iter_args(%[[HELD:.+]] = %[[FIRST]])
// CHECK:   tile.await_copies
// CHECK:   %[[BUFFER:.+]] = tile.alloc :
// CHECK:   %[[TYPED:.+]] = arith.bitcast %[[HELD]]
// CHECK:   tile.local_store %[[TYPED]], %[[BUFFER]]
// CHECK:   %[[NEXT:.+]] = tile.load
// CHECK:   tile.local_load %[[BUFFER]]
// CHECK:   scf.yield %[[NEXT]]
func.func @staged(%p: !llvm.ptr<1>, %n: i32)
    attributes {tile.target = #tile.target<"gfx942">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  %pipe = tile.pipe depth 2 {staged} : !pipe
  %first = tile.acquire %pipe : !pipe
  tile.async_copy %p[%rows : tensor<32x1xi32>] to %first : !slot
  tile.commit %pipe : !pipe
  scf.for %i = %n to %n step %n : i32 {
    %full = tile.wait %pipe : !pipe
    %free = tile.acquire %pipe : !pipe
    tile.async_copy %p[%rows : tensor<32x1xi32>] to %free : !slot
    tile.commit %pipe : !pipe
    %t = tile.local_load %full : !slot -> !t
    tile.store %t : !t to %p[%rows : tensor<32x1xi32>]
    tile.release %pipe : !pipe
  }
  return
}

// Between roles, each of the producer's threads arrives when its copies land, and each wave of the
// readers when it is done.
// CHECK-LABEL: @mbarriers
// CHECK: %[[FULL:.+]] = tile.mbarriers 3 arrivals 64
// CHECK: %[[EMPTY:.+]] = tile.mbarriers 3 arrivals 4
// CHECK: tile.barrier
// CHECK: tile.role <"producer"
// CHECK:   tile.mbarrier_wait %[[EMPTY]][%[[SLOT:.+]]] parity
// CHECK:   tile.async_copy
// CHECK:   tile.mbarrier_arrive %[[FULL]][%[[SLOT]]] {copies}
// CHECK: tile.role <"consumer"
// CHECK:   tile.mbarrier_wait %[[FULL]][%[[SLOT:.+]]] parity
// CHECK:   tile.local_load
// CHECK:   tile.mbarrier_arrive %[[EMPTY]][%[[SLOT]]]
func.func @mbarriers(%p: !llvm.ptr<1>, %n: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %pipe = tile.pipe depth 3 : !pipe
  tile.warp_specialize {
    tile.role <"producer", waves = 2> {
      %rows = tile.iota : tensor<32x1xi32>
      scf.for %i = %n to %n step %n : i32 {
        %free = tile.acquire %pipe : !pipe
        tile.async_copy %p[%rows : tensor<32x1xi32>] to %free : !slot
        tile.commit %pipe : !pipe
      }
    }
    tile.role <"consumer", waves = 4> {
      %rows = tile.iota : tensor<32x1xi32>
      scf.for %i = %n to %n step %n : i32 {
        %full = tile.wait %pipe : !pipe
        %t = tile.local_load %full : !slot -> !t
        tile.store %t : !t to %p[%rows : tensor<32x1xi32>]
        tile.release %pipe : !pipe
      }
    }
  }
  return
}

// Where several waves store the tile, each thread arrives, at both ends.
// CHECK-LABEL: @stored
// CHECK: tile.mbarriers 2 arrivals 64
// CHECK: tile.mbarriers 2 arrivals 128
// CHECK: tile.barrier
// CHECK: tile.mbarrier_wait
// CHECK: tile.mbarrier_arrive {{.+}} {each_thread}
// CHECK: tile.mbarrier_wait
// CHECK: tile.mbarrier_arrive {{.+}} {each_thread}
func.func @stored(%x: f32) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %pipe = tile.pipe depth 2 : !tile.pipe<tensor<64x1xf32>>
  tile.warp_specialize {
    tile.role <"producer", waves = 2> {
      %t = tile.splat %x : tensor<64x1xf32>
      %free = tile.acquire %pipe : !tile.pipe<tensor<64x1xf32>>
      tile.local_store %t, %free : tensor<64x1xf32> -> !tile.shared<tensor<64x1xf32>>
      tile.commit %pipe : !tile.pipe<tensor<64x1xf32>>
    }
    tile.role <"consumer", waves = 4> {
      %full = tile.wait %pipe : !tile.pipe<tensor<64x1xf32>>
      tile.release %pipe : !tile.pipe<tensor<64x1xf32>>
    }
  }
  return
}

// With TMA the commit announces the bytes.
// CHECK-LABEL: @boxes
// CHECK: %[[FULL:.+]] = tile.mbarriers 2 arrivals 1
// CHECK: tile.mbarriers
// CHECK: tile.barrier
// CHECK: tile.mbarrier_wait
// CHECK: tile.tma_copy {{.+}} signal %[[FULL]][%[[SLOT:.+]]] :
// CHECK: tile.mbarrier_arrive %[[FULL]][%[[SLOT]]] {bytes = 4096 : i32}
// CHECK: tile.mbarrier_wait %[[FULL]]
// CHECK: tile.mbarrier_arrive
func.func @boxes(%p: !llvm.ptr<1>, %n: i32, %s: i64)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %pipe = tile.pipe depth 2 : !pipe
  %map = tile.tensor_map %p, %n, %s, %s {offset = 0 : i32, width = 128 : i32, box_rows = 32 : i32}
  tile.warp_specialize {
    tile.role <"producer", waves = 1> {
      %i = tile.iota : tensor<1x1xi32>
      %free = tile.acquire %pipe : !pipe
      tile.tma_copy %map[%i, %i] rows %i : tensor<1x1xi32> to %free : !slot
      tile.commit %pipe : !pipe
    }
    tile.role <"consumer", waves = 4> {
      %rows = tile.iota : tensor<32x1xi32>
      %full = tile.wait %pipe : !pipe
      %t = tile.local_load %full : !slot -> !t
      tile.store %t : !t to %p[%rows : tensor<32x1xi32>]
      tile.release %pipe : !pipe
    }
  }
  return
}

// With no mbarriers the two roles meet once for each slot.
// CHECK-LABEL: @alternating
// CHECK: tile.role <"producer"
// CHECK:   tile.async_copy
// CHECK:   tile.commit_copies
// CHECK:   tile.await_copies groups 0
// CHECK:   tile.barrier all_roles
// CHECK: tile.role <"consumer"
// CHECK:   tile.barrier all_roles
// CHECK:   tile.local_load
func.func @alternating(%p: !llvm.ptr<1>, %n: i32)
    attributes {tile.target = #tile.target<"gfx950">, tile.waves = 1 : i32} {
  %pipe = tile.pipe depth 2 : !pipe
  tile.warp_specialize {
    tile.role <"producer", waves = 2> {
      %rows = tile.iota : tensor<32x1xi32>
      scf.for %i = %n to %n step %n : i32 {
        %free = tile.acquire %pipe : !pipe
        tile.async_copy %p[%rows : tensor<32x1xi32>] to %free : !slot
        tile.commit %pipe : !pipe
      }
    }
    tile.role <"consumer", waves = 4> {
      %rows = tile.iota : tensor<32x1xi32>
      scf.for %i = %n to %n step %n : i32 {
        %full = tile.wait %pipe : !pipe
        %t = tile.local_load %full : !slot -> !t
        tile.store %t : !t to %p[%rows : tensor<32x1xi32>]
        tile.release %pipe : !pipe
      }
    }
  }
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
func.func @f(%c: i1) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{can only be acquired, committed, waited for and released}}
  %pipe = tile.pipe depth 2 : !pipe
  %same = arith.select %c, %pipe, %pipe : !pipe
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
func.func @f(%n: i32) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{must be filled by one role, and read by it alone or by others alone}}
  %pipe = tile.pipe depth 2 : !pipe
  tile.warp_specialize {
    tile.role <"a", waves = 1> {
      %free = tile.acquire %pipe : !pipe
      tile.commit %pipe : !pipe
      %full = tile.wait %pipe : !pipe
      tile.release %pipe : !pipe
    }
    tile.role <"b", waves = 1> {
      %full = tile.wait %pipe : !pipe
      tile.release %pipe : !pipe
    }
  }
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
func.func @f(%n: i32) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{stays within a role, so it must stand in it}}
  %pipe = tile.pipe depth 2 : !pipe
  tile.warp_specialize {
    tile.role <"a", waves = 1> {
      %free = tile.acquire %pipe : !pipe
      tile.commit %pipe : !pipe
      %full = tile.wait %pipe : !pipe
      tile.release %pipe : !pipe
    }
  }
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
func.func @f(%n: i32) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{is staged, so it must stay within a role, have two slots}}
  %pipe = tile.pipe depth 3 {staged} : !pipe
  %free = tile.acquire %pipe : !pipe
  tile.commit %pipe : !pipe
  %full = tile.wait %pipe : !pipe
  tile.release %pipe : !pipe
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
func.func @f(%n: i32) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{has a tile that nothing fills}}
  %pipe = tile.pipe depth 2 {staged} : !pipe
  %free = tile.acquire %pipe : !pipe
  tile.commit %pipe : !pipe
  %full = tile.wait %pipe : !pipe
  tile.release %pipe : !pipe
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
!slot = !tile.shared<tensor<32x64xf16>>
func.func @f(%p: !llvm.ptr<1>) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  %pipe = tile.pipe depth 2 {staged} : !pipe
  %first = tile.acquire %pipe : !pipe
  // expected-error @+1 {{must have the width and alignment of the pipe's other copies}}
  tile.async_copy %p[%rows : tensor<32x1xi32>] to %first : !slot
  tile.commit %pipe : !pipe
  %full = tile.wait %pipe : !pipe
  tile.release %pipe : !pipe
  %free = tile.acquire %pipe : !pipe
  tile.async_copy %p[%rows : tensor<32x1xi32>] to %free {alignment = 2 : i32} : !slot
  tile.commit %pipe : !pipe
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
func.func @f(%n: i32) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{is acquired when it is full, or read when it is empty}}
  %pipe = tile.pipe depth 2 : !pipe
  %full = tile.wait %pipe : !pipe
  tile.release %pipe : !pipe
  %free = tile.acquire %pipe : !pipe
  tile.commit %pipe : !pipe
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
func.func @f(%n: i32) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{is acquired when it is full}}
  %pipe = tile.pipe depth 1 : !pipe
  %free = tile.acquire %pipe : !pipe
  tile.commit %pipe : !pipe
  %again = tile.acquire %pipe : !pipe
  tile.commit %pipe : !pipe
  %full = tile.wait %pipe : !pipe
  tile.release %pipe : !pipe
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
func.func @f(%n: i32) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %pipe = tile.pipe depth 2 : !pipe
  %free = tile.acquire %pipe : !pipe
  tile.commit %pipe : !pipe
  // expected-error @+1 {{leaves 1 slots in a pipe on one path, and 0 on another}}
  scf.for %i = %n to %n step %n : i32 {
    %full = tile.wait %pipe : !pipe
    tile.release %pipe : !pipe
  }
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
func.func @f(%c: i1) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %pipe = tile.pipe depth 2 : !pipe
  %free = tile.acquire %pipe : !pipe
  tile.commit %pipe : !pipe
  // expected-error @+1 {{leaves 0 slots in a pipe on one path, and 1 on another}}
  scf.if %c {
    %full = tile.wait %pipe : !pipe
    tile.release %pipe : !pipe
  }
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
func.func @f(%n: i32) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %pipe = tile.pipe depth 2 : !pipe
  %free = tile.acquire %pipe : !pipe
  tile.commit %pipe : !pipe
  // expected-error @+1 {{cannot hold a pipe's ops; only scf.for and scf.if can}}
  scf.execute_region {
    %full = tile.wait %pipe : !pipe
    tile.release %pipe : !pipe
    scf.yield
  }
  return
}

// -----

!pipe = !tile.pipe<tensor<32x64xf16>>
func.func @f(%n: i32) attributes {tile.target = #tile.target<"gfx950">, tile.waves = 1 : i32} {
  // expected-error @+1 {{needs two slots or more, and a kernel of two roles, since gfx950 has no mbarriers}}
  %pipe = tile.pipe depth 1 : !pipe
  tile.warp_specialize {
    tile.role <"a", waves = 1> {
      %free = tile.acquire %pipe : !pipe
      tile.commit %pipe : !pipe
    }
    tile.role <"b", waves = 1> {
      %full = tile.wait %pipe : !pipe
      tile.release %pipe : !pipe
    }
  }
  return
}

// -----

// Registers hold one slot, which a second copy would overwrite.
!pipe = !tile.pipe<tensor<32x64xf16>>
!slot = !tile.shared<tensor<32x64xf16>>
func.func @f(%p: !llvm.ptr<1>) attributes {tile.target = #tile.target<"gfx942">, tile.waves = 1 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  // expected-error @+1 {{is acquired when it is full}}
  %pipe = tile.pipe depth 2 {staged} : !pipe
  %first = tile.acquire %pipe : !pipe
  tile.async_copy %p[%rows : tensor<32x1xi32>] to %first : !slot
  tile.commit %pipe : !pipe
  %second = tile.acquire %pipe : !pipe
  tile.async_copy %p[%rows : tensor<32x1xi32>] to %second : !slot
  tile.commit %pipe : !pipe
  %full = tile.wait %pipe : !pipe
  return
}
