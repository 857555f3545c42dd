// Checks on the tensors of a run. They cost a few comparisons; only a refusal builds a message.

#ifndef MLA_LIB_RUNTIME_OPERAND_H
#define MLA_LIB_RUNTIME_OPERAND_H

#include "mla/Runtime/Launcher.h"

#include <initializer_list>

namespace mla {

inline constexpr int vectorAlignment = 16;

inline bool isPresent(const mlac_tensor &tensor) { return tensor.data || tensor.rank != 0; }

/// A tensor that is present, of an allowed type, with a sane shape and strides.
class Operand {
public:
  /// Sizes must fit an i32, unless `huge`.
  Operand(const char *name, const mlac_tensor &tensor, std::initializer_list<int32_t> dtypes,
          bool huge = false);

  /// Drops axes of one entry until there are only `wanted`: inner ones first, and the last one only
  /// for a vector.
  Operand &withoutUnitAxes(int wanted) {
    if (rank > wanted) [[unlikely]]
      dropUnitAxes(wanted);
    return *this;
  }
  /// If it has one more axis than `wanted`, the first two are [batch, queries], and become one.
  Operand &withTokens(int wanted) {
    if (rank == wanted + 1)
      mergeFirstAxes();
    return *this;
  }

  /// `form` describes the axes for a message, as "[tokens, heads]".
  const Operand &hasRank(int wanted, const char *form) const {
    if (rank != wanted)
      rejectShape(form);
    return *this;
  }
  const Operand &hasSize(int axis, int64_t wanted, const char *meaning) const {
    if (size(axis) != wanted)
      rejectSize(axis, "", wanted, meaning);
    return *this;
  }
  const Operand &hasAtLeast(int axis, int64_t wanted, const char *meaning) const {
    if (size(axis) < wanted)
      rejectSize(axis, "at least ", wanted, meaning);
    return *this;
  }
  /// The last axis has no gaps, and each row starts at a multiple of `alignment` bytes.
  const Operand &hasRows(int alignment) const;
  const Operand &isDense() const;
  /// No two elements share an address, as a tensor that is written needs.
  const Operand &hasNoOverlap() const;
  const Operand &isScalar() const;

  void bindTo(TensorArguments &arguments) const {
    arguments.data = data;
    arguments.size0 = sizes[0], arguments.size1 = sizes[1];
    arguments.stride0 = strides[0], arguments.stride1 = strides[1], arguments.stride2 = strides[2];
  }

  [[noreturn]] void rejectShape(std::string_view form) const;

  int64_t size(int axis) const { return sizes[axis]; }
  /// In bytes. An axis with one entry, whose stride means nothing, has the one that leaves no gap.
  int64_t stride(int axis) const { return strides[axis]; }

  const char *const name;
  void *const data;
  int rank;
  int elementBytes;
  int64_t elements = 1;

private:
  [[noreturn]] void rejectSize(int axis, const char *bound, int64_t wanted,
                               const char *meaning) const;

  [[noreturn]] void rejectStride(int axis, const std::string &why) const;
  void dropUnitAxes(int wanted);
  void mergeFirstAxes();
  void drop(int axis);

  const mlac_tensor &tensor;
  int64_t sizes[MLAC_MAX_RANK] = {}, strides[MLAC_MAX_RANK] = {};
  uint8_t axes[MLAC_MAX_RANK] = {0, 1, 2, 3}; ///< The caller's numbers for them, for messages.
};

/// A tensor of the type, which may come as bytes if an element is one.
inline Operand typedOperand(const char *name, const mlac_tensor &tensor, int32_t dtype) {
  return {name, tensor, {dtype, bytesOfDtype(dtype) == 1 ? MLAC_U8 : dtype}};
}

/// Indices or lengths. If they are int64, it sets `bit` in `wide`.
Operand indexOperand(const KernelSpec &spec, const char *name, const mlac_tensor &tensor,
                     int64_t &wide, int bit);

/// Refuses an argument that the plan would ignore.
inline void requireAbsent(bool isGiven, const char *name, const char *flag) {
  if (isGiven)
    reject(name, " is given, but the plan was made without ", flag);
}

float positive(const char *name, float value);

/// These check tensors that several operations take, and set the kernel's arguments for them.
/// A scale is a tensor, or else a value.
void bindScale(const char *name, const mlac_tensor &tensor, float value, void *&pointer,
               float &number);
void bindOutputs(const KernelSpec &spec, const mlac_tensor &out, const mlac_tensor &lse,
                 int64_t tokens, KernelArguments &arguments);
/// The arguments for one cache, with their names.
struct CacheTensors {
  const char *name, *scaleName;
  const mlac_tensor &kv, &scale;
  float scaleValue;
};
void bindCache(const CacheShape &shape, const CacheTensors &given, CacheArguments &arguments);
void checkWorkspace(const void *workspace, size_t size, size_t needed);

} // namespace mla

#endif // MLA_LIB_RUNTIME_OPERAND_H
