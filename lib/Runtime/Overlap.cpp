#include "Overlap.h"

#include "mla/Bundle/Bundle.h"

#include <algorithm>

namespace mla {
namespace {

/// In bytes; 0 for an axis with one entry.
uint64_t strideOf(const mlac_tensor &tensor, int axis) {
  return tensor.shape[axis] > 1
             ? static_cast<uint64_t>(tensor.strides[axis]) * bytesOfDtype(tensor.dtype)
             : 0;
}

/// How far the tensor reaches from its start, if addresses count modulo `period`, or 0 for none.
uint64_t reachOf(const mlac_tensor &tensor, uint64_t period) {
  uint64_t reach = bytesOfDtype(tensor.dtype);
  for (int axis = 0; axis < tensor.rank; ++axis) {
    uint64_t stride = strideOf(tensor, axis);
    reach += (tensor.shape[axis] - 1) * (period ? stride % period : stride);
  }
  return reach;
}

uint64_t reachOf(const Footprint &footprint, uint64_t period) {
  return footprint.tensor ? reachOf(*footprint.tensor, period) : footprint.end - footprint.begin;
}

/// Whether, modulo one of the strides of `a`, the two lie in runs that do not meet.
bool fitsBetween(const Footprint &a, const Footprint &b) {
  for (int axis = 0; a.tensor && axis < a.tensor->rank; ++axis)
    if (uint64_t period = strideOf(*a.tensor, axis)) {
      uint64_t distance = (b.begin % period + period - a.begin % period) % period;
      if (reachOf(a, period) <= distance && distance + reachOf(b, period) <= period)
        return true;
    }
  return false;
}

void requireApart(const Footprint &written, const Footprint &other) {
  if (written.begin < other.end && other.begin < written.end && !fitsBetween(written, other) &&
      !fitsBetween(other, written))
    reject(written.name, " overlaps ", other.name, "; it needs memory of its own");
}

} // namespace

Footprint::Footprint(const char *name, const mlac_tensor &given) : name(name), tensor(&given) {
  if (!given.data || given.rank < 0 || given.rank > MLAC_MAX_RANK || !bytesOfDtype(given.dtype))
    return;
  for (int axis = 0; axis < given.rank; ++axis)
    if (given.shape[axis] <= 0)
      return;
  begin = reinterpret_cast<uintptr_t>(given.data);
  end = begin + reachOf(given, 0);
}

Footprint::Footprint(const char *name, const void *data, size_t size)
    : name(name), begin(reinterpret_cast<uintptr_t>(data)), end(begin + size) {}

void requireApart(std::initializer_list<Footprint> written, const void *arguments,
                  const mlac_field *fields) {
  for (const Footprint *each = written.begin(); each != written.end(); ++each)
    for (const Footprint *earlier = written.begin(); earlier != each; ++earlier)
      requireApart(*each, *earlier);
  for (const mlac_field *field = fields; field->name; ++field) {
    auto *tensor =
        reinterpret_cast<const mlac_tensor *>(static_cast<const char *>(arguments) + field->offset);
    if (field->type != MLAC_FIELD_TENSOR || !tensor->data ||
        std::ranges::find(written, tensor, &Footprint::tensor) != written.end())
      continue;
    Footprint input(field->name, *tensor);
    for (const Footprint &each : written)
      requireApart(each, input);
  }
}

} // namespace mla
