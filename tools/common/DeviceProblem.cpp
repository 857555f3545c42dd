#include "DeviceProblem.h"

#include "mla/Reference/Numbers.h"

#include <algorithm>
#include <cstring>

namespace mla {
namespace {

constexpr uint8_t poisonByte = 0xFF;
/// Elements. It keeps every alignment that the rows had.
constexpr int64_t gap = 48;

int bytesOfType(int32_t dtype) {
  return dtype == MLAC_I32 ? 4 : dtype == MLAC_U8 ? 1 : bytesOf(static_cast<ElementType>(dtype));
}

} // namespace

mlac_decode_desc describeDecode(const KernelSpec &spec, uint32_t moreFlags, int workgroups) {
  auto desc = mlac::make<mlac_decode_desc>();
  desc.cache = {static_cast<int32_t>(spec.kvFormat), spec.latent, spec.rotary, spec.pageSize};
  desc.heads = spec.heads;
  desc.max_queries = spec.maxQueries;
  desc.q_dtype = static_cast<int32_t>(spec.inputType);
  desc.out_dtype = static_cast<int32_t>(spec.outputType);
  desc.indexing = static_cast<int32_t>(spec.indexing);
  desc.precision = static_cast<int32_t>(spec.precision);
  desc.flags = moreFlags | (spec.causal ? 0 : MLAC_NON_CAUSAL) |
               (spec.softCap ? MLAC_SOFT_CAP : 0) | (spec.sinks ? MLAC_SINKS : 0) |
               (spec.batchInvariant ? MLAC_BATCH_INVARIANT : 0) |
               (spec.staticScale ? MLAC_STATIC_SCALE : 0);
  desc.batch_hint = spec.batchHint;
  desc.length_hint = spec.lengthHint;
  desc.schedule = spec.schedule.c_str();
  desc.workgroups = workgroups;
  desc.variant = spec.variant.c_str();
  return desc;
}

void repeatOnDevice(Device &device, void *memory, size_t size, size_t period) {
  for (size_t done = period; done < size; done *= 2)
    device.copy(static_cast<char *>(memory) + done, memory, std::min(done, size - done),
                Direction::OnDevice);
}

DeviceTensor::DeviceTensor(Device &device, int32_t dtype, const std::vector<int64_t> &shape,
                           bool gaps)
    : device(&device), hasGaps(gaps) {
  view.dtype = dtype;
  view.rank = shape.size();
  int64_t span = 1;
  for (int axis = view.rank - 1; axis >= 0; --axis) {
    view.shape[axis] = shape[axis];
    view.strides[axis] = span + (gaps && axis < view.rank - 1 ? gap : 0);
    span = view.strides[axis] * shape[axis];
  }
  bytes = span * bytesOfType(dtype);
  bytesPerRow = shape.back() * bytesOfType(dtype);
  memory = device.allocate(bytes);
  view.data = memory.get();
  poison();
}

void DeviceTensor::poison() const {
  if (bytes > 0)
    device->fill(view.data, poisonByte, bytes);
}

std::vector<size_t> DeviceTensor::rowOffsets() const {
  std::vector<size_t> offsets{0};
  for (int axis = 0; axis < view.rank - 1; ++axis) {
    std::vector<size_t> finer;
    for (size_t offset : offsets)
      for (int64_t i = 0; i < view.shape[axis]; ++i)
        finer.push_back(offset + i * view.strides[axis] * bytesOfType(view.dtype));
    offsets = std::move(finer);
  }
  return offsets;
}

void DeviceTensor::upload(const void *values, size_t size) const {
  if (size == 0 || bytes == 0)
    return;
  if (!hasGaps) {
    device->copy(view.data, values, std::min(size, bytes), Direction::ToDevice);
    return repeatOnDevice(*device, view.data, bytes, size);
  }
  std::vector<uint8_t> spread(bytes, poisonByte);
  size_t from = 0;
  for (size_t offset : rowOffsets()) {
    std::memcpy(&spread[offset], static_cast<const char *>(values) + from, bytesPerRow);
    from = (from + bytesPerRow) % size;
  }
  device->copy(view.data, spread.data(), bytes, Direction::ToDevice);
}

std::vector<uint8_t> DeviceTensor::download() const {
  std::vector<uint8_t> all(bytes), dense;
  if (bytes > 0)
    device->copy(all.data(), view.data, bytes, Direction::ToHost);
  if (!hasGaps)
    return all;
  for (size_t offset : rowOffsets()) {
    auto row = all.begin() + offset;
    dense.insert(dense.end(), row, row + bytesPerRow);
    std::fill_n(row, bytesPerRow, poisonByte);
  }
  if (std::ranges::count(all, poisonByte) != std::ssize(all))
    fail(MLAC_INTERNAL_ERROR, "a kernel wrote between the rows of a strided tensor");
  return dense;
}

DeviceProblem::DeviceProblem(Device &device, const Problem &problem, bool gaps) : device(device) {
  const KernelSpec &spec = problem.spec;
  auto list = [&](int32_t dtype, const auto &values) {
    return DeviceTensor(device, dtype, {std::ssize(values)}).upload(values);
  };
  auto strided = [&](auto dtype, const std::vector<int64_t> &shape) {
    return DeviceTensor(device, static_cast<int32_t>(dtype), shape, gaps);
  };

  args.q = q =
      strided(spec.inputType, {problem.tokens, spec.heads, problem.width()}).upload(problem.q);
  args.q_scale = qScale = list(MLAC_F32, std::vector{problem.qScale});
  ElementType element = elementOf(spec.kvFormat);
  args.kv = kv = strided(spec.kvFormat == KvFormat::MXFP4 ? MLAC_U8 : static_cast<int>(element),
                         {problem.slots / spec.pageSize, spec.pageSize,
                          problem.bytesPerRow() / bytesOf(element)})
                     .upload(problem.kv);
  args.kv_scale = kvScale =
      spec.kvFormat == KvFormat::MXFP4
          ? strided(MLAC_U8, {problem.slots, problem.scaleColumns}).upload(problem.blockScales)
          : list(MLAC_F32, std::vector{problem.kvScale});

  if (!problem.qoIndptr.empty())
    args.qo_indptr = qoIndptr = list(MLAC_I32, problem.qoIndptr);
  if (!problem.kvIndptr.empty())
    args.kv_indptr = kvIndptr = list(MLAC_I32, problem.kvIndptr);
  else
    args.indices = indices =
        strided(MLAC_I32, {problem.tableRows, problem.tableColumns}).upload(problem.indices);
  if (spec.indexing == Indexing::PageList) {
    args.indices = indices = list(MLAC_I32, problem.indices);
    args.last_page_len = lastPageLen = list(MLAC_I32, problem.lastPageLen);
  }
  if (spec.indexing == Indexing::BlockTable || !problem.lengths.empty())
    args.lengths = lengths = list(MLAC_I32, problem.lengths);
  if (spec.sinks)
    args.sinks = sinks = list(MLAC_F32, problem.sinks);

  args.out = out = strided(spec.outputType, {problem.tokens, spec.heads, spec.latent});
  args.lse = lse = strided(MLAC_F32, {problem.tokens, spec.heads});
  args.sm_scale = problem.smScale;
  args.soft_cap = problem.softCap;
}

void DeviceProblem::prepare(const mlac::Plan &plan) {
  args.workspace_size = plan.workspaceSize();
  workspace = DeviceTensor(device, MLAC_U8, {static_cast<int64_t>(args.workspace_size)});
  args.workspace = workspace.view.data;
  out.poison();
  lse.poison();
}

Result DeviceProblem::download() const {
  device.synchronize(args.stream);
  std::vector<uint8_t> bytes = lse.download();
  Result result{out.download(), std::vector<float>(bytes.size() / sizeof(float))};
  std::ranges::copy(bytes, reinterpret_cast<uint8_t *>(result.lse.data()));
  return result;
}

Result DeviceProblem::run(const mlac::Plan &plan) {
  prepare(plan);
  plan.run(args);
  return download();
}

} // namespace mla
