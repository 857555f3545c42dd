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
  MLAC_U8 = 6 /* Bytes: mxfp4 and its scales, fp8_block rows, or fp8 in the plan's encoding. */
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

enum mlac_kv_format {
  MLAC_KV_BF16 = 0,
  MLAC_KV_F16 = 1,
  MLAC_KV_FP8 = 2,
  MLAC_KV_FP8_FNUZ = 3,
  MLAC_KV_MXFP4 = 4,
  MLAC_KV_FP8_BLOCK = 5
};

/* What a cache holds. DeepSeek and Kimi have 512 latent and 64 rotary values a token. */
typedef struct mlac_cache_desc {
  int32_t format; /* mlac_kv_format */
  int32_t latent;
  int32_t rotary;
  int32_t page_size; /* 1 for packed tokens. */
} mlac_cache_desc;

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
  /* Every run gives `qo_indptr`, so a prebuilt kernel for more queries may serve. */
  MLAC_RAGGED_QUERIES = 1 << 6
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
  int32_t max_queries; /* The most query tokens in one sequence. */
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
} mlac_decode_desc;

typedef struct mlac_decode_args {
  size_t struct_size;
  mlac_tensor q;       /* [tokens, heads, latent + rotary] */
  mlac_tensor q_scale; /* f32 [1], for an fp8 Q or MLAC_STATIC_SCALE */
  mlac_tensor kv; /* [pages, page_size, width], [pages, page_size, 1, width] or [slots, width] */
  mlac_tensor kv_scale;      /* fp8: f32 [1]. mxfp4: u8 [>= slots, >= (latent + rotary) / 32] */
  mlac_tensor qo_indptr;     /* i32 [>= batch + 1]; absent: max_queries tokens a sequence */
  mlac_tensor kv_indptr;     /* i32 [batch + 1] */
  mlac_tensor indices;       /* i32; see mlac_indexing */
  mlac_tensor last_page_len; /* i32 [batch] */
  mlac_tensor lengths;       /* i32 [batch] */
  mlac_tensor sinks;         /* f32 [heads] */
  mlac_tensor out;           /* [>= tokens, heads, latent] */
  mlac_tensor lse;           /* f32 [>= tokens, heads]; optional */
  float sm_scale;            /* Positive, with no default: usually 1 / sqrt(latent + rotary). */
  float soft_cap;
  void *workspace;
  size_t workspace_size;
  void *stream;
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

typedef struct mlac_append_args {
  size_t struct_size;
  mlac_tensor latent;   /* [tokens, latent] */
  mlac_tensor rotary;   /* [tokens, rotary]; absent if there are no rotary values */
  mlac_tensor slots;    /* i32 [tokens]: page * page_size + offset, or negative to skip */
  mlac_tensor kv;       /* As for decode. */
  mlac_tensor kv_scale; /* Read for fp8, written for mxfp4. */
  void *stream;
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
  /* f32 [1]. Read with MLAC_STATIC_SCALE, else set to amax / fp8's maximum, or to 1 for zeros. */
  mlac_tensor scale;
  void *workspace;
  size_t workspace_size;
  void *stream;
} mlac_quantize_args;

MLAC_API mlac_status mlac_plan_quantize(mlac_context *context, const mlac_quantize_desc *desc,
                                        mlac_plan **plan);
MLAC_API mlac_status mlac_quantize(const mlac_plan *plan, const mlac_quantize_args *args);

#ifdef __cplusplus
}
#endif

#endif /* MLAC_MLAC_H */
