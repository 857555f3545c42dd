#include "mla/Target/TargetInfo.h"

namespace mla {

std::string MatrixInstruction::checkGroups(const MatmulShape &shape, int groups) const {
  // Both operands lie in panels of 16-bit values, which may be half as wide along k.
  int panel = SharedLayout::panelColumns({1, 1 << 20}, 16);
  int rows = waves * atom.size[DimM], columns = shape.transposedB ? atom.size[DimN] : panel;
  if (groups < 1)
    return "it takes " + std::to_string(waves) + " waves";
  if (shape.size[DimM] != rows || shape.shares != 1)
    return "m must be " + std::to_string(rows) + ", with one share";
  if (shape.size[DimK] < panel / 2)
    return "k must be at least " + std::to_string(panel / 2);
  if (shape.size[DimN] < groups * columns)
    return "n must be at least " + std::to_string(groups * columns);
  return "";
}

const MatrixInstruction *TargetInfo::findMatrix(std::string_view instruction) const {
  for (const MatrixInstruction &each : matrix)
    if (each.name == instruction)
      return &each;
  return nullptr;
}

const MatrixInstruction *TargetInfo::findMatrix(ElementType operands, int depth,
                                                bool isScaled) const {
  for (const MatrixInstruction &each : matrix)
    if (each.operands == operands && each.atom.size[DimK] <= depth && each.isScaled == isScaled &&
        each.waves == 1)
      return &each;
  return nullptr;
}

const MatrixInstruction *TargetInfo::findGroupMatrix(ElementType operands) const {
  for (const MatrixInstruction &each : matrix)
    if (each.operands == operands && each.waves > 1)
      return &each;
  return nullptr;
}

const std::vector<TargetInfo> &allTargets() {
  static const std::vector<TargetInfo> targets{describeGfx950(), describeGfx942(), describeSm90a()};
  return targets;
}

const TargetInfo *findTarget(std::string_view name) {
  for (const TargetInfo &target : allTargets())
    if (target.name == name)
      return &target;
  return nullptr;
}

} // namespace mla
