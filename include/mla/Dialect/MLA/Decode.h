// What the passes that take a decode apart share: its operands, and the plan that follows from
// them.

#ifndef MLA_DIALECT_MLA_DECODE_H
#define MLA_DIALECT_MLA_DECODE_H

#include "mla/Dialect/MLA/DecodePlan.h"
#include "mla/Dialect/MLA/MLA.h"
#include "mla/Dialect/MLA/Params.h"

namespace mla {

inline constexpr double log2e = 1.4426950408889634;
inline constexpr double infinity = std::numeric_limits<double>::infinity();
/// Stands in for −inf as a running maximum, where differences must stay defined.
inline constexpr double lowestScore = -1e30;
inline constexpr double smallestScale = std::numeric_limits<float>::min();

/// Fails, with a diagnostic, unless mla-select-schedule has run.
mlir::FailureOr<Schedule> requireSchedule(mlir::func::FuncOp kernel);

/// The rows of one sequence that a tile of row numbers stands for.
struct QueryRows {
  tile::Expr query, head, isPresent;

  /// Byte offsets into a buffer of `[tokens, heads, ...]`.
  tile::Expr offsets(mlir::Value buffer, tile::Expr firstQuery) const;
};

struct Decode : DecodePlan {
  mutable ProblemOp problem;

  /// Fails, with a diagnostic, if the operands disagree with the kernel's attributes.
  static mlir::FailureOr<Decode> of(ProblemOp problem);

  mlir::Type typeOf(ElementType type) const { return tile::typeOf(problem.getContext(), type); }
  llvm::SmallVector<MaskInterface> masks() const;
  /// Which of the ranges of tiles is this workgroup's.
  tile::Expr range(tile::Builder &b) const;
  /// The first row of this workgroup's block.
  tile::Expr firstRow(tile::Builder &b) const;
  /// `row` counts within that block.
  QueryRows rowsOf(tile::Expr row, tile::Expr queries) const;
  ScoreIndex scoreIndex(const Queries &queries, tile::Expr tile) const;
  /// How many of this shard's tokens lie before a position, which may be negative.
  tile::Expr tokensBefore(tile::Expr position) const;
  /// The first tile that has a token from `first` on, and how many there are up to `limit`.
  std::pair<tile::Expr, tile::Expr> tilesOf(tile::Expr first, tile::Expr limit) const;

  /// These are null where the kernel's own waves do that work.
  tile::RoleAttr producerRole() const;
  tile::RoleAttr scoreRole() const;
  /// Keys or values as a product takes them: from the role that widens them, if there is one.
  tile::Expr operandOf(tile::Expr widened) const;
  tile::Expr multiply(const Product &product, tile::Expr a, tile::Expr b, tile::Expr c,
                      mlir::Value scales = {}) const;
};

/// Passes tiles from a role to the others. The builder then goes on with the kernel's own waves.
llvm::SmallVector<mlir::Value> handOff(tile::RoleAttr role, const tile::Exprs &tiles, int slots = 1,
                                       bool isLate = false);

/// Runs `lower` on each of the kernel's ops of the given kinds, with a builder that stands before
/// it and, for a step of a decode, with that decode. It replaces the op by what that gives.
template <typename... Ops, typename Lower>
mlir::LogicalResult lowerEach(mlir::func::FuncOp kernel, Lower lower) {
  llvm::SmallVector<mlir::Operation *> ops;
  kernel.walk([&](mlir::Operation *op) {
    if (llvm::isa<Ops...>(op))
      ops.push_back(op);
  });
  if (!ops.empty() && failed(tile::requireTarget(kernel)))
    return mlir::failure();
  std::optional<Decode> decode;
  auto replace = [&](auto op) -> mlir::LogicalResult {
    tile::Builder b(op);
    llvm::SmallVector<mlir::Value> values;
    if constexpr (requires { op.getProblem(); }) {
      if (auto problem = op.getProblem().template getDefiningOp<ProblemOp>();
          !decode || decode->problem != problem)
        if (!(decode = Decode::of(problem)))
          return mlir::failure();
      values = tile::valuesOf(lower(b, *decode, op));
    } else if (succeeded(requireNames(op))) {
      values = tile::valuesOf(lower(b, op));
    } else {
      return mlir::failure();
    }
    if (!llvm::equal(mlir::ValueRange(values).getTypes(), op->getResultTypes()))
      return op.emitOpError("has types that do not fit the kernel's schedule and arguments");
    op->replaceAllUsesWith(values);
    op.erase();
    return mlir::success();
  };
  for (mlir::Operation *op : ops)
    if (failed(llvm::TypeSwitch<mlir::Operation *, mlir::LogicalResult>(op).template Case<Ops...>(
            replace)))
      return mlir::failure();
  return mlir::success();
}

} // namespace mla

#endif // MLA_DIALECT_MLA_DECODE_H
