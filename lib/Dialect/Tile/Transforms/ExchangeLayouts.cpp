// A change of layout that moves elements between threads becomes a store to a buffer of its own
// and a load from it. The store comes as early as it can, so that exchanges share the barriers that
// tile-insert-barriers puts between the two. Only large exchanges of one kind take turns in a
// buffer.

#include "mla/Dialect/Tile/Builder.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_EXCHANGELAYOUTS
#include "mla/Passes.h.inc"

namespace {

constexpr int largeBytes = 8 << 10;

struct ExchangeLayouts : impl::ExchangeLayoutsBase<ExchangeLayouts> {
  void runOnOperation() override {
    DenseMap<std::tuple<Block *, Type, Type>, Value> large;
    getOperation().walk([&](ConvertLayoutOp op) {
      if (layoutOf(op.getSource()).sameThreads(layoutOf(op)))
        return;
      tile::Builder b(op);
      Type element = elementOf(op.getType());
      Expr source = b(op.getSource());
      Value buffer = large.lookup({op->getBlock(), source.getType(), op.getType()});
      if (!buffer && source.getParentBlock() == op->getBlock())
        b.setInsertionPointAfterValue(source);
      bool isNarrow = bitsOf(element) < 8;
      if (isNarrow)
        source = source.bitcast(b.getIntegerType(bitsOf(element))).to(b.getI8Type());
      Type stored = elementOf(source);
      if (!buffer)
        buffer = b.make<AllocOp>(SharedType::get(op.getContext(), tileType(source.shape(), stored)),
                                 ValueRange{});
      if (source.shape().size() * bitsOf(stored) / 8 >= largeBytes)
        large[{op->getBlock(), op.getSource().getType(), op.getType()}] = buffer;
      b.make<LocalStoreOp>(source, buffer, Value(), /*agreed=*/true);
      b.setInsertionPoint(op);
      Expr result = b.value<LocalLoadOp>(op.getType().clone(stored), buffer, Value());
      if (isNarrow)
        result = result.to(b.getIntegerType(bitsOf(element))).bitcast(element);
      op.replaceAllUsesWith(static_cast<Value>(result));
      op.erase();
    });
  }
};

} // namespace
} // namespace mla
