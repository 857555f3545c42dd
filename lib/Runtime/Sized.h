// The C API's structures, as callers that were built with other releases pass them.

#ifndef MLA_LIB_RUNTIME_SIZED_H
#define MLA_LIB_RUNTIME_SIZED_H

#include "mla/Bundle/Error.h"

#include <algorithm>
#include <cstring>

namespace mla {

/// A structure's size in the first release that had it. These never change. A new field must start
/// at or after the last release's size: older callers may leave anything in their padding.
template <typename T>
constexpr size_t firstSize = 0;
template <>
inline constexpr size_t firstSize<mlac_format_info> = 64;
template <>
inline constexpr size_t firstSize<mlac_format_query> = 192;
template <>
inline constexpr size_t firstSize<mlac_context_desc> = 24;
template <>
inline constexpr size_t firstSize<mlac_device_info> = 40;
template <>
inline constexpr size_t firstSize<mlac_decode_desc> = 80;
template <>
inline constexpr size_t firstSize<mlac_decode_args> = 1000;
template <>
inline constexpr size_t firstSize<mlac_merge_desc> = 32;
template <>
inline constexpr size_t firstSize<mlac_merge_args> = 336;
template <>
inline constexpr size_t firstSize<mlac_append_desc> = 32;
template <>
inline constexpr size_t firstSize<mlac_append_args> = 416;
template <>
inline constexpr size_t firstSize<mlac_quantize_desc> = 24;
template <>
inline constexpr size_t firstSize<mlac_quantize_args> = 272;

/// This release's form of a caller's structure. The fields that an earlier release lacks are zero,
/// and a later release's serves if it leaves its new ones at zero. Nothing is copied if the sizes
/// are the same.
template <typename T>
class Sized {
  static_assert(firstSize<T> > 0 && firstSize<T> <= sizeof(T));

public:
  Sized(const T *given, const char *name) : current(given) {
    if (!given)
      reject(name, " is null");
    if (given->struct_size != sizeof(T)) [[unlikely]]
      convert(name);
  }
  Sized(const Sized &) = delete;

  const T &operator*() const { return *current; }

private:
  void convert(const char *name) {
    constexpr size_t largest = 4096;
    size_t size = current->struct_size, shared = std::min(size, sizeof(T));
    if (size < firstSize<T> || size > largest)
      reject(name, "->struct_size is ", size, "; it must be the structure's sizeof, ", sizeof(T));
    auto *bytes = reinterpret_cast<const char *>(current);
    if (std::any_of(bytes + shared, bytes + size, [](char byte) { return byte != 0; }))
      fail(MLAC_NEWER_VERSION, name, " sets fields of a later release than mlac ", mlac_version());
    copy = {};
    std::memcpy(&copy, bytes, shared);
    current = &copy;
  }

  const T *current;
  T copy;
};

/// Fills in a caller's structure, as far as it reaches.
template <typename T>
void writeSized(T *to, const char *name, T values) {
  values.struct_size = (*Sized(to, name)).struct_size;
  std::memcpy(to, &values, std::min(values.struct_size, sizeof(T)));
}

} // namespace mla

#endif // MLA_LIB_RUNTIME_SIZED_H
