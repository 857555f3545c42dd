// Turns the jobs' records into a table, a JSON file and a tuning table.

#include "Bench.h"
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

std::string workloadOf(const Json &record) {
  const Json &spec = record["spec"];
  std::string indexing = spec["indexing"];
  return concat(spec["kv_format"].get<std::string>(), " h", spec["heads"], " q",
                spec["max_queries"], " ",
                indexing == "packed"      ? indexing
                : indexing == "page_list" ? concat("p", spec["page_size"])
                                          : concat(indexing, spec["page_size"]));
}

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
      std::printf("Measured on %s: microseconds a call, the median of %d graph replays.\n"
                  "%-22s %-18s %9s %7s %9s %7s %7s  %s\n",
                  name.c_str(), options.samples, "workload", "shape", "time", "TB/s", "floor",
                  "ratio", "error", "schedule");
    else if (basis == "counted")
      std::printf("Counted in %s for each call, with a modelled time: no GPU ran.\n"
                  "%-22s %-18s %12s %13s %11s %7s  %s\n",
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
    if (basis == "none" && !failed(record))
      return;

    std::printf("%-22s %-18s ", workloadOf(record).c_str(),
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
      std::printf(" FAILED  %s: %s\n", variantOf(record).c_str(),
                  record["error"].get<std::string>().c_str());
    else
      std::printf("%7.4f  %s\n", record["relative_l2"].get<double>(), variantOf(record).c_str());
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
    std::string workload = workloadOf(group[0]), variant = variantOf(group[0]);
    Json mean{{"workload", workload}, {"variant", variant}, {"microseconds", time}};
    std::printf("%-22s %-18s %9.2f %7s ", workload.c_str(), "geometric mean", time, "");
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
    for (const auto &group :
         groupBy([](const Json &record) { return workloadOf(record) + variantOf(record); }))
      if (basis == "measured" && group.size() > 1 && std::ranges::none_of(group, failed))
        addMean(group);

    if (const Json &host = raw["host"]; failed(host)) {
      std::printf("host time FAILED: %s\n", host["error"].get<std::string>().c_str());
    } else {
      double run = host["run_microseconds"], bare = host["bare_launch_microseconds"];
      std::printf("Host time of one run, measured%s: %.2f us, %+.2f us against a bare launch.\n",
                  basis == "counted" ? " into a capture of the simulator" : "", run, run - bare);
    }
    if (failures > 0)
      std::printf("%d measurements failed.\n", failures);
    return failures == 0;
  }

  /// A candidate may fail. Only a shape for which all do is a failure.
  bool tune() {
    bool complete = true;
    for (const auto &group : groupBy([](const Json &record) {
           return record["spec"].dump() + record["shape"].get<std::string>();
         })) {
      const Json &best = *std::ranges::min_element(
          group, {}, [](const Json &each) { return failed(each) ? INFINITY : costOf(each); });
      std::printf("%-22s %-18s ", workloadOf(best).c_str(),
                  best["shape"].get<std::string>().c_str());
      if (failed(best)) {
        std::printf("no schedule worked\n");
        complete = false;
        continue;
      }
      TuningEntry entry{specFromJson(best["spec"].dump()), costOf(best),
                        concat(basis == "measured" ? "measured on " : "modelled in ",
                               raw["device"]["name"].get<std::string>())};
      entry.spec.schedule = best["schedule"];
      table.add(entry);
      std::printf("best of %zu: %s", group.size(), variantOf(best).c_str());
      if (!failed(group[0]))
        std::printf("; the default costs %.3f times that", costOf(group[0]) / costOf(best));
      std::printf("\n");
    }
    if (!table.entries().empty())
      replaceFile(options.tune, table.print());
    return complete;
  }

  const BenchOptions &options;
  Json raw{{"format", "mlac-bench"},  {"version", 1},
           {"mlac", mlac_version()},  {"device", nullptr},
           {"floors", Json::array()}, {"decodes", Json::array()}};
  std::string basis;
  std::map<int64_t, double> floors; ///< The best time for each size.
  std::set<std::string> floorErrors;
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
