// Puts in the waits for asynchronous products, each as late and as loose as it can be. Then it
// releases each pipe's slot as soon as the last read of it has ended.

#include "mla/Dialect/Tile/Builder.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_AWAITPRODUCTS
#include "mla/Passes.h.inc"

namespace {

/// Whether this use of a product's result needs the product to have ended.
bool needsSum(OpOperand &use) { return !continuesSum(use) && !isa<MmaWaitOp>(use.getOwner()); }

bool mustFollow(Operation *op, AsyncMmaOp product) {
  return op->hasTrait<OpTrait::IsTerminator>() ||
         holds<BarrierOp, VoteOp, ReleaseOp, LocalStoreOp, scf::ForOp, scf::WhileOp>(op) ||
         llvm::any_of(product->getUses(), [&](OpOperand &use) {
           return needsSum(use) && op->isAncestor(use.getOwner());
         });
}

void awaitProducts(Block &block) {
  SmallVector<AsyncMmaOp> started;
  size_t ended = 0;
  auto awaitBefore = [&](Operation *op, size_t count) {
    SmallVector<Value> sums;
    for (AsyncMmaOp product : ArrayRef(started).take_front(count))
      if (llvm::any_of(product->getUses(), needsSum))
        sums.push_back(product);
    if (count <= ended && sums.empty())
      return;
    auto wait = tile::Builder(op).make<MmaWaitOp>(ValueRange(sums).getTypes(),
                                                  started.size() - count, sums);
    for (auto [sum, result] : llvm::zip(sums, wait.getResults()))
      sum.replaceUsesWithIf(result, needsSum);
    ended = std::max(ended, count);
  };
  for (Operation &op : block) {
    if (auto wait = dyn_cast<MmaWaitOp>(op)) {
      ended = std::max(ended, started.size() - std::min<size_t>(wait.getPending(), started.size()));
      continue;
    }
    size_t count = started.size();
    while (count > 0 && !mustFollow(&op, started[count - 1]))
      --count;
    awaitBefore(&op, count);
    auto product = dyn_cast<AsyncMmaOp>(op);
    if (!product)
      continue;
    // A running product holds its operand's registers, so the next has to wait for some.
    for (Value operand : {product.getA(), product.getB()})
      if (Operation *source = operand.getDefiningOp();
          isTile(operand.getType()) && source && source->getBlock() == &block &&
          started.size() > ended + product.getPending() && started.back()->isBeforeInBlock(source))
        awaitBefore(source, started.size() - product.getPending());
    started.push_back(product);
  }
}

void releaseEarly(ReleaseOp release) {
  Block *block = release->getBlock();
  Operation *last = release->getPrevNode();
  auto usesPipe = [&](Operation *op) {
    return llvm::any_of(release.getPipe().getUsers(),
                        [&](Operation *user) { return op->isAncestor(user); });
  };
  while (last && !usesPipe(last))
    last = last->getPrevNode();
  if (!isa_and_present<WaitOp>(last))
    return;
  // Until it is released, every wait gives the same slot.
  for (Operation *user : release.getPipe().getUsers()) {
    Operation *place = block->findAncestorOpInBlock(*user);
    if (!isa<WaitOp>(user) || (place && release->isBeforeInBlock(place)))
      continue;
    for (Value buffer : user->getResults())
      for (Operation *access : accessesOf(buffer)) {
        Operation *end = block->findAncestorOpInBlock(*access);
        if (auto product = dyn_cast_or_null<AsyncMmaOp>(end))
          end = coveringWait(product);
        if (end && last->isBeforeInBlock(end))
          last = end;
      }
  }
  if (last->isBeforeInBlock(release))
    release->moveAfter(last);
}

struct AwaitProducts : impl::AwaitProductsBase<AwaitProducts> {
  void runOnOperation() override {
    getOperation().walk([](Block *block) {
      if (!block->getOps<AsyncMmaOp>().empty())
        awaitProducts(*block);
    });
    getOperation().walk(releaseEarly);
  }
};

} // namespace
} // namespace mla
