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
  target.bytesInFlight = 72 << 10;
  target.bytesPerCycle = 13;      // 3.2 TB/s at 1.85 GHz.
  target.latencyCycles = 2400;    // Fitted.
  target.productsPerCycle = 1280; // What mma.sync reaches.
  target.groupSpeedup = 1.6;      // wgmma reaches the peak of 2,048.
  target.sharedPerCycle = 128;
  target.issueCycles = 1.5;
  target.copyBytes = {16, 8, 4};
  target.dependentLaunch = target.roundsToBf16 = true;
  target.nativeFp8 = ElementType::FP8;
  target.widenedFp8 = ElementType::F16;
  target.fp4PairDistance = 4;
  target.transposesFp4 = true;

  MatrixAtom atom{{16, 8, 16},
                  {"k0 m3 k3", "k1 k2 m0 m1 m2"},
                  {"k0 k3", "k1 k2 n0 n1 n2"},
                  {"n0 m3", "n1 n2 m0 m1 m2"}};
  target.matrix = {{"mma.m16n8k16.bf16", ElementType::BF16, atom},
                   {"mma.m16n8k16.f16", ElementType::F16, atom},
                   {"wgmma.m64k16.bf16", ElementType::BF16, atom, false, 4},
                   {"wgmma.m64k16.f16", ElementType::F16, atom, false, 4}};
  target.transposingReads = {{"ldmatrix.x4.trans", 16, 16, {2, 3, 4}, {~0, 0, 1, ~1, ~2}}};
  for (bool isWrite : {false, true})
    for (int bytes : {4, 8, 16})
      target.phases.push_back({bytes, isWrite, 128, powers(1, 128 / bytes)});
  return target;
}

} // namespace mla
