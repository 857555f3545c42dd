// Writes the pages of the reference that come from the tables of formats, specs and parameters.

#include "mla/Bundle/Bundle.h"
#include "mla/Bundle/Files.h"
#include "mla/Bundle/Params.h"

#include <algorithm>
#include <iostream>

using namespace mla;

namespace {

std::string start(const char *title, const char *source) {
  return concat("<!-- Generated from ", source, " by the target update-reference. -->\n# ", title,
                "\n\n");
}

std::string row(const auto &...cells) { return concat("|", concat(" ", cells, " |")..., "\n"); }

std::string header(const auto &...cells) {
  return row(cells...) + concat("|", (static_cast<void>(cells), "---|")..., "\n");
}

std::string code(std::string_view text) { return text.empty() ? "" : concat("`", text, "`"); }

/// "448 fp8 at 0; 7 e8m0 scales at 448"
std::string runsOf(const CacheShape &shape, bool isAside) {
  std::vector<std::pair<int, std::string>> runs;
  auto add = [&](const Run &run, const std::string &what) {
    if (run.isAside == isAside)
      runs.emplace_back(run.offset, concat(run.count, " ", nameOf(run.type), what));
  };
  for (const Field &field : fieldsOf(shape.format, shape.latent, shape.rotary)) {
    add(field.values, "");
    if (field.scales)
      add(*field.scales, concat(" scales, one for ", field.block));
  }
  std::ranges::sort(runs);
  std::string text;
  for (const auto &[offset, run] : runs)
    text += (text.empty() ? "" : "; ") + run;
  int padding =
      isAside ? shape.asideBytes - shape.usedAsideBytes : shape.rowBytes - shape.usedBytes;
  return padding ? concat(text, "; ", padding, " of padding") : text;
}

std::string formatsPage() {
  std::string layouts =
      header("number", "name", "widths", "bytes", "a token's row", "its second row");
  std::string names = header("name", "used for", "engines' names");
  std::string scales = header("name", "least magnitude", "scaled to at most", "copies of each");
  for (int number = 0; const CacheFormat &format : cacheFormats()) {
    CacheShape shape(static_cast<KvFormat>(number), format.latent.value_or(512),
                     format.rotary.value_or(64), 1);
    std::string widths = concat(format.latent ? concat(*format.latent) : "any", " + ",
                                format.rotary ? concat(*format.rotary) : "any");
    std::string second = runsOf(shape, /*isAside=*/true);
    if (shape.aside != CacheFormat::None)
      second =
          (shape.aside == CacheFormat::InTensor ? "in `kv_scale`: " : "after the page's rows: ") +
          second;
    layouts += row(number++, code(format.name), widths, shape.tokenBytes(),
                   runsOf(shape, /*isAside=*/false) +
                       (format.hasTensorScale ? ", under one f32 scale" : ""),
                   second);
    if (*format.usedBy || *format.aliases)
      names += row(code(format.name), format.usedBy, code(format.aliases));
    if (fieldsOf(shape.format, shape.latent, shape.rotary).front().scales)
      scales += row(code(format.name), format.leastMagnitude,
                    format.largestValue ? concat(format.largestValue) : "its type's largest",
                    format.scaleCopies);
  }
  return concat(start("Cache formats", "lib/Bundle/Formats.cpp"),
                "Widths are latent + rotary; where any will do, the layout is for 512 + 64. `fp8` "
                "is OCP e4m3, and `fp8_fnuz` is\n"
                "e4m3fnuz. `fp4` is E2M1, with the even value in the low nibble. [The C "
                "API](../c-api.md#caches) says how the tensors look.\n\n",
                layouts,
                "\n## Names\n\nAn engine's name is understood where the target, the widths and the "
                "tensors leave it one meaning, and is refused with its\n"
                "meanings otherwise. On gfx942 engines mean e4m3fnuz, but keep DeepSeek-V4's "
                "compressed cache in OCP e4m3.\n\n",
                names,
                "\n## The scales that append chooses\n\nA block's scale is its largest magnitude, "
                "or the least one below, over what it is scaled to. An e8m0 scale is that\n"
                "rounded up to a power of two. An fp8 scale is rounded to the nearest, within 2⁻⁹ "
                "and 448. An f32 scale is at least `FLT_MIN`.\n"
                "Values are divided by the stored scale, rounded to the nearest even and "
                "saturated. A block with a value that is not\n"
                "finite gets a scale of NaN. Padding is zeroed.\n\n"
                "For V4 and V4.1 these are the rules of vLLM 0.36.0, and for `v4_aiter` AITER's. "
                "For V4.1 SGLang's least magnitude is 0.0448,\n"
                "so it keeps fewer digits of smaller blocks; either reads the other's.\n\n",
                scales);
}

std::string specPage() {
  std::string table = header("field", "option", "flag in C", "default", "meaning");
#define FLAG_NAME(type, member, fallback, name, option, flag, meaning) (flag) ? #flag : "",
  const char *flags[] = {MLA_SPEC_FIELDS(FLAG_NAME)}, **flag = flags;
  const KernelSpec spec;
  forEachField(spec, [&]<typename T>(SpecField field, const T &value, const T &) {
    std::string usual;
    if constexpr (std::is_enum_v<T>)
      usual = nameOf(value);
    else
      usual = concat(std::boolalpha, value);
    table += row(code(field.name), code(field.option), code(*flag++), code(usual), field.meaning);
  });
  return concat(
      start("Kernel specs", "include/mla/Bundle/KernelSpec.h"),
      "A spec says what a kernel is compiled for. These are its fields in "
      "[JSON](../tools.md#stored-formats), with the options\n"
      "of `mla-compile` and `mla-run --random`. A flag turns its field away from the default.\n\n",
      table);
}

std::string parametersPage() {
  std::string page = concat(start("Kernel parameters", "include/mla/Bundle/Params.h"),
                            "A parameter is an operand, which stands for its address or a scalar's "
                            "value, or `operand.property`.\n"
                            "[The kernel ABI](../kernel-abi.md) says how to pass them.\n\n",
                            header("operand", "kind", "meaning"));
#define OPERAND(kind, member, name, meaning) page += row(code(name), #kind, meaning);
  MLA_OPERANDS(OPERAND)
#define PROPERTY(enumerator, member, name, type, meaning)                                          \
  page += row(code(name), nameOf(ParamType::type), meaning);
#define KIND(kind, hasAddress, properties)                                                         \
  page += concat("\n## " #kind "\n\n", (hasAddress) ? "" : "It has no address.\n\n",               \
                 header("property", "type", "meaning"));                                           \
  properties
  MLA_OPERAND_KINDS(KIND, PROPERTY)
  return page;
}

} // namespace

int main(int argc, char **argv) try {
  if (argc != 2)
    reject("usage: mlac-write-reference FOLDER");
  replaceFile(concat(argv[1], "/formats.md"), formatsPage());
  replaceFile(concat(argv[1], "/parameters.md"), parametersPage());
  replaceFile(concat(argv[1], "/spec.md"), specPage());
  return 0;
} catch (const std::exception &error) {
  std::cerr << error.what() << "\n";
  return 1;
}
