// Layouts in shared memory, and their bank conflicts against a count word by word.

#include "Support.h"

#include <map>
#include <set>

namespace mla {
namespace {

/// A swizzle that moves whole vectors within a panel.
SharedLayout randomlySwizzled(Shape shape, int bits, std::minstd_rand &random) {
  SharedLayout shared = SharedLayout::panels(shape, bits);
  int vector = 128 / bits, panel = SharedLayout::panelColumns(shape, bits);
  for (size_t bit = 0; bit < shared.order.size(); ++bit)
    shared.swizzle.push_back((1 << bit) < panel ? 0 : random() % (panel / vector) * vector);
  return shared;
}

/// The most different words that one bank has to serve in any phase of any instruction.
int countConflicts(const SharedAccess &access, const SharedLayout &shared, int bits,
                   const TargetInfo &target) {
  auto phase = std::ranges::find_if(target.phases, [&](const BankPhase &each) {
    return each.runBytes == std::max(access.runBytes, 4) && each.isWrite == access.isWrite;
  });
  if (phase == target.phases.end()) {
    ADD_FAILURE() << target.name << " has no phases for " << access.runBytes << " bytes";
    return 0;
  }
  size_t most = 0;
  for (int repeat = 0; repeat < countOf(access.repeats); ++repeat)
    for (int leader = 0; leader < target.waveSize; ++leader) {
      std::map<int, std::set<int>> wordsOfBank;
      for (int i = 0; i < countOf(phase->lanes); ++i) {
        int lane = leader ^ combine(phase->lanes, i);
        int offset = combine(access.lane, lane) ^ combine(access.repeats, repeat);
        int start = shared.address(offset) * bits / 8;
        for (int byte = start; byte < start + access.runBytes; byte += 4)
          wordsOfBank[byte % phase->bankBytes / 4].insert(byte / 4);
      }
      for (const auto &[bank, words] : wordsOfBank)
        most = std::max(most, words.size());
    }
  return most;
}

/// The layout in which the deepest bf16 instruction takes its b, as k x n or n x k.
Layout operandLayout(const TargetInfo &target, Shape shape, bool transposed) {
  const MatrixAtom &atom = target.findMatrix(ElementType::BF16, 32)->atom;
  int n = transposed ? shape.rows : shape.cols, k = transposed ? shape.cols : shape.rows;
  return plainTiling(atom).layouts(atom, {{atom.size[DimM], n, k}, 1, transposed})[1];
}

TEST(SharedLayout, PanelsHold128BytesOfEachRow) {
  SharedLayout shared = SharedLayout::panels({4, 256}, 16);
  for (int row = 0; row < 4; ++row)
    for (int col = 0; col < 256; ++col)
      ASSERT_EQ(shared.address(row * 256 + col), col / 64 * 256 + row * 64 + col % 64);
}

/// The PTX manual's swizzle of 128 bytes: bits 7 to 9 of an address are XORed into bits 4 to 6.
TEST(SharedLayout, OperandPanelsHaveTheSwizzleOfTheManual) {
  for (int bits : {8, 16, 32})
    for (Shape shape : {Shape{8, 128}, Shape{64, 256}}) {
      SharedLayout shared = SharedLayout::operandPanels(shape, bits);
      for (int offset = 0; offset < shape.size(); ++offset) {
        int row = offset / shape.cols, byte = offset % shape.cols * bits / 8;
        int plain = (byte / 128 * shape.rows + row) * 128 + byte % 128;
        ASSERT_EQ(shared.address(offset) * bits / 8, plain ^ (plain >> 7 & 7) << 4);
        ASSERT_EQ(shared.offsetAt(shared.address(offset)), offset);
      }
    }
}

TEST(SharedLayout, OffsetAtInvertsAddress) {
  std::minstd_rand random;
  for (int bits : {4, 8, 16, 32}) {
    Shape shape{16, 512};
    SharedLayout shared = randomlySwizzled(shape, bits, random);
    for (int offset = 0; offset < shape.size(); ++offset) {
      ASSERT_LT(shared.address(offset), shape.size());
      ASSERT_EQ(shared.offsetAt(shared.address(offset)), offset);
    }
  }
}

TEST(SharedLayout, AnExchangeLetsBothSidesMoveTheRegistersThatTheyShareAsVectors) {
  Layout writer{{16, 1, 64}, {2, 4, 8, 32}, {}}, reader{{2, 64, 16}, {1, 4, 8, 32}, {}};
  SharedLayout shared = SharedLayout::exchange(writer, reader, {8, 16}, 32);
  EXPECT_EQ((Layout{shared.order, {}, {}}.check({8, 16})), "");
  EXPECT_EQ(SharedAccess::plain(writer, shared, 32).runBytes, 16);
  EXPECT_EQ(SharedAccess::plain(reader, shared, 32).runBytes, 16);
}

TEST(SharedAccess, APlainAccessMovesEachRegisterFromAContiguousRun) {
  std::minstd_rand random;
  Shape shape{32, 128};
  for (int vector : {1, 2, 4, 8, 16}) {
    Layout layout = Layout::deal(powers(1, shape.size()), vector, {6, 1});
    SharedLayout shared = randomlySwizzled(shape, 16, random);
    SharedAccess access = SharedAccess::plain(layout, shared, 16);
    EXPECT_EQ(access.runBytes, std::min(2 * vector, 16));
    EXPECT_TRUE(std::ranges::is_permutation(join(access.moved, access.repeats), layout.reg));
    for (int lane = 0; lane < 64; ++lane)
      for (int i = 0, first = combine(access.lane, lane); i < countOf(access.moved); ++i)
        ASSERT_EQ(shared.address(first ^ combine(access.moved, i)), shared.address(first) + i);
  }
}

/// ldmatrix.x4.trans, as the PTX manual has it: lanes 8j to 8j + 7 name the rows of matrix j, and
/// lane l gets column l / 4 of rows 2 (l % 4) and the next.
TEST(SharedAccess, ATransposingReadDeliversTheLayout) {
  const TargetInfo &target = *findTarget("sm_90a");
  std::minstd_rand random;
  Shape shape{32, 64};
  Layout layout = operandLayout(target, shape, /*transposed=*/false);
  SharedLayout shared = randomlySwizzled(shape, 16, random);
  SharedAccess access = SharedAccess::best(layout, shared, 16, target.transposingReads);
  ASSERT_NE(access.transposing, nullptr);
  EXPECT_TRUE(std::ranges::is_permutation(join(access.moved, access.repeats), layout.reg));
  for (int lane = 0; lane < 32; ++lane)
    for (int i = 0; i < 8; ++i) {
      int naming = i / 2 * 8 + lane % 4 * 2 + i % 2;
      int got = shared.offsetAt(shared.address(combine(access.lane, naming)) + lane / 4);
      ASSERT_EQ(got, combine(layout.lane, lane) ^ combine(access.moved, i));
    }
}

TEST(SharedAccess, ATransposingReadIsUsedOnlyWhereItSavesInstructions) {
  const TargetInfo &target = *findTarget("gfx950");
  Shape shape{32, 64};
  SharedLayout shared = SharedLayout::panels(shape, 16);
  auto read = [&](bool transposed) {
    return SharedAccess::best(operandLayout(target, shape, transposed), shared, 16,
                              target.transposingReads);
  };
  EXPECT_EQ(read(true).transposing, nullptr);
  EXPECT_NE(read(false).transposing, nullptr);
}

TEST(Conflicts, TheAlgebraAgreesWithACountOfWords) {
  std::minstd_rand random;
  for (const TargetInfo &target : allTargets()) {
    std::set<int> seen;
    for (int draw = 0; draw < 120; ++draw) {
      int bits = 8 << random() % 3, vector = 1 << random() % (log2Of(128 / bits) + 1);
      Shape shape{16, 2048 / bits};
      Bases order = join(powers(1, vector), shuffled(powers(vector, shape.size()), random));
      Layout layout = Layout::deal(order, vector, target.threads(16));
      if (draw % 4 == 0)
        layout.lane[random() % layout.lane.size()] = 0;
      SharedLayout shared =
          draw % 2 ? randomlySwizzled(shape, bits, random) : SharedLayout::panels(shape, bits);
      SharedAccess access = SharedAccess::plain(layout, shared, bits);
      access.isWrite = draw % 3 == 0;
      int ways = conflictWays(access, shared, bits, target.phases);
      ASSERT_EQ(ways, countConflicts(access, shared, bits, target))
          << target.name << ", draw " << draw;
      seen.insert(ways);
    }
    EXPECT_TRUE(seen.contains(1) && seen.contains(2) && seen.contains(8)) << target.name;
  }
}

TEST(Conflicts, OneSwizzleServesATileThatIsReadAsKeysAndAsValues) {
  Shape shape{32, 64};
  for (const char *name : {"gfx950", "sm_90a"}) {
    SCOPED_TRACE(name);
    const TargetInfo &target = *findTarget(name);
    SharedLayout shared = SharedLayout::panels(shape, 16);
    std::vector<SharedAccess> accesses;
    for (bool transposed : {true, false}) {
      accesses.push_back(SharedAccess::best(operandLayout(target, shape, transposed), shared, 16,
                                            target.transposingReads));
      EXPECT_GT(countConflicts(accesses.back(), shared, 16, target), 1);
    }
    SharedLayout again = shared;
    for (SharedLayout *each : {&shared, &again})
      chooseSwizzle(*each, accesses, 16, /*first=*/8, /*limit=*/64, target.phases);
    EXPECT_EQ(shared.swizzle, again.swizzle);
    for (const SharedAccess &access : accesses)
      EXPECT_EQ(countConflicts(access, shared, 16, target), 1);
    for (int offset = 0; offset < shape.size(); ++offset)
      ASSERT_EQ((shared.address(offset) ^ shared.unswizzled(offset)) & ~(64 - 8), 0);
  }
}

TEST(Conflicts, AnAccessWithoutConflictsGetsNoSwizzle) {
  const TargetInfo &target = *findTarget("sm_90a");
  Shape shape{32, 64};
  SharedLayout shared = SharedLayout::panels(shape, 16);
  SharedAccess access =
      SharedAccess::plain(Layout::coalesced(shape, 16, target.threads(4)), shared, 16);
  chooseSwizzle(shared, {&access, 1}, 16, /*first=*/8, /*limit=*/64, target.phases);
  EXPECT_EQ(without(shared.swizzle, {0}), Bases{});
}

} // namespace
} // namespace mla
