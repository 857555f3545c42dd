// Runs one decode, from a problem file or on random data.

#ifndef MLA_TOOLS_MLA_RUN_RUN_H
#define MLA_TOOLS_MLA_RUN_RUN_H

#include "common/Session.h"
#include "mla/Reference/Problem.h"

namespace mla {

struct RunOptions {
  SessionOptions session;
  std::string input, output, report;
  std::optional<std::string> precision, variant; ///< In place of the file's.
  std::string schedule;
  int workgroups = 0;
  std::optional<int64_t> seed;
  bool noChecks = false;
  bool check = false;

  // A random problem in place of `input`.
  std::string random;
  std::string saveProblem;
  Recipe recipe; ///< Without its lengths.
  std::optional<int> extraTopk;
  /// Completes the recipe's spec, once its target is known.
  std::function<void()> finishSpec;
};

/// False if the result was compared with the oracle and is outside the accuracy contract.
bool runDecode(RunOptions &options);

} // namespace mla

#endif // MLA_TOOLS_MLA_RUN_RUN_H
