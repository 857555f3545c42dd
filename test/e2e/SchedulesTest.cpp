// Each way of pipelining a decode, whether or not the cost model would choose it here.

#include "Harness.h"

namespace mla::test {
namespace {

class Schedules : public EndToEnd {
protected:
  /// Shares begin and end at every place in a pipeline's period, and some hold several sequences.
  static void expectWorks(Recipe recipe, const std::string &schedule) {
    SCOPED_TRACE(schedule);
    recipe.spec.schedule = schedule;
    recipe.lengths = {1, 33, 0, 64, 97, 391, 130, 161};
    recipe.logitSpread = 5;
    Problem problem = generateProblem(recipe);
    for (int workgroups : {1, 3, 7})
      expectAccurate(problem, run(problem, /*gaps=*/false, workgroups));
  }
};

TEST_F(Schedules, TilesWaitInRegisters) {
  expectWorks(paged({}, KvFormat::BF16, 64), "waves=4,tokens=32,stages=3");
  expectWorks(paged({}, KvFormat::MXFP4, 1), "waves=4,tokens=32,stages=2");
}

TEST_F(Schedules, WavesSplitValuesOtherwiseThanScores) {
  Recipe recipe = paged({}, nativeFp8());
  recipe.spec.heads = 32;
  expectWorks(recipe, "waves=4,rows=32,row_waves=2,split_softmax=1,split_values=1");
}

TEST_F(Schedules, ManyRowsOfFp8WeightsTakeTheLargerInstruction) {
  if (options().target != "gfx950")
    GTEST_SKIP() << "only gfx950 has one";
  Recipe recipe = paged({}, nativeFp8());
  recipe.spec.heads = 40;
  recipe.spec.precision = Precision::Fast;
  expectWorks(recipe, "rows=64,tokens=64,split_softmax=1,fp8_scores=1,fp8_values=1");
}

TEST_F(Schedules, TheSplitReduceIsInTheLaunchOrAfterIt) {
  for (const char *schedule : {"second_launch=0", "second_launch=1"})
    expectWorks(paged({}), schedule);
}

TEST_F(Schedules, SplitsMergeWithinADieOrAcrossTwo) {
  if (options().target == "sm_90a")
    GTEST_SKIP() << "sm_90a is one die";
  Recipe recipe = paged({700, 90, 1, 260, 130, 130, 513});
  recipe.spec.heads = 24;
  recipe.spec.schedule = "die_merge=1,rows=16";
  Problem problem = generateProblem(recipe);
  for (int workgroups : {3, 16, 29})
    expectAccurate(problem, run(problem, /*gaps=*/false, workgroups));
}

TEST_F(Schedules, WarpgroupsTakeRoles) {
  if (options().target != "sm_90a")
    GTEST_SKIP() << "only sm_90a has warpgroups";
  for (KvFormat format : mainFormats())
    for (Indexing indexing : {Indexing::PageList, Indexing::Sparse}) {
      Recipe recipe = paged({}, format);
      recipe.spec.indexing = indexing;
      recipe.spec.heads = 40;
      recipe.spec.maxQueries = 2;
      expectWorks(recipe, "group_products=1,producer=1,score_waves=4");
    }
}

} // namespace
} // namespace mla::test
