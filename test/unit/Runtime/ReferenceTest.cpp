// The number formats and the oracle, against values worked out from their definitions.

#include "Support.h"
#include "mla/Reference/Numbers.h"
#include "mla/Reference/Oracle.h"

#include <cmath>
#include <cstring>

namespace mla::test {
namespace {

using enum ElementType;

unsigned codeOf(ElementType type, double value) {
  unsigned code = 0;
  storeValue(type, &code, 0, value);
  return code;
}

double valueOf(ElementType type, unsigned code) { return loadValue(type, &code, 0); }

TEST(Numbers, KnownCodes) {
  EXPECT_EQ(valueOf(BF16, 0xC049), -3.140625);
  EXPECT_EQ(valueOf(F16, 0x7BFF), 65504);
  EXPECT_EQ(valueOf(F16, 0x0001), std::ldexp(1, -24));
  EXPECT_EQ(valueOf(FP8, 0x7E), 448);
  EXPECT_EQ(valueOf(FP8, 0x01), std::ldexp(1, -9));
  EXPECT_EQ(valueOf(FP8Fnuz, 0x7F), 240);
  EXPECT_EQ(valueOf(FP8Fnuz, 0x40), 1);
  EXPECT_TRUE(std::isnan(valueOf(FP8, 0xFF)) && std::isnan(valueOf(FP8Fnuz, 0x80)));
}

TEST(Numbers, EveryCodeRoundTrips) {
  for (ElementType type : {BF16, F16, FP8, FP8Fnuz}) {
    for (unsigned code = 0; code < 1u << 8 * bytesOf(type); ++code) {
      if (double value = valueOf(type, code); !std::isnan(value))
        ASSERT_EQ(codeOf(type, value), code) << nameOf(type);
    }
  }
}

TEST(Numbers, TiesGoToEvenAndFp8Saturates) {
  EXPECT_EQ(valueOf(FP8, codeOf(FP8, 17)), 16);
  EXPECT_EQ(valueOf(FP8, codeOf(FP8, 19)), 20);
  EXPECT_EQ(valueOf(FP8, codeOf(FP8, -1e9)), -448);
  EXPECT_EQ(valueOf(F16, codeOf(F16, 65520)), INFINITY);
  EXPECT_EQ(codeOf(FP8Fnuz, -1e-9), 0u) << "its negative zero is NaN";
}

TEST(Numbers, Mxfp4HasTheEvenValueInTheLowNibble) {
  std::vector<uint8_t> row(288), scales(18, 127);
  row[16] = 0xF1;
  scales[1] = 129;
  scales[17] = 255;
  std::vector<double> values(576);
  decodeRow({KvFormat::MXFP4, 512, 64, 1}, row.data(), scales.data(), 7, values);
  EXPECT_EQ(values[32], 0.5 * 4);
  EXPECT_EQ(values[33], -6 * 4);
  EXPECT_TRUE(std::isnan(values[575]));
}

TEST(Numbers, AnFp8BlockRowIsValuesThenScalesThenRotary) {
  std::vector<uint8_t> row(656);
  row[128] = codeOf(FP8, 3);
  storeValue(F32, &row[512], 1, 0.5);
  storeValue(BF16, &row[528], 63, -7);
  std::vector<double> values(576);
  decodeRow({KvFormat::FP8Block, 512, 64, 1}, row.data(), nullptr, 7, values);
  EXPECT_EQ(values[128], 1.5);
  EXPECT_EQ(values[575], -7);
}

TEST(Numbers, TheFormatsOfV4AndV41HaveTheirScalesWhereTheEnginesPutThem) {
  auto valueAt = [](const char *format, int column, std::map<int, uint8_t> inRow,
                    std::map<int, uint8_t> inAside) {
    std::vector<uint8_t> row(576), aside(128);
    for (auto [at, byte] : inRow)
      row[at] = byte;
    for (auto [at, byte] : inAside)
      aside[at] = byte;
    std::vector<double> values(512);
    decodeRow({parseName<KvFormat>(format, ""), 512, 0, 1}, row.data(), aside.data(), 7, values);
    return values[column];
  };
  // 0x44 is 3 in e4m3, 129 is 4 in E8M0, and 0x4040 is 3 in bf16.
  EXPECT_EQ(valueAt("v4", 447, {{447, 0x44}}, {{6, 129}}), 12);
  EXPECT_EQ(valueAt("v4", 511, {{574, 0x40}, {575, 0x40}}, {}), 3);
  EXPECT_EQ(valueAt("v4_fnuz", 64, {{64, 0x44}}, {{1, 129}}), 6);
  EXPECT_EQ(valueAt("v4_aiter", 64, {{64, 0x44}, {450, 129}, {451, 129}}, {}), 12);
  EXPECT_EQ(valueAt("v4_aiter", 448, {}, {{0, 0x40}, {1, 0x40}}), 3);
  EXPECT_EQ(valueAt("v41_interleaved", 511, {{511, 0x44}, {527, 129}}, {}), 12);
  EXPECT_EQ(valueAt("v41_paged", 32, {{32, 0x44}}, {{1, 129}}), 12);
  EXPECT_EQ(valueAt("v41_fp4_interleaved", 17, {{8, 0xF0}, {257, 0x44}}, {}), -18);
  EXPECT_EQ(valueAt("v41_fp4_paged", 16, {{8, 0x01}}, {{1, 0x44}}), 1.5);
}

TEST(Numbers, ScalesAreChosenAsTheEnginesChooseThem) {
  auto scaleByte = [](const char *format, double largest) {
    std::vector<uint8_t> row(576), aside(128);
    std::vector<double> values(512);
    values[0] = largest;
    encodeRow({parseName<KvFormat>(format, ""), 512, 0, 1}, values, 1, row.data(), aside.data());
    return aside[0];
  };
  EXPECT_EQ(scaleByte("v4", 448), 127);
  EXPECT_EQ(scaleByte("v4", 450), 128);
  EXPECT_EQ(scaleByte("v4_fnuz", 230), 128);
  EXPECT_EQ(scaleByte("v4", 0), 127 - 22) << "1e-4 / 448 lies between 2^-23 and 2^-22";
  EXPECT_EQ(scaleByte("v41_fp4_paged", 18.5), 0x44) << "3.08 rounds to 3";
  EXPECT_EQ(scaleByte("v41_fp4_paged", 0), 0x01);
  EXPECT_EQ(scaleByte("v41_fp4_paged", 1e6), 0x7E);
}

/// One head and two query tokens over keys with values 1, 2 and 4, and logits 0, ln 2 and ln 5.
Problem threeKeys() {
  Problem problem = generateProblem(
      {.spec = {.heads = 1, .maxQueries = 2, .kvFormat = KvFormat::F16, .outputType = F32},
       .lengths = {3},
       .logitSpread = 0});
  problem.smScale = 0.5;
  for (int token : {0, 1})
    storeValue(BF16, problem.q.data(), token * 576 + 575, 2);
  for (auto [slot, weight] : {std::pair{0, 1}, {1, 2}, {2, 5}}) {
    std::vector<double> row(576, 1 << slot);
    row[575] = std::log(weight);
    problem.setRow(slot, row);
  }
  return problem;
}

TEST(Oracle, WeighsCausallyFromTheEnd) {
  Problem problem = threeKeys();
  std::vector<ExactRow> rows = solve(problem);
  EXPECT_NEAR(rows.at(0).out[0], 5.0 / 3, 1e-3);
  EXPECT_NEAR(rows.at(0).lse, std::log(3), 1e-3);
  EXPECT_NEAR(rows.at(1).out[511], 25.0 / 8, 1e-3);
  problem.spec.causal = false;
  EXPECT_NEAR(solve(problem).at(0).lse, std::log(8), 1e-3);
  problem.spec.causal = true;
  problem.kvIndptr = {0, 1};
  EXPECT_EQ(solve(problem).at(0).lse, -INFINITY);
}

TEST(Oracle, ANegativePageIsNoTokenAndKeepsItsPositions) {
  Problem problem = threeKeys();
  problem.spec.indexing = Indexing::PageList;
  problem.kvIndptr = {0, 4};
  // The first query token does not see the last position, which is empty, so it sees both keys.
  problem.indices = {0, -1, 1, -7};
  for (const ExactRow &row : solve(problem)) {
    EXPECT_NEAR(row.out[0], 5.0 / 3, 1e-3);
    EXPECT_NEAR(row.lse, std::log(3), 1e-3);
  }
  EXPECT_EQ(problem.ownedBytes(), 2 * tokenBytes(problem.spec));

  problem.indices = {-1, -1, -1, 1};
  std::vector<ExactRow> rows = solve(problem);
  EXPECT_EQ(rows.at(0).lse, -INFINITY);
  EXPECT_EQ(rows.at(0).out[0], 0);
  EXPECT_NEAR(rows.at(1).lse, std::log(2), 1e-3);
}

TEST(Oracle, ASparseSlotOutsideTheCacheIsNoToken) {
  Problem problem = threeKeys();
  problem.spec.indexing = Indexing::Sparse;
  problem.kvIndptr.clear();
  problem.tableRows = problem.tableColumns = 2;
  problem.indices = {1, static_cast<int32_t>(problem.slots), -2, 1};
  for (const ExactRow &row : solve(problem))
    EXPECT_NEAR(row.lse, std::log(2), 1e-3);
}

TEST(Oracle, AWindowEndsAtEachQuerysOwnPosition) {
  Problem problem = threeKeys();
  problem.spec.window = true;
  problem.window = 2;
  EXPECT_NEAR(solve(problem).at(0).lse, std::log(1 + 2), 1e-3);
  EXPECT_NEAR(solve(problem).at(1).lse, std::log(2 + 5), 1e-3);
}

TEST(Oracle, ATreeMarksOnlyTheLastTokens) {
  Problem problem = threeKeys();
  problem.spec.treeMask = true;
  problem.treeColumns = 2;
  problem.treeMask = {0, 1, 1, 0};
  EXPECT_NEAR(solve(problem).at(0).lse, std::log(1 + 5), 1e-3);
  EXPECT_NEAR(solve(problem).at(1).lse, std::log(1 + 2), 1e-3);
}

// Rank 1 of 2, in turns of 2, holds positions 2, 3 and 6.
TEST(Oracle, AShardsTokensHaveTheirGlobalPositions) {
  Problem problem = threeKeys();
  problem.spec.contextParallel = true;
  problem.worldSize = problem.interleave = 2, problem.rank = 1;
  problem.globalLengths = {7};
  EXPECT_NEAR(solve(problem).at(0).lse, std::log(1 + 2), 1e-3);
  EXPECT_NEAR(solve(problem).at(1).lse, std::log(8), 1e-3);
  problem.maskMod = [](int, int64_t query, int64_t key) { return query - key == 3; };
  problem.scoreMod = [](double score, int, int64_t, int64_t key) { return score + key; };
  EXPECT_NEAR(solve(problem).at(0).lse, 2, 1e-3);
  EXPECT_NEAR(solve(problem).at(1).lse, std::log(2) + 3, 1e-3);
}

TEST(Oracle, TwoCachesShareOneSoftmaxAndOneSink) {
  Problem problem = threeKeys();
  problem.spec.indexing = Indexing::Sparse;
  problem.kvIndptr.clear();
  problem.tableRows = 2, problem.tableColumns = 1;
  problem.indices = {0, 0};
  problem.extra = problem;
  problem.extra.indices = {2, 1};
  problem.spec.extraPageSize = 1;
  problem.spec.sinks = true;
  problem.sinks = {0};
  EXPECT_NEAR(solve(problem).at(0).out[0], (1 + 5 * 4) / 7.0, 1e-3);
  EXPECT_NEAR(solve(problem).at(1).lse, std::log(3), 1e-3);
}

TEST(Oracle, ASinkTakesWeightButIsNotInTheLse) {
  Problem problem = threeKeys();
  problem.spec.sinks = true;
  problem.sinks = {std::log(2.0f)};
  EXPECT_NEAR(solve(problem).at(1).out[0], 25.0 / 10, 1e-3);
  EXPECT_NEAR(solve(problem).at(1).lse, std::log(8), 1e-3);
}

TEST(Oracle, TheSoftCapBendsTheLogits) {
  Problem problem = threeKeys();
  problem.spec.softCap = true;
  problem.softCap = 1; // tanh(ln x) is (x² − 1) / (x² + 1).
  EXPECT_NEAR(solve(problem).at(0).lse, std::log(1 + std::exp(0.6)), 1e-3);
}

TEST(Oracle, TheComparisonNoticesEachKindOfError) {
  Problem problem = threeKeys();
  problem.kvIndptr = {0, 1};
  std::vector<ExactRow> rows = solve(problem);
  auto holdsAfter = [&](const std::function<void(float *out, float *lse)> &spoil) {
    std::vector<float> out(1024, 1);
    std::fill_n(out.begin(), 512, 0);
    Result result{std::vector<uint8_t>(4096), {-INFINITY, 0}};
    spoil(out.data(), result.lse.data());
    std::memcpy(result.out.data(), out.data(), result.out.size());
    return compare(problem.spec, rows, result).holds(Precision::Accurate);
  };
  EXPECT_TRUE(holdsAfter([](float *out, float *) { out[600] += 0.05; }));
  EXPECT_FALSE(holdsAfter([](float *out, float *) { out[600] += 0.1; }));
  EXPECT_FALSE(holdsAfter([](float *out, float *) { out[600] = NAN; }));
  EXPECT_FALSE(holdsAfter([](float *out, float *) { out[3] = 1e-9; }));
  EXPECT_FALSE(holdsAfter([](float *, float *lse) { lse[0] = 0; }));
  EXPECT_FALSE(holdsAfter([](float *, float *lse) { lse[1] = 0.02; }));
  EXPECT_FALSE(holdsAfter([](float *, float *lse) { lse[1] = NAN; }));
}

TEST(Oracle, ASampleHasRowsOfTheWholeSolution) {
  Problem problem = generateProblem({.spec = {.heads = 12}, .lengths = {5, 9, 40, 2, 2, 2, 2, 7}});
  std::vector<ExactRow> whole = solve(problem), sample = solveSample(problem, 100);
  ASSERT_TRUE(sample.size() > 5 && sample.size() < whole.size());
  for (const ExactRow &row : sample)
    EXPECT_EQ(row.out, whole.at(row.index).out);
}

/// The relative L2 between a decode of a cache in `format` and one of the same values in f16.
double lossOf(KvFormat format, double logitSpread) {
  Recipe recipe{.spec = {.kvFormat = KvFormat::F16}, .lengths = {1024}, .logitSpread = logitSpread};
  recipe.spec.rotary = formatOf(format).rotary.value_or(recipe.spec.rotary);
  std::vector<ExactRow> fine = solve(generateProblem(recipe));
  recipe.spec.kvFormat = format;
  std::vector<ExactRow> coarse = solve(generateProblem(recipe));
  double error = 0, size = 0;
  for (size_t row = 0; row < fine.size(); ++row) {
    for (size_t i = 0; i < fine[row].out.size(); ++i) {
      error += std::pow(coarse[row].out[i] - fine[row].out[i], 2);
      size += std::pow(fine[row].out[i], 2);
    }
  }
  return std::sqrt(error / size);
}

TEST(Numbers, ABlockOfZerosHasAScaleAboveZero) {
  std::vector<uint8_t> row(656, 0xFF);
  encodeRow({KvFormat::FP8Block, 512, 64, 1}, std::vector(576, 0.0), 1, row.data(), nullptr);
  EXPECT_EQ(row[0], 0);
  EXPECT_GT(loadValue(F32, &row[512], 0), 0);
}

TEST(Oracle, TheDocsGiveEachFormatsLoss) {
  std::string docs = readFile(MLAC_SOURCE_DIR "/docs/support.md", 1 << 20);
  for (const char *name : {"bf16", "fp8", "fp8_fnuz", "fp8_e5m2", "fp8_block", "mxfp4", "v4",
                           "v41_interleaved", "v41_fp4_interleaved"}) {
    auto format = parseName<KvFormat>(name, "");
    std::string row =
        concat("| `", nameOf(format), "` | ", tokenBytes({.kvFormat = format}), " | ", std::fixed,
               std::setprecision(3), lossOf(format, 1), " | ", lossOf(format, 3), " |");
    EXPECT_NE(docs.find(row), docs.npos) << row;
  }
}

TEST(Shapes, AreProductsAndSumsOfThem) {
  EXPECT_EQ(parseLengths("2x7"), (std::vector{7, 7}));
  EXPECT_EQ(parseLengths("1X9+2x0"), (std::vector{9, 0, 0}));
  for (const char *bad : {"", "4", "4x", "x4", "4x5+", "4x5x6", "-1x4", "0x4", "4x-1", "9999999x1"})
    EXPECT_REFUSED(parseLengths(bad), "the shape is") << bad;
}

} // namespace
} // namespace mla::test
