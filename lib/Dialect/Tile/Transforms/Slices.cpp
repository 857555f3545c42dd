#include "Slices.h"
#include "mlir/Analysis/SliceAnalysis.h"
#include "mlir/IR/Dominance.h"
#include "mlir/Transforms/CSE.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;

namespace mla::tile {
namespace {

/// One block of a tile, which can be taken of other tiles that cover the same ground.
struct Window {
  Builder &b;
  Shape whole, block;
  int row, column;

  Expr of(Value value) const {
    if (!value || !isTile(value.getType()))
      return b(value);
    Shape own = shapeOf(value);
    auto scaled = [](int64_t count, int to, int from) {
      return static_cast<int>(count * to / from);
    };
    return b(value).slice({std::max(scaled(block.rows, own.rows, whole.rows), 1),
                           std::max(scaled(block.cols, own.cols, whole.cols), 1)},
                          scaled(row, own.rows, whole.rows), scaled(column, own.cols, whole.cols));
  }

  /// `op`, on this block of its operands.
  Value redo(Operation *op) const {
    SmallVector<Value> operands =
        llvm::map_to_vector(op->getOperands(), [&](Value each) -> Value { return of(each); });
    Operation *copy = b.clone(*op);
    copy->setOperands(operands);
    copy->getResult(0).setType(tileType(block, elementOf(op->getResult(0))));
    return copy->getResult(0);
  }

  Value through(InsertOp op) const {
    Shape part = shapeOf(op.getPart());
    int top = op.getRow() - row, left = op.getColumn() - column;
    if (top >= block.rows || left >= block.cols || top + part.rows <= 0 || left + part.cols <= 0)
      return of(op.getWhole());
    Shape common{std::min(part.rows, block.rows), std::min(part.cols, block.cols)};
    Expr inside = b(op.getPart()).slice(common, std::max(-top, 0), std::max(-left, 0));
    return of(op.getWhole()).insert(inside, std::max(top, 0), std::max(left, 0));
  }

  Value through(LoadOp op) const {
    int width = op.getWidth().value_or(whole.cols) - column, bytes = column * bitsOf(op) / 8;
    if (!op.getConstant() || op.getRows() || shapeOf(op.getOffsets()).cols > 1 ||
        bytes % op.getAlignment())
      return {};
    if (width <= 0)
      return b.zero(tileType(block, elementOf(op)));
    Expr base = advance(b(op.getBase()), bytes), offsets = of(op.getOffsets());
    return b.load({base, offsets, of(op.getMask()), {}, width, static_cast<int>(op.getAlignment())},
                  block, elementOf(op), /*isConstant=*/true);
  }

  /// Null if the slice has to stay.
  Value through(Operation *source) const {
    if (source->hasTrait<OpTrait::Elementwise>() || isa<SplatOp, ReduceOp>(source))
      return source->getNumResults() == 1 ? redo(source) : Value();
    return llvm::TypeSwitch<Operation *, Value>(source)
        .Case([&](BroadcastOp op) { return of(op.getSource()).broadcast(block); })
        .Case([&](InsertOp op) { return through(op); })
        .Case([&](SliceOp op) {
          return b(op.getSource()).slice(block, op.getRow() + row, op.getColumn() + column);
        })
        .Case([&](arith::ConstantOp op) -> Value {
          auto splat = dyn_cast<SplatElementsAttr>(op.getValue());
          return splat
                     ? b.value<arith::ConstantOp>(splat.resizeSplat(tileType(block, elementOf(op))))
                     : Value();
        })
        .Case([&](IotaOp) -> Value {
          return block.cols == whole.cols || block.rows == 1
                     ? b.iota(block) + (row * whole.cols + column)
                     : Value();
        })
        .Case([&](PinOp op) -> Value {
          Layout layout = op.getLayout().value();
          return layout.splitsInRegisters(whole, block)
                     ? of(op.getSource()).pin(layout.restrict(whole, block))
                     : Value();
        })
        .Case([&](LoadOp op) { return through(op); })
        .Case([&](LocalLoadOp op) {
          b.setInsertionPoint(op);
          return b.localLoad(subview(b, op.getBuffer(), block, row, column));
        })
        .Default(Value());
  }
};

LogicalResult fuse(SliceOp op, PatternRewriter &rewriter) {
  Operation *source = op.getSource().getDefiningOp();
  if (!source || hasLayout(op.getType()))
    return failure();
  Builder b(op);
  b.setListener(rewriter.getListener());
  Window window{b, shapeOf(op.getSource()), shapeOf(op), static_cast<int>(op.getRow()),
                static_cast<int>(op.getColumn())};
  Value fused = window.through(source);
  if (fused)
    rewriter.replaceOp(op, fused);
  return success(fused != nullptr);
}

} // namespace

Value subview(Builder &b, Value buffer, Shape block, int row, int column) {
  if (block == shapeOf(buffer))
    return buffer;
  auto type = b.getType<SharedType>(tileType(block, elementOf(buffer)), 1,
                                    cast<SharedType>(buffer.getType()).getLayout());
  return b.make<SubviewOp>(type, buffer, row, column);
}

bool computeBefore(Value value, Operation *anchor) {
  BackwardSliceOptions options([&](Operation *op) {
    return op->getBlock() == anchor->getBlock() && !op->isBeforeInBlock(anchor);
  });
  options.inclusive = options.omitBlockArguments = true;
  options.omitUsesFromAbove = false;
  SetVector<Operation *> sources;
  if (Operation *op = value.getDefiningOp())
    (void)getBackwardSlice(op, &sources, options);
  if (sources.contains(anchor) || !llvm::all_of(sources, isMemoryEffectFree))
    return false;
  SmallVector<Operation *> ordered = sources.takeVector();
  llvm::sort(ordered, [](Operation *a, Operation *b) { return a->isBeforeInBlock(b); });
  for (Operation *op : ordered)
    op->moveBefore(anchor);
  return true;
}

void fuseSlices(func::FuncOp kernel) {
  SmallVector<Operation *> slices;
  kernel.walk([&](SliceOp op) { slices.push_back(op); });
  if (slices.empty())
    return;
  RewritePatternSet patterns(kernel.getContext());
  patterns.add(fuse);
  GreedyRewriteConfig config;
  config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps).enableFolding(false);
  (void)applyOpPatternsGreedily(slices, std::move(patterns), config);
  IRRewriter rewriter(kernel);
  DominanceInfo dominance;
  eliminateCommonSubExpressions(rewriter, dominance, kernel);
}

} // namespace mla::tile
