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

/// Each workgroup has two slots in the workspace: for the head of its share, and for the tail. A
/// slot holds the rows' values, and then their LSEs.
struct Workspace {
  Expr base;
  Type element;
  int rowBytes, lseOffset, slotBytes;
  /// The order of the low bits of a column's number. Lanes that hold only pairs of neighbours would
  /// write half sectors, so the columns that a lane has are put together.
  Bases order;

  Workspace(tile::Builder &b, const DecodePlan &plan) : base(b.pointerParam("scratch")) {
    constexpr int lineBytes = 128;
    element = plan.typeOf(plan.schedule.narrowParts ? ElementType::BF16 : ElementType::F32);
    rowBytes = plan.cache.getLatent() * bitsOf(element) / 8;
    lseOffset = plan.schedule.rows * rowBytes;
    slotBytes = llvm::alignTo(lseOffset + plan.schedule.rows * 4, lineBytes);
    setLaunchValue(b.kernel, "scratch_bytes", 2 * slotBytes);
    constexpr int mixedColumns = 32;
    if (Layout layout = plan.valueProduct().layouts()[2];
        plan.schedule.narrowParts && layout.run(powers(1, mixedColumns), 4) < 4)
      order = layout.registersFirst(mixedColumns);
  }

  Expr slotsOf(Expr workgroup) const {
    return advance(base, gridIndex(workgroup).toI64() * (2 * slotBytes));
  }
};

/// `values` in the type of the parts. They are rounded where they are made, so that a result and a
/// part share that work, and all of them never exist in f32 a second time.
Expr roundAtSource(tile::Builder &b, const DecodePlan &plan, Value values) {
  OpBuilder::InsertionGuard guard(b);
  b.setInsertionPointAfterValue(values);
  return b(values).to(
      plan.typeOf(plan.schedule.narrowParts ? ElementType::BF16 : ElementType::F32));
}

Exprs lower(tile::Builder &b, const DecodePlan &plan, StoreResultOp op) {
  bool isLikePart =
      !op.getSinks() && cast<MemRefType>(op.getOut().getType()).getElementType().isBF16();
  Expr values = isLikePart ? roundAtSource(b, plan, op.getValues()) : b(op.getValues());
  QueryRows rows = plan.rowsOf(b.iota({plan.schedule.rows, 1}), b(op.getQueries()));
  storeResult(b, values, b(op.getValueLse()), rows, b(op.getFirstQuery()),
              {b.i32(0), plan.valueShape().cols, plan.cache.getLatent()}, op.getOut(),
              static_cast<bool>(op.getSinks()));
  return {};
}

Exprs lower(tile::Builder &b, const DecodePlan &plan, PublishOp op) {
  Workspace workspace(b, plan);
  Expr slot = workspace.slotsOf(b.workgroupId(0));
  slot = advance(slot, b(op.getIsTail()).to(b.getI32Type()) * workspace.slotBytes);
  Expr row = b.iota({plan.schedule.rows, 1});
  Expr isPresent = plan.rowsOf(row, b(op.getQueries())).isPresent;
  b.store({slot, row * workspace.rowBytes, isPresent, {}, plan.cache.getLatent()},
          roundAtSource(b, plan, op.getValues()).reorder(workspace.order));
  b.store({advance(slot, workspace.lseOffset), row * 4, isPresent, {}, 0, 4}, b(op.getValueLse()));
  return {};
}

Exprs lower(tile::Builder &b, const DecodePlan &, AnnounceOp op) {
  return announce(
      {{b(op.getHeadOwner()), b(op.getHeadParts())}, {b.workgroupId(0), b(op.getTailParts())}});
}

Exprs lower(tile::Builder &b, const DecodePlan &plan, MergeOp op) {
  Workspace workspace(b, plan);
  Rendezvous ends[] = {{b(op.getHeadOwner()), b(op.getHeadParts()), b(op.getHeadTicket())},
                       {b.workgroupId(0), b(op.getTailParts()), b(op.getTailTicket())}};
  arrive(ends);

  // If all help, each reads as much as it wrote, and should have all of that in flight at once.
  constexpr int registersInFlight = 64;
  Shape whole = plan.valueShape();
  int parts = plan.schedule.mergeParts, latent = plan.cache.getLatent();
  int perPart = std::min(whole.size(), threadsOf(op).count() * registersInFlight) / parts;
  MergeTile tile{std::max(perPart / whole.cols, 1), parts, std::min(perPart, whole.cols)};
  int columnSlices = ceilDiv(latent, tile.cols);
  int usedRows = std::min(whole.rows, plan.heads * plan.batch.getQueries());
  Expr slices = b.i32(ceilDiv(usedRows, tile.rows) * columnSlices);

  b.loop(b.i32(0), b.i32(2), b.i32(1), {}, [&](Expr which, Exprs) {
    auto pick = [&](Value head, Value tail) { return select(equal(which, 0), b(head), b(tail)); };
    Expr helpers = pick(ends[0].helpers, ends[1].helpers);
    Expr firstSlice = select(helpers > 0, pick(ends[0].rank, ends[1].rank), slices);
    Expr slots = workspace.slotsOf(pick(ends[0].owner, ends[1].owner));
    Expr queries = pick(op.getHeadQueries(), op.getTailQueries());
    Expr count = pick(ends[0].parts, ends[1].parts);
    Expr rowsBefore = plan.rowBlocks() > 1 ? b.workgroupId(1) * whole.rows : b.i32(0);
    Expr lastRow = queries * plan.heads - rowsBefore - 1;
    b.loop(firstSlice, slices, max(helpers, 1), {}, [&](Expr slice, Exprs) {
      Expr firstRow = slice / columnSlices * tile.rows;
      Columns columns{slice % columnSlices * tile.cols, tile.cols, latent};
      // Reading the last row or part again takes fewer instructions than a mask.
      auto read = [&](Expr row, Expr part, Expr) {
        row = minUnsigned(row + firstRow, lastRow), part = minUnsigned(part, count - 1);
        // The owner has the sequence at the tail of its share, and the others at the head.
        Expr slot = max(part * 2, 1) * workspace.slotBytes;
        Address lse{advance(slots, workspace.lseOffset), slot + row * 4, {}, {}, 0, 4};
        Address values{advance(slots, columns.start * (bitsOf(workspace.element) / 8)),
                       slot + row * workspace.rowBytes, columns.mask()};
        return Exprs{b.load(lse, row.shape(), b.getF32Type(), /*isConstant=*/false),
                     b.load(values, {row.shape().rows, tile.cols}, workspace.element,
                            /*isConstant=*/false)};
      };
      Exprs merged = mergeParts(b, tile, count, read);
      QueryRows rows = plan.rowsOf(firstRow + b.iota({tile.rows, 1}), queries);
      storeResult(b, merged[0].restore(workspace.order), merged[1], rows,
                  pick(op.getHeadQuery(), op.getTailQuery()), columns, op.getOut(),
                  static_cast<bool>(op.getSinks()));
      return Exprs{};
    });
    return Exprs{};
  });
  finish(ends);
  return {};
}

struct LowerMerge : impl::LowerMergeBase<LowerMerge> {
  void runOnOperation() override {
    auto each = [](tile::Builder &b, const DecodePlan &plan, auto op) {
      return lower(b, plan, op);
    };
    if (failed(lowerEach<StoreResultOp, PublishOp, AnnounceOp, MergeOp>(getOperation(), each)))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
