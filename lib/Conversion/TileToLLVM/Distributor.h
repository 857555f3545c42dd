// Rewrites a workgroup's program as one thread's. A tile becomes the list of the elements that the
// thread holds, in the order of its layout's registers.

#ifndef MLA_CONVERSION_TILETOLLVM_DISTRIBUTOR_H
#define MLA_CONVERSION_TILETOLLVM_DISTRIBUTOR_H

#include "mla/Conversion/Backend.h"

#include <map>

namespace mla {

/// A linear function of the thread's index, over GF(2).
class ThreadOffset {
public:
  ThreadOffset(Expr value, int mask) : value(value), mask(mask) {}

  /// value XOR `constant`, as a register and an immediate to add to it. Few constants reach into
  /// the bits that depend on the thread, so few registers serve them all.
  std::pair<Expr, int> split(int constant);

  Expr value;
  int mask; ///< The bits that may be set.

private:
  std::map<int, Expr> variants;
};

class Distributor {
public:
  Distributor(mlir::func::FuncOp kernel, BackendFactory factory);
  mlir::LogicalResult run();

private:
  // Distributor.cpp: the kernel, control flow and synchronization.
  mlir::LogicalResult visit(mlir::Block &block);
  mlir::LogicalResult visit(mlir::Operation *op);
  mlir::LogicalResult visitRegions(mlir::Operation *op);
  mlir::LogicalResult visitLeader(tile::LeaderOp op);
  void visitAtomic(tile::AtomicOp op);
  mlir::LogicalResult visitFence(tile::FenceOp op);
  mlir::LLVM::LLVMFuncOp declare();
  void setThread(Expr threadId);
  Expr scalar(mlir::Value value) { return b(values[value].front().value); }
  void define(mlir::Value value, Expr scalar) { values[value] = {{scalar, 0}}; }
  /// The registers of tiles and scalars, as control flow carries them, and back.
  llvm::SmallVector<mlir::Value> flatten(mlir::ValueRange originals);
  llvm::SmallVector<mlir::Type> flatten(mlir::TypeRange originals);
  void unflatten(mlir::ValueRange originals, mlir::ValueRange registers);
  Exprs wordsOf(llvm::ArrayRef<Element> elements, int bits);
  ThreadOffset threadOffset(const Bases &lanes, const Bases &waves,
                            llvm::function_ref<int(int)> linear);
  /// Whether this is the first of the threads that hold the same elements; null if it is the only.
  Expr isFirstHolder(const Layout &layout);
  /// The element of `coarse` for the block that holds `offset` of a tile of shape `fine`.
  Element elementAt(mlir::Value coarse, Shape fine, int offset);

  // Registers.cpp: ops that touch no memory.
  mlir::LogicalResult visitElementwise(mlir::Operation *op);
  mlir::LogicalResult visitConstant(mlir::arith::ConstantOp op);
  void visitIota(tile::IotaOp op);
  void visitMove(mlir::Value source, mlir::Value result);
  void visitExtract(tile::ExtractOp op);
  void visitSlice(tile::SliceOp op);
  void visitInsert(tile::InsertOp op);
  void visitReduce(tile::ReduceOp op);
  /// Each block's terms of a largest magnitude, from whole words of 16-bit floats. Empty if the op
  /// is none such.
  llvm::SmallVector<Exprs> packedMagnitudes(tile::ReduceOp op);
  void visitScan(tile::ScanOp op);
  void visitAnyAbove(tile::AnyAboveOp op);
  Expr emitScalar(mlir::Operation *op, const Exprs &operands);
  Expr toScalar(Element element, mlir::Type type);
  Element fromScalar(Expr value);

  // Memory.cpp: global and shared memory.
  class GlobalAddresses;
  enum class Source : uint8_t { Shared, Global, GlobalForLater };
  Expr zeros();
  /// Where the view's slot starts.
  Expr slotOffset(const tile::View &view);
  Expr slotAddress(const tile::View &view) { return advance(sharedBase, slotOffset(view)); }
  Elements loadRun(Expr pointer, int count, mlir::Type element, int alignment, Source source);
  Elements elementsOf(Expr loaded, int count, mlir::Type element);
  void storeRun(Expr pointer, llvm::ArrayRef<Element> run, mlir::Type element, int alignment,
                bool isShared);
  void visitRead(tile::ReadOp op);
  mlir::LogicalResult visitLoad(tile::LoadOp op);
  mlir::LogicalResult visitStore(tile::StoreOp op);
  void visitPrefetch(tile::PrefetchOp op);
  void visitCopy(tile::AsyncCopyOp op);
  void visitLocalLoad(tile::LocalLoadOp op);
  void visitLocalStore(tile::LocalStoreOp op);

  // Roles.cpp: roles, and how they wait for each other.
  mlir::LogicalResult visitRoles(tile::WarpSpecializeOp op);
  mlir::LogicalResult visitBarrier(tile::BarrierOp op);
  Expr namedBarrier(mlir::Operation *op, Expr condition);
  void visitMbarriers(tile::MbarriersOp op);
  Expr mbarrierAt(mlir::Value barriers, mlir::Value index);
  void visitArrive(tile::MbarrierArriveOp op);
  void visitMbarrierWait(tile::MbarrierWaitOp op);
  void visitTmaCopy(tile::TmaCopyOp op);

  // WaveProducts.cpp: the products that single waves issue.
  void visitMma(tile::MmaOp op);

  // GroupProducts.cpp: the products that warpgroups issue.
  mlir::FailureOr<GroupOperand> describeOperand(tile::AsyncMmaOp op, int which, const Bases &lines);
  mlir::LogicalResult visitAsyncMma(tile::AsyncMmaOp op);
  void visitMmaWait(tile::MmaWaitOp op);

  mlir::func::FuncOp kernel;
  const TargetInfo &target;
  tile::Builder b;
  std::unique_ptr<Backend> backend;
  AsyncUnits *units;
  llvm::DenseMap<mlir::Value, Elements> values;
  /// The instructions that read shared memory.
  llvm::DenseSet<mlir::Operation *> sharedReads;
  /// These count from the first of the role's.
  Expr thread, lane, wave;
  Expr sharedBase, warpgroup;
  int firstThread = 0; ///< Of the role.
};

/// All of a kernel's threads, with those that only pad its roles.
int launchThreads(mlir::func::FuncOp kernel);
/// The XOR of the `bases` whose bit is set in `index`.
Expr evaluate(Expr index, const Bases &bases);
inline SharedLayout sharedLayoutOf(const tile::View &view) {
  return llvm::cast<tile::SharedType>(view.root.getType()).getLayout().value();
}

inline bool isPacked(mlir::Type element) {
  return element.isIntOrFloat() && tile::bitsOf(element) > 1 && tile::bitsOf(element) < 32;
}

/// Converts between any two float types, with the backend's instructions where it has some.
/// `scales` are E8M0, and may be empty. Values that are narrowed must be in range, or NaN.
mlir::FailureOr<Elements> convertFloats(tile::Builder &b, Backend &backend, const Elements &source,
                                        mlir::Type from, mlir::Type to, const Elements &scales);

} // namespace mla

#endif // MLA_CONVERSION_TILETOLLVM_DISTRIBUTOR_H
