// Faults that users of other MLA kernels have reported, each as a small input with a known answer.
// Q is zero, so a row's output is the mean of the values that it sees, and its LSE ln(count).

#include "Harness.h"

#include <cmath>

namespace mla::test {
namespace {

using Values = std::function<double(int64_t position)>;

double ownPosition(int64_t position) { return position; }
double one(int64_t) { return 1; }

/// Gives token i of each sequence the value `values(i)` throughout, and every other slot NaN.
void fill(Problem &problem, const Values &values) {
  problem.kvScale = 1;
  for (int64_t slot = 0; slot < problem.slots; ++slot)
    problem.poisonRow(slot);
  for (int64_t sequence = 0; sequence < problem.batch(); ++sequence) {
    std::vector<int64_t> slots = problem.slotsOf(sequence);
    for (size_t i = 0; i < slots.size(); ++i)
      problem.setRow(slots[i], std::vector(problem.width(), values(i)));
  }
}

Problem uniform(Recipe recipe, const Values &values) {
  recipe.logitSpread = 0;
  Problem problem = generateProblem(recipe);
  fill(problem, values);
  return problem;
}

class Faults : public EndToEnd {
protected:
  /// Every head of the query token has `value` throughout, and saw `keys` keys.
  static void expectToken(const Result &result, int token, double value, int keys) {
    constexpr int heads = 16, latent = 512;
    int wrong = 0;
    double example = value;
    for (int i = 0; i < heads * latent; ++i) {
      double got = loadValue(ElementType::BF16, result.out.data(), token * heads * latent + i);
      if (!(std::abs(got - value) <= value * 0.004)) {
        ++wrong;
        example = got;
      }
    }
    EXPECT_EQ(wrong, 0) << "token " << token << " has " << example << " for " << value;
    for (int head : {0, heads - 1}) {
      if (float lse = result.lse[token * heads + head]; keys == 0)
        EXPECT_EQ(lse, -INFINITY);
      else
        EXPECT_NEAR(lse, std::log(keys), 1e-3);
    }
  }

  /// The sequence is three rows, with values 1, 2 and 3, of which the middle one straddles 4 GiB.
  static void expectRowsPast4GiB(KvFormat format, int64_t firstRow) {
    covers("Caches above 4 GiB");
    Recipe recipe = paged({3}, format, 1);
    if (format != KvFormat::BF16)
      recipe.spec.indexing = Indexing::Packed;
    Problem problem = uniform(recipe, [](int64_t position) { return position + 1; });
    mlac::Plan planned = plan(problem.spec, MLAC_CHECKED);
    DeviceProblem tensors(device(), problem);

    int64_t rowBytes = problem.bytesPerRow(), rows = firstRow + 3;
    ASSERT_EQ(firstRow + 1, (int64_t{4} << 30) / rowBytes);
    Handle cache = device().allocate(rows * rowBytes);
    auto *base = static_cast<char *>(cache.get());
    device().fill(base, 0, 4 * rowBytes); // Where an address that wrapped would land.
    std::vector<int32_t> far;
    for (int64_t slot : problem.slotsOf(0)) {
      far.push_back(firstRow + far.size());
      device().copy(base + far.back() * rowBytes, &problem.kv[slot * rowBytes], rowBytes,
                    Direction::ToDevice);
    }
    Handle scales;
    if (format == KvFormat::MXFP4) {
      int64_t columns = problem.asideBytes;
      scales = device().allocate(rows * columns);
      for (int64_t row = firstRow; int64_t slot : problem.slotsOf(0))
        device().copy(static_cast<char *>(scales.get()) + row++ * columns,
                      &problem.aside[slot * columns], columns, Direction::ToDevice);
      tensors.args.kv_scale.data = scales.get();
      tensors.args.kv_scale.shape[0] = rows;
    }
    tensors.args.kv.data = base;
    tensors.args.kv.shape[0] = rows;
    if (problem.spec.indexing == Indexing::Packed)
      tensors.kvIndptr.upload(std::vector{far.front(), far.back() + 1});
    else
      tensors.indices.upload(far);
    expectToken(tensors.run(planned), 0, 2, 3);
  }
};

TEST_F(Faults, PagesAboveOneTokenAreReadWhole) {
  Problem problem = uniform(paged({11}, KvFormat::BF16, 8), one);
  problem.indices = {2, 0};
  ASSERT_EQ(problem.lastPageLen, std::vector{3});
  fill(problem, ownPosition);
  expectToken(run(problem), 0, 5, 11);
}

// The last page keeps its positions, so the first of two queries misses no token before it.
TEST_F(Faults, ANegativePageIsNoToken) {
  covers("Negative pages");
  for (Indexing indexing : {Indexing::PageList, Indexing::BlockTable})
    for (auto [format, page] :
         {std::pair(KvFormat::BF16, 1), {KvFormat::MXFP4, 16}, {nativeFp8(), 64}}) {
      Recipe recipe = paged({9 * page}, format, page);
      recipe.spec.indexing = indexing;
      recipe.spec.maxQueries = 2;
      Problem problem = uniform(recipe, [&](int64_t at) { return at / page % 4 == 0 ? 6 : 2; });
      problem.indices[0] = problem.indices[4] = -1;
      problem.indices[8] = INT32_MIN;
      for (int workgroups : {1, 0}) {
        Result result = run(problem, /*gaps=*/false, workgroups);
        expectToken(result, 0, 2, 6 * page);
        expectToken(result, 1, 2, 6 * page);
      }
    }
}

TEST_F(Faults, TheLastPageLengthIsIgnoredAtPageSizeOne) {
  Problem problem = uniform(paged({127}, KvFormat::BF16, 1), ownPosition);
  for (int last : {1, 127}) {
    problem.lastPageLen = {last};
    expectToken(run(problem), 0, 63, 127);
  }
}

TEST_F(Faults, Bf16AddressesDoNotWrapAt4GiB) { expectRowsPast4GiB(KvFormat::BF16, 3'728'269); }
TEST_F(Faults, Fp8AddressesDoNotWrapAt4GiB) { expectRowsPast4GiB(nativeFp8(), 7'456'539); }
TEST_F(Faults, Mxfp4AddressesDoNotWrapAt4GiB) { expectRowsPast4GiB(KvFormat::MXFP4, 14'913'079); }

TEST_F(Faults, PaddingRowsAreZeroed) {
  for (KvFormat format : mainFormats()) {
    Result result = run(uniform(paged({5, 0, 0, 0}, format), one));
    expectToken(result, 0, 1, 5);
    for (int token : {1, 2, 3})
      expectToken(result, token, 0, 0);
  }
}

TEST_F(Faults, NanInUnownedSlotsDoesNotLeak) {
  expectToken(run(uniform(paged({65}, KvFormat::BF16, 64), one)), 0, 1, 65);
  for (KvFormat format : mainFormats())
    expectToken(run(uniform(paged({65}, format), one)), 0, 1, 65);
}

TEST_F(Faults, QueryCountsNeedNotBePowersOfTwo) {
  Recipe recipe = paged({3});
  recipe.spec.maxQueries = 3;
  Result result = run(uniform(recipe, [](int64_t position) { return 2 * position; }));
  for (int token = 0; token < 3; ++token)
    expectToken(result, token, token, token + 1);
}

TEST_F(Faults, LongSpeculativeDraftsAreCausal) {
  Recipe recipe = paged({16});
  recipe.spec.maxQueries = 8;
  Result result = run(uniform(recipe, ownPosition));
  for (int token = 0; token < 8; ++token)
    expectToken(result, token, (8 + token) / 2.0, 9 + token);
}

TEST_F(Faults, NoSplitCountReadsStaleScratch) {
  Problem problem = uniform(paged({2048}), one);
  DeviceProblem tensors(device(), problem);
  for (int splits : {1, 8, 16, 32}) {
    mlac::Plan planned = plan(problem.spec, 0, splits);
    for (int round = 0; round < (device().isSimulated() ? 2 : 200); ++round) {
      reorder(round);
      expectToken(tensors.run(planned), 0, 1, 2048);
    }
  }
}

TEST_F(Faults, TheLseIsANaturalLogarithmThatMerges) {
  Problem shards = uniform(paged({1, 3}), [](int64_t) { return 4; });
  shards.setRow(shards.slotsOf(0)[0], std::vector(shards.width(), 0.0));
  auto desc = mlac::make<mlac_merge_desc>();
  desc.heads = 16;
  desc.latent = 512;
  mlac::Plan merge = session().api.plan(desc), decode = plan(shards.spec);

  DeviceProblem parts(device(), shards), whole(device(), uniform(paged({0}), one));
  Result partial = parts.run(decode);
  expectToken(partial, 0, 0, 1);
  expectToken(partial, 1, 4, 3);

  auto args = mlac::make<mlac_merge_args>();
  args.parts = mlac::dense(parts.out.view.data, MLAC_BF16, {2, 1, 16, 512});
  args.part_lse = mlac::dense(parts.lse.view.data, MLAC_F32, {2, 1, 16});
  args.out = whole.out;
  args.lse = whole.lse;
  merge.run(args);
  expectToken(whole.download(), 0, 3, 4);
}

TEST_F(Faults, ThePageStrideIsFollowed) {
  constexpr int pages = 4, pageSize = 64, width = 576;
  Problem problem = uniform(paged({200}, KvFormat::BF16, pageSize), one);
  problem.indices = {0, 1, 2, 3};
  mlac::Plan planned = plan(problem.spec, MLAC_CHECKED);
  DeviceProblem tensors(device(), problem);

  std::vector<uint16_t> twoLayers(2 * pageSize * width);
  for (size_t i = 0; i < twoLayers.size(); ++i)
    storeValue(ElementType::BF16, twoLayers.data(), i, i < pageSize * width ? 1 : NAN);
  DeviceTensor cache(device(), MLAC_BF16, {pages, 2, pageSize, width});
  cache.upload(twoLayers);
  tensors.args.kv = mlac::dense(cache.view.data, MLAC_BF16, {pages, pageSize, width});
  tensors.args.kv.strides[0] *= 2;
  expectToken(tensors.run(planned), 0, 1, 200);
}

TEST_F(Faults, AGraphReplaysWithTheLengthsOfTheDay) {
  covers("Graph replay with new lengths");
  Problem problem = uniform(paged({128}, KvFormat::BF16, 64),
                            [](int64_t position) { return position < 64 ? 0 : 2; });
  mlac::Plan planned = plan(problem.spec);
  DeviceProblem tensors(device(), problem);
  Handle stream = device().createStream();
  tensors.args.stream = stream.get();
  tensors.prepare(planned);

  tensors.kvIndptr.upload(std::vector{0, 1});
  Handle graph = device().capture(stream.get(), [&] { planned.run(tensors.args); });
  device().replay(graph.get(), stream.get());
  expectToken(tensors.download(), 0, 0, 64);
  tensors.kvIndptr.upload(std::vector{0, 2});
  device().replay(graph.get(), stream.get());
  expectToken(tensors.download(), 0, 1, 128);
}

TEST_F(Faults, ABatchInvariantRowHasTheSameBitsInAnyBatch) {
  covers("Bits that do not depend on the batch, on request");
  constexpr int place = 37;
  Recipe recipe = paged({});
  recipe.spec.batchInvariant = true;
  for (int i = 0; i < 64; ++i)
    recipe.lengths.push_back(i == place ? 2048 : i * 13 % 70);
  Problem batch = generateProblem(recipe), alone = batch;
  size_t queryBytes = batch.q.size() / batch.tokens;
  alone.tokens = 1;
  alone.q.assign(&batch.q[place * queryBytes], &batch.q[(place + 1) * queryBytes]);
  alone.kvIndptr = {batch.kvIndptr[place], batch.kvIndptr[place + 1]};
  alone.lastPageLen = {batch.lastPageLen[place]};
  batch.setHints();
  alone.setHints();

  Result together = run(batch), single = run(alone);
  expectAccurate(batch, together);
  Result extracted = single;
  std::copy_n(&together.out[place * single.out.size()], single.out.size(), extracted.out.begin());
  std::copy_n(&together.lse[place * single.lse.size()], single.lse.size(), extracted.lse.begin());
  EXPECT_TRUE(extracted == single);
}

TEST_F(Faults, ABatchInvariantRowHasTheSameBitsBesideMoreQueries) {
  Recipe recipe = paged({900, 50}, nativeFp8());
  recipe.spec.batchInvariant = true;
  recipe.spec.maxQueries = 4;
  recipe.queries = {1, 4};
  Problem many = generateProblem(recipe), one = many;
  one.spec.maxQueries = 1;
  one.qoIndptr = {0, 1, 2};
  Result beside = run(many), alone = run(one);
  int heads = recipe.spec.heads;
  EXPECT_TRUE(std::equal(&alone.out[0], &alone.out[heads * 512 * 2], beside.out.begin()));
  EXPECT_TRUE(std::equal(&alone.lse[0], &alone.lse[heads], beside.lse.begin()));
}

} // namespace
} // namespace mla::test
