// Software pipelining: the fetches of a loop become copies into a pipe, some iterations ahead.
//
// A cursor walks the same iterations as the loop. At each step it starts the copies of its
// iteration, and reads the indices that the next one's addresses depend on. If the loop is never
// empty, the cursor walks the enclosing loop too, so that the pipe stays full from one sequence
// into the next. What the enclosing loop itself reads from constant memory is then read an
// iteration ahead. Fetches and index reads touch memory that the launch does not write, so they may
// happen at any time.

#include "LoopSlice.h"
#include "PipeWalk.h"
#include "mla/Passes.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/ControlFlowSinkUtils.h"
#include "mlir/Transforms/LoopInvariantCodeMotionUtils.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_PIPELINELOOPS
#include "mla/Passes.h.inc"

namespace {

constexpr int defaultSlots = 3, maxSlots = 16;

/// The next iteration whose copies are to start.
struct Cursor {
  /// How many iterations follow the one that the loop is at, or the cursor's distance if that is
  /// fewer. Once it is less, the cursor has started them all.
  Expr ahead;
  Expr outer, inner, end;
  Exprs invariants; ///< What the addresses take from the enclosing loop's body.
  Exprs indices;    ///< What they read from memory.
  Exprs alerts;     ///< For how many more iterations each tile.lookahead holds.

  Exprs flatten() const {
    Exprs flat{ahead, outer, inner, end};
    for (const Exprs *group : {&invariants, &indices, &alerts})
      flat.append(*group);
    return flat;
  }

  /// A cursor of the same form, with the values of `flat`.
  Cursor with(ArrayRef<Expr> flat) const {
    Cursor other = *this;
    for (Expr *each : {&other.ahead, &other.outer, &other.inner, &other.end})
      *each = flat.consume_front();
    for (Exprs *group : {&other.invariants, &other.indices, &other.alerts})
      for (Expr &each : *group)
        each = flat.consume_front();
    return other;
  }
};

LogicalResult requireSignedWords(scf::ForOp loop) {
  if (!loop.getInductionVar().getType().isInteger(32) || loop.getUnsignedCmp())
    return loop.emitOpError("must count in signed i32 to be pipelined");
  return success();
}

void yieldLast(scf::ForOp loop, ValueRange values) {
  Operation *yield = loop.getBody()->getTerminator();
  yield->setOperands(yield->getNumOperands() - values.size(), values.size(), values);
}

class Pipeliner {
public:
  Pipeliner(scf::ForOp loop, ArrayRef<FetchGroup> groups, int slots)
      : inner(loop), b(loop), groups(groups), isStaged(this->groups.front().front().getStaged()),
        distance(slots - 1) {}

  LogicalResult run() {
    if (failed(analyze()))
      return failure();
    b.setInsertionPoint(nest());
    Operation *announcement = nest()->getPrevNode();
    while (announcement && isMemoryEffectFree(announcement))
      announcement = announcement->getPrevNode();
    for (FetchGroup &group : groups) {
      auto tiles =
          llvm::map_to_vector(group, [](FetchOp op) -> Type { return op.getType().getTile(); });
      pipes.push_back(b.make<PipeOp>(b.getType<PipeType>(tiles), distance + 1, isStaged));
    }
    Cursor form;
    Exprs all = prologue(form);
    // The first copies should not wait for a leader's atomics, unless those would queue behind
    // them.
    if (isa_and_present<LeaderOp>(announcement) && !targetOf(inner).queuesLoads &&
        llvm::all_of(announcement->getUsers(), [&](Operation *user) {
          return !nest()->getBlock()->findAncestorOpInBlock(*user)->isBeforeInBlock(nest());
        }))
      announcement->moveBefore(nest());

    size_t count = form.flatten().size();
    SmallVector<Value> initial = valuesOf(ArrayRef(all).take_back(count));
    if (outer) {
      outer = carry(outer, valuesOf(all));
      initial.assign(outer.getRegionIterArgs().end() - count, outer.getRegionIterArgs().end());
    }
    inner = carry(inner, initial);
    b.setInsertionPointToStart(inner.getBody());
    Cursor cursor = form.with(b.all(inner.getRegionIterArgs().take_back(count)));
    for (auto [op, alert] : llvm::zip(lookaheads, cursor.alerts))
      op.replaceAllUsesWith(Value(alert > 0));
    yieldLast(inner, valuesOf((isStaged ? iterateStaged(cursor) : iterate(cursor)).flatten()));
    if (outer)
      finishOuter(count);
    inner->removeAttr(slotsAttrName);
    inner->removeAttr("tile.bursts");
    tidy();
    return success();
  }

private:
  scf::ForOp inner, outer;
  tile::Builder b;
  SmallVector<FetchGroup> groups;
  SmallVector<Value> pipes; ///< One for each group.
  bool isStaged, readsVectors = false;
  int distance;
  LoopSlice addressSlice, indexSlice, outerSlice, earlySlice;
  SmallVector<Value> invariants, indices, earlyLoads;
  SmallVector<LookaheadOp> lookaheads;

  scf::ForOp nest() const { return outer ? outer : inner; }

  LogicalResult analyze() {
    if (inner->hasAttr(nonEmptyAttrName))
      outer = dyn_cast<scf::ForOp>(inner->getParentOp());
    if (outer && failed(requireSignedWords(outer)))
      return failure();
    lookaheads = llvm::to_vector(inner.getOps<LookaheadOp>());
    SmallVector<Value> operands;
    for (Operation &op : *inner.getBody())
      if (isa<FetchOp, LookaheadOp>(op))
        llvm::append_range(operands, op.getOperands());
    if (failed(addressSlice.find(inner, operands, /*mustRunAhead=*/true)))
      return failure();
    for (Operation *op : addressSlice.ops)
      if (isa<ReadOp, LoadOp>(op))
        indices.push_back(op->getResult(0));
    readsVectors = llvm::any_of(indices, [](Value each) { return isTile(each.getType()); });
    (void)indexSlice.find(inner, indices);
    if (!outer)
      return success();

    addressSlice.inputs.insert(inner.getStep());
    SmallVector<Value> needed = llvm::to_vector(addressSlice.inputs);
    needed.append({inner.getLowerBound(), inner.getUpperBound()});
    if (failed(outerSlice.find(outer, needed, /*mustRunAhead=*/true)))
      return failure();
    moveLoopInvariantCode(
        outer.getLoopRegions(),
        [&](Value value, Region *) { return outer.isDefinedOutsideOfLoop(value); },
        [&](Operation *op, Region *) {
          return isPure(op) && llvm::is_contained(outerSlice.ops, op);
        },
        [&](Operation *op, Region *) { outer.moveOutOfLoop(op); });
    (void)outerSlice.find(outer, needed);
    for (Value input : addressSlice.inputs)
      if (input.getParentBlock() == outer.getBody())
        invariants.push_back(input);

    // Where loads queue, nothing else can hide the wait for scalars either.
    for (Operation &op : llvm::make_range(outer.begin(), inner->getIterator()))
      if ((isa<LoadOp>(op) || (isa<ReadOp>(op) && targetOf(inner).queuesLoads)) &&
          succeeded(LoopSlice().find(outer, op.getResult(0))))
        earlyLoads.push_back(op.getResult(0));
    return earlySlice.find(outer, earlyLoads);
  }

  /// Takes the first steps. Gives the enclosing loop's early loads, and then the cursor.
  Exprs prologue(Cursor &cursor) {
    auto fill = [&] {
      cursor.ahead = b.i32(distance);
      cursor.outer = outer ? b(outer.getLowerBound()) : b.i32(0);
      // All reads go before the first copy, since they would otherwise queue behind it.
      Exprs all = outer ? loadEarly(cursor.outer) : Exprs{};
      enter(cursor);
      readIndices(cursor);
      cursor.alerts.assign(lookaheads.size(), b.i32(0));
      std::vector<Cursor> steps;
      while (static_cast<int>(steps.size()) < distance) {
        steps.push_back(cursor);
        cursor = ifLive(cursor, [&] { return advance(cursor); });
      }
      awaitEarlyLoads();
      for (Cursor &each : steps) {
        each.alerts = cursor.alerts;
        cursor.alerts = isStaged ? stageAll(each) : step(each, /*advances=*/false).alerts;
      }
      all.append(cursor.flatten());
      return all;
    };
    return unusedUnless(b(nest().getLowerBound()) < b(nest().getUpperBound()), fill, [&] {
      for (Value pipe : pipes)
        for (int i = 0; i < distance; ++i)
          acquire(pipe), b.make<CommitOp>(pipe);
    });
  }

  ValueRange acquire(Value pipe) {
    return b.make<AcquireOp>(cast<PipeType>(pipe.getType()).getBuffers(), pipe).getBuffers();
  }

  /// Where `isLive` is given and false, the copies have no rows.
  void copy(FetchGroup &group, ValueRange buffers, const IRMapping &map, Expr isLive = {}) {
    auto at = [&](Value value) { return value ? map.lookupOrDefault(value) : value; };
    for (auto [fetch, buffer] : llvm::zip(group, buffers)) {
      Expr rows = b(at(fetch.getRows()));
      if (isLive)
        rows = select(isLive, rows ? rows : b.i32(shapeOf(buffer).rows), 0);
      b.make<AsyncCopyOp>(at(fetch.getBase()), at(fetch.getOffsets()), at(fetch.getMask()), rows,
                          fetch.getWidthAttr(), fetch.getAlignment(), buffer);
    }
  }

  Exprs alertsAfter(const Cursor &cursor, const IRMapping &map) {
    Exprs alerts;
    for (auto [op, alert] : llvm::zip(lookaheads, cursor.alerts))
      alerts.push_back(select(b(map.lookupOrDefault(op.getCondition())), distance, alert - 1));
    return alerts;
  }

  /// Starts the cursor's copies into `buffers`.
  Cursor start(const Cursor &cursor, ValueRange buffers, const IRMapping &map, bool advances) {
    // Vector loads and copies may return in one order. Loads that go first can be awaited
    // without awaiting the copies.
    Cursor next = advances && readsVectors ? advance(cursor) : cursor;
    copy(groups.front(), buffers, map);
    if (advances && !readsVectors)
      next = advance(cursor);
    next.alerts = alertsAfter(cursor, map);
    return next;
  }

  Cursor step(const Cursor &cursor, bool advances = true) {
    ValueRange buffers = acquire(pipes.front());
    Cursor after =
        ifLive(cursor, [&] { return start(cursor, buffers, addressesAt(cursor), advances); });
    b.make<CommitOp>(pipes.front());
    return after;
  }

  void receive(FetchGroup &group, Value pipe, Value filled) {
    auto wait = b.make<WaitOp>(cast<PipeType>(pipe.getType()).getBuffers(), pipe, filled);
    for (auto [fetch, buffer] : llvm::zip(group, wait.getBuffers()))
      fetch.replaceAllUsesWith(buffer);
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(inner.getBody()->getTerminator());
    b.make<ReleaseOp>(pipe);
  }

  /// The half of the first fetch's tile that each of two bursts copies; empty for one burst.
  std::optional<Shape> burstShape() {
    auto bursts = inner->getAttrOfType<IntegerAttr>("tile.bursts");
    if (!bursts || bursts.getInt() < 2 ||
        llvm::any_of(groups.front(), [](FetchOp each) { return CopyPlan::of(each).bytes == 0; }))
      return {};
    FetchOp fetch = groups.front().front();
    Shape whole = shapeOf(fetch);
    for (Shape half : {Shape{whole.rows / 2, whole.cols}, Shape{whole.rows, whole.cols / 2}})
      if (half.size() > 0 && half.cols >= SharedLayout::panelColumns(whole, bitsOf(fetch)) &&
          CopyPlan::of(fetch).layout.splitsInRegisters(whole, half))
        return half;
    return {};
  }

  /// A wave stalls while the memory path is full. So half of a tile may wait until the last branch
  /// of the body, by when the path has made room.
  Cursor iterate(const Cursor &cursor) {
    auto branches = llvm::to_vector(inner.getOps<scf::IfOp>());
    receive(groups.front(), pipes.front(), cursor.ahead);
    std::optional<Shape> half = burstShape();
    if (!half || branches.empty())
      return step(cursor);

    SmallVector<Value> buffers = acquire(pipes.front());
    Value slot = buffers.front();
    auto halfAt = [&](int row, int column) {
      auto type = SharedType::get(tileType(*half, elementOf(slot)));
      return Value(b.make<SubviewOp>(type, slot, row, column));
    };
    buffers.front() = halfAt(0, 0);
    IRMapping map = addressesAt(cursor);
    Cursor after = ifLive(cursor, [&] { return start(cursor, buffers, map, /*advances=*/true); });
    b.setInsertionPointAfter(branches.back());
    Value rest = halfAt(shapeOf(slot).rows - half->rows, shapeOf(slot).cols - half->cols);
    // Asking in other words takes fewer instructions than keeping the first answer.
    b.when(cursor.ahead >= distance, [&] { copy(groups.front(), rest, map); });
    expect(&*std::prev(b.getInsertionPoint()), true);
    b.make<CommitOp>(pipes.front());
    return after;
  }

  Exprs stageAll(const Cursor &cursor) {
    IRMapping map = addressesAt(cursor);
    for (auto [group, pipe] : llvm::zip(groups, pipes)) {
      copy(group, acquire(pipe), map);
      b.make<CommitOp>(pipe);
    }
    return alertsAfter(cursor, map);
  }

  /// Each group's registers are refilled where it is used, so the others are always on their way.
  /// Past the last iteration the loads have no rows, but are still issued: waits can count on them.
  /// So are the loads of indices.
  Cursor iterateStaged(const Cursor &cursor) {
    IRMapping map = addressesAt(cursor);
    Expr live = isLive(cursor);
    Cursor next = ifLive(cursor, [&] { return advance(cursor, /*reads=*/!readsVectors); });
    if (readsVectors)
      readIndices(next);
    next.alerts = alertsAfter(cursor, map);
    for (auto [group, pipe] : llvm::zip(groups, pipes)) {
      b.setInsertionPoint(group.front());
      receive(group, pipe, Value());
      copy(group, acquire(pipe), map, live);
      b.make<CommitOp>(pipe);
    }
    return next;
  }

  void finishOuter(size_t cursorSize) {
    if (hasRoomForEarlyLoads() && !targetOf(inner).queuesLoads)
      b.setInsertionPointAfter(inner);
    else
      b.setInsertionPoint(outer.getBody()->getTerminator());
    Expr index = b(outer.getInductionVar()) + b(outer.getStep());
    auto load = [&] {
      Exprs loaded = loadEarly(index);
      awaitEarlyLoads();
      return loaded;
    };
    Exprs next = unusedUnless(index < b(outer.getUpperBound()), load, [] {});
    next.append(b.all(inner.getResults().take_back(cursorSize)));
    yieldLast(outer, valuesOf(next));
    for (auto [early, carried] :
         llvm::zip(earlyLoads, outer.getRegionIterArgs().take_back(next.size())))
      early.replaceAllUsesWith(carried);
  }

  /// Of the loop's own reads of the indices, those that are left serve rare branches.
  void tidy() {
    eraseUnusedOps(b.kernel);
    DominanceInfo dominance;
    DenseSet<Operation *> ofAddresses(addressSlice.ops.begin(), addressSlice.ops.end());
    // Vectors are read again for each layout, and a wait for those would drain the pipe.
    inner.walk([&](LoadOp load) {
      if (LoopSlice slice; readsVectors && succeeded(slice.find(inner, load.getResult()))) {
        ofAddresses.insert_range(slice.ops);
        // A later stage's are under its own branch, and so in no slice.
        if (isStaged && isMemoryEffectFree(load))
          ofAddresses.insert(load);
      }
    });
    inner.walk<WalkOrder::PreOrder>([&](scf::IfOp branch) {
      controlFlowSink(
          branch->getRegions(), dominance,
          [&](Operation *op, Region *) {
            return ofAddresses.contains(op) ||
                   (readsVectors && isPure(op) && op->getNumResults() == 1 &&
                    isa<IntegerType>(elementOf(op->getResult(0).getType())));
          },
          [](Operation *op, Region *region) {
            op->moveBefore(&region->front(), region->front().begin());
          });
    });
  }

  Exprs unusedUnless(Expr condition, function_ref<Exprs()> compute,
                     function_ref<void()> otherwise) {
    Exprs computed;
    return b.branch(
        condition, [&] { return computed = compute(); },
        [&] {
          otherwise();
          return llvm::map_to_vector(computed,
                                     [&](Expr each) { return unused(b, each.getType()); });
        });
  }

  /// Whether they fit beside the inner loop's results in half of a lane's registers.
  bool hasRoomForEarlyLoads() {
    int bits = 0;
    for (Value value :
         llvm::concat<Value>(earlyLoads, llvm::to_vector_of<Value>(inner.getResults())))
      if (isTile(value.getType()))
        bits += layoutOf(value).registers() * bitsOf(value);
    const TargetInfo &target = targetOf(inner);
    int threads = threadsOf(inner).count() * launchValue(b.kernel, "per_unit", 1);
    return bits / 32 <= std::min(target.registersPerUnit / threads, target.registersPerLane) / 2;
  }

  /// Left to their first use, the wait would be for whatever has been started by then, too.
  void awaitEarlyLoads() {
    if (targetOf(inner).queuesLoads &&
        llvm::any_of(earlyLoads, [](Value each) { return isTile(each.getType()); }))
      b.make<AwaitCopiesOp>(0, b.i32(0), 0);
  }

  /// What the enclosing loop reads from constant memory in iteration `index`.
  Exprs loadEarly(Expr index) {
    IRMapping map;
    map.map(outer.getInductionVar(), static_cast<Value>(index));
    // Scalars that are all asked for before the first is used take one trip to memory.
    for (Value early : earlyLoads)
      if (LoopSlice own; !isTile(early.getType()) && succeeded(own.find(outer, early)))
        own.clone(b, map);
    earlySlice.clone(b, map);
    return lookUp(map, earlyLoads);
  }

  /// Adds carried values, which for now pass through unchanged.
  scf::ForOp carry(scf::ForOp loop, ValueRange initial) {
    Value *index = llvm::find(invariants, loop.getInductionVar());
    IRRewriter rewriter(loop);
    auto longer = cast<scf::ForOp>(*loop.replaceWithAdditionalIterOperands(
        rewriter, initial, /*replaceInitOperandUsesInLoop=*/false));
    if (index != invariants.end())
      *index = longer.getInductionVar();
    return longer;
  }

  Exprs lookUp(const IRMapping &map, ArrayRef<Value> values) {
    return llvm::map_to_vector(values, [&](Value value) { return b(map.lookupOrDefault(value)); });
  }

  /// Puts the cursor at the start of an iteration of the enclosing loop.
  void enter(Cursor &cursor) {
    IRMapping map;
    if (outer)
      map.map(outer.getInductionVar(), static_cast<Value>(cursor.outer));
    outerSlice.clone(b, map);
    cursor.inner = b(map.lookupOrDefault(inner.getLowerBound()));
    cursor.end = b(map.lookupOrDefault(inner.getUpperBound()));
    cursor.invariants = lookUp(map, invariants);
  }

  IRMapping mappingAt(const Cursor &cursor) {
    IRMapping map;
    map.map(inner.getInductionVar(), static_cast<Value>(cursor.inner));
    map.map(invariants, valuesOf(cursor.invariants));
    return map;
  }

  void readIndices(Cursor &cursor) {
    IRMapping map = mappingAt(cursor);
    indexSlice.clone(b, map);
    cursor.indices = lookUp(map, indices);
  }

  /// Computes the fetches' operands at the cursor.
  IRMapping addressesAt(const Cursor &cursor) {
    IRMapping map = mappingAt(cursor);
    map.map(indices, valuesOf(cursor.indices));
    addressSlice.clone(b, map);
    return map;
  }

  /// Tells which way a branch usually goes, so that what the other needs
  /// does not take the registers of what every iteration does.
  void expect(Operation *branch, bool condition) {
    branch->setAttr("tile.expect", b.getBoolAttr(condition));
  }

  Expr isLive(const Cursor &cursor) const { return equal(cursor.ahead, distance); }

  /// Every step takes one from `ahead`, and finding a further iteration adds one.
  Cursor ifLive(const Cursor &cursor, function_ref<Cursor()> change) {
    Cursor next = cursor.with(b.branch(
        isLive(cursor), [&] { return change().flatten(); }, [&] { return cursor.flatten(); }));
    expect(next.ahead.getDefiningOp(), true);
    next.ahead = next.ahead - 1;
    return next;
  }

  /// Past the last iteration the cursor rests on that one, so that its reads stay in bounds.
  Cursor advance(const Cursor &cursor, bool reads = true) {
    Cursor next = cursor;
    next.ahead = b.i32(distance + 1);
    next.inner = cursor.inner + b(mappingAt(cursor).lookupOrDefault(inner.getStep()));
    auto leave = [&] {
      Cursor entered = next;
      if (!outer)
        return cursor.flatten();
      entered.outer = cursor.outer + b(outer.getStep());
      return b.branch(
          entered.outer < b(outer.getUpperBound()),
          [&] {
            enter(entered);
            return entered.flatten();
          },
          [&] { return cursor.flatten(); });
    };
    next = cursor.with(b.branch(next.inner >= cursor.end, leave, [&] { return next.flatten(); }));
    expect(next.ahead.getDefiningOp(), false);
    if (reads)
      readIndices(next);
    return next;
  }
};

LogicalResult pipeline(scf::ForOp loop) {
  FetchGroup fetches = llvm::to_vector(loop.getOps<FetchOp>());
  bool isStaged = fetches.front().getStaged();
  auto given = loop->getAttrOfType<IntegerAttr>(slotsAttrName);
  int64_t slots = given ? given.getInt() : isStaged ? 2 : defaultSlots;
  if (slots < 2 || slots > maxSlots)
    return loop.emitOpError("expected 2 to ") << maxSlots << " slots, but got " << slots;
  if (failed(requireSignedWords(loop)))
    return failure();
  for (FetchOp fetch : fetches) {
    if (!llvm::all_of(accessesOf(fetch), llvm::IsaPred<LocalLoadOp, AsyncMmaOp>))
      return fetch.emitOpError("can only be read, by loads and products");
    if (!hasLayout(fetch.getOffsets().getType()))
      return fetch.emitOpError("needs layouts; run tile-assign-layouts first");
    if (fetch.getStaged() != isStaged || fetch.getSlots())
      return fetch.emitOpError("has no role, so it must be staged like the loop's other fetches, "
                               "and have no slots of its own");
  }
  if (!isStaged)
    return Pipeliner(loop, {fetches}, slots).run();
  FailureOr<SmallVector<FetchGroup>> groups = unrollForRegisters(loop, slots - 1);
  return failed(groups) ? failure() : Pipeliner(loop, *groups, 2).run();
}

struct PipelineLoops : impl::PipelineLoopsBase<PipelineLoops> {
  void runOnOperation() override {
    if (failed(requireTarget(getOperation())))
      return signalPassFailure();
    eraseUnusedOps(getOperation());
    while (true) {
      FetchOp fetch;
      getOperation().walk([&](FetchOp each) { fetch = fetch ? fetch : each; });
      if (!fetch)
        return;
      auto loop = dyn_cast<scf::ForOp>(fetch->getParentOp());
      if (!loop)
        fetch.emitOpError("must stand directly in an scf.for");
      if (!loop || failed(pipeline(loop)))
        return signalPassFailure();
    }
  }
};

} // namespace
} // namespace mla
