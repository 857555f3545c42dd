// A schedule's fields as text, and the arithmetic that follows from them.

#include "mla/Dialect/MLA/Schedule.h"
#include "mla/Bundle/Bundle.h"
#include "mla/Bundle/Files.h"

#include <charconv>

namespace mla {

std::span<const Schedule::Field> Schedule::fields() {
  using S = Schedule;
  static const Field all[] = {
      {"waves", &S::waves, 1, 16, true, "waves in a workgroup"},
      {"per_unit", &S::perUnit, 1, 16, false, "workgroups that a compute unit holds"},
      {"workgroups", &S::workgroups, 0, maxWorkgroups, false, "the grid; 0 fills the GPU"},
      {"overlap", &S::overlap, 0, 2, false,
       "1 starts while the previous kernel ends; 2 also guesses the deal then"},
      {"prefetch", &S::prefetch, 0, 512, false, "tokens that a guessed deal asks L2 for"},
      {"unroll", &S::unroll, 1, 16, true, "loads that a thread of a sweep has in flight"},
      {"rows", &S::rows, 16, 128, true, "rows (queries x heads) of a workgroup"},
      {"tokens", &S::tokens, 16, 128, true, "tokens in a tile"},
      {"slots", &S::slots, 2, 16, false, "tiles in the ring"},
      {"stages", &S::stages, 0, 8, false, "tiles that wait in registers, in place of a ring"},
      {"row_waves", &S::rowWaves, 1, 8, true, "groups of waves that split the rows"},
      {"channel_waves", &S::channelWaves, 1, 4, true, "waves that split QK's sum over channels"},
      {"split_softmax", &S::splitSoftmax, 0, 1, false,
       "waves split the softmax and exchange P, and do not each repeat it"},
      {"split_values", &S::splitValues, 0, 1, false,
       "all waves split PV's columns, whichever rows they score"},
      {"widen_once", &S::widenOnce, 0, 1, false,
       "the widened keys are exchanged to serve as values"},
      {"batch_reads", &S::batchReads, 0, 1, false,
       "a product's operands are all read and packed before it starts"},
      {"share_query", &S::shareQuery, 0, 1, false, "waves read Q once, and exchange it"},
      {"group_products", &S::groupProducts, 0, 1, false,
       "groups of waves multiply from shared memory"},
      {"lead_registers", &S::leadRegisters, 0, 248, false,
       "of one more group, which holds Q and weighs a tile ahead; 0 for none"},
      {"fp8_scores", &S::fp8Scores, 0, 1, false, "QK on the fp8 matrix units"},
      {"fp8_values", &S::fp8Values, 0, 1, false, "PV on the fp8 matrix units; needs `fast`"},
      {"narrow_parts", &S::narrowParts, 0, 1, false, "splits are merged from bf16, not f32"},
      {"merge_parts", &S::mergeParts, 2, 64, true, "splits that one step of the merge reads"},
      {"deal_chunk", &S::dealChunk, 1, 512, true, "sequences that one step of the deal reads"},
  };
  return all;
}

std::string Schedule::set(std::string_view name, int64_t value) {
  std::string names;
  for (const Field &field : fields()) {
    names += concat(names.empty() ? "" : ", ", field.name);
    if (name != field.name)
      continue;
    if (value < field.least || value > field.most || (field.isPowerOfTwo && !isPowerOfTwo(value)))
      return concat("the schedule's ", name, " is ", value, "; it must be ",
                    field.isPowerOfTwo ? "a power of two " : "", "from ", field.least, " to ",
                    field.most);
    this->*field.member = value;
    return "";
  }
  return concat("the schedule has no field ", quote(name), "; it has ", names);
}

std::string Schedule::apply(std::string_view overrides) {
  while (!overrides.empty()) {
    std::string_view pair = overrides.substr(0, overrides.find(','));
    overrides.remove_prefix(std::min(overrides.size(), pair.size() + 1));
    size_t sign = pair.find('=');
    int64_t value = 0;
    const char *end = pair.data() + pair.size();
    if (sign == std::string_view::npos ||
        std::from_chars(pair.data() + sign + 1, end, value) != std::from_chars_result{end, {}})
      return concat("the schedule has ", quote(pair), "; it must be name=number");
    if (std::string why = set(pair.substr(0, sign), value); !why.empty())
      return why;
  }
  return "";
}

std::string Schedule::str() const {
  std::string text;
  for (const Field &field : fields())
    text += concat(text.empty() ? "" : ",", field.name, "=", this->*field.member);
  return text;
}

Arithmetic Arithmetic::of(KvFormat format, ElementType query, const Schedule &schedule,
                          const TargetInfo &target) {
  using enum ElementType;
  ElementType widened = query == F16 ? F16 : target.widenedFp8;
  switch (format) {
  case KvFormat::F16:
    return {F16, F16, F16};
  case KvFormat::FP8:
  case KvFormat::FP8Fnuz: {
    ElementType scores = schedule.fp8Scores ? target.nativeFp8 : widened;
    return {scores, scores, schedule.fp8Values ? target.nativeFp8 : widened};
  }
  case KvFormat::FP8Block:
    return {widened, BF16, BF16};
  case KvFormat::MXFP4:
    if (schedule.fp8Scores)
      return {FP8, BF16, BF16, true};
    break;
  case KvFormat::BF16:
    break;
  }
  return {BF16, BF16, BF16};
}

int termsFor(ElementType source, ElementType term, Precision precision) {
  auto digits = [](ElementType type) {
    return isFp8(type) ? 4 : type == ElementType::F16 ? 11 : 8;
  };
  return precision == Precision::Fast ? 1 : ceilDiv(digits(source), digits(term));
}

int paddedLatent(int latent) { return std::max(fp8Block, ceilPowerOfTwo(latent)); }

} // namespace mla
