/* The C API of mlac: MLA decode on AMD and NVIDIA GPUs. docs/c-api.md is its manual.
 *
 * Open a context on a device, make a plan for what does not change between calls, then run the plan
 * on your own tensors, stream and workspace. A run allocates nothing, never synchronizes, and can
 * be captured in a graph.
 *
 * Every structure starts with `struct_size`. Zero the structure, set that to its `sizeof`, and fill
 * in the rest; later releases only add fields at the end, for which zero keeps today's behaviour.
 * So a program runs unchanged with a later library. Every function may be called from any thread.
 */

#ifndef MLAC_MLAC_H
#define MLAC_MLAC_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define MLAC_API __attribute__((visibility("default")))
#define MLAC_ABI_VERSION 1
#define MLAC_MAX_RANK 4

/* ---- Errors and versions ---- */

typedef enum mlac_status {
  MLAC_OK = 0,
  MLAC_INVALID_ARGUMENT = 1,
  MLAC_NEWER_VERSION = 2, /* A file or structure comes from a later release. */
  MLAC_NO_DEVICE = 3,
  MLAC_NO_KERNEL = 4, /* No bundle has the kernel, and there is no compiler. */
  MLAC_COMPILE_FAILED = 5,
  MLAC_DRIVER_ERROR = 6,
  MLAC_IO_ERROR = 7,
  MLAC_OUT_OF_MEMORY = 8,
  MLAC_INTERNAL_ERROR = 9
} mlac_status;

/* Why this thread's last failed call failed. Valid until the thread's next failure. */
MLAC_API const char *mlac_last_error(void);
MLAC_API const char *mlac_version(void);
MLAC_API int32_t mlac_abi_version(void);

/* ---- Tensors ---- */

enum mlac_dtype {
  MLAC_BF16 = 0,
  MLAC_F16 = 1,
  MLAC_FP8 = 2,      /* OCP e4m3 */
  MLAC_FP8_FNUZ = 3, /* e4m3fnuz */
  MLAC_F32 = 4,
  MLAC_I32 = 5,
  MLAC_U8 = 6, /* Bytes: booleans, scales, a cache of mixed types, or fp8 in the plan's encoding. */
  MLAC_I64 = 7,
  MLAC_FP8_E5M2 = 8
};

/* A view of device memory. Strides count elements. A tensor of all zeros is absent. */
typedef struct mlac_tensor {
  void *data;
  int32_t dtype; /* mlac_dtype */
  int32_t rank;
  int64_t shape[MLAC_MAX_RANK];
  int64_t strides[MLAC_MAX_RANK];
} mlac_tensor;

/* A row-major tensor with no gaps. */
static inline mlac_tensor mlac_dense_tensor(void *data, int32_t dtype, int32_t rank,
                                            const int64_t *shape) {
  mlac_tensor tensor = {data, dtype, rank, {0}, {0}};
  int64_t stride = 1;
  for (int32_t i = (rank < MLAC_MAX_RANK ? rank : MLAC_MAX_RANK) - 1; i >= 0; --i) {
    tensor.shape[i] = shape[i];
    tensor.strides[i] = stride;
    stride *= shape[i];
  }
  return tensor;
}

/* ---- Cache formats ----
 *
 * Formats are numbered from 0, and keep their numbers. docs/reference/formats.md lists them all,
 * and mlac_find_format gives the number of any. */

enum mlac_kv_format {
  MLAC_KV_BF16 = 0,
  MLAC_KV_F16 = 1,
  MLAC_KV_FP8 = 2,
  MLAC_KV_FP8_FNUZ = 3,
  MLAC_KV_MXFP4 = 4,
  MLAC_KV_FP8_BLOCK = 5
};

/* What a cache holds. DeepSeek-V3 and Kimi have 512 latent and 64 rotary values a token. In
 * DeepSeek-V4 all 512 values are both K and V, so it has 512 and 0. */
typedef struct mlac_cache_desc {
  int32_t format; /* mlac_kv_format, or from mlac_find_format */
  int32_t latent;
  int32_t rotary;
  int32_t page_size; /* 1 for packed tokens. */
} mlac_cache_desc;

/* Where a token's second row is, in the formats that have one. */
enum mlac_aside {
  MLAC_ASIDE_NONE = 0,
  MLAC_ASIDE_IN_TENSOR = 1,      /* In `kv_scale`, a row for each slot. */
  MLAC_ASIDE_AFTER_PAGE_ROWS = 2 /* In `kv`: a page has all first rows, and then all second ones. */
};

typedef struct mlac_format_info {
  size_t struct_size;
  const char *name;    /* These two live as long as the library. */
  const char *aliases; /* What engines call it, with spaces between. */
  int32_t latent;      /* The widths that it requires, or -1 for any. */
  int32_t rotary;
  int32_t dtype;            /* Of `kv`. One with a byte to an element may be MLAC_U8 too. */
  int32_t has_tensor_scale; /* Whether one f32 scales all of its values. */
  int32_t row_bytes;        /* A token's row. */
  int32_t padded_row_bytes; /* A longer row that `kv` may have, whose end `append` zeroes; or 0. */
  int32_t aside;            /* mlac_aside */
  int32_t aside_bytes;      /* A token's second row. */
  int32_t aside_dtype;      /* Of `kv_scale`, if that holds those rows. */
  int32_t page_alignment;   /* Engines start pages at multiples of this. mlac needs only 16. */
} mlac_format_info;

/* What a caller knows of a cache. */
typedef struct mlac_format_query {
  size_t struct_size;
  const char *name;   /* mlac's or an engine's, in any case; null to go by the tensors alone. */
  const char *target; /* Null if unknown. On gfx942 engines mean e4m3fnuz by their names. */
  int32_t latent;     /* Negative if unknown. */
  int32_t rotary;
  mlac_tensor kv; /* Either may be absent. Only types and shapes count. */
  mlac_tensor kv_scale;
} mlac_format_query;

MLAC_API int32_t mlac_format_count(void);
/* The sizes are for the widths of `cache`, or for those that the format requires. */
MLAC_API mlac_status mlac_describe_format(const mlac_cache_desc *cache, mlac_format_info *info);
/* Refuses a query that fits no format, or several, which its message then names. */
MLAC_API mlac_status mlac_find_format(const mlac_format_query *query, int32_t *format);

/* ---- Contexts ---- */

typedef struct mlac_context mlac_context;

enum mlac_backend {
  MLAC_BACKEND_AUTO = 0, /* The target's vendor, or whichever has a GPU. Never the simulator. */
  MLAC_BACKEND_HIP = 1,
  MLAC_BACKEND_CUDA = 2,
  MLAC_BACKEND_SIMULATOR = 3 /* Runs AMD code objects on the CPU, slowly. */
};

typedef struct mlac_context_desc {
  size_t struct_size;
  int32_t backend; /* mlac_backend */
  int32_t device;  /* The backend's device number. The simulator counts its devices of `target`. */
  /* "gfx950", "gfx942" or "sm_90a". Null means the device's own, and gfx950 on the simulator. */
  const char *target;
} mlac_context_desc;

typedef struct mlac_device_info {
  size_t struct_size;
  int32_t backend;
  int32_t device;
  int32_t compute_units;
  const char *target; /* These two live as long as the context. */
  const char *name;
} mlac_device_info;

MLAC_API mlac_status mlac_context_create(const mlac_context_desc *desc, mlac_context **context);
/* Plans made from the context stay usable. */
MLAC_API void mlac_context_destroy(mlac_context *context);
MLAC_API mlac_status mlac_context_info(const mlac_context *context, mlac_device_info *info);

/* Adds prebuilt kernels, which plans prefer to compiling. `data` is copied. */
MLAC_API mlac_status mlac_load_bundle(mlac_context *context, const void *data, size_t size);
MLAC_API mlac_status mlac_load_bundle_file(mlac_context *context, const char *path);
/* Adds a table from `mla-bench --tune`, whose schedules later plans take for the shapes it has. */
MLAC_API mlac_status mlac_load_tuning_file(mlac_context *context, const char *path);

/* Device memory, for programs that do not link HIP or CUDA. Copies finish before they return. */
MLAC_API mlac_status mlac_malloc(mlac_context *context, size_t size, void **pointer);
MLAC_API mlac_status mlac_free(mlac_context *context, void *pointer);
MLAC_API mlac_status mlac_copy_to_device(mlac_context *context, void *to, const void *from,
                                         size_t size);
MLAC_API mlac_status mlac_copy_to_host(mlac_context *context, void *to, const void *from,
                                       size_t size);
/* Here and below, a stream is a hipStream_t or a CUstream, or null for the default stream. */
MLAC_API mlac_status mlac_synchronize(mlac_context *context, void *stream);

/* ---- Plans ----
 *
 * Making a plan may compile and allocates, so do it outside graph capture. A plan holds no length,
 * no address and no state, and so serves every step, layer, stream and thread. Runs with different
 * outputs and workspaces may overlap in any way. An output or a workspace that shares memory with
 * another tensor of its run is refused. A captured graph uses the plan's kernel, so keep the plan
 * for as long as the graph. */

typedef struct mlac_plan mlac_plan;

MLAC_API void mlac_plan_destroy(mlac_plan *plan);
/* The bytes of workspace that any run of the plan needs. It may hold anything. */
MLAC_API size_t mlac_plan_workspace_size(const mlac_plan *plan);
/* JSON for people: the kernel's spec, schedule, resources and origin. Lives as long as the plan. */
MLAC_API const char *mlac_plan_describe(const mlac_plan *plan);

enum mlac_flags {
  /* Each run first waits for its stream, reads its indices back and names the first bad one. For
   * debugging; it cannot be captured. This is the one flag that every kind of plan takes. */
  MLAC_CHECKED = 1 << 0,
  MLAC_NON_CAUSAL = 1 << 1,
  MLAC_SOFT_CAP = 1 << 2,
  MLAC_SINKS = 1 << 3,
  MLAC_BATCH_INVARIANT = 1 << 4, /* A row's bits do not depend on the rest of its batch. */
  /* Runs give a scale: for `input`, or with a 16-bit Q. With MLAC_FAST and an fp8 or fp8_fnuz
   * cache, Q is divided by it and rounded to fp8, saturating. Other decodes accept it and do not
   * use it. */
  MLAC_STATIC_SCALE = 1 << 5,
  /* Every run gives `qo_indptr`, and a prebuilt kernel for any larger count may serve. */
  MLAC_RAGGED_QUERIES = 1 << 6,
  /* Runs give the arguments of these masks, none of which goes with MLAC_SPARSE. */
  MLAC_WINDOW = 1 << 7,
  MLAC_TREE_MASK = 1 << 8,
  MLAC_CONTEXT_PARALLEL = 1 << 9,
  /* Each of a decode's or an append's i32 tensors may be i64 instead, from run to run. */
  MLAC_WIDE_INDICES = 1 << 10
};

/* ---- Decode ---- */

enum mlac_indexing {
  MLAC_PACKED = 0,      /* kv_indptr counts tokens. */
  MLAC_PAGE_LIST = 1,   /* kv_indptr counts pages; indices; last_page_len above page size 1. */
  MLAC_BLOCK_TABLE = 2, /* indices [batch, pages]; lengths. */
  MLAC_SPARSE = 3       /* indices [tokens, k] are slots, -1 for none; lengths is optional. */
};

enum mlac_precision { MLAC_ACCURATE = 0, MLAC_FAST = 1 };

typedef struct mlac_decode_desc {
  size_t struct_size;
  mlac_cache_desc cache;
  int32_t heads;
  int32_t max_queries; /* The most query tokens in one sequence. Runs may have fewer. */
  int32_t q_dtype;     /* mlac_dtype */
  int32_t out_dtype;   /* mlac_dtype */
  int32_t indexing;    /* mlac_indexing */
  int32_t precision;   /* mlac_precision */
  uint32_t flags;      /* mlac_flags */
  /* These choose the schedule, and never limit what a run may pass. 0 or null if unknown. */
  int32_t batch_hint;
  int32_t length_hint;
  const char *schedule; /* Overrides, as "name=value,name=value". */
  int32_t workgroups;   /* How many share the tokens, up to 1024. 0 fills the device. */
  int32_t reserved;     /* Zero. */
  /* Null for the plain decode, or the name under which a loaded bundle has a changed one. */
  const char *variant;
  /* Null, or one func.func of elementwise ops, as MLIR. They are compiled into the kernel.
   *   score_mod: (f32 score, i32 head, i32 query position, i32 key position) -> f32
   *   mask_mod: (i32 head, i32 query position, i32 key position) -> i1, true for a visible key */
  const char *score_mod;
  const char *mask_mod;
  /* A sparse decode's second cache, with the same widths. There is none if its page size is 0. */
  int32_t extra_format;
  int32_t extra_page_size;
} mlac_decode_desc;

/* In place of `tokens`, a tensor may have the two axes [batch, queries], if one stride steps
 * through both. Caches, indices and lengths may have further axes of size 1. */
typedef struct mlac_decode_args {
  size_t struct_size;
  mlac_tensor q;       /* [tokens, heads, latent + rotary], or without the rotary part: q_rotary */
  mlac_tensor q_scale; /* f32 [1], for an fp8 Q or MLAC_STATIC_SCALE */
  /* [pages, page_size, width] or [slots, width]. With MLAC_ASIDE_AFTER_PAGE_ROWS the width has both
   * rows, a page has no gaps, and it may be [pages, >= page_size * width] too. */
  mlac_tensor kv;
  /* f32 [1] for a format with one scale. With MLAC_ASIDE_IN_TENSOR, rows in either form of `kv`,
   * which may be more and longer than it needs. */
  mlac_tensor kv_scale;
  mlac_tensor qo_indptr;     /* i32 [>= batch + 1]; absent: sequences share the tokens equally */
  mlac_tensor kv_indptr;     /* i32 [batch + 1] */
  mlac_tensor indices;       /* i32; see mlac_indexing */
  mlac_tensor last_page_len; /* i32 [batch] */
  mlac_tensor lengths;       /* i32 [batch]. Sparse: [tokens], or [batch] if `q` has that axis. */
  mlac_tensor sinks;         /* f32 [heads] */
  mlac_tensor out;           /* [>= tokens, heads, latent] */
  mlac_tensor lse;           /* f32 [>= tokens, heads]; optional */
  float sm_scale;            /* Positive, with no default: usually 1 / sqrt(latent + rotary). */
  float soft_cap;
  void *workspace;
  size_t workspace_size;
  void *stream;

  mlac_tensor q_rotary; /* [tokens, heads, rotary]; optional */
  /* The second cache, as the first. */
  mlac_tensor extra_kv;
  mlac_tensor extra_kv_scale;
  mlac_tensor extra_indices;
  mlac_tensor extra_lengths;
  /* u8 [tokens, queries]: which of its sequence's last query tokens each one sees. */
  mlac_tensor tree_mask;
  mlac_tensor global_lengths; /* i32 [batch]: over all ranks */
  /* Each is 0, or a scale in place of its tensor. */
  float q_scale_value;
  float kv_scale_value;
  float extra_kv_scale_value;
  /* 0, or this run's own limit, up to the plan's. With `qo_indptr` a lower one is faster. */
  int32_t max_queries;
  int32_t window; /* The positions that a query token sees, up to and with its own. */
  /* Token j is at position (j / cp_interleave * cp_world_size + cp_rank) * cp_interleave +
   * j % cp_interleave. */
  int32_t cp_world_size;
  int32_t cp_rank;
  int32_t cp_interleave; /* 0 means 1. */
} mlac_decode_args;

MLAC_API mlac_status mlac_plan_decode(mlac_context *context, const mlac_decode_desc *desc,
                                      mlac_plan **plan);
MLAC_API mlac_status mlac_decode(const mlac_plan *plan, const mlac_decode_args *args);

/* ---- Merge: combines results over disjoint sets of keys by their LSE ----
 *
 * A part whose LSE is infinite, of either sign, saw no key. */

typedef struct mlac_merge_desc {
  size_t struct_size;
  int32_t heads;
  int32_t latent;
  int32_t parts_dtype;
  int32_t out_dtype;
  uint32_t flags;
} mlac_merge_desc;

typedef struct mlac_merge_args {
  size_t struct_size;
  mlac_tensor parts;    /* [parts, tokens, heads, latent] */
  mlac_tensor part_lse; /* f32 [parts, tokens, heads] */
  mlac_tensor out;      /* [tokens, heads, latent] */
  mlac_tensor lse;      /* f32 [tokens, heads]; optional */
  void *stream;
} mlac_merge_args;

MLAC_API mlac_status mlac_plan_merge(mlac_context *context, const mlac_merge_desc *desc,
                                     mlac_plan **plan);
MLAC_API mlac_status mlac_merge(const mlac_plan *plan, const mlac_merge_args *args);

/* ---- Append: stores new tokens in their cache slots, in the cache's format ---- */

typedef struct mlac_append_desc {
  size_t struct_size;
  mlac_cache_desc cache;
  int32_t input_dtype;
  uint32_t flags;
} mlac_append_desc;

/* Each tensor may have further axes of size 1. */
typedef struct mlac_append_args {
  size_t struct_size;
  mlac_tensor latent; /* [tokens, latent] */
  mlac_tensor rotary; /* [tokens, rotary]; absent if there are no rotary values */
  /* i32 [tokens]: page * page_size + offset, or negative to skip. Nothing is stored for a slot past
   * the cache, and a decode that lists its page gives NaN. */
  mlac_tensor slots;
  mlac_tensor kv;       /* As for decode. */
  mlac_tensor kv_scale; /* One scale is read; second rows are written. */
  void *stream;
  float kv_scale_value; /* 0, or that one scale in place of its tensor. */
  int32_t reserved;     /* Zero. */
} mlac_append_args;

MLAC_API mlac_status mlac_plan_append(mlac_context *context, const mlac_append_desc *desc,
                                      mlac_plan **plan);
MLAC_API mlac_status mlac_append(const mlac_plan *plan, const mlac_append_args *args);

/* ---- Quantize: output = input / scale in fp8, saturating ---- */

typedef struct mlac_quantize_desc {
  size_t struct_size;
  int32_t input_dtype;
  int32_t output_dtype;
  uint32_t flags;
} mlac_quantize_desc;

typedef struct mlac_quantize_args {
  size_t struct_size;
  mlac_tensor input;  /* Any shape, dense. */
  mlac_tensor output; /* As many elements, dense. */
  /* f32 [1]. Read with MLAC_STATIC_SCALE. Otherwise it is set to the largest finite magnitude over
   * fp8's maximum, and at least FLT_MIN; or to 1 if that magnitude is 0. */
  mlac_tensor scale;
  void *workspace;
  size_t workspace_size;
  void *stream;
  float scale_value; /* 0, or a static scale in place of its tensor. */
  int32_t reserved;  /* Zero. */
} mlac_quantize_args;

MLAC_API mlac_status mlac_plan_quantize(mlac_context *context, const mlac_quantize_desc *desc,
                                        mlac_plan **plan);
MLAC_API mlac_status mlac_quantize(const mlac_plan *plan, const mlac_quantize_args *args);

/* ---- For bindings to other languages, which need not repeat the structures ---- */

enum mlac_field_type {
  MLAC_FIELD_TENSOR = 0,
  MLAC_FIELD_I32 = 1,
  MLAC_FIELD_U32 = 2,
  MLAC_FIELD_F32 = 3,
  MLAC_FIELD_SIZE = 4,
  MLAC_FIELD_POINTER = 5,
  MLAC_FIELD_TEXT = 6
};

typedef struct mlac_field {
  const char *name; /* As in C, such as "cache.latent". */
  int32_t type;     /* mlac_field_type */
  int32_t offset;
} mlac_field;

/* The fields of a structure that starts with `struct_size`, such as "mlac_decode_args", in order.
 * After them comes one with a null name, whose offset is the structure's size. Null if there is no
 * such structure. */
MLAC_API const mlac_field *mlac_fields(const char *structure);

#ifdef __cplusplus
}
#endif

#endif /* MLAC_MLAC_H */
