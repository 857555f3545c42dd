// CDNA3 and CDNA4. Matrix layouts are from section 7.1 of AMD's CDNA4 ISA manual, transposed reads
// from section 11.4, and the phases of LDS accesses from Composable Kernel's notes on conflicts.
// Rates are the peaks in AMD's white papers on the two architectures.

#include "mla/Target/TargetInfo.h"

namespace mla {
namespace {

using enum ElementType;

/// The 16 x 16 MFMA, with our `a` as its B operand and our `b` as its A. That puts a row of the
/// result on one lane and neighbouring columns in its registers, as the next product wants them.
MatrixAtom mfma(int depth) {
  const char *registers = depth == 16 ? "k0 k1" : depth == 32 ? "k0 k1 k2" : "k0 k1 k2 k3 k6";
  std::string groups = depth == 16 ? "k2 k3" : depth == 32 ? "k3 k4" : "k4 k5";
  return {{16, 16, depth},
          {registers, "m0 m1 m2 m3 " + groups},
          {registers, "n0 n1 n2 n3 " + groups},
          {"n0 n1", "m0 m1 m2 m3 n2 n3"}};
}

TargetInfo describeCdna() {
  TargetInfo target{};
  target.vendor = Vendor::AMD;
  target.waveSize = 64;
  target.dies = 8;
  target.registersPerUnit = 4 * 512 * 64;
  target.registersPerLane = 512;
  target.speeds.issueCycles = 4; // A SIMD has 16 lanes.
  target.speeds.bytesInFlight = 100 << 10;
  target.speeds.latencyCycles = 4800; // Never measured, so this allows for twice an H100's.
  target.speeds.barrierCycles = 600;
  target.speeds.rowCycles = 300;
  target.queuesLoads = true;
  target.loadsUnaligned = true; // HSA asks for it, and LLVM relies on that.
  target.widenedFp8 = ElementType::BF16;
  target.fp4PairDistance = 1;
  target.matrix = {{"mfma.f32.16x16x16bf16.1k", BF16, BF16, mfma(16)},
                   {"mfma.f32.16x16x16f16", F16, F16, mfma(16)}};
  target.phases = {
      {4, true, 128, powers(1, 32)}, {8, true, 128, powers(1, 16)}, {16, true, 128, powers(1, 8)}};
  return target;
}

} // namespace

TargetInfo describeGfx942() {
  TargetInfo target = describeCdna();
  target.name = "gfx942";
  target.computeUnits = 304;
  target.sharedBytes = 64 << 10;
  target.speeds.bytesPerCycle = 8.3; // 5.3 TB/s at 2.1 GHz.
  target.speeds.productsPerCycle = 1024;
  target.speeds.sharedPerCycle = 128;
  target.copyBytes = {4};
  target.nativeFp8 = FP8Fnuz;
  target.nativeE5m2 = E5M2Fnuz;
  target.matrix.push_back({"mfma.f32.16x16x32.fp8.fp8", FP8Fnuz, FP8Fnuz, mfma(32)});
  target.matrix.push_back({"mfma.f32.16x16x32.fp8.bf8", E5M2Fnuz, FP8Fnuz, mfma(32)});
  target.phases.insert(target.phases.end(), {{4, false, 128, powers(1, 32)},
                                             {8, false, 128, powers(1, 16)},
                                             {16, false, 128, {1, 2, 20}}});
  return target;
}

TargetInfo describeGfx950() {
  TargetInfo target = describeCdna();
  target.name = "gfx950";
  target.computeUnits = 256;
  target.sharedBytes = 160 << 10;
  target.speeds.bytesPerCycle = 13; // 8 TB/s at 2.4 GHz.
  target.speeds.productsPerCycle = 2048;
  target.speeds.sharedPerCycle = 256;
  target.copyBytes = {16, 4};
  target.swapsLanes = target.widensWithScale = target.roundsToBf16 = true;
  target.nativeFp8 = FP8;
  target.nativeE5m2 = E5M2;
  MatrixAtom onFp4 = mfma(128);
  onFp4.b = {"k0 k1 k2 k3 k4", "n0 n1 n2 n3 k5 k6"};
  target.matrix.insert(target.matrix.begin(),
                       {{"mfma.f32.16x16x32.bf16", BF16, BF16, mfma(32)},
                        {"mfma.f32.16x16x32.f16", F16, F16, mfma(32)},
                        {"mfma.scale.f32.16x16x128.f8f6f4", FP8, FP8, mfma(128)},
                        {"mfma.scale.f32.16x16x128.f8f6f4:bf8", E5M2, FP8, mfma(128)},
                        {"mfma.scale.f32.16x16x128.f8f6f4:fp4", FP8, FP4, onFp4},
                        {"mfma.scale.f32.16x16x128.f8f6f4:bf8.fp4", E5M2, FP4, onFp4},
                        {"mfma.f32.16x16x32.fp8.fp8", FP8, FP8, mfma(32)},
                        {"mfma.f32.16x16x32.fp8.bf8", E5M2, FP8, mfma(32)}});
  // It comes last, so only a product that looks for it gets it. At this depth it has twice the
  // rate.
  target.matrix.push_back({"mfma.scale.f32.32x32x64.f8f6f4",
                           FP8,
                           FP8,
                           {{32, 32, 64},
                            {"k0 k1 k2 k3 k5", "m0 m1 m2 m3 m4 k4"},
                            {"k0 k1 k2 k3 k5", "n0 n1 n2 n3 n4 k4"},
                            {"n0 n1 n3 n4", "m0 m1 m2 m3 m4 n2"}}});
  target.transposingReads = {{"ds.read.tr16.b64", 16, 8, {0, 1}, {2, 3, ~0, ~1, 4, 5}},
                             {"ds.read.tr8.b64", 8, 8, {0, 1, 2}, {3, ~0, ~1, ~2, 4, 5}}};
  target.phases.insert(target.phases.end(), {{4, false, 128, powers(1, 32)},
                                             {8, false, 256, powers(1, 32)},
                                             {16, false, 256, {1, 2, 12, 20}}});
  return target;
}

} // namespace mla
