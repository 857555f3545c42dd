// The command line of mla-bench.

#include "Candidates.h"
#include "common/CommandLine.h"

int main(int argc, char **argv) {
  mla::BenchOptions options;
  CLI::App app("Times MLA decode beside the floor of merely reading its cache, or tunes it.\n"
               "With no AMD GPU it runs tiny shapes in the simulator, which counts and models.",
               "mla-bench");
  app.footer("Without --shape, --kv-format, --heads or --q-len it times all four groups.\n"
             "With those and no --group, it times every combination of the lists.\n\n"
             "Examples:\n"
             "  mla-bench --json results.json\n"
             "  mla-bench --group narrow,wide --kv-format fp8 --page-size 1,16,64\n"
             "  mla-bench --shape 1x131072+255x1024 --heads 128 --q-len 1,2\n"
             "  mla-bench --tune table.json\n"
             "  mla-bench --target sm_90a --pack candidates.mlab       (needs no GPU)\n"
             "  mla-bench --bundle candidates.mlab --tune table.json   (needs no compiler)\n");
  mla::addSessionOptions(app, options.session);
  auto addList = [&](const char *name, auto &list, const char *help) {
    return app.add_option(name, list, help)->delimiter(',');
  };
  auto *groups = addList("--group", options.groups, "Of which --kv-format picks some formats")
                     ->check(CLI::IsMember({"leaderboard", "narrow", "wide", "sparse", "all"}));
  addList("--shape", options.shapes,
          "BATCHxLENGTH, or a sum of them. Default: {4,32,64,256} x {1024,8192}")
      ->excludes(groups);
  addList("--kv-format", options.formats, "Default: bf16, the target's own fp8, and mxfp4");
  addList("--heads", options.heads, "Default: 16")->excludes(groups);
  addList("--q-len", options.queries, "Query tokens a sequence. Default: 1")->excludes(groups);
  addList("--page-size", options.pageSizes, "0 is packed tokens. Default: 64");
  app.add_option("--indexing", options.indexing,
                 "block_table (default), page_list, sparse or packed");
  app.add_option("--precision", options.precision,
                 "accurate or fast. Default: accurate, and both for the wide group in fp8");
  app.add_option("--schedule", options.schedules,
                 "Overrides, as name=value,name=value, or `default`; may be repeated");
  auto *workgroups = addList("--workgroups", options.workgroups,
                             "How many share the tokens. Default: 0, the planner's choice");
  app.add_option("--floor-schedule", options.floorSchedules,
                 "A streaming kernel to try, as waves=W,unroll=U,per_unit=P; may be repeated");
  auto *noFloor = app.add_flag("--no-floor", options.noFloor, "Leave the floor out");
  auto *floorOnly =
      app.add_flag("--floor-only", options.floorOnly, "Leave all else out")->excludes(noFloor);
  app.add_option("--samples", options.samples, "Timed replays. Default: 15")
      ->check(CLI::Range(1, 1000));
  app.add_option("--timeout", options.timeoutSeconds,
                 "Seconds after which a measurement on a GPU counts as hung. Default: 60")
      ->check(CLI::Range(1, 86400));
  auto *json = app.add_option("--json", options.json, "Write every sample")->type_name("FILE");
  auto *tune = app.add_option("--tune", options.tune,
                              "Time the candidates, or a bundle's, and put the best in this table")
                   ->type_name("FILE")
                   ->excludes(workgroups, floorOnly);
  app.add_option("--candidates", options.candidates,
                 "How many of the cost model's schedules to try for each entry, beside each "
                 "--schedule. Default: 6, or 1 with --schedule")
      ->check(CLI::Range(1, 1000));
  app.add_option("--pack", options.pack, "Time nothing; compile the candidates into this bundle")
      ->type_name("FILE")
      ->needs("--target")
      ->excludes(workgroups, floorOnly, json, tune);

  return mla::runTool(app, argc, argv, [&] {
    if (options.pack.empty())
      return mla::runBenchmark(options);
    mla::packCandidates(options);
    return true;
  });
}
