#include "Harness.h"

#include <cmath>
#include <iostream>

namespace mla::test {
namespace {

constexpr const char *usage =
    "mlac-e2e-test runs compiled kernels through the C API and holds them against the oracle.\n"
    "  --target=T       gfx950 (default), gfx942 or sm_90a\n"
    "  --draws=N        problems in the property test, five to a kernel (default 20)\n"
    "  --seed=N         of the property test\n"
    "  --long           the largest cases on a whole simulated chip, or 100,000 replays on a GPU\n"
    "  --support=FILE   check the support table in FILE against the results\n"
    "  --update-support=FILE   write the results into it\n";
constexpr int exitSkipped = 77;

Options given;
std::optional<Session> opened;

} // namespace

const Options &options() { return given; }

Session &EndToEnd::session() { return *opened; }

void EndToEnd::SetUp() {
  if (device().isAbsent())
    interceptor.emplace(&ignored);
  reorder(0);
}

void EndToEnd::TearDown() {
  interceptor.reset();
  if (device().isAbsent())
    GTEST_SKIP() << "no GPU: its specs were recorded, and nothing was checked";
}

mlac::Plan EndToEnd::plan(const KernelSpec &spec, uint32_t flags, int workgroups) {
  return session().api.plan(describeDecode(spec, flags, workgroups));
}

KvFormat EndToEnd::nativeFp8() {
  return device().info().target == "gfx942" ? KvFormat::FP8Fnuz : KvFormat::FP8;
}

std::vector<KvFormat> EndToEnd::mainFormats() {
  return {KvFormat::BF16, nativeFp8(), KvFormat::MXFP4};
}

Result EndToEnd::run(const Problem &problem, Forms forms, int workgroups) {
  mlac::Plan planned = plan(problem.spec, MLAC_CHECKED, workgroups);
  DeviceProblem tensors(device(), problem, forms);
  // Without a GPU the test goes on with outputs of NaN, to record the rest of its specs.
  return device().isAbsent() ? tensors.download() : tensors.run(planned);
}

void EndToEnd::expectAccurate(const Problem &problem, const Result &result) {
  if (device().isAbsent())
    return;
  Accuracy accuracy = compare(problem.spec, solve(problem), result);
  EXPECT_TRUE(accuracy.holds(problem.spec.precision))
      << accuracy.describe() << " for " << toJson(problem.spec);
}

void EndToEnd::reorder(int seed) {
  if (device().isSimulated())
    setSimulatorOption("seed", seed);
}

Recipe paged(std::vector<int> lengths, KvFormat format, int pageSize) {
  Recipe recipe{.lengths = std::move(lengths)};
  recipe.spec.target = options().target;
  recipe.spec.kvFormat = format;
  recipe.spec.rotary = formatOf(format).rotary.value_or(recipe.spec.rotary);
  recipe.spec.indexing = Indexing::PageList;
  recipe.spec.pageSize = pageSize;
  return recipe;
}

Recipe sparse(std::vector<int> lengths, KvFormat format) {
  Recipe recipe = paged(std::move(lengths), format, 64);
  recipe.spec.indexing = Indexing::Sparse;
  return recipe;
}

std::vector<KvFormat> allFormats() {
  std::vector<KvFormat> formats;
  for (const CacheFormat &format : cacheFormats())
    formats.push_back(formatNamed(format.name));
  return formats;
}

void addAlibi(Problem &problem) {
  problem.spec.scoreMod = R"(func.func @alibi(%score: f32, %head: i32, %q: i32, %k: i32) -> f32 {
    %number = arith.sitofp %head : i32 to f32
    %step = arith.constant -0.5 : f32
    %exponent = arith.mulf %number, %step : f32
    %slope = math.exp2 %exponent : f32
    %back = arith.subi %q, %k : i32
    %signed = arith.sitofp %back : i32 to f32
    %distance = math.absf %signed : f32
    %bias = arith.mulf %slope, %distance : f32
    %result = arith.subf %score, %bias : f32
    return %result : f32
  })";
  problem.scoreMod = [](double score, int head, int64_t query, int64_t key) {
    return score - std::exp2(-0.5 * head) * std::abs(query - key);
  };
}

void addChunks(Problem &problem, int positions) {
  problem.spec.maskMod = concat(R"(func.func @chunks(%head: i32, %q: i32, %k: i32) -> i1 {
    %size = arith.constant )",
                                positions, R"( : i32
    %own = arith.floordivsi %q, %size : i32
    %other = arith.floordivsi %k, %size : i32
    %same = arith.cmpi eq, %own, %other : i32
    return %same : i1
  })");
  problem.maskMod = [=](int, int64_t query, int64_t key) {
    return query >= 0 && query / positions == key / positions;
  };
}

void editRows(Problem &problem, int64_t sequence,
              const std::function<void(std::vector<double> &)> &edit) {
  for (int64_t slot : problem.slotsOf(sequence)) {
    std::vector<double> values = problem.row(slot);
    edit(values);
    problem.setRow(slot, values);
  }
}

void setQueries(Problem &problem, int column, double value) {
  for (int64_t row = 0; row < problem.tokens * problem.spec.heads; ++row)
    storeValue(problem.spec.inputType, problem.q.data(), row * problem.width() + column, value);
}

} // namespace mla::test

int main(int argc, char **argv) try {
  using namespace mla::test;
  if (argc == 2 && argv[1] == std::string_view("--help"))
    std::cout << usage << "\n";
  testing::InitGoogleTest(&argc, argv);
  std::string table;
  bool update = false;
  for (int i = 1; i < argc; ++i) {
    std::string word = argv[i], name = word.substr(0, word.find('='));
    auto value = [&] {
      return name != word ? word.substr(name.size() + 1) : std::string(++i < argc ? argv[i] : "");
    };
    if (name == "--help")
      return 0;
    if (name == "--target")
      given.target = mla::normalizeTarget(value());
    else if (name == "--draws")
      given.draws = std::stoi(value());
    else if (name == "--seed")
      given.seed = std::stoull(value());
    else if (name == "--long")
      given.runLong = true;
    else if (update = name == "--update-support"; update || name == "--support")
      table = value();
    else
      mla::reject("unknown option ", word, "\n", usage);
  }

  // Hundreds of idle workgroups would take most of the simulator's time.
  if (!given.runLong)
    setenv("MLAC_SIM_DEVICES", "gfx950:11,gfx942:19", /*replace=*/0);
  setenv("MLAC_SIM_TIMING", "0", /*replace=*/0);
  try {
    opened.emplace(mla::SessionOptions{.target = given.target});
  } catch (const mla::Error &error) {
    if (error.status() != MLAC_NO_DEVICE || mla::isAmdTarget(given.target))
      throw;
    std::cout << "Skipped every test of " << given.target << ": " << error.what() << "\n";
    return exitSkipped;
  }
  std::cout << "Running on " << opened->describe() << "\n";
  int status = RUN_ALL_TESTS();
  const mla::Device &device = opened->device();
  std::string column =
      given.target + " on " + (device.isSimulated() ? "the simulator" : device.info().name);
  if (!table.empty() && !device.isAbsent() && !reviewSupportTable(table, column, update))
    status = 1;
  opened.reset();
  return status;
} catch (const std::exception &error) {
  std::cerr << "error: " << error.what() << "\n";
  return 1;
}
