#include "mla/Runtime/Launcher.h"

#include "mla/Bundle/Files.h"

#include <algorithm>

namespace mla {
namespace {

using Params = std::vector<KnownParam>;

// Each adds the parameters of an operand of its kind.
#define ADD_PROPERTY(enumerator, member, text, type, meaning)                                      \
  all.push_back({concat(name, ".", text), ParamType::type,                                         \
                 static_cast<uint16_t>(offset + offsetof(Kind, member))});
#define ADD_KIND(kind, hasAddress, properties)                                                     \
  void add##kind(Params &all, const char *name, uint16_t offset) {                                 \
    using Kind = kind##Arguments;                                                                  \
    if (hasAddress)                                                                                \
      all.push_back({name, ParamType::Pointer, offset});                                           \
    properties                                                                                     \
  }
MLA_OPERAND_KINDS(ADD_KIND, ADD_PROPERTY)

void addI32(Params &all, const char *name, uint16_t offset) {
  all.push_back({name, ParamType::I32, offset});
}
void addF32(Params &all, const char *name, uint16_t offset) {
  all.push_back({name, ParamType::F32, offset});
}

/// The type of the member that holds it.
ParamType heldAs(ParamType type) {
  return type == ParamType::TensorMap ? ParamType::Pointer
         : type == ParamType::I32     ? ParamType::I64
                                      : type;
}

uint16_t offsetOf(const KernelParam &param) {
  for (const KnownParam &known : knownParams())
    if (known.name == param.name && heldAs(known.type) == heldAs(param.type))
      return known.offset;
  fail(MLAC_NEWER_VERSION, "the kernel takes the ", nameOf(param.type), " parameter ",
       quote(param.name), ", which this release of mlac does not know");
}

} // namespace

const std::vector<KnownParam> &knownParams() {
  static const Params table = [] {
    Params all;
#define ADD_OPERAND(kind, member, name, meaning)                                                   \
  add##kind(all, name, offsetof(KernelArguments, member));
    MLA_OPERANDS(ADD_OPERAND)
    return all;
  }();
  return table;
}

Launcher::Launcher(Context &context, const KernelSpec &spec, bool moreQueries)
    : gpu(context.device().shared_from_this()), loaded(context.load(spec, moreQueries)) {
  auto add = [&](const LaunchManifest &each) {
    launches.push_back({&each, gpu->function(loaded.module.get(), each), {}, {}});
    for (const KernelParam &param : each.params) {
      taken.set(launches.back().offsets.emplace_back(offsetOf(param)));
      if (param.map)
        launches.back().mapOffsets.push_back({offsetOf({param.map->pages, ParamType::I64}),
                                              offsetOf({param.map->pageStride, ParamType::I64}),
                                              offsetOf({param.map->rowStride, ParamType::I64})});
    }
    if (launches.back().mapOffsets.size() > Call::maxMaps)
      reject("the kernel takes more than ", Call::maxMaps, " tensor maps");
  };
  add(kernel().launch);
  if (const std::optional<LaunchManifest> &reduce = kernel().reduce)
    add(*reduce);
}

int Launcher::rowBlocks(int queries) const {
  const LaunchManifest &manifest = kernel().launch;
  int rows = kernel().spec.heads * std::max(queries, 1);
  return manifest.rows ? (rows - 1) / manifest.rows + 1 : manifest.rowBlocks;
}

int Launcher::fullGrid(int queries) const {
  const LaunchManifest &manifest = kernel().launch;
  int64_t places = int64_t{gpu->info().computeUnits} * manifest.workgroupsPerUnit;
  return std::clamp<int64_t>(
      manifest.workgroups ? manifest.workgroups : places / rowBlocks(queries), 1, maxWorkgroups);
}

int Launcher::gridFor(int64_t items) const {
  int64_t step = std::max(kernel().launch.itemsPerWorkgroup, 1);
  return std::clamp<int64_t>((items + step - 1) / step, 1, fullGrid());
}

Launcher::Call::Call(const Launcher &launcher, const Function &function, KernelArguments &arguments)
    : grid{static_cast<unsigned>(arguments.workgroups),
           static_cast<unsigned>(launcher.rowBlocks(arguments.batch.maxQueries))} {
  if (function.manifest->rowsFirst)
    std::swap(grid.x, grid.y);
  char *start = reinterpret_cast<char *>(&arguments);
  auto number = [&](uint16_t offset) { return *reinterpret_cast<int64_t *>(start + offset); };
  for (size_t i = 0, count = 0; i < function.offsets.size(); ++i) {
    params[i] = start + function.offsets[i];
    if (const std::optional<TensorMap> &map = function.manifest->params[i].map) {
      auto [pages, pageStride, rowStride] = function.mapOffsets[count];
      launcher.gpu->encode(maps[count], *map, *static_cast<void **>(params[i]), number(pages),
                           number(pageStride), number(rowStride));
      params[i] = &maps[count++];
    }
  }
}

void Launcher::launch(KernelArguments &arguments, void *stream) const {
  for (const Function &function : launches) {
    Call call(*this, function, arguments);
    gpu->launch(function.handle, *function.manifest, call.grid, call.params.data(), stream);
  }
}

} // namespace mla
