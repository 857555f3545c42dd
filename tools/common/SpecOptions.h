// The options that describe a kernel: one for each field in the table of a spec.

#ifndef MLA_TOOLS_COMMON_SPECOPTIONS_H
#define MLA_TOOLS_COMMON_SPECOPTIONS_H

#include "Outputs.h"
#include "mla/Bundle/Bundle.h"
#include "mla/Bundle/Files.h"

#include <CLI/App.hpp>

#include <algorithm>

namespace mla {

class SpecOptions {
public:
  SpecOptions(CLI::App &app, KernelSpec &spec) : app(app), spec(spec) {}
  SpecOptions(const SpecOptions &) = delete;

  std::vector<CLI::Option *> addAllBut(std::initializer_list<std::string_view> omitted) {
    std::vector<CLI::Option *> options;
    forEachField(spec, [&](SpecField field, auto &value, auto) {
      if (*field.option && std::ranges::count(omitted, field.option) == 0)
        options.push_back(add(field, value));
    });
    return options;
  }

  /// Fills in what the options that were given imply. The spec's target must be set.
  void finish() {
    if (spec.pageSize == 0)
      spec.pageSize = 1;
    else if (isGiven("--page-size") && !isGiven("--indexing"))
      spec.indexing = Indexing::PageList;
    if (isGiven("--extra-kv-format") && !isGiven("--extra-page-size"))
      spec.extraPageSize = spec.pageSize;
    if (!isGiven("--out-dtype"))
      spec.outputType = spec.op == KernelOp::Quantize        ? ElementType::FP8
                        : spec.inputType == ElementType::F16 ? ElementType::F16
                                                             : ElementType::BF16;
    findFormats();
    for (auto &[text, file] : functions)
      if (!file.path.empty())
        *text = readFile(file.path, maxFunctionBytes);
  }

  /// Those that `finish` reads.
  std::vector<FileOption> files() const {
    std::vector<FileOption> all;
    for (const auto &[text, file] : functions)
      all.push_back(file);
    return all;
  }

private:
  static constexpr size_t maxFunctionBytes = 1 << 20;

  bool isGiven(const char *option) const { return app.count(option) > 0; }

  /// An engine's name for a format may need the widths, and a format may set them.
  void findFormats() {
    FormatClues clues{normalizeTarget(spec.target), spec.latent, spec.rotary};
    if (isGiven("--kv-format")) {
      spec.kvFormat = findFormat(formats[&spec.kvFormat], "--kv-format", clues);
      if (!isGiven("--latent"))
        clues.latent = spec.latent = formatOf(spec.kvFormat).latent.value_or(spec.latent);
      if (!isGiven("--rotary"))
        clues.rotary = spec.rotary = formatOf(spec.kvFormat).rotary.value_or(spec.rotary);
    }
    spec.extraKvFormat = isGiven("--extra-kv-format")
                             ? findFormat(formats[&spec.extraKvFormat], "--extra-kv-format", clues)
                             : spec.kvFormat;
  }

  template <typename T>
  CLI::Option *add(SpecField field, T &value) {
    std::string help = field.meaning;
    if constexpr (std::is_same_v<T, bool>) {
      return app.add_flag(concat(value ? "!" : "", field.option), value,
                          value ? concat("Turns `", field.name, "` off: ", help) : help);
    } else if constexpr (std::is_same_v<T, KvFormat>) {
      for (const CacheFormat &format : cacheFormats())
        if (&value == &spec.kvFormat)
          help += concat(&format == cacheFormats().data() ? ": " : ", ", format.name);
      return app.add_option(field.option, formats[&value], help);
    } else if constexpr (std::is_enum_v<T>) {
      auto parse = [&value, field](const std::string &name) {
        value = parseName<T>(name, field.option);
      };
      return app.add_option_function<std::string>(field.option, parse, help)
          ->default_str(nameOf(value));
    } else {
      if constexpr (std::is_same_v<T, std::string>)
        if (&value == &spec.scoreMod || &value == &spec.maskMod) {
          FileOption &file = functions[&value] = {field.option, ""};
          return app.add_option(field.option, file.path, help)->type_name("FILE");
        }
      return app.add_option(field.option, value, help)->capture_default_str();
    }
  }

  CLI::App &app;
  KernelSpec &spec;
  std::map<KvFormat *, std::string> formats;
  std::map<std::string *, FileOption> functions;
};

} // namespace mla

#endif // MLA_TOOLS_COMMON_SPECOPTIONS_H
