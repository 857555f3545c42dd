// Gives every tile a layout.
//
// A tile that comes from a matrix product or a pin has a layout of its own, and hands it on through
// elementwise ops, reductions and loops. All other tiles are flexible: they can be computed in any
// layout, so each user gets a copy in the one it wants. A conversion is needed only where a user
// wants a fixed tile in another layout.

#include "mla/Dialect/Tile/Builder.h"
#include "mla/Passes.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_ASSIGNLAYOUTS
#include "mla/Passes.h.inc"

namespace {

bool isElementwise(Operation *op) { return op->hasTrait<OpTrait::Elementwise>(); }

bool namesRole(Operation *op) {
  auto fetch = dyn_cast<FetchOp>(op);
  return op->hasAttr(roleAttrName) || isa<HandoffOp, TmaFetchOp>(op) || (fetch && fetch.getRole());
}

/// For a product that names no tiling: waves go to n, then to m.
LogicalResult chooseTiling(MmaOp op) {
  MatmulShape shape = op.getMatmulShape();
  std::optional<ElementType> a = elementTypeOf(op.getA().getType());
  std::optional<ElementType> b = elementTypeOf(op.getB().getType());
  const MatrixInstruction *instruction =
      a && b ? targetOf(op).findMatrix(*a, *b, shape.size[DimK] / shape.shares) : nullptr;
  if (!instruction || shape.size[DimM] < instruction->atom.size[DimM] ||
      shape.size[DimN] < instruction->atom.size[DimN])
    return op.emitOpError() << targetOf(op).name << " has no matrix instruction on "
                            << elementOf(op.getA()) << " that is small enough";
  Tiling tiling;
  std::array<int, 3> covered = instruction->atom.size;
  for (Dim dim : {DimM, DimN, DimK})
    tiling.atom[dim] = powers(1, covered[dim]);
  for (int bit = 0; bit < threadsOf(op).waveBits; ++bit) {
    Dim chosen = covered[DimN] < shape.size[DimN] ? DimN : DimM;
    bool isLeft = covered[chosen] < shape.size[chosen];
    for (Dim dim : {DimM, DimN, DimK})
      tiling.wave[dim].push_back(isLeft && dim == chosen ? covered[dim] : 0);
    covered[chosen] *= isLeft ? 2 : 1;
  }
  op.setTilingAttr(TilingAttr::get(op.getContext(), instruction->name, tiling));
  return success();
}

class Assignment {
public:
  explicit Assignment(func::FuncOp kernel) : kernel(kernel) {}

  LogicalResult run() {
    SmallVector<Operation *> ops;
    kernel.walk<WalkOrder::PreOrder>([&](Operation *op) { ops.push_back(op); });
    for (Operation *op : ops)
      if (failed(prepare(op)))
        return failure();
    // Defaults come last and one at a time, since each may settle other tiles.
    do {
      while (llvm::count_if(ops, [&](Operation *op) { return propagate(op); }) > 0) {
      }
    } while (llvm::any_of(ops, [&](Operation *op) { return settle(op); }));

    for (auto &[value, layout] : fixed)
      Value(value).setType(withLayout(value.getType(), layout));
    for (Operation *op : ops)
      if (!isFlexible(op))
        rewrite(op);
    for (Operation *op : llvm::reverse(ops)) {
      if (auto pin = dyn_cast<PinOp>(op))
        pin.replaceAllUsesWith(pin.getSource());
      if (isFlexible(op) || isa<PinOp>(op))
        op->erase();
    }
    return success();
  }

private:
  func::FuncOp kernel;
  DenseMap<Value, Layout> fixed;
  DenseMap<std::tuple<Value, Type, Operation *>, Value> copies;

  LogicalResult fixChecked(Operation *op, Value value, const Layout &layout) {
    Threads threads = threadsOf(op);
    // A constant may stand outside the role that uses it.
    if (!isa<arith::ConstantOp>(op) && (static_cast<int>(layout.lane.size()) != threads.laneBits ||
                                        static_cast<int>(layout.wave.size()) != threads.waveBits))
      return op->emitOpError("expected a layout for ")
             << threads.laneBits << " lane bits and " << threads.waveBits << " wave bits, but got "
             << layout.lane.size() << " and " << layout.wave.size();
    fixed[value] = layout;
    return success();
  }

  LogicalResult prepare(Operation *op) {
    auto isTensor = llvm::IsaPred<TensorType>;
    for (Type type : llvm::concat<Type>(llvm::to_vector(op->getResultTypes()),
                                        llvm::to_vector(op->getOperandTypes())))
      if (isTensor(type) &&
          (!isTile(type) || !(isa<TileDialect>(op->getDialect()) || isElementwise(op) ||
                              isa<arith::ConstantOp, scf::ForOp, scf::IfOp, scf::YieldOp>(op))))
        return op->emitOpError("cannot be given a layout for ") << type;
    if (namesRole(op))
      return op->emitOpError("names a role; run tile-specialize-warps first");
    if (op == kernel && llvm::any_of(kernel.getArgumentTypes(), isTensor))
      return op->emitOpError("cannot take a tensor as an argument");
    if (auto mma = dyn_cast<MmaOp>(op)) {
      if (!mma.getTiling() && failed(chooseTiling(mma)))
        return failure();
      return fixChecked(op, mma, mma.getLayouts()[2]);
    }
    if (auto mma = dyn_cast<AsyncMmaOp>(op))
      return mma.getTiling() ? fixChecked(op, mma, mma.getLayouts()[2])
                             : op->emitOpError("needs a tiling; run tile-share-operands first");
    if (auto pin = dyn_cast<PinOp>(op))
      return fixChecked(op, pin, pin.getLayout().value());
    for (Value result : op->getResults())
      if (hasLayout(result.getType()) && failed(fixChecked(op, result, layoutOf(result))))
        return failure();
    return success();
  }

  bool isOpen(Value value) { return isTile(value.getType()) && !fixed.contains(value); }
  bool isFlexible(Operation *op) { return op->getNumResults() == 1 && isOpen(op->getResult(0)); }

  bool inherit(Value value, ValueRange sources) {
    if (!isOpen(value))
      return false;
    for (Value source : sources)
      if (auto found = fixed.find(source); found != fixed.end()) {
        Layout layout = found->second;
        fixed[value] = layout;
        return true;
      }
    return false;
  }

  bool propagate(Operation *op) {
    bool changed = false;
    if (isElementwise(op) || isa<ReshapeOp, ScanOp>(op))
      for (Value result : op->getResults())
        changed |= inherit(result, op->getOperands());
    if (auto reduce = dyn_cast<ReduceOp>(op);
        reduce && isOpen(reduce) && !isOpen(reduce.getSource())) {
      Value source = reduce.getSource();
      fixed.insert({reduce, fixed[source].project(shapeOf(source), shapeOf(reduce.getType()))});
      changed = true;
    }
    if (auto permute = dyn_cast<PermuteOp>(op);
        permute && isOpen(permute) && !isOpen(permute.getSource())) {
      fixed.insert({permute, permute.apply(fixed[permute.getSource()])});
      changed = true;
    }
    if (auto slice = dyn_cast<SliceOp>(op); slice && isOpen(slice) && !isOpen(slice.getSource())) {
      Value source = slice.getSource();
      fixed.insert({slice, fixed[source].restrict(shapeOf(source), shapeOf(slice.getType()))});
      changed = true;
    }
    if (auto insert = dyn_cast<InsertOp>(op))
      changed |= inherit(insert, insert.getWhole());
    if (auto wait = dyn_cast<MmaWaitOp>(op))
      for (auto [result, sums] : llvm::zip(wait.getResults(), wait.getSums()))
        changed |= inherit(result, sums);
    if (auto loop = dyn_cast<scf::ForOp>(op))
      for (auto [result, carried, next, initial] :
           llvm::zip(loop.getResults(), loop.getRegionIterArgs(), loop.getYieldedValues(),
                     loop.getInitArgs())) {
        changed |= inherit(result, {next, initial});
        changed |= inherit(carried, result);
      }
    if (auto branch = dyn_cast<scf::IfOp>(op))
      for (OpResult result : branch.getResults())
        changed |= inherit(result, {branch.thenYield().getOperand(result.getResultNumber()),
                                    branch.elseYield().getOperand(result.getResultNumber())});
    return changed;
  }

  Layout defaultLayout(Value value) {
    return Layout::coalesced(shapeOf(value), bitsOf(value),
                             threadsOf(value.getParentBlock()->getTerminator()));
  }

  Layout ownLayout(Value value) { return isOpen(value) ? defaultLayout(value) : fixed[value]; }

  /// Fixes one tile that cannot stay flexible.
  bool settle(Operation *op) {
    if (auto scan = dyn_cast<ScanOp>(op); scan && isOpen(scan)) {
      fixed[scan] =
          Layout::inEveryWave(shapeOf(scan), std::min(shapeOf(scan).cols, 4), threadsOf(op));
      return true;
    }
    if (auto reduce = dyn_cast<ReduceOp>(op); reduce && isOpen(reduce)) {
      Value source = reduce.getSource();
      fixed[reduce] = defaultLayout(source).project(shapeOf(source), shapeOf(reduce.getType()));
      return true;
    }
    if (auto permute = dyn_cast<PermuteOp>(op); permute && isOpen(permute)) {
      fixed[permute] = permute.apply(defaultLayout(permute.getSource()));
      return true;
    }
    if (auto slice = dyn_cast<SliceOp>(op); slice && isOpen(slice)) {
      Value source = slice.getSource();
      fixed[slice] = defaultLayout(source).restrict(shapeOf(source), shapeOf(slice));
      return true;
    }
    if (isa<scf::ForOp, scf::IfOp, MmaWaitOp>(op))
      for (Value result : op->getResults())
        if (isOpen(result)) {
          fixed[result] = defaultLayout(result);
          return true;
        }
    return false;
  }

  /// `value` in `layout`, for `user`. Copies stand as late as they can without entering a loop,
  /// which keeps few registers live.
  Value get(Value value, const Layout &layout, Operation *user) {
    RankedTensorType type = withLayout(value.getType(), layout);
    if (value.getType() == type)
      return value;
    Operation *source =
        isOpen(value) && !hasLayout(value.getType()) ? value.getDefiningOp() : nullptr;
    Operation *anchor = value.getParentBlock()->findAncestorOpInBlock(*user);
    if (source && !canSink(source, anchor))
      anchor = source;
    else if (isa_and_present<LocalLoadOp>(source))
      anchor = enterBranches(anchor, user);
    if (Value copy = copies.lookup({value, type, anchor}))
      return copy;

    if (!source) {
      tile::Builder b(anchor);
      return copies[{value, type, anchor}] = b.make<ConvertLayoutOp>(type, value);
    }
    Operation *copy = source->cloneWithoutRegions();
    copy->getResult(0).setType(type);
    if (auto constant = dyn_cast<arith::ConstantOp>(copy))
      if (auto values = dyn_cast<DenseElementsAttr>(constant.getValue()))
        constant.setValueAttr(values.reshape(type));
    demand(copy, layout, shapeOf(type), anchor);
    OpBuilder(anchor).insert(copy);
    return copies[{value, type, anchor}] = copy->getResult(0);
  }

  /// The outermost op around `user`, from `outer` on, that is not a branch.
  static Operation *enterBranches(Operation *outer, Operation *user) {
    Operation *anchor = user;
    for (Operation *op = user; op != outer;)
      if (op = op->getParentOp(); !isa<scf::IfOp>(op))
        anchor = op;
    return anchor;
  }

  static bool canSink(Operation *op, Operation *anchor) {
    if (auto load = dyn_cast<LocalLoadOp>(op)) {
      // A pipe's slot holds the same until it is released, unless its reader writes to it.
      Value root = View::of(load.getBuffer()).root;
      Operation *source = root.getDefiningOp();
      for (; isa_and_present<WaitOp>(source) && op != anchor; op = op->getNextNode())
        if (holds<ReleaseOp>(op->getNextNode()))
          return false;
      return isa_and_present<FetchOp, WaitOp>(source) &&
             llvm::none_of(accessesOf(root), llvm::IsaPred<LocalStoreOp>);
    }
    // A load from global memory stays, so that its latency passes while other work is done.
    return !isa<LoadOp>(op);
  }

  /// Brings each tile operand into the layout that goes with `layout` of a tile of `shape`.
  void demand(Operation *op, const Layout &layout, Shape shape, Operation *user) {
    for (OpOperand &operand : op->getOpOperands())
      if (Value value = operand.get(); isTile(value.getType()))
        operand.set(get(value,
                        isa<ReshapeOp>(op)  ? layout
                        : isa<InsertOp>(op) ? layout.restrict(shape, shapeOf(value))
                                            : layout.project(shape, shapeOf(value)),
                        user));
  }

  void demandLike(Operation *op, Value tile) { demand(op, ownLayout(tile), shapeOf(tile), op); }

  void match(MutableArrayRef<OpOperand> operands, ValueRange results, Operation *user) {
    for (auto [operand, result] : llvm::zip(operands, results))
      if (isTile(result.getType()))
        operand.set(get(operand.get(), layoutOf(result), user));
  }

  /// Waves cannot reduce among themselves, so each reduces what it can alone, and then all of them
  /// fetch and combine those partial results.
  void gatherWaves(ReduceOp op) {
    Value source = op.getSource();
    Shape shape = shapeOf(source), result = shapeOf(op.getType());
    int lowest = shape.size();
    for (int basis : layoutOf(source).wave)
      if (basis != 0 && shape.coarsen(basis, result) == 0)
        lowest = std::min(lowest, basis);
    if (lowest == shape.size())
      return;
    Shape partial = lowest < shape.cols ? Shape{shape.rows, shape.cols / lowest}
                                        : Shape{shape.size() / lowest, result.cols};
    Layout layout = layoutOf(source).project(shape, partial);
    Type type = tileType(partial, elementOf(source));
    tile::Builder b(op);
    if (partial != shape)
      source = b.make<ReduceOp>(withLayout(type, layout), op.getCombiner(), source);
    for (int &basis : layout.wave)
      if (basis != 0 && partial.coarsen(basis, result) == 0)
        layout.reg.push_back(std::exchange(basis, 0));
    op.getSourceMutable().set(b.make<ConvertLayoutOp>(withLayout(type, layout), source));
  }

  void rewrite(Operation *op) {
    llvm::TypeSwitch<Operation *>(op)
        .Case([&](MmaOp mma) {
          for (auto [operand, layout] : llvm::zip(mma->getOpOperands(), mma.getLayouts()))
            operand.set(get(operand.get(), layout, op));
          if (Value scales = mma.getScales())
            mma.getScalesMutable().assign(get(
                scales, layoutOf(mma.getB()).project(shapeOf(mma.getB()), shapeOf(scales)), op));
        })
        .Case([&](AsyncMmaOp mma) {
          for (auto [operand, layout] : llvm::zip(mma->getOpOperands(), mma.getLayouts()))
            if (isTile(operand.get().getType()))
              operand.set(get(operand.get(), layout, op));
        })
        .Case([&](MmaWaitOp) { match(op->getOpOperands(), op->getResults(), op); })
        .Case([&](TmaCopyOp copy) {
          Shape boxes = shapeOf(copy.getPage());
          demand(op, Layout::inEveryWave(boxes, 1, threadsOf(op)), boxes, op);
        })
        .Case([&](ReduceOp reduce) {
          demandLike(op, reduce.getSource());
          gatherWaves(reduce);
        })
        .Case([&](ExtractOp extract) {
          Value source = extract.getSource();
          Layout layout = ownLayout(source);
          if (isOpen(source) || !without(layout.wave, {0}).empty())
            layout = Layout::inEveryWave(shapeOf(source), 1, threadsOf(op));
          demand(op, layout, shapeOf(source), op);
        })
        .Case<AnyAboveOp, ConvertLayoutOp, PermuteOp, SliceOp>(
            [&](auto user) { demandLike(op, user.getSource()); })
        .Case<StoreOp, LocalStoreOp>([&](auto store) { demandLike(op, store.getValue()); })
        .Case([&](PrefetchOp prefetch) {
          Shape lines = shapeOf(prefetch.getOffsets());
          // Lanes take rows, so that a row's address is worked out once.
          Bases order = join(powers(lines.cols, lines.size()), powers(1, lines.cols));
          demand(op, Layout::deal(order, 1, threadsOf(op)), lines, op);
        })
        .Case([&](FetchOp fetch) {
          demand(op, CopyPlan::of(fetch).layout, shapeOf(fetch.getType()), op);
        })
        .Case([&](AsyncCopyOp copy) {
          demand(op, CopyPlan::of(copy).layout, shapeOf(View::of(copy.getBuffer()).root), op);
        })
        .Case([&](scf::ForOp loop) {
          match(op->getOpOperands().drop_front(loop.getNumControlOperands()), op->getResults(), op);
        })
        .Case(
            [&](scf::YieldOp) { match(op->getOpOperands(), op->getParentOp()->getResults(), op); })
        .Default([&](Operation *) {
          if (op->getNumResults() > 0 && isTile(op->getResult(0).getType()))
            demandLike(op, op->getResult(0));
        });
  }
};

struct AssignLayouts : impl::AssignLayoutsBase<AssignLayouts> {
  void runOnOperation() override {
    if (failed(requireTarget(getOperation())) || failed(Assignment(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
