// The tile dialect's ops on values in registers. It includes the others.

#ifndef MLA_TILE_OPS_TD
#define MLA_TILE_OPS_TD

include "mla/Dialect/Tile/TileMemoryOps.td"
include "mla/Dialect/Tile/TileSyncOps.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tile_UnaryOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [Pure, SameOperandsAndResultElementType]> {
  let arguments = (ins Tile_Any:$source);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_WorkgroupIdOp : Tile_Op<"workgroup_id", [Pure]> {
  let summary = "This workgroup's index along one axis of the grid";
  let description = [{
    ```mlir
    %x = tile.workgroup_id 0
    ```
  }];
  let arguments = (ins ConfinedAttr<I32Attr, [IntNonNegative, IntMaxValue<1>]>:$axis);
  let results = (outs I32:$result);
  let assemblyFormat = "$axis attr-dict";
}

def Tile_DieIdOp : Tile_Op<"die_id", [Pure]> {
  let summary = "The die that this workgroup runs on; those on one die share an L2";
  let description = [{
    It is below 16, and 0 on a chip of one die.

    ```mlir
    %die = tile.die_id
    ```
  }];
  let results = (outs I32:$result);
  let assemblyFormat = "attr-dict";
}

def Tile_SplatOp : Tile_Op<"splat", [Pure, TypesMatchWith<"the scalar has the tile's element type",
    "result", "source", "::llvm::cast<::mlir::ShapedType>($_self).getElementType()">]> {
  let summary = "A tile filled with one scalar";
  let description = [{
    ```mlir
    %t = tile.splat %x : tensor<16x64xf32>
    ```
  }];
  let arguments = (ins AnyType:$source);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
}

def Tile_ExtractOp : Tile_Op<"extract", [Pure, TypesMatchWith<"the scalar has the element type",
    "source", "result", "::llvm::cast<::mlir::ShapedType>($_self).getElementType()">]> {
  let summary = "One element of a tile, as a scalar";
  let description = [{
    A tile of more than one element needs a row-major `offset`, which is taken modulo its size.
    Every wave holds the whole tile.

    ```mlir
    %x = tile.extract %t : tensor<1x1xi32>
    %y = tile.extract %ends[%i] : tensor<1x256xi32>
    ```
  }];
  let arguments = (ins Tile_Words:$source, Optional<I32>:$offset);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$source (`[` $offset^ `]`)? attr-dict `:` type($source)";
  let hasVerifier = 1;
}

def Tile_IotaOp : Tile_Op<"iota", [Pure]> {
  let summary = "Each element's row-major offset";
  let description = [{
    ```mlir
    %row = tile.iota : tensor<16x1xi32>
    ```
  }];
  let results = (outs Tile_I32:$result);
  let assemblyFormat = "attr-dict `:` type($result)";
}

def Tile_BroadcastOp : Tile_UnaryOp<"broadcast"> {
  let summary = "Repeats each element over a block of neighbours";
  let description = [{
    ```mlir
    %each = tile.broadcast %per32 : tensor<64x16xf32> -> tensor<64x512xf32>
    ```
  }];
}

def Tile_ReduceOp : Tile_UnaryOp<"reduce"> {
  let summary = "Combines each block of neighbours into one element";
  let description = [{
    The order is fixed by the layout. `max` is signed for integers and ignores NaN.

    ```mlir
    %m = tile.reduce max %s : tensor<16x64xf32> -> tensor<16x1xf32>
    ```
  }];
  let arguments = (ins Tile_Combiner:$combiner, Tile_Words:$source);
  let assemblyFormat = "$combiner $source attr-dict `:` type($source) `->` type($result)";
}

def Tile_ReshapeOp : Tile_UnaryOp<"reshape"> {
  let summary = "The same elements in row-major order, under another shape";
  let description = [{
    ```mlir
    %row = tile.reshape %t : tensor<32x4xf32> -> tensor<1x128xf32>
    ```
  }];
}

def Tile_PermuteOp : Tile_UnaryOp<"permute"> {
  let summary = "The same elements in other places, by a permutation of the bits of their offsets";
  let description = [{
    Bit `i` of an element's row-major offset comes to stand for `to[i]`; higher bits stay. Every
    element stays in its register, so it takes no instruction.

    ```mlir
    %swapped = tile.permute %t to [1, 8, 16, 2, 4] : tensor<16x512xf32> -> tensor<16x512xf32>
    ```
  }];
  let arguments = (ins Tile_Any:$source, DenseI32ArrayAttr:$to);
  let assemblyFormat = "$source `to` $to attr-dict `:` type($source) `->` type($result)";
  let extraClassDeclaration = [{
    /// The result's layout for a source in `layout`.
    Layout apply(Layout layout);
  }];
}

def Tile_ConvertLayoutOp : Tile_UnaryOp<"convert_layout"> {
  let summary = "The same tile in another layout";
  let description = [{
    It is free if each thread keeps its elements, and otherwise goes through shared memory.

    ```mlir
    %b = tile.convert_layout %a : tensor<16x32xf32, #from> -> tensor<16x32xf32, #to>
    ```
  }];
}

def Tile_PinOp : Tile_Op<"pin", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Asks for a tile to be held in a given layout";
  let description = [{
    ```mlir
    %b = tile.pin %a : tensor<16x32xf32> to #layout
    ```
  }];
  let arguments = (ins Tile_Any:$source, Tile_LayoutAttr:$layout);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = "$source attr-dict `:` type($result) `to` qualified($layout)";
  let hasVerifier = 1;
}

def Tile_ScanOp : Tile_Op<"scan", [Pure, AllTypesMatch<["source", "result"]>]> {
  let summary = "Inclusive prefix sums, in row-major order";
  let description = [{
    Every wave holds the whole tile.

    ```mlir
    %ends = tile.scan %sizes : tensor<1x256xi32>
    ```
  }];
  let arguments = (ins Tile_I32:$source);
  let results = (outs Tile_I32:$result);
  let assemblyFormat = "$source attr-dict `:` type($result)";
  let hasVerifier = 1;
}

def Tile_SliceOp : Tile_UnaryOp<"slice"> {
  let summary = "An aligned block of a tile";
  let description = [{
    Registers must tell the blocks apart, so it takes no instruction.

    ```mlir
    %right = tile.slice %t[0, 64] : tensor<16x128xf32> -> tensor<16x64xf32>
    ```
  }];
  let arguments = (ins Tile_Any:$source, Tile_Count:$row, Tile_Count:$column);
  let assemblyFormat = "$source `[` $row `,` $column `]` attr-dict `:` type($source) `->` type($result)";
}

def Tile_InsertOp : Tile_Op<"insert", [Pure, AllTypesMatch<["whole", "result"]>,
                                       AllElementTypesMatch<["part", "whole"]>]> {
  let summary = "A tile with one aligned block replaced";
  let description = [{
    ```mlir
    %row = tile.insert %tail into %t[0, 448] : tensor<64x64xbf16> into tensor<64x512xbf16>
    ```
  }];
  let arguments = (ins Tile_Any:$part, Tile_Any:$whole, Tile_Count:$row, Tile_Count:$column);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = [{
    $part `into` $whole `[` $row `,` $column `]` attr-dict `:` type($part) `into` type($whole)
  }];
  let hasVerifier = 1;
}

def Tile_AnyAboveOp : Tile_Op<"any_above", [Pure]> {
  let summary = "Whether an element that this wave holds exceeds its block's limit";
  let description = [{
    Unless all waves hold the same elements, the result may differ between them, and then nothing
    that it guards may need a barrier.

    ```mlir
    %grew = tile.any_above %scores, %limit : tensor<16x64xf32>, tensor<16x1xf32>
    ```
  }];
  let arguments = (ins Tile_F32:$source, Tile_F32:$limit);
  let results = (outs I1:$result);
  let assemblyFormat = "$source `,` $limit attr-dict `:` type($source) `,` type($limit)";
  let hasVerifier = 1;
}

def Tile_MmaOp : Tile_Op<"mma", [Pure, AllTypesMatch<["c", "result"]>]> {
  let summary = "c + a × b on the matrix units";
  let description = [{
    `a` is m × k, and `b` is k × n, or n × k if `transposed`. `c` is m × (n · s): k is cut into
    s equal shares, and column `j · s + i` sums over share `i` alone. Without a `tiling`,
    `tile-assign-layouts` chooses one. With `scales`, `b` is fp4, and each 32 of its values along k
    have an E8M0 scale. A `batched` product starts only once
    all of `b` is in its registers.

    If the tiling names a warpgroup's instruction, `tile-share-operands` makes the product
    asynchronous. One operand may then come from registers, in slices of `depth` along k, with
    `pending` earlier ones still running while the next is prepared. Each covers `width` of n.

    ```mlir
    %d = tile.mma %a, %b, %c {transposed}
        : tensor<16x512xbf16>, tensor<64x512xbf16> -> tensor<16x64xf32>
    ```
  }];
  let arguments = (ins Tile_Any:$a, Tile_Any:$b, Tile_F32:$c, Optional<Tile_Any>:$scales,
                       UnitAttr:$transposed, OptionalAttr<Tile_TilingAttr>:$tiling, UnitAttr:$batched,
                       OptionalAttr<Tile_Positive>:$depth, OptionalAttr<Tile_Positive>:$width,
                       DefaultValuedAttr<Tile_Count, "1">:$pending);
  let results = (outs Tile_F32:$result);
  let assemblyFormat = [{
    $a `,` $b `,` $c (`scales` $scales^ `:` type($scales))? attr-dict
    `:` type($a) `,` type($b) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    MatmulShape getMatmulShape();
    /// These need a tiling, and a target on the kernel.
    const MatrixInstruction &getInstruction();
    std::array<Layout, 3> getLayouts();
  }];
}

def Tile_AsyncMmaOp : Tile_Op<"async_mma", [AllTypesMatch<["c", "result"]>,
                                            DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Starts c + a × b, of operands in registers or in shared memory";
  let description = [{
    Until a `tile.mma_wait` has covered it, it may still read its buffers, and its result may only
    be the `c` of another such product. If `c` is wider than `b`, it adds to the columns
    from `column` on. `pending` is as for `tile.mma`. Without a `tiling`,
    `tile-share-operands` chooses one, or makes it an ordinary product if no warpgroup's instruction
    fits, as on AMD.

    ```mlir
    %d = tile.async_mma %p, %v, %c
        : tensor<64x64xbf16>, !tile.shared<tensor<64x512xbf16>> -> tensor<64x512xf32>
    ```
  }];
  let arguments = (ins AnyTypeOf<[Tile_Any, Tile_Slot]>:$a, AnyTypeOf<[Tile_Any, Tile_Slot]>:$b,
                       Tile_F32:$c, UnitAttr:$transposed, OptionalAttr<Tile_TilingAttr>:$tiling,
                       DefaultValuedAttr<Tile_Count, "1">:$pending, DefaultValuedAttr<Tile_Count, "0">:$column);
  let results = (outs Tile_F32:$result);
  let assemblyFormat = "$a `,` $b `,` $c attr-dict `:` type($a) `,` type($b) `->` type($result)";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    MatmulShape getMatmulShape();
    /// These need a tiling, and a target on the kernel.
    const MatrixInstruction &getInstruction();
    std::array<Layout, 3> getLayouts();
  }];
}

def Tile_MmaWaitOp : Tile_Op<"mma_wait", [RangedTypesMatchWith<"the results are the sums", "sums",
    "results", "::llvm::make_range($_self.begin(), $_self.end())">]> {
  let summary = "Waits for all of this wave's asynchronous products but the newest `pending`";
  let description = [{
    It gives the `sums` of products that it covers, which anything may then use.

    ```mlir
    %done = tile.mma_wait pending 0, %d : tensor<64x512xf32>
    ```
  }];
  let arguments = (ins Tile_Count:$pending, Variadic<Tile_F32>:$sums);
  let results = (outs Variadic<Tile_F32>:$results);
  let assemblyFormat = "`pending` $pending (`,` $sums^ `:` type($sums))? attr-dict";
}

#endif // MLA_TILE_OPS_TD
