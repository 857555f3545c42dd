// Every pass of the compiler. Passes.td describes them, and Pipeline.cpp gives their order.

#ifndef MLA_PASSES_H
#define MLA_PASSES_H

#include "mla/Dialect/Tile/Tile.h"
#include "mlir/Pass/Pass.h"

namespace mla {

#define GEN_PASS_DECL
#include "mla/Passes.h.inc"

/// Why the options cannot apply to a kernel that has no launch op; empty if they change nothing.
std::string whyTooLate(mlir::Operation *kernel, const SelectScheduleOptions &options);

} // namespace mla

#endif // MLA_PASSES_H
