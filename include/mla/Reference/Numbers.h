// The number formats of tensors and cache rows, on the host. Encoding rounds to nearest even.

#ifndef MLA_REFERENCE_NUMBERS_H
#define MLA_REFERENCE_NUMBERS_H

#include "mla/Bundle/Formats.h"

#include <span>

namespace mla {

/// Of two fp4 values in a byte, the even one is the low nibble.
double loadValue(ElementType type, const void *data, int64_t index);
void loadValues(ElementType type, const void *data, double scale, std::span<double> values);
/// The types of 8 bits and fewer saturate. An E8M0 value must be a power of two, or NaN.
void storeValue(ElementType type, void *data, int64_t index, double value);
/// The largest finite value of a type of 16 bits or fewer.
double largestValue(ElementType type);

/// A token's two rows are at `row` and `aside`. `scale` counts if the format has one for all.
void decodeRow(const CacheShape &shape, const uint8_t *row, const uint8_t *aside, double scale,
               std::span<double> values);
/// It chooses scales as the engines do, and leaves padding alone.
void encodeRow(const CacheShape &shape, std::span<const double> values, double scale, uint8_t *row,
               uint8_t *aside);

/// The type of a cache's first values.
ElementType elementOf(KvFormat format);

} // namespace mla

#endif // MLA_REFERENCE_NUMBERS_H
