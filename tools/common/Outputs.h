// Keeps a tool from replacing a file that it reads, or one of its outputs by another.

#ifndef MLA_TOOLS_COMMON_OUTPUTS_H
#define MLA_TOOLS_COMMON_OUTPUTS_H

#include "mla/Bundle/Error.h"

#include <filesystem>
#include <vector>

namespace mla {

/// A file, and the option that names it. The path is empty if the option was not given.
struct FileOption {
  std::string option, path;
};

inline void addFiles(std::vector<FileOption> &files, const char *option,
                     const std::vector<std::string> &paths) {
  for (const std::string &path : paths)
    files.push_back({option, path});
}

/// Whether writing `output` would replace `other`, under any of its names. A device or a pipe is
/// never replaced.
inline bool replaces(const std::string &output, const std::string &other) {
  namespace fs = std::filesystem;
  std::error_code error;
  if (output.empty() || other.empty())
    return false;
  if (fs::exists(output, error))
    return fs::is_regular_file(output, error) && fs::equivalent(output, other, error);
  fs::path place = fs::weakly_canonical(fs::absolute(output), error);
  return !error && place == fs::weakly_canonical(fs::absolute(other), error);
}

inline void checkOutputs(const std::vector<FileOption> &outputs, std::vector<FileOption> inputs) {
  for (const FileOption &output : outputs) {
    for (const FileOption &other : inputs)
      if (replaces(output.path, other.path))
        reject(output.option, " ", output.path, " is the same file as ", other.option, " ",
               other.path, ", which would be lost; give it another name");
    // Standard output is added to, even where it is a file.
    if (output.path != "/dev/stdout")
      inputs.push_back(output);
  }
}

} // namespace mla

#endif // MLA_TOOLS_COMMON_OUTPUTS_H
