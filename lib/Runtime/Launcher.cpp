#include "mla/Runtime/Launcher.h"

#include "mla/Bundle/Files.h"

#include <algorithm>

namespace mla {
namespace {

template <typename Member>
bool canPass(ParamType type) {
  if constexpr (std::is_pointer_v<Member>)
    return type == ParamType::Pointer;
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
    launches.push_back({&each, gpu->function(loaded.module.get(), each), {}});
    for (const KernelParam &param : each.params)
      launches.back().offsets.push_back(offsetOf(param));
  };
  add(manifest);
  if (const std::optional<LaunchManifest> &reduce = kernel().reduce)
    add(*reduce);
  int64_t places = int64_t{gpu->info().computeUnits} * manifest.workgroupsPerUnit;
  full = std::clamp<int64_t>(
      manifest.workgroups ? manifest.workgroups : places / manifest.rowBlocks, 1, maxWorkgroups);
}

int Launcher::gridFor(int64_t items) const {
  int64_t step = std::max(kernel().launch.itemsPerWorkgroup, 1);
  return std::clamp<int64_t>((items + step - 1) / step, 1, full);
}

std::array<void *, maxParams> Launcher::Function::bind(KernelArguments &arguments) const {
  std::array<void *, maxParams> params;
  for (size_t i = 0; i < offsets.size(); ++i)
    params[i] = reinterpret_cast<char *>(&arguments) + offsets[i];
  return params;
}

void Launcher::launch(KernelArguments &arguments, void *stream) const {
  for (const Function &function : launches)
    gpu->launch(function.handle, *function.manifest, arguments.workgroups,
                function.bind(arguments).data(), stream);
}

} // namespace mla
