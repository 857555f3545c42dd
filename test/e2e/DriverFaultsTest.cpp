// Each HIP call that the runtime makes, made to fail by the simulator.

#include "Harness.h"
#include "mla/Sim/SimApi.h"

#include <filesystem>

namespace mla::test {
namespace {

constexpr int hipErrorOutOfMemory = 2, hipErrorUnknown = 999;

class DriverFaults : public EndToEnd {
protected:
  void SetUp() override {
    if (!device().isSimulated())
      GTEST_SKIP() << "only the simulator can inject faults";
    plan(problem.spec);
  }
  void TearDown() override {
    if (device().isSimulated())
      withdraw();
  }

  static void inject(const char *call, int nth, int error = hipErrorUnknown) {
    ASSERT_EQ(MLA_SIMULATOR(mlacSimInjectFault)(call, nth, error), 0) << call;
  }
  static void withdraw() { MLA_SIMULATOR(mlacSimInjectFault)(nullptr, 0, 0); }

  /// The simulator's objects, and the process's open files.
  static std::vector<int64_t> liveCounts() {
    std::vector<int64_t> counts;
    for (const char *kind : {"allocations", "modules", "streams", "events", "graphs"})
      counts.push_back(MLA_SIMULATOR(mlacSimLiveCount)(kind));
    counts.push_back(std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {}));
    return counts;
  }

  /// Fails the first, second and each later `call` that `attempt` makes, until it makes no more.
  /// `attempt` returns a status, and `afterFailure` follows each one that is not OK.
  static void failEach(const char *call, const std::function<mlac_status()> &attempt,
                       const std::function<void()> &afterFailure) {
    SCOPED_TRACE(call);
    for (int nth = 1; nth < 100; ++nth) {
      inject(call, nth);
      mlac_status status = attempt();
      withdraw();
      if (status == MLAC_OK) {
        EXPECT_GT(nth, 1) << "the call was never made";
        return;
      }
      EXPECT_PRED_FORMAT2(testing::IsSubstring, "hipErrorUnknown", mlac_last_error());
      afterFailure();
    }
    ADD_FAILURE() << "it never succeeded";
  }

  const Problem problem = generateProblem(paged({70, 3}));
  const mlac_decode_desc desc = describeDecode(problem.spec, MLAC_CHECKED, 2);
};

TEST_F(DriverFaults, OpeningAContextLeaksNothing) {
  auto before = liveCounts();
  mlac_context_desc open{sizeof open, MLAC_BACKEND_SIMULATOR, 0, options().target.c_str()};
  for (const char *call : {"hipInit", "hipGetDeviceCount", "hipGetDevicePropertiesR0600",
                           "hipDeviceGetAttribute", "hipDeviceGetName"}) {
    mlac_context *context = nullptr;
    failEach(
        call, [&] { return mlac_context_create(&open, &context); },
        [&] { EXPECT_EQ(context, nullptr); });
    mlac_context_destroy(context);
    EXPECT_EQ(liveCounts(), before);
  }
}

TEST_F(DriverFaults, PlanningLeaksNothingAndTheContextStaysUsable) {
  auto before = liveCounts();
  for (const char *call : {"hipGetDevice", "hipModuleLoad", "hipModuleGetFunction", "hipMalloc",
                           "hipMemsetAsync", "hipStreamSynchronize"}) {
    {
      Session fresh({.target = options().target, .simulate = true});
      mlac_plan *made = nullptr;
      failEach(
          call, [&] { return mlac_plan_decode(fresh.api.get(), &desc, &made); },
          [&] { EXPECT_EQ(made, nullptr); });
      expectAccurate(problem, DeviceProblem(fresh.device(), problem).run(mlac::Plan(made)));
    }
    EXPECT_EQ(liveCounts(), before) << call;
  }
}

TEST_F(DriverFaults, ARunLeaksNothingAndThePlanStaysUsable) {
  mlac::Plan planned = session().api.plan(desc);
  Handle stream = device().createStream();
  DeviceProblem tensors(device(), problem);
  tensors.args.stream = stream.get();
  tensors.prepare(planned);
  auto before = liveCounts();
  for (const char *call : {"hipGetDevice", "hipStreamIsCapturing", "hipStreamSynchronize",
                           "hipMemcpyAsync", "hipModuleLaunchKernel"}) {
    tensors.out.poison();
    failEach(
        call, [&] { return mlac_decode(planned.get(), &tensors.args); },
        [&] { EXPECT_EQ(liveCounts(), before); });
    expectAccurate(problem, tensors.download());
  }
}

TEST_F(DriverFaults, MemoryCallsReportAndCanBeRepeated) {
  mlac_context *context = session().api.get();
  auto before = liveCounts();
  void *memory = nullptr;
  inject("hipMalloc", 1, hipErrorOutOfMemory);
  EXPECT_EQ(mlac_malloc(context, 64, &memory), MLAC_OUT_OF_MEMORY);
  ASSERT_EQ(mlac_malloc(context, 64, &memory), MLAC_OK);
  inject("hipFree", 1);
  EXPECT_EQ(mlac_free(context, memory), MLAC_DRIVER_ERROR);
  EXPECT_EQ(mlac_free(context, memory), MLAC_OK);
  EXPECT_EQ(liveCounts(), before);
}

// Any call but the launch would trip one of the faults.
TEST_F(DriverFaults, ARunNeitherAllocatesNorWaits) {
  mlac::Plan planned = plan(problem.spec);
  DeviceProblem tensors(device(), problem);
  tensors.prepare(planned);
  for (const char *call : {"hipMalloc", "hipMemcpyAsync", "hipMemsetAsync", "hipStreamSynchronize",
                           "hipDeviceSynchronize", "hipModuleLoad"})
    inject(call, 1);
  EXPECT_EQ(mlac_decode(planned.get(), &tensors.args), MLAC_OK) << mlac_last_error();
  withdraw();
  expectAccurate(problem, tensors.download());
}

TEST_F(DriverFaults, ACheckedPlanRefusesToBeCaptured) {
  mlac::Plan planned = session().api.plan(desc);
  Handle stream = device().createStream();
  DeviceProblem tensors(device(), problem);
  tensors.args.stream = stream.get();
  tensors.prepare(planned);
  EXPECT_THROW(device().capture(stream.get(), [&] { planned.run(tensors.args); }), mlac::Error);
  EXPECT_PRED_FORMAT2(testing::IsSubstring, "stream is being captured", mlac_last_error());
  expectAccurate(problem, tensors.run(planned));
}

} // namespace
} // namespace mla::test
