// The format: a header's length in eight bytes, that header in JSON, and then the tensors' bytes.

#include "mla/Reference/Safetensors.h"

#include "mla/Bundle/Error.h"
#include "mla/Bundle/Files.h"

#include <nlohmann/json.hpp>

namespace mla {
namespace {

using Json = nlohmann::json;

constexpr int maxDepth = 8;
constexpr size_t maxRank = 8;
constexpr const char *metadataKey = "__metadata__";

/// 0 for a type that no tensor of a problem can have.
int bitsOf(const std::string &dtype) {
  static const std::map<std::string, int> bits{
      {"F4", 4},      {"U8", 8},    {"I8", 8},   {"F8_E4M3", 8}, {"F8_E4M3FNUZ", 8},
      {"F8_E8M0", 8}, {"BF16", 16}, {"F16", 16}, {"F32", 32},    {"I32", 32},
      {"F64", 64},    {"I64", 64},  {"BOOL", 8}, {"F8_E5M2", 8}};
  auto found = bits.find(dtype);
  return found == bits.end() ? 0 : found->second;
}

std::vector<int64_t> sizesIn(Json &entry, const char *field, const std::string &name) {
  const Json &list = entry[field];
  auto isSize = [](const Json &each) {
    return each.is_number_unsigned() && each.get<uint64_t>() <= maxTensorFileBytes * 2;
  };
  if (!list.is_array() || list.size() > maxRank || !std::all_of(list.begin(), list.end(), isSize))
    reject("the ", field, " of ", name, " must be a list of at most ", maxRank,
           " sizes that fit in a file");
  return list.get<std::vector<int64_t>>();
}

void readAt(std::istream &stream, uint64_t offset, void *to, uint64_t size) {
  if (!stream.seekg(offset) || !stream.read(static_cast<char *>(to), size))
    fail(MLAC_IO_ERROR, "cannot read ", size, " bytes at offset ", offset);
}

} // namespace

int64_t HostTensor::elements() const {
  int64_t count = 1;
  for (int64_t size : shape)
    count *= size;
  return count;
}

std::string HostTensor::describe() const {
  std::string sizes;
  for (int64_t size : shape)
    sizes += concat(sizes.empty() ? "" : ", ", size);
  return concat(dtype, " [", sizes, "]");
}

TensorFile::TensorFile(std::istream &stream) : stream(stream) {
  if (!stream.seekg(0, std::ios::end))
    fail(MLAC_IO_ERROR, "cannot seek in it; it must be a regular file");
  uint64_t fileBytes = stream.tellg(), headerBytes = 0;
  if (fileBytes > maxTensorFileBytes)
    reject("it has ", fileBytes, " bytes; the limit is ", maxTensorFileBytes);
  if (fileBytes < sizeof headerBytes)
    reject("this is not a safetensors file: it has only ", fileBytes, " bytes");
  readAt(stream, 0, &headerBytes, sizeof headerBytes);
  if (headerBytes > fileBytes - sizeof headerBytes)
    reject("this is not a safetensors file, or it is truncated: it has ", fileBytes,
           " bytes, but claims a header of ", headerBytes);
  if (headerBytes > maxTensorHeaderBytes)
    reject("its header has ", headerBytes, " bytes; the limit is ", maxTensorHeaderBytes);
  dataStart = sizeof headerBytes + headerBytes;
  dataBytes = fileBytes - dataStart;

  std::string text(headerBytes, ' ');
  readAt(stream, sizeof headerBytes, text.data(), headerBytes);
  checkJsonDepth(text, maxDepth, "its header");
  Json header = Json::parse(text, nullptr, /*allow_exceptions=*/false);
  if (!header.is_object())
    reject("this is not a safetensors file: its header is no JSON object");
  for (auto &[name, entry] : header.items()) {
    if (name != metadataKey)
      entries[name] = entry.dump();
    else if (entry.is_object())
      for (auto &[key, value] : entry.items())
        keys[key] = value.is_string() ? value.get<std::string>() : value.dump();
    else if (!entry.is_null())
      reject(metadataKey, " must be a JSON object");
  }
}

std::vector<std::string> TensorFile::names() const {
  std::vector<std::string> names;
  for (const auto &[name, entry] : entries)
    names.push_back(name);
  return names;
}

std::optional<HostTensor> TensorFile::read(const std::string &name) const {
  auto found = entries.find(name);
  if (found == entries.end())
    return std::nullopt;
  Json entry = Json::parse(found->second);
  if (!entry.is_object() || !entry["dtype"].is_string())
    reject("the header's entry for ", name, " has no dtype");
  HostTensor tensor{entry["dtype"], sizesIn(entry, "shape", name), {}};
  if (bitsOf(tensor.dtype) == 0)
    reject(name, " has type ", quote(tensor.dtype), ", which no tensor of a problem may have");

  // Axes of size 0 count as 1 here, so that every product of sizes is known to fit.
  uint64_t bound = 1;
  for (int64_t size : tensor.shape)
    if (__builtin_mul_overflow(bound, std::max<int64_t>(size, 1), &bound) ||
        bound > maxTensorFileBytes * 2)
      reject(name, " is ", tensor.describe(), ", which no file can hold");
  int64_t bits = tensor.elements() * bitsOf(tensor.dtype);
  std::vector<int64_t> offsets = sizesIn(entry, "data_offsets", name);
  if (offsets.size() != 2 || (offsets[1] - offsets[0]) * 8 != bits)
    reject(name, " is ", tensor.describe(), ", so its data_offsets must span ", bits / 8, " bytes");
  if (static_cast<uint64_t>(offsets[1]) > dataBytes)
    reject("the file is truncated: ", name, " ends at byte ", offsets[1], " of ", dataBytes);
  tensor.bytes.resize(bits / 8);
  readAt(stream, dataStart + offsets[0], tensor.bytes.data(), tensor.bytes.size());
  return tensor;
}

std::string writeTensorFile(const std::map<std::string, HostTensor> &tensors,
                            const Metadata &metadata) {
  Json header = Json::object();
  if (!metadata.empty())
    header[metadataKey] = metadata;
  size_t end = 0;
  for (const auto &[name, tensor] : tensors) {
    header[name] = {{"dtype", tensor.dtype},
                    {"shape", tensor.shape},
                    {"data_offsets", {end, end + tensor.bytes.size()}}};
    end += tensor.bytes.size();
  }
  std::string text = header.dump();
  text.append(-text.size() % 8, ' ');
  uint64_t size = text.size();
  std::string file = std::string(reinterpret_cast<const char *>(&size), sizeof size) + text;
  file.reserve(file.size() + end);
  for (const auto &[name, tensor] : tensors)
    file.append(reinterpret_cast<const char *>(tensor.bytes.data()), tensor.bytes.size());
  return file;
}

} // namespace mla
