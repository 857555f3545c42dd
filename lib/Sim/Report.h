//===- Report.h - What the simulator counts ---------------------*- C++ -*-===//

#ifndef MLA_SIM_REPORT_H
#define MLA_SIM_REPORT_H

#include "Hazard.h"
#include "Model/InFlight.h"
#include "Model/Timing.h"

#include <array>
#include <deque>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mla::sim {

enum Count : unsigned {
  kInstructions,
  kControlInstructions,
  kScalarInstructions,
  kScalarMemoryInstructions,
  kVectorInstructions,
  kMfmaInstructions,
  kLdsInstructions,
  kVectorMemoryInstructions,
  kSpinInstructions,
  kScratchInstructions,
  kGlobalReadBytes,
  kGlobalWriteBytes,
  kLdsCycles,
  kLdsConflictCycles,
  kCounts
};
using Counts = std::array<uint64_t, kCounts>;

/// What one host thread counts during a launch.
struct alignas(64) Tally {
  Counts counts{};
  /// By instruction.
  std::vector<uint64_t> executions;
};

/// All the hazards of one kind at one instruction.
struct HazardRecord {
  Hazard kind;
  uint64_t address;
  std::string message;
  uint64_t occurrences;
};

struct LaunchReport {
  std::string kernel;
  uint64_t workgroups = 0;
  unsigned wavesPerWorkgroup = 0, occupancy = 0, residentWorkgroups = 0;
  unsigned vgprs = 0, agprs = 0, ldsBytes = 0, scratchBytes = 0;
  Counts counts{};
  std::map<std::string, uint64_t> opcodes;
  /// Global bytes read and written. Workgroups are dealt to compute units in turn.
  std::vector<uint64_t> workgroupBytes, computeUnitBytes, largestBufferBytes;
  InFlight inFlight;
  std::optional<Estimate> estimate;
  std::vector<HazardRecord> hazards;
};

/// The sum of launches. Its size is bounded, however many there are.
class Report {
public:
  void add(LaunchReport launch);
  std::string toJson() const;

private:
  uint64_t launches = 0, hazardCount = 0;
  Counts counts{};
  std::map<std::string, uint64_t> opcodes;
  std::vector<HazardRecord> hazards;
  /// Empty once a launch has had no estimate.
  std::optional<double> modelledMicroseconds = 0;
  std::deque<LaunchReport> latest;
};

} // namespace mla::sim

#endif // MLA_SIM_REPORT_H
