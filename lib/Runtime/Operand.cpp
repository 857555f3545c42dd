#include "Operand.h"

#include <algorithm>
#include <climits>
#include <cmath>

namespace mla {
namespace {

/// No address space is larger, and sums of a few such spans cannot overflow.
constexpr int64_t maxSpan = int64_t{1} << 56;

[[noreturn]] void rejectType(const char *name, int32_t dtype, std::initializer_list<int32_t> list) {
  std::string allowed = nameOfDtype(*list.begin());
  for (int32_t each : list)
    allowed += each == *list.begin() ? "" : concat(" or ", nameOfDtype(each));
  reject(name, " has type ", nameOfDtype(dtype) ? nameOfDtype(dtype) : std::to_string(dtype),
         "; it must be ", allowed);
}

bool isAligned(const void *pointer, int alignment) {
  return (reinterpret_cast<uintptr_t>(pointer) & (alignment - 1)) == 0;
}

bool productFits(int64_t a, int64_t b, int64_t &product) {
  return !__builtin_mul_overflow(a, b, &product) && product <= maxSpan;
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
  elementBytes = bytesOfDtype(tensor.dtype);

  bool isEmpty = std::find(tensor.shape, tensor.shape + rank, 0) != tensor.shape + rank;
  int64_t span = elementBytes;
  for (int axis = rank - 1; axis >= 0; --axis) {
    int64_t count = sizes[axis] = tensor.shape[axis], step = tensor.strides[axis];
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

void Operand::drop(int axis) {
  for (--rank; axis < rank; ++axis) {
    sizes[axis] = sizes[axis + 1];
    strides[axis] = strides[axis + 1];
    axes[axis] = axes[axis + 1];
  }
}

void Operand::dropUnitAxes(int wanted) {
  for (int axis = rank - (wanted == 1 ? 1 : 2); axis >= 0 && rank > wanted; --axis)
    if (size(axis) == 1)
      drop(axis);
}

void Operand::mergeFirstAxes() {
  if (size(1) == 1)
    return drop(1);
  if (size(0) > 1 && stride(0) != size(1) * stride(1))
    rejectStride(0, concat("; it must be ", size(1) * stride(1) / elementBytes,
                           ", so that one stride steps through the batch and its queries"));
  sizes[1] *= size(0);
  if (size(1) > INT_MAX)
    reject(name, " has ", size(1), " tokens; the limit is ", INT_MAX);
  drop(0);
}

const Operand &Operand::hasRows(int alignment) const {
  if (size(rank - 1) > 1 && stride(rank - 1) != elementBytes)
    rejectStride(rank - 1, "; it must be 1");
  if (!isAligned(data, alignment))
    reject(name, ".data is ", data, "; it must be a multiple of ", alignment);
  for (int axis = 0; axis < rank - 1; ++axis)
    if (size(axis) > 1 && (stride(axis) & (alignment - 1)) != 0)
      reject(name, ".strides[", +axes[axis], "] is ", stride(axis),
             " bytes; it must be a multiple of ", alignment, " bytes");
  return *this;
}

const Operand &Operand::isDense() const {
  int64_t wanted = elementBytes;
  for (int axis = rank - 1; axis >= 0; wanted *= size(axis--))
    if (size(axis) > 1 && stride(axis) != wanted)
      rejectStride(axis,
                   concat("; it must be ", wanted / elementBytes, ", so that there are no gaps"));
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
      rejectStride(axis, ", which makes its elements overlap");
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
  for (int axis = 0; axis < tensor.rank; ++axis)
    shape += concat(axis ? ", " : "", tensor.shape[axis]);
  reject(name, " has shape [", shape, "]; it must be ", form);
}

void Operand::rejectSize(int axis, const char *bound, int64_t wanted, const char *meaning) const {
  bool isMerged = size(axis) != tensor.shape[axes[axis]];
  reject(name, isMerged ? "'s batch times its queries" : concat(".shape[", +axes[axis], "]"),
         " is ", size(axis), "; it must be ", bound, wanted, ", ", meaning);
}

void Operand::rejectStride(int axis, const std::string &why) const {
  reject(name, ".strides[", +axes[axis], "] is ", tensor.strides[axes[axis]], why);
}

Operand indexOperand(const KernelSpec &spec, const char *name, const mlac_tensor &tensor,
                     int64_t &wide, int bit) {
  if (tensor.dtype == MLAC_I64 && isPresent(tensor)) {
    if (!spec.wideIndices)
      reject(name, " has type i64, but the plan was made without MLAC_WIDE_INDICES");
    wide |= bit;
  }
  return {name, tensor, {MLAC_I32, spec.wideIndices ? MLAC_I64 : MLAC_I32}};
}

float positive(const char *name, float value) {
  if (!std::isfinite(value) || value <= 0)
    reject(name, " is ", value, "; it must be finite and above 0");
  return value;
}

void bindScale(const char *name, const mlac_tensor &tensor, float value, void *&pointer,
               float &number) {
  if (value == 0)
    pointer = Operand(name, tensor, {MLAC_F32}).isScalar().data;
  else if (isPresent(tensor))
    reject(name, " and ", name, "_value are both given; a scale is one or the other");
  else
    number = positive(name, value);
}

void bindOutputs(const KernelSpec &spec, const mlac_tensor &outTensor, const mlac_tensor &lseTensor,
                 int64_t tokens, KernelArguments &arguments) {
  Operand out("out", outTensor, {dtypeOf(spec.outputType)});
  out.withTokens(3).hasRank(3, "[tokens, heads, latent]");
  out.hasAtLeast(0, tokens, "the input's tokens").hasSize(1, spec.heads, "the plan's heads");
  out.hasSize(2, spec.latent, "the plan's latent").hasRows(vectorAlignment).hasNoOverlap();
  out.bindTo(arguments.out);
  if (!isPresent(lseTensor))
    return;
  Operand lse("lse", lseTensor, {MLAC_F32});
  lse.withTokens(2).hasRank(2, "[tokens, heads]").hasAtLeast(0, tokens, "the input's tokens");
  lse.hasSize(1, spec.heads, "the plan's heads").hasNoOverlap().bindTo(arguments.lse);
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
