// RUN: split-file %s %t
// RUN: mla-opt %t/roles.mlir --convert-tile-to-nvvm | FileCheck %s
// RUN: mla-opt %t/invalid.mlir --convert-tile-to-nvvm --convert-tile-to-rocdl --split-input-file --verify-diagnostics

// Small roles with equal registers share a warpgroup, and others take whole ones. One that names no
// registers gets what the others leave of the 168 that each lane starts with. Each has a named
// barrier, and barrier 1 is that of all their waves.
// CHECK: nvvm.reqntid = array<i32: 384, 1, 1>
// CHECK: nvvm.setmaxregister decrease 24
// CHECK-DAG: %[[OWN:.+]] = arith.constant 2 :
// CHECK-DAG: %[[FEW:.+]] = arith.constant 32 :
// CHECK: nvvm.barrier id = %[[OWN]] number_of_threads = %[[FEW]]
// CHECK-NOT: nvvm.setmaxregister decrease
// CHECK: nvvm.setmaxregister increase 240
// CHECK-DAG: %[[ALL:.+]] = arith.constant 1 :
// CHECK-DAG: %[[MANY:.+]] = arith.constant 320 :
// CHECK: nvvm.barrier id = %[[ALL]] number_of_threads = %[[MANY]]

// Each wait and arrival of a decode becomes the instruction of that meaning.
// RUN: %decode sm_90a %roles --kv-format fp8 --heads 64 --page-size 64 --latent 128 \
// RUN:   | mla-compile - --emit asm -o - | FileCheck %s --check-prefix=DECODE --implicit-check-not=cp.async.cg
// DECODE-DAG: mbarrier.init
// DECODE-DAG: mbarrier.try_wait.parity
// DECODE-DAG: mbarrier.arrive.expect_tx
// DECODE-DAG: cp.async.bulk.tensor.5d
// DECODE-DAG: wgmma.mma_async
// DECODE-DAG: prefetch.global.L2

//--- roles.mlir
func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 8 : i32} {
  tile.warp_specialize {
    tile.role <"producer", waves = 1, registers = 24> { tile.barrier }
    tile.role <"idle", waves = 1, registers = 24> {}
    tile.role <"consumer", waves = 8> { tile.barrier all_roles }
  }
  return
}

//--- invalid.mlir
func.func @f() attributes {tile.target = #tile.target<"gfx950">, tile.waves = 4 : i32} {
  // expected-error @+1 {{has 64 threads; it needs at least the kernel's 256, and at most 1024}}
  tile.warp_specialize {
    tile.role <"a", waves = 1> {}
  }
  return
}

// -----

func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  tile.warp_specialize {
    // expected-error @+1 {{cannot have 248 registers}}
    tile.role <"a", waves = 8, registers = 248> {}
    tile.role <"b", waves = 4, registers = 24> {}
  }
  return
}

// -----

func.func @f() attributes {tile.target = #tile.target<"gfx950">, tile.waves = 1 : i32} {
  tile.warp_specialize {
    // expected-error @+1 {{is for one role, but gfx950 has only a workgroup's barrier}}
    tile.role <"a", waves = 2> { tile.barrier }
    tile.role <"b", waves = 2> {}
  }
  return
}
