#include "Run.h"

#include "mla/Bundle/Files.h"
#include "mla/Runtime/DeviceProblem.h"

#include <nlohmann/json.hpp>

#include <cmath>
#include <iostream>

namespace mla {
namespace {

using Json = nlohmann::ordered_json;

void checkFiles(const RunOptions &options) {
  std::vector<FileOption> outputs{{"--save-problem", options.saveProblem},
                                  {"--report", options.report},
                                  {"-o", options.output}};
  checkOutputs(outputs, {{"the problem", options.input}});
  checkOutputs(outputs, options.session.bundleFiles());
  checkOutputs(outputs, options.session.tuningFiles());
}

Problem drawProblem(const RunOptions &options) {
  Recipe recipe = options.recipe;
  validate(recipe.spec);
  // Each query token of a sparse decode has a list of that length.
  int lists = recipe.spec.indexing == Indexing::Sparse ? recipe.spec.maxQueries : 1;
  for (int length : parseLengths(options.random))
    recipe.lengths.insert(recipe.lengths.end(), lists, length);
  if (options.extraTopk && recipe.spec.extraPageSize == 0)
    reject("--extra-topk needs a second cache, such as --extra-kv-format gives");
  if (options.extraTopk)
    recipe.extraLengths.assign(recipe.lengths.size(), *options.extraTopk);
  recipe.seed = options.seed.value_or(0);
  // The contract holds `fast` to its bound on logits of unit variance.
  if (parseName<Precision>(options.precision.value_or("accurate"), "--precision") ==
      Precision::Fast)
    recipe.logitSpread = 1;
  Problem problem = generateProblem(recipe);
  problem.setHints();
  return problem;
}

/// Says what the file calls the argument that a message of the C API starts with.
std::string inFileTerms(const std::string &message, Indexing indexing) {
  const char *indices = indexing == Indexing::BlockTable ? "block_table"
                        : indexing == Indexing::Sparse   ? "sparse_indices"
                                                         : "kv_indices";
  for (auto [own, file] : {std::pair<std::string_view, const char *>{"indices", indices},
                           {"last_page_len", "kv_last_page_len"},
                           {"lengths", "kv_lens"},
                           {"extra_indices", "extra_sparse_indices"},
                           {"extra_lengths", "extra_kv_lens"},
                           {"global_lengths", "global_lens"}})
    if (message.starts_with(own))
      return file + message.substr(own.size());
  return message;
}

/// Kernels leave the tokens that are in no sequence alone. In a file they see no key.
void clearUnownedRows(const Problem &problem, Result &result) {
  size_t rowBytes = problem.spec.latent * bytesOf(problem.spec.outputType);
  int64_t first = problem.firstQuery(0), end = problem.firstQuery(problem.batch());
  for (size_t row = 0; row < result.lse.size(); ++row) {
    if (int64_t token = row / problem.spec.heads; token < first || token >= end) {
      std::fill_n(&result.out[row * rowBytes], rowBytes, 0);
      result.lse[row] = -INFINITY;
    }
  }
}

std::string resultFile(const Problem &problem, const Result &result) {
  const KernelSpec &spec = problem.spec;
  auto *lse = reinterpret_cast<const uint8_t *>(result.lse.data());
  std::vector<int64_t> rows{problem.tokens, spec.heads};
  if (problem.queryAxis > 0)
    rows = {problem.tokens / problem.queryAxis, problem.queryAxis, spec.heads};
  std::vector<int64_t> values = rows;
  values.push_back(spec.latent);
  return writeTensorFile({{"out", {dtypeName(spec.outputType), values, result.out}},
                          {"lse", {"F32", rows, {lse, lse + result.lse.size() * 4}}}});
}

void printSummary(const Problem &problem, const Json &report) {
  const Json &kernel = report["kernel"], &resources = kernel["resources"];
  const Json &launch = kernel["launch"];
  std::cout << "problem    " << problem.batch() << " sequences, " << problem.tokens
            << " query tokens, " << problem.spec.heads << " heads, " << report["kv_bytes"]
            << " bytes of " << nameOf(problem.spec.kvFormat) << " cache\n"
            << "device     " << report["device"].get<std::string>() << "\n"
            << "kernel     from the " << kernel["origin"].get<std::string>() << ", "
            << kernel["workgroups"] << " x " << kernel["row_blocks"] << " workgroups of "
            << launch["threads"] << " threads\n"
            << "schedule   " << kernel["schedule"].get<std::string>() << "\n"
            << "resources  " << resources["vector_registers"] << " vector and "
            << resources["scalar_registers"] << " scalar registers, " << resources["shared_bytes"]
            << " bytes of shared memory, " << resources["spilled_bytes"] << " bytes spilled\n";
  if (report.contains("instructions"))
    std::cout << "counted    " << report["launches"]
              << (report["launches"] == 1 ? " launch, " : " launches, ") << report["instructions"]
              << " wave instructions (" << report["mfma_instructions"] << " MFMA), "
              << report["global_read_bytes"] << " bytes read, " << report["global_write_bytes"]
              << " written\n";
}

} // namespace

bool runDecode(RunOptions &options) {
  if (options.input.empty() && options.random.empty())
    reject("give a problem file, or --random with a shape; --help has examples");
  bool compares = options.check || !options.random.empty();
  if (options.output.empty() && options.report.empty() && !compares)
    reject("give -o OUTPUT for the result, or --check or --report");
  checkFiles(options);
  Session session(options.session);
  const std::string &target = options.recipe.spec.target = session.device().info().target;
  options.finishSpec();
  Problem problem =
      options.random.empty() ? readProblemFile(options.input, target) : drawProblem(options);
  if (options.precision)
    problem.spec.precision = parseName<Precision>(*options.precision, "--precision");
  problem.spec.variant = options.variant.value_or(problem.spec.variant);
  if (compares && !problem.spec.variant.empty())
    reject("variant is ", quote(problem.spec.variant),
           ", but --check and --random compare with the plain decode");
  if (compares && !(problem.spec.scoreMod + problem.spec.maskMod).empty())
    reject("--check cannot evaluate the problem's score_mod or mask_mod");
  problem.spec.schedule = options.schedule;
  if (!options.saveProblem.empty())
    replaceFile(options.saveProblem, writeProblem(problem));

  if (!options.session.bundles.empty())
    session.context().useBundlesOnly();
  bool simulated = session.device().isSimulated();
  if (simulated) {
    std::cerr << "mla-run: running on " << session.describe() << ", not on a GPU\n";
    if (options.noChecks)
      setSimulatorOption("checks", 0);
    if (options.seed)
      setSimulatorOption("seed", *options.seed);
  }

  uint32_t flags = MLAC_CHECKED | (problem.qoIndptr.empty() ? 0 : MLAC_RAGGED_QUERIES);
  mlac::Plan plan = session.api.plan(describeDecode(problem.spec, flags, options.workgroups));
  Result result;
  try {
    result = DeviceProblem(session.device(), problem).run(plan);
  } catch (const mlac::Error &error) {
    fail(error.status(), inFileTerms(error.what(), problem.spec.indexing));
  }
  clearUnownedRows(problem, result);

  Json report{{"format", "mlac-run-report"},
              {"version", 1},
              {"target", session.device().info().target},
              {"device", session.describe()},
              {"simulated", simulated},
              {"kv_bytes", problem.ownedBytes()},
              {"kernel", Json::parse(plan.describe())}};
  if (simulated)
    report.update(Json::parse(takeSimulatorReport()));
  bool holds = true;
  if (compares) {
    Accuracy accuracy = compare(problem.spec, solve(problem), result);
    holds = accuracy.holds(problem.spec.precision);
    report["error"] = {{"relative_l2", accuracy.whole},
                       {"worst_row", accuracy.worstRow},
                       {"lse", accuracy.lse},
                       {"within_contract", holds}};
    printSummary(problem, report);
    std::cout << "error      " << accuracy.describe()
              << " against float64: " << (holds ? "within" : "OUTSIDE") << " the bounds of `"
              << nameOf(problem.spec.precision) << "`\n";
  }
  if (!options.report.empty())
    replaceFile(options.report, report.dump(2) + "\n");
  if (!options.output.empty() && holds)
    replaceFile(options.output, resultFile(problem, result));
  return holds;
}

} // namespace mla
