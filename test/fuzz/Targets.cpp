#include "Targets.h"

#include "mla/Bundle/Files.h"
#include "mla/Runtime/Context.h"
#include "mla/Runtime/DeviceProblem.h"

#include <cstring>

namespace mla::fuzz {
namespace {

void check(bool holds, const char *claim) {
  if (!holds)
    throw std::logic_error(claim);
}

template <typename Body>
bool accepts(Body &&body) try {
  body();
  return true;
} catch (const Error &) {
  return false;
} catch (const mlac::Error &error) {
  check(error.status() != MLAC_INTERNAL_ERROR, error.what());
  return false;
}

/// The checksum is put right first, or no mutation would get past it.
bool feedBundle(std::string_view input) {
  constexpr size_t checksumAt = 12, checkedFrom = 16;
  std::string bytes(input);
  if (bytes.size() >= checkedFrom) {
    uint32_t checksum = crc32(input.substr(checkedFrom));
    std::memcpy(&bytes[checksumAt], &checksum, sizeof checksum);
  }
  std::vector<Kernel> kernels;
  if (!accepts([&] { kernels = readBundle(bytes); }))
    return false;
  std::string written = writeBundle(kernels);
  check(writeBundle(readBundle(written)) == written, "a bundle reads back the same");
  return true;
}

std::vector<std::string> bundleSeeds() {
  Kernel kernel{.schedule = "ring=4", .object = "object", .ptx = "ptx"};
  kernel.launch = {"entry", {{"q", ParamType::Pointer}, {"sm_scale", ParamType::F32}}, 256};
  Kernel merge = kernel;
  merge.spec.op = KernelOp::Merge;
  return {writeBundle({kernel}), writeBundle({kernel, merge})};
}

bool feedTuning(std::string_view input) {
  TuningTable table;
  if (!accepts([&] { table = TuningTable::parse(input); }))
    return false;
  for (const TuningEntry &entry : table.entries())
    check(table.find(entry.spec), "an entry serves its own shape");
  std::string printed = table.print();
  check(TuningTable::parse(printed).print() == printed, "a table reads back the same");
  return true;
}

std::vector<std::string> tuningSeeds() {
  TuningTable table;
  table.add({{.batchHint = 4, .lengthHint = 1024, .schedule = "ring=4"}, 6.5, "a seed"});
  table.add({{.op = KernelOp::Append, .target = "sm_90a"}, 1e-3, ""});
  return {table.print()};
}

/// Goes as far as mla-run does before it launches. The oracle then follows every index that the
/// checked mode let through, which shows the sanitizer any that leads outside a tensor.
bool feedProblem(std::string_view input) {
  return accepts([&] {
    std::istringstream stream{std::string(input)};
    Problem problem = readProblem(stream);
    mlac::Context context(*new mlac_context(makeStandIn("gfx950")));
    mlac::Plan plan = context.plan(describeDecode(problem.spec, MLAC_CHECKED));
    try {
      DeviceProblem(context.get()->device(), problem).run(plan);
    } catch (const mlac::Error &error) {
      if (error.status() != MLAC_NO_DEVICE)
        throw;
    }
    if (problem.ownedBytes() < 1 << 20)
      solve(problem);
  });
}

std::vector<std::string> problemSeeds() {
  std::vector<std::string> seeds;
  for (int i = 0; i < std::ssize(cacheFormats()); ++i) {
    Recipe recipe{.lengths = {3, 1}, .queries = {2, 1}, .window = 2};
    recipe.spec = {
        .heads = 1, .maxQueries = 2, .latent = cacheFormats()[i].latent.value_or(64), .rotary = 0};
    recipe.spec.kvFormat = static_cast<KvFormat>(i);
    recipe.spec.inputType = static_cast<ElementType>(i % 4);
    recipe.spec.indexing = static_cast<Indexing>(i % 4);
    recipe.spec.pageSize = i % 4 == 0 ? 1 : 2;
    recipe.spec.sinks = i % 2;
    if (recipe.spec.indexing == Indexing::Sparse)
      recipe.spec.extraKvFormat = recipe.spec.kvFormat, recipe.spec.extraPageSize = 1;
    else
      recipe.spec.window = recipe.spec.treeMask = recipe.spec.contextParallel = i < 3;
    seeds.push_back(writeProblem(generateProblem(recipe)));
  }
  return seeds;
}

} // namespace

const std::vector<Target> targets{{"bundle", feedBundle, bundleSeeds},
                                  {"tuning", feedTuning, tuningSeeds},
                                  {"problem", feedProblem, problemSeeds}};

} // namespace mla::fuzz
