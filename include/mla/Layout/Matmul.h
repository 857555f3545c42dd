// How a tile's matrix product is spread over matrix instructions, and the layouts that follow.
//
// A sum does not depend on the order of its terms, nor a product on the names of its rows and
// columns. So any bit of m, n or k may play any bit of the instruction's m, n or k, as long as all
// three operands agree. That freedom is what makes loads wide and shuffles unnecessary.

#ifndef MLA_LAYOUT_MATMUL_H
#define MLA_LAYOUT_MATMUL_H

#include "mla/Layout/Layout.h"

#include <array>
#include <string_view>

namespace mla {

enum Dim { DimM, DimN, DimK };
using PerDim = std::array<Bases, 3>;

/// Which bit of m, n or k each register and lane bit of an instruction's operand stands for.
struct Fragment {
  struct Bit {
    Dim dim;
    int index;
  };
  std::vector<Bit> reg, lane;

  /// From two lists such as "k0 m3 k3".
  Fragment(std::string_view registers, std::string_view lanes);
  /// The bits of `dim` that lie on lanes.
  std::vector<int> laneBits(Dim dim) const;
};

/// One wave's c[m, n] += a[m, k] * b[k, n].
struct MatrixAtom {
  std::array<int, 3> size;
  Fragment a, b, c;

  /// The same instruction with its operands the other way round: it gives cᵀ = bᵀ × aᵀ.
  MatrixAtom swapped() const;
};

/// c is m x (n * shares). With several shares, k is cut into that many ranges, and column
/// `j * shares + s` of c sums over range `s` alone.
struct MatmulShape {
  std::array<int, 3> size;
  int shares = 1;
  bool transposedB = false; ///< b is n x k.

  int offsetInA(int m, int k) const { return m * size[DimK] + k; }
  int offsetInB(int k, int n) const;
  int offsetInC(int m, int n, int k) const;
};

struct Tiling {
  /// The coordinate that each bit of the instruction stands for.
  PerDim atom;
  /// The coordinate that each bit of the wave index stands for; 0 in all but at most one dimension.
  PerDim wave;

  /// Lets the next bits of the wave index stand for these coordinates of `dim`.
  void addWaves(Dim dim, const Bases &coordinates);
  /// The coordinates that tell one wave's instructions apart.
  Bases repeats(Dim dim, const MatmulShape &shape) const;
  /// Why this cannot compute `shape` with `instruction`; empty if it can.
  std::string check(const MatrixAtom &instruction, const MatmulShape &shape) const;
  /// The layouts of a, b and c. The first register bits of each are the instruction's own.
  std::array<Layout, 3> layouts(const MatrixAtom &instruction, const MatmulShape &shape) const;
};

} // namespace mla

#endif // MLA_LAYOUT_MATMUL_H
