// Turns attention over a range of tiles into a loop of online softmax for each KV source, and
// places the scales.
//
// Keys are never rounded: they are multiplied as they are stored, or widened exactly. So are
// values, but for those with f32 scales. Q is brought to the keys' type as a sum of as many terms
// as it takes to keep its digits. All scales that are the same along a row meet in one
// multiplication of the scores.

#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/Decode.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_TILESOFTMAX
#include "mla/Passes.h.inc"

namespace {

/// The exponent at which a row's largest magnitude makes the best use of a narrow range, and
/// still cannot round up to more than the type holds.
std::optional<int> exponentFor(ElementType source, ElementType operand) {
  if (source == operand || operand == ElementType::BF16 ||
      (isFp8(source) && operand == ElementType::F16))
    return std::nullopt;
  return operand == ElementType::FP8 ? 7 : operand == ElementType::FP8Fnuz ? 6 : 14;
}

/// Two terms whose sum is exactly `half`, an f16: its first 8 digits, and its other 3.
Exprs splitToBf16(Expr half) {
  tile::Builder &b = half.builder();
  auto bitsOf = [&](Expr each) { return each.bitcast(b.getI32Type()); };
  auto cut = [&](Expr each) {
    return (bitsOf(each) >> 16).to(b.getI16Type()).bitcast(b.getBF16Type());
  };
  Expr whole = half.toF32();
  return {cut(whole), cut(whole - (bitsOf(whole) & -0x10000).bitcast(b.getF32Type()))};
}

/// cap · tanh(score ÷ cap). Near zero a series keeps the digits that the quotient would cancel.
Expr softCap(Expr scores, Expr cap) {
  Expr x = scores * min(1 / cap, std::numeric_limits<float>::max()), square = x * x;
  Expr series = scores * (1 + square * (-1. / 3 + square * (2. / 15 + square * (-17. / 315))));
  Expr tanh = 1 - divideFast(cap.like(2), exp2(x * (2 * log2e)) + 1);
  return select(square < 1. / 32, series, cap * tanh);
}

class Attention {
public:
  Attention(tile::Builder &b, const Decode &decode, AttendOp op)
      : b(b), decode(decode), schedule(decode.schedule), problem(decode.problem), op(op),
        hasRegion(!op.getScores().empty() || problem.getSoftCap()) {}

  Exprs expand() {
    auto found = b.make<QueriesOp>(problem, op.getIndex());
    queries = {b(found.getFirst()), b(found.getCount()), b(found.getLength())};
    Exprs cacheScales = llvm::map_to_vector(
        problem.getCaches(), [&](Value cache) { return b.value<ScaleOp>(b.getF32Type(), cache); });
    prepareQuery();

    Exprs state{b.filled({schedule.rows, 1}, lowestScore), b.filled(decode.sumShape(), 0),
                b.filled(decode.valueShape(), 0)};
    Expr begin = b(op.getBegin()), end = b(op.getEnd());
    bool isAlone = decode.sources.size() == 1;
    SmallVector<Walk> walks;
    for (int source = 0; source < std::ssize(decode.sources); ++source) {
      Walk &walk = walks.emplace_back(Walk{{}, source, queryScale * cacheScales[source]});
      for (bool isRotary : {false, true})
        walk.terms[isRotary] = termsOf(decode.sources[source], isRotary);
      if (!isAlone && hasTensorScale(decode.sources[source].format))
        walk.valueScale = cacheScales[source].broadcast({1, 1});
    }
    for (Walk &walk : walks) {
      walk.tokens = b.make<TokensOp>(problem, op.getIndex(), walk.source);
      auto [skipped, count] = decode.tilesOf(b(walk.tokens.getFirst()), b(walk.tokens.getLimit()));
      Expr from = isAlone ? begin : max(begin, 0), to = isAlone ? end : min(end, count);
      scf::ForOp loop = b.loop(skipped + from, skipped + to, b.i32(1), state,
                               [&](Expr tile, const Exprs &now) { return step(walk, tile, now); });
      loop->setAttr(slotsAttrName,
                    b.getI32IntegerAttr(schedule.stages ? schedule.stages + 1 : schedule.slots));
      if (schedule.bursts > 1 && !schedule.producer)
        loop->setAttr("tile.bursts", b.getI32IntegerAttr(schedule.bursts));
      if (isAlone)
        loop->setAttr(nonEmptyAttrName, b.getUnitAttr());
      else
        begin = begin - count, end = end - count;
      state = b.all(loop.getResults());
    }
    return b.all(b.make<FinalizeOp>(problem, state[0], state[1], state[2],
                                    isAlone ? cacheScales[0] : b.f32(1))
                     .getResults());
  }

private:
  /// The loop over one source's tiles.
  struct Walk {
    TokensOp tokens;
    int source;
    Expr scoreScale, valueScale = {};
    std::array<SmallVector<Value>, 2> terms = {}; ///< Of Q's latent and rotary parts.
  };

  tile::Builder &b;
  const Decode &decode;
  const Schedule &schedule;
  ProblemOp problem;
  AttendOp op;
  bool hasRegion;
  Queries queries;
  SmallVector<Value> queryParts;
  Expr queryScale, rowScale;

  void prepareQuery() {
    ElementType type = decode.spec.inputType;
    for (bool isRotary : {false, true})
      if (const CachePart *part = decode.sources.front().part(isRotary))
        queryParts.push_back(
            b.make<LoadQueryOp>(tileType({schedule.rows, part->columns}, decode.typeOf(type)),
                                problem, queries.first, queries.count, isRotary));
    queryScale = hasRegion ? b(problem.getSmScale()) : b(problem.getSmScale()) * log2e;

    // A static scale rounds Q to fp8 and may clip it, which only `fast` allows.
    bool isStatic =
        decode.spec.staticScale && problem.getFast() && hasTensorScale(decode.spec.kvFormat);
    Expr given =
        isStatic || isFp8(type) ? b.value<ScaleOp>(b.getF32Type(), problem.getQScale()) : Expr();
    queryScale = given ? queryScale * given : queryScale;
    if (isStatic) {
      type = decode.target->nativeFp8;
      for (Value &part : queryParts)
        part = b.make<QuantizeOp>(TypeRange{tileType(shapeOf(part), decode.typeOf(type))}, part,
                                  given.broadcast({schedule.rows, 1}), /*saturating=*/true)
                   .getResult(0);
    }
    for (const KvSource &source : decode.sources)
      if (std::optional<int> exponent = exponentFor(type, source.latent.query);
          exponent && !rowScale) {
        rowScale = b.value<RowScaleOp>(tileType({schedule.rows, 1}, b.getF32Type()), problem,
                                       queryParts, *exponent);
        queryScale = queryScale * rowScale;
      }
  }

  SmallVector<Value> termsOf(const KvSource &source, bool isRotary) {
    if (!source.part(isRotary))
      return {};
    Value part = queryParts[isRotary];
    Type element = decode.typeOf(source.types(isRotary).query);
    if (element == elementOf(part) && !rowScale)
      return {part};
    SmallVector<Type> types(source.types(isRotary).terms, tileType(shapeOf(part), element));
    return b.make<QuantizeOp>(types, part, rowScale, /*saturating=*/false).getTerms();
  }

  Expr widen(Value stored, ElementType type, Value scales) {
    Type element = decode.typeOf(type);
    if (elementOf(stored) == element && !scales)
      return b(stored);
    return b.value<DequantizeOp>(tileType(shapeOf(stored), element), stored, scales);
  }

  Exprs step(Walk &walk, Expr tile, const Exprs &state) {
    const KvSource &source = decode.sources[walk.source];
    TokensOp tokens = walk.tokens;
    llvm::StringMap<Value> stored;
    for (const CachePart &part : source.parts)
      stored[part.name] = b.make<LoadPageOp>(
          tileType({schedule.tokens, part.columns}, decode.typeOf(part.type)), problem,
          tokens.getStart(), tokens.getFirst(), tokens.getLimit(), tile, walk.source, part.name);
    auto latentAs = [&](ElementType type, Value scales) {
      Expr latent = widen(stored["latent"], type, scales);
      const CachePart *tail = source.parts.find("tail");
      return tail ? latent.insert(widen(stored["tail"], type, stored.lookup("tail_scales")), 0,
                                  tail->column)
                  : latent;
    };

    // A key is widened with its scale only if that is exact, and the matrix units cannot take it.
    Value scales = stored.lookup("latent_scales");
    bool scalesLater = source.sumScales() || source.latent.keys == ElementType::FP4;
    SmallVector<Value> keys(walk.terms[0].size(),
                            source.scalesSums
                                ? widen(stored["latent"], source.latent.keys, {})
                                : latentAs(source.latent.keys, scalesLater ? nullptr : scales));
    if (const CachePart *part = source.part(/*isRotary=*/true))
      keys.append(walk.terms[1].size(), widen(stored[part->name], source.rotary.keys,
                                              stored.lookup(part->name + "_scales")));
    Expr scores =
        b.value<ScoresOp>(tileType(decode.scoreShape(), b.getF32Type()), problem, walk.source,
                          llvm::to_vector(llvm::concat<Value>(walk.terms[0], walk.terms[1])), keys,
                          walk.scoreScale, scalesLater ? scales : nullptr);
    auto next =
        b.make<SoftmaxStepOp>(tileType(decode.scoreShape(), decode.typeOf(decode.valueType)),
                              state[0].getType(), state[1].getType(), state[2].getType(), problem,
                              mask(walk, tile, change(scores, tile)), state[0], state[1], state[2]);

    if (decode.valueExponent)
      scales = b.constant(decode.typeOf(ElementType::E8M0), std::ldexp(1., decode.valueExponent))
                   .broadcast({1, 1});
    Expr acc = b(next.getNextAcc());
    for (Expr values :
         elementOf(stored["latent"]).isF16() && decode.valueType == ElementType::BF16
             ? splitToBf16(b(stored["latent"]))
             : Exprs{latentAs(decode.valueType, walk.valueScale ? walk.valueScale : scales)})
      acc = b.value<AccumulateOp>(problem, next.getWeights(), values, acc, walk.source);
    return {b(next.getNextMax()), b(next.getNextSum()), acc};
  }

  Expr change(Expr scores, Expr tile) {
    if (!op.getScores().empty()) {
      Exprs arguments{scores};
      if (op.getScores().getNumArguments() > 1) {
        ScoreIndex index = decode.scoreIndex(queries, tile);
        arguments.append({index.head, index.queryPosition, index.keyPosition});
      }
      scores = applyToTiles(b, op.getScores().front(), arguments).broadcast(scores.shape());
    }
    if (problem.getSoftCap())
      scores = softCap(scores, b(problem.getSoftCap()));
    return hasRegion ? scores * log2e : scores;
  }

  Expr mask(Walk &walk, Expr tile, Expr scores) {
    TokensOp tokens = walk.tokens;
    scores = b.value<MaskOp>(scores.getType(), problem, scores, queries.first, queries.count,
                             queries.length, tokens.getLimit(), tile);
    if (decode.spec.indexing == Indexing::Packed)
      return scores;
    auto maskHoles = [&] {
      return Exprs{b.value<MaskHolesOp>(scores.getType(), problem, tokens.getStart(),
                                        tokens.getFirst(), tokens.getLimit(), tile, walk.source,
                                        scores)};
    };
    return b.branch(b.value<HasHolesOp>(b.getI1Type(), problem, tokens.getStart(),
                                        tokens.getFirst(), tokens.getLimit(), tile, walk.source),
                    maskHoles, [&] { return Exprs{scores}; })[0];
  }
};

struct TileSoftmax : impl::TileSoftmaxBase<TileSoftmax> {
  void runOnOperation() override {
    auto expand = [](tile::Builder &b, const Decode &decode, AttendOp op) {
      return Attention(b, decode, op).expand();
    };
    if (failed(lowerEach<AttendOp>(getOperation(), expand)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
