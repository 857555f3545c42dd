#include "mla/Bundle/Formats.h"

namespace mla {
namespace {

using enum ElementType;
using Fields = std::vector<Field>;
constexpr bool aside = true;

template <ElementType Type>
Fields plain(int latent, int rotary) {
  Run first{Type, latent, 0};
  return {{first}, {{Type, rotary, first.end()}}};
}

Fields mxfp4(int latent, int rotary) {
  return {{{FP4, latent, 0}, Run{E8M0, latent / 32, 0, aside}, 32},
          {{FP4, rotary, latent / 2}, Run{E8M0, rotary / 32, latent / 32, aside}, 32}};
}

template <ElementType Type>
Fields fp8Block(int, int rotary) {
  return {{{Type, 512, 0}, Run{F32, 4, 512}, 128}, {{BF16, rotary, 528}}};
}

template <ElementType Type>
Fields v4(int, int) {
  return {{{Type, 448, 0}, Run{E8M0, 7, 0, aside}, 64}, {{BF16, 64, 448}}};
}

Fields v4Aiter(int, int) {
  return {{{FP8, 448, 0}, Run{E8M0, 14, 448}, 32}, {{BF16, 64, 0, aside}}};
}

template <ElementType Type, ElementType Scale, int Block, bool IsAside>
Fields v41(int, int) {
  Run values{Type, 512, 0};
  return {{values, Run{Scale, 512 / Block, IsAside ? 0 : values.end(), IsAside}, Block}};
}

// A format's place is its number in the C API, so new ones go at the end. The rules for scales are
// those of vLLM's cache writers, and of AITER's for its own layout.
// clang-format off
const CacheFormat formats[] = {
    {.name = "bf16", .layOut = plain<BF16>, .aliases = "bfloat16"},
    {.name = "f16", .layOut = plain<F16>, .aliases = "float16"},
    {.name = "fp8", .layOut = plain<FP8>, .aliases = "fp8_e4m3", .hasTensorScale = true},
    {.name = "fp8_fnuz", .layOut = plain<FP8Fnuz>, .aliases = "fp8_e4m3", .hasTensorScale = true},
    {.name = "mxfp4", .layOut = mxfp4, .aside = CacheFormat::InTensor},
    {.name = "fp8_block", .layOut = fp8Block<FP8>, .usedBy = "DeepSeek-V3.2 and GLM-5",
     .aliases = "fp8_ds_mla", .latent = 512, .paddedRow = 656},
    {.name = "fp8_block_fnuz", .layOut = fp8Block<FP8Fnuz>, .usedBy = "the same on gfx942",
     .aliases = "fp8_ds_mla", .latent = 512, .paddedRow = 656, .largestValue = 224},
    {.name = "fp8_e5m2", .layOut = plain<E5M2>, .hasTensorScale = true},
    {.name = "v4", .layOut = v4<FP8>, .usedBy = "DeepSeek-V4", .aliases = "fp8_ds_mla",
     .isUsedBesideFnuz = true, .latent = 512, .rotary = 0, .pagePadding = 576,
     .aside = CacheFormat::AfterPageRows, .asideAlignment = 8, .leastMagnitude = 1e-4},
    {.name = "v4_aiter", .layOut = v4Aiter, .usedBy = "DeepSeek-V4 in AITER", .latent = 512,
     .rotary = 0, .rowPadding = 512, .aside = CacheFormat::InTensor, .asideAlignment = 16,
     .scaleCopies = 2, .leastMagnitude = 1e-8},
    {.name = "v41_interleaved", .layOut = v41<FP8, E8M0, 32, !aside>,
     .usedBy = "DeepSeek-V4.1 in vLLM, and in FlashMLA from 2026.09.30",
     .aliases = "fp8_ds_mla v41 v41_new", .isUsedBesideFnuz = true, .latent = 512, .rotary = 0,
     .leastMagnitude = 1e-4},
    {.name = "v41_paged", .layOut = v41<FP8, E8M0, 32, aside>,
     .usedBy = "DeepSeek-V4.1 in earlier FlashMLA; SGLang's `V41`", .aliases = "v41",
     .isUsedBesideFnuz = true, .latent = 512, .rotary = 0, .pagePadding = 512,
     .aside = CacheFormat::AfterPageRows, .asideAlignment = 16, .leastMagnitude = 1e-4},
    {.name = "v41_fp4_interleaved", .layOut = v41<FP4, FP8, 16, !aside>,
     .usedBy = "the second cache beside `v41_interleaved`", .aliases = "v41_fp4 v41_fp4_new",
     .latent = 512, .rotary = 0},
    {.name = "v41_fp4_paged", .layOut = v41<FP4, FP8, 16, aside>,
     .usedBy = "the second cache beside `v41_paged`", .aliases = "v41_fp4", .latent = 512,
     .rotary = 0, .pagePadding = 256, .aside = CacheFormat::AfterPageRows, .asideAlignment = 16},
    {.name = "v4_fnuz", .layOut = v4<FP8Fnuz>, .usedBy = "DeepSeek-V4's window in vLLM on gfx942",
     .aliases = "fp8_ds_mla", .latent = 512, .rotary = 0, .pagePadding = 576,
     .aside = CacheFormat::AfterPageRows, .asideAlignment = 8, .leastMagnitude = 1e-4,
     .largestValue = 224},
    {.name = "v41_fnuz", .layOut = v41<FP8Fnuz, E8M0, 32, !aside>,
     .usedBy = "DeepSeek-V4.1's window in vLLM on gfx942", .aliases = "fp8_ds_mla", .latent = 512,
     .rotary = 0, .leastMagnitude = 1e-4, .largestValue = 224},
};
// clang-format on

} // namespace

int bitsOf(ElementType type) {
  return type == F32 ? 32 : type == BF16 || type == F16 ? 16 : type == FP4 ? 4 : 8;
}

std::span<const CacheFormat> cacheFormats() { return formats; }

std::vector<Field> fieldsOf(KvFormat format, int latent, int rotary) {
  Fields fields = formatOf(format).layOut(latent, rotary);
  std::erase_if(fields, [](const Field &field) { return field.values.count == 0; });
  return fields;
}

} // namespace mla
