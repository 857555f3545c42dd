#include "CacheFile.h"

#include <algorithm>
#include <climits>

namespace mla {
namespace {

/// The first name for each mlac_dtype is the one that is written.
constexpr std::pair<const char *, int32_t> cacheTypes[] = {{"BF16", MLAC_BF16},
                                                           {"F16", MLAC_F16},
                                                           {"F8_E4M3", MLAC_FP8},
                                                           {"F8_E4M3FNUZ", MLAC_FP8_FNUZ},
                                                           {"F8_E5M2", MLAC_FP8_E5M2},
                                                           {"F32", MLAC_F32},
                                                           {"U8", MLAC_U8},
                                                           {"I8", MLAC_U8},
                                                           {"F8_E8M0", MLAC_U8},
                                                           {"F4", MLAC_U8}};

const char *typeName(int32_t dtype) {
  return std::ranges::find(cacheTypes, dtype, &std::pair<const char *, int32_t>::second)->first;
}

/// -1 for a type that no cache has.
int32_t dtypeOf(const HostTensor &tensor) {
  for (auto [name, dtype] : cacheTypes)
    if (tensor.dtype == name)
      return dtype;
  return -1;
}

int64_t axisBytes(const HostTensor &tensor) {
  int64_t count = tensor.shape.back();
  return tensor.dtype == "F4" ? (count % 2 ? 0 : count / 2) : count * bytesOfDtype(dtypeOf(tensor));
}

void readAside(Arguments &file, const std::string &prefix, Source &source) {
  const CacheShape &shape = source.shape;
  // AITER has a name of its own for second rows that hold values.
  std::string synonym = shape.asideDtype == MLAC_U8 ? "" : prefix + "kv_rope";
  NamedTensor aside =
      file.need((prefix + "kv_scale").c_str(),
                concat("a cache in ", nameOf(shape.format), " needs it"), synonym.c_str());
  if ((dtypeOf(aside) != shape.asideDtype && dtypeOf(aside) != MLAC_U8) || aside.shape.size() < 2 ||
      axisBytes(aside) < shape.asideBytes || aside.elements() / aside.shape.back() < source.slots ||
      axisBytes(aside) % formatOf(shape.format).asideAlignment != 0)
    aside.mustBe(concat(shape.asideDtype == MLAC_U8 ? "U8 or F8_E8M0" : typeName(shape.asideDtype),
                        " [at least ", source.slots, ", at least ",
                        shape.asideBytes / bytesOfDtype(shape.asideDtype), "]"));
  source.asideBytes = axisBytes(aside);
  source.aside = std::move(aside.bytes);
  source.aside.resize(source.slots * source.asideBytes);
}

} // namespace

void readCache(Arguments &file, const std::string &prefix, FormatClues clues, Source &source) {
  std::string scaleName = prefix + "kv_scale", formatName = prefix + "kv_format";
  NamedTensor kv = file.need((prefix + "kv").c_str());
  size_t rank = kv.shape.size();
  if (rank < 2 || rank > 4 || (rank == 4 && kv.shape[2] != 1))
    kv.mustBe("[pages, page_size, width], [pages, page_size, 1, width] or [tokens, width]");
  if (dtypeOf(kv) < 0 || dtypeOf(kv) == MLAC_F32)
    kv.mustBe("of type BF16, F16, F8_E4M3, F8_E4M3FNUZ, F8_E5M2, F4 or U8");
  clues.dtype = dtypeOf(kv);
  clues.axisBytes = axisBytes(kv);
  clues.hasSecondTensor =
      file.hasRows(scaleName.c_str()) || file.hasRows((prefix + "kv_rope").c_str());
  auto named = file.scalar(formatName.c_str());
  KvFormat format = findFormat(named ? named->text : "", named ? named->name : formatName, clues);

  int64_t pageSize = rank > 2 ? kv.shape[1] : 1;
  validate({.op = KernelOp::Append,
            .latent = *clues.latent,
            .rotary = *clues.rotary,
            .kvFormat = format});
  CacheShape &shape = source.shape = {format, *clues.latent, *clues.rotary,
                                      static_cast<int>(std::min<int64_t>(pageSize, INT_MAX))};
  bool isBytes = dtypeOf(kv) == MLAC_U8 && bytesOfDtype(shape.dtype) == 1;
  if (dtypeOf(kv) != shape.dtype && !isBytes)
    reject(named ? named->name : formatName, " is ", nameOf(format), ", which a kv of type ",
           kv.dtype, " cannot hold");
  source.isPadded = shape.paddedBytes && axisBytes(kv) == shape.paddedBytes;
  if (axisBytes(kv) != shape.axisBytes() && !source.isPadded)
    reject(kv.name, " is ", kv.describe(), "; to match q, a token in ", nameOf(format),
           " must have ", shape.axisBytes(), " bytes");

  if (shape.aside == CacheFormat::AfterPageRows)
    source.setPages(kv.bytes, pageSize * shape.axisBytes());
  else
    source.kv = std::move(kv.bytes);
  source.slots = source.storedRows();
  if (hasTensorScale(format))
    source.kvScale = file.needScale(scaleName.c_str(), "an fp8 cache needs it");
  else if (shape.aside == CacheFormat::InTensor)
    readAside(file, prefix, source);
  file.skip(scaleName.c_str());
}

void writeCache(const Source &source, const std::string &prefix,
                std::map<std::string, HostTensor> &tensors, Metadata &metadata) {
  const CacheShape &shape = source.shape;
  if (source.storedRows() != source.slots)
    reject("a cache that repeats its rows cannot be saved");
  int64_t width = source.isPadded ? shape.paddedBytes : shape.axisBytes();
  // Engines hold rows of several types as bytes.
  int32_t dtype =
      hasTensorScale(shape.format) || bytesOfDtype(shape.dtype) > 1 ? shape.dtype : MLAC_U8;
  tensors[prefix + "kv"] = tensorOf(
      typeName(dtype), {source.slots / shape.pageSize, shape.pageSize, width / bytesOfDtype(dtype)},
      shape.aside == CacheFormat::AfterPageRows ? source.pages(shape.pageSize * width) : source.kv);
  tensors[prefix + "kv_scale"] =
      shape.aside == CacheFormat::InTensor
          ? tensorOf(typeName(shape.asideDtype),
                     {source.slots, source.asideBytes / bytesOfDtype(shape.asideDtype)},
                     source.aside)
          : tensorOf("F32", {1}, std::vector{source.kvScale});
  metadata[prefix + "kv_format"] = nameOf(shape.format);
}

const char *dtypeName(ElementType type) { return typeName(dtypeOf(type)); }

} // namespace mla
