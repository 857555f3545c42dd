// Split-KV: turns a decode into what one workgroup does, which is to attend to its range of all
// tiles.
//
// Only the first and last sequences of a range can be shared with other workgroups. It writes the
// others straight to the output, and publishes its partials of those two. They are merged at the
// end of the launch, or by a second one.

#include "mla/Dialect/MLA/Decode.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_SPLITKV
#include "mla/Passes.h.inc"

namespace {

template <typename Op>
void makeOnSplits(tile::Builder &b, Value problem, ValueRange splits) {
  SmallVector<Value> operands{problem};
  llvm::append_range(operands, splits);
  b.make<Op>(TypeRange{}, operands);
}

/// Adds the kernel that merges what the problem's own has published.
void addSecondLaunch(const Decode &decode) {
  ProblemOp problem = decode.problem;
  auto first = problem->getParentOfType<func::FuncOp>();
  func::FuncOp kernel = first.cloneWithoutRegions();
  first->getBlock()->getOperations().insertAfter(first->getIterator(), kernel);
  kernel.setName((first.getName() + "_reduce").str());
  setLaunchValue(kernel, "second", 1);
  tile::Builder b(kernel);
  // It needs few registers, so where waves issue slowly, more of them read many rows at once.
  if (constexpr int rowsOfWave = 4, mostWaves = 16;
      decode.target->speeds.issueCycles >= simdsPerUnit)
    kernel->setAttr(wavesAttrName,
                    b.getI32IntegerAttr(std::min(decode.schedule.rows / rowsOfWave, mostWaves)));
  kernel->setAttr(digestAttrName, digestOf(kernel));
  b.setInsertionPointToStart(kernel.addEntryBlock());
  IRMapping map;
  map.map(first.getArguments(), kernel.getArguments());
  for (Operation &op : llvm::make_range(first.front().begin(), ++problem->getIterator()))
    if (isMemoryEffectFree(&op))
      b.clone(op, map);
  Value own = map.lookup(problem.getResult());
  auto splits = b.make<LoadSplitsOp>(own);
  makeOnSplits<MergeOp>(b, own, splits.getResults());
  b.make<func::ReturnOp>();
}

/// The decode's operands, with the causal mask that it implies.
ProblemOp problemOf(tile::Builder &b, DecodeOp op) {
  SmallVector<Value> masks(op.getMasks());
  if (!op.getBidirectional() && (specOf(op).maxQueries > 1 || op.getShard()) &&
      llvm::none_of(
          masks, [](Value each) { return each.getDefiningOp<MaskInterface>().replacesCausal(); }))
    masks.push_back(b.make<CausalMaskOp>());
  return b.make<ProblemOp>(op.getQ(), op.getQRotary(), op.getCaches(), op.getBatches(),
                           op.getSmScale(), op.getQScale(), op.getSoftCap(), op.getSinks(), masks,
                           op.getShard(), op.getOut(), op.getLse(), op.getBidirectional(),
                           op.getFast(), op.getBatchInvariant(), op.getWideIndices());
}

void split(tile::Builder &b, const Decode &decode, Region &scores) {
  const Schedule &schedule = decode.schedule;
  Value problem = decode.problem;
  setLaunchValue(b.kernel, "rows", schedule.rows);
  // Neighbours in the grid start together, so they should be the ones that read the same tokens.
  setLaunchValue(b.kernel, "rows_first", decode.rowBlocks() > 1 && decode.target->dies == 1);
  setLaunchValue(b.kernel, "reads_once", schedule.nontemporal);
  b.kernel->setAttr(digestAttrName, digestOf(b.kernel));

  bool isWhole = decode.spec.batchInvariant, meets = !isWhole && !schedule.secondLaunch;
  auto deal = b.make<DealOp>(problem);
  Expr first = b(deal.getFirst()), limit = b(deal.getLimit());
  AnnounceOp tickets;
  auto announce = [&] {
    tickets =
        b.make<AnnounceOp>(problem, deal.getHeadOwner(), deal.getHeadParts(), deal.getTailParts());
  };
  if (meets && !schedule.producer)
    announce();

  // The merge needs the queries of the first and last sequences. The loop remembers them, unless
  // another role can look them up.
  bool remembers = !isWhole && !schedule.producer;
  auto attendTo = [&](Expr index, Exprs ends) {
    // Only the first sequence starts late. A role forgets that, but a pipeline must see it coming.
    Expr begin = schedule.producer ? std::exchange(ends.back(), b.i32(0))
                                   : select(equal(index, first), b(deal.getBegin()), 0);
    auto queries = b.make<QueriesOp>(problem, index);
    b.when(b(queries.getInvalid()) > 0,
           [&] { b.make<StoreNanOp>(problem, queries.getFirst(), queries.getInvalid()); });
    Expr tiles = b.i32(0);
    for (size_t source = 0; source < decode.sources.size(); ++source) {
      auto tokens = b.make<TokensOp>(problem, index, source);
      tiles = tiles + decode.tilesOf(b(tokens.getFirst()), b(tokens.getLimit())).second;
    }
    tiles = max(tiles, 1);
    Expr end = select(equal(index + 1, limit), min(b(deal.getEnd()), tiles), tiles);
    auto attend =
        b.make<AttendOp>(tileType(decode.valueShape(), b.getF32Type()),
                         tileType({schedule.rows, 1}, b.getF32Type()), problem, index, begin, end);
    attend.getScores().takeBody(scores);

    auto store = [&] {
      b.make<StoreResultOp>(problem, attend.getOut(), attend.getLse(), queries.getFirst(),
                            queries.getCount());
      return Exprs{};
    };
    if (isWhole)
      return store(), ends;
    if (remembers) {
      ends[2] = b(queries.getFirst()), ends[3] = b(queries.getCount());
      for (int i : {0, 1})
        ends[i] = select(equal(index, first), ends[2 + i], ends[i]);
    }
    Expr hasStart = equal(begin, 0);
    b.branch(hasStart & equal(end, tiles), store, [&] {
      b.make<PublishOp>(problem, attend.getOut(), attend.getLse(), hasStart, queries.getCount());
      return Exprs{};
    });
    return ends;
  };
  Exprs ends(remembers ? 4 : 0, b.i32(0));
  ends.push_back(b(deal.getBegin()));
  ends = b.all(b.loop(first, limit, b.i32(1), ends, attendTo).getResults().drop_back());
  if (isWhole)
    return;
  // Another role does it, as soon as it has nothing else to do.
  if (meets && schedule.producer)
    announce();

  auto splits = [&] {
    for (Expr index : remembers ? Exprs{} : Exprs{first, max(limit - 1, first)}) {
      auto queries = b.make<QueriesOp>(problem, index);
      ends.append({b(queries.getFirst()), b(queries.getCount())});
    }
    SmallVector<Value> all{deal.getHeadOwner(),
                           deal.getHeadParts(),
                           ends[0],
                           ends[1],
                           deal.getTailParts(),
                           ends[2],
                           ends[3]};
    if (tickets)
      llvm::append_range(all, tickets.getResults());
    return all;
  };
  if (meets)
    return makeOnSplits<MergeOp>(b, problem, splits());
  makeOnSplits<StoreSplitsOp>(b, problem, splits());
  addSecondLaunch(decode);
}

struct SplitKV : impl::SplitKVBase<SplitKV> {
  void runOnOperation() override {
    SmallVector<DecodeOp> decodes;
    getOperation().walk([&](DecodeOp op) { decodes.push_back(op); });
    for (DecodeOp op : decodes) {
      tile::Builder b(op);
      FailureOr<Decode> decode = Decode::of(problemOf(b, op));
      if (failed(decode))
        return signalPassFailure();
      split(b, *decode, op.getScores());
      op.erase();
    }
  }
};

} // namespace
} // namespace mla
