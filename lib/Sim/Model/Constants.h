//===- Constants.h - What the timing model takes from outside ---*- C++ -*-===//
//
// Each is measured by others on an MI355X, fitted to such measurements, or assumed. None is fitted
// to mlac's kernels, and none may be: change one only for a new source, and cite it here. gfx942
// has its own clock and peak bandwidth (Chip.cpp), and takes all of these over from gfx950.
//
//   [litmus], [l2], [hbm]  jamesbowley/gfx950-gluon-tutorials, under experiments/:
//                          memory_model_litmus, l2_memsys and hbm_bandwidth_xcd
//   [gluon]                ROCm/gfx950-gluon-tutorials: docs/tcp_bound_tile_model.md,
//                          docs/lds_throughput.md and kernels/attention/README.md
//   [plow]                 infervisor/plow: runtime/bench/ctr_convergence.hip, sc1_gate.hip and
//                          dispatch/aql_launch_floor.c, with the results in its notes
//
//===----------------------------------------------------------------------===//

#ifndef MLA_SIM_MODEL_CONSTANTS_H
#define MLA_SIM_MODEL_CONSTANTS_H

#include <cstddef>

namespace mla::sim {

// A compute unit.

/// A wave issues one instruction in this many cycles, and a pass of an MFMA takes as long [gluon].
constexpr double kSlotCycles = 4;
/// An MFMA keeps the vector ALU from issuing for this long [gluon].
constexpr double kMatrixIssueCycles = 8;
/// 50 to 70 in thread traces [gluon].
constexpr double kLdsLatencyCycles = 64;
/// The unit of s_sleep, in the CDNA4 ISA.
constexpr double kSleepCycles = 64;
/// From L1 or L2 [hbm].
constexpr double kComputeUnitBytesPerCycle = 64;
/// Assumed: what a load to LDS takes of the LDS.
constexpr double kLdsLoadBytesPerCycle = 128;
/// Vector memory instructions that may wait for the L1 before a wave stalls [gluon].
constexpr unsigned kVectorQueueEntries = 12;
/// Lines. One compute unit reads 61 GB/s from HBM, however much it asks for [hbm]; times kHbmNs.
constexpr unsigned kMissesInFlight = 180;

// Caches. The sizes are from ROCm's table of GPU specifications.

constexpr size_t kL1Bytes = 32 << 10, kL2Bytes = 4 << 20, kLlcBytes = 256 << 20;
/// Two compute units share twice this.
constexpr size_t kScalarCacheBytes = 8 << 10;
/// Above this an L2 writes back as it goes [l2].
constexpr size_t kMostDirtyBytes = 2 << 20;

// Latencies on an idle chip: the L1's from [litmus], the others from [l2].

constexpr double kL1Ns = 42, kL2Ns = 87, kLlcNs = 225, kHbmNs = 369;
/// Assumed.
constexpr double kScalarCacheNs = 27;
/// Times the square of the load on memory, this is added beyond L2. Fitted to the bandwidth of 32,
/// 64 and 128 compute units [hbm].
constexpr double kLoadedNs = 190;

// Bandwidth.

/// Reads from HBM, as a share of the peak: 6.0 to 6.4 TB/s of 8 [hbm].
constexpr double kReadEfficiency = 6.2 / 8;
/// Relative to that: reads from the LLC at 7.0 to 7.9 TB/s [hbm], and writes at 5.4 [hbm, l2].
constexpr double kLlcSpeed = 7.4 / 6.2, kWriteSpeed = 5.4 / 6.2;
/// nt loads gain 3 to 4% (ROCm/aiter 89aa8d89f5).
constexpr double kStreamingSpeed = 1.035;
/// Between one die and memory, in TB/s [hbm].
constexpr double kDieTerabytes = 1.33;

// Synchronization. These four are fitted together to the ten rendezvous of [plow].

/// How long a buffer_wbl2 sc1 and a buffer_inv sc1 hold their die's L2.
constexpr double kWriteBackNs = 150, kInvalidateNs = 65;
/// How long an atomic holds its line, and how much longer for each wave that polls it.
constexpr double kAtomicNs = 12, kAtomicNsPerPoller = 0.2;

// A launch.

/// Assumed: a die starts one workgroup in this time.
constexpr double kWorkgroupNs = 4;
/// Assumed: the wait for each line of code that is new to a compute unit. No source measures it.
/// [plow] loses about 0.4 us in each of its steps by emptying the instruction cache, which is this
/// much if a step runs 2.5 KiB of code.
constexpr double kColdCodeNs = 20;
/// What those two leave of a dependent dispatch of 256 empty workgroups, 1.46 us [plow].
constexpr double kDispatchNs = 1460 - 32 * kWorkgroupNs - kColdCodeNs;

} // namespace mla::sim

#endif // MLA_SIM_MODEL_CONSTANTS_H
