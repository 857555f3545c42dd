//===- Flags.h - Which workgroups wait for which, in the timing model -*- C++ -*-===//
//
// The run's order of workgroups is not the chip's, and keeping all of it would chain them one after
// another. So only two things wait: a poll, for the writes that it saw, and the last ticket of a
// counter, for those before it. Both follow the run's order, so they cannot wait in a circle.
//
// A wave with an atomic on a flag both before and after it looks is taken to be one of a group that
// goes through the same steps. It does not wait for the others' later steps, though the run may
// have put them first: those that count themselves out of a barrier hold no one in it.
//
//===----------------------------------------------------------------------===//

#ifndef MLA_SIM_MODEL_FLAGS_H
#define MLA_SIM_MODEL_FLAGS_H

#include "Model/Resources.h"
#include "Model/Trace.h"

#include <optional>
#include <unordered_map>

namespace mla::sim {

class Flags {
public:
  explicit Flags(const std::vector<WorkgroupTrace> &traces);

  void start(size_t workgroup) { started[workgroup] = true; }

  /// When the instruction with this signal may issue; nothing while that is not yet known.
  std::optional<Cycles> readyAt(const Signal &signal) const;
  void send(const Signal &signal, Cycles issued, Cycles visible);

  /// A wave polls the flag from `since` until the write that it waits for has been sent.
  void addPoller(const Signal &signal, Cycles since);
  void removePoller(const Signal &signal, Cycles since);
  unsigned pollers(const Signal &signal, Cycles now) const;

private:
  struct Write {
    uint32_t workgroup = 0;
    /// For an atomic, how many its wave had made on the flag before.
    uint32_t step = 0;
    bool isTicket = false, sent = false;
    Cycles issued = 0, visible = 0;
  };
  struct Flag {
    /// By ordinal.
    std::vector<Write> writes;
    std::vector<Cycles> polledSince;
  };
  void addWave(uint32_t workgroup, const Trace &trace);

  std::unordered_map<uint64_t, Flag> flags;
  /// The first step that a signal does not wait for, if there is one.
  std::unordered_map<const Signal *, uint32_t> nextStep;
  std::vector<bool> started;
};

} // namespace mla::sim

#endif // MLA_SIM_MODEL_FLAGS_H
