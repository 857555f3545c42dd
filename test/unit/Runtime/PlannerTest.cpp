// Which kernel a plan takes, and on what grid it runs.

#include "Support.h"
#include "mla/Runtime/DeviceProblem.h"
#include "mla/Runtime/Plan.h"

#include <fstream>

namespace mla::test {
namespace {

class Lookup : public testing::Test {
protected:
  void bundle(const char *name, const KernelSpec &spec) {
    context.addKernels({dummyKernel(spec, name)});
  }
  /// The name of the bundled kernel that serves, or "".
  std::string pick(const KernelSpec &spec, bool moreQueries = false) {
    return context.load(canonical(spec), moreQueries).kernel->object;
  }

  Context context{makeStandIn("gfx950")};
};

TEST_F(Lookup, TheNearestShapeOfTheSameOperationServes) {
  bundle("small", {.batchHint = 4, .lengthHint = 1024});
  bundle("large", {.batchHint = 256, .lengthHint = 8192});
  bundle("other chip", {.target = "gfx942", .batchHint = 8, .lengthHint = 1024});
  EXPECT_EQ(pick({.batchHint = 8, .lengthHint = 1024}), "small");
  EXPECT_EQ(pick({.batchHint = 64, .lengthHint = 4096}), "large");
  EXPECT_EQ(pick({}), "large");
  bundle("general", {});
  EXPECT_EQ(pick({}), "general");
  EXPECT_EQ(pick({.heads = 8}), "");
  EXPECT_EQ(pick({.kvFormat = KvFormat::F16}), "");
  EXPECT_EQ(pick({.precision = Precision::Fast}), "");
}

TEST_F(Lookup, AKernelOfVersion1ForMoreQueriesServesOnlyRaggedPlans) {
  bundle("eight", {.maxQueries = 8});
  bundle("four", {.maxQueries = 4});
  EXPECT_EQ(pick({.maxQueries = 3}), "");
  EXPECT_EQ(pick({.maxQueries = 3}, true), "four");
  EXPECT_EQ(pick({.maxQueries = 5}, true), "eight");
  EXPECT_EQ(pick({.maxQueries = 9}, true), "");
  EXPECT_EQ(pick({.maxQueries = 3, .causal = false}, true), "");
}

TEST_F(Lookup, AKernelServesTheCountsThatRoundUpToIt) {
  for (int queries : {1, 4, 128}) {
    Kernel kernel = dummyKernel({.maxQueries = queries}, std::to_string(queries));
    kernel.launch.rows = 16;
    context.addKernels({kernel});
  }
  EXPECT_EQ(pick({}), "1");
  EXPECT_EQ(pick({.maxQueries = 2}), "");
  EXPECT_EQ(pick({.maxQueries = 2}, true), "4");
  EXPECT_EQ(pick({.maxQueries = 3}), "4");
  EXPECT_EQ(pick({.maxQueries = 5}), "128");
}

TEST_F(Lookup, AFewKernelsCoverEveryCount) {
  auto kernelsFor = [&](KernelSpec spec) {
    std::set<int> counts;
    for (spec.maxQueries = 1; spec.maxQueries <= maxQueryTokens; ++spec.maxQueries)
      counts.insert(context.load(canonical(spec)).kernel->spec.maxQueries);
    return counts;
  };
  EXPECT_EQ(kernelsFor({.heads = 8}), (std::set{1, 2, 4, 8, 128}));
  EXPECT_EQ(kernelsFor({.heads = 128}), (std::set{1, 128}));
  bundle("one", {.batchInvariant = true});
  EXPECT_EQ(kernelsFor({.batchInvariant = true}), std::set{128});
}

TEST_F(Lookup, OverridesAndTuningTablesChooseAmongSchedules) {
  KernelSpec spec{.batchHint = 4, .lengthHint = 1024}, deep = spec;
  deep.schedule = "ring=4";
  bundle("default", spec);
  bundle("deep", deep);
  EXPECT_EQ(pick(spec), "default");
  EXPECT_EQ(pick(deep), "deep");
  EXPECT_EQ(pick({.schedule = "ring=5"}), "");
  EXPECT_EQ(context.bundledSchedules(spec), (std::vector<std::string>{"", "ring=4"}));

  TuningTable table;
  table.add({deep, 1, "a test"});
  context.addTuning(table);
  EXPECT_EQ(pick(spec), "deep");
}

TEST_F(Lookup, AParameterOfALaterReleaseIsRefusedByName) {
  Kernel kernel = dummyKernel({});
  kernel.launch.params = {{"q", ParamType::Pointer}, {"dropout", ParamType::I32}};
  context.addKernels({kernel});
  EXPECT_REFUSED(Launcher(context, {}), "i32 parameter 'dropout'", MLAC_NEWER_VERSION);
}

TEST(Loading, ABundleInMemoryIsCopied) {
  mlac::Context context(*new mlac_context(makeStandIn("gfx950")));
  std::string bytes = writeBundle({dummyKernel({}, "in memory")});
  EXPECT_REFUSED(mlac::check(mlac_load_bundle(context.get(), bytes.data(), bytes.size() - 1)),
                 "truncated or damaged");
  ASSERT_EQ(mlac_load_bundle(context.get(), bytes.data(), bytes.size()), MLAC_OK);
  std::ranges::fill(bytes, 0);
  EXPECT_EQ(context.get()->load({}).kernel->object, "in memory");
}

TEST(Environment, BundlesComeFromFilesAndFolders) {
  TemporaryFolder folder, other;
  replaceFile(folder / "a.mlab", writeBundle({dummyKernel({.heads = 1}, "a")}));
  replaceFile(folder / "notes.txt", "not a bundle");
  replaceFile(other / "b", writeBundle({dummyKernel({.heads = 2}, "b")}));
  ScopedVariable bundles("MLAC_BUNDLES", folder.path + "::" + other / "b");
  Context context(makeStandIn("gfx950"));
  EXPECT_EQ(context.load({.heads = 1}).kernel->object, "a");
  EXPECT_EQ(context.load({.heads = 2}).kernel->object, "b");

  ScopedVariable missing("MLAC_BUNDLES", folder / "missing");
  EXPECT_REFUSED(Context(makeStandIn("gfx950")), "missing: No such file", MLAC_IO_ERROR);
}

TEST(Environment, WhatIsAddedCountsBeforeWhatShips) {
  TemporaryFolder share;
  KernelSpec spec{.batchHint = 4, .lengthHint = 1024}, deep = spec;
  deep.schedule = "ring=4";
  TuningTable table;
  table.add({deep, 1, "a test"});
  std::filesystem::create_directory(share / "tuning");
  replaceFile(share / "tuning/gfx950.json", table.print());
  replaceFile(share / "gfx950.mlab",
              writeBundle({dummyKernel(deep, "shipped, tuned"), dummyKernel(spec, "shipped")}));
  ScopedVariable folder("MLAC_SHARE_DIR", share.path);

  Context context(makeStandIn("gfx950")), strict(makeStandIn("gfx950"));
  EXPECT_EQ(context.load(spec).kernel->object, "shipped, tuned");
  EXPECT_TRUE(context.bundledSchedules(spec).empty());
  context.addKernels({dummyKernel({}, "added")});
  EXPECT_EQ(context.load(spec).kernel->object, "added");
  strict.useBundlesOnly();
  EXPECT_EQ(strict.load(spec).kernel->object, "");
}

TEST(Environment, AShippedKernelBeatsAScheduleThatIsOnlyBorrowed) {
  TemporaryFolder share;
  KernelSpec spec{.batchHint = 4, .lengthHint = 1024}, other = spec;
  other.sinks = true;
  other.schedule = "ring=4";
  TuningTable table;
  table.add({other, 1, "a test"});
  std::filesystem::create_directory(share / "tuning");
  replaceFile(share / "tuning/gfx950.json", table.print());
  replaceFile(share / "gfx950.mlab", writeBundle({dummyKernel({}, "shipped")}));
  ScopedVariable folder("MLAC_SHARE_DIR", share.path);
  Context context(makeStandIn("gfx950"));
  EXPECT_EQ(context.load(spec).kernel->object, "shipped");
  spec.softCap = true;
  EXPECT_EQ(context.load(spec).kernel->spec.schedule, "ring=4");
}

class Shipped : public testing::Test {
protected:
  Shipped() { replaceFile(path, bytes); }

  std::string code(int heads) { return context.load({.heads = heads}).kernel->object; }
  /// Changes the last kernel's last byte in place.
  void damage() { std::fstream(path).seekp(-1, std::ios::end).put('?'); }

  TemporaryFolder share;
  ScopedVariable folder{"MLAC_SHARE_DIR", share.path};
  std::string path = share / "gfx950.mlab";
  std::string bytes =
      writeBundle({dummyKernel({.target = "gfx942"}, "other chip"),
                   dummyKernel({.heads = 1}, "one"), dummyKernel({.heads = 2}, "two")});
  Context context{makeStandIn("gfx950")};
};

TEST_F(Shipped, NoCodeIsReadForAPlanThatItDoesNotServe) {
  damage();
  EXPECT_EQ(code(3), "");
  EXPECT_REFUSED(code(1), "gfx950.mlab: the bundle is truncated or damaged");
}

TEST_F(Shipped, OnlyTheCodeThatPlansUseIsKept) {
  auto first = context.load({.heads = 1}).kernel;
  damage();
  EXPECT_EQ(context.load({.heads = 1}).kernel, first);
  EXPECT_EQ(first->object, "one");
  EXPECT_REFUSED(code(2), "truncated or damaged");
}

TEST_F(Shipped, AnUpgradeLeavesAContextItsOwnBundle) {
  EXPECT_EQ(code(1), "one");
  replaceFile(path, writeBundle({dummyKernel({.heads = 2}, "a later one")}));
  EXPECT_EQ(code(2), "two");
}

TEST_F(Shipped, NoDamagedBundleGivesCode) {
  auto givesCode = [&](const std::string &contents) {
    replaceFile(path, contents);
    try {
      return !Context(makeStandIn("gfx950")).load({.heads = 1}).kernel->object.empty();
    } catch (const Error &) {
      return false;
    }
  };
  EXPECT_TRUE(givesCode(bytes));
  for (size_t i = 0; i < bytes.size(); ++i) {
    std::string altered = bytes;
    altered[i] ^= 1;
    EXPECT_FALSE(givesCode(altered) || givesCode(bytes.substr(0, i))) << i;
  }
}

TEST_F(Shipped, OnlyAScheduleThatWasTunedForTheOperationIsRecorded) {
  ScopedVariable record("MLAC_RECORD_SPECS", share / "specs");
  KernelSpec own{.heads = 1, .schedule = "slots=5"}, other{.heads = 2};
  TuningTable table;
  table.add(TuningEntry{own, 1, "made up by a test"});
  std::filesystem::create_directory(share / "tuning");
  replaceFile(share / "tuning/gfx950.json", table.print());
  code(1), code(2);
  EXPECT_EQ(readFile(share / "specs", 1 << 20), toJson(own) + "\n" + toJson(other) + "\n");
}

TEST(Environment, SpecsAreRecordedWithoutAGpu) {
  TemporaryFolder folder;
  ScopedVariable noDriver("MLAC_CUDA_LIBRARY", "libnot-cuda.so");
  ScopedVariable record("MLAC_RECORD_SPECS", folder / "specs");
  mlac::Context context("sm_90a");
  for (int batch : {30, 33})
    context.plan(describeDecode({.batchHint = batch, .lengthHint = 1000}));
  KernelSpec rounded{.target = "sm_90a", .batchHint = 32, .lengthHint = 1024};
  EXPECT_EQ(readFile(folder / "specs", 1 << 20), toJson(rounded) + "\n");
}

TEST(Grid, SharesEndWhereEqualSequencesDo) {
  EXPECT_EQ(evenGrid(132, 1), 128);
  EXPECT_EQ(evenGrid(304, 1), 304);
  EXPECT_EQ(evenGrid(132, 4), 132);
  EXPECT_EQ(evenGrid(132, 32), 128);
  EXPECT_EQ(evenGrid(132, 256), 128);
  EXPECT_EQ(evenGrid(304, 100), 300);
  EXPECT_EQ(evenGrid(304, 64), 304);
  EXPECT_EQ(evenGrid(256, 1009), 256);
  for (int full = 1; full <= maxWorkgroups; full += 7) {
    for (int batch = 0; batch < 600; ++batch) {
      int grid = evenGrid(full, batch);
      ASSERT_TRUE(grid == full ||
                  (grid < full && grid >= 0.93 * full && (grid % batch == 0 || batch % grid == 0)));
    }
  }
}

TEST(Grid, FewerQueriesGetFewerRowBlocksAndAWiderGrid) {
  mlac::Context context(*new mlac_context(makeStandIn("gfx950")));
  Kernel kernel = dummyKernel({.maxQueries = 128});
  kernel.launch.workgroupsPerUnit = 13;
  kernel.launch.rows = 32;
  context.get()->addKernels({kernel});
  mlac::Plan plan = context.plan(describeDecode({.maxQueries = 8}));
  const auto &decode = static_cast<const DecodePlan &>(*plan.get());
  EXPECT_EQ(plan.workspaceSize(), 13u * kernel.launch.scratchBytesPerWorkgroup);
  for (auto [queries, x, y] : {std::tuple(8, 3u, 4u), {3, 6, 2}, {1, 13, 1}}) {
    DeviceProblem tensors(context.get()->device(),
                          generateProblem({.spec = {.maxQueries = queries}, .lengths = {9}}));
    tensors.prepare(plan);
    KernelArguments arguments = decode.bind(tensors.args);
    Launcher::Call call(decode.launcher, decode.launcher.functions()[0], arguments);
    EXPECT_EQ(std::pair(call.grid.x, call.grid.y), std::pair(x, y));
  }
}

TEST(Grid, AKernelThatComparesTheLengthsItselfGetsEveryPlace) {
  for (bool compares : {false, true}) {
    mlac::Context context(*new mlac_context(makeStandIn("gfx950")));
    Kernel kernel = dummyKernel({});
    kernel.launch.workgroupsPerUnit = 33;
    if (compares)
      kernel.launch.params = {{"even_workgroups", ParamType::I32}};
    context.get()->addKernels({kernel});
    mlac::Plan plan = context.plan(describeDecode({}));
    DeviceProblem tensors(context.get()->device(), generateProblem({.lengths = {9, 9}}));
    tensors.prepare(plan);
    KernelArguments arguments = static_cast<const DecodePlan &>(*plan.get()).bind(tensors.args);
    EXPECT_EQ(arguments.evenWorkgroups, 32);
    EXPECT_EQ(arguments.workgroups, compares ? 33 : 32);
  }
}

TEST(Grid, TheCallerOverridesTheManifestWhichOverridesTheDevice) {
  auto workspaceFor = [](int inManifest, int byCaller) {
    mlac::Context context(*new mlac_context(makeStandIn("gfx950")));
    Kernel kernel = dummyKernel({});
    kernel.launch.workgroupsPerUnit = 12;
    kernel.launch.rowBlocks = 2;
    kernel.launch.workgroups = inManifest;
    context.get()->addKernels({kernel});
    size_t perColumn = kernel.launch.rowBlocks * kernel.launch.scratchBytesPerWorkgroup;
    return context.plan(describeDecode({}, 0, byCaller)).workspaceSize() / perColumn;
  };
  EXPECT_EQ(workspaceFor(0, 0), 6u);
  EXPECT_EQ(workspaceFor(9, 0), 9u);
  EXPECT_EQ(workspaceFor(9, 4), 4u);
}

} // namespace
} // namespace mla::test
