// Bad arguments to the C API. The device is a stand-in, so a run that passes every check fails at
// its launch, with MLAC_NO_DEVICE.

#include "Runtime/Sized.h"
#include "Support.h"
#include "mla/Runtime/DeviceProblem.h"
#include "mla/Runtime/Plan.h"

#include <cmath>

/// A structure that has gained a field since its first release.
struct Grown {
  size_t struct_size;
  int64_t first, added;
};
template <>
inline constexpr size_t mla::firstSize<Grown> = offsetof(Grown, added);

namespace mla::test {
namespace {

using Args = mlac_decode_args;
using Desc = mlac_decode_desc;

class Arguments : public testing::Test {
protected:
  Arguments() {
    recipe.spec.indexing = Indexing::PageList;
    recipe.spec.pageSize = 16;
  }

  testing::AssertionResult runRefuses(std::string_view words,
                                      const std::function<void(Args &)> &change,
                                      mlac_status status = MLAC_INVALID_ARGUMENT) {
    Kernel kernel = dummyKernel(recipe.spec);
    kernel.launch.params = params;
    context.get()->addKernels({kernel});
    mlac::Plan plan = context.plan(describeDecode(recipe.spec, MLAC_CHECKED));
    DeviceProblem tensors(context.get()->device(), generateProblem(recipe));
    tensors.prepare(plan);
    change(tensors.args);
    return refuses([&] { plan.run(tensors.args); }, words, status);
  }

  testing::AssertionResult planRefuses(std::string_view words,
                                       const std::function<void(Desc &)> &change) {
    Desc desc = describeDecode(recipe.spec);
    change(desc);
    return refuses([&] { context.plan(desc); }, words);
  }

  mlac::Context context{*new mlac_context(makeStandIn("gfx950"))};
  Recipe recipe{.lengths = {20, 5}};
  std::vector<KernelParam> params; ///< Of the kernel.
  alignas(16) char memory[64] = {};

  /// An address far from all others. Nothing runs, so nothing needs to be there.
  void *unused() { return memory + (++unusedCount << 40); }
  int64_t unusedCount = 0;
};

#define EXPECT_RUN_REFUSED(change, words) EXPECT_TRUE(runRefuses(words, [&](Args &a) { change; }))
#define EXPECT_RUN_ACCEPTED(change)                                                                \
  EXPECT_TRUE(runRefuses("nothing runs", [&]([[maybe_unused]] Args &a) { change; }, MLAC_NO_DEVICE))
#define EXPECT_PLAN_REFUSED(change, words) EXPECT_TRUE(planRefuses(words, [&](Desc &d) { change; }))

void shift(void *&pointer, int bytes) { pointer = static_cast<char *>(pointer) + bytes; }

TEST_F(Arguments, ADescriptionsBadFieldIsNamed) {
  EXPECT_PLAN_REFUSED(d.heads = 0, "heads is 0; it must be from 1 to 256");
  EXPECT_PLAN_REFUSED(d.max_queries = 129, "max_queries is 129");
  EXPECT_PLAN_REFUSED(d.cache.format = 99, "cache.format is 99");
  EXPECT_PLAN_REFUSED(d.cache.latent = 100, "latent is 100; it must be a multiple of 64");
  EXPECT_PLAN_REFUSED(d.cache.rotary = 16, "rotary is 16");
  EXPECT_PLAN_REFUSED(d.cache.page_size = 4097, "page_size is 4097");
  EXPECT_PLAN_REFUSED(d.q_dtype = MLAC_F32, "the type of q is f32");
  EXPECT_PLAN_REFUSED(d.out_dtype = -1, "out_dtype is -1");
  EXPECT_PLAN_REFUSED(d.indexing = 4, "indexing is 4");
  EXPECT_PLAN_REFUSED(d.precision = 2, "precision is 2");
  EXPECT_PLAN_REFUSED(d.flags = 1 << 20, "flags has the bits 0x100000");
  EXPECT_PLAN_REFUSED(d.batch_hint = -1, "batch_hint is negative");
  EXPECT_PLAN_REFUSED(d.workgroups = 1025, "workgroups is 1025");
  EXPECT_PLAN_REFUSED(d.schedule = "a=\n", "schedule is");
  EXPECT_PLAN_REFUSED(d.extra_format = -1, "extra_format is -1");
  EXPECT_PLAN_REFUSED(d.extra_page_size = 64, "only a sparse decode takes a second cache");
  EXPECT_PLAN_REFUSED(d.indexing = MLAC_SPARSE; d.flags = MLAC_WINDOW, "no mask and no shard");
  EXPECT_PLAN_REFUSED(d.cache.format = mlac::findFormat("v4"), "with a cache in v4 it must be 0");
  EXPECT_PLAN_REFUSED(d.struct_size = 0, "desc->struct_size is 0");
}

TEST_F(Arguments, TypesShapesStridesAndAlignmentAreChecked) {
  EXPECT_RUN_ACCEPTED();
  EXPECT_RUN_REFUSED(a.q = {}, "q is missing");
  EXPECT_RUN_REFUSED(a.q.data = nullptr, "q.data is null");
  EXPECT_RUN_REFUSED(a.q.dtype = MLAC_F16, "q has type f16; it must be bf16");
  EXPECT_RUN_REFUSED(a.q.dtype = 99, "q has type 99");
  EXPECT_RUN_REFUSED(a.q.rank = 5, "q has rank 5");
  EXPECT_RUN_REFUSED(a.q.rank = 2, "q has shape [2, 16]; it must be [tokens, heads, latent");
  EXPECT_RUN_REFUSED(a.q.shape[1] = 8, "q.shape[1] is 8; it must be 16, the plan's heads");
  EXPECT_RUN_REFUSED(a.q.shape[0] = -1, "q.shape[0] is -1, which is negative");
  EXPECT_RUN_REFUSED(a.q.shape[0] = INT64_MAX, "which is too large");
  EXPECT_RUN_REFUSED(a.q.shape[0] = 4, "q has 4 tokens for 2 sequences; without qo_indptr");
  EXPECT_RUN_REFUSED(a.q.strides[2] = 2, "q.strides[2] is 2; it must be 1");
  EXPECT_RUN_REFUSED(a.q.strides[1] = 580, "q.strides[1] is 1160 bytes; it must be a multiple");
  EXPECT_RUN_REFUSED(a.q.strides[0] = -9216, "q.strides[0] is -9216, which is negative");
  EXPECT_RUN_REFUSED(a.q.strides[0] = INT64_MAX, "which is too large");
  EXPECT_RUN_REFUSED(shift(a.q.data, 8), "it must be a multiple of 16");

  EXPECT_RUN_REFUSED(a.kv.dtype = MLAC_U8, "kv has type u8; it must be bf16");
  EXPECT_RUN_REFUSED(a.kv.shape[1] = 8, "kv.shape[1] is 8; it must be 16, the plan's page_size");
  EXPECT_RUN_REFUSED(a.kv.shape[2] = 512, "kv.shape[2] is 512; it must be 576");
  EXPECT_RUN_REFUSED(a.kv.shape[0] = 1 << 30, "slots; the limit is 2147483647");
  EXPECT_RUN_REFUSED(a.kv.strides[1] = 1 << 22, "tokens are 8388608 bytes apart");
  EXPECT_RUN_REFUSED(a.kv = mlac::dense(a.kv.data, MLAC_BF16, {6, 16, 2, 576}), "kv has shape");
  EXPECT_RUN_REFUSED(a.kv = mlac::dense(a.kv.data, MLAC_BF16, {90, 576}), "must fill pages of 16");

  EXPECT_RUN_REFUSED(a.out.shape[0] = 1, "out.shape[0] is 1; it must be at least 2");
  EXPECT_RUN_REFUSED(a.out.strides[1] = 256, "out.strides[1] is 256, which makes its elements");
  EXPECT_RUN_REFUSED(a.lse.strides[0] = 0, "lse.strides[0] is 0, which makes its elements overlap");
  EXPECT_RUN_REFUSED(a.lse.dtype = MLAC_BF16, "lse has type bf16; it must be f32");
  EXPECT_RUN_REFUSED(a.indices.strides[0] = 2, "indices.strides[0] is 2; it must be 1");
  EXPECT_RUN_REFUSED(a.last_page_len = {}, "last_page_len is missing");
  EXPECT_RUN_REFUSED(a.kv_indptr.shape[0] = 0, "kv_indptr.shape[0] is 0");
  EXPECT_RUN_REFUSED(shift(a.kv_indptr.data, 2), "it must be a multiple of 4");
}

TEST_F(Arguments, ScalarsAndTheWorkspaceAreChecked) {
  EXPECT_RUN_REFUSED(a.sm_scale = NAN, "sm_scale is nan");
  EXPECT_RUN_REFUSED(a.sm_scale = INFINITY, "sm_scale is inf");
  EXPECT_RUN_REFUSED(a.sm_scale = 0, "sm_scale is 0");
  EXPECT_RUN_REFUSED(a.soft_cap = 30, "without MLAC_SOFT_CAP");
  EXPECT_RUN_REFUSED(a.sinks = a.lse, "without MLAC_SINKS");
  EXPECT_RUN_REFUSED(--a.workspace_size, "workspace_size is 1023; this plan needs 1024 bytes");
  EXPECT_RUN_REFUSED(a.workspace = nullptr, "workspace is null");
  EXPECT_RUN_REFUSED(shift(a.workspace, 4), "workspace is 0x");
}

TEST_F(Arguments, QuantizedTensorsNeedTheirScalesAndTheirOwnEncoding) {
  EXPECT_RUN_ACCEPTED(a.kv_scale = a.q_scale = {});
  recipe.spec.kvFormat = KvFormat::FP8;
  recipe.spec.inputType = ElementType::FP8;
  EXPECT_RUN_ACCEPTED(a.kv.dtype = a.q.dtype = MLAC_U8; a.kv_scale.rank = 0);
  EXPECT_RUN_REFUSED(a.kv_scale = {}, "kv_scale is missing");
  EXPECT_RUN_REFUSED(a.q_scale = {}, "q_scale is missing");
  EXPECT_RUN_REFUSED(a.kv_scale_value = 2, "kv_scale and kv_scale_value are both given");
  EXPECT_RUN_REFUSED(a.q_scale = {}; a.q_scale_value = -1, "q_scale is -1");
  EXPECT_RUN_REFUSED(a.kv_scale.shape[0] = 2, "kv_scale has shape [2]; it must be a scalar");
  EXPECT_RUN_REFUSED(*static_cast<float *>(a.kv_scale.data) = NAN, "kv_scale is nan");
  EXPECT_RUN_REFUSED(a.kv.dtype = MLAC_FP8_FNUZ, "kv has type fp8_fnuz; it must be fp8 or u8");
  recipe.spec.kvFormat = KvFormat::MXFP4;
  EXPECT_RUN_REFUSED(--a.kv_scale.shape[0], "kv_scale.shape[0] is 95; it must be at least 96");
  EXPECT_RUN_REFUSED(--a.kv_scale.shape[1], "kv_scale.shape[1] is 17; it must be at least 18");
}

TEST_F(Arguments, TheFormsThatEnginesPassAreAccepted) {
  EXPECT_RUN_ACCEPTED(a.kv = mlac::dense(a.kv.data, MLAC_BF16, {6, 16, 1, 576});
                      a.kv.strides[2] = 7);
  EXPECT_RUN_ACCEPTED(a.kv = mlac::dense(a.kv.data, MLAC_BF16, {96, 576}));
  EXPECT_RUN_ACCEPTED(a.out.data = unused(); a.out.shape[0] = 256; a.lse = {});
  EXPECT_RUN_ACCEPTED(a.lse.strides[0] = 1; a.lse.strides[1] = 2);
  EXPECT_RUN_ACCEPTED(a.q.strides[1] = 0);
}

TEST_F(Arguments, TheOtherFormsOfQAreChecked) {
  recipe.spec.maxQueries = 2;
  auto withBatch = [](Args &a, int64_t batch) {
    a.q = mlac::dense(a.q.data, MLAC_BF16, {batch, 4 / batch, 16, 576});
  };
  EXPECT_RUN_ACCEPTED(withBatch(a, 2));
  EXPECT_RUN_REFUSED(withBatch(a, 1), "q.shape[0] is 1; without qo_indptr it must be 2");
  EXPECT_RUN_REFUSED(withBatch(a, 2); a.q.strides[0] *= 2, "one stride steps through the batch");
  EXPECT_RUN_REFUSED(a.out = mlac::dense(a.out.data, MLAC_BF16, {3, 1, 16, 512}), "at least 4");
  EXPECT_RUN_REFUSED(a.q.shape[0] = 3, "q has 3 tokens for 2 sequences");
  EXPECT_RUN_REFUSED(a.max_queries = 3, "max_queries is 3; it must be from 0 to 2");
  EXPECT_RUN_REFUSED(a.q_rotary = a.q, "q.shape[2] is 576; it must be 512");
  EXPECT_RUN_REFUSED(a.q.shape[2] = 512;
                     a.q_rotary = a.q, "q_rotary.shape[2] is 512; it must be 64");
}

TEST_F(Arguments, AKernelOfVersion1RefusesWhatItCannotTake) {
  recipe.spec.kvFormat = KvFormat::FP8;
  recipe.spec.maxQueries = 2;
  params = {{"q", ParamType::Pointer}, {"kv.scale", ParamType::Pointer}};
  EXPECT_RUN_ACCEPTED();
  EXPECT_RUN_REFUSED(a.q.shape[0] = 2, "this kernel is of version 1");
  EXPECT_RUN_REFUSED(a.kv_scale = {}; a.kv_scale_value = 2, "kv_scale is a value, but");
  EXPECT_RUN_REFUSED(a.q_rotary = a.q; a.q.shape[2] = 512;
                     a.q_rotary.shape[2] = 64, "compiled for a Q in one piece");
}

TEST_F(Arguments, NoArgumentThatThePlanLacksIsIgnored) {
  EXPECT_RUN_REFUSED(a.window = 5, "window is given, but the plan was made without MLAC_WINDOW");
  EXPECT_RUN_REFUSED(a.tree_mask = a.lse, "without MLAC_TREE_MASK");
  EXPECT_RUN_REFUSED(a.cp_world_size = 2, "without MLAC_CONTEXT_PARALLEL");
  EXPECT_RUN_REFUSED(a.cp_rank = 1, "without MLAC_CONTEXT_PARALLEL");
  EXPECT_RUN_REFUSED(a.global_lengths = a.last_page_len, "without MLAC_CONTEXT_PARALLEL");
  EXPECT_RUN_REFUSED(a.extra_kv = a.kv, "without extra_page_size");
  EXPECT_RUN_REFUSED(a.extra_indices = a.indices, "without extra_page_size");
  EXPECT_RUN_REFUSED(a.indices.dtype = MLAC_I64, "without MLAC_WIDE_INDICES");
}

TEST_F(Arguments, TheArgumentsOfMasksAreChecked) {
  recipe.spec.window = recipe.spec.treeMask = recipe.spec.contextParallel = true;
  recipe.spec.maxQueries = 2;
  EXPECT_RUN_ACCEPTED(a.cp_interleave = 0);
  EXPECT_RUN_REFUSED(a.window = 0, "window is 0; it must be from 1");
  EXPECT_RUN_REFUSED(a.tree_mask = {}, "tree_mask is missing");
  EXPECT_RUN_REFUSED(a.tree_mask.shape[0] = 3, "tree_mask.shape[0] is 3; it must be at least 4");
  EXPECT_RUN_REFUSED(a.tree_mask.shape[1] = 1, "tree_mask.shape[1] is 1; it must be at least 2");
  EXPECT_RUN_REFUSED(a.tree_mask.strides[0] = 1 << 23, "rows are 8388608 bytes apart");
  EXPECT_RUN_REFUSED(a.tree_mask.data = a.out.data, "out overlaps tree_mask");
  EXPECT_RUN_REFUSED(a.cp_world_size = 0, "cp_world_size is 0");
  EXPECT_RUN_REFUSED(a.cp_rank = 2, "cp_rank is 2; it must be from 0 to 1");
  EXPECT_RUN_REFUSED(a.cp_interleave = -1, "cp_interleave is -1");
  EXPECT_RUN_REFUSED(a.global_lengths.shape[0] = 1, "global_lengths.shape[0] is 1");
}

TEST_F(Arguments, ACacheIsHeldToItsFormat) {
  recipe.spec.rotary = 0;
  recipe.spec.kvFormat = parseName<KvFormat>("v4", "");
  EXPECT_RUN_ACCEPTED(a.kv.dtype = MLAC_U8);
  EXPECT_RUN_ACCEPTED(a.kv.data = unused(); a.kv = mlac::dense(a.kv.data, MLAC_U8, {96, 1, 584}));
  EXPECT_RUN_REFUSED(a.kv.shape[2] = 576, "kv.shape[2] is 576; it must be 584");
  EXPECT_RUN_REFUSED(a.kv.strides[1] = 592, "a page in v4 has no gaps");
  EXPECT_RUN_REFUSED(a.kv.strides[0] += 8, "each must start at a multiple of 16");
  EXPECT_RUN_REFUSED(a.kv = mlac::dense(a.kv.data, MLAC_U8, {6, 16 * 576}), "it must be 584");

  recipe.spec.kvFormat = parseName<KvFormat>("v4_aiter", "");
  EXPECT_RUN_ACCEPTED();
  EXPECT_RUN_REFUSED(a.kv_scale = {}, "kv_scale is missing");
  EXPECT_RUN_REFUSED(a.kv_scale.dtype = MLAC_F16, "kv_scale has type f16; it must be bf16 or u8");
  EXPECT_RUN_REFUSED(a.kv_scale.strides[0] = 68, "it must be a multiple of 16 bytes");

  recipe.spec.kvFormat = KvFormat::FP8Block;
  EXPECT_RUN_REFUSED(a.kv.shape[2] = 512, "kv.shape[2] is 512; it must be 528");
  recipe.spec.pageSize = 4096;
  EXPECT_RUN_REFUSED(a.kv.strides[1] = 1 << 19, "524288 bytes apart; the limit is 524287");
}

TEST_F(Arguments, WhatIsWrittenNeedsMemoryOfItsOwn) {
  EXPECT_RUN_REFUSED(a.out.data = a.q.data, "out overlaps q");
  EXPECT_RUN_REFUSED(a.lse.data = a.out.data; shift(a.lse.data, 1024), "lse overlaps out");
  EXPECT_RUN_REFUSED(a.q.data = a.kv.data = unused(); a.lse.data = a.q.data, "lse overlaps q");
  EXPECT_RUN_REFUSED(a.kv_indptr.data = a.lse.data, "lse overlaps kv_indptr");
  // Each row of one buffer holds a row of q, and then one of out.
  auto interleave = [&](Args &a, int start) {
    a.q.data = a.out.data = unused();
    shift(a.out.data, 2 * start);
    a.q.strides[1] = a.out.strides[1] = 576 + 512;
    a.q.strides[0] = a.out.strides[0] = 16 * (576 + 512);
  };
  EXPECT_RUN_ACCEPTED(interleave(a, 576));
  EXPECT_RUN_REFUSED(interleave(a, 568), "out overlaps q");
  EXPECT_RUN_REFUSED(interleave(a, 584), "out overlaps q");
}

TEST_F(Arguments, ACheckedPlanRefusesASequenceAboveTheLimit) {
  int32_t starts[] = {0, 1, 1 + maxSequenceTokens};
  recipe.spec.indexing = Indexing::Packed;
  recipe.spec.pageSize = 1;
  auto lengthen = [&](Args &args) {
    args.kv.data = unused();
    args.kv.shape[0] = starts[2];
    args.kv_indptr.data = starts;
  };
  EXPECT_RUN_ACCEPTED(lengthen(a));
  ++starts[2];
  EXPECT_RUN_REFUSED(lengthen(a), "kv_indptr[2] gives sequence 1 room for more than 33554432");

  recipe.spec.indexing = Indexing::PageList;
  recipe.spec.pageSize = 256;
  constexpr int pages = maxSequenceTokens / 256;
  std::vector<int32_t> indices(2 * (pages + 1));
  auto listPages = [&](Args &args) {
    args.indices = mlac::dense(indices.data(), MLAC_I32, {starts[2]});
    args.kv_indptr.data = starts;
  };
  starts[2] = 1 + pages;
  EXPECT_RUN_ACCEPTED(listPages(a));
  ++starts[2];
  EXPECT_RUN_REFUSED(listPages(a), "kv_indptr[2] gives sequence 1 room for more than 33554432");

  recipe.spec.indexing = Indexing::BlockTable;
  int32_t lengths[] = {1, maxSequenceTokens};
  auto fillTable = [&](Args &args) {
    args.indices = mlac::dense(indices.data(), MLAC_I32, {2, pages + 1});
    args.lengths.data = lengths;
  };
  EXPECT_RUN_ACCEPTED(fillTable(a));
  ++lengths[1];
  EXPECT_RUN_REFUSED(fillTable(a), "sequence 1 has 33554433 tokens; the most is 33554432");
}

TEST_F(Arguments, ALaterReleasesStructureServesIfItsNewFieldsAreZero) {
  struct {
    Desc desc;
    int64_t later;
  } newer{describeDecode(recipe.spec), 0};
  newer.desc.struct_size = sizeof newer;
  EXPECT_NO_THROW(context.plan(newer.desc));
  newer.later = 1;
  EXPECT_REFUSED(context.plan(newer.desc), "a later release", MLAC_NEWER_VERSION);
}

TEST_F(Arguments, AnEarlierReleasesStructureHasZeroInTheFieldsThatItLacks) {
  Grown older{firstSize<Grown>, 1, 2}, same{sizeof same, 1, 2}, tooSmall{firstSize<Grown> - 1};
  EXPECT_EQ((*Sized(&older, "args")).first, 1);
  EXPECT_EQ((*Sized(&older, "args")).added, 0);
  EXPECT_EQ(&*Sized(&same, "args"), &same);
  EXPECT_REFUSED(Sized(&tooSmall, "args"), "args->struct_size is 15");

  writeSized(&older, "info", {.first = 3, .added = 4});
  EXPECT_EQ(older.struct_size, firstSize<Grown>);
  EXPECT_EQ(older.first, 3);
  EXPECT_EQ(older.added, 2);
}

TEST_F(Arguments, TheFirstReleasesStructuresServe) {
  EXPECT_RUN_ACCEPTED(a.struct_size = firstSize<Args>; a.window = 5);
  Desc desc = describeDecode(recipe.spec);
  desc.struct_size = firstSize<Desc>;
  desc.extra_page_size = -1;
  EXPECT_NO_THROW(context.plan(desc));
}

TEST_F(Arguments, NullHandlesAndWrongPlansAreRefused) {
  Desc desc = describeDecode(recipe.spec);
  mlac_plan *none = nullptr;
  EXPECT_REFUSED(mlac::check(mlac_plan_decode(nullptr, &desc, &none)), "context is null");
  EXPECT_REFUSED(mlac::check(mlac_plan_decode(context.get(), nullptr, &none)), "desc is null");
  EXPECT_REFUSED(mlac::check(mlac_plan_decode(context.get(), &desc, nullptr)), "plan is null");
  EXPECT_REFUSED(mlac::check(mlac_decode(nullptr, nullptr)), "plan is null");
  EXPECT_REFUSED(mlac::check(mlac_load_bundle_file(context.get(), nullptr)), "path is null");
  EXPECT_REFUSED(context.plan(desc).run(mlac::make<mlac_merge_args>()),
                 "plan is for decode; it must come from mlac_plan_merge");
  EXPECT_REFUSED(mlac::Context("gfx1100"), "target is 'gfx1100'; it must be gfx950");
  EXPECT_REFUSED(mlac::Context("sm_90a", MLAC_BACKEND_SIMULATOR), "it must be gfx950 or gfx942");
  EXPECT_REFUSED(mlac::Context("gfx950", MLAC_BACKEND_HIP, -1), "device is -1");
  mlac_plan_destroy(nullptr);
  mlac_context_destroy(nullptr);
}

TEST_F(Arguments, MergeChecksItsTensors) {
  mlac::Plan plan = context.plan(mlac_merge_desc{sizeof(mlac_merge_desc), 16, 512});
  auto args = mlac::make<mlac_merge_args>();
  args.parts = mlac::dense(unused(), MLAC_BF16, {2, 3, 16, 512});
  args.part_lse = mlac::dense(unused(), MLAC_F32, {2, 3, 16});
  args.out = mlac::dense(unused(), MLAC_BF16, {3, 16, 512});
  EXPECT_REFUSED(plan.run(args), "nothing runs", MLAC_NO_DEVICE);
  args.out.data = args.parts.data;
  EXPECT_REFUSED(plan.run(args), "out overlaps parts");
  args.part_lse.shape[0] = 1;
  EXPECT_REFUSED(plan.run(args), "part_lse.shape[0] is 1; it must be 2");
}

TEST_F(Arguments, AppendChecksItsSlots) {
  mlac::Plan plan = context.plan(mlac_append_desc{
      sizeof(mlac_append_desc), {MLAC_KV_BF16, 512, 64, 16}, MLAC_BF16, MLAC_CHECKED});
  int32_t slots[] = {3, -1, 31};
  auto args = mlac::make<mlac_append_args>();
  args.latent = mlac::dense(unused(), MLAC_BF16, {3, 512});
  args.slots = mlac::dense(slots, MLAC_I32, {3});
  args.kv = mlac::dense(unused(), MLAC_BF16, {2, 16, 576});
  EXPECT_REFUSED(plan.run(args), "rotary is missing");
  args.rotary = mlac::dense(unused(), MLAC_BF16, {3, 64});
  EXPECT_REFUSED(plan.run(args), "nothing runs", MLAC_NO_DEVICE);
  slots[2] = 32;
  EXPECT_REFUSED(plan.run(args), "slots[2] is 32; it must be from 0 to 31");
  slots[2] = 3;
  EXPECT_REFUSED(plan.run(args), "slots[2] is 3, and so is slots[0]");
  args.rotary.data = args.kv.data;
  EXPECT_REFUSED(plan.run(args), "kv overlaps rotary");
}

TEST_F(Arguments, QuantizeChecksItsTensors) {
  mlac::Plan plan =
      context.plan(mlac_quantize_desc{sizeof(mlac_quantize_desc), MLAC_F32, MLAC_FP8});
  auto args = mlac::make<mlac_quantize_args>();
  args.input = mlac::dense(unused(), MLAC_F32, {3, 5});
  args.output = mlac::dense(unused(), MLAC_FP8, {15});
  args.scale = mlac::dense(unused(), MLAC_F32, {1});
  EXPECT_REFUSED(plan.run(args), "workspace_size is 0");
  args.workspace = memory;
  args.workspace_size = sizeof memory;
  EXPECT_REFUSED(plan.run(args), "nothing runs", MLAC_NO_DEVICE);
  args.workspace = args.input.data;
  EXPECT_REFUSED(plan.run(args), "workspace overlaps input");
  args.output.shape[0] = 14;
  EXPECT_REFUSED(plan.run(args), "output has 14 elements; it must have input's 15");
  args.input.strides[0] = 8;
  EXPECT_REFUSED(plan.run(args), "input.strides[0] is 8; it must be 5");
}

} // namespace
} // namespace mla::test
