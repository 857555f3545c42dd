// Orders what pipes do not: the accesses to other buffers, what matrix units see of them, and the
// kernel with the one before it.
//
// The pass follows which buffers were read and written since the last barrier, on any path, and
// inserts a barrier just before the access that would conflict. A ring's own accesses are left to
// its waits and barriers, but it may share its addresses with other buffers.

#include "mla/Dialect/Tile/Builder.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_INSERTBARRIERS
#include "mla/Passes.h.inc"

namespace {

struct Unordered {
  DenseSet<Value> read, written;

  void include(const Unordered &other) {
    read.insert_range(other.read);
    written.insert_range(other.written);
  }
};

bool conflicts(Value one, Value other) {
  auto first = one.getDefiningOp<AllocOp>(), second = other.getDefiningOp<AllocOp>();
  if (one == other)
    return !first || !first.getRing();
  if (!first || !second || !first.getAddress() || !second.getAddress())
    return false;
  auto endOf = [](AllocOp op) {
    return *op.getAddress() + tileBytes(op.getType()) * op.getType().getSlots();
  };
  return *first.getAddress() < endOf(second) && *second.getAddress() < endOf(first);
}

/// Whether two views of one buffer are sure to share no element.
bool areApart(Value one, Value other) {
  View first = View::of(one), second = View::of(other);
  return first.root == second.root && first.slot == second.slot && first.origin != second.origin &&
         shapeOf(one) == shapeOf(other);
}

/// The buffers that an op reads or writes. A product reads until a wait has covered it.
SmallVector<std::pair<Value, bool>> accessesBy(Operation *op) {
  SmallVector<std::pair<Value, bool>> accesses;
  if (auto wait = dyn_cast<MmaWaitOp>(op))
    for (AsyncMmaOp product : op->getBlock()->getOps<AsyncMmaOp>())
      if (coveringWait(product) == wait)
        accesses.append(accessesBy(product));
  SmallVector<MemoryEffects::EffectInstance> effects;
  if (auto interface = dyn_cast<MemoryEffectOpInterface>(op))
    interface.getEffects(effects);
  for (const MemoryEffects::EffectInstance &effect : effects)
    if (Value buffer = effect.getValue();
        buffer && isa<SharedType>(buffer.getType()) && !isa<AllocOp>(op))
      accesses.emplace_back(buffer, isa<MemoryEffects::Write>(effect.getEffect()));
  return accesses;
}

bool needsBarrier(const Unordered &state, Value buffer, bool isWrite) {
  auto meets = [&](Value other) {
    return conflicts(View::of(buffer).root, View::of(other).root) && !areApart(buffer, other);
  };
  return llvm::any_of(state.written, meets) || (isWrite && llvm::any_of(state.read, meets));
}

/// Calls `order` before each access that needs a barrier.
void visit(Operation *op, Unordered &state, function_ref<void(Operation *)> order) {
  auto visitRegions = [&](Unordered &all, function_ref<void(Operation *)> action) {
    Unordered before = all;
    for (Region &region : op->getRegions())
      for (Block &block : region) {
        Unordered inside = before;
        for (Operation &each : block)
          visit(&each, inside, action);
        all.include(inside);
      }
  };
  bool isNeeded = false;
  if (isa<LoopLikeOpInterface>(op)) {
    // A second visit sees what the first iteration leaves behind. A barrier that only the code
    // before the loop needs stands there.
    Unordered own;
    visitRegions(own, order);
    visitRegions(own, order);
    Unordered entering = state;
    visitRegions(entering, [&](Operation *) { isNeeded = true; });
    if (isNeeded)
      order(op);
    state = isNeeded ? own : entering;
    return state.include(own);
  }

  if (auto all = dyn_cast<WarpSpecializeOp>(op)) {
    // A barrier within a role would not wait for the other waves that ran the opening.
    op->walk([&](Operation *each) {
      for (auto [buffer, isWrite] : accessesBy(each))
        isNeeded |= needsBarrier(state, buffer, isWrite);
    });
    if (isNeeded)
      order(op);
    for (Operation &role : *all.getBody())
      visit(&role, state = {}, order);
    return;
  }

  if (isa<BarrierOp, VoteOp>(op))
    state = {};
  for (auto [buffer, isWrite] : accessesBy(op)) {
    if (needsBarrier(state, buffer, isWrite)) {
      order(op);
      state = {};
    }
    (isWrite ? state.written : state.read).insert(buffer);
  }
  visitRegions(state, order);
}

template <typename Op>
bool isAccessedBy(Value buffer) {
  return isa<SharedType>(buffer.getType()) &&
         llvm::any_of(accessesOf(View::of(buffer).root), llvm::IsaPred<Op>);
}

/// A fence would wait for the loads before it.
void deferLoads(Operation *fence) {
  Block *block = fence->getBlock();
  for (Operation &op :
       llvm::make_early_inc_range(llvm::make_range(block->begin(), fence->getIterator())))
    if (isa<LoadOp, ReadOp>(op) && isMemoryEffectFree(&op) &&
        llvm::all_of(op.getUsers(), [&](Operation *user) {
          return fence->isBeforeInBlock(block->findAncestorOpInBlock(*user));
        }))
      op.moveAfter(fence);
}

/// A fence follows the last of a run of stores, and the last wait before a product reads what
/// threads have copied.
void fenceOperands(func::FuncOp kernel) {
  auto isFence = [](Operation *op) {
    auto fence = dyn_cast<FenceOp>(op);
    return fence && fence.getKind() == FenceKind::Operands;
  };
  auto fenceAt = [&](Operation *op) {
    if (!isFence(op))
      tile::Builder(op).make<FenceOp>(FenceKind::Operands);
  };
  auto storesOperand = [](Operation *op) {
    auto store = dyn_cast<LocalStoreOp>(op);
    return store && isAccessedBy<AsyncMmaOp>(store.getBuffer());
  };
  kernel.walk([&](Operation *op) {
    if (storesOperand(op)) {
      Operation *next = op->getNextNode();
      while (next->getNextNode() &&
             (isOpTriviallyDead(next) || isMemoryEffectFree(next) ||
              isa<AllocOp, LocalStoreOp>(next)) &&
             !storesOperand(next))
        next = next->getNextNode();
      if (!storesOperand(next))
        fenceAt(next);
    } else if (isa<AsyncMmaOp>(op) && llvm::any_of(op->getOperands(), isAccessedBy<AsyncCopyOp>)) {
      while (!isFence(op) && op->getPrevNode() &&
             !holds<MbarrierWaitOp, BarrierOp>(op->getPrevNode()))
        op = op->getPrevNode();
      fenceAt(op);
      deferLoads(isa<FenceOp>(op) ? op : op->getPrevNode());
    }
  });
}

/// Whatever needs no global memory is done while the previous kernel ends.
LogicalResult awaitPrevious(func::FuncOp kernel) {
  if (!launchValue(kernel, "overlap"))
    return success();
  Operation *first = &kernel.front().front();
  while (!first->hasTrait<OpTrait::IsTerminator>() && !isa<WarpSpecializeOp>(first) &&
         !holds<AwaitPreviousOp, ReadOp, LoadOp, StoreOp, AsyncCopyOp, AtomicOp>(first))
    first = first->getNextNode();
  if (isa<AwaitPreviousOp>(first))
    return success();
  if (holds<AwaitPreviousOp>(kernel))
    return first->emitOpError("touches global memory before tile.await_previous");
  tile::Builder b(first);
  b.make<AdmitNextOp>();
  b.make<AwaitPreviousOp>();
  return success();
}

bool steersWavesApart(Operation *op, DenseSet<Operation *> &seen);

/// Whether waves may disagree on the scalar `value`. All that a region's op takes or yields counts.
bool variesByWave(Value value, DenseSet<Operation *> &seen) {
  Operation *op =
      value.getDefiningOp() ? value.getDefiningOp() : value.getParentBlock()->getParentOp();
  if (auto any = dyn_cast<AnyAboveOp>(op))
    return !hasLayout(any.getSource().getType()) || rankOf(layoutOf(any.getSource()).wave) > 0;
  return !isTile(value.getType()) && !isa<func::FuncOp, VoteOp>(op) &&
         (isa<LeaderOp>(op) || steersWavesApart(op, seen));
}

bool steersWavesApart(Operation *op, DenseSet<Operation *> &seen) {
  if (!seen.insert(op).second)
    return false;
  SmallVector<Value> inputs(op->getOperands());
  for (Region &region : op->getRegions())
    for (Block &block : region)
      if (block.mightHaveTerminator())
        llvm::append_range(inputs, block.getTerminator()->getOperands());
  return llvm::any_of(inputs, [&](Value input) { return variesByWave(input, seen); });
}

struct InsertBarriers : impl::InsertBarriersBase<InsertBarriers> {
  void runOnOperation() override {
    Unordered state;
    visit(getOperation(), state, [](Operation *op) { tile::Builder(op).make<BarrierOp>(); });
    fenceOperands(getOperation());
    if (!getOperation().isExternal() && failed(awaitPrevious(getOperation())))
      return signalPassFailure();
    getOperation().walk([&](Operation *barrier) {
      if (!isa<BarrierOp, VoteOp, MbarrierArriveOp, AsyncMmaOp>(barrier))
        return;
      for (Operation *op = barrier->getParentOp(); op != getOperation(); op = op->getParentOp())
        if (DenseSet<Operation *> seen; steersWavesApart(op, seen)) {
          op->emitOpError("needs ") << (isa<AsyncMmaOp>(barrier) ? "a warpgroup" : "a barrier")
                                    << ", but not all waves may take it";
          return signalPassFailure();
        }
    });
  }
};

} // namespace
} // namespace mla
