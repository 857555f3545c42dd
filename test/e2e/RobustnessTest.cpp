// Data and indices that other code got wrong, or made extreme.

#include "Harness.h"

#include <climits>
#include <cmath>

namespace mla::test {
namespace {

class Robustness : public EndToEnd {
protected:
  /// The simulator, or compute-sanitizer on a GPU, fails a launch that leaves its buffers. The plan
  /// must then still serve the good problem, and the checked mode must name `entry`.
  static void expectContained(const Problem &good, const char *entry,
                              const std::function<void(Problem &)> &spoil) {
    SCOPED_TRACE(entry);
    Problem bad = good;
    spoil(bad);
    mlac::Plan unchecked = plan(good.spec), checked = plan(good.spec, MLAC_CHECKED);
    DeviceProblem tensors(device(), bad);
    try {
      tensors.run(checked);
      ADD_FAILURE() << "the checked mode accepted it";
    } catch (const mlac::Error &error) {
      EXPECT_EQ(error.status(), MLAC_INVALID_ARGUMENT);
      EXPECT_PRED_FORMAT2(testing::IsSubstring, entry, error.what());
    }
    // Sequences whose query tokens overlap write the same rows: a race, but one inside `out`.
    bool mayRace = device().isSimulated() && bad.qoIndptr != good.qoIndptr;
    if (mayRace)
      setSimulatorOption("checks", 0);
    EXPECT_NO_THROW(tensors.run(unchecked));
    if (mayRace)
      setSimulatorOption("checks", 1);
    expectAccurate(good, DeviceProblem(device(), good).run(unchecked));
  }

  /// Every row of the `invalid` sequence is NaN, and the others are as in the good problem.
  static void expectLoud(const Problem &good, int64_t invalid,
                         const std::function<void(Problem &)> &spoil) {
    Problem bad = good;
    spoil(bad);
    int64_t heads = good.spec.heads, first = bad.firstQuery(invalid) * heads;
    int64_t end = bad.firstQuery(invalid + 1) * heads;
    std::vector<ExactRow> others = solve(good);
    std::erase_if(others, [&](const ExactRow &row) { return row.index >= first; });
    for (int workgroups : {1, 0}) {
      mlac::Plan planned = plan(good.spec, 0, workgroups);
      DeviceProblem tensors(device(), bad);
      tensors.prepare(planned);
      // Outputs start as NaN, which would hide rows that are left untouched.
      tensors.out.upload(std::vector<uint16_t>{0});
      tensors.lse.upload(std::vector<float>{0});
      planned.run(tensors.args);
      Result result = tensors.download();
      int64_t numbers = 0;
      for (int64_t i = first * good.spec.latent; i < end * good.spec.latent; ++i)
        numbers += !std::isnan(loadValue(good.spec.outputType, result.out.data(), i)) +
                   !std::isnan(result.lse[i / good.spec.latent]);
      EXPECT_EQ(numbers, 0);
      EXPECT_TRUE(compare(good.spec, others, result).holds(Precision::Accurate));
    }
  }
};

TEST_F(Robustness, BadPageListsStayInsideTheirBuffers) {
  for (KvFormat format : {KvFormat::BF16, KvFormat::MXFP4}) {
    Problem good = generateProblem(paged({40, 100, 20}, format));
    expectContained(good, "indices[4] is 2147483647", [](Problem &p) { p.indices[4] = INT_MAX; });
    expectContained(good, "kv_indptr[2] is 1", [](Problem &p) { p.kvIndptr[2] = 1; });
    expectContained(good, "kv_indptr[0] is -", [](Problem &p) { p.kvIndptr[0] = INT_MIN; });
    expectContained(good, "kv_indptr[3] is 2147", [](Problem &p) { p.kvIndptr[3] = INT_MAX; });
    expectContained(good, "last_page_len[2] is 9999", [](Problem &p) { p.lastPageLen[2] = 9999; });
    expectContained(good, "last_page_len[0] is -99", [](Problem &p) { p.lastPageLen[0] = -99; });
  }
}

TEST_F(Robustness, BadPackedOffsetsStayInsideTheirBuffers) {
  Recipe recipe = paged({40, 100, 20}, nativeFp8(), 1);
  recipe.spec.indexing = Indexing::Packed;
  Problem good = generateProblem(recipe);
  expectContained(good, "kv_indptr[3] is 2147", [](Problem &p) { p.kvIndptr[3] = INT_MAX; });
  expectContained(good, "kv_indptr[0] is -70", [](Problem &p) { p.kvIndptr[0] = -70; });
}

TEST_F(Robustness, BadTablesStayInsideTheirBuffers) {
  Recipe recipe = paged({40, 100, 20}, KvFormat::BF16, 64);
  recipe.spec.indexing = Indexing::BlockTable;
  Problem table = generateProblem(recipe);
  recipe.spec.indexing = Indexing::Sparse;
  recipe.spec.kvFormat = KvFormat::FP8Block;
  Problem sparse = generateProblem(recipe);
  plan(sparse.spec);

  expectContained(table, "lengths[2] is 2147483647", [](Problem &p) { p.lengths[2] = INT_MAX; });
  expectContained(table, "lengths[0] is -1", [](Problem &p) { p.lengths[0] = -1; });
  expectContained(table, "indices[1, 1] is 7", [](Problem &p) { p.indices[3] = 7; });
  expectContained(sparse, "indices[0, 9] is 2147", [](Problem &p) { p.indices[9] = INT_MAX; });
  expectContained(sparse, "lengths[2] is 101", [](Problem &p) { p.lengths = {1, 2, 101}; });
}

TEST_F(Robustness, BadQueryOffsetsStayInsideTheirBuffers) {
  Recipe recipe = paged({40, 100, 20});
  recipe.spec.maxQueries = 3;
  recipe.queries = {2, 3, 1};
  Problem good = generateProblem(recipe);
  expectContained(good, "qo_indptr[3] is 7", [](Problem &p) { p.qoIndptr[3] = 7; });
  expectContained(good, "qo_indptr[0] is -2", [](Problem &p) { p.qoIndptr[0] = -2; });
  expectContained(good, "qo_indptr[2] is 1", [](Problem &p) { p.qoIndptr[2] = 1; });
  expectContained(good, "max_queries is 3", [](Problem &p) { p.qoIndptr[1] = 5; });
  expectContained(good, "qo_indptr[1] is 2147", [](Problem &p) { p.qoIndptr[1] = INT_MAX; });
}

TEST_F(Robustness, BadSlotsOfASecondCacheStayInsideItsBuffers) {
  Recipe recipe = sparse({40, 100, 20}, formatNamed("v4"));
  recipe.spec.extraKvFormat = recipe.spec.kvFormat;
  recipe.spec.extraPageSize = 2;
  Problem good = generateProblem(recipe);
  expectContained(good, "extra_indices[1, 0] is 2147",
                  [](Problem &p) { p.extra.indices[100] = INT_MAX; });
  expectContained(good, "extra_lengths[2] is 101",
                  [](Problem &p) { p.extra.lengths = {1, 2, 101}; });
}

TEST_F(Robustness, BadShardsAndTreesStayInsideTheirBuffers) {
  Recipe recipe = paged({40, 100, 20});
  recipe.spec.maxQueries = 4;
  recipe.spec.contextParallel = recipe.spec.treeMask = recipe.spec.window = true;
  recipe.queries = {2, 4, 2};
  Problem good = generateProblem(recipe);
  expectContained(good, "global_lengths[1] is -1", [](Problem &p) { p.globalLengths[1] = -1; });
  expectContained(good, "of which rank 1 holds 4", [](Problem &p) { p.globalLengths[1] = 9; });
  expectLoud(good, 1, [](Problem &p) { p.globalLengths[1] = INT_MAX; });

  recipe.queries = {0, 4, 2};
  auto narrow = [](Problem &p) { p.treeColumns = 3; };
  expectContained(generateProblem(recipe), "the width of tree_mask", narrow);
  expectLoud(generateProblem(recipe), 1, narrow);
}

TEST_F(Robustness, WhatCannotBeRightIsNan) {
  covers("NaN for a sequence that cannot be right");
  for (int pageSize : {16, 64}) {
    Problem list = generateProblem(paged({40, 200, 20}, KvFormat::BF16, pageSize));
    expectLoud(list, 1,
               [](Problem &p) { p.indices[p.kvIndptr[1] + 2] = p.slots / p.spec.pageSize; });
    expectLoud(list, 1, [](Problem &p) { p.lastPageLen[1] = p.spec.pageSize + 1; });
    expectLoud(list, 2, [](Problem &p) { p.kvIndptr[3] = p.indices.size() + 1; });
    expectLoud(list, 2, [](Problem &p) { p.kvIndptr[3] = 1; });
  }
  Recipe recipe = paged({40, 100, 20}, nativeFp8(), 1);
  recipe.spec.indexing = Indexing::Packed;
  expectLoud(generateProblem(recipe), 2, [](Problem &p) { p.kvIndptr[3] = p.slots + 1; });

  recipe = paged({40, 100, 20}, KvFormat::BF16, 64);
  recipe.spec.indexing = Indexing::BlockTable;
  Problem table = generateProblem(recipe);
  expectLoud(table, 1, [](Problem &p) { p.lengths[1] = p.tableColumns * 64 + 1; });
  expectLoud(table, 1, [](Problem &p) { p.indices[p.tableColumns + 1] = INT_MAX; });

  recipe = paged({40, 100, 20});
  recipe.spec.maxQueries = 3;
  recipe.queries = {2, 3, 2};
  expectLoud(generateProblem(recipe), 1, [](Problem &p) { p.qoIndptr[2] = 7; });
}

TEST_F(Robustness, AnEmptyCacheGivesEmptyRows) {
  for (KvFormat format : {KvFormat::BF16, nativeFp8(), KvFormat::MXFP4, formatNamed("v4")}) {
    Problem problem = generateProblem(paged({0, 0}, format));
    problem.slots = 0;
    problem.kv.clear();
    problem.aside.clear();
    problem.indices.clear();
    expectAccurate(problem);
  }
}

TEST_F(Robustness, NanAndInfinityStayInTheirSequence) {
  for (KvFormat format : mainFormats()) {
    Problem clean = generateProblem(paged({70, 45, 130, 9, 33}, format)), dirty = clean;
    dirty.poisonRow(dirty.slotsOf(1)[44]);
    editRows(dirty, 1, [](std::vector<double> &values) { values[3] = INFINITY; });
    int rowsPerToken = clean.spec.heads;
    storeValue(ElementType::BF16, dirty.q.data(), 3 * rowsPerToken * clean.width(), INFINITY);

    // One workgroup walks through all of the sequences; many split each of them.
    for (int workgroups : {1, 0}) {
      std::vector<ExactRow> others = solve(clean);
      std::erase_if(others, [&](const ExactRow &row) { return row.index / rowsPerToken % 2 == 1; });
      Accuracy accuracy = compare(clean.spec, others, run(dirty, /*gaps=*/false, workgroups));
      EXPECT_TRUE(accuracy.holds(Precision::Accurate))
          << nameOf(format) << ": " << accuracy.describe();
    }
  }
}

TEST_F(Robustness, AllZeroQueriesAndCachesAreRight) {
  for (KvFormat format : mainFormats()) {
    Problem zeroCache = generateProblem(paged({150, 3}, format)), zeroQuery = zeroCache;
    std::ranges::fill(zeroQuery.q, 0);
    expectAccurate(zeroQuery);
    std::ranges::fill(zeroCache.kv, 0);
    std::ranges::fill(zeroCache.aside, 0);
    expectAccurate(zeroCache);
    zeroCache.kvScale = 0;
    expectAccurate(zeroCache);
  }
}

} // namespace
} // namespace mla::test
