// What the shared passes may know of a chip. They ask for a capability, never for a name.

#ifndef MLA_TARGET_TARGETINFO_H
#define MLA_TARGET_TARGETINFO_H

#include "mla/Bundle/KernelSpec.h"
#include "mla/Layout/Matmul.h"
#include "mla/Layout/SharedLayout.h"

namespace mla {

struct MatrixInstruction {
  std::string name;
  ElementType operands; ///< The type of a and b. c is f32.
  MatrixAtom atom;
  /// b is fp4 instead, and each lane gives the E8M0 scale of the 32 values that it holds.
  bool isScaled = false;
  /// So many waves issue it together, each for rows of its own. With more than one it reads b from
  /// shared memory, and repeats the atom along n by itself.
  int waves = 1;

  /// Why a workgroup of `groups` such groups cannot compute `shape` with it; empty if it can.
  std::string checkGroups(const MatmulShape &shape, int groups) const;
};

/// How many parts of a compute unit issue instructions, on every target.
inline constexpr int simdsPerUnit = 4;

enum class Vendor : uint8_t { AMD, NVIDIA };

struct TargetInfo {
  std::string name;
  Vendor vendor;
  int waveSize;
  int computeUnits;     ///< Of the usual part. It guides schedules, and no result depends on it.
  int sharedBytes;      ///< Of one compute unit.
  int reservedShared;   ///< What each workgroup takes beyond its own buffers.
  int registersPerUnit; ///< 32-bit registers of all the lanes of one compute unit.
  int registersPerLane; ///< The most that one lane can name.
  // What the cost model knows of one compute unit.
  int bytesInFlight;          ///< What its rings should have on the way. More only adds delay.
  double bytesPerCycle;       ///< Its share of the memory's bandwidth.
  double latencyCycles;       ///< Of the memory, under load.
  double productsPerCycle;    ///< 16-bit multiply-adds of the instructions in `matrix`.
  double groupSpeedup;        ///< How many times as fast a group's instructions are.
  double sharedPerCycle;      ///< Bytes.
  double issueCycles;         ///< For which an average instruction holds a SIMD.
  std::vector<int> copyBytes; ///< What a lane can copy straight to shared memory, widest first.
  bool dependentLaunch;       ///< A kernel can start before its predecessor has ended.
  bool queuesLoads;           ///< To await a load is to await all earlier loads and copies.
  bool loadsUnaligned;        ///< A load of whole words from global memory may start at any byte.
  bool swapsLanes;            ///< Two registers can swap halves or quarters of a wave.
  bool widensWithScale;       ///< One instruction widens two fp8 or fp4 values, and scales them.
  bool roundsToBf16;          ///< One instruction rounds f32 to bf16.
  ElementType nativeFp8;
  ElementType widenedFp8; ///< The 16-bit type that fp8 widens to most cheaply.
  /// How far apart two fp4 values lie that widen most cheaply into one register.
  int fp4PairDistance;
  /// Whether fp4 is best widened after a transposing read.
  bool transposesFp4;
  std::vector<MatrixInstruction> matrix; ///< Deepest first for each type.
  std::vector<TransposingRead> transposingReads;
  std::vector<BankPhase> phases;

  Threads threads(int waves) const { return {log2Of(waveSize), log2Of(waves)}; }
  const MatrixInstruction *findMatrix(std::string_view instruction) const;
  /// The deepest instruction on `operands` that sums over at most `depth` terms.
  const MatrixInstruction *findMatrix(ElementType operands, int depth, bool isScaled = false) const;
  /// The instruction on `operands` that a group of waves issues together.
  const MatrixInstruction *findGroupMatrix(ElementType operands) const;
};

const std::vector<TargetInfo> &allTargets();
const TargetInfo *findTarget(std::string_view name);

TargetInfo describeGfx950();
TargetInfo describeGfx942();
TargetInfo describeSm90a();

} // namespace mla

#endif // MLA_TARGET_TARGETINFO_H
