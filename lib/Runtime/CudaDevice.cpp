// NVIDIA GPUs, through the driver API and the primary context, which CUDA's runtime API shares.

#include "Backends.h"
#include "CudaApi.h"
#include "Environment.h"

#include <array>

namespace mla {
namespace {

struct Api {
  explicit Api(const SharedLibrary &library) {
#define BIND(name, ...) library.bind(#name, name);
    MLA_CUDA_FUNCTIONS(BIND)
  }

  std::string nameOf(int error) const {
    const char *name = nullptr;
    return cuGetErrorName(error, &name) == 0 && name ? name : concat("error ", error);
  }

  void check(int error, const char *call) const {
    if (error != 0)
      fail(error == cuda::errorOutOfMemory ? MLAC_OUT_OF_MEMORY : MLAC_DRIVER_ERROR, call,
           " failed with ", nameOf(error));
  }

#define DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  MLA_CUDA_FUNCTIONS(DECLARE)
};

#define CALL(name, ...) api.check(api.name(__VA_ARGS__), #name)

class CudaDevice final : public Device {
public:
  CudaDevice(const Api &functions, int ordinal) : api(functions) {
    facts.backend = MLAC_BACKEND_CUDA;
    facts.ordinal = ordinal;
    CALL(cuDeviceGet, &device, ordinal);
    facts.computeUnits = attribute(cuda::attributeMultiprocessorCount);
    facts.cacheBytes = attribute(cuda::attributeL2CacheSize);
    facts.target = concat("sm_", attribute(cuda::attributeCapabilityMajor),
                          attribute(cuda::attributeCapabilityMinor));
    std::array<char, 256> name{};
    CALL(cuDeviceGetName, name.data(), name.size() - 1, device);
    facts.name = name.data();
    if (facts.target == "sm_90")
      facts.target += 'a';
    CALL(cuDevicePrimaryCtxRetain, &context, device);
  }
  ~CudaDevice() override { api.cuDevicePrimaryCtxRelease_v2(device); }

  void whileCurrent(const std::function<void()> &body) override {
    Current current(*this);
    body();
  }

  void *allocateRaw(size_t size) override {
    Current current(*this);
    RelaxedCapture relaxed = outsideCaptures();
    void *pointer = nullptr;
    CALL(cuMemAlloc_v2, &pointer, size);
    return pointer;
  }

  void release(void *pointer) override {
    Current current(*this);
    RelaxedCapture relaxed = outsideCaptures();
    CALL(cuMemFree_v2, pointer);
  }

  // Only a copy to the host is sure to have finished when the driver returns.
  void copy(void *to, const void *from, size_t size, Direction direction) override {
    Current current(*this);
    RelaxedCapture relaxed = outsideCaptures();
    if (direction == Direction::ToDevice)
      CALL(cuMemcpyHtoD_v2, to, from, size);
    else if (direction == Direction::ToHost)
      CALL(cuMemcpyDtoH_v2, to, from, size);
    else
      CALL(cuMemcpyDtoD_v2, to, from, size);
    CALL(cuStreamSynchronize, nullptr);
  }

  void fill(void *to, uint8_t byte, size_t size) override {
    Current current(*this);
    RelaxedCapture relaxed = outsideCaptures();
    CALL(cuMemsetD8_v2, to, byte, size);
    CALL(cuStreamSynchronize, nullptr);
  }

  void clear(void *to, size_t size, void *stream) override {
    Current current(*this);
    CALL(cuMemsetD8Async, to, 0, size, stream);
  }

  bool isForeign(const void *pointer) override {
    Current current(*this);
    int owner = -1;
    return api.cuPointerGetAttribute(&owner, cuda::pointerAttributeDeviceOrdinal, pointer) != 0 ||
           owner != facts.ordinal;
  }

  Handle load(const Kernel &kernel) override {
    Current current(*this);
    RelaxedCapture relaxed = outsideCaptures();
    void *loaded = nullptr;
    // The driver may load lazily, and so read the image later.
    auto image = std::make_shared<std::string>(kernel.object.empty() ? kernel.ptx : kernel.object);
    int error = api.cuModuleLoadData(&loaded, image->c_str());
    // A driver that is too old for the cubin may still compile the PTX.
    if (error != 0 && !kernel.object.empty() && !kernel.ptx.empty()) {
      *image = kernel.ptx;
      error = api.cuModuleLoadData(&loaded, image->c_str());
    }
    api.check(error, "cuModuleLoadData");
    return ownInContext(loaded, api.cuModuleUnload, image);
  }

  void *function(void *module, const LaunchManifest &manifest) override {
    Current current(*this);
    RelaxedCapture relaxed = outsideCaptures();
    void *function = nullptr;
    CALL(cuModuleGetFunction, &function, module, manifest.symbol.c_str());
    if (int bytes = manifest.dynamicSharedBytes)
      CALL(cuFuncSetAttribute, function, cuda::functionMaxDynamicSharedBytes, bytes);
    return function;
  }

  void launch(void *function, const LaunchManifest &manifest, Grid grid, void **params,
              void *stream) override {
    Current current(*this);
    unsigned x = grid.x, y = grid.y, threads = manifest.threads;
    unsigned sharedBytes = manifest.dynamicSharedBytes;
    if (!manifest.dependentLaunch)
      return CALL(cuLaunchKernel, function, x, y, 1, threads, 1, 1, sharedBytes, stream, params,
                  nullptr);
    cuda::LaunchAttribute overlap{cuda::launchProgrammaticSerialization, 1, {}};
    cuda::LaunchConfig config{{x, y, 1}, {threads, 1, 1}, sharedBytes, stream, &overlap, 1};
    CALL(cuLaunchKernelEx, &config, function, params, nullptr);
  }

  void encode(EncodedMap &encoded, const TensorMap &map, void *base, int64_t pages,
              int64_t pageStride, int64_t rowStride) override {
    constexpr uint64_t rows = TensorMap::rowAxis, shifts = 1 << 16;
    Current current(*this);
    uint64_t row = rowStride;
    // The fourth axis takes back what a box skips of the second, since addresses wrap at 2^64.
    uint64_t sizes[] = {uint64_t(map.width), rows, shifts, rows + 1,
                        uint64_t(std::max<int64_t>(pages, 1))};
    uint64_t strides[] = {row, row, -(rows * row) / rows, uint64_t(pageStride)};
    unsigned box[] = {unsigned(map.boxBytes), unsigned(map.boxRows), 1, 1, 1},
             steps[] = {1, 1, 1, 1, 1};
    // Modes 0 to 3 swizzle rows of 16 to 128 bytes.
    int swizzle = std::countr_zero(unsigned(map.boxBytes) / 16);
    CALL(cuTensorMapEncodeTiled, &encoded, cuda::tensorMapBytes, std::size(sizes),
         static_cast<char *>(base) + map.offset, sizes, strides, box, steps,
         /*interleave=*/0, swizzle, cuda::tensorMapPromote256, /*fill=*/0);
  }

  Handle createStream() override {
    Current current(*this);
    void *stream = nullptr;
    CALL(cuStreamCreate, &stream, cuda::streamNonBlocking);
    return ownInContext(stream, api.cuStreamDestroy_v2);
  }

  void synchronize(void *stream) override {
    Current current(*this);
    RelaxedCapture relaxed = outsideCaptures();
    CALL(cuStreamSynchronize, stream);
  }

  bool isCapturing(void *stream) override {
    Current current(*this);
    int status = 0;
    CALL(cuStreamIsCapturing, stream, &status);
    return status != 0;
  }

  Handle capture(void *stream, const std::function<void()> &enqueue) override {
    Current current(*this);
    void *recorded = nullptr, *executable = nullptr;
    CALL(cuStreamBeginCapture_v2, stream, cuda::captureModeThreadLocal);
    try {
      enqueue();
    } catch (...) {
      if (api.cuStreamEndCapture(stream, &recorded) == 0)
        api.cuGraphDestroy(recorded);
      throw;
    }
    CALL(cuStreamEndCapture, stream, &recorded);
    Handle graph = ownInContext(recorded, api.cuGraphDestroy);
    CALL(cuGraphInstantiateWithFlags, &executable, recorded, 0);
    return ownInContext(executable, api.cuGraphExecDestroy);
  }

  void replay(void *graph, void *stream) override {
    Current current(*this);
    CALL(cuGraphLaunch, graph, stream);
  }

  Handle createEvent() override {
    Current current(*this);
    void *event = nullptr;
    CALL(cuEventCreate, &event, 0);
    return ownInContext(event, api.cuEventDestroy_v2);
  }

  void record(void *event, void *stream) override {
    Current current(*this);
    CALL(cuEventRecord, event, stream);
  }

  double microsecondsBetween(void *start, void *end) override {
    Current current(*this);
    float milliseconds = 0;
    CALL(cuEventSynchronize, end);
    CALL(cuEventElapsedTime, &milliseconds, start, end);
    return milliseconds * 1e3;
  }

  size_t freeBytes() override {
    Current current(*this);
    size_t free = 0, total = 0;
    CALL(cuMemGetInfo_v2, &free, &total);
    return free;
  }

private:
  /// Makes the device's context the thread's current one, and then puts the caller's back.
  class Current {
  public:
    explicit Current(const CudaDevice &device) : api(device.api) {
      void *previous = nullptr;
      CALL(cuCtxGetCurrent, &previous);
      pushed = previous != device.context;
      if (pushed)
        CALL(cuCtxPushCurrent_v2, device.context);
    }
    Current(const Current &) = delete;
    ~Current() {
      void *popped = nullptr;
      if (pushed)
        api.cuCtxPopCurrent_v2(&popped);
    }

  private:
    const Api &api;
    bool pushed;
  };

  RelaxedCapture outsideCaptures() const {
    return {api.cuThreadExchangeStreamCaptureMode, cuda::captureModeRelaxed};
  }

  int attribute(int number) const {
    int value = 0;
    CALL(cuDeviceGetAttribute, &value, number, device);
    return value;
  }

  Handle ownInContext(void *object, int (*destroy)(void *), Handle kept = nullptr) {
    return own(object, [this, destroy, kept = std::move(kept)](void *each) {
      Current current(*this);
      RelaxedCapture relaxed = outsideCaptures();
      destroy(each);
    });
  }

  const Api api;
  int device = 0;
  void *context = nullptr;
};

} // namespace

std::shared_ptr<Device> openCudaDevice(int ordinal) {
  std::string given = environment("MLAC_CUDA_LIBRARY");
  Api api(SharedLibrary({given.empty() ? "libcuda.so.1" : given}, MLAC_NO_DEVICE, "no NVIDIA GPU"));
  int count = 0, error = api.cuInit(0);
  if (error == 0)
    error = api.cuDeviceGetCount(&count);
  if (error != 0 || count == 0)
    fail(MLAC_NO_DEVICE, "no NVIDIA GPU: CUDA finds none (", api.nameOf(error), ")");
  if (ordinal >= count)
    fail(MLAC_NO_DEVICE, "device is ", ordinal, ", but CUDA's devices are 0 to ", count - 1);
  return std::make_shared<CudaDevice>(api, ordinal);
}

} // namespace mla
