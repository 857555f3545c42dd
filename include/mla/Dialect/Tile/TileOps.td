#ifndef MLA_TILE_OPS_TD
#define MLA_TILE_OPS_TD

include "mla/Dialect/Tile/TileBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

class Tile_Op<string mnemonic, list<Trait> traits = []> : Op<Tile_Dialect, mnemonic, traits>;

class Tile_UnaryOp<string mnemonic, list<Trait> traits = []>
    : Tile_Op<mnemonic, traits # [Pure, SameOperandsAndResultElementType]> {
  let arguments = (ins Tile_Any:$source);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = "$source attr-dict `:` type($source) `->` type($result)";
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Values in registers
//===----------------------------------------------------------------------===//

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
  let summary = "The scalar in a tile of one element";
  let description = [{
    ```mlir
    %x = tile.extract %t : tensor<1x1xi32>
    ```
  }];
  let arguments = (ins Tile_Words:$source);
  let results = (outs AnyType:$result);
  let assemblyFormat = "$source attr-dict `:` type($source)";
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

def Tile_DelayOp : Tile_Op<"delay", [NoMemoryEffect, AllTypesMatch<["source", "result"]>]> {
  let summary = "A tile as it was some iterations ago";
  let description = [{
    It stands directly in an `scf.for` that counts by 1. In the first iterations, which have no such
    predecessor, its elements are undefined.

    ```mlir
    %previous = tile.delay %p by 1 : tensor<64x64xbf16>
    ```
  }];
  let arguments = (ins Tile_Any:$source, ConfinedAttr<I32Attr, [IntPositive, IntMaxValue<7>]>:$by);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = "$source `by` $by attr-dict `:` type($result)";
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
    have an E8M0 scale. `lead` is as for `tile.group_mma`, and needs a group's instruction.

    ```mlir
    %d = tile.mma %a, %b, %c {transposed}
        : tensor<16x512xbf16>, tensor<64x512xbf16> -> tensor<16x64xf32>
    ```
  }];
  let arguments = (ins Tile_Any:$a, Tile_Any:$b, Tile_F32:$c, Optional<Tile_Any>:$scales,
                       UnitAttr:$transposed, OptionalAttr<Tile_TilingAttr>:$tiling, UnitAttr:$lead);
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

def Tile_GroupMmaOp : Tile_Op<"group_mma", [AllTypesMatch<["c", "result"]>, AttrSizedOperandSegments,
                                            DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "c + a × b by groups of waves, whose matrix units read shared memory themselves";
  let description = [{
    `b` is a `slot` of a buffer, and `a` is a tile or a slot too. The waves of a group
    split m, and the groups split n. The buffers have been read when the result is there.
    `delay` is as for `tile.local_load`.

    A `lead` product is left whole to one more group of waves, the lead, which runs beside the
    kernel's own waves, the crew. The lead also computes all that follows from that product, up to a
    `tile.local_store`. Each group keeps only the tiles that it needs. The kernel's `tile.launch`
    gives the `lead_registers` of a lane, and the crew has the rest.

    ```mlir
    %d = tile.group_mma %p, %ring[%slot], %c
        : tensor<64x64xbf16>, !tile.shared<tensor<64x512xbf16>> -> tensor<64x512xf32>
    ```
  }];
  let arguments = (ins AnyTypeOf<[Tile_Any, Tile_SharedType]>:$a, Tile_SharedType:$b, Tile_F32:$c,
                       Optional<I32>:$slot_of_a, Optional<I32>:$slot,
                       UnitAttr:$transposed, UnitAttr:$lead,
                       DefaultValuedAttr<ConfinedAttr<I32Attr, [IntNonNegative]>, "0">:$delay);
  let results = (outs Tile_F32:$result);
  let assemblyFormat = [{
    $a (`[` $slot_of_a^ `]`)? `,` $b (`[` $slot^ `]`)? `,` $c attr-dict
    `:` type($a) `,` qualified(type($b)) `->` type($result)
  }];
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    MatmulShape getMatmulShape();
    /// These need a target on the kernel.
    const MatrixInstruction &getInstruction();
    std::array<Layout, 3> getLayouts();
  }];
}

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
    If `mask` is false it gives zero, and the address is not touched. An `early` read may stand
    before `tile.await_previous`; what it gives is only a guess.

    ```mlir
    %length = tile.read %pointer mask %valid : i32
    ```
  }];
  let arguments = (ins Tile_Pointer:$address, Optional<I1>:$mask, UnitAttr:$early);
  let results = (outs AnyTypeOf<[I32, F32]>:$result);
  let assemblyFormat = "$address (`mask` $mask^)? attr-dict `:` type($result)";
}

def Tile_LoadOp : Tile_GlobalOp<"load", [DeclareOpInterfaceMethods<MemoryEffectsOpInterface>]> {
  let summary = "Reads a tile from global memory";
  let description = [{
    Each of the `offsets`, in unsigned bytes, starts a run of neighbours in a row; its address is a
    multiple of `alignment`. An element is zero, and its address is not touched, if its block's
    `mask` is false, its row is not below `rows`, or its column is not below `width`. `constant`
    promises that the launch does not write the memory. `early` is as for `tile.read`. `near`
    promises that offsets in i32 are below 2^31.

    ```mlir
    %q = tile.load %base[%rowOffsets : tensor<16x1xi64>] rows %count -> tensor<16x512xbf16>
    ```
  }];
  let arguments = !con(address, (ins UnitAttr:$constant, UnitAttr:$early, UnitAttr:$near));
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

def Tile_FetchOp : Tile_GlobalOp<"fetch", [NoMemoryEffect]> {
  let summary = "Rows of memory that the launch does not write, as a buffer in shared memory";
  let description = [{
    It addresses and zeroes elements as `tile.load` does, with one offset and mask for each row.
    Offsets in i32 must be below 2^31.
    It stands directly in an `scf.for`, which `tile-form-rings` turns into a ring of copies. If
    the loop's fetches are `staged`, each waits in registers instead, and is stored when it is due.

    ```mlir
    %k = tile.fetch %base[%rowOffsets : tensor<32x1xi32>] rows %count
        -> !tile.shared<tensor<32x512xbf16>>
    ```
  }];
  let arguments = !con(address, (ins UnitAttr:$staged));
  let results = (outs Tile_SharedType:$result);
  let assemblyFormat = addressFormat # "attr-dict `->` qualified(type($result))";
}

def Tile_AsyncCopyOp : Tile_GlobalOp<"async_copy", [MemoryEffects<[MemRead, MemWrite]>]> {
  let summary = "Starts a copy of rows from global memory into a slot";
  let description = [{
    It addresses and zeroes elements as `tile.fetch` does. The copy joins the group that the next
    `tile.commit` closes. The slot may be read after a `tile.wait` for that group and a barrier.

    ```mlir
    tile.async_copy %base[%rowOffsets : tensor<32x1xi32, #rows>] to %ring[%slot]
        : !tile.shared<tensor<32x512xbf16>>
    ```
  }];
  let arguments = !con(address, (ins Tile_SharedType:$buffer, I32:$slot));
  let assemblyFormat = addressFormat #
      "`to` $buffer `[` $slot `]` attr-dict `:` qualified(type($buffer))";
}

def Tile_PrefetchOp : Tile_Op<"prefetch"> {
  let summary = "Asks for runs of bytes to be brought into the cache that the whole device shares";
  let description = [{
    Each of the `offsets` whose `mask` is true starts a run of `bytes`. Addresses and `bytes` are
    multiples of 16. It changes no result, so it may stand before `tile.await_previous`.

    ```mlir
    tile.prefetch %base[%rowOffsets : tensor<128x1xi64>] mask %valid : tensor<128x1xi1> bytes 576
    ```
  }];
  let arguments = (ins Tile_Pointer:$base, Tile_Offsets:$offsets, Tile_Mask:$mask,
                       ConfinedAttr<I32Attr, [IntPositive]>:$bytes);
  let assemblyFormat = [{
    $base `[` $offsets `:` type($offsets) `]` `mask` $mask `:` type($mask) `bytes` $bytes attr-dict
  }];
  let hasVerifier = 1;
}

def Tile_CommitOp : Tile_Op<"commit"> {
  let summary = "Closes a group of copies, which may be empty";
  let description = [{
    ```mlir
    tile.commit
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_WaitOp : Tile_Op<"wait"> {
  let summary = "Waits for this wave's copies in all but the newest `groups` groups";
  let description = [{
    For chips that count instructions: `filled` of those newest groups, or all if that is more, are
    not empty, and in each of them every wave issued at least `copies` instructions.

    ```mlir
    tile.wait groups 2 filled %n copies 9
    ```
  }];
  let arguments = (ins ConfinedAttr<I32Attr, [IntNonNegative]>:$groups, I32:$filled,
                       ConfinedAttr<I32Attr, [IntNonNegative]>:$copies);
  let assemblyFormat = "`groups` $groups `filled` $filled `copies` $copies attr-dict";
}

//===----------------------------------------------------------------------===//
// Shared memory
//===----------------------------------------------------------------------===//

def Tile_AllocOp : Tile_Op<"alloc"> {
  let summary = "A buffer in shared memory, for the whole launch";
  let description = [{
    A `ring` is ordered by its own waits and barriers; `tile-insert-barriers` orders the others.
    `tile-allocate-shared` sets the `address`, and the `order` and `swizzle` of the address bits.

    ```mlir
    %ring = tile.alloc {ring, slots = 4 : i32} : !tile.shared<tensor<32x512xbf16>>
    ```
  }];
  let arguments = (ins DefaultValuedAttr<ConfinedAttr<I32Attr, [IntPositive]>, "1">:$slots,
                       UnitAttr:$ring, OptionalAttr<I32Attr>:$address,
                       OptionalAttr<DenseI32ArrayAttr>:$order,
                       OptionalAttr<DenseI32ArrayAttr>:$swizzle);
  let results = (outs Res<Tile_SharedType, "", [MemAlloc]>:$result);
  let assemblyFormat = "attr-dict `:` qualified(type($result))";
  let hasVerifier = 1;
  let extraClassDeclaration = [{
    int getSlotBytes();
    SharedLayout getSharedLayout() { return {getOrder()->vec(), getSwizzle()->vec()}; }
  }];
}

def Tile_LocalLoadOp : Tile_Op<"local_load"> {
  let summary = "Reads a slot of a buffer into registers, in any layout";
  let description = [{
    With a `delay` it reads what a `tile.fetch` gave so many iterations ago.

    ```mlir
    %v = tile.local_load %ring[%slot] : !tile.shared<tensor<32x512xbf16>> -> tensor<32x512xbf16>
    ```
  }];
  let arguments = (ins Arg<Tile_SharedType, "", [MemRead]>:$buffer, Optional<I32>:$slot,
                       DefaultValuedAttr<ConfinedAttr<I32Attr, [IntNonNegative]>, "0">:$delay);
  let results = (outs Tile_Any:$result);
  let assemblyFormat = [{
    $buffer (`[` $slot^ `]`)? attr-dict `:` qualified(type($buffer)) `->` type($result)
  }];
  let hasVerifier = 1;
}

def Tile_LocalStoreOp : Tile_Op<"local_store"> {
  let summary = "Writes a tile to a slot of a buffer";
  let description = [{
    Of the threads that hold an element, the first one writes it. If all are `agreed` on its value,
    any of them may.

    ```mlir
    tile.local_store %s, %buffer : tensor<16x64xf32> -> !tile.shared<tensor<16x64xf32>>
    ```
  }];
  let arguments = (ins Tile_Any:$value, Arg<Tile_SharedType, "", [MemWrite]>:$buffer,
                       Optional<I32>:$slot, UnitAttr:$agreed);
  let assemblyFormat = [{
    $value `,` $buffer (`[` $slot^ `]`)? attr-dict `:` type($value) `->` qualified(type($buffer))
  }];
  let hasVerifier = 1;
}

//===----------------------------------------------------------------------===//
// Synchronization
//===----------------------------------------------------------------------===//

def Tile_BarrierOp : Tile_Op<"barrier"> {
  let summary = "Orders the workgroup's accesses to shared memory";
  let description = [{
    Copies stay in flight. With `global` it orders stores to global memory too, so that a release
    by the leader covers those of all waves.

    ```mlir
    tile.barrier global
    ```
  }];
  let arguments = (ins UnitAttr:$global);
  let assemblyFormat = "(`global` $global^)? attr-dict";
}

def Tile_GiveWayOp : Tile_Op<"give_way"> {
  let summary = "Holds the crew until the lead has issued the products that stand before it";
  let description = [{
    The crew's products then fill the time in which the lead works on its results, and do not delay
    them. It orders no memory, and does nothing unless its block also has a barrier.

    ```mlir
    tile.give_way
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_LeaderOp : Tile_Op<"leader", [RecursiveMemoryEffects, NoRegionArguments,
                                       SingleBlockImplicitTerminator<"YieldOp">]> {
  let summary = "Runs scalar code in the workgroup's first thread alone";
  let description = [{
    Only that thread has the results. They reach the others through a `tile.local_store`.

    ```mlir
    %ticket = tile.leader -> i64 {
      %old = tile.atomic add %counter, %one
      tile.yield %old : i64
    }
    ```
  }];
  let results = (outs Variadic<AnySignlessInteger>:$results);
  let regions = (region SizedRegion<1>:$region);
  let assemblyFormat = "(`->` type($results)^)? $region attr-dict";
  let hasRegionVerifier = 1;
}

def Tile_YieldOp : Tile_Op<"yield", [Pure, Terminator, HasParent<"LeaderOp">]> {
  let summary = "Gives a `tile.leader` its results";
  let description = [{
    ```mlir
    tile.yield %old : i64
    ```
  }];
  let arguments = (ins Variadic<AnySignlessInteger>:$values);
  let assemblyFormat = "attr-dict ($values^ `:` type($values))?";
  let builders = [OpBuilder<(ins), [{}]>];
}

def Tile_AtomicOp : Tile_Op<"atomic"> {
  let summary = "A relaxed atomic access that the whole device sees";
  let description = [{
    It gives the old value. `clear` writes zero if the old value is the given one.

    ```mlir
    %old = tile.atomic add %counter, %one
    ```
  }];
  let arguments = (ins Tile_AtomicKind:$kind, Tile_Pointer:$address, Optional<I64>:$value);
  let results = (outs I64:$result);
  let assemblyFormat = "$kind $address (`,` $value^)? attr-dict";
  let hasVerifier = 1;
}

def Tile_FenceOp : Tile_Op<"fence"> {
  let summary = "Orders memory around the atomics by which workgroups hand data over";
  let description = [{
    ```mlir
    tile.fence release
    ```
  }];
  let arguments = (ins Tile_FenceKind:$kind);
  let assemblyFormat = "$kind attr-dict";
}

def Tile_AwaitPreviousOp : Tile_Op<"await_previous"> {
  let summary = "Waits until the stream's previous kernel has ended, and its writes can be seen";
  let description = [{
    Before it, a kernel that overlaps its predecessor may touch global memory only by `early`
    reads and prefetches. One that has no such op waits, and admits the next, as it starts.

    ```mlir
    tile.await_previous
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_AdmitNextOp : Tile_Op<"admit_next"> {
  let summary = "Lets the stream's next kernel start, once every workgroup has said so or ended";
  let description = [{
    If it follows a loop with a ring, `tile-form-rings` repeats it where the last copy has started.

    ```mlir
    tile.admit_next
    ```
  }];
  let assemblyFormat = "attr-dict";
}

def Tile_PauseOp : Tile_Op<"pause"> {
  let summary = "Gives way to other waves, in a loop that polls";
  let description = [{
    ```mlir
    tile.pause
    ```
  }];
  let assemblyFormat = "attr-dict";
}

#endif // MLA_TILE_OPS_TD
