// The device that a tool or a test runs on.

#ifndef MLA_TOOLS_COMMON_SESSION_H
#define MLA_TOOLS_COMMON_SESSION_H

#include "Outputs.h"
#include "mla/Runtime/Context.h"
#include "mlac/mlac.hpp"

namespace mla {

struct SessionOptions {
  std::string target; ///< Empty for the GPU that is present, or else gfx950.
  int device = 0;
  bool simulate = false; ///< Even if there is a GPU.
  std::vector<std::string> bundles;
  std::vector<std::string> tuningTables;

  /// The files that a session reads: these, and those that the environment names.
  std::vector<FileOption> bundleFiles() const;
  std::vector<FileOption> tuningFiles() const;
};

/// Uses a GPU of the target's kind if there is one. For an AMD target with none, it uses the
/// simulator, which the library itself never does unasked.
class Session {
public:
  explicit Session(const SessionOptions &options);

  Device &device() const { return api.get()->device(); }
  Context &context() const { return *api.get(); }
  /// "NVIDIA H100 80GB HBM3 (sm_90a)" or "the simulator (gfx950)".
  std::string describe() const;

  mlac::Context api;
};

/// The counts of the simulator's launches since it was last asked, as a JSON object.
std::string takeSimulatorReport();
void setSimulatorOption(const char *name, int64_t value);

} // namespace mla

#endif // MLA_TOOLS_COMMON_SESSION_H
