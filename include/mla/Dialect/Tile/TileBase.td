#ifndef MLA_TILE_BASE_TD
#define MLA_TILE_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/EnumAttr.td"
include "mlir/IR/OpBase.td"

def Tile_Dialect : Dialect {
  let name = "tile";
  let cppNamespace = "::mla::tile";
  let summary = "One workgroup's program, on tiles in registers and in shared memory";
  let description = [{
    A kernel is a `func.func` that every workgroup runs. Its scalars are the same in all threads.
    Its tiles are tensors of rank 2 with power-of-two sizes and elements of 1, 4, 8, 16, 32 or 64
    bits, spread over the threads' registers.
    `arith`, `math` and `scf` serve for both. Global memory is reached through `!llvm.ptr<1>`.

    The function carries `tile.target`, `tile.waves` and, on each argument, the `tile.name` by
    which the runtime binds it.

    A kernel starts as one synchronous program. Passes make its asynchrony explicit: first as roles
    and pipes, and then as the barriers, waits and fences that the chip has. It may also be written
    with its roles and pipes from the start.
  }];
  let dependentDialects = [
    "::mlir::arith::ArithDialect", "::mlir::LLVM::LLVMDialect", "::mlir::math::MathDialect",
    "::mlir::scf::SCFDialect"
  ];
  let hasOperationAttrVerify = 1;
  let hasRegionArgAttrVerify = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

def KnownAttributes : NativeOpTrait<"KnownAttributes"> {
  let cppNamespace = "::mla::tile";
}

class Tile_Attr<string name, string keyword> : AttrDef<Tile_Dialect, name> {
  let mnemonic = keyword;
}

def Tile_Bases : ArrayRefParameter<"int32_t"> {
  let parser = "::mla::tile::parseBases($_parser)";
  let printer = "::mla::tile::printBases($_printer, $_self)";
}

def Tile_TargetAttr : Tile_Attr<"Target", "target"> {
  let summary = "A chip: its waves, shared memory, banks, registers and instructions";
  let description = [{
    ```mlir
    #tile.target<"gfx950">
    ```
  }];
  let parameters = (ins StringRefParameter<>:$chip);
  let assemblyFormat = "`<` $chip `>`";
  let genVerifyDecl = 1;
}

def Tile_LayoutAttr : Tile_Attr<"Layout", "layout"> {
  let summary = "Which register of which thread holds each element of a tile";
  let description = [{
    Each list gives a row-major offset for each bit of an index. A register holds the element at
    the XOR of the offsets of its set bits; an offset of 0 makes copies.

    ```mlir
    tensor<2x64xf32, #tile.layout<reg = [1, 2], lane = [4, 8, 16, 32, 64], wave = [0]>>
    ```
  }];
  let parameters = (ins Tile_Bases:$reg, Tile_Bases:$lane, Tile_Bases:$wave);
  let assemblyFormat = "`<` struct(params) `>`";
  let builders = [AttrBuilder<(ins "const ::mla::Layout &":$layout), [{
    return $_get($_ctxt, layout.reg, layout.lane, layout.wave);
  }]>];
  let extraClassDeclaration = [{
    Layout value() const { return {getReg().vec(), getLane().vec(), getWave().vec()}; }
  }];
}

def Tile_TilingAttr : Tile_Attr<"Tiling", "tiling"> {
  let summary = "How a matrix product is spread over instructions and waves";
  let description = [{
    `m`, `n` and `k` give the coordinate that each bit of the instruction stands for, and the
    `wave_` lists do the same for the wave index. The bits that are left count instructions.

    ```mlir
    #tile.tiling<"mma.m16n8k16.bf16", m = [1, 2, 4, 8], n = [1, 2, 4], k = [1, 8, 16, 2],
                 wave_m = [0, 0], wave_n = [8, 16], wave_k = [0, 0]>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$instruction, Tile_Bases:$m, Tile_Bases:$n,
                        Tile_Bases:$k, Tile_Bases:$wave_m, Tile_Bases:$wave_n, Tile_Bases:$wave_k);
  let assemblyFormat = "`<` $instruction `,` struct($m, $n, $k, $wave_m, $wave_n, $wave_k) `>`";
  let builders = [AttrBuilder<(ins "::llvm::StringRef":$instruction, "const ::mla::Tiling &":$t), [{
    return $_get($_ctxt, instruction, t.atom[0], t.atom[1], t.atom[2], t.wave[0], t.wave[1],
                 t.wave[2]);
  }]>];
  let extraClassDeclaration = [{
    Tiling value() const {
      return {{getM().vec(), getN().vec(), getK().vec()},
              {getWaveM().vec(), getWaveN().vec(), getWaveK().vec()}};
    }
  }];
}

def Tile_SwizzleAttr : Tile_Attr<"Swizzle", "swizzle"> {
  let summary = "Where each element of a tile lies in shared memory";
  let description = [{
    `order` gives the row-major offset that each bit of the address stands for, and `masks` what
    each bit then XORs into lower ones. Both count elements.

    ```mlir
    #tile.swizzle<order = [1, 2, 4, 8], masks = [0, 0, 1, 2]>
    ```
  }];
  let parameters = (ins Tile_Bases:$order, Tile_Bases:$masks);
  let assemblyFormat = "`<` struct(params) `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    SharedLayout value() const { return {getOrder().vec(), getMasks().vec()}; }
  }];
}

def Tile_RoleAttr : Tile_Attr<"Role", "role"> {
  let summary = "Some of a workgroup's waves, which run a program of their own";
  let description = [{
    `registers` is what each of their lanes gets, on a chip that can hand registers from one role
    to another; 0 leaves them an even share.

    ```mlir
    #tile.role<"producer", waves = 4, registers = 24>
    ```
  }];
  let parameters = (ins StringRefParameter<>:$name, "int":$waves,
                        DefaultValuedParameter<"int", "0">:$registers);
  let assemblyFormat = "`<` $name `,` struct($waves, $registers) `>`";
  let genVerifyDecl = 1;
}

class Tile_Type<string name, string keyword> : TypeDef<Tile_Dialect, name> {
  let mnemonic = keyword;
}

def Tile_SharedType : Tile_Type<"Shared", "shared"> {
  let summary = "a buffer in shared memory";
  let description = [{
    Each of its `slots` holds one tile. `tile-allocate-shared` gives it a `layout`; a subview has
    that of the whole.

    ```mlir
    !tile.shared<tensor<32x512xbf16>, slots = 4>
    !tile.shared<tensor<2x2xf32>, layout = #tile.swizzle<order = [1, 2], masks = [0, 1]>>
    ```
  }];
  let parameters = (ins "::mlir::RankedTensorType":$tile, DefaultValuedParameter<"int", "1">:$slots,
                        OptionalParameter<"SwizzleAttr">:$layout);
  let assemblyFormat = "`<` $tile (`,` struct($slots, $layout)^)? `>`";
  let builders = [TypeBuilderWithInferredContext<(ins "::mlir::RankedTensorType":$tile,
                                                      CArg<"int", "1">:$slots), [{
    return $_get(tile.getContext(), tile, slots, SwizzleAttr());
  }]>];
  let genVerifyDecl = 1;
}

def Tile_PipeType : Tile_Type<"Pipe", "pipe"> {
  let summary = "a pipe";
  let description = [{
    A queue of slots in shared memory, each with these tiles.

    ```mlir
    !tile.pipe<tensor<64x512xf8E4M3FN>, tensor<64x64xf8E4M3FN>>
    ```
  }];
  let parameters = (ins ArrayRefParameter<"::mlir::Type">:$tiles);
  let assemblyFormat = "`<` $tiles `>`";
  let genVerifyDecl = 1;
  let extraClassDeclaration = [{
    ::llvm::SmallVector<::mlir::Type> getBuffers() const;
  }];
}

def Tile_MbarriersType : Tile_Type<"Mbarriers", "mbarriers"> {
  let summary = "mbarriers";
  let description = [{
    A row of barriers in shared memory. Each counts arrivals and bytes, and passes from phase to
    phase.
  }];
}

def Tile_TensorMapType : Tile_Type<"TensorMap", "tensor_map"> {
  let summary = "a tensor map";
  let description = [{
    Pages of rows, as the chip's copy engine (TMA) is told of them.
  }];
}

class Tile_Enum<string name, string summary, list<I32EnumAttrCase> cases>
    : I32EnumAttr<name, summary, cases> {
  let cppNamespace = "::mla::tile";
}

def Tile_Combiner : Tile_Enum<"Combiner", "how two elements combine", [
  I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Max", 1, "max">]>;
def Tile_AtomicKind : Tile_Enum<"AtomicKind", "an atomic operation", [
  I32EnumAttrCase<"Add", 0, "add">, I32EnumAttrCase<"Load", 1, "load">,
  I32EnumAttrCase<"Exchange", 2, "exchange">]>;
def Tile_FenceKind : Tile_Enum<"FenceKind", "what a fence orders", [
  I32EnumAttrCase<"Release", 0, "release">, I32EnumAttrCase<"Acquire", 1, "acquire">,
  I32EnumAttrCase<"Operands", 2, "operands">, I32EnumAttrCase<"Die", 3, "die">]>;

class Tile_Of<list<Type> elements, string summary> : Type<
    And<[RankedTensorOf<elements>.predicate, CPred<"::mla::tile::isTile($_self)">]>,
    summary # " (rank 2, sizes that are powers of two, and a layout that fits if it has one)",
    "::mlir::RankedTensorType">;

def Tile_Any : Tile_Of<[AnySignlessInteger, AnyFloat], "a tile">;
def Tile_F32 : Tile_Of<[F32], "a tile of f32">;
def Tile_I32 : Tile_Of<[I32], "a tile of i32">;
def Tile_Words : Tile_Of<[I32, F32], "a tile of i32 or f32">;
def Tile_Mask : Tile_Of<[I1], "a tile of i1">;
def Tile_Offsets : Tile_Of<[I32, I64], "a tile of i32 or i64">;
def Tile_Pointer : Type<CPred<"::mla::tile::isGlobalPointer($_self)">, "a global pointer">,
                   BuildableType<"::mlir::LLVM::LLVMPointerType::get($_builder.getContext(), 1)">;

def Tile_Slot : Type<And<[Tile_SharedType.predicate,
                          CPred<"::llvm::cast<::mla::tile::SharedType>($_self).getSlots() == 1">]>,
                     "a buffer of one slot", "::mla::tile::SharedType">;
def Tile_Mbarriers : Type<Tile_MbarriersType.predicate, "mbarriers">,
                     BuildableType<"$_builder.getType<::mla::tile::MbarriersType>()">;
def Tile_TensorMap : Type<Tile_TensorMapType.predicate, "a tensor map">,
                     BuildableType<"$_builder.getType<::mla::tile::TensorMapType>()">;
def Tile_Count : ConfinedAttr<I32Attr, [IntNonNegative]>;
def Tile_Positive : ConfinedAttr<I32Attr, [IntPositive]>;
def Tile_Depth : ConfinedAttr<I32Attr, [IntPositive, IntMaxValue<16>]>;

class Tile_Op<string mnemonic, list<Trait> traits = []>
    : Op<Tile_Dialect, mnemonic, traits # [KnownAttributes]>;

#endif // MLA_TILE_BASE_TD
