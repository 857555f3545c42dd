// Which schedules are legal for a kernel, and which one it gets when no table says.

#include "CostModel.h"
#include "mla/Bundle/Bundle.h"

#include <algorithm>
#include <limits>

namespace mla {
namespace {

constexpr int atomRows = 16;

std::string checkGroups(const Schedule &s, const KernelSpec &spec, const TargetInfo &target) {
  Arithmetic arithmetic = arithmeticOf(s, spec);
  const MatrixInstruction *instruction = target.findGroupMatrix(arithmetic.latent);
  if (!instruction || spec.kvFormat == KvFormat::FP8Block)
    return concat("the schedule's group_products need instructions for groups of waves; ",
                  target.name, " has none for ", nameOf(spec.kvFormat));
  if (s.rowWaves != instruction->waves || s.channelWaves != 1)
    return concat("the schedule's group_products need row_waves=", instruction->waves,
                  " and channel_waves=1");
  if (s.stages || s.splitValues || s.widenOnce)
    return "the schedule's group_products exclude stages, split_values and widen_once";
  if (s.hasLead() && (s.splitSoftmax || s.shareQuery))
    return "the schedule's lead holds Q and does the softmax, so neither can be shared";
  if (s.columnWaves() > 1 && !s.splitSoftmax && !s.hasLead())
    return "the schedule's group_products need split_softmax with more than one group";
  int latent = paddedLatent(spec.latent);
  for (MatmulShape shape :
       {MatmulShape{
            {s.rows, s.tokens, spec.rotary ? std::min(latent, spec.rotary) : latent}, 1, true},
        MatmulShape{{s.rows, latent, s.tokens}}})
    if (std::string why = instruction->checkGroups(shape, s.columnWaves()); !why.empty())
      return concat("the schedule's group_products do not fit its rows, tokens and widths: ", why);
  return "";
}

std::string checkDecode(const Schedule &s, const KernelSpec &spec, const TargetInfo &target) {
  if (s.prefetch > 0 && !s.guessesDeal())
    return "the schedule's prefetch needs overlap=2";
  if (s.rowWaves * s.channelWaves > s.waves)
    return "the schedule's row_waves x channel_waves must not exceed its waves";
  if (s.rows / s.rowWaves < atomRows)
    return concat("the schedule's rows must be at least ", atomRows, " x row_waves");
  bool isNative = hasTensorScale(spec.kvFormat) && target.findMatrix(target.nativeFp8, 32) &&
                  (spec.kvFormat == KvFormat::FP8) == (target.nativeFp8 == ElementType::FP8);
  bool isScaled =
      spec.kvFormat == KvFormat::MXFP4 && target.findMatrix(ElementType::FP8, 128, true);
  if (((s.fp8Scores && !isScaled) || s.fp8Values) && !isNative)
    return concat("the schedule's fp8_scores and fp8_values need fp8 matrix units that read the "
                  "cache as it is; ",
                  target.name, " has none for ", nameOf(spec.kvFormat));
  if (s.fp8Values && spec.precision != Precision::Fast)
    return "the schedule's fp8_values rounds P to fp8, which only precision fast allows";

  Arithmetic arithmetic = arithmeticOf(s, spec);
  int latent = paddedLatent(spec.latent);
  const MatrixInstruction *values = target.findMatrix(arithmetic.values, s.tokens);
  if (!values || s.tokens / s.tokenWaves() < values->atom.size[DimN])
    return concat("the schedule's ", s.tokens, " tokens are too few for ", s.tokenWaves(),
                  " waves of matrix instructions");
  if (!target.findMatrix(arithmetic.latent, latent / s.channelWaves, arithmetic.scalesKeys) ||
      (spec.rotary && !target.findMatrix(arithmetic.rotary, spec.rotary / s.channelWaves)))
    return "the schedule's channel_waves leave each wave less than a matrix instruction";
  if (s.splitValues && !s.splitSoftmax)
    return "the schedule's split_values needs split_softmax";
  if (s.widenOnce && (spec.kvFormat != KvFormat::MXFP4 || s.fp8Scores))
    return "the schedule's widen_once needs mxfp4 keys that are widened";
  if (s.hasLead() && !s.groupProducts)
    return "the schedule's lead_registers need group_products";
  if (latent / s.valueWaves() < 2 * values->atom.size[DimN])
    return "the schedule has too many waves for the latent width";
  return s.groupProducts ? checkGroups(s, spec, target) : "";
}

/// The fields that depend on the batch alone.
Schedule baseSchedule(const KernelSpec &spec, const TargetInfo &target) {
  Schedule s;
  s.overlap = target.dependentLaunch;
  if (spec.op != KernelOp::Decode) {
    s.perUnit = spec.op == KernelOp::Stream ? 4 : 2;
    return s;
  }
  s.overlap *= 2;
  if (spec.batchHint > 0)
    s.dealChunk = std::clamp(ceilPowerOfTwo(std::min(spec.batchHint, 256)), target.waveSize, 256);
  return s;
}

/// Sets how far ahead tiles are fetched. `stages` comes in as 1 if they are to wait in registers.
void sizeRing(Schedule &s, const KernelSpec &spec, const TargetInfo &target) {
  // More would only delay the first tile, or lengthen the code.
  constexpr int mostPrefetchedBytes = 112 << 10, mostSlots = 6, mostStages = 5;
  int tileBytes = s.tokens * slotBytesPerToken(spec) * s.perUnit;
  int wanted = ceilDiv(target.bytesInFlight, tileBytes);
  if (s.stages) {
    s.slots = 2;
    s.stages = std::min(wanted, mostStages);
    while (s.stages > 1 && (spareRegisters(s, spec) < 0 || slotsThatFit(s, spec) < 1))
      --s.stages;
  } else {
    s.slots = std::min({slotsThatFit(s, spec), 1 + wanted + heldSlots(s, spec), mostSlots});
  }
  if (s.guessesDeal())
    s.prefetch = std::min(2 * s.tokens, mostPrefetchedBytes / (tileBytes / s.tokens) / 32 * 32);
}

void sizeMerge(Schedule &s, const KernelSpec &spec, const TargetInfo &target) {
  // A rounding of the parts is no worse than that of a bf16 output, but fp8_block has one more
  // already.
  s.narrowParts = spec.outputType == ElementType::BF16 && spec.kvFormat != KvFormat::FP8Block;
  if (spec.batchHint <= 0)
    return;
  int places = target.computeUnits * s.perUnit / ceilDiv(spec.heads * spec.maxQueries, s.rows);
  // The planner may leave a few places empty, to split the sequences evenly.
  int parts = places * 15 / 16 / spec.batchHint;
  if (spec.lengthHint > 0)
    parts = std::min(parts, ceilDiv(spec.lengthHint, s.tokens));
  s.mergeParts = std::clamp(ceilPowerOfTwo(parts), 2, 64);
}

/// Every choice of the fields that do not follow from others. Some are not legal.
std::vector<Schedule> combinations(const KernelSpec &spec, const TargetInfo &target) {
  // With these a crew of two groups keeps the 160 that its widest instruction needs.
  constexpr int leadRegisters = 184;
  int rows = std::clamp(ceilPowerOfTwo(spec.heads * spec.maxQueries), atomRows, 128);
  // A group's instruction may pay even with half of its rows empty.
  const MatrixInstruction *group = target.findGroupMatrix(ElementType::BF16);
  if (group && rows > atomRows)
    rows = std::max(rows, group->waves * atomRows);

  std::vector<Schedule> all{baseSchedule(spec, target)};
  auto vary = [&](int Schedule::*field, auto valuesFor) {
    for (Schedule each : std::exchange(all, {}))
      for (int value : Bases(valuesFor(each))) {
        each.*field = value;
        all.push_back(each);
      }
  };
  auto from = [](int least, int most) {
    return [=](const Schedule &) { return powers(least, most + 1); };
  };
  auto orElse = [](bool mayBeOn, int value = 1) { return mayBeOn ? Bases{0, value} : Bases{0}; };
  using S = Schedule;
  vary(&S::rows, from(atomRows, rows));
  vary(&S::waves, from(4, 8));
  vary(&S::rowWaves, [](S s) { return powers(1, s.rows / atomRows + 1); });
  vary(&S::channelWaves, from(1, 4));
  vary(&S::tokens, from(16, 64)); // Larger tiles are too coarse to deal evenly.
  vary(&S::perUnit, from(1, 2));
  vary(&S::fp8Scores,
       [&](S) { return orElse(target.findMatrix(target.nativeFp8, 32) && widensCache(spec)); });
  vary(&S::fp8Values,
       [&](S s) { return orElse(s.fp8Scores && spec.precision == Precision::Fast); });
  vary(&S::groupProducts, [&](S s) { return orElse(group && s.rowWaves == group->waves); });
  vary(&S::leadRegisters, [&](S s) { return orElse(s.groupProducts, leadRegisters); });
  // After a guessed deal, ptxas may keep a crew's scalars in the registers that it lacks.
  vary(&S::overlap, [](S s) { return Bases{s.hasLead() ? 1 : s.overlap}; });
  vary(&S::shareQuery, [&](S s) { return orElse(!s.groupProducts); });
  vary(&S::splitSoftmax, [&](S s) { return orElse(!s.hasLead()); });
  vary(&S::splitValues, [&](S s) {
    // A softmax that no two waves share is split only to hand its weights on.
    return s.splitSoftmax && s.waves == s.rowWaves ? Bases{1}
                                                   : orElse(s.splitSoftmax && s.rowWaves > 1);
  });
  vary(&S::widenOnce,
       [&](S) { return orElse(spec.kvFormat == KvFormat::MXFP4 && target.transposesFp4); });
  // A ring does better, unless its copies are narrow or it must wait for scales in registers.
  bool mayStage = target.queuesLoads &&
                  (target.copyBytes.front() < vectorBytes || spec.kvFormat == KvFormat::MXFP4);
  vary(&S::stages, [&](S) { return orElse(mayStage); });
  return all;
}

/// Calls `visit` with each decode schedule that is legal and fits, with `spec.schedule` applied.
template <typename Visit>
void enumerate(const KernelSpec &spec, Visit visit) {
  const TargetInfo &target = *findTarget(spec.target);
  for (Schedule each : combinations(spec, target)) {
    each.apply(spec.schedule);
    if (!checkDecode(each, spec, target).empty())
      continue;
    sizeRing(each, spec, target);
    // It saves instructions, but nothing overlaps then. That is free while memory sets the pace.
    TokenCost cost = modelToken(each, spec);
    each.batchReads = target.queuesLoads && cost.matrix + cost.shared + cost.issue < cost.memory;
    sizeMerge(each, spec, target);
    each.apply(spec.schedule);
    if (each.slots >= 2 + heldSlots(each, spec) &&
        (each.stages ? 1 : each.slots) <= slotsThatFit(each, spec))
      visit(each, spareRegisters(each, spec) >= 0);
  }
}

} // namespace

std::string checkSchedule(const Schedule &s, const KernelSpec &spec) {
  const TargetInfo &target = *findTarget(spec.target);
  if (s.overlap && !target.dependentLaunch)
    return concat("the schedule's overlap needs dependent launch, which ", target.name, " lacks");
  return spec.op == KernelOp::Decode ? checkDecode(s, spec, target) : "";
}

Schedule chooseSchedule(const KernelSpec &spec) {
  const TargetInfo &target = *findTarget(spec.target);
  Schedule best = baseSchedule(spec, target);
  if (spec.op != KernelOp::Decode)
    return best;
  constexpr double spillPenalty = 100;
  std::pair least(std::numeric_limits<double>::infinity(), std::string());
  enumerate(spec, [&](const Schedule &each, bool fits) {
    std::pair cost(modelCycles(each, spec) * (fits ? 1 : spillPenalty), each.str());
    if (cost < least)
      least = cost, best = each;
  });
  return best;
}

std::vector<Schedule> fallbackSchedules(const KernelSpec &spec) {
  // Each holds clearly less than the one before it, since a near one would spill too.
  constexpr int fewerRegisters = 16;
  constexpr size_t most = 8;
  std::vector<Schedule> ladder;
  if (spec.op != KernelOp::Decode)
    return ladder;
  Schedule chosen = chooseSchedule(spec);
  // A crew spills by a register or two, which any small change may save.
  if (chosen.hasLead())
    for (int change : {-1, 1, -2})
      if (Schedule near = chosen; (near.slots += change) <= slotsThatFit(near, spec) &&
                                  near.slots > 2 + heldSlots(near, spec))
        ladder.push_back(near);
  int room = spareRegisters(chosen, spec) - (chosen.hasLead() ? fewerRegisters : 0);
  for (const Schedule &each : candidateSchedules(spec))
    if (int spare = spareRegisters(each, spec);
        !each.hasLead() && spare >= room + fewerRegisters && ladder.size() < most) {
      room = spare;
      ladder.push_back(each);
    }
  return ladder;
}

std::vector<Schedule> candidateSchedules(const KernelSpec &spec) {
  std::vector<Schedule> all;
  if (spec.op != KernelOp::Decode)
    return {chooseSchedule(spec)};
  enumerate(spec, [&](const Schedule &each, bool fits) {
    if ((fits || !spec.schedule.empty()) && std::ranges::find(all, each) == all.end())
      all.push_back(each);
  });
  std::ranges::sort(all, {}, [&](const Schedule &each) {
    return std::pair(modelCycles(each, spec), each.str());
  });
  return all;
}

} // namespace mla
