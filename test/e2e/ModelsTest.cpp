// The decode of each model as engines call it, and two caches under one softmax.

#include "Harness.h"

namespace mla::test {
namespace {

class Models : public EndToEnd {
protected:
  static void expectDenseWorks(int heads, KvFormat format) {
    Recipe recipe = paged({130, 33}, format, 64);
    recipe.spec.indexing = Indexing::BlockTable;
    recipe.spec.heads = heads;
    expectAccurate(generateProblem(recipe));
  }

  static Recipe topK(int heads, const char *format) {
    Recipe recipe = sparse({128, 70}, formatNamed(format));
    recipe.spec.heads = heads;
    return recipe;
  }

  /// A window of recent tokens, and a choice of compressed ones.
  static Recipe twoCaches(int heads, const char *format, const char *extra, int extraPageSize) {
    Recipe recipe = topK(heads, format);
    recipe.spec.extraKvFormat = formatNamed(extra);
    recipe.spec.extraPageSize = extraPageSize;
    recipe.spec.sinks = true;
    recipe.extraLengths = {90, 200};
    return recipe;
  }

  static bool hasFnuz() { return nativeFp8() == KvFormat::FP8Fnuz; }
};

TEST_F(Models, DeepSeekV3) {
  covers("**DeepSeek-V3 and R1:** 128 heads, 512 + 64, `MLAC_BLOCK_TABLE` over `bf16` or `fp8`");
  for (KvFormat format : {KvFormat::BF16, nativeFp8()})
    expectDenseWorks(128, format);
}

TEST_F(Models, Kimi) {
  covers("**Kimi K2:** the same with 64 heads");
  for (KvFormat format : {KvFormat::BF16, nativeFp8()})
    expectDenseWorks(64, format);
}

TEST_F(Models, DeepSeekV32) {
  covers("**DeepSeek-V3.2:** 128 heads, 512 + 64, `MLAC_SPARSE` over `fp8_block`");
  expectAccurate(generateProblem(topK(128, hasFnuz() ? "fp8_block_fnuz" : "fp8_block")));
}

TEST_F(Models, Glm5) {
  covers("**GLM-5:** the same with 64 heads, and 512 + 64 or 512 + 0");
  Recipe recipe = topK(64, hasFnuz() ? "fp8_block_fnuz" : "fp8_block");
  recipe.padsRows = true;
  for (int rotary : {64, 0}) {
    recipe.spec.rotary = rotary;
    expectAccurate(generateProblem(recipe));
  }
}

TEST_F(Models, DeepSeekV4) {
  covers("**DeepSeek-V4:** 512 + 0, `MLAC_SPARSE` over `v4` and a second `v4`, `MLAC_SINKS`");
  expectAccurate(generateProblem(twoCaches(64, hasFnuz() ? "v4_fnuz" : "v4", "v4", 64)));
  expectAccurate(generateProblem(twoCaches(128, "v4", "v4", 2)));
}

TEST_F(Models, DeepSeekV41) {
  covers("**DeepSeek-V4.1:** the same over `v41_interleaved` and `v41_fp4_interleaved`, or the "
         "`_paged` pair");
  expectAccurate(generateProblem(twoCaches(64, "v41_interleaved", "v41_fp4_interleaved", 16)));
  expectAccurate(generateProblem(twoCaches(64, "v41_paged", "v41_fp4_paged", 16)));
}

TEST_F(Models, EachCacheHasItsOwnFormatScaleAndLengths) {
  covers("Two caches under one softmax");
  for (auto [first, second] :
       {std::pair("bf16", "fp8_block"), {"fp8", "fp8_fnuz"}, {"mxfp4", "fp8"}}) {
    SCOPED_TRACE(first);
    Recipe recipe = twoCaches(16, first, second, 7);
    recipe.lengths = {128, 0, 70, 0, 33};
    recipe.extraLengths = {90, 200, 0, 0, 200};
    Problem problem = generateProblem(recipe);
    for (int workgroups : {1, 0})
      expectAccurate(problem, run(problem, {.gaps = true, .scaleValues = true}, workgroups));
    problem.lengths = {128, 128, 64, 0, 0};
    problem.extra.lengths = {0, 33, 200, 0, 199};
    expectAccurate(problem);
  }
}

TEST_F(Models, EitherCacheMayBeEmpty) {
  covers("Two caches under one softmax");
  Problem whole = generateProblem(twoCaches(16, "v4", "v4", 2));
  for (bool isFirst : {false, true}) {
    Problem problem = whole;
    Source &empty = isFirst ? problem : problem.extra;
    empty = {.shape = empty.shape, .tableRows = empty.tableRows};
    expectAccurate(problem);
  }
}

} // namespace
} // namespace mla::test
