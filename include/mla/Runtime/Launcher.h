// A loaded kernel, with its parameters matched by name to what the runtime can pass.
// docs/kernel-abi.md says what each parameter means.

#ifndef MLA_RUNTIME_LAUNCHER_H
#define MLA_RUNTIME_LAUNCHER_H

#include "mla/Bundle/Params.h"
#include "mla/Runtime/Context.h"

#include <array>
#include <bitset>

namespace mla {

// How each type of parameter is held. An i32 reads the low half of its member.
using PointerArguments = void *;
using I32Arguments = int64_t;
using I64Arguments = int64_t;
using F32Arguments = float;

#define MLA_PROPERTY(enumerator, member, name, type, meaning) type##Arguments member{};
#define MLA_KIND(kind, hasAddress, properties)                                                     \
  struct kind##Arguments {                                                                         \
    void *data = nullptr;                                                                          \
    properties                                                                                     \
  };
MLA_OPERAND_KINDS(MLA_KIND, MLA_PROPERTY)
#undef MLA_KIND
#undef MLA_PROPERTY

/// Every value that a kernel may take.
struct KernelArguments {
#define MLA_OPERAND(kind, member, name, meaning) kind##Arguments member{};
  MLA_OPERANDS(MLA_OPERAND)
#undef MLA_OPERAND
};

/// A parameter that the runtime can pass, and where its value is in KernelArguments.
struct KnownParam {
  std::string name;
  ParamType type;
  uint16_t offset;
};
const std::vector<KnownParam> &knownParams();

class Launcher {
public:
  Launcher(Context &context, const KernelSpec &spec, bool moreQueries = false);

  const Kernel &kernel() const { return *loaded.kernel; }
  const char *origin() const { return loaded.origin; }
  Device &device() const { return *gpu; }
  /// Whether the kernel has a parameter for that member of `arguments`.
  bool takes(const KernelArguments &arguments, const void *member) const {
    return taken[static_cast<const char *>(member) - reinterpret_cast<const char *>(&arguments)];
  }

  /// The grid's second axis, where a sequence has at most so many query tokens.
  int rowBlocks(int queries) const;
  /// The first axis that the manifest names, or else the one that fills the device once.
  int fullGrid(int queries = 1) const;
  /// That axis for a kernel that walks `items` in steps: enough for one step, at most fullGrid.
  int gridFor(int64_t items) const;

  /// The grid's first axis is `arguments.workgroups`.
  void launch(KernelArguments &arguments, void *stream) const;

  /// One of the kernel's functions.
  struct Function {
    const LaunchManifest *manifest;
    void *handle;
    std::vector<uint16_t> offsets; ///< Of each of its parameters in KernelArguments.
    /// The same for the pages, the page stride and the row stride of each tensor map in turn.
    std::vector<std::array<uint16_t, 3>> mapOffsets;
  };
  /// What the driver takes for one launch. It points into itself, and into the arguments.
  struct Call {
    Call(const Launcher &launcher, const Function &function, KernelArguments &arguments);
    Call(const Call &) = delete;

    static constexpr size_t maxMaps = 4;
    EncodedMap maps[maxMaps];
    std::array<void *, maxParams> params;
    Grid grid;
  };
  /// In the order in which they are launched.
  const std::vector<Function> &functions() const { return launches; }

private:
  std::shared_ptr<Device> gpu;
  LoadedKernel loaded;
  std::vector<Function> launches;
  std::bitset<sizeof(KernelArguments)> taken; ///< By offset.
};

} // namespace mla

#endif // MLA_RUNTIME_LAUNCHER_H
