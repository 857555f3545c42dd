#include "BufferLayout.h"

using namespace mlir;

namespace mla::tile {
namespace {

/// A buffer that threads fill can hold its columns in the order in which a product's instructions
/// take them.
SharedLayout operandLayout(AllocOp alloc, ArrayRef<Operation *> accesses) {
  Bases first;
  for (Operation *access : accesses)
    if (auto product = dyn_cast<AsyncMmaOp>(access);
        product && llvm::none_of(accesses, llvm::IsaPred<AsyncCopyOp, TmaCopyOp>)) {
      bool isAlongK = product.getTransposed() || View::of(product.getA()).root == alloc;
      first = std::max(first, product.getTiling()->value().atom[isAlongK ? DimK : DimN]);
    }
  return SharedLayout::operandPanels(shapeOf(alloc), bitsOf(alloc), first);
}

} // namespace

bool hasOperandLayout(AllocOp alloc) {
  return llvm::any_of(accessesOf(alloc), llvm::IsaPred<AsyncMmaOp, TmaCopyOp>);
}

FailureOr<SharedLayout> chooseLayout(AllocOp alloc) {
  const TargetInfo &target = targetOf(alloc);
  Shape shape = shapeOf(alloc.getType());
  int bits = bitsOf(alloc.getType());
  SmallVector<Operation *> users = accessesOf(alloc);
  SmallVector<Layout> readers, writers;
  for (Operation *user : users) {
    if (auto product = dyn_cast<AsyncMmaOp>(user); product && !product.getTiling())
      return user->emitOpError("needs a tiling; run tile-share-operands first");
    if (isa<AsyncMmaOp>(user) || (isa<AsyncCopyOp, TmaCopyOp>(user) && alloc.getRing()))
      continue;
    if (!isa<LocalLoadOp, LocalStoreOp>(user))
      return user->emitOpError(
          "cannot use this buffer: only loads, stores, products and a ring's copies can");
    bool isRead = isa<LocalLoadOp>(user);
    Value tile = isRead ? user->getResult(0) : user->getOperand(0);
    if (!hasLayout(tile.getType()))
      return user->emitOpError("needs a layout; run tile-assign-layouts first");
    (isRead ? readers : writers).push_back(layoutOf(tile).embed(shape, shapeOf(tile)));
  }
  if (hasOperandLayout(alloc))
    return operandLayout(alloc, users);
  // The order of a value's uses does not survive printing, so nothing may depend on it.
  for (SmallVector<Layout> *layouts : {&readers, &writers})
    llvm::sort(*layouts, [](const Layout &a, const Layout &b) {
      return std::tie(a.reg, a.lane, a.wave) < std::tie(b.reg, b.lane, b.wave);
    });

  bool isExchange = llvm::none_of(users, llvm::IsaPred<AsyncCopyOp>) && !readers.empty() &&
                    !writers.empty() && llvm::all_equal(readers);
  SharedLayout best;
  int fewest = INT_MAX;
  // An exchange gives up the reader's wide vectors if they would make the writer conflict.
  for (int readerBits = 8 * vectorBytes; readerBits >= 32 && fewest > 0; readerBits /= 2) {
    SharedLayout shared = isExchange ? SharedLayout::exchange(writers[0], readers[0], shape, bits,
                                                              readerBits, target.transposingReads)
                                     : SharedLayout::panels(shape, bits);
    std::vector<SharedAccess> accesses;
    for (const Layout &layout : readers)
      accesses.push_back(SharedAccess::best(layout, shared, bits, target.transposingReads));
    for (const Layout &layout : writers) {
      accesses.push_back(SharedAccess::best(layout, shared, bits, target.transposingWrites));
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

} // namespace mla::tile
