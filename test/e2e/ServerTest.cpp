// What a server does for weeks: many threads, several devices, and endless graph replays.

#include "Harness.h"

#include <deque>
#include <fstream>
#include <thread>
#include <unistd.h>

namespace mla::test {
namespace {

using Server = EndToEnd;

int64_t residentBytes() {
  int64_t size = 0, resident = 0;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE);
}

/// A thread whose exception fails the test instead of ending the process.
std::jthread spawn(std::function<void(std::stop_token)> body) {
  return std::jthread([body = std::move(body)](std::stop_token stop) {
    try {
      body(stop);
    } catch (const std::exception &error) {
      ADD_FAILURE() << error.what();
    }
  });
}

TEST_F(Server, EightThreadsPlanAndRunAtOnce) {
  std::vector<KvFormat> formats = mainFormats();
  if (device().isAbsent())
    return; // Other tests record these kernels.
  // A context of its own, so that the threads race to find and load its kernels.
  Session fresh({.target = options().target});
  std::vector<std::jthread> threads;
  for (int i = 0; i < 8; ++i)
    threads.push_back(spawn([&, i](std::stop_token) {
      Problem problem = generateProblem(paged({60 + i, 5}, formats[i % formats.size()]));
      mlac::Plan planned = fresh.api.plan(describeDecode(problem.spec, i % 2 * MLAC_CHECKED, 3));
      Handle stream = fresh.device().createStream();
      DeviceProblem tensors(fresh.device(), problem);
      tensors.args.stream = stream.get();
      for (int round = 0; round < 3; ++round)
        expectAccurate(problem, tensors.run(planned));

      // Each thread has its own last error.
      tensors.args.q.shape[1] = 100 + i;
      EXPECT_EQ(mlac_decode(planned.get(), &tensors.args), MLAC_INVALID_ARGUMENT);
      std::this_thread::yield();
      EXPECT_PRED_FORMAT2(testing::IsSubstring, concat("is ", 100 + i), mlac_last_error());
    }));
}

TEST_F(Server, PlansOfSeveralDevicesInterleave) {
  std::optional<Session> other;
  try {
    other.emplace(device().isSimulated()
                      ? SessionOptions{.target = options().target == "gfx950" ? "gfx942" : "gfx950",
                                       .simulate = true}
                      : SessionOptions{.target = options().target, .device = 1});
  } catch (const Error &error) {
    GTEST_SKIP() << "it needs a second GPU: " << error.what();
  }
  Problem problem = generateProblem(paged({100, 7}));
  mlac::Plan here = plan(problem.spec), there = other->api.plan(describeDecode(problem.spec));
  DeviceProblem tensorsHere(device(), problem), tensorsThere(other->device(), problem);
  other.reset(); // A plan outlives its context.
  for (int round = 0; round < 2; ++round) {
    expectAccurate(problem, tensorsHere.run(here));
    expectAccurate(problem, tensorsThere.run(there));
  }
}

TEST_F(Server, ACaptureSurvivesOtherPlansBeingMadeRunAndDestroyed) {
  Problem problem = generateProblem(paged({70, 3}));
  mlac::Plan planned = plan(problem.spec);
  Handle stream = device().createStream(), otherStream = device().createStream();
  DeviceProblem tensors(device(), problem);
  tensors.args.stream = stream.get();
  tensors.prepare(planned);
  auto decodeAside = [&] {
    DeviceProblem other(device(), problem);
    other.args.stream = otherStream.get();
    expectAccurate(problem, other.run(plan(problem.spec, MLAC_CHECKED)));
  };
  // The capturing thread is the one that a driver is strictest with.
  Handle graph = device().capture(stream.get(), [&] {
    decodeAside();
    planned.run(tensors.args);
  });
  device().replay(graph.get(), stream.get());
  expectAccurate(problem, tensors.download());
}

TEST_F(Server, ADecodeSeesTheLengthsThatTheKernelBeforeItRewrites) {
  constexpr int variants = 4, longest = 700;
  Recipe recipe = paged(std::vector(6, longest), KvFormat::BF16, 64);
  recipe.spec.indexing = Indexing::BlockTable;
  Problem problem = generateProblem(recipe);
  const KernelSpec &spec = problem.spec;
  mlac::Plan planned = plan(spec);

  // An append writes the lengths, as the bits of a cache's only row. It lets its successor start at
  // once, so a decode that read anything too early would find the old ones.
  auto desc = mlac::make<mlac_append_desc>();
  desc.cache = describeDecode(paged({}, KvFormat::BF16, 1).spec).cache;
  desc.input_dtype = MLAC_BF16;
  mlac::Plan writer = session().api.plan(desc);
  DeviceTensor row(device(), MLAC_BF16, {1, 1, spec.latent + spec.rotary});
  DeviceTensor rotary(device(), MLAC_BF16, {1, spec.rotary}), slot(device(), MLAC_I32, {1});
  Handle stream = device().createStream();
  auto write = mlac::make<mlac_append_args>();
  write.rotary = rotary;
  write.slots = slot.upload(std::vector{0});
  write.kv = row;
  write.stream = stream.get();

  std::vector<Problem> problems;
  std::deque<DeviceProblem> steps;
  std::deque<DeviceTensor> sources;
  for (int variant = 0; variant < variants; ++variant) {
    for (int i = 0; i < std::ssize(problem.lengths); ++i)
      problem.lengths[i] = (variant + i) % 3 == 0 ? 0 : (variant * 277 + i * 409) % longest;
    problems.push_back(problem);
    sources.emplace_back(device(), MLAC_BF16, std::vector<int64_t>{1, spec.latent})
        .upload(problem.lengths);
    DeviceProblem &step = steps.emplace_back(device(), problem);
    step.args.lengths.data = row.view.data;
    step.args.stream = stream.get();
    step.prepare(planned);
  }
  Handle graph = device().capture(stream.get(), [&] {
    for (int variant = 0; variant < variants; ++variant) {
      write.latent = sources[variant];
      writer.run(write);
      planned.run(steps[variant].args);
    }
  });
  for (int round = 0; round < (device().isSimulated() ? 1 : 20); ++round) {
    device().replay(graph.get(), stream.get());
    for (int variant = 0; variant < variants; ++variant)
      expectAccurate(problems[variant], steps[variant].download());
  }
}

TEST_F(Server, ReplaysBesideACompetingStreamKeepTheirBits) {
  bool simulated = device().isSimulated();
  int replays = simulated ? 8 : options().runLong ? 100'000 : 2'000;
  int longest = simulated ? 130 : 3000, variants = simulated ? 3 : 13;
  Recipe recipe = paged(std::vector(6, longest), KvFormat::BF16, 64);
  recipe.spec.indexing = Indexing::BlockTable;
  recipe.distinctRows = 1021;
  Problem problem = generateProblem(recipe);
  mlac::Plan planned = plan(problem.spec), rivalPlan = plan(problem.spec);
  Handle stream = device().createStream(), rivalStream = device().createStream();
  DeviceProblem tensors(device(), problem);
  tensors.args.stream = stream.get();
  tensors.prepare(planned);
  Handle graph = device().capture(stream.get(), [&] { planned.run(tensors.args); });

  auto replay = [&](int variant) {
    for (int i = 0; i < std::ssize(problem.lengths); ++i)
      problem.lengths[i] = (variant + i) % 5 == 0 ? 0 : (variant * 977 + i * 1409) % longest;
    tensors.lengths.upload(problem.lengths);
    device().replay(graph.get(), stream.get());
    return tensors.download();
  };
  std::vector<Result> expected;
  for (int variant = 0; variant < variants; ++variant) {
    expected.push_back(replay(variant));
    expectAccurate(problem, expected.back());
  }

  recipe.lengths.assign(simulated ? 1 : 16, longest);
  DeviceProblem rival(device(), generateProblem(recipe));
  rival.args.stream = rivalStream.get();
  rival.prepare(rivalPlan);
  std::jthread competitor = spawn([&](std::stop_token stop) {
    while (!stop.stop_requested()) {
      for (int i = 0; i < (simulated ? 1 : 8); ++i)
        rivalPlan.run(rival.args);
      device().synchronize(rivalStream.get());
    }
  });

  int wrong = 0;
  int64_t hostBytes = 0, freeBytes = 0;
  for (int i = 0; i < replays; ++i) {
    wrong += !(replay(i % variants) == expected[i % variants]);
    if (i == replays / 10) {
      hostBytes = residentBytes();
      freeBytes = device().freeBytes();
    }
  }
  EXPECT_EQ(wrong, 0) << "of " << replays << " replays";
  if (!simulated) {
    EXPECT_LE(residentBytes(), hostBytes + (4 << 20));
    EXPECT_GE(device().freeBytes(), freeBytes);
  }
}

} // namespace
} // namespace mla::test
