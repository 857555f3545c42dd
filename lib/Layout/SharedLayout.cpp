#include "mla/Layout/SharedLayout.h"

#include <algorithm>
#include <optional>
#include <random>
#include <utility>

namespace mla {
namespace {

constexpr int panelBits = 8 * swizzleBytes;
constexpr int bankWordBytes = 4;

std::optional<SharedAccess> match(const TransposingRead &read, const Layout &layout,
                                  const SharedLayout &shared, int elementBits) {
  if (read.unitBits < elementBits)
    return std::nullopt;
  int unit = read.unitBits / elementBits;
  size_t unitBases = log2Of(unit);
  if (layout.run(shared.order, unit) != unit ||
      shared.order.size() < unitBases + read.unitLanes.size())
    return std::nullopt;
  for (size_t i = 0; i < read.unitLanes.size(); ++i)
    if (layout.lane[read.unitLanes[i]] != shared.order[unitBases + i])
      return std::nullopt;

  SharedAccess access{.transposing = &read, .runBytes = read.runBytes, .wave = layout.wave};
  access.moved.assign(shared.order.begin(), shared.order.begin() + unitBases);
  Bases free = without(layout.reg, access.moved);
  size_t gathered = std::ranges::count_if(read.namingLane, [](int bit) { return bit < 0; });
  if (free.size() < gathered)
    return std::nullopt;
  for (int bit : read.namingLane)
    access.lane.push_back(bit < 0 ? free[~bit] : layout.lane[bit]);
  access.moved.insert(access.moved.end(), free.begin(), free.begin() + gathered);
  access.repeats = without(layout.reg, access.moved);
  return access;
}

} // namespace

int SharedLayout::panelColumns(Shape shape, int elementBits) {
  return std::min(shape.cols, panelBits / elementBits);
}

SharedLayout SharedLayout::panels(Shape shape, int elementBits) {
  int panel = panelColumns(shape, elementBits);
  return {join(join(powers(1, panel), powers(shape.cols, shape.size())), powers(panel, shape.cols)),
          {}};
}

SharedLayout SharedLayout::operandPanels(Shape shape, int elementBits, const Bases &first) {
  SharedLayout shared = panels(shape, elementBits);
  Bases columns = join(first, without(powers(1, shape.cols), first));
  for (int &basis : shared.order)
    basis = basis < shape.cols ? columns[log2Of(basis)] : basis;
  shared.swizzle = join(Bases(log2Of(panelBits / elementBits), 0),
                        powers(vectorBits / elementBits, panelColumns(shape, elementBits)));
  shared.swizzle.resize(shared.order.size());
  return shared;
}

SharedLayout SharedLayout::exchange(const Layout &writer, const Layout &reader, Shape shape,
                                    int elementBits, int readerBits,
                                    std::span<const TransposingRead> transposing) {
  Bases order;
  for (int basis : reader.reg)
    if (contains(writer.reg, basis) && (elementBits << order.size()) < vectorBits)
      order.push_back(basis);
  for (const TransposingRead &read : transposing) {
    Bases run;
    for (int bit : read.unitLanes)
      run.push_back(reader.lane[bit]);
    if (read.unitBits != elementBits || !without(run, writer.reg).empty())
      continue;
    run = join(run, without(writer.lane, {0}));
    SharedLayout shared{join(run, without(powers(1, shape.size()), run)), {}};
    if (match(read, reader, shared, elementBits))
      return shared;
  }
  // There are more reads than writes, so the reader's vectors are the ones to fill up.
  for (int basis : without(reader.reg, order))
    if ((elementBits << order.size()) < readerBits)
      order.push_back(basis);
  order = join(order, without(reader.lane, {0}));
  return {join(order, without(powers(1, shape.size()), order)), {}};
}

int SharedLayout::unswizzled(int offset) const { return Layout{order, {}, {}}.registerOf(offset); }

int SharedLayout::address(int offset) const {
  int plain = unswizzled(offset);
  return plain ^ combine(swizzle, plain);
}

int SharedLayout::offsetAt(int address) const {
  return combine(order, address ^ combine(swizzle, address));
}

SharedAccess SharedAccess::plain(const Layout &layout, const SharedLayout &shared,
                                 int elementBits) {
  int run = layout.run(shared.order, vectorBits / elementBits);
  SharedAccess access{.runBytes = run * elementBits / 8, .lane = layout.lane, .wave = layout.wave};
  access.moved.assign(shared.order.begin(), shared.order.begin() + log2Of(run));
  access.repeats = without(layout.reg, access.moved);
  return access;
}

SharedAccess SharedAccess::best(const Layout &layout, const SharedLayout &shared, int elementBits,
                                std::span<const TransposingRead> transposing) {
  SharedAccess best = plain(layout, shared, elementBits);
  for (const TransposingRead &read : transposing)
    if (auto access = match(read, layout, shared, elementBits))
      if (access->repeats.size() < best.repeats.size())
        best = *access;
  return best;
}

int conflictWays(const SharedAccess &access, const SharedLayout &shared, int elementBits,
                 std::span<const BankPhase> phases) {
  int bytes = std::max(access.runBytes, bankWordBytes);
  auto phase = std::ranges::find_if(phases, [&](const BankPhase &each) {
    return each.runBytes == bytes && each.isWrite == access.isWrite;
  });
  if (phase == phases.end())
    return 1;
  // The lanes reach 2^rank(runs) different runs, which fall evenly on 2^rank(banks) banks.
  Bases runs, banks;
  for (int lane : phase->lanes) {
    int address = shared.address(combine(access.lane, lane)) * elementBits / 8;
    runs.push_back(address / bytes);
    banks.push_back(address % phase->bankBytes / bytes);
  }
  return 1 << (rankOf(runs) - rankOf(banks));
}

void chooseSwizzle(SharedLayout &shared, std::span<const SharedAccess> accesses, int elementBits,
                   int first, int limit, std::span<const BankPhase> phases) {
  shared.swizzle.assign(shared.order.size(), 0);
  if (first >= limit)
    return;
  // Each mask that is in use costs address arithmetic, which breaks ties.
  constexpr int conflictCost = 32;
  auto cost = [&] {
    int total = without(shared.swizzle, {0}).size();
    for (const SharedAccess &access : accesses)
      total += conflictCost * (conflictWays(access, shared, elementBits, phases) - 1)
               << access.repeats.size();
    return total;
  };
  auto descend = [&] {
    int least = cost();
    for (bool improved = true; improved;) {
      improved = false;
      for (size_t bit = log2Of(limit); bit < shared.swizzle.size(); ++bit)
        for (int mask = 0; mask < limit; mask += first) {
          int before = std::exchange(shared.swizzle[bit], mask);
          if (int now = cost(); now < least)
            least = now, improved = true;
          else
            shared.swizzle[bit] = before;
        }
    }
    return least;
  };

  constexpr int restarts = 16;
  std::minstd_rand random; // The standard fixes its sequence, so builds are reproducible.
  int least = descend();
  Bases best = shared.swizzle;
  for (int i = 0; i < restarts && least >= conflictCost; ++i) {
    for (size_t bit = log2Of(limit); bit < shared.swizzle.size(); ++bit)
      shared.swizzle[bit] = random() % (limit / first) * first;
    if (int now = descend(); now < least)
      least = now, best = shared.swizzle;
  }
  shared.swizzle = best;
}

} // namespace mla
