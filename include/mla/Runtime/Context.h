// A device with the kernels that it can run. Every member may be called from any thread.

#ifndef MLA_RUNTIME_CONTEXT_H
#define MLA_RUNTIME_CONTEXT_H

#include "mla/Bundle/Tuning.h"
#include "mla/Runtime/Device.h"
#include "mla/Runtime/DiskCache.h"

#include <map>
#include <mutex>
#include <set>

namespace mla {

class BundleFile;
class CompilerLibrary;

struct LoadedKernel {
  std::shared_ptr<const Kernel> kernel;
  Handle module;
  const char *origin; ///< "bundle", "cache", "compiler", or "none" on a stand-in device.
};

/// Whether the compiler's library is installed.
bool hasCompiler();
/// The override strings of every schedule that the compiler finds legal for `spec`.
std::vector<std::string> listSchedules(const KernelSpec &spec);

class Context {
public:
  /// Adds what MLAC_BUNDLES and MLAC_TUNING name. Whatever is added counts before what mlac ships.
  explicit Context(std::shared_ptr<Device> device);

  Device &device() const { return *gpu; }

  /// Kernels for other targets are left out. Of two that fit a plan equally, the later is taken.
  void addKernels(std::vector<Kernel> kernels);
  void addTuning(const TuningTable &table);
  /// Makes a kernel that is in no added bundle an error.
  void useBundlesOnly();
  /// The schedule overrides of the added kernels that were made for just this operation and
  /// shape, in their order.
  std::vector<std::string> bundledSchedules(const KernelSpec &spec);

  /// The kernel for a canonical spec: from a bundle, the disk cache or the compiler, in that order.
  /// Its query tokens may be rounded up. With `moreQueries`, a bundled one for any more may serve.
  LoadedKernel load(const KernelSpec &spec, bool moreQueries = false);
  /// The kernel for just this canonical spec, whatever bundles and tables have.
  std::shared_ptr<const Kernel> compile(const KernelSpec &spec);

  /// Whether this context, or any that shares its disk cache, was told to remember `key`.
  bool remembers(const std::string &key);
  void remember(const std::string &key);

private:
  struct Compiled {
    std::mutex mutex; ///< Held while compiling, so that other threads wait for this kernel only.
    std::shared_ptr<const Kernel> kernel;
    const char *origin = nullptr;
  };

  /// How far a bundled kernel may be from the one that would be compiled.
  struct Leeway {
    bool moreQueries;
    bool isLastResort; ///< There is no compiler, so any that is right will do.
  };
  static bool serves(const Kernel &kernel, KernelSpec spec, Leeway leeway);

  /// Kernels and tuning tables from one source.
  struct Shelf {
    struct Item {
      std::shared_ptr<const Kernel> kernel;
      std::optional<size_t> unread = {}; ///< Its index in `file`, for as long as it lacks its code.
    };
    std::vector<Item> items;
    std::shared_ptr<BundleFile> file;
    std::string stamp;       ///< Of `file`.
    bool isUnlisted = false; ///< Whether `items` still lacks the kernels of `file`.
    TuningTable tuning;

    void add(std::vector<Kernel> more, const std::string &target);
    std::shared_ptr<const Kernel> find(const KernelSpec &spec, Leeway leeway);
  };

  Shelf openShipped() const;
  std::string cacheIdentity(const CompilerLibrary &compiler) const;
  std::shared_ptr<const Kernel> findCached(const KernelSpec &spec, const CompilerLibrary &compiler);
  LoadedKernel compile(const KernelSpec &spec, const CompilerLibrary &compiler);
  LoadedKernel find(const KernelSpec &spec, bool moreQueries);
  void record(const KernelSpec &spec);

  const std::shared_ptr<Device> gpu;
  const DiskCache diskCache;

  std::mutex mutex; ///< Guards what follows, and is not held while compiling.
  Shelf added;
  std::optional<Shelf> shipped; ///< Opened for the first plan.
  bool bundlesOnly = false;
  std::map<std::string, Compiled> compiled; ///< By the spec's JSON.
  std::map<std::shared_ptr<const Kernel>, Handle> modules;
  std::set<std::string> recorded;
  std::set<size_t> remembered; ///< Hashes of keys.
};

} // namespace mla

struct mlac_context : mla::Context {
  using Context::Context;
};

#endif // MLA_RUNTIME_CONTEXT_H
