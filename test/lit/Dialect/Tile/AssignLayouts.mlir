// RUN: mla-opt %s --tile-assign-layouts --split-input-file --verify-diagnostics \
// RUN:   | FileCheck %s --implicit-check-not=tile.pin

// A product gets a tiling, and its operands are made in the layouts that it wants.
// CHECK: #tile.tiling<"{{.+}}f16", {{.+}} wave_n = [8], wave_k = [0]>
// CHECK-LABEL: @product
// CHECK-NOT: tile.convert_layout
// CHECK: tile.mma {{.+}} -> tensor<16x16xf32, #[[C:.+]]>
// CHECK: arith.negf {{.+}} : tensor<16x16xf32, #[[C]]>
// CHECK-NOT: tile.convert_layout
// CHECK: tile.store {{.+}} : tensor<16x16xf32, #[[C]]> to
func.func @product(%p: !llvm.ptr<1>)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 2 : i32} {
  %rows = tile.iota : tensor<16x1xi32>
  %a = tile.load %p[%rows : tensor<16x1xi32>] -> tensor<16x16xf16>
  %zero = arith.constant dense<0.0> : tensor<16x16xf32>
  %c = tile.mma %a, %a, %zero : tensor<16x16xf16>, tensor<16x16xf16> -> tensor<16x16xf32>
  %negated = arith.negf %c : tensor<16x16xf32>
  tile.store %negated : tensor<16x16xf32> to %p[%rows : tensor<16x1xi32>]
  return
}

// -----

// Two fixed layouts meet in a conversion.
// CHECK-DAG: #[[$ROWS:.+]] = #tile.layout<reg = [1, 2, 4, 8, 16], lane = [32, 64, 128, 256, 512], wave = []>
// CHECK-DAG: #[[$COLUMNS:.+]] = #tile.layout<reg = [32, 64, 128, 256, 512], lane = [1, 2, 4, 8, 16], wave = []>
#rows = #tile.layout<reg = [1, 2, 4, 8, 16], lane = [32, 64, 128, 256, 512], wave = []>
#columns = #tile.layout<reg = [32, 64, 128, 256, 512], lane = [1, 2, 4, 8, 16], wave = []>
// CHECK-LABEL: @conflict
// CHECK: %[[T:.+]] = tile.iota : tensor<32x32xi32, #[[$ROWS]]>
// CHECK: %[[B:.+]] = tile.convert_layout %[[T]] {{.+}} -> tensor<32x32xi32, #[[$COLUMNS]]>
// CHECK: arith.addi %[[B]], %[[B]]
func.func @conflict() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %t = tile.iota : tensor<32x32xi32>
  %a = tile.pin %t : tensor<32x32xi32> to #rows
  %b = tile.pin %a : tensor<32x32xi32> to #columns
  %sum = arith.addi %b, %b : tensor<32x32xi32>
  return
}

// -----

// A loop carries the layout of what it yields, back to its initial value.
#rows = #tile.layout<reg = [1, 2, 4, 8, 16], lane = [32, 64, 128, 256, 512], wave = []>
#columns = #tile.layout<reg = [32, 64, 128, 256, 512], lane = [1, 2, 4, 8, 16], wave = []>
// CHECK-LABEL: @loop
// CHECK: arith.constant dense<0> : tensor<32x32xi32, #[[L:.+]]>
// CHECK: scf.for {{.+}} -> (tensor<32x32xi32, #[[L]]>)
// CHECK-NOT: tile.convert_layout
// CHECK: scf.yield
func.func @loop(%n: i32) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %zero = arith.constant dense<0> : tensor<32x32xi32>
  %r = scf.for %i = %n to %n step %n iter_args(%t = %zero) -> tensor<32x32xi32> : i32 {
    %next = tile.pin %t : tensor<32x32xi32> to #rows
    scf.yield %next : tensor<32x32xi32>
  }
  return
}

// -----

// Each wave reduces what it holds, and then all of them combine those results.
// CHECK-LABEL: @across_waves
// CHECK: %[[OWN:.+]] = tile.reduce add {{.+}} -> tensor<1x4xi32,
// CHECK: %[[ALL:.+]] = tile.convert_layout %[[OWN]]
// CHECK: tile.reduce add %[[ALL]] {{.+}} -> tensor<1x1xi32,
func.func @across_waves()
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %t = tile.iota : tensor<1x512xi32>
  %r = tile.reduce add %t : tensor<1x512xi32> -> tensor<1x1xi32>
  return
}

// -----

func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %t = arith.constant dense<0.0> : tensor<16x16xf32>
  // expected-error @+1 {{has no matrix instruction on 'f32' that is small enough}}
  %r = tile.mma %t, %t, %t : tensor<16x16xf32>, tensor<16x16xf32> -> tensor<16x16xf32>
  return
}

// -----

#rows = #tile.layout<reg = [1, 2, 4, 8, 16], lane = [32, 64, 128, 256, 512], wave = []>
func.func @f() attributes {tile.target = #tile.target<"gfx950">, tile.waves = 1 : i32} {
  %t = tile.iota : tensor<32x32xi32>
  // expected-error @+1 {{expected a layout for 6 lane bits and 0 wave bits, but got 5 and 0}}
  %r = tile.pin %t : tensor<32x32xi32> to #rows
  return
}

// -----

func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{cannot be given a layout for 'tensor<3xf32>'}}
  %t = arith.constant dense<0.0> : tensor<3xf32>
  return
}

// -----

// expected-error @+1 {{cannot take a tensor as an argument}}
func.func @f(%t: tensor<4x4xf32>)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  return
}

// -----

func.func @f(%c: i1) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  // expected-error @+1 {{names a role; run tile-specialize-warps first}}
  %any = tile.vote %c {tile.role = #tile.role<"other", waves = 4>}
  return
}

// -----

func.func @f(%b: !tile.shared<tensor<64x64xf16>>)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 4 : i32} {
  %c = arith.constant dense<0.0> : tensor<64x64xf32>
  // expected-error @+1 {{needs a tiling; run tile-share-operands first}}
  %d = tile.async_mma %b, %b, %c
      : !tile.shared<tensor<64x64xf16>>, !tile.shared<tensor<64x64xf16>> -> tensor<64x64xf32>
  return
}

// -----

// A read of a pipe's slot moves to its use, but not past a store to that slot.
// CHECK-LABEL: @overwritten
// CHECK: tile.local_load
// CHECK: tile.local_store
func.func @overwritten(%pipe: !tile.pipe<tensor<1x32xi32>>, %p: !llvm.ptr<1>)
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %slot = tile.wait %pipe : !tile.pipe<tensor<1x32xi32>>
  %old = tile.local_load %slot : !tile.shared<tensor<1x32xi32>> -> tensor<1x32xi32>
  %new = tile.iota : tensor<1x32xi32>
  tile.local_store %new, %slot : tensor<1x32xi32> -> !tile.shared<tensor<1x32xi32>>
  %start = tile.iota : tensor<1x1xi32>
  tile.store %old : tensor<1x32xi32> to %p[%start : tensor<1x1xi32>]
  return
}

// -----

// expected-error @+1 {{needs a 'tile.target'}}
func.func @f() {
  return
}
