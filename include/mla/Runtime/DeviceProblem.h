// A problem's tensors on a device, as arguments for the C API. Self-checks, tools and tests share
// it.

#ifndef MLA_RUNTIME_DEVICEPROBLEM_H
#define MLA_RUNTIME_DEVICEPROBLEM_H

#include "mla/Reference/Oracle.h"
#include "mla/Runtime/Device.h"
#include "mlac/mlac.hpp"

namespace mla {

/// The description of a plan for `spec`, whose texts it points to.
mlac_decode_desc describeDecode(const KernelSpec &spec, uint32_t moreFlags = 0, int workgroups = 0);

/// Repeats the first `period` bytes of device memory until `size` bytes are filled.
void repeatOnDevice(Device &device, void *memory, size_t size, size_t period);

/// A tensor in an allocation of its own, so that a checker notices an access past either end.
class DeviceTensor {
public:
  DeviceTensor() = default;
  /// Fills it with bytes of 0xFF, which are NaN in nearly every format. With `gaps`, it is a
  /// strided view, with space after each step of every axis but the last.
  DeviceTensor(Device &device, int32_t dtype, const std::vector<int64_t> &shape, bool gaps = false);

  /// `values` are dense. If there are too few, they repeat.
  void upload(const void *values, size_t size) const;
  template <typename T>
  const DeviceTensor &upload(const std::vector<T> &values) const {
    upload(values.data(), values.size() * sizeof(T));
    return *this;
  }
  /// Dense values. It is an error if something wrote into the gaps.
  std::vector<uint8_t> download() const;
  void poison() const;

  size_t size() const { return bytes; }
  operator const mlac_tensor &() const { return view; }
  mlac_tensor view{};

private:
  /// Where each run of the last axis starts, in bytes.
  std::vector<size_t> rowOffsets() const;

  Device *device = nullptr;
  Handle memory;
  size_t bytes = 0, bytesPerRow = 0;
  bool hasGaps = false;
};

/// How a problem is passed. None of this changes what it means.
struct Forms {
  bool gaps = false; ///< Every tensor that may be strided is.
  bool queryPair = false;
  bool scaleValues = false;
  bool batchAxis = false; ///< If all sequences have as many query tokens.
  bool unitAxes = false;
  /// With wide indices: a bit for each array in turn, that keeps it at 32 bits.
  unsigned narrowArrays = 0;
};

struct DeviceSource {
  DeviceSource() = default;
  DeviceSource(Device &device, const Source &source, Forms forms);
  /// Sets the rows of `source` to what the device has.
  void downloadRows(Source &source) const;

  DeviceTensor kv, kvScale, indices, lengths;
  /// As the C API takes them.
  mlac_tensor kvView{}, scaleView{};
  float scaleValue = 0;
};

class DeviceProblem : public DeviceSource {
public:
  DeviceProblem(Device &device, const Problem &problem, Forms forms);
  DeviceProblem(Device &device, const Problem &problem, bool gaps = false)
      : DeviceProblem(device, problem, Forms{gaps}) {}

  /// Sets the workspace of `args` to one for `plan`, and fills that and the outputs with NaN.
  void prepare(const mlac::Plan &plan) { prepare(plan.workspaceSize()); }
  void prepare(size_t workspaceSize);
  /// Waits for the stream of `args`.
  Result download() const;
  Result run(const mlac::Plan &plan);

  mlac_decode_args args = mlac::make<mlac_decode_args>();
  DeviceSource extra;
  DeviceTensor q, qRotary, qScale, qoIndptr, kvIndptr, lastPageLen, sinks, treeMask, globalLengths;
  DeviceTensor out, lse, workspace;

private:
  void uploadQuery(const Problem &problem, Forms forms);
  void uploadIndices(const Problem &problem, Forms forms);

  Device &device;
};

} // namespace mla

#endif // MLA_RUNTIME_DEVICEPROBLEM_H
