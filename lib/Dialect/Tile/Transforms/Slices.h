// Computes a slice of a tile from slices of what the tile is made of, so that the whole of it never
// exists in registers.

#ifndef MLA_DIALECT_TILE_TRANSFORMS_SLICES_H
#define MLA_DIALECT_TILE_TRANSFORMS_SLICES_H

#include "mla/Dialect/Tile/Builder.h"

namespace mla::tile {

/// An aligned block of a buffer.
mlir::Value subview(Builder &b, mlir::Value buffer, Shape block, int row, int column);
/// Moves the op that makes `value`, and what it is made of, before `anchor`. It moves nothing, and
/// gives false, if that takes `anchor` itself or an op with effects.
bool computeBefore(mlir::Value value, mlir::Operation *anchor);
/// Moves each tile.slice up to the loads that it comes from, as far as it can go.
void fuseSlices(mlir::func::FuncOp kernel);

} // namespace mla::tile

#endif // MLA_DIALECT_TILE_TRANSFORMS_SLICES_H
