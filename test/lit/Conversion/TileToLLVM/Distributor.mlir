// What cannot be distributed to threads, and the pass that should have run.
// RUN: mla-opt %s --convert-tile-to-nvvm --split-input-file --verify-diagnostics

// expected-error @+1 {{expected argument 0 to be a global pointer, i32, i64 or f32 with a 'tile.name'}}
func.func @f(%i: i32) attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  return
}

// -----

// expected-error @+1 {{expected argument 0 to be a global pointer}}
func.func @f(%i: i16 {tile.name = "i"})
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  return
}

// -----

func.func @f(%i: i32 {tile.name = "i"})
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{must be lowered before tiles are distributed}}
  %m = mla.window_mask %i
  return
}

// -----

func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{has no address; run tile-allocate-shared first}}
  %a = tile.alloc : !tile.shared<tensor<32x32xf32>>
  return
}

// -----

#rows = #tile.layout<reg = [1, 2, 4, 8, 16], lane = [32, 64, 128, 256, 512], wave = []>
#columns = #tile.layout<reg = [32, 64, 128, 256, 512], lane = [1, 2, 4, 8, 16], wave = []>
func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %t = tile.iota : tensor<32x32xi32, #rows>
  // expected-error @+1 {{moves elements between threads; run tile-exchange-layouts first}}
  %r = tile.convert_layout %t : tensor<32x32xi32, #rows> -> tensor<32x32xi32, #columns>
  return
}

// -----

func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{has a result that cannot be distributed}}
  %t = tile.iota : tensor<32x32xi32>
  return
}

// -----

#pair = #tile.layout<reg = [1], lane = [0, 0, 0, 0, 0], wave = []>
func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{must be a scalar, or a tile of one value, to be distributed}}
  %t = arith.constant dense<[[1, 2]]> : tensor<1x2xi32, #pair>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1> {tile.name = "p"})
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{cannot be distributed to threads}}
  %i = llvm.load volatile %p : !llvm.ptr<1> -> i32
  return
}

// -----

#one = #tile.layout<reg = [], lane = [0, 0, 0, 0, 0], wave = []>
func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %t = arith.constant dense<1.0> : tensor<1x1xf32, #one>
  // expected-error @+1 {{has no lowering for these types}}
  %r = arith.truncf %t : tensor<1x1xf32, #one> to tensor<1x1xf8E4M3, #one>
  return
}

// -----

#one = #tile.layout<reg = [], lane = [0, 0, 0, 0, 0], wave = []>
func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %t = arith.constant dense<1.0> : tensor<1x1xf8E4M3FN, #one>
  // expected-error @+1 {{cannot compute in floats of fewer than 16 bits; widen them first}}
  %r = arith.addf %t, %t : tensor<1x1xf8E4M3FN, #one>
  return
}

// -----

#one = #tile.layout<reg = [], lane = [0, 0, 0, 0, 0], wave = []>
#lanes = #tile.layout<reg = [], lane = [1, 2, 4, 8, 16], wave = []>
func.func @f(%p: !llvm.ptr<1> {tile.name = "p"})
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  %o = tile.iota : tensor<1x1xi32, #one>
  // expected-error @+1 {{has a layout that splits its bytes between threads}}
  %t = tile.load %p[%o : tensor<1x1xi32, #one>] -> tensor<1x32xi4, #lanes>
  return
}

// -----

#one = #tile.layout<reg = [], lane = [0, 0, 0, 0, 0], wave = []>
func.func @f(%p: !llvm.ptr<1> {tile.name = "p"}, %x: f32 {tile.name = "x"})
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{has no lowering for sm_90a}}
  %r = math.log10 %x : f32
  %t = tile.splat %r : tensor<1x1xf32, #one>
  %o = tile.iota : tensor<1x1xi32, #one>
  tile.store %t : tensor<1x1xf32, #one> to %p[%o : tensor<1x1xi32, #one>]
  return
}

// -----

func.func @f(%i: i32 {tile.name = "i"})
    attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{gives an index; a kernel counts in i32 or i64}}
  %r = arith.index_cast %i : i32 to index
  return
}

// -----

func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{must be lowered before tiles are distributed}}
  %pipe = tile.pipe depth 2 : !tile.pipe<tensor<4x4xf32>>
  return
}

// -----

func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32} {
  // expected-error @+1 {{has no address; run tile-allocate-shared first}}
  %full = tile.mbarriers 2 arrivals 1
  return
}

// -----

// expected-error @+1 {{overlaps the previous kernel; run tile-insert-barriers first}}
func.func @f() attributes {tile.target = #tile.target<"sm_90a">, tile.waves = 1 : i32, tile.launch = {overlap = 1}} {
  return
}
