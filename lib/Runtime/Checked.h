// The checked mode, which reads a run's indices and scales back and names the first bad entry.

#ifndef MLA_LIB_RUNTIME_CHECKED_H
#define MLA_LIB_RUNTIME_CHECKED_H

#include "mla/Runtime/Launcher.h"

namespace mla {

/// Waits for the stream, and refuses any address in `arguments` that is not this device's.
void beginChecks(Device &device, const KernelArguments &arguments, void *stream);
/// A scale that is null came as a value, which is checked already.
void checkScale(Device &device, const char *name, const void *scale, bool divides);
void checkDecodeContents(Device &device, const KernelSpec &spec, const KernelArguments &arguments);
void checkAppendContents(Device &device, const KernelSpec &spec, const KernelArguments &arguments);

} // namespace mla

#endif // MLA_LIB_RUNTIME_CHECKED_H
