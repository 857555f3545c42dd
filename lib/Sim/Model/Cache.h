//===- Cache.h - When each cached line arrives ------------------*- C++ -*-===//

#ifndef MLA_SIM_MODEL_CACHE_H
#define MLA_SIM_MODEL_CACHE_H

#include "Model/Resources.h"
#include "Model/Trace.h"

#include <optional>
#include <span>

namespace mla::sim {

/// A set-associative LRU cache in the timing model. A hit on a line that is on its way waits for
/// it.
class Cache {
public:
  explicit Cache(size_t bytes)
      : sets(std::max<size_t>(bytes / kLineBytes / kWays, 1)), blocks(sets / kSetsPerBlock + 1) {}

  /// When the line is here, or will be.
  std::optional<Cycles> find(uint32_t line) {
    std::span<Entry> set = setOf(line);
    auto hit = std::ranges::find(set, line, &Entry::line);
    if (hit == set.end())
      return std::nullopt;
    std::rotate(set.begin(), hit, hit + 1);
    return set.front().arrival;
  }

  /// Makes the line the most recent of its set. Returns `arrival`.
  Cycles insert(uint32_t line, Cycles arrival) {
    std::span<Entry> set = setOf(line);
    auto place = std::ranges::find(set.first(kWays - 1), line, &Entry::line);
    std::rotate(set.begin(), place, place + 1);
    set.front() = {line, float(arrival)};
    return arrival;
  }

  void drop(uint32_t line) {
    if (blocks[indexOf(line) / kSetsPerBlock].empty())
      return;
    std::span<Entry> set = setOf(line);
    if (auto hit = std::ranges::find(set, line, &Entry::line); hit != set.end())
      *hit = {};
  }

  void clear() { std::ranges::fill(blocks, std::vector<Entry>()); }

private:
  static constexpr size_t kWays = 8, kSetsPerBlock = 64;
  struct Entry {
    uint32_t line = UINT32_MAX;
    float arrival = 0;
  };

  /// The high bits are mixed in, so that a stride of a power of two does not fall on one set.
  size_t indexOf(uint32_t line) const { return (line + (line / sets * 0x9e3779b1 >> 12)) % sets; }

  std::span<Entry> setOf(uint32_t line) {
    size_t index = indexOf(line);
    std::vector<Entry> &block = blocks[index / kSetsPerBlock];
    if (block.empty())
      block.resize(std::min(sets, kSetsPerBlock) * kWays);
    return std::span(block).subspan(index % kSetsPerBlock * kWays, kWays);
  }

  size_t sets;
  /// Each is empty until it is used, since a small launch leaves most of a cache alone.
  std::vector<std::vector<Entry>> blocks;
};

} // namespace mla::sim

#endif // MLA_SIM_MODEL_CACHE_H
