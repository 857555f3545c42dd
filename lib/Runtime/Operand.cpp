#include "Operand.h"

#include <algorithm>
#include <climits>

namespace mla {
namespace {

/// No address space is larger, and sums of a few such spans cannot overflow.
constexpr int64_t maxSpan = int64_t{1} << 56;
constexpr int64_t maxTokenStride = 8 << 20;

constexpr std::array dtypeNames{"bf16", "f16", "fp8", "fp8_fnuz", "f32", "i32", "u8"};

[[noreturn]] void rejectType(const char *name, int32_t dtype, std::initializer_list<int32_t> list) {
  std::string allowed;
  for (int32_t each : list)
    allowed += concat(allowed.empty() ? "" : " or ", dtypeNames[each]);
  bool known = dtype >= 0 && dtype < std::ssize(dtypeNames);
  reject(name, " has type ", known ? dtypeNames[dtype] : std::to_string(dtype), "; it must be ",
         allowed);
}

bool isAligned(const void *pointer, int alignment) {
  return (reinterpret_cast<uintptr_t>(pointer) & (alignment - 1)) == 0;
}

bool productFits(int64_t a, int64_t b, int64_t &product) {
  return !__builtin_mul_overflow(a, b, &product) && product <= maxSpan;
}

Operand cacheOperand(KvFormat format, const mlac_tensor &kv) {
  switch (format) {
  case KvFormat::BF16:
    return {"kv", kv, {MLAC_BF16}};
  case KvFormat::F16:
    return {"kv", kv, {MLAC_F16}};
  case KvFormat::FP8:
  case KvFormat::FP8Block:
    return {"kv", kv, {MLAC_FP8, MLAC_U8}};
  case KvFormat::FP8Fnuz:
    return {"kv", kv, {MLAC_FP8_FNUZ, MLAC_U8}};
  case KvFormat::MXFP4:
    break;
  }
  return {"kv", kv, {MLAC_U8}};
}

} // namespace

Operand::Operand(const char *name, const mlac_tensor &tensor, std::initializer_list<int32_t> dtypes,
                 bool huge)
    : name(name), data(tensor.data), rank(tensor.rank), tensor(tensor) {
  if (!isPresent(tensor))
    reject(name, " is missing; this plan needs it");
  if (std::ranges::find(dtypes, tensor.dtype) == dtypes.end())
    rejectType(name, tensor.dtype, dtypes);
  if (rank < 0 || rank > MLAC_MAX_RANK)
    reject(name, " has rank ", rank, "; it must be from 0 to ", MLAC_MAX_RANK);
  elementBytes = dtypeBytes[tensor.dtype];

  bool isEmpty = std::find(tensor.shape, tensor.shape + rank, 0) != tensor.shape + rank;
  int64_t span = elementBytes;
  for (int axis = rank - 1; axis >= 0; --axis) {
    int64_t count = size(axis), step = tensor.strides[axis];
    if (count < 0 || count > (huge ? maxSpan : INT_MAX) || !productFits(elements, count, elements))
      reject(name, ".shape[", axis, "] is ", count, ", which is ",
             count < 0 ? "negative" : "too large");
    strides[axis] = span;
    if (!isEmpty && count > 1 && (step < 0 || !productFits(step, elementBytes, strides[axis])))
      reject(name, ".strides[", axis, "] is ", step, ", which is ",
             step < 0 ? "negative" : "too large");
    if (!productFits(strides[axis], count, span))
      reject(name, " spans more memory than there can be, along axis ", axis);
  }
  if (!data && !isEmpty)
    reject(name, ".data is null");
  if (!isAligned(data, elementBytes))
    reject(name, ".data is ", data, "; it must be a multiple of ", elementBytes);
}

const Operand &Operand::hasRows(int alignment) const {
  if (stride(rank - 1) != elementBytes)
    reject(name, ".strides[", rank - 1, "] is ", tensor.strides[rank - 1], "; it must be 1");
  if (!isAligned(data, alignment))
    reject(name, ".data is ", data, "; it must be a multiple of ", alignment);
  for (int axis = 0; axis < rank - 1; ++axis)
    if (size(axis) > 1 && (stride(axis) & (alignment - 1)) != 0)
      reject(name, ".strides[", axis, "] is ", stride(axis), " bytes; it must be a multiple of ",
             alignment, " bytes");
  return *this;
}

const Operand &Operand::isDense() const {
  int64_t wanted = elementBytes;
  for (int axis = rank - 1; axis >= 0; wanted *= size(axis--))
    if (stride(axis) != wanted)
      reject(name, ".strides[", axis, "] is ", tensor.strides[axis], "; it must be ",
             wanted / elementBytes, ", so that there are no gaps");
  return *this;
}

// Each axis must step over the whole of every axis with a smaller stride.
const Operand &Operand::hasNoOverlap() const {
  for (int axis = 0; axis < rank && elements > 0; ++axis) {
    int64_t inside = elementBytes;
    for (int other = 0; other < rank; ++other)
      if (other != axis && stride(other) <= stride(axis))
        inside += (size(other) - 1) * stride(other);
    if (size(axis) > 1 && stride(axis) < inside)
      reject(name, ".strides[", axis, "] is ", tensor.strides[axis],
             ", which makes its elements overlap");
  }
  return *this;
}

const Operand &Operand::isScalar() const {
  if (elements != 1)
    rejectShape("a scalar or [1]");
  return *this;
}

void Operand::rejectShape(std::string_view form) const {
  std::string shape;
  for (int axis = 0; axis < rank; ++axis)
    shape += concat(axis ? ", " : "", size(axis));
  reject(name, " has shape [", shape, "]; it must be ", form);
}

void Operand::rejectSize(int axis, const char *bound, int64_t wanted, const char *meaning) const {
  reject(name, ".shape[", axis, "] is ", size(axis), "; it must be ", bound, wanted, ", ", meaning);
}

void bindCache(const KernelSpec &spec, const mlac_tensor &tensor, const mlac_tensor &scale,
               KernelArguments &arguments) {
  Operand kv = cacheOperand(spec.kvFormat, tensor);
  if (kv.rank < 2 || (kv.rank == 4 && kv.size(2) != 1))
    kv.rejectShape("[pages, page_size, width], [pages, page_size, 1, width] or [slots, width]");
  int width = rowBytes(spec.kvFormat, spec.latent, spec.rotary) / dtypeBytes[tensor.dtype];
  kv.hasSize(kv.rank - 1, width, "the width of a token in the plan's cache format");
  kv.hasRows(vectorAlignment).hasNoOverlap();

  if (kv.rank > 2)
    kv.hasSize(1, spec.pageSize, "the plan's page_size");
  else if (kv.size(0) % spec.pageSize != 0)
    reject("kv has ", kv.size(0), " slots; they must fill pages of ", spec.pageSize);
  int64_t slots = kv.rank > 2 ? kv.size(0) * spec.pageSize : kv.size(0);
  if (slots > INT_MAX)
    reject("kv has ", slots, " slots; the limit is ", INT_MAX);
  int64_t tokenStride = kv.stride(kv.rank > 2 && spec.pageSize > 1 ? 1 : 0);
  if (tokenStride >= maxTokenStride)
    reject("kv's tokens are ", tokenStride, " bytes apart; the limit is ", maxTokenStride - 1);
  arguments.kv = kv.data;
  arguments.kvPages = kv.rank > 2 ? kv.size(0) : slots / spec.pageSize;
  arguments.kvTokenStride = tokenStride;
  arguments.kvPageStride = kv.rank > 2 ? kv.stride(0) : tokenStride * spec.pageSize;

  if (hasTensorScale(spec.kvFormat)) {
    arguments.kvScale = scalarOperand("kv_scale", scale);
  } else if (spec.kvFormat == KvFormat::MXFP4) {
    Operand scales("kv_scale", scale, {MLAC_U8});
    scales.hasRank(2, "[slots, blocks]").hasAtLeast(0, slots, "the cache's slots");
    scales.hasAtLeast(1, (spec.latent + spec.rotary) / mxBlock, "one for every 32 values");
    scales.hasRows(1).hasNoOverlap();
    if (scales.stride(0) >= maxTokenStride)
      reject("kv_scale's rows are ", scales.stride(0), " bytes apart; the limit is ",
             maxTokenStride - 1);
    arguments.kvScale = scales.data;
    arguments.kvScaleStride = scales.stride(0);
    arguments.kvScalePageStride = scales.stride(0) * spec.pageSize;
  }
}

void bindOutputs(const KernelSpec &spec, const mlac_tensor &outTensor, const mlac_tensor &lseTensor,
                 int64_t tokens, KernelArguments &arguments) {
  Operand out("out", outTensor, {static_cast<int32_t>(spec.outputType)});
  out.hasRank(3, "[tokens, heads, latent]").hasAtLeast(0, tokens, "the input's tokens");
  out.hasSize(1, spec.heads, "the plan's heads").hasSize(2, spec.latent, "the plan's latent");
  out.hasRows(vectorAlignment).hasNoOverlap();
  arguments.out = out.data;
  arguments.outStride0 = out.stride(0);
  arguments.outStride1 = out.stride(1);
  if (!isPresent(lseTensor))
    return;
  Operand lse("lse", lseTensor, {MLAC_F32});
  lse.hasRank(2, "[tokens, heads]").hasAtLeast(0, tokens, "the input's tokens");
  lse.hasSize(1, spec.heads, "the plan's heads").hasNoOverlap();
  arguments.lse = lse.data;
  arguments.lseStride0 = lse.stride(0);
  arguments.lseStride1 = lse.stride(1);
}

void checkWorkspace(const void *workspace, size_t size, size_t needed) {
  if (size < needed)
    reject("workspace_size is ", size, "; this plan needs ", needed, " bytes");
  if (needed > 0 && !workspace)
    reject("workspace is null; this plan needs ", needed, " bytes");
  if (needed > 0 && !isAligned(workspace, vectorAlignment))
    reject("workspace is ", workspace, "; it must be a multiple of ", vectorAlignment);
}

} // namespace mla
