#include "Rendezvous.h"
#include "mla/Dialect/MLA/Params.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

constexpr int fieldBits = 16;
enum Field { Started, Arrived, Early };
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
  return value.builder().branch(
      meeting.parts > 0, [&] { return Exprs{atomic(kind, meeting, word, value)}; },
      [&] { return Exprs{otherwise}; })[0];
}

Expr nonceOf(tile::Builder &b) { return Params(b, "scratch")[Property::Nonce]; }

} // namespace

// Each step is taken for all meetings before the next, so that their latencies overlap.
Exprs announce(ArrayRef<Rendezvous> meetings) {
  tile::Builder &b = meetings.front().parts.builder();
  Expr nonce = nonceOf(b);
  return b.leader([&] {
    Exprs claims = llvm::map_to_vector(meetings, [&](const Rendezvous &meeting) {
      return atomicIfMet(AtomicKind::Exchange, meeting, Claim, nonce, nonce);
    });
    for (auto [i, meeting] : llvm::enumerate(meetings))
      b.when(unequal(claims[i], nonce), [&, &meeting = meeting] {
        atomic(AtomicKind::Exchange, meeting, Counter, b.i64(0));
        b.make<FenceOp>(FenceKind::Release);
        atomic(AtomicKind::Exchange, meeting, Ready, nonce);
      });
    for (auto [i, meeting] : llvm::enumerate(meetings))
      b.when((meeting.parts > 0) & equal(claims[i], nonce), [&, &meeting = meeting] {
        b.loopWhile(
            {}, [&](Exprs) { return unequal(atomic(AtomicKind::Load, meeting, Ready), nonce); },
            [&](Exprs) { return b.make<PauseOp>(), Exprs{}; });
        b.make<FenceOp>(FenceKind::Acquire);
      });
    return llvm::map_to_vector(meetings, [&](const Rendezvous &meeting) {
      return atomicIfMet(AtomicKind::Add, meeting, Counter, inField(b.i32(1), Started), b.i64(0))
          .to(b.getI32Type());
    });
  });
}

void arrive(MutableArrayRef<Rendezvous> meetings) {
  tile::Builder &b = meetings.front().parts.builder();
  b.make<BarrierOp>(/*global=*/true);
  Exprs roles = b.leader([&] {
    b.make<FenceOp>(FenceKind::Release);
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
    b.when(merging > 0, [&] { b.make<FenceOp>(FenceKind::Acquire); });
    return roles;
  });
  roles = b.share(roles);
  for (auto [i, meeting] : llvm::enumerate(meetings))
    meeting.rank = roles[2 * i], meeting.helpers = roles[2 * i + 1];
}

} // namespace mla
