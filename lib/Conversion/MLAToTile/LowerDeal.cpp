// The tile scheduler (stream-K): deals the sequences' tiles out evenly.
//
// Every wave works out the same ranges from the lengths on the device, so no launch has to plan for
// this one, and a captured graph is right for any lengths. With N tiles and W workgroups, range w
// starts at tile floor(w N / W). If N is less than W, only the first N workgroups have one.
//
// Unless the ranges fit the sequences exactly, each counts a few tiles more, for its Q and its
// result. Those come before its real ones, and a range that has only those leaves the sequence to
// the next. For equal sequences a few workgroups may stay idle, so that the ranges do fit.

#include "Sequences.h"
#include "mla/Bundle/Bundle.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERDEAL
#include "mla/Passes.h.inc"

namespace {

/// With this, a chunk's tiles can be added to those before it inside an i32, whatever the lengths.
constexpr int maxTiles = (1 << 30) - 1;

Exprs lower(tile::Builder &b, const Decode &decode, QueriesOp op) {
  Sequence sequence(decode, b(op.getIndex()));
  return {sequence.queries.first, sequence.queries.count, sequence.queries.length,
          sequence.invalid};
}

Exprs lower(tile::Builder &b, const Decode &decode, TokensOp op) {
  Sequence::Tokens tokens = Sequence(decode, b(op.getIndex())).tokens[op.getSource()];
  return {tokens.start, tokens.first, tokens.limit};
}

class Dealer {
public:
  Dealer(tile::Builder &b, const Decode &decode)
      : b(b), decode(decode), chunk(decode.schedule.dealChunk),
        size(Params(b, decode.problem.getBatches().front())[Property::Size]), cost(b.i32(0)) {}

  /// The first chunk stays in registers, since most batches have no other.
  Exprs deal() {
    Expr firstSizes = sizesAt(b.i32(0));
    total = overChunks(firstSizes, {b.i32(0)}, [&](Expr sizes, Exprs sum) {
      return Exprs{min(sum[0] + sizes.total(Combiner::Add), maxTiles)};
    })[0];
    Expr workgroups = workgroupCount(b);
    if (decode.schedule.sequenceCost) {
      Expr even = b.param("even_workgroups", b.getI32Type());
      Expr areEqual = equal(firstSizes.total(Combiner::Max) * size, total);
      Expr fits = areEqual & equal(max(even, size) % max(min(even, size), 1), 0);
      workgroups = select(areEqual, even, workgroups);
      // Short ranges would get longer by more than they gain.
      cost = select(fits | (size > maxTiles / 1024), 0,
                    min(total / workgroups, decode.schedule.sequenceCost));
      total = min(total + cost * size, maxTiles);
      firstSizes = select(firstSizes > 0, firstSizes + cost, 0);
    }
    shares = max(min(workgroups, total), 1);
    Expr self = b.workgroupId(0), hasShare = self < min(shares, total);
    Expr begin = startOf(self), end = startOf(self + 1), zero = b.i32(0), all = b.i32(maxTiles);
    if (decode.spec.batchInvariant) {
      // A sequence goes to the range that holds its first tile.
      auto [before, last] = search(firstSizes, {begin - 1, end - 1});
      Expr first = select(begin > 0, before.index + 1, 0);
      return {first, select(hasShare, last.index + 1, first), zero, all, zero, zero, zero};
    }

    auto [first, last] = search(firstSizes, {begin, end - 1});
    first.start = first.start + cost, last.start = last.start + cost;
    Expr firstIndex = min(first.index, size - 1), headOwner = ownerOf(first.start);
    Expr hasLast = decode.schedule.sequenceCost ? end > last.start : b.constant(b.getI1Type(), 1);
    Expr isHeadSplit = hasShare & (begin > first.start);
    Expr isTailSplit = hasShare & hasLast & (begin <= last.start) & (end < last.end);
    return {firstIndex,
            select(hasShare, min(last.index, size - 1) + hasLast.to(b.getI32Type()), firstIndex),
            max(begin - first.start, 0),
            select(hasLast, end - last.start, all),
            select(isHeadSplit, headOwner, self),
            select(isHeadSplit, ownerOf(first.end - 1) - headOwner + 1, 0),
            select(isTailSplit, ownerOf(last.end - 1) - self + 1, 0)};
  }

private:
  /// A sequence, with its first tile and the one after its last.
  struct Found {
    Expr index, start, end;
  };

  tile::Builder &b;
  const Decode &decode;
  int chunk;
  Expr size, cost, total, shares;

  Expr sizesAt(Expr first) {
    Threads threads = b.threads();
    Expr index = first + b.iota({1, chunk});
    index = index.pin(
        Layout::inEveryWave(index.shape(), std::max(chunk >> threads.laneBits, 1), threads));
    Expr tiles = b.i32(0);
    for (Sequence::Tokens tokens : Sequence(decode, index, index < size).tokens)
      tiles = tiles + decode.tilesOf(tokens.first, tokens.limit).second;
    return select(index < size, max(tiles, 1) + cost, 0);
  }

  Exprs overChunks(Expr firstSizes, const Exprs &initial, function_ref<Exprs(Expr, Exprs)> body) {
    return b.all(b.loop(b.i32(chunk), size, b.i32(chunk), body(firstSizes, initial),
                        [&](Expr first, Exprs state) { return body(sizesAt(first), state); })
                     .getResults());
  }

  /// The sequences that have two tiles.
  std::array<Found, 2> search(Expr firstSizes, std::array<Expr, 2> tiles) {
    constexpr int fields = 3;
    Exprs found =
        overChunks(firstSizes, Exprs(2 * fields + 1, b.i32(0)), [&](Expr sizes, Exprs state) {
          Expr ends = b.value<ScanOp>(sizes.getType(), sizes) + state.back();
          Exprs next;
          for (auto [i, tile] : llvm::enumerate(tiles)) {
            Expr isBefore = ends <= tile, isBegun = ends - sizes <= tile;
            next.push_back(state[fields * i] + isBefore.to(b.getI32Type()).total(Combiner::Add));
            next.push_back(
                max(state[fields * i + 1], select(isBefore, ends, 0).total(Combiner::Max)));
            next.push_back(
                max(state[fields * i + 2], select(isBegun, ends, 0).total(Combiner::Max)));
          }
          next.push_back(min(state.back() + sizes.total(Combiner::Add), maxTiles));
          return next;
        });
    return {
        {{found[0], found[1], min(found[2], total)}, {found[3], found[4], min(found[5], total)}}};
  }

  /// floor(share · total ÷ shares), without a product that could overflow.
  Expr startOf(Expr share) { return share * (total / shares) + share * (total % shares) / shares; }

  /// The last share w with w · total < (tile + 1) · shares. An estimate in f32 is off by at most
  /// one, and two exact comparisons mend it.
  Expr ownerOf(Expr tile) {
    Expr estimate =
        ((tile + 1).toF32() * divideFast(shares.toF32(), max(total, 1).toF32())).to(b.getI32Type());
    Expr bound = (tile + 1).toI64() * shares.toI64();
    auto startsBy = [&](Expr share) {
      return (share.toI64() * total.toI64() < bound).to(b.getI32Type());
    };
    return estimate - 1 + startsBy(estimate) + startsBy(estimate + 1);
  }
};

Exprs lower(tile::Builder &b, const Decode &decode, DealOp) { return Dealer(b, decode).deal(); }

struct LowerDeal : impl::LowerDealBase<LowerDeal> {
  void runOnOperation() override {
    auto each = [](auto &&...arguments) { return lower(arguments...); };
    if (failed(lowerEach<DealOp, QueriesOp, TokensOp>(getOperation(), each)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
