// The grid-stride loops over a flat buffer: amax, per-tensor quantization, and the stream.

#include "mla/Bundle/Bundle.h"
#include "mla/Dialect/MLA/Decode.h"
#include "mla/Passes.h"

using namespace mlir;
using namespace mla::tile;

namespace mla {
#define GEN_PASS_DEF_LOWERSWEEPS
#include "mla/Passes.h.inc"

namespace {

/// Deals the chunks of `input` to the workgroups in turn. A chunk has a row for each of a thread's
/// vectors.
class Sweep {
public:
  /// `granule` elements are present or absent together, and `itemBytes` is the unit of the size.
  Sweep(tile::Builder &b, Value input, Type element, int itemBytes, int granule)
      : b(b), input(input), element(element), threads(b.threads()), granule(granule),
        shape{requireSchedule(b.kernel)->unroll,
              threads.count() * vectorBytes * 8 / bitsOf(element)},
        size(b.param("input.size0", b.getI64Type()) * itemBytes / (bitsOf(element) / 8)) {
    setLaunchValue(b.kernel, "items", shape.size() * bitsOf(element) / 8 / itemBytes);
  }

  /// A chunk's place in a buffer, with elements of that type.
  using Locator = function_ref<Address(Value, Type)>;

  Exprs run(const Exprs &initial, function_ref<Exprs(Expr, Locator, Exprs)> body) {
    Expr chunks = ((size + (shape.size() - 1)) / shape.size()).to(b.getI32Type());
    Expr first = b.workgroupId(0);
    auto step = [&](Expr chunk, Exprs state) {
      Expr start = chunk.toI64() * shape.size();
      auto visit = [&](Expr mask) {
        auto locate = [&](Value buffer, Type type) {
          int bytes = bitsOf(type) / 8;
          return Address{advance(Params(b, buffer).address(), start * bytes),
                         b.iota({shape.rows, 1}) * (shape.cols * bytes), mask};
        };
        Expr values = b.load(locate(input, element), shape, element, /*isConstant=*/false);
        return body(values.pin(Layout::coalesced(shape, bitsOf(element), threads)), locate, state);
      };
      return b.branch(
          start + shape.size() <= size, [&] { return visit({}); },
          [&] {
            Expr place = b.iota({shape.rows, shape.cols / granule}) * granule;
            return visit(place < (size - start).to(b.getI32Type()));
          });
    };
    return b.all(b.loop(first, chunks, workgroupCount(b), initial, step).getResults());
  }

  Shape perThread() const { return {1, threads.count()}; }

private:
  tile::Builder &b;
  Value input;
  Type element;
  Threads threads;
  int granule;
  Shape shape;
  Expr size;
};

void storeScalar(Expr pointer, Expr value, Expr mask = {}) {
  tile::Builder &b = pointer.builder();
  b.store({pointer, b.i32(0).broadcast({1, 1}), mask, {}, 0, 4}, value.broadcast({1, 1}));
}

Exprs lower(tile::Builder &b, AmaxOp op) {
  Type element = op.getInput().getType().getElementType();
  Sweep sweep(b, op.getInput(), element, bitsOf(element) / 8, 1);
  Exprs largest = sweep.run({b.filled(sweep.perThread(), 0)}, [&](Expr values, auto, Exprs state) {
    // An infinite scale would spoil every value.
    Expr sizes = abs(values.toF32());
    return Exprs{
        max(state[0], select(sizes < infinity, sizes, 0).reduce(Combiner::Max, sweep.perThread()))};
  });
  Expr maxima = Params(b, op.getMaxima()).address();
  storeScalar(advance(maxima, b.workgroupId(0) * 4), largest[0].reduce(Combiner::Max, {1, 1}));
  return {};
}

Exprs lower(tile::Builder &b, QuantizeTensorOp op) {
  Type element = op.getInput().getType().getElementType();
  Type narrow = op.getOutput().getType().getElementType();
  Params given(b, op.getScale());
  Expr scale, scalePointer = given.address();
  if (op.getMaxima()) {
    Params maxima(b, op.getMaxima());
    Expr index = b.iota({1, maxWorkgroups}), isPresent = index < maxima[Property::Size0];
    Expr largest =
        b.lookUp(maxima.address(), index, b.getF32Type(), isPresent).total(Combiner::Max);
    scale = select(equal(largest, 0), 1, max(largest / largestOf(narrow), smallestScale));
    storeScalar(scalePointer, scale, equal(b.workgroupId(0), 0).broadcast({1, 1}));
  } else {
    scale = Params::scalar(scalePointer, given[Property::Number], b.i32(0));
  }
  Sweep(b, op.getInput(), element, bitsOf(element) / 8, 1)
      .run({}, [&](Expr values, Sweep::Locator locate, Exprs) {
        b.store(locate(op.getOutput(), narrow), saturate(values.toF32() / scale, narrow));
        return Exprs{};
      });
  return {};
}

Exprs lower(tile::Builder &b, StreamOp op) {
  Sweep sweep(b, op.getInput(), b.getI32Type(), 1, vectorBytes / 4);
  Expr zeros = b.i32(0).broadcast(sweep.perThread());
  Expr sums = sweep.run({zeros}, [&](Expr values, auto, Exprs state) {
    return Exprs{state[0] + values.reduce(Combiner::Add, sweep.perThread())};
  })[0];
  // A store that depends on every word, and almost never happens, keeps the loads alive.
  constexpr int unlikelySum = 0x5eed1e55;
  b.store({Params(b, op.getOutput()).address(), zeros, equal(sums, unlikelySum), {}, 0, 4}, sums);
  return {};
}

struct LowerSweeps : impl::LowerSweepsBase<LowerSweeps> {
  void runOnOperation() override {
    func::FuncOp kernel = getOperation();
    auto each = [](auto &&...arguments) { return lower(arguments...); };
    if (holds<AmaxOp, QuantizeTensorOp, StreamOp>(kernel) &&
        (failed(requireSchedule(kernel)) ||
         failed(lowerEach<AmaxOp, QuantizeTensorOp, StreamOp>(kernel, each))))
      signalPassFailure();
  }
};

} // namespace
} // namespace mla
