// What the compiler tells people about schedules and kernels.

#include "mla/Bundle/Bundle.h"
#include "mla/Compiler/Compiler.h"
#include "mla/Tuning/Schedules.h"

#include <iomanip>

namespace mla {

std::string describeScheduleFields() {
  std::string text;
  for (const Schedule::Field &field : Schedule::fields())
    text += concat("  ", std::left, std::setw(15), field.name, field.meaning, "\n");
  return text;
}

std::string explain(const Kernel &kernel) {
  const TargetInfo &target = *findTarget(kernel.spec.target);
  const KernelResources &used = kernel.resources;
  std::string text =
      concat("target      ", target.name, "\nschedule    ", kernel.schedule, "\nregisters   ",
             used.vectorRegisters, " vector, ", used.scalarRegisters, " scalar, ",
             used.spilledBytes, " bytes spilled\nshared      ", used.sharedBytes, " bytes\n");

  constexpr int registerGranule = 8;
  int registers = ceilDiv(std::max(used.vectorRegisters, 1), registerGranule) * registerGranule;
  int byRegisters = target.registersPerUnit / (registers * kernel.launch.threads);
  int byShared = target.sharedBytes / std::max(used.sharedBytes + target.reservedShared, 1);
  text += concat("occupancy   room for ", std::min(byRegisters, byShared), " x ",
                 kernel.launch.threads, " threads on a compute unit, set by ",
                 byShared <= byRegisters ? "shared memory" : "registers", "\n");
  if (kernel.spec.op != KernelOp::Decode)
    return text;

  Schedule schedule;
  schedule.apply(kernel.schedule);
  TokenCost cost = modelToken({kernel.spec, schedule});
  const char *bound = cost.bound() == cost.memory   ? "memory"
                      : cost.bound() == cost.matrix ? "the matrix units"
                      : cost.bound() == cost.shared ? "shared memory"
                                                    : "instruction issue";
  return text + concat(std::fixed, std::setprecision(1), "bound       ", bound,
                       "; modelled cycles of a compute unit for each token: memory ", cost.memory,
                       ", matrix ", cost.matrix, ", shared ", cost.shared, ", issue ", cost.issue,
                       "\n");
}

} // namespace mla
