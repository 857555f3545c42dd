// What each kind of mask lets a row see.

#include "mla/Dialect/MLA/MLA.h"
#include "mla/Dialect/MLA/Params.h"
#include "mlir/IR/IRMapping.h"

using namespace mlir;
using namespace mla::tile;

#include "mla/Dialect/MLA/MLAInterfaces.cpp.inc"

namespace mla {

bool CausalMaskOp::replacesCausal() { return true; }
Span CausalMaskOp::seenByAll(const Queries &queries) { return {{}, queries.firstPosition() + 1}; }
Expr CausalMaskOp::sees(const Queries &, const ScoreIndex &index) {
  return index.keyPosition <= index.queryPosition;
}

bool WindowMaskOp::replacesCausal() { return true; }
Expr WindowMaskOp::firstSeen(const Queries &queries) {
  return max(queries.firstPosition() + 1, 0) - queries.length.builder()(getWindow());
}
Span WindowMaskOp::seenByAll(const Queries &queries) {
  return {queries.length - queries.length.builder()(getWindow()), queries.firstPosition() + 1};
}
Expr WindowMaskOp::sees(const Queries &queries, const ScoreIndex &index) {
  return belowUnsigned(index.queryPosition - index.keyPosition,
                       queries.length.builder()(getWindow()));
}

bool TreeMaskOp::replacesCausal() { return true; }
Span TreeMaskOp::seenByAll(const Queries &queries) { return {{}, queries.firstPosition()}; }
Expr TreeMaskOp::sees(const Queries &queries, const ScoreIndex &index) {
  tile::Builder &b = queries.length.builder();
  Params marks(b, getMarks());
  Expr column = index.keyPosition - queries.firstPosition(), stride = marks[Property::Stride0];
  Address address{advance(marks.address(), queries.first.toI64() * stride),
                  index.query * stride.to(b.getI32Type()) + column,
                  belowUnsigned(column, queries.count) & (index.query < queries.count)};
  address.alignment = 1;
  Expr marked = b.load(address, address.offsets.shape(), b.getI8Type(), /*isConstant=*/true);
  return (column < 0) | unequal(marked, 0);
}

Span CustomMaskOp::seenByAll(const Queries &queries) { return {{}, queries.length.like(0)}; }
Expr CustomMaskOp::sees(const Queries &queries, const ScoreIndex &index) {
  return applyToTiles(queries.length.builder(), *getBody(),
                      {index.head, index.queryPosition, index.keyPosition});
}

/// Each op works on the finest of its own operands' shapes.
Expr applyToTiles(tile::Builder &b, Block &block, const Exprs &arguments) {
  IRMapping map;
  map.map(block.getArguments(), valuesOf(arguments));
  for (Operation &op : block.without_terminator()) {
    Operation *copy = b.clone(op, map);
    if (llvm::none_of(copy->getOperandTypes(), isTile))
      continue;
    Shape finest;
    for (Value operand : copy->getOperands())
      finest = {std::max(finest.rows, shapeOf(operand).rows),
                std::max(finest.cols, shapeOf(operand).cols)};
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPoint(copy);
    for (OpOperand &operand : copy->getOpOperands())
      operand.set(b(operand.get()).broadcast(finest));
    for (Value result : copy->getResults())
      result.setType(tileType(finest, result.getType()));
  }
  return b(map.lookupOrDefault(block.back().getOperand(0)));
}

} // namespace mla
