// Follows one pipe through a role's program, and carries what its lowering keeps from op to op.

#ifndef MLA_DIALECT_TILE_TRANSFORMS_PIPEWALK_H
#define MLA_DIALECT_TILE_TRANSFORMS_PIPEWALK_H

#include "mla/Dialect/Tile/Builder.h"

namespace mla::tile {

struct PipeState {
  /// Loops and branches get more operands and results for these.
  llvm::SmallVector<mlir::Value> values;
  /// A number that must not depend on the path.
  int count = 0;
  /// Whether, on any path, a slot has been released since the last barrier.
  bool isReleased = false;
};

/// Replaces a branch by one with further results, which its yields do not give yet.
mlir::scf::IfOp withMoreResults(mlir::scf::IfOp branch, mlir::TypeRange types);

/// Calls `visit` with each of `ops`, in the program's order, and with a builder that stands before
/// it. `visit` must erase none. `counted` says what the state's count is, for a diagnostic.
mlir::LogicalResult
walkPipe(mlir::Block &block, PipeState state, const llvm::DenseSet<mlir::Operation *> &ops,
         llvm::StringRef counted,
         llvm::function_ref<void(Builder &, mlir::Operation *, PipeState &)> visit);

/// A value that nothing reads. A tile of zeros would take an instruction for each register, and
/// LLVM may then keep scalar zeros, and all that follows from them, in vector registers too.
Expr unused(Builder &b, mlir::Type type);

} // namespace mla::tile

#endif // MLA_DIALECT_TILE_TRANSFORMS_PIPEWALK_H
