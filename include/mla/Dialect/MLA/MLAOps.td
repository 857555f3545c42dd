// The mla dialect's launches. It includes the other ops.

#ifndef MLA_OPS_TD
#define MLA_OPS_TD

include "mla/Dialect/MLA/MLAMaskOps.td"
include "mla/Dialect/MLA/MLASoftmaxOps.td"
include "mla/Dialect/MLA/MLASplitOps.td"

class MLA_LaunchOp<string mnemonic, list<Trait> traits = []>
    : MLA_Op<mnemonic, traits # [HasParent<"::mlir::func::FuncOp">]> {
  let assemblyFormat = "operands attr-dict `:` type(operands)";
  let hasVerifier = 1;
}

class MLA_DecodeLike<string mnemonic, list<Trait> traits>
    : MLA_LaunchOp<mnemonic, traits # [AttrSizedOperandSegments]> {
  let arguments = (ins MLA_Query:$q, Optional<MLA_Query>:$q_rotary, Variadic<MLA_CacheType>:$caches,
                       Variadic<MLA_BatchType>:$batches, F32:$sm_scale, Optional<MLA_Scalar>:$q_scale,
                       Optional<F32>:$soft_cap, Optional<MLA_Vector>:$sinks,
                       Variadic<MLA_MaskType>:$masks, Optional<MLA_ShardType>:$shard, MLA_Out:$out,
                       MLA_Lse:$lse, UnitAttr:$bidirectional, UnitAttr:$fast, UnitAttr:$batch_invariant,
                       UnitAttr:$wide_indices);
  string operandFormat = [{
    $q (`rotary` $q_rotary^ `:` type($q_rotary))? `,` custom<Sources>($caches, $batches)
    `scale` $sm_scale (`q_scale` $q_scale^ `:` type($q_scale))? (`soft_cap` $soft_cap^)?
    (`sinks` $sinks^ `:` type($sinks))? (`masks` $masks^)? (`shard` $shard^)? `into` $out `,` $lse
    attr-dict `:` type($q) `,` custom<SourceTypes>(type($caches), type($batches))
    `->` type($out) `,` type($lse)
  }];
}

def MLA_DecodeOp : MLA_DecodeLike<"decode", [SingleBlock]> {
  let summary = "softmax(scale · q·Kᵀ) · V for a batch of sequences";
  let description = [{
    `q` is `[tokens, heads, latent + rotary]`, or the latent part alone if the `rotary` one is given
    apart. `out` is `[tokens, heads, latent]`, and `lse` is `[tokens, heads]`. Each KV source is a
    cache and a batch, and one softmax spans them all. Query tokens are aligned to the end. They are
    causal unless `bidirectional` or a mask takes that over, and they see what all `masks` let them.

    The `scores` region changes each scaled score before the softmax, with elementwise `arith` and
    `math` ops. After the score it may take the head and the positions of the query and the key, as
    i32. `fast` lets Q and P be rounded to fp8, and `batch_invariant` keeps each sequence in one
    workgroup. `wide_indices` lets a run give arrays of indices in 64 bits.

    ```mlir
    mla.decode %q, %kv, %batch scale %s masks %window into %out, %lse
        : memref<?x16x576xbf16>, !mla.cache<fp8, page_size = 64>, !mla.batch<page_list>
        -> memref<?x16x512xbf16>, memref<?x16xf32> scores {
    ^bb0(%score: f32):
      %capped = math.tanh %score : f32
      mla.yield %capped : f32
    }
    ```
  }];
  let regions = (region MaxSizedRegion<1>:$scores);
  let assemblyFormat = operandFormat # "(`scores` $scores^)?";
  let hasRegionVerifier = 1;
}

def MLA_ProblemOp : MLA_DecodeLike<"problem", [Pure]> {
  let summary = "The operands of a decode that has been taken apart";
  let description = [{
    Each step of the decode takes its result, and finds the buffers, formats and masks there.

    ```mlir
    %p = mla.problem %q, %kv, %batch scale %s into %out, %lse
        : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
        -> memref<?x16x512xbf16>, memref<?x16xf32>
    ```
  }];
  let results = (outs MLA_ProblemType:$result);
  let assemblyFormat = operandFormat;
}

def MLA_YieldOp : MLA_Op<"yield", [Pure, Terminator,
                                   ParentOneOf<["DecodeOp", "AttendOp", "CustomMaskOp"]>]> {
  let summary = "Gives the changed score, or whether a key is seen";
  let description = [{
    ```mlir
    mla.yield %capped : f32
    ```
  }];
  let arguments = (ins AnyTypeOf<[F32, I1]>:$value);
  let assemblyFormat = "$value attr-dict `:` type($value)";
}

def MLA_AppendOp : MLA_LaunchOp<"append"> {
  let summary = "Quantizes new tokens into their slots of the cache";
  let description = [{
    A token whose slot is negative, or outside the cache, is left out. Values saturate in the
    formats of 4 and 8 bits.

    ```mlir
    mla.append %latent, %rotary, %slots, %kv
        : memref<?x512xbf16>, memref<?x64xbf16>, memref<?xi32>, !mla.cache<mxfp4, page_size = 16>
    ```
  }];
  let arguments = (ins MemRefRankOf<Wide, [2]>:$latent, MemRefRankOf<Wide, [2]>:$rotary,
                       MemRefRankOf<[I32], [1]>:$slots, MLA_CacheType:$cache,
                       UnitAttr:$wide_indices);
}

def MLA_MergePartsOp : MLA_LaunchOp<"merge_parts"> {
  let summary = "Merges partial results, as from several GPUs, by their LSE";
  let description = [{
    `parts` is `[parts, tokens, heads, latent]`. A part whose LSE is infinite is the identity.

    ```mlir
    mla.merge_parts %parts, %part_lse, %out, %lse
        : memref<?x?x16x512xf32>, memref<?x?x16xf32>, memref<?x16x512xbf16>, memref<?x16xf32>
    ```
  }];
  let arguments = (ins MemRefRankOf<Wide, [4]>:$parts, MemRefRankOf<[F32], [3]>:$part_lse,
                       MLA_Out:$out, MLA_Lse:$lse);
}

def MLA_AmaxOp : MLA_LaunchOp<"amax"> {
  let summary = "The largest finite magnitude in each workgroup's part of a tensor";
  let description = [{
    ```mlir
    mla.amax %input, %maxima : memref<?xbf16>, memref<?xf32>
    ```
  }];
  let arguments = (ins MemRefRankOf<Wide, [1]>:$input, MLA_Vector:$maxima);
  let hasVerifier = 0;
}

def MLA_QuantizeTensorOp : MLA_LaunchOp<"quantize_tensor"> {
  let summary = "Divides a tensor by one scale, and rounds it to fp8";
  let description = [{
    With the `maxima` of `mla.amax` it writes the scale: their largest over the format's. Without,
    it reads the scale, and saturates.

    ```mlir
    mla.quantize_tensor %input, %output, %scale : memref<?xbf16>, memref<?xf8E4M3FN>, memref<f32>
    ```
  }];
  let arguments = (ins MemRefRankOf<Wide, [1]>:$input, MemRefRankOf<Narrow, [1]>:$output,
                       MLA_Scalar:$scale, Optional<MLA_Vector>:$maxima);
  let hasVerifier = 0;
}

def MLA_StreamOp : MLA_LaunchOp<"stream"> {
  let summary = "Reads a buffer and does nothing else: the floor of the benchmark";
  let description = [{
    ```mlir
    mla.stream %input, %output : memref<?xi8>, memref<16xi8>
    ```
  }];
  let arguments = (ins MemRefRankOf<[I8], [1]>:$input, MemRefRankOf<[I8], [1]>:$output);
  let hasVerifier = 0;
}

#endif // MLA_OPS_TD
