//===- Timing.h - Estimates a launch's time from its traces -----*- C++ -*-===//

#ifndef MLA_SIM_MODEL_TIMING_H
#define MLA_SIM_MODEL_TIMING_H

#include "Chip.h"
#include "Isa/Program.h"
#include "Model/Trace.h"

#include <array>
#include <string>

namespace mla::sim {

/// A model's output, never a measurement.
struct Estimate {
  enum Resource { kMemory, kIssue, kMatrix, kLds, kResources };
  static constexpr const char *kNames[kResources] = {"memory", "issue", "matrix", "lds"};

  double microseconds = 0;
  /// The share of that time for which each resource works: the whole chip's memory, and the busiest
  /// SIMD, matrix core and LDS.
  std::array<double, kResources> busy{};
  /// The constants that it rests on most.
  double launchMicroseconds = 0, latencyMicroseconds = 0, bytesPerMicrosecond = 0;

  /// All the waits for one memory instruction, or for one of the causes that have a name.
  struct Wait {
    std::string cause;
    uint64_t count = 0;
    double firstAt = 0, microseconds = 0;
  };
  /// Those of the last workgroup to end, and at each of its barriers of the last wave to arrive, in
  /// order. The rest of the time goes to the launch, to issuing instructions and to the LDS.
  std::vector<Wait> criticalWaits;

  /// The busiest resource, or "latency" if none works for half of the time.
  const char *bound() const;
};

/// What the caches hold between two launches.
struct Caches {
  /// The lines that the first wrote. Its final release leaves them in the LLC.
  std::vector<uint32_t> written;
  /// Whether the rest of the LLC is dirty.
  bool dirtyLlc = false;
};

/// `traces` are by workgroup, `occupancy` of which fit on a compute unit. Updates `caches`.
Estimate estimateTime(const Device &device, const Program &program, unsigned occupancy,
                      const std::vector<WorkgroupTrace> &traces, Caches &caches);

} // namespace mla::sim

#endif // MLA_SIM_MODEL_TIMING_H
