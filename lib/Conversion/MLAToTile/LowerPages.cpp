// Finds a tile's tokens in the cache, and widens what is stored there.
//
// A tile that lies in one page has one address, which all lanes share. Otherwise each row looks up
// its own page. Page numbers are clamped, so no index leads outside the cache.

#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/DecodePlan.h"
#include "mla/Passes.h"
#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERPAGES
#include "mla/Passes.h.inc"

namespace {

/// Where a tile's tokens are: scalars if they follow each other from there on, else columns.
struct Place {
  Expr page, token, mask;
};

/// The first of this sequence's indices.
Expr indicesOf(tile::Builder &b, const DecodePlan &plan, Expr start) {
  Expr indices = b.pointerParam("batch.indices");
  start = start.toI64();
  if (plan.batch.getIndexing() == Indexing::PageList)
    return advance(indices, start * 4);
  return advance(indices, start * b.strideParam("batch.indices_stride"));
}

/// The tokens from the start of a tile on, of the sequence whose indices begin at `start`.
struct Run {
  Expr start, tile, length;
  int count, step = 1; ///< Every `step`th token is located, `count` in all.

  Expr rows() const { return start.builder().iota({count, 1}) * step; }
};

Place locate(tile::Builder &b, const DecodePlan &plan, const Run &run) {
  int tokens = plan.schedule.tokens, pageSize = plan.cache.getPageSize();
  Expr first = run.tile * tokens;
  if (plan.batch.getIndexing() == Indexing::Packed)
    return {run.start + first, b.i32(0), {}};

  Expr indices = indicesOf(b, plan, run.start), pages = b.sizeParam("kv.pages");
  Expr row = run.rows();
  if (plan.batch.getIndexing() == Indexing::Sparse) {
    Expr slot = b.lookUp(indices, first + row, b.getI32Type(), row < run.length - first);
    return {slot / pageSize, slot % pageSize, (slot >= 0) & (slot / pageSize < pages)};
  }
  Expr entry, token;
  if (pageSize % tokens == 0 && run.count * run.step <= tokens) {
    entry = run.tile / (pageSize / tokens);
    token = run.tile % (pageSize / tokens) * tokens;
  } else if (tokens % pageSize == 0) {
    entry = run.tile * (tokens / pageSize) + row / pageSize, token = row % pageSize;
  } else {
    entry = (first + row) / pageSize, token = (first + row) % pageSize;
  }
  // Rows past the length are not copied, so any entry will do for them.
  if (plan.batch.getIndexing() == Indexing::PageList)
    indices = b.pointerParam("batch.indices"), entry = entry + run.start;
  entry = minUnsigned(entry, max(b.sizeParam("batch.indices_size"), 1) - 1);
  return {minUnsigned(b.lookUp(indices, entry, b.getI32Type()), pages - 1), token, {}};
}

Address addressOf(tile::Builder &b, const DecodePlan &plan, const Run &run, const CachePart &part) {
  Place place = locate(b, plan, run);
  Expr base = b.pointerParam(part.isApart ? "kv.scale" : "kv");
  Expr tokenStride = b.strideParam(part.isApart ? "kv.scale_stride" : "kv.token_stride");
  Expr pageStride =
      part.isApart ? tokenStride * plan.cache.getPageSize() : b.strideParam("kv.page_stride");
  Expr narrowStride = tokenStride.to(b.getI32Type());
  Expr offset = place.page.toI64() * pageStride;
  if (plan.cache.getPageSize() > 1)
    offset = offset + (place.token * narrowStride).toI64();

  Expr rows = run.length - run.tile * plan.schedule.tokens;
  Address address{advance(base, part.offset), offset, place.mask, rows, part.width, part.alignment};
  if (!isTile(offset.getType())) {
    address.base = advance(base, offset);
    address.offsets = run.rows() * narrowStride + part.offset;
  }
  return address;
}

Exprs lower(tile::Builder &b, const DecodePlan &plan, AnticipateOp op) {
  constexpr int granule = 16, neighbours = 16;
  int latent = plan.cache.getLatent(), rotary = plan.cache.getRotary();
  auto ask = [&](Expr base, Expr offsets, Expr mask, int bytes) {
    b.make<PrefetchOp>(base, offsets, mask, bytes / granule * granule);
  };
  llvm::SaveAndRestore early(b.isEarly, true);
  if (CachePart part = partsOf(plan.cache).front(); part.alignment == granule) {
    // Neighbours in a page are asked for together. If they lie apart, that only misses some.
    Indexing indexing = plan.batch.getIndexing();
    int step =
        indexing == Indexing::Sparse
            ? 1
            : std::gcd(neighbours, indexing == Indexing::Packed ? 0 : plan.cache.getPageSize());
    Run run{b(op.getStart()), b(op.getTile()), b(op.getLength()),
            ceilPowerOfTwo(ceilDiv(plan.schedule.prefetch, step)), step};
    Address address = addressOf(b, plan, run, part);
    Expr isWanted = run.rows() + step <= min(address.rows, plan.schedule.prefetch);
    ask(address.base, address.offsets, both(isWanted, address.mask),
        step * rowBytes(plan.cache.getFormat(), latent, rotary));
  }
  QueryRows rows = plan.rowsOf(b.iota({plan.schedule.rows, 1}), b(op.getQueries()));
  ask(b.pointerParam("q"), rows.offsets("q", b(op.getFirstQuery())), rows.isPresent,
      (latent + rotary) * bytesOf(plan.queryType));
  return {};
}

Exprs lower(tile::Builder &b, const DecodePlan &plan, LoadPageOp op) {
  int tokens = plan.schedule.tokens;
  Run run{b(op.getStart()), b(op.getTile()), b(op.getLength()), tokens};
  if (std::optional<CachePart> part = findPart(plan.cache, op.getPart()))
    return {b.fetch(addressOf(b, plan, run, *part), {tokens, part->columns}, part->element,
                    plan.schedule.stages > 0)};

  Expr first = run.tile * tokens;
  Address slots{advance(indicesOf(b, plan, run.start), first.toI64() * 4),
                b.iota({tokens, 1}) * 4,
                {},
                run.length - first};
  slots.alignment = 4;
  return {b.fetch(slots, {tokens, 1}, b.getI32Type(), plan.schedule.stages > 0)};
}

Exprs lower(tile::Builder &b, const DecodePlan &, DequantizeOp op) {
  Expr source = b(op.getSource());
  Type element = elementOf(op.getType());
  if (!op.getScales())
    return {source.to(element)};
  Expr scales = b(op.getScales());
  if (isa<Float8E8M0FNUType>(elementOf(scales)))
    return {b.value<arith::ScalingExtFOp>(op.getType(), source, scales.broadcast(source.shape()),
                                          arith::FastMathFlagsAttr())};
  return {(source.toF32() * scales.toF32()).to(element)};
}

Exprs lower(tile::Builder &b, const DecodePlan &, ScaleOp op) {
  auto cache = dyn_cast<CacheType>(op.getSource().getType());
  if (cache && !hasTensorScale(cache.getFormat()))
    return {b.f32(1)};
  // As a tile, it is read as early as the others are.
  Expr scale = b.lookUp(b.pointerParam(cache ? "kv.scale" : "q_scale"), b.i32(0).broadcast({1, 1}),
                        b.getF32Type());
  return {scale.total(Combiner::Max)};
}

struct LowerPages : impl::LowerPagesBase<LowerPages> {
  void runOnOperation() override {
    auto each = [](tile::Builder &b, const DecodePlan &plan, auto op) {
      return lower(b, plan, op);
    };
    if (failed(lowerEach<LoadPageOp, AnticipateOp, DequantizeOp, ScaleOp>(getOperation(), each)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
