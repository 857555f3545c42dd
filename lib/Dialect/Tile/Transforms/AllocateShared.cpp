// Gives each shared buffer an address, and the layout under which its own accesses meet the fewest
// bank conflicts, unless matrix units read it and so dictate one. Buffers do not overlap.

#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_ALLOCATESHARED
#include "mla/Passes.h.inc"

namespace {

/// The span of the banks, within which a swizzle moves elements.
constexpr int swizzleBytes = 128;

/// Where the swizzle of SharedLayout::operandPanels repeats.
constexpr int operandAlignment = 8 * swizzleBytes;

bool isOperand(AllocOp alloc) { return llvm::any_of(alloc->getUsers(), llvm::IsaPred<GroupMmaOp>); }

FailureOr<SharedLayout> chooseLayout(AllocOp alloc) {
  const TargetInfo &target = targetOf(alloc);
  Shape shape = shapeOf(alloc.getType());
  int bits = bitsOf(alloc.getType());
  SmallVector<Layout> readers, writers;
  for (Operation *user : alloc->getUsers()) {
    if (isa<GroupMmaOp>(user) || (isa<AsyncCopyOp>(user) && alloc.getRing()))
      continue;
    if (!isa<LocalLoadOp, LocalStoreOp>(user))
      return user->emitOpError(
          "cannot use this buffer: only loads, stores and a ring's copies can");
    bool isRead = isa<LocalLoadOp>(user);
    Value tile = isRead ? user->getResult(0) : user->getOperand(0);
    if (!hasLayout(tile.getType()))
      return user->emitOpError("needs a layout; run tile-assign-layouts first");
    (isRead ? readers : writers).push_back(layoutOf(tile));
  }
  if (isOperand(alloc))
    return SharedLayout::operandPanels(shape, bits);
  // The order of a value's uses does not survive printing, so nothing may depend on it.
  for (SmallVector<Layout> *layouts : {&readers, &writers})
    llvm::sort(*layouts, [](const Layout &a, const Layout &b) {
      return std::tie(a.reg, a.lane, a.wave) < std::tie(b.reg, b.lane, b.wave);
    });

  bool isExchange =
      !alloc.getRing() && !readers.empty() && !writers.empty() && llvm::all_equal(readers);
  SharedLayout best;
  int fewest = INT_MAX;
  // An exchange gives up the reader's wide vectors if they would make the writer conflict.
  for (int readerBits = 8 * vectorBytes; readerBits >= 32 && fewest > 0; readerBits /= 2) {
    SharedLayout shared = isExchange ? SharedLayout::exchange(writers[0], readers[0], shape, bits,
                                                              readerBits, target.transposingReads)
                                     : SharedLayout::panels(shape, bits);
    std::vector<SharedAccess> accesses;
    for (const Layout &layout : readers)
      accesses.push_back(SharedAccess::read(layout, shared, bits, target.transposingReads));
    for (const Layout &layout : writers) {
      accesses.push_back(SharedAccess::plain(layout, shared, bits));
      accesses.back().isWrite = true;
    }

    // A swizzle keeps every vector whole, and a copy's elements in their row.
    int whole = isExchange ? 4 : vectorBytes;
    for (const SharedAccess &access : accesses) {
      if (access.runBytes == 0)
        return alloc.emitOpError("is accessed in a layout that splits its bytes between threads");
      whole = std::max(whole, access.runBytes);
    }
    int limit = std::min(shape.size(), isExchange ? swizzleBytes * 8 / bits
                                                  : SharedLayout::panelColumns(shape, bits));
    chooseSwizzle(shared, accesses, bits, whole * 8 / bits, limit, target.phases);
    if (!isExchange)
      return shared;
    int conflicts = 0;
    for (const SharedAccess &access : accesses)
      conflicts += (conflictWays(access, shared, bits, target.phases) - 1) << access.repeats.size();
    if (conflicts < fewest)
      fewest = conflicts, best = shared;
  }
  return best;
}

struct AllocateShared : impl::AllocateSharedBase<AllocateShared> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    if (failed(requireTarget(kernel)))
      return signalPassFailure();
    SmallVector<AllocOp> allocs;
    kernel.walk([&](AllocOp alloc) { allocs.push_back(alloc); });
    // Small buffers come first, where an instruction's immediate offset reaches them.
    llvm::stable_sort(allocs,
                      [](AllocOp a, AllocOp b) { return a.getSlotBytes() < b.getSlotBytes(); });

    const TargetInfo &target = targetOf(kernel);
    int64_t end = 0, most = target.sharedBytes - target.reservedShared;
    for (AllocOp alloc : allocs) {
      FailureOr<SharedLayout> layout = chooseLayout(alloc);
      if (failed(layout))
        return signalPassFailure();
      end = llvm::alignTo(end, isOperand(alloc) ? operandAlignment
                                                : std::min(alloc.getSlotBytes(), 2 * swizzleBytes));
      alloc.setAddress(std::min(end, most));
      alloc.setOrder(layout->order);
      alloc.setSwizzle(layout->swizzle);
      end += int64_t{alloc.getSlotBytes()} * alloc.getSlots();
    }
    if (end > most) {
      kernel.emitOpError("needs ") << end << " bytes of shared memory, but " << target.name
                                   << " has " << most << "; use fewer slots or tokens";
      return signalPassFailure();
    }
    setLaunchValue(kernel, "shared_bytes", end);
  }
};

} // namespace
} // namespace mla
