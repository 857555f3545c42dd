// The tile dialect, and the facts about tiles and kernels that its passes share.

#ifndef MLA_DIALECT_TILE_TILE_H
#define MLA_DIALECT_TILE_TILE_H

#include "mla/Bundle/Formats.h"
#include "mla/Target/TargetInfo.h"
#include "mlir/Bytecode/BytecodeOpInterface.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Dialect/Func/IR/FuncOps.h"
#include "mlir/Dialect/LLVMIR/LLVMDialect.h"
#include "mlir/Dialect/Math/IR/Math.h"
#include "mlir/Dialect/SCF/IR/SCF.h"
#include "mlir/IR/OpImplementation.h"

namespace mla::tile {

bool isTile(mlir::Type type);
bool isGlobalPointer(mlir::Type type);
mlir::Type slotTypeOf(mlir::Type buffer);
mlir::FailureOr<llvm::SmallVector<int32_t>> parseBases(mlir::AsmParser &parser);
void printBases(mlir::AsmPrinter &printer, llvm::ArrayRef<int32_t> bases);
mlir::LogicalResult verifyAttributeNames(mlir::Operation *op);

/// MLIR would keep a misspelt attribute, and the op would ignore it.
template <typename Op>
struct KnownAttributes : mlir::OpTrait::TraitBase<Op, KnownAttributes> {
  static mlir::LogicalResult verifyTrait(mlir::Operation *op) { return verifyAttributeNames(op); }
};

} // namespace mla::tile

#include "mla/Dialect/Tile/TileDialect.h.inc"
#include "mla/Dialect/Tile/TileEnums.h.inc"
#define GET_ATTRDEF_CLASSES
#include "mla/Dialect/Tile/TileAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "mla/Dialect/Tile/TileTypes.h.inc"
#define GET_OP_CLASSES
#include "mla/Dialect/Tile/TileOps.h.inc"

namespace mla::tile {

// Attributes of a kernel.
inline constexpr llvm::StringLiteral targetAttrName = "tile.target";
inline constexpr llvm::StringLiteral wavesAttrName = "tile.waves";
/// A dictionary of what the launch manifest needs; see setLaunchValue.
inline constexpr llvm::StringLiteral launchAttrName = "tile.launch";
/// On the llvm.func: the name of each argument, or a dictionary that describes a tensor map.
inline constexpr llvm::StringLiteral paramsAttrName = "tile.params";
/// On an argument: the name by which the runtime binds it.
inline constexpr llvm::StringLiteral nameAttrName = "tile.name";
/// On a product, a vote, a leader, a prefetch or a store to shared memory: the role that
/// tile-specialize-warps gives it.
inline constexpr llvm::StringLiteral roleAttrName = "tile.role";
/// On a loop with fetches: how many slots their pipes have.
inline constexpr llvm::StringLiteral slotsAttrName = "tile.slots";
/// On a loop with fetches: it runs at least once, so its pipes can span the enclosing loop.
inline constexpr llvm::StringLiteral nonEmptyAttrName = "tile.non_empty";

/// From this size on, buffers whose lives do not meet may share their addresses.
inline constexpr int largeBufferBytes = 8 << 10;

/// The shape of a tile or of a buffer's slot; 1 x 1 for a scalar.
Shape shapeOf(mlir::Type type);
inline Shape shapeOf(mlir::Value value) { return shapeOf(value.getType()); }
mlir::Type elementOf(mlir::Type type);
inline mlir::Type elementOf(mlir::Value value) { return elementOf(value.getType()); }
inline int bitsOf(mlir::Type type) { return elementOf(type).getIntOrFloatBitWidth(); }
inline int bitsOf(mlir::Value value) { return bitsOf(value.getType()); }
mlir::RankedTensorType tileType(Shape shape, mlir::Type element);
mlir::RankedTensorType withLayout(mlir::Type type, const Layout &layout);
bool hasLayout(mlir::Type type);
Layout layoutOf(mlir::Value value);

mlir::FloatType typeOf(mlir::MLIRContext *context, ElementType type);
std::optional<ElementType> elementTypeOf(mlir::Type type);

/// The target of the kernel that is, or holds, `op`; null if it has none.
const TargetInfo *findTargetOf(mlir::Operation *op);
/// Fails, with a diagnostic, unless the kernel has a target and a number of waves.
mlir::LogicalResult requireTarget(mlir::func::FuncOp kernel);
inline const TargetInfo &targetOf(mlir::Operation *op) { return *findTargetOf(op); }
/// Those of the role that `op` is in, or else of the kernel.
Threads threadsOf(mlir::Operation *op);

/// A buffer as a place in an allocation, a fetch or a pipe's slot.
struct View {
  mlir::Value root;
  mlir::Value slot = {}; ///< Null for the first.
  int origin = 0;        ///< The root's offset at which it starts.

  static View of(mlir::Value buffer);
};
/// The ops that use a buffer or any view of it, but for the views themselves.
llvm::SmallVector<mlir::Operation *> accessesOf(mlir::Value buffer);
/// The first wait in its block after which the product has ended; null if there is none.
MmaWaitOp coveringWait(AsyncMmaOp product);
/// Whether this is the only use of a product's sum, by a product that adds to it while it runs.
bool continuesSum(mlir::OpOperand &use);
inline int tileBytes(mlir::Type tile) { return shapeOf(tile).size() * bitsOf(tile) / 8; }
/// Whether `op`, or anything in it, is one of those kinds.
template <typename... Ops>
bool holds(mlir::Operation *op) {
  return op
      ->walk([](mlir::Operation *each) {
        return llvm::isa<Ops...>(each) ? mlir::WalkResult::interrupt()
                                       : mlir::WalkResult::advance();
      })
      .wasInterrupted();
}

/// For the passes that give effects to ops that had none.
void eraseUnusedOps(mlir::Operation *kernel);

void setLaunchValue(mlir::Operation *kernel, llvm::StringRef name, int64_t value);
int64_t launchValue(mlir::Operation *kernel, llvm::StringRef name, int64_t fallback = 0);

/// How the threads share the copy of a tile into panels of shared memory.
struct CopyPlan {
  /// The places that each thread fills, before the swizzle.
  Layout layout;
  /// What a lane copies with one instruction. 0 if the rows pass through registers, because they
  /// are staged or not aligned for any such instruction.
  int bytes = 0;
  /// How many instructions every wave issues.
  int instructions = 0;

  static CopyPlan of(FetchOp op);
  static CopyPlan of(AsyncCopyOp op);
};

} // namespace mla::tile

namespace mla {
using tile::bitsOf;
} // namespace mla

#endif // MLA_DIALECT_TILE_TILE_H
