// The cache formats, as one table. Their names, the runtime's checks, and how kernels read, widen
// and append tokens all follow from it. The oracle keeps its own reading of each, on purpose.

#ifndef MLA_BUNDLE_FORMATS_H
#define MLA_BUNDLE_FORMATS_H

#include "mla/Bundle/KernelSpec.h"

#include <optional>
#include <span>
#include <vector>

namespace mla {

int bitsOf(ElementType type);

/// Neighbouring numbers of one token.
struct Run {
  ElementType type;
  int count;
  int offset;           ///< In bytes, from the start of the token's row.
  bool isAside = false; ///< It lies in the token's second row.

  int end() const { return offset + count * bitsOf(type) / 8; }
};

/// Neighbouring values of a key, with a scale for each `block` of them if they have any. It lies in
/// the latent part, which is also the value, or it is the rotary part.
struct Field {
  Run values;
  std::optional<Run> scales = {};
  int block = 0;
};

struct CacheFormat {
  const char *name;
  /// A token's fields, in the order of the key's columns.
  std::vector<Field> (*layOut)(int latent, int rotary);
  /// What engines call it, with spaces between.
  const char *aliases = "";
  /// The widths that it requires, if any.
  std::optional<int> latent = {}, rotary = {};
  bool hasTensorScale = false; ///< One f32 scales all of its values.
  int rowPadding = 1;          ///< A row is a multiple of so many bytes.

  /// Where the second rows are, if there are any.
  enum Aside : uint8_t { None, InTensor, AfterPageRows } aside = None;
  int asideAlignment = 1; ///< Of those rows, which are padded to it.

  // How `append` chooses scales.
  int scaleCopies = 1;       ///< So many neighbouring blocks share one scale, which each stores.
  double leastMagnitude = 0; ///< A block's largest magnitude counts as at least this.
};

/// By mlac_kv_format.
std::span<const CacheFormat> cacheFormats();
inline const CacheFormat &formatOf(KvFormat format) {
  return cacheFormats()[static_cast<size_t>(format)];
}
/// Without the empty ones.
std::vector<Field> fieldsOf(KvFormat format, int latent, int rotary);

inline bool hasTensorScale(KvFormat format) { return formatOf(format).hasTensorScale; }
/// The bytes of a token's row, and of its second one.
int rowBytes(KvFormat format, int latent, int rotary);
int asideBytes(KvFormat format, int latent, int rotary);

} // namespace mla

#endif // MLA_BUNDLE_FORMATS_H
