// One workgroup's part of a decode: the tile scheduler and the split-KV reduce.

#ifndef MLA_SPLIT_OPS_TD
#define MLA_SPLIT_OPS_TD

include "mla/Dialect/MLA/MLABase.td"

def MLA_DealOp : MLA_StepOp<"deal", [NoMemoryEffect]> {
  let summary = "The tile scheduler (stream-K): this workgroup's even range of all sequences' tiles";
  let description = [{
    The range runs from tile `begin` of sequence `first` up to tile `end` of sequence `limit − 1`.
    An empty sequence counts as one tile. If the range starts inside a sequence, `head_parts`
    workgroups from `head_owner` on have a split of it. If it holds the start of its last sequence
    but not the end, `tail_parts` do, from this one on. Otherwise those counts are 0, as they always
    are in a decode that is `batch_invariant`.

    ```mlir
    %first, %limit, %begin, %end, %head_owner, %head_parts, %tail_parts = mla.deal %p
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem);
  let results = (outs I32:$first, I32:$limit, I32:$begin, I32:$end, I32:$head_owner,
                      I32:$head_parts, I32:$tail_parts);
  let assemblyFormat = "$problem attr-dict";
}

def MLA_QueriesOp : MLA_StepOp<"queries", [NoMemoryEffect]> {
  let summary = "A sequence's query tokens, and its length over all shards";
  let description = [{
    The results are clamped to the buffers, whatever those hold. A sequence that cannot be served
    has no queries, and `invalid` counts its query tokens instead.

    ```mlir
    %first, %count, %length, %invalid = mla.queries %p[%i]
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, I32:$index);
  let results = (outs I32:$first, I32:$count, I32:$length, I32:$invalid);
  let assemblyFormat = "$problem `[` $index `]` attr-dict";
}

def MLA_TokensOp : MLA_StepOp<"tokens", [NoMemoryEffect]> {
  let summary = "The tokens of a sequence in one KV source that any of its rows may see";
  let description = [{
    They run from `first` up to `limit`, and `start` says where the sequence's indices begin. There
    are none if the sequence cannot be served, or has no row in this workgroup's block.

    ```mlir
    %start, %first, %limit = mla.tokens %p[%i] source 0
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, I32:$index, MLA_Source:$source);
  let results = (outs I32:$start, I32:$first, I32:$limit);
  let assemblyFormat = "$problem `[` $index `]` `source` $source attr-dict";
  let hasVerifier = 1;
}

def MLA_AttendOp : MLA_StepOp<"attend", [NoMemoryEffect, SingleBlock]> {
  let summary = "Attention of this block's rows over tiles `begin` to `end` of one sequence";
  let description = [{
    The tiles of the KV sources follow each other, each from the first that has a token to see. The
    results are normalized, so that splits merge by their LSE. The problem's soft cap follows the
    `scores` region.

    ```mlir
    %o, %lse = mla.attend %p[%i] from %begin to %end -> tensor<16x512xf32>, tensor<16x1xf32>
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, I32:$index, I32:$begin, I32:$end);
  let results = (outs MLA_F32Tile:$out, MLA_F32Tile:$lse);
  let regions = (region MaxSizedRegion<1>:$scores);
  let assemblyFormat = [{
    $problem `[` $index `]` `from` $begin `to` $end attr-dict `->` type($out) `,` type($lse)
    (`scores` $scores^)?
  }];
  let hasRegionVerifier = 1;
}

def MLA_StoreResultOp : MLA_StepOp<"store_result"> {
  let summary = "Writes the rows of a sequence that this workgroup has seen whole";
  let description = [{
    ```mlir
    mla.store_result %p, %o, %l, %first_query, %queries : tensor<16x512xf32>, tensor<16x1xf32>
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, MLA_F32Tile:$values, MLA_F32Tile:$lse,
                       I32:$first_query, I32:$queries);
  let assemblyFormat = "operands attr-dict `:` type($values) `,` type($lse)";
}

def MLA_StoreNanOp : MLA_StepOp<"store_nan"> {
  let summary = "Fills the result of some query tokens with NaN";
  let description = [{
    ```mlir
    mla.store_nan %p, %first_query, %queries
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, I32:$first_query, I32:$queries);
  let assemblyFormat = "operands attr-dict";
}

def MLA_PublishOp : MLA_StepOp<"publish"> {
  let summary = "Writes this workgroup's split-KV partial of a sequence to the workspace";
  let description = [{
    ```mlir
    mla.publish %p, %o, %l, %is_tail, %queries : tensor<16x512xf32>, tensor<16x1xf32>
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, MLA_F32Tile:$values, MLA_F32Tile:$lse, I1:$is_tail,
                       I32:$queries);
  let assemblyFormat = "operands attr-dict `:` type($values) `,` type($lse)";
}

def MLA_AnnounceOp : MLA_StepOp<"announce"> {
  let summary = "Tells the workgroups that share a sequence with this one that it is running";
  let description = [{
    Its results are for `mla.merge` alone, and only the first thread has them.

    ```mlir
    %head_ticket, %tail_ticket = mla.announce %p, %head_owner, %head_parts, %tail_parts
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem, I32:$head_owner, I32:$head_parts, I32:$tail_parts);
  let results = (outs I32:$head_ticket, I32:$tail_ticket);
  let assemblyFormat = "operands attr-dict";
}

defvar Splits = (ins I32:$head_owner, I32:$head_parts, I32:$head_query, I32:$head_queries,
                     I32:$tail_parts, I32:$tail_query, I32:$tail_queries);

def MLA_MergeOp : MLA_StepOp<"merge"> {
  let summary = "The split reduce: merges the partials of this range's first and last sequences";
  let description = [{
    The workgroups of a sequence share this work, and partials are merged in a fixed order. Without
    `tickets` an earlier launch has published them all. With those of `mla.announce` the workgroups
    wait for each other, but never for one that has not announced itself.

    ```mlir
    mla.merge %p, %head_owner, %head_parts, %head_query, %head_queries, %tail_parts, %tail_query,
              %tail_queries tickets %head_ticket, %tail_ticket
    ```
  }];
  let arguments = !con((ins MLA_ProblemType:$problem), Splits, (ins Variadic<I32>:$tickets));
  let assemblyFormat = [{
    $problem `,` $head_owner `,` $head_parts `,` $head_query `,` $head_queries `,` $tail_parts `,`
    $tail_query `,` $tail_queries (`tickets` $tickets^)? attr-dict
  }];
  let hasVerifier = 1;
}

def MLA_StoreSplitsOp : MLA_StepOp<"store_splits"> {
  let summary = "Leaves the operands of this workgroup's `mla.merge` to a second launch";
  let description = [{
    ```mlir
    mla.store_splits %p, %head_owner, %head_parts, %head_query, %head_queries, %tail_parts,
                     %tail_query, %tail_queries
    ```
  }];
  let arguments = !con((ins MLA_ProblemType:$problem), Splits);
  let assemblyFormat = "operands attr-dict";
}

def MLA_LoadSplitsOp : MLA_StepOp<"load_splits", [NoMemoryEffect]> {
  let summary = "What the workgroup of the same index has left in the launch before";
  let description = [{
    ```mlir
    %splits:7 = mla.load_splits %p
    ```
  }];
  let arguments = (ins MLA_ProblemType:$problem);
  let results = !setdagop(Splits, outs);
  let assemblyFormat = "$problem attr-dict";
}

#endif // MLA_SPLIT_OPS_TD
