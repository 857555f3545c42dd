#include "mla/Layout/Layout.h"

#include <algorithm>

namespace mla {

int combine(const Bases &bases, int index) {
  int offset = 0;
  for (size_t bit = 0; bit < bases.size(); ++bit)
    offset ^= (index >> bit & 1) ? bases[bit] : 0;
  return offset;
}

Bases powers(int first, int limit) {
  Bases bases;
  for (int basis = first; basis < limit; basis *= 2)
    bases.push_back(basis);
  return bases;
}

Bases join(Bases first, const Bases &second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

Bases without(Bases bases, const Bases &removed) {
  std::erase_if(bases, [&](int basis) { return contains(removed, basis); });
  return bases;
}

bool contains(const Bases &bases, int basis) {
  return std::ranges::find(bases, basis) != bases.end();
}

int rankOf(Bases bases) {
  int rank = 0;
  for (size_t i = 0; i < bases.size(); ++i) {
    int pivot = bases[i] & -bases[i];
    rank += pivot != 0;
    for (size_t j = i + 1; j < bases.size(); ++j)
      bases[j] ^= (bases[j] & pivot) ? bases[i] : 0;
  }
  return rank;
}

int Shape::coarsen(int offset, Shape coarse) const {
  return offset / cols / (rows / coarse.rows) * coarse.cols + offset % cols / (cols / coarse.cols);
}

Layout Layout::deal(const Bases &order, int vector, Threads threads) {
  Layout layout;
  size_t next = 0;
  auto take = [&](Bases &into, int count) {
    for (int i = 0; i < count; ++i)
      into.push_back(next < order.size() ? order[next++] : 0);
  };
  take(layout.reg, std::min<int>(log2Of(vector), order.size()));
  take(layout.lane, threads.laneBits);
  take(layout.wave, threads.waveBits);
  take(layout.reg, order.size() - next);
  return layout;
}

Layout Layout::coalesced(Shape shape, int elementBits, Threads threads) {
  return deal(powers(1, shape.size()), std::min(shape.cols, 128 / std::max(elementBits, 4)),
              threads);
}

int Layout::registerOf(int offset) const {
  int index = 0;
  for (size_t bit = 0; bit < reg.size(); ++bit)
    index |= (offset & reg[bit]) ? 1 << bit : 0;
  return index;
}

int Layout::run(const Bases &order, int limit) const {
  size_t bits = 0;
  while (bits < order.size() && (2 << bits) <= limit && contains(reg, order[bits]))
    ++bits;
  return 1 << bits;
}

Bases Layout::registersFirst(int limit) const {
  Bases others = without(powers(1, limit), reg);
  return join(without(powers(1, limit), others), others);
}

Layout Layout::project(Shape from, Shape coarse) const {
  Layout result = *this;
  for (Bases *bases : {&result.reg, &result.lane, &result.wave})
    for (int &basis : *bases)
      basis = from.coarsen(basis, coarse);
  std::erase(result.reg, 0);
  return result;
}

std::string Layout::check(Shape shape) const {
  if (contains(reg, 0))
    return "a register basis is 0";
  int covered = 0;
  for (int basis : without(join(join(reg, lane), wave), {0})) {
    if (!isPowerOfTwo(basis) || basis >= shape.size())
      return "basis " + std::to_string(basis) + " is not a power of two below " +
             std::to_string(shape.size());
    if (covered & basis)
      return "basis " + std::to_string(basis) + " appears twice";
    covered |= basis;
  }
  if (covered != shape.size() - 1)
    return "no thread holds offset " + std::to_string(~covered & (covered + 1));
  return "";
}

} // namespace mla
