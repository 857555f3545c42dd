// Compiled kernels kept between processes. The cache only ever saves time: an entry that is damaged
// is a miss, and a folder that is full, read-only or not private to the user is done without.

#ifndef MLA_RUNTIME_DISKCACHE_H
#define MLA_RUNTIME_DISKCACHE_H

#include "mla/Bundle/Bundle.h"

#include <chrono>
#include <functional>
#include <optional>

namespace mla {

class DiskCache {
public:
  /// An empty `folder` or a `limit` of 0 bytes turns the cache off.
  DiskCache(std::string folder, uint64_t limit,
            std::chrono::milliseconds patience = std::chrono::seconds(10))
      : folder(std::move(folder)), limit(limit), patience(patience) {}
  static DiskCache fromEnvironment();

  /// The kernel that the compiler of that `identity` made for `spec`. On a miss, one of all the
  /// threads and processes that ask calls `compile`, and the others take its result. That one
  /// may be stopped, so they wait no longer than `patience` before they compile too.
  Kernel get(const KernelSpec &spec, const std::string &identity,
             const std::function<Kernel()> &compile) const;
  /// The same, or nothing on a miss.
  std::optional<Kernel> find(const KernelSpec &spec, const std::string &identity) const;

  /// A mark says that something was done for `key`. Marks age and go as kernels do.
  bool hasMark(const std::string &key) const;
  void mark(const std::string &key) const;

private:
  std::string pathOf(uint64_t hash) const;
  bool prepareFolder() const;
  void store(const std::string &path, std::string_view bytes) const;
  void trim() const;

  std::string folder;
  uint64_t limit;
  std::chrono::milliseconds patience;
};

} // namespace mla

#endif // MLA_RUNTIME_DISKCACHE_H
