#include "mla/Dialect/MLA/DecodePlan.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

/// Gives the next bits of the wave index to the top of `dim`.
void splitAmongWaves(Tiling &tiling, Dim dim, int size, int waves) {
  for (int coordinate : powers(size / waves, size))
    for (Dim each : {DimM, DimN, DimK})
      tiling.wave[each].push_back(each == dim ? coordinate : 0);
}

/// The coordinates of the instruction's k bits: `onLanes` for those on lanes, and the first of
/// `rest` for those in registers.
Bases assignDepth(const MatrixAtom &atom, const Bases &onLanes, Bases rest) {
  rest = without(rest, onLanes);
  std::vector<int> laneBits = atom.a.laneBits(DimK);
  Bases coordinates;
  auto nextLane = onLanes.begin();
  auto nextRegister = rest.begin();
  for (int bit = 0; bit < log2Of(atom.size[DimK]); ++bit)
    coordinates.push_back(contains(laneBits, bit) ? *nextLane++ : *nextRegister++);
  return coordinates;
}

DecodePlan::Product groupProduct(const DecodePlan &plan, ElementType type, MatmulShape shape,
                                 bool isLead = false) {
  const MatrixInstruction *instruction = plan.target->findGroupMatrix(type);
  return {instruction, shape,
          Tiling::ofGroups(instruction->atom, shape, log2Of(instruction->waves),
                           log2Of(plan.schedule.waves), isLead),
          isLead};
}

template <typename T>
T argumentType(func::FuncOp kernel, StringRef name) {
  for (BlockArgument argument : kernel.getArguments())
    if (auto given = kernel.getArgAttrOfType<StringAttr>(argument.getArgNumber(), nameAttrName))
      if (auto type = dyn_cast<T>(argument.getType()); type && given == name)
        return type;
  return {};
}

} // namespace

FailureOr<Schedule> requireSchedule(func::FuncOp kernel) {
  if (failed(requireTarget(kernel)))
    return failure();
  auto attr = kernel->getAttrOfType<ScheduleAttr>(scheduleAttrName);
  if (!attr)
    return kernel.emitOpError("needs an '") << scheduleAttrName << "'; mla-select-schedule sets it";
  return attr.getValue();
}

QueryRows QueryRows::of(Expr row, Expr queries, int heads, int maxQueries, int blockRows) {
  tile::Builder &b = row.builder();
  if (heads * maxQueries > blockRows)
    row = row + b.workgroupId(1) * blockRows;
  if (maxQueries == 1)
    return {b.i32(0), row, row < queries * heads};
  return {row / heads, row % heads, row < queries * heads};
}

Expr QueryRows::offsets(StringRef name, Expr firstQuery) const {
  tile::Builder &b = head.builder();
  Expr token = (firstQuery + query).toI64();
  token = token * b.strideParam(name + ".stride0");
  Expr stride = b.strideParam(name + ".stride1");
  return token + head.toI64() * stride;
}

FailureOr<DecodePlan> DecodePlan::of(func::FuncOp kernel) {
  FailureOr<Schedule> schedule = requireSchedule(kernel);
  if (failed(schedule))
    return failure();
  auto q = argumentType<MemRefType>(kernel, "q");
  auto cache = argumentType<CacheType>(kernel, "kv");
  auto batch = argumentType<BatchType>(kernel, "batch");
  if (!q || q.getRank() != 3 || q.isDynamicDim(1) || !elementTypeOf(q.getElementType()) || !cache ||
      !batch)
    return kernel.emitOpError("needs a decode's arguments, named 'q', 'kv' and 'batch'");

  const TargetInfo &target = targetOf(kernel);
  ElementType queryType = *elementTypeOf(q.getElementType());
  // mla-select-schedule has checked the precision; here the schedule only has to be buildable.
  KernelSpec spec{.target = target.name,
                  .latent = cache.getLatent(),
                  .rotary = cache.getRotary(),
                  .kvFormat = cache.getFormat(),
                  .inputType = queryType,
                  .precision = Precision::Fast};
  if (std::string why = checkSchedule(*schedule, spec); !why.empty())
    return kernel.emitOpError(why);
  return DecodePlan{&target,
                    *schedule,
                    cache,
                    batch,
                    static_cast<int>(q.getDimSize(1)),
                    queryType,
                    Arithmetic::of(cache.getFormat(), queryType, *schedule, target)};
}

Expr DecodePlan::Product::multiply(Expr a, Expr b, Expr c, Value scales) const {
  return a.builder().value<MmaOp>(c.getType(), a, b, c, scales, shape.transposedB,
                                  TilingAttr::get(a.getContext(), instruction->name, tiling),
                                  isLead);
}

DecodePlan::Product DecodePlan::scoreProduct(bool isRotary) const {
  CachePart part = *findPart(cache, isRotary ? "rotary" : "latent");
  if (schedule.groupProducts)
    return groupProduct(*this, isRotary ? arithmetic.rotary : arithmetic.latent,
                        {{schedule.rows, schedule.tokens, part.columns}, 1, true},
                        schedule.hasLead());
  int shares = schedule.channelWaves;
  // Scales that cannot be applied exactly to the keys are applied to each block's sum.
  if (auto scales = findPart(cache, "latent_scales");
      scales && scales->element.isF32() && !isRotary)
    shares = std::max(shares, scales->columns);
  int depth = part.columns / shares;
  const MatrixInstruction *instruction =
      isRotary ? target->findMatrix(arithmetic.rotary, depth)
               : target->findMatrix(arithmetic.latent, depth, arithmetic.scalesKeys);
  const MatrixAtom &atom = instruction->atom;

  // Each lane takes neighbouring channels of a key, so that it reads them at once.
  int laneGroups = 1 << atom.a.laneBits(DimK).size();
  int run = std::min(vectorBits / bitsOf(part.element), depth / laneGroups);
  Bases channels = powers(1, depth);
  if (int pair = target->fp4PairDistance; bitsOf(part.element) == 4 && pair < run) {
    // Keys that are handed on as values should leave in the registers in which they multiply.
    Bases first = powers(pair, schedule.widenOnce ? run : 2 * pair);
    channels = join(first, without(channels, first));
  }

  Tiling tiling;
  tiling.atom = {powers(1, atom.size[DimM]), powers(1, atom.size[DimN]),
                 assignDepth(atom, powers(run, run * laneGroups), channels)};
  // The instruction's own blocks must be those of the scales.
  if (instruction->isScaled)
    tiling.atom[DimK] = powers(1, atom.size[DimK]);
  splitAmongWaves(tiling, DimN, schedule.tokens, schedule.tokenWaves());
  splitAmongWaves(tiling, DimK, part.columns, schedule.channelWaves);
  splitAmongWaves(tiling, DimM, schedule.rows, schedule.rowWaves);
  return {instruction, {{schedule.rows, schedule.tokens, part.columns}, shares, true}, tiling};
}

DecodePlan::Product DecodePlan::valueProduct() const {
  CachePart part = *findPart(cache, "latent");
  if (schedule.groupProducts)
    return groupProduct(*this, arithmetic.values, {{schedule.rows, part.columns, schedule.tokens}});
  int bits = bitsOf(schedule.widenOnce ? typeOf(arithmetic.values) : part.element);
  const MatrixInstruction *instruction = target->findMatrix(arithmetic.values, schedule.tokens);
  const MatrixAtom &atom = instruction->atom;

  // Lanes take the columns that a transposing read gives them, or else whole vectors.
  int run = vectorBits / bits;
  for (const TransposingRead &read : target->transposingReads)
    if (read.unitBits >= bits && (bits > 4 || target->transposesFp4))
      run = std::min(run, read.unitBits / bits);
  // Keys that were widened together lie side by side.
  if (schedule.widenOnce && bitsOf(part.element) == 4)
    run = std::max(run, target->fp4PairDistance);
  run = std::min(run, part.columns / schedule.valueWaves() / atom.size[DimN]);

  // Tokens stay on the lanes where the scores had them, so P needs no shuffle.
  Bases tokensOnLanes;
  for (int bit : atom.c.laneBits(DimN))
    tokensOnLanes.push_back(1 << bit);

  Tiling tiling;
  tiling.atom = {powers(1, atom.size[DimM]), powers(run, run * atom.size[DimN]),
                 assignDepth(atom, tokensOnLanes, powers(1, schedule.tokens))};
  splitAmongWaves(tiling, DimN, part.columns, schedule.valueWaves());
  splitAmongWaves(tiling, DimM, schedule.rows, schedule.waves / schedule.valueWaves());
  return {instruction, {{schedule.rows, part.columns, schedule.tokens}}, tiling};
}

Shape DecodePlan::sumShape() const {
  if (schedule.splitSoftmax)
    return scoreShape();
  int lanes = 1 << valueProduct().instruction->atom.c.laneBits(DimN).size();
  return {schedule.rows, schedule.hasLead() ? lanes : 1};
}

Layout DecodePlan::softmaxLayout() const {
  if (!schedule.splitSoftmax && !schedule.hasLead())
    return valueProduct().layouts()[0];
  Product scores = scoreProduct(/*isRotary=*/false);
  Layout layout = scores.layouts()[2].project(
      {schedule.rows, schedule.tokens * scores.shape.shares}, scoreShape());
  if (schedule.hasLead())
    return layout;
  // Waves that split the channels go on to split the last tokens that they had in registers. Each
  // keeps whole instructions' tokens, so that it can reduce them alone.
  for (int &basis : layout.wave) {
    int highest = 0;
    for (int held : layout.reg)
      if (held < schedule.tokens && held >= scores.instruction->atom.size[DimN])
        highest = std::max(highest, held);
    if (basis == 0)
      std::erase(layout.reg, basis = highest);
  }
  return layout;
}

} // namespace mla
