// Fixes a kernel's target and schedule. Every later pass reads its choices from those two.

#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/DecodePlan.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_SELECTSCHEDULE
#include "mla/Passes.h.inc"

namespace {

/// The runtime binds arguments by name, and a name follows from what the launch uses it for.
LogicalResult nameArguments(func::FuncOp kernel, Operation *launch) {
  DenseSet<Value> named;
  for (auto [operand, role] : llvm::zip(launch->getOperands(), rolesOf(launch))) {
    auto argument = dyn_cast<BlockArgument>(operand);
    if (!argument && operand.getType().isF32())
      continue;
    if (!argument || !named.insert(argument).second)
      return launch->emitOpError("expected ") << role << " to be a kernel argument of its own";
    kernel.setArgAttr(argument.getArgNumber(), nameAttrName,
                      StringAttr::get(kernel.getContext(), role));
  }
  return success();
}

bool isVariant(DecodeOp op) {
  return !op.getScores().empty() || !llvm::all_of(op.getOperands(), llvm::IsaPred<BlockArgument>);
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

  LogicalResult select(func::FuncOp kernel) {
    mlir::Builder b(kernel);
    if (!target.empty())
      kernel->setAttr(targetAttrName, b.getAttr<TargetAttr>(normalizeTarget(target)));
    else if (!findTargetOf(kernel))
      return kernel.emitOpError("has no target; give one with target=");

    SmallVector<Operation *> launches;
    kernel.walk([&](Operation *op) {
      if (isLaunch(op))
        launches.push_back(op);
    });
    if (launches.size() > 1)
      return launches[1]->emitOpError("is a second launch in one kernel");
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

    auto given = kernel->getAttrOfType<ScheduleAttr>(scheduleAttrName);
    Schedule chosen = given ? given.getValue() : chooseSchedule(spec);
    std::string why = chosen.apply(spec.schedule);
    if (why.empty())
      why = checkSchedule(chosen, spec);
    if (!why.empty())
      return launches.front()->emitOpError(why);

    kernel->setAttr(scheduleAttrName, b.getAttr<ScheduleAttr>(chosen));
    kernel->setAttr(specAttrName, b.getStringAttr(toJson(spec)));
    kernel->setAttr(wavesAttrName, b.getI32IntegerAttr(chosen.waves));
    setLaunchValue(kernel, "per_unit", chosen.perUnit);
    setLaunchValue(kernel, "workgroups", chosen.workgroups);
    setLaunchValue(kernel, "overlap", chosen.overlap);
    if (chosen.batchReads)
      setLaunchValue(kernel, "batch_reads", 1);
    if (chosen.hasLead())
      setLaunchValue(kernel, "lead_registers", chosen.leadRegisters);
    return success(succeeded(requireTarget(kernel)) &&
                   succeeded(nameArguments(kernel, launches.front())));
  }
};

} // namespace
} // namespace mla
