//===- Chip.h - What differs between the simulated chips --------*- C++ -*-===//

#ifndef MLA_SIM_CHIP_H
#define MLA_SIM_CHIP_H

#include <cstdint>
#include <string_view>

namespace mla::sim {

constexpr unsigned kLanes = 64;
constexpr unsigned kSimdsPerComputeUnit = 4;
constexpr unsigned kWavesPerSimd = 8;
constexpr unsigned kVectorRegistersPerSimd = 512;
constexpr unsigned kMaxWavesPerWorkgroup = 16;

/// A chip has this many dies (XCDs), each with its own L2. Workgroups are dealt to them in turn.
constexpr unsigned kDies = 8;
constexpr unsigned dieOf(uint64_t workgroup) { return workgroup % kDies; }

struct Chip {
  const char *arch;
  const char *product;
  unsigned elfMachine; ///< EF_AMDGPU_MACH in a code object's flags.
  bool cdna4;          ///< OCP fp8 in place of fnuz, 64 LDS banks, longer waits after an MFMA.
  unsigned computeUnits;
  unsigned ldsBytes;
  unsigned ldsGranule;
  unsigned clockMhz; ///< Peak engine clock.
  uint64_t memoryBytes;
  double peakBytesPerSecond;
};

/// Null if `arch` is not simulated.
const Chip *findChip(std::string_view arch);
const Chip *findChip(unsigned elfMachine);

/// A chip, perhaps with fewer compute units than the product has.
struct Device {
  int ordinal;
  const Chip *chip;
  unsigned computeUnits;
};

} // namespace mla::sim

#endif // MLA_SIM_CHIP_H
