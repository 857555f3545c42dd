// The order of the passes. Each leaves alone what it does not lower, so the pipeline can take up a
// kernel at any stage.

#include "Pipeline.h"
#include "mla/Dialect/MLA/MLA.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Dialect/ControlFlow/IR/ControlFlow.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Target/LLVMIR/Dialect/Builtin/BuiltinToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/LLVMIR/LLVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/NVVM/NVVMToLLVMIRTranslation.h"
#include "mlir/Target/LLVMIR/Dialect/ROCDL/ROCDLToLLVMIRTranslation.h"
#include "mlir/Transforms/Passes.h"

using namespace mlir;

namespace mla {

void buildLowering(OpPassManager &passes) {
  passes.addPass(createSplitKV());
  OpPassManager &kernel = passes.nest<func::FuncOp>();
  kernel.addPass(createTileSoftmax());

  kernel.addPass(createLowerDeal());
  kernel.addPass(createLowerQuantize());
  kernel.addPass(createLowerPages());
  kernel.addPass(createLowerScores());
  kernel.addPass(createLowerSoftmax());
  kernel.addPass(createLowerAccumulate());
  kernel.addPass(createLowerMerge());
  kernel.addPass(createLowerMergeParts());
  kernel.addPass(createLowerAppend());
  kernel.addPass(createLowerSweeps());
  kernel.addPass(createCSEPass());
  kernel.addPass(createDropArguments());

  kernel.addPass(createShareOperands());
  kernel.addPass(createSpecializeWarps());
  kernel.addPass(createAssignLayouts());
  kernel.addPass(createCSEPass());
  kernel.addPass(createAwaitProducts());
  kernel.addPass(createPipelineLoops());
  kernel.addPass(createLowerPipes());
  kernel.addPass(createCSEPass());
  kernel.addPass(createExchangeLayouts());
  kernel.addPass(createAllocateShared());
}

void buildPipeline(OpPassManager &passes, const SelectScheduleOptions &options) {
  passes.addNestedPass<func::FuncOp>(createSelectSchedule(options));
  buildLowering(passes);
  passes.addNestedPass<func::FuncOp>(createInsertBarriers());
  passes.addNestedPass<func::FuncOp>(createCheckSync());

  passes.addPass(createConvertTileToROCDL());
  passes.addPass(createConvertTileToNVVM());
  passes.addPass(createSCFToControlFlowPass());
  passes.addPass(createConvertMathToLLVMPass());
  passes.addPass(createArithToLLVMConversionPass());
  passes.addPass(createConvertControlFlowToLLVMPass());
}

void registerDialects(DialectRegistry &registry) {
  registry.insert<MLADialect, tile::TileDialect, arith::ArithDialect, cf::ControlFlowDialect,
                  func::FuncDialect, LLVM::LLVMDialect, math::MathDialect, NVVM::NVVMDialect,
                  ROCDL::ROCDLDialect, scf::SCFDialect>();
  registerBuiltinDialectTranslation(registry);
  registerLLVMDialectTranslation(registry);
  registerNVVMDialectTranslation(registry);
  registerROCDLDialectTranslation(registry);
}

} // namespace mla
