// Tensors on the host, and files of them in the safetensors format. Failures throw mla::Error.

#ifndef MLA_REFERENCE_SAFETENSORS_H
#define MLA_REFERENCE_SAFETENSORS_H

#include <cstdint>
#include <istream>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace mla {

inline constexpr uint64_t maxTensorFileBytes = uint64_t{256} << 30;
inline constexpr uint64_t maxTensorHeaderBytes = 16 << 20;

/// A dense row-major tensor.
struct HostTensor {
  std::string dtype; ///< As safetensors names it, such as "BF16".
  std::vector<int64_t> shape;
  std::vector<uint8_t> bytes;

  int64_t elements() const;
  /// "BF16 [4, 16, 576]"
  std::string describe() const;
  bool operator==(const HostTensor &) const = default;
};

using Metadata = std::map<std::string, std::string>;

/// Reads the header at once and a tensor only when asked, so that others cost nothing.
class TensorFile {
public:
  explicit TensorFile(std::istream &stream);

  const Metadata &metadata() const { return keys; }
  std::vector<std::string> names() const;
  std::optional<HostTensor> read(const std::string &name) const;

private:
  std::istream &stream;
  uint64_t dataStart = 0, dataBytes = 0;
  std::map<std::string, std::string> entries; ///< Each tensor's JSON.
  Metadata keys;
};

std::string writeTensorFile(const std::map<std::string, HostTensor> &tensors,
                            const Metadata &metadata = {});

} // namespace mla

#endif // MLA_REFERENCE_SAFETENSORS_H
