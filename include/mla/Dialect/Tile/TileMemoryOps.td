// The tile dialect's ops on global and shared memory.

#ifndef MLA_TILE_MEMORY_OPS_TD
#define MLA_TILE_MEMORY_OPS_TD

include "mla/Dialect/Tile/TileBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

//===----------------------------------------------------------------------===//
// Global memory
//===----------------------------------------------------------------------===//

class Tile_GlobalOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [AttrSizedOperandSegments]> {
  dag address = (ins Tile_Pointer:$base, Tile_Offsets:$offsets, Optional<Tile_Mask>:$mask,
                     Optional<I32>:$rows, OptionalAttr<I32Attr>:$width,
                     DefaultValuedAttr<I32Attr, "16">:$alignment);
  string addressFormat = [{
    $base `[` $offsets `:` type($offsets) `]` (`mask` $mask^ `:` type($mask))? (`rows` $rows^)?
  }];
  let hasVerifier = 1;
}

def Tile_ReadOp : Tile_Op<"read", [NoMemoryEffect]> {
  let summary = "Reads one scalar from memory that the launch does not write";
  let description = [{
    If `mask` is false it gives zero, and the address is not touched.

    ```mlir
    %length = tile.read %pointer mask %valid : i32
    ```
  }];
  let arguments = (ins Tile_Pointer:$address, Optional<I1>:$mask);
  let results = (outs AnyTypeOf<[I32, F32]>:$result);
  let assemblyFormat = "$address (`mask` $mask^)? attr-dict `:` type($result)";
}

def Tile_LoadOp : Tile_GlobalOp<"load", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Reads a tile from global memory";
  let description = [{
    Each of the `offsets`, in unsigned bytes, starts a run of neighbours in a row; its address is a
    multiple of `alignment`. An element is zero, and its address is not touched, if its block's
    `mask` is false, its row is not below `rows`, or its column is not below `width`. `constant`
    promises that the launch does not write the memory. `near` promises that offsets in i32 are
    below 2^31. A `coherent` load reads past its compute unit's cache. It needs a chip of several
    dies, `near`, and runs of whole words.

    ```mlir
    %q = tile.load %base[%rowOffsets : tensor<16x1xi64>] rows %count -> tensor<16x512xbf16>
    ```
  }];
  let arguments = !con(address, (ins UnitAttr:$constant, UnitAttr:$near, UnitAttr:$coherent));
  let results = (outs Tile_Any:$result);
  let assemblyFormat = addressFormat # "attr-dict `->` type($result)";
}

def Tile_StoreOp : Tile_GlobalOp<"store", [MemoryEffects<[MemWrite]>]> {
  let summary = "Writes a tile to global memory";
  let description = [{
    It addresses and leaves out elements as `tile.load` does.

    ```mlir
    tile.store %o : tensor<16x512xbf16> to %base[%rowOffsets : tensor<16x1xi64>]
    ```
  }];
  let arguments = !con(address, (ins Tile_Any:$value));
  let assemblyFormat = "$value `:` type($value) `to`" # addressFormat # "attr-dict";
}

def Tile_PrefetchOp : Tile_Op<"prefetch", [AllShapesMatch<["offsets", "mask"]>]> {
  let summary = "Asks L2 for the line at each offset whose mask is true, on a chip that can";
  let description = [{
    ```mlir
    tile.prefetch %base[%offsets : tensor<64x8xi64>] mask %wanted : tensor<64x8xi1>
    ```
  }];
  let arguments = (ins Tile_Pointer:$base, Tile_Offsets:$offsets, Tile_Mask:$mask);
  let assemblyFormat = "$base `[` $offsets `:` type($offsets) `]` `mask` $mask `:` type($mask) attr-dict";
}

def Tile_TensorMapOp : Tile_Op<"tensor_map", [Pure]> {
  let summary = "Describes pages of rows to the chip's copy engine (TMA)";
  let description = [{
    It covers `width` bytes of each row, from `offset` on. A copy moves boxes of `box_rows` rows.
    The operands are arguments of the kernel, and the runtime encodes the map from their values.
    Addresses, strides and the width are multiples of 16.

    ```mlir
    %map = tile.tensor_map %kv, %pages, %page_stride, %row_stride
        {offset = 0 : i32, width = 512 : i32, box_rows = 64 : i32}
    ```
  }];
  let arguments = (ins Tile_Pointer:$base, I32:$pages, I64:$page_stride, I64:$row_stride,
                       Tile_Count:$offset, Tile_Positive:$width, Tile_Positive:$box_rows);
  let results = (outs Tile_TensorMap:$result);
  let assemblyFormat = "operands attr-dict";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// From global to shared memory
//===----------------------------------------------------------------------===//

defvar FetchOptions = (ins OptionalAttr<Tile_RoleAttr>:$role, OptionalAttr<Tile_Depth>:$slots);

def Tile_FetchOp : Tile_GlobalOp<"fetch", [NoMemoryEffect]> {
  let summary = "Rows of memory that the launch does not write, as a buffer in shared memory";
  let description = [{
    It addresses and zeroes elements as `tile.load` does, with one offset and mask for each row.
    Offsets in i32 must be below 2^31. It stands directly in an `scf.for`, and becomes a copy into a
    pipe: by the waves of its `role`, or else some iterations ahead by those that read it. The pipe
    has `slots`, or else the loop's `tile.slots`. With `staged`, all but one of those are registers.

    ```mlir
    %k = tile.fetch %base[%rowOffsets : tensor<32x1xi32>] rows %count
        -> !tile.shared<tensor<32x512xbf16>>
    ```
  }];
  let arguments = !con(address, FetchOptions, (ins UnitAttr:$staged));
  let results = (outs Tile_Slot:$result);
  let assemblyFormat = addressFormat # "attr-dict `->` qualified(type($result))";
}

def Tile_AsyncCopyOp : Tile_GlobalOp<"async_copy"> {
  let summary = "Starts a copy of rows from global memory into a slot";
  let description = [{
    It addresses and zeroes elements as `tile.fetch` does. The pipe's next `tile.commit` covers it.

    ```mlir
    tile.async_copy %base[%rowOffsets : tensor<32x1xi32>] to %slot : !tile.shared<tensor<32x512xbf16>>
    ```
  }];
  let arguments = !con(address, (ins Arg<Tile_Slot, "", [MemWrite]>:$buffer));
  let assemblyFormat = addressFormat # "`to` $buffer attr-dict `:` qualified(type($buffer))";
}

class Tile_BoxOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [AllTypesMatch<["page", "row", "rows"]>]> {
  dag boxes = (ins Tile_TensorMap:$map, Tile_I32:$page, Tile_I32:$row, Tile_I32:$rows);
  string boxFormat = "$map `[` $page `,` $row `]` `rows` $rows `:` type($page)";
  let hasVerifier = 1;
}

def Tile_TmaFetchOp : Tile_BoxOp<"tma_fetch", [NoMemoryEffect]> {
  let summary = "A `tile.fetch` of boxes, which the copy engine moves";
  let description = [{
    Each box starts at a `row` of a `page`. It is zero, and nothing is read, past its `rows`, past
    the map's width, or if the page is not one of the map's. It needs a `role`.

    ```mlir
    %k = tile.tma_fetch %map[%page, %row] rows %count : tensor<1x1xi32> {role = #producer}
        -> !tile.shared<tensor<64x512xf8E4M3FN>>
    ```
  }];
  let arguments = !con(boxes, FetchOptions);
  let results = (outs Tile_Slot:$result);
  let assemblyFormat = boxFormat # "attr-dict `->` qualified(type($result))";
}

def Tile_TmaCopyOp : Tile_BoxOp<"tma_copy", [AttrSizedOperandSegments]> {
  let summary = "Starts a copy of boxes from global memory into a slot";
  let description = [{
    It addresses and zeroes elements as `tile.tma_fetch` does, and reports all of the slot's bytes
    to an mbarrier. `tile-lower-pipes` names that.

    ```mlir
    tile.tma_copy %map[%page, %row] rows %count : tensor<1x1xi32> to %slot signal %full[%i]
        : !tile.shared<tensor<64x512xf8E4M3FN>>
    ```
  }];
  let arguments = !con(boxes, (ins Arg<Tile_Slot, "", [MemWrite]>:$buffer,
                                   Optional<Tile_Mbarriers>:$barriers, Optional<I32>:$index));
  let assemblyFormat = boxFormat # [{
    `to` $buffer (`signal` $barriers^ `[` $index `]`)? attr-dict `:` qualified(type($buffer))
  }];
}

def Tile_LookaheadOp : Tile_Op<"lookahead", [Pure]> {
  let summary = "Whether a condition holds in this iteration, or perhaps in one of the next few";
  let description = [{
    It stands directly in a loop with fetches, and is worked out as those start. Where loads queue
    behind copies, a later read of the same indices would wait for them all.

    ```mlir
    %may_have_holes = tile.lookahead %has_holes
    ```
  }];
  let arguments = (ins I1:$condition);
  let results = (outs I1:$result);
  let assemblyFormat = "$condition attr-dict";
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

def Tile_AllocOp : Tile_Op<"alloc"> {
  let summary = "A buffer in shared memory, which lives until its last use";
  let description = [{
    A `ring` is ordered by its own waits and barriers; `tile-insert-barriers` orders the others.
    `tile-allocate-shared` sets the `address`.

    ```mlir
    %ring = tile.alloc {ring} : !tile.shared<tensor<32x512xbf16>, slots = 4>
    ```
  }];
  let arguments = (ins UnitAttr:$ring, OptionalAttr<Tile_Count>:$address);
  let results = (outs Res<Tile_SharedType, "", [MemAlloc]>:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
}

def Tile_SlotOp : Tile_Op<"slot", [Pure, TypesMatchWith<"it gives one slot", "buffer", "result",
    "::mla::tile::slotTypeOf($_self)">]> {
  let summary = "One slot of a buffer";
  let description = [{
    ```mlir
    %slot = tile.slot %ring[%i] : !tile.shared<tensor<32x512xbf16>, slots = 4>
    ```
  }];
  let arguments = (ins Tile_SharedType:$buffer, I32:$index);
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = "$buffer `[` $index `]` attr-dict `:` qualified(type($buffer))";
}

def Tile_SubviewOp : Tile_Op<"subview", [Pure]> {
  let summary = "An aligned block of a slot";
  let description = [{
    ```mlir
    %panel = tile.subview %slot[0, 128]
        : !tile.shared<tensor<32x512xbf16>> -> !tile.shared<tensor<32x64xbf16>>
    ```
  }];
  let arguments = (ins Tile_Slot:$buffer, Tile_Count:$row, Tile_Count:$column);
  let results = (outs Tile_Slot:$result);
  let assemblyFormat = [{
    $buffer `[` $row `,` $column `]` attr-dict
    `:` qualified(type($buffer)) `->` qualified(type($result))
  }];
  let hasVerifier = 1;
}

def Tile_LocalLoadOp : Tile_Op<"local_load"> {
  let summary = "Reads a slot into registers, in any layout";
  let description = [{
    A `batched` one is awaited whole before anything that follows it starts.

    ```mlir
    %v = tile.local_load %slot : !tile.shared<tensor<32x512xbf16>> -> tensor<32x512xbf16>
    ```
  }];
  let arguments = (ins Arg<Tile_Slot, "", [MemRead]>:$buffer, UnitAttr:$batched);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = "$buffer attr-dict `:` qualified(type($buffer)) `->` type($result)";
  let hasVerifier = 1;
}

def Tile_LocalStoreOp : Tile_Op<"local_store"> {
  let summary = "Writes a tile to a slot";
  let description = [{
    Of the threads that hold an element, the first one writes it. If all are `agreed` on its value,
    any of them may.

    ```mlir
    tile.local_store %s, %buffer : tensor<16x64xf32> -> !tile.shared<tensor<16x64xf32>>
    ```
  }];
  let arguments = (ins Tile_Any:$value, Arg<Tile_Slot, "", [MemWrite]>:$buffer, UnitAttr:$agreed);
  let assemblyFormat = "$value `,` $buffer attr-dict `:` type($value) `->` qualified(type($buffer))";
  let hasVerifier = 1;
}

#endif // MLA_TILE_MEMORY_OPS_TD
