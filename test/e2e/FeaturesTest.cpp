// Each thing that a serving engine asks of a decode, against the oracle.

#include "Harness.h"
#include "mla/Runtime/Plan.h"

#include <cmath>

namespace mla::test {
namespace {

class Features : public EndToEnd {
protected:
  /// A ragged batch in pages of 16, with whatever `change` does to its recipe.
  static void expectWorks(KvFormat format, const std::function<void(Recipe &)> &change = nullptr) {
    Recipe recipe = paged(raggedLengths, format);
    if (change)
      change(recipe);
    expectAccurate(generateProblem(recipe));
  }

  static void expectHeadsWork(int heads, KvFormat format) {
    covers("1 to 256 heads, with no padding");
    expectWorks(format, [&](Recipe &recipe) {
      recipe.spec.heads = heads;
      recipe.lengths = {130, 0, 33};
    });
  }

  static void expectPagesWork(int pageSize, KvFormat format) {
    covers("Page lists, with pages of 1 to 4,096 tokens");
    expectAccurate(generateProblem(paged({1, 7, 0, 256, 257, 300}, format, pageSize)));
  }

  /// For problems that the oracle would take long over.
  static void expectSampleAccurate(Recipe recipe) {
    recipe.distinctRows = 4093;
    Problem problem = generateProblem(recipe);
    Result result = run(problem);
    Accuracy accuracy = compare(problem.spec, solveSample(problem, 1 << 18), result);
    EXPECT_TRUE(accuracy.holds(problem.spec.precision)) << accuracy.describe();
    EXPECT_TRUE(std::ranges::all_of(result.lse, [](float lse) { return std::isfinite(lse); }));
  }
};

TEST_F(Features, Bf16Cache) {
  covers("bf16 or f16 Q; bf16, f16 or f32 output");
  expectWorks(KvFormat::BF16);
}

TEST_F(Features, F16Cache) {
  covers("bf16 or f16 Q; bf16, f16 or f32 output");
  expectWorks(KvFormat::F16, [](Recipe &recipe) {
    recipe.spec.inputType = recipe.spec.outputType = ElementType::F16;
  });
}

TEST_F(Features, F16QueryAndF32Output) {
  covers("bf16 or f16 Q; bf16, f16 or f32 output");
  expectWorks(nativeFp8(), [](Recipe &recipe) {
    recipe.spec.inputType = ElementType::F16;
    recipe.spec.outputType = ElementType::F32;
  });
}

TEST_F(Features, Fp8Query) {
  covers("fp8 Q with a scale");
  expectWorks(nativeFp8(), [](Recipe &recipe) { recipe.spec.inputType = elementOf(nativeFp8()); });
}

TEST_F(Features, AStaticScaleRoundsAndClipsQWhenFastOverAnFp8Cache) {
  covers("A static scale for a 16-bit Q, which `fast` uses with an fp8 cache");
  Recipe recipe = paged(raggedLengths, nativeFp8());
  recipe.spec.staticScale = true;
  recipe.spec.precision = Precision::Fast;
  recipe.logitSpread = 1;
  Problem problem = generateProblem(recipe);
  expectAccurate(problem);

  // Most of Q now saturates. A power of two divides exactly, here and on the device.
  problem.qScale = 1.0f / 1024;
  Problem rounded = problem;
  rounded.spec.inputType = elementOf(nativeFp8());
  rounded.q.resize(problem.q.size() / bytesOf(problem.spec.inputType));
  for (int64_t i = 0; i < std::ssize(rounded.q); ++i)
    storeValue(rounded.spec.inputType, rounded.q.data(), i,
               loadValue(problem.spec.inputType, problem.q.data(), i) / problem.qScale);
  Result clipped = run(problem);
  expectAccurate(rounded, clipped);
  EXPECT_FALSE(compare(problem.spec, solve(problem), clipped).holds(Precision::Fast));
}

TEST_F(Features, AStaticScaleIsUnusedWhenAccurateOrOverAnotherCache) {
  covers("A static scale for a 16-bit Q, which `fast` uses with an fp8 cache");
  for (auto [precision, format] :
       {std::pair{Precision::Accurate, nativeFp8()}, std::pair{Precision::Fast, KvFormat::MXFP4}}) {
    Recipe recipe = paged(raggedLengths, format);
    recipe.spec.staticScale = true;
    recipe.spec.precision = precision;
    if (precision == Precision::Fast)
      recipe.logitSpread = 1;
    Problem problem = generateProblem(recipe);
    Result fitting = run(problem);
    expectAccurate(problem, fitting);
    problem.qScale /= 1000;
    EXPECT_TRUE(run(problem) == fitting) << nameOf(format);
  }
}

TEST_F(Features, FastPrecision) {
  covers("Precision `fast`");
  expectWorks(nativeFp8(), [](Recipe &recipe) {
    recipe.spec.precision = Precision::Fast;
    recipe.logitSpread = 1;
  });
}

TEST_F(Features, OneHead) { expectHeadsWork(1, KvFormat::BF16); }
TEST_F(Features, FortyHeads) { expectHeadsWork(40, KvFormat::MXFP4); }
TEST_F(Features, AllHeads) { expectHeadsWork(256, nativeFp8()); }

TEST_F(Features, RaggedCausalQueries) {
  covers("0 to 128 query tokens a sequence, ragged and causal");
  expectWorks(KvFormat::BF16, [](Recipe &recipe) {
    recipe.spec.maxQueries = 8;
    recipe.queries = {4, 8, 2, 0, 3, 7};
  });
}

TEST_F(Features, MostQueries) {
  covers("0 to 128 query tokens a sequence, ragged and causal");
  expectWorks(nativeFp8(), [](Recipe &recipe) {
    recipe.spec.heads = 3;
    recipe.spec.maxQueries = 128;
    recipe.lengths = {150, 20, 70};
    recipe.queries = {128, 31, 1};
  });
}

TEST_F(Features, APlanServesEveryLowerCount) {
  covers("One plan for every lower count of query tokens");
  Recipe recipe = paged({70, 0, 130}, nativeFp8());
  recipe.spec.maxQueries = 24;
  mlac::Plan planned = plan(recipe.spec, MLAC_CHECKED);
  for (int queries : {1, 2, 5, 24}) {
    SCOPED_TRACE(queries);
    recipe.spec.maxQueries = queries;
    recipe.queries = {};
    Problem even = generateProblem(recipe);
    expectAccurate(even, DeviceProblem(device(), even).run(planned));
    recipe.queries = {queries, 1, queries - 1};
    Problem ragged = generateProblem(recipe);
    DeviceProblem tensors(device(), ragged);
    tensors.args.max_queries = queries;
    expectAccurate(ragged, tensors.run(planned));
  }
}

TEST_F(Features, NonCausalQueries) {
  covers("Query tokens that all see the whole sequence");
  expectWorks(KvFormat::MXFP4, [](Recipe &recipe) {
    recipe.spec.maxQueries = 2;
    recipe.spec.causal = false;
  });
}

TEST_F(Features, OtherWidths) {
  covers("Latent widths of 64 to 1,024, with 0, 32, 64 or 128 rotary values");
  for (auto [format, latent, rotary] : {std::tuple{KvFormat::BF16, 64, 128},
                                        {nativeFp8(), 320, 0},
                                        {KvFormat::BF16, 256, 32},
                                        {KvFormat::MXFP4, 128, 32},
                                        {KvFormat::BF16, 1024, 64},
                                        {nativeFp8(), 768, 32}})
    expectWorks(format, [&](Recipe &recipe) {
      recipe.spec.latent = latent;
      recipe.spec.rotary = rotary;
    });
}

TEST_F(Features, PackedTokens) {
  covers("Packed tokens");
  expectWorks(nativeFp8(), [](Recipe &recipe) {
    recipe.spec.indexing = Indexing::Packed;
    recipe.spec.pageSize = 1;
  });
}

TEST_F(Features, PagesOfOne) { expectPagesWork(1, KvFormat::BF16); }
TEST_F(Features, PagesOfSeven) { expectPagesWork(7, KvFormat::MXFP4); }
TEST_F(Features, PagesOf256) { expectPagesWork(256, nativeFp8()); }

TEST_F(Features, PagesOf4096WithGaps) {
  covers("Page lists, with pages of 1 to 4,096 tokens");
  Recipe recipe = paged({4200, 30}, nativeFp8(), 4096);
  recipe.distinctRows = 4093;
  Problem problem = generateProblem(recipe);
  expectAccurate(problem, run(problem, /*gaps=*/true));
}

TEST_F(Features, BlockTable) {
  covers("Block tables");
  Recipe recipe = paged(raggedLengths, KvFormat::BF16, 64);
  recipe.spec.indexing = Indexing::BlockTable;
  Problem problem = generateProblem(recipe);
  expectAccurate(problem);
  expectAccurate(problem, run(problem, /*gaps=*/true));
}

TEST_F(Features, StridedTensors) {
  covers("Strided Q, output, LSE, cache and scales");
  for (KvFormat format : mainFormats()) {
    Problem problem = generateProblem(paged(raggedLengths, format));
    expectAccurate(problem, run(problem, /*gaps=*/true));
  }
}

TEST_F(Features, Mxfp4ScalesAtAnOddStride) {
  covers("Strided Q, output, LSE, cache and scales");
  Problem problem = generateProblem(paged(raggedLengths, KvFormat::MXFP4));
  std::vector<uint8_t> padded;
  for (int64_t row = 0; row < problem.slots; ++row) {
    auto first = problem.aside.begin() + row * problem.asideBytes;
    padded.insert(padded.end(), first, first + problem.asideBytes);
    padded.push_back(0xFF);
  }
  problem.aside = padded;
  ++problem.asideBytes;
  expectAccurate(problem);
}

TEST_F(Features, OneLongSequenceAmongShortOnes) {
  covers("One long sequence among many short ones");
  std::vector<int> lengths(60, 3);
  lengths[20] = device().isSimulated() ? 3000 : 131072;
  expectSampleAccurate(paged(lengths, nativeFp8()));
}

TEST_F(Features, MillionTokens) {
  covers("1,048,576 tokens in a sequence");
  SKIP_IF_TOO_LONG();
  expectSampleAccurate(paged({1 << 20, 5}, nativeFp8()));
}

TEST_F(Features, ManySequences) {
  covers("4,096 sequences");
  SKIP_IF_TOO_LONG();
  Recipe recipe = paged({});
  recipe.spec.heads = 1;
  for (int i = 0; i < 4096; ++i)
    recipe.lengths.push_back(i % 97 == 0 ? 200 : i % 5);
  expectAccurate(generateProblem(recipe));
}

TEST_F(Features, SparseTokens) {
  covers("Sparse top-k tokens, with −1 for none");
  Recipe recipe = paged({200, 0, 1, 77}, KvFormat::FP8Block, 64);
  recipe.spec.indexing = Indexing::Sparse;
  Problem problem = generateProblem(recipe);
  expectAccurate(problem, run(problem, /*gaps=*/true));
  problem.lengths = {130, 200, 0, 65};
  expectAccurate(problem);
}

TEST_F(Features, SparsePrefill) {
  covers("Sparse prefill of 8,192 query tokens");
  Recipe recipe = sparse({});
  recipe.spec.heads = 2;
  recipe.sharedSlots = 2000;
  for (int token = 0; token < 8192; ++token)
    recipe.lengths.push_back(token % 64 == 0 ? 32 : 1 + token % 7);
  expectAccurate(generateProblem(recipe));
}

TEST_F(Features, Sinks) {
  covers("Attention sinks");
  expectWorks(KvFormat::BF16, [](Recipe &recipe) { recipe.spec.sinks = true; });
}

TEST_F(Features, SoftCap) {
  covers("A soft cap on the logits");
  expectWorks(nativeFp8(), [](Recipe &recipe) { recipe.spec.softCap = true; });
}

TEST_F(Features, LseIsOptional) {
  covers("The LSE as an optional output");
  Problem problem = generateProblem(paged(raggedLengths));
  mlac::Plan planned = plan(problem.spec);
  DeviceProblem tensors(device(), problem);
  Result with = tensors.run(planned);
  expectAccurate(problem, with);
  tensors.args.lse = {};
  Result without = tensors.run(planned);
  EXPECT_TRUE(without.out == with.out);
  EXPECT_TRUE(std::isnan(without.lse[0]));
}

TEST_F(Features, AnyNumberOfWorkgroups) {
  Problem problem = generateProblem(paged(raggedLengths, nativeFp8()));
  for (int workgroups : {1, 2, 5, 13, maxWorkgroups}) {
    SCOPED_TRACE(workgroups);
    expectAccurate(problem, run(problem, /*gaps=*/false, workgroups));
  }
}

TEST_F(Features, SameBitsOnEveryRun) {
  covers("The same bits on every run");
  for (KvFormat format : mainFormats()) {
    Problem problem = generateProblem(paged({900, 40}, format));
    Result first = run(problem);
    for (int seed = 1; seed <= (device().isSimulated() ? 2 : 50); ++seed) {
      reorder(seed);
      EXPECT_TRUE(run(problem) == first) << nameOf(format) << ", run " << seed;
    }
  }
}

TEST_F(Features, OnePlanAndWorkspaceServeEveryBatch) {
  mlac::Plan planned = plan(paged({}).spec);
  for (const std::vector<int> &lengths :
       {std::vector{1500}, std::vector<int>(70, 9), std::vector{0, 0}, std::vector{33, 400}}) {
    Problem problem = generateProblem(paged(lengths));
    expectAccurate(problem, DeviceProblem(device(), problem).run(planned));
  }
}

} // namespace
} // namespace mla::test
