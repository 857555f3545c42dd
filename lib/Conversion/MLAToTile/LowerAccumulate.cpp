// P times V on the matrix units. Waves split V's columns, and read them from K's own buffer.

#include "mla/Dialect/MLA/Decode.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERACCUMULATE
#include "mla/Passes.h.inc"

namespace {

Exprs lower(tile::Builder &b, const Decode &decode, AccumulateOp op) {
  if (elementOf(op.getWeights()) != decode.typeOf(decode.valueType) ||
      elementOf(op.getValues()) != elementOf(op.getWeights()))
    return {};
  return {decode.multiply(decode.valueProduct(op.getSource()), b(op.getWeights()),
                          decode.operandOf(b(op.getValues())), b(op.getAcc()))};
}

struct LowerAccumulate : impl::LowerAccumulateBase<LowerAccumulate> {
  void runOnOperation() override {
    auto each = [](auto &&...arguments) { return lower(arguments...); };
    if (failed(lowerEach<AccumulateOp>(getOperation(), each)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
