// A change of layout that moves elements between threads becomes a store to a buffer of its own
// and a load from it. A small one is stored as early as it can be, so that exchanges share the
// barriers that tile-insert-barriers puts between the two. A large one goes in pieces, each of
// which lives only briefly, so that tile-allocate-shared can let them take turns.

#include "Slices.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_EXCHANGELAYOUTS
#include "mla/Passes.h.inc"

namespace {

Expr exchange(Expr source, const Layout &layout) {
  tile::Builder &b = source.builder();
  Type element = elementOf(source);
  bool isNarrow = bitsOf(element) < 8;
  Value buffer;
  {
    OpBuilder::InsertionGuard guard(b);
    if (tileBytes(source.getType()) < largeBufferBytes && source.getParentBlock() == b.getBlock())
      b.setInsertionPointAfterValue(source);
    if (isNarrow)
      source = source.bitcast(b.getIntegerType(bitsOf(element))).to(b.getI8Type());
    buffer = b.make<AllocOp>(SharedType::get(tileType(source.shape(), elementOf(source))),
                             /*ring=*/false, IntegerAttr());
    b.make<LocalStoreOp>(source, buffer, /*agreed=*/true);
  }
  Expr result = b.value<LocalLoadOp>(withLayout(source.getType(), layout), buffer);
  return isNarrow ? result.to(b.getIntegerType(bitsOf(element))).bitcast(element) : result;
}

/// Neighbouring small exchanges that do not depend on each other are all stored before the first is
/// loaded, in whatever order their tiles were computed.
void groupExchanges(Block *block) {
  Operation *first = nullptr;
  for (Operation *op : llvm::to_vector(llvm::make_pointer_range(*block)))
    if (auto convert = dyn_cast<ConvertLayoutOp>(op);
        convert && !layoutOf(convert).sameThreads(layoutOf(convert.getSource()))) {
      if (tileBytes(convert.getType()) >= largeBufferBytes)
        first = nullptr;
      else if (!first || !computeBefore(convert.getSource(), first))
        first = op;
    } else if (!isMemoryEffectFree(op) || op->getNumRegions() > 0) {
      first = nullptr;
    }
}

void lower(ConvertLayoutOp op) {
  constexpr int pieceBytes = 16 << 10;
  Layout from = layoutOf(op.getSource()), to = layoutOf(op);
  if (from.sameThreads(to))
    return;
  Shape whole = shapeOf(op), piece = whole;
  auto splits = [&](Shape block) {
    return piece.size() * bitsOf(op) / 8 > pieceBytes && block.size() > 0 &&
           from.splitsInRegisters(whole, block) && to.splitsInRegisters(whole, block);
  };
  while (splits({piece.rows / 2, piece.cols}))
    piece.rows /= 2;
  while (splits({piece.rows, piece.cols / 2}))
    piece.cols /= 2;

  tile::Builder b(op);
  Expr result = piece == whole ? b(op.getSource()) : b.zero(op.getType());
  for (int row = 0; row < whole.rows; row += piece.rows)
    for (int column = 0; column < whole.cols; column += piece.cols)
      result = result.insert(
          exchange(b(op.getSource()).slice(piece, row, column), to.restrict(whole, piece)), row,
          column);
  op.replaceAllUsesWith(static_cast<Value>(result));
  op.erase();
}

struct ExchangeLayouts : impl::ExchangeLayoutsBase<ExchangeLayouts> {
  void runOnOperation() override {
    eraseUnusedOps(getOperation());
    getOperation().walk(groupExchanges);
    getOperation().walk(lower);
  }
};

} // namespace
} // namespace mla
