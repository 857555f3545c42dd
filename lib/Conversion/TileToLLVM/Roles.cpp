// Roles, and the barriers and copies by which they wait for each other.

#include "Distributor.h"
#include "mla/Bundle/Kernel.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

/// Lanes get registers in these steps, and at least so many.
constexpr int registerGranule = 8, fewestRegisters = 24;
constexpr int maxThreads = 1024, mbarrierBytes = 8;

int threadsFor(RoleOp role) {
  const TargetInfo &target = targetOf(role);
  return paddedWaves(role.getRole(), target) * target.waveSize;
}

} // namespace

int launchThreads(func::FuncOp kernel) {
  int threads = 0;
  kernel.walk([&](RoleOp role) { threads += threadsFor(role); });
  return threads ? threads : threadsOf(kernel).count();
}

LogicalResult Distributor::visitRoles(WarpSpecializeOp op) {
  int threads = launchThreads(kernel);
  if (threads > maxThreads || threads < threadsOf(kernel).count())
    return op.emitOpError("has ") << threads << " threads; it needs at least the kernel's "
                                  << threadsOf(kernel).count() << ", and at most " << maxThreads;
  auto granular = [&](int count) {
    return std::min(count, target.registersPerLane) / registerGranule * registerGranule;
  };
  int even = granular(target.registersPerUnit / threads /
                      std::max<int>(launchValue(kernel, "per_unit"), 1));
  // Roles that name no count share what the others leave.
  SmallVector<RoleOp> roles(op.getOps<RoleOp>());
  int64_t left = even * threads, sharers = 0;
  for (RoleOp role : roles) {
    left -= int64_t{role.getRole().getRegisters()} * threadsFor(role);
    sharers += role.getRole().getRegisters() ? 0 : threadsFor(role);
  }
  auto registersOf = [&](RoleOp role) {
    int own = role.getRole().getRegisters();
    return !units ? even : own ? own : granular(left / sharers);
  };
  for (RoleOp role : roles)
    if (int own = registersOf(role);
        units && (left < 0 || own != granular(own) || own < fewestRegisters))
      return role.emitOpError("cannot have ")
             << own << " registers: counts are multiples of " << registerGranule << " from "
             << fewestRegisters << " on, and at most " << even << " on average";

  LogicalResult result = success();
  Expr id = thread, ownWave = units ? units->sameInAllLanes(wave) : wave;
  auto play = [&](RoleOp role, int first) {
    llvm::SaveAndRestore outside(values);
    llvm::SaveAndRestore start(firstThread, first);
    if (int own = registersOf(role); own != even)
      units->setRegisters(own, own > even);
    int end = first / target.waveSize + role.getRole().getWaves();
    b.when(end * target.waveSize < first + threadsFor(role) ? ownWave < end : Expr(), [&] {
      setThread(id - first);
      if (succeeded(result))
        result = visit(*role.getBody());
    });
    return Exprs{};
  };
  // The vendor's compiler follows the registers only through one chain of branches.
  std::function<Exprs(ArrayRef<RoleOp>, int)> choose = [&](ArrayRef<RoleOp> rest, int first) {
    int next = first + threadsFor(rest.front());
    if (rest.size() == 1)
      return play(rest.front(), first);
    return b.branch(
        ownWave < next / target.waveSize, [&] { return play(rest.front(), first); },
        [&] { return choose(rest.drop_front(), next); });
  };
  choose(roles, 0);
  return result;
}

Expr Distributor::namedBarrier(Operation *op, Expr condition) {
  auto role = op->getParentOfType<RoleOp>();
  if (!role)
    return units->namedBarrier(0, launchThreads(kernel), condition);
  int number = 2 + std::distance(role->getBlock()->begin(), role->getIterator());
  return units->namedBarrier(number, threadsOf(op).count(), condition);
}

LogicalResult Distributor::visitBarrier(BarrierOp op) {
  auto role = op->getParentOfType<RoleOp>();
  if (role && units && op.getAllRoles()) {
    int waves = 0;
    kernel.walk([&](RoleOp each) { waves += each.getRole().getWaves(); });
    units->namedBarrier(1, waves * target.waveSize, {});
  } else if (!role || op.getAllRoles()) {
    backend->barrier(op.getGlobal());
  } else if (units) {
    namedBarrier(op, {});
  } else {
    return op.emitOpError("is for one role, but ")
           << target.name << " has only a workgroup's barrier";
  }
  return success();
}

void Distributor::visitMbarriers(MbarriersOp op) {
  define(op, advance(sharedBase, *op.getAddress()));
  b.when(equal(thread, 0), [&] {
    for (unsigned i = 0; i < op.getCount(); ++i)
      units->initMbarrier(advance(scalar(op), i * mbarrierBytes), op.getArrivals());
    units->fenceMbarriers();
  });
}

Expr Distributor::mbarrierAt(Value barriers, Value index) {
  return advance(scalar(barriers), scalar(index) * mbarrierBytes);
}

void Distributor::visitArrive(MbarrierArriveOp op) {
  Expr barrier = mbarrierAt(op.getBarriers(), op.getIndex()), bytes;
  if (op.getCopies())
    return units->arriveAfterCopies(barrier);
  if (op.getBytes() > 0)
    bytes = threadsOf(op).waveBits ? select(equal(wave, 0), b.i32(op.getBytes()), 0)
                                   : b.i32(op.getBytes());
  b.when(units->electLane(), [&] { units->arrive(barrier, bytes); });
}

void Distributor::visitMbarrierWait(MbarrierWaitOp op) {
  Expr barrier = mbarrierAt(op.getBarriers(), op.getIndex());
  b.loopWhile(
      {}, [&](Exprs) { return negate(units->tryWait(barrier, scalar(op.getParity()))); },
      [](Exprs) { return Exprs{}; });
}

/// The map's second axis has the rows, and the third shifts along them. A box starts so far
/// into the second that the rows which it should not have fall off its end; docs/kernel-abi.md has
/// the map.
void Distributor::visitTmaCopy(TmaCopyOp op) {
  int boxRows = op.getMap().getDefiningOp<TensorMapOp>().getBoxRows(),
      bits = bitsOf(op.getBuffer());
  Shape shape = shapeOf(op.getBuffer());
  int panelBytes = SharedLayout::panelColumns(shape, bits) * bits / 8;
  Layout layout = layoutOf(op.getPage());
  Expr isIssuer = isFirstHolder(layout);
  if (rankOf(layout.lane) == 0) {
    layout.lane = powers(1, target.waveSize);
    isIssuer = both(isFirstHolder(layout), units->electLane());
  }
  b.when(isIssuer, [&] {
    Layout boxes = layoutOf(op.getPage());
    Expr barrier = mbarrierAt(op.getBarriers(), op.getIndex());
    Expr own = threadOffset(boxes.lane, boxes.wave, std::identity()).value;
    for (int i = 0; i < boxes.registers(); ++i) {
      auto at = [&](Value tile) { return b(values[tile][i].value); };
      Expr rows = min(max(at(op.getRows()), 0), boxRows);
      Expr start = advance(slotAddress(View::of(op.getBuffer())),
                           (own + combine(boxes.reg, i)) * (boxRows * panelBytes));
      for (int byte = 0; byte < shape.cols * bits / 8; byte += panelBytes)
        units->copyBox(scalar(op.getMap()),
                       {b.i32(byte), TensorMap::rowAxis - rows, at(op.getRow()) + rows,
                        b.i32(TensorMap::rowAxis), at(op.getPage())},
                       advance(start, byte * shape.rows), barrier);
    }
  });
}

} // namespace mla
