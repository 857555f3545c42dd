// The order in which each role meets its accesses to shared memory and its synchronization, along
// one path through a kernel.
//
// Slots and parities are worked out exactly. A scalar that only a launch knows is a symbol, which
// is the same wherever it is computed in the same way. So a guess about a loop's bounds also holds
// in the other roles, and in a software pipeline's cursor.

#ifndef MLA_DIALECT_TILE_TRANSFORMS_SYNCTRACE_H
#define MLA_DIALECT_TILE_TRANSFORMS_SYNCTRACE_H

#include "mla/Dialect/Tile/Tile.h"

namespace mla::tile {

struct Event {
  mlir::Operation *op;
  /// What the op's `scalarsOf` are.
  std::array<int64_t, 3> scalars;
};

/// The scalars that say what an op does: the slots of its buffers, and then its other i32 operands.
/// A null one stands for 0.
llvm::SmallVector<mlir::Value, 3> scalarsOf(mlir::Operation *op);

struct Path {
  /// One list for each role, or one for a kernel without roles. All start with the same `opening`
  /// events.
  std::vector<std::vector<Event>> roles;
  size_t opening = 0;
  /// Whether every list reaches the kernel's end. One stops early where a slot is unknown, or a
  /// loop is very long.
  bool isComplete = true;
  /// Whether each guess that steers a role's exchanges with others was made for one of those too.
  /// If not, the roles may agree for a reason that is hidden here.
  bool isCertain = true;
};

/// Paths on which the loops wrap every ring, run once, and do not run, and on which each unknown
/// condition takes its outcomes in turn.
std::vector<Path> pathsThrough(mlir::func::FuncOp kernel);

} // namespace mla::tile

#endif // MLA_DIALECT_TILE_TRANSFORMS_SYNCTRACE_H
