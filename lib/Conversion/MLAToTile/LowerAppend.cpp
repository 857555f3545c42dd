// Writes new tokens to their slots: each part of a format in turn, with its scales, and then zeros
// for its padding.

#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/Decode.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERAPPEND
#include "mla/Passes.h.inc"

namespace {

constexpr int nanScale = 255;

class Appender {
public:
  Appender(tile::Builder &b, AppendOp op)
      : b(b), op(op), type(op.getCache().getType()), format(formatOf(type.getFormat())),
        cache(b, op.getCache()), parts(partsOf(type)) {}

  void run() {
    constexpr int vector = 8;
    tokens = std::max(b.threads().count() * vector / paddedLatent(type.getLatent()), 1);
    setLaunchValue(b.kernel, "items", tokens);
    Expr count = Params(b, op.getLatent())[Property::Size0], first = b.workgroupId(0) * tokens;
    b.loop(first, count, workgroupCount(b) * tokens, {}, [&](Expr start, Exprs) {
      token = start + b.iota({tokens, 1});
      slot = Params(b, op.getSlots()).indexAt({}, token, token < count, op.getWideIndices());
      isStored = (token < count) & (slot >= 0);
      isStored = isStored & (slot / type.getPageSize() < cache[Property::Pages]);
      for (const char *name : {"latent", "tail", "rotary"})
        if (const CachePart *part = parts.find(name))
          append(*part);
      CacheShape shape(type.getFormat(), type.getLatent(), type.getRotary(), type.getPageSize());
      pad(/*isAside=*/false, shape.usedBytes, shape.rowBytes);
      pad(/*isAside=*/true, shape.usedAsideBytes, shape.asideBytes);
      if (shape.paddedBytes)
        pad(/*isAside=*/false, shape.rowBytes, shape.paddedBytes,
            cache[Property::RowBytes] > shape.rowBytes);
      return Exprs{};
    });
  }

private:
  tile::Builder &b;
  AppendOp op;
  CacheType type;
  const CacheFormat &format;
  Params cache;
  CacheParts parts;
  int tokens = 0;
  Expr token, slot, isStored;

  void append(const CachePart &part) {
    Shape shape{tokens, part.columns};
    Type element = elementOf(op.getLatent());
    bool isRotary = part.name == "rotary";
    Params input(b, isRotary ? op.getRotary() : op.getLatent());
    Expr base = advance(input.address(), isRotary ? 0 : part.column * bitsOf(element) / 8);
    Address source{base, token.toI64() * input[Property::Stride0], isStored, {}, part.width};
    Expr values = b.load(source, shape, element, /*isConstant=*/true)
                      .pin(Layout::coalesced(shape, 16, b.threads()))
                      .toF32();
    if (const CachePart *scales = parts.find(part.name + "_scales")) {
      values = scaleBlocks(values, typeOf(b.getContext(), part.type), *scales);
    } else if (format.hasTensorScale) {
      Expr pointer = cache[Property::Scale];
      values = values / Params::scalar(pointer, cache[Property::ScaleValue], b.i32(0));
    }
    store(part, saturate(values, typeOf(b.getContext(), part.type)));
  }

  /// Stores each block's scale, and gives the values divided by it.
  Expr scaleBlocks(Expr values, Type element, const CachePart &scales) {
    Type word = b.getI32Type(), scaleType = typeOf(b.getContext(), scales.type);
    auto bitsOfF32 = [](double number) { return std::bit_cast<int>(static_cast<float>(number)); };
    auto storeScales = [&](Expr each) { store(scales, each.broadcast({tokens, scales.columns})); };
    // Magnitudes compare as integers, with NaN above all.
    Expr largest = (values.bitcast(word) & INT32_MAX)
                       .reduce(Combiner::Max, {tokens, scales.columns / format.scaleCopies});
    largest = max(largest, bitsOfF32(format.leastMagnitude));
    Expr isFinite = largest < nanScale << f32MantissaBits;
    double goal = format.largestValue ? format.largestValue : largestOf(element);
    if (scales.type != ElementType::E8M0) {
      Expr scale = select(isFinite, largest.bitcast(b.getF32Type()) / goal,
                          std::numeric_limits<double>::quiet_NaN());
      double least = scaleType.isF32()
                         ? smallestScale
                         : APFloat::getSmallest(cast<FloatType>(scaleType).getFloatSemantics())
                               .convertToDouble();
      scale = saturate(select(scale < least, least, scale), scaleType);
      storeScales(scale);
      return values / scale.toF32();
    }
    // The least power of two that brings the block within the type's range.
    int top = bitsOfF32(goal), roundUp = (1 << f32MantissaBits) - 1 - top % (1 << f32MantissaBits);
    Expr exponent =
        max(((largest + roundUp) >> f32MantissaBits) - ((top >> f32MantissaBits) - f32Bias), 0);
    storeScales(select(isFinite, exponent, nanScale).to(b.getI8Type()));
    return values * ((2 * f32Bias - exponent) << f32MantissaBits).bitcast(b.getF32Type());
  }

  void pad(bool isAside, int start, int end, Expr mask = {}) {
    if (start >= end)
      return;
    int count = end - start, columns = ceilPowerOfTwo(count);
    CachePart padding{"", ElementType::E8M0, count, columns, start, 1, isAside, 0};
    store(padding, b.constant(b.getI8Type(), 0).broadcast({tokens, columns}),
          both(b.iota({1, columns}) < count, mask));
  }

  void store(const CachePart &part, Expr values, Expr mask = {}) {
    Expr offsets = (slot / type.getPageSize()).toI64() *
                   cache[part.isAside ? Property::ScalePageStride : Property::PageStride];
    offsets = offsets + (slot % type.getPageSize()).toI64() *
                            cache[part.isAside ? Property::ScaleStride : Property::TokenStride];
    Expr base = advance(part.isAside ? cache[Property::Scale] : cache.address(), part.offset);
    b.store({base, offsets, both(isStored, mask), {}, part.width, part.alignment}, values);
  }
};

struct LowerAppend : impl::LowerAppendBase<LowerAppend> {
  void runOnOperation() override {
    auto lower = [](tile::Builder &b, AppendOp op) { return Appender(b, op).run(), Exprs{}; };
    if (failed(lowerEach<AppendOp>(getOperation(), lower)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
