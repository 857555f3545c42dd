#include "Rendezvous.h"
#include "mla/Dialect/MLA/Params.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

constexpr int fieldBits = 16, mostDies = 16;
enum Field { Started, Arrived, Early, Elsewhere };
enum Word { Counter, Claim, Ready };

Expr read(Expr counter, Field field) {
  return (counter >> field * fieldBits).to(counter.builder().getI32Type()) & ((1 << fieldBits) - 1);
}

Expr inField(Expr count, Field field) { return count.toI64() << field * fieldBits; }

Expr atomic(AtomicKind kind, const Rendezvous &meeting, Word word, Expr value = {}) {
  tile::Builder &b = meeting.parts.builder();
  return b.value<AtomicOp>(b.getI64Type(), kind, advance(meeting.place, 8 * word), value);
}

/// An atomic that is left out, and gives `otherwise`, unless there is a meeting.
Expr atomicIfMet(AtomicKind kind, const Rendezvous &meeting, Word word, Expr value,
                 Expr otherwise) {
  return otherwise.builder().branch(
      meeting.parts > 0, [&] { return Exprs{atomic(kind, meeting, word, value)}; },
      [&] { return Exprs{otherwise}; })[0];
}

Expr nonceOf(tile::Builder &b) { return Params(b, "scratch")[Property::Nonce]; }

/// Whether all are known to run on one die. A counter that is left out says so too.
Expr isOnOneDie(const Rendezvous &meeting, Expr counter) {
  return equal(read(counter, Started), meeting.parts) & equal(read(counter, Elsewhere), 0);
}

/// The cheap fence if `staysOnDie`, and else `kind`. That condition may be null.
void fenceUnless(tile::Builder &b, Expr staysOnDie, FenceKind kind) {
  if (!staysOnDie)
    return (void)b.make<FenceOp>(kind);
  b.branch(
      staysOnDie, [&] { return b.make<FenceOp>(FenceKind::Die), Exprs{}; },
      [&] { return b.make<FenceOp>(kind), Exprs{}; });
}

} // namespace

// Each step is taken for all meetings before the next, so that their latencies overlap.
Exprs announce(ArrayRef<Rendezvous> meetings, bool withinDie) {
  tile::Builder &b = meetings.front().parts.builder();
  Expr nonce = nonceOf(b);
  return b.leader([&] {
    Expr mark = withinDie ? nonce ^ b.value<DieIdOp>(b.getI32Type()).toI64() : nonce;
    Exprs claims = llvm::map_to_vector(meetings, [&](const Rendezvous &meeting) {
      return atomicIfMet(AtomicKind::Exchange, meeting, Claim, nonce, nonce);
    });
    for (auto [i, meeting] : llvm::enumerate(meetings))
      b.when(unequal(claims[i], nonce), [&, &meeting = meeting] {
        atomic(AtomicKind::Exchange, meeting, Counter, b.i64(0));
        b.make<FenceOp>(withinDie ? FenceKind::Die : FenceKind::Release);
        atomic(AtomicKind::Exchange, meeting, Ready, mark);
      });
    Exprs steps;
    for (auto [i, meeting] : llvm::enumerate(meetings)) {
      auto awaitMark = [&, &meeting = meeting] {
        Exprs found = b.loopWhile(
            {nonce ^ -1},
            [&](Exprs now) {
              return negate(belowUnsigned(now[0] ^ nonce, withinDie ? mostDies : 1));
            },
            [&](Exprs) {
              return b.make<PauseOp>(), Exprs{atomic(AtomicKind::Load, meeting, Ready)};
            });
        b.make<FenceOp>(withinDie ? FenceKind::Die : FenceKind::Acquire);
        return found;
      };
      Expr found = b.branch((meeting.parts > 0) & equal(claims[i], nonce), awaitMark,
                            [&] { return Exprs{mark}; })[0];
      steps.push_back(inField(b.i32(1), Started));
      if (withinDie)
        steps.back() = steps.back() + inField(unequal(found, mark), Elsewhere);
    }
    Exprs tickets;
    for (auto [meeting, step] : llvm::zip(meetings, steps))
      tickets.push_back(
          atomicIfMet(AtomicKind::Add, meeting, Counter, step, b.i64(0)).to(b.getI32Type()));
    // Left for later, the wait for these would also be one for the copies that follow.
    if (withinDie)
      b.make<FenceOp>(FenceKind::Die);
    return tickets;
  });
}

void arrive(MutableArrayRef<Rendezvous> meetings, bool withinDie) {
  tile::Builder &b = meetings.front().parts.builder();
  // This goes before the barrier, to make its trip while the stores make theirs.
  Exprs seen = !withinDie ? Exprs{} : b.leader([&] {
    return llvm::map_to_vector(meetings, [&](const Rendezvous &meeting) {
      return atomicIfMet(AtomicKind::Load, meeting, Counter, {}, b.i64(0));
    });
  });
  b.make<BarrierOp>(/*global=*/true);
  Exprs roles = b.leader([&] {
    Expr staysOnDie;
    for (auto [meeting, counter] : llvm::zip(meetings, seen))
      staysOnDie = both(staysOnDie, isOnOneDie(meeting, counter));
    fenceUnless(b, staysOnDie, FenceKind::Release);
    Exprs steps, before, roles;
    for (const Rendezvous &meeting : meetings) {
      Expr isLastStarter = equal(read(meeting.ticket, Started) + 1, meeting.parts);
      Expr early = select(isLastStarter, meeting.ticket >> Arrived * fieldBits, 0);
      steps.push_back(inField(meeting.parts > 0, Arrived) + inField(early, Early));
      before.push_back(atomicIfMet(AtomicKind::Add, meeting, Counter, steps.back(), b.i64(0)));
      b.when(isLastStarter, [&] {
        for (Word word : {Claim, Ready})
          atomic(AtomicKind::Exchange, meeting, word, nonceOf(b) ^ -1);
      });
    }
    Expr merging = b.i32(0);
    for (auto [i, each] : llvm::enumerate(meetings)) {
      Rendezvous &meeting = each;
      Expr isHelper = (meeting.parts > 0) & equal(read(before[i], Started), meeting.parts);
      Expr counter = b.loopWhile(
          {before[i] + steps[i]},
          [&](Exprs now) { return isHelper & unequal(read(now[0], Arrived), meeting.parts); },
          [&](Exprs) {
            b.make<PauseOp>();
            return Exprs{atomic(AtomicKind::Load, meeting, Counter)};
          })[0];
      roles.push_back(read(before[i], Arrived) - read(counter, Early));
      roles.push_back(select(isHelper, meeting.parts - read(counter, Early), 0));
      merging = merging + roles.back();
    }
    // An acquire empties caches that other workgroups may still be using.
    b.when(merging > 0, [&] { fenceUnless(b, staysOnDie, FenceKind::Acquire); });
    return roles;
  });
  roles = b.share(roles);
  for (auto [i, meeting] : llvm::enumerate(meetings))
    meeting.rank = roles[2 * i], meeting.helpers = roles[2 * i + 1];
}

} // namespace mla
