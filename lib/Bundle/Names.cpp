// The spelling of enumerations and targets.

#include "mla/Bundle/Bundle.h"
#include "mla/Bundle/Files.h"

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

size_t find(std::span<const char *const> names, const std::string &folded, std::string_view given,
            std::string_view argument) {
  std::string allowed;
  for (size_t i = 0; i < names.size(); ++i) {
    if (folded == names[i])
      return i;
    allowed += i == 0 ? "" : i + 1 == names.size() ? " or " : ", ";
    allowed += names[i];
  }
  reject(argument, " is ", quote(given), "; it must be ", allowed);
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
    for (const CacheFormat &format : cacheFormats())
      if (!name.empty() &&
          concat(" ", format.aliases, " ").find(concat(" ", fold(name), " ")) != std::string::npos)
        name = format.name;
  return static_cast<Enum>(find(namesOf(Enum{}), fold(name), name, argument));
}

template KernelOp parseName(std::string_view, std::string_view);
template KvFormat parseName(std::string_view, std::string_view);
template ElementType parseName(std::string_view, std::string_view);
template Indexing parseName(std::string_view, std::string_view);
template Precision parseName(std::string_view, std::string_view);
template ParamType parseName(std::string_view, std::string_view);

std::string normalizeTarget(std::string_view target) {
  std::string chip = fold(target.substr(0, target.find(':')));
  if (chip == "sm_90")
    chip += 'a';
  return targets[find(targets, chip, target, "target")];
}

} // namespace mla
