// Which kernel specs are legal, and which of them mean the same kernel.

#include "mla/Bundle/Bundle.h"
#include "mla/Bundle/Files.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace mla {
namespace {

constexpr size_t maxScheduleLength = 1024, maxVariantLength = 128, maxFunctionLength = 16 << 10;
constexpr int maxHeads = 256;

void checkRange(const char *name, int value, int least, int most) {
  if (value < least || value > most)
    reject(name, " is ", value, "; it must be from ", least, " to ", most);
}

void checkType(const char *name, ElementType type, std::initializer_list<ElementType> allowed) {
  if (std::ranges::find(allowed, type) != allowed.end())
    return;
  std::string list;
  for (const ElementType &each : allowed)
    list += concat(list.empty() ? "" : &each + 1 == allowed.end() ? " or " : ", ", nameOf(each));
  reject(name, " is ", nameOf(type), "; it must be ", list);
}

void checkWideType(const char *name, ElementType type) {
  checkType(name, type, {ElementType::BF16, ElementType::F16, ElementType::F32});
}

void checkLatent(int latent) {
  if (latent < 64 || latent > 1024 || latent % 64 != 0)
    reject("latent is ", latent, "; it must be a multiple of 64 from 64 to 1024");
}

void checkCache(const KernelSpec &spec, KvFormat format, const char *pageName, int pageSize) {
  checkLatent(spec.latent);
  if (spec.rotary != 0 && spec.rotary != 32 && spec.rotary != 64 && spec.rotary != 128)
    reject("rotary is ", spec.rotary, "; it must be 0, 32, 64 or 128");
  auto require = [&](const char *name, int width, std::optional<int> wanted) {
    if (wanted && width != *wanted)
      reject(name, " is ", width, "; with a cache in ", nameOf(format), " it must be ", *wanted);
  };
  require("latent", spec.latent, formatOf(format).latent);
  require("rotary", spec.rotary, formatOf(format).rotary);
  checkRange(pageName, pageSize, 1, 4096);
}

void checkDecode(const KernelSpec &spec) {
  checkRange("heads", spec.heads, 1, maxHeads);
  checkRange("max_queries", spec.maxQueries, 1, maxQueryTokens);
  checkCache(spec, spec.kvFormat, "page_size", spec.pageSize);
  for (auto [name, text] : {std::pair("score_mod", &spec.scoreMod), {"mask_mod", &spec.maskMod}})
    if (text->size() > maxFunctionLength)
      reject(name, " has ", text->size(), " bytes; the limit is ", maxFunctionLength);
  bool isSparse = spec.indexing == Indexing::Sparse;
  if (isSparse && (spec.window || spec.treeMask || spec.contextParallel || !spec.maskMod.empty()))
    reject("a sparse decode's tokens have no positions, so it takes no mask and no shard");
  if (spec.extraPageSize != 0) {
    if (!isSparse)
      reject("only a sparse decode takes a second cache");
    checkCache(spec, spec.extraKvFormat, "extra_page_size", spec.extraPageSize);
    if ((spec.kvFormat == KvFormat::F16) != (spec.extraKvFormat == KvFormat::F16))
      reject("an f16 cache shares a decode only with another");
  }
  checkType("the type of q", spec.inputType,
            {ElementType::BF16, ElementType::F16, ElementType::FP8, ElementType::FP8Fnuz});
  checkWideType("the type of out", spec.outputType);
  if (spec.indexing == Indexing::Packed && spec.pageSize != 1)
    reject("page_size is ", spec.pageSize, "; with packed tokens it must be 1");
}

} // namespace

void validate(const KernelSpec &spec) {
  normalizeTarget(spec.target);
  if (spec.batchHint < 0 || spec.lengthHint < 0)
    reject(spec.batchHint < 0 ? "batch_hint" : "length_hint", " is negative; 0 means unknown");
  auto isPrintable = [](char c) { return c >= ' ' && c <= '~'; };
  if (spec.schedule.size() > maxScheduleLength || !std::ranges::all_of(spec.schedule, isPrintable))
    reject("schedule is ", quote(spec.schedule), "; it must be name=value pairs in at most ",
           maxScheduleLength, " ASCII characters");
  if (spec.variant.size() > maxVariantLength || !std::ranges::all_of(spec.variant, isPrintable))
    reject("variant is ", quote(spec.variant), "; it must be a name of at most ", maxVariantLength,
           " ASCII characters");

  switch (spec.op) {
  case KernelOp::Decode:
    return checkDecode(spec);
  case KernelOp::Append:
    checkCache(spec, spec.kvFormat, "page_size", spec.pageSize);
    return checkWideType("the input type", spec.inputType);
  case KernelOp::Merge:
    checkRange("heads", spec.heads, 1, maxHeads);
    checkLatent(spec.latent);
    checkWideType("the type of parts", spec.inputType);
    return checkWideType("the type of out", spec.outputType);
  case KernelOp::Quantize:
    checkType("the output type", spec.outputType, {ElementType::FP8, ElementType::FP8Fnuz});
    [[fallthrough]];
  case KernelOp::Amax:
    return checkWideType("the input type", spec.inputType);
  case KernelOp::Stream:
  case KernelOp::Custom:
    return;
  }
}

KernelSpec canonical(KernelSpec spec) {
  spec.target = normalizeTarget(spec.target);
  std::erase(spec.schedule, ' ');

  KernelSpec kept;
  kept.op = spec.op;
  kept.target = spec.target;
  kept.schedule = spec.schedule;
  switch (spec.op) {
  case KernelOp::Decode:
    // Each query token of a sparse decode is a sequence of its own.
    if (spec.indexing == Indexing::Sparse)
      spec.maxQueries = 1;
    // One query token sees all, but a batch-invariant decode shares its kernel with longer ones.
    spec.causal |= spec.window || spec.treeMask || spec.indexing == Indexing::Sparse ||
                   (spec.maxQueries == 1 && !spec.batchInvariant);
    if (spec.extraPageSize == 0)
      spec.extraKvFormat = KvFormat::BF16;
    spec.staticScale &= !isFp8(spec.inputType);
    // Hints choose the schedule, and with it the order of the sums.
    if (spec.batchInvariant)
      spec.batchHint = spec.lengthHint = 0;
    return spec;
  case KernelOp::Append:
    kept.latent = spec.latent;
    kept.rotary = spec.rotary;
    kept.kvFormat = spec.kvFormat;
    kept.pageSize = spec.pageSize;
    kept.wideIndices = spec.wideIndices;
    kept.inputType = spec.inputType;
    break;
  case KernelOp::Merge:
    kept.heads = spec.heads;
    kept.latent = spec.latent;
    kept.inputType = spec.inputType;
    kept.outputType = spec.outputType;
    break;
  case KernelOp::Quantize:
    kept.outputType = spec.outputType;
    kept.staticScale = spec.staticScale;
    [[fallthrough]];
  case KernelOp::Amax:
    kept.inputType = spec.inputType;
    break;
  case KernelOp::Stream:
  case KernelOp::Custom:
    break;
  }
  return kept;
}

KernelSpec roundedUp(KernelSpec spec) {
  // Up to this many rows, the best schedule is the one with the fewest that hold them all.
  constexpr int fewRows = 64;
  if (spec.op != KernelOp::Decode || spec.indexing == Indexing::Sparse)
    return spec;
  int queries = std::bit_ceil<unsigned>(spec.maxQueries);
  bool isFew = queries == 1 || spec.heads * queries <= fewRows;
  spec.maxQueries = isFew && !spec.batchInvariant ? queries : maxQueryTokens;
  return spec;
}

double hintDistance(const KernelSpec &wanted, const KernelSpec &offered) {
  auto doublings = [](int hint) { return hint == 0 ? 64.0 : std::log2(hint); };
  return std::abs(doublings(wanted.batchHint) - doublings(offered.batchHint)) +
         std::abs(doublings(wanted.lengthHint) - doublings(offered.lengthHint));
}

bool sameOperation(KernelSpec a, KernelSpec b) {
  a.batchHint = b.batchHint;
  a.lengthHint = b.lengthHint;
  a.schedule = b.schedule;
  return a == b;
}

} // namespace mla
