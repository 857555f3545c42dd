//===- SimApi.h - The simulator's extensions to the HIP API -----*- C -*-===//
//
// libmlac_sim.so stands in for libamdhip64. It exports, with HIP's signatures and numbers:
//
//   hipInit hipRuntimeGetVersion hipGetErrorName hipGetErrorString hipGetLastError
//   hipGetDeviceCount hipGetDevice hipSetDevice hipDeviceGetAttribute hipDeviceGetName
//   hipGetDevicePropertiesR0600 hipDeviceSynchronize
//   hipMalloc hipFree hipMemcpy hipMemcpyAsync hipMemset hipMemsetAsync
//   hipHostRegister hipHostUnregister
//   hipModuleLoad hipModuleLoadData hipModuleUnload hipModuleGetFunction hipModuleLaunchKernel
//   hipStreamCreate hipStreamCreateWithFlags hipStreamDestroy hipStreamSynchronize
//   hipEventCreate hipEventRecord hipEventSynchronize hipEventElapsedTime hipEventDestroy
//   hipStreamBeginCapture hipStreamEndCapture hipStreamIsCapturing
//   hipThreadExchangeStreamCaptureMode
//   hipGraphInstantiate hipGraphLaunch hipGraphDestroy hipGraphExecDestroy
//
// Device pointers are host pointers. Work runs before the call that enqueues it returns, so a
// hazard fails the launch itself, with hipErrorLaunchFailure; mlacSimLastError() then names the
// instruction, its address and the wave. Every call may be made from any thread.
//
// MLAC_SIM_DEVICES lists the devices, as `arch[:computeUnits]` with commas between. The default is
// `gfx950,gfx942`.
//
//===----------------------------------------------------------------------===//

#ifndef MLA_SIM_SIMAPI_H
#define MLA_SIM_SIMAPI_H

#include <stdint.h>

#define MLAC_SIM_API __attribute__((visibility("default")))

#ifdef __cplusplus
extern "C" {
#endif

/// Sets an option for later launches. Returns 0, or 1 (hipErrorInvalidValue) for an unknown name
/// or a value out of range.
///
/// Each starts from the variable MLAC_SIM_<NAME>, or else from the default.
///
///   name              default  meaning
///   checks            1        0 skips the hazard checks; bounds are always checked
///   seed              0        chooses the order of waves and workgroups
///   threads           0        host threads for a launch; 0 is one for each core
///   keep_going        0        1 lists hazards in the report and lets the launch succeed
///   timing            1        0 leaves the modelled time out of the report
///   lockstep          0        1 runs a workgroup's waves in step, not in a random order
///   dirty_llc         0        1 models each launch after a cache flush by writing
///   max_instructions  2^27     a wave that runs more is taken to loop for ever
MLAC_SIM_API int mlacSimSetOption(const char *name, int64_t value);

/// The full text of the calling thread's last error, or "". Valid until that thread's next call.
MLAC_SIM_API const char *mlacSimLastError(void);

/// The counts of all launches since mlacSimResetReport(), as a JSON object with at least
/// `launches`, `global_read_bytes`, `global_write_bytes`, `instructions`, `mfma_instructions`,
/// `lds_conflict_cycles`, `lds_cycles` and `hazards`. Valid until the calling thread asks again.
MLAC_SIM_API const char *mlacSimReport(void);

/// Zeroes the counts. The timing model forgets what the last launch left in the caches.
MLAC_SIM_API void mlacSimResetReport(void);

/// How many objects of a kind are live: "allocations", "registrations", "modules", "streams",
/// "events" or "graphs" (instantiated ones included). Returns -1 for any other kind.
MLAC_SIM_API int64_t mlacSimLiveCount(const char *kind);

/// Makes the `nth` call from now (1 is the next) of the HIP function `function` return `error`
/// and do nothing, once. A null `function` withdraws every fault. Returns 0, or 1 on bad input.
MLAC_SIM_API int mlacSimInjectFault(const char *function, int64_t nth, int error);

#ifdef __cplusplus
}
#endif

#endif // MLA_SIM_SIMAPI_H
