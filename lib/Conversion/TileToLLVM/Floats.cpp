// Conversions between float types. What a chip has no instruction for is done on the bits, so every
// target reads and writes every format.

#include "Distributor.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

/// A float of 4 or 8 bits that has a sign.
struct NarrowFormat {
  int bits, mantissa, bias;
  enum { NoNan, AllOnes, NegativeZero, Ieee } nan;

  static std::optional<NarrowFormat> of(Type type) {
    if (isa<Float8E4M3FNType>(type))
      return {{8, 3, 7, AllOnes}};
    if (isa<Float8E4M3FNUZType>(type))
      return {{8, 3, 8, NegativeZero}};
    if (isa<Float8E5M2FNUZType>(type))
      return {{8, 2, 16, NegativeZero}};
    if (isa<Float8E5M2Type>(type))
      return {{8, 2, 15, Ieee}};
    if (isa<Float4E2M1FNType>(type))
      return {{4, 1, 1, NoNan}};
    return std::nullopt;
  }
  int sign() const { return 1 << (bits - 1); }
};

/// Moves what only `op` uses right before it. Each narrow result is then finished before the next
/// is begun, and a large tile never exists in f32 as a whole.
void gatherOperands(Operation *op) {
  for (Value operand : op->getOperands())
    if (Operation *source = operand.getDefiningOp();
        source && source->hasOneUse() && source->getBlock() == op->getBlock() && isPure(source) &&
        source->getNumRegions() == 0) {
      source->moveBefore(op);
      gatherOperands(source);
    }
}

class Converter {
public:
  Converter(tile::Builder &b, Backend &backend) : b(b), backend(backend) {}

  Exprs toF32(const Elements &source, Type from) {
    if (std::optional<NarrowFormat> format = NarrowFormat::of(from)) {
      for (Type via : std::initializer_list<Type>{b.getF32Type(), b.getF16Type()})
        if (Elements widened = backend.widen(source, from, via, {}); !widened.empty())
          return toF32(widened, via);
      return llvm::map_to_vector(source, [&](Element each) { return decode(each, *format); });
    }
    return llvm::map_to_vector(source, [&](Element each) {
      Expr word = b(each.value);
      if (from.isF32())
        return word;
      if (from.isF16())
        return backend.pack(each, 16).to(b.getI16Type()).bitcast(from).toF32();
      if (from.isBF16())
        return (each.index ? word & -0x10000 : word << 16).bitcast(b.getF32Type());
      return ((backend.pack(each, 8) & 0xff) << f32MantissaBits).bitcast(b.getF32Type());
    });
  }

  /// `isExact` promises that no value needs rounding.
  Elements fromF32(const Exprs &values, Type to, bool isExact) {
    Elements result;
    std::optional<NarrowFormat> format = NarrowFormat::of(to);
    for (size_t at = 0; at < values.size(); at = result.size()) {
      Expr value = values[at];
      size_t left = values.size() - at;
      if (to.isF32()) {
        result.push_back({value, 0});
      } else if (to.isBF16() && isExact) {
        result.push_back({value.bitcast(b.getI32Type()), 1});
      } else if (!format) {
        Expr pair = vectorOf({value, values[at + (left > 1)]});
        Expr word =
            reinterpret(b.value<arith::TruncFOp>(VectorType::get(2, to), pair), b.getI32Type());
        gatherOperands(word.getDefiningOp());
        for (int i = 0; i < std::min<int>(left, 2); ++i)
          result.push_back({word, i});
      } else if (Expr word =
                     left >= 4 ? backend.narrow(ArrayRef(values).slice(at, 4), to) : Expr()) {
        for (int i = 0; i < 4; ++i)
          result.push_back({word, i});
      } else {
        result.push_back({encode(value, *format), 0});
      }
    }
    return result;
  }

private:
  tile::Builder &b;
  Backend &backend;

  /// Puts the fields where an f32 has them, which is right for subnormals too, and mends the bias.
  Expr decode(Element element, NarrowFormat format) {
    Expr top = b(element.value) << 32 - format.bits * (element.index + 1);
    // This one is the first byte of an f16.
    if (format.nan == NarrowFormat::Ieee)
      return (top >> 24 << 8).to(b.getI16Type()).bitcast(b.getF16Type()).toF32();
    int shift = 8 - (format.bits - 1 - format.mantissa);
    int fields = INT32_MIN | (format.sign() - 1) << (f32MantissaBits - format.mantissa);
    Expr value = (shiftSigned(top, shift) & fields).bitcast(b.getF32Type()) *
                 std::ldexp(1.0, f32Bias - format.bias);
    if (format.nan == NarrowFormat::NoNan)
      return value;
    Expr code = top >> 32 - format.bits;
    Expr isNan = format.nan == NarrowFormat::AllOnes
                     ? equal(code & (format.sign() - 1), format.sign() - 1)
                     : equal(code, format.sign());
    return select(isNan, std::numeric_limits<double>::quiet_NaN(), value);
  }

  /// Rounds to the nearest, and ties to even.
  Expr encode(Expr value, NarrowFormat format) {
    Type word = b.getI32Type();
    Expr bits = value.bitcast(word), magnitude = bits & INT32_MAX;
    int dropped = f32MantissaBits - format.mantissa;
    Expr normal =
        ((magnitude + ((magnitude >> dropped) & 1) + ((1 << (dropped - 1)) - 1)) >> dropped) -
        ((f32Bias - format.bias) << format.mantissa);
    // Adding a number whose last bit is the smallest step rounds to such steps, and counts them.
    Expr anchor = b.f32(std::ldexp(1.0, dropped + 1 - format.bias));
    Expr size = magnitude.bitcast(b.getF32Type());
    Expr subnormal = (size + anchor).bitcast(word) - anchor.bitcast(word);
    Expr code = select(size < std::ldexp(1.0, 1 - format.bias), subnormal, normal);
    Expr withSign = code | ((bits >> 31) << format.bits - 1), isNan = unequal(value, value);
    switch (format.nan) {
    case NarrowFormat::NoNan:
      return select(isNan, 0, withSign);
    case NarrowFormat::AllOnes:
    case NarrowFormat::Ieee:
      return select(isNan, format.sign() - 1, withSign);
    case NarrowFormat::NegativeZero:
      break;
    }
    return select(isNan, format.sign(), select(equal(code, 0), 0, withSign));
  }
};

} // namespace

FailureOr<Elements> convertFloats(tile::Builder &b, Backend &backend, const Elements &source,
                                  Type from, Type to, const Elements &scales) {
  auto isKnown = [](Type type) { return elementTypeOf(type) || NarrowFormat::of(type); };
  if (!(isKnown(from) || isa<Float8E8M0FNUType>(from)) || !isKnown(to))
    return failure();
  bool isNarrow = NarrowFormat::of(from).has_value();
  if (Elements widened = isNarrow ? backend.widen(source, from, to, scales) : Elements{};
      !widened.empty())
    return widened;

  Converter converter(b, backend);
  Exprs values = converter.toF32(source, from);
  if (!scales.empty())
    for (auto [value, scale] :
         llvm::zip(values, converter.toF32(scales, b.getType<Float8E8M0FNUType>())))
      value = value * scale;
  return converter.fromF32(values, to, /*isExact=*/isNarrow);
}

} // namespace mla
