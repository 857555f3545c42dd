// RUN: mla-opt %s | mla-opt | FileCheck %s
// RUN: mla-opt %s --mlir-print-op-generic | mla-opt | FileCheck %s

!q = memref<?x16x576xbf16>
!kv = !mla.cache<fp8, page_size = 64>
!batch = !mla.batch<page_list, queries = 2>
!out = memref<?x16x512xbf16>
!lse = memref<?x16xf32>

// Parameters at their defaults are left out, and names are read in any case.
// CHECK-LABEL: @caches
// CHECK-SAME: !mla.cache<bf16>, !mla.cache<f16, page_size = 16>, !mla.cache<fp8>,
// CHECK-SAME: !mla.cache<fp8_fnuz>, !mla.cache<mxfp4, latent = 256, rotary = 0>,
// CHECK-SAME: !mla.cache<fp8_block>
func.func private @caches(!mla.cache<bf16, page_size = 1>, !mla.cache<f16, page_size = 16>,
                          !mla.cache<FP8>, !mla.cache<fp8_fnuz>,
                          !mla.cache<mxfp4, rotary = 0, latent = 256>, !mla.cache<fp8_block>)

// CHECK-LABEL: @batches
// CHECK-SAME: !mla.batch<packed>, !mla.batch<page_list, queries = 4>, !mla.batch<block_table>,
// CHECK-SAME: !mla.batch<sparse>
func.func private @batches(!mla.batch<packed, queries = 1>, !mla.batch<page_list, queries = 4>,
                           !mla.batch<block_table>, !mla.batch<sparse>)

// A schedule prints all of its fields.
// CHECK-LABEL: @schedule
// CHECK-SAME: #mla.schedule<waves = 8, {{.*}}rows = {{[0-9]+}}, tokens = 64, slots = 5,
func.func private @schedule()
    attributes {mla.schedule = #mla.schedule<slots = 5, waves = 8, tokens = 64>}

// CHECK-LABEL: @decode
func.func @decode(%q: !q, %kv: !kv, %b: !batch, %s: f32, %one: memref<f32>,
                  %sinks: memref<16xf32>, %out: !out, %lse: !lse) {
  // CHECK: mla.decode %arg0, %arg1, %arg2 scale %arg3 into %arg6, %arg7 : memref<?x16x576xbf16>
  mla.decode %q, %kv, %b scale %s into %out, %lse : !q, !kv, !batch -> !out, !lse
  // CHECK: q_scale %arg4 : memref<f32> soft_cap %arg3 sinks %arg5 : memref<16xf32>
  // CHECK: {batch_invariant, bidirectional, fast}
  // CHECK: scores {
  // CHECK: %[[Y:.+]] = math.tanh
  // CHECK: mla.yield %[[Y]] : f32
  mla.decode %q, %kv, %b scale %s q_scale %one : memref<f32> soft_cap %s
      sinks %sinks : memref<16xf32> into %out, %lse {batch_invariant, bidirectional, fast}
      : !q, !kv, !batch -> !out, !lse scores {
  ^bb0(%x: f32):
    %y = math.tanh %x : f32
    mla.yield %y : f32
  }
  return
}

// CHECK-LABEL: @other_launches
func.func @other_launches(%latent: memref<?x512xf16>, %rotary: memref<?x64xf16>,
                          %slots: memref<?xi32>, %kv: !kv, %parts: memref<?x?x16x512xf32>,
                          %lses: memref<?x?x16xf32>, %out: !out, %lse: !lse, %in: memref<?xf32>,
                          %fp8: memref<?xf8E4M3FN>, %one: memref<f32>, %bytes: memref<?xi8>) {
  // CHECK: mla.append {{.+}}
  mla.append %latent, %rotary, %slots, %kv : memref<?x512xf16>, memref<?x64xf16>, memref<?xi32>, !kv
  // CHECK: mla.merge_parts {{.+}}
  mla.merge_parts %parts, %lses, %out, %lse : memref<?x?x16x512xf32>, memref<?x?x16xf32>, !out, !lse
  // CHECK: mla.amax {{.+}} : memref<?xf32>, memref<?xf32>
  mla.amax %in, %in : memref<?xf32>, memref<?xf32>
  // CHECK: mla.quantize_tensor {{.+}}, memref<f32>, memref<?xf32>
  mla.quantize_tensor %in, %fp8, %one, %in
    : memref<?xf32>, memref<?xf8E4M3FN>, memref<f32>, memref<?xf32>
  // CHECK: mla.stream {{.+}} : memref<?xi8>, memref<?xi8>
  mla.stream %bytes, %bytes : memref<?xi8>, memref<?xi8>
  return
}

// CHECK-LABEL: @sources_and_masks
func.func @sources_and_masks(%q: memref<?x16x512xbf16>, %r: memref<?x16x64xbf16>, %kv: !kv, %b: !batch,
                             %s: f32, %i: i32, %marks: memref<?x?xi8>, %shard: !mla.shard,
                             %t: !mla.batch<sparse>, %out: !out, %lse: !lse) {
  // CHECK: %[[WINDOW:.+]] = mla.window_mask %arg5
  %window = mla.window_mask %i
  // CHECK: mla.tree_mask %arg6 : memref<?x?xi8>
  %tree = mla.tree_mask %marks : memref<?x?xi8>
  // CHECK: mla.causal_mask
  %causal = mla.causal_mask
  // CHECK: %[[ODD:.+]] = mla.custom_mask {
  // CHECK: mla.yield %{{.+}} : i1
  %odd = mla.custom_mask {
  ^bb0(%head: i32, %query: i32, %key: i32):
    %bit = arith.trunci %key : i32 to i1
    mla.yield %bit : i1
  }
  // CHECK: mla.decode %arg0 rotary %arg1 : memref<?x16x64xbf16>, %arg2, %arg8, %arg2, %arg8 scale
  // CHECK-SAME: : memref<?x16x512xbf16>, !mla.cache<{{.+}}>, !mla.batch<{{.+}}>, !mla.cache<
  mla.decode %q rotary %r : memref<?x16x64xbf16>, %kv, %t, %kv, %t scale %s into %out, %lse
      : memref<?x16x512xbf16>, !kv, !mla.batch<sparse>, !kv, !mla.batch<sparse> -> !out, !lse
  // CHECK: masks %[[WINDOW]], %[[ODD]] shard %arg7 into
  mla.decode %q rotary %r : memref<?x16x64xbf16>, %kv, %b scale %s masks %window, %odd shard %shard
      into %out, %lse : memref<?x16x512xbf16>, !kv, !batch -> !out, !lse
  return
}

// The steps of a decode, as the passes make them.
// RUN: %decode gfx950 channel_waves=2,fp8_scores=1 --kv-format fp8 --page-size 64 \
// RUN:   | mla-opt --mla-split-kv > %t.split
// RUN: %decode gfx950 channel_waves=2,second_launch=1 --kv-format fp8_block --q-len 2 \
// RUN:   | mla-opt --mla-split-kv --mla-tile-softmax > %t.second
// RUN: mla-opt %t.split --mla-tile-softmax > %t.steps
// RUN: mla-opt %t.split --mlir-print-op-generic | mla-opt | diff - %t.split
// RUN: mla-opt %t.steps --mlir-print-op-generic | mla-opt | diff - %t.steps
// RUN: mla-opt %t.second --mlir-print-op-generic | mla-opt | diff - %t.second
