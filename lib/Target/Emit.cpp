#include "mla/Target/Emit.h"
#include "mla/Bundle/Bundle.h"
#include "mla/Bundle/Files.h"
#include "llvm/IR/LegacyPassManager.h"
#include "llvm/MC/TargetRegistry.h"
#include "llvm/Passes/PassBuilder.h"
#include "llvm/Support/CommandLine.h"
#include "llvm/Support/FileSystem.h"

#include <mutex>
#include <shared_mutex>

using namespace llvm;

namespace mla {
namespace {

std::shared_mutex optionsMutex;

/// Sets LLVM's global switches, but for those that the host process has given.
void setOptions() {
  // Our atomics run in one lane, so combining the lanes' would only add a loop. Addresses in shared
  // memory take one register, not two.
  for (auto [name, value] : {std::pair("amdgpu-atomic-optimizer-strategy", "None"),
                             std::pair("nvptx-short-ptr", "true")})
    if (cl::Option *option = cl::getRegisteredOptions().lookup(name);
        option && option->getNumOccurrences() == 0)
      option->addOccurrence(0, name, value);
}

} // namespace

void runExclusively(function_ref<void()> link) {
  std::unique_lock lock(optionsMutex);
  link();
  setOptions();
}

std::unique_ptr<Emitter> Emitter::create(const TargetInfo &target) {
  return target.vendor == Vendor::AMD ? createAmdEmitter(target) : createNvidiaEmitter(target);
}

Emitter::Emitter(StringRef tripleName, StringRef chip, StringRef features) {
  static std::once_flag once;
  std::call_once(once, [] { runExclusively([] {}); });
  std::shared_lock lock(optionsMutex);
  Triple triple(tripleName);
  std::string error;
  const Target *target = TargetRegistry::lookupTarget(triple, error);
  if (!target)
    fail(MLAC_COMPILE_FAILED, error);
  TargetOptions options;
  options.AllowFPOpFusion = FPOpFusion::Fast;
  machine.reset(target->createTargetMachine(triple, chip, features, options, Reloc::PIC_,
                                            std::nullopt, CodeGenOptLevel::Aggressive));
}

void Emitter::prepare(Module &module) {
  std::shared_lock lock(optionsMutex);
  module.setTargetTriple(machine->getTargetTriple());
  module.setDataLayout(machine->createDataLayout());
  complete(module);

  // The passes have unrolled all that should be; more would only cost registers.
  PipelineTuningOptions tuning;
  tuning.LoopUnrolling = tuning.LoopVectorization = tuning.LoopInterleaving = false;
  tuning.SLPVectorization = machine->getTargetTriple().isAMDGPU();
  LoopAnalysisManager loops;
  FunctionAnalysisManager functions;
  CGSCCAnalysisManager graphs;
  ModuleAnalysisManager modules;
  PassBuilder builder(machine.get(), tuning);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(graphs);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, graphs, modules);
  builder.buildPerModuleDefaultPipeline(OptimizationLevel::O3).run(module, modules);
}

std::string Emitter::generate(Module &module, CodeGenFileType type) {
  std::shared_lock lock(optionsMutex);
  SmallString<0> code;
  raw_svector_ostream stream(code);
  legacy::PassManager passes;
  if (machine->addPassesToEmitFile(passes, stream, nullptr, type))
    fail(MLAC_COMPILE_FAILED, "this LLVM cannot emit code for ", machine->getTargetCPU().str());
  passes.run(module);
  return std::string(code);
}

std::string Emitter::assembly(Module &module) {
  return generate(module, CodeGenFileType::AssemblyFile);
}

WorkFolder::WorkFolder() {
  if (std::error_code error = sys::fs::createUniqueDirectory("mlac", folder))
    fail(MLAC_COMPILE_FAILED, "cannot make a temporary folder: ", error.message(),
         "; set TMPDIR to a writable one");
}

WorkFolder::~WorkFolder() { (void)sys::fs::remove_directories(folder); }

std::string WorkFolder::path(StringRef name) const { return (folder + "/" + name).str(); }

std::string WorkFolder::write(StringRef name, StringRef contents) const {
  replaceFile(path(name), contents);
  return path(name);
}

std::string WorkFolder::read(StringRef name) const { return readFile(path(name), maxBundleBytes); }

} // namespace mla
