//===- MemorySystem.cpp - The dies' L2s, the LLC and HBM in the timing model ===//

#include "Model/MemorySystem.h"
#include "Model/Constants.h"

#include <utility>

namespace mla::sim {

/// The load on memory is averaged over about one trip to it.
static constexpr Cycles kLoadAveragedOver = 8 * kSliceCycles;

static double shareOfChip(const Device &device) {
  return double(device.computeUnits) / device.chip->computeUnits;
}

MemorySystem::MemorySystem(const Device &device, std::span<const uint32_t> inLlc, bool dirtyLlc)
    : copies(double(device.chip->computeUnits) / std::max(device.computeUnits, kDies)),
      bytesPerCycle(kReadEfficiency * device.chip->peakBytesPerSecond * shareOfChip(device) /
                    (device.chip->clockMhz * 1e6)),
      cyclesPerNanosecond(device.chip->clockMhz / 1e3), memory(bytesPerCycle),
      llc(kLlcBytes * shareOfChip(device)),
      dirtyInLlc(dirtyLlc * kLlcBytes * shareOfChip(device) / kLineBytes) {
  double dieBytesPerCycle = kDieTerabytes * 1e6 / device.chip->clockMhz;
  dies.assign(kDies, {Cache(kL2Bytes / copies), Bandwidth(dieBytesPerCycle / copies)});
  for (uint32_t line : inLlc)
    llc.insert(line, 0);
}

void MemorySystem::advanceTo(Cycles now) {
  double load = memory.load(now, kLoadAveragedOver);
  addedByLoad = cycles(kLoadedNs) * load * load;
}

Cycles MemorySystem::transfer(Die &die, Cycles start, double speed) {
  return std::max(die.link.transfer(start, kLineBytes), memory.transfer(start, kLineBytes / speed));
}

Cycles MemorySystem::read(unsigned index, Cycles start, uint32_t line, bool streaming) {
  Die &die = dies[index];
  if (auto arrival = die.l2.find(line))
    return std::max(*arrival, start + cycles(kL2Ns));
  if (auto arrival = llc.find(line)) {
    Cycles answer = reachLlc(transfer(die, start, kLlcSpeed));
    return die.l2.insert(line, std::max(*arrival, answer));
  }
  if (!streaming && dirtyInLlc) {
    --dirtyInLlc;
    memory.transfer(start, kLineBytes / kWriteSpeed);
  }
  Cycles answer = reachHbm(transfer(die, start, streaming ? kStreamingSpeed : 1));
  if (!streaming)
    llc.insert(line, answer);
  return die.l2.insert(line, answer);
}

Cycles MemorySystem::reachLlc(Cycles start) const { return start + cycles(kLlcNs) + addedByLoad; }

Cycles MemorySystem::reachHbm(Cycles start) const { return start + cycles(kHbmNs) + addedByLoad; }

/// Returns when the line has left the die.
Cycles MemorySystem::writeOut(Die &die, Cycles start, uint32_t line) {
  for (Die &other : dies)
    if (&other != &die)
      other.l2.drop(line);
  llc.insert(line, 0);
  written.push_back(line);
  Cycles left = transfer(die, start, kWriteSpeed);
  die.landed = std::max(die.landed, left + cycles(kLlcNs));
  return left;
}

Cycles MemorySystem::cleanOldest(Die &die, Cycles start) {
  uint32_t line = die.dirty.front();
  die.dirty.pop_front();
  die.isDirty.erase(line);
  return writeOut(die, start, line);
}

/// A store does not make its line readable in L2: the first read still fetches the old contents.
Cycles MemorySystem::write(unsigned index, Cycles start, uint32_t line, bool throughL2) {
  Die &die = dies[index];
  if (throughL2) {
    die.l2.drop(line);
    return reachLlc(writeOut(die, start, line));
  }
  if (die.isDirty.insert(line).second)
    die.dirty.push_back(line);
  if (die.dirty.size() * kLineBytes * copies > kMostDirtyBytes)
    start = cleanOldest(die, start);
  return start + cycles(kL2Ns);
}

Cycles MemorySystem::update(unsigned die, Cycles start, uint32_t line, unsigned pollers) {
  auto [found, isFirst] = flagLines.try_emplace(line);
  FlagLine &flag = found->second;
  if (isFirst) {
    flag.fetched = read(die, start, line, /*streaming=*/false);
    written.push_back(line);
  }
  flag.updates.take(start, cycles(kAtomicNs + kAtomicNsPerPoller * pollers));
  return std::max(reachLlc(flag.updates.free), flag.fetched);
}

Cycles MemorySystem::writeBack(unsigned index, Cycles start) {
  Die &die = dies[index];
  start = die.maintenance.take(start, cycles(kWriteBackNs) * copies);
  while (!die.dirty.empty())
    cleanOldest(die, start);
  return std::max(reachLlc(die.maintenance.free), die.landed);
}

/// It queues at the L2, but leaves the lines of device memory there.
Cycles MemorySystem::invalidate(unsigned index, Cycles start) {
  Pipe &maintenance = dies[index].maintenance;
  maintenance.take(start, cycles(kInvalidateNs) * copies);
  return maintenance.free;
}

Cycles MemorySystem::writeBackAll(Cycles start) {
  Cycles end = start;
  // The dies take turns, so that none has its lines behind all of another's.
  for (bool any = true; std::exchange(any, false);) {
    for (Die &die : dies) {
      if (!die.dirty.empty()) {
        cleanOldest(die, start);
        any = true;
      }
      end = std::max(end, die.landed);
    }
  }
  return end;
}

} // namespace mla::sim
