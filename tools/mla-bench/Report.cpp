// Turns the jobs' records into a table, a JSON file and a tuning table.

#include "Candidates.h"
#include "mla/Bundle/Files.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <cstdio>
#include <filesystem>

namespace mla {
namespace {

bool failed(const Json &record) { return record.contains("error"); }

/// A GPU's time or the simulator's estimate, or else 0.
double costOf(const Json &record) {
  return record.value("microseconds", record.value("modelled_microseconds", 0.0));
}

/// What the shapes of one mean have in common.
std::string familyOf(const Json &record, bool withRows = false) {
  const Json &spec = record["spec"];
  std::string indexing = spec["indexing"], group = record["group"];
  return concat(
      withRows || group.empty() ? "" : group + " ", spec["kv_format"].get<std::string>(),
      spec["precision"] == "fast" ? " fast" : "",
      withRows || group.empty() ? concat(" h", spec["heads"], " q", spec["max_queries"]) : "", " ",
      indexing == "packed"        ? indexing
      : indexing == "block_table" ? concat("p", spec["page_size"])
                                  : concat(indexing, spec["page_size"]));
}

std::string workloadOf(const Json &record) { return familyOf(record, /*withRows=*/true); }

std::string variantOf(const Json &record) {
  std::string overrides = record["overrides"];
  int workgroups = record["workgroups_override"];
  return (overrides.empty() ? "default" : overrides) +
         (workgroups ? concat(" --workgroups ", workgroups) : "");
}

class Report {
public:
  explicit Report(const BenchOptions &options) : options(options) {
    if (!options.tune.empty() && std::filesystem::exists(options.tune))
      table = TuningTable::readFile(options.tune);
  }

  void add(Json record) {
    std::string kind = record["kind"];
    record.erase("kind");
    failures += failed(record);
    if (kind == "device")
      addDevice(record);
    else if (kind == "floor")
      addFloor(record);
    else if (kind == "decode")
      addDecode(record);
    else
      raw["host"] = record;
    std::fflush(stdout);
  }

  bool finish() {
    if (basis == "none") {
      std::printf("Recorded the specs of %zu decodes and %zu floors. Nothing was timed.\n",
                  raw["decodes"].size(), raw["floors"].size());
      return failures == 0;
    }
    bool succeeded = options.tune.empty() ? summarize() : tune();
    if (!options.json.empty())
      replaceFile(options.json, raw.dump(1) + "\n");
    return succeeded;
  }

private:
  void addDevice(const Json &record) {
    raw["device"] = record;
    basis = record["basis"];
    std::string name = record["name"];
    if (basis == "measured")
      std::printf("Measured on %s: microseconds that a call adds to a layer, the median of %d "
                  "graph replays.\n"
                  "%-26s %-18s %9s %7s %9s %7s %7s  %s\n",
                  name.c_str(), options.samples, "workload", "shape", "time", "TB/s", "floor",
                  "ratio", "error", "schedule");
    else if (basis == "counted")
      std::printf("Counted in %s for each call, with a modelled time: no GPU ran.\n"
                  "%-26s %-18s %12s %13s %11s %7s  %s\n",
                  name.c_str(), "workload", "shape", "instructions", "read / cache", "modelled us",
                  "error", "schedule");
  }

  void addFloor(const Json &record) {
    raw["floors"].push_back(record);
    if (failed(record)) {
      if (std::string error = record["error"]; floorErrors.insert(error).second)
        std::printf("floor %s FAILED: %s\n", record["overrides"].get<std::string>().c_str(),
                    error.c_str());
    } else if (basis == "measured") {
      auto [best, isNew] = floors.try_emplace(record["kv_bytes"], costOf(record));
      best->second = std::min(best->second, costOf(record));
    }
  }

  void addDecode(Json &record) {
    auto best = floors.find(record["kv_bytes"]);
    if (best != floors.end())
      record["floor_microseconds"] = best->second;
    raw["decodes"].push_back(record);
    std::string variant = options.tune.empty() ? variantOf(record) : candidateOf(record);
    if (basis == "none" && !failed(record))
      return;

    std::printf("%-26s %-18s ", workloadOf(record).c_str(),
                record["shape"].get<std::string>().c_str());
    double cost = costOf(record), bytes = record["kv_bytes"];
    if (record.contains("instructions")) {
      std::printf("%12.0f %13.3f %11.2f ", record["instructions"].get<double>(),
                  record["global_read_bytes"].get<double>() / bytes, cost);
    } else if (cost > 0) {
      std::printf("%9.2f %7.3f ", cost, bytes / cost / 1e6);
      if (best != floors.end())
        std::printf("%9.2f %7.3f ", best->second, cost / best->second);
      else
        std::printf("%9s %7s ", "-", "-");
    }
    if (failed(record))
      std::printf(" FAILED  %s: %s\n", variant.c_str(), record["error"].get<std::string>().c_str());
    else
      std::printf("%7.4f  %s\n", record["relative_l2"].get<double>(), variant.c_str());
  }

  /// A whole schedule is long, so a candidate goes by how it differs from the first of its spec.
  std::string candidateOf(const Json &record) {
    std::string own = record["overrides"];
    const std::string &first =
        firstCandidates.try_emplace(record["spec"].dump(), own).first->second;
    return own == first ? "default" : changesFrom(first, own);
  }

  /// The decodes with equal keys together, in their first order.
  std::vector<std::vector<Json>> groupBy(const std::function<std::string(const Json &)> &key) {
    std::vector<std::vector<Json>> groups;
    std::map<std::string, size_t> places;
    for (const Json &record : raw["decodes"]) {
      auto [place, isNew] = places.try_emplace(key(record), groups.size());
      (isNew ? groups.emplace_back() : groups[place->second]).push_back(record);
    }
    return groups;
  }

  void addMean(const std::vector<Json> &group) {
    double time = 1, floor = 1, share = 1.0 / group.size();
    for (const Json &record : group) {
      time *= std::pow(costOf(record), share);
      floor *= std::pow(record.value("floor_microseconds", 0.0), share);
    }
    std::string workload = familyOf(group[0]), variant = variantOf(group[0]);
    Json mean{{"workload", workload}, {"variant", variant}, {"microseconds", time}};
    std::printf("%-26s %-18s %9.2f %7s ", workload.c_str(), "geometric mean", time, "");
    if (floor > 0) {
      mean["floor_microseconds"] = floor;
      std::printf("%9.2f %7.3f", floor, time / floor);
    } else {
      std::printf("%9s %7s", "-", "-");
    }
    std::printf(" %7s  %s\n", "", variant.c_str());
    raw["geometric_means"].push_back(mean);
  }

  bool summarize() {
    if (options.floorOnly)
      for (auto [bytes, time] : floors)
        std::printf("%-26s %-18s %9.2f %7.3f\n", "floor", concat(bytes, " bytes").c_str(), time,
                    static_cast<double>(bytes) / time / 1e6);
    for (const auto &group :
         groupBy([](const Json &record) { return familyOf(record) + variantOf(record); }))
      if (basis == "measured" && group.size() > 1 && std::ranges::none_of(group, failed))
        addMean(group);

    if (const Json &host = raw["host"]; failed(host)) {
      std::printf("host time FAILED: %s\n", host["error"].get<std::string>().c_str());
    } else if (!host.is_null()) {
      double run = host["run_microseconds"], bare = host["bare_launch_microseconds"];
      std::printf("Host time of one run, measured%s: %.2f us, %+.2f us against a bare launch.\n",
                  basis == "counted" ? " into a capture of the simulator" : "", run, run - bare);
    }
    if (failures > 0)
      std::printf("%d measurements failed.\n", failures);
    return failures == 0;
  }

  /// The geometric mean of a candidate's costs, or infinity if it failed on any workload.
  static double meanCost(const std::vector<Json> &records, const Json &candidate) {
    double sum = 0, count = 0;
    for (const Json &record : records)
      if (record["overrides"] == candidate["overrides"])
        sum += failed(record) ? INFINITY : std::log(std::max(costOf(record), 1e-3)), ++count;
    return std::exp(sum / count);
  }

  /// A candidate may fail. Only an entry for which all do is a failure.
  bool tune() {
    bool complete = true;
    std::vector<TuningEntry> ofGroups;
    std::printf("\nEach entry, by its hints:\n");
    for (const auto &records : groupBy([](const Json &record) { return record["spec"].dump(); })) {
      const Json &best = *std::ranges::min_element(
          records, {}, [&](const Json &each) { return meanCost(records, each); });
      TuningEntry entry{specFromJson(best["spec"].dump()), meanCost(records, best),
                        concat(basis == "measured" ? "measured on " : "modelled in ",
                               raw["device"]["name"].get<std::string>())};
      std::printf("%-26s %-18s ", workloadOf(best).c_str(),
                  concat(entry.spec.batchHint, "x", entry.spec.lengthHint).c_str());
      if (std::isinf(entry.microseconds)) {
        std::printf("no schedule worked\n");
        complete = false;
        continue;
      }
      entry.spec.schedule = best[best["overrides"] == "" ? "schedule" : "overrides"];
      table.add(entry);
      if (best["group"] != "")
        ofGroups.push_back(entry);
      std::printf("%9.2f  %s; the default costs %.3f times that\n", entry.microseconds,
                  candidateOf(best).c_str(), meanCost(records, records[0]) / entry.microseconds);
    }
    addGeneralEntries(ofGroups);
    if (!table.entries().empty())
      replaceFile(options.tune, table.print());
    return complete;
  }

  /// An entry without hints serves the shapes that have none. Each operation gets the schedule of
  /// its most usual shape, less the fields that the compiler derives from the batch.
  void addGeneralEntries(std::vector<TuningEntry> entries) {
    const KernelSpec usual{.batchHint = 64, .lengthHint = 8192};
    std::ranges::stable_sort(entries, std::greater(), [&](const TuningEntry &entry) {
      return hintDistance(usual, entry.spec);
    });
    for (TuningEntry &entry : entries) {
      KernelSpec &spec = entry.spec;
      entry.basis += concat(", at ", spec.batchHint, "x", spec.lengthHint);
      spec.batchHint = spec.lengthHint = 0;
      spec.schedule = without(spec.schedule, {"merge_parts", "deal_chunk"});
      table.add(entry);
    }
  }

  const BenchOptions &options;
  Json raw{{"format", "mlac-bench"},  {"version", 1},
           {"mlac", mlac_version()},  {"device", nullptr},
           {"floors", Json::array()}, {"decodes", Json::array()}};
  std::string basis;
  std::map<int64_t, double> floors; ///< The best time for each size.
  std::set<std::string> floorErrors;
  std::map<std::string, std::string> firstCandidates; ///< By the spec.
  TuningTable table;
  int failures = 0;
};

} // namespace

bool runBenchmark(const BenchOptions &options) {
  checkOutputs({{"--tune", options.tune}, {"--json", options.json}}, options.session.bundleFiles());
  // The table of --tune keeps its entries, so it may be a loaded one.
  checkOutputs({{"--json", options.json}}, options.session.tuningFiles());
  Report report(options);
  superviseJobs(options, [&](const Json &record) { report.add(record); });
  return report.finish();
}

} // namespace mla
