// The mla dialect.

#ifndef MLA_DIALECT_MLA_MLA_H
#define MLA_DIALECT_MLA_MLA_H

#include "mla/Dialect/MLA/CacheParts.h"
#include "mla/Dialect/MLA/Schedule.h"
#include "mla/Dialect/Tile/Builder.h"

namespace mla {

/// A sequence's query tokens. The last one is at position `length − 1`.
struct Queries {
  tile::Expr first, count, length;

  tile::Expr firstPosition() const { return length - count; }
};

/// Positions from `begin` up to `end`. A null bound is none.
struct Span {
  tile::Expr begin, end;
};

/// What each score stands for, as tiles that broadcast to the scores' shape.
struct ScoreIndex {
  tile::Expr head;
  tile::Expr query; ///< It counts from the sequence's first query token.
  tile::Expr queryPosition, keyPosition;
};

bool isProblem(mlir::Value value);

} // namespace mla

#include "mla/Dialect/MLA/MLADialect.h.inc"
#include "mla/Dialect/MLA/MLAInterfaces.h.inc"
#define GET_ATTRDEF_CLASSES
#include "mla/Dialect/MLA/MLAAttrs.h.inc"
#define GET_TYPEDEF_CLASSES
#include "mla/Dialect/MLA/MLATypes.h.inc"
#define GET_OP_CLASSES
#include "mla/Dialect/MLA/MLAOps.h.inc"

namespace mla {

/// On a kernel: its ScheduleAttr.
inline constexpr llvm::StringLiteral scheduleAttrName = "mla.schedule";
/// On a kernel: the JSON of the KernelSpec under which a bundle lists it.
inline constexpr llvm::StringLiteral specAttrName = "mla.spec";
/// On a kernel whose launch op has been taken apart: `digestOf` it, as it was then.
inline constexpr llvm::StringLiteral digestAttrName = "mla.digest";

/// A hash of the attributes that the passes must all see alike.
mlir::StringAttr digestOf(mlir::Operation *kernel);

/// The limits on sizes are those of kernel specs, and stand there alone.
mlir::LogicalResult verifySpec(llvm::function_ref<mlir::InFlightDiagnostic()> emitError,
                               const KernelSpec &spec);

bool isLaunch(mlir::Operation *op);
/// What a launch op or an mla.problem computes. The target, the hints and the functions that a spec
/// has as text are left at their defaults.
KernelSpec specOf(mlir::Operation *launch);
/// What a launch op takes from the kernel's caller, with the names that the kernel ABI has for
/// them.
llvm::SmallVector<std::pair<mlir::Value, std::string>> inputsOf(mlir::Operation *launch);
/// A module with the one kernel that `spec` describes; null, after a diagnostic, if its text is
/// bad.
mlir::OwningOpRef<mlir::ModuleOp> buildKernel(mlir::MLIRContext *context, const KernelSpec &spec);

inline CacheParts partsOf(CacheType cache) {
  return {cache.getFormat(), cache.getLatent(), cache.getRotary()};
}
/// A region of scalar ops, on tiles.
tile::Expr applyToTiles(tile::Builder &b, mlir::Block &block, const tile::Exprs &arguments);

} // namespace mla

#endif // MLA_DIALECT_MLA_MLA_H
