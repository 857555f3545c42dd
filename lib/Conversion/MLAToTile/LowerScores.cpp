// Q times K on the matrix units. Waves split the tokens, the channels or both; their shares of a
// sum meet when the scores move to the layout of the softmax.

#include "mla/Dialect/MLA/Decode.h"
#include "mla/Passes.h"
#include "llvm/Support/SaveAndRestore.h"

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

/// The kernel's own waves prepare Q for the score role, since they are more, and idle at the time.
Value handedOver(Expr tile) {
  tile::Builder &b = tile.builder();
  OpBuilder::InsertionGuard guard(b);
  llvm::SaveAndRestore role(b.role);
  b.setInsertionPointAfterValue(tile);
  return handOff({}, {tile}).front();
}

Expr loadedAtOnce(tile::Builder &b, Value buffer) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointAfterValue(buffer);
  return b.localLoad(buffer);
}

/// A block's scale is the same for all of its channels, so it multiplies the block's sum.
Expr scaleBlocks(const Decode &decode, Product product, Expr query, Expr key, Expr scales,
                 int count, Expr sum) {
  tile::Builder &b = sum.builder();
  auto [rows, tokens] = decode.scoreShape();
  if (int shares = product.shape.shares; !decode.schedule.groupProducts) {
    Expr blocks = decode.multiply(product, query, key, b.filled({rows, tokens * shares}, 0));
    scales = scales.broadcast({tokens, shares}).reshape({1, tokens * shares});
    return (blocks * scales).reduce(Combiner::Add, sum.shape()) + sum;
  }
  // A warpgroup has registers for only one sum, so that changes its unit from block to block.
  // A scale that is vanishingly small beside an earlier one is raised, to keep their ratio finite.
  constexpr double leastRatio = 0x1p-60;
  int width = key.shape().cols / scales.shape().cols;
  product.depth = std::min(product.depth, width);
  Layout byToken = decode.softmaxLayout().project(sum.shape(), {1, tokens});
  Expr least = b.f32(smallestScale), unit, own = b.filled(sum.shape(), 0);
  for (int block = 0; block < count; ++block) {
    Expr next = scales.slice({tokens, 1}, 0, block).reshape({1, tokens});
    next = select(abs(next) < least, least, next).pin(byToken);
    least = max(least, abs(next) * leastRatio).pin(byToken);
    own = decode.multiply(product, channelsOf(query, block * width, width),
                          key.slice({tokens, width}, 0, block * width),
                          unit ? own * divideFast(unit, next) : own);
    unit = next;
  }
  return matchPattern(sum, m_AnyZeroFloat()) ? own * unit : own * unit + sum;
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
  bool isHanded = b.role && decode.schedule.shareQuery;

  // Products add up in one accumulator if one instruction makes them: a chip may hand a sum
  // straight on only between instructions of one kind. A warpgroup's are all of a kind.
  llvm::MapVector<const MatrixInstruction *, Expr> sums;
  for (auto [term, key] : llvm::zip(op.getQueries(), op.getKeys())) {
    Value query = isHanded ? loadedAtOnce(b, handedOver(b(term))) : term;
    bool isRotary = key != op.getKeys().front();
    const CachePart *part = decode.sources[op.getSource()].part(isRotary);
    if (!part || shapeOf(key) != Shape{tokens, part->columns})
      return {};
    Product product = decode.scoreProduct(op.getSource(), isRotary);
    Expr &sum = sums.try_emplace(decode.schedule.groupProducts ? nullptr : product.instruction,
                                 b.filled({decode.schedule.rows, tokens * waves}, 0))
                    .first->second;
    Value scales = isRotary ? nullptr : op.getBlockScales();
    if (decode.schedule.heldChannels && term == op.getQueries().front())
      sum = multiplyHeld(decode, product, b(query), b(key), sum, decode.schedule.heldChannels);
    else if (scales && decode.sources[op.getSource()].scalesSums)
      sum = scaleBlocks(decode, product, b(query), b(key), b(scales).toF32(),
                        decode.sources[op.getSource()].sumScales()->width, sum);
    else
      sum = decode.multiply(product, b(query), decode.operandOf(b(key)), sum, scales);
  }

  Expr scores;
  for (auto [kind, sum] : sums)
    scores = scores ? scores + sum : sum;
  scores = scores.pin(withShares(decode.softmaxLayout(), waves))
               .reduce(Combiner::Add, decode.scoreShape());
  Expr scale = b(op.getScale());
  // Where a thread has many rows, their scales wait in shared memory.
  if (isHanded && isTile(scale.getType())) {
    scale = b.localLoad(handedOver(scale));
  } else if (decode.schedule.transposed && isTile(scale.getType())) {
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
