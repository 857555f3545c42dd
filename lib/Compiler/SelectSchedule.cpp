// Fixes a kernel's target and schedule. Every later pass reads its choices from those two.

#include "Pipeline.h"
#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/Decode.h"
#include "mla/Tuning/Schedules.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_SELECTSCHEDULE
#include "mla/Passes.h.inc"

namespace {

/// The runtime binds arguments by name, and a name follows from what the launch uses it for.
LogicalResult nameArguments(func::FuncOp kernel, Operation *launch) {
  DenseSet<Value> named;
  for (auto [operand, role] : inputsOf(launch)) {
    auto argument = dyn_cast<BlockArgument>(operand);
    if (!argument && operand.getType().isIntOrFloat())
      continue;
    if (!argument || !named.insert(argument).second)
      return launch->emitOpError("expected ") << role << " to be a kernel argument of its own";
    kernel.setArgAttr(argument.getArgNumber(), nameAttrName,
                      StringAttr::get(kernel.getContext(), role));
  }
  return success();
}

bool isVariant(DecodeOp op) {
  return !op.getScores().empty() || llvm::any_of(op.getMasks(), [](Value mask) {
    return mask.getDefiningOp<CustomMaskOp>();
  }) || !llvm::all_of(llvm::make_first_range(inputsOf(op)), llvm::IsaPred<BlockArgument>);
}

void attach(func::FuncOp kernel, const Schedule &schedule) {
  mlir::Builder b(kernel);
  kernel->setAttr(scheduleAttrName, b.getAttr<ScheduleAttr>(schedule));
  kernel->setAttr(wavesAttrName, b.getI32IntegerAttr(schedule.waves));
  setLaunchValue(kernel, "per_unit", schedule.perUnit);
  setLaunchValue(kernel, "workgroups", schedule.workgroups);
  setLaunchValue(kernel, "overlap", schedule.overlap);
  if (schedule.registers)
    setLaunchValue(kernel, "registers", schedule.registers);
}

/// Lowers a copy of the kernel as far as the allocator. If that fails earlier, so will the kernel,
/// and say why.
int64_t sharedBytesUnder(func::FuncOp kernel, const Schedule &schedule) {
  OwningOpRef<ModuleOp> trial = ModuleOp::create(kernel.getLoc());
  func::FuncOp copy = kernel.clone();
  trial->push_back(copy);
  attach(copy, schedule);
  ScopedDiagnosticHandler quiet(kernel.getContext(), [](Diagnostic &) {});
  PassManager passes(kernel.getContext());
  passes.enableVerifier(false);
  buildLowering(passes);
  (void)passes.run(*trial);
  return launchValue(copy, "shared_bytes");
}

struct SelectSchedule : impl::SelectScheduleBase<SelectSchedule> {
  using Base::Base;

  void runOnOperation() override {
    try {
      if (failed(select(getOperation())))
        signalPassFailure();
    } catch (const Error &error) {
      getOperation().emitError(error.what());
      signalPassFailure();
    }
  }

  /// Once a launch op has been taken apart, the options can only repeat what it was done for.
  LogicalResult checkOptionsAgree(func::FuncOp kernel) {
    if (std::string why = whyTooLate(kernel, {target, schedule, batch, length}); !why.empty())
      return kernel.emitOpError(why);
    return success();
  }

  LogicalResult select(func::FuncOp kernel) {
    mlir::Builder b(kernel);
    SmallVector<Operation *> launches;
    kernel.walk([&](Operation *op) {
      if (isLaunch(op))
        launches.push_back(op);
    });
    if (launches.size() > 1)
      return launches[1]->emitOpError("is a second launch in one kernel");
    if (launches.empty() && failed(checkOptionsAgree(kernel)))
      return failure();
    if (!target.empty())
      kernel->setAttr(targetAttrName, b.getAttr<TargetAttr>(normalizeTarget(target)));
    else if (!findTargetOf(kernel))
      return kernel.emitOpError("has no target; give one with target=");
    if (launches.empty())
      return requireTarget(kernel);

    KernelSpec spec = specOf(launches.front());
    spec.target = targetOf(kernel).name;
    spec.batchHint = batch;
    spec.lengthHint = length;
    spec.schedule = schedule;
    spec = canonical(spec);
    if (auto decode = dyn_cast<DecodeOp>(launches.front()); decode && isVariant(decode))
      spec.variant = kernel.getName();
    validate(spec);

    if (failed(nameArguments(kernel, launches.front())))
      return failure();
    auto given = kernel->getAttrOfType<ScheduleAttr>(scheduleAttrName);
    Schedule chosen = given ? given.getValue() : chooseSchedule(spec, [&](const Schedule &each) {
      return sharedBytesUnder(kernel, each);
    });
    std::string why = chosen.apply(spec.schedule);
    if (why.empty())
      why = checkSchedule(chosen, spec);
    if (!why.empty())
      return launches.front()->emitOpError(why);

    attach(kernel, chosen);
    kernel->setAttr(specAttrName, b.getStringAttr(toJson(spec)));
    return requireTarget(kernel);
  }
};

} // namespace

std::string whyTooLate(Operation *kernel, const SelectScheduleOptions &options) {
  const TargetInfo *own = findTargetOf(kernel);
  if (own && !options.target.empty() && normalizeTarget(options.target) != own->name)
    return concat("has been lowered for ", own->name, ", so the target cannot be ", options.target);
  auto given = kernel->getAttrOfType<ScheduleAttr>(scheduleAttrName);
  Schedule asked = given ? given.getValue() : Schedule();
  std::string overrides = canonical({.schedule = options.schedule}).schedule;
  if (std::string why = asked.apply(overrides); !why.empty())
    return why;
  if (!overrides.empty() && (!given || asked != given.getValue()))
    return concat("has no launch op left, so the schedule ", overrides, " cannot apply");
  auto listed = kernel->getAttrOfType<StringAttr>(specAttrName);
  KernelSpec spec = listed ? specFromJson(listed.getValue()) : KernelSpec();
  if ((options.batch && options.batch != spec.batchHint) ||
      (options.length && options.length != spec.lengthHint))
    return "has no launch op left, so a batch or a kv-len cannot choose its schedule";
  return "";
}

} // namespace mla
