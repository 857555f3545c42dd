// Windows, draft trees, shards of a context, and functions of a caller's own.

#include "Harness.h"

#include <climits>
#include <cmath>

namespace mla::test {
namespace {

class Masks : public EndToEnd {
protected:
  /// Three query tokens or fewer, over lengths that are below their count too.
  static Recipe drafts(KvFormat format, int pageSize = 16) {
    Recipe recipe = paged({2, 17, 0, 64, 300, 391}, format, pageSize);
    recipe.spec.maxQueries = 3;
    recipe.queries = {3, 1, 2, 0, 3, 2};
    return recipe;
  }
};

TEST_F(Masks, ASlidingWindow) {
  covers("A sliding window");
  for (int pageSize : {1, 64}) {
    Recipe recipe = drafts(nativeFp8(), pageSize);
    recipe.spec.indexing = pageSize == 1 ? Indexing::Packed : Indexing::BlockTable;
    recipe.spec.window = true;
    Problem problem = generateProblem(recipe);
    for (int window : {1, 64, 101, INT_MAX}) {
      SCOPED_TRACE(window);
      problem.window = window;
      expectAccurate(problem);
    }
  }
}

// Engines free them, and leave anything in their entries.
TEST_F(Masks, ThePagesThatAWindowHasLeftAreNotRead) {
  covers("A sliding window");
  for (int pageSize : {7, 16, 64}) {
    Recipe recipe = paged({391, 200}, KvFormat::BF16, pageSize);
    recipe.spec.window = true;
    recipe.window = 77;
    Problem problem = generateProblem(recipe);
    for (int sequence : {0, 1}) {
      std::vector<int64_t> slots = problem.slotsOf(sequence);
      for (int page = 0; (page + 1) * pageSize <= std::ssize(slots) - recipe.window; ++page) {
        for (int i = 0; i < pageSize; ++i)
          problem.poisonRow(slots[page * pageSize + i]);
        if (sequence == 1)
          problem.indices[problem.kvIndptr[1] + page] = page % 2 ? -1 : INT_MAX;
      }
    }
    expectAccurate(problem);
  }
}

TEST_F(Masks, AWindowReadsNoMoreOfALongerSequence) {
  if (!device().isSimulated())
    GTEST_SKIP() << "only the simulator counts bytes";
  auto bytesRead = [](int length) {
    Recipe recipe = paged({length}, KvFormat::BF16, 64);
    recipe.spec.window = true;
    recipe.window = 128;
    recipe.distinctRows = 64;
    takeSimulatorReport();
    run(generateProblem(recipe));
    std::string report = takeSimulatorReport(), key = "\"global_read_bytes\":";
    return std::stoll(report.substr(report.find(key) + key.size()));
  };
  EXPECT_LT(bytesRead(16384), bytesRead(128) * 1.05);
}

TEST_F(Masks, ADraftTree) {
  covers("Draft trees");
  Recipe recipe = drafts(KvFormat::BF16);
  recipe.spec.treeMask = true;
  Problem problem = generateProblem(recipe);
  expectAccurate(problem, run(problem, /*gaps=*/true));

  // So many query tokens span several tiles.
  recipe = paged({200, 100}, nativeFp8());
  recipe.spec.treeMask = true;
  recipe.spec.heads = 3;
  recipe.spec.maxQueries = 90;
  problem = generateProblem(recipe);
  expectAccurate(problem, run(problem, {.batchAxis = true}));
}

TEST_F(Masks, ShardsOfAContext) {
  covers("Context parallelism, round-robin or interleaved");
  Recipe recipe = drafts(nativeFp8());
  recipe.spec.contextParallel = true;
  for (auto [ranks, rank, interleave] : {std::tuple{1, 0, 1}, {2, 1, 1}, {3, 0, 16}, {8, 7, 5}}) {
    SCOPED_TRACE(ranks);
    recipe.worldSize = ranks, recipe.rank = rank, recipe.interleave = interleave;
    expectAccurate(generateProblem(recipe));
  }
}

TEST_F(Masks, AScoreMod) {
  covers("`score_mod` and `mask_mod`");
  Problem problem = generateProblem(drafts(KvFormat::BF16)), plain = problem;
  addAlibi(problem);
  Result result = run(problem);
  expectAccurate(problem, result);
  EXPECT_FALSE(compare(plain.spec, solve(plain), result).holds(Precision::Accurate));
}

TEST_F(Masks, AMaskMod) {
  covers("`score_mod` and `mask_mod`");
  Problem problem = generateProblem(drafts(nativeFp8()));
  for (int positions : {39, 149}) {
    addChunks(problem, positions);
    expectAccurate(problem);
  }
}

TEST_F(Masks, ABadFunctionIsRefusedByName) {
  if (device().isAbsent())
    return;
  KernelSpec spec = paged({}).spec;
  spec.scoreMod = "func.func @f(%score: f32) -> f32 {\n return %other : f32 }";
  try {
    plan(spec);
    ADD_FAILURE() << "it compiled";
  } catch (const mlac::Error &error) {
    if (error.status() == MLAC_NO_KERNEL)
      GTEST_SKIP() << "there is no compiler";
    EXPECT_PRED_FORMAT2(testing::IsSubstring, "score_mod:2:", error.what());
  }
}

TEST_F(Masks, AllOfThemCombine) {
  covers("All masks at once, with a soft cap and sinks");
  Recipe recipe = drafts(KvFormat::MXFP4);
  KernelSpec &spec = recipe.spec;
  spec.window = spec.treeMask = spec.contextParallel = spec.softCap = spec.sinks = true;
  recipe.interleave = 4;
  Problem problem = generateProblem(recipe);
  addAlibi(problem);
  addChunks(problem, 160);
  expectAccurate(problem);
}

} // namespace
} // namespace mla::test
