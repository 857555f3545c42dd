#include "mla/Dialect/MLA/DecodePlan.h"
#include "mla/Bundle/Bundle.h"

#include <algorithm>
#include <numeric>

namespace mla {
namespace {

using enum ElementType;

/// Gives the next bits of the wave index to the top of `dim`.
void splitAmongWaves(Tiling &tiling, Dim dim, int size, int waves) {
  tiling.addWaves(dim, powers(size / waves, size));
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

/// Each lane takes `run` neighbouring channels of a key, so that it reads them at once.
Bases channelsInRuns(const TargetInfo &target, const MatrixAtom &atom, ElementType stored, int run,
                     int depth) {
  int laneGroups = 1 << atom.a.laneBits(DimK).size();
  run = std::min(run, depth / laneGroups);
  Bases channels = powers(1, depth);
  if (int pair = target.fp4PairDistance; stored == FP4 && pair < run)
    channels = join({pair}, without(channels, {pair}));
  return assignDepth(atom, powers(run, run * laneGroups), channels);
}

/// Every bit plays itself. A warpgroup's waves split its instruction's rows, and warpgroups split
/// n.
Product groupProduct(const DecodePlan &plan, ElementType type, MatmulShape shape, int waves,
                     int run = 1, int width = 0) {
  const TargetInfo &target = *plan.target;
  const MatrixInstruction *instruction =
      target.findGroupMatrix(type, plan.schedule.transposed ? DimN : DimM);
  Product product{instruction, shape, {}, 0, width, plan.schedule.pending};
  for (Dim dim : {DimM, DimN, DimK})
    product.tiling.atom[dim] = powers(1, instruction->atom.size[dim]);
  Dim split = instruction->split;
  int first = instruction->atom.size[split];
  // Of the instruction's rows, the last bit lies in registers. It takes one of a lane's run.
  if (run > 1) {
    first *= run / 2;
    product.tiling.atom[split] = join(powers(run, first), {1});
  }
  product.tiling.addWaves(split, powers(first, first * target.groupWaves));
  splitAmongWaves(product.tiling, DimN, width ? width : shape.size[DimN],
                  waves / target.groupWaves);
  return product;
}

ScoreTypes scoreTypes(const DecodePlan &plan, const KvSource &source, const CachePart &part) {
  const KernelSpec &spec = plan.spec;
  ElementType keys = part.type;
  if (const CachePart *scales = source.parts.find(part.name + "_scales");
      scales && !source.scalesSums)
    keys = plan.schedule.fp8Scores && part.name == "latent" ? FP4 : BF16;
  else if (bitsOf(keys) < 16 && !plan.schedule.fp8Scores)
    keys = spec.inputType == F16 ? F16 : plan.target->widenedFp8;
  ElementType query = keys == FP4 ? FP8 : keys;
  if (spec.precision == Precision::Fast || query == spec.inputType)
    return {query, keys, 1};
  // Terms of e4m3 would lose the small elements of a row that has an outlier. Each term of e5m2
  // after the first gains a digit by its sign.
  if (isFp8(query))
    return {plan.target->nativeE5m2, keys, isFp8(spec.inputType) ? 2 : 3};
  return {query, keys, query == BF16 && spec.inputType == F16 ? 2 : 1};
}

} // namespace

const CachePart *KvSource::part(bool isRotary) const {
  return parts.find(!isRotary ? "latent" : scalesSums && parts.find("tail") ? "tail" : "rotary");
}

int KvSource::tokenBytes() const {
  int bytes = 0;
  for (const CachePart &each : parts)
    bytes += each.bytes();
  return bytes;
}

DecodePlan::DecodePlan(const KernelSpec &spec, const Schedule &schedule)
    : spec(spec), schedule(schedule), target(findTarget(spec.target)), valueType(BF16) {
  for (auto [format, pageSize] :
       {std::pair(spec.kvFormat, spec.pageSize), {spec.extraKvFormat, spec.extraPageSize}}) {
    if (pageSize == 0)
      continue;
    KvSource source{format, pageSize, {format, spec.latent, spec.rotary}};
    // Only a power of two scales a key exactly, and for long blocks the sums are fewer.
    constexpr int longBlock = 64;
    if (const CachePart *scales = source.parts.find("latent_scales"))
      source.scalesSums =
          scales->type == F32 || (schedule.transposed && !schedule.widenWaves &&
                                  source.parts.front().columns / scales->columns >= longBlock &&
                                  (!spec.extraPageSize || spec.extraKvFormat == spec.kvFormat));
    source.latent = source.rotary = scoreTypes(*this, source, source.parts.front());
    if (const CachePart *rotary = source.part(/*isRotary=*/true))
      source.rotary = scoreTypes(*this, source, *rotary);
    sources.push_back(std::move(source));
  }

  ElementType stored = sources.front().parts.front().type;
  bool isPlainFp8 = hasTensorScale(spec.kvFormat) && sources.size() == 1;
  // Weights in f16 underflow beside a strong sink.
  bool mayBeF16 = spec.precision == Precision::Fast;
  if (schedule.fp8Values)
    valueType = target->nativeFp8;
  else if (mayBeF16 &&
           (stored == F16 || (isPlainFp8 && (spec.inputType == F16 || target->widenedFp8 == F16))))
    valueType = F16;
  else if (isPlainFp8 && stored == target->nativeFp8)
    valueExponent = target->fp8ToBf16Exponent;
}

Product DecodePlan::scoreProduct(int index, bool isRotary) const {
  const KvSource &source = sources[index];
  const CachePart &part = *source.part(isRotary);
  ScoreTypes types = source.types(isRotary);
  MatmulShape shape{{schedule.rows, schedule.tokens, part.columns}, 1, true};
  if (schedule.groupProducts) {
    Product product = groupProduct(*this, types.keys, shape, schedule.softmaxWaves());
    if (schedule.widenWaves) {
      product.tiling.atom[DimK] = widenedOrder(product.instruction->atom.size[DimK]);
    } else if (part.type != types.keys) {
      // Sources that multiply one buffer of Q must agree on its order.
      ElementType stored = sources.front().types(isRotary).query == types.query
                               ? sources.front().part(isRotary)->type
                               : part.type;
      product.depth = std::min(schedule.depth, part.columns);
      product.tiling.atom[DimK] = channelsInRuns(*target, product.instruction->atom, stored,
                                                 32 / bitsOf(stored), product.depth);
    }
    return product;
  }

  const CachePart *scales = isRotary ? nullptr : source.sumScales();
  shape.shares = std::max(schedule.channelWaves, scales ? scales->columns : 1);
  int depth = part.columns / shape.shares;
  const MatrixInstruction *instruction = target->findMatrix(types.query, types.keys, depth);
  const MatrixAtom &atom = instruction->atom;
  Tiling tiling;
  // An instruction that takes scales has their blocks as its own.
  tiling.atom = {powers(1, atom.size[DimM]), powers(1, atom.size[DimN]),
                 instruction->isScaled() ? powers(1, atom.size[DimK])
                                         : channelsInRuns(*target, atom, part.type,
                                                          vectorBits / bitsOf(part.type), depth)};
  splitAmongWaves(tiling, DimN, schedule.tokens, schedule.tokenWaves());
  splitAmongWaves(tiling, DimK, part.columns, schedule.channelWaves);
  splitAmongWaves(tiling, DimM, schedule.rows, schedule.rowWaves);
  return {instruction, shape, tiling};
}

Product DecodePlan::valueProduct(int index) const {
  // All sources add to one accumulator, so the first one's type sets the tiling.
  int bits = bitsOf(sources.front().parts.front().type), columns = valueShape().cols;
  MatmulShape shape{{schedule.rows, columns, schedule.tokens}};
  // Lanes take the columns that a transposing read gives them, or else whole vectors.
  int run = vectorBits / bits;
  for (const TransposingRead &read : target->transposingReads)
    if (read.unitBits >= bits && (bits > 4 || target->transposesFp4))
      run = std::min(run, read.unitBits / bits);
  // They take whole bytes of every source.
  run = std::max(run, 8 / bitsOf(sources.back().parts.front().type));

  if (schedule.groupProducts) {
    // An instruction must fit the registers that the kernel starts with, and three roles start with
    // few.
    constexpr int narrowColumns = 128;
    int groups = schedule.waves / target->groupWaves, own = columns / groups;
    if (!schedule.transposed)
      return groupProduct(*this, valueType, shape, schedule.waves, 1,
                          schedule.scoreWaves ? std::min(own, narrowColumns) * groups : 0);
    if (schedule.widenWaves) {
      Product product = groupProduct(*this, valueType, shape, schedule.waves);
      product.tiling.atom[DimN] = widenedOrder(product.instruction->atom.size[DimN]);
      return product;
    }
    // A slice of V takes half as many registers as one of K, since the accumulator leaves few.
    const MatrixAtom &atom = target->findGroupMatrix(valueType, DimN)->atom;
    int rowsOfGroup = target->groupWaves * atom.size[DimN],
        area = std::max(schedule.depth, rowsOfGroup) * rowsOfGroup / 2;
    own = std::clamp(area / atom.size[DimK], std::max(run / 2, 1) * rowsOfGroup, own);
    Product product = groupProduct(*this, valueType, shape, schedule.waves, run, own * groups);
    if (run > 1 || sources[index].parts.front().type != valueType)
      product.depth = std::clamp(area / own, atom.size[DimK], schedule.tokens);
    // Warpgroups that do nothing else fill each other's gaps.
    if (schedule.scoreWaves && groups > 1)
      product.pending = 0;
    return product;
  }

  const MatrixInstruction *instruction = target->findMatrix(valueType, schedule.tokens);
  // Weights that pass through shared memory can take any layout, and so suit a larger instruction.
  for (const MatrixInstruction &each : target->matrix)
    if (auto [m, n, k] = each.atom.size;
        schedule.splitSoftmax && !each.isForGroups && each.a == valueType && each.b == valueType &&
        k > instruction->atom.size[DimK] && k <= schedule.tokens &&
        m <= schedule.rows * schedule.valueWaves() / schedule.waves &&
        2 * n <= columns / schedule.valueWaves())
      instruction = &each;
  const MatrixAtom &atom = instruction->atom;
  run = std::min(run, columns / schedule.valueWaves() / atom.size[DimN]);
  // Tokens stay on the lanes where the scores had them, so P needs no shuffle.
  Bases tokensOnLanes;
  for (int bit : atom.c.laneBits(DimN))
    tokensOnLanes.push_back(1 << bit);
  Tiling tiling;
  tiling.atom = {powers(1, atom.size[DimM]), powers(run, run * atom.size[DimN]),
                 assignDepth(atom, tokensOnLanes, powers(1, schedule.tokens))};
  // Waves that take turns along a row each reach fewer of a swizzle's addresses.
  constexpr int turnColumns = 64;
  int span =
      target->queuesLoads && bits == 8 && run == 1 ? turnColumns * schedule.valueWaves() : columns;
  splitAmongWaves(tiling, DimN, std::min(span, columns), schedule.valueWaves());
  splitAmongWaves(tiling, DimM, schedule.rows, schedule.waves / schedule.valueWaves());
  return {instruction, shape, tiling};
}

Bases DecodePlan::widenedOrder(int channels) const {
  int pair = sources.front().parts.front().type == FP4 ? target->fp4PairDistance : 1;
  return join({pair}, without(powers(1, channels), {pair}));
}

Layout DecodePlan::softmaxLayout() const {
  if (!schedule.splitSoftmax && !schedule.groupProducts)
    return valueProduct().layouts()[0];
  Product scores = scoreProduct();
  Layout layout = scores.layouts()[2].project(
      {schedule.rows, schedule.tokens * scores.shape.shares}, scoreShape());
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

Shape DecodePlan::sumShape() const {
  return {schedule.rows, 1 << without(powers(1, schedule.tokens), softmaxLayout().reg).size()};
}

int DecodePlan::boxRows(const KvSource &source, const CachePart &part) const {
  constexpr int fewestRows = 8;
  int rows = spec.indexing == Indexing::Packed ? schedule.tokens
                                               : std::gcd(schedule.tokens, source.pageSize);
  bool fits = spec.indexing != Indexing::Sparse && rows >= fewestRows &&
              part.alignment == vectorBytes && part.bytes() >= vectorBytes;
  return schedule.producer && target->hasTma && fits ? rows : 0;
}

int DecodePlan::producerWaves() const {
  for (const KvSource &source : sources)
    for (const CachePart &part : source.parts)
      if (boxRows(source, part) == 0)
        return schedule.producer ? target->groupWaves : 0;
  return 1;
}

int DecodePlan::producerRegisters() const {
  // Scales have addresses of their own, and may pass through registers. Without them the producer
  // can spare some for a score role that widens.
  bool isPlain = sources.size() == 1 && !sources.front().parts.find("latent_scales");
  bool spares = isPlain && schedule.registers && schedule.transposed;
  return producerWaves() == 1 ? 24 : spares ? 40 : 48;
}

} // namespace mla
