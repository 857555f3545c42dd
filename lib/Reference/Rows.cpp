// The oracle's reading of each cache format. It takes nothing from the compiler's table but the
// names, so that the two check each other.

#include "mla/Bundle/Bundle.h"
#include "mla/Reference/Numbers.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

namespace mla {
namespace {

using enum ElementType;

struct Place {
  bool isAside;
  int offset;
};
Place inRow(int offset) { return {false, offset}; }
Place inAside(int offset) { return {true, offset}; }

/// The next values of a key.
struct Part {
  ElementType type;
  int count;
  Place place;
  /// How many share a scale; 0 if they have none of their own.
  int block = 0;
  ElementType scaleType = F32;
  Place scales = {};
  /// A block's largest magnitude counts as at least `least`, and is scaled to at most `top`.
  float least = 0, top = 448;
  int copies = 1; ///< Of each scale.
};

std::vector<Part> partsOf(KvFormat format, int latent, int rotary) {
  std::string_view name = nameOf(format);
  int width = latent + rotary;
  for (ElementType type : {BF16, F16, FP8, FP8Fnuz, E5M2})
    if (name == nameOf(type))
      return {{type, width, inRow(0)}};
  if (name == "mxfp4")
    return {{FP4, width, inRow(0), 32, E8M0, inAside(0), 0, 6}};
  if (name == "fp8_block")
    return {{FP8, 512, inRow(0), 128, F32, inRow(512)}, {BF16, rotary, inRow(528)}};
  if (name == "fp8_block_fnuz")
    return {{FP8Fnuz, 512, inRow(0), 128, F32, inRow(512), 0, 224}, {BF16, rotary, inRow(528)}};
  if (name == "v4")
    return {{FP8, 448, inRow(0), 64, E8M0, inAside(0), 1e-4}, {BF16, 64, inRow(448)}};
  if (name == "v4_aiter")
    return {{FP8, 448, inRow(0), 64, E8M0, inRow(448), 1e-8, 448, 2}, {BF16, 64, inAside(0)}};
  if (name == "v41_interleaved")
    return {{FP8, 512, inRow(0), 32, E8M0, inRow(512), 1e-4}};
  if (name == "v41_paged")
    return {{FP8, 512, inRow(0), 32, E8M0, inAside(0), 1e-4}};
  if (name == "v41_fp4_interleaved")
    return {{FP4, 512, inRow(0), 16, FP8, inRow(256), 0, 6}};
  if (name == "v41_fp4_paged")
    return {{FP4, 512, inRow(0), 16, FP8, inAside(0), 0, 6}};
  if (name == "v4_fnuz")
    return {{FP8Fnuz, 448, inRow(0), 64, E8M0, inAside(0), 1e-4, 224}, {BF16, 64, inRow(448)}};
  if (name == "v41_fnuz")
    return {{FP8Fnuz, 512, inRow(0), 32, E8M0, inRow(512), 1e-4, 224}};
  fail(MLAC_INTERNAL_ERROR, "the oracle cannot read a cache in ", name);
}

/// NaN if any value is not finite.
float scaleFor(const Part &part, std::span<const double> block) {
  float largest = part.least;
  for (double value : block) {
    if (!std::isfinite(value))
      return NAN;
    largest = std::max<float>(largest, std::abs(value));
  }
  if (part.scaleType == E8M0)
    return std::exp2(std::max(std::ceil(std::log2(double{largest} / part.top)), -127.0));
  return std::max(largest / part.top, part.scaleType == F32 ? FLT_MIN : 0x1p-9f);
}

} // namespace

ElementType elementOf(KvFormat format) { return partsOf(format, 512, 0).front().type; }

void decodeRow(const CacheShape &shape, const uint8_t *row, const uint8_t *aside, double scale,
               std::span<double> values) {
  auto at = [&](Place place) { return (place.isAside ? aside : row) + place.offset; };
  for (const Part &part : partsOf(shape.format, shape.latent, shape.rotary)) {
    for (int first = 0, step = part.block ? part.block : part.count; first < part.count;
         first += step)
      loadValues(part.type, at(part.place) + first * bitsOf(part.type) / 8,
                 part.block ? loadValue(part.scaleType, at(part.scales), first / step * part.copies)
                 : hasTensorScale(shape.format) ? scale
                                                : 1,
                 values.subspan(first, step));
    values = values.subspan(part.count);
  }
}

void encodeRow(const CacheShape &shape, std::span<const double> values, double scale, uint8_t *row,
               uint8_t *aside) {
  auto at = [&](Place place) { return (place.isAside ? aside : row) + place.offset; };
  for (const Part &part : partsOf(shape.format, shape.latent, shape.rotary)) {
    float divisor = hasTensorScale(shape.format) ? scale : 1;
    for (int i = 0; i < part.count; ++i) {
      if (part.block && i % part.block == 0) {
        float wanted = scaleFor(part, values.subspan(i, part.block));
        int index = i / part.block * part.copies;
        for (int copy = 0; copy < part.copies; ++copy)
          storeValue(part.scaleType, at(part.scales), index + copy, wanted);
        divisor = loadValue(part.scaleType, at(part.scales), index);
      }
      storeValue(part.type, at(part.place), i, static_cast<float>(values[i]) / divisor);
    }
    values = values.subspan(part.count);
  }
}

} // namespace mla
