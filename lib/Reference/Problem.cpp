// What a problem's indices mean.

#include "mla/Reference/Problem.h"

#include "mla/Reference/Numbers.h"

#include <algorithm>
#include <climits>
#include <cmath>

namespace mla {

int tokenBytes(const KernelSpec &spec) {
  int scales = spec.kvFormat == KvFormat::MXFP4 ? (spec.latent + spec.rotary) / mxBlock : 0;
  return rowBytes(spec.kvFormat, spec.latent, spec.rotary) + scales;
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

int64_t Problem::length(int64_t sequence) const {
  if (spec.indexing == Indexing::Sparse && lengths.empty())
    return tableColumns;
  if (kvIndptr.empty())
    return lengths[sequence];
  int64_t count = int64_t{kvIndptr[sequence + 1]} - kvIndptr[sequence];
  if (spec.pageSize == 1 || count == 0)
    return count;
  return (count - 1) * spec.pageSize + lastPageLen[sequence];
}

std::vector<int64_t> Problem::slotsOf(int64_t sequence) const {
  std::vector<int64_t> owned;
  int64_t first = kvIndptr.empty() ? sequence * tableColumns : kvIndptr[sequence];
  for (int64_t i = 0, count = length(sequence); i < count; ++i) {
    if (spec.indexing == Indexing::Packed) {
      owned.push_back(first + i);
    } else if (spec.indexing != Indexing::Sparse) {
      int64_t page = indices[first + i / spec.pageSize];
      owned.push_back(page < 0 ? noSlot : page * spec.pageSize + i % spec.pageSize);
    } else if (int64_t slot = indices[first + i]; slot >= 0 && slot < slots) {
      owned.push_back(slot);
    }
  }
  return owned;
}

int64_t Problem::ownedBytes() const {
  int64_t owned = 0;
  for (int64_t sequence = 0; sequence < batch(); ++sequence)
    owned += std::ranges::count_if(slotsOf(sequence), [](int64_t slot) { return slot != noSlot; });
  return owned * tokenBytes(spec);
}

void Problem::setHints() {
  double total = 0;
  for (int64_t sequence = 0; sequence < batch(); ++sequence)
    total += std::clamp<int64_t>(length(sequence), 0, INT_MAX);
  spec.batchHint = std::min<int64_t>(batch(), INT_MAX);
  spec.lengthHint = std::max(1.0, std::ceil(total / std::max<int64_t>(batch(), 1)));
}

std::vector<double> Problem::row(int64_t slot) const {
  std::vector<double> values(width());
  int64_t stored = slot % storedRows();
  decodeRow(spec, &kv[stored * bytesPerRow()], blockScales.data() + stored * scaleColumns, kvScale,
            values);
  return values;
}

void Problem::setRow(int64_t row, const std::vector<double> &values) {
  encodeRow(spec, values, kvScale, &kv[row * bytesPerRow()],
            blockScales.data() + row * scaleColumns);
}

void Problem::poisonRow(int64_t row) { setRow(row, std::vector<double>(width(), NAN)); }

} // namespace mla
