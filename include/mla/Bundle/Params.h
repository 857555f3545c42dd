// What a kernel can be told about each of its operands. A parameter's name is its operand's, a dot,
// and its property's; the operand's own name stands for its address, or for a scalar's value. The
// compiler's parameters, the runtime's arguments and the reference follow from these tables.

#ifndef MLA_BUNDLE_PARAMS_H
#define MLA_BUNDLE_PARAMS_H

#include "mla/Bundle/Kernel.h"

// X(kind, member, name, meaning). The kind says which properties it has.
// clang-format off
#define MLA_OPERANDS(X) \
  X(I32, workgroups, "workgroups", "how many workgroups share the tokens or the items") \
  X(I32, evenWorkgroups, "even_workgroups", "decode: how many of those share sequences of equal lengths; from 1 to `workgroups`") \
  X(Tensor, q, "q", "decode: `[tokens, heads, latent]`, or the whole of Q for a kernel that lacks `q_rotary`") \
  X(Tensor, qRotary, "q_rotary", "decode: `[tokens, heads, rotary]`; for a Q in one piece, `q` plus the latent part's bytes") \
  X(Tensor, qScale, "q_scale", "decode: one f32, or null for its `value`") \
  X(Cache, kv, "kv", "decode and append: the cache") \
  X(Batch, batch, "batch", "decode: where each sequence has its query tokens and its cached ones") \
  X(Cache, extraKv, "extra_kv", "decode: the second cache") \
  X(Batch, extraBatch, "extra_batch", "decode: each query token's slots in that cache") \
  X(F32, smScale, "sm_scale", "decode: it multiplies the logits") \
  X(F32, softCap, "soft_cap", "decode: the cap on the logits") \
  X(Tensor, sinks, "sinks", "decode: f32 `[heads]`") \
  X(I32, window, "window", "decode: the positions in the sliding window, at least 1") \
  X(Tensor, treeMask, "tree_mask", "decode: bytes `[tokens, max_queries]`, with `stride0` below 2²³") \
  X(Shard, shard, "shard", "decode: which positions this rank holds") \
  X(Tensor, out, "out", "decode and merge: `[tokens, heads, latent]`") \
  X(Tensor, lse, "lse", "decode and merge: f32 `[tokens, heads]`, or null") \
  X(Workspace, scratch, "scratch", "decode: `scratch_bytes_per_workgroup` for each workgroup of the grid; it may hold anything") \
  X(Tensor, latent, "latent", "append: `[tokens, latent]`") \
  X(Tensor, rotary, "rotary", "append: `[tokens, rotary]`") \
  X(Tensor, slots, "slots", "append: each token's slot, or a negative number") \
  X(Tensor, parts, "parts", "merge: `[parts, tokens, heads, latent]`") \
  X(Tensor, partLse, "part_lse", "merge: f32 `[parts, tokens, heads]`") \
  X(Tensor, input, "input", "amax, quantize and stream: dense. Its `size0` is an i64, and for stream counts bytes in multiples of 16") \
  X(Tensor, output, "output", "quantize: dense. Stream: 16 bytes that it may write") \
  X(Tensor, scale, "scale", "quantize: one f32. If static it is read, or null for its `value`; otherwise it is written") \
  X(Tensor, maxima, "maxima", "amax and quantize: one f32 for each workgroup of amax")

// X(enumerator, member, name, type, meaning)
#define MLA_TENSOR_PROPERTIES(X) \
  X(Size0, size0, "size0", I32, "the entries along axis 0") \
  X(Size1, size1, "size1", I32, "along axis 1") \
  X(Stride0, stride0, "stride0", I64, "the bytes of a step along axis 0") \
  X(Stride1, stride1, "stride1", I64, "along axis 1") \
  X(Stride2, stride2, "stride2", I64, "along axis 2") \
  X(Number, value, "value", F32, "a scale's value, if its address is null")
#define MLA_CACHE_PROPERTIES(X) \
  X(Pages, pages, "pages", I32, "its pages; packed tokens have pages of 1") \
  X(PageStride, pageStride, "page_stride", I64, "the bytes from a page to the next") \
  X(TokenStride, tokenStride, "token_stride", I64, "from a token's row to the next; below 2³¹ over a page, and below 2²³") \
  X(RowBytes, rowBytes, "row_bytes", I32, "the bytes of a token's row, with the padding that append zeroes") \
  X(Scale, scale, "scale", Pointer, "the one f32 that scales it, or null; or else its first token's second row") \
  X(ScaleValue, scaleValue, "scale_value", F32, "that one scale, if `scale` is null") \
  X(ScaleStride, scaleStride, "scale_stride", I64, "the bytes from a token's second row to the next, within the same limits") \
  X(ScalePageStride, scalePageStride, "scale_page_stride", I64, "from a page's second rows to the next page's")
#define MLA_BATCH_PROPERTIES(X) \
  X(Size, size, "size", I32, "the sequences; in a sparse decode each query token is one") \
  X(MaxQueries, maxQueries, "max_queries", I32, "the most query tokens of a sequence in this launch, up to the spec's") \
  X(QoIndptr, qoIndptr, "qo_indptr", Pointer, "`[size + 1]`, or null if each sequence has `max_queries`") \
  X(KvIndptr, kvIndptr, "kv_indptr", Pointer, "`[size + 1]`; it counts packed tokens, or the entries of a page list") \
  X(Indices, indices, "indices", Pointer, "a page list, a block table or sparse slots; with no entries, still one readable entry") \
  X(IndicesSize, indicesSize, "indices_size", I32, "the entries of the list, or of a table's row") \
  X(IndicesStride, indicesStride, "indices_stride", I64, "the bytes from a table's row to the next") \
  X(LastPageLen, lastPageLen, "last_page_len", Pointer, "`[size]`, for a page list with pages above 1") \
  X(TokensPerLength, tokensPerLength, "tokens_per_length", I32, "sparse: the query tokens that share an entry of `lengths`")
#define MLA_SHARD_PROPERTIES(X) \
  X(WorldSize, worldSize, "world_size", I32, "the ranks") \
  X(Rank, rank, "rank", I32, "this one") \
  X(Interleave, interleave, "interleave", I32, "the positions that each takes in turn")
#define MLA_WORKSPACE_PROPERTIES(X) \
  X(Nonce, nonce, "nonce", I64, "a number that no other call has had") \
  X(Counters, counters, "counters", Pointer, "in bundles of version 1: `counter_bytes_per_workgroup` for each workgroup, zeroed")
// Several kinds have these.
#define MLA_LENGTHS(X) \
  X(Lengths, lengths, "lengths", Pointer, "a length for each sequence. Of a shard: over all ranks. Sparse: the entries of a row that count, or null for all")
#define MLA_WIDE(X) \
  X(Wide, wide, "wide", I32, "a bit for each array of int64: `qo_indptr` or a tensor itself 1, `kv_indptr` 2, `indices` 4, `last_page_len` 8, `lengths` 16")

// X(kind, whether it has an address, its properties)
#define MLA_OPERAND_KINDS(X, P) \
  X(Tensor, true, MLA_TENSOR_PROPERTIES(P) MLA_WIDE(P)) \
  X(Cache, true, MLA_CACHE_PROPERTIES(P)) \
  X(Batch, false, MLA_BATCH_PROPERTIES(P) MLA_LENGTHS(P) MLA_WIDE(P)) \
  X(Shard, false, MLA_SHARD_PROPERTIES(P) MLA_LENGTHS(P) MLA_WIDE(P)) \
  X(Workspace, true, MLA_WORKSPACE_PROPERTIES(P))
#define MLA_PROPERTIES(X) \
  MLA_TENSOR_PROPERTIES(X) MLA_CACHE_PROPERTIES(X) MLA_BATCH_PROPERTIES(X) \
  MLA_SHARD_PROPERTIES(X) MLA_WORKSPACE_PROPERTIES(X) MLA_LENGTHS(X) MLA_WIDE(X)
// clang-format on

namespace mla {

enum class Property : uint8_t {
#define MLA_ENUMERATOR(enumerator, ...) enumerator,
  MLA_PROPERTIES(MLA_ENUMERATOR)
#undef MLA_ENUMERATOR
};

inline KernelParam describe(Property property) {
#define MLA_DESCRIBE(enumerator, member, name, type, meaning) {name, ParamType::type},
  static const KernelParam all[] = {MLA_PROPERTIES(MLA_DESCRIBE)};
#undef MLA_DESCRIBE
  return all[static_cast<size_t>(property)];
}

/// The bit of an operand's `wide` that says that this array of it has 64-bit entries. An operand
/// that is itself the array has bit 0.
constexpr int wideBit(Property array) {
  using enum Property;
  int bit = 1;
  for (Property each : {QoIndptr, KvIndptr, Indices, LastPageLen, Lengths}) {
    if (each == array)
      return bit;
    bit *= 2;
  }
  return 0;
}

} // namespace mla

#endif // MLA_BUNDLE_PARAMS_H
