// The part of a loop's body that can run ahead of its iteration.

#ifndef MLA_DIALECT_TILE_TRANSFORMS_LOOPSLICE_H
#define MLA_DIALECT_TILE_TRANSFORMS_LOOPSLICE_H

#include "mla/Dialect/Tile/Builder.h"

namespace mla::tile {

/// The ops of a loop's body that compute some values, in order.
struct LoopSlice {
  llvm::SmallVector<mlir::Operation *> ops;
  llvm::SetVector<mlir::Value> inputs; ///< What they take from outside the loop.

  /// Fails if they cannot run ahead of their iteration, and says so if they must.
  mlir::LogicalResult find(mlir::scf::ForOp loop, mlir::ValueRange values,
                           bool mustRunAhead = false);
  /// Clones the ops whose results `map` does not have yet.
  void clone(mlir::OpBuilder &b, mlir::IRMapping &map) const;
};

using FetchGroup = llvm::SmallVector<FetchOp>;

/// Registers cannot be indexed, so each of the `stages` that wait in them gets a copy of the body.
/// Gives each copy's fetches. They run even past the loop's end, with no rows; the rest does not.
mlir::FailureOr<llvm::SmallVector<FetchGroup>> unrollForRegisters(mlir::scf::ForOp loop,
                                                                  int stages);

} // namespace mla::tile

#endif // MLA_DIALECT_TILE_TRANSFORMS_LOOPSLICE_H
