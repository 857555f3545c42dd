// Hopper's warpgroups, mbarriers and copy engine (TMA).

#include "HopperUnits.h"
#include "mla/Bundle/Error.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

class HopperUnits : public AsyncUnits {
public:
  HopperUnits(tile::Builder &b, const Expr &policy) : b(b), policy(policy), i32(b.getI32Type()) {}

  Expr sameInAllLanes(Expr word) override {
    return b.value<NVVM::ShflOp>(i32, b.i32(-1), word, b.i32(0), b.i32(31), NVVM::ShflKind::idx,
                                 UnitAttr());
  }
  Expr freshThreadId() override {
    return assembly(b, "mov.u32 $0, %tid.x;", "=r", i32, {}, /*isOrdered=*/true);
  }
  void setRegisters(int count, bool isMore) override {
    using enum NVVM::SetMaxRegisterAction;
    b.make<NVVM::SetMaxRegisterOp>(count, isMore ? increase : decrease);
  }

  /// NVVM's op reduces only over a whole workgroup.
  Expr namedBarrier(int number, int threads, Expr condition) override {
    if (condition)
      return intrinsic(b, "llvm.nvvm.barrier.cta.red.or.aligned.count", b.getI1Type(),
                       {b.i32(number), b.i32(threads), condition});
    b.make<NVVM::BarrierOp>(Type(), b.i32(number), b.i32(threads), NVVM::BarrierReductionAttr(),
                            Value());
    return {};
  }

  void initMbarrier(Expr barrier, int arrivals) override {
    b.make<NVVM::MBarrierInitOp>(barrier, b.i32(arrivals), Value());
  }
  void fenceMbarriers() override { b.make<NVVM::FenceMbarrierInitOp>(); }
  Expr electLane() override {
    b.make<NVVM::SyncWarpOp>(b.i32(-1));
    return b.value<NVVM::ElectSyncOp>(b.getI1Type(), Value());
  }
  void arrive(Expr barrier, Expr bytes) override {
    if (bytes)
      b.make<NVVM::MBarrierArriveExpectTxOp>(Type(), barrier, bytes, NVVM::MemScopeKind::CTA, false,
                                             Value());
    else
      b.make<NVVM::MBarrierArriveOp>(Type(), barrier, Value());
  }
  void arriveAfterCopies(Expr barrier) override {
    b.make<NVVM::CpAsyncMBarrierArriveOp>(barrier, /*noinc=*/true);
  }
  Expr tryWait(Expr barrier, Expr parity) override {
    return b.value<NVVM::MBarrierTryWaitOp>(b.getI1Type(), barrier, parity, Value());
  }

  void takeTensorMap(LLVM::LLVMFuncOp kernel, unsigned index) override {
    constexpr int bytes = 128, alignment = 64;
    kernel.setArgAttr(index, LLVM::LLVMDialect::getByValAttrName(),
                      TypeAttr::get(LLVM::LLVMArrayType::get(b.getI8Type(), bytes)));
    kernel.setArgAttr(index, LLVM::LLVMDialect::getAlignAttrName(), b.getI64IntegerAttr(alignment));
    kernel.setArgAttr(index, NVVM::NVVMDialect::getGridConstantAttrName(), b.getUnitAttr());
    b.when(equal(b.value<NVVM::ThreadIdXOp>(i32), 0), [&] {
      b.make<NVVM::PrefetchOp>(NVVM::PrefetchCacheLevelAttr(), NVVM::CacheEvictionPriorityAttr(),
                               kernel.getArgument(index), Value(), /*tensormap=*/true);
    });
  }
  void copyBox(Expr map, const Exprs &coordinates, Expr destination, Expr barrier) override {
    b.make<NVVM::CpAsyncBulkTensorGlobalToSharedClusterOp>(
        destination, map, valuesOf(coordinates), barrier, ValueRange(), Value(), policy,
        NVVM::TMALoadMode::TILE, /*isCTAOnly=*/true, NVVM::CTAGroupKindAttr(), Value());
  }

  Exprs settle(const Exprs &values) override {
    return llvm::map_to_vector(values, [&](Expr each) {
      return assembly(b, "", each.getType() == i32 ? "=r,0" : "=f,0", each.getType(), each,
                      /*isOrdered=*/true);
    });
  }

  /// Descriptors are worked out where they are used, since there are no registers to keep them in.
  Expr locate(Expr offset) override {
    return settle({(offset + sharedStart()) >> unitShift}).front();
  }
  /// ptxas would keep descriptors that start from the symbol in registers, and run out of them.
  void checkBase(Expr shared) override {
    constexpr int addressMask = 0x3ffff;
    b.when(unequal(b.value<LLVM::PtrToIntOp>(i32, shared) & addressMask, sharedStart()),
           [&] { b.make<LLVM::Trap>(); });
  }
  void fenceOperands() override {
    b.make<NVVM::FenceProxyOp>(NVVM::ProxyKind::async_shared,
                               b.getAttr<NVVM::SharedSpaceAttr>(NVVM::SharedSpace::shared_cta));
  }
  void beginProducts() override { b.make<NVVM::WgmmaFenceAlignedOp>(); }
  void commitProducts() override { b.make<NVVM::WgmmaGroupSyncAlignedOp>(); }
  /// ptxas would move later reads above the wait, and then lack the registers for them.
  void awaitProducts(int pending) override {
    b.make<NVVM::WgmmaWaitGroupSyncOp>(pending);
    b.make<NVVM::SyncWarpOp>(b.i32(-1));
  }

  /// NVVM's op cannot take a from registers.
  Exprs multiply(ElementType type, const GroupOperand &left, const GroupOperand &right,
                 const Exprs &c, int sums) override {
    bool isFp8 = type == ElementType::FP8, isInRegisters = !left.words.empty();
    const char *name = isFp8 ? ".e4m3" : type == ElementType::F16 ? ".f16" : ".bf16";
    Exprs operands = c;
    operands.append(isInRegisters ? left.words : Exprs{descriptor(left)});
    operands.push_back(descriptor(right));
    int first = sums + c.size();
    // After the operands come: whether to add c, two signs, and which buffers are not k-major.
    std::string text = concat("wgmma.mma_async.sync.aligned.m64n", 2 * sums, isFp8 ? "k32" : "k16",
                              ".f32", name, name, " {", operandList(0, sums), "}, ",
                              isInRegisters ? concat("{", operandList(first, 4), "}, $", first + 4)
                                            : operandList(first, 2),
                              c.empty() ? ", 0" : ", 1", ", 1, 1");
    for (const GroupOperand *each : {&left, &right})
      if (!isFp8 && each->words.empty())
        text += each->isKMajor ? ", 0" : ", 1";
    std::string constraints;
    for (int i = 0; i < sums; ++i)
      constraints += "=f,";
    for (size_t i = 0; i < c.size(); ++i)
      constraints += concat(i, ",");
    return fieldsOf(assembly(b, text + ";", constraints + (isInRegisters ? "r,r,r,r,l" : "l,l"),
                             structOf(sums, b.getF32Type()), operands, /*isOrdered=*/true));
  }

private:
  tile::Builder &b;
  const Expr &policy;
  Type i32;

  // The PTX ISA's "Matrix Descriptor Format". Addresses and strides count 16 bytes.
  static constexpr int unitShift = 4;

  int sharedStart() const { return targetOf(b.kernel).reservedShared; }

  Expr descriptor(const GroupOperand &operand) {
    // Modes 1, 2 and 3 swizzle rows of 128, 64 and 32 bytes.
    unsigned mode = 1 + log2Of(swizzleBytes / operand.rowBytes);
    Expr low =
        operand.address + (operand.offset >> unitShift | operand.panelBytes >> unitShift << 16);
    Expr high = b.i32(static_cast<int>(mode << 30 | operand.groupBytes >> unitShift));
    return reinterpret(vectorOf({low, high}), b.getI64Type());
  }
};

} // namespace

std::string operandList(int first, int count) {
  return llvm::join(
      llvm::map_range(llvm::seq(first, first + count), [](int i) { return concat("$", i); }), ", ");
}

std::unique_ptr<AsyncUnits> createHopperUnits(tile::Builder &b, const Expr &policy) {
  return std::make_unique<HopperUnits>(b, policy);
}

} // namespace mla
