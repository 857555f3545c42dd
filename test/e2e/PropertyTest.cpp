// Random decodes from the whole space of features, against the oracle.

#include "Harness.h"

#include <random>

namespace mla::test {
namespace {

/// Problems that share a kernel, since compiling one takes longer than running it.
constexpr int drawsPerKernel = 5;

class Dice {
public:
  Dice(uint64_t seed, uint64_t stream) : engine(seed * 1'000'003 + stream) {}

  int between(int least, int most) { return least + engine() % (most - least + 1); }
  bool oneIn(int count) { return engine() % count == 0; }
  template <typename T>
  T among(std::initializer_list<T> choices) {
    return choices.begin()[engine() % choices.size()];
  }

private:
  std::mt19937_64 engine;
};

/// Any format that takes the widths, and that may lie beside `first` if there is one.
KvFormat drawFormat(Dice &dice, const KernelSpec *first) {
  for (;;) {
    auto number = static_cast<KvFormat>(dice.between(0, cacheFormats().size() - 1));
    const CacheFormat &format = formatOf(number);
    if (!first || (format.latent.value_or(first->latent) == first->latent &&
                   format.rotary.value_or(first->rotary) == first->rotary &&
                   (number == KvFormat::F16) == (first->kvFormat == KvFormat::F16)))
      return number;
  }
}

int drawPageSize(Dice &dice) {
  return dice.among({1, 16, 64, 64, 1 << dice.between(1, 8), dice.between(2, 256),
                     dice.among({2, 1024, dice.between(257, 1500)})});
}

KernelSpec drawSpec(Dice &dice, KvFormat nativeFp8) {
  using enum KvFormat;
  KernelSpec spec{.target = options().target};
  spec.kvFormat = dice.oneIn(3) ? dice.among({BF16, nativeFp8, MXFP4}) : drawFormat(dice, nullptr);
  spec.heads = dice.among({16, 16, 8, 32, 64, 128, dice.between(1, 256), dice.between(1, 20)});
  spec.maxQueries = dice.among({1, 1, 1, 2, dice.between(2, 8), dice.between(2, 128)});
  // Otherwise the oracle and the simulator take minutes.
  spec.heads = std::min(spec.heads, 512 / spec.maxQueries);
  if (dice.oneIn(3)) {
    spec.latent = 64 * dice.between(1, 16);
    spec.rotary = dice.among({0, 32, 64, 128});
  }
  spec.latent = formatOf(spec.kvFormat).latent.value_or(spec.latent);
  spec.rotary = formatOf(spec.kvFormat).rotary.value_or(spec.rotary);
  spec.indexing = dice.among({Indexing::Packed, Indexing::PageList, Indexing::PageList,
                              Indexing::BlockTable, Indexing::Sparse, Indexing::Sparse});
  if (spec.indexing != Indexing::Packed)
    spec.pageSize = drawPageSize(dice);
  if (spec.indexing != Indexing::Sparse) {
    spec.window = dice.oneIn(4);
    spec.treeMask = dice.oneIn(5);
    spec.contextParallel = dice.oneIn(4);
  } else if (dice.oneIn(2)) {
    spec.extraKvFormat = dice.oneIn(3) ? spec.kvFormat : drawFormat(dice, &spec);
    spec.extraPageSize = drawPageSize(dice);
  }
  spec.wideIndices = dice.oneIn(3);

  ElementType fp8 =
      elementOf(spec.kvFormat == FP8 || spec.kvFormat == FP8Fnuz ? spec.kvFormat : nativeFp8);
  spec.inputType = dice.among({ElementType::BF16, ElementType::BF16, ElementType::F16, fp8});
  spec.staticScale = dice.oneIn(6);
  spec.precision = dice.oneIn(6) ? Precision::Fast : Precision::Accurate;
  spec.causal = !dice.oneIn(4);
  spec.softCap = dice.oneIn(5);
  spec.sinks = dice.oneIn(5);
  spec.batchInvariant = dice.oneIn(6);
  // A sink can scale a row to below the range of f16.
  spec.outputType = dice.among({ElementType::BF16, ElementType::BF16, ElementType::F32,
                                spec.sinks ? ElementType::BF16 : ElementType::F16});
  // Hints choose the schedule, and must be harmless when they are far from the truth.
  spec.batchHint = dice.among({0, 1, 4, 32, 256});
  spec.lengthHint = dice.among({0, 128, 1024, 8192, 131072});
  return spec;
}

Recipe drawRecipe(Dice &dice, const KernelSpec &spec) {
  Recipe recipe{.spec = spec};
  int rows = spec.heads * (spec.indexing == Indexing::Sparse ? 1 : spec.maxQueries);
  int longest = std::clamp(24'000 / rows, 140, 1500);
  int batch =
      dice.oneIn(8) && rows <= 32 ? dice.between(33, 70) : dice.between(1, rows > 64 ? 3 : 7);
  bool ragged = !dice.oneIn(3);
  for (int i = 0; i < batch; ++i) {
    int edge =
        dice.among({16, 32, 64, 128, std::min(spec.pageSize, longest)}) + dice.between(-1, 1);
    int any = dice.between(1, batch > 8 && i > 0 ? 40 : longest);
    recipe.lengths.push_back(dice.among({0, dice.between(1, 8), edge, any, any, any}));
    recipe.extraLengths.push_back(dice.among({0, edge % longest, dice.between(1, any)}));
    if (ragged)
      recipe.queries.push_back(dice.among({spec.maxQueries, dice.between(0, spec.maxQueries)}));
  }
  recipe.window = dice.among({1, 64, dice.between(1, 300), dice.between(1, 300), INT32_MAX});
  recipe.worldSize = dice.between(1, 8);
  recipe.rank = dice.between(0, recipe.worldSize - 1);
  recipe.interleave = dice.among({1, 1, 16, spec.pageSize, dice.between(1, 70)});
  recipe.padsRows = dice.oneIn(2);
  recipe.logitSpread = spec.precision == Precision::Fast ? 1 : dice.among({0.3, 1.0, 3.0, 5.0});
  recipe.seed = dice.between(0, 1 << 30);
  return recipe;
}

using Property = EndToEnd;

TEST_F(Property, RandomDecodesMatchTheOracle) {
  for (int draw = 0; draw < options().draws; ++draw) {
    Dice forKernel(options().seed, draw / drawsPerKernel * 2), dice(options().seed, draw * 2 + 1);
    Recipe recipe = drawRecipe(dice, drawSpec(forKernel, nativeFp8()));
    bool hasPositions = recipe.spec.indexing != Indexing::Sparse;
    bool hasAlibi = forKernel.oneIn(8) && hasPositions,
         hasChunks = forKernel.oneIn(8) && hasPositions;
    Forms forms{dice.oneIn(3), dice.oneIn(3), dice.oneIn(3),
                dice.oneIn(3), dice.oneIn(3), static_cast<unsigned>(dice.between(0, 63))};
    int workgroups = dice.among({0, 0, dice.between(1, 6), dice.between(1, 40)});
    SCOPED_TRACE(concat("draw ", draw, " of seed ", options().seed, ": lengths ",
                        testing::PrintToString(recipe.lengths), ", queries ",
                        testing::PrintToString(recipe.queries), ", workgroups ", workgroups,
                        ", window ", recipe.window, ", rank ", recipe.rank, " of ",
                        recipe.worldSize, " by ", recipe.interleave, forms.gaps ? ", strided" : "",
                        hasAlibi ? ", ALiBi" : "", hasChunks ? ", chunks" : ""));
    reorder(draw);
    try {
      Problem problem = generateProblem(recipe);
      if (hasAlibi)
        addAlibi(problem);
      if (hasChunks)
        addChunks(problem, 50);
      expectAccurate(problem, run(problem, forms, workgroups));
    } catch (const std::exception &error) {
      ADD_FAILURE() << error.what() << " for " << toJson(recipe.spec);
    }
  }
}

} // namespace
} // namespace mla::test
