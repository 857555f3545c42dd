// What mla-bench times: for each workload its floor and then each schedule, and once the host.

#include "Candidates.h"
#include "Testbed.h"
#include "mla/Runtime/Plan.h"

#include <nlohmann/json.hpp>

#include <future>
#include <thread>

namespace mla {
namespace {

using Texts = std::vector<std::string>;

const Texts floorSchedules{"waves=16,unroll=8,per_unit=1", "waves=16,unroll=4,per_unit=2",
                           "waves=16,unroll=2,per_unit=2", "waves=16,unroll=1,per_unit=2",
                           "waves=8,unroll=8,per_unit=4",  "waves=8,unroll=4,per_unit=4",
                           "waves=8,unroll=8,per_unit=1",  "waves=4,unroll=4,per_unit=7"};

Texts orDefault(const Texts &given, const Texts &otherwise) {
  return given.empty() ? otherwise : given;
}

class Enumerator {
public:
  Enumerator(const BenchOptions &options, JobRunner &runner)
      : options(options), runner(runner), session(options.session), device(session.device()) {}

  void run() {
    const DeviceInfo &info = device.info();
    if (device.isSimulated())
      setSimulatorOption("timing", 1);
    // All are made first, so that bad input is refused before any time is spent.
    workloads = listWorkloads(options, device);
    solutions.resize(workloads.size());

    runner.run({{"kind", "device"},
                {"name", session.describe()},
                {"target", info.target},
                {"compute_units", info.computeUnits},
                {"cache_bytes", info.cacheBytes},
                {"basis", device.isAbsent()      ? "none"
                          : device.isSimulated() ? "counted"
                                                 : "measured"}},
               [](Json &) {});
    for (; current < workloads.size(); ++current) {
      testbed.reset();
      addJobs(workloads[current]);
      if (current == 0 && options.tune.empty() && !options.floorOnly)
        addHostJob(workloads[0].recipe);
    }
  }

private:
  /// Made for the first job that needs it. Null where plans are only being recorded.
  Testbed *currentTestbed() {
    if (!spacer && !device.isSimulated())
      spacer.emplace(session.context(), spacerSpec(device.info().target));
    if (testbed || device.isAbsent())
      return testbed.get();
    // The oracle takes longer than the GPU does, so half of the host's cores work ahead.
    size_t end = current + std::clamp(std::thread::hardware_concurrency() / 2, 1u, 8u);
    for (size_t i = current; i < std::min(end, workloads.size()); ++i)
      if (!solutions[i].valid())
        solutions[i] = std::async(std::launch::async, [this, i] {
          return SolvedProblem(workloads[i].recipe, !options.floorOnly);
        });
    testbed = std::make_unique<Testbed>(device, solutions[current].get(),
                                        spacer ? &*spacer : nullptr, options.samples);
    return testbed.get();
  }

  /// When tuning, the first is the compiler's own choice, so that the report can say how good it
  /// is.
  Texts candidates(const KernelSpec &spec) {
    Texts list = options.schedules;
    std::ranges::replace(list, std::string("default"), std::string());
    if (options.tune.empty())
      return orDefault(list, {""});
    Context &context = session.context();
    if (context.bundledSchedules(spec).empty() && hasCompiler())
      context.addKernels(compileCandidates(options, context, spec));
    return orDefault(context.bundledSchedules(spec), {""});
  }

  mlac::Plan plan(KernelSpec spec, const std::string &schedule, int workgroups) {
    spec.schedule = schedule;
    return session.api.plan(describeDecode(spec, 0, workgroups));
  }

  void addJobs(const Workload &work) {
    const Recipe &recipe = work.recipe;
    KernelSpec spec = specFor(describeDecode(recipe.spec), recipe.spec.target);
    int64_t bytes = work.tokens() * tokenBytes(spec);
    if (!options.noFloor && options.tune.empty() && floors.insert(bytes).second)
      addFloorJobs(recipe, bytes);
    for (const std::string &schedule : options.floorOnly ? Texts() : candidates(spec)) {
      for (int workgroups : options.workgroups) {
        runner.run({{"kind", "decode"},
                    {"group", work.group},
                    {"shape", work.shape},
                    {"spec", Json::parse(toJson(spec))},
                    {"overrides", schedule},
                    {"workgroups_override", workgroups},
                    {"kv_bytes", bytes}},
                   [&](Json &record) {
                     mlac::Plan planned = plan(recipe.spec, schedule, workgroups);
                     Json description = Json::parse(planned.describe());
                     for (const char *key : {"schedule", "workgroups", "resources"})
                       record[key] = description[key];
                     if (Testbed *bed = currentTestbed())
                       bed->timeDecode(planned, record);
                   });
      }
    }
  }

  void addFloorJobs(const Recipe &recipe, int64_t bytes) {
    Texts usual = device.isSimulated() ? Texts{floorSchedules[0]} : floorSchedules;
    for (const std::string &schedule : orDefault(options.floorSchedules, usual))
      runner.run({{"kind", "floor"}, {"overrides", schedule}, {"kv_bytes", bytes}},
                 [&](Json &record) {
                   KernelSpec spec{
                       .op = KernelOp::Stream, .target = recipe.spec.target, .schedule = schedule};
                   validate(spec);
                   Launcher kernel(session.context(), canonical(spec));
                   if (Testbed *bed = currentTestbed())
                     bed->timeFloor(kernel, record);
                 });
  }

  void addHostJob(const Recipe &recipe) {
    runner.run({{"kind", "host"}}, [&](Json &record) {
      mlac::Plan planned = plan(recipe.spec, candidates(recipe.spec)[0], options.workgroups[0]);
      if (Testbed *bed = currentTestbed())
        bed->timeHost(planned, record);
    });
  }

  const BenchOptions &options;
  JobRunner &runner;
  Session session;
  Device &device;
  std::vector<Workload> workloads;
  std::vector<std::future<SolvedProblem>> solutions;
  size_t current = 0;
  std::optional<Launcher> spacer;
  std::unique_ptr<Testbed> testbed;
  std::set<int64_t> floors; ///< The sizes that have one already.
};

} // namespace

void enumerateJobs(const BenchOptions &options, JobRunner &runner) {
  Enumerator(options, runner).run();
}

} // namespace mla
