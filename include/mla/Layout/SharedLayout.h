// Where a tile lies in shared memory, which instructions reach it, and what conflicts they meet.

#ifndef MLA_LAYOUT_SHAREDLAYOUT_H
#define MLA_LAYOUT_SHAREDLAYOUT_H

#include "mla/Layout/Layout.h"

#include <span>

namespace mla {

struct TransposingRead;

/// The span of the banks, within which a swizzle moves elements.
inline constexpr int swizzleBytes = 128;

/// A linear map from offsets in a tile to addresses, both counted in elements.
struct SharedLayout {
  /// The offset that each bit of the address stands for, before the swizzle.
  Bases order;
  /// What each bit of the address XORs into lower bits. Empty for none.
  Bases swizzle;

  /// Panels of 128 bytes: a panel's part of every row, then the next panel. A thread that copies
  /// into it meets few rows, and so computes few addresses.
  static SharedLayout panels(Shape shape, int elementBits);
  /// Panels in which the address bits from 128 bytes up swizzle a row's 16-byte vectors. Matrix
  /// units that read shared memory expect this, and the copy engine writes it. The columns whose
  /// bits are listed in `first` come first, in that order.
  static SharedLayout operandPanels(Shape shape, int elementBits, const Bases &first = {});
  static int panelColumns(Shape shape, int elementBits);
  /// An order in which the reader moves vectors of up to `readerBits`, and the writer what it can.
  /// Where one of `transposing` lets both move whole vectors, it is the order for that.
  static SharedLayout exchange(const Layout &writer, const Layout &reader, Shape shape,
                               int elementBits, int readerBits = 128,
                               std::span<const TransposingRead> transposing = {});

  int unswizzled(int offset) const;
  int address(int offset) const;
  /// The inverse of `address`.
  int offsetAt(int address) const;
};

/// A read in which each lane names a run of units, and the lanes exchange them; or such a write.
struct TransposingRead {
  std::string name;
  int unitBits = 0;
  int runBytes = 0;
  /// The receiving lane's bits that choose a unit of the run.
  std::vector<int> unitLanes;
  /// What gives each bit of the naming lane: bit `n` of the receiving lane, or, written `~n`, bit
  /// `n` of the unit's index in the result.
  std::vector<int> namingLane;
};

/// The instructions that move a register tile to or from shared memory.
struct SharedAccess {
  const TransposingRead *transposing = nullptr;
  int runBytes = 0; ///< The contiguous bytes at each lane's address.
  Bases lane, wave; ///< The offset that a thread names.
  Bases moved;      ///< The offsets of the elements that one instruction moves, in its order.
  Bases repeats;    ///< The offsets that tell the instructions apart.
  bool isWrite = false;

  static SharedAccess plain(const Layout &layout, const SharedLayout &shared, int elementBits);
  /// Uses one of `transposing` where that takes fewer instructions.
  static SharedAccess best(const Layout &layout, const SharedLayout &shared, int elementBits,
                           std::span<const TransposingRead> transposing);
};

/// The lanes that one cycle serves, for accesses of one size.
struct BankPhase {
  int runBytes = 0;
  bool isWrite = false;
  int bankBytes = 0; ///< Addresses this far apart share a bank.
  Bases lanes;       ///< They span the lane indices of the first phase.
};

/// How many times longer than its best each instruction takes.
int conflictWays(const SharedAccess &access, const SharedLayout &shared, int elementBits,
                 std::span<const BankPhase> phases);

/// Searches for the swizzle with the fewest conflicts. It changes only the address bits from
/// `first` up to, but without, `limit`, both given as powers of two.
void chooseSwizzle(SharedLayout &shared, std::span<const SharedAccess> accesses, int elementBits,
                   int first, int limit, std::span<const BankPhase> phases);

} // namespace mla

#endif // MLA_LAYOUT_SHAREDLAYOUT_H
