#include "mla/Reference/Numbers.h"

#include "mla/Bundle/Bundle.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>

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
    code = std::min(code, largest + hasInfinity);
    bool wouldBeNan = code == 0 && nan == sign;
    return std::signbit(value) && !wouldBeNan ? code | sign : code;
  }

  unsigned sign;
  int mantissaBits, bias;
  unsigned largest, nan;
  bool hasInfinity;
  std::vector<double> values; ///< By code.
};

const SmallFloat &formatOf(ElementType type) {
  static const SmallFloat formats[] = {{16, 7, 127, 0x7F7F, 0x7FC0, true},
                                       {16, 10, 15, 0x7BFF, 0x7E00, true},
                                       {8, 3, 7, 0x7E, 0x7F, false},
                                       {8, 3, 8, 0x7F, 0x80, false}};
  return formats[static_cast<int>(type)];
}

const SmallFloat &e2m1() {
  static const SmallFloat format{4, 1, 1, 7, 0, false};
  return format;
}

constexpr int e8m0Bias = 127, e8m0Nan = 255;
constexpr double e2m1Maximum = 6;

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

void loadValues(ElementType type, const uint8_t *data, double scale, std::span<double> values) {
  const double *table = formatOf(type).values.data();
  for (size_t i = 0; i < values.size(); ++i)
    values[i] = scale * table[isFp8(type) ? data[i] : loadBits<uint16_t>(data, i)];
}

void storeValues(ElementType type, uint8_t *data, double scale, std::span<const double> values) {
  for (size_t i = 0; i < values.size(); ++i)
    storeValue(type, data, i, values[i] / scale);
}

/// NaN if any value is.
double largestMagnitude(std::span<const double> values) {
  double largest = 0;
  for (double value : values)
    largest = std::isnan(value) || std::abs(value) > largest ? std::abs(value) : largest;
  return largest;
}

/// Each block takes the least power of two that keeps its values in range.
void encodeMxfp4(std::span<const double> values, uint8_t *row, uint8_t *blockScales) {
  for (size_t start = 0; start < values.size(); start += mxBlock) {
    double largest = largestMagnitude(values.subspan(start, mxBlock));
    bool finite = std::isfinite(largest);
    int exponent = finite ? std::clamp<double>(std::ceil(std::log2(largest / e2m1Maximum)),
                                               -e8m0Bias, e8m0Bias)
                          : 0;
    blockScales[start / mxBlock] = finite ? exponent + e8m0Bias : e8m0Nan;
    auto code = [&](size_t i) { return e2m1().encode(std::ldexp(values[i], -exponent)); };
    for (size_t i = start; i < start + mxBlock; i += 2)
      row[i / 2] = code(i) | code(i + 1) << 4;
  }
}

} // namespace

double loadValue(ElementType type, const void *data, int64_t index) {
  if (type == ElementType::F32)
    return loadBits<float>(data, index);
  return formatOf(type)
      .values[isFp8(type) ? loadBits<uint8_t>(data, index) : loadBits<uint16_t>(data, index)];
}

void storeValue(ElementType type, void *data, int64_t index, double value) {
  if (type == ElementType::F32)
    storeBits<float>(data, index, value);
  else if (isFp8(type))
    storeBits<uint8_t>(data, index, formatOf(type).encode(value));
  else
    storeBits<uint16_t>(data, index, formatOf(type).encode(value));
}

double fp8Maximum(ElementType type) { return formatOf(type).values[formatOf(type).largest]; }

ElementType elementOf(KvFormat format) {
  return format == KvFormat::BF16      ? ElementType::BF16
         : format == KvFormat::F16     ? ElementType::F16
         : format == KvFormat::FP8Fnuz ? ElementType::FP8Fnuz
                                       : ElementType::FP8;
}

void decodeRow(const KernelSpec &spec, const uint8_t *row, const uint8_t *blockScales, double scale,
               std::span<double> values) {
  if (spec.kvFormat == KvFormat::MXFP4) {
    const double *table = e2m1().values.data();
    for (size_t start = 0; start < values.size(); start += mxBlock) {
      int code = blockScales[start / mxBlock];
      double factor = code == e8m0Nan ? NAN : std::ldexp(1.0, code - e8m0Bias);
      for (size_t i = start; i < start + mxBlock; ++i)
        values[i] = factor * table[row[i / 2] >> (i % 2 * 4) & 0xF];
    }
  } else if (spec.kvFormat == KvFormat::FP8Block) {
    int blocks = spec.latent / fp8Block;
    const uint8_t *scales = row + spec.latent;
    for (int i = 0; i < blocks; ++i)
      loadValues(ElementType::FP8, row + i * fp8Block, loadBits<float>(scales, i),
                 values.subspan(i * fp8Block, fp8Block));
    loadValues(ElementType::BF16, scales + blocks * sizeof(float), 1, values.subspan(spec.latent));
  } else {
    loadValues(elementOf(spec.kvFormat), row, hasTensorScale(spec.kvFormat) ? scale : 1, values);
  }
}

void encodeRow(const KernelSpec &spec, std::span<const double> values, double scale, uint8_t *row,
               uint8_t *blockScales) {
  if (spec.kvFormat == KvFormat::MXFP4) {
    encodeMxfp4(values, row, blockScales);
  } else if (spec.kvFormat == KvFormat::FP8Block) {
    int blocks = spec.latent / fp8Block;
    uint8_t *scales = row + spec.latent;
    for (int i = 0; i < blocks; ++i) {
      std::span block = values.subspan(i * fp8Block, fp8Block);
      float own = std::max<float>(largestMagnitude(block) / fp8Maximum(ElementType::FP8),
                                  std::numeric_limits<float>::min());
      storeBits(scales, i, own);
      storeValues(ElementType::FP8, row + i * fp8Block, own, block);
    }
    storeValues(ElementType::BF16, scales + blocks * sizeof(float), 1, values.subspan(spec.latent));
  } else {
    storeValues(elementOf(spec.kvFormat), row, hasTensorScale(spec.kvFormat) ? scale : 1, values);
  }
}

} // namespace mla
