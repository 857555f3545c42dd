#include "mla/Reference/Oracle.h"

#include "mla/Reference/Numbers.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <iomanip>
#include <set>

namespace mla {
namespace {

constexpr double wholeLimit = 0.004, rowLimit = 0.012, lseLimit = 0.01, fastLimit = 0.06;

/// Four sums, so that the additions need not wait for each other. Widths are multiples of 32.
double dot(const std::vector<double> &a, const std::vector<double> &b) {
  double sums[4] = {};
  for (size_t i = 0; i < a.size(); i += 4)
    for (size_t k = 0; k < 4; ++k)
      sums[k] += a[i + k] * b[i + k];
  return sums[0] + sums[1] + sums[2] + sums[3];
}

struct Query {
  ExactRow row;
  std::vector<double> values;
  /// One for each key: its logit, or −inf if it is hidden, and then its probability.
  std::vector<double> weights;
  std::vector<bool> sees;
};

Query makeQuery(const Problem &problem, int64_t index, size_t keys) {
  const KernelSpec &spec = problem.spec;
  Query query{{index, std::vector<double>(spec.latent), -INFINITY},
              std::vector<double>(problem.width()),
              std::vector<double>(keys, -INFINITY),
              {}};
  double scale = isFp8(spec.inputType) ? problem.qScale : 1;
  for (int i = 0; i < problem.width(); ++i)
    query.values[i] =
        scale * loadValue(spec.inputType, problem.q.data(), index * problem.width() + i);
  return query;
}

void softmax(const Problem &problem, Query &query) {
  if (std::ranges::count(query.weights, -INFINITY) == std::ssize(query.weights))
    return query.sees.assign(query.sees.size(), false);
  double peak = std::ranges::max(query.weights), total = 0;
  for (double &weight : query.weights)
    total += weight = std::exp(weight - peak);
  query.row.lse = peak + std::log(total);
  if (problem.spec.sinks)
    total += std::exp(problem.sinks[query.row.index % problem.spec.heads] - peak);
  for (double &weight : query.weights)
    weight /= total;
}

struct Key {
  const Source *source;
  int64_t slot, position;
};

/// The last positions of a sequence are its query tokens', from `first` on.
bool isVisible(const Problem &problem, int64_t token, int head, int64_t first, int64_t own,
               int64_t key) {
  const KernelSpec &spec = problem.spec;
  if (spec.indexing == Indexing::Sparse)
    return true;
  if (spec.window && (key > own || key <= own - problem.window))
    return false;
  if (spec.treeMask && key >= first && !problem.treeMask[token * problem.treeColumns + key - first])
    return false;
  if (spec.causal && !spec.treeMask && key > own)
    return false;
  return !problem.maskMod || problem.maskMod(head, own, key);
}

/// Solves every `step`th row of a sequence, counting back from its last.
void solveSequence(const Problem &problem, int64_t sequence, int64_t step,
                   std::vector<ExactRow> &rows) {
  const KernelSpec &spec = problem.spec;
  if ((!spec.scoreMod.empty() && !problem.scoreMod) || (!spec.maskMod.empty() && !problem.maskMod))
    reject("the oracle cannot evaluate a score_mod or a mask_mod");
  std::vector<Key> keys;
  for (const Source *source : problem.sources())
    for (int64_t i = 0; int64_t slot : problem.slotsOf(sequence, *source))
      if (int64_t position = problem.positionOf(i++); slot != noSlot)
        keys.push_back({source, slot, position});
  int64_t first = problem.firstQuery(sequence), end = problem.firstQuery(sequence + 1);
  int64_t length =
      spec.contextParallel ? problem.globalLengths[sequence] : problem.length(sequence);
  auto positionOf = [&](int64_t index) { return length - (end - index / spec.heads); };
  std::vector<Query> queries;
  for (int64_t index = end * spec.heads - 1; index >= first * spec.heads; index -= step) {
    Query &query = queries.emplace_back(makeQuery(problem, index, keys.size()));
    for (const Key &key : keys)
      query.sees.push_back(isVisible(problem, index / spec.heads, index % spec.heads,
                                     length - (end - first), positionOf(index), key.position));
  }

  // A key that no row sees may lie in a page that is gone.
  std::vector<double> values;
  auto forEachVisibleKey = [&](auto &&visit) {
    for (size_t i = 0; i < keys.size(); ++i) {
      values.clear();
      for (Query &query : queries) {
        if (!query.sees[i])
          continue;
        if (values.empty())
          values = keys[i].source->row(keys[i].slot);
        visit(query, keys[i], query.weights[i]);
      }
    }
  };
  forEachVisibleKey([&](Query &query, const Key &key, double &logit) {
    int64_t index = query.row.index;
    logit = problem.smScale * dot(query.values, values);
    if (problem.scoreMod)
      logit = problem.scoreMod(logit, index % spec.heads, positionOf(index), key.position);
    if (spec.softCap)
      logit = problem.softCap * std::tanh(logit / problem.softCap);
  });
  for (Query &query : queries)
    softmax(problem, query);
  forEachVisibleKey([&](Query &query, const Key &, double probability) {
    for (size_t i = 0; i < query.row.out.size(); ++i)
      query.row.out[i] += probability * values[i];
  });
  for (auto query = queries.rbegin(); query != queries.rend(); ++query)
    rows.push_back(std::move(query->row));
}

double orInfinity(double error) { return std::isnan(error) ? INFINITY : error; }

double relative(double squaredError, double squaredSize) {
  return squaredError == 0 ? 0 : orInfinity(std::sqrt(squaredError / squaredSize));
}

} // namespace

std::vector<ExactRow> solve(const Problem &problem) {
  std::vector<ExactRow> rows;
  for (int64_t sequence = 0; sequence < problem.batch(); ++sequence)
    solveSequence(problem, sequence, 1, rows);
  return rows;
}

std::vector<ExactRow> solveSample(const Problem &problem, int64_t keys) {
  std::vector<ExactRow> rows;
  std::vector<int64_t> lengths;
  for (int64_t sequence = 0; sequence < problem.batch(); ++sequence)
    lengths.push_back(std::ssize(problem.slotsOf(sequence)));
  if (lengths.empty())
    return rows;
  int64_t batch = problem.batch();
  std::set<int64_t> sequences{0, batch / 3, batch * 5 / 8, batch - 1,
                              std::ranges::max_element(lengths) - lengths.begin()};
  for (int64_t sequence : sequences) {
    int64_t count =
        (problem.firstQuery(sequence + 1) - problem.firstQuery(sequence)) * problem.spec.heads;
    int64_t affordable =
        std::max<int64_t>(keys / std::ssize(sequences) / (lengths[sequence] + 1), 2);
    // An odd step visits different heads of each token.
    solveSequence(problem, sequence, count / affordable | 1, rows);
  }
  return rows;
}

bool Result::operator==(const Result &other) const {
  auto sameBits = [](float a, float b) { return std::memcmp(&a, &b, sizeof a) == 0; };
  return out == other.out && std::ranges::equal(lse, other.lse, sameBits);
}

Accuracy compare(const KernelSpec &spec, const std::vector<ExactRow> &exact, const Result &result) {
  Accuracy accuracy;
  double totalError = 0, totalSize = 0;
  for (const ExactRow &row : exact) {
    double error = 0, size = 0, lse = result.lse[row.index];
    for (int i = 0; i < spec.latent; ++i) {
      double difference =
          loadValue(spec.outputType, result.out.data(), row.index * spec.latent + i) - row.out[i];
      error += difference * difference;
      size += row.out[i] * row.out[i];
    }
    if (row.lse == -INFINITY) {
      accuracy.badEmptyRows += error != 0 || lse != -INFINITY;
      continue;
    }
    totalError += error;
    totalSize += size;
    accuracy.worstRow = std::max(accuracy.worstRow, relative(error, size));
    accuracy.lse = std::max(accuracy.lse, orInfinity(std::abs(lse - row.lse)));
  }
  accuracy.whole = relative(totalError, totalSize);
  return accuracy;
}

bool Accuracy::holds(Precision precision, double slack) const {
  if (precision == Precision::Fast)
    return badEmptyRows == 0 && whole <= slack * fastLimit && std::isfinite(lse);
  return badEmptyRows == 0 && whole <= slack * wholeLimit && worstRow <= slack * rowLimit &&
         lse <= slack * lseLimit;
}

std::string Accuracy::describe() const {
  return concat(std::fixed, std::setprecision(4), "relative L2 ", whole, ", worst row ", worstRow,
                ", LSE ", lse,
                badEmptyRows ? concat(", and ", badEmptyRows, " wrong rows that see no key") : "");
}

} // namespace mla
