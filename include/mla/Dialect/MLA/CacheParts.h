// A format's fields, as the tiles that kernels read and write.

#ifndef MLA_DIALECT_MLA_CACHEPARTS_H
#define MLA_DIALECT_MLA_CACHEPARTS_H

#include "mla/Bundle/Formats.h"

namespace mla {

/// The latent width as the tiles have it.
int paddedLatent(int latent);

/// One run of a cached token.
struct CachePart {
  std::string name;
  ElementType type;
  int width;     ///< In elements.
  int columns;   ///< The width in a tile, with padding.
  int offset;    ///< In bytes, from the start of the token's row.
  int alignment; ///< In bytes.
  bool isAside;  ///< It lies in the token's second row.
  int column;    ///< Where a tail starts among the latent values.

  int bytes() const { return columns * bitsOf(type) / 8; }
};

/// They are `latent`, a `tail` of latent values in another type, and `rotary`, each with `_scales`.
struct CacheParts : std::vector<CachePart> {
  CacheParts(KvFormat format, int latent, int rotary);

  /// Null if the format has none of that name.
  const CachePart *find(std::string_view name) const;
};

} // namespace mla

#endif // MLA_DIALECT_MLA_CACHEPARTS_H
