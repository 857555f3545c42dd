#include "mla/Runtime/DeviceProblem.h"

#include <algorithm>
#include <cstring>

namespace mla {
namespace {

constexpr uint8_t poisonByte = 0xFF;
/// Elements. It keeps every alignment that the rows had.
constexpr int64_t gap = 48;

/// Splits an axis into two, of which the second has `inner` entries.
void splitAxis(mlac_tensor &tensor, int axis, int64_t inner) {
  if (tensor.rank == 0 || tensor.rank == MLAC_MAX_RANK)
    return;
  for (int i = tensor.rank++; i > axis; --i) {
    tensor.shape[i] = tensor.shape[i - 1];
    tensor.strides[i] = tensor.strides[i - 1];
  }
  tensor.shape[axis + 1] = inner;
  tensor.shape[axis] /= inner;
  tensor.strides[axis] *= inner;
}

template <typename T>
DeviceTensor listOf(Device &device, int32_t dtype, const std::vector<T> &values) {
  return DeviceTensor(device, dtype, {std::ssize(values)}).upload(values);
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
  desc.flags = moreFlags;
  forEachField(spec, [&]<typename T>(SpecField field, const T &value, const T &usual) {
    desc.flags |= value == usual ? 0 : field.flag;
  });
  desc.extra_format = static_cast<int32_t>(spec.extraKvFormat);
  desc.extra_page_size = spec.extraPageSize;
  desc.score_mod = spec.scoreMod.c_str();
  desc.mask_mod = spec.maskMod.c_str();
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
  bytes = span * bytesOfDtype(dtype);
  bytesPerRow = shape.back() * bytesOfDtype(dtype);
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
        finer.push_back(offset + i * view.strides[axis] * bytesOfDtype(view.dtype));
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

DeviceSource::DeviceSource(Device &device, const Source &source, Forms forms) {
  const CacheShape &shape = source.shape;
  int64_t pages = source.slots / shape.pageSize, element = bytesOfDtype(shape.dtype);
  if (shape.aside == CacheFormat::AfterPageRows) {
    int64_t width = shape.axisBytes(), step = formatOf(shape.format).pagePadding;
    int64_t stride = (shape.pageSize * width + step - 1) / step * step;
    kvView = kv = DeviceTensor(device, shape.dtype, {pages, stride / element}, forms.gaps)
                      .upload(source.pages(stride));
    kvView.shape[1] = shape.pageSize * width / element;
    splitAxis(kvView, 1, width / element);
  } else {
    kvView = kv = DeviceTensor(device, shape.dtype,
                               {pages, shape.pageSize, source.bytesPerRow() / element}, forms.gaps)
                      .upload(source.kv);
  }
  if (forms.unitAxes)
    splitAxis(kvView, 1, 1);

  if (shape.aside == CacheFormat::InTensor) {
    int64_t columns = source.asideBytes / bytesOfDtype(shape.asideDtype);
    scaleView = kvScale =
        DeviceTensor(device, shape.asideDtype, {source.slots, columns}, forms.gaps)
            .upload(source.aside);
    for (int axis = 0; forms.unitAxes && axis < 2; ++axis)
      splitAxis(scaleView, axis, axis == 0 ? shape.pageSize : 1);
  } else if (forms.scaleValues) {
    scaleValue = source.kvScale;
  } else {
    scaleView = kvScale = listOf(device, MLAC_F32, std::vector{source.kvScale});
  }
}

void DeviceSource::downloadRows(Source &source) const {
  if (source.shape.aside == CacheFormat::AfterPageRows)
    return source.setPages(kv.download(), kv.view.shape[1] * bytesOfDtype(kv.view.dtype));
  source.kv = kv.download();
  if (source.shape.aside == CacheFormat::InTensor)
    source.aside = kvScale.download();
}

void DeviceProblem::uploadQuery(const Problem &problem, Forms forms) {
  const KernelSpec &spec = problem.spec;
  auto columnsOfQ = [&](int first, int count) {
    std::vector<uint8_t> bytes;
    for (auto row = problem.q.begin(); row != problem.q.end();
         row += problem.width() * bytesOf(spec.inputType))
      bytes.insert(bytes.end(), row + first * bytesOf(spec.inputType),
                   row + (first + count) * bytesOf(spec.inputType));
    return DeviceTensor(device, dtypeOf(spec.inputType), {problem.tokens, spec.heads, count},
                        forms.gaps)
        .upload(bytes);
  };
  args.q = q = columnsOfQ(0, forms.queryPair ? spec.latent : problem.width());
  if (forms.queryPair)
    args.q_rotary = qRotary = columnsOfQ(spec.latent, spec.rotary);
  if (forms.scaleValues)
    args.q_scale_value = problem.qScale;
  else
    args.q_scale = qScale = listOf(device, MLAC_F32, std::vector{problem.qScale});
}

void DeviceProblem::uploadIndices(const Problem &problem, Forms forms) {
  const KernelSpec &spec = problem.spec;
  auto upload = [&](mlac_tensor &view, DeviceTensor &tensor, const std::vector<int32_t> &values,
                    std::vector<int64_t> shape = {}) {
    bool isWide = spec.wideIndices && forms.narrowArrays % 2 == 0, isTable = !shape.empty();
    forms.narrowArrays /= 2;
    tensor = DeviceTensor(device, isWide ? MLAC_I64 : MLAC_I32,
                          isTable ? shape : std::vector{std::ssize(values)}, forms.gaps);
    view = isWide ? tensor.upload(std::vector<int64_t>(values.begin(), values.end()))
                  : tensor.upload(values);
    if (forms.unitAxes)
      splitAxis(view, 0, 1);
  };
  if (!problem.qoIndptr.empty())
    upload(args.qo_indptr, qoIndptr, problem.qoIndptr);
  if (!problem.kvIndptr.empty())
    upload(args.kv_indptr, kvIndptr, problem.kvIndptr);
  else
    upload(args.indices, indices, problem.indices, {problem.tableRows, problem.tableColumns});
  if (spec.indexing == Indexing::PageList) {
    upload(args.indices, indices, problem.indices);
    upload(args.last_page_len, lastPageLen, problem.lastPageLen);
  }
  if (spec.indexing == Indexing::BlockTable || !problem.lengths.empty())
    upload(args.lengths, lengths, problem.lengths);
  if (spec.contextParallel)
    upload(args.global_lengths, globalLengths, problem.globalLengths);
  if (const Source &second = problem.extra; spec.extraPageSize > 0) {
    upload(args.extra_indices, extra.indices, second.indices,
           {second.tableRows, second.tableColumns});
    if (!second.lengths.empty())
      upload(args.extra_lengths, extra.lengths, second.lengths);
  }
}

DeviceProblem::DeviceProblem(Device &device, const Problem &problem, Forms forms)
    : DeviceSource(device, problem, forms), device(device) {
  const KernelSpec &spec = problem.spec;
  args.kv = kvView;
  args.kv_scale = scaleView;
  args.kv_scale_value = scaleValue;
  if (spec.extraPageSize > 0) {
    extra = DeviceSource(device, problem.extra, forms);
    args.extra_kv = extra.kvView;
    args.extra_kv_scale = extra.scaleView;
    args.extra_kv_scale_value = extra.scaleValue;
  }
  uploadQuery(problem, forms);
  uploadIndices(problem, forms);
  if (spec.sinks)
    args.sinks = sinks = listOf(device, MLAC_F32, problem.sinks);
  if (spec.treeMask)
    args.tree_mask = treeMask =
        DeviceTensor(device, MLAC_U8, {problem.tokens, problem.treeColumns}, forms.gaps)
            .upload(problem.treeMask);
  args.out = out = DeviceTensor(device, dtypeOf(spec.outputType),
                                {problem.tokens, spec.heads, spec.latent}, forms.gaps);
  args.lse = lse = DeviceTensor(device, MLAC_F32, {problem.tokens, spec.heads}, forms.gaps);
  if (forms.batchAxis && problem.qoIndptr.empty())
    for (mlac_tensor *tensor : {&args.q, &args.q_rotary, &args.out, &args.lse, &args.tree_mask})
      splitAxis(*tensor, 0, spec.maxQueries);

  args.sm_scale = problem.smScale;
  args.soft_cap = problem.softCap;
  args.window = problem.window;
  args.cp_world_size = problem.worldSize;
  args.cp_rank = problem.rank;
  args.cp_interleave = problem.interleave;
}

void DeviceProblem::prepare(size_t workspaceSize) {
  args.workspace_size = workspaceSize;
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
