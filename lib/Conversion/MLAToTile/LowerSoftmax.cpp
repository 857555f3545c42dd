// The mask, the online softmax and its end.
//
// The running maximum is only a reference: any value does, if the weights stay in range. So it is
// set a little below the true maximum, which uses the top of the weights' range, and moves only
// when a score would leave that range. Most tiles then need no rescaling and no maximum of a row.
//
// If the softmax has a role of its own, that hands over the weights, with a factor for the
// accumulator.

#include "Rounding.h"
#include "mla/Dialect/MLA/Decode.h"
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

Range rangeOf(const Decode &decode) {
  // Values that were widened with a small factor need large weights.
  double start = -decode.valueExponent * 2. / 3;
  if (decode.valueType == ElementType::BF16)
    return {start, start + 16};
  if (decode.valueType == ElementType::F16)
    return {13, 15.5};
  // The fnuz kind reaches one binade lower, and ends at 240.
  return decode.valueType == ElementType::FP8 ? Range{6, 8.5} : Range{5, 7.9};
}

Exprs lower(tile::Builder &b, const Decode &decode, MaskOp op) {
  int tokens = decode.schedule.tokens;
  Queries queries{b(op.getFirstQuery()), b(op.getQueries()), b(op.getLength())};
  Expr scores = b(op.getScores()), first = b(op.getTile()) * tokens, end = b(op.getLimit()),
       startsEarly;
  for (MaskInterface mask : decode.masks()) {
    Span span = mask.seenByAll(queries);
    if (span.begin)
      startsEarly = either(startsEarly, first < decode.tokensBefore(span.begin));
    if (span.end)
      end = min(end, decode.tokensBefore(span.end));
  }
  auto hide = [&] {
    Expr isSeen = b.iota({1, tokens}) < b(op.getLimit()) - first;
    for (MaskInterface mask : decode.masks())
      isSeen = isSeen & mask.sees(queries, decode.scoreIndex(queries, b(op.getTile())));
    return Exprs{select(isSeen, scores, -infinity)};
  };
  return b.branch(either(startsEarly, end - first < tokens), hide, [&] { return Exprs{scores}; });
}

/// Each wave's own answer, as a tile of 0 or 1 with one element for each wave.
Expr votesOf(Expr answer) {
  Threads threads = answer.builder().threads();
  int waves = 1 << threads.waveBits;
  return answer.toF32()
      .broadcast({1, waves})
      .pin({{}, Bases(threads.laneBits, 0), powers(1, waves)});
}

/// Every wave reads the votes into its lanes. Any flag, with its sign bit, counts as a vote.
Expr anyOf(Expr votes, Expr flags) {
  tile::Builder &b = votes.builder();
  votes = votes.pin(Layout::deal(powers(1, votes.shape().cols), 1, b.threads()));
  if (!flags)
    return b.anyAbove(votes, 0);
  return b.value<AnyAboveOp>(b.getI1Type(), votes, flags.bitcast(b.getF32Type()).broadcast({1, 1}));
}

/// A bit of an f32's exponent for each mask.
int flagOf(size_t mask) { return 1 << (f32MantissaBits + mask); }

/// Which masks apply, as one scalar, since conditions are dear to keep. Null if there are none.
Expr flagsOf(tile::Builder &b, MutableArrayRef<scf::IfOp> masks) {
  Expr flags;
  for (auto [i, mask] : llvm::enumerate(masks)) {
    Expr own = select(b(mask.getCondition()), b.i32(INT32_MIN | flagOf(i)), 0);
    flags = flags ? flags | own : own;
  }
  return flags ? flags.broadcast({1, 1}).total(Combiner::Max) : flags;
}

/// The branches that mask the scores of a few tiles and hand the others' on, in their order.
SmallVector<scf::IfOp> masksOf(Value scores) {
  SmallVector<scf::IfOp> masks;
  while (auto branch = scores.getDefiningOp<scf::IfOp>()) {
    if (constexpr size_t most = 2; masks.size() == most || branch.getNumResults() != 1 ||
                                   !llvm::hasSingleElement(*branch.elseBlock()))
      break;
    masks.insert(masks.begin(), branch);
    scores = branch.elseYield().getOperand(0);
  }
  return masks;
}

/// Gives each row of a column to one thread.
Expr shareOut(Expr column) {
  return column.pin(Layout::deal(powers(1, column.shape().rows), 1, column.builder().threads()));
}

/// Combines each row. Where a thread has many rows, the threads share them out on the way.
Expr reduceRows(const Decode &decode, Expr tile, Combiner combiner) {
  Shape byWave{tile.shape().rows, decode.schedule.softmaxWaves()};
  if (decode.schedule.transposed) {
    Layout layout = Layout::deal(powers(byWave.cols, byWave.size()), 1, tile.builder().threads());
    layout.reg = join(powers(1, byWave.cols), layout.reg);
    tile = tile.reduce(combiner, byWave).pin(layout);
  }
  return tile.reduce(combiner, {byWave.rows, 1});
}

/// A buffer for a column that a loop carries, with its first value; null if no loop does.
Value bufferFor(Expr carried) {
  auto loop = dyn_cast<scf::ForOp>(carried.getParentBlock()->getParentOp());
  if (!loop || !isa<BlockArgument>(carried))
    return {};
  tile::Builder &b = carried.builder();
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPoint(loop);
  return b.stash(shareOut(b(loop.getTiedLoopInit(cast<BlockArgument>(carried))->get())));
}

Exprs lower(tile::Builder &b, const Decode &decode, SoftmaxStepOp op) {
  const Schedule &schedule = decode.schedule;
  Range range = rangeOf(decode);
  Layout layout = decode.softmaxLayout();
  Shape column{schedule.rows, 1};
  if (shapeOf(op.getScores()) != decode.scoreShape() || shapeOf(op.getSum()) != decode.sumShape())
    return {};
  b.role = decode.scoreRole();
  auto inThread = [&](Expr tile, Combiner combiner) {
    return tile.reorder(layout.registersFirst(schedule.tokens)).reduce(combiner, decode.sumShape());
  };

  // Where waves issue slowly, a split softmax masks only when it starts again. On the usual path
  // the scale and the reference then meet in one instruction.
  SmallVector<scf::IfOp> masks;
  if (schedule.splitSoftmax && decode.target->speeds.issueCycles >= simdsPerUnit)
    masks = masksOf(op.getScores());
  if (!masks.empty())
    op.getScoresMutable().assign(masks.front().elseYield().getOperand(0));

  // A role without the accumulator has a column of ones in its place, and makes the factor of that.
  Expr scores = b(op.getScores()), largest = inThread(scores, Combiner::Max);
  Exprs state{b(op.getMax()), b(op.getSum()), b.role ? b.filled(column, 1) : b(op.getAcc())};
  // Where a thread has many rows, it keeps the reference of one, and reads those that it needs.
  Value references = schedule.transposed ? bufferFor(state[0]) : nullptr;
  if (references)
    state.push_back(b.localLoad(references));
  auto referenceIn = [&](const Exprs &each) { return references ? each.back() : each.front(); };
  bool splitsRows = rankOf(layout.project(scores.shape(), column).wave) < rankOf(layout.wave);
  auto rescale = [&] {
    Expr top = reduceRows(decode, largest, Combiner::Max), lower = top - range.start;
    // Among huge scores, that difference may round far down.
    Expr reference =
        max(state[0], range.start ? select(top - lower > range.start + 1, top, lower) : top);
    Expr factor = exp2(state[0] - reference);
    Exprs next{reference, state[1] * factor, b.role ? factor : state[2] * factor};
    if (references) {
      b.inRole(b.make<LocalStoreOp>(reference, references));
      next.push_back(b.localLoad(references));
    }
    return next;
  };
  auto weigh = [&](const Exprs &from) {
    Expr weights = exp2(scores - referenceIn(from));
    // A NaN still reaches the result by the sum.
    Expr rounded = roundUnlessNan(weights, elementOf(op.getWeights()));
    if (!schedule.groupProducts)
      rounded = rounded.pin(decode.valueProduct().layouts()[0]);
    return Exprs{rounded, from[0], from[1] + inThread(weights, Combiner::Add), from[2]};
  };

  // Waves that split a row must agree on its reference.
  if (schedule.splitSoftmax) {
    // They expect it to hold, and pass their votes along with their weights, under one barrier. If
    // it did not hold, they start again.
    Expr votes =
        votesOf(b.anyAbove((masks.empty() ? largest : scores) - referenceIn(state), range.limit));
    Exprs expected = weigh(state);
    Expr flags = flagsOf(b, masks);
    auto again = [&] {
      IRMapping map;
      for (auto [i, mask] : llvm::enumerate(masks)) {
        map.map(mask.getCondition(), Value(unequal(flags & flagOf(i), 0)));
        scores = b(b.clone(*mask, map)->getResult(0));
      }
      for (scf::IfOp mask : llvm::reverse(masks))
        if (mask.use_empty())
          mask.erase();
      largest = masks.empty() ? largest : inThread(scores, Combiner::Max);
      return weigh(rescale());
    };
    return b.branch(anyOf(votes, flags), again, [&] { return expected; });
  }
  Expr outgrown = b.anyAbove(largest - referenceIn(state), range.limit);
  if (splitsRows)
    outgrown = b(b.inRole(b.make<VoteOp>(b.getI1Type(), outgrown)));
  Exprs next = weigh(b.branch(outgrown, rescale, [&] { return state; }));
  if (!b.role)
    return next;

  SmallVector<Value> buffers =
      handOff(b.role, {next[0], next[3]}, schedule.weightSlots, schedule.lateCommit);
  Expr factor = b.localLoad(buffers[1]), acc = b(op.getAcc());
  // Most factors are 1. One that is NaN comes only with NaN weights.
  Expr changes = b.anyAbove(1 - factor.pin(Layout::inEveryWave(column, 1, b.threads())), 0);
  acc = b.branch(changes, [&] { return Exprs{acc * factor}; }, [&] { return Exprs{acc}; })[0];
  return {b.localLoad(buffers[0]), next[1], next[2], acc};
}

Exprs lower(tile::Builder &b, const Decode &decode, FinalizeOp op) {
  b.role = decode.scoreRole();
  Expr reference = b(op.getMax()), sum = reduceRows(decode, b(op.getSum()), Combiner::Add);
  Expr factor = divideFast(b.f32(std::ldexp(1., -decode.valueExponent)), sum) * b(op.getScale());
  factor = select(equal(sum, 0), 0, factor);
  Expr lse = (reference + log2(sum)) * (1 / log2e);
  if (decode.scoreRole()) {
    SmallVector<Value> buffers = handOff(decode.scoreRole(), {factor, lse});
    factor = b.localLoad(buffers[0]), lse = shareOut(b.localLoad(buffers[1]));
  }
  return {b(op.getAcc()) * factor, lse};
}

struct LowerSoftmax : impl::LowerSoftmaxBase<LowerSoftmax> {
  void runOnOperation() override {
    auto each = [](auto &&...arguments) { return lower(arguments...); };
    if (failed(lowerEach<MaskOp, SoftmaxStepOp, FinalizeOp>(getOperation(), each)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
