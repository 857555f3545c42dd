// What a problem's indices mean.

#include "mla/Reference/Problem.h"

#include "mla/Reference/Numbers.h"

#include <algorithm>
#include <climits>
#include <cmath>

namespace mla {

int tokenBytes(const KernelSpec &spec) { return CacheShape::of(spec).tokenBytes(); }

std::vector<double> Source::row(int64_t slot) const {
  std::vector<double> values(shape.latent + shape.rotary);
  int64_t stored = slot % storedRows();
  decodeRow(shape, &kv[stored * bytesPerRow()], aside.data() + stored * asideBytes, kvScale,
            values);
  return values;
}

void Source::setRow(int64_t row, const std::vector<double> &values) {
  encodeRow(shape, values, kvScale, &kv[row * bytesPerRow()], aside.data() + row * asideBytes);
}

void Source::poisonRow(int64_t row) {
  setRow(row, std::vector<double>(shape.latent + shape.rotary, NAN));
}

std::vector<uint8_t> Source::pages(int64_t stride) const {
  int64_t first = shape.pageSize * bytesPerRow(), second = shape.pageSize * asideBytes;
  std::vector<uint8_t> bytes(storedRows() / shape.pageSize * stride, 0xFF);
  for (int64_t page = 0; page * stride < std::ssize(bytes); ++page)
    std::copy_n(&aside[page * second], second,
                std::copy_n(&kv[page * first], first, &bytes[page * stride]));
  return bytes;
}

void Source::setPages(const std::vector<uint8_t> &bytes, int64_t stride) {
  asideBytes = shape.asideBytes;
  int64_t first = shape.pageSize * bytesPerRow(), second = shape.pageSize * asideBytes;
  kv.clear();
  aside.clear();
  for (auto page = bytes.begin(); page != bytes.end(); page += stride) {
    kv.insert(kv.end(), page, page + first);
    aside.insert(aside.end(), page + first, page + first + second);
  }
}

std::vector<const Source *> Problem::sources() const {
  if (spec.extraPageSize > 0)
    return {this, &extra};
  return {this};
}

int64_t Problem::batch() const {
  if (spec.indexing == Indexing::Sparse)
    return tokens;
  return spec.indexing == Indexing::BlockTable ? std::ssize(lengths) : std::ssize(kvIndptr) - 1;
}

int64_t Problem::firstQuery(int64_t sequence) const {
  if (spec.indexing == Indexing::Sparse)
    return sequence;
  return qoIndptr.empty() ? sequence * spec.maxQueries : qoIndptr[sequence];
}

int64_t Problem::length(int64_t sequence, const Source &source) const {
  if (spec.indexing == Indexing::Sparse && source.lengths.empty())
    return source.tableColumns;
  if (kvIndptr.empty())
    return source.lengths[sequence];
  int64_t count = int64_t{kvIndptr[sequence + 1]} - kvIndptr[sequence];
  if (spec.pageSize == 1 || count == 0)
    return count;
  return (count - 1) * spec.pageSize + lastPageLen[sequence];
}

std::vector<int64_t> Problem::slotsOf(int64_t sequence, const Source &source) const {
  std::vector<int64_t> owned;
  int64_t first = kvIndptr.empty() ? sequence * source.tableColumns : kvIndptr[sequence];
  for (int64_t i = 0, count = length(sequence, source); i < count; ++i) {
    if (spec.indexing == Indexing::Packed) {
      owned.push_back(first + i);
    } else if (spec.indexing != Indexing::Sparse) {
      int64_t page = indices[first + i / spec.pageSize];
      owned.push_back(page < 0 ? noSlot : page * spec.pageSize + i % spec.pageSize);
    } else if (int64_t slot = source.indices[first + i]; slot >= 0 && slot < source.slots) {
      owned.push_back(slot);
    }
  }
  return owned;
}

int64_t Problem::positionOf(int64_t token) const {
  return (token / interleave * worldSize + rank) * interleave + token % interleave;
}

int64_t Problem::ownedBytes() const {
  int64_t bytes = 0;
  for (const Source *source : sources())
    for (int64_t sequence = 0; sequence < batch(); ++sequence)
      bytes += source->shape.tokenBytes() *
               std::ranges::count_if(slotsOf(sequence, *source),
                                     [](int64_t slot) { return slot != noSlot; });
  return bytes;
}

void Problem::setHints() {
  int most = spec.window ? std::max(window, 1) : INT_MAX / 2;
  double total = 0;
  for (const Source *source : sources())
    for (int64_t sequence = 0; sequence < batch(); ++sequence)
      total += std::clamp<int64_t>(length(sequence, *source), 0, most);
  spec.batchHint = std::min<int64_t>(batch(), INT_MAX);
  spec.lengthHint = std::max(1.0, std::ceil(total / std::max<int64_t>(batch(), 1)));
}

} // namespace mla
