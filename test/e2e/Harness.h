// What the end-to-end tests share: the device of the chosen target, and ways to make and judge
// problems. Each distinct spec costs a compile, so tests start from `paged` and change little.

#ifndef MLA_TEST_E2E_HARNESS_H
#define MLA_TEST_E2E_HARNESS_H

#include "common/Session.h"
#include "mla/Reference/Numbers.h"
#include "mla/Runtime/DeviceProblem.h"

#include <gtest/gtest-spi.h>
#include <gtest/gtest.h>

#include <algorithm>

namespace mla::test {

struct Options {
  std::string target = "gfx950";
  int draws = 20;
  uint64_t seed = 1;
  bool runLong = false;
};
const Options &options();

class EndToEnd : public testing::Test {
protected:
  void SetUp() override;
  void TearDown() override;

  static Session &session();
  static Device &device() { return session().device(); }
  static mlac::Plan plan(const KernelSpec &spec, uint32_t flags = 0, int workgroups = 0);

  /// The fp8 encoding of the target's matrix units.
  static KvFormat nativeFp8();
  /// bf16, the native fp8, and mxfp4.
  static std::vector<KvFormat> mainFormats();

  static Result run(const Problem &problem, Forms forms, int workgroups = 0);
  static Result run(const Problem &problem, bool gaps = false, int workgroups = 0) {
    return run(problem, Forms{gaps}, workgroups);
  }
  static void expectAccurate(const Problem &problem, const Result &result);
  static void expectAccurate(const Problem &problem) { expectAccurate(problem, run(problem)); }
  /// Chooses another order of waves and workgroups, where that can be chosen.
  static void reorder(int seed);

  /// Makes the test's verdict part of a row of the support table.
  static void covers(const std::string &row) { RecordProperty("covers", row); }

private:
  /// While specs are only recorded, nothing runs, and this takes the failures that follow.
  testing::TestPartResultArray ignored;
  std::optional<testing::ScopedFakeTestPartResultReporter> interceptor;
};

/// For tests that would take the simulator minutes.
#define SKIP_IF_TOO_LONG()                                                                         \
  if (device().isSimulated() && !options().runLong)                                                \
  GTEST_SKIP() << "in the simulator this needs --long"

/// 16 heads and one query token, in a list of shuffled pages, with the widths that the format
/// needs.
Recipe paged(std::vector<int> lengths, KvFormat format = KvFormat::BF16, int pageSize = 16);

/// The same with each query token's own slots, in pages of 64.
Recipe sparse(std::vector<int> lengths, KvFormat format = KvFormat::BF16);
inline KvFormat formatNamed(const char *name) { return parseName<KvFormat>(name, "the format"); }
std::vector<KvFormat> allFormats();

/// A linear bias (ALiBi), and attention within chunks of positions: each as MLIR and for the
/// oracle.
void addAlibi(Problem &problem);
void addChunks(Problem &problem, int positions);

/// Changes the values of each of a sequence's tokens, in their order.
void editRows(Problem &problem, int64_t sequence,
              const std::function<void(std::vector<double> &)> &edit);
/// Sets one column of every row of Q.
void setQueries(Problem &problem, int column, double value);

/// Lengths on both sides of the edges of pages and tiles, and an empty sequence.
inline const std::vector<int> raggedLengths{1, 17, 0, 64, 65, 391};

/// Checks the table in a Markdown file against the tests that ran, or updates the target's column.
bool reviewSupportTable(const std::string &path, const std::string &column, bool update);

} // namespace mla::test

#endif // MLA_TEST_E2E_HARNESS_H
