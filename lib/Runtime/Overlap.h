// Refuses a run that would write to memory which it also reads, or writes as something else.

#ifndef MLA_LIB_RUNTIME_OVERLAP_H
#define MLA_LIB_RUNTIME_OVERLAP_H

#include "mlac/mlac.h"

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

/// Views that interleave in one buffer are apart, as long as they share no byte.
void requireApart(std::initializer_list<Footprint> written, std::initializer_list<Footprint> read);

} // namespace mla

#endif // MLA_LIB_RUNTIME_OVERLAP_H
