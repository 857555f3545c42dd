// The instructions of CDNA3 and CDNA4. Encodings and limits are from AMD's CDNA4 ISA manual.
//
// LLVM would drain the copies to LDS before each LDS access and at each fence. So the copies carry
// an alias scope that all other LDS accesses are declared free of, barriers are bare, and the waits
// are counted here. The simulator checks those counts.

#include "mla/Conversion/Backend.h"
#include "mla/Passes.h"
#include "mlir/Conversion/LLVMCommon/TypeConverter.h"
#include "mlir/Conversion/MathToROCDL/MathToROCDL.h"
#include "mlir/Dialect/LLVMIR/ROCDLDialect.h"
#include "mlir/Transforms/DialectConversion.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_CONVERTTILETOROCDL
#include "mla/Passes.h.inc"

namespace {

constexpr int maxVmcnt = 63, maxLgkmcnt = 15, maxImmediate = 4095;
constexpr unsigned constantAddressSpace = 4, bufferAddressSpace = 8;

class RocdlBackend : public Backend {
public:
  RocdlBackend(tile::Builder &b, const TargetInfo &target)
      : Backend(b, target), i32(b.getI32Type()) {
    auto domain = LLVM::AliasScopeDomainAttr::get(b.getContext(), b.getStringAttr("mla"), nullptr);
    copyScopes = b.getArrayAttr(
        LLVM::AliasScopeAttr::get(b.getContext(), b.getStringAttr("copies"), domain, nullptr));
  }

  void beginKernel(LLVM::LLVMFuncOp kernel, int threads) override {
    int waves =
        ceilDiv(launchValue(kernel, "per_unit", 1) * threads / target.waveSize, simdsPerUnit);
    kernel->setAttr("rocdl.kernel", b.getUnitAttr());
    kernel->setAttr("rocdl.flat_work_group_size",
                    b.getStringAttr(Twine(threads) + "," + Twine(threads)));
    // The upper bound tells the scheduler that saving registers would gain nothing.
    // In IEEE mode each operand of a maximum would first be made a quiet NaN.
    kernel.setPassthroughAttr(b.getArrayAttr(
        {b.getStrArrayAttr({"amdgpu-waves-per-eu", (Twine(waves) + "," + Twine(waves)).str()}),
         b.getStrArrayAttr({"amdgpu-ieee", "false"})}));
  }
  bool hasDynamicShared() const override { return false; }
  StringRef deviceScope() const override { return "agent"; }

  Expr threadId() override { return call("rocdl.workitem.id.x", i32, {}); }
  Expr workgroupId(int axis) override {
    return call(axis ? "rocdl.workgroup.id.y" : "rocdl.workgroup.id.x", i32, {});
  }
  Expr uniform(Expr word) override { return call("rocdl.readfirstlane", i32, word); }
  Expr laneZero() override { return assembly("v_mov_b32 $0, 0", "=v", i32, {}); }

  Expr shuffleXor(Expr word, int mask) override {
    constexpr int quadSwapNeighbours = 0xb1, quadSwapPairs = 0x4e, rowRotate8 = 0x128;
    if (int control = mask == 1   ? quadSwapNeighbours
                      : mask == 2 ? quadSwapPairs
                                  : rowRotate8;
        mask == 1 || mask == 2 || mask == 8)
      return b.value<ROCDL::DPPUpdateOp>(i32, word, word, control, 0xf, 0xf, true);
    // ds_swizzle takes an AND mask in bits 0 to 4 and an XOR mask in bits 10 to 14.
    if (mask < 32)
      return call("rocdl.ds_swizzle", i32, {word, b.i32(mask << 10 | 0x1f)});
    return call("rocdl.ds_bpermute", i32, {((threadId() & 63) ^ mask) * 4, word});
  }

  Expr reduceLanes(Expr value, int mask, Combiner combiner) override {
    if (!target.swapsLanes)
      return Backend::reduceLanes(value, mask, combiner);
    value = Backend::reduceLanes(value, mask & 15, combiner);
    // A swap between two copies leaves each lane with its own value and its partner's.
    for (int bit : {16, 32}) {
      if (!(mask & bit))
        continue;
      Expr word = value.bitcast(i32);
      Exprs both =
          fieldsOf(call("rocdl.permlane" + Twine(bit) + ".swap",
                        LLVM::LLVMStructType::getLiteral(b.getContext(), {i32, i32}), {word, word},
                        {b.getNamedAttr("fi", b.getBoolAttr(false)),
                         b.getNamedAttr("boundControl", b.getBoolAttr(false))}));
      value =
          combineWith(combiner, both[0].bitcast(value.getType()), both[1].bitcast(value.getType()));
    }
    return value;
  }

  Expr anyLane(Expr condition) override {
    return unequal(call("rocdl.ballot", b.getI64Type(), condition), 0);
  }

  Expr permute(Expr low, Expr high, std::array<int, 4> bytes) override {
    int selector = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24;
    return intrinsic("llvm.amdgcn.perm", i32, {high, low, b.i32(selector)});
  }

  Expr exp2(Expr value) override { return call("rocdl.exp2", value.getType(), value); }
  Expr log2(Expr value) override { return call("rocdl.log", value.getType(), value); }
  Expr reciprocal(Expr value) override { return call("rocdl.rcp", value.getType(), value); }

  /// Each instruction converts two neighbours of a word.
  Elements widen(const Elements &source, Type from, Type to, const Elements &scales) override {
    bool isFp4 = isa<Float4E2M1FNType>(from), scaled = target.widensWithScale;
    if (isFp4 && !scaled && target.nativeFp8 == ElementType::FP8Fnuz && to.isBF16() &&
        !scales.empty())
      return widenFp4ByTable(source, scales);
    bool isNative = isFp4 ? scaled : elementTypeOf(from) == target.nativeFp8;
    if (!isNative || (to.isF32() ? isFp4 || !scales.empty() : !scaled || bitsOf(to) != 16))
      return {};

    DenseMap<std::tuple<Value, int, Value>, Exprs> pairs;
    Elements result;
    for (auto [i, element] : llvm::enumerate(source)) {
      Expr scale = scales.empty() ? one() : scaleOf(scales[i]);
      int pair = element.index / 2;
      Exprs &converted = pairs[{element.value, pair, scale}];
      if (converted.empty() && to.isF32())
        converted = scalarsOf(
            b.value<ROCDL::CvtPkF32Fp8Op>(VectorType::get(2, to), element.value, pair != 0));
      else if (converted.empty())
        converted = {
            reinterpret(call(Twine("rocdl.cvt.scalef32.pk.") + (to.isF16() ? "f16" : "bf16") +
                                 (isFp4 ? ".fp4" : ".fp8"),
                             VectorType::get(2, to), {b(element.value), scale},
                             isFp4 ? b.getNamedAttr("srcSelIndex", b.getI32IntegerAttr(pair))
                                   : b.getNamedAttr("srcLoHiSel", b.getBoolAttr(pair != 0))),
                        i32)};
      result.push_back(to.isF32() ? Element{converted[element.index % 2], 0}
                                  : Element{converted[0], element.index % 2});
    }
    scaleWords.clear();
    return result;
  }

  Expr narrow(ArrayRef<Expr> values, Type to) override {
    if (elementTypeOf(to) != target.nativeFp8)
      return {};
    Value low =
        b.make<ROCDL::CvtPkFp8F32Op>(i32, values[0], values[1], b.make<LLVM::PoisonOp>(i32), false);
    return b.value<ROCDL::CvtPkFp8F32Op>(i32, values[2], values[3], low, true);
  }

  Exprs multiply(const MatrixInstruction &instruction, const Exprs &left, const Exprs &right,
                 const Exprs &c, Element scale) override {
    constexpr int fp4Format = 4, unitScale = 127;
    StringRef name = StringRef(instruction.name).split(':').first;
    bool hasFormats = name.ends_with("f8f6f4");
    auto operand = [&](const Exprs &words) {
      if (hasFormats)
        return vectorOf(words);
      Type element = name.ends_with(".1k") ? Type(b.getI16Type())
                                           : typeOf(b.getContext(), instruction.operands);
      return reinterpret(vectorOf(words), name.ends_with("fp8")
                                              ? Type(b.getI64Type())
                                              : VectorType::get(2 * words.size(), element));
    };
    Exprs operands{operand(right), operand(left), vectorOf(c)};
    // Zero modifiers mean fp8 operands, no broadcast, and the form that takes no scales.
    if (instruction.isScaled)
      operands.append({b.i32(fp4Format), b.i32(0), b.i32(scale.index), b(scale.value), b.i32(0),
                       b.i32(unitScale)});
    else
      operands.append(hasFormats ? 6 : 3, b.i32(0));
    return scalarsOf(call("rocdl." + name, operands[2].getType(), operands));
  }

  /// Only MFMAs of one kind hand a sum straight on (table 38), but LLVM 22 lets any two do so.
  Exprs handOver(const Exprs &sums) override {
    Expr vector = vectorOf(sums);
    return scalarsOf(assembly("s_nop 9", "=v,0", vector.getType(), vector));
  }

  /// Through the constant address space this is a scalar load, which does not queue behind copies.
  Expr readConstant(Expr pointer, Type type, bool) override {
    Value cast = b.make<LLVM::AddrSpaceCastOp>(
        LLVM::LLVMPointerType::get(b.getContext(), constantAddressSpace), pointer);
    return b.value<LLVM::LoadOp>(type, cast, 4);
  }

  /// Narrow offsets go through a buffer descriptor, which gives zeros for those beyond its range.
  bool masksCopies(int offsetBits) const override { return offsetBits == 32; }

  Expr loadMasked(Expr base, Expr offset, int immediate, Expr isPresent, Type type) override {
    return call("rocdl.raw.ptr.buffer.load", type,
                {describe(base), masked(offset, isPresent) + immediate, b.i32(0), b.i32(0)});
  }

  void copy(const Copy &copy) override {
    // The instruction's offset is added to both addresses.
    int immediate =
        copy.immediate <= std::min(copy.destinationImmediate, maxImmediate) ? copy.immediate : 0;
    Expr destination = advance(copy.destination, copy.destinationImmediate - immediate);
    if (!copy.offset || bitsOf(copy.offset) == 64) {
      b.make<ROCDL::GlobalLoadLDSOp>(advance(copy.pointer, copy.immediate - immediate), destination,
                                     copy.bytes, immediate, /*aux=*/0, copyScopes, nullptr,
                                     nullptr);
      return;
    }
    op("rocdl.raw.ptr.buffer.load.lds", {},
       {describe(copy.base), destination, b.i32(copy.bytes), masked(copy.offset, copy.isPresent),
        b.i32(copy.immediate - immediate), b.i32(immediate), b.i32(0)},
       b.getNamedAttr("alias_scopes", copyScopes));
  }

  /// Loads return in order, so a group has landed when only the later ones' are outstanding.
  void wait(int groups, Expr filled, int copies) override {
    waitCounters(std::min(groups * copies, maxVmcnt), maxLgkmcnt);
    if (groups * copies > 0)
      b.when(filled < groups, [&] { wait(groups - 1, filled, copies); });
  }

  Exprs readTransposed(const TransposingRead &read, Expr pointer) override {
    Type words = VectorType::get(2, i32);
    Operation *load = op("rocdl." + read.name,
                         read.unitBits == 16 ? VectorType::get(4, b.getI16Type()) : words, pointer);
    annotateShared(load);
    return scalarsOf(reinterpret(b(load->getResult(0)), words));
  }

  void endBatch(bool awaitsReads) override {
    b.make<ROCDL::SchedBarrier>(0);
    if (awaitsReads)
      waitCounters(maxVmcnt, 0);
  }

  bool storesFromAllLanes() const override { return true; }

  void annotateShared(Operation *access) override {
    cast<LLVM::AliasAnalysisOpInterface>(access).setNoAliasScopes(copyScopes);
  }

  void barrier(bool ordersGlobal) override {
    assembly("", "", {}, {});
    waitCounters(ordersGlobal ? 0 : maxVmcnt, 0);
    b.make<ROCDL::SBarrierOp>();
    assembly("", "", {}, {});
  }

  /// A write-back or an invalidation is done only when vmcnt says so. LLVM drops its own wait for
  /// them if it sees no load or store outstanding.
  void completeFence() override { waitCounters(0, maxLgkmcnt); }

  void pause() override { b.make<ROCDL::SSleepOp>(1); }

private:
  Type i32;
  ArrayAttr copyScopes;
  DenseMap<std::pair<Value, int>, Expr> scaleWords;

  /// vmcnt is in bits 0 to 3 and 14 to 15, expcnt in 4 to 6, and lgkmcnt in 8 to 11.
  void waitCounters(int vmcnt, int lgkmcnt) {
    b.make<ROCDL::SWaitcntOp>((vmcnt & 15) | (vmcnt >> 4) << 14 | 7 << 4 | lgkmcnt << 8);
  }

  Expr describe(Expr base) {
    // The last word of the descriptor asks for 32-bit data, and nothing else.
    constexpr int format = 0x27000;
    return call("rocdl.make.buffer.rsrc",
                LLVM::LLVMPointerType::get(b.getContext(), bufferAddressSpace),
                {base, b.constant(b.getI16Type(), 0), b.i64(INT32_MAX), b.i32(format)});
  }

  static Expr masked(Expr offset, Expr isPresent) {
    return isPresent ? select(isPresent, offset, INT32_MIN) : offset;
  }

  Expr one() {
    Expr &word = scaleWords[{Value(), 0}];
    return word = word ? word : b.f32(1);
  }

  Expr scaleOf(Element scale) {
    Expr &word = scaleWords[{scale.value, scale.index}];
    return word =
               word ? word : ((pack(scale, 8) & 0xff) << f32MantissaBits).bitcast(b.getF32Type());
  }

  /// With no conversion from fp4, v_perm looks the magnitudes up as fp8, which has one.
  Elements widenFp4ByTable(const Elements &source, const Elements &scales) {
    // 0, 0.5, 1, 1.5, 2, 3, 4 and 6 in e4m3fnuz. 0 must not get its sign, since that
    // would make it NaN.
    constexpr int lowCodes = 0x44403800, highCodes = 0x54504c48, signs = 0x80808080;
    DenseMap<std::pair<Value, int>, Expr> words;
    DenseMap<std::tuple<Value, int, Value>, Exprs> pairs;
    Type pairType = VectorType::get(2, b.getF32Type());
    Elements result;
    for (auto [i, element] : llvm::enumerate(source)) {
      int parity = element.index % 2, byte = element.index / 2;
      Expr &codes = words[{element.value, parity}];
      if (!codes) {
        Expr magnitudes = (b(element.value) >> 4 * parity) & 0x07070707;
        codes = intrinsic("llvm.amdgcn.perm", i32, {b.i32(highCodes), b.i32(lowCodes), magnitudes});
        Expr isNonZero = codes + 0x7f7f7f7f;
        codes = codes | ((b(element.value) << 4 * (1 - parity)) & isNonZero & signs);
      }
      Expr scale = scaleOf(scales[i]);
      Exprs &converted = pairs[{codes, byte / 2, scale}];
      if (converted.empty())
        converted = scalarsOf(
            b.value<arith::MulFOp>(b.make<ROCDL::CvtPkF32Fp8Op>(pairType, codes, byte / 2 != 0),
                                   vectorOf({scale, scale})));
      result.push_back({converted[byte % 2].bitcast(i32), 1});
    }
    scaleWords.clear();
    return result;
  }
};

struct ConvertTileToROCDL : impl::ConvertTileToROCDLBase<ConvertTileToROCDL> {
  void runOnOperation() override {
    auto factory = [](tile::Builder &b, const TargetInfo &target) -> std::unique_ptr<Backend> {
      return std::make_unique<RocdlBackend>(b, target);
    };
    if (failed(distributeKernels(getOperation(), Vendor::AMD, factory)))
      return signalPassFailure();

    // What is left of `math` calls into ROCm's device library.
    SmallVector<Operation *> calls;
    getOperation().walk([&](Operation *op) {
      const TargetInfo *target =
          isa<math::MathDialect>(op->getDialect()) ? findTargetOf(op) : nullptr;
      if (target && target->vendor == Vendor::AMD)
        calls.push_back(op);
    });
    LLVMTypeConverter converter(&getContext());
    RewritePatternSet patterns(&getContext());
    populateMathToROCDLConversionPatterns(converter, patterns, std::nullopt);
    ConversionTarget legal(getContext());
    legal.addLegalDialect<LLVM::LLVMDialect>();
    if (!calls.empty() && failed(applyPartialConversion(calls, legal, std::move(patterns))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
