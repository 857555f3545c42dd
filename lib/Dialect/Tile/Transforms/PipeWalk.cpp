#include "PipeWalk.h"

using namespace mlir;

namespace mla::tile {
namespace {

struct Walker {
  const DenseSet<Operation *> &ops;
  StringRef counted;
  function_ref<void(Builder &, Operation *, PipeState &)> visit;

  LogicalResult walk(Block &block, PipeState &state) {
    for (Operation *op : llvm::to_vector(llvm::make_pointer_range(block))) {
      state.isReleased &= !isa<BarrierOp>(op);
      if (ops.contains(op)) {
        Builder b(op);
        visit(b, op, state);
      } else if (op->getNumRegions() > 0 &&
                 llvm::any_of(ops, [&](Operation *each) { return op->isAncestor(each); })) {
        auto loop = dyn_cast<scf::ForOp>(op);
        auto branch = dyn_cast<scf::IfOp>(op);
        if (failed(loop ? walk(loop, state)
                   : branch
                       ? walk(branch, state)
                       : op->emitOpError("cannot hold a pipe's ops; only scf.for and scf.if can")))
          return failure();
      }
    }
    return success();
  }

  LogicalResult requireSame(Operation *op, int one, int other) {
    if (one != other)
      return op->emitOpError("leaves ")
             << one << " " << counted << " on one path, and " << other << " on another";
    return success();
  }

  LogicalResult walk(scf::ForOp loop, PipeState &state) {
    size_t count = state.values.size();
    IRRewriter rewriter(loop);
    loop = cast<scf::ForOp>(*loop.replaceWithAdditionalIterOperands(
        rewriter, state.values, /*replaceInitOperandUsesInLoop=*/false));
    state.isReleased |= holds<ReleaseOp>(loop);
    PipeState inside = state;
    inside.values.assign(loop.getRegionIterArgs().end() - count, loop.getRegionIterArgs().end());
    if (failed(walk(*loop.getBody(), inside)))
      return failure();
    Operation *yield = loop.getBody()->getTerminator();
    yield->setOperands(yield->getNumOperands() - count, count, inside.values);
    state.values = loop.getResults().take_back(count);
    return requireSame(loop, state.count, inside.count);
  }

  LogicalResult walk(scf::IfOp branch, PipeState &state) {
    branch = withMoreResults(branch, ValueRange(state.values).getTypes());
    std::array<PipeState, 2> ends{state, state};
    for (auto [region, end] : llvm::zip(branch.getRegions(), ends)) {
      if (failed(walk(region->front(), end)))
        return failure();
      Operation *yield = region->front().getTerminator();
      yield->insertOperands(yield->getNumOperands(), end.values);
    }
    state = {branch.getResults().take_back(state.values.size()), ends[0].count,
             ends[0].isReleased || ends[1].isReleased};
    return requireSame(branch, ends[0].count, ends[1].count);
  }
};

} // namespace

scf::IfOp withMoreResults(scf::IfOp old, TypeRange types) {
  Builder b(old);
  SmallVector<Type> all(old.getResultTypes());
  llvm::append_range(all, types);
  auto branch = b.make<scf::IfOp>(all, old.getCondition());
  for (auto [region, original] : llvm::zip(branch.getRegions(), old.getRegions())) {
    region->takeBody(*original);
    if (region->empty()) {
      b.createBlock(region);
      b.make<scf::YieldOp>();
    }
  }
  old->replaceAllUsesWith(branch.getResults().take_front(old.getNumResults()));
  old.erase();
  return branch;
}

LogicalResult walkPipe(Block &block, PipeState state, const DenseSet<Operation *> &ops,
                       StringRef counted,
                       function_ref<void(Builder &, Operation *, PipeState &)> visit) {
  return Walker{ops, counted, visit}.walk(block, state);
}

Expr unused(Builder &b, Type type) {
  if (!isTile(type) || !LLVM::isCompatibleType(elementOf(type)))
    return b.zero(type);
  return b(b.make<SplatOp>(type, b.make<LLVM::PoisonOp>(elementOf(type))));
}

} // namespace mla::tile
