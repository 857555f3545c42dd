#include "mla/Layout/Layout.h"

#include <algorithm>

namespace mla {

int combine(const Bases &bases, int index) {
  int offset = 0;
  for (size_t bit = 0; bit < bases.size(); ++bit)
    offset ^= (index >> bit & 1) ? bases[bit] : 0;
  return offset;
}

std::vector<int> spanOf(const Bases &bases) {
  std::vector<int> all(size_t{1} << bases.size());
  for (size_t index = 0; index < all.size(); ++index)
    all[index] = combine(bases, static_cast<int>(index));
  return all;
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

int Shape::within(int offset, Shape block) const {
  return offset / cols % block.rows * block.cols + offset % block.cols;
}

int Shape::embed(int offset, Shape block) const {
  return offset / block.cols * cols + offset % block.cols;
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

Layout Layout::inEveryWave(Shape shape, int vector, Threads threads) {
  Layout layout = deal(powers(1, shape.size()), vector, {threads.laneBits, 0});
  layout.wave.assign(threads.waveBits, 0);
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

static Layout mapBases(Layout layout, auto map) {
  for (Bases *bases : {&layout.reg, &layout.lane, &layout.wave})
    for (int &basis : *bases)
      basis = map(basis);
  std::erase(layout.reg, 0);
  return layout;
}

Layout Layout::project(Shape from, Shape coarse) const {
  return mapBases(*this, [&](int basis) { return from.coarsen(basis, coarse); });
}

Layout Layout::restrict(Shape from, Shape block) const {
  return mapBases(*this, [&](int basis) { return from.within(basis, block); });
}

Layout Layout::embed(Shape whole, Shape block) const {
  return mapBases(*this, [&](int basis) { return whole.embed(basis, block); });
}

bool Layout::splitsInRegisters(Shape from, Shape block) const {
  return std::ranges::all_of(without(join(lane, wave), {0}),
                             [&](int basis) { return from.within(basis, block) != 0; });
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
