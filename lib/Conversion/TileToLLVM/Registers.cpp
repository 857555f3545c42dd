// The ops that work on registers alone.

#include "Distributor.h"

#include <numeric>

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

/// LLVM has no type for these, so they only ever exist as bits in words.
bool isNarrowFloat(Type type) { return isa<FloatType>(type) && bitsOf(type) < 16; }

/// Whether half a bf16's last digit, added to an f32's bits, rounds as `op` wants.
bool roundsByAdding(Operation *op) {
  auto narrowing = dyn_cast<arith::TruncFOp>(op);
  return narrowing && elementOf(narrowing.getIn()).isF32() &&
         elementOf(narrowing.getType()).isBF16() &&
         narrowing.getRoundingmode() == arith::RoundingMode::to_nearest_away &&
         narrowing.getFastmath() == arith::FastMathFlags::nnan;
}

/// Combines in a fixed order. Pairs give a short chain. But term by term, a product joins its sum
/// in one instruction, and so do two maxima of integers.
Expr combineAll(Combiner combiner, Exprs terms) {
  if (combiner == Combiner::Add ? terms.front().getDefiningOp<arith::MulFOp>() != nullptr
                                : terms.front().getType().isInteger())
    return std::accumulate(terms.begin() + 1, terms.end(), terms.front(),
                           [&](Expr sum, Expr term) { return combineWith(combiner, term, sum); });
  for (size_t count = terms.size(); count > 1; count /= 2)
    for (size_t i = 0; i < count / 2; ++i)
      terms[i] = combineWith(combiner, terms[2 * i], terms[2 * i + 1]);
  return terms.front();
}

/// The signed maximum is the largest word whose sign is clear, and the unsigned one the largest
/// whose sign is set. So only one word needs its sign masked off.
Expr largestWithoutSign(const Exprs &words) {
  Expr negative = words.front();
  for (Expr word : llvm::drop_begin(words))
    negative = word.builder().value<LLVM::UMaxOp>(word, negative);
  return max(combineAll(Combiner::Max, words), negative & INT32_MAX);
}

} // namespace

Expr Distributor::toScalar(Element element, Type type) {
  if (!isPacked(type))
    return b(element.value);
  Expr bits = backend->pack(element, bitsOf(type)).to(b.getIntegerType(bitsOf(type)));
  return isNarrowFloat(type) ? bits : bits.bitcast(type);
}

Element Distributor::fromScalar(Expr value) {
  if (!isPacked(value.getType()))
    return {value, 0};
  return {value.bitcast(b.getIntegerType(bitsOf(value))).to(b.getI32Type()), 0};
}

LogicalResult Distributor::visitConstant(arith::ConstantOp op) {
  TypedAttr number = op.getValue();
  auto splat = dyn_cast<SplatElementsAttr>(number);
  if (splat && isTile(op.getType()))
    number = splat.getSplatValue<TypedAttr>();
  if (auto real = dyn_cast<FloatAttr>(number); real && isNarrowFloat(real.getType()))
    number = b.getIntegerAttr(b.getIntegerType(bitsOf(real.getType())),
                              real.getValue().bitcastToAPInt());
  if (!number.getType().isIntOrIndexOrFloat())
    return op.emitOpError("must be a scalar, or a tile of one value, to be distributed");
  Element element = fromScalar(b.value<arith::ConstantOp>(number));
  values[op].assign(splat ? layoutOf(op).registers() : 1, element);
  return success();
}

Expr Distributor::emitScalar(Operation *op, const Exprs &operands) {
  Type type = elementOf(op->getResult(0));
  auto fastMath = dyn_cast<arith::ArithFastMathInterface>(op);
  arith::FastMathFlagsAttr flags = fastMath ? fastMath.getFastMathFlagsAttr() : nullptr;
  if (flags && type.isF32() && bitEnumContainsAll(flags.getValue(), arith::FastMathFlags::afn)) {
    if (isa<math::Exp2Op>(op))
      return backend->exp2(operands[0]);
    if (isa<math::Log2Op>(op))
      return backend->log2(operands[0]);
    if (isa<arith::DivFOp>(op))
      return operands[0] * backend->reciprocal(operands[1]);
  }
  if (isa<math::AbsFOp>(op))
    return b.value<LLVM::FAbsOp>(operands[0]);
  Operation *copy = b.insert(op->cloneWithoutRegions());
  copy->setOperands(valuesOf(operands));
  copy->getResult(0).setType(isa<arith::SelectOp>(op) ? operands[1].getType() : type);
  return b(copy->getResult(0));
}

LogicalResult Distributor::visitElementwise(Operation *op) {
  if (op->getNumResults() != 1 || op->getNumRegions() > 0 || !isMemoryEffectFree(op))
    return op->emitOpError("cannot be distributed to threads");
  Value result = op->getResult(0);
  if (isa<arith::ExtFOp, arith::TruncFOp, arith::ScalingExtFOp>(op)) {
    Value source = op->getOperand(0);
    bool isScaled = op->getNumOperands() > 1;
    FailureOr<Elements> converted = failure();
    if (roundsByAdding(op)) {
      for (Element each : values.lookup(source))
        values[result].push_back({b(each.value).bitcast(b.getI32Type()) + 0x8000, 1});
      return success();
    }
    if (!isScaled || isa<Float8E8M0FNUType>(elementOf(op->getOperand(1))))
      converted =
          convertFloats(b, *backend, values.lookup(source), elementOf(source), elementOf(result),
                        isScaled ? values.lookup(op->getOperand(1)) : Elements{});
    if (failed(converted))
      return op->emitOpError("has no lowering for these types");
    values[result] = *converted;
    return success();
  }
  // The rest of a word that holds a narrow element may be anything.
  if (isPacked(elementOf(result)) &&
      (isa<arith::BitcastOp>(op) ||
       (isa<arith::TruncIOp>(op) && bitsOf(op->getOperand(0)) == 32))) {
    values.insert({result, values.lookup(op->getOperand(0))});
    return success();
  }
  if (!isa<arith::SelectOp>(op) &&
      (isNarrowFloat(elementOf(result)) ||
       llvm::any_of(op->getOperands(), [](Value each) { return isNarrowFloat(elementOf(each)); })))
    return op->emitOpError("cannot compute in floats of fewer than 16 bits; widen them first");

  // Broadcast operands repeat, and so would the results.
  std::map<std::vector<std::pair<const void *, int>>, Element> known;
  Elements results;
  for (int i = 0; i < (isTile(result.getType()) ? layoutOf(result).registers() : 1); ++i) {
    Elements inputs;
    std::vector<std::pair<const void *, int>> key;
    for (Value operand : op->getOperands()) {
      inputs.push_back(values[operand][isTile(operand.getType()) ? i : 0]);
      key.emplace_back(inputs.back().value.getAsOpaquePointer(), inputs.back().index);
    }
    auto [entry, isNew] = known.try_emplace(key);
    if (isNew) {
      Exprs operands;
      for (auto [input, operand] : llvm::zip(inputs, op->getOperands()))
        operands.push_back(toScalar(input, elementOf(operand)));
      entry->second = fromScalar(emitScalar(op, operands));
    }
    results.push_back(entry->second);
  }
  values[result] = results;
  return success();
}

void Distributor::visitIota(IotaOp op) {
  Layout layout = layoutOf(op);
  Expr own = threadOffset(layout.lane, layout.wave, std::identity()).value;
  for (int i = 0; i < layout.registers(); ++i)
    values[op].push_back({own + combine(layout.reg, i), 0});
}

void Distributor::visitMove(Value source, Value result) {
  Layout from = layoutOf(source), to = layoutOf(result);
  Shape fine = shapeOf(result), coarse = shapeOf(source);
  Elements held = values[source], moved;
  for (int i = 0; i < to.registers(); ++i)
    moved.push_back(held[from.registerOf(fine.coarsen(combine(to.reg, i), coarse))]);
  values[result] = moved;
}

void Distributor::visitExtract(ExtractOp op) {
  Exprs words = llvm::map_to_vector(
      values[op.getSource()], [&](Element each) { return b(each.value).bitcast(b.getI32Type()); });
  if (!op.getOffset())
    return define(op, backend->uniform(words.front()).bitcast(op.getType()));
  Expr offset = scalar(op.getOffset());
  Layout layout = layoutOf(op.getSource());
  for (int basis : layout.reg) {
    for (size_t i = 0; i < words.size() / 2; ++i)
      words[i] = select(unequal(offset & basis, 0), words[2 * i + 1], words[2 * i]);
    words.truncate(words.size() / 2);
  }
  Bases toLanes;
  for (int basis : powers(1, shapeOf(op.getSource()).size()))
    toLanes.push_back(Layout{layout.lane, {}, {}}.registerOf(basis));
  define(op, backend->readLane(words.front(), evaluate(offset, toLanes)).bitcast(op.getType()));
}

void Distributor::visitSlice(SliceOp op) {
  Layout from = layoutOf(op.getSource()), to = layoutOf(op);
  Shape whole = shapeOf(op.getSource());
  int origin = op.getRow() * whole.cols + op.getColumn();
  Elements held = values[op.getSource()];
  for (int i = 0; i < to.registers(); ++i)
    values[op].push_back(
        held[from.registerOf(origin + whole.embed(combine(to.reg, i), shapeOf(op)))]);
}

/// Where only some threads hold the block, the others keep their words.
void Distributor::visitInsert(InsertOp op) {
  Shape whole = shapeOf(op), block = shapeOf(op.getPart());
  Layout layout = layoutOf(op), ofPart = layoutOf(op.getPart()).embed(whole, block);
  int origin = op.getRow() * whole.cols + op.getColumn();
  ThreadOffset own = threadOffset(
      layout.lane, layout.wave, [&](int basis) { return whole.within(basis, block) ? 0 : basis; });
  auto registerOf = [&](int i) { return layout.registerOf(origin ^ combine(ofPart.reg, i)); };
  Elements part = values[op.getPart()], result = values[op.getWhole()];
  int bits = bitsOf(op), each = isPacked(elementOf(op)) ? std::min<int>(32 / bits, part.size()) : 1;
  for (int first = 0; own.mask != 0 && first < ofPart.registers(); first += each) {
    Elements kept;
    for (int i = first; i < first + each; ++i)
      kept.push_back(result[registerOf(i)]);
    auto wordOf = [&](ArrayRef<Element> run) { return backend->pack(run, bits); };
    Expr word = select(equal(own.value, origin & own.mask),
                       isPacked(elementOf(op)) ? wordOf(ArrayRef(part).slice(first, each))
                                               : b(part[first].value),
                       isPacked(elementOf(op)) ? wordOf(kept) : b(kept.front().value));
    for (int i = 0; i < each; ++i)
      part[first + i] = {word, i};
  }
  for (auto [i, element] : llvm::enumerate(part))
    result[registerOf(i)] = element;
  values[op] = result;
}

SmallVector<Exprs> Distributor::packedMagnitudes(ReduceOp op) {
  auto magnitude = op.getSource().getDefiningOp<math::AbsFOp>();
  auto widened = magnitude ? magnitude.getOperand().getDefiningOp<arith::ExtFOp>() : nullptr;
  if (op.getCombiner() != Combiner::Max || !widened || bitsOf(widened.getIn()) != 16)
    return {};
  Layout from = layoutOf(op.getSource()), to = layoutOf(op);
  Type type = elementOf(widened.getIn());
  SmallVector<Elements> blocks(to.registers());
  for (auto [i, element] : llvm::enumerate(values[widened.getIn()]))
    blocks[to.registerOf(shapeOf(widened).coarsen(combine(from.reg, i), shapeOf(op.getType())))]
        .push_back(element);
  if (blocks.front().size() < 4)
    return {};
  SmallVector<Exprs> terms;
  for (const Elements &block : blocks) {
    Exprs words = wordsOf(block, 16);
    for (size_t count = words.size(); count > 1; count /= 2)
      for (size_t i = 0; i < count / 2; ++i)
        if (!(words[i] = backend->largerMagnitudes(words[2 * i], words[2 * i + 1], type)))
          return {};
    Elements pair =
        *convertFloats(b, *backend, {{words[0], 0}, {words[0], 1}}, type, b.getF32Type(), {});
    terms.push_back(
        llvm::map_to_vector(pair, [&](Element each) { return b.value<LLVM::FAbsOp>(each.value); }));
  }
  return terms;
}

void Distributor::visitReduce(ReduceOp op) {
  Layout from = layoutOf(op.getSource()), to = layoutOf(op);
  Shape fine = shapeOf(op.getSource()), coarse = shapeOf(op.getType());
  auto masked = op.getSource().getDefiningOp<arith::AndIOp>();
  APInt mask;
  bool dropsSigns = masked && op.getCombiner() == Combiner::Max &&
                    matchPattern(masked.getRhs(), m_ConstantInt(&mask)) && mask == INT32_MAX;
  SmallVector<Exprs> blocks(to.registers());
  for (auto [i, element] : llvm::enumerate(values[dropsSigns ? masked.getLhs() : op.getSource()]))
    blocks[to.registerOf(fine.coarsen(combine(from.reg, i), coarse))].push_back(b(element.value));
  if (dropsSigns)
    for (Exprs &block : blocks)
      block = {largestWithoutSign(block)};
  if (SmallVector<Exprs> fewer = packedMagnitudes(op); !fewer.empty())
    blocks = fewer;
  int lanes = 0;
  for (auto [bit, basis] : llvm::enumerate(from.lane))
    lanes |= basis != 0 && to.lane[bit] == 0 ? 1 << bit : 0;
  for (const Exprs &block : blocks)
    values[op].push_back(
        {backend->reduceLanes(combineAll(op.getCombiner(), block), lanes, op.getCombiner()), 0});
}

/// Doubles the blocks in which the prefix sums are right, one bit of the offset at a time.
void Distributor::visitScan(ScanOp op) {
  Layout layout = layoutOf(op);
  Exprs prefixes = b.all(flatten(ValueRange(op.getSource()))), totals = prefixes;
  for (int basis : powers(1, shapeOf(op.getType()).size())) {
    // If all that is left lies along the lanes, the chip may have a quicker way.
    if (layout.lane == powers(basis, shapeOf(op.getType()).size()))
      if (Expr sums = backend->scanLanes(totals.front())) {
        for (Expr &prefix : prefixes)
          prefix = prefix + (sums - totals.front());
        break;
      }
    int partner = layout.registerOf(basis);
    int laneBit = Layout{layout.lane, {}, {}}.registerOf(basis);
    Exprs before = totals;
    DenseMap<Value, Expr> shuffled;
    std::map<std::pair<const void *, const void *>, Expr> sums;
    for (size_t i = 0; i < totals.size(); ++i) {
      Expr other = before[i ^ partner];
      if (laneBit) {
        auto [entry, isNew] = shuffled.try_emplace(other);
        if (isNew)
          entry->second = backend->shuffleXor(other, laneBit);
        other = entry->second;
        prefixes[i] = prefixes[i] + select(unequal(lane & laneBit, 0), other, 0);
      } else if (i & partner) {
        prefixes[i] = prefixes[i] + other;
      }
      const void *one = before[i].getAsOpaquePointer(), *two = other.getAsOpaquePointer();
      auto [sum, isNew] = sums.try_emplace(std::minmax(one, two));
      if (isNew)
        sum->second = before[i] + other;
      totals[i] = sum->second;
    }
  }
  unflatten(op.getResult(), valuesOf(prefixes));
}

void Distributor::visitAnyAbove(AnyAboveOp op) {
  Layout layout = layoutOf(op.getSource());
  llvm::MapVector<Value, Expr> largest;
  for (auto [i, element] : llvm::enumerate(values.lookup(op.getSource()))) {
    Expr &each =
        largest[elementAt(op.getLimit(), shapeOf(op.getSource()), combine(layout.reg, i)).value];
    each = each ? max(each, b(element.value)) : b(element.value);
  }
  Expr isAbove = b.constant(b.getI1Type(), 0);
  for (auto [limit, value] : largest)
    isAbove = isAbove | (value > b(limit));
  define(op, backend->anyLane(isAbove));
}

} // namespace mla
