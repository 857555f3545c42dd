// Choosing a backend, and what all of them share.

#include "Backends.h"
#include "Environment.h"

#include <algorithm>
#include <cstring>

namespace mla {
namespace {

/// Lets a program make its plans, and so record their specs, where its GPU is not.
class StandIn final : public Device {
public:
  explicit StandIn(const std::string &target) {
    facts.target = target;
    facts.name = "no GPU";
    facts.computeUnits = 1;
  }

  void whileCurrent(const std::function<void()> &body) override { body(); }
  void *allocateRaw(size_t size) override { return ::operator new(size); }
  void release(void *pointer) override { ::operator delete(pointer); }
  void copy(void *to, const void *from, size_t size, Direction) override {
    std::memcpy(to, from, size);
  }
  void fill(void *to, uint8_t byte, size_t size) override { std::memset(to, byte, size); }
  void clear(void *, size_t, void *) override { refuse(); }
  bool isForeign(const void *) override { return false; }
  Handle load(const Kernel &) override { return nullptr; }
  void *function(void *, const LaunchManifest &) override { return nullptr; }
  void launch(void *, const LaunchManifest &, Grid, void **, void *) override { refuse(); }
  Handle createStream() override { return nullptr; }
  void synchronize(void *) override {}
  bool isCapturing(void *) override { return false; }
  Handle capture(void *, const std::function<void()> &) override { refuse(); }
  void replay(void *, void *) override { refuse(); }
  Handle createEvent() override { refuse(); }
  void record(void *, void *) override { refuse(); }
  double microsecondsBetween(void *, void *) override { refuse(); }
  size_t freeBytes() override { return 0; }

private:
  [[noreturn]] void refuse() const {
    fail(MLAC_NO_DEVICE, "no ", facts.target, " GPU: kernel specs are recorded, but nothing runs");
  }
};

std::shared_ptr<Device> openAnyVendor(int ordinal) {
  std::string reasons;
  for (auto open : {openHipDevice, openCudaDevice}) {
    try {
      return open(ordinal);
    } catch (const Error &error) {
      if (error.status() != MLAC_NO_DEVICE)
        throw;
      reasons += concat(reasons.empty() ? "" : "; ", error.what());
    }
  }
  fail(MLAC_NO_DEVICE, reasons);
}

std::shared_ptr<Device> openBackend(mlac_backend backend, int ordinal, const std::string &target) {
  if (backend == MLAC_BACKEND_AUTO && target.empty())
    return openAnyVendor(ordinal);
  if (backend == MLAC_BACKEND_AUTO)
    backend = isAmdTarget(target) ? MLAC_BACKEND_HIP : MLAC_BACKEND_CUDA;
  if (!target.empty() && isAmdTarget(target) == (backend == MLAC_BACKEND_CUDA))
    reject("target is ", target, "; with this backend it must be ",
           backend == MLAC_BACKEND_CUDA ? "sm_90a" : "gfx950 or gfx942");
  if (backend == MLAC_BACKEND_SIMULATOR)
    return openSimulatedDevice(ordinal, target.empty() ? "gfx950" : target);
  return backend == MLAC_BACKEND_HIP ? openHipDevice(ordinal) : openCudaDevice(ordinal);
}

} // namespace

Handle Device::own(void *object, std::function<void(void *)> destroy) {
  return {object, [self = shared_from_this(), destroy = std::move(destroy)](void *each) {
            try {
              destroy(each);
            } catch (const std::exception &error) {
              log(error.what());
            }
          }};
}

Handle Device::allocate(size_t size) {
  return own(allocateRaw(std::max<size_t>(size, 1)), [this](void *each) { release(each); });
}

std::shared_ptr<Device> openDevice(mlac_backend backend, int ordinal, const std::string &target) {
  if (ordinal < 0)
    reject("device is ", ordinal, "; it must not be negative");
  std::shared_ptr<Device> device = openBackend(backend, ordinal, target);
  const DeviceInfo &info = device->info();
  if (!target.empty() && info.target != target)
    fail(MLAC_NO_DEVICE, "no ", target, " GPU: device ", ordinal, " (", info.name, ") is ",
         info.target);
  try {
    normalizeTarget(info.target);
  } catch (const Error &error) {
    fail(MLAC_NO_DEVICE, "device ", ordinal, " (", info.name, ") is not supported: its ",
         error.what());
  }
  return device;
}

std::shared_ptr<Device> openDeviceOrStandIn(mlac_backend backend, int ordinal,
                                            const std::string &target) {
  try {
    return openDevice(backend, ordinal, target);
  } catch (const Error &error) {
    if (error.status() != MLAC_NO_DEVICE || target.empty() ||
        environment("MLAC_RECORD_SPECS").empty())
      throw;
    return makeStandIn(target);
  }
}

std::shared_ptr<Device> makeStandIn(const std::string &target) {
  return std::make_shared<StandIn>(target);
}

} // namespace mla
