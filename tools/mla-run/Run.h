// Runs one decode, from a problem file or on random data.

#ifndef MLA_TOOLS_MLA_RUN_RUN_H
#define MLA_TOOLS_MLA_RUN_RUN_H

#include "common/Session.h"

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
  std::string kvFormat = "bf16";
  std::string saveProblem;
  int heads = 16;
  int queries = 1;
  int pageSize = 0; ///< 0 for packed tokens.
};

/// False if the result was compared with the oracle and is outside the accuracy contract.
bool runDecode(const RunOptions &options);

} // namespace mla

#endif // MLA_TOOLS_MLA_RUN_RUN_H
