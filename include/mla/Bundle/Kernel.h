// A compiled kernel with its launch manifest. docs/kernel-abi.md says how to launch one.

#ifndef MLA_BUNDLE_KERNEL_H
#define MLA_BUNDLE_KERNEL_H

#include "mla/Bundle/KernelSpec.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mla {

enum class ParamType : uint8_t { Pointer, I64, I32, F32, TensorMap };

/// Pages of rows, described to a chip's copy engine; docs/kernel-abi.md gives the encoding. The
/// strings name other parameters, which the kernel itself need not take.
struct TensorMap {
  /// The length of its axis of rows.
  static constexpr int rowAxis = 1 << 30;

  std::string pages, pageStride, rowStride;
  int offset = 0, width = 0; ///< The bytes of each row that it covers.
  int boxRows = 0, boxBytes = 0;
};

/// One kernel argument. Arguments are laid out in order, each at its natural alignment.
struct KernelParam {
  std::string name; ///< For a tensor map, that of the address that it starts from.
  ParamType type = ParamType::Pointer;
  std::optional<TensorMap> map = {};
};

struct LaunchManifest {
  std::string symbol;
  std::vector<KernelParam> params;
  int threads = 0;
  int dynamicSharedBytes = 0;
  /// The grid's second axis has one block for each `rows` of a run's queries × heads, which makes
  /// at most `rowBlocks`. If `rows` is 0 it always has that many.
  int rows = 0, rowBlocks = 1;
  bool rowsFirst = false;    ///< That axis is x, and not y.
  int workgroupsPerUnit = 1; ///< How many workgroups the schedule means one compute unit to hold.
  int workgroups = 0;        ///< The grid's first axis, or 0 to let the planner choose.
  int itemsPerWorkgroup = 0; ///< Other ops than decode: what one workgroup takes in one step.
  int64_t scratchBytesPerWorkgroup = 0;
  int counterBytesPerWorkgroup = 0; ///< In bundles of version 1: zeroed before each launch.
  bool dependentLaunch = false;     ///< The kernel itself waits for its predecessor in the stream.
};

/// What the code uses, as the vendor's tools report it; 0 where they do not.
struct KernelResources {
  int vectorRegisters = 0;
  int scalarRegisters = 0;
  int sharedBytes = 0;
  int spilledBytes = 0;
};

struct Kernel {
  KernelSpec spec;
  LaunchManifest launch;
  KernelResources resources;
  std::string schedule; ///< The whole schedule, in the form of KernelSpec::schedule.
  std::string object;   ///< An AMD code object or a cubin; empty where only PTX was made.
  std::string ptx;
  /// A split reduce in the same code, which follows `launch` on the same grid.
  std::optional<LaunchManifest> reduce;
  /// Why the compiler fell back from its first choice of a schedule; bundles do not keep it.
  std::string remark;
};

} // namespace mla

#endif // MLA_BUNDLE_KERNEL_H
