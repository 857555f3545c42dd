#include "SelfCheck.h"

#include "Environment.h"
#include "mla/Bundle/Files.h"
#include "mla/Reference/Numbers.h"
#include "mla/Runtime/DeviceProblem.h"

#include <algorithm>
#include <chrono>
#include <cmath>

namespace mla {
namespace {

/// A chip may round a little otherwise than the simulator. A wrong instruction is off by far more.
constexpr double slack = 2;
/// The relative L2 error of the operations around a decode.
constexpr double smallLimit = 0.01;

bool isWanted(const Device &device) {
  std::string given = environment("MLAC_SELF_CHECK");
  if (!given.empty() && given != "0" && given != "1")
    reject("MLAC_SELF_CHECK is ", quote(given), "; it must be 0 or 1");
  return given.empty() ? device.info().backend == MLAC_BACKEND_HIP
                       : given == "1" && !device.isAbsent();
}

/// `findFault` says what is wrong with the result, if anything.
void checkOnce(Context &context, const mlac_plan &plan,
               const std::function<std::string()> &findFault) {
  if (!isWanted(context.device()))
    return;
  const DeviceInfo &info = context.device().info();
  const Kernel &kernel = plan.launcher.kernel();
  std::string where = concat(info.name, " (", info.target, ", ", info.computeUnits, " units",
                             info.driver.empty() ? "" : ", ", info.driver, ")");
  std::string key = concat(MLAC_VERSION, " passed on ", where, kernel.object, kernel.ptx);
  if (context.remembers(key))
    return;
  auto start = std::chrono::steady_clock::now();
  if (std::string fault = findFault(); !fault.empty())
    fail(MLAC_INTERNAL_ERROR, "the ", nameOf(plan.spec.op), " kernel of mlac ", MLAC_VERSION,
         " failed its self-check on ", where, ", so it is not used: ", fault,
         ". Please send mlac's maintainers this message, and the report that "
         "`mla-hardware-check` or `./dev hardware-check` writes. The kernel is ",
         toJson(kernel.spec), ", with the schedule ", kernel.schedule);
  context.remember(key);
  std::chrono::duration<double, std::milli> elapsed = std::chrono::steady_clock::now() - start;
  log(concat("the ", nameOf(plan.spec.op), " kernel passed its self-check in ",
             std::lround(elapsed.count()), " ms"));
}

/// Values of mixed sizes and signs.
std::vector<double> wave(int64_t count, double amplitude) {
  std::vector<double> values(count);
  for (int64_t i = 0; i < count; ++i)
    values[i] = amplitude * std::sin(0.7 * i) * std::cos(0.013 * i);
  return values;
}

/// Rounds `values` to the type, and puts them on the device.
DeviceTensor upload(Device &device, ElementType type, const std::vector<int64_t> &shape,
                    std::vector<double> &values) {
  std::vector<uint8_t> bytes(values.size() * bytesOf(type));
  for (int64_t i = 0; i < std::ssize(values); ++i) {
    storeValue(type, bytes.data(), i, values[i]);
    values[i] = loadValue(type, bytes.data(), i);
  }
  return DeviceTensor(device, dtypeOf(type), shape).upload(bytes);
}

std::vector<double> download(const DeviceTensor &tensor, ElementType type) {
  std::vector<double> values(tensor.size() / bytesOf(type));
  loadValues(type, tensor.download().data(), 1, values);
  return values;
}

std::string faultOf(const std::vector<double> &got, const std::vector<double> &wanted) {
  double error = 0, size = 0;
  for (size_t i = 0; i < wanted.size(); ++i) {
    error += std::pow(got[i] - wanted[i], 2);
    size += std::pow(wanted[i], 2);
  }
  double relative = std::sqrt(error / size);
  return relative <= smallLimit ? "" : concat("its relative L2 error is ", relative);
}

/// Both sequences end inside a tile, and together they go once round the deepest pipe.
Recipe recipeFor(const KernelSpec &spec) {
  constexpr int mostRows = 128, largestDrawnPage = 64;
  Recipe recipe{.spec = spec, .lengths = {333, 70}, .window = 200};
  if (spec.indexing != Indexing::Sparse)
    recipe.queries = {std::clamp(mostRows / spec.heads, 1, spec.maxQueries), 1};
  recipe.extraLengths = {45, 3};
  recipe.logitSpread = spec.precision == Precision::Fast ? 2 : 8;
  // The NaN in the unowned slots of large pages would take too long to write.
  if (std::max(spec.pageSize, spec.extraPageSize) > largestDrawnPage)
    recipe.distinctRows = 251;
  return recipe;
}

} // namespace

void selfCheck(Context &context, const DecodePlan &plan, const mlac_decode_desc &desc) {
  constexpr int64_t oracleKeys = 1 << 13;
  // The oracle cannot evaluate the user's own functions.
  if (!plan.spec.variant.empty() || !plan.spec.scoreMod.empty() || !plan.spec.maskMod.empty())
    return;
  checkOnce(context, plan, [&]() -> std::string {
    Problem problem = generateProblem(recipeFor(plan.spec));
    std::vector<ExactRow> exact = solveSample(problem, oracleKeys);
    DeviceProblem tensors(context.device(), problem);
    // A full grid splits each sequence at every tile, and one workgroup takes them all in turn.
    for (int workgroups : {0, 1}) {
      mlac_decode_desc onGrid = desc;
      onGrid.workgroups = workgroups;
      DecodePlan same(context, onGrid);
      tensors.prepare(same.workspaceSize);
      same.run(tensors.args);
      Accuracy accuracy = compare(plan.spec, exact, tensors.download());
      if (!accuracy.holds(plan.spec.precision, slack))
        return concat(workgroups ? "without" : "with", " splits, it has ", accuracy.describe());
    }
    return "";
  });
}

void selfCheck(Context &context, const MergePlan &plan, const mlac_merge_desc &) {
  checkOnce(context, plan, [&] {
    constexpr int64_t parts = 3;
    Device &device = context.device();
    int64_t heads = plan.spec.heads, latent = plan.spec.latent;
    std::vector<double> values = wave(parts * heads * latent, 2), logs = wave(parts * heads, 3);
    for (double &each : logs)
      each += 100; // Its exponential overflows an f32.
    DeviceTensor given = upload(device, plan.spec.inputType, {parts, 1, heads, latent}, values);
    DeviceTensor givenLogs = upload(device, ElementType::F32, {parts, 1, heads}, logs);
    DeviceTensor out(device, dtypeOf(plan.spec.outputType), {1, heads, latent});
    auto args = mlac::make<mlac_merge_args>();
    args.parts = given, args.part_lse = givenLogs, args.out = out;
    plan.run(args);

    std::vector<double> wanted(heads * latent), totals(heads);
    for (int64_t row = 0; row < parts * heads; ++row)
      totals[row % heads] += std::exp(logs[row]);
    for (int64_t row = 0; row < parts * heads; ++row) {
      double weight = std::exp(logs[row]) / totals[row % heads];
      for (int64_t i = 0; i < latent; ++i)
        wanted[row % heads * latent + i] += weight * values[row * latent + i];
    }
    return faultOf(download(out, plan.spec.outputType), wanted);
  });
}

void selfCheck(Context &context, const AppendPlan &plan, const mlac_append_desc &) {
  checkOnce(context, plan, [&] {
    constexpr int64_t tokens = 5;
    Device &device = context.device();
    const KernelSpec &spec = plan.spec;
    int64_t width = spec.latent + spec.rotary;
    Source cache{.shape = CacheShape::of(spec)};
    cache.slots = (tokens + spec.pageSize - 1) / spec.pageSize * spec.pageSize;
    cache.kvScale = hasTensorScale(spec.kvFormat) ? 0.25 : 1;
    cache.asideBytes = cache.shape.asideBytes;
    cache.kv.resize(cache.slots * cache.bytesPerRow());
    cache.aside.resize(cache.slots * cache.asideBytes);
    DeviceSource stored(device, cache, {});

    std::vector<double> values = wave(tokens * width, 3), wanted, got;
    DeviceTensor rows = upload(device, spec.inputType, {tokens, width}, values);
    DeviceTensor slots =
        DeviceTensor(device, MLAC_I32, {tokens}).upload(std::vector{4, 3, 2, 1, 0});
    auto args = mlac::make<mlac_append_args>();
    args.slots = slots, args.kv = stored.kvView, args.kv_scale = stored.scaleView;
    args.latent = rows;
    args.latent.shape[1] = spec.latent;
    if (spec.rotary > 0) {
      args.rotary = rows;
      args.rotary.shape[1] = spec.rotary;
      args.rotary.data =
          static_cast<char *>(rows.view.data) + spec.latent * bytesOf(spec.inputType);
    }
    plan.run(args);

    Source result = cache;
    stored.downloadRows(result);
    for (int64_t slot = 0; slot < tokens; ++slot) {
      auto end = values.end() - slot * width;
      cache.setRow(slot, {end - width, end});
      std::ranges::copy(cache.row(slot), std::back_inserter(wanted));
      std::ranges::copy(result.row(slot), std::back_inserter(got));
    }
    return faultOf(got, wanted);
  });
}

void selfCheck(Context &context, const QuantizePlan &plan, const mlac_quantize_desc &) {
  checkOnce(context, plan, [&] {
    constexpr int64_t count = 20'003;
    Device &device = context.device();
    ElementType narrow = plan.spec.outputType;
    std::vector<double> values = wave(count, 5), scale{1.0 / 128}; // That one saturates.
    DeviceTensor input = upload(device, plan.spec.inputType, {count}, values);
    DeviceTensor scaleTensor = upload(device, ElementType::F32, {1}, scale);
    DeviceTensor output(device, dtypeOf(narrow), {count});
    Handle workspace = device.allocate(plan.workspaceSize);
    auto args = mlac::make<mlac_quantize_args>();
    args.input = input, args.output = output, args.scale = scaleTensor;
    args.workspace = workspace.get(), args.workspace_size = plan.workspaceSize;
    plan.run(args);

    if (!plan.spec.staticScale)
      scale[0] =
          std::max(std::ranges::max(values), -std::ranges::min(values)) / largestValue(narrow);
    for (double &value : values) {
      uint8_t code = 0;
      storeValue(narrow, &code, 0, value / scale[0]);
      value = loadValue(narrow, &code, 0);
    }
    return faultOf(download(scaleTensor, ElementType::F32), scale) +
           faultOf(download(output, narrow), values);
  });
}

} // namespace mla
