// The operations around a decode: append, merge and quantize.

#include "Harness.h"

#include <cmath>
#include <random>

namespace mla::test {
namespace {

/// Values of very unequal size, as stored in `type`.
struct Samples {
  Samples(ElementType type, size_t count) : bytes(count * bytesOf(type)) {
    std::mt19937 random(count);
    for (size_t i = 0; i < count; ++i) {
      double value = (static_cast<int>(random() % 2001) - 1000) / 1000.0;
      storeValue(type, bytes.data(), i, std::ldexp(value, static_cast<int>(i / 48 % 5) - 2));
      values.push_back(loadValue(type, bytes.data(), i));
    }
  }
  std::vector<uint8_t> bytes;
  std::vector<double> values;
};

class Operations : public EndToEnd {
protected:
  /// Returns the scale, after checking each value against the host's rounding by that scale.
  static float quantize(ElementType input, std::optional<float> staticScale, int64_t count,
                        double last = -6, bool isValue = false) {
    covers("Per-tensor quantization to fp8, static and dynamic");
    ElementType output = elementOf(nativeFp8());
    auto desc = mlac::make<mlac_quantize_desc>();
    desc.input_dtype = static_cast<int32_t>(input);
    desc.output_dtype = static_cast<int32_t>(output);
    desc.flags = staticScale ? MLAC_STATIC_SCALE : 0;
    mlac::Plan planned = session().api.plan(desc);

    Samples samples(input, count);
    storeValue(input, samples.bytes.data(), count - 1, samples.values.back() = last);
    DeviceTensor from(device(), desc.input_dtype, {count}),
        to(device(), desc.output_dtype, {count});
    DeviceTensor scale(device(), MLAC_F32, {1});
    DeviceTensor workspace(device(), MLAC_U8, {static_cast<int64_t>(planned.workspaceSize())});
    auto args = mlac::make<mlac_quantize_args>();
    args.input = from.upload(samples.bytes);
    args.output = to;
    args.scale = scale.upload(std::vector{staticScale.value_or(NAN)});
    if (isValue)
      args.scale = {}, args.scale_value = *staticScale;
    args.workspace = workspace.view.data;
    args.workspace_size = planned.workspaceSize();
    planned.run(args);
    device().synchronize(nullptr);

    double used = loadValue(ElementType::F32, scale.download().data(), 0);
    std::vector<uint8_t> codes = to.download();
    int wrong = 0;
    for (int64_t i = 0; i < count; ++i) {
      // A kernel that multiplies by the scale's inverse may round a tie the other way.
      uint8_t near[2];
      storeValue(output, near, 0, samples.values[i] / used * (1 - 1e-6));
      storeValue(output, near, 1, samples.values[i] / used * (1 + 1e-6));
      double got = loadValue(output, codes.data(), i);
      wrong += got != loadValue(output, near, 0) && got != loadValue(output, near, 1);
    }
    EXPECT_EQ(wrong, 0) << "of " << count;
    return used;
  }
};

TEST_F(Operations, AppendReachesSlotsPast4GiB) {
  covers("Caches above 4 GiB");
  KernelSpec spec = paged({}).spec;
  auto desc = mlac::make<mlac_append_desc>();
  desc.cache = describeDecode(spec).cache;
  desc.input_dtype = MLAC_BF16;
  mlac::Plan planned = session().api.plan(desc);

  int64_t width = spec.latent + spec.rotary, rowBytes = 2 * width;
  int64_t pages = (int64_t{4} << 30) / (rowBytes * spec.pageSize) + 2;
  int32_t slot = pages * spec.pageSize - 1;
  Handle cache = device().allocate((slot + 1) * rowBytes);
  char *row = static_cast<char *>(cache.get()) + slot * rowBytes;
  device().fill(row, 0, rowBytes);

  Samples latent(ElementType::BF16, spec.latent), rotary(ElementType::BF16, spec.rotary);
  DeviceTensor latents(device(), MLAC_BF16, {1, spec.latent});
  DeviceTensor rotaries(device(), MLAC_BF16, {1, spec.rotary}), places(device(), MLAC_I32, {1});
  auto args = mlac::make<mlac_append_args>();
  args.latent = latents.upload(latent.bytes);
  args.rotary = rotaries.upload(rotary.bytes);
  args.slots = places.upload(std::vector{slot});
  std::array<int64_t, 3> shape{pages, spec.pageSize, width};
  args.kv = mlac_dense_tensor(cache.get(), MLAC_BF16, shape.size(), shape.data());
  planned.run(args);

  std::vector<uint8_t> stored(rowBytes), wanted = latent.bytes;
  wanted.insert(wanted.end(), rotary.bytes.begin(), rotary.bytes.end());
  device().copy(stored.data(), row, rowBytes, Direction::ToHost);
  EXPECT_TRUE(stored == wanted);
}

TEST_F(Operations, DynamicQuantizationScalesByTheLargestValue) {
  for (int64_t count : {1, 1003, 70001})
    EXPECT_FLOAT_EQ(quantize(ElementType::BF16, std::nullopt, count),
                    6 / largestValue(elementOf(nativeFp8())));
}

TEST_F(Operations, ADynamicScaleIsNeverZero) {
  EXPECT_EQ(quantize(ElementType::BF16, std::nullopt, 1, /*last=*/0), 1);
  EXPECT_GT(quantize(ElementType::F32, std::nullopt, 1, /*last=*/0x1p-145), 0);
}

TEST_F(Operations, StaticQuantizationSaturates) {
  for (bool isValue : {false, true})
    EXPECT_EQ(quantize(ElementType::F32, 0.003f, 5003, -6, isValue), 0.003f);
}

// Each of three ranks holds a third of every sequence's pages, or none of them.
TEST_F(Operations, ShardsMergeIntoTheWholeDecode) {
  covers("Merging partial results by their LSE");
  constexpr int ranks = 3;
  Problem whole = generateProblem(paged({16 * 9, 16, 0, 16 * 2}));
  const KernelSpec &spec = whole.spec;
  auto desc = mlac::make<mlac_merge_desc>();
  desc.heads = spec.heads;
  desc.latent = spec.latent;
  mlac::Plan merge = session().api.plan(desc);

  Result parts;
  for (int rank = 0; rank < ranks; ++rank) {
    Problem shard = whole;
    shard.indices.clear();
    for (int64_t sequence = 0; sequence < whole.batch(); ++sequence) {
      for (int i = whole.kvIndptr[sequence] + rank; i < whole.kvIndptr[sequence + 1]; i += ranks)
        shard.indices.push_back(whole.indices[i]);
      shard.kvIndptr[sequence + 1] = shard.indices.size();
    }
    Result part = run(shard);
    // FlashMLA gives a row that saw nothing +inf.
    if (rank == 1)
      std::ranges::replace(part.lse, -INFINITY, INFINITY);
    parts.out.insert(parts.out.end(), part.out.begin(), part.out.end());
    parts.lse.insert(parts.lse.end(), part.lse.begin(), part.lse.end());
  }

  DeviceProblem merged(device(), whole, /*gaps=*/true);
  DeviceTensor outs(device(), MLAC_BF16, {ranks, whole.tokens, spec.heads, spec.latent}, true);
  DeviceTensor lses(device(), MLAC_F32, {ranks, whole.tokens, spec.heads}, true);
  auto args = mlac::make<mlac_merge_args>();
  args.parts = outs.upload(parts.out);
  args.part_lse = lses.upload(parts.lse);
  args.out = merged.out;
  args.lse = merged.lse;
  merge.run(args);
  expectAccurate(whole, merged.download());
}

} // namespace
} // namespace mla::test
