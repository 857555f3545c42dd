// How the workgroups that share a sequence meet, so that they can merge it together.
//
// They share a counter in the workspace, which may hold anything. The first to claim it with the
// call's nonce zeroes it, and marks it as ready for the others. Once all have started, the claim
// and the mark are taken back, since a graph's next replay has the same nonce.
//
// The counter has three fields. Each workgroup counts itself as started when it starts, and as
// arrived when its part is written. If all had started by then, it is a helper, and waits until all
// have arrived. So nobody waits for a workgroup that is not running, and a running one arrives
// before it waits. The last to start is always a helper. It alone saw how many arrived early, and
// it tells the others as it arrives; that gives each helper its place.
//
// Where workgroups try to merge within a die, the mark also says which die the first is on, and a
// fourth field counts those on another. One that finds all started, and none elsewhere, leaves its
// part in their L2 with no write-back. The helpers read it by coherent loads.

#ifndef MLA_CONVERSION_MLATOTILE_RENDEZVOUS_H
#define MLA_CONVERSION_MLATOTILE_RENDEZVOUS_H

#include "mla/Dialect/Tile/Builder.h"

namespace mla {

struct Rendezvous {
  static constexpr int bytes = 24;

  /// Where its `bytes` lie, and how many workgroups meet; 0 if there is no meeting.
  tile::Expr place, parts;
  /// What `announce` gave: the first two fields, as the leader found them.
  tile::Expr ticket = {};
  /// Set by `arrive`: this workgroup's place among those that merge, and how many they are; 0 if it
  /// is not one of them.
  tile::Expr rank = {}, helpers = {};
};

tile::Exprs announce(llvm::ArrayRef<Rendezvous> meetings, bool withinDie);
/// Releases this workgroup's stores, and acquires the others' if it is to help.
void arrive(llvm::MutableArrayRef<Rendezvous> meetings, bool withinDie);

} // namespace mla

#endif // MLA_CONVERSION_MLATOTILE_RENDEZVOUS_H
