// What follows from a decode's spec and schedule: its number formats, its products and their
// layouts, and its roles. The passes build from it, and the cost model asks it.

#ifndef MLA_DIALECT_MLA_DECODEPLAN_H
#define MLA_DIALECT_MLA_DECODEPLAN_H

#include "mla/Dialect/MLA/CacheParts.h"
#include "mla/Dialect/MLA/Schedule.h"
#include "mla/Target/TargetInfo.h"

namespace mla {

/// Q stays in registers in slices of so many channels.
inline constexpr int heldGranule = 64;
inline constexpr int widenRegisters = 64;

/// Q is a sum of `terms` values of type `query` (a hi/lo split), and each multiplies the keys.
struct ScoreTypes {
  ElementType query, keys;
  int terms;
};

struct KvSource {
  KvFormat format;
  int pageSize;
  CacheParts parts;
  ScoreTypes latent = {}, rotary = {};

  /// Whether a block's scale multiplies its sum in QK, and not its keys.
  bool scalesSums = false;

  const ScoreTypes &types(bool isRotary) const { return isRotary ? rotary : latent; }
  /// Where scales multiply sums, a tail has a product of its own, as a rotary part does.
  const CachePart *part(bool isRotary) const;
  const CachePart *sumScales() const { return scalesSums ? parts.find("latent_scales") : nullptr; }
  /// The bytes of one token in a pipe.
  int tokenBytes() const;
};

/// A matrix product, and how the waves share it.
struct Product {
  const MatrixInstruction *instruction;
  MatmulShape shape;
  Tiling tiling;
  int depth = 0; ///< Of the slices in which a warpgroup takes an operand from registers; 0 if none.
  int width = 0; ///< The columns that the warpgroups cover with one such product; 0 for all.
  int pending = 0; ///< Products that still run while the next slice is prepared.

  std::array<Layout, 3> layouts() const { return tiling.layouts(instruction->atom, shape); }
};

struct DecodePlan {
  DecodePlan(const KernelSpec &spec, const Schedule &schedule);

  KernelSpec spec;
  Schedule schedule;
  const TargetInfo *target;
  std::vector<KvSource> sources;
  ElementType valueType; ///< Of P and V.
  int valueExponent = 0; ///< V is widened times 2 to this power.

  /// Why the schedule cannot serve the spec; empty if it can. What follows needs one that can.
  std::string check() const;

  int rowBlocks() const { return ceilDiv(spec.heads * spec.maxQueries, schedule.rows); }
  Shape scoreShape() const { return {schedule.rows, schedule.tokens}; }
  Shape valueShape() const { return {schedule.rows, paddedLatent(spec.latent)}; }

  /// Q times K, over the latent or the rotary part.
  Product scoreProduct(int source = 0, bool isRotary = false) const;
  /// P times V.
  Product valueProduct(int source = 0) const;
  /// The order in which so many neighbouring channels come out of their widening.
  Bases widenedOrder(int channels) const;
  /// Where the softmax works on the scores.
  Layout softmaxLayout() const;
  /// Each thread keeps its own sums of the weights, and they are added once, at the end.
  Shape sumShape() const;

  /// The rows of the boxes in which TMA copies a part; 0 if threads copy it.
  int boxRows(const KvSource &source, const CachePart &part) const;
  int producerWaves() const;
  int producerRegisters() const;
};

/// Why `schedule` cannot serve `spec`, for a kernel of any op; empty if it can.
std::string checkSchedule(const Schedule &schedule, const KernelSpec &spec);

} // namespace mla

#endif // MLA_DIALECT_MLA_DECODEPLAN_H
