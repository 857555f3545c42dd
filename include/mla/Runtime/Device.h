// One GPU behind HIP or CUDA, whose library is opened at run time. Failures throw mla::Error.

#ifndef MLA_RUNTIME_DEVICE_H
#define MLA_RUNTIME_DEVICE_H

#include "mla/Bundle/Bundle.h"

#include <functional>
#include <memory>

namespace mla {

/// Something that the driver made. The last copy gives it back, and keeps the device open till
/// then.
using Handle = std::shared_ptr<void>;

struct DeviceInfo {
  mlac_backend backend = MLAC_BACKEND_AUTO;
  int ordinal = 0;
  int computeUnits = 0;
  int64_t cacheBytes = 0; ///< Of the last cache before memory.
  std::string target;
  std::string name;
  std::string driver; ///< An AMD GPU's versions of HIP and of the kernel's driver.
};

enum class Direction : uint8_t { ToDevice, ToHost, OnDevice };

struct Grid {
  unsigned x, y;
};

/// A TensorMap, as a kernel takes it.
struct alignas(64) EncodedMap {
  char bytes[128];
};

class Device : public std::enable_shared_from_this<Device> {
public:
  virtual ~Device() = default;

  const DeviceInfo &info() const { return facts; }
  bool isSimulated() const { return facts.backend == MLAC_BACKEND_SIMULATOR; }
  /// Whether this stands in for an absent GPU while kernel specs are recorded. It launches nothing.
  bool isAbsent() const { return facts.backend == MLAC_BACKEND_AUTO; }

  /// Every member makes the device current for its own calls. Within `body` none of them has to.
  virtual void whileCurrent(const std::function<void()> &body) = 0;

  virtual void *allocateRaw(size_t size) = 0;
  virtual void release(void *pointer) = 0;
  Handle allocate(size_t size);
  /// These two have finished when they return.
  virtual void copy(void *to, const void *from, size_t size, Direction direction) = 0;
  virtual void fill(void *to, uint8_t byte, size_t size) = 0;
  /// Puts the zeroing of some bytes on a stream.
  virtual void clear(void *to, size_t size, void *stream) = 0;
  /// Whether the driver says that this device cannot reach `pointer`, or that another one holds it.
  virtual bool isForeign(const void *pointer) = 0;

  /// The kernel's module.
  virtual Handle load(const Kernel &kernel) = 0;
  /// One of a module's functions, which lives as long as the module.
  virtual void *function(void *module, const LaunchManifest &manifest) = 0;
  virtual void launch(void *function, const LaunchManifest &manifest, Grid grid, void **params,
                      void *stream) = 0;
  /// It touches no device memory, so it works during a capture too.
  virtual void encode(EncodedMap &, const TensorMap &, void * /*base*/, int64_t /*pages*/,
                      int64_t /*pageStride*/, int64_t /*rowStride*/) {
    reject(facts.target, " has no tensor maps");
  }

  /// A stream that does not wait for the default one.
  virtual Handle createStream() = 0;
  virtual void synchronize(void *stream) = 0;
  virtual bool isCapturing(void *stream) = 0;
  /// A graph of the work that `enqueue` puts on `stream`.
  virtual Handle capture(void *stream, const std::function<void()> &enqueue) = 0;
  virtual void replay(void *graph, void *stream) = 0;
  virtual Handle createEvent() = 0;
  virtual void record(void *event, void *stream) = 0;
  /// Waits for `end`.
  virtual double microsecondsBetween(void *start, void *end) = 0;
  /// The device's unallocated memory, or 0 if the driver does not say.
  virtual size_t freeBytes() = 0;

protected:
  /// Wraps a driver's object. Nobody can act on a failure to give one back, so none is reported.
  Handle own(void *object, std::function<void(void *)> destroy);

  DeviceInfo facts;
};

/// `target` is normalized, or empty for whatever the device is.
std::shared_ptr<Device> openDevice(mlac_backend backend, int ordinal, const std::string &target);
/// The same, but while MLAC_RECORD_SPECS is set, a missing GPU of a named target gives a stand-in.
std::shared_ptr<Device> openDeviceOrStandIn(mlac_backend backend, int ordinal,
                                            const std::string &target);
std::shared_ptr<Device> makeStandIn(const std::string &target);

/// A function of the simulator's library, for MLA_SIMULATOR(mlacSimReport)().
void *simulatorFunction(const char *name);
#define MLA_SIMULATOR(name) (reinterpret_cast<decltype(&name)>(::mla::simulatorFunction(#name)))

} // namespace mla

#endif // MLA_RUNTIME_DEVICE_H
