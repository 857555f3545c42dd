//===- MemorySystem.h - The dies' L2s, the LLC and HBM in the timing model -*- C++ -*-===//

#ifndef MLA_SIM_MODEL_MEMORYSYSTEM_H
#define MLA_SIM_MODEL_MEMORYSYSTEM_H

#include "Chip.h"
#include "Model/Cache.h"

#include <deque>
#include <unordered_map>
#include <unordered_set>

namespace mla::sim {

/// Each call takes the time at which a request leaves its compute unit, and returns the time at
/// which the answer is back.
///
/// A device with 1/n of a chip's compute units stands for a chip that runs n copies of its work. It
/// has 1/n of each bandwidth and cache, and what queues on a die takes n times as long.
class MemorySystem {
public:
  /// Every cache is cold, but for `inLlc`. With `dirtyLlc`, what comes into the LLC pushes out a
  /// line that must be written.
  MemorySystem(const Device &device, std::span<const uint32_t> inLlc, bool dirtyLlc);

  Cycles cycles(double nanoseconds) const { return nanoseconds * cyclesPerNanosecond; }

  /// Latency grows with the load on memory, which is sampled here.
  void advanceTo(Cycles now);

  Cycles read(unsigned die, Cycles start, uint32_t line, bool streaming);
  /// A round trip that takes no bandwidth to speak of.
  Cycles reachLlc(Cycles start) const;
  Cycles reachHbm(Cycles start) const;
  Cycles write(unsigned die, Cycles start, uint32_t line, bool throughL2);
  /// An atomic, or a store to a flag. `pollers` waves are reading the line over and over.
  Cycles update(unsigned die, Cycles start, uint32_t line, unsigned pollers);

  /// buffer_wbl2 sc1 and buffer_inv sc1.
  Cycles writeBack(unsigned die, Cycles start);
  Cycles invalidate(unsigned die, Cycles start);
  /// The release at the end of a kernel.
  Cycles writeBackAll(Cycles start);

  /// How many copies of its work a die of the chip would run.
  const double copies;
  const double bytesPerCycle;
  Cycles busy() const { return memory.busy; }
  /// The lines that the launch has put in the LLC by writing them.
  std::vector<uint32_t> written;

private:
  struct Die {
    Cache l2;
    Bandwidth link;
    /// Write-backs and invalidations.
    Pipe maintenance;
    /// Oldest first, and as a set.
    std::deque<uint32_t> dirty;
    std::unordered_set<uint32_t> isDirty;
    /// When all that it has written back has arrived.
    Cycles landed = 0;
  };
  struct FlagLine {
    Pipe updates;
    Cycles fetched = 0;
  };

  /// `speed` is relative to that of plain reads from HBM.
  Cycles transfer(Die &die, Cycles start, double speed);
  Cycles writeOut(Die &die, Cycles start, uint32_t line);
  Cycles cleanOldest(Die &die, Cycles start);

  const double cyclesPerNanosecond;
  Bandwidth memory;
  Cache llc;
  size_t dirtyInLlc;
  std::vector<Die> dies;
  std::unordered_map<uint32_t, FlagLine> flagLines;
  Cycles addedByLoad = 0;
};

} // namespace mla::sim

#endif // MLA_SIM_MODEL_MEMORYSYSTEM_H
