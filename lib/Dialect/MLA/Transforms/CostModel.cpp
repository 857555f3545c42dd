// Counts of instructions and registers follow the lowerings. The constants that are called fitted
// come from timings on an H100, and serve the other targets too.

#include "CostModel.h"
#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/Tile/Tile.h"

#include <cmath>

namespace mla {
namespace {

constexpr double simds = simdsPerUnit;

/// An upper bound on the shared memory that is not in rings.
int exchangeBytes(const Schedule &s, const KernelSpec &spec) {
  constexpr int smallBytes = 512; // Votes, scalars, and alignment.
  int tile = s.rows * s.tokens, bytes = smallBytes;
  Arithmetic arithmetic = arithmeticOf(s, spec);
  int latent = paddedLatent(spec.latent);
  auto terms = [&](ElementType type) { return termsFor(spec.inputType, type, spec.precision); };
  if (s.hasLead()) {
    // The lead keeps one term of Q's latent part, if any.
    int kept = latent / 4 <= s.leadRegisters - tile::leadWorkingRegisters ? latent : 0;
    int row = latent + spec.rotary;
    return 2 * (s.rows * (row * terms(arithmetic.latent) - kept) +
                widensCache(spec) * s.tokens * (3 * latent + 2 * spec.rotary) + 2 * tile) +
           4 * smallBytes;
  }
  if (s.groupProducts) {
    int operands = s.rows * terms(arithmetic.latent) + (widensCache(spec) ? s.tokens : 0);
    return 2 * operands * (latent + spec.rotary) + 2 * tile + 4 * smallBytes;
  }
  if (s.widenOnce)
    bytes += 2 * s.tokens * latent;
  if (s.shareQuery) {
    // Large terms take turns in one buffer.
    int term = s.rows * latent * bytesOf(arithmetic.latent);
    bytes += term * (term < (8 << 10) ? terms(arithmetic.latent) : 1) +
             s.rows * spec.rotary * bytesOf(arithmetic.rotary) * terms(arithmetic.rotary);
  }
  int once = bytes;
  if (s.splitSoftmax)
    bytes += 2 * 2 * tile + 2 * 4 * s.rows * s.columnWaves();
  if (s.channelWaves > 1 || (!s.splitSoftmax && s.columnWaves() > 1))
    bytes += 4 * tile * s.channelWaves;
  // Each stage has exchanges of its own.
  bytes += std::max(s.stages - 1, 0) * (bytes - once);
  return bytes + 4 * s.rows * s.channelWaves;
}

/// How many waves work out each weight.
int softmaxRepeats(const Schedule &s, const KernelSpec &spec) {
  int atomTokens = findTarget(spec.target)->matrix.front().atom.size[DimN];
  return s.splitSoftmax ? ceilDiv(s.columnWaves() * atomTokens, s.tokens) : s.columnWaves();
}

/// The registers of a lane that hold Q, the accumulator and the scores.
int residentRegisters(const Schedule &s, const KernelSpec &spec) {
  Arithmetic arithmetic = arithmeticOf(s, spec);
  int rows = s.rows / s.rowWaves, latent = paddedLatent(spec.latent);
  auto queryBytes = [&](int width, ElementType type) {
    return s.groupProducts ? 0
                           : width * bytesOf(type) *
                                 termsFor(spec.inputType, type, spec.precision) / s.channelWaves;
  };
  int bytes = queryBytes(latent, arithmetic.latent) + queryBytes(spec.rotary, arithmetic.rotary) +
              4 * latent / s.columnWaves() +
              4 * s.tokens * softmaxRepeats(s, spec) / s.columnWaves();
  // On fp8 units each term has a sum of its own, for the latent and for the rotary part.
  if (s.fp8Scores)
    bytes += 4 * s.tokens / s.tokenWaves() *
             (2 * termsFor(spec.inputType, arithmetic.latent, spec.precision) - 1);
  // About half of the keys that are widened once wait to be stored.
  int staged = s.tokens * (s.stages * slotBytesPerToken(spec) + s.widenOnce * latent) / s.waves;
  return (rows * bytes + staged) / 4 / findTarget(spec.target)->waveSize;
}

/// The cycles of a compute unit for each token of one block of rows.
double computeCycles(const Schedule &s, const KernelSpec &spec, const TokenCost &cost,
                     double blocks) {
  // Fitted: a tile's barriers; what groups lose by not overlapping; what a second workgroup, out of
  // step with the first, gains.
  constexpr double barrierCycles = 600, groupSlowdown = 1.45, outOfStep = 1.4;
  // The lead's softmax, and the barriers, leave the matrix units idle.
  if (s.hasLead())
    return (cost.matrix + cost.issue) / blocks +
           barrierCycles * (widensCache(spec) ? 0.5 : 0.25) / s.tokens;
  if (s.groupProducts)
    return (groupSlowdown * cost.shared + cost.issue) / blocks;
  // The parts of a unit overlap well only with several waves on each SIMD. Where one wave keeps a
  // SIMD issuing, more waves gain little.
  double turns = 1.5;
  if (findTarget(spec.target)->issueCycles < simds)
    turns = s.waves * s.perUnit / simds * (s.perUnit > 1 ? outOfStep : 1);
  double busy = cost.matrix + cost.shared + cost.issue;
  return std::max({cost.matrix, cost.shared, cost.issue, busy / std::sqrt(turns)}) / blocks +
         barrierCycles / (s.tokens * s.perUnit);
}

/// What each row of a workgroup costs for each sequence: its Q, and the writing and merging of
/// parts.
double rowCycles(const Schedule &s, const KernelSpec &spec) {
  // Fitted: the parts; one reading of a row of Q, and its quantization; its exchange.
  constexpr double parts = 300, reading = 5, quantizing = 25, exchanging = 12;
  double once = reading + (arithmeticOf(s, spec).latent == spec.inputType ? 0 : quantizing);
  return parts + (s.sharesQuery() ? once + exchanging : once * s.tokenWaves());
}

} // namespace

Arithmetic arithmeticOf(const Schedule &s, const KernelSpec &spec) {
  return Arithmetic::of(spec.kvFormat, spec.inputType, s, *findTarget(spec.target));
}

bool widensCache(const KernelSpec &spec) {
  return spec.kvFormat != KvFormat::BF16 && spec.kvFormat != KvFormat::F16;
}

int heldSlots(const Schedule &s, const KernelSpec &spec) {
  return s.hasLead() && !widensCache(spec);
}

int slotBytesPerToken(const KernelSpec &spec) {
  int latent = paddedLatent(spec.latent);
  return rowBytes(spec.kvFormat, latent, spec.rotary) +
         (spec.kvFormat == KvFormat::MXFP4 ? (latent + spec.rotary) / mxBlock : 0) +
         (spec.indexing == Indexing::Sparse ? 4 : 0);
}

int slotsThatFit(const Schedule &s, const KernelSpec &spec) {
  const TargetInfo &target = *findTarget(spec.target);
  int room = target.sharedBytes / s.perUnit - target.reservedShared - exchangeBytes(s, spec);
  return room / (s.tokens * slotBytesPerToken(spec));
}

int spareRegisters(const Schedule &s, const KernelSpec &spec) {
  // A lead has room for the scores of 32 tokens. Its crew must be two groups, and has no room for
  // the scales of mxfp4.
  if (s.hasLead())
    return s.tokens <= 32 && s.columnWaves() == 2 && s.perUnit == 1 &&
                   spec.kvFormat != KvFormat::MXFP4
               ? 0
               : -s.tokens;
  // Addresses and operands on their way, as compiled kernels have them. Widening takes more.
  int workingRegisters =
      widensCache(spec) && !arithmeticOf(s, spec).scalesKeys && !s.groupProducts ? 92 : 76;
  const TargetInfo &target = *findTarget(spec.target);
  int each = std::min(target.registersPerUnit / (s.perUnit * s.waves * target.waveSize),
                      target.registersPerLane);
  // A tile's products keep more operands on their way the larger they are, and half of a file of
  // 512 serves only the matrix units.
  int growth = s.groupProducts ? 0 : s.rows * s.tokens / 128;
  return each - residentRegisters(s, spec) -
         std::max(workingRegisters, each > 256 ? each * 3 / 8 : 0) - growth;
}

TokenCost modelToken(const Schedule &s, const KernelSpec &spec) {
  constexpr double tileInstructions = 60, exchangeInstructions = 40, softmaxInstructions = 5.5;
  const TargetInfo &target = *findTarget(spec.target);
  Arithmetic arithmetic = arithmeticOf(s, spec);
  double blocks = ceilDiv(spec.heads * spec.maxQueries, s.rows), bytes = slotBytesPerToken(spec);
  double lanes = target.waveSize, latent = paddedLatent(spec.latent);
  double terms = termsFor(spec.inputType, arithmetic.latent, spec.precision);

  // To widen two values, and to bring them into order.
  double pairInstructions = spec.kvFormat != KvFormat::MXFP4 ? 1.25
                            : target.widensWithScale         ? 3
                                                             : 5.5;

  double matrix = 0, instructions = 0;
  // `readers` is how many waves read each value.
  auto multiply = [&](ElementType type, double depth, double columns, double count, int readers) {
    const MatrixAtom &atom = target.findMatrix(type, depth)->atom;
    double products = count * s.rows * columns;
    matrix += products * bytesOf(type) / 2 / target.productsPerCycle;
    instructions += products / (atom.size[DimM] * atom.size[DimN] * atom.size[DimK]);
    if (!isFp8(type) && widensCache(spec))
      instructions += readers * columns / (2 * lanes) * pairInstructions;
  };
  multiply(arithmetic.latent, latent / s.channelWaves, latent + spec.rotary, terms, s.rowWaves);
  int valueReaders = s.waves / s.valueWaves();
  multiply(arithmetic.values, s.tokens, latent, 1, s.widenOnce ? 0 : valueReaders);
  // Values whose scales differ from token to token need them put into pairs too.
  if (spec.kvFormat == KvFormat::MXFP4 && target.transposesFp4 && !s.widenOnce)
    instructions += valueReaders * latent / lanes;
  if (target.transposingReads.empty())
    instructions += valueReaders * latent / (2 * lanes);

  if (s.groupProducts) {
    // Each group reads all of Q, and its own columns of K and V. A widened tile is read and
    // written.
    double row = 2 * (latent + spec.rotary), widened = widensCache(spec) ? bytes + row : 0;
    double shared = bytes + widened +
                    row * terms * (s.rows * s.columnWaves() / double(s.tokens) + 1) + 2 * latent;
    return {bytes / target.bytesPerCycle, blocks * matrix / target.groupSpeedup,
            blocks * shared / target.sharedPerCycle,
            blocks * (s.rows * softmaxInstructions + (widened > 0) * row / 4 * pairInstructions) /
                lanes * target.issueCycles / simds};
  }

  double softmaxRows = s.rows * softmaxRepeats(s, spec);
  double exchanged = s.columnWaves() == 1 ? 0
                     : s.splitSoftmax ? s.rows * (2.0 * s.columnWaves() + 8 * (s.channelWaves - 1))
                                      : 4.0 * s.channelWaves * (s.rows + softmaxRows);
  exchanged += s.splitValues * 2.0 * s.rows * (s.waves - s.columnWaves());
  double values = s.widenOnce ? 2 * latent * (1 + valueReaders) : bytes * valueReaders;
  double shared = bytes * (1 + s.rowWaves) + values + exchanged;
  double copyBytes = s.stages ? vectorBytes : target.copyBytes.front();
  instructions += shared / (vectorBytes * lanes) + 2 * bytes / (copyBytes * lanes) +
                  softmaxRows / lanes * (softmaxInstructions + s.channelWaves - 1) +
                  (tileInstructions + s.splitSoftmax * exchangeInstructions) * s.waves / s.tokens;
  return {bytes / target.bytesPerCycle, blocks * matrix, blocks * shared / target.sharedPerCycle,
          blocks * instructions * target.issueCycles / simds};
}

double modelCycles(const Schedule &s, const KernelSpec &spec) {
  // Fitted: the share of the arithmetic that it does not hide, in all
  // tiles and in the last, and one more part to merge.
  constexpr double exposed = 0.2, exposedLast = 0.15, partCycles = 100;
  // Fitted too: how much faster L2 serves a further block of rows, and what is lost with two slots,
  // and to each further workgroup's ring.
  constexpr double sharedReading = 1.7, twoSlots = 0.1, furtherRing = 0.05;
  constexpr double usualBatch = 64, usualLength = 8192, shortShare = 4;
  const TargetInfo &target = *findTarget(spec.target);
  TokenCost cost = modelToken(s, spec);
  double blocks = ceilDiv(spec.heads * spec.maxQueries, s.rows);
  double compute = computeCycles(s, spec, cost, blocks);
  // A slot is empty while its tile is used, and for longer if waits cover more than they need to.
  double tilesInFlight = s.slots - heldSlots(s, spec) - (target.queuesLoads ? 1.75 : 1.25);
  // Scales pass through registers, and to await them is to await the copies before them.
  if (target.queuesLoads && spec.kvFormat == KvFormat::MXFP4)
    tilesInFlight = std::min(tilesInFlight, 1.0);
  if (s.stages)
    tilesInFlight = s.stages - 0.5;
  double inFlight = tilesInFlight * s.tokens * slotBytesPerToken(spec) * s.perUnit;
  bool drains = s.stages ? s.stages == 1 : s.slots - heldSlots(s, spec) == 2;
  double memory = cost.memory / std::min(blocks, sharedReading) *
                  std::max(1.0, target.latencyCycles * target.bytesPerCycle / (inFlight * blocks));
  // Memory idles then, whenever a tile takes longer to use than the next takes to come.
  if (drains)
    memory += twoSlots * std::pow(std::min(compute / memory, 1.0), 4) * compute;
  memory *= 1 + furtherRing * (s.perUnit - 1);

  double batch = spec.batchHint > 0 ? spec.batchHint : usualBatch;
  double length = spec.lengthHint > 0 ? spec.lengthHint : usualLength;
  double places = std::max(std::floor(target.computeUnits * s.perUnit / blocks), 1.0);
  double allTiles = batch * std::ceil(length / s.tokens), tiles = allTiles / places;
  // Hints are too rough to say how long shares round: by half a tile, on average.
  tiles = tiles < shortShare ? std::ceil(tiles) : tiles + 0.5;
  // Fitted: the time in which a lead reads Q and its pipeline fills.
  if (s.hasLead())
    tiles += (4 + widensCache(spec)) * std::ceil(batch / places);
  // Units with nothing to do leave their share of the bandwidth to the others.
  memory *= std::min(allTiles / places, 1.0);
  double streaming = s.tokens * (tiles * (std::max(memory, compute) + exposed * compute) +
                                 exposedLast * std::min(memory, compute));
  double cycles =
      s.perUnit * (streaming + std::ceil(batch / places) * s.rows * rowCycles(s, spec)) +
      partCycles * std::min(allTiles, places) / batch;
  // By the simulator's model, staged loads take a microsecond more to start and to end.
  constexpr double stagingCycles = 2400;
  cycles += s.stages ? stagingCycles : 0;
  // Where waits are counted, two slots drain at every tile. A hint may be too short, so they are a
  // last resort.
  constexpr double lastResort = 4;
  return target.queuesLoads && !s.stages && drains ? lastResort * cycles : cycles;
}

} // namespace mla
