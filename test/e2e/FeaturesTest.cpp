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

  /// The fp8 encoding that the matrix units lack is read rightly, or refused by name.
  static void expectFp8Works(KvFormat format) {
    try {
      expectWorks(format);
    } catch (const mlac::Error &error) {
      EXPECT_NE(format, nativeFp8()) << error.what();
      EXPECT_PRED_FORMAT2(testing::IsSubstring, nameOf(format), error.what());
      RecordProperty("refused", error.what());
    }
  }

  static void expectHeadsWork(int heads, KvFormat format) {
    covers("1 to 128 heads, with no padding");
    expectWorks(format, [&](Recipe &recipe) {
      recipe.spec.heads = heads;
      recipe.lengths = {130, 0, 33};
    });
  }

  static void expectPagesWork(int pageSize, KvFormat format) {
    covers("Page lists, with pages of 1 to 256 tokens");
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
  covers("`bf16` cache");
  expectWorks(KvFormat::BF16);
}

TEST_F(Features, F16Cache) {
  covers("`f16` cache");
  expectWorks(KvFormat::F16, [](Recipe &recipe) {
    recipe.spec.inputType = recipe.spec.outputType = ElementType::F16;
  });
}

TEST_F(Features, Fp8Cache) {
  covers("`fp8` cache");
  expectFp8Works(KvFormat::FP8);
}

TEST_F(Features, Fp8FnuzCache) {
  covers("`fp8_fnuz` cache");
  expectFp8Works(KvFormat::FP8Fnuz);
}

TEST_F(Features, Mxfp4Cache) {
  covers("`mxfp4` cache");
  expectWorks(KvFormat::MXFP4);
}

TEST_F(Features, Fp8BlockCache) {
  covers("`fp8_block` cache");
  expectWorks(KvFormat::FP8Block);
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
TEST_F(Features, AllHeads) { expectHeadsWork(128, nativeFp8()); }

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

TEST_F(Features, NonCausalQueries) {
  covers("Query tokens that all see the whole sequence");
  expectWorks(KvFormat::MXFP4, [](Recipe &recipe) {
    recipe.spec.maxQueries = 2;
    recipe.spec.causal = false;
  });
}

TEST_F(Features, OtherWidths) {
  covers("Latent widths of 64 to 512, with 0, 64 or 128 rotary values");
  for (auto [format, latent, rotary] :
       {std::tuple{KvFormat::BF16, 64, 128}, std::tuple{nativeFp8(), 320, 0}})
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
