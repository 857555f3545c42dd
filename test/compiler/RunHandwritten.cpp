// Runs the bundle of one of this folder's hand-written kernels against a reference. It links no
// compiler, so it also starts on a machine that has a GPU and no MLIR.

#include "common/Session.h"
#include "mla/Reference/Numbers.h"
#include "mla/Runtime/DeviceProblem.h"

#include <deque>
#include <iostream>
#include <map>
#include <random>

using namespace mla;

namespace {

constexpr int skipped = 77;

/// `named` points to each argument's value. Those that describe a tensor map are 64 bits wide.
void launch(Device &device, const Kernel &kernel, unsigned workgroups,
            const std::map<std::string, void *> &named) {
  auto number = [&](const std::string &name) { return *static_cast<int64_t *>(named.at(name)); };
  std::deque<EncodedMap> maps;
  std::vector<void *> params;
  for (const KernelParam &param : kernel.launch.params) {
    params.push_back(named.at(param.name));
    if (const std::optional<TensorMap> &map = param.map) {
      device.encode(maps.emplace_back(), *map, *static_cast<void **>(params.back()),
                    number(map->pages), number(map->pageStride), number(map->rowStride));
      params.back() = &maps.back();
    }
  }
  Handle module = device.load(kernel);
  device.launch(device.function(module.get(), kernel.launch), kernel.launch, {workgroups, 1},
                params.data(), nullptr);
  device.synchronize(nullptr);
}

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

  int rows = kernel.launch.rows ? kernel.launch.rows : 32;
  launch(device, kernel, (m + rows - 1) / rows * (n / 64),
         {{"a", &deviceA.view.data},
          {"b", &deviceB.view.data},
          {"c", &deviceC.view.data},
          {"m", &m},
          {"n", &n},
          {"k", &k}});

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

/// Sequences that are empty, shorter than a tile, and long enough to wrap every pipe. Slots that
/// nobody owns hold NaN.
bool runWideDecode(Session &session, const Kernel &kernel, double logitSpread) {
  KernelSpec spec;
  spec.target = kernel.spec.target, spec.heads = 128, spec.kvFormat = KvFormat::FP8;
  spec.pageSize = 64, spec.indexing = Indexing::BlockTable;
  Problem problem =
      generateProblem({.spec = spec, .lengths = {600, 0, 5, 128}, .logitSpread = logitSpread});
  DeviceProblem tensors(session.device(), problem);
  DeviceTensor kvScale(session.device(), MLAC_F32, {1});
  kvScale.upload(&problem.kvScale, sizeof(float));
  int64_t tokenStride = problem.bytesPerRow(), pageStride = spec.pageSize * tokenStride;
  int64_t pages = problem.slots / spec.pageSize, blocks = spec.heads / 64;
  launch(session.device(), kernel, problem.batch() * blocks,
         {{"q", &tensors.q.view.data},
          {"kv", &tensors.kv.view.data},
          {"kv_scale", &kvScale.view.data},
          {"table", &tensors.indices.view.data},
          {"lengths", &tensors.lengths.view.data},
          {"out", &tensors.out.view.data},
          {"page_stride", &pageStride},
          {"token_stride", &tokenStride},
          {"pages", &pages},
          {"table_width", &problem.tableColumns},
          {"blocks", &blocks},
          {"sm_scale", &problem.smScale}});

  // The kernel gives no LSE.
  std::vector<ExactRow> exact = solve(problem);
  Result result{tensors.out.download(), std::vector<float>(exact.size())};
  for (const ExactRow &row : exact)
    result.lse.at(row.index) = static_cast<float>(row.lse);
  Accuracy accuracy = compare(problem.spec, exact, result);
  std::cout << "logits of deviation " << logitSpread << ": " << accuracy.describe() << "\n";
  return accuracy.holds(Precision::Accurate);
}

bool run(const std::string &bundle) {
  Kernel kernel = readBundleFile(bundle).at(0);
  Session session({.target = kernel.spec.target, .bundles = {bundle}});
  session.context().useBundlesOnly();
  std::cout << kernel.launch.symbol << " on " << session.describe() << "\n";
  if (kernel.launch.symbol == "wide_decode")
    return runWideDecode(session, kernel, 1) && runWideDecode(session, kernel, 16);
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
