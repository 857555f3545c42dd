// The steps of the online softmax.

#ifndef MLA_SOFTMAX_OPS_TD
#define MLA_SOFTMAX_OPS_TD

include "mla/Dialect/MLA/MLABase.td"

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

def MLA_LoadQueryOp : MLA_StepOp<"load_query", [NoMemoryEffect]> {
  let summary = "The latent or the `rotary` part of this block's rows of Q, padded with zeros";
  let description = [{
    ```mlir
    %latent = mla.load_query %p, %first_query, %queries -> tensor<16x512xbf16>
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, I32:$first_query, I32:$queries, UnitAttr:$rotary);
  let results = (outs MLA_Tile:$result);
  let assemblyFormat = "operands attr-dict `->` type($result)";
}

def MLA_RowScaleOp : MLA_StepOp<"row_scale", [Pure]> {
  let summary = "For each row, the power of two that brings its largest magnitude into range";
  let description = [{
    Divided by it, that magnitude is at least 2^`exponent` and below twice that.

    ```mlir
    %scale = mla.row_scale %p, %latent, %rotary {exponent = 14 : i32}
        : tensor<16x512xbf16>, tensor<16x64xbf16> -> tensor<16x1xf32>
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, Variadic<MLA_Tile>:$parts,
                       ConfinedAttr<I32Attr, [IntNonNegative, IntMaxValue<64>]>:$exponent);
  let results = (outs MLA_F32Tile:$result);
  let assemblyFormat = "$problem `,` $parts attr-dict `:` type($parts) `->` type($result)";
  let hasVerifier = 1;
}

def MLA_QuantizeOp : MLA_Op<"quantize", [Pure]> {
  let summary = "Divides by each row's scale, and rounds to a sum of terms";
  let description = [{
    Each term holds what the ones before it have lost. The scale is a power of two that brings the
    row into range, unless the op is `saturating`.

    ```mlir
    %hi, %lo = mla.quantize %q, %scale
        : (tensor<16x512xf16>, tensor<16x1xf32>) -> (tensor<16x512xbf16>, tensor<16x512xbf16>)
    ```
  }];
  let arguments = (ins MLA_Tile:$source, Optional<MLA_F32Tile>:$scale, UnitAttr:$saturating);
  let results = (outs Variadic<MLA_Tile>:$terms);
  let hasVerifier = 1;
}

/// A tile of one KV source, with the results of `mla.tokens`.
defvar TileOfTokens = (ins MLA_ProblemType:$problem, I32:$start, I32:$first, I32:$limit, I32:$tile,
                           MLA_Source:$source);

def MLA_LoadPageOp : MLA_StepOp<"load_page", [NoMemoryEffect]> {
  let summary = "One part of each token of a tile, as it is stored";
  let description = [{
    The part is `latent`, `rotary`, or `tail` for latent values in a second type, or any of them with
    `_scales`. Tokens from `limit` on, those outside the cache, and those of pages before `first`
    are zero. So are padding columns, unless a tail replaces them.

    ```mlir
    %k = mla.load_page %p, %start, %first, %limit, %tile source 0 part "latent"
        -> tensor<64x512xf8E4M3FN>
    ```
  }];
  let arguments = !con(TileOfTokens, (ins StrAttr:$part));
  let results = (outs MLA_Tile:$result);
  let assemblyFormat = "operands `source` $source `part` $part attr-dict `->` type($result)";
  let hasVerifier = 1;
}

def MLA_HasHolesOp : MLA_StepOp<"has_holes", [NoMemoryEffect]> {
  let summary = "Whether the index of any of a tile's tokens lies outside the cache";
  let description = [{
    ```mlir
    %holes = mla.has_holes %p, %start, %first, %limit, %tile source 0
    ```
  }];
  let arguments = TileOfTokens;
  let results = (outs I1:$result);
  let assemblyFormat = "operands `source` $source attr-dict";
  let hasVerifier = 1;
}

def MLA_MaskHolesOp : MLA_StepOp<"mask_holes", [NoMemoryEffect, AllTypesMatch<["scores", "result"]>]> {
  let summary = "Replaces the scores of the tokens whose index lies outside the cache";
  let description = [{
    A negative index, or any such slot of a sparse batch, is no token, and gets −inf. A page past
    the cache cannot be right, and gets NaN.

    ```mlir
    %seen = mla.mask_holes %p, %start, %first, %limit, %tile, %s source 0 : tensor<16x64xf32>
    ```
  }];
  let arguments = !con(TileOfTokens, (ins MLA_F32Tile:$scores));
  let results = (outs MLA_F32Tile:$result);
  let assemblyFormat = "operands `source` $source attr-dict `:` type($scores)";
  let hasVerifier = 1;
}

def MLA_DequantizeOp : MLA_Op<"dequantize", [Pure]> {
  let summary = "Converts stored values, and multiplies each block of them by its scale";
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

def MLA_ScoresOp : MLA_StepOp<"scores", [Pure, AttrSizedOperandSegments]> {
  let summary = "The sum of q·kᵀ over pairs of parts, times each row's scale";
  let description = [{
    The first key is the latent part, which may recur; any other is the rotary part. `block_scales`
    multiply blocks of latent columns, token by token. If they are E8M0, the key may be fp4.

    ```mlir
    %s = mla.scores %p source 0 (%q_latent, %q_rotary), (%k_latent, %k_rotary) scale %c : f32
        : (tensor<16x512xbf16>, tensor<16x64xbf16>), (tensor<64x512xbf16>, tensor<64x64xbf16>)
        -> tensor<16x64xf32>
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, MLA_Source:$source, Variadic<MLA_Tile>:$queries,
                       Variadic<MLA_Tile>:$keys, AnyTypeOf<[F32, MLA_F32Tile]>:$scale,
                       Optional<MLA_Tile>:$block_scales);
  let results = (outs MLA_F32Tile:$result);
  let assemblyFormat = [{
    $problem `source` $source ` ` `(` $queries `)` `,` `(` $keys `)` `scale` $scale `:` type($scale)
    (`block_scales` $block_scales^ `:` type($block_scales))? attr-dict
    `:` `(` type($queries) `)` `,` `(` type($keys) `)` `->` type($result)
  }];
  let hasVerifier = 1;
}

def MLA_MaskOp : MLA_StepOp<"mask", [NoMemoryEffect, AllTypesMatch<["scores", "result"]>]> {
  let summary = "Sets to −inf the scores of the tokens that a row does not see";
  let description = [{
    Those are the tokens from `limit` on, and what the problem's masks hide. The operands after the
    scores are from `mla.queries`.

    ```mlir
    %seen = mla.mask %p, %s, %first_query, %queries, %length, %limit, %tile : tensor<16x64xf32>
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, MLA_F32Tile:$scores, I32:$first_query, I32:$queries,
                       I32:$length, I32:$limit, I32:$tile);
  let results = (outs MLA_F32Tile:$result);
  let assemblyFormat = "operands attr-dict `:` type($scores)";
}

def MLA_SoftmaxStepOp : MLA_StepOp<"softmax_step", [Pure,
    AllShapesMatch<["scores", "weights"]>, AllTypesMatch<["max", "next_max"]>,
    AllTypesMatch<["sum", "next_sum"]>, AllTypesMatch<["acc", "next_acc"]>]> {
  let summary = "Turns a tile's scores, in units of log 2, into weights 2^(score − max)";
  let description = [{
    `max` is any reference that keeps the weights in range. When it has to grow, `sum` and `acc`
    are scaled to match. The weights are added to `sum`, which may have several columns, before
    they are rounded to their type.

    ```mlir
    %p, %m1, %l1, %acc1 = mla.softmax_step %problem, %s, %m, %l, %acc
        : tensor<16x64xf32>, tensor<16x1xf32>, tensor<16x1xf32>, tensor<16x512xf32>
        -> tensor<16x64xbf16>
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, MLA_F32Tile:$scores, MLA_F32Tile:$max, MLA_F32Tile:$sum, MLA_F32Tile:$acc);
  let results = (outs MLA_Tile:$weights, MLA_F32Tile:$next_max, MLA_F32Tile:$next_sum,
                      MLA_F32Tile:$next_acc);
  let assemblyFormat = [{
    operands attr-dict `:` type($scores) `,` type($max) `,` type($sum) `,` type($acc)
    `->` type($weights)
  }];
  let hasVerifier = 1;
}

def MLA_AccumulateOp : MLA_StepOp<"accumulate", [Pure, AllTypesMatch<["acc", "result"]>]> {
  let summary = "acc + weights · values";
  let description = [{
    ```mlir
    %acc1 = mla.accumulate %problem, %p, %v, %acc source 0
        : tensor<16x64xf32>, tensor<64x512xbf16>, tensor<16x512xf32>
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, MLA_Tile:$weights, MLA_Tile:$values,
                       MLA_F32Tile:$acc, MLA_Source:$source);
  let results = (outs MLA_F32Tile:$result);
  let assemblyFormat = "operands `source` $source attr-dict `:` type($weights) `,` type($values) `,` type($acc)";
  let hasVerifier = 1;
}

def MLA_FinalizeOp : MLA_StepOp<"finalize", [Pure, AllTypesMatch<["acc", "out"]>,
                                         AllTypesMatch<["max", "lse"]>]> {
  let summary = "acc · scale ÷ sum, and the natural LSE; zeros and −inf for a row that saw nothing";
  let description = [{
    ```mlir
    %o, %lse = mla.finalize %problem, %m, %l, %acc scale %s
        : tensor<16x1xf32>, tensor<16x1xf32>, tensor<16x512xf32>
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, MLA_F32Tile:$max, MLA_F32Tile:$sum, MLA_F32Tile:$acc, F32:$scale);
  let results = (outs MLA_F32Tile:$out, MLA_F32Tile:$lse);
  let assemblyFormat = [{
    $problem `,` $max `,` $sum `,` $acc `scale` $scale attr-dict `:` type($max) `,` type($sum) `,` type($acc)
  }];
  let hasVerifier = 1;
}

#endif // MLA_SOFTMAX_OPS_TD
