// Writes a decode's results, and publishes and merges the parts of its split sequences.

#include "Rendezvous.h"
#include "Workspace.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERMERGE
#include "mla/Passes.h.inc"

namespace {

Outputs outputsOf(const Decode &decode) {
  return {decode.problem.getOut(), decode.problem.getLse(), decode.problem.getSinks()};
}

Exprs lower(tile::Builder &b, const Decode &decode, StoreResultOp op) {
  QueryRows rows = decode.rowsOf(b.iota({decode.schedule.rows, 1}), b(op.getQueries()));
  storeResult(b, b(op.getValues()), b(op.getLse()), rows, b(op.getFirstQuery()),
              {b.i32(0), decode.valueShape().cols, decode.spec.latent}, outputsOf(decode));
  return {};
}

Exprs lower(tile::Builder &b, const Decode &decode, StoreNanOp op) {
  Expr nan = b.f32(std::numeric_limits<double>::quiet_NaN()), first = b(op.getFirstQuery());
  int columns = decode.valueShape().cols;
  int heads = decode.spec.heads;
  b.loop(b.i32(0), b(op.getQueries()) * heads, b.i32(1), {}, [&](Expr row, Exprs) {
    row = row.broadcast({1, 1});
    storeResult(b, nan.broadcast({1, columns}), nan.broadcast({1, 1}),
                {row / heads, row % heads, row >= 0}, first,
                {b.i32(0), columns, decode.spec.latent},
                {decode.problem.getOut(), decode.problem.getLse()});
    return Exprs{};
  });
  return {};
}

Exprs lower(tile::Builder &b, const Decode &decode, PublishOp op) {
  Expr isPresent = decode.rowsOf(b.iota({decode.schedule.rows, 1}), b(op.getQueries())).isPresent;
  Workspace(b, decode).publish(b(op.getIsTail()), b(op.getValues()), b(op.getLse()), isPresent);
  return {};
}

Exprs lower(tile::Builder &b, const Decode &decode, StoreSplitsOp op) {
  ValueRange splits = op.getOperands().drop_front();
  Expr index = b.iota({1, ceilPowerOfTwo(splits.size())}), words = b.i32(0);
  for (auto [i, value] : llvm::enumerate(splits))
    words = select(equal(index, i), b(value), words);
  Threads threads = threadsOf(op);
  b.store({Workspace(b, decode).lineOf(decode.range(b)), b.i32(0).broadcast({1, 1})},
          words.pin(Layout::deal(powers(1, index.shape().cols), 1, threads)));
  return {};
}

Exprs lower(tile::Builder &b, const Decode &decode, LoadSplitsOp op) {
  Expr line = Workspace(b, decode).lineOf(decode.range(b));
  return llvm::map_to_vector(llvm::seq<int>(op.getNumResults()),
                             [&](int i) { return b.lookUp(line, b.i32(i), b.getI32Type()); });
}

/// The role that announces this workgroup; null for its own waves. A producer of one wave leaves
/// room for another in its warpgroup.
RoleAttr announcerOf(const Decode &decode) {
  RoleAttr role = decode.producerRole();
  return role && role.getWaves() == 1
             ? RoleAttr::get(role.getContext(), "rendezvous", 1, role.getRegisters())
             : role;
}

Exprs lower(tile::Builder &b, const Decode &decode, AnnounceOp op) {
  Workspace workspace(b, decode);
  b.role = announcerOf(decode);
  return announce({{workspace.lineOf(b(op.getHeadOwner())), b(op.getHeadParts())},
                   {workspace.lineOf(decode.range(b)), b(op.getTailParts())}},
                  decode.schedule.dieMerge);
}

/// One sequence's partials, and this workgroup's place among those that merge them.
struct Split {
  Expr owner, parts, rank, helpers, firstQuery, queries;
};

void mergeSplit(const Decode &decode, const Workspace &workspace, const Split &split,
                int partsAtOnce) {
  tile::Builder &b = split.parts.builder();
  int latent = decode.spec.latent;
  MergeTile tile = workspace.tileFor(partsAtOnce);
  int columnSlices = ceilDiv(latent, tile.cols);
  Expr lastRow =
      min(split.queries * decode.spec.heads - decode.firstRow(b), decode.schedule.rows) - 1;
  Expr slices = (lastRow + tile.rows) / tile.rows * columnSlices;

  b.loop(split.rank, slices, split.helpers, {}, [&](Expr slice, Exprs) {
    Expr firstRow = slice / columnSlices * tile.rows;
    Columns columns{slice % columnSlices * tile.cols, tile.cols, latent};
    // Reading the last row or part again takes fewer instructions than a mask.
    auto read = [&](Expr row, Expr part, Expr) {
      return workspace.read(split.owner, minUnsigned(row + firstRow, lastRow),
                            minUnsigned(part, split.parts - 1), columns);
    };
    // Only the largest tile has to serve more parts than it holds.
    Exprs merged = mergeParts(b, tile, split.parts, read, partsAtOnce < decode.schedule.mergeParts);
    QueryRows rows = decode.rowsOf(firstRow + b.iota({tile.rows, 1}), split.queries);
    storeResult(b, workspace.restore(merged[0]), merged[1], rows, split.firstQuery, columns,
                outputsOf(decode));
    return Exprs{};
  });
}

/// Ragged sequences have very different numbers of parts, so there are tiles of several shapes.
void mergeByParts(const Decode &decode, const Workspace &workspace, const Split &split, int most) {
  int fewer = std::max(most / 4, 2);
  if (fewer == most)
    return mergeSplit(decode, workspace, split, most);
  split.parts.builder().branch(
      split.parts > fewer, [&] { return mergeSplit(decode, workspace, split, most), Exprs{}; },
      [&] { return mergeByParts(decode, workspace, split, fewer), Exprs{}; });
}

void mergeEnds(tile::Builder &b, const Decode &decode, MergeOp op) {
  Workspace workspace(b, decode);
  Expr owners[] = {b(op.getHeadOwner()), decode.range(b)};
  Rendezvous ends[] = {{workspace.lineOf(owners[0]), b(op.getHeadParts())},
                       {workspace.lineOf(owners[1]), b(op.getTailParts())}};
  for (auto [end, owner] : llvm::zip(ends, owners))
    end.rank = owners[1] - owner, end.helpers = end.parts;
  for (auto [end, ticket] : llvm::zip(ends, op.getTickets()))
    end.ticket = b(ticket);
  if (!op.getTickets().empty())
    arrive(ends, decode.schedule.dieMerge);

  b.loop(b.i32(0), b.i32(2), b.i32(1), {}, [&](Expr which, Exprs) {
    auto pick = [&](Value head, Value tail) { return select(equal(which, 0), b(head), b(tail)); };
    Expr helpers = pick(ends[0].helpers, ends[1].helpers);
    b.when(helpers > 0, [&] {
      Split split{pick(owners[0], owners[1]),
                  pick(ends[0].parts, ends[1].parts),
                  pick(ends[0].rank, ends[1].rank),
                  helpers,
                  pick(op.getHeadQuery(), op.getTailQuery()),
                  pick(op.getHeadQueries(), op.getTailQueries())};
      mergeByParts(decode, workspace, split, decode.schedule.mergeParts);
    });
    return Exprs{};
  });
}

Exprs lower(tile::Builder &b, const Decode &decode, MergeOp op) {
  // The announcer also tells what to merge, so that the others need no registers to remember it.
  if (RoleAttr role = announcerOf(decode); role && !op.getTickets().empty())
    for (OpOperand &each : op->getOpOperands().drop_front())
      each.set(b.localLoad(handOff(role, {b(each.get()).broadcast({1, 1})})[0]).extract());
  b.when(b(op.getHeadParts()) + b(op.getTailParts()) > 0, [&] { mergeEnds(b, decode, op); });
  return {};
}

struct LowerMerge : impl::LowerMergeBase<LowerMerge> {
  void runOnOperation() override {
    auto each = [](auto &&...arguments) { return lower(arguments...); };
    if (failed(lowerEach<StoreResultOp, StoreNanOp, PublishOp, StoreSplitsOp, LoadSplitsOp,
                         AnnounceOp, MergeOp>(getOperation(), each)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
