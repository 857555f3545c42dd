// What distributing tiles to threads needs from a vendor: single instructions, and nothing more.

#ifndef MLA_CONVERSION_BACKEND_H
#define MLA_CONVERSION_BACKEND_H

#include "mla/Dialect/Tile/Builder.h"

namespace mla {

using tile::Expr;
using tile::Exprs;

/// One element of a tile, in one thread. Elements of 4 to 16 bits stay in the i32 word that a load
/// or a conversion left them in, and are moved only when an instruction wants another packing.
struct Element {
  mlir::Value value;
  int index = 0; ///< Its place in the word; 0 for other types.

  bool operator==(const Element &) const = default;
};
using Elements = llvm::SmallVector<Element, 0>;

/// One instruction's copy from global to shared memory.
struct Copy {
  /// Each lane reads at `pointer + immediate`. `pointer` is the `base` of all lanes plus the lane's
  /// `offset`, unless those two are null.
  Expr pointer, base, offset;
  int immediate;
  /// Where this is false, the lane reads nothing and writes zeros. It may be null.
  Expr isPresent;
  /// Lanes write one after the other, from `destination + destinationImmediate` on.
  Expr destination;
  int destinationImmediate;
  Expr lane;
  int bytes;
};

/// An operand of a warpgroup's instruction: `words` in registers, or a matrix in shared memory.
struct GroupOperand {
  Exprs words;
  Expr address; ///< From AsyncUnits::locate.
  int offset = 0;
  int rowBytes = 0; ///< Of a swizzled panel.
  bool isKMajor = true;
  /// The distances between groups of eight rows, and between panels along m or n.
  int groupBytes = 0, panelBytes = 0;
};

/// What a chip with warpgroups, mbarriers and a copy engine has beyond a Backend.
class AsyncUnits {
public:
  virtual ~AsyncUnits() = default;

  /// The same i32, in a way that tells the vendor's compiler that all lanes agree on it.
  virtual Expr sameInAllLanes(Expr word) = 0;
  /// The thread's index, read anew: nothing that follows from it is computed before this point.
  virtual Expr freshThreadId() = 0;
  virtual void setRegisters(int count, bool isMore) = 0;
  /// A barrier of so many threads. Given a condition, it tells whether that holds in any.
  virtual Expr namedBarrier(int number, int threads, Expr condition) = 0;

  virtual void initMbarrier(Expr barrier, int arrivals) = 0;
  virtual void fenceMbarriers() = 0;
  /// Orders the accesses of a wave's lanes, and picks one lane.
  virtual Expr electLane() = 0;
  /// `bytes` may be null.
  virtual void arrive(Expr barrier, Expr bytes) = 0;
  virtual void arriveAfterCopies(Expr barrier) = 0;
  virtual Expr tryWait(Expr barrier, Expr parity) = 0;

  /// Makes the kernel's argument `index` a tensor map.
  virtual void takeTensorMap(mlir::LLVM::LLVMFuncOp kernel, unsigned index) = 0;
  virtual void copyBox(Expr map, const Exprs &coordinates, Expr destination, Expr barrier) = 0;

  /// The same values. None of them is computed later than this point, or used earlier.
  virtual Exprs settle(const Exprs &values) = 0;
  /// Takes bytes from the start of the shared memory that `checkBase` has been given.
  virtual Expr locate(Expr offset) = 0;
  virtual void checkBase(Expr shared) = 0;
  virtual void fenceOperands() = 0;
  virtual void beginProducts() = 0;
  /// Starts c + a × b with so many sums in each lane. `c` is empty for zeros.
  virtual Exprs multiply(ElementType type, const GroupOperand &a, const GroupOperand &b,
                         const Exprs &c, int sums) = 0;
  virtual void commitProducts() = 0;
  virtual void awaitProducts(int pending) = 0;
};

class Backend {
public:
  Backend(tile::Builder &b, const TargetInfo &target) : b(b), target(target) {}
  virtual ~Backend() = default;

  /// Sets the kernel's attributes, and emits what must come first in it.
  virtual void beginKernel(mlir::LLVM::LLVMFuncOp kernel, int threads) = 0;
  /// Only a target with `dependentLaunch` has anything to do for these two.
  virtual void awaitPrevious() {}
  virtual void admitNext() {}
  /// Whether the launch, and not the code object, gives the size of shared memory.
  virtual bool hasDynamicShared() const = 0;
  virtual llvm::StringRef deviceScope() const = 0;

  virtual Expr threadId() = 0;
  virtual Expr workgroupId(int axis) = 0;
  virtual Expr dieId() { return b.i32(0); }
  /// The same i32, for a value that all lanes agree on.
  virtual Expr uniform(Expr word) { return word; }
  /// An i32 zero that seems to depend on the lane. What is read through it stays in a lane's own
  /// register, where nothing waits for it before its use.
  virtual Expr laneZero() = 0;
  /// The i32 of the lane whose index differs by `mask`.
  virtual Expr shuffleXor(Expr word, int mask) = 0;
  /// The i32 of one lane, which all lanes name.
  virtual Expr readLane(Expr word, Expr lane) = 0;
  /// The sum of an i32 over this lane and those before it; null if shuffles do as well.
  virtual Expr scanLanes(Expr) { return {}; }
  /// Combines `value` over the lanes that differ in the bits of `mask`.
  virtual Expr reduceLanes(Expr value, int mask, tile::Combiner combiner);
  virtual Expr anyLane(Expr condition) = 0;
  /// Four bytes of the eight in (`low`, `high`).
  virtual Expr permute(Expr low, Expr high, std::array<int, 4> bytes) = 0;

  virtual Expr exp2(Expr value) = 0;
  virtual Expr log2(Expr value) = 0;
  virtual Expr reciprocal(Expr value) = 0;
  /// For both pairs of 16-bit floats in two words, the larger magnitude with any sign. It ignores
  /// NaN. Null if the chip has no instruction for it.
  virtual Expr largerMagnitudes(Expr, Expr, mlir::Type) { return {}; }

  /// Narrow floats as `to`, each times its E8M0 scale if there are scales. Empty if the chip has
  /// no better way than decoding them one by one.
  virtual Elements widen(const Elements &source, mlir::Type from, mlir::Type to,
                         const Elements &scales) = 0;
  /// Four f32 that are in range as one word of `to`; null if the chip has no instruction for it.
  virtual Expr narrow(llvm::ArrayRef<Expr> values, mlir::Type to) = 0;
  /// `a` and `b` are words, and `c` is f32. `scale` is b's, if the instruction takes one.
  virtual Exprs multiply(const MatrixInstruction &instruction, const Exprs &a, const Exprs &b,
                         const Exprs &c, Element scale) = 0;

  /// One instruction's sums, made fit for an instruction of another kind to add to.
  virtual Exprs handOver(const Exprs &sums) { return sums; }

  virtual void prefetch(Expr /*pointer*/) {}
  /// One word, which all lanes read from memory that the launch does not write. One that
  /// `isForLater` is only handed on, so nothing should wait for it.
  virtual Expr readConstant(Expr pointer, mlir::Type type, bool isForLater) = 0;
  /// A load from global memory that should start here, and not sink to its use behind the copies.
  virtual Expr loadForLater(Expr pointer, mlir::Type type, int bytes) {
    return b.value<mlir::LLVM::LoadOp>(type, pointer, bytes);
  }
  /// A load of `type` that takes its address and its mask as a copy does. Null if the chip has no
  /// such load.
  virtual Expr loadMasked(Expr /*base*/, Expr /*offset*/, int /*immediate*/, Expr /*isPresent*/,
                          mlir::Type, bool /*isCoherent*/) {
    return {};
  }
  virtual void copy(const Copy &copy) = 0;
  /// Whether a Copy with offsets of that many bits may have an `isPresent`.
  virtual bool masksCopies(int offsetBits) const = 0;
  virtual void commit() {}
  virtual void wait(int groups, Expr filled, int copies) = 0;
  virtual Exprs readTransposed(const TransposingRead &read, Expr pointer) = 0;
  virtual void writeTransposed(const TransposingRead &, Expr /*pointer*/, const Exprs & /*words*/) {
  }
  /// Keeps the vendor's compiler from moving instructions across this point, and waits for shared
  /// memory if `awaitsReads`. That saves the waits and pauses of many single instructions.
  virtual void endBatch(bool /*awaitsReads*/) {}
  /// Whether lanes that hold the same element should all store it, since masking them costs more.
  virtual bool storesFromAllLanes() const { return false; }
  /// Called on each plain load and store of shared memory.
  virtual void annotateShared(mlir::Operation *) {}
  virtual void barrier(bool ordersGlobal) = 0;
  /// Follows each fence, and waits for the thread's accesses.
  virtual void completeFence() {}
  virtual void pause() = 0;
  /// Null if the chip has none.
  virtual AsyncUnits *asyncUnits() { return nullptr; }

  /// One word that holds these elements in order. Bits beyond them are undefined.
  Expr pack(llvm::ArrayRef<Element> elements, int bits);

protected:
  tile::Builder &b;
  const TargetInfo &target;
};

Expr intrinsic(tile::Builder &b, llvm::StringRef name, mlir::Type result,
               llvm::ArrayRef<Expr> operands);
/// One inline instruction. Without a result, or if `isOrdered`, it is ordered with all accesses to
/// memory.
Expr assembly(tile::Builder &b, const llvm::Twine &text, llvm::StringRef constraints,
              mlir::Type result, llvm::ArrayRef<Expr> operands, bool isOrdered = false);
mlir::Type structOf(int count, mlir::Type field);
Exprs fieldsOf(Expr aggregate);
Expr combineWith(tile::Combiner combiner, Expr left, Expr right);
/// The same bits under another scalar or vector type.
Expr reinterpret(Expr value, mlir::Type type);
Expr vectorOf(llvm::ArrayRef<Expr> scalars);
Exprs scalarsOf(Expr vector);

using BackendFactory =
    llvm::function_ref<std::unique_ptr<Backend>(tile::Builder &, const TargetInfo &)>;

/// Replaces each kernel for `vendor` by an llvm.func with one thread's code, in the llvm, arith,
/// math and scf dialects and the vendor's own.
mlir::LogicalResult distributeKernels(mlir::ModuleOp module, Vendor vendor, BackendFactory factory);

} // namespace mla

#endif // MLA_CONVERSION_BACKEND_H
