//===- Trace.h - What a wave did, without its data --------------*- C++ -*-===//

#ifndef MLA_SIM_MODEL_TRACE_H
#define MLA_SIM_MODEL_TRACE_H

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

namespace mla::sim {

/// A compute unit moves global memory in segments, and the caches keep it in lines.
constexpr unsigned kSegmentBytes = 64, kLineBytes = 128;

/// What one lane of an access has to do with a flag: a word of global memory that is written by an
/// atomic, or by an sc1 store of one value.
struct Signal {
  enum Role : uint8_t {
    Stored,  ///< It writes the flag.
    Counted, ///< It does so with an atomic.
    Ticket,  ///< It also gets the old value back.
    Seen,    ///< It reads the flag after this write.
  };
  uint64_t flag;
  /// How many writes the flag had had before this one.
  uint32_t ordinal;
  Role role;
  /// How long the wave sleeps between its looks, as s_sleep counts.
  uint8_t sleep = 0;
};

struct Trace {
  enum Kind : uint8_t {
    Alu, ///< Nothing but the instructions before it.
    PackedF32,
    Matrix,     ///< `amount` passes.
    Lds,        ///< `amount` cycles of the LDS.
    Fetch,      ///< The wave enters a line of code for the first time. It has one of `accesses`,
    ScalarLoad, ///< as do this and the next five.
    Load,       ///< `amount` segments are new to the workgroup, as for the next two.
    LoadToLds,
    Store,
    WriteBack,
    Invalidate,
    WaitVector, ///< `amount` is the count waited for, as for the next.
    WaitLds,
    Barrier,
    Sleep, ///< `amount` times 64 cycles.
  };
  /// One instruction, after a run of ALU instructions that is measured in issue slots of 4 cycles.
  struct Event {
    Kind kind;
    uint8_t amount, scalarSlots, vectorSlots;
  };
  struct Access {
    /// The instruction's index in the program.
    uint32_t instruction;
    /// Where its parts of `lines` and `signals` end.
    uint32_t linesEnd, signalsEnd;
    /// The distinct segments of its lanes.
    uint16_t segments;
  };
  /// A taken branch refills the wave's instruction buffer.
  static constexpr unsigned kTakenBranchSlots = 4;

  struct Mark {
    size_t events = 0, signals = 0, accesses = 0, lines = 0;
  };

  void scalar(unsigned slots = 1) {
    if ((scalarSlots += slots) >= kLongestRun)
      add(Alu);
  }
  void vector(unsigned slots = 1) {
    if ((vectorSlots += slots) >= kLongestRun)
      add(Alu);
  }
  void add(Kind kind, unsigned amount = 0) {
    events.push_back({kind, uint8_t(std::min(amount, 255u)), scalarSlots, vectorSlots});
    scalarSlots = vectorSlots = 0;
  }
  /// An access puts its `lines`, `signals` and `segments` first.
  void addAccess(Kind kind, unsigned amount, uint32_t instruction) {
    add(kind, amount);
    accesses.push_back({instruction, uint32_t(lines.size()), uint32_t(signals.size()),
                        std::exchange(segments, 0)});
  }
  void finish() {
    add(Alu);
    events.shrink_to_fit();
    accesses.shrink_to_fit();
    lines.shrink_to_fit();
  }
  size_t bytes() const {
    return events.size() * sizeof(Event) + accesses.size() * sizeof(Access) +
           lines.size() * sizeof(uint32_t) + signals.size() * sizeof(Signal);
  }

  Mark mark() const { return {events.size(), signals.size(), accesses.size(), lines.size()}; }
  /// Forgets what followed `to`.
  void rewind(Mark to) {
    events.resize(to.events);
    signals.resize(to.signals);
    accesses.resize(to.accesses);
    lines.resize(to.lines);
  }

  std::vector<Event> events;
  std::vector<Signal> signals;
  std::vector<Access> accesses;
  /// Device addresses divided by kLineBytes, and cut to 32 bits.
  std::vector<uint32_t> lines;
  /// Of the access that is being traced.
  uint16_t segments = 0;

private:
  static constexpr unsigned kLongestRun = 32;
  uint8_t scalarSlots = 0, vectorSlots = 0;
};

/// By wave.
using WorkgroupTrace = std::vector<Trace>;

} // namespace mla::sim

#endif // MLA_SIM_MODEL_TRACE_H
