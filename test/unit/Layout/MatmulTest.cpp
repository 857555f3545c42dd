// Tilings of a matrix product, for each instruction of each target.

#include "Support.h"

#include <map>

namespace mla {
namespace {

using Coordinates = std::array<int, 3>;

/// Where a register of a lane lies within one instruction.
Coordinates placeIn(const Fragment &fragment, int reg, int lane) {
  Coordinates place{};
  for (auto [bits, index] : {std::pair{&fragment.reg, reg}, std::pair{&fragment.lane, lane}})
    for (size_t i = 0; i < bits->size(); ++i)
      place[(*bits)[i].dim] |= (index >> i & 1) << (*bits)[i].index;
  return place;
}

/// One operand of one instruction: the offset in the tile at each of its coordinates.
using Operand = std::map<Coordinates, int>;

/// A wave's registers, cut into the operands of instructions.
std::vector<Operand> operandsOf(const Layout &layout, const Fragment &fragment, int wave) {
  int each = 1 << fragment.reg.size();
  std::vector<Operand> operands(layout.registers() / each);
  for (int reg = 0; reg < layout.registers(); ++reg)
    for (int lane = 0; lane < countOf(layout.lane); ++lane)
      operands[reg / each][placeIn(fragment, reg % each, lane)] =
          offsetHeld(layout, reg, lane, wave);
  return operands;
}

/// Runs every instruction whose operands belong together. Each must multiply only terms of the
/// product, and all of them together must reach each term once.
void expectEachTermOnce(const MatrixAtom &atom, const MatmulShape &shape, const Tiling &tiling) {
  ASSERT_EQ(tiling.check(atom, shape), "");
  auto [rows, cols, depth] = shape.size;
  auto [a, b, c] = tiling.layouts(atom, shape);
  ASSERT_EQ(a.check({rows, depth}) + b.check({cols, depth}) + c.check({rows, cols * shape.shares}),
            "");

  std::vector<int> visits(size_t(rows) * cols * depth);
  // The index of the term that three offsets make up, or -1.
  auto termOf = [&](int inA, int inB, int inC) {
    int m = inA / shape.size[DimK], k = inA % shape.size[DimK];
    int n = inC / shape.shares % shape.size[DimN];
    bool isTerm = inB == shape.offsetInB(k, n) && inC == shape.offsetInC(m, n, k);
    return isTerm ? (m * shape.size[DimN] + n) * shape.size[DimK] + k : -1;
  };
  for (int wave = 0; wave < countOf(c.wave); ++wave) {
    auto as = operandsOf(a, atom.a, wave), bs = operandsOf(b, atom.b, wave);
    for (const Operand &z : operandsOf(c, atom.c, wave))
      for (const Operand &x : as)
        for (const Operand &y : bs) {
          if (termOf(x.at({}), y.at({}), z.at({})) < 0)
            continue;
          for (auto [place, inC] : z)
            for (int k = 0; k < atom.size[DimK]; ++k) {
              int term = termOf(x.at({place[DimM], 0, k}), y.at({0, place[DimN], k}), inC);
              ASSERT_GE(term, 0);
              ++visits[term];
            }
        }
  }
  EXPECT_EQ(std::ranges::count(visits, 1), std::ssize(visits));
}

template <typename Visit>
void forEachInstruction(Visit visit) {
  for (const TargetInfo &target : allTargets())
    for (const MatrixInstruction &instruction : target.matrix) {
      SCOPED_TRACE(target.name + " " + instruction.name);
      visit(target, instruction.atom);
    }
}

TEST(Matmul, EachFragmentFillsAWaveAndHoldsItsOperandOnce) {
  forEachInstruction([](const TargetInfo &target, const MatrixAtom &atom) {
    for (const Fragment *fragment : {&atom.a, &atom.b, &atom.c})
      EXPECT_EQ(1 << fragment->lane.size(), target.waveSize);
    expectEachTermOnce(atom, {atom.size}, plainTiling(atom));
  });
}

TEST(Matmul, AnyBitMayPlayAnyBitOfTheInstruction) {
  std::minstd_rand random;
  forEachInstruction([&](const TargetInfo &, const MatrixAtom &atom) {
    MatmulShape shape{{2 * atom.size[DimM], 2 * atom.size[DimN], 2 * atom.size[DimK]}};
    shape.transposedB = random() % 2;
    Tiling tiling;
    Dim split = random() % 2 ? DimM : DimN;
    for (Dim dim : {DimM, DimN, DimK}) {
      tiling.atom[dim] = shuffled(powers(1, shape.size[dim]), random);
      tiling.wave[dim] = {dim == split ? tiling.atom[dim].back() : 0};
      tiling.atom[dim].pop_back();
    }
    expectEachTermOnce(atom, shape, tiling);
  });
}

class Hopper : public testing::Test {
protected:
  const MatrixAtom &atom = findTarget("sm_90a")->findMatrix("mma.m16n8k16.bf16")->atom;
  Tiling tiling = plainTiling(atom);
};

TEST_F(Hopper, WavesThatSplitTheSumKeepAShareEach) {
  tiling.wave = {Bases{0}, Bases{0}, Bases{32}};
  expectEachTermOnce(atom, {{16, 8, 64}, /*shares=*/2}, tiling);
  expectEachTermOnce(atom, {{16, 8, 64}, /*shares=*/4}, tiling);
}

/// The formulas of the PTX manual for the fragments of mma.m16n8k16.
TEST_F(Hopper, LayoutsAreThoseOfTheManual) {
  auto [a, b, c] = tiling.layouts(atom, {atom.size});
  for (int lane = 0; lane < 32; ++lane) {
    int group = lane / 4, pair = lane % 4 * 2;
    for (int i = 0; i < 8; ++i)
      EXPECT_EQ(offsetHeld(a, i, lane, 0), (group + i / 2 % 2 * 8) * 16 + pair + i % 2 + i / 4 * 8);
    for (int i = 0; i < 4; ++i) {
      EXPECT_EQ(offsetHeld(b, i, lane, 0), (pair + i % 2 + i / 2 * 8) * 8 + group);
      EXPECT_EQ(offsetHeld(c, i, lane, 0), (group + i / 2 * 8) * 8 + pair + i % 2);
    }
  }
}

/// A warpgroup's waves split m, and the warpgroups split n.
Tiling ofGroups(const MatrixAtom &atom, const MatmulShape &shape, int groups) {
  Tiling tiling = plainTiling(atom);
  tiling.addWaves(DimM, {16, 32});
  tiling.addWaves(DimN, powers(shape.size[DimN] / groups, shape.size[DimN]));
  return tiling;
}

TEST_F(Hopper, GroupsReachEachTermOnce) {
  for (int groups : {1, 2, 4}) {
    MatmulShape shape{{64, 64, 32}, 1, /*transposedB=*/groups == 2};
    expectEachTermOnce(atom, shape, ofGroups(atom, shape, groups));
  }
}

/// The PTX manual's fragments of wgmma.m64nNk16. Each group has a run of columns to itself.
TEST_F(Hopper, LayoutsOfGroupsAreThoseOfTheManual) {
  MatmulShape shape{{64, 128, 16}};
  auto [a, b, c] = ofGroups(atom, shape, 4).layouts(atom, shape);
  ASSERT_EQ(c.registers(), 16);
  for (int wave = 0; wave < 16; ++wave)
    for (int lane = 0; lane < 32; ++lane)
      for (int i = 0; i < 16; ++i) {
        int row = wave % 4 * 16 + lane / 4 + i / 2 % 2 * 8, col = i / 4 * 8 + lane % 4 * 2 + i % 2;
        ASSERT_EQ(offsetHeld(c, i, lane, wave), row * 128 + wave / 4 * 32 + col);
        if (i < 8)
          ASSERT_EQ(offsetHeld(a, i, lane, wave), row * 16 + col);
      }
}

TEST_F(Hopper, ASwappedInstructionHoldsTheTransposes) {
  MatrixAtom swapped = atom.swapped();
  auto [a, b, c] = tiling.layouts(atom, {{16, 8, 16}});
  auto [left, right, sums] = plainTiling(swapped).layouts(swapped, {{8, 16, 16}});
  auto expectTransposed = [](const Layout &plain, Shape shape, const Layout &other) {
    forEachPlace(plain, [&](int reg, int lane, int wave) {
      int offset = offsetHeld(plain, reg, lane, wave);
      EXPECT_EQ(offsetHeld(other, reg, lane, wave),
                offset % shape.cols * shape.rows + offset / shape.cols);
    });
  };
  expectTransposed(a, {16, 16}, right);
  expectTransposed(b, {16, 8}, left);
  expectTransposed(c, {16, 8}, sums);
}

TEST_F(Hopper, CheckNamesTheFault) {
  auto withWaves = [&](const PerDim &wave, int shares = 1) {
    return Tiling{tiling.atom, wave}.check(atom, {{32, 16, 32}, shares});
  };
  EXPECT_EQ(withWaves({{{16}, {0}, {0}}}), "");
  EXPECT_EQ(withWaves({{{16}, {}, {0}}}), "the wave lists differ in length");
  EXPECT_EQ(withWaves({{{8}, {0}, {0}}}), "along m, basis 8 appears twice");
  EXPECT_EQ(withWaves({{{16}, {8}, {0}}}), "a bit of the wave index stands for two dimensions");
  EXPECT_EQ(withWaves({{{0}, {0}, {16}}}), "waves that split k need a share each");
  EXPECT_EQ(withWaves({}, /*shares=*/4), "one instruction would sum over several shares");
  tiling.atom[DimN].pop_back();
  EXPECT_EQ(withWaves({}), "the instruction's n has 3 bits, but 2 are given");
}

TEST(Targets, TheDeepestInstructionThatFitsIsChosen) {
  for (const TargetInfo &target : allTargets())
    for (const MatrixInstruction &each : target.matrix) {
      // A product has to look for one of more rows.
      if (!each.isForGroups && each.atom.size[DimM] > 16) {
        EXPECT_NE(target.findMatrix(each.a, each.b, each.atom.size[DimK]), &each) << each.name;
        continue;
      }
      EXPECT_EQ(each.isForGroups ? target.findGroupMatrix(each.a, each.split)
                                 : target.findMatrix(each.a, each.b, each.atom.size[DimK]),
                &each)
          << each.name;
      EXPECT_EQ(target.findMatrix(each.a, 1), nullptr);
    }
}

} // namespace
} // namespace mla
