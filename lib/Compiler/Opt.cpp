// mla-opt: MLIR's own driver, with our dialects and passes.

#include "Pipeline.h"
#include "mla/Bundle/Error.h"
#include "mla/Bundle/Files.h"
#include "mla/Compiler/Compiler.h"
#include "mlir/Conversion/ArithToLLVM/ArithToLLVM.h"
#include "mlir/Conversion/ControlFlowToLLVM/ControlFlowToLLVM.h"
#include "mlir/Conversion/MathToLLVM/MathToLLVM.h"
#include "mlir/Conversion/SCFToControlFlow/SCFToControlFlow.h"
#include "mlir/Tools/mlir-opt/MlirOptMain.h"
#include "mlir/Transforms/Passes.h"
#include "llvm/Support/FileSystem.h"
#include "llvm/Support/InitLLVM.h"
#include "llvm/Support/MemoryBuffer.h"

using namespace mlir;

namespace mla {
namespace {

#define GEN_PASS_REGISTRATION
#include "mla/Passes.h.inc"

constexpr size_t maxInputBytes = 64 << 20;
constexpr llvm::StringLiteral overview = R"(runs mlac's passes on MLIR.

Examples:
  mla-compile --kv-format fp8 --emit mlir -o decode.mlir
  mla-opt decode.mlir --mla-pipeline="target=gfx950"
  mla-opt decode.mlir --mla-select-schedule="target=sm_90a" --mla-split-kv --mla-tile-softmax
  mla-opt decode.mlir --mla-pipeline="target=gfx942 schedule=slots=2" --mlir-print-ir-after-all
)";

struct PipelineOptions : PassPipelineOptions<PipelineOptions> {
  Option<std::string> target{*this, "target", llvm::cl::desc("gfx950, gfx942 or sm_90a")};
  Option<std::string> schedule{*this, "schedule", llvm::cl::desc("Overrides, as name=value,...")};
  Option<int> batch{*this, "batch", llvm::cl::desc("The usual number of sequences")};
  Option<int> length{*this, "kv-len", llvm::cl::desc("Their usual length")};
};

void registerPasses() {
  registerMLAPasses();
  registerCanonicalizerPass();
  registerCSEPass();
  registerPass([] { return createSCFToControlFlowPass(); });
  registerPass([] { return createConvertMathToLLVMPass(); });
  registerPass([] { return createArithToLLVMConversionPass(); });
  registerPass([] { return createConvertControlFlowToLLVMPass(); });
  PassPipelineRegistration<>("tile-form-rings",
                             "Software pipelining: tile-pipeline-loops and tile-lower-pipes",
                             [](OpPassManager &passes) {
                               passes.addPass(createPipelineLoops());
                               passes.addPass(createLowerPipes());
                             });
  PassPipelineRegistration<PipelineOptions>(
      "mla-pipeline", "Lower kernels from any stage to the llvm dialect",
      [](OpPassManager &passes, const PipelineOptions &options) {
        buildPipeline(passes, {options.target, options.schedule, options.batch, options.length});
      });
}

} // namespace

int optMain(int argc, char **argv) {
  llvm::InitLLVM llvm(argc, argv);
  DialectRegistry registry;
  registerDialects(registry);
  registerPasses();
  auto [input, output] = registerAndParseCLIOptions(argc, argv, overview, registry);
  try {
    std::string source = input == "-" ? "/dev/stdin" : input;
    if (output != "-" && llvm::sys::fs::is_regular_file(output) &&
        llvm::sys::fs::equivalent(output, source))
      reject("-o ", output, " is the same file as the input ", input,
             ", which would be lost; give it another name");
    std::string text = prepareText(readFile(source, maxInputBytes), input).str();
    std::string result;
    llvm::raw_string_ostream stream(result);
    if (failed(MlirOptMain(stream, llvm::MemoryBuffer::getMemBuffer(text, input), registry,
                           MlirOptMainConfig::createFromCLOptions())))
      return 1;
    if (output == "-")
      llvm::outs() << result;
    else
      replaceFile(output, result);
    return 0;
  } catch (const Error &error) {
    llvm::errs() << "mla-opt: " << error.what() << "\n";
    return 1;
  }
}

} // namespace mla
