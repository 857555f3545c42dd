// Finds a tile's tokens in the cache, and widens what is stored there.
//
// A tile that lies in one page has one address, which all lanes share. Otherwise each row, or each
// box of TMA, looks up its own page. A token whose index lies outside the cache is not read.

#include "Rounding.h"
#include "mla/Dialect/MLA/Decode.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERPAGES
#include "mla/Passes.h.inc"

namespace {

/// Where every `step`th token of a tile is. `page` and `token` are scalars if the tokens follow
/// each other from there on, and else columns.
struct Place {
  Expr page, token;
  Expr isCached; ///< Null if they always are.
  Expr isWanted; ///< Whether the step reaches the first token that a mask leaves; null if all do.
  Expr row;      ///< Within the tile.
  Expr rows;     ///< How many of the tile's lie within the sequence.
  Params cache;

  template <typename Op>
  Place(tile::Builder &b, const Decode &decode, Op op, int step = 1, int ahead = 0)
      : cache(b, decode.problem.getCaches()[op.getSource()]) {
    Indexing indexing = decode.spec.indexing;
    int tokens = decode.schedule.tokens, pageSize = decode.sources[op.getSource()].pageSize;
    Expr start = b(op.getStart()), tile = b(op.getTile()) + ahead, first = tile * tokens;
    row = b.iota({tokens / step, 1}) * step;
    rows = b(op.getLimit()) - first;
    if (indexing == Indexing::Packed) {
      page = start + first, token = b.i32(0);
      return;
    }

    Params batch(b, decode.problem.getBatches()[op.getSource()]);
    Expr pages = cache[Property::Pages];
    auto lookUp = [&](Expr entry, Expr mask) {
      Expr bytes =
          indexing == Indexing::PageList ? Expr() : start.toI64() * batch[Property::IndicesStride];
      return batch.indexAt(Property::Indices, entry, mask, decode.spec.wideIndices, bytes);
    };
    if (indexing == Indexing::Sparse) {
      Expr slot = lookUp(first + row, row < rows);
      page = slot / pageSize, token = slot % pageSize,
      isCached = belowUnsigned(slot, pages * pageSize);
      return;
    }
    Expr entry;
    if (pageSize % tokens == 0) {
      entry = tile / (pageSize / tokens), token = tile % (pageSize / tokens) * tokens;
    } else {
      Expr position = tokens % pageSize == 0 ? row : first + row;
      entry = position / pageSize, token = position % pageSize;
      entry = tokens % pageSize == 0 ? tile * (tokens / pageSize) + entry : entry;
      // Engines free the pages that a window has left.
      if (decode.spec.window)
        isWanted = row + step > b(op.getFirst()) - first;
    }
    // Rows past the length are not copied, so any entry will do for them.
    entry = indexing == Indexing::PageList ? entry + start : entry;
    page = lookUp(minUnsigned(entry, max(batch[Property::IndicesSize], 1) - 1), {});
    isCached = belowUnsigned(page, pages);
  }

  /// Whether each row is of the sequence, and yet lies outside the cache.
  Expr isHole() const { return both(negate(isCached) & (row < rows), isWanted); }
};

struct Rows {
  Expr base, pageStride, tokenStride;

  Rows(const Params &cache, bool isAside)
      : base(isAside ? cache[Property::Scale] : cache.address()),
        pageStride(cache[isAside ? Property::ScalePageStride : Property::PageStride]),
        tokenStride(cache[isAside ? Property::ScaleStride : Property::TokenStride]) {}
};

Address addressOf(const Decode &decode, LoadPageOp op, const CachePart &part, const Place &place) {
  tile::Builder &b = place.row.builder();
  Rows stored(place.cache, part.isAside);
  Expr narrowStride = stored.tokenStride.to(b.getI32Type());
  Expr offset = place.page.toI64() * stored.pageStride;
  // LLVM's own product reads a register that it has not set, and so may wait for a load into it.
  if (decode.target->queuesLoads && isTile(offset.getType()))
    offset = place.page.toI64() * stored.pageStride.to(b.getI32Type()).toI64() +
             ((place.page * (stored.pageStride >> 32).to(b.getI32Type())).toI64() << 32);
  if (decode.sources[op.getSource()].pageSize > 1)
    offset = offset + (place.token * narrowStride).toI64();

  // Scales may be read up to their alignment only because a tail replaces what the rest would
  // scale.
  int width = llvm::alignTo(part.width, part.alignment * 8 / bitsOf(part.type));
  Address address{advance(stored.base, part.offset),
                  offset,
                  both(place.isCached, place.isWanted),
                  place.rows,
                  width,
                  part.alignment};
  if (!isTile(offset.getType())) {
    if (Expr isCached = std::exchange(address.mask, {}))
      address.rows = select(isCached, place.rows, 0);
    address.base = advance(stored.base, offset);
    address.offsets = place.row * narrowStride + part.offset;
  }
  return address;
}

/// A producer has to wait for rows that no copy instruction fits, so it asks for them early.
void prefetchRows(tile::Builder &b, const Decode &decode, LoadPageOp op, const CachePart &part) {
  constexpr int ahead = 2;
  Place place(b, decode, op, 1, ahead);
  Address address = addressOf(decode, op, part, place);
  b.role = decode.producerRole();
  b.inRole(b.make<PrefetchOp>(address.base, address.offsets,
                              both(address.mask, place.row < address.rows)));
}

Operation *fetchRows(tile::Builder &b, const Decode &decode, LoadPageOp op, const CachePart &part) {
  FetchOp fetch =
      b.fetch(addressOf(decode, op, part, Place(b, decode, op)), shapeOf(op), elementOf(op));
  fetch.setStaged(decode.schedule.stages > 0);
  return fetch;
}

Operation *fetchBoxes(tile::Builder &b, const Decode &decode, LoadPageOp op, const CachePart &part,
                      int boxRows) {
  Place place(b, decode, op, boxRows);
  Rows stored(place.cache, part.isAside);
  Value map = b.make<TensorMapOp>(
      stored.base, place.cache[Property::Pages], stored.pageStride, stored.tokenStride, part.offset,
      llvm::alignTo(part.width * bitsOf(part.type) / 8, vectorBytes), boxRows);
  Expr rows = place.rows - place.row;
  return b.make<TmaFetchOp>(SharedType::get(op.getType()), map, place.page.broadcast(rows.shape()),
                            place.token.broadcast(rows.shape()),
                            place.isWanted ? select(place.isWanted, rows, 0) : rows, RoleAttr(),
                            IntegerAttr());
}

Exprs lower(tile::Builder &b, const Decode &decode, LoadPageOp op) {
  const KvSource &source = decode.sources[op.getSource()];
  const CachePart &part = *source.parts.find(op.getPart());
  if (shapeOf(op).rows != decode.schedule.tokens)
    return {};
  int boxRows = decode.boxRows(source, part), slots = decode.schedule.rotarySlots;
  Operation *fetch =
      boxRows ? fetchBoxes(b, decode, op, part, boxRows) : fetchRows(b, decode, op, part);
  if (RoleAttr role = decode.producerRole())
    fetch->setAttr("role", role);
  if (slots > 0 && op.getPart().starts_with("rotary"))
    fetch->setAttr("slots", b.getI32IntegerAttr(slots));
  Expr tile = b.value<LocalLoadOp>(op.getType(), fetch->getResult(0), decode.schedule.batchReads);
  // Where rows follow each other, one part's lines hold the others' too.
  bool areScattered =
      decode.spec.indexing == Indexing::Sparse ||
      (decode.spec.indexing != Indexing::Packed && source.pageSize < decode.schedule.tokens);
  if (decode.schedule.producer && part.alignment < decode.target->copyBytes.back() &&
      (areScattered || &part == &source.parts.back()))
    prefetchRows(b, decode, op, part);
  return {tile};
}

Exprs lower(tile::Builder &b, const Decode &decode, HasHolesOp op) {
  Place place(b, decode, op);
  if (!place.isCached)
    return {b.constant(b.getI1Type(), 0)};
  Expr isHole = negate(place.isCached);
  // Every wave looks at all tokens, so that they agree.
  b.role = decode.scoreRole();
  if (isTile(isHole.getType()))
    isHole = b.anyAbove(
        place.isHole().toF32().pin(Layout::inEveryWave(isHole.shape(), 1, b.threads())), 0);
  return {decode.target->queuesLoads ? b.value<LookaheadOp>(b.getI1Type(), isHole) : isHole};
}

Exprs lower(tile::Builder &b, const Decode &decode, MaskHolesOp op) {
  Place place(b, decode, op);
  if (!place.isCached)
    return {b(op.getScores())};
  int tokens = decode.schedule.tokens;
  auto byToken = [&](Expr each) { return each.broadcast({tokens, 1}).reshape({1, tokens}); };
  Expr instead = b.f32(-infinity);
  if (decode.spec.indexing != Indexing::Sparse)
    instead = select(place.page < 0, instead, std::numeric_limits<double>::quiet_NaN());
  Expr isHole = byToken(place.isHole());
  return {select(isHole, byToken(instead), b(op.getScores()))};
}

Exprs lower(tile::Builder &b, DequantizeOp op) {
  Expr source = b(op.getSource());
  Type element = elementOf(op.getType());
  if (!op.getScales())
    return {source.to(element)};
  Expr scales = b(op.getScales());
  if (isa<Float8E8M0FNUType>(elementOf(scales)))
    return {b.value<arith::ScalingExtFOp>(op.getType(), source, scales.broadcast(source.shape()),
                                          arith::FastMathFlagsAttr())};
  // What would make a value NaN has made its score NaN.
  Expr wide = source.toF32();
  return {roundUnlessNan(wide * scales.toF32(), element)};
}

Exprs lower(tile::Builder &b, ScaleOp op) {
  auto cache = dyn_cast<CacheType>(op.getSource().getType());
  if (cache && !hasTensorScale(cache.getFormat()))
    return {b.f32(1)};
  Params params(b, op.getSource());
  Expr pointer = cache ? params[Property::Scale] : params.address();
  Expr value = params[cache ? Property::ScaleValue : Property::Number];
  // As a tile, it is read as early as the others are.
  return {Params::scalar(pointer, value, b.i32(0).broadcast({1, 1})).total(Combiner::Max)};
}

struct LowerPages : impl::LowerPagesBase<LowerPages> {
  void runOnOperation() override {
    auto each = [](auto &&...arguments) { return lower(arguments...); };
    if (failed(lowerEach<LoadPageOp, HasHolesOp, MaskHolesOp, DequantizeOp, ScaleOp>(getOperation(),
                                                                                     each)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
