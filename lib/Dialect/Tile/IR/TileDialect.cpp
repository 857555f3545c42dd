// The tile dialect's types and attributes, and what they say about a kernel.

#include "mla/Dialect/Tile/Tile.h"
#include "mlir/IR/DialectImplementation.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

#include "mla/Dialect/Tile/TileDialect.cpp.inc"
#include "mla/Dialect/Tile/TileEnums.cpp.inc"
#define GET_ATTRDEF_CLASSES
#include "mla/Dialect/Tile/TileAttrs.cpp.inc"
#define GET_TYPEDEF_CLASSES
#include "mla/Dialect/Tile/TileTypes.cpp.inc"

namespace mla::tile {
namespace {

constexpr int64_t maxTileElements = 1 << 20;
constexpr int maxThreads = 1024;

/// Layouts are long, so they print once, at the top.
struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;
  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    if (!isa<LayoutAttr, TilingAttr>(attr))
      return AliasResult::NoAlias;
    os << (isa<LayoutAttr>(attr) ? "layout" : "tiling");
    return AliasResult::FinalAlias;
  }
};

template <typename Attr>
Attr kernelAttr(Operation *op, StringRef name) {
  for (; op; op = op->getParentOp())
    if (auto attr = op->getAttrOfType<Attr>(name))
      return attr;
  return {};
}

} // namespace

void TileDialect::initialize() {
  addAttributes<
#define GET_ATTRDEF_LIST
#include "mla/Dialect/Tile/TileAttrs.cpp.inc"
      >();
  addTypes<
#define GET_TYPEDEF_LIST
#include "mla/Dialect/Tile/TileTypes.cpp.inc"
      >();
  addOperations<
#define GET_OP_LIST
#include "mla/Dialect/Tile/TileOps.cpp.inc"
      >();
  addInterfaces<Aliases>();
}

FailureOr<SmallVector<int32_t>> parseBases(AsmParser &parser) {
  SmallVector<int32_t> bases;
  if (parser.parseCommaSeparatedList(AsmParser::Delimiter::Square,
                                     [&] { return parser.parseInteger(bases.emplace_back()); }))
    return failure();
  return bases;
}

void printBases(AsmPrinter &printer, ArrayRef<int32_t> bases) {
  printer << '[';
  llvm::interleaveComma(bases, printer);
  printer << ']';
}

LogicalResult TargetAttr::verify(function_ref<InFlightDiagnostic()> emitError, StringRef chip) {
  if (findTarget(chip))
    return success();
  InFlightDiagnostic error = emitError() << "unknown target '" << chip << "'; expected one of";
  for (const TargetInfo &target : allTargets())
    error << " " << target.name;
  return error;
}

LogicalResult SharedType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 RankedTensorType tile) {
  if (!isTile(tile) || tile.getEncoding() || bitsOf(tile) < 4)
    return emitError() << "expected a tile of 4 to 64-bit elements with no layout, but got "
                       << tile;
  return success();
}

bool isTile(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor || tensor.getRank() != 2 || !tensor.getElementType().isIntOrFloat())
    return false;
  if (int bits = bitsOf(type); !isPowerOfTwo(bits) || bits == 2 || bits > 64)
    return false;
  for (int64_t size : tensor.getShape())
    if (!isPowerOfTwo(size) || size > maxTileElements)
      return false;
  if (tensor.getNumElements() > maxTileElements)
    return false;
  auto layout = dyn_cast_or_null<LayoutAttr>(tensor.getEncoding());
  return layout ? layout.value().check(shapeOf(type)).empty() : !tensor.getEncoding();
}

bool isGlobalPointer(Type type) {
  auto pointer = dyn_cast<LLVM::LLVMPointerType>(type);
  return pointer && pointer.getAddressSpace() == 1;
}

Shape shapeOf(Type type) {
  if (auto shared = dyn_cast<SharedType>(type))
    type = shared.getTile();
  auto tensor = dyn_cast<RankedTensorType>(type);
  if (!tensor)
    return {};
  return {static_cast<int>(tensor.getDimSize(0)), static_cast<int>(tensor.getDimSize(1))};
}

Type elementOf(Type type) {
  auto shared = dyn_cast<SharedType>(type);
  return getElementTypeOrSelf(shared ? shared.getTile() : type);
}

RankedTensorType tileType(Shape shape, Type element) {
  return RankedTensorType::get({shape.rows, shape.cols}, element);
}

RankedTensorType withLayout(Type type, const Layout &layout) {
  return tileType(shapeOf(type), elementOf(type))
      .cloneWithEncoding(LayoutAttr::get(type.getContext(), layout));
}

bool hasLayout(Type type) {
  auto tensor = dyn_cast<RankedTensorType>(type);
  return tensor && isa_and_present<LayoutAttr>(tensor.getEncoding());
}

Layout layoutOf(Value value) {
  return cast<LayoutAttr>(cast<RankedTensorType>(value.getType()).getEncoding()).value();
}

FloatType typeOf(MLIRContext *context, ElementType type) {
  switch (type) {
  case ElementType::BF16:
    return BFloat16Type::get(context);
  case ElementType::F16:
    return Float16Type::get(context);
  case ElementType::FP8:
    return Float8E4M3FNType::get(context);
  case ElementType::FP8Fnuz:
    return Float8E4M3FNUZType::get(context);
  case ElementType::F32:
    break;
  }
  return Float32Type::get(context);
}

std::optional<ElementType> elementTypeOf(Type type) {
  using enum ElementType;
  for (ElementType each : {BF16, F16, FP8, FP8Fnuz, F32})
    if (typeOf(type.getContext(), each) == elementOf(type))
      return each;
  return std::nullopt;
}

const TargetInfo *findTargetOf(Operation *op) {
  auto target = kernelAttr<TargetAttr>(op, targetAttrName);
  return target ? findTarget(target.getChip()) : nullptr;
}

LogicalResult requireTarget(func::FuncOp kernel) {
  const TargetInfo *target = findTargetOf(kernel);
  if (!target)
    return kernel.emitOpError("needs a '") << targetAttrName << "'; mla-select-schedule sets it";
  auto waves = kernelAttr<IntegerAttr>(kernel, wavesAttrName);
  int most = maxThreads / target->waveSize;
  if (!waves || !isPowerOfTwo(waves.getInt()) || waves.getInt() > most)
    return kernel.emitOpError("needs '") << wavesAttrName << "', a power of two up to " << most;
  if (!kernel.getBody().hasOneBlock() || kernel.getNumResults() != 0)
    return kernel.emitOpError("must have one block and no results to be a kernel");
  return success();
}

Threads threadsOf(Operation *op) {
  return targetOf(op).threads(kernelAttr<IntegerAttr>(op, wavesAttrName).getInt());
}

void setLaunchValue(Operation *kernel, StringRef name, int64_t value) {
  NamedAttrList values(kernel->getAttrOfType<DictionaryAttr>(launchAttrName));
  values.set(name, mlir::Builder(kernel).getI64IntegerAttr(value));
  kernel->setAttr(launchAttrName, values.getDictionary(kernel->getContext()));
}

int64_t launchValue(Operation *kernel, StringRef name, int64_t fallback) {
  auto values = kernel->getAttrOfType<DictionaryAttr>(launchAttrName);
  auto value = values ? values.getAs<IntegerAttr>(name) : nullptr;
  return value ? value.getInt() : fallback;
}

static CopyPlan planCopy(Operation *op, SharedType buffer, int alignment, bool isStaged) {
  Shape shape = shapeOf(buffer);
  Threads threads = threadsOf(op);
  int bits = bitsOf(buffer);
  CopyPlan plan;
  // The widest copy that keeps every thread busy, or else the narrowest.
  for (int bytes : targetOf(op).copyBytes) {
    if (isStaged || bytes > alignment || bytes * 8 > shape.cols * bits)
      continue;
    plan.bytes = bytes;
    plan.instructions = shape.size() * bits / 8 / bytes / threads.count();
    if (plan.instructions > 0)
      break;
  }
  int vector = plan.bytes ? plan.bytes * 8 / bits
                          : std::clamp(shape.size() / threads.count(), 1,
                                       std::min(shape.cols, vectorBits / bits));
  plan.layout = Layout::deal(SharedLayout::panels(shape, bits).order, vector, threads);
  return plan;
}

CopyPlan CopyPlan::of(FetchOp op) {
  return planCopy(op, op.getType(), op.getAlignment(), op.getStaged());
}

CopyPlan CopyPlan::of(AsyncCopyOp op) {
  return planCopy(op, op.getBuffer().getType(), op.getAlignment(), /*isStaged=*/false);
}

} // namespace mla::tile
