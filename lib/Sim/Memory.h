//===- Memory.h - Device memory, which is host memory with known bounds -*- C++ -*-===//

#ifndef MLA_SIM_MEMORY_H
#define MLA_SIM_MEMORY_H

#include <cstdint>
#include <map>
#include <memory>
#include <vector>

namespace mla::sim {

/// A range that kernels may access. Frees what it owns.
struct Region {
  enum Kind { Allocation, Registration, Image, Arguments };
  static constexpr int kEveryDevice = -1;
  /// The device addresses of a launch's arguments, its code object and the buffers follow each
  /// other.
  static constexpr uint64_t kImageStart = 1 << 20, kBuffersStart = 128 << 20;

  /// Maps `size` zero bytes, which cost nothing until they are touched.
  Region(Kind kind, int device, uint64_t size);
  /// Describes the caller's memory.
  Region(void *host, uint64_t size);
  Region(const Region &) = delete;
  ~Region();

  uint8_t *data() const { return reinterpret_cast<uint8_t *>(start); }
  bool isBuffer() const { return kind == Allocation || kind == Registration; }
  uint64_t toDevice(uint64_t address) const { return address - start + deviceStart; }
  bool holds(uint64_t address, uint64_t bytes) const {
    return address - start <= size && bytes <= size - (address - start);
  }

  Kind kind;
  int device;
  uint64_t start, size;
  /// The part that kernels may write.
  uint64_t writableFrom = 0;
  /// Where the timing model takes it to start. Unlike `start`, it is the same in every run.
  uint64_t deviceStart = kind == Image ? kImageStart : 0;
};

/// Regions by their start.
class AddressSpace {
public:
  /// A buffer gets the first page of device addresses above all the others.
  void add(std::shared_ptr<Region> region);
  void remove(const Region &region) { regions.erase(region.start); }
  /// The region that `address` is in, or else the nearest below it, or null.
  const Region *atOrBelow(uint64_t address) const;
  /// Null unless one region holds the whole range.
  const Region *find(uint64_t address, uint64_t bytes) const;
  /// The largest allocation; null if there is none.
  const Region *largest() const;
  bool overlaps(uint64_t address, uint64_t bytes) const;
  size_t count(Region::Kind kind) const;
  uint64_t allocatedBytes(int device) const;

private:
  std::map<uint64_t, std::shared_ptr<Region>> regions;
};

} // namespace mla::sim

#endif // MLA_SIM_MEMORY_H
