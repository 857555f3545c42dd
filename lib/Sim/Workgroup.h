//===- Workgroup.h - A resident workgroup -----------------------*- C++ -*-===//

#ifndef MLA_SIM_WORKGROUP_H
#define MLA_SIM_WORKGROUP_H

#include "Checks/LdsChecker.h"
#include "Isa/Program.h"
#include "Model/Banks.h"
#include "Model/RecentSegments.h"
#include "Report.h"
#include "Wave.h"

#include <memory>
#include <random>

namespace mla::sim {

class Launch;
struct Region;

using Random = std::mt19937_64;

/// Serves one workgroup after another. One host thread runs it at a time.
class Workgroup {
public:
  explicit Workgroup(Launch &launch);

  /// Becomes the workgroup with this index in the flattened grid.
  void start(uint64_t index);
  /// Runs waves in a random order for a while. Returns false once all have ended.
  bool step(Random &random, Tally &counts);

  /// A wave has slept, or has seen a flag unchanged.
  void noteSpin(Wave &wave);
  /// How often that has happened since anything in the launch last moved on.
  uint64_t spins() const;
  /// Ends the launch, naming the wave that spun last.
  [[noreturn]] void failDeadlocked();

  Launch &launch;
  const Program &program;
  const Chip &chip;
  const bool checks;
  /// Of the thread that is running it.
  Tally *tally = nullptr;

  uint64_t index = 0;
  std::array<uint32_t, 3> id{};
  std::vector<std::unique_ptr<Wave>> waves;
  std::vector<uint8_t> lds;
  LdsChecker ldsChecker;
  uint32_t barriers = 0; ///< How many have been passed.
  uint64_t readBytes = 0, writtenBytes = 0;
  uint64_t largestBufferBytes = 0; ///< The part of `readBytes` that is from it.
  Banks banks{chip};
  RecentSegments recentSegments;
  /// The region of its last access.
  const Region *recentRegion = nullptr;

private:
  void releaseBarrier();

  uint64_t steps = 0, spinCount = 0, progressAtSpin = 0;
  Wave *spinner = nullptr;
};

} // namespace mla::sim

#endif // MLA_SIM_WORKGROUP_H
