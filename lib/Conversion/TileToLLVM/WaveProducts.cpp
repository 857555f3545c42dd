// The products that single waves issue.
//
// Left to itself, LLVM reads an operand from shared memory just before its use and waits for it, or
// reads them all and runs out of registers. So the instructions go in groups that it may not mix.
// Each group reads for a later one, and widens for the next.

#include "Distributor.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

/// Whether `sum` may come unchanged from a product that another instruction makes.
bool mayComeFromOther(Value sum, const MatrixInstruction &instruction) {
  llvm::SetVector<Value> sources;
  sources.insert(sum);
  for (size_t i = 0; i < sources.size(); ++i) {
    Operation *op = sources[i].getDefiningOp();
    if (auto product = dyn_cast_or_null<MmaOp>(op)) {
      if (product.getTiling() && &product.getInstruction() != &instruction)
        return true;
    } else if (!op || op->getNumRegions() > 0) {
      op = op ? op : Value(sources[i]).getParentBlock()->getParentOp();
      auto follow = [&](Operation *giver) {
        sources.insert_range(llvm::make_filter_range(
            giver->getOperands(), [&](Value each) { return each.getType() == sum.getType(); }));
      };
      follow(op);
      for (Region &region : op->getRegions())
        for (Block &block : region)
          follow(block.getTerminator());
    }
  }
  return false;
}

/// The ops that have just made a product's operands. Each moves to where it is first wanted.
class Preparation {
public:
  Preparation(tile::Builder &b, const DenseSet<Operation *> &reads, ArrayRef<Value> operands)
      : b(b), reads(reads) {
    DenseSet<Value> wanted(operands.begin(), operands.end());
    for (Operation &op :
         llvm::reverse(llvm::make_range(b.getBlock()->begin(), b.getInsertionPoint()))) {
      if (!reads.contains(&op) && !(isMemoryEffectFree(&op) && op.getNumRegions() == 0))
        break;
      if (op.getNumResults() != 1 || !wanted.contains(op.getResult(0)) ||
          !llvm::all_of(op.getUsers(), [&](Operation *user) { return waiting.contains(user); }))
        continue;
      waiting.insert(&op);
      wanted.insert_range(op.getOperands());
    }
  }

  void make(Value value) {
    Operation *op = value.getDefiningOp();
    if (!waiting.erase(op))
      return;
    for (Value operand : op->getOperands())
      make(operand);
    op->moveBefore(b.getBlock(), b.getInsertionPoint());
  }

  /// Starts the reads that `value` needs.
  void read(Value value) {
    Operation *op = value.getDefiningOp();
    if (!waiting.contains(op) || !visited.insert(op).second)
      return;
    if (reads.contains(op))
      return make(value);
    for (Value operand : op->getOperands())
      read(operand);
  }

  bool hasReads() const {
    return llvm::any_of(waiting, [&](Operation *op) { return reads.contains(op); });
  }

private:
  tile::Builder &b;
  const DenseSet<Operation *> &reads;
  DenseSet<Operation *> waiting, visited;
};

} // namespace

void Distributor::visitMma(MmaOp op) {
  const MatrixInstruction &instruction = op.getInstruction();
  const MatrixAtom &atom = instruction.atom;
  MatmulShape shape = op.getMatmulShape();
  Tiling tiling = op.getTiling()->value();
  std::array<Layout, 3> layouts = op.getLayouts();
  Elements a = values[op.getA()], bElements = values[op.getB()], c = values[op.getC()];

  // An instruction's registers are the first ones of each layout, so they follow each other.
  std::array<std::map<int, Exprs>, 2> packed;
  auto operand = [&](int which, const Elements &elements, const Fragment &fragment, int offset) {
    int first = layouts[which].registerOf(offset);
    auto [entry, isNew] = packed[which].try_emplace(first);
    if (isNew)
      entry->second = wordsOf(ArrayRef(elements).slice(first, 1 << fragment.reg.size()),
                              bitsOf(op.getOperand(which)));
    return entry->second;
  };
  // k is outermost, so that neighbouring instructions do not wait for each other.
  auto coordinates = [&](Dim dim) { return spanOf(tiling.repeats(dim, shape)); };
  std::vector<std::array<int, 3>> steps;
  for (int k : coordinates(DimK))
    for (int n : coordinates(DimN))
      for (int m : coordinates(DimM))
        steps.push_back({m, n, k});
  auto rightOf = [&](size_t step) {
    return operand(1, bElements, atom.b, shape.offsetInB(steps[step][DimK], steps[step][DimN]));
  };

  bool isGrouped = target.queuesLoads && !op.getBatched();
  SmallVector<Value> rights;
  for (size_t step = 0; step < steps.size() && (isGrouped || op.getBatched()); ++step)
    llvm::append_range(rights, rightOf(step));
  if (op.getBatched())
    backend->endBatch(/*awaitsReads=*/false);
  Preparation preparation(b, sharedReads, isGrouped ? rights : ArrayRef<Value>());

  if (size_t each = 1 << atom.c.reg.size(); mayComeFromOther(op.getC(), instruction))
    for (size_t at = 0; at < c.size(); at += each) {
      auto sums = MutableArrayRef(c).slice(at, each);
      Exprs ready =
          backend->handOver(llvm::map_to_vector(sums, [&](Element sum) { return b(sum.value); }));
      for (auto [sum, value] : llvm::zip(sums, ready))
        sum.value = value;
    }

  // A group's instructions take about as long as a read does.
  constexpr size_t groupsAhead = 2;
  size_t group = atom.size[DimK] > 32 ? 2 : 4;
  auto before = [&](size_t step) {
    return ArrayRef(rights).take_front(step * rights.size() / steps.size());
  };
  for (auto [step, place] : llvm::enumerate(steps)) {
    if (step % group == 0) {
      bool readsMore = preparation.hasReads();
      if (readsMore && step > 0)
        backend->endBatch(/*awaitsReads=*/false);
      for (Value word : before(step + (1 + groupsAhead) * group))
        preparation.read(word);
      if (readsMore)
        backend->endBatch(/*awaitsReads=*/false);
      for (Value word : before(step + 2 * group))
        preparation.make(word);
    }
    auto [m, n, k] = place;
    auto sums = MutableArrayRef(c).slice(layouts[2].registerOf(shape.offsetInC(m, n, k)),
                                         1 << atom.c.reg.size());
    Exprs left = operand(0, a, atom.a, shape.offsetInA(m, k));
    Exprs right = rightOf(step);
    Element scale;
    if (op.getScales())
      scale = elementAt(op.getScales(), shapeOf(op.getB()), shape.offsetInB(k, n));
    Exprs results = backend->multiply(
        instruction, left, right,
        llvm::map_to_vector(sums, [&](Element each) { return b(each.value); }), scale);
    for (auto [sum, result] : llvm::zip(sums, results))
      sum.value = result;
  }
  values[op] = c;
}

} // namespace mla
