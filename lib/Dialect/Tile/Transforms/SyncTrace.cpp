#include "SyncTrace.h"
#include "llvm/ADT/StableHashing.h"

using namespace mlir;

namespace mla::tile {
namespace {

/// `symbol + offset`. A symbol is a hash, and that of a sum is the sum of the hashes, so that equal
/// linear forms are equal terms. A constant has the symbol 0.
struct Term {
  uint64_t symbol = 0;
  int64_t offset = 0;
  uint64_t guess = 0; ///< Of a constant: the guess that made it one, if any did.

  Term operator+(Term other) const {
    return {symbol + other.symbol, static_cast<int64_t>(uint64_t(offset) + other.offset),
            std::max(guess, other.guess)};
  }
  Term operator*(uint64_t factor) const {
    return {symbol * factor, static_cast<int64_t>(offset * factor), guess};
  }
  Term operator-(Term other) const { return *this + other * -1; }
  /// The same for a symbol and its negative.
  uint64_t key() const { return std::min(symbol, -symbol); }
};

Term symbolFor(StringRef name, ArrayRef<Term> operands) {
  SmallVector<llvm::stable_hash> words{llvm::xxh3_64bits(name)};
  for (Term each : operands)
    words.append({each.symbol, uint64_t(each.offset)});
  return {llvm::stable_hash_combine(words)};
}

Term negation(Term condition) { return Term{0, 1} - condition; }

bool isEvent(Operation *op) {
  return isa<LocalLoadOp, LocalStoreOp, AsyncCopyOp, TmaCopyOp, AsyncMmaOp, MmaWaitOp,
             CommitCopiesOp, AwaitCopiesOp, MbarriersOp, MbarrierArriveOp, MbarrierWaitOp,
             BarrierOp, VoteOp, FenceOp>(op);
}

bool isExchange(Operation *op) {
  auto barrier = dyn_cast<BarrierOp>(op);
  return isa<MbarrierArriveOp, MbarrierWaitOp>(op) || (barrier && barrier.getAllRoles());
}

/// What an op on two integers gives; nothing if it is of another kind, or undefined.
std::optional<APInt> fold(Operation *op, const APInt &a, const APInt &b) {
  using namespace arith;
  if (isa<DivUIOp, DivSIOp, RemUIOp, RemSIOp>(op) && b.isZero())
    return std::nullopt;
  return llvm::TypeSwitch<Operation *, std::optional<APInt>>(op)
      .Case([&](AddIOp) { return a + b; })
      .Case([&](SubIOp) { return a - b; })
      .Case([&](MulIOp) { return a * b; })
      .Case([&](DivUIOp) { return a.udiv(b); })
      .Case([&](DivSIOp) { return a.sdiv(b); })
      .Case([&](RemUIOp) { return a.urem(b); })
      .Case([&](RemSIOp) { return a.srem(b); })
      .Case([&](AndIOp) { return a & b; })
      .Case([&](OrIOp) { return a | b; })
      .Case([&](XOrIOp) { return a ^ b; })
      .Case([&](ShLIOp) { return a.shl(b); })
      .Case([&](ShRUIOp) { return a.lshr(b); })
      .Case([&](ShRSIOp) { return a.ashr(b); })
      .Case([&](MinUIOp) { return llvm::APIntOps::umin(a, b); })
      .Case([&](MaxUIOp) { return llvm::APIntOps::umax(a, b); })
      .Case([&](MinSIOp) { return llvm::APIntOps::smin(a, b); })
      .Case([&](MaxSIOp) { return llvm::APIntOps::smax(a, b); })
      .Case([&](CmpIOp cmp) { return APInt(1, applyCmpPredicate(cmp.getPredicate(), a, b)); })
      .Case([&](ExtUIOp each) { return a.zext(bitsOf(each.getType())); })
      .Case([&](ExtSIOp each) { return a.sext(bitsOf(each.getType())); })
      .Case([&](TruncIOp each) { return a.trunc(bitsOf(each.getType())); })
      .Default(std::nullopt);
}

bool isNumber(Type type) { return type.isSignlessInteger() && bitsOf(type) <= 64; }
int64_t numberOf(const APInt &bits) {
  return bits.getBitWidth() == 1 ? bits.getBoolValue() : bits.getSExtValue();
}

/// How often a loop with unknown bounds runs.
struct Trips {
  int outer, innermost;
};

class Tracer {
public:
  explicit Tracer(func::FuncOp kernel) : kernel(kernel) {
    kernel.walk([&](Operation *op) {
      if (isEvent(op) && !op->getParentOfType<LeaderOp>())
        needEvent(op);
    });
    while (!unvisited.empty())
      needSources(unvisited.pop_back_val());
    kernel.walk<WalkOrder::PreOrder>([&](Operation *op) {
      if (needed.contains(op))
        programs[op->getBlock()].push_back(op);
    });
  }

  /// A cursor asks about a loop's bounds before the loop is reached, so the kernel is traced again
  /// until no loop has a new guess to add.
  std::optional<Path> trace(Trips wanted) {
    constexpr int mostPasses = 8;
    trips = wanted;
    guesses.clear();
    DenseMap<Operation *, unsigned> turnsBefore = turns;
    for (int pass = 0; pass < mostPasses; ++pass) {
      size_t known = guesses.size();
      turns = turnsBefore;
      traceOnce();
      if (guesses.size() == known)
        return breaksPromise ? std::nullopt : std::optional(std::move(path));
    }
    return std::nullopt;
  }

private:
  static constexpr int mostSteps = 100000;

  func::FuncOp kernel;
  /// The events, the ops around them, and what their scalars and paths are computed from.
  DenseSet<Operation *> needed, aroundEvents, aroundExchanges, aroundLoops;
  DenseSet<Value> neededValues;
  SmallVector<Value> unvisited;
  DenseMap<Block *, SmallVector<Operation *>> programs;

  Trips trips{};
  DenseMap<uint64_t, int64_t> guesses;   ///< What symbols in the bounds of loops are taken to be.
  DenseMap<uint64_t, int64_t> outcomes;  ///< The same, for conditions.
  DenseMap<Operation *, unsigned> turns; ///< How many conditions each branch has guessed.

  Path path;
  DenseMap<Value, Term> terms;
  DenseMap<Operation *, int64_t> runs;
  DenseMap<uint64_t, DenseSet<size_t>> rolesSteered;
  DenseSet<uint64_t> exchangeGuesses;
  int steps = 0;
  bool breaksPromise = false;

  void need(ValueRange values) {
    for (Value value : values)
      if (value && neededValues.insert(value).second)
        unvisited.push_back(value);
  }

  void needControl(Operation *op) {
    if (auto loop = dyn_cast<scf::ForOp>(op))
      need(op->getOperands().take_front(loop.getNumControlOperands()));
    else if (auto loop = dyn_cast<scf::WhileOp>(op))
      need(loop.getConditionOp().getCondition());
    else
      need(op->getOperands());
  }

  void needEvent(Operation *event) {
    needed.insert(event);
    need(scalarsOf(event));
    bool isInLoop = false;
    for (Operation *op = event->getParentOp(); op != kernel; op = op->getParentOp()) {
      needed.insert(op), aroundEvents.insert(op);
      needControl(op);
      if (isExchange(event))
        aroundExchanges.insert(op);
      if (isa<LoopLikeOpInterface>(op) && std::exchange(isInLoop, true))
        aroundLoops.insert(op);
    }
  }

  /// Whether each run of an op gives a value of its own. Nothing is known of tiles of floats.
  static bool isFresh(Operation *op, Type type) {
    return (isTile(type) && isa<FloatType>(elementOf(type))) || !isMemoryEffectFree(op);
  }

  void needSources(Value value) {
    auto argument = dyn_cast<BlockArgument>(value);
    Operation *op = argument ? argument.getOwner()->getParentOp() : value.getDefiningOp();
    if (op == kernel)
      return;
    needed.insert(op);
    unsigned i = argument ? argument.getArgNumber() : cast<OpResult>(value).getResultNumber();
    if (auto branch = dyn_cast<scf::IfOp>(op)) {
      need({branch.getCondition(), branch.thenYield().getOperand(i),
            branch.elseYield().getOperand(i)});
    } else if (auto loop = dyn_cast<scf::ForOp>(op); loop && aroundEvents.contains(op)) {
      if (value != loop.getInductionVar())
        need({loop.getInitArgs()[i - bool(argument)], loop.getYieldedValues()[i - bool(argument)]});
    } else if (auto loop = dyn_cast<scf::WhileOp>(op); loop && aroundEvents.contains(op)) {
      need(loop.getInits()), need(loop.getConditionOp().getArgs());
      need(loop.getYieldOp().getOperands());
    } else if (!isFresh(op, value.getType())) {
      need(op->getOperands());
    }
  }

  void traceOnce() {
    path = {.roles = {{}}};
    terms.clear(), runs.clear(), outcomes.clear(), rolesSteered.clear(), exchangeGuesses.clear();
    steps = 0, breaksPromise = false;
    for (BlockArgument each : kernel.getArguments())
      terms[each] = symbolFor("argument", Term{0, each.getArgNumber()});
    run(kernel.front());
    path.isComplete &= steps <= mostSteps;
    for (uint64_t guess : exchangeGuesses)
      path.isCertain &= rolesSteered[guess].size() > 1;
  }

  static Term resolve(Term term, const DenseMap<uint64_t, int64_t> &values) {
    auto found = term.symbol ? values.find(term.key()) : values.end();
    if (found == values.end())
      return term;
    return Term{0, term.offset, term.key()} +
           Term{0, found->second} * (term.symbol == term.key() ? 1 : -1);
  }
  static void assume(Term term, int64_t number, DenseMap<uint64_t, int64_t> &values) {
    values[term.key()] = ((Term{0, number} - term) * (term.symbol == term.key() ? 1 : -1)).offset;
  }

  Term get(Value value) { return value ? resolve(terms.lookup(value), guesses) : Term(); }
  SmallVector<Term> getAll(ValueRange values) {
    return llvm::map_to_vector(values, [&](Value each) { return get(each); });
  }
  void set(ValueRange values, ArrayRef<Term> to) {
    for (auto [value, term] : llvm::zip(values, to))
      terms[value] = term;
  }

  /// Gives the operands of the block's terminator.
  SmallVector<Term> run(Block &block) {
    if (auto program = programs.find(&block); program != programs.end())
      for (Operation *op : program->second)
        if (++steps <= mostSteps)
          run(op);
    return block.mightHaveTerminator() ? getAll(block.back().getOperands()) : SmallVector<Term>();
  }

  void run(Operation *op) {
    if (isEvent(op))
      record(op);
    if (auto branch = dyn_cast<scf::IfOp>(op))
      return run(branch);
    if (!aroundEvents.contains(op) || isEvent(op)) {
      for (OpResult result : op->getResults())
        if (neededValues.contains(result))
          terms[result] = evaluate(op, result);
    } else if (auto loop = dyn_cast<scf::ForOp>(op)) {
      run(loop);
    } else if (auto loop = dyn_cast<scf::WhileOp>(op)) {
      run(loop);
    } else if (auto all = dyn_cast<WarpSpecializeOp>(op)) {
      run(all);
    } else {
      steps = mostSteps + 1;
    }
  }

  void record(Operation *op) {
    Event event{op, {}};
    for (auto [number, term] : llvm::zip(event.scalars, getAll(scalarsOf(op)))) {
      // An unknown count of filled groups may be anything.
      if (term.symbol && !isa<AwaitCopiesOp>(op))
        return void(steps = mostSteps + 1);
      number = term.symbol ? 0 : term.offset;
    }
    path.roles.back().push_back(event);
  }

  void run(WarpSpecializeOp all) {
    std::vector<Event> opening = std::move(path.roles.front());
    path.opening = opening.size();
    path.roles.clear();
    for (RoleOp role : all.getOps<RoleOp>()) {
      path.roles.push_back(opening);
      steps = 0;
      run(*role.getBody());
      path.isComplete &= steps <= mostSteps;
    }
  }

  bool steer(Operation *op, Term condition) {
    if (condition.guess && op->getParentOfType<RoleOp>()) {
      rolesSteered[condition.guess].insert(path.roles.size());
      if (aroundExchanges.contains(op))
        exchangeGuesses.insert(condition.guess);
    }
    return condition.offset != 0;
  }

  void run(scf::IfOp op) {
    Term condition = get(op.getCondition());
    if (condition.symbol && !aroundEvents.contains(op)) {
      SmallVector<Term> yes = run(*op.thenBlock()), no = run(*op.elseBlock());
      for (auto [result, first, second] : llvm::zip(op.getResults(), yes, no))
        terms[result] = choose(condition, first, second);
      return;
    }
    if (resolve(condition, outcomes).symbol)
      assume(condition, ++turns[op] % 2, outcomes);
    if (Block *block = steer(op, resolve(condition, outcomes)) ? op.thenBlock() : op.elseBlock())
      set(op.getResults(), run(*block));
  }

  int tripsOf(Operation *loop) {
    return std::max<int>(aroundLoops.contains(loop) ? trips.outer : trips.innermost,
                         loop->hasAttr(nonEmptyAttrName));
  }

  void run(scf::ForOp loop) {
    Term index = get(loop.getLowerBound()), step = get(loop.getStep());
    SmallVector<Term> carried = getAll(loop.getInitArgs());
    for (int done = 0; ++steps <= mostSteps; ++done, index = index + step) {
      Term distance = get(loop.getUpperBound()) - resolve(index, guesses);
      if (int left = tripsOf(loop) - done; resolve(distance, guesses).symbol)
        assume(distance,
               left > 0 ? (Term{0, step.symbol ? 1 : step.offset} * (left - 1)).offset + 1 : 0,
               guesses);
      distance = resolve(distance, guesses);
      if (!steer(loop, {0, distance.offset > 0, distance.guess})) {
        breaksPromise |= done == 0 && loop->hasAttr(nonEmptyAttrName);
        break;
      }
      terms[loop.getInductionVar()] = index;
      set(loop.getRegionIterArgs(), carried);
      carried = run(*loop.getBody());
    }
    set(loop.getResults(), carried);
  }

  void run(scf::WhileOp loop) {
    SmallVector<Term> carried = getAll(loop.getInits());
    for (int done = 0; ++steps <= mostSteps; ++done) {
      set(loop.getBeforeArguments(), carried);
      carried = run(*loop.getBeforeBody());
      Term condition = carried.front();
      if (resolve(condition, outcomes).symbol)
        assume(condition, done < tripsOf(loop), outcomes);
      if (!steer(loop, resolve(condition, outcomes)))
        return set(loop.getResults(), ArrayRef(carried).drop_front());
      set(loop.getAfterArguments(), ArrayRef(carried).drop_front());
      carried = run(*loop.getAfterBody());
    }
  }

  static Term choose(Term condition, Term yes, Term no) {
    if (!condition.symbol)
      return (condition.offset ? yes : no) + Term{0, 0, condition.guess};
    return yes.symbol == no.symbol && yes.offset == no.offset
               ? yes
               : symbolFor("select", {condition, yes, no});
  }

  /// Each comparison is brought to `==` or `<`, so that it has the symbol of its opposite.
  Term compare(arith::CmpIPredicate predicate, Term a, Term b) {
    using enum arith::CmpIPredicate;
    if (llvm::is_contained({ne, sge, uge, sle, ule}, predicate))
      return negation(compare(arith::invertPredicate(predicate), a, b));
    Term difference = resolve(predicate == sgt || predicate == ugt ? b - a : a - b, guesses);
    if (difference.symbol)
      return symbolFor(arith::stringifyEnum(predicate == sgt   ? slt
                                            : predicate == ugt ? ult
                                                               : predicate),
                       difference);
    return {0, predicate == eq ? difference.offset == 0 : difference.offset < 0, difference.guess};
  }

  std::optional<Term> evaluateNumber(Operation *op, ArrayRef<Term> operands) {
    if (APInt bits; matchPattern(op, m_ConstantInt(&bits)))
      return Term{0, numberOf(bits)};
    if (operands.empty() || operands.size() > 2 || !llvm::all_of(op->getOperandTypes(), isNumber))
      return std::nullopt;
    Term a = operands.front(), b = operands.back();
    unsigned width = bitsOf(op->getOperand(0));
    if (!a.symbol && !b.symbol) {
      std::optional<APInt> bits =
          fold(op, APInt(64, a.offset).trunc(width), APInt(64, b.offset).trunc(width));
      return bits ? std::optional(Term{0, numberOf(*bits), (a + b).guess}) : std::nullopt;
    }
    if (auto cmp = dyn_cast<arith::CmpIOp>(op))
      return compare(cmp.getPredicate(), a, b);
    if (isa<arith::AddIOp, arith::SubIOp>(op))
      return isa<arith::AddIOp>(op) ? a + b : a - b;
    if (a.symbol && b.symbol)
      return std::nullopt;
    Term known = a.symbol ? b : a, other = a.symbol ? a : b;
    if (isa<arith::MulIOp>(op))
      return other * known.offset;
    if (width == 1 && isa<arith::AndIOp, arith::OrIOp>(op))
      return known.offset == isa<arith::AndIOp>(op) ? other : known;
    if (width == 1 && isa<arith::XOrIOp>(op))
      return known.offset ? negation(other) : other;
    return std::nullopt;
  }

  Term evaluate(Operation *op, OpResult result) {
    Term which{0, result.getResultNumber()};
    if (isFresh(op, result.getType()))
      return symbolFor("fresh", {{reinterpret_cast<uintptr_t>(op), ++runs[op]}, which});
    SmallVector<Term> operands = getAll(op->getOperands());
    if (isa<arith::SelectOp>(op) && !isTile(op->getOperand(0).getType()))
      return choose(operands[0], operands[1], operands[2]);
    if (isa<ConvertLayoutOp>(op))
      return operands.front();
    if (isNumber(result.getType()))
      if (std::optional<Term> number = evaluateNumber(op, operands))
        return *number;
    // Roles hold the same tile in layouts of their own, so a tile's symbol leaves those out.
    Attribute constant;
    matchPattern(op, m_Constant(&constant));
    if (auto splat = dyn_cast_or_null<SplatElementsAttr>(constant))
      constant = splat.getSplatValue<Attribute>();
    operands.append({which,
                     {constant ? hash_value(constant) : op->hashProperties(),
                      isTile(result.getType()) ? shapeOf(result).size() : 0}});
    return symbolFor(op->getName().getStringRef(), operands);
  }
};

} // namespace

SmallVector<Value, 3> scalarsOf(Operation *op) {
  SmallVector<Value, 3> scalars;
  for (Value operand : op->getOperands())
    if (isa<SharedType>(operand.getType()))
      scalars.push_back(View::of(operand).slot);
    else if (operand.getType().isInteger(32) && !isa<AsyncCopyOp>(op))
      scalars.push_back(operand);
  return scalars;
}

std::vector<Path> pathsThrough(func::FuncOp kernel) {
  constexpr int mostSlots = 16;
  int slots = 1;
  kernel.walk([&](AllocOp op) { slots = std::max(slots, op.getType().getSlots()); });
  Tracer tracer(kernel);
  std::vector<Path> paths;
  for (Trips trips : {Trips{2, 2 * std::min(slots, mostSlots) + 1}, {3, 1}, {2, 0}, {0, 2}})
    if (std::optional<Path> path = tracer.trace(trips))
      paths.push_back(std::move(*path));
  return paths;
}

} // namespace mla::tile
