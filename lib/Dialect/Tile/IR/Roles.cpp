#include "mla/Dialect/Tile/Roles.h"
#include "llvm/ADT/TypeSwitch.h"

using namespace mlir;

namespace mla::tile {
namespace {

enum class Product : uint8_t { None, OfLead, OfCrew };

Product kindOf(Operation *op) {
  return llvm::TypeSwitch<Operation *, Product>(op)
      .Case<MmaOp, GroupMmaOp>(
          [](auto product) { return product.getLead() ? Product::OfLead : Product::OfCrew; })
      .Default(Product::None);
}

/// Gathers the ops that some ops need: their operands' sources, and what steers them. Of a loop or
/// a branch it follows only the values that are needed.
class Needs {
public:
  DenseSet<Operation *> ops;

  void add(Operation *root) {
    need(root);
    while (!work.empty())
      follow(work.pop_back_val());
  }

  bool has(Product kind) const {
    return llvm::any_of(ops, [&](Operation *op) { return kindOf(op) == kind; });
  }

private:
  DenseSet<Value> seen;
  SmallVector<Value> work;

  void need(ValueRange values) {
    for (Value value : values)
      if (seen.insert(value).second)
        work.push_back(value);
  }

  void need(Operation *op) {
    if (isa<func::FuncOp>(op) || !ops.insert(op).second)
      return;
    need(op->getParentOp());
    if (auto loop = dyn_cast<scf::ForOp>(op))
      return need(op->getOperands().take_front(loop.getNumControlOperands()));
    need(op->getOperands());
    if (!isa<scf::IfOp>(op))
      for (Region &region : op->getRegions())
        need(region.front().getTerminator()->getOperands());
  }

  void follow(Value value) {
    auto result = dyn_cast<OpResult>(value);
    Operation *op = result ? result.getOwner() : value.getParentBlock()->getParentOp();
    need(op);
    if (auto loop = dyn_cast<scf::ForOp>(op); loop && value != loop.getInductionVar()) {
      unsigned i =
          result ? result.getResultNumber() : cast<BlockArgument>(value).getArgNumber() - 1;
      need({loop.getInitArgs()[i], loop.getYieldedValues()[i]});
    } else if (auto branch = dyn_cast<scf::IfOp>(op)) {
      unsigned i = result.getResultNumber();
      need({branch.thenYield().getOperand(i), branch.elseYield().getOperand(i)});
    }
  }
};

bool hasEffect(Operation *op) {
  return op->getNumRegions() == 0 && !op->hasTrait<OpTrait::IsTerminator>() &&
         !wouldOpBeTriviallyDead(op);
}

bool storesOperandOfLead(Operation *op) {
  auto store = dyn_cast<LocalStoreOp>(op);
  return store && llvm::any_of(store.getBuffer().getUses(), [](OpOperand &use) {
           return kindOf(use.getOwner()) == Product::OfLead && use.getOperandNumber() == 0;
         });
}

/// The lead's waves stand in for the crew's first group, so that group must hold all of a tile.
LogicalResult checkLeadHolds(Operation *op, int leadWaves) {
  for (Value result : op->getResults())
    if (op->getNumRegions() == 0 && hasLayout(result.getType())) {
      Bases waves = layoutOf(result).wave;
      if (rankOf({waves.begin() + log2Of(leadWaves), waves.end()}) > 0)
        return op->emitOpError("gives a tile that the lead needs, but that spans several groups");
    }
  return success();
}

} // namespace

FailureOr<Roles> Roles::of(func::FuncOp kernel) {
  Roles roles;
  SmallVector<Operation *> effects;
  kernel.walk([&](Operation *op) {
    if (kindOf(op) == Product::OfLead)
      roles.leadWaves = (isa<MmaOp>(op) ? cast<MmaOp>(op).getInstruction()
                                        : cast<GroupMmaOp>(op).getInstruction())
                            .waves;
    if (hasEffect(op))
      effects.push_back(op);
  });
  if (roles.leadWaves == 0)
    return roles;

  Needs lead, crew;
  Operation *leadEnd = nullptr;
  for (Operation *op : effects) {
    Needs own;
    own.add(op);
    bool isLeads = own.has(Product::OfLead) || storesOperandOfLead(op);
    if (isLeads && (own.has(Product::OfCrew) || !isa<LocalStoreOp>(op)))
      return op->emitOpError("follows from a product of the lead, which can hand results on only "
                             "by a tile.local_store that needs no product of the crew");
    (isLeads ? lead : crew).add(op);
    if (isLeads)
      leadEnd = kernel.front().findAncestorOpInBlock(*op);
  }
  // The lead stays for the barrier that follows its last store.
  bool awaitsBarrier = false;
  for (Operation *op : effects) {
    Operation *outermost = kernel.front().findAncestorOpInBlock(*op);
    awaitsBarrier |= lead.ops.contains(op);
    if (isa<BarrierOp>(op) && std::exchange(awaitsBarrier, false) &&
        leadEnd->isBeforeInBlock(outermost))
      leadEnd = outermost;
  }
  for (Operation *op : effects)
    if (isa<BarrierOp, AwaitPreviousOp>(op) && leadEnd &&
        !leadEnd->isBeforeInBlock(kernel.front().findAncestorOpInBlock(*op)))
      lead.add(op);
  for (Operation *op : lead.ops)
    if (failed(checkLeadHolds(op, roles.leadWaves)))
      return failure();
  roles.lead = std::move(lead.ops);
  roles.crew = std::move(crew.ops);
  return roles;
}

} // namespace mla::tile
