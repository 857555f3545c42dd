// The kernel parameters that stand for an operand. Each is added to the kernel when it is first
// asked for, under the name by which the runtime binds it.

#ifndef MLA_DIALECT_MLA_PARAMS_H
#define MLA_DIALECT_MLA_PARAMS_H

#include "mla/Bundle/Params.h"
#include "mla/Dialect/Tile/Builder.h"

namespace mla {

class Params {
public:
  /// `operand` is an argument of the kernel, and has a name.
  Params(tile::Builder &b, mlir::Value operand);
  Params(tile::Builder &b, llvm::StringRef name) : b(b), name(name) {}

  tile::Expr address() const;
  tile::Expr operator[](Property property) const;
  /// Entry `index` of the operand, or of one of its arrays, as an i32. If the entries `mayBeWide`,
  /// a run says whether they have 64 bits; those saturate. `start` is in bytes.
  tile::Expr indexAt(std::optional<Property> array, tile::Expr index, tile::Expr mask,
                     bool mayBeWide, tile::Expr start = {}) const;
  /// The f32 at the `pointer`, or the `value` if that is null, for an `index` that is 0.
  static tile::Expr scalar(tile::Expr pointer, tile::Expr value, tile::Expr index);

private:
  tile::Builder &b;
  llvm::StringRef name;
};

/// The extent of the grid's axis 0.
tile::Expr workgroupCount(tile::Builder &b);
/// Fails, with a diagnostic, unless the buffers, caches and batches that `op` takes have names.
mlir::LogicalResult requireNames(mlir::Operation *op);

} // namespace mla

#endif // MLA_DIALECT_MLA_PARAMS_H
