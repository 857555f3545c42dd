#include "mla/Target/TargetInfo.h"

namespace mla {

std::string MatrixInstruction::checkGroup(const Tiling &tiling) const {
  constexpr int groupBits = 2;
  if (!isForGroups)
    return "it is one wave's instruction";
  const Bases &waves = tiling.wave[split];
  if (waves.size() < groupBits || contains({waves.begin(), waves.begin() + groupBits}, 0))
    return std::string("the waves of a warpgroup must split ") + "mn"[split];
  return "";
}

const MatrixInstruction *TargetInfo::findMatrix(std::string_view instruction) const {
  for (const MatrixInstruction &each : matrix)
    if (each.name == instruction)
      return &each;
  return nullptr;
}

const MatrixInstruction *TargetInfo::findMatrix(ElementType a, ElementType b, int depth) const {
  for (const MatrixInstruction &each : matrix)
    if (each.a == a && each.b == b && each.atom.size[DimK] <= depth && !each.isForGroups)
      return &each;
  return nullptr;
}

const MatrixInstruction *TargetInfo::findGroupMatrix(ElementType operands, Dim split) const {
  for (const MatrixInstruction &each : matrix)
    if (each.a == operands && each.isForGroups && each.split == split)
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
