//===- Memory.cpp - Device memory -----------------------------------------===//

#include "Memory.h"
#include "Error.h"

#include <algorithm>
#include <array>
#include <mutex>
#include <sys/mman.h>
#include <utility>

namespace mla::sim {

/// Follows each mapping, so that an overrun cannot land in the next allocation.
static constexpr uint64_t kGapBytes = 64 << 10;
static constexpr uint64_t kPageBytes = 4096;
static constexpr uint64_t kQuarantined = 32, kMaxQuarantinedBytes = 4 << 20;

Region::Region(Kind kind, int device, uint64_t size) : kind(kind), device(device), size(size) {
  void *mapped = mmap(nullptr, size + kGapBytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapped == MAP_FAILED)
    throw Error(Status::OutOfMemory, format("the host cannot map %lu bytes", size));
  start = reinterpret_cast<uint64_t>(mapped);
}

Region::Region(void *host, uint64_t size)
    : kind(Registration), device(kEveryDevice), start(reinterpret_cast<uint64_t>(host)),
      size(size) {}

/// Keeps the addresses of the latest small allocations from being reused, so that an access to one
/// after it is freed is outside every allocation.
static void unmapLater(void *start, uint64_t size) {
  static std::mutex mutex;
  static std::array<std::pair<void *, uint64_t>, kQuarantined> waiting;
  static size_t next = 0;
  madvise(start, size, MADV_DONTNEED);
  std::lock_guard lock(mutex);
  auto [oldest, oldestSize] = std::exchange(waiting[next++ % kQuarantined], {start, size});
  if (oldest)
    munmap(oldest, oldestSize);
}

Region::~Region() {
  if (kind == Allocation && size <= kMaxQuarantinedBytes)
    unmapLater(data(), size + kGapBytes);
  else if (kind != Registration)
    munmap(data(), size + kGapBytes);
}

void AddressSpace::add(std::shared_ptr<Region> region) {
  if (region->isBuffer()) {
    uint64_t top = Region::kBuffersStart;
    for (const auto &[start, other] : regions)
      top = std::max(top, other->deviceStart + other->size);
    region->deviceStart = (top + kPageBytes - 1) / kPageBytes * kPageBytes;
  }
  uint64_t start = region->start;
  regions[start] = std::move(region);
}

const Region *AddressSpace::atOrBelow(uint64_t address) const {
  auto above = regions.upper_bound(address);
  return above == regions.begin() ? nullptr : std::prev(above)->second.get();
}

const Region *AddressSpace::find(uint64_t address, uint64_t bytes) const {
  const Region *region = atOrBelow(address);
  return region && region->holds(address, bytes) ? region : nullptr;
}

const Region *AddressSpace::largest() const {
  const Region *found = nullptr;
  for (const auto &[start, region] : regions)
    if (region->kind == Region::Allocation && (!found || region->size > found->size))
      found = region.get();
  return found;
}

bool AddressSpace::overlaps(uint64_t address, uint64_t bytes) const {
  const Region *region = bytes ? atOrBelow(address + bytes - 1) : nullptr;
  return region && region->start + region->size > address;
}

size_t AddressSpace::count(Region::Kind kind) const {
  return std::ranges::count_if(regions, [&](auto &entry) { return entry.second->kind == kind; });
}

uint64_t AddressSpace::allocatedBytes(int device) const {
  uint64_t bytes = 0;
  for (const auto &[start, region] : regions)
    if (region->kind == Region::Allocation && region->device == device)
      bytes += region->size;
  return bytes;
}

} // namespace mla::sim
