// Register layouts.

#include "Support.h"

#include <set>

namespace mla {
namespace {

TEST(Bases, CombineIsTheXorOfTheChosenBases) {
  EXPECT_EQ(combine({1, 6, 4}, 0b000), 0);
  EXPECT_EQ(combine({1, 6, 4}, 0b011), 7);
  EXPECT_EQ(combine({1, 6, 4}, 0b110), 2);
}

TEST(Bases, Lists) {
  EXPECT_EQ(powers(2, 16), (Bases{2, 4, 8}));
  EXPECT_EQ(powers(4, 4), Bases{});
  EXPECT_EQ(join({4}, {1, 0}), (Bases{4, 1, 0}));
  EXPECT_EQ(without({0, 4, 0, 1, 2}, {0, 1}), (Bases{4, 2}));
}

TEST(Bases, RankCountsTheSpan) {
  std::minstd_rand random;
  for (int draw = 0; draw < 500; ++draw) {
    Bases bases(random() % 8);
    for (int &basis : bases)
      basis = random() % 32;
    std::set<int> span;
    for (int index = 0; index < countOf(bases); ++index)
      span.insert(combine(bases, index));
    ASSERT_EQ(size_t{1} << rankOf(bases), span.size()) << testing::PrintToString(bases);
  }
}

TEST(Shape, CoarsenFindsTheCoveringBlock) {
  Shape fine{8, 16}, coarse{2, 4};
  for (int row = 0; row < fine.rows; ++row)
    for (int col = 0; col < fine.cols; ++col)
      ASSERT_EQ(fine.coarsen(row * 16 + col, coarse), row / 4 * 4 + col / 4);
  EXPECT_TRUE(coarse.divides(fine));
  EXPECT_FALSE(fine.divides(coarse));
}

TEST(Layout, DealFillsAVectorThenLanesThenWavesThenRegisters) {
  EXPECT_EQ(Layout::deal(powers(1, 64), 2, {2, 1}), (Layout{{1, 16, 32}, {2, 4}, {8}}));
}

TEST(Layout, ThreadsThatAreLeftOverHoldCopies) {
  EXPECT_EQ(Layout::deal({1, 2}, 2, {2, 1}), (Layout{{1}, {2, 0}, {0}}));
}

TEST(Layout, CoalescedHoldsEveryElementInVectorsOfSixteenBytes) {
  for (Shape shape : {Shape{1, 1}, Shape{16, 1}, Shape{2, 4}, Shape{32, 256}})
    for (int bits : {4, 8, 16, 32, 64}) {
      Layout layout = Layout::coalesced(shape, bits, {6, 2});
      EXPECT_EQ(layout.check(shape), "");
      std::set<int> held;
      forEachPlace(layout, [&](int reg, int lane, int wave) {
        held.insert(offsetHeld(layout, reg, lane, wave));
      });
      EXPECT_EQ(std::ssize(held), shape.size());
      for (int reg = 0; reg < std::min(shape.cols, 128 / bits); ++reg)
        EXPECT_EQ(offsetHeld(layout, reg, 0, 0), reg);
    }
}

TEST(Layout, RegisterOfFindsEachElement) {
  std::minstd_rand random;
  Layout layout = Layout::deal(shuffled(powers(1, 512), random), 4, {3, 1});
  forEachPlace(layout, [&](int reg, int lane, int wave) {
    ASSERT_EQ(layout.registerOf(offsetHeld(layout, reg, lane, wave)), reg);
  });
}

TEST(Layout, RunEndsAtTheFirstBasisOutsideTheRegistersOrAtTheLimit) {
  Layout layout{{8, 2, 1}, {4}, {}};
  EXPECT_EQ(layout.run({1, 2, 4, 8}, 16), 4);
  EXPECT_EQ(layout.run({1, 2, 8, 4}, 16), 8);
  EXPECT_EQ(layout.run({1, 2, 8, 4}, 2), 2);
  EXPECT_EQ(layout.run({4, 1, 2, 8}, 16), 1);
}

TEST(Layout, AProjectionGivesEachThreadTheBlocksOfItsElements) {
  std::minstd_rand random;
  Shape fine{16, 32};
  for (Shape coarse : {Shape{16, 1}, Shape{1, 32}, Shape{4, 8}, Shape{1, 1}, fine}) {
    Layout layout = Layout::deal(shuffled(powers(1, fine.size()), random), 2, {4, 1});
    Layout blocks = layout.project(fine, coarse);
    EXPECT_EQ(blocks.check(coarse), "");
    forEachPlace(layout, [&](int reg, int lane, int wave) {
      int block = fine.coarsen(offsetHeld(layout, reg, lane, wave), coarse);
      ASSERT_EQ(offsetHeld(blocks, blocks.registerOf(block), lane, wave), block);
    });
  }
}

TEST(Layout, ABlockThatRegistersTellApartStaysInItsThreads) {
  Shape whole{4, 8}, block{2, 4};
  Layout layout{{4, 1, 16}, {2, 0}, {8}}, own = layout.restrict(whole, block);
  ASSERT_TRUE(layout.splitsInRegisters(whole, block));
  EXPECT_FALSE(layout.splitsInRegisters(whole, {1, 8}));
  EXPECT_EQ(own.check(block), "");
  forEachPlace(layout, [&](int reg, int lane, int wave) {
    int offset = offsetHeld(layout, reg, lane, wave), inside = offset / 8 % 2 * 4 + offset % 4;
    EXPECT_EQ(offsetHeld(own, own.registerOf(inside), lane, wave), inside);
  });
  EXPECT_EQ(own.embed(whole, block), (Layout{{1}, {2, 0}, {8}}));
}

TEST(Layout, SameThreadsIgnoresTheOrderOfRegisters) {
  Layout layout{{1, 2}, {4}, {8}};
  EXPECT_TRUE(layout.sameThreads({{2, 1}, {4}, {8}}));
  EXPECT_FALSE(layout.sameThreads({{1, 2}, {8}, {4}}));
}

TEST(Layout, CheckNamesTheFault) {
  auto check = [](const Layout &layout) { return layout.check({2, 4}); };
  EXPECT_EQ(check({{1}, {2, 0}, {4}}), "");
  EXPECT_EQ(check({{1, 0}, {2}, {4}}), "a register basis is 0");
  EXPECT_EQ(check({{1}, {3}, {4}}), "basis 3 is not a power of two below 8");
  EXPECT_EQ(check({{1}, {2}, {8}}), "basis 8 is not a power of two below 8");
  EXPECT_EQ(check({{1}, {-2}, {4}}), "basis -2 is not a power of two below 8");
  EXPECT_EQ(check({{1}, {2, 1}, {4}}), "basis 1 appears twice");
  EXPECT_EQ(check({{1}, {0}, {4}}), "no thread holds offset 2");
}

} // namespace
} // namespace mla
