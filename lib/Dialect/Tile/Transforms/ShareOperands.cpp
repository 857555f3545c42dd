// Hands the products that groups of waves issue their operands in shared memory.
//
// A tile never changes, so it is stored once, where it is made, however many products read it.
// tile-insert-barriers orders those reads like any others.

#include "mla/Dialect/Tile/Builder.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_SHAREOPERANDS
#include "mla/Passes.h.inc"

namespace {

Value store(Value tile, Operation *user) {
  tile::Builder b(user);
  b.setInsertionPointAfterValue(tile);
  auto type = SharedType::get(b.getContext(), tileType(shapeOf(tile), elementOf(tile)));
  Value buffer = b.make<AllocOp>(type, ValueRange{});
  b.make<LocalStoreOp>(tile, buffer, Value());
  return buffer;
}

/// The read that gave `tile`, if its slot still holds the same at `user`. A ring changes only
/// behind a barrier.
LocalLoadOp ringRead(Value tile, Operation *user) {
  auto load = tile.getDefiningOp<LocalLoadOp>();
  if (!load || load.getBuffer().getDefiningOp<FetchOp>())
    return load;
  auto alloc = load.getBuffer().getDefiningOp<AllocOp>();
  if (!alloc || !alloc.getRing())
    return nullptr;
  Operation *last = load->getBlock()->findAncestorOpInBlock(*user);
  for (Operation *op = load; op != last->getNextNode(); op = op->getNextNode())
    if (op->walk([](BarrierOp) { return WalkResult::interrupt(); }).wasInterrupted())
      return nullptr;
  return load;
}

struct ShareOperands : impl::ShareOperandsBase<ShareOperands> {
  void runOnOperation() override {
    if (failed(requireTarget(getOperation())))
      return signalPassFailure();
    SmallVector<MmaOp> products;
    getOperation().walk([&](MmaOp op) {
      if (op.getTiling() && op.getInstruction().waves > 1)
        products.push_back(op);
    });

    DenseMap<Value, Value> buffers;
    int spare = launchValue(getOperation(), "lead_registers") - leadWorkingRegisters;
    auto keeps = [&](Value tile, MmaOp op) {
      int registers = op.getLayouts()[0].registers() * bitsOf(tile) / 32;
      bool fits = registers <= spare;
      spare -= fits ? registers : 0;
      return fits;
    };
    for (MmaOp op : products) {
      auto stored = [&](Value tile) {
        Value &buffer = buffers[tile];
        return buffer = buffer ? buffer : store(tile, op);
      };
      auto loop = op->getParentOfType<LoopLikeOpInterface>();
      Value a = op.getA(), slotOfA;
      if (LocalLoadOp load = ringRead(a, op); load && load.getBuffer().getDefiningOp<AllocOp>())
        a = load.getBuffer(), slotOfA = load.getSlot();
      else if (loop && loop.isDefinedOutsideOfLoop(a) && !(op.getLead() && keeps(a, op)))
        a = stored(a);
      LocalLoadOp load = ringRead(op.getB(), op);
      Value right = load ? load.getBuffer() : stored(op.getB());
      op->replaceAllUsesWith(tile::Builder(op).make<GroupMmaOp>(
          op.getType(), a, right, op.getC(), slotOfA, load ? load.getSlot() : Value(),
          op.getTransposed(), op.getLead(), load ? load.getDelay() : 0));
      op.erase();
    }
  }
};

} // namespace
} // namespace mla
