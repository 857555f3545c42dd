#ifndef MLA_CONVERSION_TILETONVVM_HOPPERUNITS_H
#define MLA_CONVERSION_TILETONVVM_HOPPERUNITS_H

#include "mla/Conversion/Backend.h"

namespace mla {

/// `policy` will hold the cache policy of copies, once the kernel has begun.
std::unique_ptr<AsyncUnits> createHopperUnits(tile::Builder &b, const Expr &policy);
/// Numbered operands of an inline instruction.
std::string operandList(int first, int count);

} // namespace mla

#endif // MLA_CONVERSION_TILETONVVM_HOPPERUNITS_H
