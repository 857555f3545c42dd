// Runs the passes and the code generator on one kernel, and writes its manifest.

#include "mla/Compiler/Compiler.h"
#include "Pipeline.h"
#include "mla/Bundle/Bundle.h"
#include "mla/Conversion/Backend.h"
#include "mla/Dialect/MLA/MLA.h"
#include "mla/Target/Emit.h"
#include "mla/Tuning/Schedules.h"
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

/// An entry of a kernel's `tile.params`.
KernelParam paramOf(Attribute entry, Type type) {
  auto map = dyn_cast<DictionaryAttr>(entry);
  auto require = [](bool holds) {
    if (!holds)
      reject("a kernel's ", tile::paramsAttrName.str(), " must have names and tensor maps");
  };
  auto text = [&](Attribute each) {
    require(isa_and_present<StringAttr>(each));
    return cast<StringAttr>(each).str();
  };
  auto number = [&](StringRef name) {
    require(isa_and_present<IntegerAttr>(map.get(name)));
    return static_cast<int>(map.getAs<IntegerAttr>(name).getInt());
  };
  if (!map)
    return {text(entry), paramTypeOf(type)};
  return {text(map.get("base")), ParamType::TensorMap,
          TensorMap{text(map.get("pages")), text(map.get("page_stride")),
                    text(map.get("row_stride")), number("offset"), number("width"),
                    number("box_rows"), number("box_bytes")}};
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
      if (!source.spec.variant.empty())
        reject("the variant ", source.spec.variant,
               " cannot be made from a spec; give its .mlir file");
      prepareText(source.spec.scoreMod, "score_mod");
      prepareText(source.spec.maskMod, "mask_mod");
      if (!(module = buildKernel(&context, canonical(source.spec))))
        reject(errors);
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

  Schedule select() {
    PassManager passes(&context);
    passes.addNestedPass<func::FuncOp>(createSelectSchedule(options()));
    if (failed(passes.run(*module)))
      reject(errors);
    return module->getBody()->front().getAttrOfType<ScheduleAttr>(scheduleAttrName).getValue();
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
  bool isVariant = false;

  SelectScheduleOptions options() const {
    return {source.spec.target, source.spec.schedule, source.spec.batchHint,
            source.spec.lengthHint};
  }

  void lower() {
    for (LLVM::LLVMFuncOp function : kernels())
      if (std::string why = whyTooLate(function, options()); !why.empty())
        reject(source.name, " ", why);
    module->walk([&](AttendOp op) { isVariant |= !op.getScores().empty(); });
    PassManager passes(&context);
    buildPipeline(passes, options());
    if (failed(passes.run(*module)))
      reject(errors);
    SmallVector<LLVM::LLVMFuncOp> all = kernels();
    if (all.size() == 2 && tile::launchValue(all.back(), "second"))
      kernel.reduce = manifestOf(all.pop_back_val());
    if (all.size() != 1)
      reject(source.name, " has ", all.size(), " kernels; it must have one");
    describe(all.front());
  }

  SmallVector<LLVM::LLVMFuncOp> kernels() {
    return llvm::filter_to_vector(module->getOps<LLVM::LLVMFuncOp>(), [](LLVM::LLVMFuncOp each) {
      return each->hasAttr(tile::paramsAttrName);
    });
  }

  void describe(LLVM::LLVMFuncOp function) {
    kernel.launch = manifestOf(function);
    if (auto spec = function->getAttrOfType<StringAttr>(specAttrName))
      kernel.spec = specFromJson(spec.getValue());
    else
      kernel.spec.op = KernelOp::Custom;
    kernel.spec.target = tile::targetOf(function).name;
    for (LaunchManifest *each : {&kernel.launch, kernel.reduce ? &*kernel.reduce : &kernel.launch})
      each->rowBlocks =
          each->rows ? ceilDiv(kernel.spec.heads * kernel.spec.maxQueries, each->rows) : 1;
    if (auto schedule = function->getAttrOfType<ScheduleAttr>(scheduleAttrName))
      kernel.schedule = schedule.getValue().str();
    if (kernel.spec.op != KernelOp::Decode)
      return;
    if (source.name.empty()) {
      kernel.spec = canonical(source.spec);
      return;
    }
    // IR may have been edited after mla-select-schedule has judged it.
    auto takes = [&](StringRef name) {
      return llvm::any_of(kernel.launch.params,
                          [&](const KernelParam &each) { return each.name == name; });
    };
    if (isVariant || !takes("sm_scale") || kernel.spec.softCap != takes("soft_cap"))
      kernel.spec.variant = function.getName();
  }

  LaunchManifest manifestOf(LLVM::LLVMFuncOp function) {
    auto names = function->getAttrOfType<ArrayAttr>(tile::paramsAttrName);
    if (!tile::findTargetOf(function) || !tile::launchValue(function, "threads") || !names ||
        names.size() != function.getNumArguments())
      reject(source.name, " has a kernel without its target, its threads or its arguments' names");
    LaunchManifest launch;
    launch.symbol = function.getName();
    for (auto [name, type] : llvm::zip(names, function.getArgumentTypes()))
      launch.params.push_back(paramOf(name, type));
    auto value = [&](StringRef name, int fallback = 0) {
      return tile::launchValue(function, name, fallback);
    };
    launch.threads = value("threads");
    launch.dynamicSharedBytes = value("dynamic_shared_bytes");
    launch.rows = value("rows");
    launch.rowsFirst = value("rows_first");
    launch.workgroupsPerUnit = value("per_unit", 1);
    launch.workgroups = value("workgroups");
    launch.itemsPerWorkgroup = value("items");
    launch.scratchBytesPerWorkgroup = value("scratch_bytes");
    launch.dependentLaunch = value("overlap");
    return launch;
  }
};

Kernel emit(Compilation &compilation) {
  compilation.withLlvm(
      [&](Emitter &emitter, llvm::Module &code) { emitter.emit(code, compilation.kernel); });
  return compilation.kernel;
}

/// Emits a kernel, and notes what another schedule might mend.
struct Attempt {
  std::string flaw;
  bool isRefused = false;

  explicit Attempt(Compilation &compilation) {
    try {
      if (int bytes = emit(compilation).resources.spilledBytes)
        flaw = concat(bytes, " bytes spill");
    } catch (const SlowCode &error) {
      flaw = error.what(), isRefused = true;
    }
  }
};

/// Overrides that leave it to the allocator how many slots fit.
std::string withoutSlots(const Schedule &schedule) {
  std::string text = schedule.str(), slots = concat(",slots=", schedule.slots);
  return text.erase(text.find(slots), slots.size());
}

} // namespace

Kernel compile(const Source &source) {
  Compilation first(source);
  if (!first.choosesSchedule)
    return emit(first);
  // The cost model only estimates registers.
  Attempt chosen(first);
  if (chosen.flaw.empty())
    return first.kernel;
  Schedule schedule;
  schedule.apply(first.kernel.schedule);
  // If all have a flaw, the first that ptxas takes will do.
  std::optional<Kernel> kept = chosen.isRefused ? std::nullopt : std::optional(first.kernel);
  for (const Schedule &lighter : fallbackSchedules(first.kernel.spec, schedule)) {
    Source other = source;
    other.spec.schedule = withoutSlots(lighter);
    std::optional<Compilation> lowered;
    try {
      lowered.emplace(other);
    } catch (const Error &) {
      continue; // What has fewer registers may not fit shared memory.
    }
    Compilation &next = *lowered;
    Attempt attempt(next);
    next.kernel.spec = first.kernel.spec;
    next.kernel.remark = concat("fell back to another schedule, since ", chosen.flaw, " under ",
                                first.kernel.schedule);
    if (attempt.flaw.empty())
      return next.kernel;
    if (!kept && !attempt.isRefused)
      kept = next.kernel;
  }
  return kept ? *kept : throw SlowCode(chosen.flaw);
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

std::string scheduleFor(const KernelSpec &spec) { return Compilation(Source{spec}).select().str(); }

std::vector<std::string> listSchedules(const KernelSpec &spec) {
  scheduleFor(spec);
  std::vector<std::string> lines;
  bool hasSlots = concat(",", canonical(spec).schedule).find(",slots=") != std::string::npos;
  for (const Schedule &schedule : candidateSchedules(canonical(spec)))
    lines.push_back(hasSlots ? schedule.str() : withoutSlots(schedule));
  return lines;
}

} // namespace mla
