// The fields of the C API's structures, for bindings and for the checks that visit every tensor.

#ifndef MLA_LIB_RUNTIME_FIELDS_H
#define MLA_LIB_RUNTIME_FIELDS_H

#include "mlac/mlac.h"

#include <array>
#include <type_traits>

// clang-format off
#define MLA_CACHE_FIELDS(F) F(cache.format) F(cache.latent) F(cache.rotary) F(cache.page_size)
#define MLA_FIELDS_mlac_format_info(F) \
  F(name) F(aliases) F(latent) F(rotary) F(dtype) F(has_tensor_scale) F(row_bytes) \
  F(padded_row_bytes) F(aside) F(aside_bytes) F(aside_dtype) F(page_alignment)
#define MLA_FIELDS_mlac_format_query(F) F(name) F(target) F(latent) F(rotary) F(kv) F(kv_scale)
#define MLA_FIELDS_mlac_context_desc(F) F(backend) F(device) F(target)
#define MLA_FIELDS_mlac_device_info(F) F(backend) F(device) F(compute_units) F(target) F(name)
#define MLA_FIELDS_mlac_decode_desc(F) \
  MLA_CACHE_FIELDS(F) F(heads) F(max_queries) F(q_dtype) F(out_dtype) F(indexing) F(precision) \
  F(flags) F(batch_hint) F(length_hint) F(schedule) F(workgroups) F(reserved) F(variant) \
  F(score_mod) F(mask_mod) F(extra_format) F(extra_page_size)
#define MLA_FIELDS_mlac_decode_args(F) \
  F(q) F(q_scale) F(kv) F(kv_scale) F(qo_indptr) F(kv_indptr) F(indices) F(last_page_len) \
  F(lengths) F(sinks) F(out) F(lse) F(sm_scale) F(soft_cap) F(workspace) F(workspace_size) \
  F(stream) F(q_rotary) F(extra_kv) F(extra_kv_scale) F(extra_indices) F(extra_lengths) \
  F(tree_mask) F(global_lengths) F(q_scale_value) F(kv_scale_value) F(extra_kv_scale_value) \
  F(max_queries) F(window) F(cp_world_size) F(cp_rank) F(cp_interleave)
#define MLA_FIELDS_mlac_merge_desc(F) F(heads) F(latent) F(parts_dtype) F(out_dtype) F(flags)
#define MLA_FIELDS_mlac_merge_args(F) F(parts) F(part_lse) F(out) F(lse) F(stream)
#define MLA_FIELDS_mlac_append_desc(F) MLA_CACHE_FIELDS(F) F(input_dtype) F(flags)
#define MLA_FIELDS_mlac_append_args(F) \
  F(latent) F(rotary) F(slots) F(kv) F(kv_scale) F(stream) F(kv_scale_value) F(reserved)
#define MLA_FIELDS_mlac_quantize_desc(F) F(input_dtype) F(output_dtype) F(flags)
#define MLA_FIELDS_mlac_quantize_args(F) \
  F(input) F(output) F(scale) F(workspace) F(workspace_size) F(stream) F(scale_value) F(reserved)

#define MLA_STRUCTURES(X) \
  X(mlac_format_info) X(mlac_format_query) X(mlac_context_desc) X(mlac_device_info) \
  X(mlac_decode_desc) X(mlac_decode_args) X(mlac_merge_desc) X(mlac_merge_args) \
  X(mlac_append_desc) X(mlac_append_args) X(mlac_quantize_desc) X(mlac_quantize_args)
// clang-format on

namespace mla {

template <typename T>
constexpr int32_t fieldType = std::is_same_v<T, mlac_tensor> ? MLAC_FIELD_TENSOR
                              : std::is_same_v<T, int32_t>   ? MLAC_FIELD_I32
                              : std::is_same_v<T, uint32_t>  ? MLAC_FIELD_U32
                              : std::is_same_v<T, float>     ? MLAC_FIELD_F32
                              : std::is_same_v<T, size_t>    ? MLAC_FIELD_SIZE
                              : std::is_same_v<T, void *>    ? MLAC_FIELD_POINTER
                                                             : MLAC_FIELD_TEXT;

/// As mlac_fields gives it. A test holds each against the header's text.
template <typename Structure>
constexpr std::array<mlac_field, 0> fieldTable{};

#define MLA_FIELD(member)                                                                          \
  mlac_field{#member, fieldType<decltype(Structure{}.member)>, offsetof(Structure, member)},
#define MLA_TABLE(type)                                                                            \
  template <>                                                                                      \
  inline constexpr auto fieldTable<type> = [] {                                                    \
    using Structure = type;                                                                        \
    return std::array{MLA_FIELD(struct_size) MLA_FIELDS_##type(MLA_FIELD)                          \
                          mlac_field{nullptr, 0, sizeof(type)}};                                   \
  }();
MLA_STRUCTURES(MLA_TABLE)
#undef MLA_TABLE
#undef MLA_FIELD

} // namespace mla

#endif // MLA_LIB_RUNTIME_FIELDS_H
