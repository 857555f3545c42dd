// Turns a decode into what one workgroup does: attend to its even share of all tiles.
//
// A share is a run of tiles, so only its first and last sequences can be shared with other
// workgroups. It writes the others straight to the output, publishes its parts of those two, and
// then helps to merge them.

#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/DecodePlan.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_SPLITKV
#include "mla/Passes.h.inc"

namespace {

/// Puts cap · tanh(score ÷ cap) at the end of the scores region.
void addSoftCap(DecodeOp op) {
  tile::Builder b(op);
  Expr cap = b(op.getSoftCap()), slope = 2 * log2e / cap;
  if (op.getScores().empty()) {
    Block *block = b.createBlock(&op.getScores(), {}, b.getF32Type(), op.getLoc());
    b.make<YieldOp>(block->getArgument(0));
  }
  auto yield = cast<YieldOp>(op.getScores().front().back());
  b.setInsertionPoint(yield);
  Expr growth = exp2(b(yield.getScore()) * slope);
  yield.getScoreMutable().set(cap - divideFast(cap * 2, growth + 1));
}

Exprs split(tile::Builder &b, const DecodePlan &plan, DecodeOp op) {
  if (op.getSoftCap())
    addSoftCap(op);
  setLaunchValue(b.kernel, "row_blocks", plan.rowBlocks());
  setLaunchValue(b.kernel, "reads_once", plan.rowBlocks() == 1);
  bool isWhole = op.getBatchInvariant();
  auto deal = b.make<DealOp>(op.getQ(), op.getCache(), op.getBatch(), isWhole);
  Expr first = b(deal.getFirst()), limit = b(deal.getLimit());
  // What the merge needs. A lead's crew has no registers to carry it through the loops.
  bool parks = plan.schedule.hasLead();
  Exprs meeting = b.all({deal.getHeadOwner(), deal.getHeadParts(), deal.getTailParts()});
  if (!isWhole) {
    for (Value ticket : b.make<AnnounceOp>(meeting[0], meeting[1], meeting[2]).getResults())
      meeting.push_back(parks ? b(ticket).to(b.getI32Type()) : b(ticket));
    meeting = parks ? b.park(meeting) : meeting;
  }
  auto sequenceAt = [&](Expr index) {
    return b.make<SequenceOp>(op.getQ(), op.getCache(), op.getBatch(), index);
  };

  // The loop remembers the queries of its first and last sequences, for the merge.
  auto attendTo = [&](Expr index, Exprs ends) {
    // In the loop, the scales are read along with Q.
    Expr valueScale = b.value<ScaleOp>(b.getF32Type(), op.getCache());
    Expr scale = b(op.getSmScale()) * valueScale;
    // A static scale rounds Q to fp8 and may clip it, which only `fast` allows.
    bool isStatic =
        !isFp8(plan.queryType) && op.getFast() && hasTensorScale(plan.cache.getFormat());
    Expr queryScale;
    if (op.getQScale() && (isStatic || isFp8(plan.queryType))) {
      queryScale = b.value<ScaleOp>(b.getF32Type(), op.getQScale());
      scale = scale * queryScale;
    }

    SequenceOp sequence = sequenceAt(index);
    int tokens = plan.schedule.tokens;
    Expr tiles = max((b(sequence.getLength()) + (tokens - 1)) / tokens, 1);
    Expr begin = select(equal(index, first), b(deal.getBegin()), 0);
    Expr end = select(equal(index + 1, limit), min(b(deal.getEnd()), tiles), tiles);
    auto attend = b.make<AttendOp>(
        tileType(plan.valueShape(), b.getF32Type()),
        tileType({plan.schedule.rows, 1}, b.getF32Type()), op.getQ(), op.getCache(), op.getBatch(),
        sequence.getLength(), sequence.getStart(), sequence.getFirstQuery(), sequence.getQueries(),
        begin, end, scale, valueScale, isStatic ? queryScale : Value(), op.getBidirectional(),
        op.getFast());
    attend.getScores().takeBody(op.getScores());

    auto store = [&] {
      b.make<StoreResultOp>(attend.getOut(), attend.getLse(), sequence.getFirstQuery(),
                            sequence.getQueries(), op.getOut(), op.getLse(), op.getSinks());
      return Exprs{};
    };
    if (isWhole)
      return store();
    if (!parks) {
      ends[2] = b(sequence.getFirstQuery()), ends[3] = b(sequence.getQueries());
      for (int i : {0, 1})
        ends[i] = select(equal(index, first), ends[2 + i], ends[i]);
    }
    Expr hasStart = equal(begin, 0);
    b.branch(hasStart & equal(end, tiles), store, [&] {
      b.make<PublishOp>(attend.getOut(), attend.getLse(), hasStart, sequence.getQueries(),
                        op.getOut());
      return Exprs{};
    });
    return ends;
  };
  Exprs ends =
      b.all(b.loop(first, limit, b.i32(1), Exprs(isWhole || parks ? 0 : 4, b.i32(0)), attendTo)
                .getResults());
  if (plan.schedule.guessesDeal())
    b.make<AdmitNextOp>();

  if (isWhole)
    return {};
  meeting = parks ? b.collect(meeting) : meeting;
  b.when(meeting[1] + meeting[2] > 0, [&] {
    if (parks)
      for (Expr index : {first, limit - 1}) {
        SequenceOp sequence = sequenceAt(index);
        ends.append({b(sequence.getFirstQuery()), b(sequence.getQueries())});
      }
    b.make<MergeOp>(meeting[0], meeting[1], meeting[3].toI64(), ends[0], ends[1], meeting[2],
                    meeting[4].toI64(), ends[2], ends[3], op.getOut(), op.getLse(), op.getSinks());
  });
  return {};
}

struct SplitKV : impl::SplitKVBase<SplitKV> {
  void runOnOperation() override {
    if (failed(lowerEach<DecodeOp>(getOperation(), split)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
