// Hopper. Layouts are from the PTX ISA's sections on mma.m16n8k16, wgmma and ldmatrix.

#include "mla/Target/TargetInfo.h"

namespace mla {

TargetInfo describeSm90a() {
  TargetInfo target{};
  target.name = "sm_90a";
  target.vendor = Vendor::NVIDIA;
  target.waveSize = 32;
  target.computeUnits = 132;
  target.sharedBytes = 228 << 10;
  target.reservedShared = 1 << 10;
  target.registersPerUnit = 64 << 10;
  target.registersPerLane = 255;
  target.speeds.bytesInFlight = 36 << 10; // With more, the units finish further apart.
  target.speeds.bytesPerCycle = 13;       // 3.2 TB/s at 1.85 GHz.
  target.speeds.latencyCycles = 2000;     // Fitted.
  target.speeds.productsPerCycle = 1280;  // What mma.sync reaches.
  target.speeds.groupSpeedup = 1.6;       // wgmma reaches the peak of 2,048.
  target.speeds.sharedPerCycle = 128;
  target.speeds.issueCycles = 1.5;
  target.speeds.barrierCycles = 600; // Fitted, as is the next.
  target.speeds.rowCycles = 300;
  target.groupWaves = 4;
  target.hasMbarriers = target.hasTma = true;
  target.copyBytes = {16, 8, 4};
  target.dependentLaunch = target.roundsToBf16 = true;
  target.nativeFp8 = ElementType::FP8;
  target.nativeE5m2 = ElementType::E5M2;
  target.widenedFp8 = ElementType::F16;
  target.fp8ToBf16Exponent = -120;
  target.fp4PairDistance = 4;
  target.transposesFp4 = true;

  MatrixAtom atom{{16, 8, 16},
                  {"k0 m3 k3", "k1 k2 m0 m1 m2"},
                  {"k0 k3", "k1 k2 n0 n1 n2"},
                  {"n0 m3", "n1 n2 m0 m1 m2"}};
  MatrixAtom onBytes{
      {16, 8, 32}, {"k0 k1 m3 k4", "k2 k3 m0 m1 m2"}, {"k0 k1 k4", "k2 k3 n0 n1 n2"}, atom.c};
  using enum ElementType;
  target.matrix = {{"mma.m16n8k16.bf16", BF16, BF16, atom},
                   {"mma.m16n8k16.f16", F16, F16, atom},
                   {"wgmma.k16.bf16", BF16, BF16, atom, true, DimM},
                   {"wgmma.k16.f16", F16, F16, atom, true, DimM},
                   {"wgmma.k16.bf16:swapped", BF16, BF16, atom.swapped(), true, DimN},
                   {"wgmma.k16.f16:swapped", F16, F16, atom.swapped(), true, DimN},
                   {"wgmma.k32.e4m3:swapped", FP8, FP8, onBytes.swapped(), true, DimN}};
  // Without .trans, ldmatrix and stmatrix still deal each row's four words to four lanes.
  target.transposingReads =
      target.transposingWrites = {{"x4.trans", 16, 16, {2, 3, 4}, {~0, 0, 1, ~1, ~2}},
                                  {"x4", 32, 16, {0, 1}, {2, 3, 4, ~0, ~1}}};
  for (bool isWrite : {false, true})
    for (int bytes : {4, 8, 16})
      target.phases.push_back({bytes, isWrite, 128, powers(1, 128 / bytes)});
  return target;
}

} // namespace mla
