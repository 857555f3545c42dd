// The tile dialect's verifiers.

#include "mla/Dialect/Tile/Tile.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"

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

// Both kinds of product have a, b and c as their first operands.
LogicalResult verifyDepth(Operation *op, const MatmulShape &shape) {
  Shape b = shapeOf(op->getOperand(1));
  if (int depth = shape.transposedB ? b.cols : b.rows; depth != shape.size[DimK])
    return op->emitOpError("expected b to have k = ") << shape.size[DimK] << ", but got " << depth;
  return success();
}

LogicalResult verifyOperandLayouts(Operation *op, const std::array<Layout, 3> &layouts) {
  for (auto [name, operand, layout] : llvm::zip(StringRef("abc"), op->getOperands(), layouts))
    if (hasLayout(operand.getType()) && layoutOf(operand) != layout)
      return op->emitOpError("expected the layout of ")
             << name << " to be " << LayoutAttr::get(op->getContext(), layout);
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

template <typename Op>
LogicalResult verifyDelay(Op op, Value buffer) {
  if (auto fetch = buffer.getDefiningOp<FetchOp>(); op.getDelay() && (!fetch || fetch.getStaged()))
    return op.emitOpError("can delay only a tile.fetch that is not staged");
  return success();
}

LogicalResult verifySlot(Operation *op, Type tile, SharedType buffer) {
  if (shapeOf(tile) != shapeOf(buffer) || elementOf(tile) != elementOf(buffer))
    return op->emitOpError("expected a tile like ") << buffer.getTile() << ", but got " << tile;
  return success();
}

} // namespace

LogicalResult ExtractOp::verify() {
  if (shapeOf(getSource()).size() != 1)
    return emitOpError("expected a 1x1 tile, but got ") << str(shapeOf(getSource()));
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

LogicalResult DelayOp::verify() {
  auto loop = dyn_cast<scf::ForOp>((*this)->getParentOp());
  if (!loop || !loop.getStep().getType().isInteger(32) || getConstantIntValue(loop.getStep()) != 1)
    return emitOpError("must stand directly in an scf.for that counts by 1, in i32");
  if (bitsOf(getType()) < 8)
    return emitOpError("expected elements of whole bytes");
  return success();
}

LogicalResult AnyAboveOp::verify() {
  return verifyBlocks(*this, "the limit", getLimit(), getSource().getType());
}

MatmulShape MmaOp::getMatmulShape() {
  Shape a = shapeOf(getA()), b = shapeOf(getB());
  int n = getTransposed() ? b.rows : b.cols;
  return {{a.rows, n, a.cols}, shapeOf(getC()).cols / n, getTransposed()};
}

const MatrixInstruction &MmaOp::getInstruction() {
  return *targetOf(*this).findMatrix(getTiling()->getInstruction());
}

std::array<Layout, 3> MmaOp::getLayouts() {
  return getTiling()->value().layouts(getInstruction().atom, getMatmulShape());
}

LogicalResult MmaOp::verify() {
  MatmulShape shape = getMatmulShape();
  Shape b = shapeOf(getB());
  if (failed(verifyDepth(*this, shape)))
    return failure();
  if (shapeOf(getC()).rows != shape.size[DimM] || shape.shares < 1 ||
      shape.shares > shape.size[DimK])
    return emitOpError("expected c to be ") << str({shape.size[DimM], shape.size[DimN]})
                                            << " for each share, but got " << str(shapeOf(getC()));
  if (Value scales = getScales()) {
    constexpr int block = 32;
    Shape blocks = getTransposed() ? Shape{b.rows, b.cols / block} : Shape{b.rows / block, b.cols};
    if (!isa<Float4E2M1FNType>(elementOf(getB())) || !isa<Float8E8M0FNUType>(elementOf(scales)) ||
        shapeOf(scales) != blocks)
      return emitOpError("expected an fp4 b and E8M0 scales of shape ") << str(blocks);
    if (failed(verifyBlocks(*this, "the scales", scales, getB().getType())))
      return failure();
  } else if (elementOf(getA()) != elementOf(getB()))
    return emitOpError("expected a and b to have one element type");

  const TargetInfo *target = findTargetOf(*this);
  if (getLead() && !getTiling())
    return emitOpError("needs a tiling to be the lead's");
  if (!getTiling() || !target)
    return success();
  const MatrixInstruction *instruction = target->findMatrix(getTiling()->getInstruction());
  if (!instruction || instruction->operands != elementTypeOf(getA().getType()) ||
      instruction->isScaled != static_cast<bool>(getScales()))
    return emitOpError() << target->name << " has no instruction '" << getTiling()->getInstruction()
                         << "' on " << elementOf(getA());
  if (getLead() && instruction->waves == 1)
    return emitOpError("needs a group's instruction to be the lead's");
  if (std::string why = getTiling()->value().check(instruction->atom, shape); !why.empty())
    return emitOpError("has a tiling that does not fit: ") << why;
  return verifyOperandLayouts(*this, getLayouts());
}

MatmulShape GroupMmaOp::getMatmulShape() {
  Shape a = shapeOf(getA()), b = shapeOf(getB());
  return {{a.rows, getTransposed() ? b.rows : b.cols, a.cols}, 1, getTransposed()};
}

const MatrixInstruction &GroupMmaOp::getInstruction() {
  return *targetOf(*this).findGroupMatrix(*elementTypeOf(getB().getType()));
}

std::array<Layout, 3> GroupMmaOp::getLayouts() {
  const MatrixInstruction &instruction = getInstruction();
  MatmulShape shape = getMatmulShape();
  return Tiling::ofGroups(instruction.atom, shape, log2Of(instruction.waves),
                          threadsOf(*this).waveBits, getLead())
      .layouts(instruction.atom, shape);
}

void GroupMmaOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  for (OpOperand &operand : getOperation()->getOpOperands())
    if (isa<SharedType>(operand.get().getType()))
      effects.emplace_back(MemoryEffects::Read::get(), &operand);
}

LogicalResult GroupMmaOp::verify() {
  MatmulShape shape = getMatmulShape();
  Shape c{shape.size[DimM], shape.size[DimN]};
  if (failed(verifyDepth(*this, shape)) || failed(verifyDelay(*this, getB())))
    return failure();
  if (shapeOf(getC()) != c)
    return emitOpError("expected c to be ") << str(c) << ", but got " << str(shapeOf(getC()));
  if (elementOf(getA()) != elementOf(getB()))
    return emitOpError("expected a and b to have one element type");

  const TargetInfo *target = findTargetOf(*this);
  auto kernel = (*this)->getParentOfType<func::FuncOp>();
  auto waves = kernel ? kernel->getAttrOfType<IntegerAttr>(wavesAttrName) : nullptr;
  if (!target || !waves)
    return success();
  std::optional<ElementType> type = elementTypeOf(getB().getType());
  const MatrixInstruction *instruction = type ? target->findGroupMatrix(*type) : nullptr;
  if (!instruction)
    return emitOpError() << target->name << " has no instruction for groups on "
                         << elementOf(getB());
  int groups = waves.getInt() / instruction->waves;
  if (std::string why = instruction->checkGroups(shape, getLead() ? std::min(groups, 1) : groups);
      !why.empty())
    return emitOpError("does not fit ") << instruction->name << ": " << why;
  return verifyOperandLayouts(*this, getLayouts());
}

LogicalResult PrefetchOp::verify() {
  constexpr int granule = 16;
  if (getBytes() % granule != 0)
    return emitOpError("expected bytes to be a multiple of ")
           << granule << ", but got " << getBytes();
  return verifyBlocks(*this, "the mask", getMask(), getOffsets().getType());
}

void LoadOp::getEffects(SmallVectorImpl<MemoryEffects::EffectInstance> &effects) {
  if (!getConstant())
    effects.emplace_back(MemoryEffects::Read::get());
}

LogicalResult LoadOp::verify() { return verifyAddress(*this, getType()); }
LogicalResult StoreOp::verify() { return verifyAddress(*this, getValue().getType()); }
LogicalResult FetchOp::verify() { return verifyRowCopy(*this, getType()); }
LogicalResult AsyncCopyOp::verify() { return verifyRowCopy(*this, getBuffer().getType()); }

int AllocOp::getSlotBytes() { return shapeOf(getType()).size() * bitsOf(getType()) / 8; }

LogicalResult AllocOp::verify() {
  if (!getAddress() && !getOrder() && !getSwizzle())
    return success();
  if (!getAddress() || !getOrder() || !getSwizzle() || getOrder()->size() != getSwizzle()->size())
    return emitOpError("expected an address, an order and a swizzle of the same length, or none");
  if (std::string why = Layout{getOrder()->vec(), {}, {}}.check(shapeOf(getType())); !why.empty())
    return emitOpError("has an order that does not fit: ") << why;
  return success();
}

LogicalResult LocalLoadOp::verify() {
  return success(succeeded(verifySlot(*this, getType(), getBuffer().getType())) &&
                 succeeded(verifyDelay(*this, getBuffer())));
}

LogicalResult LocalStoreOp::verify() {
  return verifySlot(*this, getValue().getType(), getBuffer().getType());
}

void YieldOp::build(OpBuilder &, OperationState &) {}

LogicalResult LeaderOp::verifyRegions() {
  if (!llvm::equal(getBody()->getTerminator()->getOperandTypes(), getResultTypes()))
    return emitOpError("expected the region to yield the result types");
  WalkResult walk = getBody()->walk([](Operation *op) {
    bool collective = isa<BarrierOp>(op) || llvm::any_of(op->getOperandTypes(), isTile);
    return collective ? WalkResult(op->emitOpError("needs all threads, but the leader is alone"))
                      : WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

LogicalResult AtomicOp::verify() {
  if ((getKind() == AtomicKind::Load) == static_cast<bool>(getValue()))
    return emitOpError("expected a value for add and clear, and none for load");
  if (!(*this)->getParentOfType<LeaderOp>())
    return emitOpError("must be inside a tile.leader");
  return success();
}

} // namespace mla::tile
