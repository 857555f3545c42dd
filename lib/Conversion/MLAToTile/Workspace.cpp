#include "Workspace.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

constexpr int lineBytes = 128;

/// Narrow partials are integers under a scale for each block of a row; f16 has too few digits for
/// splits that cancel. They are rounded by adding this: the sum's last 16 bits hold them.
constexpr int scaleBlock = 64, largestNarrow = 32767;
constexpr double roundingShift = 3 << 22;
constexpr int roundingBits = 0x4b400000;

/// With a bias, they are read back by undoing that addition. Where waves issue slowly, one
/// conversion is quicker.
int biasOf(const Decode &decode) {
  return decode.target->speeds.issueCycles >= simdsPerUnit ? 0 : 1 << 15;
}

/// `values` as a tile and a factor for each row, which the scales can take in. Beside a score role
/// there are no registers to keep the factors that long.
std::pair<Expr, Expr> factorsOf(const Decode &decode, Expr values) {
  tile::Builder &b = values.builder();
  if (auto product = values.getDefiningOp<arith::MulFOp>(); product && !decode.scoreRole())
    if (auto factor = product.getRhs().getDefiningOp<BroadcastOp>();
        factor && shapeOf(factor.getSource()).cols == 1)
      return {b(product.getLhs()), b(factor.getSource())};
  return {values, b.f32(1)};
}

/// If all help, each reads as much as it wrote, and should have all of that in flight at once.
int readAtOnce(const Decode &decode, int waves) {
  constexpr int inFlight = 64;
  return std::min(decode.valueShape().size(), waves * decode.target->waveSize * inFlight);
}

} // namespace

Workspace::Workspace(tile::Builder &b, const Decode &decode)
    : b(b), decode(decode), base(Params(b, "scratch").address()),
      element(decode.schedule.narrowParts ? Type(b.getI16Type()) : b.getF32Type()) {
  auto [rows, columns] = decode.valueShape();
  rowBytes = columns * bitsOf(element) / 8;
  lseOffset = rows * rowBytes;
  scalesOffset = lseOffset + rows * 4;
  blocks = decode.schedule.narrowParts ? columns / scaleBlock : 0;
  slotBytes = llvm::alignTo(scalesOffset + rows * blocks * 4, lineBytes);
  stride = lineBytes + 2 * slotBytes;
  setLaunchValue(b.kernel, "scratch_bytes", stride);

  Layout layout = decode.valueProduct().layouts()[2];
  // Moving f32 about would take a second set of registers.
  int enough = decode.schedule.narrowParts || decode.schedule.transposed ? 4 : 2;
  // Both launches must agree on it, whatever their waves.
  int waves = std::min(decode.schedule.waves, decode.target->queuesLoads ? 4 : INT_MAX);
  if (Bases all =
          powers(1, std::min(columns, readAtOnce(decode, waves) / decode.schedule.mergeParts));
      layout.run(all, enough) < enough) {
    order = without(all, without(all, layout.reg));
    order.resize(std::min<size_t>(order.size(), log2Of(vectorBits / bitsOf(element))));
    order = join(order, without(all, without(all, layout.lane)));
    order = join(order, without(all, order));
  }
}

Expr Workspace::lineOf(Expr workgroup) const {
  // With one argument fewer, all of a second launch's are preloaded.
  if (decode.schedule.preload && decode.rowBlocks() == 1)
    return advance(base, workgroup.toI64() * stride);
  Expr row = b.workgroupId(1);
  return advance(base, (row * workgroupCount(b) + workgroup).toI64() * stride);
}

MergeTile Workspace::tileFor(int parts) const {
  Shape whole = decode.valueShape();
  int each = readAtOnce(decode, 1 << threadsOf(b.kernel).waveBits) / parts;
  return {std::max(each / whole.cols, 1), parts, std::min(each, whole.cols),
          vectorBits / bitsOf(element)};
}

void Workspace::publish(Expr isTail, Expr values, Expr lse, Expr isPresent) const {
  Expr slot = advance(lineOf(decode.range(b)), isTail.to(b.getI32Type()) * slotBytes + lineBytes);
  Expr row = b.iota(lse.shape());
  if (blocks) {
    auto [sums, factor] = factorsOf(decode, values);
    sums = sums.reorder(order);
    // Magnitudes compare as integers, with NaN above all, so a NaN reaches the scale.
    constexpr int smallestMagnitude = 20 << f32MantissaBits;
    Expr largest = (sums.bitcast(b.getI32Type()) & INT32_MAX)
                       .reduce(Combiner::Max, {lse.shape().rows, blocks});
    Expr unit = max(largest, smallestMagnitude).bitcast(b.getF32Type()) * (1. / largestNarrow);
    b.store({advance(slot, scalesOffset), row * (4 * blocks), isPresent, {}, 0, 4}, unit * factor);
    values = (divideFast(sums, unit) + (roundingShift + biasOf(decode)))
                 .bitcast(b.getI32Type())
                 .to(element);
  } else {
    values = values.reorder(order);
  }
  b.store({slot, row * rowBytes, isPresent}, values);
  b.store({advance(slot, lseOffset), row * 4, isPresent, {}, 0, 4}, lse);
}

Exprs Workspace::read(Expr owner, Expr row, Expr part, Columns columns) const {
  // The owner has the sequence at the tail of its range, and the others at the head.
  Expr slots = advance(lineOf(owner), lineBytes), slot = max(part * stride, slotBytes);
  auto load = [&](Expr start, int bytes, int count, Type type, int alignment) {
    Address address{advance(slots, start),        slot + row * bytes, {}, {}, 0, alignment,
                    decode.schedule.dieMerge != 0};
    return b.load(address, {row.shape().rows, count}, type, /*isConstant=*/false);
  };
  Expr lse = load(b.i32(lseOffset), 4, 1, b.getF32Type(), 4);
  Expr values =
      load(columns.start * (bitsOf(element) / 8), rowBytes, columns.count, element, vectorBytes);
  if (!blocks)
    return {lse, values};
  Expr scales = load(columns.start / scaleBlock * 4 + scalesOffset, 4 * blocks,
                     ceilDiv(columns.count, scaleBlock), b.getF32Type(), 4);
  if (int bias = biasOf(decode))
    values =
        (values.to(b.getI32Type()) | roundingBits).bitcast(b.getF32Type()) - (roundingShift + bias);
  else
    values = b.value<arith::SIToFPOp>(tileType(values.shape(), b.getF32Type()), values);
  return {lse, values, scales};
}

} // namespace mla
