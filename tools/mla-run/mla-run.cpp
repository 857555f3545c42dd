// The command line of mla-run.

#include "Run.h"
#include "common/CommandLine.h"
#include "common/SpecOptions.h"

int main(int argc, char **argv) {
  mla::RunOptions options;
  CLI::App app("Runs one MLA decode on a GPU or, for an AMD target with none, on the simulator.",
               "mla-run");
  app.footer(
      "Examples:\n"
      "  mla-run --target gfx950 problem.safetensors -o result.safetensors\n"
      "  mla-run --target gfx942 --check --report counts.json problem.safetensors\n"
      "  mla-run --random 4x1024 --kv-format fp8\n"
      "  mla-run --random 2x128 --indexing sparse --kv-format v4 --page-size 64 --heads 64\n");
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
  mla::Recipe &recipe = options.recipe;
  mla::SpecOptions fields(app, recipe.spec);
  std::vector<CLI::Option *> shape =
      fields.addAllBut({"--op", "--target", "--precision", "--schedule", "--batch", "--kv-len",
                        "--score-mod", "--mask-mod", "--window", "--context-parallel"});
  auto *window = app.add_option("--window", recipe.window, "The positions in a sliding window");
  auto *ranks = app.add_option("--cp-world-size", recipe.worldSize,
                               "Run one of so many ranks' shards; the lengths are over all");
  recipe.rank = 0;
  shape.insert(
      shape.end(),
      {window, ranks, app.add_option("--cp-rank", recipe.rank, "Which (default 0)")->needs(ranks),
       app.add_option("--cp-interleave", recipe.interleave, "The tokens of its turn (default 1)")
           ->needs(ranks),
       app.add_option("--extra-topk", options.extraTopk,
                      "A query token's slots in the second cache (default: as in the first)")
           ->check(CLI::NonNegativeNumber),
       app.add_option("--slots", recipe.sharedSlots,
                      "Sparse query tokens share so many slots (default: each has its own)")
           ->check(CLI::NonNegativeNumber),
       app.add_option("--save-problem", options.saveProblem, "Write the problem file too")});
  for (CLI::Option *option : shape)
    option->needs(random)->group("With --random");
  options.finishSpec = [&] {
    recipe.spec.window = window->count() > 0;
    recipe.spec.contextParallel = ranks->count() > 0;
    fields.finish();
  };

  return mla::runTool(app, argc, argv, [&] { return mla::runDecode(options); });
}
