#ifndef MLA_CONVERSION_MLATOTILE_ROUNDING_H
#define MLA_CONVERSION_MLATOTILE_ROUNDING_H

#include "mla/Dialect/Tile/Builder.h"

namespace mla {

/// f32 rounded to `element`, where NaN may be lost and ties may go away from zero. On a chip that
/// cannot round to bf16, those two would take most of the instructions.
inline tile::Expr roundUnlessNan(tile::Expr value, mlir::Type element) {
  tile::Expr rounded = value.to(element);
  if (auto narrowing = rounded.getDefiningOp<mlir::arith::TruncFOp>();
      narrowing && element.isBF16() && !tile::targetOf(value.builder().kernel).roundsToBf16) {
    narrowing.setRoundingmode(mlir::arith::RoundingMode::to_nearest_away);
    narrowing.setFastmath(mlir::arith::FastMathFlags::nnan);
  }
  return rounded;
}

} // namespace mla

#endif // MLA_CONVERSION_MLATOTILE_ROUNDING_H
