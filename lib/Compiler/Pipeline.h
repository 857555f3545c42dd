#ifndef MLA_COMPILER_PIPELINE_H
#define MLA_COMPILER_PIPELINE_H

#include "mla/Passes.h"
#include "mlir/Pass/PassManager.h"

namespace mla {

void registerDialects(mlir::DialectRegistry &registry);
/// From a launch op, or from any later stage, to the llvm dialect.
/// From a launch op that has a schedule to tiles whose buffers are allocated.
void buildLowering(mlir::OpPassManager &passes);
void buildPipeline(mlir::OpPassManager &passes, const SelectScheduleOptions &options);
/// The text without a byte-order mark, and with plain line ends. Throws if the parser must not be
/// given it.
std::string prepareText(llvm::StringRef text, const std::string &name);

} // namespace mla

#endif // MLA_COMPILER_PIPELINE_H
