// The forms in which engines hold a decode's arguments. Each gives the bits of the plain form.

#include "Harness.h"

#include <cmath>

namespace mla::test {
namespace {

class OtherForms : public EndToEnd {
protected:
  static void expectSame(const Problem &problem, std::initializer_list<Forms> others) {
    Result plain = run(problem);
    expectAccurate(problem, plain);
    for (const Forms &forms : others)
      EXPECT_TRUE(run(problem, forms) == plain) << "form " << &forms - others.begin();
  }
};

TEST_F(OtherForms, QueryAsAPairOrWithABatchAxis) {
  covers("Q as a pair of tensors, or as `[batch, queries, heads, width]`; unit axes");
  Recipe recipe = paged({70, 0, 33}, nativeFp8());
  recipe.spec.maxQueries = 2;
  expectSame(generateProblem(recipe),
             {{.gaps = true, .queryPair = true},
              {.batchAxis = true},
              {.gaps = true, .queryPair = true, .batchAxis = true, .unitAxes = true}});
}

TEST_F(OtherForms, ScalesAsValues) {
  covers("Scales as values");
  Recipe recipe = paged({70, 33}, nativeFp8());
  recipe.spec.inputType = elementOf(nativeFp8());
  expectSame(generateProblem(recipe), {{.scaleValues = true}});
}

TEST_F(OtherForms, EachArrayMayBeInt64) {
  covers("int64 indices and lengths");
  for (Indexing indexing : {Indexing::PageList, Indexing::BlockTable, Indexing::Sparse}) {
    Recipe recipe = paged({70, 0, 133});
    recipe.spec.indexing = indexing;
    recipe.spec.wideIndices = true;
    recipe.spec.contextParallel = indexing == Indexing::BlockTable;
    recipe.queries = {1, 0, 1};
    Problem problem = generateProblem(recipe);
    if (indexing == Indexing::Sparse)
      problem.lengths = {100, 5, 133};
    expectSame(
        problem,
        {{.gaps = true, .narrowArrays = 0b0101}, {.narrowArrays = 0b0011}, {.narrowArrays = ~0u}});
  }
}

TEST_F(OtherForms, AnInt64PageIsNotCutToItsLowHalf) {
  covers("int64 indices and lengths");
  Recipe recipe = paged({16, 16, 16});
  recipe.spec.wideIndices = true;
  Problem problem = generateProblem(recipe);
  mlac::Plan planned = plan(problem.spec);
  DeviceProblem tensors(device(), problem);
  std::vector<int64_t> pages(problem.indices.begin(), problem.indices.end());
  pages[0] += int64_t{1} << 32;
  pages[1] -= int64_t{1} << 32;
  tensors.indices.upload(pages);
  tensors.prepare(planned);
  tensors.lse.upload(std::vector<float>{0});
  planned.run(tensors.args);
  std::vector<float> lse = tensors.download().lse;
  EXPECT_TRUE(std::isnan(lse[0]));
  EXPECT_EQ(lse[problem.spec.heads], -INFINITY);
  EXPECT_GT(lse[2 * problem.spec.heads], 0);
}

// As FlashMLA takes them: indices [batch, queries, k], and a length for each sequence.
TEST_F(OtherForms, ASparseBatchHasALengthForEachSequence) {
  covers("Q as a pair of tensors, or as `[batch, queries, heads, width]`; unit axes");
  Recipe recipe = sparse(std::vector(6, 40), formatNamed("v4"));
  recipe.spec.extraKvFormat = recipe.spec.kvFormat;
  recipe.spec.extraPageSize = 2;
  Problem problem = generateProblem(recipe);
  problem.lengths = {7, 7, 7, 33, 33, 33};
  problem.extra.lengths = {40, 0, 1, 9, 20, 2};
  mlac::Plan planned = plan(problem.spec, MLAC_CHECKED);
  DeviceProblem tensors(device(), problem);
  mlac_decode_args &args = tensors.args;
  DeviceTensor lengths(device(), MLAC_I32, {2});
  args.lengths = lengths.upload(std::vector{7, 33});
  args.extra_lengths = mlac::dense(args.extra_lengths.data, MLAC_I32, {2, 3});
  args.q = mlac::dense(args.q.data, MLAC_BF16, {2, 3, 16, 512});
  args.indices = mlac::dense(args.indices.data, MLAC_I32, {2, 3, 40});
  args.extra_indices = mlac::dense(args.extra_indices.data, MLAC_I32, {2, 3, 1, 40});
  // SGLang holds such a cache as pages of bytes.
  args.kv = tensors.kv;
  expectAccurate(problem, tensors.run(planned));
}

} // namespace
} // namespace mla::test
