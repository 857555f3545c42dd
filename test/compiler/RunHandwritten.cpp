// Runs the bundle of gemm.mlir or of tanh_scores.mlir against a reference. It links no compiler, so
// it also starts on a machine that has a GPU and no MLIR.

#include "common/DeviceProblem.h"
#include "common/Session.h"
#include "mla/Reference/Numbers.h"

#include <iostream>
#include <map>
#include <random>

using namespace mla;

namespace {

constexpr int skipped = 77;

/// Small integers, whose sums of products f32 holds exactly in any order.
std::vector<uint16_t> drawMatrix(int size, std::minstd_rand &random) {
  std::vector<uint16_t> matrix(size);
  for (int i = 0; i < size; ++i)
    storeValue(ElementType::BF16, matrix.data(), i, static_cast<int>(random() % 17) - 8);
  return matrix;
}

bool multiplies(Device &device, const Kernel &kernel, int m, int n, int k) {
  std::minstd_rand random;
  int stored = std::max(k, 1);
  std::vector<uint16_t> a = drawMatrix(m * stored, random), b = drawMatrix(stored * n, random);
  DeviceTensor deviceA(device, MLAC_BF16, {m, stored}), deviceB(device, MLAC_BF16, {stored, n});
  DeviceTensor deviceC(device, MLAC_F32, {m, n});
  deviceA.upload(a);
  deviceB.upload(b);

  std::map<std::string, void *> named{{"a", &deviceA.view.data},
                                      {"b", &deviceB.view.data},
                                      {"c", &deviceC.view.data},
                                      {"m", &m},
                                      {"n", &n},
                                      {"k", &k}};
  std::vector<void *> params;
  for (const KernelParam &param : kernel.launch.params)
    params.push_back(named.at(param.name));
  Handle module = device.load(kernel);
  device.launch(device.function(module.get(), kernel.launch), kernel.launch,
                {static_cast<unsigned>((m + 31) / 32 * (n / 64)), 1}, params.data(), nullptr);
  device.synchronize(nullptr);

  std::vector<uint8_t> c = deviceC.download();
  int wrong = 0;
  for (int i = 0; i < m * n; ++i) {
    double sum = 0;
    for (int j = 0; j < k; ++j)
      sum += loadValue(ElementType::BF16, a.data(), i / n * k + j) *
             loadValue(ElementType::BF16, b.data(), j * n + i % n);
    wrong += loadValue(ElementType::F32, c.data(), i) != sum;
  }
  std::cout << m << " x " << n << " x " << k << ": " << wrong << " elements are wrong\n";
  return wrong == 0;
}

/// A loop that is empty, one that is shorter than the ring, and one that goes round it, with rows
/// that end in a partial tile.
bool runGemm(Session &session, const Kernel &kernel) {
  return multiplies(session.device(), kernel, 32, 64, 0) &&
         multiplies(session.device(), kernel, 32, 64, 64) &&
         multiplies(session.device(), kernel, 75, 128, 448);
}

bool runCappedDecode(Session &session, const Kernel &kernel) {
  Problem problem = generateProblem({.spec = kernel.spec, .lengths = {300, 0, 5, 130}});
  mlac_decode_desc desc = describeDecode(problem.spec, MLAC_CHECKED, /*workgroups=*/3);
  desc.variant = nullptr;
  if (mlac_plan *plain = nullptr;
      mlac_plan_decode(session.api.get(), &desc, &plain) != MLAC_NO_KERNEL) {
    std::cout << "it is served as the plain decode\n";
    return false;
  }
  desc.variant = "capped_decode";
  mlac::Plan plan = session.api.plan(desc);
  Result result = DeviceProblem(session.device(), problem).run(plan);
  Accuracy uncapped = compare(problem.spec, solve(problem), result);

  // The kernel has the cap in its code. Only the oracle needs to be told.
  problem.spec.softCap = true;
  problem.softCap = 2;
  Accuracy capped = compare(problem.spec, solve(problem), result);
  std::cout << "against the capped oracle: " << capped.describe()
            << "\nagainst the plain one: " << uncapped.describe() << "\n";
  return capped.holds(Precision::Accurate) && !uncapped.holds(Precision::Accurate);
}

bool run(const std::string &bundle) {
  Kernel kernel = readBundleFile(bundle).at(0);
  Session session({.target = kernel.spec.target, .bundles = {bundle}});
  session.context().useBundlesOnly();
  std::cout << kernel.launch.symbol << " on " << session.describe() << "\n";
  return kernel.spec.op == KernelOp::Decode ? runCappedDecode(session, kernel)
                                            : runGemm(session, kernel);
}

} // namespace

int main(int argc, char **argv) {
  if (argc < 2) {
    std::cerr << "usage: mlac-run-handwritten BUNDLE...\n";
    return 1;
  }
  try {
    bool isRight = true;
    for (int i = 1; i < argc; ++i)
      isRight &= run(argv[i]);
    std::cout << (isRight ? "passed\n" : "FAILED\n");
    return isRight ? 0 : 1;
  } catch (const Error &error) {
    bool isAbsent = error.status() == MLAC_NO_DEVICE;
    std::cerr << (isAbsent ? "skipped: " : "") << error.what() << "\n";
    return isAbsent ? skipped : 1;
  } catch (const std::exception &error) {
    std::cerr << error.what() << "\n";
    return 1;
  }
}
