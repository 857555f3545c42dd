// A cache as the tensors of a problem file. Failures throw mla::Error.

#ifndef MLA_LIB_REFERENCE_CACHEFILE_H
#define MLA_LIB_REFERENCE_CACHEFILE_H

#include "Arguments.h"
#include "mla/Reference/Problem.h"

namespace mla {

/// Each name starts with `prefix`. The clues give the target and the widths.
void readCache(Arguments &file, const std::string &prefix, FormatClues clues, Source &source);
void writeCache(const Source &source, const std::string &prefix,
                std::map<std::string, HostTensor> &tensors, Metadata &metadata);

template <typename T>
HostTensor tensorOf(const char *dtype, std::vector<int64_t> shape, const std::vector<T> &values) {
  auto *bytes = reinterpret_cast<const uint8_t *>(values.data());
  return {dtype, std::move(shape), {bytes, bytes + values.size() * sizeof(T)}};
}

} // namespace mla

#endif // MLA_LIB_REFERENCE_CACHEFILE_H
