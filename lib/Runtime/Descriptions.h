// From the C API's descriptions to kernel specs. The decode's is in Plan.h, for the tools.

#ifndef MLA_LIB_RUNTIME_DESCRIPTIONS_H
#define MLA_LIB_RUNTIME_DESCRIPTIONS_H

#include "mla/Bundle/Bundle.h"

namespace mla {

KvFormat formatNumbered(const char *name, int32_t number);
FormatClues cluesOf(const mlac_format_query &query);
/// Refuses a `reserved` field that is not zero.
void checkReserved(int32_t value);

KernelSpec specFor(const mlac_merge_desc &desc, const std::string &target);
KernelSpec specFor(const mlac_append_desc &desc, const std::string &target);
KernelSpec specFor(const mlac_quantize_desc &desc, const std::string &target);

} // namespace mla

#endif // MLA_LIB_RUNTIME_DESCRIPTIONS_H
