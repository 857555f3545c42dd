//===- State.h - The objects behind the HIP calls ---------------*- C++ -*-===//

#ifndef MLA_SIM_HIP_STATE_H
#define MLA_SIM_HIP_STATE_H

#include "Error.h"
#include "Launch.h"

#include <chrono>
#include <functional>
#include <map>
#include <optional>
#include <thread>

#define MLAC_SIM_EXPORT extern "C" __attribute__((visibility("default")))

namespace mla::sim {

/// Work for a stream. It runs without the state's lock.
using Command = std::function<void()>;

struct Graph {
  std::vector<Command> commands;
};

/// The values of hipStreamCaptureMode.
enum CaptureMode { kGlobalCapture, kThreadLocalCapture, kRelaxedCapture };

struct Stream {
  int device = 0;
  /// Set while the stream is being captured.
  std::optional<Graph> capture;
  bool captureInvalidated = false;
  int captureMode = kGlobalCapture;
  std::thread::id capturingThread;
};

struct Event {
  std::optional<std::chrono::steady_clock::time_point> recorded;
};

struct Function {
  std::shared_ptr<const CodeObject> code;
  const Kernel *kernel;
};

/// Handles are never reused, so a stale one is always refused. Call with the state's lock held.
void *newHandle();

/// Objects by handle.
template <typename T>
class Handles {
public:
  explicit Handles(const char *kind) : kind(kind) {}

  void *add(std::shared_ptr<T> object) {
    void *handle = newHandle();
    objects[handle] = std::move(object);
    return handle;
  }
  const std::shared_ptr<T> &get(void *handle) const {
    auto found = objects.find(handle);
    if (found == objects.end())
      throw Error(Status::InvalidHandle, format("%p is not a live %s", handle, kind));
    return found->second;
  }
  void remove(void *handle) {
    get(handle);
    objects.erase(handle);
  }

  std::map<void *, std::shared_ptr<T>> objects;

private:
  const char *kind;
};

struct Fault {
  std::string function;
  int64_t callsLeft;
  int error;
};

struct State {
  /// Reads the environment.
  State();

  /// Throws unless there is such a device.
  const Device &device(int ordinal) const;
  /// A null handle is the default stream of the current device.
  Stream &stream(void *handle);
  /// Returns false for an unknown name or a value out of range.
  bool setOption(std::string_view name, int64_t value);

  std::mutex mutex;
  /// What is wrong with the environment. If anything is, every HIP call fails.
  std::string environmentError;
  std::vector<Device> devices;
  Options options;
  AddressSpace memory;
  Report report;
  /// By device: the lines that its last launch wrote, if that is in the report.
  std::map<int, std::vector<uint32_t>> written;
  std::vector<Fault> faults;
  Handles<const CodeObject> modules{"module"};
  Handles<Function> functions{"function"};
  Handles<Stream> streams{"stream"};
  Handles<Event> events{"event"};
  Handles<Graph> graphs{"graph"}, executables{"instantiated graph"};

private:
  std::vector<Stream> defaultStreams;
};

State &state();

struct ThreadState {
  int device = 0;
  int captureMode = kGlobalCapture;
  int lastStatus = 0;
  std::string lastMessage, report;
};
ThreadState &threadState();

/// One HIP call in progress. It holds the state's lock.
struct Call {
  State &state;
  std::unique_lock<std::mutex> lock;

  /// Adds `command` to the stream's capture, or else unlocks and runs it.
  void enqueue(void *stream, Command command);
  /// Throws if the stream is being captured, which spoils the capture.
  void refuseIfCapturing(Stream &stream);
  /// The same for the captures that forbid this thread to allocate or wait, by their modes and the
  /// thread's: its own, and those of all threads in the global mode.
  void refuseUnlessCapturesAllow();
  /// The same for every capture in the process. HIP's synchronous calls heed no mode.
  void refuseDuringAnyCapture();
};

/// Runs the body of the HIP function `name`, unless a fault is due, and returns its status.
int enter(const char *name, const std::function<void(Call &)> &body) noexcept;

/// Throws if an argument is null.
template <typename T>
T &required(T *pointer, const char *name) {
  if (!pointer)
    throw Error(Status::InvalidValue, format("%s is null", name));
  return *pointer;
}

} // namespace mla::sim

#endif // MLA_SIM_HIP_STATE_H
