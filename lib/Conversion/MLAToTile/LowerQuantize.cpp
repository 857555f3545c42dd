// Q is read and quantized in the layout in which it multiplies, or, if waves would repeat that
// work, in one that gives each a few rows. Each row has a scale of its own, so no other workgroup
// and no earlier launch is involved.

#include "mla/Dialect/MLA/Decode.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERQUANTIZE
#include "mla/Passes.h.inc"

namespace {

/// Gives each element to one thread, and each row to neighbouring lanes that read whole lines.
Layout dealRows(Shape shape, int bits, Threads threads) {
  constexpr int fewestLanes = 8;
  int lanes = std::min(std::max(threads.count() / shape.rows, fewestLanes), shape.cols);
  int vector = std::min(vectorBits / bits, shape.cols / lanes);
  Bases order = join(powers(1, vector * lanes), powers(shape.cols, shape.size()));
  return Layout::deal(join(order, powers(vector * lanes, shape.cols)), vector, threads);
}

Exprs lower(tile::Builder &b, const Decode &decode, LoadQueryOp op) {
  Type element = decode.typeOf(decode.spec.inputType);
  const CachePart *part = decode.sources.front().part(op.getRotary());
  if (!part)
    return {};
  Shape shape{decode.schedule.rows, part->columns};
  QueryRows rows = decode.rowsOf(b.iota({shape.rows, 1}), b(op.getQueries()));
  bool isApart = part->name == "rotary" && decode.problem.getQRotary();
  Value q = isApart ? decode.problem.getQRotary() : decode.problem.getQ();
  int start = isApart ? 0 : part->column * bitsOf(element) / 8;
  Address address{advance(Params(b, q).address(), start), rows.offsets(q, b(op.getFirstQuery())),
                  rows.isPresent};
  address.width =
      decode.sources.front().scalesSums || op.getRotary() ? part->width : decode.spec.latent;
  // The producer comes to a sequence some tiles before the others do.
  if (constexpr int lineBytes = 128; (b.role = decode.producerRole())) {
    int bytes = address.width * bitsOf(element) / 8;
    Expr line = minUnsigned(
        b.iota({1, ceilDiv(shape.cols * bitsOf(element) / 8, lineBytes)}) * lineBytes, bytes - 1);
    Expr offsets = address.offsets + line.toI64();
    b.inRole(b.make<PrefetchOp>(address.base, offsets, address.mask.broadcast(offsets.shape())));
  }
  b.role = decode.schedule.shareQuery ? nullptr : decode.scoreRole();
  return {b.load(address, shape, element, /*isConstant=*/true)
              .pin(decode.schedule.shareQuery
                       ? dealRows(shape, bitsOf(element), b.threads())
                       : decode.scoreProduct(0, op.getRotary()).layouts()[0])};
}

Exprs lower(tile::Builder &b, const Decode &decode, RowScaleOp op) {
  // One column for each wave that has a share of the row, so that they meet only once.
  Shape column = shapeOf(op.getType()), shares = column;
  if (!decode.schedule.shareQuery)
    shares.cols = decode.schedule.channelWaves;
  Expr largest;
  for (Value part : op.getParts()) {
    Expr each = abs(b(part).toF32()).reduce(Combiner::Max, shares);
    largest = largest ? max(largest, each) : each;
  }
  Expr exponent = largest.reduce(Combiner::Max, column).bitcast(b.getI32Type()) >> f32MantissaBits;
  // Both the scale and its inverse stay normal numbers.
  exponent = min(max(exponent - op.getExponent(), 1), 2 * f32Bias - 1);
  return {(exponent << f32MantissaBits).bitcast(b.getF32Type())};
}

Exprs lower(tile::Builder &b, QuantizeOp op) {
  Expr rest = b(op.getSource()).toF32();
  if (op.getScale() && op.getSaturating()) {
    rest = rest * (1 / b(op.getScale()));
  } else if (op.getScale()) {
    Expr inverse = (2 * f32Bias << f32MantissaBits) - b(op.getScale()).bitcast(b.getI32Type());
    rest = rest * inverse.bitcast(b.getF32Type());
  }
  Exprs terms;
  for (Value term : op.getTerms()) {
    if (!terms.empty())
      rest = rest - terms.back().toF32();
    terms.push_back(op.getSaturating() ? saturate(rest, elementOf(term))
                                       : rest.to(elementOf(term)));
  }
  return terms;
}

struct LowerQuantize : impl::LowerQuantizeBase<LowerQuantize> {
  void runOnOperation() override {
    auto each = [](auto &&...arguments) { return lower(arguments...); };
    if (failed(lowerEach<LoadQueryOp, RowScaleOp, QuantizeOp>(getOperation(), each)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
