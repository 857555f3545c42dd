// What all rings share: a cursor that walks the same iterations as a loop, some steps ahead.
//
// At each step it starts the fetches of its iteration, and reads the indices that the next one's
// addresses depend on. If the loop is never empty, the cursor walks the enclosing loop too, so that
// the ring stays full from one sequence into the next. What the enclosing loop itself reads from
// constant memory is then read an iteration ahead. Fetches and index reads touch memory that the
// launch does not write, so they may happen at any time.

#ifndef MLA_DIALECT_TILE_TRANSFORMS_PIPELINER_H
#define MLA_DIALECT_TILE_TRANSFORMS_PIPELINER_H

#include "CodeMotion.h"
#include "mla/Dialect/Tile/Builder.h"

namespace mla::tile {

struct Ring {
  FetchOp fetch;
  CopyPlan plan;
  mlir::Value buffer;

  bool isStaged() const { return plan.bytes == 0; }
  /// How many elements one load moves into registers.
  int stagedRun() const;
  /// The tile as it waits in registers. Single narrow elements travel as whole words, since packing
  /// them would wait for their loads.
  mlir::RankedTensorType stagedType() const;
};

/// The next iteration whose fetches are to start.
struct Cursor {
  /// How many iterations follow the one that the loop is at, or the cursor's distance if that is
  /// fewer. Once it is less, the cursor has started them all.
  Expr ahead;
  Expr outer, inner, end;
  Exprs invariants; ///< What the addresses take from the enclosing loop's body.
  Exprs indices;    ///< What they read from memory.
  Exprs staged;     ///< The previous step's tiles that pass through registers.

  Exprs flatten() const;
  /// A cursor of the same form, with the first values of `flat`.
  Cursor with(llvm::ArrayRef<Expr> flat) const;
};

class Pipeliner {
public:
  explicit Pipeliner(mlir::scf::ForOp loop) : inner(loop), b(loop) {}
  virtual ~Pipeliner() = default;
  mlir::LogicalResult run();

protected:
  /// Sets the distance, and gives each ring its buffer.
  virtual mlir::LogicalResult allocate() = 0;
  /// Takes the first steps. Gives what the loop carries besides the cursor, then what `settle`
  /// takes.
  virtual std::pair<Exprs, Exprs> fill(Cursor &cursor) = 0;
  /// Follows `fill`, behind the work that its fetches have overtaken.
  virtual void settle(llvm::ArrayRef<Expr>) {}
  /// Rewrites the loop's body. Gives the next cursor, flattened, and the next `carried`.
  virtual Exprs iterate(const Cursor &cursor, llvm::ArrayRef<Expr> carried) = 0;

  Expr isLive(const Cursor &cursor) const { return equal(cursor.ahead, distance); }
  /// Every step takes one from `ahead`, and finding a further iteration adds one.
  Cursor ifLive(const Cursor &cursor, llvm::function_ref<Cursor()> change);
  /// Past the last iteration the cursor rests on that one, so that its reads stay in bounds.
  Cursor advance(const Cursor &cursor);
  /// Computes the fetches' operands at the cursor.
  mlir::IRMapping addressesAt(const Cursor &cursor);
  /// Loads a ring's tile into registers; `rows` replaces the fetch's own, unless it is null.
  Expr stage(const Ring &ring, const mlir::IRMapping &addresses, mlir::Value rows = {});
  void unstage(const Ring &ring, Expr staged, mlir::Value slot);
  /// Left to their first use, the wait would be for whatever has been started by then, too.
  void awaitEarlyLoads();
  mlir::scf::ForOp nest() const { return outer ? outer : inner; }

  mlir::scf::ForOp inner, outer;
  Builder b;
  int distance = 1;
  llvm::SmallVector<Ring> rings;
  llvm::SmallVector<mlir::Value> indices;

private:
  mlir::LogicalResult analyze();
  Expr zeroOf(mlir::Type type);
  Exprs zerosUnless(Expr condition, llvm::function_ref<Exprs()> compute);
  /// Whether they fit beside the inner loop's results in half of a lane's registers.
  bool hasRoomForEarlyLoads();
  /// What the enclosing loop reads from constant memory in iteration `index`.
  Exprs loadEarly(Expr index);
  /// Adds carried values, which for now pass through unchanged.
  mlir::scf::ForOp carry(mlir::scf::ForOp loop, mlir::ValueRange initial);
  Exprs lookUp(const mlir::IRMapping &map, llvm::ArrayRef<mlir::Value> values);
  /// Puts the cursor at the start of an iteration of the enclosing loop.
  void enter(Cursor &cursor);
  mlir::IRMapping mappingAt(const Cursor &cursor);
  void readIndices(Cursor &cursor);

  Slice addressSlice, indexSlice, outerSlice, earlySlice;
  llvm::SmallVector<mlir::Value> invariants, earlyLoads;
};

/// Copies straight into slots of shared memory.
mlir::LogicalResult formCopyRings(mlir::scf::ForOp loop);
/// Keeps the next iteration's tiles in registers.
mlir::LogicalResult formStagedRings(mlir::scf::ForOp loop);

} // namespace mla::tile

#endif // MLA_DIALECT_TILE_TRANSFORMS_PIPELINER_H
