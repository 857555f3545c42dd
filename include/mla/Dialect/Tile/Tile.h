// The tile dialect, and the facts about tiles and kernels that its passes share.

#ifndef MLA_DIALECT_TILE_TILE_H
#define MLA_DIALECT_TILE_TILE_H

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
mlir::FailureOr<llvm::SmallVector<int32_t>> parseBases(mlir::AsmParser &parser);
void printBases(mlir::AsmPrinter &printer, llvm::ArrayRef<int32_t> bases);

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
/// On an argument: the name by which the runtime binds it.
inline constexpr llvm::StringLiteral nameAttrName = "tile.name";
/// On a loop with fetches: how many slots their rings have.
inline constexpr llvm::StringLiteral slotsAttrName = "tile.slots";
/// On a loop with fetches: it runs at least once, so its rings can span the enclosing loop.
inline constexpr llvm::StringLiteral nonEmptyAttrName = "tile.non_empty";

/// Of a lead's registers, those that cannot hold operands throughout a loop.
inline constexpr int leadWorkingRegisters = 56;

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
Threads threadsOf(mlir::Operation *op);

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

#endif // MLA_DIALECT_TILE_TILE_H
