#include "LoopSlice.h"
#include "mlir/Analysis/SliceAnalysis.h"

using namespace mlir;

namespace mla::tile {

LogicalResult LoopSlice::find(scf::ForOp loop, ValueRange values, bool mustRunAhead) {
  BackwardSliceOptions options([&](Operation *op) { return op->getBlock() == loop.getBody(); });
  options.inclusive = options.omitBlockArguments = true;
  SetVector<Operation *> members;
  for (Value value : values)
    if (Operation *op = value.getDefiningOp())
      (void)getBackwardSlice(op, &members, options);
  *this = {};
  SmallVector<Value> used(values);
  for (Operation &op : *loop.getBody())
    if (members.contains(&op)) {
      ops.push_back(&op);
      llvm::append_range(used, op.getOperands());
    }
  for (Value value : used)
    if (Operation *op = value.getDefiningOp(); value.getParentBlock() != loop.getBody())
      inputs.insert(value);
    else if (op ? op->getNumRegions() > 0 || !isMemoryEffectFree(op)
                : value != loop.getInductionVar())
      return !mustRunAhead ? failure()
                           : emitError(value.getLoc(),
                                       "a fetch cannot run ahead of this value: its address must "
                                       "follow from loop indices and constant memory alone");
  return success();
}

void LoopSlice::clone(OpBuilder &b, IRMapping &map) const {
  for (Operation *op : ops)
    if (!map.contains(op->getResult(0)))
      b.clone(*op, map);
}

FailureOr<SmallVector<FetchGroup>> unrollForRegisters(scf::ForOp loop, int stages) {
  SmallVector<FetchGroup> groups{llvm::to_vector(loop.getOps<FetchOp>())};
  SmallVector<Value> early;
  for (Operation &op : *loop.getBody())
    if (isa<FetchOp, LookaheadOp>(op))
      early.push_back(op.getResult(0));
  LoopSlice slice;
  if (failed(slice.find(loop, early, /*mustRunAhead=*/true)))
    return failure();

  Builder b(loop);
  Expr step = b(loop.getStep()), first = b(loop.getInductionVar());
  loop.setStep(step * stages);
  SmallVector<Operation *> body(llvm::make_pointer_range(loop.getBody()->without_terminator()));
  Operation *yield = loop.getBody()->getTerminator();
  Exprs carried = b.all(yield->getOperands());
  b.setInsertionPoint(yield);
  for (int stage = 1; stage < stages; ++stage) {
    Expr index = first + step * stage, isInside = index < b(loop.getUpperBound());
    IRMapping map;
    map.map(loop.getInductionVar(), Value(select(isInside, index, first)));
    slice.clone(b, map);
    FetchGroup &group = groups.emplace_back();
    for (FetchOp original : groups.front()) {
      auto fetch = cast<FetchOp>(map.lookup(original.getOperation()));
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPoint(fetch);
      Expr rows = fetch.getRows() ? b(fetch.getRows()) : b.i32(shapeOf(fetch).rows);
      fetch.getRowsMutable().assign(select(isInside, rows, 0));
      group.push_back(fetch);
    }
    map.map(loop.getRegionIterArgs(), valuesOf(carried));
    auto run = [&] {
      for (Operation *op : body)
        if (!map.contains(op))
          b.clone(*op, map);
      return llvm::map_to_vector(yield->getOperands(),
                                 [&](Value each) { return b(map.lookupOrDefault(each)); });
    };
    carried = b.branch(isInside, run, [&] { return carried; });
  }
  yield->setOperands(valuesOf(carried));
  return groups;
}

} // namespace mla::tile
