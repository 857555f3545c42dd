// Gives each shared buffer a layout and an address.
//
// Buffers that share addresses need barriers between them, so they do that only if they would not
// fit otherwise, and the large ones do so first.

#include "BufferLayout.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_ALLOCATESHARED
#include "mla/Passes.h.inc"

namespace {

struct Buffer {
  Operation *op;
  int64_t bytes, alignment;
  /// It lives from the first of these places in the kernel's text to the last.
  int first = 0, last = INT_MAX;
  int64_t address = 0;

  bool meets(const Buffer &other) const {
    return op->getParentOfType<RoleOp>() != other.op->getParentOfType<RoleOp>() ||
           (first <= other.last && other.first <= last);
  }
};

/// First fit, where buffers of at least `leastShared` bytes may overlap. Gives the end of the last.
int64_t place(MutableArrayRef<Buffer> buffers, int64_t leastShared) {
  int64_t end = 0;
  for (auto [count, buffer] : llvm::enumerate(buffers)) {
    buffer.address = 0;
    for (bool moved = true; std::exchange(moved, false);)
      for (const Buffer &other : buffers.take_front(count))
        if ((other.bytes < leastShared || buffer.meets(other)) &&
            buffer.address < other.address + other.bytes &&
            other.address < buffer.address + buffer.bytes) {
          buffer.address = llvm::alignTo(other.address + other.bytes, buffer.alignment);
          moved = true;
        }
    end = std::max(end, buffer.address + buffer.bytes);
  }
  return end;
}

void setLayout(Value buffer, SwizzleAttr layout) {
  auto type = cast<SharedType>(buffer.getType());
  buffer.setType(SharedType::get(type.getContext(), type.getTile(), type.getSlots(), layout));
  for (Operation *user : buffer.getUsers())
    if (isa<SlotOp, SubviewOp>(user))
      setLayout(user->getResult(0), layout);
}

SmallVector<Buffer> buffersOf(func::FuncOp kernel) {
  constexpr int mbarrierBytes = 8, operandAlignment = 8 * swizzleBytes;
  DenseMap<Operation *, int> places;
  SmallVector<Buffer> buffers;
  kernel.walk([&](Operation *op) {
    places.try_emplace(op, places.size());
    if (auto barriers = dyn_cast<MbarriersOp>(op))
      buffers.push_back({op, barriers.getCount() * mbarrierBytes, mbarrierBytes});
    if (auto alloc = dyn_cast<AllocOp>(op))
      buffers.push_back({op, int64_t{tileBytes(alloc.getType())} * alloc.getType().getSlots(),
                         hasOperandLayout(alloc)
                             ? operandAlignment
                             : std::min(tileBytes(alloc.getType()), 2 * swizzleBytes)});
  });
  for (Buffer &buffer : buffers) {
    if (isa<MbarriersOp>(buffer.op) ||
        (cast<AllocOp>(buffer.op).getRing() && buffer.bytes < largeBufferBytes))
      continue;
    // A region's op comes after all that is in it, so a use in a loop lasts to the loop's end.
    buffer.first = buffer.last = places[buffer.op];
    for (Operation *access : accessesOf(buffer.op->getResult(0))) {
      Operation *end = buffer.op->getBlock()->findAncestorOpInBlock(*access);
      if (auto product = dyn_cast<AsyncMmaOp>(end))
        end = coveringWait(product);
      buffer.last = std::max(buffer.last, end ? places[end] : INT_MAX);
    }
  }
  // Small buffers come first, where an instruction's immediate offset reaches them.
  llvm::stable_sort(buffers, [](const Buffer &a, const Buffer &b) { return a.bytes < b.bytes; });
  return buffers;
}

struct AllocateShared : impl::AllocateSharedBase<AllocateShared> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    if (failed(requireTarget(kernel)))
      return signalPassFailure();
    const TargetInfo &target = targetOf(kernel);
    SmallVector<Buffer> buffers = buffersOf(kernel);
    int64_t end = INT64_MAX;
    for (int leastShared : {INT_MAX, largeBufferBytes, 0})
      if (end > target.sharedBytesFor(launchValue(kernel, "per_unit", 1)))
        end = place(buffers, leastShared);
    setLaunchValue(kernel, "shared_bytes", end);
    if (int most = target.sharedBytesFor(1); end > most) {
      kernel.emitOpError("needs ") << end << " bytes of shared memory, but " << target.name
                                   << " has " << most << "; use fewer slots or tokens";
      return signalPassFailure();
    }
    for (const Buffer &buffer : buffers) {
      if (auto barriers = dyn_cast<MbarriersOp>(buffer.op)) {
        barriers.setAddress(buffer.address);
        continue;
      }
      auto alloc = cast<AllocOp>(buffer.op);
      FailureOr<SharedLayout> layout = chooseLayout(alloc);
      if (failed(layout))
        return signalPassFailure();
      alloc.setAddress(buffer.address);
      setLayout(alloc, SwizzleAttr::get(&getContext(), layout->order, layout->swizzle));
    }
  }
};

} // namespace
} // namespace mla
