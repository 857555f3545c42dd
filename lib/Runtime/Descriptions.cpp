#include "Descriptions.h"

#include "Operand.h"
#include "mla/Runtime/Plan.h"

#include <cmath>

namespace mla {
namespace {

// The C API's numbers are the enumerators' own.
static_assert(int(CacheFormat::AfterPageRows) == MLAC_ASIDE_AFTER_PAGE_ROWS);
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
  KernelSpec spec{.op = op, .target = target};
  forEachField(spec, [&]<typename T>(SpecField field, T &value, const T &) {
    if constexpr (std::is_same_v<T, bool>)
      value ^= (flags & field.flag) != 0;
  });
  return spec;
}

void setCache(KernelSpec &spec, const mlac_cache_desc &cache) {
  spec.kvFormat = formatNumbered("cache.format", cache.format);
  spec.latent = cache.latent;
  spec.rotary = cache.rotary;
  spec.pageSize = cache.page_size;
}

int roundHint(int hint) {
  return hint <= 0 ? hint : 1 << std::min(std::lround(std::log2(hint)), 30L);
}

std::string textOf(const char *text) { return text ? text : ""; }

KernelSpec finish(const KernelSpec &spec) {
  validate(spec);
  return canonical(spec);
}

} // namespace

KvFormat formatNumbered(const char *name, int32_t number) {
  return enumerator(name, number, static_cast<KvFormat>(cacheFormats().size() - 1));
}

FormatClues cluesOf(const mlac_format_query &query) {
  constexpr int widest = 1 << 16;
  FormatClues clues{query.target ? normalizeTarget(query.target) : ""};
  if (std::max(query.latent, query.rotary) > widest)
    reject("latent and rotary are ", query.latent, " and ", query.rotary, ", which no cache has");
  if (query.latent >= 0)
    clues.latent = query.latent;
  if (query.rotary >= 0)
    clues.rotary = query.rotary;
  if (const mlac_tensor &kv = query.kv; isPresent(kv)) {
    if (kv.rank < 2 || kv.rank > MLAC_MAX_RANK || !bytesOfDtype(kv.dtype))
      reject("kv has rank ", kv.rank, " and type ", kv.dtype, ", which no cache has");
    clues.dtype = kv.dtype;
    clues.axisBytes =
        std::clamp<int64_t>(kv.shape[kv.rank - 1], 0, INT32_MAX) * bytesOfDtype(kv.dtype);
  }
  clues.hasSecondTensor = query.kv_scale.rank >= 2 && query.kv_scale.dtype != MLAC_F32;
  return clues;
}

void checkReserved(int32_t value) {
  if (value != 0)
    fail(MLAC_NEWER_VERSION, "reserved is ", value, "; this release of mlac needs 0");
}

KernelSpec specFor(const mlac_decode_desc &desc, const std::string &target) {
#define FLAG(type, member, fallback, name, option, flag, meaning) | (flag)
  KernelSpec spec =
      start(KernelOp::Decode, target, desc.flags, MLAC_RAGGED_QUERIES MLA_SPEC_FIELDS(FLAG));
  if (desc.workgroups < 0 || desc.workgroups > maxWorkgroups)
    reject("workgroups is ", desc.workgroups, "; it must be from 0 to ", maxWorkgroups);
  checkReserved(desc.reserved);
  setCache(spec, desc.cache);
  spec.heads = desc.heads;
  spec.maxQueries = desc.max_queries;
  spec.inputType = elementType("q_dtype", desc.q_dtype);
  spec.outputType = elementType("out_dtype", desc.out_dtype);
  spec.indexing = enumerator("indexing", desc.indexing, Indexing::Sparse);
  spec.precision = enumerator("precision", desc.precision, Precision::Fast);
  spec.extraKvFormat = formatNumbered("extra_format", desc.extra_format);
  spec.extraPageSize = desc.extra_page_size;
  spec.scoreMod = textOf(desc.score_mod);
  spec.maskMod = textOf(desc.mask_mod);
  spec.variant = textOf(desc.variant);
  spec.batchHint = roundHint(desc.batch_hint);
  spec.lengthHint = roundHint(desc.length_hint);
  spec.schedule = textOf(desc.schedule);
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
  KernelSpec spec = start(KernelOp::Append, target, desc.flags, MLAC_WIDE_INDICES);
  setCache(spec, desc.cache);
  spec.inputType = elementType("input_dtype", desc.input_dtype);
  return finish(spec);
}

KernelSpec specFor(const mlac_quantize_desc &desc, const std::string &target) {
  KernelSpec spec = start(KernelOp::Quantize, target, desc.flags, MLAC_STATIC_SCALE);
  spec.inputType = elementType("input_dtype", desc.input_dtype);
  spec.outputType = elementType("output_dtype", desc.output_dtype);
  return finish(spec);
}

} // namespace mla
