// What the passes that take a decode apart have to agree on. All of it follows from the kernel's
// target, schedule and argument types, so each pass works it out anew.

#ifndef MLA_DIALECT_MLA_DECODEPLAN_H
#define MLA_DIALECT_MLA_DECODEPLAN_H

#include "mla/Dialect/MLA/MLA.h"
#include "mla/Dialect/Tile/Builder.h"

namespace mla {

inline constexpr double log2e = 1.4426950408889634;
inline constexpr double infinity = std::numeric_limits<double>::infinity();
/// Stands in for −inf as a running maximum, where differences must stay defined.
inline constexpr double lowestScore = -1e30;

/// Fails, with a diagnostic, unless mla-select-schedule has run.
mlir::FailureOr<Schedule> requireSchedule(mlir::func::FuncOp kernel);

/// The rows of one sequence that a tile of row numbers stands for.
struct QueryRows {
  tile::Expr query, head, isPresent;

  /// `row` counts within this workgroup's block of `blockRows`.
  static QueryRows of(tile::Expr row, tile::Expr queries, int heads, int maxQueries, int blockRows);
  /// Byte offsets into the `[tokens, heads, ...]` argument called `name`.
  tile::Expr offsets(llvm::StringRef name, tile::Expr firstQuery) const;
};

struct DecodePlan {
  const TargetInfo *target;
  Schedule schedule;
  CacheType cache;
  BatchType batch;
  int heads;
  ElementType queryType;
  Arithmetic arithmetic;

  static mlir::FailureOr<DecodePlan> of(mlir::func::FuncOp kernel);

  mlir::Type typeOf(ElementType type) const { return tile::typeOf(cache.getContext(), type); }
  int rowBlocks() const { return ceilDiv(heads * batch.getQueries(), schedule.rows); }
  Shape scoreShape() const { return {schedule.rows, schedule.tokens}; }
  Shape valueShape() const { return {schedule.rows, paddedLatent(cache.getLatent())}; }
  QueryRows rowsOf(tile::Expr row, tile::Expr queries) const {
    return QueryRows::of(row, queries, heads, batch.getQueries(), schedule.rows);
  }

  /// A matrix product, and how the waves share it.
  struct Product {
    const MatrixInstruction *instruction;
    MatmulShape shape;
    Tiling tiling;
    bool isLead = false;

    std::array<Layout, 3> layouts() const { return tiling.layouts(instruction->atom, shape); }
    tile::Expr multiply(tile::Expr a, tile::Expr b, tile::Expr c, mlir::Value scales = {}) const;
  };
  /// Q times K, over the latent or the rotary part.
  Product scoreProduct(bool isRotary) const;
  /// P times V.
  Product valueProduct() const;
  /// Where the softmax works on the scores.
  Layout softmaxLayout() const;
  /// The sums of the weights. Threads may keep theirs apart, and add them once, at the end.
  Shape sumShape() const;
};

/// Runs `lower` on each of the kernel's ops of the given kinds, with a builder that stands before
/// it, and replaces the op by what that gives.
template <typename... Ops, typename Lower>
mlir::LogicalResult lowerEach(mlir::func::FuncOp kernel, Lower lower) {
  llvm::SmallVector<mlir::Operation *> ops;
  kernel.walk([&](mlir::Operation *op) {
    if (llvm::isa<Ops...>(op))
      ops.push_back(op);
  });
  if (ops.empty())
    return mlir::success();
  mlir::FailureOr<DecodePlan> plan = DecodePlan::of(kernel);
  if (failed(plan))
    return mlir::failure();
  for (mlir::Operation *op : ops) {
    tile::Builder b(op);
    tile::Exprs results;
    (void)((llvm::isa<Ops>(op) && (results = lower(b, *plan, llvm::cast<Ops>(op)), true)) || ...);
    llvm::SmallVector<mlir::Value> values = tile::valuesOf(results);
    if (!llvm::equal(mlir::ValueRange(values).getTypes(), op->getResultTypes()))
      return op->emitOpError("has types that do not fit the kernel's schedule and arguments");
    op->replaceAllUsesWith(values);
    op->erase();
  }
  return mlir::success();
}

} // namespace mla

#endif // MLA_DIALECT_MLA_DECODEPLAN_H
