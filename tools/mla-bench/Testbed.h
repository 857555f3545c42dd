// One workload on the device, and the ways of timing it. docs/tools.md gives the method.

#ifndef MLA_TOOLS_MLA_BENCH_TESTBED_H
#define MLA_TOOLS_MLA_BENCH_TESTBED_H

#include "Bench.h"
#include "mla/Runtime/DeviceProblem.h"
#include "mla/Runtime/Launcher.h"

namespace mla {

/// The small kernel between two timed calls. It is launched as a layer's other kernels are, so a
/// call cannot overlap the one before it.
KernelSpec spacerSpec(const std::string &target);

/// A workload's part on the host, which is slow to make.
struct SolvedProblem {
  SolvedProblem(const Recipe &recipe, bool isChecked);

  Problem problem;
  std::vector<ExactRow> exact;
};

class Testbed {
public:
  /// The simulator needs no `spacer`.
  Testbed(Device &device, SolvedProblem solved, const Launcher *spacer, int samples);

  /// Each adds its figures to `record`. A decode's result is checked against the oracle.
  void timeDecode(const mlac::Plan &plan, Json &record);
  void timeFloor(const Launcher &stream, Json &record);
  void timeHost(const mlac::Plan &plan, Json &record);

private:
  /// Times replays of a graph in which `call` is given each copy of the cache in turn.
  void timeCalls(const std::function<void(char *cache)> &call, Json &record);
  /// The microseconds of each replay of a graph of so many steps, for one step.
  std::vector<double> timeSteps(int count, const std::function<void(int)> &step);
  void launchSpacer();

  Device &device;
  const Launcher *const spacer;
  double spacerMicroseconds = 0;
  Handle spacerMemory;
  const int samples;
  const Problem problem;
  const std::vector<ExactRow> exact;
  DeviceProblem tensors;
  Handle stream;

  Handle pool;          ///< The copies of the cache, each with its mxfp4 scales behind it.
  int64_t scalesOffset; ///< Within a copy.
  int64_t copyBytes;
  int copies, calls;
};

} // namespace mla

#endif // MLA_TOOLS_MLA_BENCH_TESTBED_H
