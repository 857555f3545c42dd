// Reads where a sequence's queries and tokens are. Whatever the batch's arrays hold, the results
// lie within the buffers.

#ifndef MLA_CONVERSION_MLATOTILE_SEQUENCES_H
#define MLA_CONVERSION_MLATOTILE_SEQUENCES_H

#include "mla/Dialect/MLA/Decode.h"

namespace mla {

struct Sequence {
  /// `index` is a scalar or a tile, and lies in the batch.
  Sequence(const Decode &decode, tile::Expr index);

  /// As mla.tokens has them.
  struct Tokens {
    tile::Expr start, first, limit;
  };
  llvm::SmallVector<Tokens> tokens; ///< For each KV source.
  Queries queries;
  tile::Expr invalid;
};

/// The first of a sequence's query tokens and their count, as the batch's arrays have them.
std::pair<tile::Expr, tile::Expr> uncheckedQueries(const Decode &decode, tile::Expr index);

} // namespace mla

#endif // MLA_CONVERSION_MLATOTILE_SEQUENCES_H
