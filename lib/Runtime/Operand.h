// Checks on the tensors of a run. They cost a few comparisons; only a refusal builds a message.

#ifndef MLA_LIB_RUNTIME_OPERAND_H
#define MLA_LIB_RUNTIME_OPERAND_H

#include "mla/Runtime/Launcher.h"

#include <initializer_list>

namespace mla {

inline constexpr int vectorAlignment = 16;
/// By mlac_dtype.
inline constexpr std::array dtypeBytes{2, 2, 1, 1, 4, 4, 1};

inline bool isPresent(const mlac_tensor &tensor) { return tensor.data || tensor.rank != 0; }

/// A tensor that is present, of an allowed type, with a sane shape and strides.
class Operand {
public:
  /// Sizes must fit an i32, unless `huge`.
  Operand(const char *name, const mlac_tensor &tensor, std::initializer_list<int32_t> dtypes,
          bool huge = false);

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

  [[noreturn]] void rejectShape(std::string_view form) const;

  int64_t size(int axis) const { return tensor.shape[axis]; }
  /// In bytes. An axis with one entry, whose stride means nothing, has the one that leaves no gap.
  int64_t stride(int axis) const { return strides[axis]; }

  const char *const name;
  void *const data;
  const int rank;
  int64_t elements = 1;

private:
  [[noreturn]] void rejectSize(int axis, const char *bound, int64_t wanted,
                               const char *meaning) const;

  const mlac_tensor &tensor;
  int elementBytes;
  int64_t strides[MLAC_MAX_RANK];
};

/// A dense i32 or f32 vector.
inline Operand vectorOperand(const char *name, const mlac_tensor &tensor, int32_t dtype,
                             const char *form) {
  return Operand(name, tensor, {dtype}).hasRank(1, form).isDense();
}

inline void *scalarOperand(const char *name, const mlac_tensor &tensor) {
  return Operand(name, tensor, {MLAC_F32}).isScalar().data;
}

/// These check tensors that several operations take, and set the kernel's arguments for them.
void bindCache(const KernelSpec &spec, const mlac_tensor &kv, const mlac_tensor &scale,
               KernelArguments &arguments);
void bindOutputs(const KernelSpec &spec, const mlac_tensor &out, const mlac_tensor &lse,
                 int64_t tokens, KernelArguments &arguments);
void checkWorkspace(const void *workspace, size_t size, size_t needed);

} // namespace mla

#endif // MLA_LIB_RUNTIME_OPERAND_H
