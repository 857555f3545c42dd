// The schedules that are considered for a kernel, and the choice among them.

#include "CostModel.h"
#include "mla/Bundle/Bundle.h"

#include <map>
#include <ranges>

namespace mla {
namespace {

constexpr int fewestRows = 16, mostRows = 128;
using S = Schedule;

/// The fields that depend on the chip and the batch alone.
Schedule baseSchedule(const KernelSpec &spec, const TargetInfo &target) {
  Schedule s;
  s.overlap = target.dependentLaunch;
  if (spec.op != KernelOp::Decode) {
    s.perUnit = spec.op == KernelOp::Stream ? 4 : 2;
    return s;
  }
  s.narrowParts = s.nontemporal = 1;
  // Unless a launch starts early, nothing hides the wait for its arguments.
  s.preload = !target.dependentLaunch;
  S given;
  given.apply(spec.schedule);
  // Where a chip's dies have caches apart, a fence costs more than a launch.
  s.secondLaunch = target.dies > 1 && !given.dieMerge;
  s.producer = target.hasMbarriers && !given.stages && given.waves >= target.groupWaves;
  s.dealChunk = 4 * target.waveSize;
  if (spec.batchHint > 0)
    s.dealChunk = std::clamp(ceilPowerOfTwo(std::min(spec.batchHint, 256)), target.waveSize, 256);
  return s;
}

/// All schedules so far, each with every value of one more field.
struct Space : std::vector<Schedule> {
  void vary(int S::*field, auto valuesFor) {
    for (Schedule each : std::exchange(*this, {}))
      for (int value : Bases(valuesFor(each))) {
        each.*field = value;
        push_back(each);
      }
  }
  void vary(int S::*field, std::initializer_list<int> values) {
    vary(field, [&](const S &) { return values; });
  }
  void toggle(int S::*field, bool mayBeOn = true) {
    vary(field, [&](const S &) { return mayBeOn ? Bases{0, 1} : Bases{0}; });
  }
};

/// Each wave multiplies for itself.
Space ofWaves(const Schedule &base, const KernelSpec &spec, const TargetInfo &target, int rows) {
  CacheParts parts(spec.kvFormat, spec.latent, spec.rotary);
  Space all{{base}};
  all.vary(&S::rows, [&](S) { return powers(fewestRows, rows + 1); });
  all.vary(&S::waves, {4, 8});
  all.vary(&S::rowWaves, [](S s) { return powers(1, s.rows / fewestRows + 1); });
  all.vary(&S::channelWaves, {1, 2, 4});
  all.vary(&S::tokens, {16, 32, 64}); // Larger tiles are too coarse to deal evenly.
  all.vary(&S::perUnit, {1, 2});
  all.toggle(&S::fp8Scores,
             target.findMatrix(target.nativeFp8, 32) && bitsOf(parts.front().type) < 16);
  all.vary(&S::fp8Values, [&](S s) {
    return s.fp8Scores && spec.precision == Precision::Fast ? Bases{0, 1} : Bases{0};
  });
  all.toggle(&S::shareQuery);
  all.toggle(&S::splitSoftmax);
  // A softmax that no two waves share is split only to hand its weights on.
  all.vary(&S::splitValues, [](S s) {
    return !s.splitSoftmax         ? Bases{0}
           : s.waves == s.rowWaves ? Bases{1}
           : s.rowWaves > 1        ? Bases{0, 1}
                                   : Bases{0};
  });
  // Slots do better, unless their copies are narrow or must wait for scales in registers.
  all.toggle(&S::stages, target.queuesLoads && (target.copyBytes.front() < vectorBytes ||
                                                parts.back().alignment < target.copyBytes.back()));
  // Narrow copies of scattered rows need more pointers than there are registers.
  if (target.copyBytes.front() < vectorBytes && spec.indexing == Indexing::Sparse)
    std::erase_if(all, [](const S &s) { return !s.stages; });
  return all;
}

/// Warpgroups multiply: one for the scores, and two for the values.
Space ofGroups(Schedule base, const KernelSpec &spec, int rows) {
  constexpr int groupRows = 64;
  CacheParts parts(spec.kvFormat, spec.latent, spec.rotary);
  bool isWidened = bitsOf(parts.front().type) < 16 ||
                   (parts.front().type == ElementType::F16 && spec.precision != Precision::Fast);
  bool hasScales = parts.find("latent_scales");
  base.groupProducts = base.shareQuery = 1;
  base.scoreWaves = 4, base.waves = 8;
  Space all{{base}};
  all.vary(&S::rows, [&](S) { return powers(fewestRows, std::min(rows, groupRows) + 1); });
  all.vary(&S::transposed, [&](S s) { return Bases{isWidened || s.rows < groupRows}; });
  all.vary(&S::tokens, [](S s) { return Bases{s.transposed ? 64 : 32}; });
  all.vary(&S::heldChannels, [&](S s) { return s.transposed ? Bases{0} : Bases{320, 256, 192}; });
  all.toggle(&S::fp8Scores, spec.precision == Precision::Fast);
  // At the fewest rows, waves that multiply for themselves are faster, unless widening is shared.
  all.vary(&S::widenWaves, [](S s) {
    return s.rows == fewestRows ? Bases{8} : s.rows < groupRows ? Bases{0, 8} : Bases{0};
  });
  all.vary(&S::registers, [](S s) {
    return Bases{s.rows < groupRows ? 0 : s.transposed ? 176 : 168};
  });
  all.vary(&S::rotarySlots, [&](S s) {
    return s.rows == groupRows && s.transposed && spec.rotary ? Bases{0, 2} : Bases{0};
  });
  // Block scales, or a further role, leave few registers.
  all.vary(&S::pending, [&](S s) {
    return !s.transposed || s.rows < groupRows ? Bases{1} : hasScales ? Bases{0} : Bases{1, 0};
  });
  all.vary(&S::lateCommit, [](S s) { return Bases{s.rows == groupRows}; });
  all.vary(&S::narrowParts,
           [&](S s) { return Bases{s.rows < groupRows ? !s.widenWaves : !hasScales}; });
  all.vary(&S::sequenceCost,
           [](S s) { return Bases{std::max((s.transposed ? 3 : 5) * s.rows / s.tokens, 2)}; });
  return all;
}

/// Sets how far ahead tiles are fetched. `stages` comes in as 1 if they are to wait in registers.
void sizePipe(DecodePlan &plan) {
  // More would only delay the first tile, or lengthen the code.
  constexpr int mostSlots = 6, mostStages = 5;
  Schedule &s = plan.schedule;
  int wanted = ceilDiv(plan.target->speeds.bytesInFlight, slotBytes(plan) * s.perUnit);
  // Each role holds a tile while it works, and so does a producer that has to gather its rows.
  int held = 1 + (s.scoreWaves || plan.producerWaves() > 1) + s.lateCommit;
  s.slots = s.stages ? 2 : std::min(wanted + held, mostSlots);
  s.stages = s.stages ? std::min(wanted, s.rows > 2 * fewestRows ? 2 : mostStages) : 0;
  while (s.stages > 1 && spareRegisters(plan) < 0)
    --s.stages;
  while (s.slots > 2 && operandBytes(plan) >= plan.target->sharedBytesFor(s.perUnit))
    --s.slots;
}

void sizeMerge(DecodePlan &plan) {
  const KernelSpec &spec = plan.spec;
  Schedule &s = plan.schedule;
  if (spec.batchHint <= 0)
    return;
  // The planner may leave a few places empty, to split the sequences evenly.
  int parts = plan.target->computeUnits * s.perUnit / usualBlocks(plan) * 15 / 16 / spec.batchHint;
  if (spec.lengthHint > 0)
    parts = std::min(parts, ceilDiv(spec.lengthHint, s.tokens));
  s.mergeParts =
      std::clamp(ceilPowerOfTwo(parts), plan.target->dies == 1 ? Schedule().mergeParts : 4, 64);
}

/// The fields that matter where the waves that multiply also queue the loads, and stall on them.
void fitToQueues(DecodePlan &plan) {
  Schedule &s = plan.schedule;
  TokenCost cost = modelToken(plan);
  double busy = cost.matrix + cost.shared + cost.issue;
  // It saves instructions, but nothing overlaps then. That is free while memory sets the pace,
  // and the last tile is quickly done.
  s.batchReads = busy < cost.memory && s.rows == fewestRows;
  // The memory path holds about one large tile, and runs dry during long arithmetic.
  constexpr int largeTile = 24 << 10;
  s.bursts = !s.stages && slotBytes(plan) > largeTile && busy > cost.memory * 2 / 3 ? 2 : 1;
  // Other blocks of rows and other queries find in the caches what one has read.
  s.nontemporal = usualBlocks(plan) == 1 && plan.spec.indexing != Indexing::Sparse;
  s.sequenceCost = s.rows > fewestRows ? 2 * s.rows / s.tokens : 0;
}

/// No tile is used before the first ones have all been asked for, which a short range feels.
void shortenPipe(DecodePlan &plan) {
  constexpr double share = 1. / 16;
  Schedule &s = plan.schedule;
  int ahead = std::max<int>(std::min(std::ceil(tilesOfRange(plan) * share), 16.), 2);
  s.slots = std::min(s.slots, ahead + 1);
  s.stages = std::min(s.stages, ahead);
}

/// Sorted by their modelled time, with those that would spill last.
std::vector<DecodePlan> rankedPlans(const KernelSpec &spec) {
  const TargetInfo &target = *findTarget(spec.target);
  int rows = std::clamp(ceilPowerOfTwo(spec.heads * spec.maxQueries), fewestRows, mostRows);
  std::vector<Schedule> all = ofWaves(baseSchedule(spec, target), spec, target, rows);
  if (target.groupWaves > 1)
    std::ranges::copy(ofGroups(baseSchedule(spec, target), spec, rows), std::back_inserter(all));

  std::map<std::tuple<bool, int, double, std::string>, DecodePlan> ranked;
  for (Schedule each : all) {
    each.apply(spec.schedule);
    DecodePlan plan(spec, each);
    if (!plan.check().empty())
      continue;
    sizePipe(plan);
    if (target.queuesLoads)
      fitToQueues(plan);
    sizeMerge(plan);
    plan.schedule.apply(spec.schedule);
    double cycles = modelCycles(plan);
    if (target.queuesLoads) {
      shortenPipe(plan);
      plan.schedule.apply(spec.schedule);
    }
    // Given fields may leave only schedules that are too large, and then the allocator says so.
    bool isTooLarge = operandBytes(plan) >= target.sharedBytesFor(each.perUnit);
    if (!isTooLarge || !spec.schedule.empty())
      ranked.emplace(
          std::tuple(isTooLarge, std::max(-spareRegisters(plan), 0), cycles, plan.schedule.str()),
          plan);
  }
  auto plans = std::views::values(ranked);
  return {plans.begin(), plans.end()};
}

} // namespace

Schedule chooseSchedule(const KernelSpec &spec, const Allocator &allocate) {
  constexpr int mostQuestions = 6;
  const TargetInfo &target = *findTarget(spec.target);
  std::vector<DecodePlan> plans =
      spec.op == KernelOp::Decode ? rankedPlans(spec) : std::vector<DecodePlan>();
  if (plans.empty())
    return baseSchedule(spec, target);
  // A plan that must give up slots takes its new place in the ranking.
  for (int asked = 0; plans.size() > 0 && asked < mostQuestions; ++asked) {
    DecodePlan plan = plans.front();
    Schedule &s = plan.schedule;
    int64_t excess = allocate(s) - target.sharedBytesFor(s.perUnit);
    int slots = s.slots - ceilDiv(std::max<int64_t>(excess, 0), slotBytes(plan));
    s.slots = slots;
    s.apply(spec.schedule);
    bool fits = slots >= 2 && s.slots == slots;
    if (excess <= 0 || (plans.size() == 1 && !fits))
      return plans.front().schedule;
    if (fits && (plans.size() == 1 || modelCycles(plan) <= modelCycles(plans[1])))
      return s;
    plans.erase(plans.begin());
    if (fits)
      plans.insert(std::ranges::find_if(plans,
                                        [&](const DecodePlan &other) {
                                          return spareRegisters(other) < 0 ||
                                                 modelCycles(other) > modelCycles(plan);
                                        }),
                   plan);
  }
  return std::ranges::min(plans, {}, operandBytes).schedule;
}

std::vector<Schedule> fallbackSchedules(const KernelSpec &spec, const Schedule &chosen) {
  // Each holds clearly less than the one before it, since a near one would spill too.
  constexpr int fewerRegisters = 16;
  constexpr size_t most = 6;
  std::vector<Schedule> ladder;
  if (spec.op != KernelOp::Decode)
    return ladder;
  int room = spareRegisters({spec, chosen});
  // A warpgroup's operands leave few registers, and small changes decide whether those suffice.
  if (chosen.groupProducts) {
    Schedule lighter = chosen;
    lighter.dealChunk = std::max(chosen.dealChunk / 2, 1);
    lighter.heldChannels = std::max(chosen.heldChannels - heldGranule, 0);
    lighter.depth = chosen.transposed && chosen.pending ? 32 : chosen.depth;
    ladder.push_back(lighter);
    lighter.narrowParts ^= 1;
    ladder.push_back(lighter);
    lighter.depth = chosen.depth;
    lighter.pending = lighter.heldChannels = lighter.narrowParts = 0;
    ladder.push_back(lighter);
  }
  std::vector<DecodePlan> plans = rankedPlans(spec);
  for (const DecodePlan &plan : plans)
    if (int spare = spareRegisters(plan); spare >= room + fewerRegisters && ladder.size() < most) {
      room = spare;
      ladder.push_back(plan.schedule);
    }
  // Products that single waves issue may spill, but are never refused.
  auto byWaves =
      std::ranges::find(plans, 0, [](auto &plan) { return plan.schedule.groupProducts; });
  if (chosen.groupProducts && byWaves != plans.end())
    ladder.push_back(byWaves->schedule);
  return ladder;
}

std::vector<Schedule> candidateSchedules(const KernelSpec &spec) {
  if (spec.op != KernelOp::Decode)
    return {baseSchedule(spec, *findTarget(spec.target))};
  // The model cannot tell how the partials are best merged, so the first few come in each way.
  constexpr size_t varied = 2;
  std::vector<Schedule> all;
  size_t count = 0;
  for (const DecodePlan &plan : rankedPlans(spec)) {
    if ((spareRegisters(plan) < 0 && spec.schedule.empty()) ||
        operandBytes(plan) >= plan.target->sharedBytesFor(plan.schedule.perUnit))
      continue;
    Space ways{{plan.schedule}};
    if (count++ < varied && !spec.batchInvariant) {
      for (int S::*field : {&S::secondLaunch, &S::narrowParts})
        ways.vary(field, [&](S s) { return Bases{s.*field, !(s.*field)}; });
      ways.vary(&S::dieMerge, [&](S s) {
        return plan.target->dies > 1 && !s.secondLaunch ? Bases{1, 0} : Bases{0};
      });
    }
    for (Schedule each : ways)
      if (each.apply(spec.schedule);
          checkSchedule(each, spec).empty() && std::ranges::find(all, each) == all.end())
        all.push_back(each);
  }
  return all;
}

} // namespace mla
