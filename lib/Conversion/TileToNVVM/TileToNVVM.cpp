// The instructions of Hopper.

#include "HopperUnits.h"
#include "mla/Bundle/Error.h"
#include "mla/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
#include "mlir/Dialect/Utils/StaticValueUtils.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_CONVERTTILETONVVM
#include "mla/Passes.h.inc"

namespace {

class NvvmBackend : public Backend {
public:
  NvvmBackend(tile::Builder &b, const TargetInfo &target)
      : Backend(b, target), i32(b.getI32Type()), units(createHopperUnits(b, policy)) {}

  void beginKernel(LLVM::LLVMFuncOp kernel, int threads) override {
    kernel->setAttr("nvvm.kernel", b.getUnitAttr());
    kernel->setAttr("nvvm.reqntid", b.getDenseI32ArrayAttr({threads, 1, 1}));
    kernel->setAttr("nvvm.minctasm", b.getI32IntegerAttr(launchValue(kernel, "per_unit", 1)));
    // What is read only once should not push the rest out of L2.
    policy = assembly(b,
                      Twine("createpolicy.fractional.L2::") +
                          (launchValue(kernel, "reads_once") ? "evict_first" : "evict_normal") +
                          ".b64 $0;",
                      "=l", b.getI64Type(), {});
  }
  void awaitPrevious() override { b.make<NVVM::GriddepcontrolOp>(NVVM::GridDepActionKind::wait); }
  void admitNext() override {
    b.make<NVVM::GriddepcontrolOp>(NVVM::GridDepActionKind::launch_dependents);
  }
  AsyncUnits *asyncUnits() override { return units.get(); }
  bool hasDynamicShared() const override { return true; }
  StringRef deviceScope() const override { return "device"; }

  Expr threadId() override { return b.value<NVVM::ThreadIdXOp>(i32); }
  Expr workgroupId(int axis) override {
    return axis ? b.value<NVVM::BlockIdYOp>(i32) : b.value<NVVM::BlockIdXOp>(i32);
  }
  Expr laneZero() override { return b.value<NVVM::LaneMaskLtOp>(i32) >> 31; }

  Expr shuffleXor(Expr word, int mask) override {
    return b.value<NVVM::ShflOp>(i32, allLanes(), word, b.i32(mask), b.i32(target.waveSize - 1),
                                 NVVM::ShflKind::bfly, UnitAttr());
  }

  /// Unlike a shuffle's, this result goes to a uniform register.
  Expr readLane(Expr word, Expr lane) override {
    return reduceLanes(select(equal(b.value<NVVM::LaneIdOp>(i32), lane), word, 0),
                       target.waveSize - 1, Combiner::Add);
  }

  Expr reduceLanes(Expr value, int mask, Combiner combiner) override {
    if (mask != target.waveSize - 1 || value.getType() != i32)
      return Backend::reduceLanes(value, mask, combiner);
    return b.value<NVVM::ReduxOp>(
        i32, value, combiner == Combiner::Add ? NVVM::ReduxKind::ADD : NVVM::ReduxKind::MAX,
        allLanes());
  }

  Expr anyLane(Expr condition) override {
    return b.value<NVVM::VoteSyncOp>(b.getI1Type(), allLanes(), condition, NVVM::VoteSyncKind::any);
  }

  Expr permute(Expr low, Expr high, std::array<int, 4> bytes) override {
    int selector = bytes[0] | bytes[1] << 4 | bytes[2] << 8 | bytes[3] << 12;
    return b.value<NVVM::PermuteOp>(i32, low, high, b.i32(selector), NVVM::PermuteMode::DEFAULT);
  }

  Expr exp2(Expr value) override { return approximate("ex2", value); }
  Expr log2(Expr value) override { return approximate("lg2", value); }
  Expr reciprocal(Expr value) override { return approximate("rcp", value); }

  Expr largerMagnitudes(Expr left, Expr right, Type type) override {
    return assembly(b,
                    concat("max.xorsign.abs.", type.isF16() ? "f16x2" : "bf16x2", " $0, $1, $2;"),
                    "=r,r,r", i32, {left, right});
  }

  Elements widen(const Elements &source, Type from, Type to, const Elements &scales) override {
    if (isa<Float4E2M1FNType>(from) && to.isBF16())
      return widenFp4(source, scales);
    if (elementTypeOf(from) == target.nativeFp8 && to.isBF16() && !scales.empty() &&
        llvm::all_of(scales, [&](Element each) {
          return getConstantIntValue(each.value) == f32Bias + target.fp8ToBf16Exponent;
        }))
      return shiftToBf16(source);
    if (!isa<Float8E4M3FNType, Float8E5M2Type>(from) || !to.isF16() || !scales.empty())
      return {};
    // Bytes that are not in pairs yet are brought into order first, while four of them fit a word.
    Elements result;
    for (size_t at = 0; at < source.size(); at += 2) {
      Element low = source[at];
      if (low.index % 2 ||
          source[std::min(at + 1, source.size() - 1)] != Element{low.value, low.index + 1})
        low = {pack(ArrayRef(source).drop_front(at / 4 * 4).take_front(4), 8),
               static_cast<int>(at % 4)};
      Expr half =
          scalarsOf(reinterpret(b(low.value), VectorType::get(2, b.getI16Type())))[low.index / 2];
      Expr bytes = reinterpret(half, VectorType::get(2, b.getI8Type()));
      Expr pair = reinterpret(
          b.value<NVVM::ConvertF8x2ToF16x2Op>(VectorType::get(2, to), bytes, /*relu=*/false, from),
          i32);
      result.append({{pair, 0}, {pair, 1}});
    }
    result.truncate(source.size());
    return result;
  }

  Expr narrow(ArrayRef<Expr> values, Type to) override {
    if (elementTypeOf(to) != target.nativeFp8)
      return {};
    auto pair = [&](Expr low, Expr high) {
      return b.value<NVVM::ConvertF32x2ToF8x2Op>(
          b.getI16Type(), high, low, NVVM::FPRoundingMode::RN, NVVM::SaturationMode::SATFINITE,
          /*relu=*/false, to);
    };
    return reinterpret(vectorOf({pair(values[0], values[1]), pair(values[2], values[3])}), i32);
  }

  Exprs multiply(const MatrixInstruction &instruction, const Exprs &left, const Exprs &right,
                 const Exprs &c, Element) override {
    bool isHalf = instruction.a == ElementType::F16;
    auto typed = [&](const Exprs &words) {
      return llvm::map_to_vector(words, [&](Expr word) -> Value {
        return isHalf ? reinterpret(word, VectorType::get(2, b.getF16Type())) : word;
      });
    };
    NVVM::MMATypes type = isHalf ? NVVM::MMATypes::f16 : NVVM::MMATypes::bf16;
    const std::array<int, 3> &size = instruction.atom.size;
    SmallVector<Value> a =
        typed(llvm::map_to_vector(left, [&](Expr word) { return settle(word); }));
    SmallVector<Value> bOperand = typed(right);
    return fieldsOf(b.value<NVVM::MmaOp>(
        structOf(c.size(), b.getF32Type()), a, bOperand, valuesOf(c),
        ArrayRef<int64_t>{size[DimM], size[DimN], size[DimK]}, std::nullopt, std::nullopt,
        std::array{type, type}, std::array{NVVM::MMALayout::row, NVVM::MMALayout::col}));
  }

  void prefetch(Expr pointer) override {
    b.make<NVVM::PrefetchOp>(b.getAttr<NVVM::PrefetchCacheLevelAttr>(NVVM::PrefetchCacheLevel::L2),
                             NVVM::CacheEvictionPriorityAttr(), pointer, Value());
  }

  Expr readConstant(Expr pointer, Type type, bool isForLater) override {
    // ptxas moves a word that all lanes share to a uniform register at once, and so waits for it.
    if (isForLater)
      pointer = advance(pointer, laneZero());
    return b.value<LLVM::LoadOp>(type, pointer, 4);
  }

  /// ptxas sinks wide loads, but not relaxed ones. At this scope L1 still serves them.
  Expr loadForLater(Expr pointer, Type type, int bytes) override {
    int words = bytes / 4;
    if (words < 2)
      return Backend::loadForLater(pointer, type, bytes);
    Expr loaded = assembly(b,
                           concat("ld.relaxed.cta.global.v", words, ".b32 {", operandList(0, words),
                                  "}, [$", words, "];"),
                           words == 2 ? "=r,=r,l" : "=r,=r,=r,=r,l", structOf(words, i32), pointer,
                           /*isOrdered=*/true);
    return reinterpret(vectorOf(fieldsOf(loaded)), type);
  }

  void copy(const Copy &copy) override {
    // Only the widest copy can bypass L1. NVVM's op lacks the operand that ignores the source.
    Expr isAbsent = copy.isPresent ? copy.isPresent ^ 1 : b.constant(b.getI1Type(), 0);
    // Whole lines pay only if the rows are neighbours, as those with narrow offsets usually are.
    bool isRun = copy.offset && bitsOf(copy.offset) == 32;
    // ptxas before 13.4 garbles a copy with a policy if it can split a uniform part off its
    // destination. The XOR hides that there is one.
    Expr destination =
        b.value<LLVM::PtrToIntOp>(i32, advance(copy.destination, copy.lane * copy.bytes)) ^
        laneZero();
    assembly(b,
             Twine("cp.async.") + (copy.bytes == 16 ? "cg" : "ca") +
                 ".shared.global.L2::cache_hint" + (isRun ? ".L2::128B" : "") + " [$0+" +
                 Twine(copy.destinationImmediate) + "], [$1+" + Twine(copy.immediate) + "], " +
                 Twine(copy.bytes) + ", $2, $3;",
             "r,l,b,l", {}, {destination, copy.pointer, isAbsent, policy});
  }
  bool masksCopies(int) const override { return true; }

  void commit() override { b.make<NVVM::CpAsyncCommitGroupOp>(); }
  void wait(int groups, Expr, int) override { b.make<NVVM::CpAsyncWaitGroupOp>(groups); }

  Exprs readTransposed(const TransposingRead &read, Expr pointer) override {
    return fieldsOf(b.value<NVVM::LdMatrixOp>(structOf(4, i32), pointer, 4, orderOf(read),
                                              b.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
                                              NVVM::LdStMatrixEltType::B16));
  }
  void writeTransposed(const TransposingRead &write, Expr pointer, const Exprs &words) override {
    b.make<NVVM::StMatrixOp>(pointer, valuesOf(words), orderOf(write),
                             b.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
                             NVVM::LdStMatrixEltType::B16);
  }

  void barrier(bool) override { b.make<NVVM::Barrier0Op>(); }

  /// Warps take turns by themselves, and a sleep would only add latency.
  void pause() override {}

private:
  Type i32;
  Expr policy;
  std::unique_ptr<AsyncUnits> units;

  static NVVM::MMALayout orderOf(const TransposingRead &access) {
    return access.unitBits == 16 ? NVVM::MMALayout::col : NVVM::MMALayout::row;
  }

  Expr allLanes() { return b.i32(-1); }

  /// A vector load and a matrix instruction each want their registers side by side, in different
  /// orders. For an operand that a loop reuses, ptxas would move them in every iteration. An XOR
  /// with a zero that it cannot see through makes the move happen once, before the loop.
  Expr settle(Expr word) {
    bool isLoaded = isa<BlockArgument>(Value(word)) || word.getDefiningOp<LLVM::ExtractElementOp>();
    if (!isLoaded || word.getParentBlock() == b.getBlock())
      return word;
    return word ^ b.value<NVVM::BlockIdZOp>(i32);
  }

  Expr approximate(StringRef name, Expr value) {
    return assembly(b, name + ".approx.ftz.f32 $0, $1;", "=f,f", value.getType(), value);
  }

  /// The fields of e4m3, put where a bf16 has them, give the value times 2^-120. Its NaN becomes
  /// 480.
  Elements shiftToBf16(const Elements &source) {
    constexpr int fields = 0x87f087f0, signOf = 8;
    Elements result;
    for (size_t at = 0; at < source.size(); at += 2) {
      Element low = source[at], high = source[std::min(at + 1, source.size() - 1)];
      Expr pair = permute(b(low.value), b(high.value),
                          {low.index, signOf + low.index, 4 + high.index, signOf + 4 + high.index});
      pair = (pair << 4) & fields;
      result.append({{pair, 0}, {pair, 1}});
    }
    result.truncate(source.size());
    return result;
  }

  /// Values 16 bits apart widen together. Their fields, put where a bf16 has them, give the value
  /// times 2^-126, and two exact multiplications mend that and apply the scales.
  Elements widenFp4(const Elements &source, const Elements &scales) {
    constexpr int unbias = 0x7e807e80, fields = 0x81c081c0;
    struct Pair {
      std::array<Element, 2> scales;
      Expr word;
    };
    DenseMap<std::pair<Value, int>, Pair> pairs;
    for (auto [element, scale] : llvm::zip(source, scales)) {
      std::array<Element, 2> &both = pairs[{element.value, element.index % 4}].scales;
      both[element.index / 4] = scale;
      if (Element &other = both[1 - element.index / 4]; !other.value)
        other = scale;
    }
    auto times = [&](Expr left, Expr right) {
      return assembly(b, "mul.rn.bf16x2 $0, $1, $2;", "=r,r,r", i32, {left, right});
    };
    DenseMap<std::tuple<Value, int, Value, int>, Expr> scaleWords;
    Elements result;
    for (Element element : source) {
      int nibble = element.index % 4;
      Pair &pair = pairs[{element.value, nibble}];
      if (!pair.word) {
        // One multiplication puts a copy at the sign and a copy at the exponent.
        int low = 4 * (nibble % 2);
        Expr both = (b(element.value) >> 8 * (nibble / 2)) & (0x000f000f << low);
        pair.word = times((both * (0x1040 >> low)) & fields, b.i32(unbias));
        if (auto [first, second] = pair.scales; first.value) {
          Expr &scale = scaleWords[{first.value, first.index, second.value, second.index}];
          if (!scale)
            scale =
                (permute(b(first.value), b(second.value), {first.index, 0, 4 + second.index, 0}) &
                 0x00ff00ff)
                << 7;
          pair.word = times(pair.word, scale);
        }
      }
      result.push_back({pair.word, element.index / 4});
    }
    return result;
  }
};

struct ConvertTileToNVVM : impl::ConvertTileToNVVMBase<ConvertTileToNVVM> {
  void runOnOperation() override {
    auto factory = [](tile::Builder &b, const TargetInfo &target) -> std::unique_ptr<Backend> {
      return std::make_unique<NvvmBackend>(b, target);
    };
    if (failed(distributeKernels(getOperation(), Vendor::NVIDIA, factory)))
      return signalPassFailure();

    // What is left of `math` becomes polynomials, so that no device library is needed.
    auto remaining = [&] {
      SmallVector<Operation *> ops;
      getOperation().walk([&](Operation *op) {
        const TargetInfo *target =
            isa<math::MathDialect>(op->getDialect()) ? findTargetOf(op) : nullptr;
        if (target && target->vendor == Vendor::NVIDIA)
          ops.push_back(op);
      });
      return ops;
    };
    RewritePatternSet patterns(&getContext());
    populateMathPolynomialApproximationPatterns(patterns);
    math::populateExpansionPatterns(
        patterns, {"exp2", "sinh", "cosh", "tan", "powf", "asinh", "acosh", "atanh"});
    GreedyRewriteConfig config;
    config.setStrictness(GreedyRewriteStrictness::ExistingAndNewOps);
    (void)applyOpPatternsGreedily(remaining(), std::move(patterns), config);
    for (Operation *op : remaining())
      if (!isa<math::AbsFOp, math::CeilOp, math::CopySignOp, math::FloorOp, math::FmaOp,
               math::RoundEvenOp, math::RoundOp, math::RsqrtOp, math::SqrtOp, math::TruncOp>(op)) {
        op->emitOpError("has no lowering for ") << targetOf(op).name;
        return signalPassFailure();
      }
  }
};

} // namespace
} // namespace mla
