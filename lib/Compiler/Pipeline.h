#ifndef MLA_COMPILER_PIPELINE_H
#define MLA_COMPILER_PIPELINE_H

#include "mla/Passes.h"
#include "mlir/Pass/PassManager.h"

namespace mla {

void registerDialects(mlir::DialectRegistry &registry);
/// From a launch op that has a schedule to tiles whose buffers are allocated.
void buildLowering(mlir::OpPassManager &passes);
/// From a launch op, or from any later stage, to the llvm dialect.
void buildPipeline(mlir::OpPassManager &passes, const SelectScheduleOptions &options);
/// The text after its byte-order mark, if it has one. Throws if the parser must not be given it.
llvm::StringRef prepareText(llvm::StringRef text, const std::string &name);

} // namespace mla

#endif // MLA_COMPILER_PIPELINE_H
