// Register layouts: linear maps over GF(2) from (register, lane, wave) to a place in a tile.
//
// A tile has a power-of-two number of rows and of columns, and a place in it is a row-major offset.
// A layout gives one offset, a basis, for each bit of the register, lane and wave index. The place
// that a register holds is the XOR of the bases of the bits that are set. For a 2 x 8 tile,
//
//   register = [1], lane = [2, 4, 8], wave = [0]
//
// gives each of 8 lanes two neighbours of one row, and both waves the same elements.
//
// Each basis of a register layout is a single bit or zero. That covers the matrix instructions and
// coalesced accesses; swizzles, which mix bits, belong to SharedLayout.

#ifndef MLA_LAYOUT_LAYOUT_H
#define MLA_LAYOUT_LAYOUT_H

#include <bit>
#include <cstdint>
#include <string>
#include <vector>

namespace mla {

using Bases = std::vector<int>;

/// The most that a lane moves with one instruction, on every target.
inline constexpr int vectorBytes = 16, vectorBits = 8 * vectorBytes;

inline bool isPowerOfTwo(int64_t value) { return value > 0 && (value & (value - 1)) == 0; }
inline int log2Of(int powerOfTwo) { return std::countr_zero(static_cast<unsigned>(powerOfTwo)); }
inline int ceilPowerOfTwo(int value) { return std::bit_ceil(static_cast<unsigned>(value)); }
inline int ceilDiv(int value, int divisor) { return (value + divisor - 1) / divisor; }

/// The XOR of the bases whose bit is set in `index`.
int combine(const Bases &bases, int index);
/// All such combinations, in the order of their indices.
std::vector<int> spanOf(const Bases &bases);
/// The powers of two from `first` up to, but without, `limit`.
Bases powers(int first, int limit);
Bases join(Bases first, const Bases &second);
Bases without(Bases bases, const Bases &removed);
bool contains(const Bases &bases, int basis);
/// The dimension of the space that the bases span.
int rankOf(Bases bases);

struct Shape {
  int rows = 1;
  int cols = 1;

  int size() const { return rows * cols; }
  bool divides(Shape other) const { return other.rows % rows == 0 && other.cols % cols == 0; }
  /// The place in `coarse` whose block of neighbours covers `offset`.
  int coarsen(int offset, Shape coarse) const;
  /// Where `offset` lies within its aligned block of shape `block`, and back from the first block.
  int within(int offset, Shape block) const;
  int embed(int offset, Shape block) const;
  bool operator==(const Shape &) const = default;
};

/// How many bits the lane and wave indices of a workgroup have.
struct Threads {
  int laneBits = 0;
  int waveBits = 0;

  int count() const { return 1 << (laneBits + waveBits); }
};

struct Layout {
  Bases reg, lane, wave;

  /// Deals the bases of `order` to `vector` neighbouring registers, then to lanes, to waves, and
  /// to further registers. Threads that are left over hold copies.
  static Layout deal(const Bases &order, int vector, Threads threads);
  /// Row-major over the lanes, with the whole tile in every wave.
  static Layout inEveryWave(Shape shape, int vector, Threads threads);
  /// Row-major, with up to 16 bytes of neighbours for each thread.
  static Layout coalesced(Shape shape, int elementBits, Threads threads);

  int registers() const { return 1 << reg.size(); }
  /// The register that holds `offset`, in the threads that hold it at all.
  int registerOf(int offset) const;
  /// How many of the first bases of `order` are register bases, as a count of elements.
  int run(const Bases &order, int limit) const;
  /// The powers of two below `limit`, with those that are register bases first.
  Bases registersFirst(int limit) const;
  /// The layout in which each thread holds the blocks that cover its elements.
  Layout project(Shape from, Shape coarse) const;
  /// The layout of each aligned block of shape `block`.
  Layout restrict(Shape from, Shape block) const;
  /// This layout of a `block`, as that of the first such block of `whole`.
  Layout embed(Shape whole, Shape block) const;
  /// Whether registers alone tell those blocks apart.
  bool splitsInRegisters(Shape from, Shape block) const;
  /// Whether every thread holds the same elements under both.
  bool sameThreads(const Layout &other) const { return lane == other.lane && wave == other.wave; }
  /// Why this does not place each element of `shape` exactly once in a thread; empty if it does.
  std::string check(Shape shape) const;
  bool operator==(const Layout &) const = default;
};

} // namespace mla

#endif // MLA_LAYOUT_LAYOUT_H
