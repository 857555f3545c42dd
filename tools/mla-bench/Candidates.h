// The tuner's candidates.

#ifndef MLA_TOOLS_MLA_BENCH_CANDIDATES_H
#define MLA_TOOLS_MLA_BENCH_CANDIDATES_H

#include "Bench.h"

namespace mla {

/// The compiler's own choice, the next in the cost model's order, and those of --tuning and
/// --schedule. Any that spills or does not compile is left out, with a line on standard error.
/// Each has a whole schedule in its spec, as a table's entry would.
std::vector<Kernel> compileCandidates(const BenchOptions &options, Context &context,
                                      const KernelSpec &spec);

/// Writes the candidates of all workloads to the bundle of --pack. It needs no GPU.
void packCandidates(const BenchOptions &options);

std::string without(const std::string &schedule, std::initializer_list<std::string_view> names);
/// The settings of `schedule` that `base` lacks.
std::string changesFrom(const std::string &base, const std::string &schedule);

} // namespace mla

#endif // MLA_TOOLS_MLA_BENCH_CANDIDATES_H
