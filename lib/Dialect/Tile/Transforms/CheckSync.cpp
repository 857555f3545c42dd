// Checks a kernel's synchronization, with no GPU.
//
// Two waves of each role play their events along a few paths. Vector clocks say what each knows to
// have ended, so a finding holds for any timing: the waves' order here hides none. Each wave is
// taken to touch all of a buffer's view, and a copy or a product to run until a wait covers it.

#include "SyncTrace.h"
#include "mla/Passes.h"

#include <deque>

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_CHECKSYNC
#include "mla/Passes.h.inc"

namespace {

/// A time of a wave, or a count of an mbarrier's phases.
struct Moment {
  unsigned owner;
  int time;
};

/// The latest moments that are known to have passed, and those before which matrix units see what
/// threads have written.
struct Clock {
  SmallVector<int> passed, fenced;

  explicit Clock(size_t owners) : passed(owners), fenced(owners) {}
  bool knows(Moment moment) const { return passed[moment.owner] >= moment.time; }
  void join(const Clock &other) {
    for (size_t i = 0; i < passed.size(); ++i) {
      passed[i] = std::max(passed[i], other.passed[i]);
      fenced[i] = std::max(fenced[i], other.fenced[i]);
    }
  }
};

struct Wave {
  unsigned id, role;
  int stands; ///< For so many real ones.
  bool isFirst;
  Clock clock;
  size_t next = 0;
  int products = 0, groups = 0, instructions = 0; ///< How many it has started.

  /// A moment that nobody else knows of yet.
  Moment tick() { return {id, ++clock.passed[id]}; }
};

struct Access {
  Operation *op;
  Value buffer;
  AllocOp alloc;
  int64_t slot, begin, end; ///< The slot, and its addresses.
  bool isWrite;
  unsigned wave;
  std::pair<unsigned, size_t> instance; ///< The same for the waves that share one run of the op.
  int serial, instructions;             ///< Its product or group, and the copies up to its own.
  SmallVector<Moment, 1> ends = {};     ///< It has ended by any of these.
  bool isRead = false;                  ///< Of a write: whether anything has read it.

  bool meets(const Access &other) const {
    if (alloc != other.alloc || slot != other.slot)
      return begin < other.end && other.begin < end;
    int columns = shapeOf(alloc->getResult(0)).cols;
    int own = View::of(buffer).origin, theirs = View::of(other.buffer).origin;
    Shape mine = shapeOf(buffer), shape = shapeOf(other.buffer);
    int down = theirs / columns - own / columns, right = theirs % columns - own % columns;
    return -shape.rows < down && down < mine.rows && -shape.cols < right && right < mine.cols;
  }
};

struct Mbarrier {
  unsigned id;
  Moment setUp;
  int expected;
  std::vector<Clock> phases; ///< What was known as each ended. The last one is the current.
  int arrivals = 0, announced = 0, copied = 0;
  /// The waits that saw the last phase end. They would miss it once the current one has ended too.
  SmallVector<std::pair<Operation *, Moment>> waits = {};

  int ended() const { return static_cast<int>(phases.size()) - 1; }
};

/// Whether no read of a ring stands under a branch or a loop that its choice of a slot does not.
bool readsEverySlot(AllocOp alloc) {
  SmallVector<Operation *> reads =
      llvm::filter_to_vector(accessesOf(alloc), llvm::IsaPred<LocalLoadOp, AsyncMmaOp>);
  return alloc.getRing() && alloc.getType().getSlots() > 1 && !reads.empty() &&
         llvm::all_of(reads, [&](Operation *read) {
           return llvm::any_of(alloc->getUsers(), [&](Operation *slot) {
             return slot->getBlock() == read->getBlock();
           });
         });
}

class Player {
public:
  Player(func::FuncOp kernel, const Path &path) : target(targetOf(kernel)), path(path) {
    SmallVector<int> sizes;
    kernel.walk([&](RoleOp role) { sizes.push_back(role.getRole().getWaves()); });
    if (sizes.size() != path.roles.size())
      sizes.assign(1, 1 << threadsOf(kernel).waveBits);
    owners = 2 * sizes.size();
    kernel.walk(
        [&](MbarriersOp op) { firstIds[op] = std::exchange(owners, owners + op.getCount()); });
    for (auto [role, size] : llvm::enumerate(sizes))
      for (int i = 0; i < std::min(size, 2); ++i)
        waves.push_back({static_cast<unsigned>(waves.size()), static_cast<unsigned>(role),
                         std::max(size / 2, 1), i == 0, Clock(owners)});
  }

  /// Gives the first fault. On a path that may be impossible it is only a warning.
  std::optional<Diagnostic> play() {
    for (bool moved = true; std::exchange(moved, false);)
      for (Wave &wave : waves)
        if (faults.empty() && eventOf(wave) && step(wave, *eventOf(wave)))
          moved = true;
    if (faults.empty() && path.isComplete)
      checkEnd();
    // This is no race, and a reader may mean to skip a slot.
    if (refill)
      report(refill, /*isSure=*/false) << "fills a ring's slot again before it has been read";
    return faults.empty() ? std::nullopt : std::optional(std::move(faults.front()));
  }

private:
  const TargetInfo &target;
  const Path &path;
  unsigned owners;
  DenseMap<Operation *, unsigned> firstIds;
  std::vector<Wave> waves;
  std::map<unsigned, Mbarrier> mbarriers;
  std::deque<Access> accesses; ///< Of each op, slot and wave, only the latest.
  std::deque<Diagnostic> faults;
  Operation *refill = nullptr;

  Diagnostic &report(Operation *op, bool isSure = true) {
    using enum DiagnosticSeverity;
    return faults.emplace_back(op->getLoc(), path.isCertain && isSure ? Error : Warning)
           << (path.isCertain ? "'" : "if the roles take the paths that are guessed for them, '")
           << op->getName() << "' op ";
  }

  const Event *eventOf(const Wave &wave) const {
    const std::vector<Event> &events = path.roles[wave.role];
    return wave.next < events.size() ? &events[wave.next] : nullptr;
  }

  void checkEnd() {
    // Waves at a barrier may only be waiting for one that is stuck elsewhere.
    for (bool atBarriers : {false, true})
      for (Wave &wave : waves)
        if (const Event *event = eventOf(wave);
            event && isa<MbarrierWaitOp>(event->op) != atBarriers)
          report(event->op) << "waits for ever: "
                            << (atBarriers
                                    ? "not every role comes to meet it"
                                    : "an arrival, or bytes that one announces, are missing");
    for (Access &access : accesses)
      if (isa<TmaCopyOp>(access.op) &&
          llvm::none_of(waves, [&](Wave &wave) { return wave.clock.knows(access.ends.front()); }))
        report(access.op) << "may still run when the kernel ends";
  }

  /// Gives whether the wave could go on.
  bool step(Wave &wave, const Event &event) {
    Operation *op = event.op;
    if (isa<BarrierOp, VoteOp>(op))
      return meet(wave);
    if (auto wait = dyn_cast<MbarrierWaitOp>(op); wait && !await(wave, wait, event))
      return false;
    llvm::TypeSwitch<Operation *>(op)
        .Case<LocalLoadOp, LocalStoreOp>([&](auto each) {
          touch(wave, op, each.getBuffer(), event.scalars[0]).ends = {wave.tick()};
        })
        .Case([&](AsyncCopyOp copy) {
          wave.instructions += CopyPlan::of(copy).instructions;
          touch(wave, op, copy.getBuffer(), event.scalars[0]).serial = wave.groups + 1;
        })
        .Case([&](CommitCopiesOp) { ++wave.groups; })
        .Case([&](AwaitCopiesOp wait) { await(wave, wait, event.scalars[0]); })
        .Case([&](AsyncMmaOp product) {
          ++wave.products;
          const int64_t *slot = event.scalars.data();
          for (Value operand : {product.getA(), product.getB()})
            if (!isTile(operand.getType()))
              touch(wave, op, operand, *slot++).serial = wave.products;
        })
        .Case([&](MmaWaitOp wait) {
          end<AsyncMmaOp>(wave, wave.tick(), [&](const Access &each) {
            return each.serial + int64_t{wait.getPending()} <= wave.products;
          });
        })
        .Case([&](FenceOp fence) {
          if (fence.getKind() == FenceKind::Operands)
            wave.clock.fenced = wave.clock.passed;
        })
        .Case([&](MbarriersOp each) { setUp(wave, each); })
        .Case([&](TmaCopyOp each) { copy(wave, each, event); })
        .Case([&](MbarrierArriveOp each) { arrive(wave, each, event); });
    ++wave.next;
    return true;
  }

  bool isForAll(const Wave &wave) const {
    auto barrier = dyn_cast<BarrierOp>(eventOf(wave)->op);
    return wave.next < path.opening || (barrier && barrier.getAllRoles());
  }

  bool meet(Wave &wave) {
    bool isAll = isForAll(wave);
    SmallVector<Wave *> members;
    Clock all(owners);
    for (Wave &other : waves) {
      if (!isAll && other.role != wave.role)
        continue;
      if (!eventOf(other) || !isa<BarrierOp, VoteOp>(eventOf(other)->op) ||
          isForAll(other) != isAll)
        return false;
      members.push_back(&other);
      all.join(other.clock);
    }
    for (Wave *each : members)
      each->clock = all, ++each->next;
    return true;
  }

  Access &touch(Wave &wave, Operation *op, Value buffer, int64_t slot) {
    auto alloc = View::of(buffer).root.getDefiningOp<AllocOp>();
    if (int slots = alloc.getType().getSlots(); slot < 0 || slot >= slots)
      report(op) << "uses slot " << slot << " of a buffer that has " << slots;
    int64_t bytes = tileBytes(alloc.getType()), begin = *alloc.getAddress() + slot * bytes;
    Access access{op,
                  buffer,
                  alloc,
                  slot,
                  begin,
                  begin + bytes,
                  !isa<LocalLoadOp, AsyncMmaOp>(op),
                  wave.id,
                  {wave.next < path.opening ? 0 : wave.role, wave.next},
                  0,
                  wave.instructions};
    Access *own = nullptr;
    for (Access &other : accesses) {
      if (other.op == op && other.buffer == buffer && other.slot == slot && other.wave == wave.id)
        own = &other;
      if ((access.isWrite || other.isWrite) && other.instance != access.instance &&
          access.meets(other))
        order(other, access, wave.clock), other.isRead |= !access.isWrite;
    }
    if (own && own->isWrite && !own->isRead && readsEverySlot(alloc))
      refill = op;
    return own ? *own = access : accesses.emplace_back(access);
  }

  void order(const Access &earlier, const Access &later, const Clock &clock) {
    auto verb = [](const Access &each) { return each.isWrite ? "write" : "read"; };
    if (llvm::none_of(earlier.ends, [&](Moment end) { return clock.knows(end); })) {
      Diagnostic &error = report(later.op);
      error << verb(later) << "s slot " << later.slot
            << " of a buffer, and no wait or barrier orders that with the " << verb(earlier)
            << " by a '" << earlier.op->getName() << "'"
            << (earlier.wave == later.wave ? "" : " of another wave");
      error.attachNote(earlier.op->getLoc()) << "the other access";
    } else if (isa<AsyncMmaOp>(later.op) && !isa<TmaCopyOp>(earlier.op) &&
               llvm::none_of(earlier.ends,
                             [&](Moment end) { return clock.fenced[end.owner] >= end.time; })) {
      report(later.op) << "reads what a '" << earlier.op->getName()
                       << "' has written, with no 'tile.fence operands' between them";
    }
  }

  /// Those of the wave's running accesses that `isCovered` end by `moment`.
  template <typename Op>
  void end(Wave &wave, Moment moment, function_ref<bool(const Access &)> isCovered) {
    for (Access &each : accesses)
      if (each.wave == wave.id && isa<Op>(each.op) && isCovered(each) &&
          llvm::none_of(each.ends, [&](Moment end) { return wave.clock.knows(end); }))
        each.ends.push_back(moment);
  }

  /// Where the chip counts instructions, the wait's own figures must be true as well.
  void await(Wave &wave, AwaitCopiesOp wait, int64_t filled) {
    int64_t groups = wait.getGroups();
    int64_t left =
        target.queuesLoads ? std::clamp<int64_t>(filled, 0, groups) * wait.getCopies() : 0;
    end<AsyncCopyOp>(wave, wave.tick(), [&](const Access &each) {
      return each.serial + groups <= wave.groups && each.instructions + left <= wave.instructions;
    });
  }

  void setUp(Wave &wave, MbarriersOp op) {
    if (!wave.isFirst || (wave.next < path.opening && wave.role > 0))
      return;
    for (unsigned id : llvm::seq(firstIds[op], firstIds[op] + op.getCount())) {
      // Those of a loop are set up again, and their phases are counted anew.
      for (Wave &each : waves)
        each.clock.passed[id] = each.clock.fenced[id] = 0;
      mbarriers.insert_or_assign(
          id, Mbarrier{id, wave.tick(), static_cast<int>(op.getArrivals()), {Clock(owners)}});
    }
  }

  Mbarrier *find(Wave &wave, Operation *op, Value barriers, int64_t index) {
    auto row = barriers.getDefiningOp<MbarriersOp>();
    if (index < 0 || index >= row.getCount())
      return report(op) << "uses mbarrier " << index << " of " << row.getCount(), nullptr;
    auto found = mbarriers.find(firstIds[row] + index);
    if (found == mbarriers.end() || !wave.clock.knows(found->second.setUp))
      return report(op) << "uses an mbarrier with no barrier since it was set up", nullptr;
    return &found->second;
  }

  /// The same, for an op that counts towards the current phase.
  Mbarrier *enter(Wave &wave, Operation *op, Value barriers, int64_t index) {
    Mbarrier *barrier = find(wave, op, barriers, index);
    if (barrier && !wave.clock.knows({barrier->id, barrier->ended()}))
      report(op) << "may count towards either of two phases: it has not waited for the last to end";
    return faults.empty() ? barrier : nullptr;
  }

  void copy(Wave &wave, TmaCopyOp op, const Event &event) {
    Mbarrier *barrier =
        wave.isFirst ? enter(wave, op, op.getBarriers(), event.scalars[1]) : nullptr;
    if (!barrier)
      return;
    touch(wave, op, op.getBuffer(), event.scalars[0]).ends = {{barrier->id, barrier->ended() + 1}};
    barrier->copied += tileBytes(op.getBuffer().getType());
    endPhase(*barrier, op);
  }

  void arrive(Wave &wave, MbarrierArriveOp op, const Event &event) {
    Mbarrier *barrier = enter(wave, op, op.getBarriers(), event.scalars[0]);
    if (!barrier)
      return;
    if (op.getCopies())
      end<AsyncCopyOp>(wave, {barrier->id, barrier->ended() + 1},
                       [](const Access &) { return true; });
    barrier->arrivals += wave.stands * (op.getCopies() || op.getEachThread() ? target.waveSize : 1);
    barrier->announced += wave.isFirst && !op.getCopies() ? op.getBytes() : 0;
    barrier->phases.back().join(wave.clock);
    endPhase(*barrier, op);
  }

  void endPhase(Mbarrier &barrier, Operation *op) {
    if (barrier.arrivals > barrier.expected)
      report(op) << "makes " << barrier.arrivals << " arrivals in a phase of " << barrier.expected;
    if (barrier.arrivals != barrier.expected || barrier.copied < barrier.announced)
      return;
    if (barrier.copied > barrier.announced)
      report(op) << "ends a phase that announces " << barrier.announced << " of its "
                 << barrier.copied << " bytes";
    for (auto [wait, moment] : std::exchange(barrier.waits, {}))
      if (!barrier.phases.back().knows(moment))
        reportOvertaken(wait);
    barrier.phases.back().passed[barrier.id] = barrier.ended() + 1;
    barrier.phases.push_back(barrier.phases.back());
    barrier.arrivals = barrier.announced = barrier.copied = 0;
  }

  void reportOvertaken(Operation *wait) {
    report(wait) << "may miss its phase: the next one can end before it looks";
  }

  /// It may pass in the first phase of the other parity that the wave cannot rule out.
  bool await(Wave &wave, MbarrierWaitOp op, const Event &event) {
    Mbarrier *barrier = find(wave, op, op.getBarriers(), event.scalars[0]);
    if (!barrier)
      return false;
    int ended = wave.clock.passed[barrier->id];
    ended += ended % 2 == (event.scalars[1] & 1);
    if (barrier->ended() < ended)
      return false;
    if (barrier->ended() > ended)
      reportOvertaken(op);
    if (ended > 0)
      wave.clock.join(barrier->phases[ended - 1]);
    barrier->waits.emplace_back(op, wave.tick());
    return true;
  }
};

/// A sum's registers are in use until a wait that covers the product has handed them back.
LogicalResult checkSum(AsyncMmaOp product) {
  MmaWaitOp covering = coveringWait(product);
  for (OpOperand &use : product->getUses()) {
    Operation *user = use.getOwner(), *place = product->getBlock()->findAncestorOpInBlock(*user);
    if (isa<MmaWaitOp>(user) ? !covering || place->isBeforeInBlock(covering) : !continuesSum(use))
      return user->emitOpError("takes the sum of a product that no 'tile.mma_wait' has given it");
  }
  return success();
}

LogicalResult checkOp(Operation *op) {
  for (Value operand : op->getOperands()) {
    auto alloc = View::of(operand).root.getDefiningOp<AllocOp>();
    if (isa<SharedType>(operand.getType()) && (!alloc || !alloc.getAddress()))
      return op->emitOpError("uses a buffer that has no address; run tile-allocate-shared first");
    if (isa<MbarriersType>(operand.getType()) && !operand.getDefiningOp<MbarriersOp>())
      return op->emitOpError("must take its mbarriers straight from a tile.mbarriers");
  }
  if (auto copy = dyn_cast<TmaCopyOp>(op); copy && !copy.getBarriers())
    return op->emitOpError("signals no mbarrier; run tile-lower-pipes first");
  auto product = dyn_cast<AsyncMmaOp>(op);
  return product ? checkSum(product) : success();
}

struct CheckSync : impl::CheckSyncBase<CheckSync> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    markAllAnalysesPreserved();
    if (failed(requireTarget(kernel)) ||
        kernel.walk([](Operation *op) -> WalkResult { return checkOp(op); }).wasInterrupted())
      return signalPassFailure();
    std::vector<Path> paths = pathsThrough(kernel);
    std::optional<Diagnostic> warning;
    for (const Path &path : paths) {
      std::optional<Diagnostic> fault = Player(kernel, path).play();
      if (fault && fault->getSeverity() == DiagnosticSeverity::Error) {
        getContext().getDiagEngine().emit(std::move(*fault));
        return signalPassFailure();
      }
      if (!warning)
        warning = std::move(fault);
    }
    if (warning)
      getContext().getDiagEngine().emit(std::move(*warning));
    if (paths.empty() || !llvm::all_of(paths, [](const Path &each) { return each.isComplete; }))
      emitWarning(kernel.getLoc(), "the kernel's synchronization is checked only up to a slot that "
                                   "is unknown, or into a very long loop");
  }
};

} // namespace
} // namespace mla
