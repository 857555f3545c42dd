// A thin C++17 wrapper of mlac.h: handles that free themselves, and exceptions for statuses.

#ifndef MLAC_MLAC_HPP
#define MLAC_MLAC_HPP

#include "mlac/mlac.h"

#include <initializer_list>
#include <memory>
#include <stdexcept>
#include <string>

namespace mlac {

class Error : public std::runtime_error {
public:
  Error(mlac_status status, const char *message) : runtime_error(message), code(status) {}
  mlac_status status() const { return code; }

private:
  mlac_status code;
};

inline void check(mlac_status status) {
  if (status != MLAC_OK)
    throw Error(status, mlac_last_error());
}

/// A structure of the C API, zeroed and with its size set.
template <typename Struct>
Struct make() {
  Struct value{};
  value.struct_size = sizeof value;
  return value;
}

inline mlac_tensor dense(void *data, int32_t dtype, std::initializer_list<int64_t> shape) {
  return mlac_dense_tensor(data, dtype, static_cast<int32_t>(shape.size()), shape.begin());
}

/// The number of a cache format, by a name that needs nothing else to settle it.
inline int32_t findFormat(const char *name) {
  auto query = make<mlac_format_query>();
  query.name = name;
  query.latent = query.rotary = -1;
  int32_t format = 0;
  check(mlac_find_format(&query, &format));
  return format;
}

inline mlac_format_info describe(const mlac_cache_desc &cache) {
  auto info = make<mlac_format_info>();
  check(mlac_describe_format(&cache, &info));
  return info;
}

class Plan {
public:
  explicit Plan(mlac_plan *plan) : handle(plan, mlac_plan_destroy) {}

  mlac_plan *get() const { return handle.get(); }
  size_t workspaceSize() const { return mlac_plan_workspace_size(get()); }
  std::string describe() const { return mlac_plan_describe(get()); }

  void run(const mlac_decode_args &args) const { check(mlac_decode(get(), &args)); }
  void run(const mlac_merge_args &args) const { check(mlac_merge(get(), &args)); }
  void run(const mlac_append_args &args) const { check(mlac_append(get(), &args)); }
  void run(const mlac_quantize_args &args) const { check(mlac_quantize(get(), &args)); }

private:
  std::unique_ptr<mlac_plan, void (*)(mlac_plan *)> handle;
};

/// Device memory, which keeps its context open.
using Buffer = std::shared_ptr<void>;

/// Copies share one context.
class Context {
public:
  explicit Context(const char *target = nullptr, mlac_backend backend = MLAC_BACKEND_AUTO,
                   int32_t device = 0) {
    mlac_context_desc desc{sizeof desc, backend, device, target};
    mlac_context *context = nullptr;
    check(mlac_context_create(&desc, &context));
    handle.reset(context, mlac_context_destroy);
  }
  /// Takes over a context of the C API.
  explicit Context(mlac_context &context) : handle(&context, mlac_context_destroy) {}

  mlac_context *get() const { return handle.get(); }
  mlac_device_info info() const {
    auto result = make<mlac_device_info>();
    check(mlac_context_info(get(), &result));
    return result;
  }

  void loadBundle(const std::string &path) { check(mlac_load_bundle_file(get(), path.c_str())); }
  void loadTuning(const std::string &path) { check(mlac_load_tuning_file(get(), path.c_str())); }

  Plan plan(const mlac_decode_desc &desc) const { return planWith(mlac_plan_decode, desc); }
  Plan plan(const mlac_merge_desc &desc) const { return planWith(mlac_plan_merge, desc); }
  Plan plan(const mlac_append_desc &desc) const { return planWith(mlac_plan_append, desc); }
  Plan plan(const mlac_quantize_desc &desc) const { return planWith(mlac_plan_quantize, desc); }

  Buffer allocate(size_t size) const {
    void *pointer = nullptr;
    check(mlac_malloc(get(), size, &pointer));
    return Buffer(pointer, [owner = handle](void *each) { mlac_free(owner.get(), each); });
  }
  Buffer upload(const void *from, size_t size) const {
    Buffer buffer = allocate(size);
    check(mlac_copy_to_device(get(), buffer.get(), from, size));
    return buffer;
  }
  void download(void *to, const void *from, size_t size) const {
    check(mlac_copy_to_host(get(), to, from, size));
  }
  void synchronize(void *stream = nullptr) const { check(mlac_synchronize(get(), stream)); }

private:
  template <typename Function, typename Desc>
  Plan planWith(Function function, const Desc &desc) const {
    mlac_plan *plan = nullptr;
    check(function(get(), &desc, &plan));
    return Plan(plan);
  }

  std::shared_ptr<mlac_context> handle;
};

} // namespace mlac

#endif // MLAC_MLAC_HPP
