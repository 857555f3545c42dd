// Specs, bundles, tuning tables and the C ABI. The stored samples are what version 1 wrote: later
// releases must still read them, so they never change.

#include "Support.h"
#include "mla/Bundle/Tuning.h"

#include <cstring>

namespace mla::test {
namespace {

using namespace std::literals;

constexpr std::string_view bundleOfVersion1 =
    "MLACBNDL\x01\x00\x00\x00\x5F\x06\x19\xF3\x39\x03\x00\x00\x00\x00\x00\x00"
    R"({"kernels":[{"launch":{"counter_bytes_per_workgroup":4,"dependent_launch":true,"dynamic_)"
    R"(shared_bytes":65536,"items_per_workgroup":0,"params":[{"name":"q","type":"pointer"},{"na)"
    R"(me":"sm_scale","type":"f32"}],"row_blocks":1,"scratch_bytes_per_workgroup":4096,"symbol")"
    R"(:"decode","threads":256,"workgroups":0,"workgroups_per_unit":1},"object_bytes":6,"ptx_by)"
    R"(tes":3,"resources":{"scalar_registers":0,"shared_bytes":65536,"spilled_bytes":0,"vector_)"
    R"(registers":96},"schedule":"ring=4","spec":{"batch_hint":0,"batch_invariant":false,"causa)"
    R"(l":true,"heads":16,"indexing":"page_list","input_type":"bf16","kv_format":"fp8","latent")"
    R"(:512,"length_hint":0,"max_queries":1,"op":"decode","output_type":"bf16","page_size":64,")"
    R"(precision":"accurate","rotary":64,"schedule":"","sinks":false,"soft_cap":false,"static_s)"
    R"(cale":false,"target":"sm_90a"}}]})"
    "objectptx"sv;

constexpr std::string_view tableOfVersion1 = R"({"format":"mlac-tuning","version":1,"entries":[
{"basis":"a sample","microseconds":12.5,"spec":{"target":"sm_90a","kv_format":"fp8",
 "batch_hint":32,"length_hint":1024,"schedule":"ring=4"}}
]}
)";

TEST(StoredFormats, ABundleOfVersion1Opens) {
  std::vector<Kernel> kernels = readBundle(bundleOfVersion1);
  ASSERT_EQ(kernels.size(), 1u);
  const Kernel &kernel = kernels[0];
  EXPECT_EQ(kernel.spec, (KernelSpec{.target = "sm_90a",
                                     .kvFormat = KvFormat::FP8,
                                     .indexing = Indexing::PageList,
                                     .pageSize = 64}));
  EXPECT_EQ(kernel.launch.params.at(1).name, "sm_scale");
  EXPECT_EQ(kernel.launch.params.at(1).type, ParamType::F32);
  EXPECT_EQ(kernel.launch.scratchBytesPerWorkgroup, 4096);
  EXPECT_TRUE(kernel.launch.dependentLaunch);
  EXPECT_EQ(kernel.resources.vectorRegisters, 96);
  EXPECT_EQ(kernel.object + "," + kernel.ptx, "object,ptx");
}

TEST(StoredFormats, ATuningTableOfVersion1Opens) {
  TuningTable table = TuningTable::parse(tableOfVersion1);
  ASSERT_EQ(table.entries().size(), 1u);
  EXPECT_EQ(table.entries()[0].spec.schedule, "ring=4");
  EXPECT_EQ(table.entries()[0].microseconds, 12.5);
}

TEST(StoredFormats, SchedulesOfVersion1BecomeTheNearestOfToday) {
  for (auto [old, now] :
       {std::pair("waves=8,overlap=2,prefetch=128,widen_once=1,group_products=0,lead_registers=0",
                  "waves=8,overlap=1,group_products=0"),
        {"waves=12,overlap=2,rows=64,slots=4,group_products=1,lead_registers=184,merge_parts=4",
         "overlap=1,group_products=1,merge_parts=4"}}) {
    std::string spec = concat(R"({"schedule":")", old, "\"}");
    auto table = [&](int version) {
      return TuningTable::parse(concat(R"({"format":"mlac-tuning","version":)", version,
                                       R"(,"entries":[{"spec":)", spec, "}]}"));
    };
    EXPECT_EQ(table(1).entries().at(0).spec.schedule, now);
    EXPECT_EQ(TuningTable::parse(table(1).print()).entries().at(0).spec.schedule, now);
    EXPECT_EQ(specFromList(spec).schedule, now);
    EXPECT_EQ(table(2).entries().at(0).spec.schedule, old);
    EXPECT_EQ(specFromJson(spec).schedule, old);

    std::string bundle = writeBundle({dummyKernel({.schedule = old})});
    EXPECT_EQ(readBundle(bundle).at(0).spec.schedule, old);
    bundle[8] = 1;
    EXPECT_EQ(readBundle(bundle).at(0).spec.schedule, now);
  }
  KernelSpec today{.schedule = "group_products=1,tokens=128"};
  EXPECT_EQ(specFromList(toJson(today)), today);
  EXPECT_EQ(specFromList(R"({"schedule":"group_products=1,tokens=128"})"), today);
}

TEST(StoredFormats, TheFieldsOfAbiVersion1StayInPlace) {
  EXPECT_EQ(mlac_abi_version(), 1);
  EXPECT_EQ(sizeof(mlac_tensor), 80u);
  EXPECT_EQ(offsetof(mlac_context_desc, target), 16u);
  EXPECT_EQ(offsetof(mlac_device_info, name), 32u);
  EXPECT_EQ(offsetof(mlac_decode_desc, flags), 48u);
  EXPECT_EQ(offsetof(mlac_decode_desc, workgroups), 72u);
  EXPECT_EQ(offsetof(mlac_decode_args, sm_scale), 968u);
  EXPECT_EQ(offsetof(mlac_decode_args, stream), 992u);
  EXPECT_EQ(offsetof(mlac_merge_desc, flags), 24u);
  EXPECT_EQ(offsetof(mlac_merge_args, stream), 328u);
  EXPECT_EQ(offsetof(mlac_append_desc, flags), 28u);
  EXPECT_EQ(offsetof(mlac_append_args, stream), 408u);
  EXPECT_EQ(offsetof(mlac_quantize_desc, flags), 16u);
  EXPECT_EQ(offsetof(mlac_quantize_args, stream), 264u);
}

TEST(StoredFormats, NewerVersionsAreRefusedByName) {
  std::string bundle(bundleOfVersion1);
  bundle[8] = 3;
  EXPECT_REFUSED(readBundle(bundle), "format version 3", MLAC_NEWER_VERSION);
  EXPECT_REFUSED(TuningTable::parse(R"({"format":"mlac-tuning","version":7,"new":1})"),
                 "format version 7", MLAC_NEWER_VERSION);
}

TEST(Bundle, RoundTripsToTheSameBytes) {
  std::vector<Kernel> kernels = readBundle(bundleOfVersion1);
  kernels.push_back(dummyKernel({.op = KernelOp::Merge, .heads = 5}, "\0\xFF"s));
  std::string bytes = writeBundle(kernels);
  EXPECT_EQ(readBundle(bytes).at(1).object, "\0\xFF"s);
  EXPECT_EQ(writeBundle(readBundle(bytes)), bytes);
}

TEST(Bundle, EveryTruncationAndEveryAlteredByteIsRefused) {
  for (size_t i = 0; i < bundleOfVersion1.size(); ++i) {
    std::string altered(bundleOfVersion1);
    altered[i] ^= 0x10;
    EXPECT_THROW(readBundle(altered), Error) << i;
    EXPECT_THROW(readBundle(bundleOfVersion1.substr(0, i)), Error) << i;
  }
}

TEST(Bundle, AFileAboveTheLimitIsRefusedUnread) {
  TemporaryFolder folder;
  replaceFile(folder / "huge", "");
  std::filesystem::resize_file(folder / "huge", maxBundleBytes + 1);
  EXPECT_REFUSED(readBundleFile(folder / "huge"), "the limit is");
  EXPECT_REFUSED(readBundleFile(folder / "none"), "No such file", MLAC_IO_ERROR);
}

TEST(Spec, NamesAreReadInAnyCaseAndWithFeatures) {
  KernelSpec spec = specFromJson(R"({"target":"GFX942:sramecc+:xnack-","kv_format":"FP8-FNUZ"})");
  EXPECT_EQ(spec, (KernelSpec{.target = "gfx942", .kvFormat = KvFormat::FP8Fnuz}));
  EXPECT_EQ(normalizeTarget("SM_90"), "sm_90a");
}

TEST(Spec, BadFieldsAreNamed) {
  EXPECT_REFUSED(specFromJson(R"({"target":"gfx90a"})"), "it must be gfx950, gfx942 or sm_90a");
  EXPECT_REFUSED(specFromJson(R"({"heads":257})"), "heads is 257; it must be from 1 to 256");
  EXPECT_REFUSED(specFromJson(R"({"heads":"16"})"), "heads must be a whole number");
  EXPECT_REFUSED(specFromJson(R"({"haeds":16})"), "unknown field 'haeds'");
  EXPECT_REFUSED(specFromJson(R"({"page_size":64})"), "with packed tokens it must be 1");
  EXPECT_REFUSED(specFromJson(std::string(9, '[')), "nested more than 8");
  EXPECT_REFUSED(specFromJson(std::string(1 << 20, ' ')), "the limit is");
}

TEST(Tuning, TablesFromWindowsReadTheSame) {
  std::string text = "\xEF\xBB\xBF";
  for (char c : tableOfVersion1)
    text += c == '\n' ? "\r\n" : std::string(1, c);
  EXPECT_EQ(TuningTable::parse(text).print(), TuningTable::parse(tableOfVersion1).print());
}

TEST(Tuning, AnEntryServesItsOperationWithinADoubling) {
  TuningTable table = TuningTable::parse(tableOfVersion1);
  auto scheduleFor = [&](const std::function<void(KernelSpec &)> &change) {
    KernelSpec spec = table.entries()[0].spec;
    spec.schedule = "";
    change(spec);
    return table.apply(spec).schedule;
  };
  EXPECT_EQ(scheduleFor([](KernelSpec &) {}), "ring=4");
  EXPECT_EQ(scheduleFor([](KernelSpec &spec) { spec.batchHint = 64; }), "ring=4");
  EXPECT_EQ(scheduleFor([](KernelSpec &spec) { spec.batchHint = 128; }), "");
  EXPECT_EQ(scheduleFor([](KernelSpec &spec) { spec.lengthHint = 0; }), "");
  EXPECT_EQ(scheduleFor([](KernelSpec &spec) { spec.heads = 32; }), "");
  EXPECT_EQ(scheduleFor([](KernelSpec &spec) { spec.kvFormat = KvFormat::BF16; }), "");
  EXPECT_EQ(scheduleFor([](KernelSpec &spec) { spec.precision = Precision::Fast; }), "");
  EXPECT_EQ(scheduleFor([](KernelSpec &spec) { spec.latent = 256; }), "");
  EXPECT_EQ(scheduleFor([](KernelSpec &spec) { spec.schedule = "ring=2"; }), "ring=2");
}

TEST(Tuning, AnEntryServesWhatTheSameScheduleSuits) {
  TuningTable table;
  KernelSpec usual{.heads = 32, .batchHint = 32, .lengthHint = 1024}, spec = usual;
  auto add = [&](KernelSpec entry, const char *schedule) {
    entry.schedule = schedule;
    table.add({entry, 1, "a test"});
  };
  add(usual, "rows=32");
  spec.heads = 8, spec.maxQueries = 4;
  spec.indexing = Indexing::BlockTable, spec.pageSize = 64;
  spec.wideIndices = spec.sinks = spec.window = spec.treeMask = spec.contextParallel = true;
  spec.outputType = ElementType::F32;
  EXPECT_EQ(table.apply(spec).schedule, "rows=32");

  KernelSpec fewer = usual;
  fewer.heads = 20;
  add(fewer, "rows=20");
  EXPECT_EQ(table.apply(spec).schedule, "rows=32");
  spec.maxQueries = 3;
  EXPECT_EQ(table.apply(spec).schedule, "rows=20");

  KernelSpec exact = spec;
  exact.batchHint = 64;
  add(exact, "exact=1");
  add(fewer, "later=1");
  EXPECT_EQ(table.apply(spec).schedule, "exact=1");
}

TEST(Tuning, AnEntryWithoutHintsServesTheShapesThatHaveNone) {
  TuningTable table;
  table.add({{.heads = 8, .batchHint = 4, .lengthHint = 1024, .schedule = "near=1"}});
  table.add({{.schedule = "any=1"}});
  EXPECT_EQ(table.apply({.batchHint = 8, .lengthHint = 1024}).schedule, "near=1");
  EXPECT_EQ(table.apply({.batchHint = 512, .lengthHint = 64}).schedule, "any=1");
  EXPECT_EQ(table.apply({.heads = 8}).schedule, "any=1");
  EXPECT_EQ(table.apply({.heads = 32}).schedule, "");
}

TEST(Tuning, EveryCountOfABatchInvariantDecodeGetsOneEntry) {
  TuningTable table;
  for (int queries : {1, 4})
    table.add({{.maxQueries = queries, .batchInvariant = true, .schedule = concat("q=", queries)}});
  for (int queries : {1, 4, 100})
    EXPECT_EQ(table.apply({.maxQueries = queries, .batchInvariant = true}).schedule, "q=4");
}

TEST(Tuning, ALaterEntryReplacesAnEarlierOne) {
  TuningTable table = TuningTable::parse(tableOfVersion1);
  TuningEntry entry = table.entries()[0];
  entry.spec.schedule = "ring=3";
  table.add(entry);
  EXPECT_EQ(table.find(entry.spec)->spec.schedule, "ring=3");
  TuningTable saved = TuningTable::parse(table.print());
  ASSERT_EQ(saved.entries().size(), 1u);
  EXPECT_EQ(saved.entries()[0].spec, entry.spec);
}

TEST(Tuning, OtherFilesAreRefused) {
  EXPECT_REFUSED(TuningTable::parse("[1]"), "not a tuning table");
  EXPECT_REFUSED(TuningTable::parse("{"), "valid JSON");
  EXPECT_REFUSED(TuningTable::parse(R"({"format":"mlac-tuning"})"), "version must be");
}

TEST(Tuning, ASyntaxErrorHasAPosition) {
  EXPECT_REFUSED(TuningTable::parse("{\r\n  \"version\": 1,\r\n  ]\r\n}"), "at line 3, column 3");
  EXPECT_REFUSED(TuningTable::parse("{\n"), "at line 2, column 1");
  EXPECT_REFUSED(TuningTable::parse(""), "at column 1");
  EXPECT_REFUSED(TuningTable::parse("[1e999]"), "valid JSON");
  EXPECT_REFUSED(specFromJson(R"({"heads":,})"), "at column 10");
}

TEST(Files, AFailedWriteLeavesTheOldContents) {
  TemporaryFolder folder;
  replaceFile(folder / "real", "old");
  std::filesystem::create_symlink(folder / "real", folder / "link");
  replaceFile(folder / "link", "new");
  EXPECT_EQ(readFile(folder / "real", 10), "new");
  EXPECT_REFUSED(replaceFile(folder / "real/below", ""), "cannot write", MLAC_IO_ERROR);
  EXPECT_EQ(readFile(folder / "real", 10), "new");
  EXPECT_EQ(crc32("123456789"), 0xCBF43926);
}

} // namespace
} // namespace mla::test
