// RUN: mla-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{unknown target 'gfx803'; expected one of}}
#a = #tile.target<"gfx803">

// -----

// expected-error @+1 {{expected a tile of 4 to 64-bit elements with no layout}}
!t = !tile.shared<tensor<3x4xf32>>

// -----

// expected-error @+1 {{expected a tile of 4 to 64-bit elements with no layout}}
!t = !tile.shared<tensor<4x4xi1>>

// -----

// expected-error @+1 {{expected a tile of 4 to 64-bit elements with no layout}}
!t = !tile.shared<tensor<2x2xf32, #tile.layout<reg = [1], lane = [2], wave = []>>>

// -----

func.func @f() {
  // expected-error @+1 {{must be a tile of i32}}
  %r = tile.iota : tensor<16xi32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{must be a tile of i32}}
  %r = tile.iota : tensor<3x1xi32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{must be a tile of i32}}
  %r = tile.iota : tensor<2048x1024xi32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{must be a tile of i32}}
  %r = tile.iota : tensor<2x4xi32, #tile.layout<reg = [1], lane = [2], wave = []>>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{must be a tile of i32}}
  %r = tile.iota : tensor<2x4xi32, "other">
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{attribute 'axis' failed to satisfy constraint}}
  %r = tile.workgroup_id 2
  return
}

// -----

func.func @f(%t: tensor<1x2xi32>) {
  // expected-error @+1 {{expected a 1x1 tile, but got 1x2}}
  %r = tile.extract %t : tensor<1x2xi32>
  return
}

// -----

func.func @f(%t: tensor<8x1xf32>) {
  // expected-error @+1 {{expected the shape of the source to divide 4x4, but got 8x1}}
  %r = tile.broadcast %t : tensor<8x1xf32> -> tensor<4x4xf32>
  return
}

// -----

#a = #tile.layout<reg = [1], lane = [2], wave = []>
#b = #tile.layout<reg = [2], lane = [1], wave = []>
func.func @f(%t: tensor<2x2xf32, #a>) {
  // expected-error @+1 {{expected the layout of the source to be}}
  %r = tile.broadcast %t : tensor<2x2xf32, #a> -> tensor<2x2xf32, #b>
  return
}

// -----

func.func @f(%t: tensor<4x4xf32>) {
  // expected-error @+1 {{expected the shape of the result to divide 4x4, but got 8x1}}
  %r = tile.reduce max %t : tensor<4x4xf32> -> tensor<8x1xf32>
  return
}

// -----

func.func @f(%t: tensor<4x4xf32>) {
  // expected-error @+1 {{must keep the number of elements and the layout}}
  %r = tile.reshape %t : tensor<4x4xf32> -> tensor<1x8xf32>
  return
}

// -----

#a = #tile.layout<reg = [1], lane = [2], wave = []>
#b = #tile.layout<reg = [2], lane = [1], wave = []>
func.func @f(%t: tensor<2x2xf32, #a>) {
  // expected-error @+1 {{must keep the number of elements and the layout}}
  %r = tile.reshape %t : tensor<2x2xf32, #a> -> tensor<1x4xf32, #b>
  return
}

// -----

func.func @f(%t: tensor<2x2xf32>) {
  // expected-error @+1 {{expected two layouts of one shape}}
  %r = tile.convert_layout %t : tensor<2x2xf32> -> tensor<2x2xf32>
  return
}

// -----

#a = #tile.layout<reg = [1], lane = [2], wave = []>
#b = #tile.layout<reg = [2], lane = [1], wave = []>
func.func @f(%t: tensor<2x2xf32, #a>) {
  // expected-error @+1 {{expected two layouts of one shape}}
  %r = tile.convert_layout %t : tensor<2x2xf32, #a> -> tensor<1x4xf32, #b>
  return
}

// -----

func.func @f(%t: tensor<2x4xf32>) {
  // expected-error @+1 {{has a layout that does not fit: no thread holds offset 4}}
  %r = tile.pin %t : tensor<2x4xf32> to #tile.layout<reg = [1], lane = [2], wave = []>
  return
}

// -----

#a = #tile.layout<reg = [], lane = [1], wave = [2]>
func.func @f(%t: tensor<1x4xi32, #a>) {
  // expected-error @+1 {{expected every wave to hold the whole tile}}
  %r = tile.scan %t : tensor<1x4xi32, #a>
  return
}

// -----

#a = #tile.layout<reg = [], lane = [1], wave = [2]>
func.func @f(%t: tensor<1x4xi32, #a>, %i: i32) {
  // expected-error @+1 {{expected every wave to hold the whole tile}}
  %r = tile.extract %t[%i] : tensor<1x4xi32, #a>
  return
}

// -----

func.func @f(%t: tensor<4x4xf32>, %l: tensor<8x1xf32>) {
  // expected-error @+1 {{expected the shape of the limit to divide 4x4}}
  %r = tile.any_above %t, %l : tensor<4x4xf32>, tensor<8x1xf32>
  return
}

// -----

func.func @f(%a: tensor<16x16xf16>, %b: tensor<32x8xf16>, %c: tensor<16x8xf32>) {
  // expected-error @+1 {{expected b to have k = 16, but got 32}}
  %r = tile.mma %a, %b, %c : tensor<16x16xf16>, tensor<32x8xf16> -> tensor<16x8xf32>
  return
}

// -----

func.func @f(%a: tensor<16x16xf16>, %b: tensor<16x8xf16>, %c: tensor<8x8xf32>) {
  // expected-error @+1 {{expected c to be 16x8 for each share, but got 8x8}}
  %r = tile.mma %a, %b, %c : tensor<16x16xf16>, tensor<16x8xf16> -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%a: tensor<16x16xf16>, %b: tensor<16x8xf16>, %c: tensor<16x4xf32>) {
  // expected-error @+1 {{expected c to be 16x8 for each share, but got 16x4}}
  %r = tile.mma %a, %b, %c : tensor<16x16xf16>, tensor<16x8xf16> -> tensor<16x4xf32>
  return
}

// -----

func.func @f(%a: tensor<16x16xf16>, %b: tensor<16x8xf16>, %c: tensor<16x256xf32>) {
  // expected-error @+1 {{expected c to be 16x8 for each share, but got 16x256}}
  %r = tile.mma %a, %b, %c : tensor<16x16xf16>, tensor<16x8xf16> -> tensor<16x256xf32>
  return
}

// -----

func.func @f(%a: tensor<16x16xf16>, %b: tensor<16x8xbf16>, %c: tensor<16x8xf32>) {
  // expected-error @+1 {{expected a and b to have one element type}}
  %r = tile.mma %a, %b, %c : tensor<16x16xf16>, tensor<16x8xbf16> -> tensor<16x8xf32>
  return
}

// -----

#tiling = #tile.tiling<"mfma.f32.16x16x16f16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 2, 4, 8],
                       wave_m = [], wave_n = [], wave_k = []>
func.func @f(%a: tensor<16x16xf16>, %b: tensor<16x8xf16>, %c: tensor<16x8xf32>)
    attributes {tile.target = #tile.target<"sm_90a">} {
  // expected-error @+1 {{sm_90a has no instruction 'mfma.f32.16x16x16f16'}}
  %r = tile.mma %a, %b, %c {tiling = #tiling}
    : tensor<16x16xf16>, tensor<16x8xf16> -> tensor<16x8xf32>
  return
}

// -----

#tiling = #tile.tiling<"mma.m16n8k16.bf16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 2, 4, 8],
                       wave_m = [], wave_n = [], wave_k = []>
func.func @f(%a: tensor<16x16xf16>, %b: tensor<16x8xf16>, %c: tensor<16x8xf32>)
    attributes {tile.target = #tile.target<"sm_90a">} {
  // expected-error @+1 {{sm_90a has no instruction 'mma.m16n8k16.bf16' on 'f16'}}
  %r = tile.mma %a, %b, %c {tiling = #tiling}
    : tensor<16x16xf16>, tensor<16x8xf16> -> tensor<16x8xf32>
  return
}

// -----

#tiling = #tile.tiling<"mma.m16n8k16.f16", m = [1, 2, 4, 8], n = [1, 2], k = [1, 2, 4, 8],
                       wave_m = [], wave_n = [], wave_k = []>
func.func @f(%a: tensor<16x16xf16>, %b: tensor<16x8xf16>, %c: tensor<16x8xf32>)
    attributes {tile.target = #tile.target<"sm_90a">} {
  // expected-error @+1 {{has a tiling that does not fit: the instruction's n has 3 bits}}
  %r = tile.mma %a, %b, %c {tiling = #tiling}
    : tensor<16x16xf16>, tensor<16x8xf16> -> tensor<16x8xf32>
  return
}

// -----

#c = #tile.layout<reg = [1, 2], lane = [4, 8, 16, 32, 64], wave = []>
#tiling = #tile.tiling<"mma.m16n8k16.f16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 2, 4, 8],
                       wave_m = [], wave_n = [], wave_k = []>
func.func @f(%a: tensor<16x16xf16>, %b: tensor<16x8xf16>, %c: tensor<16x8xf32, #c>)
    attributes {tile.target = #tile.target<"sm_90a">} {
  // expected-error @+1 {{expected the layout of c to be}}
  %r = tile.mma %a, %b, %c {tiling = #tiling}
    : tensor<16x16xf16>, tensor<16x8xf16> -> tensor<16x8xf32, #c>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %o: tensor<2x1xi32>) {
  // expected-error @+1 {{expected offsets for 4 rows, but got 2}}
  %r = tile.load %p[%o : tensor<2x1xi32>] -> tensor<4x64xf16>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %o: tensor<4x8xi32>) {
  // expected-error @+1 {{expected the shape of the offsets to divide 4x4}}
  %r = tile.load %p[%o : tensor<4x8xi32>] -> tensor<4x4xf16>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %o: tensor<4x1xi32>, %m: tensor<8x1xi1>) {
  // expected-error @+1 {{expected the shape of the mask to divide 4x64}}
  %r = tile.load %p[%o : tensor<4x1xi32>] mask %m : tensor<8x1xi1> -> tensor<4x64xf16>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %o: tensor<4x1xi32>) {
  // expected-error @+1 {{expected runs of whole bytes}}
  %r = tile.load %p[%o : tensor<4x1xi32>] -> tensor<4x1xf4E2M1FN>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %o: tensor<4x1xi32>) {
  // expected-error @+1 {{at least an element, but got 2}}
  %r = tile.load %p[%o : tensor<4x1xi32>] {alignment = 2 : i32} -> tensor<4x64xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %o: tensor<4x1xi32>) {
  // expected-error @+1 {{expected an alignment that is a power of two}}
  %r = tile.load %p[%o : tensor<4x1xi32>] {alignment = 12 : i32} -> tensor<4x64xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %o: tensor<4x1xi32>) {
  // expected-error @+1 {{expected a width from 1 to 64, but got 65}}
  %r = tile.load %p[%o : tensor<4x1xi32>] {width = 65 : i32} -> tensor<4x64xf16>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %o: tensor<1x1xi32>, %t: tensor<4x64xf16>) {
  // expected-error @+1 {{expected offsets for 4 rows, but got 1}}
  tile.store %t : tensor<4x64xf16> to %p[%o : tensor<1x1xi32>]
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %o: tensor<4x2xi32>) {
  // expected-error @+1 {{expected one offset and one mask element for each row}}
  %r = tile.fetch %p[%o : tensor<4x2xi32>] -> !tile.shared<tensor<4x64xf16>>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %o: tensor<4x1xi32>) {
  // expected-error @+1 {{expected a width that is a multiple of the alignment}}
  %r = tile.fetch %p[%o : tensor<4x1xi32>] {width = 60 : i32} -> !tile.shared<tensor<4x64xf16>>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %o: tensor<4x1xi32>, %m: tensor<4x2xi1>,
             %s: !tile.shared<tensor<4x64xf16>>) {
  // expected-error @+1 {{expected one offset and one mask element for each row}}
  tile.async_copy %p[%o : tensor<4x1xi32>] mask %m : tensor<4x2xi1> to %s
      : !tile.shared<tensor<4x64xf16>>
  return
}

// -----

func.func @f(%s: !tile.shared<tensor<4x64xf16>>) {
  // expected-error @+1 {{expected a tile like 'tensor<4x64xf16>'}}
  %r = tile.local_load %s : !tile.shared<tensor<4x64xf16>> -> tensor<4x32xf16>
  return
}

// -----

func.func @f(%s: !tile.shared<tensor<4x64xf16>>, %t: tensor<4x64xbf16>) {
  // expected-error @+1 {{expected a tile like 'tensor<4x64xf16>'}}
  tile.local_store %t, %s : tensor<4x64xbf16> -> !tile.shared<tensor<4x64xf16>>
  return
}

// -----

func.func @f(%i: i32) {
  // expected-error @+1 {{expected the region to yield the result types}}
  %r = tile.leader -> i64 {
    tile.yield %i : i32
  }
  return
}

// -----

func.func @f() {
  tile.leader {
    // expected-error @+1 {{needs all threads, but the leader is alone}}
    tile.barrier
  }
  return
}

// -----

func.func @f(%t: tensor<1x1xi32>) {
  tile.leader {
    // expected-error @+1 {{needs all threads, but the leader is alone}}
    %r = tile.extract %t : tensor<1x1xi32>
  }
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>) {
  tile.leader {
    // expected-error @+1 {{expected a value for add and exchange, and none for load}}
    %r = tile.atomic add %p
  }
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>, %v: i64) {
  tile.leader {
    // expected-error @+1 {{expected a value for add and exchange, and none for load}}
    %r = tile.atomic load %p, %v
  }
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>) {
  // expected-error @+1 {{must be inside a tile.leader}}
  %r = tile.atomic load %p
  return
}

// -----

func.func @f(%a: tensor<16x128xf8E4M3FN>, %b: tensor<128x16xf8E4M3FN>, %c: tensor<16x16xf32>,
             %s: tensor<4x16xf8E8M0FNU>) {
  // expected-error @+1 {{expected an fp4 b and E8M0 scales of shape 4x16}}
  %r = tile.mma %a, %b, %c scales %s : tensor<4x16xf8E8M0FNU>
      : tensor<16x128xf8E4M3FN>, tensor<128x16xf8E4M3FN> -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%a: tensor<16x128xf8E4M3FN>, %b: tensor<128x16xf4E2M1FN>, %c: tensor<16x16xf32>,
             %s: tensor<4x16xf32>) {
  // expected-error @+1 {{expected an fp4 b and E8M0 scales of shape 4x16}}
  %r = tile.mma %a, %b, %c scales %s : tensor<4x16xf32>
      : tensor<16x128xf8E4M3FN>, tensor<128x16xf4E2M1FN> -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%a: tensor<16x128xf8E4M3FN>, %b: tensor<128x16xf4E2M1FN>, %c: tensor<16x16xf32>,
             %s: tensor<2x16xf8E8M0FNU>) {
  // expected-error @+1 {{expected an fp4 b and E8M0 scales of shape 4x16}}
  %r = tile.mma %a, %b, %c scales %s : tensor<2x16xf8E8M0FNU>
      : tensor<16x128xf8E4M3FN>, tensor<128x16xf4E2M1FN> -> tensor<16x16xf32>
  return
}

// -----

#b = #tile.layout<reg = [16, 32, 64, 128, 256], lane = [1, 2, 4, 8, 512, 1024], wave = []>
#s = #tile.layout<reg = [], lane = [16, 32, 1, 2, 4, 8], wave = []>
func.func @f(%a: tensor<16x128xf8E4M3FN>, %b: tensor<128x16xf4E2M1FN, #b>, %c: tensor<16x16xf32>,
             %s: tensor<4x16xf8E8M0FNU, #s>) {
  // expected-error @+1 {{expected the layout of the scales to be}}
  %r = tile.mma %a, %b, %c scales %s : tensor<4x16xf8E8M0FNU, #s>
      : tensor<16x128xf8E4M3FN>, tensor<128x16xf4E2M1FN, #b> -> tensor<16x16xf32>
  return
}

// -----

#tiling = #tile.tiling<"mfma.f32.16x16x32.fp8.fp8", m = [1, 2, 4, 8], n = [1, 2, 4, 8],
                       k = [1, 2, 4, 8, 16], wave_m = [], wave_n = [], wave_k = []>
func.func @f(%a: tensor<16x128xf8E4M3FN>, %b: tensor<128x16xf4E2M1FN>, %c: tensor<16x16xf32>,
             %s: tensor<4x16xf8E8M0FNU>) attributes {tile.target = #tile.target<"gfx950">} {
  // expected-error @+1 {{gfx950 has no instruction 'mfma.f32.16x16x32.fp8.fp8'}}
  %r = tile.mma %a, %b, %c scales %s : tensor<4x16xf8E8M0FNU> {tiling = #tiling}
      : tensor<16x128xf8E4M3FN>, tensor<128x16xf4E2M1FN> -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%p: !llvm.ptr<1>) {
  tile.leader {
    // expected-error @+1 {{expected a value for add and exchange, and none for load}}
    %r = tile.atomic exchange %p
  }
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @+1 {{a permutation of the low bits of its offsets}}
  %r = tile.permute %t to [2, 2] : tensor<4x8xf32> -> tensor<4x8xf32>
  return
}

// -----

func.func @f(%i: i2) {
  // expected-error @+1 {{must be a tile}}
  %r = tile.splat %i : tensor<4x4xi2>
  return
}

// -----

func.func @f(%i: i24) {
  // expected-error @+1 {{must be a tile}}
  %r = tile.splat %i : tensor<4x4xi24>
  return
}

// -----

func.func @f(%i: i128) {
  // expected-error @+1 {{must be a tile}}
  %r = tile.splat %i : tensor<4x4xi128>
  return
}

// -----

// expected-error @+1 {{expected a tile of 4 to 64-bit elements with no layout}}
!t = !tile.shared<tensor<4x4xi24>>

// -----

// expected-error @+1 {{has the unknown attribute 'tile.wave'}}
func.func private @f() attributes {tile.wave = 4 : i32}

// -----

// expected-error @+1 {{cannot have 'tile.slots' = 4}}
func.func private @f() attributes {tile.slots = 4 : i32}

// -----

// expected-error @+1 {{has 'block' in its 'tile.launch', which takes integers for}}
func.func private @f() attributes {tile.launch = {block = 4}}

// -----

// expected-error @+1 {{has 'tile.nmae' on argument 0}}
func.func private @f(i32 {tile.nmae = "n"})

// -----

func.func @f() {
  // expected-error @+1 {{has the unknown attribute 'globl'}}
  tile.barrier {globl}
  return
}

// -----

// expected-error @+1 {{expected a mask for each bit of the order}}
#a = #tile.swizzle<order = [1, 2], masks = [0]>

// -----

// expected-error @+1 {{has an order that does not fit: basis 1 appears twice}}
#a = #tile.swizzle<order = [1, 1], masks = [0, 0]>

// -----

// expected-error @+1 {{expected at least one slot}}
!t = !tile.shared<tensor<4x4xf32>, slots = 0>

// -----

#a = #tile.layout<reg = [1], lane = [2], wave = []>
func.func @f(%t: tensor<2x2xf32, #a>) {
  // expected-error @+1 {{must keep each element in its register}}
  %r = tile.permute %t to [2, 1] : tensor<2x2xf32, #a> -> tensor<2x2xf32, #a>
  return
}

// -----

func.func @f(%t: tensor<4x8xf32>) {
  // expected-error @+1 {{expected an aligned block of 4x8, but got 4x4 at [0, 2]}}
  %r = tile.slice %t[0, 2] : tensor<4x8xf32> -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%part: tensor<2x8xf32>, %t: tensor<4x8xf32>) {
  // expected-error @+1 {{expected an aligned block of 4x8, but got 2x8 at [4, 0]}}
  %r = tile.insert %part into %t[4, 0] : tensor<2x8xf32> into tensor<4x8xf32>
  return
}

// -----

#a = #tile.layout<reg = [1], lane = [2], wave = []>
func.func @f(%t: tensor<2x2xf32, #a>) {
  // expected-error @+1 {{expected registers alone to tell the blocks apart}}
  %r = tile.slice %t[1, 0] : tensor<2x2xf32, #a> -> tensor<1x2xf32>
  return
}

// -----

#a = #tile.layout<reg = [1], lane = [2], wave = []>
#b = #tile.layout<reg = [1], lane = [0], wave = []>
func.func @f(%t: tensor<2x2xf32, #a>) {
  // expected-error @+1 {{expected the layout of the block to be}}
  %r = tile.slice %t[0, 1] : tensor<2x2xf32, #a> -> tensor<2x1xf32, #b>
  return
}

// -----

func.func @f(%a: tensor<16x16xf16>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{expected a depth that is a power of two, and covers its tiling's k}}
  %r = tile.mma %a, %a, %c {depth = 12 : i32} : tensor<16x16xf16>, tensor<16x16xf16> -> tensor<16x16xf32>
  return
}

// -----

func.func @f(%a: tensor<16x16xf16>, %c: tensor<16x16xf32>) {
  // expected-error @+1 {{expected a width that is a power of two}}
  %r = tile.mma %a, %a, %c {width = 12 : i32} : tensor<16x16xf16>, tensor<16x16xf16> -> tensor<16x16xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected an address and a layout, or neither}}
  %r = tile.alloc {address = 0 : i32} : !tile.shared<tensor<4x64xf16>>
  return
}

// -----

#swizzle = #tile.swizzle<order = [1, 2], masks = [0, 0]>
func.func @f() {
  // expected-error @+1 {{has a layout for another number of elements}}
  %r = tile.alloc {address = 0 : i32} : !tile.shared<tensor<4x64xf16>, layout = #swizzle>
  return
}

// -----

!b = !tile.shared<tensor<64x64xbf16>>
func.func @f(%b: !b) {
  // expected-error @+1 {{must keep the element type and the layout}}
  %r = tile.subview %b[0, 0] : !b -> !tile.shared<tensor<32x64xf16>>
  return
}

// -----

!b = !tile.shared<tensor<64x64xbf16>>
func.func @f(%b: !b) {
  // expected-error @+1 {{expected an aligned block of 64x64, but got 32x64 at [16, 0]}}
  %r = tile.subview %b[16, 0] : !b -> !tile.shared<tensor<32x64xbf16>>
  return
}

// -----

!ring = !tile.shared<tensor<4x4xf32>, slots = 2>
func.func @f(%b: !ring) {
  // expected-error @+1 {{must be a buffer of one slot}}
  %r = tile.local_load %b : !ring -> tensor<4x4xf32>
  return
}
