// Rings of slots in shared memory, which copies fill while earlier slots are read.
//
// Each iteration waits for its own group of copies and then meets the other waves at a barrier.
// After it, every wave's copies into this slot have landed, and no wave still reads the oldest
// slot, which is the one that the cursor refills.

#include "Pipeliner.h"

using namespace mlir;

namespace mla::tile {
namespace {

constexpr int defaultSlots = 3;
constexpr int maxSlots = 16;

int delayOf(Operation *reader) {
  auto product = dyn_cast<GroupMmaOp>(reader);
  return product ? product.getDelay() : cast<LocalLoadOp>(reader).getDelay();
}

class CopyRings : public Pipeliner {
public:
  using Pipeliner::Pipeliner;

private:
  int slots = defaultSlots;

  LogicalResult allocate() override {
    if (auto attr = inner->getAttrOfType<IntegerAttr>(slotsAttrName))
      slots = attr.getInt();
    int64_t least = 2;
    for (Ring &ring : rings)
      for (Operation *reader : ring.fetch->getUsers())
        least = std::max(least, delayOf(reader) + int64_t{2});
    if (slots < least || slots > maxSlots)
      return inner.emitOpError("expected ")
             << least << " to " << maxSlots << " slots, but got " << slots;
    distance = slots + 1 - least;
    for (Ring &ring : rings) {
      auto alloc = b.make<AllocOp>(ring.fetch.getType(), ValueRange{});
      alloc.setSlots(slots);
      alloc.setRing(true);
      ring.buffer = alloc;
    }
    return success();
  }

  /// The loop carries its slot. What all steps but the last have staged is still to be stored.
  std::pair<Exprs, Exprs> fill(Cursor &cursor) override {
    SmallVector<Cursor> steps;
    while (static_cast<int>(steps.size()) < distance) {
      steps.push_back(cursor);
      cursor = ifLive(cursor, [&] { return advance(cursor); });
    }
    awaitEarlyLoads();
    Exprs pending;
    for (auto [slot, each] : llvm::enumerate(steps)) {
      if (slot > 0)
        pending.append(cursor.staged);
      cursor.staged = step(each, b.i32(slot), /*advances=*/false).staged;
    }
    return {{b.i32(0)}, pending};
  }

  void settle(ArrayRef<Expr> pending) override {
    for (int slot = 0; !pending.empty(); ++slot)
      unstageAll(pending, b.i32(slot));
  }

  /// Stores one step's tiles, which it takes from `staged`.
  void unstageAll(ArrayRef<Expr> &staged, Value slot) {
    for (Ring &ring : rings)
      if (ring.isStaged())
        unstage(ring, staged.consume_front(), slot);
  }

  Cursor step(const Cursor &cursor, Expr slot, bool advances = true) {
    Cursor after = ifLive(cursor, [&] {
      IRMapping map = addressesAt(cursor);
      // Vector loads and copies may return in one order. Loads that go first can be awaited
      // without awaiting the copies.
      bool readsVectors = llvm::any_of(indices, [](Value each) { return isTile(each.getType()); });
      Cursor next = advances && readsVectors ? advance(cursor) : cursor;
      Exprs staged;
      for (Ring &ring : rings)
        if (ring.isStaged())
          staged.push_back(stage(ring, map));
      for (Ring &ring : rings)
        if (!ring.isStaged())
          copy(ring, map, slot);
      if (advances && !readsVectors)
        next = advance(cursor);
      next.staged = staged;
      return next;
    });
    b.make<CommitOp>();
    return after;
  }

  void copy(Ring &ring, const IRMapping &map, Value slot) {
    FetchOp fetch = ring.fetch;
    auto at = [&](Value value) { return value ? map.lookupOrDefault(value) : value; };
    b.make<AsyncCopyOp>(at(fetch.getBase()), at(fetch.getOffsets()), at(fetch.getMask()),
                        at(fetch.getRows()), fetch.getWidthAttr(), fetch.getAlignment(),
                        ring.buffer, slot);
  }

  Exprs iterate(const Cursor &cursor, ArrayRef<Expr> carried) override {
    // The slots of this iteration and of those before it, back to the one that is refilled.
    Exprs past{carried.front()};
    while (static_cast<int>(past.size()) <= slots - distance)
      past.push_back(slotBefore(past.back(), slots));
    if (ArrayRef<Expr> staged = cursor.staged; !staged.empty())
      unstageAll(staged, slotBefore(past.back(), slots));
    int copies = 0;
    for (Ring &ring : rings)
      copies += ring.plan.instructions;
    b.make<WaitOp>(distance - 1, cursor.ahead, copies);
    b.make<BarrierOp>(/*global=*/false);
    // Memory has nothing more to do for this kernel, so the next one may as well start.
    if (isa_and_present<AdmitNextOp>(nest()->getNextNode()))
      b.when(unequal(cursor.ahead, distance), [&] { b.make<AdmitNextOp>(); });
    Exprs next = step(cursor, past.back()).flatten();
    next.push_back(isPowerOfTwo(slots) ? (past[0] + 1) % slots
                                       : select(equal(past[0], slots - 1), 0, past[0] + 1));
    auto read = [&](auto reader) {
      reader.getSlotMutable().assign(past[reader.getDelay()]);
      reader.setDelay(0);
    };
    for (Ring &ring : rings)
      for (Operation *user : llvm::to_vector(ring.fetch->getUsers()))
        isa<GroupMmaOp>(user) ? read(cast<GroupMmaOp>(user)) : read(cast<LocalLoadOp>(user));
    // A later run of a loop that holds its own prologue refills the slots.
    b.setInsertionPointAfter(nest());
    if (nest()->getParentOfType<LoopLikeOpInterface>())
      b.make<BarrierOp>(/*global=*/false);
    return next;
  }
};

} // namespace

LogicalResult formCopyRings(scf::ForOp loop) { return CopyRings(loop).run(); }

} // namespace mla::tile
