//===- Wave.h - The state of one wave ---------------------------*- C++ -*-===//

#ifndef MLA_SIM_WAVE_H
#define MLA_SIM_WAVE_H

#include "Checks/Coherence.h"
#include "Checks/RegisterChecker.h"
#include "Checks/Unwritten.h"
#include "Hazard.h"
#include "Isa/Instruction.h"
#include "Model/Trace.h"

#include <bit>
#include <string>
#include <vector>

namespace mla::sim {

class Workgroup;

constexpr uint64_t kAllLanes = ~uint64_t(0);

/// Registers and LDS start as this, which is NaN in f32, f16, bf16 and OCP fp8.
constexpr uint8_t kPoisonByte = 0xff;

/// Calls `visit` with the index of each set bit of `lanes`.
template <typename Visit>
[[gnu::always_inline]] inline void forEachLane(uint64_t lanes, Visit visit) {
  for (; lanes; lanes &= lanes - 1) [[clang::always_inline]]
    visit(unsigned(std::countr_zero(lanes)));
}

/// Memory instructions of one kind that a wave has issued, numbered from 1. Their effects take
/// place at issue; this tells the checks which of them the wave may rely on.
struct Queue {
  uint32_t issued = 0;
  /// Those up to here are known to be complete.
  uint32_t done = 0;

  /// The hardware stalls while more than `capacity` are outstanding.
  void push(uint32_t capacity) {
    ++issued;
    waitFor(capacity);
  }
  void waitFor(uint32_t outstanding) {
    if (issued - done > outstanding)
      done = issued - outstanding;
  }
};

/// The bits of the MODE register (CDNA4 ISA §3.5).
enum ModeBit : uint32_t {
  kModeRounding = 0xf,
  kModeKeepInputDenormals = 1 << 4,
  kModeKeepOutputDenormals = 1 << 5,
  kModeClampNan = 1 << 8,
  kModeIeee = 1 << 9,
  kModeSaturate = 1 << 23,
  kModeIndexing = 1 << 27,
};

struct Wave {
  enum class State : uint8_t { Ready, AtBarrier, Ended };
  static constexpr uint32_t kMaxVmcnt = 63, kMaxLgkmcnt = 15;

  Wave(Workgroup &group, unsigned index);

  /// Sets the state at the start of a kernel (CDNA4 ISA §3.13).
  void start();
  /// Runs at most `budget` instructions.
  void run(unsigned budget);

  Row &vector(unsigned reg) { return vectors[reg - kFirstVgpr]; }
  uint64_t pair(unsigned reg) const { return uint64_t(scalars[reg + 1]) << 32 | scalars[reg]; }
  uint64_t exec() const { return pair(kExec); }
  /// The value of a constant, or of one or two scalar registers.
  uint64_t scalar(const Operand &operand) const {
    return !operand.dwords       ? operand.constant
           : operand.dwords == 1 ? scalars[operand.reg]
                                 : pair(operand.reg);
  }
  /// Writes one or two scalar registers. `unwrittenBits` are those that come from unwritten values.
  void setScalar(const Operand &operand, uint64_t value, uint64_t unwrittenBits = 0) {
    for (unsigned i = 0; i < operand.dwords; ++i) {
      scalars[operand.reg + i] = value >> 32 * i;
      unwritten.setScalar(operand.reg + i, unwrittenBits >> 32 * i);
    }
  }
  /// Writes the lanes `lanes` of a vector register.
  void setVector(unsigned reg, const Row &value, uint64_t lanes, uint64_t unwrittenLanes);
  void jump(uint64_t address);

  /// Records a hazard in the current instruction; it ends the launch unless told to keep going.
  [[gnu::cold]] void report(Hazard hazard, const std::string &why);
  /// Records a hazard that the wave cannot run past.
  [[noreturn, gnu::cold]] void fail(Hazard hazard, const std::string &why);
  /// Reports if an unwritten value reaches `use` in any of the lanes `lanes`.
  void requireWritten(const Operand &operand, uint64_t lanes, const char *use) {
    if (uint64_t bad = unwritten.inAnyDword(operand) & lanes)
      reportUnwritten(bad, use);
  }
  [[gnu::cold]] void reportUnwritten(uint64_t lanes, const char *use);

  Workgroup &group;
  const unsigned index;
  State state = State::Ended;
  bool yields = false;
  const Instruction *current = nullptr, *next = nullptr;
  uint64_t executed = 0;
  uint32_t mode = 0;
  std::array<uint32_t, kScalarRegisters> scalars{};
  Queue vectorMemory, lds, scalarMemory;
  std::vector<uint8_t> scratch;

  /// The last look at a flag in global memory. The same look again means that the wave is spinning.
  struct Poll {
    const Instruction *instruction = nullptr;
    uint64_t place = 0, result = 0, executed = 0;
    uint32_t barriers = 0;
    Trace::Mark mark;
  } lastPoll;
  /// Its last s_sleep in the present spin.
  uint8_t sleep = 0;

  Unwritten unwritten;
  RegisterChecker checker;
  MemoryView view;
  Trace trace;
  /// By line of the code object: whether the wave has run any of it.
  std::vector<bool> fetched;
  std::array<Row, kRegisters - kFirstVgpr> vectors;

private:
  void execute(const Instruction &instruction);
  void executeIndexed(const Instruction &instruction);
};

/// "v3", "a0", "s12", "vcc_lo".
std::string registerName(unsigned reg);

} // namespace mla::sim

#endif // MLA_SIM_WAVE_H
