// Turns attention over a run of tiles into a loop of online softmax, and places the scales.
//
// Keys are never rounded: they are multiplied as they are stored, or widened exactly. So are
// values, but for those with f32 block scales. Q is brought to the keys' type as a sum of as many
// terms as it takes to keep its digits. All scales that are the same along a row meet in one
// multiplication of the scores.

#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/DecodePlan.h"
#include "mla/Passes.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_TILESOFTMAX
#include "mla/Passes.h.inc"

namespace {

/// Each fp8 term of Q is scaled up by its predecessor's precision, to stay clear of underflow.
constexpr int fp8TermGain = 4;

struct QueryTerm {
  StringRef part;
  Value value;
  float weight;
};

/// The exponent at which a row's largest magnitude makes the best use of a narrow range, and
/// still cannot round up to more than the type holds.
std::optional<int> exponentFor(ElementType source, ElementType operand) {
  if (source == operand || operand == ElementType::BF16 || (isFp8(source) && !isFp8(operand)))
    return std::nullopt;
  return operand == ElementType::F16 ? 14 : operand == ElementType::FP8 ? 7 : 6;
}

/// Gives the terms of Q, and multiplies `scale` by what they were divided by.
SmallVector<QueryTerm> prepareQuery(tile::Builder &b, const DecodePlan &plan, AttendOp op,
                                    Expr &scale) {
  int rows = plan.schedule.rows;
  SmallVector<Value> parts;
  for (StringRef name : {"latent", "rotary"})
    if (auto part = findPart(plan.cache, name))
      parts.push_back(b.make<LoadQueryOp>(
          tileType({rows, part->columns}, plan.typeOf(plan.queryType)), op.getQ(),
          op.getFirstQuery(), op.getQueries(), /*rotary=*/!parts.empty()));

  ElementType queryType = plan.queryType;
  if (op.getStaticScale()) {
    queryType = plan.target->nativeFp8;
    for (Value &part : parts)
      part = b.make<QuantizeOp>(TypeRange{tileType(shapeOf(part), plan.typeOf(queryType))}, part,
                                b(op.getStaticScale()).broadcast({rows, 1}), 0, /*saturating=*/true)
                 .getResult(0);
  }

  Value rowScale;
  if (auto exponent = exponentFor(queryType, plan.arithmetic.latent)) {
    rowScale = b.make<RowScaleOp>(tileType({rows, 1}, b.getF32Type()), parts, *exponent);
    scale = scale * b(rowScale);
  }

  SmallVector<QueryTerm> terms;
  for (auto [index, part] : llvm::enumerate(parts)) {
    StringRef name = index == 0 ? "latent" : "rotary";
    ElementType operand = index == 0 ? plan.arithmetic.latent : plan.arithmetic.rotary;
    if (operand == queryType && !rowScale) {
      terms.push_back({name, part, 1});
      continue;
    }
    int count = termsFor(queryType, operand, op.getFast() ? Precision::Fast : Precision::Accurate);
    int gain = isFp8(operand) ? fp8TermGain : 0;
    SmallVector<Type> types(count, tileType(shapeOf(part), plan.typeOf(operand)));
    for (OpResult term :
         b.make<QuantizeOp>(types, part, rowScale, gain, /*saturating=*/false).getTerms())
      terms.push_back({name, term, std::ldexp(1.0f, -gain * int(term.getResultNumber()))});
  }
  return terms;
}

/// The scores region, on a whole tile.
Expr applyRegion(tile::Builder &b, Block &block, Expr scores) {
  IRMapping map;
  map.map(block.getArgument(0), static_cast<Value>(scores));
  auto tileOf = [&](Value value) -> Value {
    return b(map.lookupOrDefault(value)).broadcast(scores.shape());
  };
  for (Operation &op : block.without_terminator()) {
    SmallVector<Value> operands = llvm::map_to_vector(op.getOperands(), tileOf);
    Operation *copy = b.clone(op, map);
    copy->setOperands(operands);
    if (!operands.empty())
      for (Value result : copy->getResults())
        result.setType(tileType(scores.shape(), result.getType()));
  }
  return b(tileOf(block.back().getOperand(0)));
}

class Attention {
public:
  Attention(tile::Builder &b, const DecodePlan &plan, AttendOp op)
      : b(b), plan(plan), op(op), hasRegion(!op.getScores().empty()),
        scale(hasRegion ? b(op.getScale()) : b(op.getScale()) * log2e),
        terms(prepareQuery(b, plan, op, scale)), begin(b(op.getBegin())), end(b(op.getEnd())) {}

  Exprs expand() {
    const Schedule &schedule = plan.schedule;
    Shape column{schedule.rows, 1};
    Exprs initial{b.filled(column, lowestScore), b.filled(plan.sumShape(), 0),
                  b.filled(plan.valueShape(), 0)};
    scf::ForOp loop = schedule.hasLead() ? loopWithLead(initial) : loopInStep(initial);
    loop->setAttr(slotsAttrName, b.getI32IntegerAttr(schedule.slots));
    loop->setAttr(nonEmptyAttrName, b.getUnitAttr());
    Exprs state = b.all(loop.getResults());
    auto finalize = [&](Expr acc) {
      return b.all(b.make<FinalizeOp>(state[0], state[1], acc, op.getValueScale()).getResults());
    };
    if (!schedule.hasLead())
      return finalize(state[2]);
    Exprs ofLead = b.collect(b.park(finalize(b.filled(column, 1))));
    return {scaleInPlace(state[2], ofLead[0]), ofLead[1]};
  }

private:
  /// A tile's parts, by their names.
  using Parts = llvm::StringMap<Value>;

  tile::Builder &b;
  const DecodePlan &plan;
  AttendOp op;
  bool hasRegion;
  Expr scale;
  SmallVector<QueryTerm> terms;
  Expr begin, end;

  /// The length up to which tiles are read, if the loop goes past its last one.
  Expr lengthOfRun() {
    int tokens = plan.schedule.tokens, mostTiles = maxSequenceTokens / tokens + 1;
    return min(b(op.getLength()), minUnsigned(end, mostTiles) * tokens);
  }

  Parts load(Expr tile, Value length) {
    Parts stored;
    auto loadPart = [&](StringRef name, int columns, Type element) {
      stored[name] =
          b.make<LoadPageOp>(tileType({plan.schedule.tokens, columns}, element), op.getCache(),
                             op.getBatch(), length, op.getStart(), tile, name);
    };
    for (const CachePart &part : partsOf(plan.cache))
      loadPart(part.name, part.columns, part.element);
    if (plan.batch.getIndexing() == Indexing::Sparse)
      loadPart("slots", 1, b.getI32Type());
    return stored;
  }

  Value widen(Value part, Type element, Value scales) {
    if (elementOf(part) == element)
      return part;
    return b.make<DequantizeOp>(tileType(shapeOf(part), element), part, scales);
  }

  /// The keys as they multiply, with the scales that the scores still need, and the slots.
  Parts keysOf(const Parts &stored) {
    Parts keys;
    keys["slots"] = stored.lookup("slots");
    // A key is widened with its scale only if that is exact, and the matrix units cannot take it.
    if (Value scales = stored.lookup("latent_scales");
        plan.arithmetic.scalesKeys || (scales && elementOf(scales).isF32()))
      keys["latent_scales"] = scales;
    if (plan.arithmetic.scalesKeys)
      keys["latent"] = stored.lookup("latent");
    for (const QueryTerm &term : terms)
      if (std::string scales = (term.part + "_scales").str(); !keys.contains(term.part)) {
        Value own = keys.contains(scales) ? nullptr : stored.lookup(scales);
        keys[term.part] = widen(stored.lookup(term.part), elementOf(term.value), own);
      }
    if (plan.schedule.widenOnce)
      keys["latent"] = b(keys["latent"]).pin(plan.scoreProduct(/*isRotary=*/false).layouts()[1]);
    return keys;
  }

  /// Gives the weights, and the next maximum, sum and `acc`.
  Exprs weigh(const Parts &keys, Expr tile, Value length, const Exprs &state) {
    SmallVector<Value> queries, operands;
    SmallVector<float> weights;
    for (const QueryTerm &term : terms) {
      queries.push_back(term.value);
      operands.push_back(keys.lookup(term.part));
      weights.push_back(term.weight);
    }
    Type scoreType = tileType(plan.scoreShape(), b.getF32Type());
    Expr scores =
        b.value<ScoresOp>(scoreType, queries, operands, keys.lookup("latent_scales"), weights) *
        scale;
    if (hasRegion)
      scores = applyRegion(b, op.getScores().front(), scores) * log2e;
    scores = b.value<MaskOp>(scoreType, scores, length, op.getQueries(), tile, keys.lookup("slots"),
                             op.getBidirectional());
    return b.all(b.make<SoftmaxStepOp>(tileType(plan.scoreShape(), valueType()), state[0].getType(),
                                       state[1].getType(), state[2].getType(), scores, state[0],
                                       state[1], state[2])
                     .getResults());
  }

  Type valueType() const { return plan.typeOf(plan.arithmetic.values); }

  Exprs step(const Parts &stored, Expr tile, const Exprs &state) {
    Parts keys = keysOf(stored);
    Exprs next = weigh(keys, tile, op.getLength(), state);
    Value values = plan.schedule.widenOnce ? keys["latent"]
                                           : widen(stored.lookup("latent"), valueType(),
                                                   stored.lookup("latent_scales"));
    return {next[1], next[2], b.value<AccumulateOp>(next[0], values, next[3])};
  }

  /// Registers cannot be indexed, so each stage has code of its own in an iteration.
  scf::ForOp loopInStep(const Exprs &initial) {
    int stages = std::max(plan.schedule.stages, 1);
    Value length = stages > 1 ? lengthOfRun() : b(op.getLength());
    return b.loop(begin, end, b.i32(stages), initial, [&](Expr first, Exprs state) -> Exprs {
      state = step(load(first, length), first, state);
      for (int stage = 1; stage < stages; ++stage) {
        Expr tile = first + stage;
        Parts stored = load(tile, length);
        state =
            b.branch(tile < end, [&] { return step(stored, tile, state); }, [&] { return state; });
      }
      return state;
    });
  }

  /// Most factors are 1. The branch also keeps each product in its operand's register, and a crew
  /// has no others. A NaN factor comes only with NaN weights.
  Expr scaleInPlace(Expr acc, Expr factor, Expr drops = {}) {
    factor = factor.pin(plan.valueProduct().layouts()[2].project(acc.shape(), factor.shape()));
    Expr changes = b.value<AnyAboveOp>(b.getI1Type(), abs(1 - factor), b.filled({1, 1}, 0));
    return b.branch(
        drops ? changes | drops : changes,
        [&] { return Exprs{drops ? select(drops, 0, acc * factor) : acc * factor}; },
        [&] { return Exprs{acc}; })[0];
  }

  /// While the lead weighs a tile, the crew adds up the one before it and widens the one after it.
  scf::ForOp loopWithLead(const Exprs &initial) {
    int lag = partsOf(plan.cache).front().element == valueType() ? 0 : 1;
    Value length = lengthOfRun();
    auto delay = [&](Value tile, int by) {
      return by > 0 && tile ? b.value<DelayOp>(tile, by) : b(tile);
    };
    return b.loop(begin, end + (lag + 1), b.i32(1), initial, [&](Expr index, Exprs state) {
      Parts keys = keysOf(load(index, length));
      Expr values = delay(keys["latent"], lag + 1), tile = index - lag;
      for (StringRef name : {"latent", "rotary", "slots"})
        keys[name] = delay(keys.lookup(name), lag);
      // Outside the run the lead weighs a tile of which it sees nothing. The factor for acc is what
      // the softmax makes of a column of ones.
      Expr isInRun = belowUnsigned(tile - begin, end - begin);
      Exprs next = weigh(keys, select(isInRun, tile, 0), select(isInRun, b(op.getLength()), 0),
                         {state[0], state[1], b.filled(state[0].shape(), 1)});
      Expr weights = delay(next[0], 1), factor = delay(next[3], 1);
      // Until the first weights come, the crew adds up whatever its buffers hold, and then drops
      // it.
      Expr acc = scaleInPlace(state[2], factor, /*drops=*/tile <= begin + 1);
      b.make<GiveWayOp>();
      return Exprs{next[1], next[2], b.value<AccumulateOp>(weights, values, acc)};
    });
  }
};

Exprs expand(tile::Builder &b, const DecodePlan &plan, AttendOp op) {
  return Attention(b, plan, op).expand();
}

struct TileSoftmax : impl::TileSoftmaxBase<TileSoftmax> {
  void runOnOperation() override {
    if (failed(lowerEach<AttendOp>(getOperation(), expand)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
