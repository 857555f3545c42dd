// The model only has to rank schedules; tuning tables do the rest. Registers and instructions are
// counted from the plan's layouts, and a chip's speeds stand with its target.

#include "CostModel.h"
#include "mla/Bundle/Bundle.h"

#include <cmath>

namespace mla {
namespace {

constexpr double simds = simdsPerUnit;

int wordsOf(const Layout &layout, ElementType type) {
  return layout.registers() * bitsOf(type) / 32;
}

/// Calls `visit` with the product and the types of each part of the first source's keys.
void forEachKey(const DecodePlan &plan, auto visit) {
  for (bool isRotary : {false, true})
    if (const CachePart *part = plan.sources.front().part(isRotary))
      visit(plan.scoreProduct(0, isRotary), plan.sources.front().types(isRotary), *part);
}

int queryBytes(const DecodePlan &plan) {
  int bytes = 0;
  forEachKey(plan, [&](const Product &, ScoreTypes types, const CachePart &part) {
    bytes += plan.schedule.rows * part.columns * bytesOf(types.query) * types.terms;
  });
  return bytes;
}

/// The instructions that widen two values, and bring them into order.
double pairInstructions(const DecodePlan &plan, const CachePart &part, ElementType to,
                        bool isScaled) {
  if (part.type == to)
    return 0;
  if (plan.target->widensWithScale)
    return isScaled ? 3 : 1.25;
  return isScaled || part.type == ElementType::FP4 ? 5.5 : to == plan.target->widenedFp8 ? 1.25 : 3;
}

/// The cycles of a compute unit for each token of one block of rows.
double computeCycles(const DecodePlan &plan, const TokenCost &cost) {
  const Schedule &s = plan.schedule;
  const Speeds &speeds = plan.target->speeds;
  // The parts of a unit overlap well only if each SIMD has several waves that are out of step.
  // Where one wave keeps a SIMD issuing, more gain little, unless nothing has to be widened.
  double turns = speeds.issueCycles < simds       ? (s.waves + s.scoreWaves) * s.perUnit / simds
                 : s.waves > simds && s.fp8Values ? 2.4
                                                  : 1.5;
  turns *= s.scoreWaves ? 2 : s.perUnit == 1 ? 1 : speeds.issueCycles < simds ? 1.4 : 1.1;
  double busy = std::max({cost.matrix, cost.shared, cost.issue,
                          (cost.matrix + cost.shared + cost.issue) / std::sqrt(turns)});
  // Work that is hidden still takes power.
  busy += (cost.shared + cost.issue) / 100;
  // Waves that copy straight to slots also wait for each tile's indices.
  if (plan.target->queuesLoads && !s.stages && plan.spec.indexing == Indexing::Sparse)
    busy += usualBlocks(plan) * 2 * speeds.barrierCycles / s.tokens;
  // A staged tile goes into its one buffer between two barriers. With few rows, memory hides that.
  int barriers = s.stages && usualBlocks(plan) > 1 ? 2 : 1;
  return busy / usualBlocks(plan) +
         barriers * speeds.barrierCycles / (s.tokens * s.perUnit * (s.scoreWaves ? 4 : 1));
}

double batchOf(const DecodePlan &plan) {
  constexpr double usualBatch = 64;
  return plan.spec.batchHint > 0 ? plan.spec.batchHint : usualBatch;
}

/// The ranges that the tiles are dealt into.
double placesOf(const DecodePlan &plan) {
  return std::max(plan.target->computeUnits * plan.schedule.perUnit / usualBlocks(plan), 1);
}

} // namespace

int usualBlocks(const DecodePlan &plan) {
  constexpr int usualQueries = 8;
  return ceilDiv(plan.spec.heads * std::min(plan.spec.maxQueries, usualQueries),
                 plan.schedule.rows);
}

int slotBytes(const DecodePlan &plan) {
  int first = plan.sources.front().tokenBytes(), last = plan.sources.back().tokenBytes();
  bool hasTwoPipes =
      plan.schedule.producer && plan.sources.front().format != plan.sources.back().format;
  return plan.schedule.tokens * (hasTwoPipes ? first + last : std::max(first, last));
}

int operandBytes(const DecodePlan &plan) {
  const Schedule &s = plan.schedule;
  int bytes = (s.stages ? 1 : s.slots) * slotBytes(plan);
  if (const CachePart *rotary = plan.sources.front().part(/*isRotary=*/true);
      rotary && s.rotarySlots)
    bytes += (s.rotarySlots - s.slots) * s.tokens * rotary->bytes();
  if (!s.groupProducts)
    return bytes;
  if (s.widenWaves)
    bytes += 2 * s.tokens * (plan.valueShape().cols + plan.spec.rotary) * bytesOf(plan.valueType);
  return bytes + queryBytes(plan) - (s.shareQuery ? 0 : 2 * s.rows * s.heldChannels) +
         (s.scoreWaves ? s.weightSlots : 1) * s.rows * s.tokens * bytesOf(plan.valueType);
}

int spareRegisters(const DecodePlan &plan) {
  const Schedule &s = plan.schedule;
  const TargetInfo &target = *plan.target;
  const KvSource &source = plan.sources.front();
  Product values = plan.valueProduct();
  int ofValues = values.layouts()[2].registers();
  int ofScores = plan.softmaxLayout().registers() +
                 (s.transposed ? 1 : 2) *
                     plan.softmaxLayout().project(plan.scoreShape(), {s.rows, 1}).registers();
  forEachKey(plan, [&](const Product &product, ScoreTypes types, const CachePart &) {
    if (!s.groupProducts)
      ofScores += wordsOf(product.layouts()[0], types.query) * types.terms;
  });
  ofScores += s.heldChannels * s.rows / (2 * target.groupWaves * target.waveSize);
  if (!s.groupProducts &&
      (source.sumScales() || s.fp8Scores || (target.queuesLoads && s.channelWaves > 1)))
    ofScores += plan.scoreProduct().layouts()[2].registers();

  int lanes = target.registersPerUnit / s.perUnit / target.waveSize -
              s.producer * target.groupWaves * plan.producerRegisters();
  auto share = [&](int total, int waves) {
    return std::min(total / waves, target.registersPerLane) / 8 * 8;
  };
  if (s.groupProducts) {
    // A warpgroup's operands cannot lie in the first registers, which serve addresses instead.
    constexpr int reserved = 26;
    int scalars = s.transposed ? 8 : 24;
    Product scores = plan.scoreProduct();
    int ofKeys = s.transposed ? (scores.pending + 1) * scores.depth / 4 : 0;
    ofValues += values.depth ? (values.pending + 1) * std::max(s.depth / 8, 8) : 0;
    if (!s.scoreWaves)
      return share(lanes, s.waves) - ofValues - ofScores - ofKeys - reserved;
    lanes -= s.widenWaves * widenRegisters;
    int own = s.registers ? s.registers : share(lanes, s.waves + s.scoreWaves);
    return std::min(own - ofValues,
                    share(lanes - own * s.waves, s.scoreWaves) - ofScores - ofKeys - scalars) -
           reserved;
  }

  // Addresses and operands on their way, as compiled kernels have them. Widening takes more, larger
  // tiles do too, and half of a file of 512 serves only the matrix units.
  int each = share(lanes, s.waves),
      staged = s.stages * slotBytes(plan) / (4 * s.waves * target.waveSize);
  bool widens =
      source.parts.front().type != plan.valueType && source.latent.keys != ElementType::FP4;
  // Products that read in groups have few operands on their way.
  constexpr int sparedByGroups = 16;
  int working =
      std::max((widens ? 88 : 72) - (target.queuesLoads && !s.batchReads) * sparedByGroups,
               each > 256 ? each * 9 / 32 : 0) +
      s.rows * s.tokens / (32 * s.waves);
  // Staged scales have addresses of their own, and each value is widened with its own.
  constexpr int ofScales = 96;
  working += s.stages && source.parts.find("latent_scales") && each <= 256 ? ofScales : 0;
  return each - ofValues - ofScores - staged - working;
}

TokenCost modelToken(const DecodePlan &plan) {
  constexpr double tileInstructions = 60, exchangeInstructions = 40, softmaxInstructions = 5.5;
  const Schedule &s = plan.schedule;
  const TargetInfo &target = *plan.target;
  const Speeds &speeds = target.speeds;
  const KvSource &source = plan.sources.front();
  double lanes = target.waveSize, bytes = source.tokenBytes(), matrix = 0, instructions = 0,
         shared = bytes;

  // `waves` each hold the cache's operand, b, as the product's layouts say.
  auto multiply = [&](const Product &product, const CachePart &part, int terms, int waves,
                      bool isScaled) {
    const MatrixInstruction &instruction = *product.instruction;
    const std::array<int, 3> &atom = instruction.atom.size;
    double products = terms * s.rows * part.columns,
           held = product.layouts()[1].registers() * waves * lanes / s.tokens;
    // A warpgroup's instruction takes nearly as long for fewer rows.
    constexpr double fewestRows = 56;
    matrix += products * bytesOf(instruction.a) / 2 / speeds.productsPerCycle *
              (s.groupProducts ? std::max(fewestRows / s.rows, 1.) / speeds.groupSpeedup : 1);
    // A warpgroup that widens its own operand also waits for the product that reads it. Fitted.
    constexpr double waiting = 2.3;
    double share = s.widenWaves ? 0.5 : s.transposed ? waiting : 1;
    instructions +=
        share * held / 2 / lanes * pairInstructions(plan, part, instruction.b, isScaled);
    if (!s.groupProducts) {
      instructions += products / (atom[DimM] * atom[DimN] * atom[DimK]);
      shared += held * bitsOf(part.type) / 8;
      return;
    }
    // Each of a warpgroup's instructions reads its columns' operand anew.
    double rowsOfGroup = target.groupWaves * atom[instruction.split];
    shared += products / rowsOfGroup * bytesOf(instruction.a) +
              (s.transposed ? part.bytes() : products * 2 / product.shape.size[DimN]);
  };
  bool hasScales = source.parts.find("latent_scales");
  forEachKey(plan, [&](const Product &product, ScoreTypes types, const CachePart &part) {
    multiply(product, part, types.terms, s.softmaxWaves(), hasScales && !source.sumScales());
  });
  multiply(plan.valueProduct(), source.parts.front(), 1, s.waves, hasScales);
  shared -= 2.0 * s.rows * s.heldChannels / s.tokens;
  if (target.transposingReads.empty())
    instructions += s.waves * plan.valueShape().cols / (2 * lanes * s.valueWaves());

  double scores = plan.softmaxLayout().registers() * s.softmaxWaves() * lanes / s.tokens;
  if (s.groupProducts || s.splitSoftmax)
    shared += 2.0 * s.rows *
                  (s.splitValues     ? s.waves
                   : s.groupProducts ? 1
                                     : s.columnWaves()) +
              8.0 * s.rows * (s.channelWaves - 1);
  else if (s.columnWaves() > 1)
    shared += 4.0 * s.channelWaves * (s.rows + scores);
  double copyBytes = s.stages ? vectorBytes : target.copyBytes.front();
  instructions += (s.groupProducts ? 2 * bytes * s.transposed : shared) / (vectorBytes * lanes) +
                  (plan.producerWaves() == 1 ? 0 : 2 * bytes / (copyBytes * lanes)) +
                  scores / lanes * (softmaxInstructions + s.channelWaves - 1) +
                  (tileInstructions + s.splitSoftmax * exchangeInstructions) *
                      (s.waves + s.scoreWaves) / s.tokens;
  double blocks = usualBlocks(plan);
  return {bytes / speeds.bytesPerCycle, blocks * matrix, blocks * shared / speeds.sharedPerCycle,
          blocks * instructions * speeds.issueCycles / simds};
}

double tilesOfRange(const DecodePlan &plan) {
  constexpr double usualLength = 8192;
  double length = plan.spec.lengthHint > 0 ? plan.spec.lengthHint : usualLength;
  return batchOf(plan) * std::ceil(length / plan.schedule.tokens) / placesOf(plan);
}

double modelCycles(const DecodePlan &plan) {
  // The share of the arithmetic that memory does not hide, and how much faster L2 serves a further
  // block of rows.
  constexpr double exposed = 0.2, sharedReading = 1.7;
  constexpr double shortRange = 4;
  const Schedule &s = plan.schedule;
  const KernelSpec &spec = plan.spec;
  const TargetInfo &target = *plan.target;
  const Speeds &speeds = target.speeds;
  TokenCost cost = modelToken(plan);
  double blocks = usualBlocks(plan), compute = computeCycles(plan, cost);

  // A slot is empty while its tile is used, and for longer if waits cover more than they need to.
  double tilesInFlight = s.stages ? s.stages - 0.5 : s.slots - (target.queuesLoads ? 1.75 : 1.25);
  // Scales that pass through registers are awaited, and so are the copies before them.
  if (target.queuesLoads && !s.stages &&
      plan.sources.front().parts.back().alignment < target.copyBytes.back())
    tilesInFlight = std::min(tilesInFlight, 0.5);
  double inFlight = tilesInFlight * slotBytes(plan) * s.perUnit * blocks;
  double memory = cost.memory / std::min(blocks, sharedReading) *
                  std::max(1.0, speeds.latencyCycles * speeds.bytesPerCycle / inFlight);

  double batch = batchOf(plan), places = placesOf(plan), tiles = tilesOfRange(plan);
  // Units with nothing to do leave their share of the bandwidth to the others.
  memory *= std::min(tiles, 1.0);
  // Hints are too rough to say how long ranges round: by half a tile, on average.
  tiles = tiles < shortRange ? std::ceil(tiles) : tiles + 0.5;
  // Waves that stall on their loads are up to three tiles behind when the last one lands.
  double lag =
      target.queuesLoads ? std::min(tiles + 1, 3.) * compute : exposed * std::min(memory, compute);
  double streaming = s.tokens * (tiles * (std::max(memory, compute) + exposed * compute) + lag);

  // Each wave that holds a row of Q reads it, and splits it into terms.
  constexpr double reading = 5, quantizing = 25, exchanging = 12;
  double once = reading + (plan.sources.front().latent.query == spec.inputType ? 0 : quantizing) *
                              (target.queuesLoads ? speeds.issueCycles : 1);
  double perRow = speeds.rowCycles + (s.shareQuery ? once + exchanging
                                                   : once * (s.groupProducts ? 1 : s.tokenWaves()));
  double cycles = s.perUnit * (streaming + std::ceil(batch / places) * s.rows * perRow) *
                  (s.perUnit > 1 ? 1.05 : 1);
  // The first and the last tile pass through the roles one after the other.
  cycles += s.scoreWaves ? 4 * speeds.barrierCycles : 0;
  cycles *= s.transposed && !s.pending ? 1.02 : 1;
  // A late commit holds each slot for longer.
  cycles *= s.lateCommit && s.slots < 4 ? 1.04 : 1;
  // One stage drains at every tile.
  cycles *= s.stages == 1 ? 1.25 : 1;
  // Where waits are counted, two slots drain at every tile, and staged loads are slow to start.
  return s.stages                             ? cycles + speeds.latencyCycles / 2
         : target.queuesLoads && s.slots == 2 ? 4 * cycles
                                              : cycles;
}

} // namespace mla
