#include "Session.h"

#include "mla/Sim/SimApi.h"

#include <cstdlib>

namespace mla {
namespace {

/// A variable's list has colons between, and a folder stands for its files with that extension.
std::vector<FileOption> filesOf(const char *option, const std::vector<std::string> &paths,
                                const char *variable, const char *extension) {
  std::vector<FileOption> files;
  addFiles(files, option, paths);
  const char *value = std::getenv(variable);
  std::istringstream list(value ? value : "");
  for (std::string path; std::getline(list, path, ':');) {
    files.push_back({variable, path});
    std::error_code notFolder;
    for (const auto &entry : std::filesystem::directory_iterator(path, notFolder))
      if (entry.path().extension() == extension)
        files.push_back({variable, entry.path()});
  }
  return files;
}

std::shared_ptr<Device> open(const SessionOptions &options) {
  std::string target = options.target.empty() ? "" : normalizeTarget(options.target);
  if (options.simulate)
    return openDevice(MLAC_BACKEND_SIMULATOR, options.device, target);
  if (!target.empty() && !isAmdTarget(target))
    return openDeviceOrStandIn(MLAC_BACKEND_AUTO, options.device, target);
  try {
    return openDevice(MLAC_BACKEND_AUTO, options.device, target);
  } catch (const Error &noGpu) {
    if (noGpu.status() != MLAC_NO_DEVICE || options.device != 0)
      throw;
    try {
      return openDeviceOrStandIn(MLAC_BACKEND_SIMULATOR, 0, target);
    } catch (const Error &noSimulator) {
      fail(noSimulator.status(), noGpu.what(), "; ", noSimulator.what());
    }
  }
}

} // namespace

std::vector<FileOption> SessionOptions::bundleFiles() const {
  return filesOf("--bundle", bundles, "MLAC_BUNDLES", ".mlab");
}

std::vector<FileOption> SessionOptions::tuningFiles() const {
  return filesOf("--tuning", tuningTables, "MLAC_TUNING", ".json");
}

Session::Session(const SessionOptions &options) : api(*new mlac_context(open(options))) {
  for (const std::string &path : options.bundles)
    api.loadBundle(path);
  for (const std::string &path : options.tuningTables)
    api.loadTuning(path);
}

std::string Session::describe() const {
  const DeviceInfo &info = device().info();
  return concat(device().isSimulated() ? "the simulator" : info.name, " (", info.target, ")");
}

std::string takeSimulatorReport() {
  std::string report = MLA_SIMULATOR(mlacSimReport)();
  MLA_SIMULATOR(mlacSimResetReport)();
  return report;
}

void setSimulatorOption(const char *name, int64_t value) {
  if (MLA_SIMULATOR(mlacSimSetOption)(name, value) != 0)
    reject("the simulator does not take ", value, " for its option ", name);
}

} // namespace mla
