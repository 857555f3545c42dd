#include "mla/Bundle/Formats.h"

#include <algorithm>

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

Fields v4(int, int) { return {{{FP8, 448, 0}, Run{E8M0, 7, 0, aside}, 64}, {{BF16, 64, 448}}}; }

Fields v4Aiter(int, int) {
  return {{{FP8, 448, 0}, Run{E8M0, 14, 448}, 32}, {{BF16, 64, 0, aside}}};
}

template <ElementType Type, ElementType Scale, int Block, bool IsAside>
Fields v41(int, int) {
  Run values{Type, 512, 0};
  return {{values, Run{Scale, 512 / Block, IsAside ? 0 : values.end(), IsAside}, Block}};
}

// clang-format off
const CacheFormat formats[] = {
    {.name = "bf16", .layOut = plain<BF16>, .aliases = "bfloat16"},
    {.name = "f16", .layOut = plain<F16>, .aliases = "float16"},
    {.name = "fp8", .layOut = plain<FP8>, .aliases = "fp8_e4m3", .hasTensorScale = true},
    {.name = "fp8_fnuz", .layOut = plain<FP8Fnuz>, .hasTensorScale = true},
    {.name = "mxfp4", .layOut = mxfp4, .aside = CacheFormat::InTensor},
    {.name = "fp8_block", .layOut = fp8Block<FP8>, .latent = 512},
    {.name = "fp8_block_fnuz", .layOut = fp8Block<FP8Fnuz>, .latent = 512},
    {.name = "fp8_e5m2", .layOut = plain<E5M2>, .hasTensorScale = true},
    {.name = "v4", .layOut = v4, .latent = 512, .rotary = 0,
     .aside = CacheFormat::AfterPageRows, .asideAlignment = 8, .leastMagnitude = 1e-4},
    {.name = "v4_aiter", .layOut = v4Aiter, .latent = 512, .rotary = 0, .rowPadding = 512,
     .aside = CacheFormat::InTensor, .asideAlignment = 16, .scaleCopies = 2, .leastMagnitude = 1e-4},
    {.name = "v41", .layOut = v41<FP8, E8M0, 32, !aside>, .latent = 512, .rotary = 0,
     .leastMagnitude = 1e-4},
    {.name = "v41_paged", .layOut = v41<FP8, E8M0, 32, aside>, .latent = 512, .rotary = 0,
     .aside = CacheFormat::AfterPageRows, .asideAlignment = 16, .leastMagnitude = 1e-4},
    {.name = "v41_fp4", .layOut = v41<FP4, FP8, 16, !aside>, .latent = 512, .rotary = 0},
    {.name = "v41_fp4_paged", .layOut = v41<FP4, FP8, 16, aside>, .latent = 512, .rotary = 0,
     .aside = CacheFormat::AfterPageRows, .asideAlignment = 16},
};
// clang-format on

int bytesOfRow(KvFormat format, int latent, int rotary, bool isAside, int padding) {
  int end = 0;
  for (const Field &field : fieldsOf(format, latent, rotary))
    for (const Run &run : {field.values, field.scales.value_or(field.values)})
      end = std::max(end, run.isAside == isAside ? run.end() : 0);
  return (end + padding - 1) / padding * padding;
}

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

int rowBytes(KvFormat format, int latent, int rotary) {
  return bytesOfRow(format, latent, rotary, !aside, formatOf(format).rowPadding);
}

int asideBytes(KvFormat format, int latent, int rotary) {
  return bytesOfRow(format, latent, rotary, aside, formatOf(format).asideAlignment);
}

} // namespace mla
