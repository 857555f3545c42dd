// No AMD GPU has run mlac's kernels, so on one the first plan of each runs a problem whose answer
// the host knows. A wrong result throws, and a right one is remembered.

#ifndef MLA_LIB_RUNTIME_SELFCHECK_H
#define MLA_LIB_RUNTIME_SELFCHECK_H

#include "mla/Runtime/Plan.h"

namespace mla {

void selfCheck(Context &context, const DecodePlan &plan, const mlac_decode_desc &desc);
void selfCheck(Context &context, const MergePlan &plan, const mlac_merge_desc &desc);
void selfCheck(Context &context, const AppendPlan &plan, const mlac_append_desc &desc);
void selfCheck(Context &context, const QuantizePlan &plan, const mlac_quantize_desc &desc);

} // namespace mla

#endif // MLA_LIB_RUNTIME_SELFCHECK_H
