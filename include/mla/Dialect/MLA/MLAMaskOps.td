// Masks. Positions count in the whole sequence, of which a shard may hold only some.

#ifndef MLA_MASK_OPS_TD
#define MLA_MASK_OPS_TD

include "mla/Dialect/MLA/MLABase.td"

def MLA_MaskInterface : OpInterface<"MaskInterface"> {
  let cppNamespace = "::mla";
  let description = [{
    All that the tile scheduler and the softmax know of a mask. Each method builds the code that
    gives its answer.
  }];
  let methods = [
    InterfaceMethod<"The positions that all rows see. Tiles among them need no masking.",
                    "::mla::Span", "seenByAll", (ins "const ::mla::Queries &":$queries)>,
    InterfaceMethod<"Whether each row sees each key, as a tile.",
                    "::mla::tile::Expr", "sees",
                    (ins "const ::mla::Queries &":$queries, "const ::mla::ScoreIndex &":$index)>,
    InterfaceMethod<"The first position that any row sees, or null for 0. Nothing before it is read.",
                    "::mla::tile::Expr", "firstSeen", (ins "const ::mla::Queries &":$queries),
                    [{}], [{ return {}; }]>,
    InterfaceMethod<"Whether it says itself which query tokens see each other.",
                    "bool", "replacesCausal", (ins), [{}], [{ return false; }]>
  ];
}

class MLA_MaskKind<string mnemonic, list<string> overrides = [], list<Trait> traits = []>
    : MLA_Op<mnemonic, traits # [Pure, DeclareOpInterfaceMethods<MLA_MaskInterface, overrides>]> {
  let results = (outs MLA_MaskType:$result);
  let assemblyFormat = "operands attr-dict";
}

def MLA_CausalMaskOp : MLA_MaskKind<"causal_mask", ["replacesCausal"]> {
  let summary = "A query token sees the positions up to its own";
  let description = [{
    ```mlir
    %causal = mla.causal_mask
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def MLA_WindowMaskOp : MLA_MaskKind<"window_mask", ["firstSeen", "replacesCausal"]> {
  let summary = "A query token sees the last `window` positions up to its own";
  let description = [{
    ```mlir
    %window = mla.window_mask %size
    ```
  }];
  let arguments = (ins I32:$window);
}

def MLA_TreeMaskOp : MLA_MaskKind<"tree_mask", ["replacesCausal"]> {
  let summary = "Of its sequence's query tokens, each sees those that its row of `marks` has";
  let description = [{
    `marks` is `[tokens, queries]`, and 0 hides a token. All earlier positions are seen.

    ```mlir
    %tree = mla.tree_mask %marks : memref<?x?xi8>
    ```
  }];
  let arguments = (ins MemRefRankOf<[I8], [2]>:$marks);
  let assemblyFormat = "$marks attr-dict `:` type($marks)";
}

def MLA_CustomMaskOp : MLA_MaskKind<"custom_mask", [], [SingleBlock]> {
  let summary = "A function of the head and the positions of the query and the key";
  let description = [{
    It is made of elementwise `arith` and `math` ops. Every tile is read.

    ```mlir
    %odd_keys = mla.custom_mask {
    ^bb0(%head: i32, %query: i32, %key: i32):
      %odd = arith.trunci %key : i32 to i1
      mla.yield %odd : i1
    }
    ```
  }];
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "$region attr-dict";
  let hasRegionVerifier = 1;
}

#endif // MLA_MASK_OPS_TD
