// What a kernel can be told about each of its operands. A parameter's name is its operand's, a dot,
// and its property's; the operand's own name stands for its address, or for a scalar's value.

#ifndef MLA_BUNDLE_PARAMS_H
#define MLA_BUNDLE_PARAMS_H

#include "mla/Bundle/Kernel.h"

// X(enumerator, name, type)
#define MLA_PROPERTIES(X)                                                                          \
  /* Tensors. Strides count bytes. */                                                              \
  X(Size0, "size0", I32)                                                                           \
  X(Size1, "size1", I32)                                                                           \
  X(Stride0, "stride0", I64)                                                                       \
  X(Stride1, "stride1", I64)                                                                       \
  X(Stride2, "stride2", I64)                                                                       \
  X(Number, "value", F32)                                                                          \
  X(Wide, "wide", I32)                                                                             \
  /* Caches. */                                                                                    \
  X(Pages, "pages", I32)                                                                           \
  X(PageStride, "page_stride", I64)                                                                \
  X(TokenStride, "token_stride", I64)                                                              \
  X(Scale, "scale", Pointer)                                                                       \
  X(ScaleValue, "scale_value", F32)                                                                \
  X(ScaleStride, "scale_stride", I64)                                                              \
  X(ScalePageStride, "scale_page_stride", I64)                                                     \
  /* Batches. */                                                                                   \
  X(Size, "size", I32)                                                                             \
  X(MaxQueries, "max_queries", I32)                                                                \
  X(QoIndptr, "qo_indptr", Pointer)                                                                \
  X(KvIndptr, "kv_indptr", Pointer)                                                                \
  X(Indices, "indices", Pointer)                                                                   \
  X(IndicesSize, "indices_size", I32)                                                              \
  X(IndicesStride, "indices_stride", I64)                                                          \
  X(LastPageLen, "last_page_len", Pointer)                                                         \
  X(Lengths, "lengths", Pointer)                                                                   \
  /* Shards of a context. */                                                                       \
  X(WorldSize, "world_size", I32)                                                                  \
  X(Rank, "rank", I32)                                                                             \
  X(Interleave, "interleave", I32)                                                                 \
  /* The workspace. */                                                                             \
  X(Nonce, "nonce", I64)

namespace mla {

enum class Property : uint8_t {
#define MLA_ENUMERATOR(enumerator, name, type) enumerator,
  MLA_PROPERTIES(MLA_ENUMERATOR)
#undef MLA_ENUMERATOR
};

inline KernelParam describe(Property property) {
#define MLA_DESCRIBE(enumerator, name, type) {name, ParamType::type},
  static const KernelParam all[] = {MLA_PROPERTIES(MLA_DESCRIBE)};
#undef MLA_DESCRIBE
  return all[static_cast<size_t>(property)];
}

/// The bit of an operand's `wide` that says that this array of it has 64-bit entries. An operand
/// that is itself the array has bit 0.
constexpr int wideBit(Property array) {
  return 1 << (static_cast<int>(array) - static_cast<int>(Property::QoIndptr));
}

} // namespace mla

#endif // MLA_BUNDLE_PARAMS_H
