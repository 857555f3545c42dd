// The schedules that the tuner times for a spec, and a bundle of them for a GPU that is elsewhere.

#include "Candidates.h"

#include "Testbed.h"
#include "mla/Bundle/Files.h"
#include "mla/Runtime/Plan.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <iostream>
#include <thread>

namespace mla {
namespace {

constexpr int usualCandidates = 6;

/// Each is "name=value".
std::vector<std::string> settingsOf(const std::string &schedule) {
  std::vector<std::string> settings;
  std::istringstream text(schedule);
  for (std::string setting; std::getline(text, setting, ',');)
    settings.push_back(setting);
  return settings;
}

std::string keep(const std::string &schedule,
                 const std::function<bool(const std::string &)> &test) {
  std::string kept;
  for (const std::string &setting : settingsOf(schedule))
    if (test(setting))
      kept += (kept.empty() ? "" : ",") + setting;
  return kept;
}

class Collector {
public:
  Collector(Context &context, const KernelSpec &spec) : context(context), spec(roundedUp(spec)) {}

  /// The hints settle what `overrides` leaves open. Where nothing is open, all shapes share code.
  void add(const std::string &overrides, bool isWhole = false) {
    KernelSpec wanted = spec;
    wanted.schedule = overrides;
    if (isWhole)
      wanted.batchHint = wanted.lengthHint = 0;
    try {
      Kernel kernel = *context.compile(canonical(wanted));
      if (int bytes = kernel.resources.spilledBytes)
        return skip(overrides, concat(bytes, " bytes spill"));
      if (std::ranges::count(kernels, kernel.schedule, &Kernel::schedule))
        return;
      // Another indexing may have room for more slots, or for fewer.
      bool hasSlots = without(overrides, {"slots"}) != overrides;
      kernel.spec = spec;
      kernel.spec.schedule = hasSlots ? kernel.schedule : without(kernel.schedule, {"slots"});
      for (const std::string &setting : settingsOf(kernel.schedule))
        seen.insert(setting);
      kernels.push_back(std::move(kernel));
    } catch (const Error &error) {
      if (error.status() != MLAC_COMPILE_FAILED)
        throw;
      skip(overrides, error.what());
    }
  }

  /// The model ranks many schedules that differ in little, so each must bring a setting that none
  /// before it has.
  void addListed(size_t count) {
    size_t tries = 0;
    for (const std::string &each : listSchedules(spec)) {
      if (kernels.size() >= count || tries >= 2 * count)
        break;
      if (!keep(each, [&](const std::string &setting) { return !seen.contains(setting); }).empty())
        ++tries, add(each, /*isWhole=*/true);
    }
  }

  std::vector<Kernel> kernels;

private:
  void skip(const std::string &overrides, const std::string &why) const {
    std::string name = kernels.empty() ? overrides : changesFrom(kernels[0].schedule, overrides);
    std::cerr << concat("skipped ", nameOf(spec.kvFormat), " h", spec.heads, " q", spec.maxQueries,
                        " ", spec.batchHint, "x", spec.lengthHint, " ", name, ": ", why, "\n");
  }

  Context &context;
  const KernelSpec spec;
  std::set<std::string> seen;
};

} // namespace

std::string without(const std::string &schedule, std::initializer_list<std::string_view> names) {
  return keep(schedule, [&](const std::string &setting) {
    return std::ranges::count(names, setting.substr(0, setting.find('='))) == 0;
  });
}

std::string changesFrom(const std::string &base, const std::string &schedule) {
  std::vector<std::string> known = settingsOf(base);
  return keep(schedule, [&](const std::string &each) { return !std::ranges::count(known, each); });
}

std::vector<Kernel> compileCandidates(const BenchOptions &options, Context &context,
                                      const KernelSpec &spec) {
  Collector collector(context, spec);
  collector.add("");
  int count =
      options.candidates || !options.schedules.empty() ? options.candidates : usualCandidates;
  if (count > 1)
    collector.addListed(count);
  for (const std::string &path : options.session.tuningTables)
    collector.add(TuningTable::readFile(path).apply(spec).schedule);
  for (const std::string &schedule : options.schedules)
    collector.add(schedule == "default" ? "" : schedule);
  return collector.kernels;
}

void packCandidates(const BenchOptions &options) {
  checkOutputs({{"--pack", options.pack}}, options.session.tuningFiles());
  std::string target = normalizeTarget(options.session.target);
  // The simulator's work is smaller than a GPU's.
  Context context(options.session.simulate ? openDevice(MLAC_BACKEND_SIMULATOR, 0, target)
                                           : makeStandIn(target));
  std::vector<KernelSpec> specs;
  for (const Workload &work : listWorkloads(options, context.device()))
    if (KernelSpec spec = specFor(describeDecode(work.recipe.spec), target);
        !std::ranges::count(specs, spec))
      specs.push_back(spec);

  std::vector<std::vector<Kernel>> lists(specs.size());
  std::atomic<size_t> next = 0, done = 0;
  std::vector<std::future<void>> workers(std::max(std::thread::hardware_concurrency(), 1u));
  for (std::future<void> &worker : workers)
    worker = std::async(std::launch::async, [&] {
      for (size_t i = next++; i < specs.size(); i = next++) {
        lists[i] = compileCandidates(options, context, specs[i]);
        std::cerr << concat("compiled ", ++done, " of ", specs.size(), " entries\n");
      }
    });
  for (std::future<void> &worker : workers)
    worker.get();

  std::vector<Kernel> kernels{*context.compile(spacerSpec(target))};
  for (std::vector<Kernel> &list : lists)
    std::ranges::move(list, std::back_inserter(kernels));
  // PTX is most of the size, and a driver that needed it would time other code.
  for (Kernel &kernel : kernels)
    if (!kernel.object.empty())
      kernel.ptx.clear();
  std::string bytes = writeBundle(kernels);
  replaceFile(options.pack, bytes);
  std::cout << options.pack << ": " << kernels.size() - 1 << " candidates for " << specs.size()
            << " entries, " << bytes.size() << " bytes\n";
}

} // namespace mla
