// The lowerings replace memrefs, caches and batches by the pointers, sizes and strides that they
// need. This pass drops what is left unused, and sorts the rest, so that the ABI is stable.

#include "mla/Dialect/MLA/MLA.h"
#include "mla/Passes.h"

using namespace mlir;

namespace mla {
#define GEN_PASS_DEF_DROPARGUMENTS
#include "mla/Passes.h.inc"

namespace {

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
    for (BlockArgument argument : kernel.getArguments())
      if (!argument.use_empty())
        used.push_back(argument);
    // Wide ones first, which leaves no padding.
    std::stable_partition(used.begin(), used.end(), [](BlockArgument each) {
      return !each.getType().isIntOrFloat() || each.getType().getIntOrFloatBitWidth() == 64;
    });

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
