// The part of CUDA's driver API that the runtime calls, declared here so that building needs no
// toolkit. A test holds each line against cuda.h. Handles and device addresses are void pointers,
// enumerations are ints, and the names are the symbols that cuda.h's macros stand for.

#ifndef MLA_LIB_RUNTIME_CUDAAPI_H
#define MLA_LIB_RUNTIME_CUDAAPI_H

#include <cstddef>
#include <cstdint>

// Each function returns a CUresult.
#define MLA_CUDA_FUNCTIONS(X)                                                                      \
  X(cuInit, unsigned)                                                                              \
  X(cuGetErrorName, int, const char **)                                                            \
  X(cuDeviceGetCount, int *)                                                                       \
  X(cuDeviceGet, int *, int)                                                                       \
  X(cuDeviceGetAttribute, int *, int, int)                                                         \
  X(cuDeviceGetName, char *, int, int)                                                             \
  X(cuDevicePrimaryCtxRetain, void **, int)                                                        \
  X(cuDevicePrimaryCtxRelease_v2, int)                                                             \
  X(cuCtxGetCurrent, void **)                                                                      \
  X(cuCtxPushCurrent_v2, void *)                                                                   \
  X(cuCtxPopCurrent_v2, void **)                                                                   \
  X(cuMemAlloc_v2, void **, size_t)                                                                \
  X(cuMemFree_v2, void *)                                                                          \
  X(cuMemGetInfo_v2, size_t *, size_t *)                                                           \
  X(cuMemcpyHtoD_v2, void *, const void *, size_t)                                                 \
  X(cuMemcpyDtoH_v2, void *, const void *, size_t)                                                 \
  X(cuMemcpyDtoD_v2, void *, const void *, size_t)                                                 \
  X(cuMemsetD8_v2, void *, unsigned char, size_t)                                                  \
  X(cuMemsetD8Async, void *, unsigned char, size_t, void *)                                        \
  X(cuPointerGetAttribute, void *, int, const void *)                                              \
  X(cuModuleLoadData, void **, const void *)                                                       \
  X(cuModuleUnload, void *)                                                                        \
  X(cuModuleGetFunction, void **, void *, const char *)                                            \
  X(cuFuncSetAttribute, void *, int, int)                                                          \
  X(cuLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
    void *, void **, void **)                                                                      \
  X(cuLaunchKernelEx, const ::mla::cuda::LaunchConfig *, void *, void **, void **)                 \
  X(cuTensorMapEncodeTiled, void *, int, unsigned, void *, const uint64_t *, const uint64_t *,     \
    const unsigned *, const unsigned *, int, int, int, int)                                        \
  X(cuStreamCreate, void **, unsigned)                                                             \
  X(cuStreamDestroy_v2, void *)                                                                    \
  X(cuStreamSynchronize, void *)                                                                   \
  X(cuStreamIsCapturing, void *, int *)                                                            \
  X(cuStreamBeginCapture_v2, void *, int)                                                          \
  X(cuStreamEndCapture, void *, void **)                                                           \
  X(cuThreadExchangeStreamCaptureMode, int *)                                                      \
  X(cuGraphInstantiateWithFlags, void **, void *, unsigned long long)                              \
  X(cuGraphLaunch, void *, void *)                                                                 \
  X(cuGraphDestroy, void *)                                                                        \
  X(cuGraphExecDestroy, void *)                                                                    \
  X(cuEventCreate, void **, unsigned)                                                              \
  X(cuEventRecord, void *, void *)                                                                 \
  X(cuEventSynchronize, void *)                                                                    \
  X(cuEventElapsedTime, float *, void *, void *)                                                   \
  X(cuEventDestroy_v2, void *)

namespace mla::cuda {

inline constexpr int errorOutOfMemory = 2;
inline constexpr int attributeMultiprocessorCount = 16;
inline constexpr int attributeL2CacheSize = 38;
inline constexpr int attributeCapabilityMajor = 75;
inline constexpr int attributeCapabilityMinor = 76;
inline constexpr int pointerAttributeDeviceOrdinal = 9;
inline constexpr int functionMaxDynamicSharedBytes = 8;
inline constexpr int launchProgrammaticSerialization = 6;
inline constexpr unsigned streamNonBlocking = 1;
inline constexpr int captureModeThreadLocal = 1;
inline constexpr int captureModeRelaxed = 2;
inline constexpr int tensorMapBytes = 0;
inline constexpr int tensorMapPromote256 = 3;

/// CUlaunchAttribute, for the attributes whose value is one int.
struct LaunchAttribute {
  int id;
  alignas(8) int value;
  char rest[60];
};

struct LaunchConfig {
  unsigned grid[3];
  unsigned block[3];
  unsigned sharedBytes;
  void *stream;
  LaunchAttribute *attributes;
  unsigned attributeCount;
};

} // namespace mla::cuda

#endif // MLA_LIB_RUNTIME_CUDAAPI_H
