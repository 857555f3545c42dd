#include "Pipeliner.h"
#include "mlir/IR/Iterators.h"

using namespace mlir;

namespace mla::tile {
namespace {

void yieldLast(scf::ForOp loop, ValueRange values) {
  Operation *yield = loop.getBody()->getTerminator();
  yield->setOperands(yield->getNumOperands() - values.size(), values.size(), values);
}

} // namespace

int Ring::stagedRun() const {
  FetchOp op = fetch;
  int bytes =
      targetOf(op).loadsUnaligned ? vectorBytes : std::min<int>(op.getAlignment(), vectorBytes);
  int width = op.getWidth().value_or(shapeOf(op).cols);
  return plan.layout.run(powers(1, shapeOf(op).cols),
                         std::min(8 * bytes / bitsOf(op.getType()), width & -width));
}

RankedTensorType Ring::stagedType() const {
  FetchOp op = fetch;
  int bits = bitsOf(op.getType());
  bool fillsWords = stagedRun() * bits >= 32;
  Type element = IntegerType::get(op.getContext(), fillsWords ? bits : std::max(bits, 32));
  return withLayout(tileType(shapeOf(op), element), plan.layout);
}

Exprs Cursor::flatten() const {
  Exprs flat{ahead, outer, inner, end};
  for (const Exprs *group : {&invariants, &indices, &staged})
    flat.append(*group);
  return flat;
}

Cursor Cursor::with(ArrayRef<Expr> flat) const {
  Cursor other{flat[0], flat[1], flat[2], flat[3], {}, {}, {}};
  flat = flat.drop_front(4);
  other.invariants = Exprs(flat.take_front(invariants.size()));
  flat = flat.drop_front(invariants.size());
  other.indices = Exprs(flat.take_front(indices.size()));
  other.staged = Exprs(flat.drop_front(indices.size()).take_front(staged.size()));
  return other;
}

LogicalResult Pipeliner::run() {
  b.setInsertionPointToStart(&b.kernel.front());
  if (failed(analyze()) || failed(allocate()))
    return failure();
  b.setInsertionPoint(nest());
  Operation *beforePrologue = nest()->getPrevNode();
  Cursor form;
  size_t carriedCount = 0;
  Exprs all = zerosUnless(b(nest().getLowerBound()) < b(nest().getUpperBound()), [&] {
    form.ahead = b.i32(distance);
    form.outer = outer ? b(outer.getLowerBound()) : b.i32(0);
    // All reads go before the first fetch, since they would otherwise queue behind it.
    Exprs early = outer ? loadEarly(form.outer) : Exprs{};
    enter(form);
    readIndices(form);
    for (Ring &ring : rings)
      if (ring.isStaged())
        form.staged.push_back(zeroOf(ring.stagedType()));
    auto [carried, pending] = fill(form);
    carriedCount = carried.size();
    return llvm::to_vector_of<Expr>(llvm::concat<Expr>(form.flatten(), carried, early, pending));
  });
  runFirst(beforePrologue, nest());
  size_t cursorCount = form.flatten().size(), stateCount = cursorCount + carriedCount;
  ArrayRef<Expr> early = ArrayRef(all).slice(stateCount, earlyLoads.size());
  settle(ArrayRef(all).drop_front(stateCount + early.size()));

  SmallVector<Value> initial = valuesOf(ArrayRef(all).take_front(stateCount));
  if (outer) {
    outer = carry(outer, llvm::to_vector(llvm::concat<Value>(valuesOf(early), initial)));
    initial.assign(outer.getRegionIterArgs().end() - stateCount, outer.getRegionIterArgs().end());
  }
  inner = carry(inner, initial);
  Exprs state = b.all(inner.getRegionIterArgs().take_back(stateCount));
  b.setInsertionPointToStart(inner.getBody());
  yieldLast(inner, valuesOf(iterate(form.with(state), ArrayRef(state).drop_front(cursorCount))));
  for (Ring &ring : rings) {
    ring.fetch.replaceAllUsesWith(ring.buffer);
    ring.fetch.erase();
  }

  if (outer) {
    if (hasRoomForEarlyLoads() && !targetOf(inner).queuesLoads)
      b.setInsertionPointAfter(inner);
    else
      b.setInsertionPoint(outer.getBody()->getTerminator());
    Expr index = b(outer.getInductionVar()) + b(outer.getStep());
    Exprs next = zerosUnless(index < b(outer.getUpperBound()), [&] {
      Exprs loaded = loadEarly(index);
      awaitEarlyLoads();
      return loaded;
    });
    next.append(b.all(inner.getResults().take_back(stateCount)));
    yieldLast(outer, valuesOf(next));
    for (auto [load, carried] :
         llvm::zip(earlyLoads, outer.getRegionIterArgs().take_back(next.size())))
      load.replaceAllUsesWith(carried);
  }
  inner->removeAttr(slotsAttrName);
  inner->removeAttr(nonEmptyAttrName);
  b.kernel.walk<WalkOrder::PostOrder, ReverseIterator>([](Operation *op) {
    if (isOpTriviallyDead(op))
      op->erase();
  });
  return success();
}

LogicalResult Pipeliner::analyze() {
  if (inner->hasAttr(nonEmptyAttrName))
    outer = dyn_cast<scf::ForOp>(inner->getParentOp());
  for (scf::ForOp loop : {inner, outer})
    if (loop && !loop.getInductionVar().getType().isInteger(32))
      return loop.emitOpError("must count in i32 to hold a ring");

  SmallVector<Value> operands;
  for (FetchOp fetch : inner.getOps<FetchOp>()) {
    if (!hasLayout(fetch.getOffsets().getType()))
      return fetch.emitOpError("needs layouts; run tile-assign-layouts first");
    if (!llvm::all_of(fetch->getUsers(), [&](Operation *user) {
          auto product = dyn_cast<GroupMmaOp>(user);
          return product ? product.getA() != fetch : isa<LocalLoadOp>(user);
        }))
      return fetch.emitOpError("can only be used by tile.local_load, or as a product's b");
    rings.push_back({fetch, CopyPlan::of(fetch), {}});
    if (fetch.getStaged() != rings.front().fetch.getStaged())
      return fetch.emitOpError("must be staged if, and only if, the loop's other fetches are");
    llvm::append_range(operands, fetch->getOperands());
  }
  FailureOr<Slice> addresses = Slice::of(inner, operands);
  if (failed(addresses))
    return failure();
  addressSlice = *addresses;
  for (Operation *op : addressSlice.ops)
    if (isa<ReadOp, LoadOp>(op))
      indices.push_back(op->getResult(0));
  indexSlice = *Slice::of(inner, indices);
  if (!outer)
    return success();

  addressSlice.inputs.insert(inner.getStep());
  for (Value input : addressSlice.inputs)
    if (input.getParentBlock() == outer.getBody() && !hoist(input, outer))
      invariants.push_back(input);
  SmallVector<Value> needed(invariants);
  needed.append({inner.getLowerBound(), inner.getUpperBound()});
  FailureOr<Slice> bounds = Slice::of(outer, needed);
  if (failed(bounds))
    return failure();
  outerSlice = *bounds;

  for (LoadOp load : outer.getOps<LoadOp>())
    if (load.getConstant() && load->isBeforeInBlock(inner) &&
        succeeded(Slice::of(outer, {load}, /*mustRunAhead=*/false)))
      earlyLoads.push_back(load);
  // Where loads queue, nothing else can hide the wait for these.
  if (targetOf(inner).queuesLoads)
    for (ReadOp read : outer.getOps<ReadOp>())
      if (read->isBeforeInBlock(inner) &&
          succeeded(Slice::of(outer, {read}, /*mustRunAhead=*/false)))
        earlyLoads.push_back(read);
  earlySlice = *Slice::of(outer, earlyLoads);
  return success();
}

Expr Pipeliner::zeroOf(Type type) {
  if (isa<LLVM::LLVMPointerType>(type))
    return b.value<LLVM::ZeroOp>(type);
  Expr zero = b.constant(elementOf(type), 0);
  return isTile(type) ? b.value<SplatOp>(type, zero) : zero;
}

Exprs Pipeliner::zerosUnless(Expr condition, function_ref<Exprs()> compute) {
  Exprs computed;
  return b.branch(
      condition, [&] { return computed = compute(); },
      [&] {
        return llvm::map_to_vector(computed, [&](Expr each) { return zeroOf(each.getType()); });
      });
}

bool Pipeliner::hasRoomForEarlyLoads() {
  int bits = 0;
  for (Value value : llvm::concat<Value>(earlyLoads, llvm::to_vector_of<Value>(inner.getResults())))
    if (isTile(value.getType()))
      bits += layoutOf(value).registers() * bitsOf(value);
  const TargetInfo &target = targetOf(inner);
  int threads = threadsOf(inner).count() * launchValue(b.kernel, "per_unit", 1);
  return bits / 32 <= std::min(target.registersPerUnit / threads, target.registersPerLane) / 2;
}

void Pipeliner::awaitEarlyLoads() {
  if (targetOf(inner).queuesLoads &&
      llvm::any_of(earlyLoads, [](Value each) { return isTile(each.getType()); }))
    b.make<WaitOp>(0, b.i32(0), 0);
}

Exprs Pipeliner::loadEarly(Expr index) {
  IRMapping map;
  map.map(outer.getInductionVar(), static_cast<Value>(index));
  earlySlice.clone(b, map);
  return lookUp(map, earlyLoads);
}

scf::ForOp Pipeliner::carry(scf::ForOp loop, ValueRange initial) {
  Value index = loop.getInductionVar();
  SmallVector<size_t> positions;
  for (auto [position, invariant] : llvm::enumerate(invariants))
    if (invariant == index)
      positions.push_back(position);
  IRRewriter rewriter(loop);
  auto longer = cast<scf::ForOp>(*loop.replaceWithAdditionalIterOperands(
      rewriter, initial, /*replaceInitOperandUsesInLoop=*/false));
  for (size_t position : positions)
    invariants[position] = longer.getInductionVar();
  return longer;
}

Exprs Pipeliner::lookUp(const IRMapping &map, ArrayRef<Value> values) {
  return llvm::map_to_vector(values, [&](Value value) { return b(map.lookupOrDefault(value)); });
}

void Pipeliner::enter(Cursor &cursor) {
  IRMapping map;
  if (outer)
    map.map(outer.getInductionVar(), static_cast<Value>(cursor.outer));
  outerSlice.clone(b, map);
  cursor.inner = b(map.lookupOrDefault(inner.getLowerBound()));
  cursor.end = b(map.lookupOrDefault(inner.getUpperBound()));
  cursor.invariants = lookUp(map, invariants);
}

IRMapping Pipeliner::mappingAt(const Cursor &cursor) {
  IRMapping map;
  map.map(inner.getInductionVar(), static_cast<Value>(cursor.inner));
  map.map(invariants, valuesOf(cursor.invariants));
  return map;
}

void Pipeliner::readIndices(Cursor &cursor) {
  IRMapping map = mappingAt(cursor);
  indexSlice.clone(b, map);
  cursor.indices = lookUp(map, indices);
}

Cursor Pipeliner::ifLive(const Cursor &cursor, function_ref<Cursor()> change) {
  Cursor next = cursor.with(b.branch(
      isLive(cursor), [&] { return change().flatten(); }, [&] { return cursor.flatten(); }));
  next.ahead = next.ahead - 1;
  return next;
}

Cursor Pipeliner::advance(const Cursor &cursor) {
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
  readIndices(next);
  return next;
}

IRMapping Pipeliner::addressesAt(const Cursor &cursor) {
  IRMapping map = mappingAt(cursor);
  map.map(indices, valuesOf(cursor.indices));
  addressSlice.clone(b, map);
  return map;
}

Expr Pipeliner::stage(const Ring &ring, const IRMapping &addresses, Value rows) {
  FetchOp fetch = ring.fetch;
  auto at = [&](Value value) { return value ? addresses.lookupOrDefault(value) : value; };
  RankedTensorType type = ring.stagedType();
  Expr tile =
      b.value<LoadOp>(type.clone(b.getIntegerType(bitsOf(fetch.getType()))), at(fetch.getBase()),
                      at(fetch.getOffsets()), at(fetch.getMask()),
                      rows ? rows : at(fetch.getRows()), fetch.getWidthAttr(), fetch.getAlignment(),
                      /*constant=*/true, /*early=*/false, /*near=*/true);
  return tile.to(type.getElementType());
}

void Pipeliner::unstage(const Ring &ring, Expr staged, Value slot) {
  Type element = elementOf(ring.buffer);
  b.make<LocalStoreOp>(staged.to(b.getIntegerType(bitsOf(element))).bitcast(element), ring.buffer,
                       slot);
}

} // namespace mla::tile
