// The kernel that merges partial results from elsewhere. Each workgroup takes a few rows at a time.

#include "Merging.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERMERGEPARTS
#include "mla/Passes.h.inc"

namespace {

Exprs lower(tile::Builder &b, MergePartsOp op) {
  constexpr int partsInFlight = 4, vector = 4;
  int heads = op.getOut().getType().getDimSize(1), latent = op.getOut().getType().getDimSize(2);
  int cols = ceilPowerOfTwo(latent);
  MergeTile tile{std::max(threadsOf(op).count() * vector / cols, 1), partsInFlight, cols};
  setLaunchValue(b.kernel, "items", tile.rows);

  Params parts(b, op.getParts());
  Expr count = parts[Property::Size0], rowCount = parts[Property::Size1] * heads;
  auto rowsAt = [&](Expr row) { return QueryRows{row / heads, row % heads, row < rowCount}; };
  Expr first = b.workgroupId(0) * tile.rows;
  b.loop(first, rowCount, workgroupCount(b) * tile.rows, {}, [&](Expr firstRow, Exprs) {
    auto read = [&](Expr row, Expr part, Expr isPresent) {
      QueryRows rows = rowsAt(firstRow + row);
      auto addressIn = [&](const Params &buffer) {
        Address address{buffer.address(), b.i64(0)};
        for (auto [stride, index] : {std::pair(Property::Stride0, part),
                                     {Property::Stride1, rows.query},
                                     {Property::Stride2, rows.head}})
          address.offsets = address.offsets + index.toI64() * buffer[stride];
        address.mask = isPresent & rows.isPresent;
        return address;
      };
      Address lseAddress = addressIn({b, op.getPartLse()}), values = addressIn(parts);
      lseAddress.alignment = 4;
      Expr lse = b.load(lseAddress, row.shape(), b.getF32Type(), /*isConstant=*/false);
      // Some kernels give the rows that saw nothing +inf, and some leave garbage in them.
      lse = select(equal(lse, infinity), -infinity, lse);
      values.mask = values.mask & unequal(lse, -infinity);
      values.width = latent;
      return Exprs{lse, b.load(values, {row.shape().rows, cols},
                               op.getParts().getType().getElementType(), /*isConstant=*/false)};
    };
    Exprs merged = mergeParts(b, tile, count, read);
    storeResult(b, merged[0], merged[1], rowsAt(firstRow + b.iota({tile.rows, 1})), b.i32(0),
                {b.i32(0), cols, latent}, {op.getOut(), op.getLse()});
    return Exprs{};
  });
  return {};
}

struct LowerMergeParts : impl::LowerMergePartsBase<LowerMergeParts> {
  void runOnOperation() override {
    if (failed(lowerEach<MergePartsOp>(getOperation(), lower)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
