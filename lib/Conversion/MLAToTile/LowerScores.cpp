// Q times K on the matrix units. Waves split the tokens, the channels or both; their shares of a
// sum meet when the scores move to the layout of the softmax.

#include "mla/Dialect/MLA/Decode.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERSCORES
#include "mla/Passes.h.inc"

namespace {

/// `layout`, with `shares` neighbouring registers in place of each element.
Layout withShares(Layout layout, int shares) {
  for (Bases *bases : {&layout.reg, &layout.lane, &layout.wave})
    for (int &basis : *bases)
      basis *= shares;
  layout.reg = join(powers(1, shares), layout.reg);
  return layout;
}

/// The slice is taken where Q is made, and so outside the loop.
Expr channelsOf(Expr query, int first, int count) {
  OpBuilder::InsertionGuard guard(query.builder());
  query.builder().setInsertionPointAfterValue(query);
  return query.slice({query.shape().rows, count}, 0, first);
}

/// A block's scale is the same for all of its channels, so it multiplies the block's sum.
Expr scaleBlocks(const Decode &decode, Product product, Expr query, Expr key, Expr scales,
                 Expr sum) {
  tile::Builder &b = sum.builder();
  auto [rows, tokens] = decode.scoreShape();
  if (int shares = product.shape.shares; !decode.schedule.groupProducts) {
    Expr blocks = decode.multiply(product, query, key, b.filled({rows, tokens * shares}, 0));
    scales = scales.broadcast({tokens, shares}).reshape({1, tokens * shares});
    return (blocks * scales).reduce(Combiner::Add, sum.shape()) + sum;
  }
  // A warpgroup has registers for only one sum, so that changes its unit from block to block.
  // Scales that are vanishingly small beside a token's largest are raised, to keep their ratios
  // finite.
  constexpr double leastRatio = 0x1p-60;
  int count = scales.shape().cols, width = key.shape().cols / count;
  product.depth = std::min(product.depth, width);
  Exprs units;
  Expr least = b.f32(smallestScale);
  for (int block = 0; block < count; ++block) {
    units.push_back(scales.slice({tokens, 1}, 0, block).reshape({1, tokens}));
    least = max(least, abs(units.back()) * leastRatio);
  }
  for (Expr &unit : units)
    unit = select(abs(unit) < least, least, unit);
  if (!matchPattern(sum, m_AnyZeroFloat()))
    sum = sum * divideFast(b.f32(1), units.front());
  for (int block = 0; block < count; ++block) {
    Expr left = channelsOf(query, block * width, width),
         right = key.slice({tokens, width}, 0, block * width);
    sum = decode.multiply(product, left, right, sum);
    sum = sum * (block + 1 < count ? divideFast(units[block], units[block + 1]) : units[block]);
  }
  return sum;
}

/// The first `held` channels of Q multiply from registers, and the others from shared memory.
Expr multiplyHeld(const Decode &decode, Product product, Expr query, Expr key, Expr sum, int held) {
  for (int first = 0; first < key.shape().cols; first += heldGranule) {
    product.depth = first < held ? heldGranule : 0;
    Expr left = channelsOf(query, first, heldGranule);
    sum = decode.multiply(product, left, key.slice({key.shape().rows, heldGranule}, 0, first), sum);
  }
  return sum;
}

Exprs lower(tile::Builder &b, const Decode &decode, ScoresOp op) {
  int waves = decode.schedule.channelWaves, tokens = decode.schedule.tokens;
  b.role = decode.scoreRole();

  // Products add up in one accumulator if one instruction makes them: a chip may hand a sum
  // straight on only between instructions of one kind. A warpgroup's are all of a kind.
  llvm::MapVector<const MatrixInstruction *, Expr> sums;
  for (auto [query, key] : llvm::zip(op.getQueries(), op.getKeys())) {
    bool isRotary = key != op.getKeys().front();
    const CachePart *part = decode.sources[op.getSource()].part(isRotary);
    if (!part || shapeOf(key) != Shape{tokens, part->columns})
      return {};
    Product product = decode.scoreProduct(op.getSource(), isRotary);
    Expr &sum = sums.try_emplace(decode.schedule.groupProducts ? nullptr : product.instruction,
                                 b.filled({decode.schedule.rows, tokens * waves}, 0))
                    .first->second;
    Value scales = isRotary ? nullptr : op.getBlockScales();
    if (decode.schedule.heldChannels && query == op.getQueries().front())
      sum = multiplyHeld(decode, product, b(query), b(key), sum, decode.schedule.heldChannels);
    else if (scales && !product.instruction->isScaled())
      sum = scaleBlocks(decode, product, b(query), b(key), b(scales).toF32(), sum);
    else
      sum = decode.multiply(product, b(query), b(key), sum, scales);
  }

  Expr scores;
  for (auto [kind, sum] : sums)
    scores = scores ? scores + sum : sum;
  scores = scores.pin(withShares(decode.softmaxLayout(), waves))
               .reduce(Combiner::Add, decode.scoreShape());
  Expr scale = b(op.getScale());
  // Where a thread has many rows, their scales wait in shared memory.
  if (decode.schedule.transposed && isTile(scale.getType())) {
    b.setInsertionPointAfterValue(scale);
    Value buffer = b.stash(scale);
    b.setInsertionPoint(op);
    scale = b.localLoad(buffer);
  }
  return {scores * scale};
}

struct LowerScores : impl::LowerScoresBase<LowerScores> {
  void runOnOperation() override {
    auto each = [](auto &&...arguments) { return lower(arguments...); };
    if (failed(lowerEach<ScoresOp>(getOperation(), each)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
