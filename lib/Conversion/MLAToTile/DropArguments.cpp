// The lowerings replace memrefs, caches and batches by the pointers, sizes and strides that they
// need. This pass drops what is left unused, and sorts the rest, so that the ABI is stable.

#include "mla/Dialect/MLA/MLA.h"
#include "mla/Passes.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_DROPARGUMENTS
#include "mla/Passes.h.inc"

namespace {

bool isWide(BlockArgument argument) {
  return !argument.getType().isIntOrFloat() || argument.getType().getIntOrFloatBitWidth() == 64;
}

/// The arguments that are used first, as many as a launch can leave in registers.
SmallVector<BlockArgument> neededFirst(func::FuncOp kernel) {
  constexpr int preloadedWords = 14;
  SmallVector<BlockArgument> first;
  int words = 0;
  kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
    for (Value operand : op->getOperands())
      if (auto argument = dyn_cast<BlockArgument>(operand);
          argument && argument.getOwner() == &kernel.front() &&
          !llvm::is_contained(first, argument) && (words += 1 + isWide(argument)) <= preloadedWords)
        first.push_back(argument);
  });
  return first;
}

struct DropArguments : impl::DropArgumentsBase<DropArguments> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    if (kernel.isExternal())
      return;
    // A mask outlives the problem that took it, and would keep its marks in use.
    for (Operation &op : llvm::make_early_inc_range(llvm::reverse(kernel.front())))
      if (isa<MaskInterface>(op) && op.use_empty())
        op.erase();
    SmallVector<BlockArgument> used;
    if (auto schedule = kernel->getAttrOfType<ScheduleAttr>(scheduleAttrName);
        schedule && schedule.getValue().preload)
      used = neededFirst(kernel);
    for (BlockArgument argument : used)
      kernel.setArgAttr(argument.getArgNumber(), LLVM::LLVMDialect::getInRegAttrName(),
                        UnitAttr::get(&getContext()));
    size_t preloaded = used.size();
    for (BlockArgument argument : kernel.getArguments())
      if (!argument.use_empty() && !llvm::is_contained(used, argument))
        used.push_back(argument);
    // Wide ones first, which leaves no padding.
    std::stable_partition(used.begin(), used.begin() + preloaded, isWide);
    std::stable_partition(used.begin() + preloaded, used.end(), isWide);

    llvm::BitVector old(kernel.getNumArguments(), true);
    for (BlockArgument argument : used) {
      (void)kernel.insertArgument(kernel.getNumArguments(), argument.getType(),
                                  kernel.getArgAttrDict(argument.getArgNumber()),
                                  argument.getLoc());
      argument.replaceAllUsesWith(kernel.getArguments().back());
    }
    old.resize(kernel.getNumArguments());
    (void)kernel.eraseArguments(old);
  }
};

} // namespace
} // namespace mla
