// Warp specialization: gives each role that the kernel names a program of its own.
//
// Each role starts as a copy of the whole kernel. It keeps the effects that name it, its own ends
// of the pipes, and whatever those need. So nothing is partitioned by guesswork: tiles cross
// between roles only at a fetch or a handoff, and every role works out the scalars for itself.

#include "mla/Dialect/Tile/Builder.h"
#include "mla/Passes.h"
#include "mlir/Transforms/GreedyPatternRewriteDriver.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_SPECIALIZEWARPS
#include "mla/Passes.h.inc"

namespace {

constexpr int defaultSlots = 3;

RoleAttr ownWavesOf(func::FuncOp kernel) {
  return RoleAttr::get(kernel.getContext(), "consumer", 1 << threadsOf(kernel).waveBits,
                       static_cast<int>(launchValue(kernel, "registers")));
}

/// The role that fills the buffers of a fetch or a handoff; null for other ops.
RoleAttr senderOf(Operation *op) {
  if (auto handoff = dyn_cast<HandoffOp>(op); handoff && !handoff.getRole())
    return ownWavesOf(op->getParentOfType<func::FuncOp>());
  return llvm::TypeSwitch<Operation *, RoleAttr>(op)
      .Case<FetchOp, TmaFetchOp, HandoffOp>([](auto each) { return each.getRoleAttr(); })
      .Default(RoleAttr());
}

int depthOf(Operation *op) {
  for (Attribute slots : {op->getAttr("slots"), op->getParentOp()->getAttr(slotsAttrName)})
    if (slots)
      return cast<IntegerAttr>(slots).getInt();
  return defaultSlots;
}

bool hasEffect(Operation *op) {
  return !op->hasTrait<OpTrait::IsTerminator>() && !wouldOpBeTriviallyDead(op);
}

/// Whether a value that a loop carries can change anything but other such values.
bool matters(scf::ForOp loop, unsigned index) {
  SetVector<Value> reached;
  auto reach = [&](Operation *op, unsigned i) {
    reached.insert(op->getResult(i));
    if (auto carrier = dyn_cast<scf::ForOp>(op))
      reached.insert(carrier.getRegionIterArg(i));
  };
  reach(loop, index);
  for (size_t next = 0; next < reached.size(); ++next)
    for (OpOperand &use : reached[next].getUses()) {
      Operation *user = use.getOwner();
      auto carrier = dyn_cast<scf::ForOp>(user);
      if (isa<scf::YieldOp>(user) && isa<scf::ForOp, scf::IfOp>(user->getParentOp()))
        reach(user->getParentOp(), use.getOperandNumber());
      else if (carrier && carrier.getTiedLoopResult(&use))
        reach(user, carrier.getTiedLoopResult(&use).getResultNumber());
      else if (!wouldOpBeTriviallyDead(user))
        return true;
      else
        reached.insert_range(user->getResults());
    }
  return false;
}

/// MLIR's own patterns do the rest, but they do not see that a cycle through a loop is dead.
void eraseDeadCode(func::FuncOp kernel) {
  kernel.walk([](scf::ForOp loop) {
    for (BlockArgument carried : loop.getRegionIterArgs())
      if (!matters(loop, carried.getArgNumber() - 1))
        loop.getTiedLoopYieldedValue(carried)->set(carried);
  });
  RewritePatternSet patterns(kernel.getContext());
  scf::ForOp::getCanonicalizationPatterns(patterns, kernel.getContext());
  scf::IfOp::getCanonicalizationPatterns(patterns, kernel.getContext());
  (void)applyPatternsGreedily(kernel, std::move(patterns));
}

/// Ops of one block whose buffers travel together.
using Parcel = SmallVector<Operation *>;

SmallVector<Parcel> parcelsIn(Operation *scope) {
  llvm::MapVector<std::tuple<Block *, Attribute, int, int, int>, Parcel> parcels;
  scope->walk([&](Operation *op) {
    RoleAttr sender = senderOf(op);
    if (!sender)
      return;
    // A handoff must not wait for a later one, if that may depend on its readers.
    auto handoff = dyn_cast<HandoffOp>(op);
    int turn = llvm::count_if(
        llvm::make_range(op->getBlock()->begin(), op->getIterator()), [&](Operation &earlier) {
          return handoff && holds<HandoffOp>(&earlier) && senderOf(&earlier) != sender;
        });
    parcels[{op->getBlock(), sender, depthOf(op), handoff ? 1 + handoff.getLate() : 0, turn}]
        .push_back(op);
  });
  return llvm::to_vector(llvm::make_second_range(parcels));
}

/// Tiles that cross between roles by any other way than a pipe would not be ordered.
LogicalResult checkOwnData(WarpSpecializeOp all) {
  RoleOp main = *all.getOps<RoleOp>().begin();
  bool ordersGlobal = false;
  main.walk([&](BarrierOp barrier) { ordersGlobal |= barrier.getGlobal(); });
  WalkResult walk = all.walk([&](Operation *op) -> WalkResult {
    auto role = op->getParentOfType<RoleOp>();
    if (isa<UnrealizedConversionCastOp>(op) &&
        !llvm::any_of(op->getOperandTypes(), llvm::IsaPred<PipeType>))
      return emitError(op->getLoc(), "the role '")
             << role.getRole().getName()
             << "' needs what another one does here; only a tile.handoff passes data between them";
    if (auto load = dyn_cast<LoadOp>(op);
        load && !load.getConstant() && ordersGlobal && role != main)
      return op->emitOpError("must be constant: no barrier orders it with another role's stores");
    return WalkResult::advance();
  });
  return failure(walk.wasInterrupted());
}

/// Whether one pipe can serve for both: they have the same ends, and no role holds a slot of each.
bool canShare(PipeOp first, PipeOp second) {
  auto endsOf = [](PipeOp pipe) {
    DenseSet<std::pair<Operation *, OperationName>> ends;
    for (Operation *user : pipe->getUsers())
      ends.insert({user->getParentOfType<RoleOp>(), user->getName()});
    return ends;
  };
  for (Operation *one : first->getUsers())
    for (Operation *other : second->getUsers())
      if (isa<WaitOp>(one) && isa<WaitOp>(other) &&
          (one->getBlock()->findAncestorOpInBlock(*other) ||
           other->getBlock()->findAncestorOpInBlock(*one)))
        return false;
  return first.getType() == second.getType() && first.getDepth() == second.getDepth() &&
         endsOf(first) == endsOf(second);
}

/// Loops that follow each other share a pipe where they can, and so its memory.
void sharePipes(func::FuncOp kernel) {
  SmallVector<PipeOp> kept;
  for (PipeOp pipe : llvm::to_vector(llvm::reverse(kernel.front().getOps<PipeOp>()))) {
    PipeOp *other = llvm::find_if(kept, [&](PipeOp each) { return canShare(each, pipe); });
    if (other == kept.end()) {
      kept.push_back(pipe);
      continue;
    }
    pipe.replaceAllUsesWith(other->getResult());
    pipe.erase();
  }
}

class Specializer {
public:
  explicit Specializer(func::FuncOp kernel) : kernel(kernel), b(kernel) {}

  LogicalResult run() {
    eraseUnusedOps(kernel);
    SetVector<RoleAttr> roles;
    kernel.walk([&](Operation *op) {
      for (RoleAttr role : {senderOf(op), op->getAttrOfType<RoleAttr>(roleAttrName)})
        if (role)
          roles.insert(role);
    });
    if (roles.empty())
      return success();
    if (holds<WarpSpecializeOp>(kernel))
      return kernel.emitOpError("names roles, but its warps are specialized already");
    main = ownWavesOf(kernel);
    roles.remove(main);
    roles.insert(main);

    // All waves run the opening that only computes, and roles take the scalars from it.
    Block &body = kernel.front();
    auto rest = llvm::find_if(body.without_terminator(), [](Operation &op) {
      return (hasEffect(&op) && !isa<AwaitPreviousOp, AdmitNextOp>(op)) ||
             holds<FetchOp, TmaFetchOp, HandoffOp>(&op);
    });
    SmallVector<Operation *> program, own;
    for (Operation &op : body.without_terminator())
      if (!op.isBeforeInBlock(&*rest))
        program.push_back(&op), own.push_back(&op);
      else if (llvm::any_of(op.getResultTypes(), llvm::IsaPred<TensorType, SharedType, PipeType>))
        program.push_back(&op);

    b.setInsertionPoint(body.getTerminator());
    auto all = b.make<WarpSpecializeOp>();
    Block *list = b.createBlock(&all.getRoles());
    // Small roles come last, where they can share a warpgroup.
    auto order = llvm::to_vector(llvm::reverse(roles));
    llvm::stable_sort(llvm::drop_begin(order),
                      [](RoleAttr a, RoleAttr b) { return a.getWaves() > b.getWaves(); });
    for (RoleAttr role : order) {
      b.setInsertionPointToEnd(list);
      auto op = b.make<RoleOp>(role);
      b.createBlock(&op.getRegion());
      IRMapping map;
      for (Operation *each : program)
        b.clone(*each, map);
      b.make<YieldOp>();
    }
    for (Operation *op : llvm::reverse(own))
      op->erase();

    for (RoleOp role : all.getOps<RoleOp>())
      keepOwnEffects(role);
    eraseDeadCode(kernel);
    if (failed(checkOwnData(all)))
      return failure();
    all.walk([&](UnrealizedConversionCastOp standIn) { receive(standIn); });
    sharePipes(kernel);
    return success();
  }

private:
  func::FuncOp kernel;
  tile::Builder b;
  RoleAttr main;
  /// One for each parcel. Every role has them in the same order.
  SmallVector<Value> pipes;

  Value makePipe(const Parcel &parcel) {
    SmallVector<Type> tiles;
    for (Operation *op : parcel)
      for (Type buffer : op->getResultTypes())
        tiles.push_back(cast<SharedType>(buffer).getTile());
    b.setInsertionPointToStart(&kernel.front());
    return b.make<PipeOp>(b.getType<PipeType>(tiles), depthOf(parcel.front()));
  }

  /// Erases another role's op. Whatever it gives or writes gets a stand-in, which must end up
  /// unused.
  void leaveOut(Operation *op) {
    SmallVector<Value> lost(op->getResults());
    if (auto store = dyn_cast<LocalStoreOp>(op))
      if (auto alloc = View::of(store.getBuffer()).root.getDefiningOp<AllocOp>())
        lost.push_back(alloc);
    for (Value value : lost) {
      b.setInsertionPointAfterValue(value);
      value.replaceAllUsesWith(
          UnrealizedConversionCastOp::create(b, op->getLoc(), value.getType(), ValueRange())
              .getResult(0));
    }
    op->erase();
  }

  void keepOwnEffects(RoleOp role) {
    SmallVector<Operation *> foreign;
    role.getBody()->walk([&](Operation *op) {
      auto named = dyn_cast_or_null<RoleAttr>(op->removeAttr(roleAttrName));
      if ((named ? named : main) != role.getRole() && hasEffect(op) &&
          !isa<scf::SCFDialect>(op->getDialect()) && !isa<AwaitPreviousOp>(op) &&
          !op->getParentOfType<LeaderOp>())
        foreign.push_back(op);
    });
    llvm::for_each(foreign, [&](Operation *op) { leaveOut(op); });
    for (auto [i, parcel] : llvm::enumerate(parcelsIn(role))) {
      if (i == pipes.size())
        pipes.push_back(makePipe(parcel));
      if (senderOf(parcel.front()) == role.getRole())
        send(parcel, pipes[i]);
      hold(parcel, pipes[i]);
    }
  }

  /// A role waits for a parcel only if it uses it, so until that is known it gets a pure stand-in.
  void hold(const Parcel &parcel, Value pipe) {
    b.setInsertionPoint(parcel.front());
    SmallVector<Type> types = cast<PipeType>(pipe.getType()).getBuffers();
    auto standIn = b.make<UnrealizedConversionCastOp>(types, pipe);
    ValueRange buffers = standIn.getResults();
    for (Operation *op : parcel) {
      op->replaceAllUsesWith(buffers.take_front(op->getNumResults()));
      buffers = buffers.drop_front(op->getNumResults());
      op->erase();
    }
  }

  void send(const Parcel &parcel, Value pipe) {
    b.setInsertionPoint(parcel.back());
    auto acquire = b.make<AcquireOp>(cast<PipeType>(pipe.getType()).getBuffers(), pipe);
    for (auto [op, buffer] : llvm::zip(parcel, acquire.getBuffers()))
      if (auto fetch = dyn_cast<FetchOp>(op))
        b.make<AsyncCopyOp>(fetch.getBase(), fetch.getOffsets(), fetch.getMask(), fetch.getRows(),
                            fetch.getWidthAttr(), fetch.getAlignment(), buffer);
      else if (auto boxes = dyn_cast<TmaFetchOp>(op))
        b.make<TmaCopyOp>(boxes.getMap(), boxes.getPage(), boxes.getRow(), boxes.getRows(), buffer,
                          Value(), Value());
    auto handoff = dyn_cast<HandoffOp>(parcel.front());
    // With its slot at hand, a tile is stored as it is made, and takes fewer registers. But
    // products should not wait for a slot that only their result needs.
    if (Block *block = acquire->getBlock(); handoff && block->getOps<AsyncMmaOp>().empty())
      acquire->moveBefore(&block->front());
    ValueRange buffers = acquire.getBuffers();
    for (Operation *op : parcel)
      for (Value tile : handoff ? op->getOperands() : ValueRange())
        b.make<LocalStoreOp>(tile, buffers.front()), buffers = buffers.drop_front();
    if (handoff && handoff.getLate())
      commitLate(handoff, pipe);
    else
      b.make<CommitOp>(pipe);
  }

  /// The last product gives the reader time to wake up.
  void commitLate(HandoffOp op, Value pipe) {
    auto loop = cast<scf::ForOp>(op->getParentOp());
    SmallVector<AsyncMmaOp> products = llvm::filter_to_vector(
        loop.getOps<AsyncMmaOp>(), [&](AsyncMmaOp each) { return each->isBeforeInBlock(op); });
    if (products.empty())
      b.setInsertionPointToStart(loop.getBody());
    else
      b.setInsertionPointAfter(products[std::max<int>(products.size() - 2, 0)]);
    Expr first = b(loop.getLowerBound());
    b.when(b(loop.getInductionVar()) > first, [&] { b.make<CommitOp>(pipe); });
    b.setInsertionPointAfter(loop);
    b.when(b(loop.getUpperBound()) > first, [&] { b.make<CommitOp>(pipe); });
  }

  void receive(UnrealizedConversionCastOp standIn) {
    Value pipe = standIn.getOperand(0);
    b.setInsertionPoint(standIn);
    standIn->replaceAllUsesWith(b.make<WaitOp>(standIn.getResultTypes(), pipe, Value()));
    b.setInsertionPoint(standIn->getBlock()->getTerminator());
    b.make<ReleaseOp>(pipe);
    standIn.erase();
  }
};

struct SpecializeWarps : impl::SpecializeWarpsBase<SpecializeWarps> {
  void runOnOperation() override {
    if (failed(requireTarget(getOperation())) || failed(Specializer(getOperation()).run()))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
