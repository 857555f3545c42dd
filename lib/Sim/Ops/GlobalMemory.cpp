//===- GlobalMemory.cpp - Checked and counted accesses to global memory ---===//

#include "Ops/GlobalMemory.h"
#include "Error.h"
#include "Launch.h"
#include "Workgroup.h"

namespace mla::sim {
namespace {

/// 2^64 divided by the golden ratio.
constexpr uint64_t kHashMultiplier = 0x9e3779b97f4a7c15;

/// A loop around a poll with more instructions than this is doing work.
constexpr uint64_t kLongestSpin = 64;

uint8_t *hostPointer(uint64_t address) { return reinterpret_cast<uint8_t *>(address); }

[[noreturn, gnu::cold]] void failOutside(Wave &wave, unsigned lane, uint64_t address,
                                         unsigned bytes, bool writes) {
  std::string where = "outside every allocation";
  if (const Region *below = wave.group.launch.memory.atOrBelow(address)) {
    if (!below->holds(address, bytes))
      where += format("; that is at offset %lu from the nearest one below, of %lu bytes",
                      address - below->start, below->size);
    else if (writes && address - below->start < below->writableFrom)
      where = "which is read-only";
    else
      where = format("which belongs to device %d", below->device);
  }
  wave.fail(Hazard::Bounds, format("lane %u %s %u bytes at 0x%lx, %s", lane,
                                   writes ? "writes" : "reads", bytes, address, where.c_str()));
}

/// Where the lanes of an access are.
struct Located {
  /// Those in the caller's buffers, not in the code object or the arguments.
  uint64_t inBuffers = 0;
  std::array<uint64_t, kLanes> deviceAddresses;
};

/// Checks every lane.
Located checkBounds(Wave &wave, const GlobalAccess &access, bool writes) {
  Workgroup &group = wave.group;
  const Region *region = group.recentRegion;
  Located located;
  forEachLane(access.lanes, [&](unsigned lane) {
    uint64_t address = access.addresses[lane];
    if (!region || !region->holds(address, access.bytes)) {
      region = group.launch.memory.find(address, access.bytes);
      if (!region || (region->device != Region::kEveryDevice &&
                      region->device != group.launch.code.device.ordinal))
        failOutside(wave, lane, address, access.bytes, writes);
    }
    if (writes && address - region->start < region->writableFrom)
      failOutside(wave, lane, address, access.bytes, writes);
    located.inBuffers |= uint64_t(region->isBuffer()) << lane;
    located.deviceAddresses[lane] = region->toDevice(address);
  });
  group.recentRegion = region;
  return located;
}

/// The bytes of the lanes `lanes`, where lanes with the same address count once.
uint64_t distinctBytes(const GlobalAccess &access, uint64_t lanes) {
  std::array<uint8_t, 256> seen{}; // An open hash table of lanes plus one.
  unsigned count = 0;
  forEachLane(lanes, [&](unsigned lane) {
    uint64_t address = access.addresses[lane];
    uint8_t slot = address * kHashMultiplier >> 56;
    for (; seen[slot]; ++slot)
      if (access.addresses[seen[slot] - 1] == address)
        return;
    seen[slot] = lane + 1;
    ++count;
  });
  return count * access.bytes;
}

/// Adds to `bytes` and to the trace, and returns the segments that are new to the workgroup.
unsigned countTraffic(Wave &wave, const GlobalAccess &access, const Located &located,
                      uint64_t &bytes) {
  bytes += distinctBytes(access, located.inBuffers);
  RecentSegments &recent = wave.group.recentSegments;
  recent.beginAccess(bypassesCaches(*wave.current));
  std::vector<uint32_t> &lines = wave.trace.lines;
  const size_t firstLine = lines.size();
  unsigned segments = 0;
  forEachLane(access.lanes, [&](unsigned lane) {
    uint64_t address = located.deviceAddresses[lane];
    for (uint64_t segment = address / kSegmentBytes;
         segment * kSegmentBytes < address + access.bytes; ++segment) {
      RecentSegments::Touched touched = recent.touch(segment);
      if (touched == RecentSegments::ByThisAccess)
        continue;
      segments += touched == RecentSegments::Never && located.inBuffers >> lane & 1;
      ++wave.trace.segments;
      uint32_t line = segment * kSegmentBytes / kLineBytes;
      if (std::find(lines.begin() + firstLine, lines.end(), line) == lines.end())
        lines.push_back(line);
    }
  });
  return segments;
}

/// Notes a look at memory that others may write. A wave that looks at the same place again, soon or
/// with the same result, is spinning; a short turn in between is left out of its trace.
void notePoll(Wave &wave, const GlobalAccess &access, const LaneData &data) {
  uint64_t place = access.lanes, result = 0;
  forEachLane(access.lanes, [&](unsigned lane) {
    uint64_t value = 0;
    copyBytes(&value, data.bytes[lane], std::min(access.bytes, 8u));
    place = place * kHashMultiplier + access.addresses[lane];
    result = result * kHashMultiplier + value;
  });
  Wave::Poll &last = wave.lastPoll;
  if (last.instruction == wave.current && last.place == place) {
    if (last.result == result)
      wave.group.noteSpin(wave);
    if (uint64_t turn = wave.executed - last.executed; turn <= kLongestSpin) {
      wave.group.tally->counts[kSpinInstructions] += turn;
      if (last.barriers == wave.group.barriers)
        wave.trace.rewind(last.mark);
    }
  } else {
    wave.sleep = 0;
  }
  last = {wave.current, place, result, wave.executed, wave.group.barriers, wave.trace.mark()};
}

void seeSignals(Wave &wave, const GlobalAccess &access, const Located &located) {
  const auto &signals = wave.group.launch.signals;
  uint64_t previous = 0;
  forEachLane(access.lanes, [&](unsigned lane) {
    uint64_t flag = located.deviceAddresses[lane];
    if (std::exchange(previous, flag) == flag)
      return;
    if (auto found = signals.find(flag); found != signals.end())
      wave.trace.signals.push_back({flag, found->second - 1, Signal::Seen, wave.sleep});
  });
}

void sendSignals(Wave &wave, const GlobalAccess &access, const Located &located,
                 Signal::Role role) {
  uint64_t previous = 0;
  forEachLane(access.lanes, [&](unsigned lane) {
    if (uint64_t flag = located.deviceAddresses[lane]; std::exchange(previous, flag) != flag)
      wave.trace.signals.push_back({flag, wave.group.launch.signals[flag]++, role});
  });
  // The trace must not be rewound past a signal.
  wave.lastPoll = {};
}

} // namespace

bool bypassesCaches(const Instruction &instruction) {
  return instruction.sc1 || instruction.opcode->direction == Opcode::Atomic;
}

unsigned loadGlobal(Wave &wave, const GlobalAccess &access, LaneData &data) {
  Launch &launch = wave.group.launch;
  Located located = checkBounds(wave, access, false);
  bool coherent = wave.current->sc1 && access.lanes;
  bool checked = wave.group.checks && (coherent || launch.coherence.mayBeStored(access));
  std::unique_lock lock(launch.memoryMutex, std::defer_lock);
  if (coherent || checked)
    lock.lock();
  forEachLane(access.lanes, [&](unsigned lane) {
    copyBytes(data.bytes[lane], hostPointer(access.addresses[lane]), access.bytes);
  });
  if (checked)
    launch.coherence.load(wave, access);
  if (coherent && access.bytes <= 8) {
    notePoll(wave, access, data);
    seeSignals(wave, access, located);
  }
  uint64_t before = wave.group.readBytes;
  unsigned segments = countTraffic(wave, access, located, wave.group.readBytes);
  // An instruction's lanes count for the buffer of the last.
  if (wave.group.recentRegion == launch.largestBuffer)
    wave.group.largestBufferBytes += wave.group.readBytes - before;
  return segments;
}

unsigned storeGlobal(Wave &wave, const GlobalAccess &access, const LaneData &data) {
  Launch &launch = wave.group.launch;
  Located located = checkBounds(wave, access, true);
  uint64_t unchanged = 0;
  if (!access.lanes)
    return 0;
  std::lock_guard lock(launch.memoryMutex);
  forEachLane(access.lanes, [&](unsigned lane) {
    uint8_t *memory = hostPointer(access.addresses[lane]);
    unchanged |= uint64_t(std::memcmp(memory, data.bytes[lane], access.bytes) == 0) << lane;
    copyBytes(memory, data.bytes[lane], access.bytes);
  });
  if (unchanged != access.lanes)
    ++launch.progress;
  if (wave.group.checks)
    launch.coherence.store(wave, access, unchanged);
  if (wave.current->sc1 && access.bytes <= 8 && access.isUniform())
    sendSignals(wave, access, located, Signal::Stored);
  return countTraffic(wave, access, located, wave.group.writtenBytes);
}

unsigned updateGlobal(Wave &wave, const GlobalAccess &access, LaneData &data,
                      const LaneData &compare) {
  Launch &launch = wave.group.launch;
  Located located = checkBounds(wave, access, true);
  if (!access.lanes)
    return 0;
  std::lock_guard lock(launch.memoryMutex);
  bool changed = false;
  forEachLane(access.lanes, [&](unsigned lane) {
    if (access.addresses[lane] % access.bytes)
      wave.fail(Hazard::Bounds, format("lane %u's atomic is not aligned to its size", lane));
    changed |= applyAtomic(*wave.current->opcode, hostPointer(access.addresses[lane]),
                           data.bytes[lane], compare.bytes[lane]);
  });
  if (wave.group.checks) {
    launch.coherence.load(wave, access);
    launch.coherence.store(wave, access, access.lanes);
  }
  if (changed) {
    ++launch.progress;
    sendSignals(wave, access, located,
                wave.current->dst.isRegister() ? Signal::Ticket : Signal::Counted);
  } else {
    notePoll(wave, access, data);
    if (wave.current->dst.isRegister())
      seeSignals(wave, access, located);
  }
  return countTraffic(wave, access, located, wave.group.writtenBytes);
}

} // namespace mla::sim
