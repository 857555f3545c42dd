// Makes the products that warpgroups issue asynchronous, and hands them their operands.
//
// A tile never changes, so it is stored once, where it is made, however many products read it. An
// operand that comes from registers is prepared slice by slice, while the slices before it run.

#include "Slices.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_SHAREOPERANDS
#include "mla/Passes.h.inc"

namespace {

/// Every bit plays itself. Further warpgroups go along the side that the instruction repeats, or
/// else along the one that their waves `split`. Null if the product is too small for that.
TilingAttr groupTiling(AsyncMmaOp op, Dim split, int waves) {
  const TargetInfo &target = targetOf(op);
  std::optional<ElementType> type = elementTypeOf(op.getA().getType());
  const MatrixInstruction *instruction = type ? target.findGroupMatrix(*type, split) : nullptr;
  Dim other = split == DimM ? DimN : DimM;
  if (!instruction || waves < target.groupWaves || isTile(op.getOperand(other).getType()))
    return {};
  MatmulShape shape = op.getMatmulShape();
  const std::array<int, 3> &atom = instruction->atom.size;
  int across = std::clamp(shape.size[other] / atom[other], 1, waves / target.groupWaves);
  Tiling tiling;
  for (Dim dim : {DimM, DimN, DimK})
    tiling.atom[dim] = powers(1, atom[dim]);
  tiling.addWaves(split, powers(atom[split], atom[split] * waves / across));
  tiling.addWaves(other, powers(shape.size[other] / across, shape.size[other]));
  if (!tiling.check(instruction->atom, shape).empty())
    return {};
  return TilingAttr::get(op.getContext(), instruction->name, tiling);
}

/// For a product that names none. If no warpgroup's instruction fits, it becomes an ordinary one.
void chooseTiling(AsyncMmaOp op) {
  tile::Builder b(op);
  auto role = op->getAttrOfType<RoleAttr>(roleAttrName);
  int waves = role ? role.getWaves() : 1 << threadsOf(op).waveBits;
  for (Dim split : {DimM, DimN})
    if (TilingAttr tiling = groupTiling(op, split, waves))
      return op.setTilingAttr(tiling);
  MatmulShape shape = op.getMatmulShape();
  auto tileOf = [&](Value each) { return isTile(each.getType()) ? b(each) : b.localLoad(each); };
  Expr left = tileOf(op.getA()), right = tileOf(op.getB());
  Expr c = b(op.getC()).slice({shape.size[DimM], shape.size[DimN]}, 0, op.getColumn());
  c = b(b.make<MmaOp>(c.getType(), left, right, c, Value(), op.getTransposed(), TilingAttr(), false,
                      IntegerAttr(), IntegerAttr()));
  op.replaceAllUsesWith(Value(b(op.getC()).insert(c, 0, op.getColumn())));
  op.erase();
}

/// The load whose buffer still holds `tile`, or the whole that it is a slice of, when `product`
/// runs; else null. A product that stands after the slot's release moves before that, if it can.
LocalLoadOp findInPlace(Value tile, MmaOp product) {
  auto slice = tile.getDefiningOp<SliceOp>();
  auto load = (slice ? slice.getSource() : tile).getDefiningOp<LocalLoadOp>();
  Value root = load ? View::of(load.getBuffer()).root : tile;
  auto wait = root.getDefiningOp<WaitOp>();
  if (!wait)
    return isa_and_present<FetchOp, TmaFetchOp, HandoffOp>(root.getDefiningOp()) ? load : nullptr;
  if (llvm::any_of(accessesOf(root), llvm::IsaPred<LocalStoreOp>))
    return nullptr;
  Block *block = load->getBlock();
  for (Operation *user : wait.getPipe().getUsers())
    if (Operation *place = block->findAncestorOpInBlock(*user);
        isa<ReleaseOp>(user) && place && load->isBeforeInBlock(place) &&
        !block->findAncestorOpInBlock(*product)->isBeforeInBlock(place) &&
        (product->getBlock() != block || !computeBefore(product, place)))
      return nullptr;
  return load;
}

class Sharing {
public:
  void share(MmaOp op) {
    tile::Builder b(op);
    b.role = op->getAttrOfType<RoleAttr>(roleAttrName);
    MatmulShape shape = op.getMatmulShape();
    int whole = shape.size[DimK], depth = std::min<int>(op.getDepth().value_or(whole), whole);
    int inRegisters = op.getDepth() ? op.getInstruction().split == DimN : -1;
    Value sum = op.getC();
    int width = std::min<int>(op.getWidth().value_or(INT_MAX), shape.size[DimN]);
    auto operand = [&](int which, Shape block, int row, int column) -> Value {
      Value tile = op.getOperand(which);
      return which == inRegisters ? b(tile).slice(block, row, column)
                                  : subview(b, bufferOf(b, tile, op), block, row, column);
    };
    for (int k = 0; k < whole; k += depth)
      for (int n = 0; n < shape.size[DimN]; n += width) {
        Value left = operand(0, {shape.size[DimM], depth}, 0, k);
        Value right =
            shape.transposedB ? operand(1, {width, depth}, n, k) : operand(1, {depth, width}, k, n);
        sum = b.inRole(b.make<AsyncMmaOp>(op.getType(), left, right, sum, op.getTransposed(),
                                          op.getTilingAttr(), op.getPending(), n));
      }
    op.replaceAllUsesWith(sum);
    op.erase();
  }

private:
  DenseMap<Value, Value> buffers;

  Value bufferOf(tile::Builder &b, Value tile, MmaOp product) {
    auto slice = tile.getDefiningOp<SliceOp>();
    if (LocalLoadOp load = findInPlace(tile, product))
      return slice ? subview(b, load.getBuffer(), shapeOf(tile), slice.getRow(), slice.getColumn())
                   : load.getBuffer();
    auto [known, isNew] = buffers.try_emplace(tile);
    if (isNew) {
      OpBuilder::InsertionGuard guard(b);
      b.setInsertionPointAfterValue(tile);
      known->second = b.stash(b(tile));
    }
    return known->second;
  }
};

struct ShareOperands : impl::ShareOperandsBase<ShareOperands> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    if (failed(requireTarget(kernel)))
      return signalPassFailure();
    eraseUnusedOps(kernel);
    kernel.walk([](AsyncMmaOp op) {
      if (!op.getTiling())
        chooseTiling(op);
    });
    if (!holds<AsyncMmaOp>(kernel))
      kernel.walk([](MmaWaitOp op) {
        op->replaceAllUsesWith(op.getSums());
        op.erase();
      });

    SmallVector<MmaOp> products;
    kernel.walk([&](MmaOp op) {
      if (op.getTiling() && op.getInstruction().isForGroups)
        products.push_back(op);
    });
    // Products move first, since they can move only while those before them are pure.
    for (MmaOp op : products)
      for (Value operand : {op.getA(), op.getB()})
        findInPlace(operand, op);
    Sharing sharing;
    for (MmaOp op : products)
      sharing.share(op);
    fuseSlices(kernel);
  }
};

} // namespace
} // namespace mla
