// Which schedules the passes can lower.

#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/DecodePlan.h"

namespace mla {
namespace {

std::string checkRoles(const Schedule &s, const TargetInfo &target) {
  if (s.producer && !target.hasMbarriers)
    return concat("the schedule's producer needs mbarriers, which ", target.name, " lacks");
  if (s.producer && (s.stages || s.waves < target.groupWaves))
    return concat("the schedule's producer excludes stages, and needs at least ", target.groupWaves,
                  " waves");
  if (s.scoreWaves && (!s.producer || !s.groupProducts || s.scoreWaves % target.groupWaves))
    return "the schedule's score_waves are whole warpgroups, and need producer and group_products";
  if (!s.scoreWaves && (s.rotarySlots || s.lateCommit || s.widenWaves))
    return "the schedule's rotary_slots, late_commit and widen_waves need score_waves";
  if (s.registers && !s.producer)
    return "the schedule's registers need a producer";
  if (s.heldChannels && (!s.groupProducts || s.transposed || s.heldChannels % heldGranule))
    return concat("the schedule's held_channels are a multiple of ", heldGranule,
                  ", need group_products, and exclude transposed");
  if (s.transposed && !s.groupProducts)
    return "the schedule's transposed needs group_products";
  return "";
}

std::string checkFp8(const DecodePlan &plan) {
  const Schedule &s = plan.schedule;
  const TargetInfo &target = *plan.target;
  if (!s.fp8Scores && !s.fp8Values)
    return "";
  for (const KvSource &source : plan.sources) {
    ElementType stored = source.parts.front().type;
    const CachePart *scales = source.parts.find("latent_scales");
    bool hasUnits = s.groupProducts ? !s.fp8Values && target.findGroupMatrix(stored, DimN)
                                    : target.findMatrix(stored, 32) != nullptr;
    bool isNative = !scales && stored == target.nativeFp8 && hasUnits && plan.sources.size() == 1;
    bool isScaled = scales && scales->type == ElementType::E8M0 && stored == ElementType::FP4 &&
                    target.findMatrix(ElementType::FP8, stored, 128);
    if (!isNative && (s.fp8Values || !isScaled))
      return concat("the schedule's fp8_scores and fp8_values need fp8 matrix units that read the "
                    "cache as it is; ",
                    target.name, " has none for ", nameOf(source.format));
  }
  if (s.fp8Values && plan.spec.precision != Precision::Fast)
    return "the schedule's fp8_values rounds P to fp8, which only precision fast allows";
  if (s.groupProducts && plan.spec.precision != Precision::Fast)
    return "a warpgroup's fp8 products add in too few digits for any precision but fast";
  return "";
}

std::string checkGroups(const DecodePlan &plan) {
  const Schedule &s = plan.schedule;
  const TargetInfo &target = *plan.target;
  const MatrixInstruction *instruction = target.findGroupMatrix(plan.valueType, DimM);
  if (!instruction)
    return concat("the schedule's group_products need warpgroups, which ", target.name, " lacks");
  if (s.waves < target.groupWaves || s.stages || s.rowWaves > 1 || s.channelWaves > 1 ||
      s.splitSoftmax || s.splitValues)
    return "the schedule's group_products need whole warpgroups, and exclude stages, row_waves, "
           "channel_waves, split_softmax and split_values";
  int rows = target.groupWaves * instruction->atom.size[DimM];
  int tokens = s.tokens * target.groupWaves / s.softmaxWaves();
  int columns = plan.valueShape().cols * target.groupWaves / s.waves;
  if (const KvSource &source = plan.sources.front();
      s.widenWaves &&
      (!s.transposed || s.widenWaves % target.groupWaves || plan.sources.size() > 1 ||
       source.sumScales() || source.latent.keys != plan.valueType ||
       source.parts.front().type == plan.valueType))
    return "the schedule's widen_waves are whole warpgroups, and need transposed and one cache "
           "whose keys are widened as "
           "its values are";
  if (s.transposed) {
    int run = bitsOf(plan.sources.front().parts.front().type) == 4 ? 2 : 1;
    if (tokens < rows || columns < run * rows || !s.shareQuery)
      return concat("the schedule's transposed products need share_query, and ", rows,
                    " tokens and ", run * rows, " latent columns for each warpgroup");
    return "";
  }
  for (const KvSource &source : plan.sources)
    if (source.parts.front().type != source.latent.keys || source.latent.keys != plan.valueType)
      return concat("the schedule's group_products must be transposed to widen ",
                    nameOf(source.format));
  if (s.rows % rows || tokens < instruction->atom.size[DimN] || columns < rows)
    return concat("the schedule's group_products need ", rows, " rows, and ", rows,
                  " latent columns and ", instruction->atom.size[DimN],
                  " tokens for each warpgroup");
  return "";
}

std::string checkWaves(const DecodePlan &plan) {
  const Schedule &s = plan.schedule;
  const TargetInfo &target = *plan.target;
  if (s.rowWaves * s.channelWaves > s.waves)
    return "the schedule's row_waves x channel_waves must not exceed its waves";
  const MatrixInstruction *values = target.findMatrix(plan.valueType, s.tokens);
  if (!values || s.tokens / s.tokenWaves() < values->atom.size[DimN])
    return concat("the schedule's ", s.tokens, " tokens are too few for ", s.tokenWaves(),
                  " waves of matrix instructions");
  if (s.rows / s.rowWaves < values->atom.size[DimM])
    return concat("the schedule's rows must be at least ", values->atom.size[DimM], " x row_waves");
  for (const KvSource &source : plan.sources)
    for (bool isRotary : {false, true})
      if (const CachePart *part = source.part(isRotary);
          part && !target.findMatrix(source.types(isRotary).query, source.types(isRotary).keys,
                                     part->columns / s.channelWaves))
        return "the schedule's channel_waves leave each wave less than a matrix instruction";
  if (s.splitValues && !s.splitSoftmax)
    return "the schedule's split_values needs split_softmax";
  if (plan.valueShape().cols / s.valueWaves() < 2 * values->atom.size[DimN])
    return "the schedule has too many waves for the latent width";
  return "";
}

} // namespace

std::string DecodePlan::check() const {
  std::string why = checkRoles(schedule, *target);
  why = why.empty() ? checkFp8(*this) : why;
  return !why.empty() ? why : schedule.groupProducts ? checkGroups(*this) : checkWaves(*this);
}

std::string checkSchedule(const Schedule &s, const KernelSpec &spec) {
  const TargetInfo &target = *findTarget(spec.target);
  if (s.overlap && !target.dependentLaunch)
    return concat("the schedule's overlap needs dependent launch, which ", target.name, " lacks");
  if (s.dieMerge && (target.dies == 1 || s.secondLaunch))
    return "the schedule's die_merge needs a chip of several dies, and excludes second_launch";
  return spec.op == KernelOp::Decode ? DecodePlan(spec, s).check() : "";
}

} // namespace mla
