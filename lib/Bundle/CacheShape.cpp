// What follows from a format's fields.

#include "mla/Bundle/Formats.h"

#include <algorithm>

namespace mla {
namespace {

int roundUp(int value, int step) { return (value + step - 1) / step * step; }

/// A row whose runs differ in type is held as bytes, or as its first run's if that has one byte.
int32_t dtypeOfRow(const std::vector<Run> &runs) {
  if (runs.empty())
    return MLAC_U8;
  ElementType first = runs.front().type;
  bool isMixed = std::ranges::any_of(runs, [&](const Run &run) { return run.type != first; });
  return isMixed && bitsOf(first) != 8 ? MLAC_U8 : dtypeOf(first);
}

} // namespace

CacheShape::CacheShape(KvFormat format, int latent, int rotary, int pageSize)
    : format(format), latent(latent), rotary(rotary), pageSize(pageSize),
      aside(formatOf(format).aside) {
  std::vector<Run> inRow, inAside;
  auto add = [&](const Run &run) {
    (run.isAside ? inAside : inRow).push_back(run);
    int &used = run.isAside ? usedAsideBytes : usedBytes;
    used = std::max(used, run.end());
  };
  for (const Field &field : fieldsOf(format, latent, rotary)) {
    add(field.values);
    if (field.scales)
      add(*field.scales);
  }
  const CacheFormat &entry = formatOf(format);
  rowBytes = roundUp(usedBytes, entry.rowPadding);
  asideBytes = roundUp(usedAsideBytes, entry.asideAlignment);
  paddedBytes = entry.paddedRow > rowBytes ? entry.paddedRow : 0;
  dtype = dtypeOfRow(inRow);
  asideDtype = dtypeOfRow(inAside);
}

CacheShape CacheShape::of(const KernelSpec &spec, bool isExtra) {
  return {isExtra ? spec.extraKvFormat : spec.kvFormat, spec.latent, spec.rotary,
          isExtra ? spec.extraPageSize : spec.pageSize};
}

int rowBytes(KvFormat format, int latent, int rotary) {
  return CacheShape(format, latent, rotary, 1).rowBytes;
}

// The C API's first numbers are the enumerators' own.
static_assert(int(ElementType::F32) == MLAC_F32 && int(ElementType::FP8) == MLAC_FP8);

int32_t dtypeOf(ElementType type) {
  return type <= ElementType::F32    ? static_cast<int32_t>(type)
         : type == ElementType::E5M2 ? MLAC_FP8_E5M2
                                     : MLAC_U8;
}

} // namespace mla
