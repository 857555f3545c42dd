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
constexpr int nontemporal = 2, coherent = 16; // The nt and sc1 bits of a cache policy.
constexpr unsigned constantAddressSpace = 4, bufferAddressSpace = 8;

enum DppControl : uint16_t {
  QuadMirror = 0x1b,
  QuadSwapPairs = 0x4e,
  QuadSwapNeighbours = 0xb1,
  RowShiftRight = 0x110,
  RowRotate8 = 0x128,
  RowHalfMirror = 0x141,
  RowBroadcast15 = 0x142,
  RowBroadcast31 = 0x143
};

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
    cachePolicy = launchValue(kernel, "reads_once") ? nontemporal : 0;
  }
  bool hasDynamicShared() const override { return false; }
  StringRef deviceScope() const override { return "agent"; }

  Expr threadId() override { return b.value<ROCDL::ThreadIdXOp>(i32); }
  Expr workgroupId(int axis) override {
    return axis ? b.value<ROCDL::BlockIdYOp>(i32) : b.value<ROCDL::BlockIdXOp>(i32);
  }
  Expr dieId() override {
    // s_getreg names a field by its register, its first bit and its size less one.
    constexpr int xccId = 20 | 0 << 6 | 3 << 11;
    return intrinsic(b, "llvm.amdgcn.s.getreg", i32, b.i32(xccId));
  }
  Expr uniform(Expr word) override { return b.value<ROCDL::ReadfirstlaneOp>(i32, word); }
  Expr laneZero() override {
    return assembly(b, "v_mov_b32 $0, 0", "=v", i32, {}, /*isOrdered=*/true);
  }

  Expr shuffleXor(Expr word, int mask) override {
    if (mask == 1 || mask == 2 || mask == 8)
      return dpp(word, mask == 1 ? QuadSwapNeighbours : mask == 2 ? QuadSwapPairs : RowRotate8);
    if (mask == 4)
      return dpp(dpp(word, RowHalfMirror), QuadMirror);
    // ds_swizzle takes an AND mask in bits 0 to 4 and an XOR mask in bits 10 to 14.
    if (mask < 32)
      return b.value<ROCDL::DsSwizzleOp>(i32, word, b.i32(mask << 10 | 0x1f));
    return b.value<ROCDL::DsBpermuteOp>(i32, ((threadId() & 63) ^ mask) * 4, word);
  }

  Expr readLane(Expr word, Expr lane) override {
    return b.value<ROCDL::ReadlaneOp>(i32, word, lane);
  }

  /// Within each row of 16 lanes first, and then from each row's last lane to the later rows.
  Expr scanLanes(Expr word) override {
    auto add = [&](int control, int rows) {
      word = word + b.value<ROCDL::DPPUpdateOp>(i32, b.i32(0), word, control, rows, 0xf, true);
    };
    for (int distance : powers(1, 16))
      add(RowShiftRight + distance, 0b1111);
    add(RowBroadcast15, 0b1010);
    add(RowBroadcast31, 0b1100);
    return word;
  }

  Expr reduceLanes(Expr value, int mask, Combiner combiner) override {
    if (mask == target.waveSize - 1 && value.getType() == i32)
      return reduceWave(value, combiner);
    // Once a quad's lanes agree, any lane of the next quad will do.
    if ((mask & 7) == 7) {
      value = Backend::reduceLanes(value, 3, combiner);
      value = combineWith(combiner, value,
                          dpp(value.bitcast(i32), RowHalfMirror).bitcast(value.getType()));
      mask &= ~7;
    }
    if (!target.swapsLanes)
      return Backend::reduceLanes(value, mask, combiner);
    value = Backend::reduceLanes(value, mask & 15, combiner);
    // A swap between two copies leaves each lane with its own value and its partner's.
    for (int bit : {16, 32}) {
      if (!(mask & bit))
        continue;
      Expr word = value.bitcast(i32);
      Type pair = structOf(2, i32);
      Exprs both =
          fieldsOf(bit == 16 ? b.value<ROCDL::Permlane16SwapOp>(pair, word, word, false, false)
                             : b.value<ROCDL::Permlane32SwapOp>(pair, word, word, false, false));
      value =
          combineWith(combiner, both[0].bitcast(value.getType()), both[1].bitcast(value.getType()));
    }
    return value;
  }

  /// Such questions guard what seldom has to be done.
  Expr anyLane(Expr condition) override {
    return seldom(unequal(b.value<ROCDL::BallotOp>(b.getI64Type(), condition), 0));
  }

  Expr permute(Expr low, Expr high, std::array<int, 4> bytes) override {
    int selector = bytes[0] | bytes[1] << 8 | bytes[2] << 16 | bytes[3] << 24;
    return intrinsic(b, "llvm.amdgcn.perm", i32, {high, low, b.i32(selector)});
  }

  Expr exp2(Expr value) override { return b.value<ROCDL::ROCDLExp2>(value.getType(), value); }
  Expr log2(Expr value) override { return b.value<ROCDL::ROCDLLog>(value.getType(), value); }
  Expr reciprocal(Expr value) override { return b.value<ROCDL::ROCDLRcp>(value.getType(), value); }

  /// Each instruction converts two neighbours of a word.
  Elements widen(const Elements &source, Type from, Type to, const Elements &scales) override {
    bool isFp4 = isa<Float4E2M1FNType>(from), scaled = target.widensWithScale;
    if (isFp4 && !scaled && target.nativeFp8 == ElementType::FP8Fnuz && to.isBF16() &&
        !scales.empty())
      return widenFp4ByTable(source, scales);
    bool isE5m2 = elementTypeOf(from) == target.nativeE5m2;
    bool isNative = isFp4 ? scaled : elementTypeOf(from) == target.nativeFp8 || isE5m2;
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
            isE5m2
                ? b.value<ROCDL::CvtPkF32Bf8Op>(VectorType::get(2, to), element.value, pair != 0)
                : b.value<ROCDL::CvtPkF32Fp8Op>(VectorType::get(2, to), element.value, pair != 0));
      else if (converted.empty())
        converted = {reinterpret(widenPair(b(element.value), pair, scale, from, to), i32)};
      result.push_back(to.isF32() ? Element{converted[element.index % 2], 0}
                                  : Element{converted[0], element.index % 2});
    }
    scaleWords.clear();
    return result;
  }

  Expr narrow(ArrayRef<Expr> values, Type to) override {
    return elementTypeOf(to) == target.nativeFp8    ? narrowWith<ROCDL::CvtPkFp8F32Op>(values)
           : elementTypeOf(to) == target.nativeE5m2 ? narrowWith<ROCDL::CvtPkBf8F32Op>(values)
                                                    : Expr();
  }

  Exprs multiply(const MatrixInstruction &instruction, const Exprs &left, const Exprs &right,
                 const Exprs &c, Element scale) override {
    constexpr int fp4Format = 4, unitScale = 127;
    int formatOfA = instruction.a == ElementType::E5M2;
    int depth = instruction.atom.size[DimK];
    bool hasFormats = depth > 32;
    auto operand = [&](const Exprs &words) {
      if (hasFormats)
        return vectorOf(words);
      Type element = depth == 16 && instruction.a == ElementType::BF16
                         ? Type(b.getI16Type())
                         : typeOf(b.getContext(), instruction.a);
      return reinterpret(vectorOf(words), bitsOf(element) == 8
                                              ? Type(b.getI64Type())
                                              : VectorType::get(2 * words.size(), element));
    };
    Exprs operands{operand(right), operand(left), vectorOf(c)};
    // Zero modifiers mean fp8 operands, no broadcast, and the form that takes no scales.
    if (instruction.isScaled())
      operands.append({b.i32(fp4Format), b.i32(formatOfA), b.i32(scale.index), b(scale.value),
                       b.i32(0), b.i32(unitScale)});
    else if (hasFormats)
      operands.append({b.i32(0), b.i32(formatOfA), b.i32(0), b.i32(0), b.i32(0), b.i32(0)});
    else
      operands.append(3, b.i32(0));
    using namespace ROCDL;
    switch (hasFormats ? ElementType::FP4 : instruction.a) {
    case ElementType::FP4:
      return depth == 64 ? mfma<mfma_scale_f32_32x32x64_f8f6f4>(operands)
                         : mfma<mfma_scale_f32_16x16x128_f8f6f4>(operands);
    case ElementType::BF16:
      return depth == 16 ? mfma<mfma_f32_16x16x16bf16_1k>(operands)
                         : mfma<mfma_f32_16x16x32_bf16>(operands);
    case ElementType::F16:
      return depth == 16 ? mfma<mfma_f32_16x16x16f16>(operands)
                         : mfma<mfma_f32_16x16x32_f16>(operands);
    default:
      return instruction.a == instruction.b ? mfma<mfma_f32_16x16x32_fp8_fp8>(operands)
                                            : mfma<mfma_f32_16x16x32_fp8_bf8>(operands);
    }
  }

  /// Only MFMAs of one kind hand a sum straight on (table 38), but LLVM 22 lets any two do so.
  Exprs handOver(const Exprs &sums) override {
    Expr vector = vectorOf(sums);
    return scalarsOf(assembly(b, "s_nop 9", "=v,0", vector.getType(), vector));
  }

  /// Through the constant address space this is a scalar load, which does not queue behind copies.
  Expr readConstant(Expr pointer, Type type, bool) override {
    Value cast = b.make<LLVM::AddrSpaceCastOp>(
        LLVM::LLVMPointerType::get(b.getContext(), constantAddressSpace), pointer);
    return b.value<LLVM::LoadOp>(type, cast, 4);
  }

  /// Narrow offsets go through a buffer descriptor, which gives zeros for those beyond its range.
  bool masksCopies(int offsetBits) const override { return offsetBits == 32; }

  Expr loadMasked(Expr base, Expr offset, int immediate, Expr isPresent, Type type,
                  bool isCoherent) override {
    return b.value<ROCDL::RawPtrBufferLoadOp>(
        type, describe(base), masked(offset, isPresent) + immediate, b.i32(0),
        b.i32(isCoherent ? coherent : cachePolicy), nullptr, nullptr, nullptr);
  }

  void copy(const Copy &copy) override {
    // The instruction's offset is added to both addresses.
    int immediate =
        copy.immediate <= std::min(copy.destinationImmediate, maxImmediate) ? copy.immediate : 0;
    Expr destination = advance(copy.destination, copy.destinationImmediate - immediate);
    if (!copy.offset || bitsOf(copy.offset) == 64) {
      b.make<ROCDL::GlobalLoadLDSOp>(advance(copy.pointer, copy.immediate - immediate), destination,
                                     copy.bytes, immediate, cachePolicy, copyScopes, nullptr,
                                     nullptr);
      return;
    }
    Expr resource = describe(copy.base), offset = masked(copy.offset, copy.isPresent);
    b.make<ROCDL::RawPtrBufferLoadLdsOp>(resource, destination, b.i32(copy.bytes), offset,
                                         b.i32(copy.immediate - immediate), b.i32(immediate),
                                         b.i32(cachePolicy), copyScopes, nullptr, nullptr);
  }

  /// Loads return in order, so a group has landed when only the later ones' are outstanding.
  void wait(int groups, Expr filled, int copies) override {
    if (groups * copies > 0)
      b.when(seldom(filled < groups), [&] { wait(groups - 1, filled, copies); });
    waitCounters(std::min(groups * copies, maxVmcnt), maxLgkmcnt);
  }

  Exprs readTransposed(const TransposingRead &read, Expr pointer) override {
    Type words = VectorType::get(2, i32);
    Expr loaded =
        read.unitBits == 16
            ? b.value<ROCDL::ds_read_tr16_b64>(VectorType::get(4, b.getI16Type()), pointer, nullptr,
                                               copyScopes, nullptr)
            : b.value<ROCDL::ds_read_tr8_b64>(words, pointer, nullptr, copyScopes, nullptr);
    return scalarsOf(reinterpret(loaded, words));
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
    // A wait just before it joins its own.
    auto before = b.getInsertionPoint() == b.getBlock()->begin()
                      ? nullptr
                      : dyn_cast<ROCDL::SWaitcntOp>(*std::prev(b.getInsertionPoint()));
    assembly(b, "", "", {}, {});
    ROCDL::SWaitcntOp own = waitCounters(ordersGlobal ? 0 : maxVmcnt, 0);
    if (before) {
      own.setBitfield(own.getBitfield() & before.getBitfield());
      before.erase();
    }
    b.make<ROCDL::SBarrierOp>();
    assembly(b, "", "", {}, {});
  }

  /// A write-back or an invalidation is done only when vmcnt says so. LLVM drops its own wait for
  /// them if it sees no load or store outstanding.
  void completeFence() override { waitCounters(0, maxLgkmcnt); }

  void pause() override { b.make<ROCDL::SSleepOp>(1); }

private:
  Type i32;
  ArrayAttr copyScopes;
  int cachePolicy = 0; ///< Of what pipes fetch.
  DenseMap<std::pair<Value, int>, Expr> scaleWords;

  Expr seldom(Expr condition) { return b.value<LLVM::ExpectOp>(condition, condition.like(0)); }

  /// A lane that has no source gets 0.
  Expr dpp(Expr word, DppControl control) {
    return b.value<ROCDL::DPPUpdateOp>(i32, word, word, control, 0xf, 0xf, true);
  }

  /// The result is a scalar. Only the last lane gathers it.
  Expr reduceWave(Expr word, Combiner combiner) {
    if (auto flag = word.getDefiningOp<arith::ExtUIOp>();
        flag && flag.getIn().getType().isInteger(1) && combiner == Combiner::Add)
      return b.value<LLVM::CtPopOp>(b.value<ROCDL::BallotOp>(b.getI64Type(), flag.getIn())).to(i32);
    word = reduceLanes(word, 15, combiner);
    for (DppControl control : {RowBroadcast15, RowBroadcast31})
      word = combineWith(combiner, word, dpp(word, control));
    return readLane(word, b.i32(target.waveSize - 1));
  }

  template <typename Op>
  Exprs mfma(const Exprs &operands) {
    return scalarsOf(b.value<Op>(operands[2].getType(), valuesOf(operands)));
  }

  Expr widenPair(Expr word, int pair, Expr scale, Type from, Type to) {
    using namespace ROCDL;
    Type type = VectorType::get(2, to);
    if (isa<Float4E2M1FNType>(from))
      return to.isF16() ? b.value<CvtScaleF32PkF16Fp4Op>(type, word, scale, pair)
                        : b.value<CvtScaleF32PkBf16Fp4Op>(type, word, scale, pair);
    if (isa<Float8E5M2Type>(from))
      return to.isF16() ? b.value<CvtScaleF32PkF16Bf8Op>(type, word, scale, pair != 0)
                        : b.value<CvtScaleF32PkBf16Bf8Op>(type, word, scale, pair != 0);
    return to.isF16() ? b.value<CvtScaleF32PkF16Fp8Op>(type, word, scale, pair != 0)
                      : b.value<CvtScaleF32PkBf16Fp8Op>(type, word, scale, pair != 0);
  }

  template <typename Op>
  Expr narrowWith(ArrayRef<Expr> values) {
    Value low = b.make<Op>(i32, values[0], values[1], b.make<LLVM::PoisonOp>(i32), false);
    return b.value<Op>(i32, values[2], values[3], low, true);
  }

  /// vmcnt is in bits 0 to 3 and 14 to 15, expcnt in 4 to 6, and lgkmcnt in 8 to 11.
  ROCDL::SWaitcntOp waitCounters(int vmcnt, int lgkmcnt) {
    return b.make<ROCDL::SWaitcntOp>((vmcnt & 15) | (vmcnt >> 4) << 14 | 7 << 4 | lgkmcnt << 8);
  }

  Expr describe(Expr base) {
    // The last word of the descriptor asks for 32-bit data, and nothing else.
    constexpr int format = 0x27000;
    return b.value<ROCDL::MakeBufferRsrcOp>(b.getType<LLVM::LLVMPointerType>(bufferAddressSpace),
                                            base, b.constant(b.getI16Type(), 0), b.i64(INT32_MAX),
                                            b.i32(format));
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
        codes =
            intrinsic(b, "llvm.amdgcn.perm", i32, {b.i32(highCodes), b.i32(lowCodes), magnitudes});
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

bool isInInnerLoop(Operation *op) {
  auto loop = op->getParentOfType<scf::ForOp>();
  return loop && !loop.getOps<ROCDL::SBarrierOp>().empty() && loop->getParentOfType<scf::ForOp>();
}

/// LLVM loads an argument where it is first used, and each new line of them is a trip to memory.
/// Where the first ones are preloaded, the others make that trip beside the kernel's first loads.
/// Those of the main loop get registers of their own, since a wide load's are spilled as one.
void loadArgumentsEarly(LLVM::LLVMFuncOp kernel) {
  constexpr int lineBytes = 64;
  StringRef preloaded = LLVM::LLVMDialect::getInRegAttrName();
  if (kernel.isExternal() || kernel.getNumArguments() == 0 || !kernel.getArgAttr(0, preloaded))
    return;
  auto branch = llvm::find_if(kernel.front(), [](Operation &op) { return op.getNumRegions() > 0; });
  if (branch == kernel.front().end())
    return;
  tile::Builder b(&*branch);
  int end = 0, line = -1;
  for (BlockArgument argument : kernel.getArguments()) {
    int bytes = argument.getType().isIntOrFloat() ? bitsOf(argument) / 8 : 8;
    end = llvm::alignTo(end, bytes) + bytes;
    if (kernel.getArgAttr(argument.getArgNumber(), preloaded))
      continue;
    bool startsLine = std::exchange(line, (end - 1) / lineBytes) != (end - 1) / lineBytes;
    if (llvm::any_of(argument.getUsers(), isInInnerLoop)) {
      Value own = assembly(b, "s_mov_b" + Twine(8 * bytes) + " $0, $1", "=s,s", argument.getType(),
                           b(argument), /*isOrdered=*/true);
      argument.replaceUsesWithIf(own, [&](OpOperand &use) {
        return !kernel.front().findAncestorOpInBlock(*use.getOwner())->isBeforeInBlock(&*branch);
      });
    } else if (startsLine) {
      assembly(b, "", "s", {}, b(argument));
    }
  }
}

struct ConvertTileToROCDL : impl::ConvertTileToROCDLBase<ConvertTileToROCDL> {
  void runOnOperation() override {
    auto factory = [](tile::Builder &b, const TargetInfo &target) -> std::unique_ptr<Backend> {
      return std::make_unique<RocdlBackend>(b, target);
    };
    if (failed(distributeKernels(getOperation(), Vendor::AMD, factory)))
      return signalPassFailure();
    for (auto kernel : getOperation().getOps<LLVM::LLVMFuncOp>())
      if (const TargetInfo *target = findTargetOf(kernel); target && target->vendor == Vendor::AMD)
        loadArgumentsEarly(kernel);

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
