// The cache formats, as one table. Their names, the runtime's checks, and how kernels read, widen
// and append tokens all follow from it. The oracle keeps its own reading of each, on purpose.

#ifndef MLA_BUNDLE_FORMATS_H
#define MLA_BUNDLE_FORMATS_H

#include "mla/Bundle/KernelSpec.h"

#include <optional>
#include <span>
#include <string_view>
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
  const char *usedBy = "";
  /// What engines call it, with spaces between. Several formats may share such a name.
  const char *aliases = "";
  /// On gfx942 engines mean e4m3fnuz by those names. If this is set, they use this format there
  /// too.
  bool isUsedBesideFnuz = false;
  /// The widths that it requires, if any.
  std::optional<int> latent = {}, rotary = {};
  bool hasTensorScale = false; ///< One f32 scales all of its values.
  int rowPadding = 1;          ///< A row is a multiple of so many bytes.
  int paddedRow = 0;           ///< A cache may pad shorter rows to so many bytes.
  int pagePadding = 16;        ///< Engines start each page at a multiple of so many bytes.

  /// Where the second rows are, if there are any.
  enum Aside : uint8_t { None, InTensor, AfterPageRows } aside = None;
  int asideAlignment = 1; ///< Of those rows, which are padded to it.

  // How `append` chooses scales.
  int scaleCopies = 1;       ///< So many neighbouring blocks share one scale, which each stores.
  double leastMagnitude = 0; ///< A block's largest magnitude counts as at least this.
  double largestValue = 0;   ///< What that is scaled to, if not to the largest of its type.
};

/// By mlac_kv_format.
std::span<const CacheFormat> cacheFormats();
inline const CacheFormat &formatOf(KvFormat format) {
  return cacheFormats()[static_cast<size_t>(format)];
}
/// Without the empty ones.
std::vector<Field> fieldsOf(KvFormat format, int latent, int rotary);

inline bool hasTensorScale(KvFormat format) { return formatOf(format).hasTensorScale; }
/// The bytes of a token's row, with its padding.
int rowBytes(KvFormat format, int latent, int rotary);

/// How a cache looks as tensors.
struct CacheShape {
  CacheShape() = default;
  CacheShape(KvFormat format, int latent, int rotary, int pageSize);
  /// A decode's or an append's cache, or else the second one.
  static CacheShape of(const KernelSpec &spec, bool isExtra = false);

  KvFormat format = {};
  int latent = 0, rotary = 0, pageSize = 1;
  CacheFormat::Aside aside = CacheFormat::None;
  /// The bytes of a token's row and second row, and of those the ones before the padding.
  int rowBytes = 0, asideBytes = 0, usedBytes = 0, usedAsideBytes = 0;
  int paddedBytes = 0; ///< Those of a longer row that the cache may have, or 0.
  /// The mlac_dtype of the cache, and of a second tensor. Those of one byte may be MLAC_U8 too.
  int32_t dtype = MLAC_U8, asideDtype = MLAC_U8;

  /// The bytes along the last axis of the cache.
  int axisBytes() const {
    return rowBytes + (aside == CacheFormat::AfterPageRows ? asideBytes : 0);
  }
  /// All of a token's bytes.
  int tokenBytes() const { return rowBytes + asideBytes; }
};

/// What a caller knows of a cache, apart from the name of its format.
struct FormatClues {
  std::string target = {}; ///< Empty if unknown.
  std::optional<int> latent = {}, rotary = {};
  /// Its mlac_dtype, and the bytes along its last axis.
  std::optional<int32_t> dtype = {};
  std::optional<int64_t> axisBytes = {};
  bool hasSecondTensor = false;
};

/// The format that has `name` in any case, or the only one that the clues leave of those that
/// engines call so. Without a name the clues alone decide. `argument` is named in the error.
KvFormat findFormat(std::string_view name, std::string_view argument, const FormatClues &clues);

/// The C API's number for a type; MLAC_U8 if it has none.
int32_t dtypeOf(ElementType type);
/// 0 and null for a number that is no mlac_dtype.
inline int bytesOfDtype(int32_t dtype) {
  constexpr int bytes[] = {2, 2, 1, 1, 4, 4, 1, 8, 1};
  return static_cast<uint32_t>(dtype) < std::size(bytes) ? bytes[dtype] : 0;
}
const char *nameOfDtype(int32_t dtype);

} // namespace mla

#endif // MLA_BUNDLE_FORMATS_H
