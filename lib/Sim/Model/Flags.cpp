//===- Flags.cpp - Which workgroups wait for which, in the timing model ---===//

#include "Model/Flags.h"

#include <utility>

namespace mla::sim {

/// A wave waits for at most this many of a flag's latest writes.
static constexpr uint32_t kMostWritesAwaited = 1024;

Flags::Flags(const std::vector<WorkgroupTrace> &traces) : started(traces.size()) {
  for (uint32_t workgroup = 0; workgroup < traces.size(); ++workgroup)
    for (const Trace &trace : traces[workgroup])
      addWave(workgroup, trace);
}

void Flags::addWave(uint32_t workgroup, const Trace &trace) {
  struct Progress {
    uint32_t steps = 0;
    std::vector<const Signal *> sinceLastStep;
  };
  std::unordered_map<uint64_t, Progress> progress;
  for (const Signal &signal : trace.signals) {
    Progress &own = progress[signal.flag];
    uint32_t step = 0;
    if (signal.role == Signal::Counted || signal.role == Signal::Ticket) {
      step = own.steps++;
      for (const Signal *earlier : std::exchange(own.sinceLastStep, {}))
        nextStep[earlier] = step;
    }
    if (signal.role != Signal::Seen) {
      std::vector<Write> &writes = flags[signal.flag].writes;
      writes.resize(std::max<size_t>(writes.size(), signal.ordinal + 1));
      writes[signal.ordinal] = {workgroup, step, signal.role == Signal::Ticket};
    }
    if (own.steps)
      own.sinceLastStep.push_back(&signal);
  }
}

std::optional<Cycles> Flags::readyAt(const Signal &signal) const {
  if (signal.role == Signal::Stored || signal.role == Signal::Counted)
    return 0;
  const std::vector<Write> &writes = flags.at(signal.flag).writes;
  bool isTicket = signal.role == Signal::Ticket;
  if (uint32_t next = signal.ordinal + 1;
      isTicket && next < writes.size() && writes[next].isTicket &&
      writes[next].workgroup != writes[signal.ordinal].workgroup)
    return 0;
  auto found = nextStep.find(&signal);
  uint32_t firstIgnored = found == nextStep.end() ? UINT32_MAX : found->second;
  Cycles ready = 0;
  for (uint32_t back = isTicket; back <= std::min(signal.ordinal, kMostWritesAwaited); ++back) {
    const Write &write = writes[signal.ordinal - back];
    // On the chip, a workgroup that has not started would have come later.
    if (!started[write.workgroup] || write.step >= firstIgnored)
      continue;
    if (!write.sent)
      return std::nullopt;
    ready = std::max(ready, isTicket ? write.issued : write.visible);
  }
  return ready;
}

void Flags::send(const Signal &signal, Cycles issued, Cycles visible) {
  Write &write = flags.at(signal.flag).writes[signal.ordinal];
  write.sent = true;
  write.issued = issued;
  write.visible = visible;
}

void Flags::addPoller(const Signal &signal, Cycles since) {
  flags.at(signal.flag).polledSince.push_back(since);
}

void Flags::removePoller(const Signal &signal, Cycles since) {
  std::vector<Cycles> &all = flags.at(signal.flag).polledSince;
  all.erase(std::ranges::find(all, since));
}

unsigned Flags::pollers(const Signal &signal, Cycles now) const {
  return std::ranges::count_if(flags.at(signal.flag).polledSince,
                               [&](Cycles since) { return since <= now; });
}

} // namespace mla::sim
