// The layout under which a buffer's own accesses meet the fewest bank conflicts, unless matrix
// units or the copy engine dictate one.

#ifndef MLA_DIALECT_TILE_TRANSFORMS_BUFFERLAYOUT_H
#define MLA_DIALECT_TILE_TRANSFORMS_BUFFERLAYOUT_H

#include "mla/Dialect/Tile/Tile.h"

namespace mla::tile {

bool hasOperandLayout(AllocOp alloc);
mlir::FailureOr<SharedLayout> chooseLayout(AllocOp alloc);

} // namespace mla::tile

#endif // MLA_DIALECT_TILE_TRANSFORMS_BUFFERLAYOUT_H
