// Tiles that wait in registers, for chips whose shared memory is too small to hold a ring.
//
// Where a fetch stood, its tile is stored, and its registers are loaded for the next iteration. An
// iteration with several tiles thus always has the others on their way. Past the last iteration the
// loads have no rows, but are still issued: waits can then count on them.

#include "Pipeliner.h"

using namespace mlir;

namespace mla::tile {
namespace {

/// How many instructions load these rings' tiles.
int loadsOf(ArrayRef<Ring> rings) {
  int loads = 0;
  for (const Ring &ring : rings)
    loads += ring.plan.layout.registers() / ring.stagedRun();
  return loads;
}

class StagedRings : public Pipeliner {
public:
  using Pipeliner::Pipeliner;

private:
  /// Whether all reads of `ring` come before `op`, or else whether any does.
  bool isReadBefore(const Ring &ring, Operation *op, bool all) {
    auto isBefore = [&](Operation *user) {
      return inner.getBody()->findAncestorOpInBlock(*user)->isBeforeInBlock(op);
    };
    return all ? llvm::all_of(ring.fetch->getUsers(), isBefore)
               : llvm::any_of(ring.fetch->getUsers(), isBefore);
  }

  LogicalResult allocate() override {
    SmallVector<Ring *> holders;
    for (Ring &ring : rings) {
      Ring **holder = llvm::find_if(holders, [&](Ring *each) {
        return each->fetch.getType() == ring.fetch.getType() &&
               isReadBefore(*each, ring.fetch, /*all=*/true);
      });
      if (holder != holders.end()) {
        ring.buffer = std::exchange(*holder, &ring)->buffer;
        continue;
      }
      ring.buffer = b.make<AllocOp>(ring.fetch.getType(), ValueRange{});
      holders.push_back(&ring);
    }
    return success();
  }

  std::pair<Exprs, Exprs> fill(Cursor &cursor) override {
    IRMapping map = addressesAt(cursor);
    cursor = ifLive(cursor, [&] { return advance(cursor); });
    awaitEarlyLoads();
    for (auto [staged, ring] : llvm::zip(cursor.staged, rings))
      staged = stage(ring, map);
    return {};
  }

  Exprs iterate(const Cursor &cursor, ArrayRef<Expr>) override {
    IRMapping map = addressesAt(cursor);
    Expr live = isLive(cursor);
    Cursor next = ifLive(cursor, [&] { return advance(cursor); });
    // Neighbouring fetches are all stored before any is loaded again.
    for (size_t first = 0, end = 0; first < rings.size(); first = end) {
      while (end < rings.size() && llvm::none_of(
                                       ArrayRef(rings).slice(first, end - first),
                                       [&](const Ring &each) {
                                         return isReadBefore(each, rings[end].fetch,
                                                             /*all=*/false);
                                       }))
        ++end;
      b.setInsertionPoint(rings[end - 1].fetch);
      // One wait for them all takes the place of one for each load.
      if (int later = loadsOf(rings) - loadsOf(ArrayRef(rings).slice(first, end - first));
          targetOf(inner).queuesLoads)
        b.make<WaitOp>(1, b.i32(1), later);
      for (size_t i = first; i < end; ++i)
        unstage(rings[i], cursor.staged[i], Value());
      for (size_t i = first; i < end; ++i) {
        Value rows = rings[i].fetch.getRows();
        Expr count = rows ? b(map.lookupOrDefault(rows)) : b.i32(shapeOf(rings[i].buffer).rows);
        next.staged[i] = stage(rings[i], map, select(live, count, 0));
      }
    }
    return next.flatten();
  }
};

} // namespace

LogicalResult formStagedRings(scf::ForOp loop) { return StagedRings(loop).run(); }

} // namespace mla::tile
