#include "CompilerLibrary.h"

#include "Environment.h"
#include "mlac/compiler.h"

#include <cstdlib>
#include <map>
#include <memory>
#include <mutex>
#include <unistd.h>

namespace mla {
namespace {

constexpr const char *variable = "MLAC_COMPILER_LIBRARY";

/// This looks where the compiler does, in findPtxas of lib/Target/NVPTX/Emit.cpp.
std::string stampOfPtxas() {
  // One that is named and missing fails the compilation, so it must not pass for none.
  if (const char *path = std::getenv("MLAC_PTXAS"))
    return *path ? "named " + stampOf(path) : "";
  const char *search = std::getenv("PATH"), *home = std::getenv("CUDA_HOME");
  std::istringstream folders(
      concat(search ? search : "", ":", home ? home : "/usr/local/cuda", "/bin"));
  for (std::string folder; std::getline(folders, folder, ':');)
    if (std::string path = folder + "/ptxas"; !folder.empty() && !access(path.c_str(), R_OK | X_OK))
      if (std::string stamp = stampOf(path); !stamp.empty())
        return stamp;
  return "";
}

/// One call into the library, and the texts that it hands back.
class Call {
public:
  explicit Call(const std::string &path)
      : library({path}, MLAC_NO_KERNEL, "cannot load the compiler") {
    library.bind("mlac_compiler_free", release);
  }
  Call(const Call &) = delete;
  ~Call() {
    for (char *text : {result, message})
      if (text)
        release(text);
  }

  /// The library's functions take a spec, a result, whatever `more` is, and a message.
  template <typename Function, typename... More>
  const char *make(const char *symbol, const KernelSpec &spec, More... more) {
    Function *function = nullptr;
    library.bind(symbol, function);
    if (function(toJson(spec).c_str(), &result, more..., &message) != 0 || !result)
      fail(MLAC_COMPILE_FAILED, "cannot compile the ", nameOf(spec.op), " kernel for ", spec.target,
           ": ", message ? message : "the compiler gave no reason");
    return result;
  }

private:
  const SharedLibrary library;
  char *result = nullptr;
  char *message = nullptr;
  decltype(&mlac_compiler_free) release = nullptr;
};

} // namespace

std::optional<CompilerLibrary> CompilerLibrary::find() {
  CompilerLibrary compiler;
  compiler.path = findCompanion(variable, "libmlac_compiler.so");
  std::string stamp = stampOf(compiler.path);
  if (stamp.empty())
    return std::nullopt;

  // A process keeps the compiler that it has loaded, so an upgrade must not change its stamp.
  static std::mutex mutex;
  static std::map<std::string, std::string> stamps;
  std::lock_guard lock(mutex);
  compiler.stamp = stamps.try_emplace(compiler.path, stamp).first->second;
  return compiler;
}

std::string CompilerLibrary::identity(std::string_view target) const {
  return concat(MLAC_VERSION, " ", stamp, isAmdTarget(target) ? "" : " ptxas " + stampOfPtxas());
}

std::string whyNoCompiler() {
  std::string given = environment(variable);
  return given.empty() ? "libmlac_compiler.so is not installed beside the runtime"
                       : concat(variable, " names ", given, ", which does not exist");
}

Kernel CompilerLibrary::compile(const KernelSpec &spec) const {
  Call call(path);
  size_t size = 0;
  const char *bundle =
      call.make<decltype(mlac_compiler_compile)>("mlac_compiler_compile", spec, &size);
  std::vector<Kernel> kernels = readBundle({bundle, size});
  if (kernels.size() != 1 || !sameOperation(kernels[0].spec, specFromJson(toJson(spec))))
    fail(MLAC_INTERNAL_ERROR, "the compiler made another kernel than ", toJson(spec));
  kernels[0].spec = spec;
  return std::move(kernels[0]);
}

std::vector<std::string> CompilerLibrary::schedules(const KernelSpec &spec) const {
  Call call(path);
  std::istringstream lines(
      call.make<decltype(mlac_compiler_schedules)>("mlac_compiler_schedules", spec));
  std::vector<std::string> list;
  for (std::string line; std::getline(lines, line);)
    if (!line.empty())
      list.push_back(line);
  return list;
}

} // namespace mla
