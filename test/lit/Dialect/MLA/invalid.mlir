// RUN: mla-opt %s --split-input-file --verify-diagnostics

func.func @f(%q: memref<?x?x576xbf16>, %kv: !mla.cache<bf16>, %b: !mla.batch<packed>, %s: f32,
             %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  // expected-error @+1 {{expected q to have a static number of heads}}
  mla.decode %q, %kv, %b scale %s into %out, %lse
      : memref<?x?x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

func.func @f(%q: memref<?x16x512xbf16>, %kv: !mla.cache<bf16>, %b: !mla.batch<packed>, %s: f32,
             %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  // expected-error @+1 {{expected q to be 'memref<?x16x576xbf16>', but got 'memref<?x16x512xbf16>'}}
  mla.decode %q, %kv, %b scale %s into %out, %lse
      : memref<?x16x512xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

func.func @f(%q: memref<?x16x576xbf16>, %kv: !mla.cache<bf16>, %b: !mla.batch<packed>, %s: f32,
             %out: memref<?x8x512xbf16>, %lse: memref<?x16xf32>) {
  // expected-error @+1 {{expected out to be 'memref<?x16x512xbf16>'}}
  mla.decode %q, %kv, %b scale %s into %out, %lse
      : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x8x512xbf16>, memref<?x16xf32>
  return
}

// -----

func.func @f(%q: memref<?x16x576xbf16>, %kv: !mla.cache<bf16>, %b: !mla.batch<packed>, %s: f32,
             %out: memref<?x16x512xbf16>, %lse: memref<4x16xf32>) {
  // expected-error @+1 {{expected lse to be 'memref<?x16xf32>'}}
  mla.decode %q, %kv, %b scale %s into %out, %lse
      : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<4x16xf32>
  return
}

// -----

func.func @f(%q: memref<?x16x576xbf16>, %kv: !mla.cache<bf16>, %b: !mla.batch<packed>, %s: f32,
             %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>, %k: memref<8xf32>) {
  // expected-error @+1 {{expected sinks to be 'memref<16xf32>'}}
  mla.decode %q, %kv, %b scale %s sinks %k : memref<8xf32> into %out, %lse
      : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

func.func @f(%q: memref<?x16x576xf8E4M3FN>, %kv: !mla.cache<bf16>, %b: !mla.batch<packed>,
             %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  // expected-error @+1 {{expected a q_scale for an 8-bit q}}
  mla.decode %q, %kv, %b scale %s into %out, %lse
      : memref<?x16x576xf8E4M3FN>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

func.func @f(%q: memref<?x16x576xbf16>, %kv: !mla.cache<bf16, page_size = 16>,
             %b: !mla.batch<packed>, %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  // expected-error @+1 {{with packed tokens it must be 1}}
  mla.decode %q, %kv, %b scale %s into %out, %lse
      : memref<?x16x576xbf16>, !mla.cache<bf16, page_size = 16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

func.func @f(%q: memref<?x16x576xbf16>, %kv: !mla.cache<bf16>, %b: !mla.batch<packed>, %s: f32,
             %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  // expected-error @+1 {{expected a region of type '(f32) -> f32'}}
  mla.decode %q, %kv, %b scale %s into %out, %lse
      : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32> scores {
  ^bb0(%x: f16):
    mla.yield %s : f32
  }
  return
}

// -----

func.func @f(%q: memref<?x16x576xbf16>, %kv: !mla.cache<bf16>, %b: !mla.batch<packed>, %s: f32,
             %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  mla.decode %q, %kv, %b scale %s into %out, %lse
      : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
      -> memref<?x16x512xbf16>, memref<?x16xf32> scores {
  ^bb0(%x: f32):
    // expected-error @+1 {{is not elementwise, so it cannot work on scores}}
    tile.barrier
    mla.yield %x : f32
  }
  return
}

// -----

func.func @f(%a: memref<?x512xbf16>, %b: memref<?x64xf16>, %c: memref<?xi32>,
             %d: !mla.cache<bf16>) {
  // expected-error @+1 {{expected latent and rotary to have one element type}}
  mla.append %a, %b, %c, %d : memref<?x512xbf16>, memref<?x64xf16>, memref<?xi32>, !mla.cache<bf16>
  return
}

// -----

func.func @f(%a: memref<?x256xbf16>, %b: memref<?x64xbf16>, %c: memref<?xi32>,
             %d: !mla.cache<bf16>) {
  // expected-error @+1 {{expected latent to be 'memref<?x512xbf16>'}}
  mla.append %a, %b, %c, %d : memref<?x256xbf16>, memref<?x64xbf16>, memref<?xi32>, !mla.cache<bf16>
  return
}

// -----

func.func @f(%a: memref<?x512xbf16>, %b: memref<?x32xbf16>, %c: memref<?xi32>,
             %d: !mla.cache<bf16>) {
  // expected-error @+1 {{expected rotary to be 'memref<?x64xbf16>'}}
  mla.append %a, %b, %c, %d : memref<?x512xbf16>, memref<?x32xbf16>, memref<?xi32>, !mla.cache<bf16>
  return
}

// -----

func.func @f(%a: memref<?x?x4x64xf32>, %b: memref<?x?x4xf32>, %c: memref<?x4x?xf32>,
             %d: memref<?x4xf32>) {
  // expected-error @+1 {{expected out to have a static number of heads and a static width}}
  mla.merge_parts %a, %b, %c, %d
    : memref<?x?x4x64xf32>, memref<?x?x4xf32>, memref<?x4x?xf32>, memref<?x4xf32>
  return
}

// -----

func.func @f(%a: memref<?x?x2x64xf32>, %b: memref<?x?x4xf32>, %c: memref<?x4x64xf32>,
             %d: memref<?x4xf32>) {
  // expected-error @+1 {{expected parts to be 'memref<?x?x4x64xf32>'}}
  mla.merge_parts %a, %b, %c, %d
    : memref<?x?x2x64xf32>, memref<?x?x4xf32>, memref<?x4x64xf32>, memref<?x4xf32>
  return
}

// -----

func.func @f(%a: memref<?x?x4x64xf32>, %b: memref<?x?x2xf32>, %c: memref<?x4x64xf32>,
             %d: memref<?x4xf32>) {
  // expected-error @+1 {{expected part_lse to be 'memref<?x?x4xf32>'}}
  mla.merge_parts %a, %b, %c, %d
    : memref<?x?x4x64xf32>, memref<?x?x2xf32>, memref<?x4x64xf32>, memref<?x4xf32>
  return
}

// -----

func.func @f(%a: memref<?x?x4x64xf32>, %b: memref<?x?x4xf32>, %c: memref<?x4x64xf32>,
             %d: memref<?x2xf32>) {
  // expected-error @+1 {{expected lse to be 'memref<?x4xf32>'}}
  mla.merge_parts %a, %b, %c, %d
    : memref<?x?x4x64xf32>, memref<?x?x4xf32>, memref<?x4x64xf32>, memref<?x2xf32>
  return
}

// -----

func.func @f(%a: memref<?x?x4x32xf32>, %b: memref<?x?x4xf32>, %c: memref<?x4x32xf32>,
             %d: memref<?x4xf32>) {
  // expected-error @+1 {{latent is 32}}
  mla.merge_parts %a, %b, %c, %d
    : memref<?x?x4x32xf32>, memref<?x?x4xf32>, memref<?x4x32xf32>, memref<?x4xf32>
  return
}

// -----

func.func @f(%a: tensor<16x64xf32>) {
  // expected-error @+1 {{expected one or more terms of one type}}
  %r:2 = mla.quantize %a : (tensor<16x64xf32>) -> (tensor<16x64xf16>, tensor<16x64xbf16>)
  return
}

// -----

func.func @f(%a: tensor<16x64xf32>, %b: tensor<1x1xf32>) {
  // expected-error @+1 {{expected the scale to be 'tensor<16x1xf32>'}}
  %r = mla.quantize %a, %b : (tensor<16x64xf32>, tensor<1x1xf32>) -> tensor<16x64xf16>
  return
}

// -----

func.func @f(%a: tensor<16x64xf32>) {
  // expected-error @+1 {{expected each term to be 'tensor<16x64xf16>'}}
  %r = mla.quantize %a : (tensor<16x64xf32>) -> tensor<16x32xf16>
  return
}

// -----

func.func @f(%a: tensor<16x576xf32>) {
  // expected-error @+1 {{sizes are powers of two}}
  %r = mla.quantize %a : (tensor<16x576xf32>) -> tensor<16x576xf16>
  return
}

// -----

func.func @f(%a: tensor<16x64xf8E4M3FN>, %b: tensor<32x1xf32>) {
  // expected-error @+1 {{expected the shape of the scales to divide that of the source}}
  %r = mla.dequantize %a, %b : (tensor<16x64xf8E4M3FN>, tensor<32x1xf32>) -> tensor<16x64xbf16>
  return
}

// -----

func.func @f(%a: tensor<16x64xf4E2M1FN>) {
  // expected-error @+1 {{expected a result of at least 16 bits}}
  %r = mla.dequantize %a : (tensor<16x64xf4E2M1FN>) -> tensor<16x64xf8E4M3FN>
  return
}

// -----

func.func @f(%a: tensor<16x64xf8E4M3FN>) {
  // expected-error @+1 {{expected the result to be 'tensor<16x64xbf16>'}}
  %r = mla.dequantize %a : (tensor<16x64xf8E4M3FN>) -> tensor<16x32xbf16>
  return
}

// -----

!q = memref<?x16x576xbf16>
!kv = !mla.cache<bf16>
!b = !mla.batch<packed>
func.func @f(%q: !q, %kv: !kv, %b: !b, %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  // expected-error @+1 {{expected one or two KV sources}}
  mla.decode %q, %kv, %b, %kv, %b, %kv, %b scale %s into %out, %lse
      : !q, !kv, !b, !kv, !b, !kv, !b -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

!q = memref<?x16x576xbf16>
!kv = !mla.cache<bf16>
!b = !mla.batch<packed>
func.func @f(%q: !q, %kv: !kv, %b: !b, %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>,
             %other: !mla.cache<bf16, latent = 256>) {
  // expected-error @+1 {{expected KV sources with the same widths}}
  mla.decode %q, %kv, %b, %other, %b scale %s into %out, %lse
      : !q, !kv, !b, !mla.cache<bf16, latent = 256>, !b -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

!q = memref<?x16x576xbf16>
!kv = !mla.cache<bf16>
!b = !mla.batch<packed>
func.func @f(%q: !q, %kv: !kv, %b: !b, %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>,
             %other: !mla.batch<page_list>) {
  // expected-error @+1 {{the same kind of batch}}
  mla.decode %q, %kv, %b, %kv, %other scale %s into %out, %lse
      : !q, !kv, !b, !kv, !mla.batch<page_list> -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

!q = memref<?x16x576xbf16>
!kv = !mla.cache<bf16>
!b = !mla.batch<packed>
func.func @f(%q: !q, %kv: !kv, %b: !b, %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  %m = mla.causal_mask
  // expected-error @+1 {{expected each mask to come from an op of another kind}}
  mla.decode %q, %kv, %b scale %s masks %m, %m into %out, %lse
      : !q, !kv, !b -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

!q = memref<?x16x576xbf16>
!kv = !mla.cache<bf16>
!b = !mla.batch<packed>
func.func @f(%q: !q, %kv: !kv, %b: !b, %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>,
             %m: !mla.mask) {
  // expected-error @+1 {{expected each mask to come from an op}}
  mla.decode %q, %kv, %b scale %s masks %m into %out, %lse
      : !q, !kv, !b -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

!q = memref<?x16x576xbf16>
!kv = !mla.cache<bf16>
!b = !mla.batch<sparse>
func.func @f(%q: !q, %kv: !kv, %b: !b, %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  %m = mla.causal_mask
  // expected-error @+1 {{is sparse, so its tokens have no positions to mask}}
  mla.decode %q, %kv, %b scale %s masks %m into %out, %lse
      : !q, !kv, !b -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

!q = memref<?x16x576xbf16>
!kv = !mla.cache<bf16>
!b = !mla.batch<sparse>
func.func @f(%q: !q, %kv: !kv, %b: !b, %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  // expected-error @+1 {{no positions for its scores to depend on}}
  mla.decode %q, %kv, %b scale %s into %out, %lse
      : !q, !kv, !b -> memref<?x16x512xbf16>, memref<?x16xf32> scores {
  ^bb0(%score: f32, %head: i32, %query: i32, %key: i32):
    %position = arith.sitofp %key : i32 to f32
    mla.yield %position : f32
  }
  return
}

// -----

!q = memref<?x16x512xbf16>
!kv = !mla.cache<bf16>
!b = !mla.batch<packed>
func.func @f(%q: !q, %kv: !kv, %b: !b, %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>) {
  // expected-error @+1 {{expected its rotary part to be 'memref<?x16x64xbf16>'}}
  mla.decode %q rotary %q : !q, %kv, %b scale %s into %out, %lse
      : !q, !kv, !b -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

!q = memref<?x16x512xbf16>
!kv = !mla.cache<bf16>
!b = !mla.batch<packed>
func.func @f(%q: !q, %kv: !kv, %b: !b, %s: f32, %out: memref<?x16x512xbf16>, %lse: memref<?x16xf32>,
             %r: memref<?x16x64xf16>) {
  // expected-error @+1 {{expected both parts of q to have one element type}}
  mla.decode %q rotary %r : memref<?x16x64xf16>, %kv, %b scale %s into %out, %lse
      : !q, !kv, !b -> memref<?x16x512xbf16>, memref<?x16xf32>
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{expected a region of type '(i32, i32, i32) -> i1'}}
  %m = mla.custom_mask {
  ^bb0(%seen: i1):
    mla.yield %seen : i1
  }
  return
}

// -----

func.func @f(%p: !mla.problem) {
  // expected-error @+1 {{its problem comes from an mla.problem}}
  %r:7 = mla.deal %p
  return
}

// -----

// expected-error @+1 {{has the unknown attribute 'mla.shedule'}}
func.func private @f() attributes {mla.shedule}

// -----

// expected-error @+1 {{cannot have 'mla.schedule' = "waves=4"}}
func.func private @f() attributes {mla.schedule = "waves=4"}
