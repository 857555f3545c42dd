// The part of HIP that the runtime calls, declared here so that building needs no ROCm. A test
// holds each line against HIP's own header. Handles are void pointers, and enumerations are ints.

#ifndef MLA_LIB_RUNTIME_HIPAPI_H
#define MLA_LIB_RUNTIME_HIPAPI_H

#include <cstddef>

// Each function returns a hipError_t.
#define MLA_HIP_FUNCTIONS(X)                                                                       \
  X(hipInit, unsigned)                                                                             \
  X(hipGetLastError)                                                                               \
  X(hipGetDeviceCount, int *)                                                                      \
  X(hipGetDevice, int *)                                                                           \
  X(hipSetDevice, int)                                                                             \
  X(hipDeviceGetAttribute, int *, int, int)                                                        \
  X(hipDeviceGetName, char *, int, int)                                                            \
  X(hipMalloc, void **, size_t)                                                                    \
  X(hipFree, void *)                                                                               \
  X(hipMemcpyAsync, void *, const void *, size_t, int, void *)                                     \
  X(hipMemsetAsync, void *, int, size_t, void *)                                                   \
  X(hipModuleLoad, void **, const char *)                                                          \
  X(hipModuleLoadData, void **, const void *)                                                      \
  X(hipModuleUnload, void *)                                                                       \
  X(hipModuleGetFunction, void **, void *, const char *)                                           \
  X(hipModuleLaunchKernel, void *, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,     \
    unsigned, void *, void **, void **)                                                            \
  X(hipStreamCreateWithFlags, void **, unsigned)                                                   \
  X(hipStreamDestroy, void *)                                                                      \
  X(hipStreamSynchronize, void *)                                                                  \
  X(hipStreamIsCapturing, void *, int *)                                                           \
  X(hipStreamBeginCapture, void *, int)                                                            \
  X(hipStreamEndCapture, void *, void **)                                                          \
  X(hipGraphInstantiate, void **, void *, void **, char *, size_t)                                 \
  X(hipGraphLaunch, void *, void *)                                                                \
  X(hipGraphDestroy, void *)                                                                       \
  X(hipGraphExecDestroy, void *)                                                                   \
  X(hipEventCreate, void **)                                                                       \
  X(hipEventRecord, void *, void *)                                                                \
  X(hipEventSynchronize, void *)                                                                   \
  X(hipEventElapsedTime, float *, void *, void *)                                                  \
  X(hipEventDestroy, void *)

// The runtime does without these where a library lacks them.
#define MLA_HIP_OPTIONAL_FUNCTIONS(X)                                                              \
  X(hipPointerGetAttribute, void *, int, void *)                                                   \
  X(hipThreadExchangeStreamCaptureMode, int *)                                                     \
  X(hipRuntimeGetVersion, int *)                                                                   \
  X(hipMemGetInfo, size_t *, size_t *)

namespace mla::hip {

inline constexpr int errorOutOfMemory = 2;
inline constexpr int attributeMultiprocessorCount = 63;
inline constexpr int pointerAttributeDeviceOrdinal = 9;
inline constexpr int memcpyHostToDevice = 1;
inline constexpr int memcpyDeviceToHost = 2;
inline constexpr int memcpyDeviceToDevice = 3;
inline constexpr unsigned streamNonBlocking = 1;
inline constexpr int captureModeThreadLocal = 1;
inline constexpr int captureModeRelaxed = 2;

/// Where hipDeviceProp_t has the chip's name. HIP 6 changed the layout, and gave the function that
/// fills it a new symbol.
struct PropertiesLayout {
  const char *symbol;
  size_t size;
  size_t archNameOffset;
};
inline constexpr PropertiesLayout propertiesSinceHip6{"hipGetDevicePropertiesR0600", 1472, 1160};
inline constexpr PropertiesLayout propertiesOfHip5{"hipGetDeviceProperties", 792, 396};

} // namespace mla::hip

#endif // MLA_LIB_RUNTIME_HIPAPI_H
