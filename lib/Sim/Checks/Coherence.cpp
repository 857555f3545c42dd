//===- Coherence.cpp - Checks data that passes through global memory ------===//

#include "Checks/Coherence.h"
#include "Error.h"
#include "Isa/Opcode.h"
#include "Workgroup.h"

#include <algorithm>
#include <utility>

namespace mla::sim {
namespace {

constexpr size_t kMaxStores = (1 << 28) - 1;

uint32_t idOf(const Wave &wave) { return wave.group.index * kMaxWavesPerWorkgroup + wave.index; }

bool sharesL2(const Wave &wave, uint32_t other) {
  return dieOf(wave.group.index) == dieOf(other / kMaxWavesPerWorkgroup);
}

/// Brings a wave's view up to its last s_waitcnt.
MemoryView &settledView(Wave &wave) {
  MemoryView &view = wave.view;
  for (; !view.pending.empty() && view.pending.front().first <= wave.vectorMemory.done;
       view.pending.pop_front())
    view.known.learn(view.pending.front().second);
  if (view.hasStored)
    view.known.learn({.wave = idOf(wave), .completed = wave.vectorMemory.done});
  return view;
}

/// Whether an instruction reads or writes past its die's caches (CDNA4 ISA §9.1.10).
bool bypassesCaches(const Instruction &instruction) {
  return instruction.sc1 || instruction.opcode->direction == Opcode::Atomic;
}

} // namespace

Knowledge::Clock Knowledge::of(uint32_t wave) const {
  auto found = std::ranges::lower_bound(clocks, wave, {}, &Clock::wave);
  return found != clocks.end() && found->wave == wave ? *found : Clock{wave};
}

void Knowledge::learn(const Clock &clock) {
  auto found = std::ranges::lower_bound(clocks, clock.wave, {}, &Clock::wave);
  if (found == clocks.end() || found->wave != clock.wave)
    found = clocks.insert(found, clock);
  found->raiseTo(clock);
}

void Knowledge::learn(const Knowledge &other) {
  if (other.empty() || clocks == other.clocks)
    return;
  std::vector<Clock> both;
  both.reserve(clocks.size() + other.clocks.size());
  std::ranges::merge(clocks, other.clocks, std::back_inserter(both), {}, &Clock::wave,
                     &Clock::wave);
  clocks.clear();
  for (const Clock &clock : both) {
    if (empty() || clocks.back().wave != clock.wave)
      clocks.push_back(clock);
    clocks.back().raiseTo(clock);
  }
}

bool GlobalAccess::isUniform() const {
  bool uniform = true;
  forEachLane(lanes, [&](unsigned lane) {
    uniform &= addresses[lane] == addresses[std::countr_zero(lanes)];
  });
  return uniform;
}

bool Coherence::mayBeStored(const GlobalAccess &access) const {
  bool hit = false;
  forEachLane(access.lanes, [&](unsigned lane) {
    for (uint64_t byte : {access.addresses[lane], access.addresses[lane] + access.bytes - 1})
      hit |= filter[(byte >> kPageBits) % kFilterSize].load(std::memory_order_relaxed);
  });
  return hit;
}

template <typename Visit>
void Coherence::forEachDword(const GlobalAccess &access, bool create, Visit visit) {
  uint64_t number = UINT64_MAX;
  Page *page = nullptr;
  forEachLane(access.lanes, [&](unsigned lane) {
    uint64_t first = access.addresses[lane], end = first + access.bytes;
    for (uint64_t address = first & ~uint64_t(3); address < end; address += 4) {
      if (address >> kPageBits != number) {
        number = address >> kPageBits;
        auto found = pages.find(number);
        if (found == pages.end() && create) {
          found = pages.emplace(number, std::make_unique<Page>()).first;
          filter[number % kFilterSize].store(true, std::memory_order_relaxed);
        }
        page = found == pages.end() ? nullptr : found->second.get();
      }
      unsigned mask = 0xf << (std::max(first, address) - address) &
                      0xf >> (address + 4 - std::min(end, address + 4));
      if (page)
        visit(lane, address, mask, (*page)[address / 4 % page->size()]);
    }
  });
}

bool Coherence::checkVisible(Wave &wave, const Store &store, uint64_t address, bool overwrites) {
  const Instruction &access = *wave.current;
  bool isScalar = access.unit == Unit::ScalarMemory;
  bool sameWorkgroup = store.wave / kMaxWavesPerWorkgroup == wave.group.index;
  bool sameDie = sharesL2(wave, store.wave);
  bool needsWriteBack = !sameDie && store.instruction->opcode->direction != Opcode::Atomic;
  auto reached = [&](const Knowledge &knowledge) {
    Knowledge::Clock clock = knowledge.of(store.wave);
    return store.sequence <= clock.writtenBack ||
           (!needsWriteBack && store.sequence <= clock.completed);
  };

  const char *missing = nullptr;
  if (isScalar && !access.sc1) {
    missing = "the scalar cache does not see stores";
  } else if (store.isFlag && (overwrites || bypassesCaches(access))) {
    return true;
  } else if (sameWorkgroup) {
    if (store.wave == idOf(wave) || store.barriers != wave.group.barriers)
      return true;
    missing = "no barrier lies between them";
  } else if (const MemoryView &view = settledView(wave); !reached(view.known)) {
    if (view.known.of(store.wave).completed < store.sequence)
      missing = "no flag that this wave has seen was written after the store was complete";
    else if (store.instruction->sc1)
      missing = "the store was not written back (buffer_wbl2 sc1, then a wait) before the flag, "
                "and its own sc1 is no release to another XCD";
    else
      missing = "the store was not written back (buffer_wbl2 sc1, then a wait) before the flag, "
                "and the two are on different XCDs";
  } else if (!overwrites && !bypassesCaches(access) && !(sameDie && access.nt) &&
             !reached(view.fresh)) {
    missing = "the caches were not invalidated (buffer_inv sc1) after the flag was seen";
  } else {
    return true;
  }
  wave.report(Hazard::Coherence,
              format("it %s 0x%lx, which wave %u of workgroup %u stored with %s; %s",
                     overwrites ? "overwrites" : "reads", address,
                     store.wave % kMaxWavesPerWorkgroup, store.wave / kMaxWavesPerWorkgroup,
                     wave.group.program.describe(*store.instruction).c_str(), missing));
  return false;
}

void Coherence::load(Wave &wave, const GlobalAccess &access) {
  const Instruction &instruction = *wave.current;
  bool acquires = bypassesCaches(instruction) && instruction.dst.isRegister();
  Knowledge learned;
  uint32_t checked = 0;
  uint64_t acquired = 0;
  bool clean = true;
  forEachDword(access, false, [&](unsigned, uint64_t address, unsigned mask, uint32_t entry) {
    if (!(entry & mask))
      return;
    const Store &store = stores[(entry >> 4) - 1];
    if (clean && std::exchange(checked, entry >> 4) != entry >> 4)
      clean = checkVisible(wave, store, address, false);
    if (store.isFlag && acquires && std::exchange(acquired, address) != address)
      learned.learn(flags[address]);
  });
  if (learned.empty())
    return;
  if (instruction.unit == Unit::ScalarMemory)
    wave.view.known.learn(learned);
  else
    settledView(wave).pending.emplace_back(wave.vectorMemory.issued, std::move(learned));
}

void Coherence::store(Wave &wave, const GlobalAccess &access, uint64_t unchanged) {
  const Instruction &instruction = *wave.current;
  bool isFlag = instruction.opcode->direction == Opcode::Atomic ||
                (instruction.sc1 && access.bytes <= 8 && access.isUniform());
  if (stores.size() == kMaxStores)
    wave.fail(Hazard::Instruction, "the checks follow at most 2^28 stores of a launch");
  stores.push_back(
      {&instruction, idOf(wave), wave.vectorMemory.issued, wave.group.barriers, isFlag});
  uint32_t own = stores.size(), checked = own;
  uint64_t released = 0;
  bool clean = true;
  forEachDword(access, true, [&](unsigned lane, uint64_t address, unsigned mask, uint32_t &entry) {
    uint32_t earlier = entry >> 4;
    if (entry & mask && clean && !(unchanged >> lane & 1) &&
        std::exchange(checked, earlier) != earlier)
      clean = checkVisible(wave, stores[earlier - 1], address, true);
    entry = own << 4 | mask | (earlier == own ? entry & 0xf : 0);
    if (isFlag && std::exchange(released, address) != address)
      flags[address].learn(settledView(wave).known);
  });
  wave.view.hasStored |= instruction.opcode->direction != Opcode::Atomic;
}

void Coherence::writeBack(Wave &wave) {
  // It covers the wave's own earlier stores, and all that are known to be in its die's L2.
  MemoryView &view = settledView(wave);
  Knowledge learned;
  for (const Knowledge::Clock &clock : view.known.all())
    if (sharesL2(wave, clock.wave))
      learned.learn({.wave = clock.wave, .writtenBack = clock.completed});
  if (view.hasStored)
    learned.learn({.wave = idOf(wave), .writtenBack = wave.vectorMemory.issued});
  view.pending.emplace_back(wave.vectorMemory.issued, std::move(learned));
}

void Coherence::invalidate(Wave &wave) {
  MemoryView &view = settledView(wave);
  view.fresh = view.known;
}

void Coherence::passBarrier(Workgroup &group) {
  Knowledge known, fresh;
  for (auto &wave : group.waves) {
    known.learn(settledView(*wave).known);
    fresh.learn(wave->view.fresh);
  }
  for (auto &wave : group.waves) {
    wave->view.known = known;
    wave->view.fresh = fresh;
  }
}

} // namespace mla::sim
