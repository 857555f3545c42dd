#ifndef MLA_OPS_TD
#define MLA_OPS_TD

include "mla/Dialect/MLA/MLABase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class MLA_Op<string mnemonic, list<Trait> traits = []> : Op<MLA_Dialect, mnemonic, traits> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

class MLA_LaunchOp<string mnemonic, list<Trait> traits = []>
    : MLA_Op<mnemonic, traits # [HasParent<"::mlir::func::FuncOp">]> {
  let assemblyFormat = "operands attr-dict `:` type(operands)";
  let hasVerifier = 1;
}

defvar Wide = [BF16, F16, F32];
defvar Narrow = [F8E4M3FN, F8E4M3FNUZ];
def MLA_Query : MemRefRankOf<[BF16, F16] # Narrow, [3]>;
def MLA_Out : MemRefRankOf<Wide, [3]>;
def MLA_Lse : MemRefRankOf<[F32], [2]>;
def MLA_Vector : MemRefRankOf<[F32], [1]>;
def MLA_Scalar : MemRefRankOf<[F32], [0]>;
class MLA_TileOf<list<Type> elements> : Type<
    And<[RankedTensorOf<elements>.predicate, CPred<"::mla::tile::isTile($_self)">]>,
    "a tensor of rank 2 whose sizes are powers of two", "::mlir::RankedTensorType">;
def MLA_Tile : MLA_TileOf<[AnyFloat]>;
def MLA_F32Tile : MLA_TileOf<[F32]>;

//===----------------------------------------------------------------------===//
// Launches
//===----------------------------------------------------------------------===//

def MLA_DecodeOp : MLA_LaunchOp<"decode", [AttrSizedOperandSegments, SingleBlock]> {
  let summary = "softmax(scale · q·Kᵀ) · V for a batch of sequences";
  let description = [{
    `q` is `[tokens, heads, latent + rotary]`, `out` is `[tokens, heads, latent]`, and `lse` is
    `[tokens, heads]`. Query tokens are causal and aligned to the end, unless `bidirectional`. The
    `scores` region changes each scaled score before the softmax, with elementwise `arith` and `math` ops.
    `fast` lets Q and P be rounded to fp8, and `batch_invariant` keeps each sequence in one
    workgroup.

    ```mlir
    mla.decode %q, %kv, %batch scale %s into %out, %lse
        : memref<?x16x576xbf16>, !mla.cache<fp8, page_size = 64>, !mla.batch<page_list>
        -> memref<?x16x512xbf16>, memref<?x16xf32> scores {
    ^bb0(%score: f32):
      %capped = math.tanh %score : f32
      mla.yield %capped : f32
    }
    ```
  }];
  let arguments = (ins MLA_Query:$q, MLA_CacheType:$cache, MLA_BatchType:$batch, F32:$sm_scale,
                       Optional<MLA_Scalar>:$q_scale, Optional<F32>:$soft_cap,
                       Optional<MLA_Vector>:$sinks, MLA_Out:$out, MLA_Lse:$lse,
                       UnitAttr:$bidirectional, UnitAttr:$fast, UnitAttr:$batch_invariant);
  let regions = (region MaxSizedRegion<1>:$scores);
  let assemblyFormat = [{
    $q `,` $cache `,` $batch `scale` $sm_scale (`q_scale` $q_scale^ `:` type($q_scale))?
    (`soft_cap` $soft_cap^)? (`sinks` $sinks^ `:` type($sinks))? `into` $out `,` $lse attr-dict
    `:` type($q) `,` qualified(type($cache)) `,` qualified(type($batch))
    `->` type($out) `,` type($lse) (`scores` $scores^)?
  }];
  let hasRegionVerifier = 1;
}

def MLA_YieldOp : MLA_Op<"yield", [Pure, Terminator, ParentOneOf<["DecodeOp", "AttendOp"]>]> {
  let summary = "Gives the changed score";
  let description = [{
    ```mlir
    mla.yield %capped : f32
    ```
  }];
  let arguments = (ins F32:$score);
  let assemblyFormat = "$score attr-dict `:` type($score)";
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
                       MemRefRankOf<[I32], [1]>:$slots, MLA_CacheType:$cache);
}

def MLA_MergePartsOp : MLA_LaunchOp<"merge_parts"> {
  let summary = "Merges partial results, as from several GPUs, by their LSE";
  let description = [{
    `parts` is `[parts, tokens, heads, latent]`. A part whose LSE is −inf is the identity.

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

//===----------------------------------------------------------------------===//
// A workgroup's share of a decode
//===----------------------------------------------------------------------===//

def MLA_DealOp : MLA_Op<"deal", [NoMemoryEffect]> {
  let summary = "This workgroup's even share of all the sequences' tiles";
  let description = [{
    The share runs from tile `begin` of sequence `first` up to tile `end` of sequence `limit − 1`.
    An empty sequence counts as one tile. If the share starts inside a sequence, `head_parts`
    workgroups from `head_owner` on have a part of it. If it holds the start of its last sequence
    but not the end, `tail_parts` do, from this one on. Otherwise those counts are 0, as they always
    are if the deal is of `whole` sequences.

    ```mlir
    %first, %limit, %begin, %end, %head_owner, %head_parts, %tail_parts = mla.deal %q, %kv, %batch
        : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
    ```
  }];
  let arguments = (ins MLA_Query:$q, MLA_CacheType:$cache, MLA_BatchType:$batch, UnitAttr:$whole);
  let results = (outs I32:$first, I32:$limit, I32:$begin, I32:$end, I32:$head_owner,
                      I32:$head_parts, I32:$tail_parts);
  let assemblyFormat = [{
    operands attr-dict `:` type($q) `,` qualified(type($cache)) `,` qualified(type($batch))
  }];
}

def MLA_SequenceOp : MLA_Op<"sequence", [NoMemoryEffect]> {
  let summary = "Where one sequence's tokens and queries are";
  let description = [{
    `start` says where its indices begin. All results are clamped to the buffers, whatever those
    hold. The length is 0 if the sequence has no row in this workgroup's block.

    ```mlir
    %length, %start, %first_query, %queries = mla.sequence %q, %kv, %batch[%i]
        : memref<?x16x576xbf16>, !mla.cache<bf16>, !mla.batch<packed>
    ```
  }];
  let arguments = (ins MLA_Query:$q, MLA_CacheType:$cache, MLA_BatchType:$batch, I32:$index);
  let results = (outs I32:$length, I32:$start, I32:$first_query, I32:$queries);
  let assemblyFormat = [{
    $q `,` $cache `,` $batch `[` $index `]` attr-dict
    `:` type($q) `,` qualified(type($cache)) `,` qualified(type($batch))
  }];
}

def MLA_ScaleOp : MLA_Op<"scale", [NoMemoryEffect]> {
  let summary = "The one scale of a cache or of Q; 1 for a cache that has none";
  let description = [{
    ```mlir
    %s = mla.scale %kv : (!mla.cache<fp8>) -> f32
    ```
  }];
  let arguments = (ins AnyTypeOf<[MLA_CacheType, MLA_Scalar]>:$source);
  let results = (outs F32:$result);
}

def MLA_AttendOp : MLA_Op<"attend", [NoMemoryEffect, SingleBlock]> {
  let summary = "Attention of this block's rows over tiles `begin` to `end` of one sequence";
  let description = [{
    `scale` multiplies the stored scores, and `value_scale` the stored values. The results are
    normalized, so that parts merge by their LSE. With a `static_scale`, Q is first divided by it
    and rounded to the target's fp8.

    ```mlir
    %o, %lse = mla.attend %q, %kv, %batch, %length, %start, %first_query, %queries, %begin, %end,
        %scale, %value_scale : (...) -> (tensor<16x512xf32>, tensor<16x1xf32>)
    ```
  }];
  let arguments = (ins MLA_Query:$q, MLA_CacheType:$cache, MLA_BatchType:$batch, I32:$length,
                       I32:$start, I32:$first_query, I32:$queries, I32:$begin, I32:$end,
                       F32:$scale, F32:$value_scale, Optional<F32>:$static_scale,
                       UnitAttr:$bidirectional, UnitAttr:$fast);
  let results = (outs MLA_F32Tile:$out, MLA_F32Tile:$lse);
  let regions = (region MaxSizedRegion<1>:$scores);
  let assemblyFormat = [{
    operands attr-dict `:` functional-type(operands, results) (`scores` $scores^)?
  }];
  let hasRegionVerifier = 1;
}

def MLA_StoreResultOp : MLA_Op<"store_result"> {
  let summary = "Writes the rows of a sequence that this workgroup has seen whole";
  let description = [{
    ```mlir
    mla.store_result %o, %l, %first_query, %queries, %out, %lse : (...) -> ()
    ```
  }];
  let arguments = (ins MLA_F32Tile:$values, MLA_F32Tile:$value_lse, I32:$first_query, I32:$queries,
                       MLA_Out:$out, MLA_Lse:$lse, Optional<MLA_Vector>:$sinks);
}

def MLA_AnnounceOp : MLA_Op<"announce"> {
  let summary = "Tells the workgroups that share a sequence with this one that it is running";
  let description = [{
    Its results are for `mla.merge` alone. Only the first thread has them, and they fit in 32 bits.

    ```mlir
    %head_ticket, %tail_ticket = mla.announce %head_owner, %head_parts, %tail_parts
    ```
  }];
  let arguments = (ins I32:$head_owner, I32:$head_parts, I32:$tail_parts);
  let results = (outs I64:$head_ticket, I64:$tail_ticket);
  let assemblyFormat = "operands attr-dict";
}

def MLA_PublishOp : MLA_Op<"publish"> {
  let summary = "Writes this workgroup's part of a split sequence to the workspace";
  let description = [{
    ```mlir
    mla.publish %o, %l, %is_tail, %queries, %out : (...) -> ()
    ```
  }];
  let arguments = (ins MLA_F32Tile:$values, MLA_F32Tile:$value_lse, I1:$is_tail, I32:$queries,
                       MLA_Out:$out);
}

def MLA_MergeOp : MLA_Op<"merge"> {
  let summary = "Merges the published parts of this share's split sequences, and writes the result";
  let description = [{
    The workgroups of a sequence share this work. Parts are merged in a fixed order, and no
    workgroup waits for one that has not announced itself.

    ```mlir
    mla.merge %head_owner, %head_parts, %head_ticket, %head_query, %head_queries,
              %tail_parts, %tail_ticket, %tail_query, %tail_queries, %out, %lse : (...) -> ()
    ```
  }];
  let arguments = (ins I32:$head_owner, I32:$head_parts, I64:$head_ticket, I32:$head_query,
                       I32:$head_queries, I32:$tail_parts, I64:$tail_ticket, I32:$tail_query,
                       I32:$tail_queries, MLA_Out:$out, MLA_Lse:$lse, Optional<MLA_Vector>:$sinks);
}

//===----------------------------------------------------------------------===//
// The steps of the online softmax
//===----------------------------------------------------------------------===//

def MLA_LoadQueryOp : MLA_Op<"load_query", [NoMemoryEffect]> {
  let summary = "The latent or the `rotary` part of this block's rows of Q, padded with zeros";
  let description = [{
    ```mlir
    %latent = mla.load_query %q, %first_query, %queries
        : (memref<?x16x576xbf16>, i32, i32) -> tensor<16x512xbf16>
    ```
  }];
  let arguments = (ins MLA_Query:$q, I32:$first_query, I32:$queries, UnitAttr:$rotary);
  let results = (outs MLA_Tile:$result);
}

def MLA_RowScaleOp : MLA_Op<"row_scale", [Pure]> {
  let summary = "For each row, the power of two that brings its largest magnitude into range";
  let description = [{
    Divided by it, that magnitude is at least 2^`exponent` and below twice that.

    ```mlir
    %scale = mla.row_scale %latent, %rotary {exponent = 14 : i32}
        : (tensor<16x512xbf16>, tensor<16x64xbf16>) -> tensor<16x1xf32>
    ```
  }];
  let arguments = (ins Variadic<MLA_Tile>:$parts,
                       ConfinedAttr<I32Attr, [IntNonNegative, IntMaxValue<64>]>:$exponent);
  let results = (outs MLA_F32Tile:$result);
  let hasVerifier = 1;
}

def MLA_QuantizeOp : MLA_Op<"quantize", [Pure]> {
  let summary = "Divides by each row's scale, and rounds to a sum of terms";
  let description = [{
    Each term holds what the ones before it have lost, times a further 2^`gain`. The scale is a
    power of two that brings the row into range, unless the op is `saturating`.

    ```mlir
    %hi, %lo = mla.quantize %q, %scale {gain = 4 : i32}
        : (tensor<16x512xbf16>, tensor<16x1xf32>)
        -> (tensor<16x512xf8E4M3FN>, tensor<16x512xf8E4M3FN>)
    ```
  }];
  let arguments = (ins MLA_Tile:$source, Optional<MLA_F32Tile>:$scale,
                       DefaultValuedAttr<I32Attr, "0">:$gain, UnitAttr:$saturating);
  let results = (outs Variadic<MLA_Tile>:$terms);
  let hasVerifier = 1;
}

def MLA_LoadPageOp : MLA_Op<"load_page", [NoMemoryEffect]> {
  let summary = "One part of each token of a tile, as it is stored";
  let description = [{
    The part is `latent`, `rotary`, `latent_scales`, `rotary_scales` or, of a sparse batch, `slots`.
    Tokens past the length, and padding columns, are zero.

    ```mlir
    %k = mla.load_page %kv, %batch, %length, %start, %tile {part = "latent"}
        : (!mla.cache<fp8>, !mla.batch<packed>, i32, i32, i32) -> tensor<64x512xf8E4M3FN>
    ```
  }];
  let arguments = (ins MLA_CacheType:$cache, MLA_BatchType:$batch, I32:$length, I32:$start,
                       I32:$tile, StrAttr:$part);
  let results = (outs MLA_TileOf<[AnyFloat, I32]>:$result);
  let hasVerifier = 1;
}

def MLA_AnticipateOp : MLA_Op<"anticipate"> {
  let summary = "Asks early for a sequence's queries, and for its tokens from one tile on";
  let description = [{
    It covers the schedule's `prefetch` tokens, or fewer if `length` ends them. It changes no
    result, so it may work from guesses while the previous kernel still runs.

    ```mlir
    mla.anticipate %kv, %batch, %length, %start, %tile, %first_query, %queries
        : (!mla.cache<fp8>, !mla.batch<packed>, i32, i32, i32, i32, i32) -> ()
    ```
  }];
  let arguments = (ins MLA_CacheType:$cache, MLA_BatchType:$batch, I32:$length, I32:$start,
                       I32:$tile, I32:$first_query, I32:$queries);
}

def MLA_DequantizeOp : MLA_Op<"dequantize", [Pure]> {
  let summary = "Widens stored values, and multiplies each block of them by its scale";
  let description = [{
    ```mlir
    %k = mla.dequantize %stored, %scales
        : (tensor<64x512xf4E2M1FN>, tensor<64x16xf8E8M0FNU>) -> tensor<64x512xbf16>
    ```
  }];
  let arguments = (ins MLA_Tile:$source, Optional<MLA_Tile>:$scales);
  let results = (outs MLA_Tile:$result);
  let hasVerifier = 1;
}

def MLA_ScoresOp : MLA_Op<"scores", [Pure, AttrSizedOperandSegments]> {
  let summary = "The sum of weight · q·kᵀ over pairs of parts";
  let description = [{
    The first key is the latent part, which may recur; any other is the rotary part. `block_scales`
    multiply blocks of latent columns, token by token. If they are E8M0, the key may be fp4.

    ```mlir
    %s = mla.scores (%q_latent, %q_rotary), (%k_latent, %k_rotary) [1.0, 1.0]
        : (tensor<16x512xbf16>, tensor<16x64xbf16>), (tensor<64x512xbf16>, tensor<64x64xbf16>)
        -> tensor<16x64xf32>
    ```
  }];
  let arguments = (ins Variadic<MLA_Tile>:$queries, Variadic<MLA_Tile>:$keys,
                       Optional<MLA_Tile>:$block_scales, DenseF32ArrayAttr:$weights);
  let results = (outs MLA_F32Tile:$result);
  let assemblyFormat = [{
    `(` $queries `)` `,` `(` $keys `)` $weights
    (`block_scales` $block_scales^ `:` type($block_scales))? attr-dict
    `:` `(` type($queries) `)` `,` `(` type($keys) `)` `->` type($result)
  }];
  let hasVerifier = 1;
}

def MLA_MaskOp : MLA_Op<"mask", [Pure, AllTypesMatch<["scores", "result"]>]> {
  let summary = "Sets to −inf the scores of the tokens that a row does not see";
  let description = [{
    Those are the tokens past the length, the causal future, and those whose `slots` are not in the
    cache.

    ```mlir
    %seen = mla.mask %s, %length, %queries, %tile
        : (tensor<16x64xf32>, i32, i32, i32) -> tensor<16x64xf32>
    ```
  }];
  let arguments = (ins MLA_F32Tile:$scores, I32:$length, I32:$queries, I32:$tile,
                       Optional<MLA_TileOf<[I32]>>:$slots, UnitAttr:$bidirectional);
  let results = (outs MLA_F32Tile:$result);
}

def MLA_SoftmaxStepOp : MLA_Op<"softmax_step", [Pure,
    AllShapesMatch<["scores", "weights"]>, AllTypesMatch<["max", "next_max"]>,
    AllTypesMatch<["sum", "next_sum"]>, AllTypesMatch<["acc", "next_acc"]>]> {
  let summary = "Turns a tile's scores, in units of log 2, into weights 2^(score − max)";
  let description = [{
    `max` is any reference that keeps the weights in range. When it has to grow, `sum` and `acc`
    are scaled to match. The weights are added to `sum`, which may have several columns, before
    they are rounded to their type.

    ```mlir
    %p, %m1, %l1, %acc1 = mla.softmax_step %s, %m, %l, %acc
        : tensor<16x64xf32>, tensor<16x1xf32>, tensor<16x1xf32>, tensor<16x512xf32>
        -> tensor<16x64xbf16>
    ```
  }];
  let arguments = (ins MLA_F32Tile:$scores, MLA_F32Tile:$max, MLA_F32Tile:$sum, MLA_F32Tile:$acc);
  let results = (outs MLA_Tile:$weights, MLA_F32Tile:$next_max, MLA_F32Tile:$next_sum,
                      MLA_F32Tile:$next_acc);
  let assemblyFormat = [{
    operands attr-dict `:` type($scores) `,` type($max) `,` type($sum) `,` type($acc)
    `->` type($weights)
  }];
  let hasVerifier = 1;
}

def MLA_AccumulateOp : MLA_Op<"accumulate", [Pure, AllTypesMatch<["acc", "result"]>]> {
  let summary = "acc + weights · values, with the weights rounded to the values' type";
  let description = [{
    ```mlir
    %acc1 = mla.accumulate %p, %v, %acc : tensor<16x64xf32>, tensor<64x512xbf16>, tensor<16x512xf32>
    ```
  }];
  let arguments = (ins MLA_Tile:$weights, MLA_Tile:$values, MLA_F32Tile:$acc);
  let results = (outs MLA_F32Tile:$result);
  let assemblyFormat = "operands attr-dict `:` type($weights) `,` type($values) `,` type($acc)";
  let hasVerifier = 1;
}

def MLA_FinalizeOp : MLA_Op<"finalize", [Pure, AllTypesMatch<["acc", "out"]>,
                                         AllTypesMatch<["max", "lse"]>]> {
  let summary = "acc · scale ÷ sum, and the natural LSE; zeros and −inf for a row that saw nothing";
  let description = [{
    ```mlir
    %o, %lse = mla.finalize %m, %l, %acc scale %s
        : tensor<16x1xf32>, tensor<16x1xf32>, tensor<16x512xf32>
    ```
  }];
  let arguments = (ins MLA_F32Tile:$max, MLA_F32Tile:$sum, MLA_F32Tile:$acc, F32:$scale);
  let results = (outs MLA_F32Tile:$out, MLA_F32Tile:$lse);
  let assemblyFormat = [{
    $max `,` $sum `,` $acc `scale` $scale attr-dict `:` type($max) `,` type($sum) `,` type($acc)
  }];
  let hasVerifier = 1;
}

#endif // MLA_OPS_TD
