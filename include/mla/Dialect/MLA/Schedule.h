// Every tunable choice of a kernel. Any legal schedule gives a right result.

#ifndef MLA_DIALECT_MLA_SCHEDULE_H
#define MLA_DIALECT_MLA_SCHEDULE_H

#include <cstdint>
#include <span>
#include <string>

// X(member, name, default, least, most, is a power of two, meaning)
// clang-format off
#define MLA_SCHEDULE_FIELDS(X) \
  X(waves, "waves", 4, 1, 16, true, "waves in a workgroup, without those of other roles") \
  X(perUnit, "per_unit", 1, 1, 16, false, "workgroups that a compute unit holds") \
  X(workgroups, "workgroups", 0, 0, maxWorkgroups, false, "the grid; 0 fills the GPU") \
  X(overlap, "overlap", 0, 0, 1, false, "programmatic dependent launch") \
  X(preload, "preload", 0, 0, 1, false, "the arguments that are needed first arrive in registers, where the chip can do that") \
  X(unroll, "unroll", 4, 1, 16, true, "loads that a thread of a grid-stride loop has in flight") \
  X(rows, "rows", 16, 16, 128, true, "rows (queries x heads) of a workgroup") \
  X(tokens, "tokens", 32, 16, 128, true, "tokens in a tile") \
  X(slots, "slots", 3, 2, 16, false, "tiles in the pipe from the cache (pipeline stages)") \
  X(bursts, "bursts", 1, 1, 2, false, "places in the loop at which the copies to a slot start, where the waves that multiply also copy") \
  X(stages, "stages", 0, 0, 8, false, "tiles that wait in registers, in place of slots") \
  X(rowWaves, "row_waves", 1, 1, 8, true, "groups of waves that split the rows") \
  X(channelWaves, "channel_waves", 1, 1, 4, true, "waves that split QK's sum over channels") \
  X(splitSoftmax, "split_softmax", 0, 0, 1, false, "waves split the softmax and exchange P, and do not each repeat it") \
  X(splitValues, "split_values", 0, 0, 1, false, "all waves split PV's columns, whichever rows they score") \
  X(batchReads, "batch_reads", 0, 0, 1, false, "a product's operands are all read and packed before it starts") \
  X(shareQuery, "share_query", 0, 0, 1, false, "Q is read once, and passes through shared memory") \
  X(groupProducts, "group_products", 0, 0, 1, false, "warpgroups multiply, asynchronously (wgmma)") \
  X(transposed, "transposed", 0, 0, 1, false, "their instructions' rows are tokens and channels, which widen in registers") \
  X(depth, "depth", 64, 32, 512, true, "channels of K that are widened for one such product") \
  X(heldChannels, "held_channels", 0, 0, 1024, false, "channels of Q that stay in registers, for products that are not transposed") \
  X(pending, "pending", 1, 0, 3, false, "products that still run while the next one's operand is widened") \
  X(producer, "producer", 0, 0, 1, false, "warp specialization: a producer role copies the tiles, by TMA where it can") \
  X(scoreWaves, "score_waves", 0, 0, 8, false, "waves of a role for QK and the softmax; 0 for none") \
  X(widenWaves, "widen_waves", 0, 0, 8, false, "waves of a role that widens each tile once, into shared memory; 0 for none") \
  X(registers, "registers", 0, 0, 248, false, "registers of a lane in the role that does PV; 0 for an even share") \
  X(rotarySlots, "rotary_slots", 0, 0, 16, false, "slots of a pipe for the rotary part alone; 0 for none") \
  X(weightSlots, "weight_slots", 2, 1, 4, false, "slots of the pipe that takes P from one role to the other") \
  X(lateCommit, "late_commit", 0, 0, 1, false, "PV of a tile waits for QK of the next, and runs beside its softmax") \
  X(nontemporal, "nontemporal", 0, 0, 1, false, "the cache's tokens are the first to leave L2") \
  X(fp8Scores, "fp8_scores", 0, 0, 1, false, "QK on the fp8 matrix units") \
  X(fp8Values, "fp8_values", 0, 0, 1, false, "PV on the fp8 matrix units; needs `fast`") \
  X(secondLaunch, "second_launch", 0, 0, 1, false, "the split reduce is a launch of its own") \
  X(dieMerge, "die_merge", 0, 0, 1, false, "with no second launch, a sequence's ranges go to one die (XCD), and merge there with no fence") \
  X(narrowParts, "narrow_parts", 0, 0, 1, false, "split-KV partials are block-scaled 16-bit integers, not f32") \
  X(mergeParts, "merge_parts", 8, 2, 64, true, "the most partials that one step of the split reduce reads") \
  X(dealChunk, "deal_chunk", 256, 1, 512, true, "sequences that one step of the tile scheduler reads") \
  X(sequenceCost, "sequence_cost", 0, 0, 16, false, "tiles that the tile scheduler counts for starting a sequence")
// clang-format on

namespace mla {

struct Schedule {
#define MLA_MEMBER(member, name, fallback, ...) int member = fallback;
  MLA_SCHEDULE_FIELDS(MLA_MEMBER)
#undef MLA_MEMBER

  /// The waves that share one group of rows: they split QK by tokens and channels, PV by columns.
  int columnWaves() const { return waves / rowWaves; }
  int tokenWaves() const { return columnWaves() / channelWaves; }
  /// The waves that split PV's columns.
  int valueWaves() const { return splitValues ? waves : columnWaves(); }
  int softmaxWaves() const { return scoreWaves ? scoreWaves : waves; }
  bool operator==(const Schedule &) const = default;

  struct Field {
    const char *name;
    int Schedule::*member;
    int least, most;
    bool isPowerOfTwo;
    const char *meaning;
  };
  static std::span<const Field> fields();

  /// Sets one field by name. Gives the reason if it cannot, and else an empty string.
  std::string set(std::string_view name, int64_t value);
  /// Applies "name=value,name=value", in the same way.
  std::string apply(std::string_view overrides);
  /// All fields, in the form that `apply` takes.
  std::string str() const;
};

} // namespace mla

#endif // MLA_DIALECT_MLA_SCHEDULE_H
