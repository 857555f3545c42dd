// RUN: split-file %s %t
// RUN: mla-opt %t/pipes.mlir --tile-specialize-warps | FileCheck %s --check-prefix=PIPES
// RUN: mla-opt %t/roles.mlir --tile-specialize-warps --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not="tile.{{fetch|handoff|store|local_load|wait|release|acquire|commit}}" \
// RUN:       --implicit-check-not="{{math.exp|tile.role =}}"

//--- pipes.mlir
#helper = #tile.role<"helper", waves = 4>
!t = tensor<32x64xf32>
!slot = !tile.shared<!t>

// Loops that follow each other share a pipe. A role's handoffs in one block travel together, until
// another role answers. A handoff that names no role is made by the kernel's own waves.
// PIPES-LABEL: @pipes
// PIPES-COUNT-3: tile.pipe depth
// PIPES-NOT: tile.pipe depth
// PIPES: tile.await_previous
// PIPES: tile.warp_specialize
// PIPES: scf.for
// PIPES:   %{{.+}} = tile.wait %[[SHARED:[0-9]+]]
// PIPES: scf.for
// PIPES:   tile.acquire %[[ANSWER:[0-9]+]]
// PIPES:   tile.wait %[[SHARED]]
// PIPES:   tile.commit %[[ANSWER]]
// PIPES-NOT: tile.wait %[[SHARED]]
// PIPES:   %{{.+}}:2 = tile.wait
// PIPES: tile.role <"helper"
// PIPES:   tile.wait %[[ANSWER]]
func.func @pipes(%p: !llvm.ptr<1>, %from: i32, %to: i32, %by: i32)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  tile.await_previous
  %rows = tile.iota : tensor<32x1xi32>
  %one = arith.constant dense<1.0> : !t
  %two = arith.constant dense<2.0> : !t
  scf.for %i = %from to %to step %by : i32 {
    %a = tile.handoff %one : !t {role = #helper, slots = 2 : i32} -> !slot
    %aTile = tile.local_load %a : !slot -> !t
    tile.store %aTile : !t to %p[%rows : tensor<32x1xi32>]
  }
  scf.for %i = %from to %to step %by : i32 {
    %b = tile.handoff %one : !t {role = #helper, slots = 2 : i32} -> !slot
    %bTile = tile.local_load %b : !slot -> !t
    %answer = tile.handoff %bTile : !t {slots = 1 : i32} -> !slot
    %answerTile = tile.local_load %answer : !slot -> !t
    %c = tile.handoff %answerTile : !t {role = #helper, slots = 2 : i32} -> !slot
    %cTile = tile.local_load %c : !slot -> !t
    tile.store %cTile : !t to %p[%rows : tensor<32x1xi32>]
    %d = tile.handoff %two : !t {role = #helper, slots = 2 : i32} -> !slot
    %dTile = tile.local_load %d : !slot -> !t
    tile.store %dTile : !t to %p[%rows : tensor<32x1xi32>]
  }
  return
}

//--- roles.mlir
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
// CHECK:     %[[SLOT:.+]] = tile.acquire %[[HANDED]]
// CHECK:     tile.wait %[[FETCHED]]
// CHECK:     tile.local_load
// CHECK:     %[[RESULT:.+]] = math.exp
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

// -----

#helper = #tile.role<"helper", waves = 4>
!t = tensor<32x64xf32>
!slot = !tile.shared<!t>
func.func @f(%p: !llvm.ptr<1>, %c: i1) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  // expected-error @+1 {{the role 'helper' needs what another one does here; only a tile.handoff passes data}}
  %any = tile.vote %c
  %number = arith.uitofp %any : i1 to f32
  %x = tile.splat %number : !t
  %slot = tile.handoff %x : !t {role = #helper, slots = 2 : i32} -> !slot
  %slotTile = tile.local_load %slot : !slot -> !t
  tile.store %slotTile : !t to %p[%rows : tensor<32x1xi32>]
  return
}

// -----

#helper = #tile.role<"helper", waves = 4>
!t = tensor<32x64xf32>
!slot = !tile.shared<!t>
func.func @f(%p: !llvm.ptr<1>, %c: i1) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  %one = arith.constant dense<1.0> : !t
  %buffer = tile.alloc : !slot
  // expected-error @+1 {{the role 'helper' needs what another one does here; only a tile.handoff passes data}}
  tile.local_store %one, %buffer : !t -> !slot
  %x = tile.local_load %buffer : !slot -> !t
  %slot = tile.handoff %x : !t {role = #helper, slots = 2 : i32} -> !slot
  %slotTile = tile.local_load %slot : !slot -> !t
  tile.store %slotTile : !t to %p[%rows : tensor<32x1xi32>]
  return
}

// -----

#helper = #tile.role<"helper", waves = 4>
!t = tensor<32x64xf32>
!slot = !tile.shared<!t>
func.func @f(%p: !llvm.ptr<1>, %c: i1) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %rows = tile.iota : tensor<32x1xi32>
  tile.barrier global
  // expected-error @+1 {{must be constant: no barrier orders it with another role's stores}}
  %x = tile.load %p[%rows : tensor<32x1xi32>] -> !t
  %slot = tile.handoff %x : !t {role = #helper, slots = 2 : i32} -> !slot
  %slotTile = tile.local_load %slot : !slot -> !t
  tile.store %slotTile : !t to %p[%rows : tensor<32x1xi32>]
  return
}
