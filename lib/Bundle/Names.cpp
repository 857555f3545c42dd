// The spelling of enumerations and targets.

#include "mla/Bundle/Bundle.h"
#include "mla/Bundle/Files.h"

#include <algorithm>
#include <array>

namespace mla {
namespace {

// In the order of the enumerators.
constexpr auto namesOf(KernelOp) {
  return std::array{"decode", "append", "merge", "amax", "quantize", "stream", "custom"};
}
auto namesOf(KvFormat) {
  std::vector<const char *> names;
  for (const CacheFormat &format : cacheFormats())
    names.push_back(format.name);
  return names;
}
constexpr auto namesOf(ElementType) {
  return std::array{"bf16",     "f16",           "fp8", "fp8_fnuz", "f32",
                    "fp8_e5m2", "fp8_e5m2_fnuz", "fp4", "e8m0"};
}
constexpr auto namesOf(Indexing) {
  return std::array{"packed", "page_list", "block_table", "sparse"};
}
constexpr auto namesOf(Precision) { return std::array{"accurate", "fast"}; }
constexpr auto namesOf(ParamType) {
  return std::array{"pointer", "i64", "i32", "f32", "tensor_map"};
}

constexpr std::array targets{"gfx950", "gfx942", "sm_90a"};

template <typename Enum>
const char *lookUp(Enum value) {
  auto names = namesOf(value);
  auto index = static_cast<size_t>(value);
  return index < names.size() ? names[index] : "invalid";
}

std::string fold(std::string_view name) {
  std::string result;
  for (char c : name)
    result += c == '-' ? '_' : c >= 'A' && c <= 'Z' ? static_cast<char>(c - 'A' + 'a') : c;
  return result;
}

/// "a, b or c"
std::string listOf(const auto &texts) {
  std::string list;
  for (size_t i = 0; i < texts.size(); ++i)
    list += concat(i == 0 ? "" : i + 1 == texts.size() ? " or " : ", ", texts[i]);
  return list;
}

size_t find(std::span<const char *const> names, const std::string &folded, std::string_view given,
            std::string_view argument) {
  auto found = std::ranges::find(names, folded);
  if (found == names.end())
    reject(argument, " is ", quote(given), "; it must be ", listOf(names));
  return found - names.begin();
}

using Formats = std::vector<KvFormat>;

std::string listOfNames(const Formats &formats) {
  std::vector<const char *> names;
  for (KvFormat format : formats)
    names.push_back(nameOf(format));
  return listOf(names);
}

CacheShape shapeOf(KvFormat format, const FormatClues &clues) {
  KernelSpec usual;
  return {format, formatOf(format).latent.value_or(clues.latent.value_or(usual.latent)),
          formatOf(format).rotary.value_or(clues.rotary.value_or(usual.rotary)), 1};
}

bool fits(KvFormat format, const FormatClues &clues) {
  CacheShape shape = shapeOf(format, clues);
  int32_t dtype = clues.dtype.value_or(shape.dtype);
  int64_t bytes = clues.axisBytes.value_or(shape.axisBytes());
  return clues.latent.value_or(shape.latent) == shape.latent &&
         clues.rotary.value_or(shape.rotary) == shape.rotary &&
         (dtype == shape.dtype || (dtype == MLAC_U8 && bytesOfDtype(shape.dtype) == 1)) &&
         (bytes == shape.axisBytes() || (shape.paddedBytes && bytes == shape.paddedBytes));
}

/// Drops the formats that are `unlikely`, unless that leaves none.
void prefer(Formats &formats, auto unlikely) {
  if (!std::ranges::all_of(formats, unlikely))
    std::erase_if(formats, unlikely);
}

} // namespace

const char *nameOf(KernelOp value) { return lookUp(value); }
const char *nameOf(KvFormat value) { return lookUp(value); }
const char *nameOf(ElementType value) { return lookUp(value); }
const char *nameOf(Indexing value) { return lookUp(value); }
const char *nameOf(Precision value) { return lookUp(value); }
const char *nameOf(ParamType value) { return lookUp(value); }

template <typename Enum>
Enum parseName(std::string_view name, std::string_view argument) {
  if constexpr (std::is_same_v<Enum, KvFormat>)
    if (!name.empty())
      return findFormat(name, argument, {});
  return static_cast<Enum>(find(namesOf(Enum{}), fold(name), name, argument));
}

template KernelOp parseName(std::string_view, std::string_view);
template KvFormat parseName(std::string_view, std::string_view);
template ElementType parseName(std::string_view, std::string_view);
template Indexing parseName(std::string_view, std::string_view);
template Precision parseName(std::string_view, std::string_view);
template ParamType parseName(std::string_view, std::string_view);

KvFormat findFormat(std::string_view name, std::string_view argument, const FormatClues &clues) {
  std::string folded = fold(name);
  Formats called, formats;
  for (const CacheFormat &format : cacheFormats()) {
    auto number = static_cast<KvFormat>(&format - cacheFormats().data());
    if (folded == format.name)
      return number;
    if (name.empty() ||
        concat(" ", format.aliases, " ").find(concat(" ", folded, " ")) != std::string::npos)
      called.push_back(number);
  }
  if (called.empty())
    reject(argument, " is ", quote(name), "; it must be ", listOf(namesOf(KvFormat{})));
  std::ranges::copy_if(called, std::back_inserter(formats),
                       [&](KvFormat format) { return fits(format, clues); });
  // The caller's own checks say best what is wrong with a named cache.
  if (formats.empty() && !name.empty())
    formats = called;

  // An engine's name means the chip's own encoding, and engines store no other inside block-scaled
  // rows on the chips that have OCP's. Bytes under one scale could have come from anywhere.
  bool hasFnuz = clues.target == "gfx942";
  prefer(formats, [&](KvFormat format) {
    int32_t dtype = shapeOf(format, clues).dtype;
    if (clues.target.empty() || (name.empty() && hasTensorScale(format)))
      return false;
    return hasFnuz ? dtype == MLAC_FP8 && !name.empty() && !formatOf(format).isUsedBesideFnuz
                   : dtype == MLAC_FP8_FNUZ;
  });
  prefer(formats, [&](KvFormat format) {
    return clues.dtype &&
           (formatOf(format).aside == CacheFormat::InTensor) != clues.hasSecondTensor;
  });
  if (formats.size() == 1)
    return formats.front();

  if (!name.empty())
    reject(argument, " is ", quote(name), ", which may mean ", listOfNames(formats),
           "; name one of them");
  CacheShape usual = shapeOf(KvFormat::BF16, clues);
  std::string cache = concat("a cache of ", nameOfDtype(clues.dtype.value_or(MLAC_U8)),
                             " with rows of ", clues.axisBytes.value_or(0), " bytes");
  if (formats.empty())
    reject("no format is ", cache, " for ", usual.latent, " latent and ", usual.rotary,
           " rotary values");
  reject(cache, " may be ", listOfNames(formats), "; ", argument, " must say which");
}

const char *nameOfDtype(int32_t dtype) {
  constexpr std::array names{"bf16", "f16", "fp8", "fp8_fnuz", "f32",
                             "i32",  "u8",  "i64", "fp8_e5m2"};
  return static_cast<uint32_t>(dtype) < names.size() ? names[dtype] : nullptr;
}

std::string normalizeTarget(std::string_view target) {
  std::string chip = fold(target.substr(0, target.find(':')));
  if (chip == "sm_90")
    chip += 'a';
  return targets[find(targets, chip, target, "target")];
}

} // namespace mla
