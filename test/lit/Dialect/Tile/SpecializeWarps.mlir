// RUN: mla-opt %s --tile-specialize-warps --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not="tile.{{fetch|handoff|store|local_load|wait|release|acquire|commit}}" \
// RUN:       --implicit-check-not="{{math.exp|tile.role =}}"

#producer = #tile.role<"producer", waves = 1>
#helper = #tile.role<"helper", waves = 4>
!t = tensor<32x64xf32>
!slot = !tile.shared<!t>

// Each role gets the loop, its own ends of the pipes, and only what those need. A scalar of the
// opening is worked out once.
// CHECK-LABEL: @three_roles
// CHECK-DAG: %[[FETCHED:.+]] = tile.pipe depth 4
// CHECK-DAG: %[[HANDED:.+]] = tile.pipe depth 2
// CHECK: %[[END:.+]] = tile.read
// CHECK: tile.warp_specialize
// CHECK: tile.role <"consumer", waves = 8>
// CHECK:   scf.for {{.+}} to %[[END]]
// CHECK:     tile.wait %[[HANDED]]
// CHECK:     tile.local_load
// CHECK:     tile.store
// CHECK:     tile.release %[[HANDED]]
// CHECK: tile.role <"helper", waves = 4>
// CHECK:   scf.for {{.+}} to %[[END]]
// CHECK:     tile.wait %[[FETCHED]]
// CHECK:     tile.local_load
// CHECK:     %[[RESULT:.+]] = math.exp
// CHECK:     %[[SLOT:.+]] = tile.acquire %[[HANDED]]
// CHECK:     tile.local_store %[[RESULT]], %[[SLOT]]
// CHECK:     tile.commit %[[HANDED]]
// CHECK:     tile.release %[[FETCHED]]
// CHECK: tile.role <"producer", waves = 1>
// CHECK:   scf.for {{.+}} to %[[END]]
// CHECK:     %[[SLOT:.+]] = tile.acquire %[[FETCHED]]
// CHECK:     tile.async_copy {{.+}} to %[[SLOT]]
// CHECK:     tile.commit %[[FETCHED]]
func.func @three_roles(%p: !llvm.ptr<1>, %from: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 8 : i32} {
  %end = tile.read %p : i32
  %rows = tile.iota : tensor<32x1xi32>
  scf.for %i = %from to %end step %by : i32 {
    %slot = tile.fetch %p[%rows : tensor<32x1xi32>] {role = #producer} -> !slot
    %x = tile.local_load %slot : !slot -> !t
    %y = math.exp %x : !t
    %handed = tile.handoff %y : !t {role = #helper, slots = 2 : i32} -> !slot
    %z = tile.local_load %handed : !slot -> !t
    tile.store %z : !t to %p[%rows : tensor<32x1xi32>]
  } {tile.slots = 4 : i32}
  return
}

// A late handoff is committed in the next iteration, or after the last.
// CHECK-LABEL: @late
// CHECK: tile.wait
// CHECK: tile.local_load
// CHECK: tile.store
// CHECK: tile.release
// CHECK: tile.role <"helper"
// CHECK:   scf.for %[[I:[^ ]+]] = %arg1
// CHECK:     %[[IS_LATER:.+]] = arith.cmpi sgt, %[[I]], %arg1
// CHECK:     scf.if %[[IS_LATER]]
// CHECK:       tile.commit
// CHECK:     tile.acquire
// CHECK:   %[[ENTERED:.+]] = arith.cmpi sgt, %arg2, %arg1
// CHECK:   scf.if %[[ENTERED]]
// CHECK:     tile.commit
func.func @late(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  %one = arith.constant dense<1.0> : !t
  scf.for %i = %from to %to step %by : i32 {
    %handed = tile.handoff %one : !t {role = #helper, slots = 2 : i32, late} -> !slot
    %z = tile.local_load %handed : !slot -> !t
    tile.store %z : !t to %p[%rows : tensor<32x1xi32>]
  }
  return
}

// CHECK-LABEL: @no_roles
// CHECK-NOT: tile.warp_specialize
func.func @no_roles() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  tile.barrier
  return
}

// -----

// expected-error @+1 {{names roles, but its warps are specialized already}}
func.func @f(%c: i1) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  tile.warp_specialize {
    tile.role <"a", waves = 4> {
      %any = tile.vote %c {tile.role = #tile.role<"b", waves = 4>}
    }
  }
  return
}
