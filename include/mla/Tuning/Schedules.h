// Which schedule a kernel gets when no tuning table says, and which ones are worth timing. Fields
// in `spec.schedule` are taken as given.

#ifndef MLA_TUNING_SCHEDULES_H
#define MLA_TUNING_SCHEDULES_H

#include "mla/Dialect/MLA/DecodePlan.h"

#include <algorithm>
#include <functional>

namespace mla {

/// The modelled cycles for which one token of a long sequence occupies each part of a compute unit.
struct TokenCost {
  double memory, matrix, shared, issue;

  double bound() const { return std::max({memory, matrix, shared, issue}); }
};
TokenCost modelToken(const DecodePlan &plan);

/// The bytes of shared memory that the allocator needs for the kernel under a schedule.
using Allocator = std::function<int64_t(const Schedule &)>;

/// The best modelled candidate that fits, with as many slots as it should have and can.
Schedule chooseSchedule(const KernelSpec &spec, const Allocator &allocate);
/// What to try, in order, if that choice spills.
std::vector<Schedule> fallbackSchedules(const KernelSpec &spec, const Schedule &chosen);
/// The legal schedules that are worth timing, the best modelled first. The allocator has not been
/// asked about them, so they may have too many slots.
std::vector<Schedule> candidateSchedules(const KernelSpec &spec);

} // namespace mla

#endif // MLA_TUNING_SCHEDULES_H
