// What the C API tells of its tables, and what a run costs the host.

#include "Support.h"
#include "mla/Runtime/DeviceProblem.h"
#include "mla/Runtime/Plan.h"

#include <cstring>
#include <regex>

namespace {
thread_local int64_t allocations = 0;
} // namespace

void *operator new(size_t size) {
  ++allocations;
  if (void *memory = std::malloc(size))
    return memory;
  throw std::bad_alloc();
}
void operator delete(void *memory) noexcept { std::free(memory); }
void operator delete(void *memory, size_t) noexcept { std::free(memory); }

namespace mla::test {
namespace {

// The numbers are part of the ABI, and the sizes are the engines'.
TEST(FormatTable, EachFormatKeepsItsNumberAndItsBytes) {
  std::vector<std::tuple<std::string, int, int>> wanted{{"bf16", 1152, 0},
                                                        {"f16", 1152, 0},
                                                        {"fp8", 576, 0},
                                                        {"fp8_fnuz", 576, 0},
                                                        {"mxfp4", 288, 18},
                                                        {"fp8_block", 656, 0},
                                                        {"fp8_block_fnuz", 656, 0},
                                                        {"fp8_e5m2", 576, 0},
                                                        {"v4", 576, 8},
                                                        {"v4_aiter", 512, 128},
                                                        {"v41_interleaved", 528, 0},
                                                        {"v41_paged", 512, 16},
                                                        {"v41_fp4_interleaved", 288, 0},
                                                        {"v41_fp4_paged", 256, 32},
                                                        {"v4_fnuz", 576, 8},
                                                        {"v41_fnuz", 528, 0}};
  ASSERT_GE(mlac_format_count(), std::ssize(wanted));
  for (int32_t number = 0; number < std::ssize(wanted); ++number) {
    mlac_format_info info = mlac::describe({number, 512, 64, 1});
    EXPECT_EQ(std::tuple(std::string(info.name), info.row_bytes, info.aside_bytes), wanted[number]);
    EXPECT_EQ(mlac::findFormat(info.name), number);
  }
  EXPECT_REFUSED(mlac::describe({mlac_format_count(), 512, 64, 1}), "cache.format is");
  EXPECT_REFUSED(mlac::describe({MLAC_KV_FP8, 500, 64, 1}), "latent is 500");
}

TEST(FormatTable, ItSaysHowToAllocateACache) {
  mlac_format_info v4 = mlac::describe({mlac::findFormat("V4")});
  EXPECT_EQ(std::tuple(v4.latent, v4.rotary, v4.aside, v4.page_alignment),
            std::tuple(512, 0, MLAC_ASIDE_AFTER_PAGE_ROWS, 576));
  mlac_format_info aiter = mlac::describe({mlac::findFormat("v4-aiter")});
  EXPECT_EQ(std::tuple(aiter.dtype, aiter.aside, aiter.aside_dtype),
            std::tuple(MLAC_FP8, MLAC_ASIDE_IN_TENSOR, MLAC_BF16));
  mlac_format_info block = mlac::describe({MLAC_KV_FP8_BLOCK, 512, 0});
  EXPECT_EQ(std::tuple(block.rotary, block.row_bytes, block.padded_row_bytes),
            std::tuple(-1, 528, 656));
  EXPECT_TRUE(mlac::describe({MLAC_KV_FP8, 512, 64}).has_tensor_scale);
}

TEST(FormatTable, NamesAndTensorsAreUnderstoodOrRefusedWithTheirMeanings) {
  auto find = [](const char *name, const char *target, int rotary, int64_t width = 0,
                 int32_t dtype = MLAC_U8) -> std::string {
    mlac_format_query query{sizeof query, name, target, 512, rotary};
    if (width)
      query.kv = mlac::dense(nullptr, dtype, {4, 64, width});
    int32_t format = -1;
    return mlac_find_format(&query, &format) == MLAC_OK ? mlac::describe({format, 512, rotary}).name
                                                        : mlac_last_error();
  };
  EXPECT_EQ(find("fp8_ds_mla", "sm_90a", 64), "fp8_block");
  EXPECT_EQ(find("fp8_ds_mla", "gfx942", 64), "fp8_block_fnuz");
  EXPECT_EQ(find("fp8_ds_mla", "gfx950", 0, 584), "v4");
  EXPECT_EQ(find("fp8_ds_mla", "gfx950", 0, 656), "fp8_block");
  EXPECT_EQ(find("fp8_e4m3", "gfx942", 64), "fp8_fnuz");
  EXPECT_EQ(find("fp8_e4m3", "gfx942", 64, 576, MLAC_FP8), "fp8");
  EXPECT_EQ(find(nullptr, nullptr, 64, 288), "mxfp4");
  EXPECT_EQ(find(nullptr, nullptr, 0, 512, MLAC_FP8), "fp8");
  EXPECT_EQ(find(nullptr, "gfx942", 0, 584, MLAC_FP8_FNUZ), "v4_fnuz");
  for (const auto &[message, words] :
       {std::pair(find("fp8_ds_mla", nullptr, 64), "may mean fp8_block or fp8_block_fnuz"),
        {find("fp8_ds_mla", "sm_90a", 0), "may mean fp8_block, v4 or v41_interleaved"},
        {find("fp8_ds_mla", "gfx942", 0, 584), "may mean v4 or v4_fnuz"},
        {find("v41", "sm_90a", 0, 528), "may mean v41_interleaved or v41_paged"},
        {find(nullptr, "sm_90a", 0, 288), "may be v41_fp4_interleaved or v41_fp4_paged"},
        {find(nullptr, "sm_90a", 64, 352), "no format is a cache of u8 with rows of 352 bytes"},
        {find("int4", "sm_90a", 64), "kv_format is 'int4'; it must be bf16, f16"},
        {find(nullptr, nullptr, 64), "neither a name nor kv"}})
    EXPECT_PRED_FORMAT2(testing::IsSubstring, words, message);
}

TEST(FieldTable, ItHasEveryFieldThatTheHeaderDeclares) {
  std::string text = readFile(MLAC_SOURCE_DIR "/include/mlac/mlac.h", 1 << 20);
  for (size_t start; (start = text.find("/*")) != text.npos;)
    text.erase(start, text.find("*/", start) + 2 - start);
  std::regex structure(R"(struct (\w+) \{\s*(size_t struct_size;[^}]*)\})"), member(R"((\w+);)");
  int count = 0;
  for (std::sregex_iterator each(text.begin(), text.end(), structure), end; each != end;
       ++each, ++count) {
    std::string name = each->str(1), body = each->str(2);
    std::vector<std::string> declared, listed;
    for (std::sregex_iterator field(body.begin(), body.end(), member); field != end; ++field)
      declared.push_back(field->str(1));
    ASSERT_TRUE(mlac_fields(name.c_str())) << name;
    for (const mlac_field *field = mlac_fields(name.c_str()); field->name; ++field)
      listed.emplace_back(field->name, std::strcspn(field->name, "."));
    listed.erase(std::unique(listed.begin(), listed.end()), listed.end());
    EXPECT_EQ(listed, declared);
  }
  EXPECT_GE(count, 12);
  EXPECT_EQ(mlac_fields("mlac_tensor"), nullptr);

  const mlac_field *fields = mlac_fields("mlac_append_desc");
  EXPECT_EQ(std::tuple(std::string(fields[2].name), fields[2].type, fields[2].offset),
            std::tuple("cache.latent", MLAC_FIELD_I32, 12));
  EXPECT_EQ(fields[6].type, MLAC_FIELD_U32);
  EXPECT_EQ(fields[7].offset, static_cast<int32_t>(sizeof(mlac_append_desc)));
}

TEST(HostCost, BindingARunAllocatesNothing) {
  mlac::Context context(*new mlac_context(makeStandIn("gfx950")));
  auto named = [](const char *name) { return parseName<KvFormat>(name, ""); };
  for (const KernelSpec &spec : {KernelSpec{.maxQueries = 2,
                                            .kvFormat = KvFormat::FP8,
                                            .window = true,
                                            .treeMask = true,
                                            .contextParallel = true,
                                            .wideIndices = true},
                                 KernelSpec{.rotary = 0,
                                            .kvFormat = named("v4"),
                                            .indexing = Indexing::Sparse,
                                            .pageSize = 4,
                                            .sinks = true,
                                            .extraKvFormat = named("v4_aiter"),
                                            .extraPageSize = 2}}) {
    context.get()->addKernels({dummyKernel(spec)});
    int64_t before = allocations;
    mlac::Plan plan = context.plan(describeDecode(spec));
    ASSERT_GT(allocations, before);
    const auto &decode = static_cast<const DecodePlan &>(*plan.get());
    DeviceProblem tensors(context.get()->device(),
                          generateProblem({.spec = spec, .lengths = {9, 3}}),
                          Forms{true, true, true, true, true});
    tensors.prepare(plan);
    before = allocations;
    KernelArguments arguments = decode.bind(tensors.args);
    Launcher::Call call(decode.launcher, decode.launcher.functions()[0], arguments);
    EXPECT_EQ(allocations, before);
  }
}

} // namespace
} // namespace mla::test
