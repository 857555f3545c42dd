// The products that warpgroups issue. An instruction's rows are the side that the waves split, and
// its columns the other. Where an operand is a buffer, its descriptor follows from the layout.

#include "Distributor.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

constexpr int mostColumnBits = 8, groupRows = 8;

/// The offset in operand `which` of so many rows or columns, and so many steps along k.
int offsetIn(const MatmulShape &shape, int which, int line, int k) {
  return which == 0 ? shape.offsetInA(line, k) : shape.offsetInB(k, line);
}

bool isZero(Value tile) {
  auto splat = tile.getDefiningOp<SplatOp>();
  return matchPattern(splat ? splat.getSource() : tile, m_PosZeroFloat());
}

/// Bytes into the buffer's slot, before the swizzle.
int bytesTo(Value buffer, int offset) {
  View view = View::of(buffer);
  return sharedLayoutOf(view).unswizzled(shapeOf(view.root).embed(offset, shapeOf(buffer))) *
         bitsOf(buffer) / 8;
}

} // namespace

/// `lines` are the coordinates that the bits of the instruction's rows or columns stand for.
FailureOr<GroupOperand> Distributor::describeOperand(AsyncMmaOp op, int which, const Bases &lines) {
  Value buffer = op.getOperand(which);
  View view = View::of(buffer);
  MatmulShape shape = op.getMatmulShape();
  Tiling tiling = op.getTiling()->value();
  auto distances = [&](ArrayRef<int> coordinates, bool alongK) {
    Bases bytes;
    for (int each : coordinates)
      bytes.push_back(
          bytesTo(buffer, offsetIn(shape, which, alongK ? 0 : each, alongK ? each : 0)));
    return bytes;
  };
  Bases along = distances(tiling.atom[DimK], true), across = distances(lines, false);
  int bits = bitsOf(buffer), bytes = bits / 8;

  GroupOperand operand;
  operand.rowBytes = SharedLayout::panelColumns(shapeOf(view.root), bits) * bytes;
  operand.isKMajor = along.front() == bytes;
  if (!operand.isKMajor)
    std::swap(along, across);
  // Neighbours fill a panel's row, eight rows follow each other, and the rest is evenly spaced.
  auto follows = [](const Bases &given, Bases wanted, int &stride) {
    stride = given.size() > wanted.size() ? given[wanted.size()] : 0;
    for (int i = 0; wanted.size() < given.size(); ++i)
      wanted.push_back(stride << i);
    return std::equal(given.begin(), given.end(), wanted.begin());
  };
  if (!follows(along, powers(bytes, operand.rowBytes), operand.panelBytes) ||
      !follows(across, powers(operand.rowBytes, groupRows * operand.rowBytes),
               operand.groupBytes) ||
      operand.rowBytes < 2 * vectorBytes || (!operand.isKMajor && bits != 16))
    return op.emitOpError("cannot read ") << "ab"[which] << " in the order of its tiling";

  Bases ofGroups =
      distances(ArrayRef(tiling.wave[which]).drop_front(log2Of(target.groupWaves)), false);
  Expr own = evaluate(warpgroup - firstThread / (target.groupWaves * target.waveSize), ofGroups);
  operand.address = units->locate(slotOffset(view) + own);
  operand.offset = sharedLayoutOf(view).unswizzled(view.origin) * bytes;
  return operand;
}

LogicalResult Distributor::visitAsyncMma(AsyncMmaOp op) {
  const MatrixInstruction &instruction = op.getInstruction();
  MatmulShape shape = op.getMatmulShape();
  Tiling tiling = op.getTiling()->value();
  std::array<Layout, 3> layouts = op.getLayouts();
  // Operand 0 has m and operand 1 has n, so a dimension also names an operand.
  Dim split = instruction.split, other = split == DimM ? DimN : DimM;
  Bases rows = tiling.atom[split], columns = join(tiling.atom[other], tiling.repeats(other, shape));
  llvm::append_range(rows, ArrayRef(tiling.wave[split]).take_front(log2Of(target.groupWaves)));
  Bases further = ArrayRef(columns).drop_front(std::min<int>(columns.size(), mostColumnBits)).vec();
  columns = without(columns, further);

  Value left = op.getOperand(split), right = op.getOperand(other);
  bool isInRegisters = isTile(left.getType());
  FailureOr<GroupOperand> a = isInRegisters ? GroupOperand() : describeOperand(op, split, rows);
  FailureOr<GroupOperand> bOperand = describeOperand(op, other, columns);
  if (failed(a) || failed(bOperand))
    return failure();

  int bits = bitsOf(left);
  Exprs words = isInRegisters ? units->settle(wordsOf(values[left], bits)) : Exprs{};
  Exprs c = b.all(flatten(ValueRange(op.getC())));
  bool startsAtZero = isZero(op.getC()) && shapeOf(op).cols == shape.size[DimN];
  if (!startsAtZero && !op.getC().getDefiningOp<AsyncMmaOp>())
    c = units->settle(c);
  if (isInRegisters || !op.getC().getDefiningOp<AsyncMmaOp>())
    units->beginProducts();

  // A lane's sums go through the instruction's own registers, and then through its columns.
  auto offsetInC = [&](int row, int column) {
    return split == DimM ? row * shapeOf(op).cols + column : column * shapeOf(op).cols + row;
  };
  Bases sums(layouts[2].reg.begin(), layouts[2].reg.begin() + instruction.atom.c.reg.size());
  for (int column : without(columns, tiling.atom[other]))
    sums.push_back(offsetInC(0, column));
  auto issue = [&](int k, int row, int column) {
    GroupOperand first = *a, second = *bOperand;
    if (constexpr int count = 4; isInRegisters)
      first.words.assign(ArrayRef(words).slice(
          layouts[split].registerOf(offsetIn(shape, split, row, k)) * bits / 32, count));
    else
      first.offset += bytesTo(left, offsetIn(shape, split, row, k));
    second.offset += bytesTo(right, offsetIn(shape, other, column, k));
    auto sum = [&](int i) -> Expr & {
      return c[layouts[2].registerOf(op.getColumn() ^ offsetInC(row, column) ^ combine(sums, i))];
    };
    int count = 1 << sums.size();
    Exprs before = startsAtZero && k == 0 ? Exprs{} : llvm::map_to_vector(llvm::seq(count), sum);
    for (auto [i, result] :
         llvm::enumerate(units->multiply(instruction.a, first, second, before, count)))
      sum(i) = result;
  };
  for (int k : spanOf(tiling.repeats(DimK, shape)))
    for (int row : spanOf(tiling.repeats(split, shape)))
      for (int column : spanOf(further))
        issue(k, row, column);
  units->commitProducts();
  unflatten(op.getResult(), valuesOf(c));
  return success();
}

void Distributor::visitMmaWait(MmaWaitOp op) {
  units->awaitProducts(op.getPending());
  unflatten(op.getResults(), valuesOf(units->settle(b.all(flatten(op.getSums())))));
}

} // namespace mla
