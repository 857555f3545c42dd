// Every cache format of the table: what a decode reads from it, and what an append writes.

#include "Harness.h"

#include <cmath>
#include <random>

namespace mla::test {
namespace {

class Appends : public EndToEnd {
protected:
  static mlac::Plan planAppend(const KernelSpec &spec, ElementType type, uint32_t flags) {
    auto desc = mlac::make<mlac_append_desc>();
    desc.cache = describeDecode(spec).cache;
    desc.input_dtype = dtypeOf(type);
    desc.flags = flags | (spec.wideIndices ? MLAC_WIDE_INDICES : 0);
    return session().api.plan(desc);
  }

  /// Tokens that are zeros, tiny, ordinary and huge, whose blocks differ in size.
  static std::vector<std::vector<double>> drawTokens(ElementType type, int count, int width) {
    std::mt19937 random(1);
    std::vector<std::vector<double>> tokens(count, std::vector<double>(width));
    for (int token = 1; token < count; ++token)
      for (int i = 0; i < width; ++i) {
        int exponent = (token == 1 ? -30 : token == 2 ? -14 : token == 3 ? 12 : -2) + i / 48 % 4;
        uint8_t bytes[4];
        storeValue(type, bytes, 0,
                   std::ldexp(static_cast<int>(random() % 2001) / 1000.0 - 1, exponent));
        tokens[token][i] = loadValue(type, bytes, 0);
      }
    return tokens;
  }

  /// Stores the tokens in `problem`'s cache by way of the device.
  static void append(Problem &problem, ElementType type, const std::vector<int64_t> &slots,
                     const std::vector<std::vector<double>> &tokens, Forms forms,
                     uint32_t flags = 0) {
    const KernelSpec &spec = problem.spec;
    mlac::Plan planned = planAppend(spec, type, flags);
    if (device().isAbsent())
      return;
    int64_t count = std::ssize(slots);
    auto upload = [&](int first, int width) {
      std::vector<uint8_t> bytes(count * width * bytesOf(type));
      for (int64_t i = 0; i < count * width; ++i)
        storeValue(type, bytes.data(), i, tokens[i / width][first + i % width]);
      return DeviceTensor(device(), dtypeOf(type),
                          forms.unitAxes ? std::vector<int64_t>{count, 1, width}
                                         : std::vector<int64_t>{count, width},
                          forms.gaps)
          .upload(bytes);
    };
    DeviceSource cache(device(), problem, forms);
    DeviceTensor latent = upload(0, spec.latent), rotary = upload(spec.latent, spec.rotary);
    DeviceTensor places(device(), spec.wideIndices ? MLAC_I64 : MLAC_I32, {count});
    auto args = mlac::make<mlac_append_args>();
    args.latent = latent;
    args.rotary = rotary;
    args.slots = spec.wideIndices ? places.upload(slots)
                                  : places.upload(std::vector<int32_t>(slots.begin(), slots.end()));
    args.kv = cache.kvView;
    args.kv_scale = cache.scaleView;
    args.kv_scale_value = cache.scaleValue;
    planned.run(args);
    device().synchronize(nullptr);
    cache.downloadRows(problem);
  }

  /// Each row has the very bytes of the oracle's encoding, with zeros for padding, and no other row
  /// changes.
  static void expectExact(const Recipe &recipe, ElementType type, Forms forms) {
    Problem stored = generateProblem(recipe);
    stored.kvScale = 1.0f / 48;
    Problem wanted = stored;
    std::vector<int64_t> slots{5, 127, 16, 0, -1, 15, 64, -7, 33, 90, 91};
    auto tokens = drawTokens(type, slots.size(), stored.width());
    append(stored, type, slots, tokens, forms, MLAC_CHECKED);
    for (size_t token = 0; token < slots.size(); ++token) {
      if (int64_t slot = slots[token]; slot >= 0) {
        std::fill_n(&wanted.kv[slot * wanted.bytesPerRow()], wanted.bytesPerRow(), 0);
        std::fill_n(wanted.aside.begin() + slot * wanted.asideBytes, wanted.asideBytes, 0);
        wanted.setRow(slot, tokens[token]);
      }
    }
    expectSame(stored.kv, wanted.kv, wanted.bytesPerRow());
    expectSame(stored.aside, wanted.aside, wanted.asideBytes);
  }

  static void expectSame(const std::vector<uint8_t> &got, const std::vector<uint8_t> &wanted,
                         int64_t rowBytes) {
    ASSERT_EQ(got.size(), wanted.size());
    if (size_t at = std::ranges::mismatch(got, wanted).in1 - got.begin(); at < got.size())
      ADD_FAILURE() << "byte " << at % rowBytes << " of slot " << at / rowBytes << " is "
                    << +got[at] << ", not " << +wanted[at];
  }
};

class Formats : public Appends, public testing::WithParamInterface<KvFormat> {
protected:
  void SetUp() override {
    Appends::SetUp();
    covers(concat("Decode and append with a cache in `", nameOf(GetParam()), "`"));
  }
};

TEST_P(Formats, ADecodeReadsIt) {
  Problem problem = generateProblem(paged(raggedLengths, GetParam()));
  expectAccurate(problem);
  expectAccurate(problem, run(problem, {.gaps = true, .unitAxes = true}));
}

TEST_P(Formats, AnAppendWritesIt) {
  constexpr ElementType types[] = {ElementType::BF16, ElementType::F32, ElementType::F16};
  expectExact(paged({70}, GetParam()), types[static_cast<int>(GetParam()) % 3], {.gaps = true});
}

INSTANTIATE_TEST_SUITE_P(, Formats, testing::ValuesIn(allFormats()),
                         [](const auto &each) { return nameOf(each.param); });

TEST_F(Appends, RowsWithNoRotaryPartMayKeepItsPlace) {
  covers("`fp8_block` with no rotary part, in 528 or 656 bytes");
  Recipe recipe = paged(raggedLengths, KvFormat::FP8Block);
  recipe.spec.rotary = 0;
  for (bool isPadded : {false, true}) {
    recipe.padsRows = isPadded;
    Problem problem = generateProblem(recipe);
    EXPECT_EQ(problem.bytesPerRow(), isPadded ? 656 : 528);
    expectAccurate(problem);
    expectExact(recipe, ElementType::BF16, {.gaps = true});
  }
}

// There a token's step is a page's, and not a row's.
TEST_F(Appends, PackedTokensMayHaveSecondRowsAfterEach) {
  Recipe recipe = paged({200, 33}, formatNamed("v4"), 1);
  recipe.spec.indexing = Indexing::Packed;
  expectAccurate(generateProblem(recipe));
  expectExact(recipe, ElementType::BF16, {});
}

TEST_F(Appends, ItTakesTheFormsThatEnginesHold) {
  covers("Append with int64 slots, a scale as a value, and unit axes");
  Recipe recipe = paged({70}, nativeFp8());
  recipe.spec.wideIndices = true;
  expectExact(recipe, ElementType::BF16, {.scaleValues = true, .unitAxes = true});
}

TEST_F(Appends, AValueThatIsNotFiniteMakesItsBlockNan) {
  for (const char *name : {"mxfp4", "fp8_block", "v4", "v41_fp4_paged"})
    for (double bad : {INFINITY, NAN}) {
      Problem problem = generateProblem(paged({16}, formatNamed(name)));
      std::vector<double> token(problem.width(), 1);
      token[200] = bad;
      append(problem, ElementType::BF16, {3}, {token}, {});
      EXPECT_TRUE(std::isnan(problem.row(3)[201])) << name << " " << bad;
      EXPECT_NEAR(problem.row(3)[0], 1, 0.04) << name << " " << bad;
    }
}

// The low halves of the last two name slots that other sequences own.
TEST_F(Appends, ASlotPastTheCacheTouchesNoRowAndItsPageGivesNan) {
  Recipe recipe = paged({20}, nativeFp8());
  recipe.spec.wideIndices = true;
  Problem before = generateProblem(recipe), after = before;
  std::vector<int64_t> slots{before.slots, (int64_t{1} << 32) + 1, -(int64_t{1} << 32) + 2};
  append(after, ElementType::BF16, slots, drawTokens(ElementType::BF16, 3, before.width()), {});
  expectSame(after.kv, before.kv, before.bytesPerRow());

  after.indices[1] = slots[0] / recipe.spec.pageSize;
  mlac::Plan planned = plan(after.spec);
  DeviceProblem tensors(device(), after);
  tensors.prepare(planned);
  tensors.lse.upload(std::vector<float>{0});
  planned.run(tensors.args);
  EXPECT_TRUE(std::isnan(tensors.download().lse[0]));
}

} // namespace
} // namespace mla::test
