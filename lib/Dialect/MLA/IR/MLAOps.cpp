// The mla dialect's verifiers.

#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/MLA.h"

using namespace mlir;

// A decode's KV sources are written as pairs of a cache and a batch.

template <typename Item, typename Parse>
static ParseResult parsePairs(OpAsmParser &parser, SmallVectorImpl<Item> &caches,
                              SmallVectorImpl<Item> &batches, Parse parse) {
  return parser.parseCommaSeparatedList([&] {
    return failure(parse(caches.emplace_back()) || parser.parseComma() ||
                   parse(batches.emplace_back()));
  });
}

static ParseResult parseSources(OpAsmParser &parser,
                                SmallVectorImpl<OpAsmParser::UnresolvedOperand> &caches,
                                SmallVectorImpl<OpAsmParser::UnresolvedOperand> &batches) {
  return parsePairs(parser, caches, batches, [&](auto &each) { return parser.parseOperand(each); });
}

static ParseResult parseSourceTypes(OpAsmParser &parser, SmallVectorImpl<Type> &caches,
                                    SmallVectorImpl<Type> &batches) {
  return parsePairs(parser, caches, batches, [&](Type &each) { return parser.parseType(each); });
}

template <typename Range>
static void printSources(OpAsmPrinter &printer, Operation *, Range caches, Range batches) {
  llvm::interleaveComma(llvm::zip(caches, batches), printer, [&](auto pair) {
    printer << std::get<0>(pair) << ", " << std::get<1>(pair);
  });
}

static void printSourceTypes(OpAsmPrinter &printer, Operation *op, TypeRange caches,
                             TypeRange batches) {
  printSources(printer, op, caches, batches);
}

#define GET_OP_CLASSES
#include "mla/Dialect/MLA/MLAOps.cpp.inc"

namespace mla {
namespace {

using tile::shapeOf;

constexpr int64_t dynamic = ShapedType::kDynamic;

LogicalResult expectShape(Operation *op, StringRef name, Value value, ArrayRef<int64_t> wanted) {
  auto type = cast<ShapedType>(value.getType());
  if (type.getShape() == wanted)
    return success();
  return op->emitOpError("expected ")
         << name << " to be " << type.clone(wanted) << ", but got " << type;
}

LogicalResult verifyFunction(Operation *op, Block &block, TypeRange arguments, Type result) {
  auto yield = block.empty() ? nullptr : dyn_cast<YieldOp>(block.back());
  if (!llvm::equal(block.getArgumentTypes(), arguments) || !yield ||
      yield.getValue().getType() != result)
    return op->emitOpError("expected a region of type ")
           << FunctionType::get(op->getContext(), arguments, result);
  for (Operation &each : block.without_terminator())
    if (!isa<arith::ConstantOp>(each) && !OpTrait::hasElementwiseMappableTraits(&each))
      return each.emitOpError("is not elementwise, so it cannot work on scores");
  return success();
}

LogicalResult verifyScores(Operation *op, Region &scores) {
  mlir::Builder b(op);
  SmallVector<Type> arguments{b.getF32Type()};
  arguments.append(scores.getNumArguments() > 1 ? 3 : 0, b.getI32Type());
  return scores.empty() ? success() : verifyFunction(op, scores.front(), arguments, b.getF32Type());
}

template <typename Op>
LogicalResult verifyDecode(Op op) {
  if (op.getCaches().size() != op.getBatches().size() || op.getCaches().empty() ||
      op.getCaches().size() > 2)
    return op.emitOpError("expected one or two KV sources");
  auto cache = cast<CacheType>(op.getCaches().front().getType()),
       extra = cast<CacheType>(op.getCaches().back().getType());
  int latent = cache.getLatent(), rotary = cache.getRotary();
  if (extra.getLatent() != latent || extra.getRotary() != rotary ||
      !llvm::all_equal(op.getBatches().getTypes()))
    return op.emitOpError("expected KV sources with the same widths and the same kind of batch");
  DenseSet<OperationName> kinds;
  for (Value mask : op.getMasks())
    if (!mask.getDefiningOp<MaskInterface>() ||
        !kinds.insert(mask.getDefiningOp()->getName()).second)
      return op.emitOpError("expected each mask to come from an op of another kind");
  if (!kinds.empty() &&
      cast<BatchType>(op.getBatches().front().getType()).getIndexing() == Indexing::Sparse)
    return op.emitOpError("is sparse, so its tokens have no positions to mask");
  int64_t heads = op.getQ().getType().getDimSize(1);
  if (heads == dynamic)
    return op.emitOpError("expected q to have a static number of heads");
  if (failed(expectShape(op, "q", op.getQ(),
                         {dynamic, heads, op.getQRotary() ? latent : latent + rotary})) ||
      (op.getQRotary() &&
       failed(expectShape(op, "its rotary part", op.getQRotary(), {dynamic, heads, rotary}))) ||
      failed(expectShape(op, "out", op.getOut(), {dynamic, heads, latent})) ||
      failed(expectShape(op, "lse", op.getLse(), {dynamic, heads})) ||
      (op.getSinks() && failed(expectShape(op, "sinks", op.getSinks(), {heads}))))
    return failure();
  if (op.getQRotary() && tile::elementOf(op.getQRotary()) != tile::elementOf(op.getQ()))
    return op.emitOpError("expected both parts of q to have one element type");
  if (tile::bitsOf(op.getQ()) == 8 && !op.getQScale())
    return op.emitOpError("expected a q_scale for an 8-bit q");
  return verifySpec([&] { return op.emitOpError(); }, specOf(op));
}

/// The cache of an op's source; null, after a diagnostic, if its problem has no such source.
template <typename Op>
CacheType cacheOf(Op op) {
  ValueRange caches = op.getProblem().template getDefiningOp<ProblemOp>().getCaches();
  if (op.getSource() < caches.size())
    return cast<CacheType>(caches[op.getSource()].getType());
  op.emitOpError("names source ") << op.getSource() << ", but its problem has " << caches.size();
  return {};
}

} // namespace

bool isProblem(Value value) { return value.getDefiningOp<ProblemOp>(); }

LogicalResult DecodeOp::verify() { return verifyDecode(*this); }
LogicalResult ProblemOp::verify() { return verifyDecode(*this); }
LogicalResult TokensOp::verify() { return success(cacheOf(*this) != nullptr); }
LogicalResult HasHolesOp::verify() { return success(cacheOf(*this) != nullptr); }
LogicalResult MaskHolesOp::verify() { return success(cacheOf(*this) != nullptr); }
LogicalResult AttendOp::verifyRegions() { return verifyScores(*this, getScores()); }

LogicalResult DecodeOp::verifyRegions() {
  if (failed(verifyScores(*this, getScores())))
    return failure();
  if (specOf(*this).indexing == Indexing::Sparse && getScores().getNumArguments() > 1 &&
      !(getScores().getArgument(2).use_empty() && getScores().getArgument(3).use_empty()))
    return emitOpError("is sparse, so its tokens have no positions for its scores to depend on");
  return success();
}

LogicalResult CustomMaskOp::verifyRegions() {
  mlir::Builder b(*this);
  return verifyFunction(*this, *getBody(), SmallVector<Type>(3, b.getI32Type()), b.getI1Type());
}

LogicalResult AppendOp::verify() {
  CacheType cache = getCache().getType();
  if (getLatent().getType().getElementType() != getRotary().getType().getElementType())
    return emitOpError("expected latent and rotary to have one element type");
  return success(
      succeeded(expectShape(*this, "latent", getLatent(), {dynamic, cache.getLatent()})) &&
      succeeded(expectShape(*this, "rotary", getRotary(), {dynamic, cache.getRotary()})));
}

LogicalResult MergePartsOp::verify() {
  int64_t heads = getOut().getType().getDimSize(1), latent = getOut().getType().getDimSize(2);
  if (heads == dynamic || latent == dynamic)
    return emitOpError("expected out to have a static number of heads and a static width");
  if (failed(expectShape(*this, "parts", getParts(), {dynamic, dynamic, heads, latent})) ||
      failed(expectShape(*this, "part_lse", getPartLse(), {dynamic, dynamic, heads})) ||
      failed(expectShape(*this, "lse", getLse(), {dynamic, heads})))
    return failure();
  return verifySpec([&] { return emitOpError(); }, specOf(*this));
}

LogicalResult MergeOp::verify() {
  if (!getTickets().empty() && getTickets().size() != 2)
    return emitOpError("expected two tickets or none, but got ") << getTickets().size();
  return success();
}

LogicalResult RowScaleOp::verify() {
  if (getParts().empty())
    return emitOpError("expected at least one part");
  for (Value part : getParts())
    if (failed(expectShape(*this, "the result", getResult(), {shapeOf(part).rows, 1})))
      return failure();
  return success();
}

LogicalResult QuantizeOp::verify() {
  Shape shape = shapeOf(getSource());
  if (getTerms().empty() || !llvm::all_equal(getTerms().getTypes()))
    return emitOpError("expected one or more terms of one type");
  if (getScale() && failed(expectShape(*this, "the scale", getScale(), {shape.rows, 1})))
    return failure();
  return expectShape(*this, "each term", getTerms().front(), {shape.rows, shape.cols});
}

LogicalResult LoadPageOp::verify() {
  int tokens = shapeOf(getType()).rows;
  CacheType cache = cacheOf(*this);
  if (!cache)
    return failure();
  CacheParts parts = partsOf(cache);
  const CachePart *part = parts.find(getPart());
  if (!part)
    return emitOpError("finds no part '") << getPart() << "' in " << cache;
  RankedTensorType wanted =
      tile::tileType({tokens, part->columns}, tile::typeOf(getContext(), part->type));
  if (getType() != wanted)
    return emitOpError("expected the result to be ") << wanted << ", but got " << getType();
  return success();
}

LogicalResult DequantizeOp::verify() {
  Shape shape = shapeOf(getSource());
  if (getScales() && !shapeOf(getScales()).divides(shape))
    return emitOpError("expected the shape of the scales to divide that of the source");
  if (tile::bitsOf(getType()) < 16)
    return emitOpError("expected a result of at least 16 bits");
  return expectShape(*this, "the result", getResult(), {shape.rows, shape.cols});
}

LogicalResult ScoresOp::verify() {
  if (!cacheOf(*this))
    return failure();
  if (getKeys().empty() || getQueries().size() != getKeys().size())
    return emitOpError("expected as many queries as keys, and at least one");
  Shape shape = shapeOf(getType());
  if (!getScale().getType().isF32() &&
      failed(expectShape(*this, "the scale", getScale(), {shape.rows, 1})))
    return failure();
  for (auto [query, key] : llvm::zip(getQueries(), getKeys())) {
    int depth = shapeOf(key).cols;
    if (failed(expectShape(*this, "a query", query, {shape.rows, depth})) ||
        failed(expectShape(*this, "a key", key, {shape.cols, depth})))
      return failure();
    bool isScaled = getBlockScales() && key == getKeys().front() && tile::bitsOf(key) == 4;
    if (tile::elementOf(query) != tile::elementOf(key) && !isScaled &&
        (tile::bitsOf(query) != 8 || tile::bitsOf(key) != 8))
      return emitOpError("expected each query to have its key's element type");
  }
  if (getBlockScales() && !shapeOf(getBlockScales()).divides(shapeOf(getKeys().front())))
    return emitOpError("expected the shape of the block scales to divide that of the first key");
  return success();
}

static LogicalResult verifyState(Operation *op, Value max, Value sum, Value acc) {
  int rows = shapeOf(acc).rows;
  return success(succeeded(expectShape(op, "max", max, {rows, 1})) &&
                 succeeded(expectShape(op, "sum", sum, {rows, shapeOf(sum).cols})));
}

LogicalResult SoftmaxStepOp::verify() {
  if (shapeOf(getScores()).rows != shapeOf(getAcc()).rows ||
      !shapeOf(getSum()).divides(shapeOf(getScores())))
    return emitOpError("expected the scores to have acc's rows, and a shape that sum's divides");
  return verifyState(*this, getMax(), getSum(), getAcc());
}

LogicalResult FinalizeOp::verify() { return verifyState(*this, getMax(), getSum(), getAcc()); }

LogicalResult AccumulateOp::verify() {
  Shape acc = shapeOf(getAcc());
  int tokens = shapeOf(getValues()).rows;
  return success(cacheOf(*this) &&
                 succeeded(expectShape(*this, "the weights", getWeights(), {acc.rows, tokens})) &&
                 succeeded(expectShape(*this, "the values", getValues(), {tokens, acc.cols})));
}

} // namespace mla
