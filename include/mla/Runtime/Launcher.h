// A loaded kernel, with its parameters matched by name to what the runtime can pass.
// docs/kernel-abi.md says what each parameter means.

#ifndef MLA_RUNTIME_LAUNCHER_H
#define MLA_RUNTIME_LAUNCHER_H

#include "mla/Runtime/Context.h"

#include <array>

namespace mla {

// X(type, member, name in the manifest)
#define MLA_KERNEL_PARAMS(X)                                                                       \
  X(int64_t, workgroups, "workgroups")                                                             \
  X(void *, q, "q")                                                                                \
  X(int64_t, qTokens, "q.size0")                                                                   \
  X(int64_t, qStride0, "q.stride0")                                                                \
  X(int64_t, qStride1, "q.stride1")                                                                \
  X(void *, qRotary, "q_rotary")                                                                   \
  X(int64_t, qRotaryStride0, "q_rotary.stride0")                                                   \
  X(int64_t, qRotaryStride1, "q_rotary.stride1")                                                   \
  X(float, qScaleValue, "q_scale.value")                                                           \
  X(float, kvScaleValue, "kv.scale_value")                                                         \
  X(float, scaleValue, "scale.value")                                                              \
  X(int64_t, kvScalePageStride, "kv.scale_page_stride")                                            \
  X(int64_t, maxQueries, "batch.max_queries")                                                      \
  X(void *, qScale, "q_scale")                                                                     \
  X(void *, kv, "kv")                                                                              \
  X(int64_t, kvPages, "kv.pages")                                                                  \
  X(int64_t, kvPageStride, "kv.page_stride")                                                       \
  X(int64_t, kvTokenStride, "kv.token_stride")                                                     \
  X(void *, kvScale, "kv.scale")                                                                   \
  X(int64_t, kvScaleStride, "kv.scale_stride")                                                     \
  X(int64_t, batch, "batch.size")                                                                  \
  X(void *, qoIndptr, "batch.qo_indptr")                                                           \
  X(void *, kvIndptr, "batch.kv_indptr")                                                           \
  X(void *, indices, "batch.indices")                                                              \
  X(int64_t, indicesSize, "batch.indices_size")                                                    \
  X(int64_t, indicesStride, "batch.indices_stride")                                                \
  X(void *, lastPageLen, "batch.last_page_len")                                                    \
  X(void *, lengths, "batch.lengths")                                                              \
  X(float, smScale, "sm_scale")                                                                    \
  X(float, softCap, "soft_cap")                                                                    \
  X(void *, sinks, "sinks")                                                                        \
  X(void *, out, "out")                                                                            \
  X(int64_t, outStride0, "out.stride0")                                                            \
  X(int64_t, outStride1, "out.stride1")                                                            \
  X(void *, lse, "lse")                                                                            \
  X(int64_t, lseStride0, "lse.stride0")                                                            \
  X(int64_t, lseStride1, "lse.stride1")                                                            \
  X(void *, scratch, "scratch")                                                                    \
  X(int64_t, nonce, "scratch.nonce")                                                               \
  X(void *, counters, "scratch.counters")                                                          \
  X(void *, latent, "latent")                                                                      \
  X(int64_t, latentTokens, "latent.size0")                                                         \
  X(int64_t, latentStride, "latent.stride0")                                                       \
  X(void *, rotary, "rotary")                                                                      \
  X(int64_t, rotaryStride, "rotary.stride0")                                                       \
  X(void *, slots, "slots")                                                                        \
  X(void *, parts, "parts")                                                                        \
  X(int64_t, partCount, "parts.size0")                                                             \
  X(int64_t, partTokens, "parts.size1")                                                            \
  X(int64_t, partsStride0, "parts.stride0")                                                        \
  X(int64_t, partsStride1, "parts.stride1")                                                        \
  X(int64_t, partsStride2, "parts.stride2")                                                        \
  X(void *, partLse, "part_lse")                                                                   \
  X(int64_t, partLseStride0, "part_lse.stride0")                                                   \
  X(int64_t, partLseStride1, "part_lse.stride1")                                                   \
  X(int64_t, partLseStride2, "part_lse.stride2")                                                   \
  X(void *, input, "input")                                                                        \
  X(int64_t, inputSize, "input.size0")                                                             \
  X(void *, output, "output")                                                                      \
  X(void *, scale, "scale")                                                                        \
  X(void *, maxima, "maxima")                                                                      \
  X(int64_t, maximaSize, "maxima.size0")

/// Every value that a kernel may take. An i32 parameter reads the low half of its member.
struct KernelArguments {
#define MLA_DECLARE_PARAM(type, member, name) type member{};
  MLA_KERNEL_PARAMS(MLA_DECLARE_PARAM)
#undef MLA_DECLARE_PARAM
};

class Launcher {
public:
  Launcher(Context &context, const KernelSpec &spec, bool moreQueries = false);

  const Kernel &kernel() const { return *loaded.kernel; }
  const char *origin() const { return loaded.origin; }
  Device &device() const { return *gpu; }

  /// The x extent that the manifest names, or else the one that fills the device once.
  int fullGrid() const { return full; }
  /// The x extent for a kernel that walks `items` in steps: enough for one step, at most fullGrid.
  int gridFor(int64_t items) const;
  int rowBlocks() const { return blocks; }

  /// The grid's x extent is `arguments.workgroups`.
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
  int blocks, full;
};

} // namespace mla

#endif // MLA_RUNTIME_LAUNCHER_H
