// Between launch ops and kernel specs, in both directions.

#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/MLA.h"
#include "mlir/IR/Verifier.h"
#include "mlir/Parser/Parser.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mla {
namespace {

constexpr int64_t dynamic = ShapedType::kDynamic;

ElementType elementOf(Value buffer) {
  return *tile::elementTypeOf(cast<MemRefType>(buffer.getType()).getElementType());
}

int sizeOf(Value buffer, int dimension) {
  int64_t size = cast<MemRefType>(buffer.getType()).getDimSize(dimension);
  return std::min<int64_t>(size, std::numeric_limits<int>::max());
}

void describe(KernelSpec &spec, CacheType cache) {
  spec.kvFormat = cache.getFormat();
  spec.pageSize = cache.getPageSize();
  spec.latent = cache.getLatent();
  spec.rotary = cache.getRotary();
}

template <typename Op>
void describe(KernelSpec &spec, Op op) {
  describe(spec, cast<CacheType>(op.getCaches().front().getType()));
  if (auto extra = cast<CacheType>(op.getCaches().back().getType()); op.getCaches().size() > 1)
    spec.extraKvFormat = extra.getFormat(), spec.extraPageSize = extra.getPageSize();
  auto batch = cast<BatchType>(op.getBatches().front().getType());
  spec.heads = sizeOf(op.getQ(), 1);
  spec.maxQueries = batch.getQueries();
  spec.indexing = batch.getIndexing();
  for (Value mask : op.getMasks()) {
    spec.window |= isa<WindowMaskOp>(mask.getDefiningOp());
    spec.treeMask |= isa<TreeMaskOp>(mask.getDefiningOp());
  }
  spec.contextParallel = static_cast<bool>(op.getShard());
  spec.wideIndices = op.getWideIndices();
  spec.inputType = elementOf(op.getQ());
  spec.outputType = elementOf(op.getOut());
  spec.precision = op.getFast() ? Precision::Fast : Precision::Accurate;
  spec.causal = !op.getBidirectional();
  spec.softCap = static_cast<bool>(op.getSoftCap());
  spec.sinks = static_cast<bool>(op.getSinks());
  spec.batchInvariant = op.getBatchInvariant();
  spec.staticScale = op.getQScale() && !isFp8(spec.inputType);
}

class KernelWriter {
public:
  KernelWriter(func::FuncOp kernel, const KernelSpec &spec)
      : kernel(kernel), spec(spec), b(OpBuilder::atBlockBegin(kernel.addEntryBlock())),
        loc(kernel.getLoc()) {}

  LogicalResult write() {
    // Arguments are made in statements of their own, which fixes their order.
    SmallVector<Value> operands;
    switch (spec.op) {
    case KernelOp::Decode:
      if (failed(writeDecode()))
        return failure();
      break;
    case KernelOp::Append:
      operands = {buffer({dynamic, spec.latent}, spec.inputType),
                  buffer({dynamic, spec.rotary}, spec.inputType),
                  argument(MemRefType::get({dynamic}, b.getI32Type())), cache()};
      AppendOp::create(b, loc, TypeRange{}, operands).setWideIndices(spec.wideIndices);
      break;
    case KernelOp::Merge:
      operands = {buffer({dynamic, dynamic, spec.heads, spec.latent}, spec.inputType),
                  buffer({dynamic, dynamic, spec.heads}), out(), buffer({dynamic, spec.heads})};
      MergePartsOp::create(b, loc, TypeRange{}, operands);
      break;
    case KernelOp::Amax:
      operands = {buffer({dynamic}, spec.inputType), buffer({dynamic})};
      AmaxOp::create(b, loc, TypeRange{}, operands);
      break;
    case KernelOp::Quantize:
      operands = {buffer({dynamic}, spec.inputType), buffer({dynamic}, spec.outputType),
                  buffer({})};
      if (!spec.staticScale)
        operands.push_back(buffer({dynamic}));
      QuantizeTensorOp::create(b, loc, TypeRange{}, operands);
      break;
    case KernelOp::Stream:
      operands = {argument(MemRefType::get({dynamic}, b.getI8Type())),
                  argument(MemRefType::get({16}, b.getI8Type()))};
      StreamOp::create(b, loc, TypeRange{}, operands);
      break;
    case KernelOp::Custom:
      reject("a custom kernel cannot be made from a spec; give its .mlir file");
    }
    func::ReturnOp::create(b, loc);
    return success();
  }

private:
  func::FuncOp kernel;
  const KernelSpec &spec;
  OpBuilder b;
  Location loc;

  Value argument(Type type) {
    (void)kernel.insertArgument(kernel.getNumArguments(), type, {}, loc);
    return kernel.getArguments().back();
  }
  Value buffer(ArrayRef<int64_t> shape, ElementType type = ElementType::F32) {
    return argument(MemRefType::get(shape, tile::typeOf(b.getContext(), type)));
  }
  Value cache() {
    return argument(b.getType<CacheType>(spec.kvFormat, spec.pageSize, spec.latent, spec.rotary));
  }
  Value out() { return buffer({dynamic, spec.heads, spec.latent}, spec.outputType); }

  /// Makes the body of the one function in `text` the region's.
  LogicalResult adopt(Region &region, StringRef text, StringRef name) {
    OwningOpRef<ModuleOp> module = parseSourceString<ModuleOp>(text, b.getContext(), name);
    if (!module)
      return failure();
    auto function = llvm::hasSingleElement(*module->getBody())
                        ? dyn_cast<func::FuncOp>(module->getBody()->front())
                        : nullptr;
    if (!function || !function.getBody().hasOneBlock() || function.getNumResults() != 1)
      return module->emitError(name) << " must be one function, with one block and one result";
    region.takeBody(function.getBody());
    Operation *end = region.front().getTerminator();
    OpBuilder before(end);
    YieldOp::create(before, end->getLoc(), end->getOperand(0));
    end->erase();
    return success();
  }

  LogicalResult writeDecode() {
    Value q = buffer({dynamic, spec.heads, spec.latent}, spec.inputType);
    Value rotary =
        spec.rotary ? buffer({dynamic, spec.heads, spec.rotary}, spec.inputType) : nullptr;
    SmallVector<Value> caches, batches, masks;
    for (auto [format, pageSize] :
         {std::pair(spec.kvFormat, spec.pageSize), {spec.extraKvFormat, spec.extraPageSize}})
      if (pageSize > 0) {
        caches.push_back(
            argument(b.getType<CacheType>(format, pageSize, spec.latent, spec.rotary)));
        batches.push_back(argument(b.getType<BatchType>(spec.indexing, spec.maxQueries)));
      }
    Value scale = argument(b.getF32Type());
    Value qScale = isFp8(spec.inputType) || spec.staticScale ? buffer({}) : nullptr;
    Value softCap = spec.softCap ? argument(b.getF32Type()) : nullptr;
    Value sinks = spec.sinks ? buffer({spec.heads}) : nullptr;
    if (spec.window)
      masks.push_back(WindowMaskOp::create(b, loc, argument(b.getI32Type())));
    if (spec.treeMask)
      masks.push_back(
          TreeMaskOp::create(b, loc, argument(MemRefType::get({dynamic, dynamic}, b.getI8Type()))));
    if (!spec.maskMod.empty()) {
      auto custom = CustomMaskOp::create(b, loc);
      masks.push_back(custom);
      if (failed(adopt(custom.getRegion(), spec.maskMod, "mask_mod")))
        return failure();
    }
    Value shard = spec.contextParallel ? argument(b.getType<ShardType>()) : nullptr;
    Value result = out();
    Value lse = buffer({dynamic, spec.heads});
    auto decode =
        DecodeOp::create(b, loc, q, rotary, caches, batches, scale, qScale, softCap, sinks, masks,
                         shard, result, lse, !spec.causal, spec.precision == Precision::Fast,
                         spec.batchInvariant, spec.wideIndices);
    return spec.scoreMod.empty() ? success()
                                 : adopt(decode.getScores(), spec.scoreMod, "score_mod");
  }
};

} // namespace

bool isLaunch(Operation *op) {
  return isa<DecodeOp, AppendOp, MergePartsOp, AmaxOp, QuantizeTensorOp, StreamOp>(op);
}

KernelSpec specOf(Operation *launch) {
  KernelSpec spec;
  llvm::TypeSwitch<Operation *>(launch)
      .Case<DecodeOp, ProblemOp>([&](auto op) { describe(spec, op); })
      .Case([&](AppendOp op) {
        spec.op = KernelOp::Append;
        spec.wideIndices = op.getWideIndices();
        spec.inputType = elementOf(op.getLatent());
        describe(spec, op.getCache().getType());
      })
      .Case([&](MergePartsOp op) {
        spec.op = KernelOp::Merge;
        spec.heads = sizeOf(op.getOut(), 1);
        spec.latent = sizeOf(op.getOut(), 2);
        spec.inputType = elementOf(op.getParts());
        spec.outputType = elementOf(op.getOut());
      })
      .Case([&](AmaxOp op) {
        spec.op = KernelOp::Amax;
        spec.inputType = elementOf(op.getInput());
      })
      .Case([&](QuantizeTensorOp op) {
        spec.op = KernelOp::Quantize;
        spec.inputType = elementOf(op.getInput());
        spec.outputType = elementOf(op.getOutput());
        spec.staticScale = !op.getMaxima();
      })
      .Case([&](StreamOp) { spec.op = KernelOp::Stream; });
  return spec;
}

SmallVector<std::pair<Value, std::string>> inputsOf(Operation *launch) {
  SmallVector<std::pair<Value, std::string>> inputs;
  auto add = [&](ValueRange values, ArrayRef<StringRef> names) {
    for (auto [value, name] : llvm::zip(values, names))
      if (value)
        inputs.emplace_back(value, name);
  };
  llvm::TypeSwitch<Operation *>(launch)
      .Case([&](DecodeOp op) {
        add({op.getQ(), op.getQRotary(), op.getSmScale(), op.getQScale(), op.getSoftCap(),
             op.getSinks(), op.getShard(), op.getOut(), op.getLse()},
            {"q", "q_rotary", "sm_scale", "q_scale", "soft_cap", "sinks", "shard", "out", "lse"});
        add(op.getCaches(), {"kv", "extra_kv"});
        add(op.getBatches(), {"batch", "extra_batch"});
        for (Value mask : op.getMasks())
          add(mask.getDefiningOp()->getOperands(),
              {mask.getDefiningOp<WindowMaskOp>() ? "window" : "tree_mask"});
      })
      .Case([&](AppendOp op) { add(op->getOperands(), {"latent", "rotary", "slots", "kv"}); })
      .Case([&](MergePartsOp op) { add(op->getOperands(), {"parts", "part_lse", "out", "lse"}); })
      .Case([&](AmaxOp op) { add(op->getOperands(), {"input", "maxima"}); })
      .Default(
          [&](Operation *op) { add(op->getOperands(), {"input", "output", "scale", "maxima"}); });
  return inputs;
}

OwningOpRef<ModuleOp> buildKernel(MLIRContext *context, const KernelSpec &spec) {
  context->loadDialect<MLADialect, func::FuncDialect>();
  OpBuilder b(context);
  OwningOpRef<ModuleOp> module = ModuleOp::create(b.getUnknownLoc());
  b.setInsertionPointToStart(module->getBody());
  auto kernel = func::FuncOp::create(b, b.getUnknownLoc(), concat("mla_", nameOf(spec.op)),
                                     b.getFunctionType({}, {}));
  if (failed(KernelWriter(kernel, spec).write()) || failed(verify(*module)))
    return nullptr;
  return module;
}

} // namespace mla
