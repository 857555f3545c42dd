// Products by groups of waves, and the lead: one more group, with a program of its own.

#include "Distributor.h"
#include "llvm/Support/SaveAndRestore.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

/// Lanes get registers in these steps, and at least so many.
constexpr int registerGranule = 8, fewestRegisters = 24;
enum Barrier : uint8_t { OfAll, OfCrew, CrewGivesWay };

/// Whether `op` can add to the sums of `running`. Registers that it read would have to be ordered
/// anew.
bool continues(GroupMmaOp op, GroupMmaOp running) {
  return running && op.getC() == running.getResult() && running->hasOneUse() &&
         !isTile(op.getA().getType());
}

/// The lead's product that `op` waits for; null if there is none.
Operation *awaitedBy(GiveWayOp op, const Roles &roles) {
  if (op->getBlock()->getOps<BarrierOp>().empty())
    return nullptr;
  for (Operation *each = op->getPrevNode(); each && !isa<GiveWayOp>(each);
       each = each->getPrevNode())
    if (isa<GroupMmaOp>(each) && roles.lead.contains(each))
      return each;
  return nullptr;
}

/// Moves what computes the values of the stores after `last` in among them, reads of other buffers
/// too. A crew has no registers for all of those values at once.
void storeInBatches(Operation *last) {
  constexpr size_t batchSize = 3;
  Block *block = last->getBlock();
  SmallVector<Operation *> stores, sources;
  for (Operation *op = last->getNextNode(); op; op = op->getNextNode())
    if (isa<LLVM::StoreOp>(op))
      stores.push_back(op);
  for (Operation *op = &block->back(); op; op = op->getPrevNode()) {
    auto assembly = dyn_cast<LLVM::InlineAsmOp>(op);
    if (isPure(op) || isa<LLVM::LoadOp, LLVM::CallIntrinsicOp>(op) ||
        (assembly && !assembly.getHasSideEffects()))
      sources.push_back(op);
    else if (!llvm::is_contained(stores, op))
      break;
  }
  for (ArrayRef<Operation *> rest = stores; !rest.empty();) {
    ArrayRef<Operation *> batch = rest.take_front(batchSize);
    rest = rest.drop_front(batch.size());
    DenseSet<Operation *> moved(batch.begin(), batch.end());
    for (Operation *store : batch)
      store->moveBefore(block, block->end());
    Operation *place = batch.front();
    for (Operation *op : sources)
      if (op->getNumRegions() == 0 && !op->use_empty() &&
          llvm::all_of(op->getUsers(), [&](Operation *user) { return moved.contains(user); })) {
        op->moveBefore(std::exchange(place, op));
        moved.insert(op);
      }
  }
}

} // namespace

void Distributor::visitGroupMma(GroupMmaOp op) {
  constexpr int widestInstruction = 256;
  const MatrixInstruction &instruction = op.getInstruction();
  const MatrixAtom &atom = instruction.atom;
  MatmulShape shape = op.getMatmulShape();
  std::array<Layout, 3> layouts = op.getLayouts();
  int bits = bitsOf(op.getB()), groupBits = log2Of(instruction.waves);
  int columns = shape.size[DimN] >> (op.getLead() ? 0 : threadsOf(op).waveBits - groupBits);
  auto bytesTo = [&](Value buffer, int offset) {
    return SharedLayout::panels(shapeOf(buffer), bits).unswizzled(offset) * bits / 8;
  };

  auto panelRowBytes = [&](Value buffer) {
    return SharedLayout::panelColumns(shapeOf(buffer), bits) * bits / 8;
  };
  bool isAShared = !isTile(op.getA().getType());
  Expr ownColumns = advance(sharedAddress(op.getB(), op.getSlot()),
                            (op.getLead() ? b.i32(0) : group) *
                                bytesTo(op.getB(), shape.offsetInB(0, columns % shape.size[DimN])));
  Exprs c = b.all(flatten(ValueRange(op.getC()))), results;
  for (int n = 0; n < columns; n += widestInstruction) {
    GroupProduct product{{},
                         isAShared ? sharedAddress(op.getA(), op.getSlotOfA()) : Expr(),
                         ownColumns,
                         shape.transposedB,
                         panelRowBytes(op.getA()),
                         panelRowBytes(op.getB()),
                         shapeOf(op.getB()).rows * panelRowBytes(op.getB())};
    for (int k = 0; k < shape.size[DimK]; k += atom.size[DimK]) {
      GroupProduct::Step &step = product.steps.emplace_back();
      step.bOffset = bytesTo(op.getB(), shape.offsetInB(k, n));
      if (isAShared)
        step.aOffset = bytesTo(op.getA(), k);
      else
        step.aWords = wordsOf(
            ArrayRef(values[op.getA()]).slice(layouts[0].registerOf(k), 1 << atom.a.reg.size()),
            bits);
    }
    product.continues = continues(op, running);
    size_t count = c.size() * std::min(columns, widestInstruction) / columns;
    results.append(backend->multiplyGroup(instruction, product,
                                          Exprs(ArrayRef(c).slice(results.size(), count))));
  }
  unflatten(op.getResult(), valuesOf(results));
  running = op;
  backend->commitGroup();
  for (GiveWayOp each : op->getBlock()->getOps<GiveWayOp>())
    if (awaitedBy(each, roles) == op)
      backend->meet(CrewGivesWay, allThreads(), /*waits=*/false);
}

void Distributor::awaitProductBefore(Operation *op) {
  if (!running)
    return;
  if (auto product = dyn_cast<GroupMmaOp>(op); product && continues(product, running))
    return;
  // A barrier tells others that the product's buffers have been read.
  if (!isa<BarrierOp, GroupMmaOp>(op) && op->getNumRegions() == 0 &&
      !op->hasTrait<OpTrait::IsTerminator>() &&
      !llvm::is_contained(op->getOperands(), running.getResult()))
    return;
  Value result = std::exchange(running, nullptr);
  Exprs sums = backend->awaitGroup(b.all(flatten(ValueRange(result))));
  values.erase(result);
  unflatten(result, valuesOf(sums));
}

void Distributor::publish(LocalStoreOp op, Operation *before) {
  auto storesOperand = [&](Operation *each) {
    auto store = dyn_cast<LocalStoreOp>(each);
    return store && runs(store) &&
           llvm::any_of(store.getBuffer().getUsers(), llvm::IsaPred<GroupMmaOp>);
  };
  if (!storesOperand(op))
    return;
  if (roles.leadWaves > 0 && !isLead && before &&
      llvm::none_of(op.getBuffer().getUsers(), llvm::IsaPred<LocalLoadOp>))
    storeInBatches(before);
  // The last such store before a barrier publishes for all.
  for (Operation *next = op->getNextNode();
       next && !isa<BarrierOp>(next) && next->getNumRegions() == 0; next = next->getNextNode())
    if (storesOperand(next))
      return;
  backend->publishOperands();
}

bool Distributor::runs(Operation *op) const {
  return roles.leadWaves == 0 || (isLead ? roles.lead : roles.crew).contains(op);
}

LogicalResult Distributor::visitRoles() {
  int crew = threadsOf(kernel).count(), lead = roles.leadWaves * target.waveSize;
  auto granular = [](int64_t count) { return count / registerGranule * registerGranule; };
  int even = granular(
      std::min(target.registersPerLane, target.registersPerUnit / (crew + lead) /
                                            std::max<int>(launchValue(kernel, "per_unit", 1), 1)));
  int64_t ofLead = launchValue(kernel, "lead_registers", even);
  int64_t ofCrew = granular((even * (crew + lead) - ofLead * lead) / crew);
  if (ofLead % registerGranule != 0 || std::min(ofLead, ofCrew) < fewestRegisters ||
      std::max(ofLead, ofCrew) > target.registersPerLane)
    return kernel.emitOpError("cannot give its lead ") << ofLead << " registers a lane";

  LogicalResult result = success();
  Expr id = thread;
  auto play = [&](bool asLead) {
    isLead = asLead;
    llvm::SaveAndRestore arguments(values);
    if (int own = isLead ? ofLead : ofCrew; ofLead != even)
      backend->setRegisters(own, own > even);
    setThread(id & (isLead ? lead : crew) - 1);
    if (succeeded(result))
      result = visit(kernel.front());
    return Exprs{};
  };
  b.branch(
      backend->sameInAllLanes(id) < crew, [&] { return play(false); }, [&] { return play(true); });
  return result;
}

void Distributor::visitBarrier(BarrierOp op) {
  if (roles.leadWaves == 0)
    return backend->barrier(op.getGlobal());
  if (roles.lead.contains(op))
    backend->meet(OfAll, allThreads(), /*waits=*/true);
  else
    backend->meet(OfCrew, threadsOf(op).count(), /*waits=*/true);
}

void Distributor::visitGiveWay(GiveWayOp op) {
  if (awaitedBy(op, roles))
    backend->meet(CrewGivesWay, allThreads(), /*waits=*/true);
}

int Distributor::allThreads() const {
  return threadsOf(kernel).count() + roles.leadWaves * target.waveSize;
}

void Distributor::skip(Operation *op) {
  if (isa<AllocOp>(op))
    return;
  unflatten(op->getResults(),
            llvm::map_to_vector(flatten(TypeRange(op->getResultTypes())),
                                [&](Type type) -> Value { return b.make<LLVM::PoisonOp>(type); }));
}

} // namespace mla
