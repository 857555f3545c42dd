// What the merge within a decode and mla.merge_parts have in common. Parts are merged in the order
// of their numbers, whoever does it, so the bits do not depend on timing.

#ifndef MLA_CONVERSION_MLATOTILE_MERGING_H
#define MLA_CONVERSION_MLATOTILE_MERGING_H

#include "mla/Dialect/MLA/Decode.h"

namespace mla {

/// Columns from `start` on, of rows that have `width`.
struct Columns {
  tile::Expr start;
  int count, width;

  /// Null if all of them always exist.
  tile::Expr mask() const;
};

/// The buffers that take a result. `sinks` may be null.
struct Outputs {
  mlir::Value out, lse, sinks = {};
};

void storeResult(tile::Builder &b, tile::Expr values, tile::Expr lse, const QueryRows &rows,
                 tile::Expr firstQuery, Columns columns, Outputs to);

/// One step of a merge reads `parts` parts of `rows` rows, as a tile with the parts innermost.
struct MergeTile {
  int rows, parts, cols;
  int vector = 4;

  Layout layout(Threads threads) const;
};

/// Reads the LSE and the values of a column of (row, part) pairs. A third tile, if there is one,
/// scales blocks of the values. Pairs that are not present may have any finite values.
using PartReader =
    llvm::function_ref<tile::Exprs(tile::Expr row, tile::Expr part, tile::Expr isPresent)>;

/// Gives the merged values and their LSE. If the `count` of parts `fitsTile`, there is no loop.
tile::Exprs mergeParts(tile::Builder &b, MergeTile tile, tile::Expr count, PartReader read,
                       bool fitsTile = false);

} // namespace mla

#endif // MLA_CONVERSION_MLATOTILE_MERGING_H
