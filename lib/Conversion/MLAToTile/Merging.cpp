#include "Merging.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {

Expr Columns::mask() const {
  // Latent widths are multiples of this.
  constexpr int columnGranule = 64;
  int granule = std::min(columnGranule, count);
  if (width % count == 0)
    return {};
  return start + start.builder().iota({1, count / granule}) * granule < width;
}

void storeResult(tile::Builder &b, Expr values, Expr lse, const QueryRows &rows, Expr firstQuery,
                 Columns columns, Outputs to) {
  if (to.sinks) {
    Expr sink = b.lookUp(Params(b, to.sinks).address(), rows.head, b.getF32Type(), rows.isPresent);
    Expr share = divideFast(b.f32(1), exp2((sink - lse) * log2e) + 1);
    values = values * select(equal(lse, -infinity), 0, share);
  }
  Type element = elementOf(to.out);
  Expr base = advance(Params(b, to.out).address(), columns.start * (bitsOf(element) / 8));
  b.store({base, rows.offsets(to.out, firstQuery), both(rows.isPresent, columns.mask())},
          values.to(element));

  Expr lseBase = Params(b, to.lse).address();
  Address address{lseBase, rows.offsets(to.lse, firstQuery),
                  rows.isPresent & (isPresent(lseBase) & equal(columns.start, 0))};
  address.alignment = 4;
  b.store(address, lse);
}

/// Threads go to columns and rows first, and to parts only if those run out.
Layout MergeTile::layout(Threads threads) const {
  Bases apart = join(powers(vector, cols), powers(parts * cols, rows * parts * cols));
  Bases summed = powers(cols, parts * cols);
  int missing = std::clamp<int>(threads.laneBits + threads.waveBits - int(apart.size()), 0,
                                std::min<int>(summed.size(), threads.laneBits));
  apart.insert(apart.begin() + std::min<int>(threads.laneBits - missing, apart.size()),
               summed.begin(), summed.begin() + missing);
  summed.erase(summed.begin(), summed.begin() + missing);
  return Layout::deal(join(join(powers(1, vector), apart), summed), vector, threads);
}

Exprs mergeParts(tile::Builder &b, MergeTile tile, Expr count, PartReader read, bool fitsTile) {
  Shape column{tile.rows, 1}, result{tile.rows, tile.cols};
  Layout layout = tile.layout(threadsOf(b.kernel));
  // Gives the reference, the sum of the weights, and the weighted sum.
  auto step = [&](Expr first, Exprs state) {
    Expr index = b.iota({tile.rows * tile.parts, 1}), part = first + index % tile.parts;
    Exprs stored = read(index / tile.parts, part, part < count);
    Expr values = stored[1].pin(layout);
    Expr lse = select(part < count, stored[0], -infinity)
                   .pin(layout.project(values.shape(), index.shape()));
    Expr reference =
        max(state.empty() ? b.f32(lowestScore) : state[0], lse.reduce(Combiner::Max, column));
    Expr weights = exp2((lse - reference) * log2e);
    Expr factors = stored.size() > 2
                       ? weights * stored[2].pin(layout.project(values.shape(), stored[2].shape()))
                       : weights;
    Exprs next{reference, weights.reduce(Combiner::Add, column),
               (values.toF32() * factors).reduce(Combiner::Add, result)};
    for (size_t i = 1; i < state.size(); ++i)
      next[i] = next[i] + state[i] * exp2((state[0] - reference) * log2e);
    return next;
  };
  Exprs state = step(b.i32(0), {});
  if (!fitsTile)
    state = b.all(b.loop(b.i32(tile.parts), count, b.i32(tile.parts), state, step).getResults());
  return {state[2] * select(equal(state[1], 0), 0, divideFast(b.f32(1), state[1])),
          state[0] + log2(state[1]) * (1 / log2e)};
}

} // namespace mla
