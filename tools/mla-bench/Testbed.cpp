#include "Testbed.h"

#include "mla/Runtime/Plan.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <chrono>

namespace mla {
namespace {

/// The copies together are this many times the size of the GPU's own cache. A cache that resists
/// streams may keep a part of them, which is then small.
constexpr int64_t cacheMultiple = 16;
constexpr int64_t mostCopies = 1024;
/// A graph of short calls gets more of them, so that the gap between replays does not show.
constexpr int64_t leastCalls = 8, mostShortCalls = 64, bytesPerGraph = int64_t{2} << 30;
constexpr int warmUps = 3;
constexpr int64_t oracleKeys = 1 << 16;
constexpr int64_t vectorBytes = 16, spacerBytes = 16 << 10;

int64_t roundUp(int64_t value, int64_t step) { return (value + step - 1) / step * step; }

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

} // namespace

KernelSpec spacerSpec(const std::string &target) {
  return canonical({.op = KernelOp::Stream, .target = target, .schedule = "overlap=0,unroll=1"});
}

SolvedProblem::SolvedProblem(const Recipe &recipe, bool isChecked)
    : problem(generateProblem(recipe)),
      exact(isChecked ? solveSample(problem, oracleKeys) : std::vector<ExactRow>()) {}

Testbed::Testbed(Device &device, SolvedProblem solved, const Launcher *spacer, int samples)
    : device(device), spacer(spacer), samples(samples), problem(std::move(solved.problem)),
      exact(std::move(solved.exact)), tensors(device, problem), stream(device.createStream()) {
  constexpr int64_t alignment = 4096;
  int64_t valueBytes = tensors.kv.size();
  int64_t scaleBytes = problem.shape.aside == CacheFormat::InTensor ? tensors.kvScale.size() : 0;
  scalesOffset = roundUp(valueBytes, alignment);
  copyBytes = scalesOffset + roundUp(scaleBytes, alignment);

  int64_t owned = std::max<int64_t>(problem.ownedBytes(), 1);
  copies = std::clamp<int64_t>(cacheMultiple * device.info().cacheBytes / owned + 1, 2, mostCopies);
  calls = device.isSimulated()
              ? copies
              : roundUp(std::clamp(bytesPerGraph / owned, leastCalls, mostShortCalls), copies);

  pool = device.allocate(copies * copyBytes);
  auto *first = static_cast<char *>(pool.get());
  device.fill(first, 0xFF, copyBytes);
  device.copy(first, tensors.kv.view.data, valueBytes, Direction::OnDevice);
  if (scaleBytes > 0)
    device.copy(first + scalesOffset, tensors.kvScale.view.data, scaleBytes, Direction::OnDevice);
  repeatOnDevice(device, first, copies * copyBytes, copyBytes);
  tensors.args.stream = stream.get();

  if (spacer) {
    spacerMemory = device.allocate(spacerBytes + vectorBytes);
    device.fill(spacerMemory.get(), 0, spacerBytes);
    spacerMicroseconds = median(timeSteps(mostShortCalls, [&](int) { launchSpacer(); }));
  }
}

void Testbed::launchSpacer() {
  KernelArguments arguments;
  arguments.input.data = spacerMemory.get();
  arguments.input.size0 = spacerBytes;
  arguments.output.data = static_cast<char *>(spacerMemory.get()) + spacerBytes;
  arguments.workgroups = spacer->gridFor(spacerBytes);
  spacer->launch(arguments, stream.get());
}

std::vector<double> Testbed::timeSteps(int count, const std::function<void(int)> &step) {
  Handle graph = device.capture(stream.get(), [&] {
    for (int i = 0; i < count; ++i)
      step(i);
  });
  // Everything is queued at once, so the GPU never waits for the host between two events.
  std::vector<Handle> events(samples + 1);
  for (Handle &event : events)
    event = device.createEvent();
  for (int i = -warmUps + 1; i <= samples; ++i) {
    device.replay(graph.get(), stream.get());
    if (i >= 0)
      device.record(events[i].get(), stream.get());
  }
  std::vector<double> times;
  for (int i = 0; i < samples; ++i)
    times.push_back(device.microsecondsBetween(events[i].get(), events[i + 1].get()) / count);
  return times;
}

void Testbed::timeCalls(const std::function<void(char *)> &call, Json &record) {
  auto cache = [&](int i) { return static_cast<char *>(pool.get()) + i % copies * copyBytes; };
  record["caches"] = copies;
  record["calls_per_replay"] = calls;

  // How long the simulator takes says nothing about a GPU, so it gives its own figures instead.
  if (device.isSimulated()) {
    Handle graph = device.capture(stream.get(), [&] {
      for (int i = 0; i < calls; ++i)
        call(cache(i));
    });
    takeSimulatorReport();
    device.replay(graph.get(), stream.get());
    Json counts = Json::parse(takeSimulatorReport());
    for (const char *name : {"instructions", "global_read_bytes", "global_write_bytes"})
      record[name] = counts[name].get<int64_t>() / calls;
    if (counts.contains("modelled_microseconds"))
      record["modelled_microseconds"] = counts["modelled_microseconds"].get<double>() / calls;
    return;
  }

  std::vector<double> times = timeSteps(calls, [&](int i) {
    launchSpacer();
    call(cache(i));
  });
  for (double &time : times)
    time -= spacerMicroseconds;
  record["microseconds"] = median(times);
  record["spacer_microseconds"] = spacerMicroseconds;
  record["samples"] = times;
}

void Testbed::timeDecode(const mlac::Plan &plan, Json &record) {
  tensors.prepare(plan);
  mlac_decode_args args = tensors.args;
  timeCalls(
      [&](char *cache) {
        args.kv.data = cache;
        if (problem.shape.aside == CacheFormat::InTensor)
          args.kv_scale.data = cache + scalesOffset;
        plan.run(args);
      },
      record);
  Accuracy accuracy = compare(problem.spec, exact, tensors.download());
  record["checked_rows"] = exact.size();
  record["relative_l2"] = accuracy.whole;
  if (!accuracy.holds(problem.spec.precision))
    record["error"] = "wrong result: " + accuracy.describe();
}

void Testbed::timeFloor(const Launcher &kernel, Json &record) {
  Handle sink = device.allocate(vectorBytes);
  KernelArguments arguments;
  arguments.input.size0 = problem.ownedBytes() / vectorBytes * vectorBytes;
  arguments.output.data = sink.get();
  record["workgroups"] = arguments.workgroups = kernel.gridFor(arguments.input.size0);
  timeCalls(
      [&](char *cache) {
        arguments.input.data = cache;
        kernel.launch(arguments, stream.get());
      },
      record);
}

// A round is short enough for the driver's queue to take it whole, so no call waits for the GPU.
// The simulator would run each kernel inside its call, so there the calls are captured instead.
void Testbed::timeHost(const mlac::Plan &plan, Json &record) {
  constexpr int rounds = 25, callsPerRound = 200;
  tensors.prepare(plan);
  const auto &decode = static_cast<const DecodePlan &>(*plan.get());
  KernelArguments arguments = decode.bind(tensors.args);
  const Launcher::Function &function = decode.launcher.functions().front();
  Launcher::Call bare(decode.launcher, function, arguments);

  auto timeRound = [&](auto &&call) {
    std::chrono::duration<double, std::micro> elapsed;
    auto round = [&] {
      auto start = std::chrono::steady_clock::now();
      for (int i = 0; i < callsPerRound; ++i)
        call();
      elapsed = std::chrono::steady_clock::now() - start;
    };
    if (device.isSimulated())
      device.capture(stream.get(), round);
    else
      device.whileCurrent(round);
    device.synchronize(stream.get());
    return elapsed.count() / callsPerRound;
  };
  std::vector<double> runs, launches;
  for (int i = 0; i < rounds; ++i) {
    runs.push_back(timeRound([&] { plan.run(tensors.args); }));
    launches.push_back(timeRound([&] {
      device.launch(function.handle, *function.manifest, bare.grid, bare.params.data(),
                    stream.get());
    }));
  }
  record["run_microseconds"] = median(runs);
  record["bare_launch_microseconds"] = median(launches);
}

} // namespace mla
