// Which ops of a kernel the lead and the crew each run; see tile.group_mma.
//
// An op with an effect belongs to the lead if it follows from one of the lead's products, or
// stores the `a` of one, and else to the crew. Both take part in barriers. Each runs what its own
// effects need, and nothing more.

#ifndef MLA_DIALECT_TILE_ROLES_H
#define MLA_DIALECT_TILE_ROLES_H

#include "mla/Dialect/Tile/Tile.h"

namespace mla::tile {

struct Roles {
  /// The size of the lead; 0 if the kernel has none, and then the sets are empty.
  int leadWaves = 0;
  llvm::DenseSet<mlir::Operation *> lead, crew;

  /// Fails, with a diagnostic, if an op needs what only the other role has.
  static mlir::FailureOr<Roles> of(mlir::func::FuncOp kernel);
};

} // namespace mla::tile

#endif // MLA_DIALECT_TILE_ROLES_H
