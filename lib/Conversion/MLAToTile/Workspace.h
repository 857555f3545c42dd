// How split-KV partials lie in the workspace.
//
// Each workgroup has a line for its rendezvous, and then two slots: for the head of its range, and
// for the tail. A slot holds the rows' values, their LSEs, and their scales.

#ifndef MLA_CONVERSION_MLATOTILE_WORKSPACE_H
#define MLA_CONVERSION_MLATOTILE_WORKSPACE_H

#include "Merging.h"

namespace mla {

class Workspace {
public:
  Workspace(tile::Builder &b, const Decode &decode);

  tile::Expr lineOf(tile::Expr workgroup) const;
  /// What one step of a merge of so many partials reads.
  MergeTile tileFor(int parts) const;

  void publish(tile::Expr isTail, tile::Expr values, tile::Expr lse, tile::Expr isPresent) const;
  /// The LSE and some columns of a column of (row, part) pairs, of the sequence that `owner`
  /// starts.
  tile::Exprs read(tile::Expr owner, tile::Expr row, tile::Expr part, Columns columns) const;
  /// Puts what was read back into the order of the columns.
  tile::Expr restore(tile::Expr values) const { return values.restore(order); }

private:
  tile::Builder &b;
  const Decode &decode;
  tile::Expr base;
  mlir::Type element;
  int rowBytes, lseOffset, scalesOffset, blocks, slotBytes, stride;
  /// Of the low bits of a column's number. A lane's columns are put together, if they lie apart.
  Bases order;
};

} // namespace mla

#endif // MLA_CONVERSION_MLATOTILE_WORKSPACE_H
