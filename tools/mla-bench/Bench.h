// mla-bench in three parts: jobs that each give one JSON record, a supervisor that runs them in a
// child process, and a report made from the records.

#ifndef MLA_TOOLS_MLA_BENCH_BENCH_H
#define MLA_TOOLS_MLA_BENCH_BENCH_H

#include "common/Session.h"
#include "mla/Reference/Problem.h"

#include <nlohmann/json_fwd.hpp>

namespace mla {

using Json = nlohmann::ordered_json;

/// An empty list or text, or 0 candidates, stands for the default.
struct BenchOptions {
  SessionOptions session;
  std::vector<std::string> groups, shapes, formats, schedules, floorSchedules;
  std::vector<int> heads, queries, pageSizes{64}, workgroups{0};
  std::string indexing = "block_table";
  std::string precision;
  int samples = 15;
  int candidates = 0;
  int timeoutSeconds = 60;
  bool noFloor = false, floorOnly = false;
  std::string json, tune, pack;
};

struct Workload {
  std::string group; ///< Empty for one that the options list.
  std::string shape;
  Recipe recipe;

  int64_t tokens() const;
};
std::vector<Workload> listWorkloads(const BenchOptions &options, const Device &device);

/// Where the jobs go. A job is a record with a "kind", and a function that adds what it measures.
class JobRunner {
public:
  virtual ~JobRunner() = default;
  virtual void run(Json record, const std::function<void(Json &)> &measure) = 0;
};

/// The same options always give the same jobs in the same order, the device's description first.
void enumerateJobs(const BenchOptions &options, JobRunner &runner);

/// Calls `receive` with each job's record, which has an "error" if the job failed. A kernel that
/// faults spoils its whole process, and one may hang, so a new child takes over after such a job.
void superviseJobs(const BenchOptions &options, const std::function<void(const Json &)> &receive);

/// False if any job failed.
bool runBenchmark(const BenchOptions &options);

} // namespace mla

#endif // MLA_TOOLS_MLA_BENCH_BENCH_H
