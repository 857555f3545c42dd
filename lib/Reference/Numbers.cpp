#include "mla/Reference/Numbers.h"

#include "mla/Bundle/Bundle.h"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace mla {
namespace {

/// A float with a sign bit on top. Magnitudes above `largest` are infinite or NaN.
struct SmallFloat {
  SmallFloat(int bits, int mantissaBits, int bias, unsigned largest, unsigned nan, bool hasInfinity)
      : sign(1u << (bits - 1)), mantissaBits(mantissaBits), bias(bias), largest(largest), nan(nan),
        hasInfinity(hasInfinity), values(2 * sign) {
    for (unsigned code = 0; code < sign; ++code) {
      int exponent = code >> mantissaBits, one = 1 << mantissaBits;
      double value = std::ldexp(code % one + (exponent ? one : 0),
                                std::max(exponent, 1) - bias - mantissaBits);
      if (code > largest)
        value = hasInfinity && code == largest + 1 ? INFINITY : NAN;
      values[code] = value;
      values[code | sign] = -value;
    }
    if (nan == sign)
      values[nan] = NAN;
  }

  unsigned encode(double value) const {
    if (std::isnan(value))
      return nan;
    double magnitude = std::min(std::abs(value), 2 * values[largest]);
    int exponent = std::max(std::ilogb(magnitude), 1 - bias);
    // The rounded significand includes the leading one, which carries into the exponent's field.
    unsigned code = ((exponent + bias - 1) << mantissaBits) +
                    std::lrint(std::ldexp(magnitude, mantissaBits - exponent));
    code = std::min(code, largest + (hasInfinity && sign > 0x80));
    bool wouldBeNan = code == 0 && nan == sign;
    return std::signbit(value) && !wouldBeNan ? code | sign : code;
  }

  unsigned sign;
  int mantissaBits, bias;
  unsigned largest, nan;
  bool hasInfinity;
  std::vector<double> values; ///< By code.
};

const SmallFloat &codesOf(ElementType type) {
  // By ElementType. F32 needs none, and holds its place with the smallest.
  static const SmallFloat formats[] = {{16, 7, 127, 0x7F7F, 0x7FC0, true},
                                       {16, 10, 15, 0x7BFF, 0x7E00, true},
                                       {8, 3, 7, 0x7E, 0x7F, false},
                                       {8, 3, 8, 0x7F, 0x80, false},
                                       {4, 1, 1, 7, 0, false},
                                       {8, 2, 15, 0x7B, 0x7F, true},
                                       {8, 2, 16, 0x7F, 0x80, false},
                                       {4, 1, 1, 7, 0, false}};
  return formats[static_cast<int>(type)];
}

constexpr int e8m0Bias = 127, e8m0Nan = 255;

template <typename T>
T loadBits(const void *data, int64_t index) {
  T bits;
  std::memcpy(&bits, static_cast<const char *>(data) + index * sizeof(T), sizeof(T));
  return bits;
}

template <typename T>
void storeBits(void *data, int64_t index, T bits) {
  std::memcpy(static_cast<char *>(data) + index * sizeof(T), &bits, sizeof(T));
}

unsigned loadCode(int bits, const void *data, int64_t index) {
  return bits == 16  ? loadBits<uint16_t>(data, index)
         : bits == 8 ? loadBits<uint8_t>(data, index)
                     : loadBits<uint8_t>(data, index / 2) >> (index % 2 * 4) & 0xF;
}

} // namespace

double loadValue(ElementType type, const void *data, int64_t index) {
  if (type == ElementType::F32)
    return loadBits<float>(data, index);
  int code = loadCode(bitsOf(type), data, index);
  if (type == ElementType::E8M0)
    return code == e8m0Nan ? NAN : std::ldexp(1.0, code - e8m0Bias);
  return codesOf(type).values[code];
}

void loadValues(ElementType type, const void *data, double scale, std::span<double> values) {
  const double *table = codesOf(type).values.data();
  int bits = bitsOf(type);
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = scale * (bits == 32 ? loadBits<float>(data, i) : table[loadCode(bits, data, i)]);
}

void storeValue(ElementType type, void *data, int64_t index, double value) {
  if (type == ElementType::F32)
    return storeBits<float>(data, index, value);
  if (type == ElementType::E8M0)
    return storeBits<uint8_t>(data, index,
                              std::isnan(value) ? e8m0Nan : std::ilogb(value) + e8m0Bias);
  unsigned code = codesOf(type).encode(value);
  if (int shift = index % 2 * 4; bitsOf(type) == 4)
    storeBits<uint8_t>(data, index / 2,
                       (loadBits<uint8_t>(data, index / 2) & 0xF0 >> shift) | code << shift);
  else if (bitsOf(type) == 8)
    storeBits<uint8_t>(data, index, code);
  else
    storeBits<uint16_t>(data, index, code);
}

double largestValue(ElementType type) { return codesOf(type).values[codesOf(type).largest]; }

} // namespace mla
