// The instructions of Hopper.

#include "mla/Bundle/Error.h"
#include "mla/Conversion/Backend.h"
#include "mla/Passes.h"
#include "mlir/Dialect/LLVMIR/NVVMDialect.h"
#include "mlir/Dialect/Math/Transforms/Passes.h"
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
      : Backend(b, target), i32(b.getI32Type()) {}

  void beginKernel(LLVM::LLVMFuncOp kernel, int threads) override {
    kernel->setAttr("nvvm.kernel", b.getUnitAttr());
    kernel->setAttr("nvvm.reqntid", b.getDenseI32ArrayAttr({threads, 1, 1}));
    kernel->setAttr("nvvm.minctasm", b.getI32IntegerAttr(launchValue(kernel, "per_unit", 1)));
    rowBlocks = std::max<int>(launchValue(kernel, "row_blocks", 1), 1);
    // What is read only once should not push the rest out of L2.
    policy = assembly(Twine("createpolicy.fractional.L2::") +
                          (launchValue(kernel, "reads_once") ? "evict_first" : "evict_normal") +
                          ".b64 $0;",
                      "=l", b.getI64Type(), {});
  }
  void awaitPrevious() override { assembly("griddepcontrol.wait;", "", {}, {}); }
  void admitNext() override { assembly("griddepcontrol.launch_dependents;", "", {}, {}); }
  bool hasDynamicShared() const override { return true; }
  StringRef deviceScope() const override { return "device"; }

  Expr threadId() override { return call("nvvm.read.ptx.sreg.tid.x", i32, {}); }
  Expr freshThreadId() override {
    return assembly("mov.u32 $0, %tid.x;", "=r", i32, {}, /*isOrdered=*/true);
  }

  Expr workgroupId(int axis) override {
    auto read = [&](StringRef name) { return call("nvvm.read.ptx.sreg." + name, i32, {}); };
    if (rowBlocks == 1)
      return read(axis ? "ctaid.y" : "ctaid.x");
    // Neighbours start on one side of L2, so they should be the ones that read the same tokens.
    Expr order = read("ctaid.y") * read("nctaid.x") + read("ctaid.x");
    return axis ? order % rowBlocks : order / rowBlocks;
  }

  Expr sameInAllLanes(Expr word) override {
    return b.value<NVVM::ShflOp>(i32, allLanes(), word, b.i32(0), b.i32(target.waveSize - 1),
                                 NVVM::ShflKind::idx, UnitAttr());
  }

  Expr laneZero() override { return call("nvvm.read.ptx.sreg.lanemask.lt", i32, {}) >> 31; }

  Expr shuffleXor(Expr word, int mask) override {
    return b.value<NVVM::ShflOp>(i32, allLanes(), word, b.i32(mask), b.i32(target.waveSize - 1),
                                 NVVM::ShflKind::bfly, UnitAttr());
  }

  Expr reduceLanes(Expr value, int mask, Combiner combiner) override {
    if (mask != target.waveSize - 1 || value.getType() != i32)
      return Backend::reduceLanes(value, mask, combiner);
    return intrinsic(combiner == Combiner::Add ? "llvm.nvvm.redux.sync.add"
                                               : "llvm.nvvm.redux.sync.max",
                     i32, {value, allLanes()});
  }

  Expr anyLane(Expr condition) override {
    return b.value<NVVM::VoteSyncOp>(b.getI1Type(), allLanes(), condition, NVVM::VoteSyncKind::any);
  }

  Expr permute(Expr low, Expr high, std::array<int, 4> bytes) override {
    int selector = bytes[0] | bytes[1] << 4 | bytes[2] << 8 | bytes[3] << 12;
    return intrinsic("llvm.nvvm.prmt", i32, {low, high, b.i32(selector)});
  }

  Expr exp2(Expr value) override { return approximate("ex2", value); }
  Expr log2(Expr value) override { return approximate("lg2", value); }
  Expr reciprocal(Expr value) override { return approximate("rcp", value); }

  Expr largerMagnitudes(Expr left, Expr right, Type type) override {
    return assembly(concat("max.xorsign.abs.", type.isF16() ? "f16x2" : "bf16x2", " $0, $1, $2;"),
                    "=r,r,r", i32, {left, right});
  }

  Elements widen(const Elements &source, Type from, Type to, const Elements &scales) override {
    if (isa<Float4E2M1FNType>(from) && to.isBF16())
      return widenFp4(source, scales);
    if (elementTypeOf(from) != target.nativeFp8 || !to.isF16() || !scales.empty())
      return {};
    // Bytes are brought into order first, while four of them fit a word.
    Elements result;
    for (size_t at = 0; at < source.size(); at += 4) {
      Expr word = pack(ArrayRef(source).drop_front(at).take_front(4), 8);
      for (Expr half : scalarsOf(reinterpret(word, VectorType::get(2, b.getI16Type())))) {
        Expr pair = reinterpret(
            intrinsic("llvm.nvvm.e4m3x2.to.f16x2.rn", VectorType::get(2, to), half), i32);
        result.append({{pair, 0}, {pair, 1}});
      }
    }
    result.truncate(source.size());
    return result;
  }

  Expr narrow(ArrayRef<Expr> values, Type to) override {
    if (elementTypeOf(to) != target.nativeFp8)
      return {};
    auto pair = [&](Expr low, Expr high) {
      return intrinsic("llvm.nvvm.ff.to.e4m3x2.rn", b.getI16Type(), {high, low});
    };
    return reinterpret(vectorOf({pair(values[0], values[1]), pair(values[2], values[3])}), i32);
  }

  Exprs multiply(const MatrixInstruction &instruction, const Exprs &left, const Exprs &right,
                 const Exprs &c, Element) override {
    bool isHalf = instruction.operands == ElementType::F16;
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

  Exprs multiplyGroup(const MatrixInstruction &instruction, const GroupProduct &product,
                      const Exprs &c) override {
    StringRef type = instruction.operands == ElementType::F16 ? ".f16" : ".bf16";
    int count = c.size();
    std::string text = concat("wgmma.mma_async.sync.aligned.m64n", 2 * count, "k16.f32", type.str(),
                              type.str(), " {", operandList(0, count), "}, ");
    // After the operands come: add c, do not negate a or b, and whether a and b have k outermost.
    text += product.a ? concat(operandList(2 * count, 2), ", 1, 1, 1, 0, ")
                      : concat("{", operandList(2 * count, 4), "}, ", operandList(2 * count + 4, 1),
                               ", 1, 1, 1, ");
    text += product.transposedB ? "0;" : "1;";

    Expr a = product.a ? describe(product.a, product.rowBytesOfA, 0) : Expr();
    Expr right =
        describe(product.b, product.rowBytesOfB, product.transposedB ? 0 : product.panelBytesOfB);
    Exprs sums = product.continues ? c : update("wgmma.fence.sync.aligned;", c);
    for (const GroupProduct::Step &step : product.steps) {
      Exprs operands = a ? Exprs{descriptor(a, step.aOffset)} : step.aWords;
      operands.push_back(descriptor(right, step.bOffset));
      sums = update(text, sums, a ? ",l,l" : ",r,r,r,r,l", operands);
    }
    return sums;
  }

  void commitGroup() override { assembly("wgmma.commit_group.sync.aligned;", "", {}, {}); }

  Exprs awaitGroup(const Exprs &sums) override {
    return update("wgmma.wait_group.sync.aligned 0;", sums);
  }

  void publishOperands() override { assembly("fence.proxy.async.shared::cta;", "", {}, {}); }

  void prefetch(Expr pointer, int bytes) override {
    assembly("cp.async.bulk.prefetch.L2.global.L2::cache_hint [$0], " + Twine(bytes) + ", $1;",
             "l,l", {}, {pointer, policy});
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
    Expr loaded = assembly(concat("ld.relaxed.cta.global.v", words, ".b32 {", operandList(0, words),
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
    assembly(Twine("cp.async.") + (copy.bytes == 16 ? "cg" : "ca") +
                 ".shared.global.L2::cache_hint" + (isRun ? ".L2::128B" : "") + " [$0+" +
                 Twine(copy.destinationImmediate) + "], [$1+" + Twine(copy.immediate) + "], " +
                 Twine(copy.bytes) + ", $2, $3;",
             "r,l,b,l", {}, {destination, copy.pointer, isAbsent, policy});
  }
  bool masksCopies(int) const override { return true; }

  void commit() override { b.make<NVVM::CpAsyncCommitGroupOp>(); }
  void wait(int groups, Expr, int) override { b.make<NVVM::CpAsyncWaitGroupOp>(groups); }

  Exprs readTransposed(const TransposingRead &, Expr pointer) override {
    return fieldsOf(b.value<NVVM::LdMatrixOp>(structOf(4, i32), pointer, 4, NVVM::MMALayout::col,
                                              b.getAttr<NVVM::LdStMatrixShapeAttr>(8, 8),
                                              NVVM::LdStMatrixEltType::B16));
  }

  void barrier(bool) override { b.make<NVVM::Barrier0Op>(); }
  void meet(int barrier, int threads, bool waits) override {
    assembly(
        concat("barrier.", waits ? "sync" : "arrive", ".aligned ", barrier, ", ", threads, ";"), "",
        {}, {});
  }

  void setRegisters(int count, bool isMore) override {
    assembly(concat("setmaxnreg.", isMore ? "inc" : "dec", ".sync.aligned.u32 ", count, ";"), "",
             {}, {});
  }

  /// Warps take turns by themselves, and a sleep would only add latency.
  void pause() override {}

private:
  Type i32;
  Expr policy;
  int rowBlocks = 1;

  Expr allLanes() { return b.i32(-1); }

  /// A vector load and a matrix instruction each want their registers side by side, in different
  /// orders. For an operand that a loop reuses, ptxas would move them in every iteration. An XOR
  /// with a zero that it cannot see through makes the move happen once, before the loop.
  Expr settle(Expr word) {
    bool isLoaded = isa<BlockArgument>(Value(word)) || word.getDefiningOp<LLVM::ExtractElementOp>();
    if (!isLoaded || word.getParentBlock() == b.getBlock())
      return word;
    return word ^ call("nvvm.read.ptx.sreg.ctaid.z", i32, {});
  }

  static std::string operandList(int first, int count) {
    return llvm::join(
        llvm::map_range(llvm::seq(first, first + count), [](int i) { return concat("$", i); }),
        ", ");
  }

  /// An instruction that owns `sums` while it runs, so that no use of them moves past it.
  Exprs update(StringRef text, Exprs sums, StringRef constraints = "", ArrayRef<Expr> others = {}) {
    std::string outputs, inputs;
    for (size_t i = 0; i < sums.size(); ++i)
      outputs += "=f,", inputs += concat(i ? "," : "", i);
    Type result = structOf(sums.size(), b.getF32Type());
    sums.append(others.begin(), others.end());
    return fieldsOf(
        assembly(text, outputs + inputs + constraints.str(), result, sums, /*isOrdered=*/true));
  }

  // The PTX ISA's "Matrix Descriptor Format". Addresses and strides count 16 bytes.
  static constexpr int unitShift = 4;

  /// The descriptor of a buffer's start. Its low word has the address, and the distance between
  /// panels along n.
  Expr describe(Expr pointer, int rowBytes, int panelBytes) {
    constexpr int addressMask = 0x3ffff, modeShift = 30;
    // Modes 1 and 2 swizzle rows of 128 and of 64 bytes. The stride is that of eight rows.
    unsigned high = (rowBytes == 128 ? 1u : 2u) << modeShift | 8 * rowBytes >> unitShift;
    Expr address = b.value<LLVM::PtrToIntOp>(i32, pointer);
    Expr low = ((address & addressMask) >> unitShift) | (panelBytes >> unitShift) << 16;
    return assembly("mov.b64 $0, {$1, $2};", "=l,r,r", b.getI64Type(),
                    {low, b.i32(static_cast<int>(high))}, /*isOrdered=*/true);
  }

  Expr descriptor(Expr start, int offset) { return start + (offset >> unitShift); }

  Type structOf(int count, Type field) {
    return LLVM::LLVMStructType::getLiteral(b.getContext(), SmallVector<Type>(count, field));
  }

  Expr approximate(StringRef name, Expr value) {
    return assembly(name + ".approx.ftz.f32 $0, $1;", "=f,f", value.getType(), value);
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
      return assembly("mul.rn.bf16x2 $0, $1, $2;", "=r,r,r", i32, {left, right});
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
