// Lowers each pipe by what its ends are, to a ring of slots and what orders them.
//
//   one role                     a counted wait for the copies, and a barrier
//   one role, staged             tiles that the loops carry in registers, and one buffer
//   several roles                a full and an empty mbarrier for each slot
//   two roles, with no mbarriers one barrier of both for each slot, so that they alternate

#include "PipeWalk.h"
#include "mla/Passes.h"

#include <list>

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERPIPES
#include "mla/Passes.h.inc"

namespace {

/// A copy that passes through registers.
struct Staging {
  AsyncCopyOp op;
  CopyPlan plan = CopyPlan::of(op);

  /// How many elements one load moves.
  int run() {
    int bytes =
        targetOf(op).loadsUnaligned ? vectorBytes : std::min<int>(op.getAlignment(), vectorBytes);
    int columns = shapeOf(op.getBuffer()).cols, width = op.getWidth().value_or(columns);
    return plan.layout.run(powers(1, columns),
                           std::min(8 * bytes / bitsOf(op.getBuffer()), width & -width));
  }

  /// Single narrow elements travel as whole words, since packing them would wait for their loads.
  RankedTensorType type() {
    int bits = bitsOf(op.getBuffer());
    Type element =
        IntegerType::get(op.getContext(), run() * bits >= 32 ? bits : std::max(bits, 32));
    return withLayout(tileType(shapeOf(op.getBuffer()), element), plan.layout);
  }

  Expr load(tile::Builder &b) {
    return b
        .value<LoadOp>(type().clone(b.getIntegerType(bitsOf(op.getBuffer()))), op.getBase(),
                       op.getOffsets(), op.getMask(), op.getRows(), op.getWidthAttr(),
                       op.getAlignment(), /*constant=*/true, /*near=*/true)
        .to(type().getElementType());
  }

  static void store(Expr staged, Value buffer) {
    tile::Builder &b = staged.builder();
    b.make<LocalStoreOp>(staged.to(b.getIntegerType(bitsOf(buffer))).bitcast(elementOf(buffer)),
                         buffer);
  }
};

template <typename Op>
SmallVector<Op> usersOf(Value value) {
  SmallVector<Op> users;
  for (Operation *user : value.getUsers())
    if (auto op = dyn_cast<Op>(user))
      users.push_back(op);
  return users;
}

template <typename Op>
SmallVector<Op> writesTo(AcquireOp acquire) {
  SmallVector<Op> writes;
  for (Value buffer : acquire.getBuffers())
    for (Operation *access : accessesOf(buffer))
      if (auto op = dyn_cast<Op>(access))
        writes.push_back(op);
  return writes;
}

bool onlyCopies(AcquireOp acquire) {
  return llvm::all_of(acquire->getUsers(), llvm::IsaPred<AsyncCopyOp>);
}

/// Within a role nobody reads a slot before the next wait, so a store to it can be left until then.
/// Null if the copy is not the only access, or stands deeper than in one branch.
Operation *latestStore(AcquireOp acquire, AsyncCopyOp copy) {
  Operation *place = acquire->getBlock()->findAncestorOpInBlock(*copy);
  auto branch = dyn_cast<scf::IfOp>(place);
  if (!copy.getBuffer().hasOneUse() || copy.getBuffer().getDefiningOp() != acquire ||
      (place != copy && (!branch || branch.thenBlock() != copy->getBlock())))
    return nullptr;
  SmallVector<WaitOp> waits = usersOf<WaitOp>(acquire.getPipe());
  auto waitsIn = [&](Operation *op) {
    return llvm::any_of(waits, [&](WaitOp wait) { return op->isAncestor(wait); });
  };
  while (place->getNextNode() && !waitsIn(place))
    place = place->getNextNode();
  return place->isAncestor(copy) ? nullptr : place;
}

/// Rows that no copy instruction fits are loaded before the slot is free, and stored as late as
/// they can be, since the store waits for the load.
void copyThroughRegisters(AcquireOp acquire, bool isLocal) {
  for (AsyncCopyOp op : writesTo<AsyncCopyOp>(acquire)) {
    if (CopyPlan::of(op).bytes > 0)
      continue;
    Operation *first = op, *last = op;
    while (isa_and_present<AcquireOp, AsyncCopyOp, TmaCopyOp>(first->getPrevNode()))
      first = first->getPrevNode();
    while (isa<AsyncCopyOp, TmaCopyOp>(last->getNextNode()))
      last = last->getNextNode();
    tile::Builder b(first);
    Expr staged = Staging{op}.load(b), isCopied;
    Operation *latest = isLocal ? latestStore(acquire, op) : nullptr;
    if (latest && op->getBlock() != acquire->getBlock()) {
      scf::IfOp branch = withMoreResults(cast<scf::IfOp>(op->getParentOp()), staged.getType());
      b.setInsertionPoint(branch.elseYield());
      branch.elseYield().getResultsMutable().append(unused(b, staged.getType()));
      branch.thenYield().getResultsMutable().append(staged);
      staged = b(branch.getResults().back()), isCopied = b(branch.getCondition());
    }
    b.setInsertionPoint(latest ? latest : last->getNextNode());
    b.when(isCopied, [&] { Staging::store(staged, op.getBuffer()); });
    op.erase();
  }
}

class Lowering {
public:
  explicit Lowering(PipeOp pipe) : pipe(pipe), depth(pipe.getDepth()), b(pipe) {
    for (Operation *user : pipe->getUsers())
      ops.insert(user);
  }

  LogicalResult run() {
    SetVector<RoleOp> writers, readers;
    b.kernel.walk([&](Operation *op) {
      if (ops.contains(op))
        (isa<AcquireOp, CommitOp>(op) ? writers : readers).insert(op->getParentOfType<RoleOp>());
    });
    if (!llvm::all_of(ops, llvm::IsaPred<AcquireOp, CommitOp, WaitOp, ReleaseOp>))
      return pipe.emitOpError("can only be acquired, committed, waited for and released");
    bool isLocal = writers == readers;
    if (writers.size() != 1 || readers.empty() ||
        (!isLocal && (readers.contains(writers[0]) || readers.contains({}) || !writers[0])))
      return pipe.emitOpError(
          "must be filled by one role, and read by it alone or by others alone");
    if (isLocal && (pipe->getParentOfType<RoleOp>() != writers[0] || any<TmaCopyOp>()))
      return pipe.emitOpError(
          "stays within a role, so it must stand in it, and take no tile.tma_copy");
    if (!pipe.getStaged())
      for (AcquireOp acquire : acquires)
        copyThroughRegisters(acquire, isLocal);
    else if (!isLocal || depth != 2 || !llvm::all_of(acquires, onlyCopies))
      return pipe.emitOpError("is staged, so it must stay within a role, have two slots, and be "
                              "filled by copies");

    if (failed(pipe.getStaged()              ? throughRegisters()
               : isLocal                     ? withCountedWaits()
               : targetOf(pipe).hasMbarriers ? withMbarriers(writers[0], readers.getArrayRef())
                                             : byAlternating(writers[0], readers.getArrayRef())))
      return failure();
    for (Operation *op : ops)
      op->dropAllUses(), op->erase();
    pipe.erase();
    return success();
  }

private:
  PipeOp pipe;
  int depth;
  tile::Builder b;
  DenseSet<Operation *> ops;
  SmallVector<AcquireOp> acquires = usersOf<AcquireOp>(pipe);
  int laterLoads = otherLoads(); ///< Counted before any pipe is lowered.
  SmallVector<Value> rings;
  bool fits = true; ///< Whether each op finds the slot that it needs.

  template <typename Op>
  bool any() {
    return llvm::any_of(acquires, [](AcquireOp each) { return !writesTo<Op>(each).empty(); });
  }

  void allocateRings() {
    for (Type tile : pipe.getType().getTiles())
      rings.push_back(b.make<AllocOp>(SharedType::get(cast<RankedTensorType>(tile), depth),
                                      /*ring=*/true, IntegerAttr()));
  }

  void giveSlot(tile::Builder &b, Operation *op, Value slot) {
    for (auto [buffer, ring] : llvm::zip(op->getResults(), rings))
      if (!buffer.use_empty())
        buffer.replaceAllUsesWith(b.make<SlotOp>(slotTypeOf(ring.getType()), ring, slot));
  }

  Expr after(Expr slot, int steps) const {
    slot = slot + steps;
    return isPowerOfTwo(depth) ? slot % depth
           : steps == 1        ? select(equal(slot, depth), 0, slot)
                               : minUnsigned(slot, slot - depth);
  }

  /// The state is the next slot to commit, and how many are committed and not yet released.
  LogicalResult withCountedWaits() {
    // Only a wait that is told which slots have their copies can count on conditional ones.
    bool isTold =
        llvm::all_of(usersOf<WaitOp>(pipe), [](WaitOp op) { return op.getFilled() != nullptr; });
    int copies = INT_MAX;
    for (AcquireOp acquire : acquires) {
      int own = 0;
      for (AsyncCopyOp op : writesTo<AsyncCopyOp>(acquire))
        own += isTold || op->getBlock() == acquire->getBlock() ? CopyPlan::of(op).instructions : 0;
      if (!isTold || !acquire->use_empty())
        copies = std::min(copies, own);
    }
    allocateRings();
    PipeState state{{b.i32(0)}};
    // A later run of an enclosing loop refills the slots.
    if (pipe->getParentOfType<LoopLikeOpInterface>())
      b.make<BarrierOp>();
    auto visit = [&](tile::Builder &b, Operation *op, PipeState &state) {
      Expr next = b(state.values[0]);
      if (isa<AcquireOp>(op)) {
        fits &= state.count < depth;
        if (std::exchange(state.isReleased, false))
          b.make<BarrierOp>();
        giveSlot(b, op, next);
      } else if (isa<CommitOp>(op)) {
        b.make<CommitCopiesOp>();
        state.values[0] = after(next, 1), ++state.count;
      } else if (auto wait = dyn_cast<WaitOp>(op)) {
        fits &= state.count > 0;
        int later = std::max(state.count - 1, 0);
        b.make<AwaitCopiesOp>(later, isTold ? b(wait.getFilled()) : b.i32(later),
                              copies == INT_MAX ? 0 : copies);
        b.make<BarrierOp>();
        state.isReleased = false;
        giveSlot(b, op, after(next, depth - state.count));
      } else {
        fits &= state.count > 0;
        --state.count, state.isReleased = true;
      }
    };
    return walkOwnRole(state, visit);
  }

  LogicalResult walkOwnRole(const PipeState &state,
                            function_ref<void(tile::Builder &, Operation *, PipeState &)> visit) {
    if (failed(walkPipe(*pipe->getBlock(), state, ops, "slots in a pipe", visit)))
      return failure();
    if (!fits)
      return pipe.emitOpError("is acquired when it is full, or read when it is empty");
    return success();
  }

  /// How many instructions load the staged tiles of the other pipes of this block.
  int otherLoads() {
    int loads = 0;
    for (PipeOp other : pipe->getBlock()->getOps<PipeOp>())
      for (AcquireOp acquire : usersOf<AcquireOp>(other))
        if (other != pipe && other.getStaged() && isa<scf::ForOp>(acquire->getParentOp()))
          for (AsyncCopyOp op : writesTo<AsyncCopyOp>(acquire))
            loads += CopyPlan::of(op).layout.registers() / Staging{op}.run();
    return loads;
  }

  /// The vectors of indices that each iteration asks for, a load for each register.
  static int loadsBeside(Operation *wait) {
    int count = 0;
    for (LoadOp load : wait->getBlock()->getOps<LoadOp>())
      if (load.getType().getElementType().isInteger(32) && shapeOf(load).cols == 1)
        count += layoutOf(load).registers();
    return count;
  }

  /// The state is the tiles of the slot in registers, and whether they have been committed.
  LogicalResult throughRegisters() {
    PipeState state;
    state.values.resize(pipe.getType().getTiles().size());
    auto indexOf = [](AsyncCopyOp op) { return cast<OpResult>(op.getBuffer()).getResultNumber(); };
    SmallVector<Type> types(state.values.size());
    for (AcquireOp acquire : acquires)
      for (AsyncCopyOp op : writesTo<AsyncCopyOp>(acquire)) {
        ops.insert(op);
        if (Type before = std::exchange(types[indexOf(op)], Staging{op}.type());
            before && before != Staging{op}.type())
          return op.emitOpError("must have the width and alignment of the pipe's other copies");
      }
    for (auto [value, type] : llvm::zip(state.values, types)) {
      if (!type)
        return pipe.emitOpError("has a tile that nothing fills");
      value = unused(b, type);
    }
    auto visit = [&](tile::Builder &b, Operation *op, PipeState &state) {
      if (auto copy = dyn_cast<AsyncCopyOp>(op))
        state.values[indexOf(copy)] = Staging{copy}.load(b);
      fits &= isa<ReleaseOp>(op) || state.count == isa<WaitOp>(op);
      state.count += isa<CommitOp>(op) - isa<WaitOp>(op);
      if (!isa<WaitOp>(op))
        return;
      // One wait for them all takes the place of one for each load.
      if (targetOf(op).queuesLoads)
        b.make<AwaitCopiesOp>(1, b.i32(1), laterLoads + loadsBeside(op));
      for (auto [buffer, staged] : llvm::zip(op->getResults(), state.values)) {
        Value own = b.make<AllocOp>(buffer.getType(), /*ring=*/false, IntegerAttr());
        Staging::store(b(staged), own);
        buffer.replaceAllUsesWith(own);
      }
    };
    return walkOwnRole(state, visit);
  }

  /// Each role's state is its slot and the parity of its round, and the bytes that it is to
  /// announce.
  LogicalResult withMbarriers(RoleOp writer, ArrayRef<RoleOp> readers) {
    bool hasCopies = any<AsyncCopyOp>(),
         hasOthers = !hasCopies || any<TmaCopyOp>() || any<LocalStoreOp>();
    int waves = writer.getRole().getWaves(), readerWaves = 0;
    for (RoleOp reader : readers)
      readerWaves += reader.getRole().getWaves();
    allocateRings();
    // Where several waves store the tiles, each thread arrives, so that a race checker can follow.
    bool isStored = !hasCopies && !any<TmaCopyOp>() && waves > 1;
    int lanes = targetOf(pipe).waveSize, ofWave = isStored ? lanes : 1;
    Value full =
        b.make<MbarriersOp>(depth, waves * (hasCopies * lanes + hasOthers * ofWave), IntegerAttr());
    Value empty = b.make<MbarriersOp>(depth, readerWaves * ofWave, IntegerAttr());
    Operation *roles = writer->getParentOp();
    if (llvm::none_of(llvm::make_range(pipe->getIterator(), roles->getIterator()),
                      llvm::IsaPred<BarrierOp>))
      tile::Builder(roles).make<BarrierOp>();

    DenseSet<Operation *> walked = ops;
    for (AcquireOp acquire : acquires)
      walked.insert_range(writesTo<TmaCopyOp>(acquire));
    auto visit = [&](tile::Builder &b, Operation *op, PipeState &state) {
      Expr slot = b(state.values[0]), parity = b(state.values[1]);
      if (auto copy = dyn_cast<TmaCopyOp>(op)) {
        copy.getBarriersMutable().assign(full);
        copy.getIndexMutable().assign(slot);
        state.count += tileBytes(copy.getBuffer().getType());
      } else if (isa<AcquireOp, WaitOp>(op)) {
        // In the first round every slot is free.
        b.make<MbarrierWaitOp>(isa<WaitOp>(op) ? full : empty, slot,
                               isa<WaitOp>(op) ? parity : parity ^ 1);
        giveSlot(b, op, slot);
      } else {
        if (isa<CommitOp>(op) && hasCopies)
          b.make<MbarrierArriveOp>(full, slot, 0, /*copies=*/true);
        if (isa<ReleaseOp>(op) || hasOthers)
          b.make<MbarrierArriveOp>(isa<CommitOp>(op) ? full : empty, slot,
                                   std::exchange(state.count, 0), /*copies=*/false, isStored);
        state.values = {after(slot, 1), parity ^ equal(slot, depth - 1).to(b.getI32Type())};
      }
    };
    PipeState start{{b.i32(0), b.i32(0)}};
    for (RoleOp role : llvm::concat<const RoleOp>(ArrayRef(writer), readers))
      if (failed(walkPipe(*role.getBody(), start, walked, "bytes in a slot", visit)))
        return failure();
    return success();
  }

  /// At each barrier one slot is complete and the one before it has been released, so the writer
  /// may go on to the next while the reader works.
  LogicalResult byAlternating(RoleOp writer, ArrayRef<RoleOp> readers) {
    if (depth < 2 || llvm::range_size(*writer->getBlock()) != 2)
      return pipe.emitOpError("needs two slots or more, and a kernel of two roles, since ")
             << targetOf(pipe).name << " has no mbarriers";
    allocateRings();
    auto visit = [&](tile::Builder &b, Operation *op, PipeState &state) {
      if (isa<CommitOp>(op)) {
        b.make<CommitCopiesOp>();
        b.make<AwaitCopiesOp>(0, b.i32(0), 0);
      }
      if (isa<CommitOp, WaitOp>(op))
        b.make<BarrierOp>(/*global=*/false, /*all_roles=*/true);
      giveSlot(b, op, state.values[0]);
      if (isa<CommitOp, ReleaseOp>(op))
        state.values[0] = after(b(state.values[0]), 1);
    };
    for (RoleOp role : {writer, readers.front()})
      if (failed(walkPipe(*role.getBody(), {{b.i32(0)}}, ops, "", visit)))
        return failure();
    return success();
  }
};

struct LowerPipes : impl::LowerPipesBase<LowerPipes> {
  void runOnOperation() override {
    if (failed(requireTarget(getOperation())))
      return signalPassFailure();
    std::list<Lowering> all;
    WalkResult walk = getOperation().walk([&](Operation *op) -> WalkResult {
      if (auto copy = dyn_cast<AsyncCopyOp>(op); copy && !hasLayout(copy.getOffsets().getType()))
        return op->emitOpError("needs layouts; run tile-assign-layouts first");
      return WalkResult::advance();
    });
    if (walk.wasInterrupted())
      return signalPassFailure();
    getOperation().walk([&](PipeOp pipe) { all.emplace_back(pipe); });
    for (Lowering &each : all)
      if (failed(each.run()))
        return signalPassFailure();
  }
};

} // namespace
} // namespace mla
