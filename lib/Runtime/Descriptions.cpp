#include "Descriptions.h"

#include "mla/Runtime/Plan.h"

#include <cmath>

namespace mla {
namespace {

// The C API's numbers are the enumerators' own.
static_assert(int(ElementType::F32) == MLAC_F32 && int(ElementType::FP8) == MLAC_FP8);
static_assert(int(KvFormat::FP8Block) == MLAC_KV_FP8_BLOCK && int(KvFormat::FP8) == MLAC_KV_FP8);
static_assert(int(Indexing::Sparse) == MLAC_SPARSE && int(Indexing::PageList) == MLAC_PAGE_LIST);
static_assert(int(Precision::Fast) == MLAC_FAST);

template <typename Enum>
Enum enumerator(const char *name, int32_t value, Enum last) {
  if (value < 0 || value > static_cast<int>(last))
    reject(name, " is ", value, "; it must be from 0 (", nameOf(Enum{}), ") to ",
           static_cast<int>(last), " (", nameOf(last), ")");
  return static_cast<Enum>(value);
}

ElementType elementType(const char *name, int32_t value) {
  return enumerator(name, value, ElementType::F32);
}

KernelSpec start(KernelOp op, const std::string &target, uint32_t flags, uint32_t allowed) {
  if (uint32_t others = flags & ~(allowed | MLAC_CHECKED))
    reject("flags has the bits 0x", std::hex, others, ", which a plan to ", nameOf(op),
           " does not take");
  return {.op = op, .target = target};
}

void setCache(KernelSpec &spec, const mlac_cache_desc &cache) {
  spec.kvFormat = enumerator("cache.format", cache.format, KvFormat::FP8Block);
  spec.latent = cache.latent;
  spec.rotary = cache.rotary;
  spec.pageSize = cache.page_size;
}

int roundHint(int hint) {
  return hint <= 0 ? hint : 1 << std::min(std::lround(std::log2(hint)), 30L);
}

KernelSpec finish(const KernelSpec &spec) {
  validate(spec);
  return canonical(spec);
}

} // namespace

KernelSpec specFor(const mlac_decode_desc &desc, const std::string &target) {
  KernelSpec spec = start(KernelOp::Decode, target, desc.flags,
                          MLAC_NON_CAUSAL | MLAC_SOFT_CAP | MLAC_SINKS | MLAC_BATCH_INVARIANT |
                              MLAC_STATIC_SCALE | MLAC_RAGGED_QUERIES);
  if (desc.workgroups < 0 || desc.workgroups > maxWorkgroups)
    reject("workgroups is ", desc.workgroups, "; it must be from 0 to ", maxWorkgroups);
  if (desc.reserved != 0)
    fail(MLAC_NEWER_VERSION, "reserved is ", desc.reserved, "; this release of mlac needs 0");
  setCache(spec, desc.cache);
  spec.heads = desc.heads;
  spec.maxQueries = desc.max_queries;
  spec.inputType = elementType("q_dtype", desc.q_dtype);
  spec.outputType = elementType("out_dtype", desc.out_dtype);
  spec.indexing = enumerator("indexing", desc.indexing, Indexing::Sparse);
  spec.precision = enumerator("precision", desc.precision, Precision::Fast);
  spec.causal = !(desc.flags & MLAC_NON_CAUSAL);
  spec.softCap = desc.flags & MLAC_SOFT_CAP;
  spec.sinks = desc.flags & MLAC_SINKS;
  spec.batchInvariant = desc.flags & MLAC_BATCH_INVARIANT;
  spec.staticScale = desc.flags & MLAC_STATIC_SCALE;
  spec.variant = desc.variant ? desc.variant : "";
  spec.batchHint = roundHint(desc.batch_hint);
  spec.lengthHint = roundHint(desc.length_hint);
  spec.schedule = desc.schedule ? desc.schedule : "";
  return finish(spec);
}

KernelSpec specFor(const mlac_merge_desc &desc, const std::string &target) {
  KernelSpec spec = start(KernelOp::Merge, target, desc.flags, 0);
  spec.heads = desc.heads;
  spec.latent = desc.latent;
  spec.inputType = elementType("parts_dtype", desc.parts_dtype);
  spec.outputType = elementType("out_dtype", desc.out_dtype);
  return finish(spec);
}

KernelSpec specFor(const mlac_append_desc &desc, const std::string &target) {
  KernelSpec spec = start(KernelOp::Append, target, desc.flags, 0);
  setCache(spec, desc.cache);
  spec.inputType = elementType("input_dtype", desc.input_dtype);
  return finish(spec);
}

KernelSpec specFor(const mlac_quantize_desc &desc, const std::string &target) {
  KernelSpec spec = start(KernelOp::Quantize, target, desc.flags, MLAC_STATIC_SCALE);
  spec.inputType = elementType("input_dtype", desc.input_dtype);
  spec.outputType = elementType("output_dtype", desc.output_dtype);
  spec.staticScale = desc.flags & MLAC_STATIC_SCALE;
  return finish(spec);
}

} // namespace mla
