// Calls never interfere: a plan has no state, and nothing of a call is left in its workspace.

#include "Harness.h"

#include <future>

namespace mla::test {
namespace {

class Isolation : public EndToEnd {
protected:
  /// One long sequence in many parts, under each way of merging them.
  static std::vector<Problem> splitProblems() {
    std::vector<Problem> problems;
    std::vector<const char *> schedules{"second_launch=0", "second_launch=1"};
    if (options().target != "sm_90a")
      schedules.push_back("die_merge=1");
    for (const char *schedule : schedules) {
      Recipe recipe = paged({700, 90});
      recipe.spec.schedule = schedule;
      problems.push_back(generateProblem(recipe));
    }
    return problems;
  }

  static void expectOverlapWorks(const mlac::Plan &planned, const Problem &problem) {
    Result alone = DeviceProblem(device(), problem).run(planned);
    expectAccurate(problem, alone);
    auto repeat = [&] {
      Handle stream = device().createStream();
      DeviceProblem tensors(device(), problem);
      tensors.args.stream = stream.get();
      for (int round = 0; round < 4; ++round)
        EXPECT_TRUE(tensors.run(planned) == alone);
    };
    std::future<void> other = std::async(std::launch::async, repeat);
    repeat();
    other.get();
  }
};

TEST_F(Isolation, RunsOfOnePlanOverlap) {
  covers("Runs of one plan that overlap");
  for (const Problem &problem : splitProblems())
    expectOverlapWorks(plan(problem.spec), problem);
}

// A replay has the nonce of the one before it, and here its workspace too.
TEST_F(Isolation, AReplayTakesNothingFromTheOneBefore) {
  for (const Problem &problem : splitProblems()) {
    mlac::Plan planned = plan(problem.spec);
    DeviceProblem tensors(device(), problem);
    Handle stream = device().createStream();
    tensors.args.stream = stream.get();
    tensors.prepare(planned);
    Handle graph = device().capture(stream.get(), [&] { planned.run(tensors.args); });
    for (int pages : {44, 9, 44, 30}) {
      Problem shorter = problem;
      shorter.kvIndptr = {44 - pages, 44, 50};
      tensors.kvIndptr.upload(shorter.kvIndptr);
      reorder(pages);
      device().replay(graph.get(), stream.get());
      expectAccurate(shorter, tensors.download());
    }
  }
}

TEST_F(Isolation, ALaunchThatIsCutShortLeavesNoMark) {
  if (!device().isSimulated())
    GTEST_SKIP() << "only the simulator survives a launch that is cut short";
  for (const Problem &problem : splitProblems()) {
    mlac::Plan planned = plan(problem.spec);
    DeviceProblem tensors(device(), problem);
    tensors.prepare(planned);
    for (int instructions : {300, 700, 1100}) {
      setSimulatorOption("max_instructions", instructions);
      EXPECT_ANY_THROW((planned.run(tensors.args), tensors.download()));
      setSimulatorOption("max_instructions", int64_t{1} << 32);
      planned.run(tensors.args);
      expectAccurate(problem, tensors.download());
    }
  }
}

// Its kernel merges at counters that it expects to be zero.
TEST_F(Isolation, ABundleOfVersion1RunsAndOverlaps) {
  if (options().target != "gfx950")
    GTEST_SKIP() << "the sample is for gfx950";
  Session old({.target = "gfx950", .bundles = {MLAC_SAMPLES "/version1.mlab"}});
  old.context().useBundlesOnly();
  Recipe recipe = paged({700, 90});
  recipe.spec.latent = 64;
  Problem problem = generateProblem(recipe);
  expectOverlapWorks(old.api.plan(describeDecode(problem.spec)), problem);
}

} // namespace
} // namespace mla::test
