// Random problems. Only the engine comes from <random>: its distributions differ between libraries.

#include "mla/Bundle/Files.h"
#include "mla/Reference/Numbers.h"
#include "mla/Reference/Problem.h"

#include <algorithm>
#include <charconv>
#include <climits>
#include <cmath>
#include <numeric>
#include <random>

namespace mla {
namespace {

constexpr int sparePages = 3;
constexpr int64_t maxSequences = 1 << 20;
constexpr double largestDraw = 3.4642; ///< Just above 2√3.

class Random {
public:
  explicit Random(uint64_t seed) : engine(seed) {}

  /// Near enough to a unit normal: the sum of four uniform values.
  double draw() {
    uint64_t bits = engine();
    int sum = (bits & 0xFFFF) + (bits >> 16 & 0xFFFF) + (bits >> 32 & 0xFFFF) + (bits >> 48);
    return (sum / 65535.0 - 2) * std::sqrt(3.0);
  }
  int64_t below(int64_t limit) { return engine() % limit; }
  std::vector<int32_t> permutation(int64_t count) {
    std::vector<int32_t> order(count);
    std::iota(order.begin(), order.end(), 0);
    for (int64_t i = count; i > 1; --i)
      std::swap(order[i - 1], order[below(i)]);
    return order;
  }

private:
  std::mt19937_64 engine;
};

std::vector<int32_t> indptrOf(const std::vector<int> &counts) {
  std::vector<int32_t> starts(counts.size() + 1);
  std::partial_sum(counts.begin(), counts.end(), starts.begin() + 1);
  return starts;
}

/// Gives the cache its slots, and says how many pages each length takes.
std::vector<int> sizeCache(Source &source, const std::vector<int> &lengths) {
  int pageSize = source.shape.pageSize;
  std::vector<int> counts;
  int64_t pool = sparePages;
  for (int length : lengths)
    pool += counts.emplace_back((int64_t{length} + pageSize - 1) / pageSize);
  source.slots = pool * pageSize;
  if (source.slots > INT_MAX)
    reject("the sequences need ", source.slots, " slots; the limit is ", INT_MAX);
  return counts;
}

/// Each row gets its own slots, or a run of shared ones, with holes of −1 among them.
void dealSparse(Source &source, const std::vector<int> &lengths, int64_t sharedSlots,
                Random &random) {
  int longest = lengths.empty() ? 0 : std::ranges::max(lengths);
  sizeCache(source, sharedSlots > 0 ? std::vector<int>{static_cast<int>(
                                          std::clamp<int64_t>(sharedSlots, longest, INT_MAX))}
                                    : lengths);
  std::vector<int32_t> slots = random.permutation(source.slots);
  source.tableRows = std::ssize(lengths);
  source.tableColumns = longest;
  source.indices.assign(source.tableRows * longest, -1);
  int64_t next = 0;
  for (size_t row = 0; row < lengths.size(); ++row) {
    std::vector<int32_t> places = random.permutation(longest);
    next = sharedSlots > 0 ? random.below(source.slots) : next;
    for (int i = 0; i < lengths[row]; ++i)
      source.indices[row * longest + places[i]] = slots[next++ % source.slots];
  }
}

void dealPages(Problem &problem, const std::vector<int> &lengths, Random &random) {
  int pageSize = problem.spec.pageSize;
  std::vector<int> counts = sizeCache(problem, lengths);
  std::vector<int32_t> starts = indptrOf(counts);
  if (problem.spec.indexing == Indexing::Packed) {
    problem.kvIndptr = starts;
    return;
  }
  std::vector<int32_t> pages = random.permutation(problem.slots / pageSize);
  if (problem.spec.indexing == Indexing::PageList) {
    problem.kvIndptr = starts;
    problem.indices = pages;
    std::fill(problem.indices.end() - sparePages, problem.indices.end(), -1);
    for (int length : lengths)
      problem.lastPageLen.push_back(length == 0 ? 0 : (length - 1) % pageSize + 1);
    return;
  }
  problem.lengths.assign(lengths.begin(), lengths.end());
  problem.tableRows = std::ssize(lengths);
  problem.tableColumns = counts.empty() ? 0 : std::ranges::max(counts);
  problem.indices.assign(problem.tableRows * problem.tableColumns, -1);
  for (size_t row = 0; row < lengths.size(); ++row)
    std::copy_n(pages.begin() + starts[row], counts[row],
                problem.indices.begin() + row * problem.tableColumns);
}

void drawCache(const Problem &problem, Source &source, const Recipe &recipe, Random &random) {
  constexpr int gainBlock = 32;
  const CacheShape &shape = source.shape;
  // What repeats must be whole pages, if their rows lie apart.
  int64_t step = shape.aside == CacheFormat::AfterPageRows ? shape.pageSize : 1;
  int64_t distinct = (recipe.distinctRows + step - 1) / step * step;
  int64_t rows = distinct > 0 ? std::min(distinct, source.slots) : source.slots;
  source.isPadded = recipe.padsRows && shape.paddedBytes;
  source.asideBytes = shape.asideBytes;
  // Padding may hold anything.
  source.kv.assign(rows * source.bytesPerRow(), 0xFF);
  source.aside.assign(rows * source.asideBytes, 0xFF);
  if (hasTensorScale(shape.format))
    source.kvScale = largestDraw / largestValue(elementOf(shape.format));

  std::vector<bool> owned(rows, distinct > 0);
  for (int64_t sequence = 0; distinct == 0 && sequence < problem.batch(); ++sequence)
    for (int64_t slot : problem.slotsOf(sequence, source))
      owned[slot] = true;
  std::vector<double> values(problem.width());
  for (int64_t row = 0; row < rows; ++row) {
    // Blocks of unequal size, so that a kernel which mixes up their scales is found out.
    double gain = 1;
    for (size_t i = 0; i < values.size(); ++i) {
      if (i % gainBlock == 0)
        gain = random.below(4) == 0 ? 0.4 : 1;
      values[i] = owned[row] ? gain * random.draw() : NAN;
    }
    source.setRow(row, values);
  }
}

/// The lengths of this rank's shards.
std::vector<int> shard(Problem &problem, const Recipe &recipe) {
  if (recipe.worldSize < 1 || recipe.rank < 0 || recipe.rank >= recipe.worldSize ||
      recipe.interleave < 1)
    reject("there is no rank ", recipe.rank, " of ", recipe.worldSize, " that take turns of ",
           recipe.interleave, " tokens");
  problem.worldSize = recipe.worldSize;
  problem.rank = recipe.rank;
  problem.interleave = recipe.interleave;
  problem.globalLengths = recipe.lengths;
  std::vector<int> lengths;
  for (int length : recipe.lengths) {
    int own = 0;
    while (problem.positionOf(own) < length)
      ++own;
    lengths.push_back(own);
  }
  return lengths;
}

void drawQueries(Problem &problem, double spread, Random &random) {
  ElementType type = problem.spec.inputType;
  // The least of the two fp8 maxima, so that a static scale saturates on no target.
  problem.qScale = spread == 0 ? 1 : spread * largestDraw / largestValue(ElementType::FP8Fnuz);
  int64_t count = problem.tokens * problem.spec.heads * problem.width();
  problem.q.resize(count * bytesOf(type));
  double gain = isFp8(type) ? spread / problem.qScale : spread;
  for (int64_t i = 0; i < count; ++i)
    storeValue(type, problem.q.data(), i, gain * random.draw());
}

} // namespace

Problem generateProblem(const Recipe &recipe) {
  validate(recipe.spec);
  Random random(recipe.seed);
  Problem problem;
  problem.spec = recipe.spec;
  problem.shape = CacheShape::of(recipe.spec);
  bool isSparse = recipe.spec.indexing == Indexing::Sparse;
  if (isSparse)
    problem.spec.maxQueries = 1;
  else if (!recipe.queries.empty())
    problem.qoIndptr = indptrOf(recipe.queries);
  problem.tokens = problem.firstQuery(std::ssize(recipe.lengths));
  if (isSparse)
    dealSparse(problem, recipe.lengths, recipe.sharedSlots, random);
  else
    dealPages(problem, recipe.spec.contextParallel ? shard(problem, recipe) : recipe.lengths,
              random);
  drawCache(problem, problem, recipe, random);
  if (recipe.spec.extraPageSize > 0) {
    problem.extra.shape = CacheShape::of(recipe.spec, /*isExtra=*/true);
    dealSparse(problem.extra, recipe.extraLengths.empty() ? recipe.lengths : recipe.extraLengths,
               recipe.sharedSlots, random);
    drawCache(problem, problem.extra, recipe, random);
  }
  drawQueries(problem, recipe.logitSpread, random);

  problem.smScale = 1 / std::sqrt(problem.width());
  problem.softCap = recipe.spec.softCap ? 5 : 0;
  for (int head = 0; recipe.spec.sinks && head < recipe.spec.heads; ++head)
    problem.sinks.push_back(6 + 2 * random.draw());
  problem.window = recipe.spec.window ? recipe.window : 0;
  // Any marks at all, of which a tree's are a few.
  problem.treeColumns = recipe.spec.treeMask ? recipe.spec.maxQueries : 0;
  for (int64_t i = 0; i < problem.tokens * problem.treeColumns; ++i)
    problem.treeMask.push_back(random.below(2));
  return problem;
}

std::vector<int> parseLengths(std::string_view text) {
  std::vector<int> lengths;
  const char *next = text.data(), *end = next + text.size();
  auto number = [&](std::string_view separators) {
    int value = -1;
    next = std::from_chars(next, end, value).ptr;
    bool separated = next + 1 < end && separators.find(*next) != separators.npos;
    if (value < 0 || !(separated || (next == end && separators == "+")))
      reject("the shape is ", quote(text),
             "; it must be BATCHxLENGTH, as in 4x1024, or a sum, as in 1x131072+255x1024");
    next += separated;
    return value;
  };
  do {
    int count = number("xX");
    if (count == 0 || std::ssize(lengths) + count > maxSequences)
      reject("the shape is ", quote(text), "; it must have from 1 to ", maxSequences, " sequences");
    lengths.insert(lengths.end(), count, number("+"));
  } while (next != end);
  return lengths;
}

} // namespace mla
