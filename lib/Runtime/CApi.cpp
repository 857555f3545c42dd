// The C API's functions. No exception leaves this file.

#include "Descriptions.h"
#include "Fields.h"
#include "Operand.h"
#include "SelfCheck.h"
#include "Sized.h"
#include "mla/Runtime/Plan.h"

#include <algorithm>
#include <cstdio>

using namespace mla;

namespace {

/// An array, so that reporting a lack of memory needs none.
thread_local char lastError[4096];

mlac_status report(mlac_status status, const char *message) {
  std::snprintf(lastError, sizeof lastError, "%s", message);
  return status;
}

template <typename Body>
mlac_status guard(Body &&body) {
  try {
    body();
    return MLAC_OK;
  } catch (const Error &error) {
    return report(error.status(), error.what());
  } catch (const std::bad_alloc &) {
    return report(MLAC_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception &error) {
    return report(MLAC_INTERNAL_ERROR, error.what());
  }
}

template <typename T>
T *given(T *pointer, const char *name) {
  if (!pointer)
    reject(name, " is null");
  return pointer;
}

template <typename Plan, typename Desc>
mlac_status makePlan(mlac_context *context, const Desc *desc, mlac_plan **plan) {
  return guard([&] {
    *given(plan, "plan") = nullptr;
    Context &owner = *given(context, "context");
    Desc wanted = *Sized(desc, "desc");
    auto made = std::make_unique<Plan>(owner, wanted);
    selfCheck(owner, *made, wanted);
    *plan = made.release();
  });
}

template <typename Plan, typename Args>
mlac_status runPlan(KernelOp op, const mlac_plan *plan, const Args *args) {
  return guard([&] {
    if (given(plan, "plan")->spec.op != op)
      reject("plan is for ", nameOf(plan->spec.op), "; it must come from ", Plan::maker);
    static_cast<const Plan *>(plan)->run(*Sized(args, "args"));
  });
}

mlac_status copy(mlac_context *context, void *to, const void *from, size_t size, Direction way) {
  return guard([&] {
    Device &device = given(context, "context")->device();
    if (size > 0)
      device.copy(given(to, "to"), given(from, "from"), size, way);
  });
}

} // namespace

const char *mlac_last_error(void) { return lastError; }
const char *mlac_version(void) { return MLAC_VERSION; }
int32_t mlac_abi_version(void) { return MLAC_ABI_VERSION; }

int32_t mlac_format_count(void) { return std::ssize(cacheFormats()); }

mlac_status mlac_describe_format(const mlac_cache_desc *cache, mlac_format_info *info) {
  return guard([&] {
    KvFormat number = formatNumbered("cache.format", given(cache, "cache")->format);
    const CacheFormat &format = formatOf(number);
    KernelSpec spec{.op = KernelOp::Append,
                    .latent = format.latent.value_or(cache->latent),
                    .rotary = format.rotary.value_or(cache->rotary),
                    .kvFormat = number};
    validate(spec);
    CacheShape shape = CacheShape::of(spec);
    writeSized(info, "info",
               {.name = format.name,
                .aliases = format.aliases,
                .latent = format.latent.value_or(-1),
                .rotary = format.rotary.value_or(-1),
                .dtype = shape.dtype,
                .has_tensor_scale = format.hasTensorScale,
                .row_bytes = shape.rowBytes,
                .padded_row_bytes = shape.paddedBytes,
                .aside = shape.aside,
                .aside_bytes = shape.asideBytes,
                .aside_dtype = shape.asideDtype,
                .page_alignment = format.pagePadding});
  });
}

mlac_status mlac_find_format(const mlac_format_query *query, int32_t *format) {
  return guard([&] {
    mlac_format_query asked = *Sized(query, "query");
    std::string_view name = asked.name ? asked.name : "";
    if (name.empty() && !isPresent(asked.kv))
      reject("the query has neither a name nor kv");
    *given(format, "format") = static_cast<int32_t>(findFormat(name, "kv_format", cluesOf(asked)));
  });
}

const mlac_field *mlac_fields(const char *structure) {
#define FIND(type)                                                                                 \
  if (structure && structure == std::string_view(#type))                                           \
    return fieldTable<type>.data();
  MLA_STRUCTURES(FIND)
  return nullptr;
}

mlac_status mlac_context_create(const mlac_context_desc *desc, mlac_context **context) {
  return guard([&] {
    *given(context, "context") = nullptr;
    mlac_context_desc wanted = *Sized(desc, "desc");
    int32_t backend = wanted.backend;
    if (backend < MLAC_BACKEND_AUTO || backend > MLAC_BACKEND_SIMULATOR)
      reject("backend is ", backend, "; it must be one of mlac_backend");
    std::string target = wanted.target ? normalizeTarget(wanted.target) : "";
    *context = new mlac_context(
        openDeviceOrStandIn(static_cast<mlac_backend>(backend), wanted.device, target));
  });
}

void mlac_context_destroy(mlac_context *context) { delete context; }

mlac_status mlac_context_info(const mlac_context *context, mlac_device_info *info) {
  return guard([&] {
    const DeviceInfo &facts = given(context, "context")->device().info();
    writeSized(info, "info",
               {.backend = facts.backend,
                .device = facts.ordinal,
                .compute_units = facts.computeUnits,
                .target = facts.target.c_str(),
                .name = facts.name.c_str()});
  });
}

mlac_status mlac_load_bundle(mlac_context *context, const void *data, size_t size) {
  return guard([&] {
    given(context, "context")
        ->addKernels(readBundle({static_cast<const char *>(given(data, "data")), size}));
  });
}

mlac_status mlac_load_bundle_file(mlac_context *context, const char *path) {
  return guard([&] { given(context, "context")->addKernels(readBundleFile(given(path, "path"))); });
}

mlac_status mlac_load_tuning_file(mlac_context *context, const char *path) {
  return guard(
      [&] { given(context, "context")->addTuning(TuningTable::readFile(given(path, "path"))); });
}

mlac_status mlac_malloc(mlac_context *context, size_t size, void **pointer) {
  return guard([&] {
    *given(pointer, "pointer") = nullptr;
    *pointer = given(context, "context")->device().allocateRaw(std::max<size_t>(size, 1));
  });
}

mlac_status mlac_free(mlac_context *context, void *pointer) {
  return guard([&] {
    Device &device = given(context, "context")->device();
    if (pointer)
      device.release(pointer);
  });
}

mlac_status mlac_copy_to_device(mlac_context *context, void *to, const void *from, size_t size) {
  return copy(context, to, from, size, Direction::ToDevice);
}

mlac_status mlac_copy_to_host(mlac_context *context, void *to, const void *from, size_t size) {
  return copy(context, to, from, size, Direction::ToHost);
}

mlac_status mlac_synchronize(mlac_context *context, void *stream) {
  return guard([&] { given(context, "context")->device().synchronize(stream); });
}

void mlac_plan_destroy(mlac_plan *plan) { delete plan; }
size_t mlac_plan_workspace_size(const mlac_plan *plan) { return plan ? plan->workspaceSize : 0; }
const char *mlac_plan_describe(const mlac_plan *plan) {
  return plan ? plan->description.c_str() : "null";
}

mlac_status mlac_plan_decode(mlac_context *context, const mlac_decode_desc *desc,
                             mlac_plan **plan) {
  return makePlan<DecodePlan>(context, desc, plan);
}

mlac_status mlac_decode(const mlac_plan *plan, const mlac_decode_args *args) {
  return runPlan<DecodePlan>(KernelOp::Decode, plan, args);
}

mlac_status mlac_plan_merge(mlac_context *context, const mlac_merge_desc *desc, mlac_plan **plan) {
  return makePlan<MergePlan>(context, desc, plan);
}

mlac_status mlac_merge(const mlac_plan *plan, const mlac_merge_args *args) {
  return runPlan<MergePlan>(KernelOp::Merge, plan, args);
}

mlac_status mlac_plan_append(mlac_context *context, const mlac_append_desc *desc,
                             mlac_plan **plan) {
  return makePlan<AppendPlan>(context, desc, plan);
}

mlac_status mlac_append(const mlac_plan *plan, const mlac_append_args *args) {
  return runPlan<AppendPlan>(KernelOp::Append, plan, args);
}

mlac_status mlac_plan_quantize(mlac_context *context, const mlac_quantize_desc *desc,
                               mlac_plan **plan) {
  return makePlan<QuantizePlan>(context, desc, plan);
}

mlac_status mlac_quantize(const mlac_plan *plan, const mlac_quantize_args *args) {
  return runPlan<QuantizePlan>(KernelOp::Quantize, plan, args);
}
