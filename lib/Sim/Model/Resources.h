//===- Resources.h - What waves compete for in the timing model -*- C++ -*-===//

#ifndef MLA_SIM_MODEL_RESOURCES_H
#define MLA_SIM_MODEL_RESOURCES_H

#include <algorithm>
#include <vector>

namespace mla::sim {

using Cycles = double;

/// Compute units take turns to advance by this much, and bandwidth is shared out in slices of it.
constexpr Cycles kSliceCycles = 128;

/// Serves one request at a time, in the order that they come.
struct Pipe {
  /// Returns when the request starts.
  Cycles take(Cycles now, Cycles length) {
    Cycles start = std::max(now, free);
    free = start + length;
    busy += length;
    return start;
  }
  Cycles free = 0, busy = 0;
};

/// A number of places, which are given back in the order that they were taken.
class Window {
public:
  explicit Window(size_t places) : freeAt(places) {}

  Cycles hasRoom() const { return freeAt[next]; }
  void holdUntil(Cycles time) {
    freeAt[next] = latest = std::max(latest, time);
    next = next + 1 == freeAt.size() ? 0 : next + 1;
  }

private:
  std::vector<Cycles> freeAt;
  size_t next = 0;
  Cycles latest = 0;
};

/// A link whose requests may come out of the order of their times.
class Bandwidth {
public:
  explicit Bandwidth(double bytesPerCycle) : bytesPerSlice(bytesPerCycle * kSliceCycles) {}

  /// Returns when the last byte has passed.
  Cycles transfer(Cycles start, double bytes) {
    busy += bytes / bytesPerSlice * kSliceCycles;
    size_t slice = start / kSliceCycles;
    bool fromBacklog = slice >= fullFrom && slice <= fullTo;
    if (fromBacklog)
      slice = fullTo;
    for (size_t first = slice;; ++slice) {
      if (slice >= used.size())
        used.resize(slice + 1);
      double taken = std::min(bytes, bytesPerSlice - used[slice]);
      used[slice] += taken;
      if ((bytes -= taken) > 0)
        continue;
      if (slice > first) {
        fullFrom = fromBacklog ? fullFrom : first;
        fullTo = slice;
      }
      return std::max(start, (slice + used[slice] / bytesPerSlice - 1) * kSliceCycles);
    }
  }

  /// The share of the link that was in use over the `length` before `now`.
  double load(Cycles now, Cycles length) const {
    size_t end = now / kSliceCycles, count = length / kSliceCycles;
    double bytes = 0;
    for (size_t slice = end - std::min(end, count); slice < std::min(end, used.size()); ++slice)
      bytes += used[slice];
    return bytes / (count * bytesPerSlice);
  }

  Cycles busy = 0;

private:
  double bytesPerSlice;
  std::vector<double> used;
  /// The latest run of slices that were found full, which saves searching it again.
  size_t fullFrom = 0, fullTo = 0;
};

} // namespace mla::sim

#endif // MLA_SIM_MODEL_RESOURCES_H
