// The one AMD path. The simulator exports the same calls as libamdhip64, and goes through it too.

#include "Backends.h"
#include "Environment.h"
#include "HipApi.h"

#include <array>
#include <fstream>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

namespace mla {
namespace {

/// MI300X and MI355X have this much Infinity Cache behind their L2s, which HIP does not report.
constexpr int64_t infinityCacheBytes = 256 << 20;

struct Api {
  explicit Api(const SharedLibrary &library) {
#define BIND(name, ...) library.bind(#name, name);
    MLA_HIP_FUNCTIONS(BIND)
    BIND(hipGetErrorName)
#define FIND(name, ...) name = reinterpret_cast<decltype(name)>(library.find(#name));
    MLA_HIP_OPTIONAL_FUNCTIONS(FIND)
    FIND(mlacSimLastError)
    layout = library.find(hip::propertiesSinceHip6.symbol) ? hip::propertiesSinceHip6
                                                           : hip::propertiesOfHip5;
    library.bind(layout.symbol, getProperties);
  }

  void check(int error, const char *call) const {
    if (error == 0)
      return;
    std::string detail = mlacSimLastError ? mlacSimLastError() : "";
    // HIP keeps the error for the next caller of hipGetLastError, who is not to blame for it.
    hipGetLastError();
    fail(error == hip::errorOutOfMemory ? MLAC_OUT_OF_MEMORY : MLAC_DRIVER_ERROR, call,
         " failed with ", hipGetErrorName(error), detail.empty() ? "" : ": ", detail);
  }

  int countDevices() const {
    int count = 0, error = hipInit(0);
    if (error == 0)
      error = hipGetDeviceCount(&count);
    if (error != 0 || count == 0)
      fail(MLAC_NO_DEVICE, "no AMD GPU: HIP finds none (", hipGetErrorName(error), ")");
    return count;
  }

  std::string chipOf(int ordinal) const {
    alignas(8) std::array<char, 2 * hip::propertiesSinceHip6.size> properties{};
    check(getProperties(properties.data(), ordinal), layout.symbol);
    std::string name = &properties[layout.archNameOffset];
    return name.substr(0, name.find(':'));
  }

  /// The amdgpu module has a version of its own only where it is built apart from Linux.
  std::string describeDriver() const {
    int version = 0;
    if (hipRuntimeGetVersion)
      check(hipRuntimeGetVersion(&version), "hipRuntimeGetVersion");
    utsname system{};
    uname(&system);
    std::string module = system.release;
    std::ifstream("/sys/module/amdgpu/version") >> module;
    return concat("HIP ", version, ", amdgpu ", module);
  }

#define DECLARE(name, ...) int (*name)(__VA_ARGS__) = nullptr;
  MLA_HIP_FUNCTIONS(DECLARE)
  MLA_HIP_OPTIONAL_FUNCTIONS(DECLARE)
  const char *(*hipGetErrorName)(int) = nullptr;
  const char *(*mlacSimLastError)() = nullptr;
  int (*getProperties)(void *, int) = nullptr;
  hip::PropertiesLayout layout;
};

#define CALL(name, ...) api.check(api.name(__VA_ARGS__), #name)

/// A code object under a path that hipModuleLoad can open. HIP tells its modules' files apart by
/// path, so the descriptor stays taken for as long as the module is loaded.
class CodeFile {
public:
  explicit CodeFile(const std::string &code) : descriptor(memfd_create("mlac", MFD_CLOEXEC)) {
    std::string link = concat("/proc/self/fd/", descriptor);
    if (descriptor >= 0 && write(descriptor, code.data(), code.size()) == std::ssize(code) &&
        access(link.c_str(), R_OK) == 0)
      path = link;
  }
  CodeFile(const CodeFile &) = delete;
  ~CodeFile() {
    if (descriptor >= 0)
      close(descriptor);
  }

  std::string path; ///< Empty where the system offers no such files.

private:
  int descriptor;
};

class HipDevice final : public Device {
public:
  HipDevice(const Api &functions, int ordinal) : api(functions) {
    facts.backend = api.mlacSimLastError ? MLAC_BACKEND_SIMULATOR : MLAC_BACKEND_HIP;
    facts.ordinal = ordinal;
    facts.target = api.chipOf(ordinal);
    CALL(hipDeviceGetAttribute, &facts.computeUnits, hip::attributeMultiprocessorCount, ordinal);
    facts.cacheBytes = isSimulated() ? 0 : infinityCacheBytes;
    std::array<char, 256> name{};
    CALL(hipDeviceGetName, name.data(), name.size() - 1, ordinal);
    facts.name = name.data();
    facts.driver = api.describeDriver();
  }

  void whileCurrent(const std::function<void()> &body) override {
    Current current(*this);
    body();
  }

  void *allocateRaw(size_t size) override {
    Current current(*this);
    RelaxedCapture relaxed = outsideCaptures();
    void *pointer = nullptr;
    CALL(hipMalloc, &pointer, size);
    return pointer;
  }

  void release(void *pointer) override {
    RelaxedCapture relaxed = outsideCaptures();
    CALL(hipFree, pointer);
  }

  // hipMemcpy and hipMemset would spoil every capture in the process, whatever its mode.
  void copy(void *to, const void *from, size_t size, Direction direction) override {
    Current current(*this);
    CALL(hipMemcpyAsync, to, from, size,
         direction == Direction::ToDevice ? hip::memcpyHostToDevice
         : direction == Direction::ToHost ? hip::memcpyDeviceToHost
                                          : hip::memcpyDeviceToDevice,
         nullptr);
    CALL(hipStreamSynchronize, nullptr);
  }

  void fill(void *to, uint8_t byte, size_t size) override {
    Current current(*this);
    CALL(hipMemsetAsync, to, byte, size, nullptr);
    CALL(hipStreamSynchronize, nullptr);
  }

  void clear(void *to, size_t size, void *stream) override {
    Current current(*this);
    CALL(hipMemsetAsync, to, 0, size, stream);
  }

  bool isForeign(const void *pointer) override {
    int owner = facts.ordinal;
    if (api.hipPointerGetAttribute &&
        api.hipPointerGetAttribute(&owner, hip::pointerAttributeDeviceOrdinal,
                                   const_cast<void *>(pointer)) != 0) {
      api.hipGetLastError();
      return true;
    }
    return owner != facts.ordinal;
  }

  Handle load(const Kernel &kernel) override {
    Current current(*this);
    auto file = std::make_shared<CodeFile>(kernel.object);
    auto code = std::make_shared<std::string>(file->path.empty() ? kernel.object : "");
    void *loaded = nullptr;
    if (file->path.empty())
      CALL(hipModuleLoadData, &loaded, code->data());
    else
      CALL(hipModuleLoad, &loaded, file->path.c_str());
    return own(loaded, [this, file, code](void *each) {
      RelaxedCapture relaxed = outsideCaptures();
      CALL(hipModuleUnload, each);
    });
  }

  void *function(void *module, const LaunchManifest &manifest) override {
    Current current(*this);
    void *function = nullptr;
    CALL(hipModuleGetFunction, &function, module, manifest.symbol.c_str());
    return function;
  }

  void launch(void *function, const LaunchManifest &manifest, Grid grid, void **params,
              void *stream) override {
    Current current(*this);
    CALL(hipModuleLaunchKernel, function, grid.x, grid.y, 1, manifest.threads, 1, 1,
         manifest.dynamicSharedBytes, stream, params, nullptr);
  }

  Handle createStream() override {
    Current current(*this);
    void *stream = nullptr;
    CALL(hipStreamCreateWithFlags, &stream, hip::streamNonBlocking);
    return own(stream, [this](void *each) { CALL(hipStreamDestroy, each); });
  }

  void synchronize(void *stream) override {
    Current current(*this);
    RelaxedCapture relaxed = outsideCaptures();
    CALL(hipStreamSynchronize, stream);
  }

  bool isCapturing(void *stream) override {
    int status = 0;
    if (stream)
      CALL(hipStreamIsCapturing, stream, &status);
    return status != 0;
  }

  Handle capture(void *stream, const std::function<void()> &enqueue) override {
    Current current(*this);
    void *recorded = nullptr, *executable = nullptr;
    CALL(hipStreamBeginCapture, stream, hip::captureModeThreadLocal);
    try {
      enqueue();
    } catch (...) {
      if (api.hipStreamEndCapture(stream, &recorded) == 0)
        api.hipGraphDestroy(recorded);
      throw;
    }
    CALL(hipStreamEndCapture, stream, &recorded);
    Handle graph = own(recorded, [this](void *each) { CALL(hipGraphDestroy, each); });
    CALL(hipGraphInstantiate, &executable, recorded, nullptr, nullptr, 0);
    return own(executable, [this, graph](void *each) { CALL(hipGraphExecDestroy, each); });
  }

  void replay(void *graph, void *stream) override {
    Current current(*this);
    CALL(hipGraphLaunch, graph, stream);
  }

  Handle createEvent() override {
    Current current(*this);
    void *event = nullptr;
    CALL(hipEventCreate, &event);
    return own(event, [this](void *each) { CALL(hipEventDestroy, each); });
  }

  void record(void *event, void *stream) override {
    Current current(*this);
    CALL(hipEventRecord, event, stream);
  }

  double microsecondsBetween(void *start, void *end) override {
    float milliseconds = 0;
    CALL(hipEventSynchronize, end);
    CALL(hipEventElapsedTime, &milliseconds, start, end);
    return milliseconds * 1e3;
  }

  size_t freeBytes() override {
    Current current(*this);
    size_t free = 0, total = 0;
    if (api.hipMemGetInfo)
      CALL(hipMemGetInfo, &free, &total);
    return free;
  }

private:
  /// Makes the device the thread's current one, and then puts the caller's back.
  class Current {
  public:
    explicit Current(const HipDevice &device) : api(device.api), wanted(device.facts.ordinal) {
      CALL(hipGetDevice, &previous);
      if (previous != wanted)
        CALL(hipSetDevice, wanted);
    }
    Current(const Current &) = delete;
    ~Current() {
      if (previous != wanted)
        api.hipSetDevice(previous);
    }

  private:
    const Api &api;
    int wanted, previous = 0;
  };

  RelaxedCapture outsideCaptures() const {
    return {api.hipThreadExchangeStreamCaptureMode, hip::captureModeRelaxed};
  }

  const Api api;
};

SharedLibrary openSimulator() {
  std::string path = findCompanion("MLAC_SIMULATOR_LIBRARY", "libmlac_sim.so");
  if (path.empty())
    fail(MLAC_NO_DEVICE, "no simulator: libmlac_sim.so is not installed beside the runtime, and "
                         "MLAC_SIMULATOR_LIBRARY does not name it");
  return {{path}, MLAC_NO_DEVICE, "no simulator"};
}

} // namespace

std::shared_ptr<Device> openHipDevice(int ordinal) {
  std::vector<std::string> names{"libamdhip64.so", "libamdhip64.so.7", "libamdhip64.so.6",
                                 "libamdhip64.so.5", "/opt/rocm/lib/libamdhip64.so"};
  // A second copy of HIP would not know the first one's streams. Wheels rename theirs, and each
  // major release has a new number.
  if (std::string given = environment("MLAC_HIP_LIBRARY"); !given.empty())
    names = {given};
  else if (std::string loaded = findLoaded("libamdhip64"); !loaded.empty())
    names = {loaded};
  Api api(SharedLibrary(names, MLAC_NO_DEVICE, "no AMD GPU"));
  if (int count = api.countDevices(); ordinal >= count)
    fail(MLAC_NO_DEVICE, "device is ", ordinal, ", but HIP's devices are 0 to ", count - 1);
  return std::make_shared<HipDevice>(api, ordinal);
}

std::shared_ptr<Device> openSimulatedDevice(int ordinal, const std::string &target) {
  Api api(openSimulator());
  int found = 0;
  for (int i = 0, count = api.countDevices(); i < count; ++i)
    if (api.chipOf(i) == target && found++ == ordinal)
      return std::make_shared<HipDevice>(api, i);
  fail(MLAC_NO_DEVICE, "device is ", ordinal, ", but the simulator has ", found, " of target ",
       target, "; MLAC_SIM_DEVICES lists its devices");
}

void *simulatorFunction(const char *name) {
  void (*function)() = nullptr;
  openSimulator().bind(name, function);
  return reinterpret_cast<void *>(function);
}

} // namespace mla
