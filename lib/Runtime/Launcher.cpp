#include "mla/Runtime/Launcher.h"

#include "mla/Bundle/Files.h"

#include <algorithm>

namespace mla {
namespace {

template <typename Member>
bool canPass(ParamType type) {
  if constexpr (std::is_pointer_v<Member>)
    return type == ParamType::Pointer || type == ParamType::TensorMap;
  else if constexpr (std::is_integral_v<Member>)
    return type == ParamType::I32 || type == ParamType::I64;
  else
    return type == ParamType::F32;
}

uint16_t offsetOf(const KernelParam &param) {
#define MATCH(memberType, member, text)                                                            \
  if (param.name == (text) && canPass<memberType>(param.type))                                     \
    return offsetof(KernelArguments, member);
  MLA_KERNEL_PARAMS(MATCH)
  fail(MLAC_NEWER_VERSION, "the kernel takes the ", nameOf(param.type), " parameter ",
       quote(param.name), ", which this release of mlac does not know");
}

} // namespace

Launcher::Launcher(Context &context, const KernelSpec &spec, bool moreQueries)
    : gpu(context.device().shared_from_this()), loaded(context.load(spec, moreQueries)) {
  const LaunchManifest &manifest = kernel().launch;
  auto add = [&](const LaunchManifest &each) {
    launches.push_back({&each, gpu->function(loaded.module.get(), each), {}, {}});
    for (const KernelParam &param : each.params) {
      launches.back().offsets.push_back(offsetOf(param));
      if (param.map)
        launches.back().mapOffsets.push_back({offsetOf({param.map->pages, ParamType::I64}),
                                              offsetOf({param.map->pageStride, ParamType::I64}),
                                              offsetOf({param.map->rowStride, ParamType::I64})});
    }
    if (launches.back().mapOffsets.size() > Call::maxMaps)
      reject("the kernel takes more than ", Call::maxMaps, " tensor maps");
  };
  add(manifest);
  if (const std::optional<LaunchManifest> &reduce = kernel().reduce)
    add(*reduce);
  blocks = manifest.rows ? (spec.heads * spec.maxQueries + manifest.rows - 1) / manifest.rows
                         : manifest.rowBlocks;
  int64_t places = int64_t{gpu->info().computeUnits} * manifest.workgroupsPerUnit;
  full = std::clamp<int64_t>(manifest.workgroups ? manifest.workgroups : places / blocks, 1,
                             maxWorkgroups);
}

int Launcher::gridFor(int64_t items) const {
  int64_t step = std::max(kernel().launch.itemsPerWorkgroup, 1);
  return std::clamp<int64_t>((items + step - 1) / step, 1, full);
}

Launcher::Call::Call(const Launcher &launcher, const Function &function, KernelArguments &arguments)
    : grid{static_cast<unsigned>(arguments.workgroups), static_cast<unsigned>(launcher.blocks)} {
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
