// A bundle of which a process needs few kernels. Failures throw mla::Error.

#ifndef MLA_BUNDLE_BUNDLEFILE_H
#define MLA_BUNDLE_BUNDLEFILE_H

#include "mla/Bundle/Bundle.h"

namespace mla {

class OpenFile {
public:
  explicit OpenFile(const std::string &path);
  OpenFile(const OpenFile &) = delete;
  ~OpenFile();

  uint64_t size() const;
  /// Gives fewer bytes where the file ends.
  std::string read(uint64_t offset, size_t count) const;

  const std::string path;

private:
  const int descriptor;
};

/// Holds the file open, so that one which is renamed into its place does no harm.
class BundleFile {
public:
  explicit BundleFile(const std::string &path) : file(path) {}

  /// Reads the manifest, and gives the number of kernels. It is not checksummed yet, so it serves
  /// only to choose one.
  size_t list();
  /// A kernel without its code.
  const Kernel &listed(size_t index) const { return entries[index].kernel; }
  /// A kernel with its code. The first call checks the whole file, and each checks its own part.
  Kernel read(size_t index);

  /// A kernel as the manifest has it: with the sizes of its code in place of the code.
  struct Entry {
    Kernel kernel;
    int64_t objectBytes = 0;
    int64_t ptxBytes = 0;
  };

private:
  std::string codeOf(size_t index) const;

  OpenFile file;
  std::vector<Entry> entries;
  std::vector<uint64_t> offsets; ///< Where each kernel's code starts, and the last one's ends.
  std::vector<uint32_t> sums;    ///< The checksum up to each offset; at first, only the first's.
  uint32_t checksum = 0;
};

} // namespace mla

#endif // MLA_BUNDLE_BUNDLEFILE_H
