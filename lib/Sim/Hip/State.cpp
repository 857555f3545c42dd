//===- State.cpp - Shared state, errors and the simulator's own calls -----===//

#include "Hip/State.h"
#include "mla/Sim/SimApi.h"

#include "llvm/ADT/StringExtras.h"

namespace mla::sim {

static constexpr unsigned kMaxComputeUnits = 1024, kMaxThreads = 1024;
/// hipStreamLegacy and hipStreamPerThread are the handles 1 and 2.
static constexpr uintptr_t kLastBuiltInStream = 2;

State::State() {
  const char *list = std::getenv("MLAC_SIM_DEVICES");
  for (llvm::StringRef entry : llvm::split(list && *list ? list : "gfx950,gfx942", ',')) {
    auto [arch, units] = entry.trim().split(':');
    const Chip *chip = findChip(arch.lower());
    unsigned count = chip ? chip->computeUnits : 0;
    if ((!units.empty() && units.getAsInteger(10, count)) || !chip || !count ||
        count > kMaxComputeUnits) {
      environmentError =
          format("MLAC_SIM_DEVICES has `%s`; a device is gfx950 or gfx942, perhaps with `:` "
                 "and 1 to %u compute units",
                 entry.str().c_str(), kMaxComputeUnits);
      return;
    }
    defaultStreams.push_back({int(devices.size())});
    devices.push_back({int(devices.size()), chip, count});
  }
  for (llvm::StringRef name : {"checks", "seed", "threads", "keep_going", "timing", "lockstep",
                               "dirty_llc", "max_instructions"}) {
    std::string variable = "MLAC_SIM_" + name.upper();
    llvm::StringRef text = std::getenv(variable.c_str());
    if (int64_t value = 0;
        !text.empty() && (text.getAsInteger(10, value) || !setOption(name, value)))
      environmentError = variable + " cannot be `" + text.str() + "`";
  }
}

bool State::setOption(std::string_view name, int64_t value) {
  auto set = [&](auto &option, int64_t least, int64_t most) {
    if (value < least || value > most)
      return false;
    option = value;
    return true;
  };
  return name == "checks"       ? set(options.checks, 0, 1)
         : name == "keep_going" ? set(options.keepGoing, 0, 1)
         : name == "timing"     ? set(options.timing, 0, 1)
         : name == "lockstep"   ? set(options.lockstep, 0, 1)
         : name == "dirty_llc"  ? set(options.dirtyLlc, 0, 1)
         : name == "seed"       ? set(options.seed, 0, INT64_MAX)
         : name == "threads"
             ? set(options.threads, 0, kMaxThreads)
             : name == "max_instructions" && set(options.maxInstructions, 1, INT64_MAX);
}

const Device &State::device(int ordinal) const {
  if (size_t(ordinal) >= devices.size())
    throw Error(Status::InvalidDevice,
                format("there is no device %d; there are %zu", ordinal, devices.size()));
  return devices[ordinal];
}

Stream &State::stream(void *handle) {
  if (reinterpret_cast<uintptr_t>(handle) <= kLastBuiltInStream)
    return defaultStreams[threadState().device];
  return *streams.get(handle);
}

void *newHandle() {
  constexpr uintptr_t step = 64;
  static uintptr_t last = 0;
  return reinterpret_cast<void *>(last += step);
}

State &state() {
  // Never destroyed: other libraries may free their buffers while the process exits.
  static State *shared = new State;
  return *shared;
}

ThreadState &threadState() {
  thread_local ThreadState own;
  return own;
}

void Call::enqueue(void *handle, Command command) {
  Stream &stream = state.stream(handle);
  if (stream.capture)
    return stream.capture->commands.push_back(std::move(command));
  lock.unlock();
  command();
}

void Call::refuseUnlessCapturesAllow() {
  for (const auto &[handle, stream] : state.streams.objects) {
    int laxer = std::max(stream->captureMode, threadState().captureMode);
    if (laxer == kGlobalCapture ||
        (laxer == kThreadLocalCapture && stream->capturingThread == std::this_thread::get_id()))
      refuseIfCapturing(*stream);
  }
}

void Call::refuseDuringAnyCapture() {
  for (const auto &[handle, stream] : state.streams.objects)
    refuseIfCapturing(*stream);
}

void Call::refuseIfCapturing(Stream &stream) {
  if (stream.capture) {
    stream.captureInvalidated = true;
    throw Error(Status::StreamCaptureUnsupported,
                "it is not allowed while a stream is being captured");
  }
}

int enter(const char *name, const std::function<void(Call &)> &body) noexcept {
  auto fail = [&](Status status, const char *why) {
    threadState().lastMessage = format("%s: %s", name, why);
    return threadState().lastStatus = int(status);
  };
  try {
    Call call{state(), std::unique_lock(state().mutex)};
    int injected = 0;
    std::erase_if(call.state.faults, [&](Fault &fault) {
      bool due = fault.function == name && --fault.callsLeft == 0;
      injected = due ? fault.error : injected;
      return due;
    });
    if (injected)
      return fail(Status(injected), "a fault was injected");
    if (!call.state.environmentError.empty())
      return fail(Status::InvalidValue, call.state.environmentError.c_str());
    body(call);
    return 0;
  } catch (const Error &error) {
    return fail(error.status, error.what());
  } catch (const std::bad_alloc &) {
    return fail(Status::OutOfMemory, "the host is out of memory");
  } catch (const std::exception &error) {
    return fail(Status::Unknown, error.what());
  }
}

} // namespace mla::sim

using namespace mla::sim;

int mlacSimSetOption(const char *name, int64_t value) {
  return enter(__func__, [&](Call &call) {
    if (!call.state.setOption(&required(name, "name"), value))
      throw Error(Status::InvalidValue,
                  format("there is no option `%s` that can be %ld", name, value));
  });
}

const char *mlacSimLastError() { return threadState().lastMessage.c_str(); }

const char *mlacSimReport() {
  std::lock_guard lock(state().mutex);
  return (threadState().report = state().report.toJson()).c_str();
}

void mlacSimResetReport() {
  std::lock_guard lock(state().mutex);
  state().report = {};
  state().written.clear();
}

int64_t mlacSimLiveCount(const char *kind) {
  State &all = state();
  std::lock_guard lock(all.mutex);
  std::string_view name = kind ? kind : "";
  return name == "allocations"     ? all.memory.count(Region::Allocation)
         : name == "registrations" ? all.memory.count(Region::Registration)
         : name == "modules"       ? all.modules.objects.size()
         : name == "streams"       ? all.streams.objects.size()
         : name == "events"        ? all.events.objects.size()
         : name == "graphs"        ? all.graphs.objects.size() + all.executables.objects.size()
                                   : -1;
}

int mlacSimInjectFault(const char *function, int64_t nth, int error) {
  return enter(__func__, [&](Call &call) {
    if (!function)
      return call.state.faults.clear();
    if (!std::string_view(function).starts_with("hip") || nth < 1 || error == 0)
      throw Error(Status::InvalidValue,
                  "it needs a HIP function, a count from 1 and an error that is not 0");
    call.state.faults.push_back({function, nth, error});
  });
}
