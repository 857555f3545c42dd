#ifndef MLA_BASE_TD
#define MLA_BASE_TD

include "mlir/IR/AttrTypeBase.td"
include "mlir/IR/OpBase.td"
include "mlir/Interfaces/InferTypeOpInterface.td"
include "mlir/Interfaces/SideEffectInterfaces.td"

def MLA_Dialect : Dialect {
  let name = "mla";
  let cppNamespace = "::mla";
  let summary = "The decode of multi-head latent attention, with no hardware in it";
  let description = [{
    A kernel is a function that holds one launch op, such as `mla.decode`, on the function's
    arguments. Buffers in global memory are memrefs whose last dimension is dense; their other
    strides and their dynamic sizes arrive at run time. Passes take the launch apart into the steps
    of one workgroup, which work on tensors.

    A row is one head of one query token. A workgroup serves a block of the schedule's `rows`,
    which the grid's second axis chooses.
  }];
  let dependentDialects = ["::mla::tile::TileDialect"];
  let hasOperationAttrVerify = 1;
  let useDefaultAttributePrinterParser = 1;
  let useDefaultTypePrinterParser = 1;
}

class MLA_NameParameter<string type> : AttrOrTypeParameter<"::mla::" # type, ""> {
  let parser = "parseKeyword<::mla::" # type # ">($_parser)";
  let printer = "$_printer << ::mla::nameOf($_self)";
}

def MLA_CacheType : TypeDef<MLA_Dialect, "Cache"> {
  let mnemonic = "cache";
  let summary = "a KV cache";
  let description = [{
    Pages of tokens, with their scales. A token's key is its `latent` and `rotary` values, and its
    value the `latent` ones alone.

    ```mlir
    !mla.cache<fp8, page_size = 64>
    !mla.cache<mxfp4, latent = 256, rotary = 0>
    ```
  }];
  let parameters = (ins MLA_NameParameter<"KvFormat">:$format,
                        DefaultValuedParameter<"int", "1">:$page_size,
                        DefaultValuedParameter<"int", "512">:$latent,
                        DefaultValuedParameter<"int", "64">:$rotary);
  let assemblyFormat = "`<` $format (`,` struct($page_size, $latent, $rotary)^)? `>`";
  let genVerifyDecl = 1;
}

def MLA_BatchType : TypeDef<MLA_Dialect, "Batch"> {
  let mnemonic = "batch";
  let summary = "a batch of sequences";
  let description = [{
    The sequences' lengths and the places of their tokens, all on the device. The indexing is
    `packed`, `page_list`, `block_table` or `sparse`. No sequence has more than `queries` query
    tokens, and a run may promise fewer.

    ```mlir
    !mla.batch<page_list, queries = 4>
    ```
  }];
  let parameters = (ins MLA_NameParameter<"Indexing">:$indexing,
                        DefaultValuedParameter<"int", "1">:$queries);
  let assemblyFormat = "`<` $indexing (`,` struct($queries)^)? `>`";
  let genVerifyDecl = 1;
}

class MLA_HandleType<string name, string keyword, string brief> : TypeDef<MLA_Dialect, name> {
  let mnemonic = keyword;
  let summary = brief;
}

def MLA_ShardType : MLA_HandleType<"Shard", "shard", "a shard of the context"> {
  let description = [{
    One rank's part of each sequence under context parallelism: the number of ranks, this one, how
    many neighbouring tokens each takes in turn, and the whole sequences' lengths.
  }];
}

def MLA_MaskType : MLA_HandleType<"Mask", "mask", "a mask"> {
  let description = [{
    Which of a sequence's positions each row sees.
  }];
}

def MLA_ProblemType : MLA_HandleType<"Problem", "problem", "a decode's operands"> {
  let description = [{
    What `mla.problem` gives.
  }];
}

def MLA_ScheduleAttr : AttrDef<MLA_Dialect, "Schedule"> {
  let mnemonic = "schedule";
  let summary = "Every tunable choice of a kernel";
  let description = [{
    `mla-compile --help` lists the fields.

    ```mlir
    #mla.schedule<waves = 4, rows = 16, tokens = 64, slots = 4>
    ```
  }];
  let parameters = (ins "::mla::Schedule":$value);
  let hasCustomAssemblyFormat = 1;
}

def MLA_KnownAttributes : NativeOpTrait<"KnownAttributes"> {
  let cppNamespace = "::mla::tile";
}

class MLA_Op<string mnemonic, list<Trait> traits = []>
    : Op<MLA_Dialect, mnemonic, traits # [MLA_KnownAttributes]> {
  let assemblyFormat = "operands attr-dict `:` functional-type(operands, results)";
}

/// A step of a decode. Its first operand comes from an `mla.problem`.
class MLA_StepOp<string mnemonic, list<Trait> traits = []>
    : MLA_Op<mnemonic, traits # [PredOpTrait<"its problem comes from an mla.problem",
          CPred<"::mla::isProblem($_op.getOperand(0))">>]>;
/// The number of one of the problem's KV sources.
def MLA_Source : ConfinedAttr<I32Attr, [IntNonNegative]>;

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

#endif // MLA_BASE_TD
