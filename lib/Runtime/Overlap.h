// Refuses a run that would write to memory which it also reads, or writes as something else.

#ifndef MLA_LIB_RUNTIME_OVERLAP_H
#define MLA_LIB_RUNTIME_OVERLAP_H

#include "Fields.h"

#include <initializer_list>

namespace mla {

/// The bytes of a tensor. One that is absent, or makes no sense, has none.
struct Footprint {
  Footprint(const char *name, const mlac_tensor &tensor);
  Footprint(const char *name, const void *data, size_t size);

  const char *name;
  const mlac_tensor *tensor = nullptr; ///< Null for plain bytes.
  uintptr_t begin = 0, end = 0;
};

void requireApart(std::initializer_list<Footprint> written, const void *arguments,
                  const mlac_field *fields);

/// The run reads all other tensors of its `arguments`. Views that interleave in one buffer are
/// apart, as long as they share no byte.
template <typename Arguments>
void requireApart(std::initializer_list<Footprint> written, const Arguments &arguments) {
  requireApart(written, &arguments, fieldTable<Arguments>.data());
}

} // namespace mla

#endif // MLA_LIB_RUNTIME_OVERLAP_H
