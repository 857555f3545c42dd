// What the shared passes may know of a chip. They ask for a capability, never for a name.

#ifndef MLA_TARGET_TARGETINFO_H
#define MLA_TARGET_TARGETINFO_H

#include "mla/Bundle/KernelSpec.h"
#include "mla/Layout/Matmul.h"
#include "mla/Layout/SharedLayout.h"

namespace mla {

struct MatrixInstruction {
  std::string name;
  /// c is f32. With an fp4 b, each lane gives the E8M0 scale of the 32 values that it holds.
  ElementType a, b;
  MatrixAtom atom;
  /// Whether a warpgroup issues it, asynchronously. Its waves then `split` m or n, and their
  /// operand may be in registers. It reads the other from shared memory, and repeats the atom along
  /// it.
  bool isForGroups = false;
  Dim split = DimM;

  bool isScaled() const { return b == ElementType::FP4; }
  /// Why a warpgroup cannot issue it under `tiling`; empty if it can.
  std::string checkGroup(const Tiling &tiling) const;
};

/// How many parts of a compute unit issue instructions, on every target.
inline constexpr int simdsPerUnit = 4;

/// What the cost model knows of one compute unit.
struct Speeds {
  int bytesInFlight;       ///< What its pipes should have on the way. More only adds delay.
  double bytesPerCycle;    ///< Its share of the memory's bandwidth.
  double latencyCycles;    ///< Of the memory, under load.
  double productsPerCycle; ///< 16-bit multiply-adds of a wave's own instructions.
  double groupSpeedup;     ///< How many times as fast a warpgroup's instructions are.
  double sharedPerCycle;   ///< Bytes.
  double issueCycles;      ///< For which an average instruction holds a SIMD.
  double barrierCycles;    ///< What a tile loses where all waves meet.
  double rowCycles;        ///< To write a row's result or partial, and to merge it.
};

enum class Vendor : uint8_t { AMD, NVIDIA };

struct TargetInfo {
  std::string name;
  Vendor vendor;
  int waveSize;
  int computeUnits; ///< Of the usual part. It guides schedules, and no result depends on it.
  int dies = 1;     ///< Each has an L2, so fences between them are dear. They take turns at a grid.
  int sharedBytes;  ///< Of one compute unit.
  int reservedShared;   ///< What each workgroup takes beyond its own buffers.
  int registersPerUnit; ///< 32-bit registers of all the lanes of one compute unit.
  int registersPerLane; ///< The most that one lane can name.
  int groupWaves = 1;   ///< Of a warpgroup.
  Speeds speeds;
  std::vector<int> copyBytes; ///< What a lane can copy straight to shared memory, widest first.
  bool dependentLaunch;       ///< A kernel can start before its predecessor has ended.
  bool hasMbarriers;          ///< And barriers for one role, and registers to hand between roles.
  bool hasTma;                ///< A copy engine that follows tensor maps.
  bool queuesLoads;           ///< To await a load is to await all earlier loads and copies.
  bool loadsUnaligned;        ///< A load of whole words from global memory may start at any byte.
  bool swapsLanes;            ///< Two registers can swap halves or quarters of a wave.
  bool widensWithScale;       ///< One instruction widens two fp8 or fp4 values, and scales them.
  bool roundsToBf16;          ///< One instruction rounds f32 to bf16.
  ElementType nativeFp8, nativeE5m2;
  ElementType widenedFp8; ///< The 16-bit type that fp8 widens to most cheaply.
  /// fp8 widens to bf16 most cheaply if it is also multiplied by 2 to this power.
  int fp8ToBf16Exponent;
  /// How far apart two fp4 values lie that widen most cheaply into one register.
  int fp4PairDistance;
  /// Whether fp4 is best widened after a transposing read.
  bool transposesFp4;
  std::vector<MatrixInstruction> matrix; ///< Deepest first for each type.
  std::vector<TransposingRead> transposingReads, transposingWrites;
  std::vector<BankPhase> phases;

  /// What each of so many workgroups on one compute unit can have.
  int sharedBytesFor(int perUnit) const {
    return sharedBytes / std::max(perUnit, 1) - reservedShared;
  }
  Threads threads(int waves) const { return {log2Of(waveSize), log2Of(waves)}; }
  const MatrixInstruction *findMatrix(std::string_view instruction) const;
  /// The deepest instruction on these types that sums over at most `depth` terms.
  const MatrixInstruction *findMatrix(ElementType a, ElementType b, int depth) const;
  const MatrixInstruction *findMatrix(ElementType both, int depth) const {
    return findMatrix(both, both, depth);
  }
  const MatrixInstruction *findGroupMatrix(ElementType operands, Dim split) const;
};

const std::vector<TargetInfo> &allTargets();
const TargetInfo *findTarget(std::string_view name);

TargetInfo describeGfx950();
TargetInfo describeGfx942();
TargetInfo describeSm90a();

} // namespace mla

#endif // MLA_TARGET_TARGETINFO_H
