// The command line of mla-run.

#include "Run.h"
#include "common/CommandLine.h"

int main(int argc, char **argv) {
  mla::RunOptions options;
  CLI::App app("Runs one MLA decode on a GPU or, for an AMD target with none, on the simulator.",
               "mla-run");
  app.footer("Examples:\n"
             "  mla-run --target gfx950 problem.safetensors -o result.safetensors\n"
             "  mla-run --target gfx942 --check --report counts.json problem.safetensors\n"
             "  mla-run --random 4x1024 --kv-format fp8\n");
  auto *input = app.add_option("input", options.input, "A problem file")->type_name("FILE");
  app.add_option("-o,--output", options.output, "Where `out` and `lse` go")->type_name("FILE");
  app.add_option("--report", options.report, "The kernel and the simulator's counts, as JSON")
      ->type_name("FILE");
  app.add_flag("--check", options.check, "Compare with the float64 oracle, and print the error");
  mla::addSessionOptions(app, options.session);
  app.add_option("--precision", options.precision,
                 "accurate or fast. Default: the file's, or accurate");
  app.add_option("--variant", options.variant,
                 "The name of a changed decode in a bundle. Default: the file's, or none");
  app.add_option("--schedule", options.schedule, "Overrides, as name=value,name=value");
  app.add_option("--workgroups", options.workgroups, "How many share the tokens");
  app.add_option("--seed", options.seed, "Of the simulator's order of waves, and of --random")
      ->check(CLI::NonNegativeNumber);
  app.add_flag("--no-checks", options.noChecks, "Skip the simulator's hazard checks");

  auto *random =
      app.add_option("--random", options.random, "Draw a problem of this shape, and --check it")
          ->type_name("BATCHxLENGTH")
          ->excludes(input);
  for (CLI::Option *option :
       {app.add_option("--kv-format", options.kvFormat,
                       "bf16 (default), f16, fp8, fp8_fnuz, mxfp4 or fp8_block"),
        app.add_option("--heads", options.heads, "Default: 16"),
        app.add_option("--q-len", options.queries, "Query tokens a sequence. Default: 1"),
        app.add_option("--page-size", options.pageSize, "Default: packed tokens"),
        app.add_option("--save-problem", options.saveProblem, "Write the problem file too")})
    option->needs(random)->group("With --random");

  return mla::runTool(app, argc, argv, [&] { return mla::runDecode(options); });
}
