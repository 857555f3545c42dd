//===- Timing.cpp - Replays a launch's traces against a model of the chip -===//
//
// Each wave issues in order and stalls at its waits and barriers. Waves compete for their SIMD's
// vector ALU and matrix core, and for their compute unit's LDS and memory path. MemorySystem has
// what lies beyond that, and Flags the waits between workgroups.
//
//===----------------------------------------------------------------------===//

#include "Model/Timing.h"
#include "Isa/Opcode.h"
#include "Memory.h"
#include "Model/Constants.h"
#include "Model/Flags.h"
#include "Model/MemorySystem.h"

#include <deque>
#include <list>
#include <map>
#include <numeric>
#include <utility>

namespace mla::sim {
namespace {

/// What a wave may wait for: a memory instruction, by its index in the program, or one of these.
enum Cause : uint32_t {
  kOtherWorkgroups = UINT32_MAX - 5,
  kColdCode,
  kVectorQueue,
  kDispatcher,
  kFinalWriteBack,
  kUnlisted
};
constexpr const char *kCauseNames[] = {"other workgroups", "cold code",
                                       "room in the vector memory queue", "the dispatcher",
                                       "the write-back at the end"};

struct Completion {
  Cycles time = 0;
  uint32_t cause = kUnlisted;
};

Completion later(Completion a, Completion b) { return a.time < b.time ? b : a; }

/// A wave's latest requests of one kind, which complete in order.
template <unsigned Capacity>
struct Completions {
  void push(Completion next) {
    next = later(allBut(0), next);
    latest[++count % latest.size()] = next;
  }
  /// When no more than `left` are outstanding.
  Completion allBut(unsigned left) const {
    return left < count ? latest[(count - left) % latest.size()] : Completion{};
  }
  /// When the counter has room for another.
  Completion hasRoom() const { return allBut(Capacity - 1); }

  std::array<Completion, Capacity + 1> latest{};
  size_t count = 0;
};

/// One link of a chain of waits.
struct Stall {
  const Stall *previous;
  Cycles start;
  Completion until;
};

/// An access of a trace, with its parts.
struct Request {
  const Instruction &instruction;
  unsigned segments;
  std::span<const uint32_t> lines;
  std::span<const Signal> signals;
};

struct ModelWave {
  const Trace *trace;
  unsigned die, simd;
  Cycles time;
  const Stall *lastStall;
  size_t nextEvent = 0, nextAccess = 0;
  /// Whether the ALU instructions before the next event have run.
  bool ranAlu = false;
  bool atBarrier = false;

  /// The signals before this have what they wait for, by `signalsReady`.
  size_t nextSignal = 0;
  Cycles signalsReady = 0;
  /// Set while it waits for another workgroup.
  std::optional<Cycles> blockedSince;

  Completions<63> memory;
  Completions<15> lds, scalarLoads;

  Request nextRequest(const Program &program) const {
    const Trace::Access &access = trace->accesses[nextAccess];
    Trace::Access before = nextAccess ? trace->accesses[nextAccess - 1] : Trace::Access{};
    return {program[access.instruction], access.segments,
            std::span(trace->lines).first(access.linesEnd).subspan(before.linesEnd),
            std::span(trace->signals).first(access.signalsEnd).subspan(before.signalsEnd)};
  }

  bool ended() const { return nextEvent == trace->events.size(); }
};

using ModelWorkgroup = std::vector<ModelWave>;

struct ComputeUnit {
  std::list<ModelWorkgroup> workgroups;
  std::array<Pipe, kSimdsPerComputeUnit> alu, matrix;
  Pipe lds;
  /// Vector memory instructions wait in `queue` for `path`, which holds each until all of its lines
  /// have hit the L1 or have a place in `misses`.
  Window queue{kVectorQueueEntries};
  Pipe path;
  Window misses{kMissesInFlight};
  Cache l1{kL1Bytes}, scalarCache{kScalarCacheBytes};
  /// When each line of code arrives.
  std::unordered_map<uint64_t, Cycles> code;
  unsigned wavesPlaced = 0;
};

class Model {
public:
  Model(const Device &device, const Program &program, const std::vector<WorkgroupTrace> &traces,
        const Caches &before)
      : memory(device, before.written, before.dirtyLlc), program(program), traces(traces),
        flags(traces), units(device.computeUnits), clockMhz(device.chip->clockMhz),
        nextWorkgroup(device.computeUnits % kDies ? 1 : kDies) {
    std::iota(nextWorkgroup.begin(), nextWorkgroup.end(), 0);
  }

  Estimate run(unsigned occupancy) {
    for (unsigned round = 0; round < occupancy; ++round)
      for (ComputeUnit &unit : units)
        dispatch(unit, 0);
    for (limit = kSliceCycles; finished < traces.size(); limit += kSliceCycles) {
      memory.advanceTo(limit - kSliceCycles);
      for (ComputeUnit &unit : units)
        advance(unit);
    }
    waitFor(end, lastStall, {memory.writeBackAll(end), kFinalWriteBack});

    Estimate estimate{.microseconds = sinceLaunch(end),
                      .launchMicroseconds = sinceLaunch(0),
                      .latencyMicroseconds = kHbmNs / 1e3,
                      .bytesPerMicrosecond = memory.bytesPerCycle * clockMhz,
                      .criticalWaits = criticalWaits()};
    auto note = [&](Estimate::Resource resource, Cycles busy) {
      estimate.busy[resource] =
          std::max(estimate.busy[resource], busy / clockMhz / estimate.microseconds);
    };
    note(Estimate::kMemory, memory.busy());
    note(Estimate::kIssue, longestIssue);
    for (const ComputeUnit &unit : units) {
      note(Estimate::kLds, unit.lds.busy);
      for (unsigned simd = 0; simd < kSimdsPerComputeUnit; ++simd) {
        note(Estimate::kIssue, unit.alu[simd].busy);
        note(Estimate::kMatrix, unit.matrix[simd].busy);
      }
    }
    return estimate;
  }

  MemorySystem memory;

private:
  double sinceLaunch(Cycles time) const { return kDispatchNs / 1e3 + time / clockMhz; }

  std::vector<Estimate::Wait> criticalWaits() const {
    std::map<uint32_t, Estimate::Wait> byCause;
    for (const Stall *stall = lastStall; stall; stall = stall->previous) {
      Estimate::Wait &wait = byCause[stall->until.cause];
      ++wait.count;
      wait.firstAt = sinceLaunch(stall->start);
      wait.microseconds += (stall->until.time - stall->start) / clockMhz;
    }
    std::vector<Estimate::Wait> waits;
    for (auto &[cause, wait] : byCause) {
      wait.cause = cause >= kOtherWorkgroups ? kCauseNames[cause - kOtherWorkgroups]
                                             : program.describe(program[cause]);
      waits.push_back(std::move(wait));
    }
    std::ranges::sort(waits, {}, &Estimate::Wait::firstAt);
    return waits;
  }

  void waitFor(Cycles &time, const Stall *&last, Completion until) {
    if (until.time <= time)
      return;
    if (until.cause != kUnlisted)
      last = &stalls.emplace_back(Stall{last, time, until});
    time = until.time;
  }
  void waitFor(ModelWave &wave, Completion until) { waitFor(wave.time, wave.lastStall, until); }

  /// Each die runs its own workgroups, unless the device's compute units do not divide among them.
  void dispatch(ComputeUnit &unit, Cycles time, const Stall *last = nullptr) {
    size_t &next = nextWorkgroup[(&unit - units.data()) % nextWorkgroup.size()];
    if (next >= traces.size())
      return;
    size_t index = std::exchange(next, next + nextWorkgroup.size());
    flags.start(index);
    Pipe &dispatcher = dispatchers[dieOf(index)];
    dispatcher.take(time, memory.cycles(kWorkgroupNs) * memory.copies);
    waitFor(time, last, {dispatcher.free, kDispatcher});
    ModelWorkgroup &group = unit.workgroups.emplace_back();
    for (const Trace &trace : traces[index]) {
      group.push_back(
          {&trace, dieOf(index), unit.wavesPlaced++ % kSimdsPerComputeUnit, time, last});
      uint64_t slots = 0;
      for (const Trace::Event &event : trace.events)
        slots += event.scalarSlots + event.vectorSlots + issues(event.kind);
      longestIssue = std::max(longestIssue, slots * kSlotCycles);
    }
  }

  /// Whether an event is an instruction that its runs of slots do not count.
  static bool issues(Trace::Kind kind) {
    return kind != Trace::Alu && kind != Trace::Fetch && kind != Trace::WaitVector &&
           kind != Trace::WaitLds;
  }

  /// Runs the unit's waves, earliest first, until all are past `limit`.
  void advance(ComputeUnit &unit) {
    while (true) {
      ModelWave *earliest = nullptr;
      auto owner = unit.workgroups.end();
      for (auto group = unit.workgroups.begin(); group != unit.workgroups.end(); ++group) {
        for (ModelWave &wave : *group) {
          if (wave.time < (earliest ? earliest->time : limit) && !wave.atBarrier && !wave.ended()) {
            earliest = &wave;
            owner = group;
          }
        }
      }
      if (!earliest)
        return;
      step(unit, *earliest);
      if (earliest->atBarrier || earliest->ended())
        synchronize(unit, owner);
    }
  }

  /// Releases a barrier or ends the workgroup, if no wave of it is still running.
  void synchronize(ComputeUnit &unit, std::list<ModelWorkgroup>::iterator group) {
    bool anyWaits = false;
    for (const ModelWave &wave : *group) {
      if (!wave.atBarrier && !wave.ended())
        return;
      anyWaits |= wave.atBarrier;
    }
    auto slowest = [&] { return std::ranges::max_element(*group, {}, &ModelWave::time); };
    if (anyWaits) {
      auto last = slowest();
      for (ModelWave &wave : *group) {
        if (std::exchange(wave.atBarrier, false)) {
          wave.time = last->time;
          wave.lastStall = last->lastStall;
        }
      }
      return;
    }
    for (ModelWave &wave : *group)
      waitFor(wave, wave.memory.allBut(0));
    auto last = slowest();
    dispatch(unit, last->time, last->lastStall);
    if (last->time > end) {
      end = last->time;
      lastStall = last->lastStall;
    }
    unit.workgroups.erase(group);
    ++finished;
  }

  void fetchCode(ComputeUnit &unit, ModelWave &wave, const Request &request) {
    auto line = unit.code.try_emplace(request.instruction.address / kLineBytes,
                                      wave.time + memory.cycles(kColdCodeNs));
    waitFor(wave, {line.first->second, kColdCode});
  }

  Cycles loadScalarLine(ComputeUnit &unit, ModelWave &wave, const Request &request, uint32_t line) {
    if (request.instruction.sc1)
      return memory.reachLlc(wave.time);
    if (auto arrival = unit.scalarCache.find(line))
      return *arrival;
    // No L2 keeps kernel arguments.
    bool isArgument = line < Region::kImageStart / kLineBytes;
    return unit.scalarCache.insert(
        line, isArgument ? memory.reachHbm(wave.time)
                         : memory.read(wave.die, wave.time, line, /*streaming=*/false));
  }

  void loadScalars(ComputeUnit &unit, ModelWave &wave, const Request &request) {
    waitFor(wave, wave.scalarLoads.hasRoom());
    Cycles answer = wave.time + memory.cycles(kScalarCacheNs);
    for (uint32_t line : request.lines)
      answer = std::max(answer, loadScalarLine(unit, wave, request, line));
    wave.scalarLoads.push({answer, request.instruction.index});
  }

  /// One line of a vector access, past the L1.
  Cycles reachL2(unsigned die, Cycles start, const Request &request, uint32_t line) {
    const Instruction &instruction = request.instruction;
    auto signal = std::ranges::find(request.signals, line, [](const Signal &signal) {
      return uint32_t(signal.flag / kLineBytes);
    });
    bool isFlag = signal != request.signals.end();
    if (instruction.opcode->direction == Opcode::Load)
      return isFlag ? memory.reachLlc(start) : memory.read(die, start, line, instruction.nt);
    if (isFlag || instruction.opcode->direction == Opcode::Atomic)
      return memory.update(die, start, line, isFlag ? flags.pollers(*signal, start) : 0);
    return memory.write(die, start, line, /*throughL2=*/instruction.sc1);
  }

  /// Returns when the last line is answered. The path is the request's until `unit.path.free`.
  Cycles moveLines(ComputeUnit &unit, unsigned die, const Request &request) {
    const Instruction &instruction = request.instruction;
    bool usesL1 =
        instruction.opcode->direction == Opcode::Load && !instruction.sc1 && !instruction.nt;
    Cycles &now = unit.path.free;
    // Scratch has no lines, and is taken to stay in L2.
    Cycles answer = now + memory.cycles(request.segments && request.lines.empty() ? kL2Ns : kL1Ns);
    for (uint32_t line : request.lines) {
      std::optional<Cycles> arrival = usesL1 ? unit.l1.find(line) : std::nullopt;
      if (!arrival) {
        now = std::max(now, unit.misses.hasRoom());
        arrival = reachL2(die, now, request, line);
        unit.misses.holdUntil(*arrival);
        if (usesL1)
          unit.l1.insert(line, *arrival);
      }
      answer = std::max(answer, *arrival);
    }
    return answer;
  }

  void accessMemory(ComputeUnit &unit, ModelWave &wave, Trace::Kind kind, const Request &request) {
    waitFor(wave, wave.memory.hasRoom());
    waitFor(wave, {unit.queue.hasRoom(), kVectorQueue});
    double bytes = request.segments * kSegmentBytes;
    unit.path.take(wave.time, std::max(kSlotCycles, bytes / kComputeUnitBytesPerCycle));
    if (kind == Trace::LoadToLds)
      unit.lds.take(wave.time, bytes / kLdsLoadBytesPerCycle);

    Cycles answer = 0;
    if (kind == Trace::Invalidate) {
      unit.l1.clear();
      answer = unit.path.free = memory.invalidate(wave.die, unit.path.free);
    } else if (kind == Trace::WriteBack && request.instruction.sc1) {
      answer = memory.writeBack(wave.die, unit.path.free);
    } else {
      answer = moveLines(unit, wave.die, request);
    }
    unit.queue.holdUntil(unit.path.free);
    wave.memory.push({answer, request.instruction.index});
    for (const Signal &signal : request.signals)
      if (signal.role != Signal::Seen)
        flags.send(signal, wave.time, answer);
  }

  /// Whether the next access has what it needs of other workgroups by the wave's time. If not, the
  /// wave is moved on to when it should ask again.
  bool awaitSignals(ModelWave &wave) {
    for (; wave.nextSignal < wave.trace->accesses[wave.nextAccess].signalsEnd; ++wave.nextSignal) {
      const Signal &signal = wave.trace->signals[wave.nextSignal];
      std::optional<Cycles> ready = flags.readyAt(signal);
      // Its polls begin once its own accesses are through.
      Cycles polling = wave.memory.allBut(0).time;
      if (ready && wave.blockedSince) {
        wave.time = *std::exchange(wave.blockedSince, std::nullopt);
        if (signal.role == Signal::Seen)
          flags.removePoller(signal, std::max(wave.time, polling));
      } else if (!ready) {
        if (!wave.blockedSince && signal.role == Signal::Seen)
          flags.addPoller(signal, std::max(wave.time, polling));
        wave.blockedSince = wave.blockedSince.value_or(wave.time);
        wave.time = limit;
        return false;
      }
      // On average, the write comes in the middle of a sleep.
      wave.signalsReady = std::max(wave.signalsReady, *ready + signal.sleep * kSleepCycles / 2);
    }
    if (wave.signalsReady <= wave.time)
      return true;
    // What it waits for may be held up by its own earlier accesses, which then get the blame.
    Completion own = wave.memory.allBut(0);
    waitFor(wave, {std::min(own.time, wave.signalsReady), own.cause});
    waitFor(wave, {wave.signalsReady, kOtherWorkgroups});
    return false;
  }

  /// Returns false if the wave must come back to the event later.
  bool issue(ComputeUnit &unit, ModelWave &wave, const Trace::Event &event) {
    Pipe &alu = unit.alu[wave.simd], &matrix = unit.matrix[wave.simd];
    switch (event.kind) {
    case Trace::PackedF32:
    case Trace::Matrix: {
      if (wave.time < matrix.free) {
        wave.time = matrix.free;
        return false;
      }
      // Packed f32 cannot run beside an MFMA.
      bool isPacked = event.kind == Trace::PackedF32;
      matrix.take(wave.time, isPacked ? kSlotCycles : event.amount * kSlotCycles);
      alu.take(wave.time, isPacked ? kSlotCycles : kMatrixIssueCycles);
      break;
    }
    case Trace::Lds:
      waitFor(wave, wave.lds.hasRoom());
      wave.lds.push({unit.lds.take(wave.time, event.amount) + event.amount + kLdsLatencyCycles});
      break;
    case Trace::Fetch:
    case Trace::ScalarLoad:
    case Trace::Load:
    case Trace::LoadToLds:
    case Trace::Store:
    case Trace::WriteBack:
    case Trace::Invalidate: {
      if (!awaitSignals(wave))
        return false;
      Request request = wave.nextRequest(program);
      ++wave.nextAccess;
      if (event.kind == Trace::Fetch)
        fetchCode(unit, wave, request);
      else if (event.kind == Trace::ScalarLoad)
        loadScalars(unit, wave, request);
      else
        accessMemory(unit, wave, event.kind, request);
      break;
    }
    case Trace::WaitVector:
      waitFor(wave, wave.memory.allBut(event.amount));
      break;
    case Trace::WaitLds:
      waitFor(wave, wave.lds.allBut(event.amount));
      if (!event.amount)
        waitFor(wave, wave.scalarLoads.allBut(0));
      break;
    case Trace::Barrier:
      wave.atBarrier = true;
      break;
    case Trace::Sleep:
      waitFor(wave, {wave.time + event.amount * kSleepCycles, kOtherWorkgroups});
      break;
    case Trace::Alu:
      break;
    }
    return true;
  }

  /// An event and the run before it are separate steps, so that events meet in the order of time.
  void step(ComputeUnit &unit, ModelWave &wave) {
    const Trace::Event &event = wave.trace->events[wave.nextEvent];
    if (!std::exchange(wave.ranAlu, true) && event.vectorSlots + event.scalarSlots) {
      if (event.vectorSlots)
        wave.time = unit.alu[wave.simd].take(wave.time, event.vectorSlots * kSlotCycles);
      wave.time += (event.vectorSlots + event.scalarSlots) * kSlotCycles;
    } else if (issue(unit, wave, event)) {
      wave.time += issues(event.kind) * kSlotCycles;
      wave.ranAlu = false;
      ++wave.nextEvent;
    }
  }

  const Program &program;
  const std::vector<WorkgroupTrace> &traces;
  Flags flags;
  std::vector<ComputeUnit> units;
  const double clockMhz;
  std::array<Pipe, kDies> dispatchers;
  /// Of each die, or of the device.
  std::vector<size_t> nextWorkgroup;
  std::deque<Stall> stalls;
  /// Of the wave that ended last.
  const Stall *lastStall = nullptr;
  size_t finished = 0;
  /// The end of the slice that is being run.
  Cycles limit = 0;
  Cycles end = 0, longestIssue = 0;
};

} // namespace

const char *Estimate::bound() const {
  auto busiest = std::ranges::max_element(busy);
  return *busiest < 0.5 ? "latency" : kNames[busiest - busy.begin()];
}

Estimate estimateTime(const Device &device, const Program &program, unsigned occupancy,
                      const std::vector<WorkgroupTrace> &traces, Caches &caches) {
  Model model(device, program, traces, caches);
  Estimate estimate = model.run(occupancy);
  caches.written = std::move(model.memory.written);
  return estimate;
}

} // namespace mla::sim
