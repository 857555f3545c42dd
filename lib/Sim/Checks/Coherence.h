//===- Coherence.h - Checks data that passes through global memory -*- C++ -*-===//
//
// Each die (XCD) has its own L2, and each compute unit its own L1. A store is therefore sure to
// reach another workgroup's load only through this chain:
//
//   1. It is waited for. If the reader is on another die, a buffer_wbl2 sc1 of the writer's die
//      then writes it back, and is waited for too. The store's own sc1 bit is no release: on an
//      MI355X, a flag was seen before such stores (infervisor/plow, runtime/amd/amd_common.h).
//   2. A flag is then written, by an atomic or an sc1 store.
//   3. The reader sees that flag, by an atomic or an sc1 load, and waits for it.
//   4. It runs buffer_inv sc1, or loads with sc1. On the writer's die an nt load will do, since it
//      too misses the L1 (CDNA4 ISA table 49).
//
// Barriers carry each step from one wave of a workgroup to another. The chain is followed with
// vector clocks, so a missing link is found whatever order the workgroups ran in.
//
//===----------------------------------------------------------------------===//

#ifndef MLA_SIM_CHECKS_COHERENCE_H
#define MLA_SIM_CHECKS_COHERENCE_H

#include "Isa/Instruction.h"

#include <algorithm>
#include <atomic>
#include <deque>
#include <memory>
#include <span>
#include <unordered_map>
#include <vector>

namespace mla::sim {

class Workgroup;

/// How far the stores of each wave of a launch are known to have got.
class Knowledge {
public:
  /// Places in the wave's vector memory queue.
  struct Clock {
    uint32_t wave = 0, completed = 0, writtenBack = 0;

    void raiseTo(const Clock &other) {
      completed = std::max(completed, other.completed);
      writtenBack = std::max(writtenBack, other.writtenBack);
    }
    bool operator==(const Clock &) const = default;
  };
  Clock of(uint32_t wave) const;
  void learn(const Clock &clock);
  void learn(const Knowledge &other);
  bool empty() const { return clocks.empty(); }
  std::span<const Clock> all() const { return clocks; }

private:
  std::vector<Clock> clocks; ///< Sorted by wave.
};

/// What one wave knows of global memory.
struct MemoryView {
  Knowledge known;
  /// What was known at the last buffer_inv: the caches hold nothing older.
  Knowledge fresh;
  /// What it will know once the instruction at each place in its queue is complete.
  std::deque<std::pair<uint32_t, Knowledge>> pending;
  bool hasStored = false;
};

/// The addresses of one instruction.
struct GlobalAccess {
  std::array<uint64_t, kLanes> addresses;
  uint64_t lanes;
  unsigned bytes;

  /// Whether every lane has the same address.
  bool isUniform() const;
};

/// Call the members that are not static with the launch's memory mutex held.
class Coherence {
public:
  /// False if no store of this launch touched the access. Needs no lock.
  bool mayBeStored(const GlobalAccess &access) const;

  void load(Wave &wave, const GlobalAccess &access);
  /// `unchanged` are the lanes whose data is there already.
  void store(Wave &wave, const GlobalAccess &access, uint64_t unchanged);

  static void writeBack(Wave &wave);
  static void invalidate(Wave &wave);
  static void passBarrier(Workgroup &group);

private:
  struct Store {
    const Instruction *instruction;
    uint32_t wave, sequence, barriers;
    /// An atomic, or an sc1 store of one value: what compilers make of a relaxed atomic store.
    bool isFlag;
  };
  static constexpr unsigned kPageBits = 12, kFilterSize = 1 << 16;
  /// By dword: the last store's index in `stores` plus one, above four bits for its bytes.
  using Page = std::array<uint32_t, (1 << kPageBits) / 4>;

  template <typename Visit>
  void forEachDword(const GlobalAccess &access, bool create, Visit visit);
  /// Reports unless `store` is sure to be visible to the current instruction.
  bool checkVisible(Wave &wave, const Store &store, uint64_t address, bool overwrites);

  std::vector<Store> stores;
  std::unordered_map<uint64_t, std::unique_ptr<Page>> pages;
  /// What the writers of each flag knew.
  std::unordered_map<uint64_t, Knowledge> flags;
  /// Set for the hash of each page in `pages`.
  std::array<std::atomic<bool>, kFilterSize> filter{};
};

} // namespace mla::sim

#endif // MLA_SIM_CHECKS_COHERENCE_H
