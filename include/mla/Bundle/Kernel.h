// A compiled kernel with its launch manifest. docs/kernel-abi.md says how to launch one.

#ifndef MLA_BUNDLE_KERNEL_H
#define MLA_BUNDLE_KERNEL_H

#include "mla/Bundle/KernelSpec.h"

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace mla {

enum class ParamType : uint8_t { Pointer, I64, I32, F32 };

/// One kernel argument. Arguments are laid out in order, each at its natural alignment.
struct KernelParam {
  std::string name;
  ParamType type = ParamType::Pointer;
};

struct LaunchManifest {
  std::string symbol;
  std::vector<KernelParam> params;
  int threads = 0;
  int dynamicSharedBytes = 0;
  int rowBlocks = 1;         ///< The grid's y extent.
  int workgroupsPerUnit = 1; ///< How many workgroups the schedule means one compute unit to hold.
  int workgroups = 0;        ///< The grid's x extent, or 0 to let the planner choose.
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
};

} // namespace mla

#endif // MLA_BUNDLE_KERNEL_H
