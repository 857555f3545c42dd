// Computes a slice of a tile from slices of what the tile is made of, so that the whole of it never
// exists in registers.

#ifndef MLA_DIALECT_TILE_TRANSFORMS_SLICES_H
#define MLA_DIALECT_TILE_TRANSFORMS_SLICES_H

#include "mla/Dialect/Tile/Builder.h"

namespace mla::tile {

/// An aligned block of a buffer.
mlir::Value subview(Builder &b, mlir::Value buffer, Shape block, int row, int column);
/// Moves each tile.slice up to the loads that it comes from, as far as it can go.
void fuseSlices(mlir::func::FuncOp kernel);

} // namespace mla::tile

#endif // MLA_DIALECT_TILE_TRANSFORMS_SLICES_H
