// The decode in float64 over the inputs as stored, and the accuracy contract.

#ifndef MLA_REFERENCE_ORACLE_H
#define MLA_REFERENCE_ORACLE_H

#include "mla/Reference/Problem.h"

namespace mla {

/// The right result for one query token and head.
struct ExactRow {
  int64_t index; ///< token × heads + head
  std::vector<double> out;
  double lse;
};

std::vector<ExactRow> solve(const Problem &problem);
/// Solves rows of the first, the last, the longest and some other sequences, for about the work of
/// one head over `keys` tokens.
std::vector<ExactRow> solveSample(const Problem &problem, int64_t keys);

/// What a kernel gave: `out` is dense, in the spec's output type.
struct Result {
  std::vector<uint8_t> out;
  std::vector<float> lse;

  /// Compares bits, so NaN equals itself.
  bool operator==(const Result &other) const;
};

struct Accuracy {
  double whole = 0;    ///< Relative L2 error of the rows together.
  double worstRow = 0; ///< The same, of the worst one.
  double lse = 0;      ///< The largest absolute error.
  /// Rows that see no key, and yet are not zeros with an LSE of −inf.
  int64_t badEmptyRows = 0;

  /// The limits are multiplied by `slack`.
  bool holds(Precision precision, double slack = 1) const;
  std::string describe() const;
};

/// A NaN in the result makes the errors infinite.
Accuracy compare(const KernelSpec &spec, const std::vector<ExactRow> &exact, const Result &result);

} // namespace mla

#endif // MLA_REFERENCE_ORACLE_H
