// Builds arith, scf and tile ops from C++ expressions. Scalars and coarse tiles broadcast to the
// finest operand, and C++ numbers take the other operand's type.

#ifndef MLA_DIALECT_TILE_BUILDER_H
#define MLA_DIALECT_TILE_BUILDER_H

#include "mla/Dialect/Tile/Tile.h"
#include "mlir/IR/Matchers.h"

namespace mla::tile {

/// The fields of an IEEE 754 binary32.
inline constexpr int f32MantissaBits = 23, f32Bias = 127;

class Builder;

/// A value, with the builder that extends it. Integers are signed, except to `/`, `%` and `>>`.
class Expr : public mlir::Value {
public:
  Expr() = default;
  Expr(Builder &builder, mlir::Value value) : Value(value), owner(&builder) {}

  Builder &builder() const { return *owner; }
  Shape shape() const { return shapeOf(getType()); }
  /// A constant of this value's element type.
  Expr like(double number) const;
  /// Converts by value: between floats, between unsigned integers, or from one to the other.
  Expr to(mlir::Type element) const;
  Expr toI64() const;
  Expr toF32() const;
  Expr bitcast(mlir::Type element) const;
  Expr broadcast(Shape fine) const;
  Expr reduce(Combiner combiner, Shape coarse) const;
  Expr reshape(Shape other) const;
  /// Puts the offsets' low bits in that `order`, or back from it.
  Expr reorder(const Bases &order) const;
  Expr restore(const Bases &order) const;
  Expr pin(const Layout &layout) const;
  Expr slice(Shape block, int row, int column) const;
  Expr insert(Expr part, int row, int column) const;
  /// Combines the whole tile into a scalar.
  Expr total(Combiner combiner) const;
  /// The element at a row-major offset, which a tile of one element does without.
  Expr extract(mlir::Value offset = {}) const;

private:
  Builder *owner = nullptr;
};

using Exprs = llvm::SmallVector<Expr>;

#define MLA_BINARY(name)                                                                           \
  Expr name(Expr left, Expr right);                                                                \
  inline Expr name(Expr left, double right) { return name(left, left.like(right)); }               \
  inline Expr name(double left, Expr right) { return name(right.like(left), right); }
MLA_BINARY(operator+)
MLA_BINARY(operator-)
MLA_BINARY(operator*)
MLA_BINARY(operator/)
MLA_BINARY(operator%)
MLA_BINARY(operator&)
MLA_BINARY(operator|)
MLA_BINARY(operator^)
MLA_BINARY(operator<<)
MLA_BINARY(operator>>)
MLA_BINARY(operator<)
MLA_BINARY(operator<=)
MLA_BINARY(operator>)
MLA_BINARY(operator>=)
MLA_BINARY(equal)
MLA_BINARY(unequal)
MLA_BINARY(min)
MLA_BINARY(max)
MLA_BINARY(minUnsigned)
MLA_BINARY(belowUnsigned)
MLA_BINARY(shiftSigned)
#undef MLA_BINARY

Expr select(Expr condition, Expr yes, Expr no);
inline Expr select(Expr condition, Expr yes, double no) {
  return select(condition, yes, yes.like(no));
}
inline Expr select(Expr condition, double yes, Expr no) {
  return select(condition, no.like(yes), no);
}
/// Both conditions, where a null one holds always.
Expr both(Expr first, Expr second);
/// Either condition, where a null one never holds.
Expr either(Expr first, Expr second);
Expr negate(Expr condition);
Expr abs(Expr value);
Expr exp2(Expr value);
Expr log2(Expr value);
/// A quotient that may be off in its last bits.
Expr divideFast(Expr dividend, Expr divisor);
/// The largest finite value of a float type.
double largestOf(mlir::Type type);
/// f32 rounded to `element`. In a type that has no infinity, values beyond the range become its
/// ends.
Expr saturate(Expr value, mlir::Type element);
/// A pointer moved by a number of bytes; i32 counts as unsigned.
Expr advance(Expr pointer, Expr bytes);
Expr advance(Expr pointer, int bytes);
Expr isPresent(Expr pointer);

/// The operands that tile.load, tile.store and tile.fetch share.
struct Address {
  Expr base, offsets, mask = {}, rows = {};
  int width = 0; ///< 0 for all columns.
  int alignment = 16;
  bool isCoherent = false; ///< For a load.
};

class Builder : public mlir::ImplicitLocOpBuilder {
public:
  /// Inserts before `op`.
  explicit Builder(mlir::Operation *op);
  Builder(const Builder &) = delete;

  template <typename Op, typename... Args>
  Op make(Args &&...args) {
    return Op::create(*this, getLoc(), std::forward<Args>(args)...);
  }
  template <typename Op, typename... Args>
  Expr value(Args &&...args) {
    return {*this, createOrFold<Op>(std::forward<Args>(args)...)};
  }
  Expr operator()(mlir::Value value) { return {*this, value}; }
  Exprs all(mlir::ValueRange values);

  Expr constant(mlir::Type type, double number);
  Expr i32(int number) { return constant(getI32Type(), number); }
  Expr i64(int64_t number) { return value<mlir::arith::ConstantOp>(getI64IntegerAttr(number)); }
  Expr f32(double number) { return constant(getF32Type(), number); }
  Expr filled(Shape shape, double number) { return f32(number).broadcast(shape); }
  /// Of a scalar, a pointer or a tile.
  Expr zero(mlir::Type type);
  Expr iota(Shape shape);
  Expr workgroupId(int axis);

  /// The kernel argument of that name, which is added if the kernel has none yet.
  Expr param(const llvm::Twine &name, mlir::Type type);

  /// `base[index]` of 32-bit words that the launch does not write, for a scalar or a tile of
  /// indices. It is zero where `mask` is false.
  Expr lookUp(Expr base, Expr index, mlir::Type element, Expr mask = {});
  Expr load(const Address &address, Shape shape, mlir::Type element, bool isConstant);
  void store(const Address &address, Expr tile);
  FetchOp fetch(const Address &address, Shape shape, mlir::Type element);
  Expr localLoad(mlir::Value buffer);
  /// Puts a tile, or a scalar, into a buffer of its own. The first thread that holds an element
  /// writes it.
  Expr stash(Expr tile);
  /// Gives an op with effects to `role`.
  template <typename Op>
  Op inRole(Op op) {
    if (role)
      op->setAttr(roleAttrName, role);
    return op;
  }
  /// Whether any element of `tile` that this wave holds exceeds `limit`.
  Expr anyAbove(Expr tile, double limit);

  void when(Expr condition, llvm::function_ref<void()> body);
  Exprs branch(Expr condition, llvm::function_ref<Exprs()> yes, llvm::function_ref<Exprs()> no);
  /// `body` takes the index and the carried values, and gives their successors.
  mlir::scf::ForOp loop(Expr begin, Expr end, Expr step, const Exprs &carried,
                        llvm::function_ref<Exprs(Expr, Exprs)> body);
  Exprs loopWhile(const Exprs &carried, llvm::function_ref<Expr(Exprs)> condition,
                  llvm::function_ref<Exprs(Exprs)> body);
  Exprs leader(llvm::function_ref<Exprs()> body);
  /// Hands i32 scalars that only the leader has to all threads.
  Exprs share(const Exprs &scalars);

  /// Those of the role that is being built, or else of the kernel.
  Threads threads();

  mlir::func::FuncOp kernel;
  /// Whose program is being built, before warps are specialized; null for the kernel's own waves.
  RoleAttr role;
};

llvm::SmallVector<mlir::Value> valuesOf(llvm::ArrayRef<Expr> exprs);

} // namespace mla::tile

#endif // MLA_DIALECT_TILE_BUILDER_H
