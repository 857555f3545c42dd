#include "Sequences.h"
#include "mla/Bundle/Bundle.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
namespace {

/// Brings any value into 0 to `most` with one instruction. A negative one becomes `most`.
Expr clamp(Expr value, Expr most) { return minUnsigned(value, most); }
Expr atMost(Expr value, Expr most) { return negate(belowUnsigned(most, value)); }

Expr mostQueries(tile::Builder &b, const Decode &decode) {
  Params batch(b, decode.problem.getBatches().front());
  return decode.spec.maxQueries > 1 ? batch[Property::MaxQueries] : b.i32(1);
}

} // namespace

std::pair<Expr, Expr> uncheckedQueries(const Decode &decode, Expr index) {
  Expr most = mostQueries(index.builder(), decode), first = index * most;
  if (decode.spec.indexing == Indexing::Sparse)
    return {first, most};
  Params batch(index.builder(), decode.problem.getBatches().front());
  Expr given = tile::isPresent(batch[Property::QoIndptr]);
  auto read = [&](Expr at) {
    return batch.indexAt(Property::QoIndptr, at, given, decode.spec.wideIndices);
  };
  first = select(given, read(index), first);
  return {first, select(given, max(read(index + 1) - first, 0), most)};
}

Sequence::Sequence(const Decode &decode, Expr index) {
  tile::Builder &b = index.builder();
  const KernelSpec &spec = decode.spec;
  ProblemOp problem = decode.problem;
  auto read = [&](const Params &from, Property array, Expr at, Expr mask = {}) {
    return from.indexAt(array, at, mask, spec.wideIndices);
  };

  Expr isValid;
  for (auto [source, cache, operand] :
       llvm::zip(decode.sources, problem.getCaches(), problem.getBatches())) {
    Params batch(b, operand);
    int pageSize = source.pageSize, mostPages = maxSequenceTokens / pageSize;
    Tokens &own = tokens.emplace_back(Tokens{index, b.i32(0), {}});
    Expr size = spec.indexing == Indexing::Packed ? Params(b, cache)[Property::Pages]
                                                  : batch[Property::IndicesSize];
    if (spec.indexing == Indexing::Sparse) {
      Expr given = tile::isPresent(batch[Property::Lengths]);
      Expr length = read(batch, Property::Lengths, index / batch[Property::TokensPerLength], given);
      own.limit = select(given, clamp(max(length, 0), size), size);
      isValid = both(isValid, own.limit <= maxSequenceTokens);
    } else if (spec.indexing == Indexing::BlockTable) {
      own.limit = read(batch, Property::Lengths, index);
      isValid = atMost(own.limit, b.i32(mostPages * pageSize)) &
                ((own.limit + (pageSize - 1)) / pageSize <= size);
    } else {
      Expr start = read(batch, Property::KvIndptr, index),
           end = read(batch, Property::KvIndptr, index + 1);
      Expr count = own.limit = end - start;
      isValid = atMost(end, size);
      isValid = isValid & atMost(count, min(end, mostPages));
      own.start = clamp(start, size);
      if (pageSize > 1) {
        Expr last = read(batch, Property::LastPageLen, index);
        isValid = isValid & atMost(last, b.i32(pageSize));
        own.limit = select(equal(count, 0), 0, (count - 1) * pageSize + last);
      }
      isValid = isValid | equal(count, 0);
    }
  }
  queries.length = tokens.front().limit;
  if (problem.getShard()) {
    constexpr int mostPositions = 1 << 30;
    queries.length = read({b, problem.getShard()}, Property::Lengths, index);
    isValid = isValid & atMost(queries.length, b.i32(mostPositions));
  }

  Expr rows = Params(b, problem.getQ())[Property::Size0], most = mostQueries(b, decode);
  auto [first, count] = uncheckedQueries(decode, index);
  queries.first = clamp(first, rows);
  Expr room = rows - queries.first, firstRow = decode.firstRow(b);
  isValid = isValid & (count <= min(room, most));
  queries.count = select(isValid, count, 0);
  invalid = select(isValid | (firstRow > 0), 0, min(count, room));

  Expr hasRows = queries.count > firstRow / spec.heads;
  for (Tokens &own : tokens) {
    own.limit = select(hasRows, own.limit, 0);
    for (MaskInterface mask : decode.masks())
      if (Expr position = mask.firstSeen(queries))
        own.first = max(own.first, min(decode.tokensBefore(position), own.limit));
  }
}

} // namespace mla
