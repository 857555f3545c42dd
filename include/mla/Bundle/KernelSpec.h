// What a kernel is compiled for. This is the compiler's input and a bundle's lookup key.

#ifndef MLA_BUNDLE_KERNELSPEC_H
#define MLA_BUNDLE_KERNELSPEC_H

#include "mlac/mlac.h"

#include <cstdint>
#include <string>

namespace mla {

enum class KernelOp : uint8_t {
  Decode,
  Append,   ///< Quantizes new tokens into their cache slots.
  Merge,    ///< Merges partial results by their LSE.
  Amax,     ///< The first half of a dynamic per-tensor quantization.
  Quantize, ///< Per-tensor quantization to fp8.
  Stream,   ///< Reads a buffer and does nothing else: the benchmark's floor.
  Custom,   ///< Written by hand in the tile dialect. Only its author can launch it.
};

/// An index into the table of formats, which goes on beyond these.
enum class KvFormat : uint8_t { BF16, F16, FP8, FP8Fnuz, MXFP4, FP8Block };

enum class ElementType : uint8_t { BF16, F16, FP8, FP8Fnuz, F32, E5M2, E5M2Fnuz, FP4, E8M0 };

/// How a sequence names its tokens.
enum class Indexing : uint8_t { Packed, PageList, BlockTable, Sparse };

enum class Precision : uint8_t { Accurate, Fast };

// The structure, its JSON, the tools' options, the C API's flags and the reference follow from this
// table. A flag, of a tool or of the C API, turns its field away from the default.
// X(type, member, default, name in JSON, option of the tools, flag of the C API, meaning)
// clang-format off
#define MLA_SPEC_FIELDS(X) \
  X(KernelOp, op, KernelOp::Decode, "op", "--op", 0, "decode, append, merge, amax, quantize or stream") \
  X(std::string, target, "gfx950", "target", "--target", 0, "gfx950, gfx942 or sm_90a") \
  X(int, heads, 16, "heads", "--heads", 0, "1 to 256") \
  X(int, maxQueries, 1, "max_queries", "--q-len", 0, "The most query tokens in a sequence, up to 128") \
  X(int, latent, 512, "latent", "--latent", 0, "The width of V: a multiple of 64, up to 1024") \
  X(int, rotary, 64, "rotary", "--rotary", 0, "The further width of K: 0, 32, 64 or 128") \
  X(KvFormat, kvFormat, KvFormat::BF16, "kv_format", "--kv-format", 0, "The cache's format") \
  X(ElementType, inputType, ElementType::BF16, "input_type", "--q-dtype", 0, "Of Q: bf16, f16, fp8 or fp8_fnuz. Of another op's input: bf16, f16 or f32") \
  X(ElementType, outputType, ElementType::BF16, "output_type", "--out-dtype", 0, "bf16, f16 or f32; for quantize, fp8 or fp8_fnuz") \
  X(Indexing, indexing, Indexing::Packed, "indexing", "--indexing", 0, "packed, page_list, block_table or sparse") \
  X(int, pageSize, 1, "page_size", "--page-size", 0, "1 to 4096") \
  X(Precision, precision, Precision::Accurate, "precision", "--precision", 0, "accurate or fast") \
  X(bool, causal, true, "causal", "--non-causal", MLAC_NON_CAUSAL, "Whether a query token sees no later token") \
  X(bool, softCap, false, "soft_cap", "--soft-cap", MLAC_SOFT_CAP, "Runs give a cap on the logits") \
  X(bool, sinks, false, "sinks", "--sinks", MLAC_SINKS, "Runs give attention sinks") \
  X(bool, batchInvariant, false, "batch_invariant", "--batch-invariant", MLAC_BATCH_INVARIANT, "A row's bits do not depend on the rest of its batch") \
  X(bool, staticScale, false, "static_scale", "--static-scale", MLAC_STATIC_SCALE, "Runs give a scale with a 16-bit Q, or for quantize") \
  X(bool, window, false, "window", "--window", MLAC_WINDOW, "Runs give a sliding window") \
  X(bool, treeMask, false, "tree_mask", "--tree-mask", MLAC_TREE_MASK, "Runs give the mask of a draft tree") \
  X(bool, contextParallel, false, "context_parallel", "--context-parallel", MLAC_CONTEXT_PARALLEL, "The cache is one rank's shard of each sequence") \
  X(bool, wideIndices, false, "wide_indices", "--wide-indices", MLAC_WIDE_INDICES, "Any array of indices or lengths may be int64") \
  X(KvFormat, extraKvFormat, KvFormat::BF16, "extra_kv_format", "--extra-kv-format", 0, "The format of a sparse decode's second cache") \
  X(int, extraPageSize, 0, "extra_page_size", "--extra-page-size", 0, "That cache's page size, or 0 if there is none") \
  X(std::string, scoreMod, "", "score_mod", "--score-mod", 0, "An MLIR function that changes each score") \
  X(std::string, maskMod, "", "mask_mod", "--mask-mod", 0, "An MLIR function that says which tokens a row sees") \
  X(std::string, variant, "", "variant", "", 0, "The name of a changed decode that was compiled from IR") \
  X(int, batchHint, 0, "batch_hint", "--batch", 0, "The usual number of sequences, or 0. It only chooses the schedule") \
  X(int, lengthHint, 0, "length_hint", "--kv-len", 0, "Their usual length, likewise") \
  X(std::string, schedule, "", "schedule", "--schedule", 0, "Overrides of the schedule, as name=value,name=value")
// clang-format on

struct KernelSpec {
#define MLA_MEMBER(type, member, fallback, ...) type member = fallback;
  MLA_SPEC_FIELDS(MLA_MEMBER)
#undef MLA_MEMBER

  bool operator==(const KernelSpec &) const = default;
};

struct SpecField {
  const char *name, *option;
  uint32_t flag;
  const char *meaning;
};

/// Calls `visit(field, member, default)` for each field of a spec.
void forEachField(auto &spec, auto &&visit) {
#define MLA_VISIT(type, member, fallback, ...)                                                     \
  visit(SpecField{__VA_ARGS__}, spec.member, type(fallback));
  MLA_SPEC_FIELDS(MLA_VISIT)
#undef MLA_VISIT
}

} // namespace mla

#endif // MLA_BUNDLE_KERNELSPEC_H
