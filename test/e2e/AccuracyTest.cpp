// Values on which a cheaper arithmetic would miss the accuracy limits.

#include "Harness.h"

#include <cmath>

namespace mla::test {
namespace {

using Precise = EndToEnd;

// The keys are zero where Q is huge, so the result rests on Q's small values.
TEST_F(Precise, QueryOutliersDoNotDrownTheRest) {
  for (KvFormat format : mainFormats()) {
    Recipe recipe = paged({200}, format);
    if (format == nativeFp8() && isAmdTarget(options().target))
      recipe.spec.schedule = "fp8_scores=1";
    Problem problem = generateProblem(recipe);
    for (int column : {100, 570}) {
      setQueries(problem, column, 1e6);
      editRows(problem, 0, [&](std::vector<double> &values) { values[column] = 0; });
    }
    expectAccurate(problem);
  }
}

TEST_F(Precise, LogitsFarFromZeroAreRight) {
  for (KvFormat format : mainFormats()) {
    for (double shift : {-150, 150}) {
      Problem problem = generateProblem(paged({300, 7}, format));
      setQueries(problem, 575, shift / (3 * problem.smScale));
      for (int64_t sequence : {0, 1})
        editRows(problem, sequence, [](std::vector<double> &values) { values[575] = 3; });
      expectAccurate(problem);
    }
  }
}

// Rounding P to fp8 loses a long tail that lies far below one logit.
TEST_F(Precise, OneHighLogitLeavesTheTailItsWeight) {
  Recipe recipe = paged({4096}, nativeFp8());
  recipe.logitSpread = 1;
  Problem problem = generateProblem(recipe);
  setQueries(problem, 575, 9 / (3 * problem.smScale));
  double key = 3;
  editRows(problem, 0, [&](std::vector<double> &values) { values[575] = std::exchange(key, 0); });
  expectAccurate(problem, run(problem, /*gaps=*/false, /*workgroups=*/1));
}

// The result is all from weights of e^-30 and less.
TEST_F(Precise, AStrongSinkOfValueZeroLeavesTheRestTheirDigits) {
  for (KvFormat format : {KvFormat::F16, nativeFp8()}) {
    Problem problem = generateProblem(paged({300}, format));
    setQueries(problem, 575, 35 / (3 * problem.smScale));
    bool isFirst = true;
    editRows(problem, 0, [&](std::vector<double> &values) {
      std::fill_n(values.begin(), isFirst * problem.spec.latent, 0);
      values[575] = 3 * std::exchange(isFirst, false);
    });
    expectAccurate(problem, run(problem, /*gaps=*/false, /*workgroups=*/1));
  }
}

// Large values bring such a result into the range of an f16 output.
TEST_F(Precise, SoItDoesInAnF16Output) {
  Recipe recipe = paged({300}, KvFormat::F16);
  recipe.spec.inputType = recipe.spec.outputType = ElementType::F16;
  Problem problem = generateProblem(recipe);
  for (int column = 0; column < 576; ++column)
    setQueries(problem, column, column == 575 ? 8 / problem.smScale : 0);
  bool isFirst = true;
  editRows(problem, 0, [&](std::vector<double> &values) {
    std::fill_n(values.begin(), problem.spec.latent, isFirst ? 0 : 30'000);
    values[575] = 3 * std::exchange(isFirst, false);
  });
  expectAccurate(problem, run(problem, /*gaps=*/false, /*workgroups=*/1));
}

TEST_F(Precise, SplitsThatCancelKeepTheirDigits) {
  for (const char *schedule : {"", "narrow_parts=1"}) {
    Recipe recipe = paged({512});
    recipe.spec.schedule = schedule;
    recipe.logitSpread = 0;
    Problem problem = generateProblem(recipe);
    int token = 0;
    editRows(problem, 0, [&](std::vector<double> &values) {
      for (size_t i = 0; i < values.size(); ++i)
        values[i] = values[i] / 10 + std::sin(i) * (token < 256 ? 1 : -0.95);
      ++token;
    });
    for (int workgroups : {2, 0})
      expectAccurate(problem, run(problem, /*gaps=*/false, workgroups));
  }
}

TEST_F(Precise, AnySoftCapIsRight) {
  Recipe recipe = paged({200});
  recipe.spec.softCap = true;
  Problem problem = generateProblem(recipe);
  for (float cap : {1e-40f, 1e-3f, 3.f, 30.f, 1e4f, 1e6f, 1e9f, 3e38f}) {
    SCOPED_TRACE(cap);
    problem.softCap = cap;
    expectAccurate(problem);
  }
}

} // namespace
} // namespace mla::test
