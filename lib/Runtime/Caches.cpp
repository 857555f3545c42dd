// Checks a cache's tensors against what its format says, and finds the strides that kernels take.

#include "Operand.h"

#include <climits>

namespace mla {
namespace {

/// The rows of a cache, or its second rows.
struct Rows {
  int64_t slots, pageStride, tokenStride;
};

/// Kernels find a token within its page, or within a tile, in 32 bits.
int64_t checkedStride(const Operand &tensor, int64_t tokenStride, int pageSize) {
  constexpr int longestTile = 256;
  int tokens = std::max(pageSize, longestTile);
  if (tokenStride > INT_MAX || tokenStride * tokens > INT_MAX)
    reject(tensor.name, "'s tokens are ", tokenStride, " bytes apart; the limit is ",
           INT_MAX / tokens);
  return tokenStride;
}

/// Leaves a tensor as [pages, page_size, width] or [slots, width].
Rows rowsOf(Operand &tensor, int pageSize) {
  if (tensor.rank < 2 || (tensor.rank == 4 && tensor.size(2) != 1))
    tensor.rejectShape("[pages, page_size, width], [pages, page_size, 1, width] or [slots, width]");
  tensor.withoutUnitAxes(3);
  if (tensor.rank == 3 && tensor.size(1) == 1)
    tensor.withoutUnitAxes(2);
  bool isPaged = tensor.rank == 3;
  if (isPaged)
    tensor.hasSize(1, pageSize, "the plan's page_size");
  int64_t tokenStride = checkedStride(tensor, tensor.stride(tensor.rank - 2), pageSize);
  return {tensor.size(0) * (isPaged ? pageSize : 1),
          isPaged ? tensor.stride(0) : tokenStride * pageSize, tokenStride};
}

constexpr const char *widthMeaning = "the width of a token in the plan's cache format";

/// Such a tensor's axes only say how large a page is. Its rows are where the format puts them.
Rows rowsOfWholePages(Operand &kv, const CacheShape &shape) {
  int64_t width = shape.axisBytes(), pageBytes = width * shape.pageSize;
  Rows rows;
  if (kv.rank == 2 && kv.size(1) * kv.elementBytes >= pageBytes) {
    rows = {kv.size(0) * shape.pageSize, kv.stride(0)};
  } else {
    rows = rowsOf(kv, shape.pageSize);
    kv.hasSize(kv.rank - 1, width / kv.elementBytes, widthMeaning);
    if (shape.pageSize > 1 && rows.tokenStride != width)
      reject(kv.name, "'s tokens are ", rows.tokenStride, " bytes apart; a page in ",
             nameOf(shape.format), " has no gaps, so they must be ", width);
  }
  kv.hasRows(1);
  if (rows.slots <= shape.pageSize)
    rows.pageStride = (pageBytes + vectorAlignment - 1) & -vectorAlignment;
  if ((reinterpret_cast<uintptr_t>(kv.data) | rows.pageStride) % vectorAlignment != 0)
    reject(kv.name, "'s pages are at ", kv.data, " and every ", rows.pageStride,
           " bytes; each must start at a multiple of ", vectorAlignment);
  // With one token to a page, kernels step from a token to the next page's.
  rows.tokenStride = shape.pageSize > 1 ? shape.rowBytes : checkedStride(kv, rows.pageStride, 1);
  return rows;
}

} // namespace

void bindCache(const CacheShape &shape, const CacheTensors &given, CacheArguments &arguments) {
  Operand kv = typedOperand(given.name, given.kv, shape.dtype);
  Rows rows;
  if (shape.aside == CacheFormat::AfterPageRows) {
    rows = rowsOfWholePages(kv, shape);
  } else {
    rows = rowsOf(kv, shape.pageSize);
    int64_t bytes = kv.size(kv.rank - 1) * kv.elementBytes;
    if (bytes != shape.rowBytes && (bytes != shape.paddedBytes || bytes == 0))
      kv.hasSize(kv.rank - 1, shape.rowBytes / kv.elementBytes, widthMeaning);
    kv.hasRows(vectorAlignment);
    arguments.rowBytes = bytes;
  }
  kv.hasNoOverlap();
  if (rows.slots > INT_MAX)
    reject(kv.name, " has ", rows.slots, " slots; the limit is ", INT_MAX);
  arguments.pages = static_cast<uint32_t>(rows.slots) / shape.pageSize;
  if (arguments.pages * shape.pageSize != rows.slots)
    reject(kv.name, " has ", rows.slots, " slots; they must fill pages of ", shape.pageSize);
  arguments.data = kv.data;
  arguments.pageStride = rows.pageStride;
  arguments.tokenStride = rows.tokenStride;

  const CacheFormat &format = formatOf(shape.format);
  if (format.hasTensorScale) {
    bindScale(given.scaleName, given.scale, given.scaleValue, arguments.scale,
              arguments.scaleValue);
  } else if (shape.aside == CacheFormat::AfterPageRows) {
    arguments.scale = static_cast<char *>(kv.data) + shape.pageSize * shape.rowBytes;
    arguments.scaleStride = shape.pageSize > 1 ? shape.asideBytes : rows.tokenStride;
    arguments.scalePageStride = rows.pageStride;
  } else if (shape.aside == CacheFormat::InTensor) {
    Operand aside(given.scaleName, given.scale, {shape.asideDtype, MLAC_U8});
    Rows second = rowsOf(aside, shape.pageSize);
    aside.hasAtLeast(0, aside.rank == 3 ? arguments.pages : rows.slots, "as in the cache");
    aside.hasAtLeast(aside.rank - 1, shape.asideBytes / aside.elementBytes,
                     "the width of a token's second row in the plan's cache format");
    arguments.scale = aside.hasRows(format.asideAlignment).hasNoOverlap().data;
    arguments.scaleStride = second.tokenStride;
    arguments.scalePageStride = second.pageStride;
  }
}

} // namespace mla
