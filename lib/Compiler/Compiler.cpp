// Runs the passes and the code generator on one kernel, and writes its manifest.

#include "mla/Compiler/Compiler.h"
#include "Pipeline.h"
#include "mla/Bundle/Bundle.h"
#include "mla/Conversion/Backend.h"
#include "mla/Dialect/MLA/MLA.h"
#include "mla/Target/Emit.h"
#include "mlir/Parser/Parser.h"
#include "mlir/Target/LLVMIR/Export.h"
#include "llvm/IR/DiagnosticInfo.h"
#include "llvm/IR/DiagnosticPrinter.h"
#include "llvm/Support/SaveAndRestore.h"

#include <mutex>

using namespace mlir;

namespace mla {
namespace {

thread_local bool isCompiling = false, hadFatalError = false;

/// LLVM ends the process on a fatal error, unless its handler does not return.
void throwFatalErrors() {
  static std::once_flag once;
  std::call_once(once, [] {
    llvm::install_fatal_error_handler([](void *, const char *reason, bool) {
      if (isCompiling) {
        hadFatalError = true;
        fail(MLAC_COMPILE_FAILED, "LLVM failed: ", reason);
      }
      llvm::errs() << "LLVM ERROR: " << reason << "\n";
    });
  });
}

ParamType paramTypeOf(Type type) {
  return type.isF32()         ? ParamType::F32
         : type.isInteger(32) ? ParamType::I32
         : type.isInteger(64) ? ParamType::I64
                              : ParamType::Pointer;
}

class Compilation {
public:
  explicit Compilation(const Source &source)
      : choosesSchedule(source.spec.schedule.empty()), source(source),
        context(MLIRContext::Threading::DISABLED) {
    throwFatalErrors();
    DialectRegistry registry;
    registerDialects(registry);
    context.appendDialectRegistry(registry);
    context.printOpOnDiagnostic(false);
    context.getDiagEngine().registerHandler([this](Diagnostic &diagnostic) {
      if (diagnostic.getSeverity() != DiagnosticSeverity::Error)
        return;
      errors += errors.empty() ? "" : "\n";
      if (auto at = diagnostic.getLocation()->findInstanceOf<FileLineColLoc>())
        errors += concat(at.getFilename().str(), ":", at.getLine(), ":", at.getColumn(), ": ");
      errors += diagnostic.str();
    });

    if (source.name.empty()) {
      validate(source.spec);
      module = buildKernel(&context, canonical(source.spec));
      return;
    }
    module =
        parseSourceString<ModuleOp>(prepareText(source.text, source.name), &context, source.name);
    if (!module)
      reject(errors);
    bool hasLaunch = false, hasSchedule = false;
    module->walk([&](Operation *op) {
      hasLaunch |= isLaunch(op);
      hasSchedule |= op->hasAttr(scheduleAttrName);
    });
    choosesSchedule &= hasLaunch && !hasSchedule;
  }

  std::string mlir() {
    std::string text;
    llvm::raw_string_ostream stream(text);
    module->print(stream);
    return text + "\n";
  }

  /// Runs `generate` on the kernel's optimized LLVM IR.
  template <typename Generate>
  void withLlvm(Generate generate) {
    lower();
    // A fatal error leaves LLVM's objects in no state to be destroyed, so it leaks them.
    auto dispose = [](llvm::LLVMContext *each) {
      if (!std::exchange(hadFatalError, false))
        delete each;
    };
    std::unique_ptr<llvm::LLVMContext, decltype(dispose)> llvmContext(new llvm::LLVMContext);
    llvmContext->setDiagnosticHandlerCallBack(
        [](const llvm::DiagnosticInfo *info, void *errors) {
          llvm::raw_string_ostream stream(*static_cast<std::string *>(errors));
          llvm::DiagnosticPrinterRawOStream printer(stream);
          if (info->getSeverity() == llvm::DS_Error)
            info->print(printer);
        },
        &errors);
    llvm::Module *code = translateModuleToLLVMIR(*module, *llvmContext, "mlac").release();
    if (code) {
      std::unique_ptr<Emitter> emitter = Emitter::create(*findTarget(kernel.spec.target));
      emitter->prepare(*code);
      generate(*emitter, *code);
    }
    if (!errors.empty())
      fail(MLAC_COMPILE_FAILED, errors);
  }

  Kernel kernel;
  /// Whether the schedule is left to the cost model.
  bool choosesSchedule;

private:
  llvm::SaveAndRestore<bool> compiling{isCompiling, true};
  const Source &source;
  MLIRContext context;
  OwningOpRef<ModuleOp> module;
  std::string errors;

  void lower() {
    const KernelSpec &spec = source.spec;
    PassManager passes(&context);
    buildPipeline(passes, {spec.target, spec.schedule, spec.batchHint, spec.lengthHint});
    if (failed(passes.run(*module)))
      reject(errors);
    SmallVector<LLVM::LLVMFuncOp> kernels;
    for (auto function : module->getOps<LLVM::LLVMFuncOp>())
      if (function->hasAttr(paramsAttrName))
        kernels.push_back(function);
    if (kernels.size() != 1)
      reject(source.name, " has ", kernels.size(), " kernels; it must have one");
    describe(kernels.front());
  }

  void describe(LLVM::LLVMFuncOp function) {
    auto names = function->getAttrOfType<ArrayAttr>(paramsAttrName);
    if (!tile::findTargetOf(function) ||
        !function->getAttrOfType<IntegerAttr>(tile::wavesAttrName) || !names ||
        names.size() != function.getNumArguments() ||
        !llvm::all_of(names, llvm::IsaPred<StringAttr>))
      reject(source.name, " has a kernel without its target, its waves or its arguments' names");
    if (auto spec = function->getAttrOfType<StringAttr>(specAttrName))
      kernel.spec = specFromJson(spec.getValue());
    else
      kernel.spec.op = KernelOp::Custom;
    kernel.spec.target = tile::targetOf(function).name;
    if (auto schedule = function->getAttrOfType<ScheduleAttr>(scheduleAttrName))
      kernel.schedule = schedule.getValue().str();

    LaunchManifest &launch = kernel.launch;
    launch.symbol = function.getName();
    for (auto [name, type] : llvm::zip(names, function.getArgumentTypes()))
      launch.params.push_back({cast<StringAttr>(name).str(), paramTypeOf(type)});
    auto value = [&](StringRef name, int fallback = 0) {
      return tile::launchValue(function, name, fallback);
    };
    launch.threads = tile::threadsOf(function).count() + value("lead_threads");
    launch.dynamicSharedBytes = value("dynamic_shared_bytes");
    launch.rowBlocks = value("row_blocks", 1);
    launch.workgroupsPerUnit = value("per_unit", 1);
    launch.workgroups = value("workgroups");
    launch.itemsPerWorkgroup = value("items", kernel.spec.op != KernelOp::Decode);
    launch.scratchBytesPerWorkgroup = value("scratch_bytes");
    launch.counterBytesPerWorkgroup = value("counter_bytes");
    launch.dependentLaunch = value("overlap");
  }
};

Kernel emit(Compilation &compilation) {
  compilation.withLlvm(
      [&](Emitter &emitter, llvm::Module &code) { emitter.emit(code, compilation.kernel); });
  return compilation.kernel;
}

} // namespace

Kernel compile(const Source &source) {
  Compilation first(source);
  Kernel kernel = emit(first);
  if (kernel.resources.spilledBytes == 0 || !first.choosesSchedule)
    return kernel;
  // The cost model only estimates registers.
  for (const Schedule &schedule : fallbackSchedules(kernel.spec)) {
    Source other = source;
    other.spec.schedule = schedule.str();
    Compilation next(other);
    if (Kernel retry = emit(next); retry.resources.spilledBytes == 0) {
      retry.spec = kernel.spec;
      return retry;
    }
  }
  return kernel;
}

std::string list(const Source &source, Listing listing) {
  Compilation compilation(source);
  if (listing == Listing::Mlir)
    return compilation.mlir();
  std::string text;
  compilation.withLlvm([&](Emitter &emitter, llvm::Module &code) {
    if (listing == Listing::Assembly)
      text = emitter.assembly(code);
    else
      llvm::raw_string_ostream(text) << code;
  });
  return text;
}

std::string scheduleFor(const KernelSpec &spec) {
  validate(spec);
  Schedule schedule = chooseSchedule(canonical(spec));
  if (std::string why = schedule.apply(canonical(spec).schedule); !why.empty())
    reject(why);
  return schedule.str();
}

std::vector<std::string> listSchedules(const KernelSpec &spec) {
  scheduleFor(spec);
  std::vector<std::string> lines;
  for (const Schedule &schedule : candidateSchedules(canonical(spec)))
    lines.push_back(schedule.str());
  return lines;
}

} // namespace mla
