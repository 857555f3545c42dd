//===- Launch.h - One run of a kernel ---------------------------*- C++ -*-===//

#ifndef MLA_SIM_LAUNCH_H
#define MLA_SIM_LAUNCH_H

#include "Checks/Coherence.h"
#include "CodeObject.h"
#include "Model/Trace.h"
#include "Report.h"

#include <atomic>
#include <mutex>
#include <unordered_map>

namespace mla::sim {

class Workgroup;

/// See mlacSimSetOption.
struct Options {
  bool checks = true, keepGoing = false, timing = true, lockstep = false, dirtyLlc = false;
  uint64_t seed = 0, threads = 0, maxInstructions = uint64_t(1) << 27;
};

using Dim3 = std::array<uint32_t, 3>;

struct LaunchShape {
  Dim3 grid, block;
  uint32_t dynamicLdsBytes;
};

/// Throws Error if the chip would refuse to run `kernel` in this shape.
void checkLaunch(const Device &device, const Kernel &kernel, const LaunchShape &shape);

class Launch {
public:
  /// `arguments` are the explicit ones, laid out as the kernel reads them.
  Launch(const CodeObject &code, const Kernel &kernel, const LaunchShape &shape,
         std::span<const uint8_t> arguments, AddressSpace memory, const Options &options);

  /// Runs every workgroup, filling in `report`. Throws Error at a hazard.
  void run();

  void record(Hazard hazard, const Instruction &instruction, const std::string &message);
  /// Takes the counts and traces of a workgroup that has ended.
  void retire(Workgroup &group);

  const CodeObject &code;
  const Kernel &kernel;
  const LaunchShape shape;
  const Options options;
  AddressSpace memory;
  const Region *largestBuffer = memory.largest();
  const uint64_t workgroups;
  const unsigned wavesPerWorkgroup;
  const uint32_t ldsBytes;
  /// How many workgroups fit on a compute unit at once.
  const unsigned occupancy;
  std::vector<uint32_t> userSgprs;

  /// Goes up whenever global memory changes or a workgroup ends.
  std::atomic<uint64_t> progress = 0;
  /// Held for every store, atomic and coherent load, and for `coherence` and `signals`.
  std::mutex memoryMutex;
  Coherence coherence;
  /// How many writes each flag has had, by its device address.
  std::unordered_map<uint64_t, uint32_t> signals;

  LaunchReport report;
  /// As they are before `run`, and then after.
  Caches caches{.dirtyLlc = options.dirtyLlc};

private:
  void placeArguments(std::span<const uint8_t> arguments);
  void summarize(const std::vector<Tally> &tallies);

  std::mutex reportMutex;
  /// By workgroup. Dropped if they grow too large.
  std::vector<WorkgroupTrace> traces;
  uint64_t tracedBytes = 0;
  InFlight inFlight;
};

} // namespace mla::sim

#endif // MLA_SIM_LAUNCH_H
