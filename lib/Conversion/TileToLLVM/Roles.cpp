// Roles, and the barriers and copies by which they wait for each other.

#include "Distributor.h"
#include "mla/Bundle/Kernel.h"
#include "mlir/Transforms/RegionUtils.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

/// Lanes get registers in these steps, and at least so many.
constexpr int registerGranule = 8, fewestRegisters = 24;
constexpr int maxThreads = 1024, mbarrierBytes = 8;

/// Registers go to whole warpgroups, so small roles that have as many share one.
struct Warpgroups {
  SmallVector<RoleOp> roles;
  int waves = 0, threads = 0, registers = 0;
};

SmallVector<Warpgroups> warpgroupsOf(func::FuncOp kernel) {
  const TargetInfo &target = targetOf(kernel);
  SmallVector<Warpgroups> all;
  kernel.walk([&](RoleOp op) {
    RoleAttr role = op.getRole();
    if (all.empty() || all.back().registers != role.getRegisters() ||
        all.back().waves + role.getWaves() > target.groupWaves)
      all.push_back({.registers = role.getRegisters()});
    all.back().roles.push_back(op);
    all.back().waves += role.getWaves();
    all.back().threads = llvm::alignTo(all.back().waves, target.groupWaves) * target.waveSize;
  });
  return all;
}

} // namespace

int launchThreads(func::FuncOp kernel) {
  int threads = 0;
  for (const Warpgroups &each : warpgroupsOf(kernel))
    threads += each.threads;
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
  SmallVector<Warpgroups> groups = warpgroupsOf(kernel);
  int64_t left = even * threads, sharers = 0;
  for (const Warpgroups &each : groups) {
    left -= int64_t{each.registers} * each.threads;
    sharers += each.registers ? 0 : each.threads;
  }
  for (Warpgroups &each : groups) {
    int own = each.registers = !units           ? even
                               : each.registers ? each.registers
                                                : granular(left / sharers);
    if (units && (left < 0 || own != granular(own) || own < fewestRegisters))
      return each.roles.front().emitOpError("cannot have ")
             << own << " registers: counts are multiples of " << registerGranule << " from "
             << fewestRegisters << " on, and at most " << even << " on average";
  }

  LogicalResult result = success();
  Expr id = thread, ownWave = units ? units->sameInAllLanes(wave) : wave;
  // The vendor's compiler follows the registers only through one chain of branches.
  std::function<Exprs(ArrayRef<RoleOp>, int, int)> play = [&](ArrayRef<RoleOp> rest, int first,
                                                              int end) {
    if (rest.empty())
      return Exprs{};
    RoleOp role = rest.front();
    int next = first + role.getRole().getWaves() * target.waveSize;
    auto own = [&] {
      llvm::SaveAndRestore outside(values);
      llvm::SaveAndRestore start(firstThread, first);
      setThread(id - first);
      // LLVM would work these out where they are used, and keep all that they follow from.
      SetVector<Value> inherited;
      getUsedValuesDefinedAbove(role.getRegion(), inherited);
      for (Value each : inherited)
        if (units && !holds<AsyncMmaOp>(role) && each.getType().isInteger(32) &&
            each.getDefiningOp() && !matchPattern(each, m_Constant()))
          values[each].front().value = units->settle({scalar(each)}).front();
      if (succeeded(result))
        result = visit(*role.getBody());
      return Exprs{};
    };
    return next == end ? own() : b.branch(ownWave < next / target.waveSize, own, [&] {
      return play(rest.drop_front(), next, end);
    });
  };
  std::function<Exprs(ArrayRef<Warpgroups>, int)> choose = [&](ArrayRef<Warpgroups> rest,
                                                               int first) {
    int next = first + rest.front().threads;
    auto own = [&] {
      if (int registers = rest.front().registers; registers != even)
        units->setRegisters(registers, registers > even);
      return play(rest.front().roles, first, next);
    };
    return rest.size() == 1 ? own() : b.branch(ownWave < next / target.waveSize, own, [&] {
      return choose(rest.drop_front(), next);
    });
  };
  choose(groups, 0);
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
  if (op.getEachThread())
    return units->arrive(barrier,
                         op.getBytes() ? select(equal(thread, 0), b.i32(op.getBytes()), 0) : bytes);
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
