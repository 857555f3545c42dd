#include "mla/Dialect/MLA/Decode.h"
#include "mla/Bundle/Bundle.h"

#include "llvm/Support/SaveAndRestore.h"

#include <numeric>

using namespace mlir;
using namespace mla::tile;

namespace mla {

FailureOr<Schedule> requireSchedule(func::FuncOp kernel) {
  if (failed(requireTarget(kernel)))
    return failure();
  auto attr = kernel->getAttrOfType<ScheduleAttr>(scheduleAttrName);
  if (!attr)
    return kernel.emitOpError("needs an '") << scheduleAttrName << "'; mla-select-schedule sets it";
  if (!launchValue(kernel, "second") &&
      (threadsOf(kernel).waveBits != log2Of(attr.getValue().waves)))
    return kernel.emitOpError("has other '") << wavesAttrName << "' than its schedule";
  return attr.getValue();
}

Expr QueryRows::offsets(Value buffer, Expr firstQuery) const {
  Params params(head.builder(), buffer);
  Expr token = (firstQuery + query).toI64();
  token = token * params[Property::Stride0];
  Expr stride = params[Property::Stride1];
  return token + head.toI64() * stride;
}

FailureOr<Decode> Decode::of(ProblemOp problem) {
  auto kernel = problem->getParentOfType<func::FuncOp>();
  FailureOr<Schedule> schedule = requireSchedule(kernel);
  if (failed(schedule) || failed(requireNames(problem)))
    return failure();
  KernelSpec spec = specOf(problem);
  spec.target = targetOf(kernel).name;
  try {
    if (auto listed = kernel->getAttrOfType<StringAttr>(specAttrName)) {
      KernelSpec promised = specFromJson(listed.getValue());
      promised.variant.clear();
      if (!sameOperation(canonical(spec), promised))
        return kernel.emitOpError("has arguments or a target that disagree with its '")
               << specAttrName << "'; change them before mla-select-schedule";
    }
  } catch (const Error &error) {
    return kernel.emitOpError(error.what());
  }
  if (std::string why = checkSchedule(*schedule, spec); !why.empty())
    return kernel.emitOpError(why);
  return Decode{{spec, *schedule}, problem};
}

SmallVector<MaskInterface> Decode::masks() const {
  return llvm::map_to_vector(problem.getMasks(),
                             [](Value each) { return each.getDefiningOp<MaskInterface>(); });
}

// Dies usually take turns at the flattened grid. Only the speed depends on that.
Expr Decode::range(tile::Builder &b) const {
  Expr id = b.workgroupId(0);
  int dies = target->dies;
  // The blocks of rows that read the same tokens should share a die.
  if (dies > 1 && rowBlocks() > 1) {
    Expr count = workgroupCount(b);
    id = id + select(count >= dies, b.workgroupId(1) * count % dies, 0);
    id = minUnsigned(id, id - count);
  }
  if (!schedule.dieMerge)
    return id;
  // So should neighbouring ranges, to merge there.
  Expr count = workgroupCount(b), die = id % dies;
  return die * (count / dies) + min(die, count % dies) + id / dies;
}

Expr Decode::firstRow(tile::Builder &b) const {
  return rowBlocks() > 1 ? b.workgroupId(1) * schedule.rows : b.i32(0);
}

QueryRows Decode::rowsOf(Expr row, Expr queries) const {
  row = row + firstRow(row.builder());
  if (spec.maxQueries == 1)
    return {queries.like(0), row, row < queries * spec.heads};
  return {row / spec.heads, row % spec.heads, row < queries * spec.heads};
}

ScoreIndex Decode::scoreIndex(const Queries &queries, Expr tile) const {
  tile::Builder &b = tile.builder();
  // So many neighbouring rows belong to one query token.
  int block = std::gcd(spec.heads, schedule.rows);
  Expr query = rowsOf(b.iota({schedule.rows / block, 1}) * block, queries.count).query;
  Expr key = tile * schedule.tokens + b.iota({1, schedule.tokens});
  if (problem.getShard()) {
    Params shard(b, problem.getShard());
    Expr run = shard[Property::Interleave], ranks = shard[Property::WorldSize],
         rank = shard[Property::Rank];
    key = key + (key / run * (ranks - 1) + rank) * run;
  }
  return {rowsOf(b.iota({schedule.rows, 1}), queries.count).head, query,
          queries.firstPosition() + query, key};
}

Expr Decode::tokensBefore(Expr position) const {
  position = max(position, 0);
  if (!problem.getShard())
    return position;
  Params shard(position.builder(), problem.getShard());
  Expr run = shard[Property::Interleave], round = run * shard[Property::WorldSize],
       rounds = position / round;
  return rounds * run + min(max(position - rounds * round - shard[Property::Rank] * run, 0), run);
}

std::pair<Expr, Expr> Decode::tilesOf(Expr first, Expr limit) const {
  Expr skipped = first / schedule.tokens;
  return {skipped, (limit + (schedule.tokens - 1)) / schedule.tokens - skipped};
}

RoleAttr Decode::producerRole() const {
  return schedule.producer
             ? RoleAttr::get(problem.getContext(), "producer", producerWaves(), producerRegisters())
             : nullptr;
}

RoleAttr Decode::scoreRole() const {
  return schedule.scoreWaves
             ? RoleAttr::get(problem.getContext(), "softmax", schedule.scoreWaves, 0)
             : nullptr;
}

Expr Decode::operandOf(Expr widened) const {
  if (!schedule.widenWaves)
    return widened;
  tile::Builder &b = widened.builder();
  OpBuilder::InsertionGuard guard(b);
  llvm::SaveAndRestore outside(b.role,
                               b.getAttr<RoleAttr>("widen", schedule.widenWaves, widenRegisters));
  b.setInsertionPointAfterValue(widened);
  // Each lane takes whole vectors of one token, which reach the buffer with no conflict.
  Shape shape = widened.shape();
  Bases run = widenedOrder(vectorBits / bitsOf(sources.front().parts.front().type));
  Bases order =
      join(join(run, powers(shape.cols, shape.size())), without(powers(1, shape.cols), run));
  widened = widened.pin(Layout::deal(order, 1 << run.size(), b.threads()));
  return b.localLoad(handOff(b.role, {widened}, /*slots=*/2).front());
}

SmallVector<Value> handOff(RoleAttr role, const Exprs &tiles, int slots, bool isLate) {
  auto types = llvm::map_to_vector(tiles, [](Expr each) -> Type {
    return SharedType::get(tileType(each.shape(), elementOf(each)));
  });
  tile::Builder &b = tiles.front().builder();
  b.role = {};
  return b.make<HandoffOp>(types, valuesOf(tiles), role, slots, isLate).getBuffers();
}

Expr Decode::multiply(const Product &product, Expr left, Expr right, Expr c, Value scales) const {
  tile::Builder &b = c.builder();
  auto unlessZero = [&](int size) { return size ? b.getI32IntegerAttr(size) : nullptr; };
  return b(b.inRole(
      b.make<MmaOp>(c.getType(), left, right, c, scales, product.shape.transposedB,
                    TilingAttr::get(c.getContext(), product.instruction->name, product.tiling),
                    schedule.batchReads && !schedule.groupProducts, unlessZero(product.depth),
                    unlessZero(product.width), product.pending)));
}

} // namespace mla
