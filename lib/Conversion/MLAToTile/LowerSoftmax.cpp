// The mask, the online softmax and its end.
//
// The running maximum is only a reference: any value does, if the weights stay in range. So it is
// set a little below the true maximum, which uses the top of the weights' range, and moves only
// when a score would leave that range. Most tiles then need no rescaling and no maximum of a row.

#include "mla/Dialect/MLA/DecodePlan.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERSOFTMAX
#include "mla/Passes.h.inc"

namespace {

/// In units of log 2: where the largest weight is put, and how large one may get.
struct Range {
  double start, limit;
};

Range rangeOf(ElementType weights) {
  if (weights == ElementType::F16)
    return {8, 15};
  if (weights == ElementType::BF16)
    return {0, 8};
  return {6, weights == ElementType::FP8 ? 8.5 : 7.5};
}

Exprs lower(tile::Builder &b, const DecodePlan &plan, MaskOp op) {
  int tokens = plan.schedule.tokens;
  bool isCausal = plan.batch.getQueries() > 1 && !op.getBidirectional();
  Expr scores = b(op.getScores()), queries = b(op.getQueries());
  Expr seenByAll = b(op.getLength()) - b(op.getTile()) * tokens;
  if (isCausal)
    seenByAll = seenByAll - (queries - 1);
  if (op.getSlots()) {
    Expr slot = b(op.getSlots()).reshape({1, tokens});
    Expr isCached = (slot >= 0) & (slot / plan.cache.getPageSize() < b.sizeParam("kv.pages"));
    scores = select(isCached, scores, -infinity);
  }
  auto mask = [&] {
    Expr seen = seenByAll;
    if (isCausal)
      seen = seen + plan.rowsOf(b.iota({plan.schedule.rows, 1}), queries).query;
    return Exprs{select(b.iota({1, tokens}) < seen, scores, -infinity)};
  };
  return b.branch(seenByAll < tokens, mask, [&] { return Exprs{scores}; });
}

/// Each wave's own answer, as a tile of 0 or 1 with one element for each wave.
Expr votesOf(Expr answer) {
  Threads threads = threadsOf(answer.builder().kernel);
  int waves = 1 << threads.waveBits;
  return answer.toF32()
      .broadcast({1, waves})
      .pin({{}, Bases(threads.laneBits, 0), powers(1, waves)});
}

/// Every wave reads the votes into its lanes.
Expr anyOf(Expr votes) {
  tile::Builder &b = votes.builder();
  Threads threads = threadsOf(b.kernel);
  Layout layout = Layout::deal(powers(1, votes.shape().cols), 1, threads);
  return b.value<AnyAboveOp>(b.getI1Type(), votes.pin(layout), b.filled({1, 1}, 0));
}

Exprs lower(tile::Builder &b, const DecodePlan &plan, SoftmaxStepOp op) {
  Range range = rangeOf(plan.arithmetic.values);
  Expr scores = b(op.getScores());
  Exprs state{b(op.getMax()), b(op.getSum()), b(op.getAcc())};
  auto rescale = [&] {
    Expr largest = scores.reduce(Combiner::Max, state[0].shape());
    Expr reference = max(state[0], largest - range.start), factor = exp2(state[0] - reference);
    return Exprs{reference, state[1] * factor, state[2] * factor};
  };
  auto weigh = [&](const Exprs &from) {
    Expr weights = exp2(scores - from[0]);
    Expr rounded = weights.to(elementOf(op.getWeights()));
    // Ties and NaN would take most of the instructions. A NaN still reaches the result by the sum.
    if (auto narrowing = rounded.getDefiningOp<arith::TruncFOp>();
        narrowing && elementOf(rounded).isBF16() && !plan.target->roundsToBf16) {
      narrowing.setRoundingmode(arith::RoundingMode::to_nearest_away);
      narrowing.setFastmath(arith::FastMathFlags::nnan);
    }
    // A group's operands leave shared memory no room for a buffer in each branch.
    if (!plan.schedule.groupProducts)
      rounded = rounded.pin(plan.valueProduct().layouts()[0]);
    return Exprs{rounded, from[0], from[1], from[2], weights};
  };
  auto addUp = [&](Exprs next) {
    Expr weights = next.pop_back_val();
    if (plan.schedule.hasLead())
      weights = weights.reorder(plan.softmaxLayout().registersFirst(plan.schedule.tokens));
    next[2] = next[2] + weights.reduce(Combiner::Add, next[2].shape());
    return next;
  };
  Expr outgrown =
      b.value<AnyAboveOp>(b.getI1Type(), scores - state[0], b.filled({1, 1}, range.limit));
  if (!plan.schedule.splitSoftmax)
    return addUp(weigh(b.branch(outgrown, rescale, [&] { return state; })));

  // Waves that split a row must agree on its reference. They expect it to hold, and pass their
  // votes along with their weights, under one barrier. If it did not hold, they start again.
  Expr votes = votesOf(outgrown);
  Exprs expected = weigh(state);
  return addUp(b.branch(anyOf(votes), [&] { return weigh(rescale()); }, [&] { return expected; }));
}

Exprs lower(tile::Builder &b, const DecodePlan &, FinalizeOp op) {
  Expr reference = b(op.getMax());
  Expr sum = b(op.getSum()).reduce(Combiner::Add, reference.shape());
  Expr factor = select(equal(sum, 0), 0, divideFast(b(op.getScale()), sum));
  return {b(op.getAcc()) * factor, (reference + log2(sum)) * (1 / log2e)};
}

struct LowerSoftmax : impl::LowerSoftmaxBase<LowerSoftmax> {
  void runOnOperation() override {
    auto each = [](tile::Builder &b, const DecodePlan &plan, auto op) {
      return lower(b, plan, op);
    };
    if (failed(lowerEach<MaskOp, SoftmaxStepOp, FinalizeOp>(getOperation(), each)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
