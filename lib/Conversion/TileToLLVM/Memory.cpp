// Loads, stores and copies. Vector widths and addresses all follow from the layouts.
//
// A load that is masked off reads a block of zeros in place of its address. That takes no branch,
// and keeps the number of loads in flight known.

#include "Distributor.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

constexpr int zeroBytes = 2048;
constexpr llvm::StringLiteral zerosName = "mla_zeros";

/// Whether a read is only handed on, to a later iteration.
bool isForLater(Operation *read) {
  return llvm::all_of(read->getUsers(), llvm::IsaPred<scf::YieldOp>);
}

Type runType(mlir::Builder &b, int count, Type element) {
  if (isPacked(element)) {
    int bits = count * bitsOf(element);
    element = b.getIntegerType(std::min(bits, 32));
    count = ceilDiv(bits, 32);
  }
  return count == 1 ? element : VectorType::get(count, element);
}

} // namespace

/// The addresses of one thread's runs of a tile in global memory.
class Distributor::GlobalAddresses {
public:
  struct Place {
    Expr pointer;
    int immediate;
    Expr isPresent; ///< Null if it always is.
    Expr offset;    ///< Of `pointer` from the base; null if there is none.
  };

  /// `swizzle` gives the element that belongs at each place of `layout`.
  template <typename Op>
  GlobalAddresses(Distributor &d, Op op, Type tile, const Layout &layout,
                  function_ref<int(int)> swizzle = std::identity())
      : d(d), base(op.getBase()), offsets(op.getOffsets()), mask(op.getMask()), rows(op.getRows()),
        shape(shapeOf(tile)), bits(bitsOf(tile)), width(op.getWidth().value_or(shape.cols)),
        run(shape.cols / shapeOf(offsets).cols), alignment(op.getAlignment()), layout(layout),
        column(d.threadOffset(layout.lane, layout.wave,
                              [&](int basis) { return swizzle(basis) % shape.cols; })),
        row(d.threadOffset(layout.lane, layout.wave, [&](int basis) {
               return basis / shape.cols;
             }).value) {}

  /// How many elements one instruction moves.
  int vector(bool ignoresAlignment = false) const {
    int limit =
        std::min({std::min(ignoresAlignment ? vectorBytes : alignment, vectorBytes) * 8 / bits, run,
                  width & -width});
    return layout.run(powers(1, shape.cols),
                      mask ? std::min(limit, shape.cols / shapeOf(mask).cols) : limit);
  }

  /// `offset` is that of the first thread's run.
  Place at(int offset) {
    auto [own, added] = column.split(offset % shape.cols);
    Value start = d.elementAt(offsets, shape, offset).value;
    auto &[pointer, fromBase] = starts[{start, own}];
    if (!pointer) {
      Expr inRun = own & (run - 1);
      inRun = bits < 8 ? inRun >> 1 : inRun * (bits / 8);
      fromBase = d.b(start) + inRun.to(start.getType());
      pointer = advance(d.scalar(base), fromBase);
    }

    Value masked = mask ? d.elementAt(mask, shape, offset).value : nullptr;
    bool mayOverrun = (added | column.mask) >= width;
    auto [entry, isNew] = conditions.try_emplace(
        {masked, rows ? offset / shape.cols : 0, mayOverrun ? offset % shape.cols : -1});
    if (Expr &condition = entry->second; isNew) {
      condition = d.b(masked);
      if (rows)
        condition = both(condition, (row | offset / shape.cols) < d.scalar(rows));
      if (mayOverrun)
        condition = both(condition, own < width - added);
    }
    return {pointer, added % run * bits / 8, entry->second, fromBase};
  }

  /// The same, with absent runs sent to the zeros.
  Place forReading(int offset) {
    Place place = at(offset);
    if (!place.isPresent)
      return place;
    if (place.immediate + vectorBytes > zeroBytes)
      place.pointer = advance(place.pointer, std::exchange(place.immediate, 0));
    Expr &chosen = pointers[{place.pointer, place.isPresent}];
    if (!chosen)
      chosen = select(place.isPresent, place.pointer, d.zeros());
    return {chosen, place.immediate, {}, {}};
  }

private:
  Distributor &d;
  Value base, offsets, mask, rows;
  Shape shape;
  int bits, width, run, alignment;
  Layout layout;
  ThreadOffset column;
  Expr row;
  DenseMap<std::pair<Value, Value>, std::pair<Expr, Expr>> starts;
  DenseMap<std::pair<Value, Value>, Expr> pointers;
  DenseMap<std::tuple<Value, int, int>, Expr> conditions;
};

Expr Distributor::zeros() {
  auto module = kernel->getParentOfType<ModuleOp>();
  auto global = module.lookupSymbol<LLVM::GlobalOp>(zerosName);
  if (!global) {
    OpBuilder::InsertionGuard guard(b);
    b.setInsertionPointToStart(module.getBody());
    auto type = LLVM::LLVMArrayType::get(b.getI8Type(), zeroBytes);
    global = b.make<LLVM::GlobalOp>(type, /*isConstant=*/true, LLVM::Linkage::Internal, zerosName,
                                    Attribute(), /*alignment=*/128, /*addrSpace=*/1);
    b.createBlock(&global.getInitializerRegion());
    b.make<LLVM::ReturnOp>(b.make<LLVM::ZeroOp>(type));
  }
  return b.value<LLVM::AddressOfOp>(global);
}

Elements Distributor::loadRun(Expr pointer, int count, Type element, int alignment, Source source) {
  Type type = runType(b, count, element);
  Expr loaded = source == Source::GlobalForLater ? backend->loadForLater(pointer, type, alignment)
                                                 : b.value<LLVM::LoadOp>(type, pointer, alignment);
  if (source == Source::Shared)
    backend->annotateShared(loaded.getDefiningOp());
  return elementsOf(loaded, count, element);
}

Elements Distributor::elementsOf(Expr loaded, int count, Type element) {
  Exprs words = scalarsOf(loaded);
  int each = isPacked(element) ? 32 / bitsOf(element) : 1;
  if (each > 1)
    words.front() = words.front().to(b.getI32Type());
  Elements run;
  for (int i = 0; i < count; ++i)
    run.push_back({words[i / each], i % each});
  return run;
}

void Distributor::storeRun(Expr pointer, ArrayRef<Element> run, Type element, int alignment,
                           bool isShared) {
  Exprs words = isPacked(element)
                    ? wordsOf(run, bitsOf(element))
                    : llvm::map_to_vector(run, [&](Element each) { return b(each.value); });
  if (words.size() == 1)
    words.front() = words.front().to(runType(b, run.size(), element));
  auto store = b.make<LLVM::StoreOp>(vectorOf(words), pointer, alignment);
  if (isShared)
    backend->annotateShared(store);
}

void Distributor::visitRead(ReadOp op) {
  Expr address = scalar(op.getAddress());
  if (op.getMask())
    address = select(scalar(op.getMask()), address, zeros());
  define(op, backend->readConstant(address, op.getType(), isForLater(op)));
}

void Distributor::visitPrefetch(PrefetchOp op) {
  llvm::MapVector<Value, Exprs> byCondition;
  for (auto [offset, mask] : llvm::zip(values.lookup(op.getOffsets()), values.lookup(op.getMask())))
    byCondition[mask.value].push_back(b(offset.value));
  for (auto &group : byCondition)
    b.when(b(group.first), [&] {
      for (Expr offset : group.second)
        backend->prefetch(advance(scalar(op.getBase()), offset));
    });
}

static LogicalResult checkWholeBytes(Operation *op, int bits) {
  if (bits < 8)
    return op->emitOpError("has a layout that splits its bytes between threads");
  return success();
}

LogicalResult Distributor::visitLoad(LoadOp op) {
  Layout layout = layoutOf(op);
  GlobalAddresses addresses(*this, op, op.getType(), layout);
  int count = addresses.vector(target.loadsUnaligned), bits = count * bitsOf(op.getType());
  if (failed(checkWholeBytes(op, bits)))
    return failure();
  bool isNear = op.getNear() && bitsOf(op.getOffsets()) == 32 && bits >= 32;
  if (op.getCoherent() && (!isNear || target.dies == 1))
    return op.emitOpError("is coherent, so it needs a chip of several dies, near offsets in i32, "
                          "and runs of whole words");
  Bases repeats = without(layout.reg, powers(1, count));
  Type element = elementOf(op.getType());
  auto readRun = [&](int offset) {
    // LLVM widens what a narrower one gives only where that is used, and waits for it there.
    if (GlobalAddresses::Place place = addresses.at(offset); isNear)
      if (Expr loaded =
              backend->loadMasked(scalar(op.getBase()), place.offset, place.immediate,
                                  place.isPresent, runType(b, count, element), op.getCoherent()))
        return elementsOf(loaded, count, element);
    GlobalAddresses::Place place = addresses.forReading(offset);
    if (isForLater(op) && without(layout.lane, {0}).empty())
      place.pointer = advance(place.pointer, backend->laneZero());
    return loadRun(advance(place.pointer, place.immediate), count, element,
                   std::min<int>(bits / 8, op.getAlignment()),
                   isForLater(op) ? Source::GlobalForLater : Source::Global);
  };
  Elements elements(layout.registers());
  for (int i = 0; i < 1 << repeats.size(); ++i) {
    int offset = combine(repeats, i);
    Elements run = readRun(offset);
    for (int j = 0; j < count; ++j)
      elements[layout.registerOf(offset + j)] = run[j];
  }
  values[op] = elements;
  return success();
}

LogicalResult Distributor::visitStore(StoreOp op) {
  Value tile = op.getValue();
  Layout layout = layoutOf(tile);
  GlobalAddresses addresses(*this, op, tile.getType(), layout);
  int count = addresses.vector(), bits = count * bitsOf(tile);
  if (failed(checkWholeBytes(op, bits)))
    return failure();
  Bases repeats = without(layout.reg, powers(1, count));
  llvm::MapVector<Value, SmallVector<std::pair<int, GlobalAddresses::Place>>> byCondition;
  for (int i = 0; i < 1 << repeats.size(); ++i) {
    GlobalAddresses::Place place = addresses.at(combine(repeats, i));
    byCondition[place.isPresent].emplace_back(combine(repeats, i), place);
  }
  for (auto &group : byCondition)
    b.when(both(b(group.first), isFirstHolder(layout)), [&] {
      for (auto [offset, place] : group.second) {
        Elements run;
        for (int j = 0; j < count; ++j)
          run.push_back(values[tile][layout.registerOf(offset + j)]);
        storeRun(advance(place.pointer, place.immediate), run, elementOf(tile), bits / 8,
                 /*isShared=*/false);
      }
    });
  return success();
}

Expr Distributor::slotOffset(const View &view) {
  auto alloc = view.root.getDefiningOp<AllocOp>();
  Expr address = b.i32(*alloc.getAddress());
  return view.slot ? scalar(view.slot) * tileBytes(alloc.getType()) + address : address;
}

/// Lanes fill a slot in the order of its addresses, as some chips require. So the swizzle is
/// applied to the columns that they read.
void Distributor::visitCopy(AsyncCopyOp op) {
  View view = View::of(op.getBuffer());
  auto type = cast<SharedType>(view.root.getType());
  SharedLayout shared = sharedLayoutOf(view);
  CopyPlan plan = CopyPlan::of(op);
  Shape part = shapeOf(op.getBuffer());
  int bits = bitsOf(type), cols = shapeOf(type).cols;
  auto belongsAt = [&](int place) { return shared.offsetAt(shared.unswizzled(place)); };
  auto bytesTo = [&](int place) { return shared.unswizzled(place) * bits / 8; };
  Expr slot = slotAddress(view);
  Expr destination = advance(slot, threadOffset({}, plan.layout.wave, bytesTo).value);
  Bases repeats = without(plan.layout.reg, powers(1, plan.bytes * 8 / bits));

  b.when(isFirstHolder(plan.layout), [&] {
    GlobalAddresses addresses(*this, op, type, plan.layout, belongsAt);
    for (int i = 0; i < 1 << repeats.size(); ++i) {
      int offset = combine(repeats, i);
      if (int apart = offset ^ view.origin; apart / cols >= part.rows || apart % cols >= part.cols)
        continue;
      GlobalAddresses::Place place = backend->masksCopies(bitsOf(op.getOffsets()))
                                         ? addresses.at(belongsAt(offset))
                                         : addresses.forReading(belongsAt(offset));
      backend->copy({place.pointer, place.offset ? scalar(op.getBase()) : Expr(), place.offset,
                     place.immediate, place.isPresent, destination, bytesTo(offset), lane,
                     plan.bytes});
    }
  });
}

namespace {

/// Calls `move` with the address of each instruction, and the offset of the first thread's run.
void forEachInstruction(const SharedAccess &access, Expr base, int origin, ThreadOffset own,
                        function_ref<int(int)> addressOf, function_ref<void(Expr, int)> move) {
  DenseMap<Value, Expr> pointers;
  for (int i = 0; i < 1 << access.repeats.size(); ++i) {
    int offset = combine(access.repeats, i);
    auto [variant, immediate] = own.split(addressOf(origin ^ offset));
    Expr &pointer = pointers[variant];
    if (!pointer)
      pointer = advance(base, variant);
    move(advance(pointer, immediate), offset);
  }
}

} // namespace

void Distributor::visitLocalLoad(LocalLoadOp op) {
  View view = View::of(op.getBuffer());
  Layout layout = layoutOf(op).embed(shapeOf(view.root), shapeOf(op));
  SharedLayout shared = sharedLayoutOf(view);
  int bits = bitsOf(op.getType());
  SharedAccess access = SharedAccess::best(layout, shared, bits, target.transposingReads);
  auto addressOf = [&](int offset) { return shared.address(offset) * bits / 8; };
  int count = 1 << access.moved.size();
  Elements elements(layout.registers());
  auto read = [&](Expr pointer, int offset) {
    Elements run;
    if (!access.transposing)
      run = loadRun(pointer, count, elementOf(op.getType()), access.runBytes, Source::Shared);
    else
      for (Expr word : backend->readTransposed(*access.transposing, pointer))
        if (bits == 32)
          run.push_back({word.bitcast(elementOf(op.getType())), 0});
        else
          for (int i = 0; i < 32 / bits; ++i)
            run.push_back({word, i});
    for (int i = 0; i < count; ++i)
      elements[layout.registerOf(offset ^ combine(access.moved, i))] = run[i];
  };
  Expr base = slotAddress(view);
  ThreadOffset own = threadOffset(access.lane, access.wave, addressOf);
  // Added before the swizzle, a ring's slot takes one instruction, and no register waits for it.
  if (auto ring = view.root.getDefiningOp<AllocOp>();
      view.slot && !units && isPowerOfTwo(tileBytes(ring.getType()))) {
    base = advance(sharedBase, *ring.getAddress());
    own.value = own.value + scalar(view.slot) * tileBytes(ring.getType());
  }
  Operation *before = &*std::prev(b.getInsertionPoint());
  forEachInstruction(access, base, view.origin, own, addressOf, read);
  for (Operation &each : llvm::make_range(++before->getIterator(), b.getInsertionPoint()))
    if (!isMemoryEffectFree(&each))
      sharedReads.insert(&each);
  values[op] = elements;
  if (constexpr size_t manyReadBits = 2; op.getBatched() && access.repeats.size() >= manyReadBits)
    backend->endBatch(/*awaitsReads=*/true);
}

void Distributor::visitLocalStore(LocalStoreOp op) {
  Value tile = op.getValue();
  View view = View::of(op.getBuffer());
  Layout layout = layoutOf(tile).embed(shapeOf(view.root), shapeOf(tile));
  SharedLayout shared = sharedLayoutOf(view);
  int bits = bitsOf(tile);
  SharedAccess access = contains(layout.lane, 0)
                            ? SharedAccess::plain(layout, shared, bits)
                            : SharedAccess::best(layout, shared, bits, target.transposingWrites);
  auto addressOf = [&](int offset) { return shared.address(offset) * bits / 8; };
  auto write = [&](Expr pointer, int offset) {
    Elements run;
    for (int i = 0; i < 1 << access.moved.size(); ++i)
      run.push_back(values[tile][layout.registerOf(offset ^ combine(access.moved, i))]);
    if (!access.transposing)
      return storeRun(pointer, run, elementOf(tile), access.runBytes, /*isShared=*/true);
    if (bits == 32)
      for (Element &each : run)
        each.value = b(each.value).bitcast(b.getI32Type());
    backend->writeTransposed(*access.transposing, pointer, wordsOf(run, bits));
  };
  Layout writers = layout;
  if (op.getAgreed() && backend->storesFromAllLanes())
    writers.lane = powers(1, target.waveSize);
  b.when(isFirstHolder(writers), [&] {
    Expr base = slotAddress(view);
    forEachInstruction(access, base, view.origin, threadOffset(access.lane, access.wave, addressOf),
                       addressOf, write);
  });
}

} // namespace mla
