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
  // A sequence that is split has passed the checks, for which a small role has no registers.
  if (llvm::all_of(op->getUsers(), llvm::IsaPred<MergeOp, StoreSplitsOp>) &&
      op.getLength().use_empty() && op.getInvalid().use_empty()) {
    auto [first, count] = uncheckedQueries(decode, b(op.getIndex()));
    return {first, count, b.i32(0), b.i32(0)};
  }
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
    Expr firstSizes = sizesAt(b.i32(0)), firstEnds = endsOf(firstSizes);
    total = overChunks(firstEnds, {b.i32(0)}, [&](Expr ends, Exprs sum) {
      return Exprs{min(sum[0] + tilesOf(ends), maxTiles)};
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
      firstEnds = firstEnds + min(b.iota({1, chunk}) + 1, size) * cost;
    }
    shares = max(min(workgroups, total), 1);
    Expr self = decode.range(b), hasShare = self < min(shares, total);
    // That is floor(self · total ÷ shares), without a product that could overflow.
    Expr each = total / shares, rest = total % shares, begin = self * each + self * rest / shares;
    Expr end = begin + each + (self * rest % shares + rest >= shares).to(b.getI32Type());
    Expr zero = b.i32(0), all = b.i32(maxTiles);
    if (decode.spec.batchInvariant) {
      // A sequence goes to the range that holds its first tile.
      auto [before, last] = search(firstEnds, {begin - 1, end - 1});
      Expr first = select(begin > 0, before.index + 1, 0);
      return {first, select(hasShare, last.index + 1, first), zero, all, zero, zero, zero};
    }

    auto [first, last] = search(firstEnds, {begin, end - 1});
    first.start = first.start + cost, last.start = last.start + cost;
    Expr firstIndex = min(first.index, size - 1);
    Expr hasLast = decode.schedule.sequenceCost ? end > last.start : b.constant(b.getI1Type(), 1);
    Expr isHeadSplit = hasShare & (begin > first.start);
    Expr isTailSplit = hasShare & hasLast & (begin <= last.start) & (end < last.end);
    // Tiles 0 to −1 have no parts.
    Exprs owners =
        ownersOf({select(isHeadSplit, first.start, 0), select(isHeadSplit, first.end, 0) - 1,
                  select(isTailSplit, begin, 0), select(isTailSplit, last.end, 0) - 1});
    return {firstIndex,
            select(hasShare, min(last.index, size - 1) + hasLast.to(b.getI32Type()), firstIndex),
            max(begin - first.start, 0),
            select(hasLast, end - last.start, all),
            owners[0],
            owners[1] + 1 - owners[0],
            owners[3] + 1 - owners[2]};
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
    for (Sequence::Tokens tokens : Sequence(decode, minUnsigned(index, size - 1)).tokens)
      tiles = tiles + decode.tilesOf(tokens.first, tokens.limit).second;
    return select(index < size, max(tiles, 1) + cost, 0);
  }

  Expr endsOf(Expr sizes) { return b.value<ScanOp>(sizes.getType(), sizes); }
  Expr tilesOf(Expr ends) { return ends.extract(b.i32(chunk - 1)); }

  /// `body` takes the prefix sums of each chunk's tiles.
  Exprs overChunks(Expr firstEnds, const Exprs &initial, function_ref<Exprs(Expr, Exprs)> body) {
    return b.all(
        b.loop(b.i32(chunk), size, b.i32(chunk), body(firstEnds, initial),
               [&](Expr first, Exprs state) { return body(endsOf(sizesAt(first)), state); })
            .getResults());
  }

  /// The sequences that have two tiles. For one past the last, only the index means anything.
  std::array<Found, 2> search(Expr firstEnds, std::array<Expr, 2> tiles) {
    constexpr int fields = 3;
    Exprs found =
        overChunks(firstEnds, Exprs(2 * fields + 1, b.i32(0)), [&](Expr ends, Exprs state) {
          Expr before = state.back();
          Exprs next;
          for (auto [i, tile] : llvm::enumerate(tiles)) {
            Expr count = (ends <= tile - before).to(b.getI32Type()).total(Combiner::Add);
            Expr start = before + select(count > 0, ends.extract(count - 1), 0);
            // The last chunk that starts by the tile has it.
            Expr isBegun = negate(belowUnsigned(tile, before));
            next.append({state[fields * i] + count, select(isBegun, start, state[fields * i + 1]),
                         select(isBegun, before + ends.extract(count), state[fields * i + 2])});
          }
          next.push_back(min(before + tilesOf(ends), maxTiles));
          return next;
        });
    return {
        {{found[0], found[1], min(found[2], total)}, {found[3], found[4], min(found[5], total)}}};
  }

  /// For each tile, the last share w with w · total < (tile + 1) · shares. An estimate in f32 is
  /// off by at most one, and two exact comparisons mend it. Each tile has a lane of its own.
  Exprs ownersOf(std::array<Expr, 4> tiles) {
    Expr lane = b.iota({1, 4}), tile = tiles[0];
    for (size_t i = 1; i < tiles.size(); ++i)
      tile = select(equal(lane, i), tiles[i], tile);
    Expr estimate =
        ((tile + 1).toF32() * divideFast(shares.toF32(), max(total, 1).toF32())).to(b.getI32Type());
    Expr bound = (tile + 1).toI64() * shares.toI64();
    auto startsBy = [&](Expr share) {
      return (share.toI64() * total.toI64() < bound).to(b.getI32Type());
    };
    Expr owners = estimate - 1 + startsBy(estimate) + startsBy(estimate + 1);
    return llvm::map_to_vector(llvm::seq<int>(tiles.size()),
                               [&](int i) { return owners.extract(b.i32(i)); });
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
