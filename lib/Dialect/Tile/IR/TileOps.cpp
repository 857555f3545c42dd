// The tile dialect's verifiers.

#include "mla/Dialect/Tile/Tile.h"
#include "mlir/IR/Matchers.h"

using namespace mlir;

#define GET_OP_CLASSES
#include "mla/Dialect/Tile/TileOps.cpp.inc"

namespace mla::tile {
namespace {

std::string str(Shape shape) {
  return std::to_string(shape.rows) + "x" + std::to_string(shape.cols);
}

/// `coarse` has one element for each block of `fine`, in the threads that hold the block.
LogicalResult verifyBlocks(Operation *op, StringRef name, Value coarse, Type fine) {
  Shape shape = shapeOf(fine);
  if (!shapeOf(coarse).divides(shape))
    return op->emitOpError("expected the shape of ")
           << name << " to divide " << str(shape) << ", but got " << str(shapeOf(coarse));
  if (!hasLayout(coarse.getType()) || !hasLayout(fine))
    return success();
  Layout wanted = cast<LayoutAttr>(cast<RankedTensorType>(fine).getEncoding())
                      .value()
                      .project(shape, shapeOf(coarse));
  if (!wanted.sameThreads(layoutOf(coarse)))
    return op->emitOpError("expected the layout of ")
           << name << " to be " << LayoutAttr::get(op->getContext(), wanted);
  return success();
}

template <typename Op>
MatmulShape matmulShapeOf(Op op) {
  Shape a = shapeOf(op.getA()), b = shapeOf(op.getB());
  int n = op.getTransposed() ? b.rows : b.cols;
  return {{a.rows, n, a.cols}, shapeOf(op.getC()).cols / n, op.getTransposed()};
}

/// What both kinds of product must hold to.
template <typename Op>
LogicalResult verifyProduct(Op op) {
  MatmulShape shape = op.getMatmulShape();
  Shape b = shapeOf(op.getB());
  if (int depth = shape.transposedB ? b.cols : b.rows; depth != shape.size[DimK])
    return op.emitOpError("expected b to have k = ") << shape.size[DimK] << ", but got " << depth;
  if (shapeOf(op.getC()).rows != shape.size[DimM] || shape.shares < 1 ||
      shape.shares > shape.size[DimK])
    return op.emitOpError("expected c to be ")
           << str({shape.size[DimM], shape.size[DimN]}) << " for each share, but got "
           << str(shapeOf(op.getC()));
  if (elementOf(op.getA()) != elementOf(op.getB()) &&
      (bitsOf(op.getA()) != 8 || bitsOf(op.getB()) > 8))
    return op.emitOpError("expected a and b to have one element type, or two of at most 8 bits");

  const TargetInfo *target = findTargetOf(op);
  if (!op.getTiling() || !target)
    return success();
  const MatrixInstruction *instruction = target->findMatrix(op.getTiling()->getInstruction());
  if (!instruction || instruction->a != elementTypeOf(op.getA().getType()) ||
      instruction->b != elementTypeOf(op.getB().getType()))
    return op.emitOpError() << target->name << " has no instruction '"
                            << op.getTiling()->getInstruction() << "' on " << elementOf(op.getA());
  if (std::string why = op.getTiling()->value().check(instruction->atom, shape); !why.empty())
    return op.emitOpError("has a tiling that does not fit: ") << why;
  for (auto [name, operand, layout] :
       llvm::zip(StringRef("abc"), op->getOperands(), op.getLayouts()))
    if (hasLayout(operand.getType()) && layoutOf(operand) != layout)
      return op.emitOpError("expected the layout of ")
             << name << " to be " << LayoutAttr::get(op.getContext(), layout);
  return success();
}

/// `part` is an aligned block of `whole`, and a thread holds it as it would that block.
LogicalResult verifyBlock(Operation *op, Value part, Value whole, int row, int column) {
  Shape small = shapeOf(part), large = shapeOf(whole);
  if (!small.divides(large) || row % small.rows || column % small.cols || row >= large.rows ||
      column >= large.cols)
    return op->emitOpError("expected an aligned block of ")
           << str(large) << ", but got " << str(small) << " at [" << row << ", " << column << "]";
  if (hasLayout(part.getType()) && hasLayout(whole.getType()))
    if (Layout wanted = layoutOf(whole).restrict(large, small); wanted != layoutOf(part))
      return op->emitOpError("expected the layout of the block to be ")
             << LayoutAttr::get(op->getContext(), wanted);
  return success();
}

template <typename Op>
LogicalResult verifyBoxes(Op op, SharedType buffer) {
  Shape boxes = shapeOf(op.getPage()), shape = shapeOf(buffer);
  auto map = op.getMap().template getDefiningOp<TensorMapOp>();
  if (!map || boxes.cols != 1 || boxes.rows * int64_t{map.getBoxRows()} != shape.rows)
    return op.emitOpError("expected a tile.tensor_map, and a column of its boxes that fills ")
           << shape.rows << " rows";
  if (int bytes = shape.cols * bitsOf(buffer) / 8; bytes < int64_t{map.getWidth()})
    return op.emitOpError("expected rows of at least the map's ") << map.getWidth() << " bytes";
  return success();
}

template <typename Op>
LogicalResult verifyAddress(Op op, Type tile) {
  Shape shape = shapeOf(tile), runs = shapeOf(op.getOffsets());
  if (runs.rows != shape.rows)
    return op.emitOpError("expected offsets for ") << shape.rows << " rows, but got " << runs.rows;
  if (failed(verifyBlocks(op, "the offsets", op.getOffsets(), tile)) ||
      (op.getMask() && failed(verifyBlocks(op, "the mask", op.getMask(), tile))))
    return failure();
  int alignment = op.getAlignment(), bits = bitsOf(tile);
  if (bits < 4 || shape.cols / runs.cols * bits < 8)
    return op.emitOpError("expected runs of whole bytes, of 4 to 64-bit elements");
  if (!isPowerOfTwo(alignment) || alignment * 8 < bits)
    return op.emitOpError("expected an alignment that is a power of two and at least an element, "
                          "but got ")
           << alignment;
  if (int width = op.getWidth().value_or(shape.cols); width < 1 || width > shape.cols)
    return op.emitOpError("expected a width from 1 to ") << shape.cols << ", but got " << width;
  return success();
}

template <typename Op>
LogicalResult verifyRowCopy(Op op, SharedType buffer) {
  if (shapeOf(op.getOffsets()).cols != 1 || (op.getMask() && shapeOf(op.getMask()).cols != 1))
    return op.emitOpError("expected one offset and one mask element for each row");
  int copyBits = 8 * std::min<int>(op.getAlignment(), 16);
  if (op.getWidth() && *op.getWidth() * bitsOf(buffer) % copyBits != 0)
    return op.emitOpError("expected a width that is a multiple of the alignment");
  return verifyAddress(op, buffer.getTile());
}

LogicalResult verifySlot(Operation *op, Type tile, SharedType buffer) {
  if (shapeOf(tile) != shapeOf(buffer) || elementOf(tile) != elementOf(buffer))
    return op->emitOpError("expected a tile like ") << buffer.getTile() << ", but got " << tile;
  return success();
}

} // namespace

LogicalResult ExtractOp::verify() {
  if (!getOffset() && shapeOf(getSource()).size() != 1)
    return emitOpError("expected a 1x1 tile, but got ") << str(shapeOf(getSource()));
  if (hasLayout(getSource().getType()) && !without(layoutOf(getSource()).wave, {0}).empty())
    return emitOpError("expected every wave to hold the whole tile");
  return success();
}

LogicalResult BroadcastOp::verify() {
  return verifyBlocks(*this, "the source", getSource(), getType());
}

LogicalResult ReduceOp::verify() {
  return verifyBlocks(*this, "the result", getResult(), getSource().getType());
}

LogicalResult ReshapeOp::verify() {
  if (shapeOf(getSource()).size() != shapeOf(getType()).size() ||
      getSource().getType().getEncoding() != getType().getEncoding())
    return emitOpError("must keep the number of elements and the layout");
  return success();
}

Layout PermuteOp::apply(Layout layout) {
  for (Bases *bases : {&layout.reg, &layout.lane, &layout.wave})
    for (int &basis : *bases)
      if (basis < 1 << getTo().size())
        basis = combine(getTo().vec(), basis);
  return layout;
}

LogicalResult PermuteOp::verify() {
  Shape shape = shapeOf(getSource());
  int bits = std::min<int>(getTo().size(), log2Of(shape.size()));
  if (shape != shapeOf(getType()) || !Layout{getTo().vec(), {}, {}}.check({1, 1 << bits}).empty())
    return emitOpError("expected one shape, and a permutation of the low bits of its offsets");
  if (hasLayout(getType()) && hasLayout(getSource().getType()) &&
      layoutOf(getResult()) != apply(layoutOf(getSource())))
    return emitOpError("must keep each element in its register");
  return success();
}

LogicalResult ConvertLayoutOp::verify() {
  if (shapeOf(getSource()) != shapeOf(getType()) || !hasLayout(getType()) ||
      !hasLayout(getSource().getType()))
    return emitOpError("expected two layouts of one shape");
  return success();
}

LogicalResult PinOp::verify() {
  if (std::string why = getLayout().value().check(shapeOf(getType())); !why.empty())
    return emitOpError("has a layout that does not fit: ") << why;
  return success();
}

LogicalResult ScanOp::verify() {
  if (hasLayout(getType()) && !without(layoutOf(getResult()).wave, {0}).empty())
    return emitOpError("expected every wave to hold the whole tile");
  return success();
}

LogicalResult SliceOp::verify() {
  if (hasLayout(getSource().getType()) &&
      !layoutOf(getSource()).splitsInRegisters(shapeOf(getSource()), shapeOf(getType())))
    return emitOpError("expected registers alone to tell the blocks apart");
  return verifyBlock(*this, getResult(), getSource(), getRow(), getColumn());
}

LogicalResult InsertOp::verify() {
  return verifyBlock(*this, getPart(), getWhole(), getRow(), getColumn());
}

LogicalResult AnyAboveOp::verify() {
  return verifyBlocks(*this, "the limit", getLimit(), getSource().getType());
}

MatmulShape MmaOp::getMatmulShape() { return matmulShapeOf(*this); }

const MatrixInstruction &MmaOp::getInstruction() {
  return *targetOf(*this).findMatrix(getTiling()->getInstruction());
}

std::array<Layout, 3> MmaOp::getLayouts() {
  return getTiling()->value().layouts(getInstruction().atom, getMatmulShape());
}

LogicalResult MmaOp::verify() {
  if (getScales() || bitsOf(getB()) == 4) {
    constexpr int block = 32;
    Shape b = shapeOf(getB());
    Shape blocks = getTransposed() ? Shape{b.rows, b.cols / block} : Shape{b.rows / block, b.cols};
    if (!getScales() || !isa<Float4E2M1FNType>(elementOf(getB())) ||
        !isa<Float8E8M0FNUType>(elementOf(getScales())) || shapeOf(getScales()) != blocks)
      return emitOpError("expected an fp4 b and E8M0 scales of shape ") << str(blocks);
    if (failed(verifyBlocks(*this, "the scales", getScales(), getB().getType())))
      return failure();
  }
  if (failed(verifyProduct(*this)))
    return failure();
  if (getTiling() && findTargetOf(*this) && getInstruction().isForGroups &&
      getMatmulShape().shares > 1)
    return emitOpError("expected one share for a warpgroup's instruction");
  if (std::optional<uint32_t> depth = getDepth();
      depth && (!isPowerOfTwo(*depth) || !getTiling() ||
                llvm::any_of(getTiling()->getK(), [&](int k) { return k >= int64_t{*depth}; })))
    return emitOpError("expected a depth that is a power of two, and covers its tiling's k");
  if (std::optional<uint32_t> width = getWidth(); width && !isPowerOfTwo(*width))
    return emitOpError("expected a width that is a power of two");
  return success();
}

MatmulShape AsyncMmaOp::getMatmulShape() {
  MatmulShape shape = matmulShapeOf(*this);
  shape.shares = std::min(shape.shares, 1);
  return shape;
}

const MatrixInstruction &AsyncMmaOp::getInstruction() {
  return *targetOf(*this).findMatrix(getTiling()->getInstruction());
}

std::array<Layout, 3> AsyncMmaOp::getLayouts() {
  Tiling tiling = getTiling()->value();
  MatmulShape shape = getMatmulShape();
  std::array<Layout, 3> layouts = tiling.layouts(getInstruction().atom, shape);
  shape.size[DimN] = shapeOf(getC()).cols;
  layouts[2] = tiling.layouts(getInstruction().atom, shape)[2];
  return layouts;
}

void AsyncMmaOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &operand : getOperation()->getOpOperands())
    if (isa<SharedType>(operand.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
  // Waits count the products before them, so none may be merged with another or dropped.
  effects.emplace_back(MemoryEffects::Write::get());
}

LogicalResult AsyncMmaOp::verify() {
  if (failed(verifyProduct(*this)))
    return failure();
  if (unsigned n = getMatmulShape().size[DimN];
      getColumn() % n || getColumn() >= unsigned(shapeOf(getC()).cols))
    return emitOpError("expected a column of c that is a multiple of ") << n;
  if (!getTiling() || !findTargetOf(*this))
    return success();
  const MatrixInstruction &instruction = getInstruction();
  if (std::string why = instruction.checkGroup(getTiling()->value()); !why.empty())
    return emitOpError("does not fit ") << instruction.name << ": " << why;
  if (isTile(getOperand(instruction.split == DimM).getType()))
    return emitOpError("expected ") << (instruction.split == DimM ? "b" : "a") << " to be a buffer";
  return success();
}

LogicalResult TensorMapOp::verify() {
  constexpr int mostRows = 256, leastRows = 8;
  if (!llvm::all_of(getOperands(), [](Value each) {
        return isa<BlockArgument>(each) && isa<func::FuncOp>(each.getParentBlock()->getParentOp());
      }))
    return emitOpError("expected arguments of the kernel");
  if (getOffset() % vectorBytes || getWidth() % vectorBytes || !isPowerOfTwo(getBoxRows()) ||
      getBoxRows() < leastRows || getBoxRows() > mostRows)
    return emitOpError("expected an offset and a width that are multiples of ")
           << vectorBytes << ", and box_rows that are a power of two from " << leastRows << " to "
           << mostRows;
  if (const TargetInfo *target = findTargetOf(*this); target && !target->hasTma)
    return emitOpError() << target->name << " has no copy engine for tensor maps";
  return success();
}

LogicalResult TmaFetchOp::verify() {
  if (!getRole())
    return emitOpError("needs a role");
  return verifyBoxes(*this, getType());
}

LogicalResult TmaCopyOp::verify() {
  if (getBuffer().getDefiningOp<SubviewOp>())
    return emitOpError("expected a whole slot");
  return verifyBoxes(*this, getBuffer().getType());
}

void LoadOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!getConstant())
    effects.emplace_back(MemoryEffects::Read::get());
}

LogicalResult LoadOp::verify() { return verifyAddress(*this, getType()); }
LogicalResult StoreOp::verify() { return verifyAddress(*this, getValue().getType()); }
LogicalResult FetchOp::verify() { return verifyRowCopy(*this, getType()); }

LogicalResult AsyncCopyOp::verify() {
  auto slot = cast<SharedType>(View::of(getBuffer()).root.getType());
  Shape whole = shapeOf(slot), part = shapeOf(getBuffer());
  if (part != whole && (!findTargetOf(*this) || CopyPlan::of(*this).instructions == 0 ||
                        part.cols < SharedLayout::panelColumns(whole, bitsOf(slot)) ||
                        !CopyPlan::of(*this).layout.splitsInRegisters(whole, part)))
    return emitOpError("expected a whole slot, or a part that some of its copy instructions fill");
  return verifyRowCopy(*this, slot);
}

LogicalResult AllocOp::verify() {
  SwizzleAttr layout = getType().getLayout();
  if (getAddress().has_value() != static_cast<bool>(layout))
    return emitOpError("expected an address and a layout, or neither");
  if (layout && 1 << layout.getOrder().size() != shapeOf(getType()).size())
    return emitOpError("has a layout for another number of elements");
  return success();
}

LogicalResult SubviewOp::verify() {
  if (elementOf(getType()) != elementOf(getBuffer()) ||
      getType().getLayout() != getBuffer().getType().getLayout())
    return emitOpError("must keep the element type and the layout");
  return verifyBlock(*this, getResult(), getBuffer(), getRow(), getColumn());
}

LogicalResult LocalLoadOp::verify() { return verifySlot(*this, getType(), getBuffer().getType()); }

LogicalResult LocalStoreOp::verify() {
  return verifySlot(*this, getValue().getType(), getBuffer().getType());
}

LogicalResult HandoffOp::verify() {
  if (getTiles().empty() || getTiles().size() != getBuffers().size())
    return emitOpError("expected a buffer for each tile, and at least one");
  if (getLate() && !isa<scf::ForOp>((*this)->getParentOp()))
    return emitOpError("must stand directly in an scf.for to be late");
  for (auto [tile, buffer] : llvm::zip(getTiles(), getBuffers()))
    if (failed(verifySlot(*this, tile.getType(), cast<SharedType>(buffer.getType()))))
      return failure();
  return success();
}

LogicalResult WarpSpecializeOp::verifyRegions() {
  if (getBody()->empty() || !llvm::all_of(*getBody(), llvm::IsaPred<RoleOp>) ||
      !isa_and_present<func::ReturnOp>((*this)->getNextNode()))
    return emitOpError("must hold only roles, and end the kernel");
  WalkResult walk = getBody()->walk([&](Operation *op) -> WalkResult {
    for (Value operand : op->getOperands())
      if (isTile(operand.getType()) && !getRoles().isAncestor(operand.getParentRegion()) &&
          !matchPattern(operand, m_Constant()))
        return op->emitOpError("uses a tile from outside its role");
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

void YieldOp::build(OpBuilder &, OperationState &) {}

LogicalResult LeaderOp::verifyRegions() {
  if (!llvm::equal(getBody()->getTerminator()->getOperandTypes(), getResultTypes()))
    return emitOpError("expected the region to yield the result types");
  WalkResult walk = getBody()->walk([](Operation *op) {
    bool collective =
        isa<BarrierOp, VoteOp, MbarriersOp, PipeOp, MmaWaitOp, CommitCopiesOp, AwaitCopiesOp>(op) ||
        llvm::any_of(op->getOperandTypes(),
                     llvm::IsaPred<TensorType, SharedType, PipeType, MbarriersType>);
    return collective ? WalkResult(op->emitOpError("needs all threads, but the leader is alone"))
                      : WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult AtomicOp::verify() {
  if ((getKind() == AtomicKind::Load) == static_cast<bool>(getValue()))
    return emitOpError("expected a value for add and exchange, and none for load");
  if (!(*this)->getParentOfType<LeaderOp>())
    return emitOpError("must be inside a tile.leader");
  return success();
}

} // namespace mla::tile
