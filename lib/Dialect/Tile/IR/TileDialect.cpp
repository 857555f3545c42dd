// The tile dialect's types and attributes, and what they say about a kernel.

#include "mla/Dialect/Tile/Tile.h"
#include "mlir/IR/DialectImplementation.h"
#include "mlir/Transforms/RegionUtils.h"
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
constexpr StringLiteral launchNames[] = {"dynamic_shared_bytes",
                                         "items",
                                         "overlap",
                                         "per_unit",
                                         "reads_once",
                                         "registers",
                                         "rows",
                                         "rows_first",
                                         "scratch_bytes",
                                         "second",
                                         "shared_bytes",
                                         "threads",
                                         "workgroups"};

/// Layouts are long, so they print once, at the top.
struct Aliases : OpAsmDialectInterface {
  using OpAsmDialectInterface::OpAsmDialectInterface;
  AliasResult getAlias(Attribute attr, raw_ostream &os) const override {
    if (isa<LayoutAttr, TilingAttr, SwizzleAttr>(attr))
      os << attr.getAbstractAttribute().getName().split('.').second;
    else
      return AliasResult::NoAlias;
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

LogicalResult TileDialect::verifyOperationAttribute(Operation *op, NamedAttribute attribute) {
  StringRef name = attribute.getName();
  Attribute value = attribute.getValue();
  bool isKernel = isa<func::FuncOp, LLVM::LLVMFuncOp, ModuleOp>(op), isLoop = isa<scf::ForOp>(op);
  auto isNumber = llvm::IsaPred<IntegerAttr>;
  std::optional<bool> fits =
      llvm::StringSwitch<std::optional<bool>>(name)
          .Case(targetAttrName, isKernel && isa<TargetAttr>(value))
          .Case(wavesAttrName, isKernel && isNumber(value))
          .Case(launchAttrName, isKernel && isa<DictionaryAttr>(value))
          .Case(paramsAttrName, isKernel && isa<ArrayAttr>(value))
          .Case(roleAttrName,
                isa<MmaOp, AsyncMmaOp, VoteOp, LeaderOp, PrefetchOp, LocalStoreOp>(op) &&
                    isa<RoleAttr>(value))
          .Case(slotsAttrName, isLoop && isNumber(value))
          .Case(nonEmptyAttrName, isLoop && isa<UnitAttr>(value))
          .Case("tile.bursts", isLoop && isNumber(value))
          .Case("tile.expect", isa<scf::IfOp>(op) && isa<BoolAttr>(value))
          .Default(std::nullopt);
  if (!fits)
    return op->emitOpError("has the unknown attribute '") << name << "'";
  if (!*fits)
    return op->emitOpError("cannot have '") << name << "' = " << value;
  if (auto launch = dyn_cast<DictionaryAttr>(value))
    for (NamedAttribute each : launch)
      if (!llvm::is_contained(launchNames, each.getName()) || !isNumber(each.getValue()))
        return op->emitOpError("has '")
               << each.getName().getValue() << "' in its '" << name
               << "', which takes integers for " << llvm::join(ArrayRef(launchNames), ", ");
  return success();
}

LogicalResult TileDialect::verifyRegionArgAttribute(Operation *op, unsigned, unsigned index,
                                                    NamedAttribute attribute) {
  if (attribute.getName() == nameAttrName && isa<StringAttr>(attribute.getValue()))
    return success();
  return op->emitOpError("has '") << attribute.getName().getValue() << "' on argument " << index
                                  << ", which takes only a string as '" << nameAttrName << "'";
}

LogicalResult verifyAttributeNames(Operation *op) {
  for (NamedAttribute each : op->getDiscardableAttrs())
    if (!each.getNameDialect())
      return op->emitOpError("has the unknown attribute '") << each.getName().getValue() << "'";
  return success();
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

LogicalResult SwizzleAttr::verify(function_ref<InFlightDiagnostic()> emitError,
                                  ArrayRef<int32_t> order, ArrayRef<int32_t> masks) {
  if (order.size() != masks.size() || order.size() > size_t(log2Of(maxTileElements)))
    return emitError() << "expected a mask for each bit of the order";
  if (std::string why = Layout{order.vec(), {}, {}}.check({1, 1 << order.size()}); !why.empty())
    return emitError() << "has an order that does not fit: " << why;
  return success();
}

LogicalResult RoleAttr::verify(function_ref<InFlightDiagnostic()> emitError, StringRef, int waves,
                               int registers) {
  constexpr int mostWaves = 16;
  if (!isPowerOfTwo(waves) || waves > mostWaves || registers < 0)
    return emitError() << "expected waves that are a power of two up to " << mostWaves
                       << ", and registers that are not negative";
  return success();
}

LogicalResult SharedType::verify(function_ref<InFlightDiagnostic()> emitError,
                                 RankedTensorType tile, int slots, SwizzleAttr) {
  if (!isTile(tile) || tile.getEncoding() || bitsOf(tile) < 4)
    return emitError() << "expected a tile of 4 to 64-bit elements with no layout, but got "
                       << tile;
  if (slots < 1)
    return emitError() << "expected at least one slot";
  return success();
}

LogicalResult PipeType::verify(function_ref<InFlightDiagnostic()> emitError, ArrayRef<Type> tiles) {
  for (Type tile : tiles)
    if (!isTile(tile) ? failed(emitError() << "expected a tile, but got " << tile)
                      : failed(SharedType::verify(emitError, cast<RankedTensorType>(tile), 1, {})))
      return failure();
  return success();
}

SmallVector<Type> PipeType::getBuffers() const {
  return llvm::map_to_vector(
      getTiles(), [](Type tile) -> Type { return SharedType::get(cast<RankedTensorType>(tile)); });
}

Type slotTypeOf(Type buffer) {
  auto type = cast<SharedType>(buffer);
  return SharedType::get(type.getContext(), type.getTile(), 1, type.getLayout());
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
  case ElementType::E5M2:
    return Float8E5M2Type::get(context);
  case ElementType::E5M2Fnuz:
    return Float8E5M2FNUZType::get(context);
  case ElementType::FP4:
    return Float4E2M1FNType::get(context);
  case ElementType::E8M0:
    return Float8E8M0FNUType::get(context);
  case ElementType::F32:
    break;
  }
  return Float32Type::get(context);
}

std::optional<ElementType> elementTypeOf(Type type) {
  using enum ElementType;
  for (ElementType each : {BF16, F16, FP8, FP8Fnuz, F32, E5M2, E5M2Fnuz, FP4, E8M0})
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
  if (auto role = op->getParentOfType<RoleOp>())
    return targetOf(op).threads(role.getRole().getWaves());
  return targetOf(op).threads(kernelAttr<IntegerAttr>(op, wavesAttrName).getInt());
}

View View::of(Value buffer) {
  if (auto slot = buffer.getDefiningOp<SlotOp>()) {
    View view = of(slot.getBuffer());
    view.slot = view.slot ? view.slot : slot.getIndex();
    return view;
  }
  auto subview = buffer.getDefiningOp<SubviewOp>();
  if (!subview)
    return {buffer};
  View view = of(subview.getBuffer());
  view.origin += subview.getRow() * shapeOf(view.root).cols + subview.getColumn();
  return view;
}

SmallVector<Operation *> accessesOf(Value buffer) {
  SmallVector<Operation *> accesses;
  for (Operation *user : buffer.getUsers())
    if (isa<SlotOp, SubviewOp>(user))
      accesses.append(accessesOf(user->getResult(0)));
    else
      accesses.push_back(user);
  return accesses;
}

MmaWaitOp coveringWait(AsyncMmaOp product) {
  unsigned later = 0;
  for (Operation *op = product->getNextNode(); op; op = op->getNextNode()) {
    later += isa<AsyncMmaOp>(op);
    if (auto wait = dyn_cast<MmaWaitOp>(op); wait && wait.getPending() <= later)
      return wait;
  }
  return nullptr;
}

bool continuesSum(OpOperand &use) {
  auto next = dyn_cast<AsyncMmaOp>(use.getOwner());
  return next && &use == &next.getCMutable() && use.get().hasOneUse() &&
         next->getBlock() == use.get().getParentBlock();
}

void eraseUnusedOps(Operation *kernel) {
  IRRewriter rewriter(kernel);
  (void)runRegionDCE(rewriter, kernel->getRegions());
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
  // The widest copy that keeps every thread busy, or else the narrowest, since a wait that counts
  // instructions must know that every wave has some.
  for (int bytes : targetOf(op).copyBytes) {
    if (isStaged || bytes > alignment || bytes * 8 > shape.cols * bits)
      continue;
    plan.bytes = bytes;
    plan.instructions = shape.size() * bits / 8 / bytes / threads.count();
    if (plan.instructions > 0 || !targetOf(op).queuesLoads)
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
  Value root = View::of(op.getBuffer()).root;
  auto acquire = root.getDefiningOp<AcquireOp>();
  auto pipe = acquire ? acquire.getPipe().getDefiningOp<PipeOp>() : nullptr;
  CopyPlan plan =
      planCopy(op, cast<SharedType>(root.getType()), op.getAlignment(), pipe && pipe.getStaged());
  plan.instructions /= shapeOf(root).size() / shapeOf(op.getBuffer()).size();
  return plan;
}

} // namespace mla::tile
