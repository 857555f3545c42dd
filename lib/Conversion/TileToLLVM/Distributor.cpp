#include "Distributor.h"
#include "llvm/ADT/TypeSwitch.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

constexpr unsigned sharedAddressSpace = 3;
constexpr unsigned sharedAlignment = 1024;

int registersOf(Type type) {
  auto layout = cast<LayoutAttr>(cast<RankedTensorType>(type).getEncoding());
  return 1 << layout.getReg().size();
}

LogicalResult checkReady(func::FuncOp kernel) {
  for (BlockArgument argument : kernel.getArguments()) {
    Type type = argument.getType();
    if (!kernel.getArgAttrOfType<StringAttr>(argument.getArgNumber(), nameAttrName) ||
        !(isGlobalPointer(type) || type.isInteger(32) || type.isInteger(64) || type.isF32()))
      return kernel.emitOpError("expected argument ")
             << argument.getArgNumber() << " to be a global pointer, i32, i64 or f32 with a '"
             << nameAttrName << "'";
  }
  const TargetInfo &target = targetOf(kernel);
  if (launchValue(kernel, "overlap") && !holds<AwaitPreviousOp>(kernel))
    return kernel.emitOpError("overlaps the previous kernel; run tile-insert-barriers first");
  WalkResult walk = kernel.walk([&](Operation *op) -> WalkResult {
    if (op->getName().getDialectNamespace() == "mla" ||
        isa<FetchOp, TmaFetchOp, HandoffOp, PipeOp, PinOp>(op))
      return op->emitOpError("must be lowered before tiles are distributed");
    if (!target.hasMbarriers && isa<MbarriersOp, VoteOp, MmaWaitOp>(op))
      return op->emitOpError("has no lowering for ") << target.name;
    if (auto copy = dyn_cast<TmaCopyOp>(op); copy && !copy.getBarriers())
      return op->emitOpError("signals no mbarrier; run tile-lower-pipes first");
    if (auto barriers = dyn_cast<MbarriersOp>(op); barriers && !barriers.getAddress())
      return op->emitOpError("has no address; run tile-allocate-shared first");
    if (auto alloc = dyn_cast<AllocOp>(op); alloc && !alloc.getAddress())
      return op->emitOpError("has no address; run tile-allocate-shared first");
    if (auto mma = dyn_cast<MmaOp>(op); mma && mma.getTiling() && mma.getInstruction().isForGroups)
      return op->emitOpError("names a warpgroup's instruction; run tile-share-operands first");
    if (auto mma = dyn_cast<AsyncMmaOp>(op); mma && !mma.getTiling())
      return op->emitOpError("needs a tiling; run tile-share-operands first");
    if (auto copy = dyn_cast<AsyncCopyOp>(op); copy && CopyPlan::of(copy).bytes == 0)
      return op->emitOpError("has rows that no copy instruction of the target fits");
    if (llvm::any_of(op->getResultTypes(), llvm::IsaPred<IndexType>))
      return op->emitOpError("gives an index; a kernel counts in i32 or i64");
    if (auto convert = dyn_cast<ConvertLayoutOp>(op);
        convert && !layoutOf(convert).sameThreads(layoutOf(convert.getSource())))
      return op->emitOpError("moves elements between threads; run tile-exchange-layouts first");
    for (Type type : op->getResultTypes())
      if (isa<TensorType>(type) ? !hasLayout(type)
                                : isa<SharedType>(type) && !isa<AllocOp, SlotOp, SubviewOp>(op))
        return op->emitOpError("has a result that cannot be distributed: ") << type;
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

/// What the runtime needs to encode the map.
DictionaryAttr describe(TensorMapOp op) {
  mlir::Builder b(op);
  NamedAttrList fields(op->getAttrs());
  for (auto [name, operand] : llvm::zip(
           ArrayRef<StringRef>{"base", "pages", "page_stride", "row_stride"}, op.getOperands()))
    fields.set(name, op->getParentOfType<func::FuncOp>().getArgAttr(
                         cast<BlockArgument>(operand).getArgNumber(), nameAttrName));
  Value buffer = cast<TmaCopyOp>(*op->user_begin()).getBuffer();
  int bits = bitsOf(buffer);
  fields.set("box_bytes",
             b.getI32IntegerAttr(SharedLayout::panelColumns(shapeOf(buffer), bits) * bits / 8));
  return fields.getDictionary(op.getContext());
}

} // namespace

/// It takes one shift for each distance that bits move.
Expr evaluate(Expr index, const Bases &bases) {
  std::map<int, int> bitsByShift;
  for (auto [from, basis] : llvm::enumerate(bases))
    for (int to = 0; basis >> to; ++to)
      if (basis >> to & 1)
        bitsByShift[to - static_cast<int>(from)] |= 1 << from;
  Expr result = index.like(0);
  for (auto [shift, bits] : bitsByShift)
    result = result ^ (shift >= 0 ? (index & bits) << shift : (index & bits) >> -shift);
  return result;
}

std::pair<Expr, int> ThreadOffset::split(int constant) {
  auto [variant, isNew] = variants.try_emplace(constant & mask);
  if (isNew)
    variant->second = value ^ (constant & mask);
  return {variant->second, constant & ~mask};
}

Distributor::Distributor(func::FuncOp kernel, BackendFactory factory)
    : kernel(kernel), target(targetOf(kernel)), b(kernel), backend(factory(b, target)),
      units(backend->asyncUnits()) {}

LogicalResult Distributor::run() {
  if (failed(checkReady(kernel)))
    return failure();
  setLaunchValue(kernel, "threads", launchThreads(kernel));
  int sharedBytes = launchValue(kernel, "shared_bytes");
  LLVM::GlobalOp shared;
  if (sharedBytes > 0) {
    bool isDynamic = backend->hasDynamicShared();
    shared = b.make<LLVM::GlobalOp>(
        LLVM::LLVMArrayType::get(b.getI8Type(), isDynamic ? 0 : sharedBytes), /*isConstant=*/false,
        isDynamic ? LLVM::Linkage::External : LLVM::Linkage::Internal,
        (kernel.getName() + "_shared").str(), Attribute(), sharedAlignment, sharedAddressSpace);
    setLaunchValue(kernel, "dynamic_shared_bytes", isDynamic ? sharedBytes : 0);
  }
  backend->beginKernel(declare(), launchThreads(kernel));
  if (shared)
    sharedBase = b.value<LLVM::AddressOfOp>(shared);
  setThread(backend->threadId());
  if (holds<AsyncMmaOp>(kernel)) {
    units->checkBase(sharedBase);
    warpgroup = units->sameInAllLanes(wave / target.groupWaves);
  }
  if (failed(visit(kernel.front())))
    return failure();
  b.make<LLVM::ReturnOp>(ValueRange{});
  kernel.erase();
  return success();
}

/// Tensor maps are arguments too, and follow the others.
LLVM::LLVMFuncOp Distributor::declare() {
  SmallVector<Value> params(kernel.getArguments());
  SmallVector<Type> types(kernel.getArgumentTypes());
  SmallVector<Attribute> names;
  for (unsigned i = 0; i < kernel.getNumArguments(); ++i)
    names.push_back(kernel.getArgAttr(i, nameAttrName));
  kernel.walk([&](TensorMapOp map) {
    if (map->use_empty())
      return;
    params.push_back(map);
    types.push_back(b.getType<LLVM::LLVMPointerType>());
    names.push_back(describe(map));
  });
  auto function = b.make<LLVM::LLVMFuncOp>(
      kernel.getName(), LLVM::LLVMFunctionType::get(b.getType<LLVM::LLVMVoidType>(), types));
  function->setDiscardableAttrs(kernel->getDiscardableAttrDictionary());
  function->setAttr(paramsAttrName, b.getArrayAttr(names));
  b.setInsertionPointToStart(function.addEntryBlock(b));
  for (auto [param, argument] : llvm::zip(params, function.getArguments()))
    define(param, b(argument));
  for (unsigned i = 0; i < kernel.getNumArguments(); ++i)
    if (StringRef name = LLVM::LLVMDialect::getInRegAttrName(); kernel.getArgAttr(i, name))
      function.setArgAttr(i, name, b.getUnitAttr());
  for (unsigned i = kernel.getNumArguments(); i < params.size(); ++i)
    units->takeTensorMap(function, i);
  return function;
}

void Distributor::setThread(Expr threadId) {
  thread = threadId;
  lane = thread & (target.waveSize - 1);
  wave = backend->uniform(thread) >> log2Of(target.waveSize);
}

LogicalResult Distributor::visit(Block &block) {
  llvm::SaveAndRestore ownThread(thread), ownLane(lane), ownWave(wave);
  // A role has no registers to carry the addresses of other code through a loop. Nor, on a chip
  // without such roles, has a loop of products within another.
  Operation *parent = block.getParentOp();
  bool forgets = !block.getOps<scf::ForOp>().empty() &&
                 (units ? block.getTerminator()->getParentOfType<RoleOp>() != nullptr
                        : isa<scf::ForOp>(parent) && holds<MmaOp>(parent));
  auto forget = [&] {
    setThread(units ? units->freshThreadId() - firstThread
                    : (thread + backend->laneZero()) & (threadsOf(&block.front()).count() - 1));
  };
  if (forgets)
    forget();
  for (Operation &op : block.without_terminator()) {
    b.setLoc(op.getLoc());
    if (failed(visit(&op)))
      return failure();
    if (!forgets || !isa<scf::ForOp>(op))
      continue;
    forget();
    for (IotaOp iota : block.getOps<IotaOp>())
      if (iota->isBeforeInBlock(&op) && values.erase(iota))
        visitIota(iota);
  }
  return success();
}

LogicalResult Distributor::visit(Operation *op) {
  auto does = [](auto action) {
    return [action](typename llvm::function_traits<decltype(action)>::template arg_t<0> each) {
      action(each);
      return success();
    };
  };
  return llvm::TypeSwitch<Operation *, LogicalResult>(op)
      .Case<scf::ForOp, scf::IfOp, scf::WhileOp>([&](Operation *) { return visitRegions(op); })
      .Case([&](LeaderOp each) { return visitLeader(each); })
      .Case([&](arith::ConstantOp each) { return visitConstant(each); })
      .Case([&](LoadOp each) { return visitLoad(each); })
      .Case([&](StoreOp each) { return visitStore(each); })
      .Case([&](WarpSpecializeOp each) { return visitRoles(each); })
      .Case([&](AsyncMmaOp each) { return visitAsyncMma(each); })
      .Case([&](BarrierOp each) { return visitBarrier(each); })
      .Case([&](FenceOp each) { return visitFence(each); })
      .Case<AllocOp, SlotOp, SubviewOp, TensorMapOp>([](Operation *) { return success(); })
      .Case(does([&](WorkgroupIdOp each) {
        define(each,
               backend->workgroupId(each.getAxis() != (launchValue(kernel, "rows_first") != 0)));
      }))
      .Case(does([&](DieIdOp each) { define(each, backend->dieId()); }))
      .Case(does([&](LLVM::PoisonOp each) {
        define(each, b(b.make<LLVM::PoisonOp>(flatten(TypeRange(each.getType())).front())));
      }))
      .Case(does([&](SliceOp each) { visitSlice(each); }))
      .Case(does([&](InsertOp each) { visitInsert(each); }))
      .Case(does([&](SplatOp each) {
        Element element = values[each.getSource()].front();
        values[each].assign(registersOf(each.getType()), element);
      }))
      .Case(does([&](ExtractOp each) { visitExtract(each); }))
      .Case(does([&](ReshapeOp each) { values.insert({each, values[each.getSource()]}); }))
      .Case(does([&](LookaheadOp each) { define(each, scalar(each.getCondition())); }))
      .Case(does([&](PermuteOp each) { values.insert({each, values[each.getSource()]}); }))
      .Case(does([&](BroadcastOp each) { visitMove(each.getSource(), each); }))
      .Case(does([&](ConvertLayoutOp each) { visitMove(each.getSource(), each); }))
      .Case(does([&](IotaOp each) { visitIota(each); }))
      .Case(does([&](ReduceOp each) { visitReduce(each); }))
      .Case(does([&](ScanOp each) { visitScan(each); }))
      .Case(does([&](AnyAboveOp each) { visitAnyAbove(each); }))
      .Case(does([&](MmaOp each) { visitMma(each); }))
      .Case(does([&](MmaWaitOp each) { visitMmaWait(each); }))
      .Case(does([&](AwaitPreviousOp) { backend->awaitPrevious(); }))
      .Case(does([&](AdmitNextOp) { backend->admitNext(); }))
      .Case(does([&](PrefetchOp each) { visitPrefetch(each); }))
      .Case(does([&](ReadOp each) { visitRead(each); }))
      .Case(does([&](AsyncCopyOp each) { visitCopy(each); }))
      .Case(does([&](TmaCopyOp each) { visitTmaCopy(each); }))
      .Case(does([&](CommitCopiesOp) { backend->commit(); }))
      .Case(does([&](AwaitCopiesOp each) {
        backend->wait(each.getGroups(), scalar(each.getFilled()), each.getCopies());
      }))
      .Case(does([&](MbarriersOp each) { visitMbarriers(each); }))
      .Case(does([&](MbarrierArriveOp each) { visitArrive(each); }))
      .Case(does([&](MbarrierWaitOp each) { visitMbarrierWait(each); }))
      .Case(
          does([&](VoteOp each) { define(each, namedBarrier(each, scalar(each.getCondition()))); }))
      .Case(does([&](LocalLoadOp each) { visitLocalLoad(each); }))
      .Case(does([&](LocalStoreOp each) { visitLocalStore(each); }))
      .Case(does([&](AtomicOp each) { visitAtomic(each); }))
      .Case(does([&](PauseOp) { backend->pause(); }))
      .Default([&](Operation *) { return visitElementwise(op); });
}

/// scf's ops keep their form, with each tile replaced by its registers.
LogicalResult Distributor::visitRegions(Operation *op) {
  if (auto loop = dyn_cast<scf::ForOp>(op); loop && op->hasAttr(nonEmptyAttrName) && !units)
    b.make<LLVM::AssumeOp>(scalar(loop.getLowerBound()) < scalar(loop.getUpperBound()));
  OperationState state(op->getLoc(), op->getName(), flatten(ValueRange(op->getOperands())),
                       flatten(TypeRange(op->getResultTypes())), op->getAttrs());
  if (auto usual = dyn_cast_or_null<BoolAttr>(state.attributes.erase("tile.expect")))
    state.operands[0] =
        b.make<LLVM::ExpectOp>(state.operands[0], b.constant(b.getI1Type(), usual.getValue()));
  for (Region &region : op->getRegions()) {
    Region *copy = state.addRegion();
    if (region.empty())
      continue;
    OpBuilder::InsertionGuard guard(b);
    SmallVector<Type> types = flatten(TypeRange(region.getArgumentTypes()));
    Block *block =
        b.createBlock(copy, {}, types, SmallVector<Location>(types.size(), op->getLoc()));
    unflatten(region.getArguments(), block->getArguments());
    if (failed(visit(region.front())))
      return failure();
    Operation *terminator = region.front().getTerminator();
    static_cast<OpBuilder &>(b).create(terminator->getLoc(), terminator->getName().getIdentifier(),
                                       flatten(ValueRange(terminator->getOperands())));
  }
  unflatten(op->getResults(), static_cast<OpBuilder &>(b).create(state)->getResults());
  return success();
}

LogicalResult Distributor::visitLeader(LeaderOp op) {
  LogicalResult result = success();
  auto lead = [&] {
    result = visit(*op.getBody());
    return failed(result)
               ? Exprs{}
               : b.all(flatten(ValueRange(op.getBody()->getTerminator()->getOperands())));
  };
  auto follow = [&] {
    return llvm::map_to_vector(flatten(TypeRange(op.getResultTypes())),
                               [&](Type type) { return b.constant(type, 0); });
  };
  Exprs results = b.branch(equal(thread, 0), lead, follow);
  if (succeeded(result))
    unflatten(op.getResults(), valuesOf(results));
  return result;
}

LogicalResult Distributor::visitFence(FenceOp op) {
  if (op.getKind() == FenceKind::Operands) {
    if (!units)
      return op.emitOpError("has no lowering for ") << target.name;
    units->fenceOperands();
    return success();
  }
  // On a chip of several dies, `die` asks for no more than the wait that follows.
  using enum LLVM::AtomicOrdering;
  b.make<LLVM::FenceOp>(op.getKind() == FenceKind::Die       ? acq_rel
                        : op.getKind() == FenceKind::Release ? release
                                                             : acquire,
                        op.getKind() == FenceKind::Die && target.dies > 1 ? "singlethread"
                                                                          : backend->deviceScope());
  backend->completeFence();
  return success();
}

void Distributor::visitAtomic(AtomicOp op) {
  constexpr auto relaxed = LLVM::AtomicOrdering::monotonic;
  constexpr unsigned alignment = 8;
  Expr address = scalar(op.getAddress());
  StringRef scope = backend->deviceScope();
  if (op.getKind() == AtomicKind::Load)
    return define(op, b.value<LLVM::LoadOp>(op.getType(), address, alignment, false, false, false,
                                            false, relaxed, scope));
  Expr value = scalar(op.getValue());
  auto kind = op.getKind() == AtomicKind::Add ? LLVM::AtomicBinOp::add : LLVM::AtomicBinOp::xchg;
  define(op, b.value<LLVM::AtomicRMWOp>(kind, address, value, relaxed, scope));
}

Exprs Distributor::wordsOf(ArrayRef<Element> elements, int bits) {
  Exprs words;
  for (size_t at = 0, each = 32 / bits; at < elements.size(); at += each)
    words.push_back(backend->pack(elements.drop_front(at).take_front(each), bits));
  return words;
}

SmallVector<Value> Distributor::flatten(ValueRange originals) {
  SmallVector<Value> registers;
  for (Value original : originals)
    if (isPacked(elementOf(original)))
      llvm::append_range(registers, wordsOf(values[original], bitsOf(original)));
    else
      for (Element element : values[original])
        registers.push_back(element.value);
  return registers;
}

SmallVector<Type> Distributor::flatten(TypeRange originals) {
  SmallVector<Type> types;
  for (Type type : originals) {
    int count = isTile(type) ? registersOf(type) : 1;
    if (isPacked(elementOf(type)))
      types.append(ceilDiv(count * bitsOf(type), 32), b.getI32Type());
    else
      types.append(count, elementOf(type));
  }
  return types;
}

void Distributor::unflatten(ValueRange originals, ValueRange registers) {
  for (Value original : originals) {
    int count = isTile(original.getType()) ? registersOf(original.getType()) : 1;
    int each = isPacked(elementOf(original)) ? 32 / bitsOf(original) : 1;
    Elements &elements = values[original];
    for (int i = 0; i < count; ++i)
      elements.push_back({registers[i / each], i % each});
    registers = registers.drop_front(ceilDiv(count, each));
  }
}

ThreadOffset Distributor::threadOffset(const Bases &lanes, const Bases &waves,
                                       function_ref<int(int)> linear) {
  int mask = 0;
  auto map = [&](Bases bases) {
    for (int &basis : bases)
      mask |= basis = linear(basis);
    return bases;
  };
  Expr ofLane = evaluate(lane, map(lanes));
  Expr value = ofLane ^ evaluate(wave, map(waves));
  return {value, mask};
}

Expr Distributor::isFirstHolder(const Layout &layout) {
  int copies = 0;
  for (auto [bit, basis] : llvm::enumerate(join(layout.lane, layout.wave)))
    copies |= basis == 0 ? 1 << bit : 0;
  if (copies == 0)
    return {};
  // A test of the wave alone can stay in a chip's scalar unit.
  return copies % target.waveSize ? equal(thread & copies, 0)
                                  : equal(wave & copies / target.waveSize, 0);
}

Element Distributor::elementAt(Value coarse, Shape fine, int offset) {
  return values[coarse][layoutOf(coarse).registerOf(fine.coarsen(offset, shapeOf(coarse)))];
}

LogicalResult distributeKernels(ModuleOp module, Vendor vendor, BackendFactory factory) {
  for (func::FuncOp kernel : llvm::to_vector(module.getOps<func::FuncOp>())) {
    if (failed(requireTarget(kernel)))
      return failure();
    if (targetOf(kernel).vendor == vendor && failed(Distributor(kernel, factory).run()))
      return failure();
  }
  return success();
}

} // namespace mla
