// Writes a decode's results, and publishes and merges the parts of its split sequences.

#include "Merging.h"
#include "Rendezvous.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERMERGE
#include "mla/Passes.h.inc"

namespace {

/// Narrow partials are integers under a scale for each block of a row, and are rounded by adding
/// this: the sum's last 16 bits hold them, with a bias of 2^15.
constexpr int scaleBlock = 64, largestNarrow = 32767;
constexpr double roundingShift = (3 << 22) + (1 << 15);
constexpr int roundingBits = 0x4b400000;

/// Each workgroup has a line of the workspace for its rendezvous, and then two slots: for the head
/// of its share, and for the tail. A slot holds the rows' values, their LSEs, and their scales.
struct Workspace {
  static constexpr int lineBytes = 128;
  Expr base;
  Type element;
  int rowBytes, lseOffset, scalesOffset, blocks, slotBytes, stride;
  /// The order of the low bits of a column's number. Lanes that hold only pairs of neighbours would
  /// write half sectors, so the columns that a lane has are put together.
  Bases order;

  Workspace(tile::Builder &b, const Decode &decode) : base(Params(b, "scratch").address()) {
    bool isNarrow = decode.schedule.narrowParts;
    int rows = decode.schedule.rows;
    element = isNarrow ? Type(b.getI16Type()) : b.getF32Type();
    rowBytes = decode.spec.latent * bitsOf(element) / 8;
    lseOffset = rows * rowBytes;
    scalesOffset = lseOffset + rows * 4;
    blocks = isNarrow ? decode.valueShape().cols / scaleBlock : 0;
    slotBytes = llvm::alignTo(scalesOffset + rows * blocks * 4, lineBytes);
    stride = lineBytes + 2 * slotBytes;
    setLaunchValue(b.kernel, "scratch_bytes", stride);
    constexpr int mixedColumns = 32;
    if (Layout layout = decode.valueProduct().layouts()[2];
        isNarrow && layout.run(powers(1, mixedColumns), 4) < 4)
      order = layout.registersFirst(mixedColumns);
  }

  Expr lineOf(Expr workgroup) const {
    tile::Builder &b = workgroup.builder();
    Expr row = b.workgroupId(1);
    return advance(base, (row * workgroupCount(b) + workgroup).toI64() * stride);
  }
  Expr slotsOf(Expr workgroup) const { return advance(lineOf(workgroup), lineBytes); }
};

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
  Workspace workspace(b, decode);
  Expr slot = workspace.slotsOf(b.workgroupId(0));
  slot = advance(slot, b(op.getIsTail()).to(b.getI32Type()) * workspace.slotBytes);
  Expr row = b.iota({decode.schedule.rows, 1}), values = b(op.getValues());
  Expr isPresent = decode.rowsOf(row, b(op.getQueries())).isPresent;
  if (workspace.blocks) {
    // Magnitudes compare as integers, with NaN above all, so a NaN reaches the scale.
    constexpr int smallestMagnitude = 20 << f32MantissaBits;
    Expr largest = (values.bitcast(b.getI32Type()) & INT32_MAX)
                       .reduce(Combiner::Max, {decode.schedule.rows, workspace.blocks});
    Expr scales = max(largest, smallestMagnitude).bitcast(b.getF32Type()) * (1. / largestNarrow);
    b.store(
        {advance(slot, workspace.scalesOffset), row * (4 * workspace.blocks), isPresent, {}, 0, 4},
        scales);
    values = values * divideFast(b.f32(1), scales) + roundingShift;
    values = values.bitcast(b.getI32Type()).to(workspace.element);
  }
  b.store({slot, row * workspace.rowBytes, isPresent, {}, decode.spec.latent},
          values.reorder(workspace.order));
  b.store({advance(slot, workspace.lseOffset), row * 4, isPresent, {}, 0, 4}, b(op.getLse()));
  return {};
}

Exprs lower(tile::Builder &b, const Decode &decode, StoreSplitsOp op) {
  ValueRange splits = op.getOperands().drop_front();
  Expr index = b.iota({1, ceilPowerOfTwo(splits.size())}), words = b.i32(0);
  for (auto [i, value] : llvm::enumerate(splits))
    words = select(equal(index, i), b(value), words);
  Threads threads = threadsOf(op);
  b.store({Workspace(b, decode).lineOf(b.workgroupId(0)), b.i32(0).broadcast({1, 1})},
          words.pin(Layout::deal(powers(1, index.shape().cols), 1, threads)));
  return {};
}

Exprs lower(tile::Builder &b, const Decode &decode, LoadSplitsOp op) {
  Expr line = Workspace(b, decode).lineOf(b.workgroupId(0));
  return llvm::map_to_vector(llvm::seq<int>(op.getNumResults()),
                             [&](int i) { return b.lookUp(line, b.i32(i), b.getI32Type()); });
}

Exprs lower(tile::Builder &b, const Decode &decode, AnnounceOp op) {
  Workspace workspace(b, decode);
  b.role = decode.producerRole();
  Exprs tickets = announce({{workspace.lineOf(b(op.getHeadOwner())), b(op.getHeadParts())},
                            {workspace.lineOf(b.workgroupId(0)), b(op.getTailParts())}});
  if (!b.role)
    return tickets;
  return llvm::map_to_vector(
      handOff(b.role, {tickets[0].broadcast({1, 1}), tickets[1].broadcast({1, 1})}),
      [&](Value buffer) { return b.value<ExtractOp>(b.getI32Type(), b.localLoad(buffer)); });
}

Exprs lower(tile::Builder &b, const Decode &decode, MergeOp op) {
  Workspace workspace(b, decode);
  Expr owners[] = {b(op.getHeadOwner()), b.workgroupId(0)};
  Rendezvous ends[] = {{workspace.lineOf(owners[0]), b(op.getHeadParts())},
                       {workspace.lineOf(owners[1]), b(op.getTailParts())}};
  for (auto [end, owner] : llvm::zip(ends, owners))
    end.rank = b.workgroupId(0) - owner, end.helpers = end.parts;
  for (auto [end, ticket] : llvm::zip(ends, op.getTickets()))
    end.ticket = b(ticket);
  if (!op.getTickets().empty())
    arrive(ends);

  // If all help, each reads as much as it wrote, and should have all of that in flight at once.
  constexpr int registersInFlight = 64;
  Shape whole = decode.valueShape();
  int parts = decode.schedule.mergeParts, latent = decode.spec.latent;
  int perPart = std::min(whole.size(), threadsOf(op).count() * registersInFlight) / parts;
  MergeTile tile{std::max(perPart / whole.cols, 1), parts, std::min(perPart, whole.cols)};
  int columnSlices = ceilDiv(latent, tile.cols);
  int usedRows = std::min(whole.rows, decode.spec.heads * decode.spec.maxQueries);
  Expr slices = b.i32(ceilDiv(usedRows, tile.rows) * columnSlices);

  b.loop(b.i32(0), b.i32(2), b.i32(1), {}, [&](Expr which, Exprs) {
    auto pick = [&](Value head, Value tail) { return select(equal(which, 0), b(head), b(tail)); };
    Expr helpers = pick(ends[0].helpers, ends[1].helpers);
    Expr firstSlice = select(helpers > 0, pick(ends[0].rank, ends[1].rank), slices);
    Expr slots = workspace.slotsOf(pick(owners[0], owners[1]));
    Expr queries = pick(op.getHeadQueries(), op.getTailQueries());
    Expr count = pick(ends[0].parts, ends[1].parts);
    Expr lastRow = queries * decode.spec.heads - decode.firstRow(b) - 1;
    b.loop(firstSlice, slices, max(helpers, 1), {}, [&](Expr slice, Exprs) {
      Expr firstRow = slice / columnSlices * tile.rows;
      Columns columns{slice % columnSlices * tile.cols, tile.cols, latent};
      // Reading the last row or part again takes fewer instructions than a mask.
      auto read = [&](Expr row, Expr part, Expr) {
        row = minUnsigned(row + firstRow, lastRow), part = minUnsigned(part, count - 1);
        // The owner has the sequence at the tail of its share, and the others at the head.
        Expr slot = max(part * workspace.stride, workspace.slotBytes);
        Address lse{advance(slots, workspace.lseOffset), slot + row * 4, {}, {}, 0, 4};
        Address values{advance(slots, columns.start * (bitsOf(workspace.element) / 8)),
                       slot + row * workspace.rowBytes, columns.mask()};
        int count = row.shape().rows;
        Expr stored = b.load(values, {count, tile.cols}, workspace.element, /*isConstant=*/false);
        if (workspace.blocks) {
          Address scales{advance(slots, columns.start / scaleBlock * 4 + workspace.scalesOffset),
                         slot + row * (4 * workspace.blocks),
                         {},
                         {},
                         0,
                         4};
          stored = (stored.to(b.getI32Type()) | roundingBits).bitcast(b.getF32Type());
          stored =
              (stored - roundingShift) * b.load(scales, {count, ceilDiv(tile.cols, scaleBlock)},
                                                b.getF32Type(), /*isConstant=*/false);
        }
        return Exprs{b.load(lse, row.shape(), b.getF32Type(), /*isConstant=*/false), stored};
      };
      Exprs merged = mergeParts(b, tile, count, read);
      QueryRows rows = decode.rowsOf(firstRow + b.iota({tile.rows, 1}), queries);
      storeResult(b, merged[0].restore(workspace.order), merged[1], rows,
                  pick(op.getHeadQuery(), op.getTailQuery()), columns, outputsOf(decode));
      return Exprs{};
    });
    return Exprs{};
  });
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
