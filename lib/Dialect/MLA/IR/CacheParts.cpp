#include "mla/Dialect/MLA/CacheParts.h"
#include "mla/Layout/Layout.h"

#include <algorithm>
#include <numeric>

namespace mla {

int paddedLatent(int latent) { return std::max(128, ceilPowerOfTwo(latent)); }

CacheParts::CacheParts(KvFormat format, int latent, int rotary) {
  int column = 0;
  for (const Field &field : fieldsOf(format, latent, rotary)) {
    std::string name = column == 0 ? "latent" : column < latent ? "tail" : "rotary";
    int columns = column == 0 ? paddedLatent(latent) : field.values.count;
    auto add = [&](const std::string &partName, Run run, int padded) {
      int row = run.isAside ? formatOf(format).asideAlignment : rowBytes(format, latent, rotary);
      push_back({partName, run.type, run.count, padded, run.offset,
                 std::gcd(std::gcd(vectorBytes, row), run.offset), run.isAside, column});
    };
    add(name, field.values, columns);
    if (field.scales)
      add(name + "_scales", *field.scales, columns / field.block);
    column += field.values.count;
  }
}

const CachePart *CacheParts::find(std::string_view name) const {
  auto found = std::ranges::find(*this, name, &CachePart::name);
  return found == end() ? nullptr : &*found;
}

} // namespace mla
