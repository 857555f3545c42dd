// Keeps the tiles that later iterations want in shared memory.
//
// A fetched tile stays in its ring, if that has a slot to spare. Any other is stored in a ring of
// its own. No iteration reads the slot that it writes, so one barrier for each iteration is enough.

#include "mla/Dialect/Tile/Builder.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERDELAYS
#include "mla/Passes.h.inc"

namespace {

/// Null unless `tile` can be read where it was fetched, `delay` iterations later.
Value fetchThatKeeps(Value tile, scf::ForOp loop, int delay) {
  auto load = tile.getDefiningOp<LocalLoadOp>();
  auto fetch = load ? load.getBuffer().getDefiningOp<FetchOp>() : nullptr;
  auto slots = loop->getAttrOfType<IntegerAttr>(slotsAttrName);
  bool keeps = fetch && !fetch.getStaged() && load.getDelay() == 0 &&
               fetch->getParentOp() == loop && slots && slots.getInt() >= delay + 2;
  return keeps ? load.getBuffer() : Value();
}

/// The delays of one tile.
struct Line {
  SmallVector<DelayOp> ops;
  int longest = 0;

  Value source() { return ops.front().getSource(); }
};

void store(tile::Builder &b, scf::ForOp loop, Line &line) {
  int slots = line.longest + 1;
  Value source = line.source();
  b.setInsertionPoint(loop);
  auto ring = b.make<AllocOp>(
      SharedType::get(b.getContext(), tileType(shapeOf(source), elementOf(source))), ValueRange{});
  ring.setRing(true);
  ring.setSlots(slots);
  b.setInsertionPoint(line.ops.front());
  Exprs past{(b(loop.getInductionVar()) - b(loop.getLowerBound())) % slots};
  while (static_cast<int>(past.size()) < slots)
    past.push_back(minUnsigned(past.back() - 1, slots - 1));
  // At the end, the store can run beside a group's product.
  b.setInsertionPoint(loop.getBody()->getTerminator());
  b.make<LocalStoreOp>(source, ring, past.front());
  for (DelayOp op : line.ops) {
    b.setInsertionPoint(op);
    op->replaceAllUsesWith(b.make<LocalLoadOp>(op.getType(), ring, past[op.getBy()]));
  }
}

void lower(scf::ForOp loop) {
  llvm::MapVector<Value, Line> lines;
  for (DelayOp op : loop.getOps<DelayOp>()) {
    Line &line = lines[op.getSource()];
    line.ops.push_back(op);
    line.longest = std::max<int>(line.longest, op.getBy());
  }
  tile::Builder b(loop);
  bool stores = false;
  for (Line &line : llvm::make_second_range(lines)) {
    Value fetch = fetchThatKeeps(line.source(), loop, line.longest);
    if (!fetch) {
      store(b, loop, line);
      stores = true;
      continue;
    }
    for (DelayOp op : line.ops) {
      b.setInsertionPoint(op);
      op->replaceAllUsesWith(b.make<LocalLoadOp>(op.getType(), fetch, Value(), op.getBy()));
    }
  }
  for (DelayOp op : llvm::to_vector(loop.getOps<DelayOp>()))
    op.erase();
  // A loop with a ring of copies gets its barrier with that.
  if (stores && llvm::all_of(loop.getOps<FetchOp>(), std::mem_fn(&FetchOp::getStaged))) {
    b.setInsertionPointToStart(loop.getBody());
    b.make<BarrierOp>(/*global=*/false);
  }
}

struct LowerDelays : impl::LowerDelaysBase<LowerDelays> {
  void runOnOperation() override { getOperation().walk(lower); }
};

} // namespace
} // namespace mla
