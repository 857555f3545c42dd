// The work that mla-bench times: the four groups, or the combinations that the options list.

#include "Bench.h"

#include <algorithm>
#include <cmath>
#include <numbers>
#include <numeric>
#include <random>
#include <utility>

namespace mla {
namespace {

using Texts = std::vector<std::string>;

/// If a group is ragged, `length` is the mean. If it is sparse, that is the top-k.
struct Shape {
  int batch, length, heads = 16, queries = 1;
};

struct Group {
  std::string name;
  Texts formats;
  std::vector<Shape> shapes;
};

const Group groups[] = {
    {"leaderboard",
     {"bf16", "fp8", "mxfp4"},
     {{4, 1024},
      {4, 8192},
      {32, 1024},
      {32, 8192},
      {64, 1024},
      {64, 8192},
      {256, 1024},
      {256, 8192}}},
    {"narrow",
     {"bf16", "fp8"},
     {{1, 32768}, {48, 6000, 8}, {16, 20000, 16, 2}, {128, 3000}, {96, 4000, 32}}},
    {"wide",
     {"bf16", "fp8"},
     {{48, 6000, 16, 4}, {64, 4000, 64}, {8, 4000, 128}, {128, 4096, 128}, {64, 8192, 128, 2}}},
    {"sparse", {"fp8_block"}, {{4, 2048, 128, 2}, {64, 2048, 128, 2}, {128, 2048, 64}, {64, 2048}}},
};
constexpr Shape simulatorShape{2, 200};
/// A prime, so that no tile or page size falls in step with the cache's repetition.
constexpr int64_t distinctRows = 4093;

template <typename List>
List orDefault(const List &given, const List &otherwise) {
  return given.empty() ? otherwise : given;
}

/// Log-normal, so that the longest is several times the mean.
std::vector<int> raggedLengths(Shape shape) {
  constexpr double deviation = 0.8;
  std::mt19937 engine(shape.batch * shape.length);
  auto uniform = [&] { return (engine() + 0.5) / 0x1p32; };
  std::vector<double> weights(shape.batch);
  for (double &weight : weights) {
    double radius = std::sqrt(-2 * std::log(uniform()));
    weight = std::exp(deviation * radius * std::cos(2 * std::numbers::pi * uniform()));
  }
  double mean = std::reduce(weights.begin(), weights.end()) / shape.batch;
  std::vector<int> lengths;
  for (double weight : weights)
    lengths.push_back(std::max<int>(std::lround(weight / mean * shape.length), shape.queries));
  return lengths;
}

/// What `mlac.decode` makes of a batch, whose lengths it cannot see: only its table's width.
void setDefaultHints(Recipe &recipe) {
  auto nearest = [](double value, std::initializer_list<int> options) {
    return std::ranges::min(options, {},
                            [&](int option) { return std::max(option / value, value / option); });
  };
  recipe.spec.batchHint = nearest(recipe.lengths.size(), {4, 32, 64, 256});
  recipe.spec.lengthHint = nearest(std::ranges::max(recipe.lengths), {1024, 8192});
}

class Lister {
public:
  Lister(const BenchOptions &options, const Device &device) : options(options), device(device) {}

  std::vector<Workload> list() {
    bool listsItsOwn = !options.shapes.empty() || !options.formats.empty() ||
                       !options.heads.empty() || !options.queries.empty();
    if (options.groups.empty() && (listsItsOwn || device.isSimulated())) {
      addCombinations();
      return all;
    }
    Texts wanted = orDefault(options.groups, {"all"});
    for (const Group &group : groups)
      if (std::ranges::count(wanted, group.name) || std::ranges::count(wanted, "all"))
        for (const std::string &format : group.formats)
          addGroup(group, format);
    if (all.empty())
      reject("those groups have no work in the formats of --kv-format");
    return all;
  }

private:
  KvFormat ownFormat(const std::string &name) const {
    bool isFnuz = device.info().target == "gfx942" && name.starts_with("fp8");
    return parseName<KvFormat>(isFnuz ? name + "_fnuz" : name, "--kv-format");
  }

  Recipe makeRecipe(KvFormat format, Shape shape, int pageSize,
                    const std::string &precision) const {
    Recipe recipe{.distinctRows = distinctRows};
    KernelSpec &spec = recipe.spec;
    spec.target = device.info().target;
    spec.kvFormat = format;
    spec.heads = shape.heads;
    spec.maxQueries = shape.queries;
    spec.indexing = parseName<Indexing>(options.indexing, "--indexing");
    if (pageSize == 0)
      spec.indexing = Indexing::Packed;
    spec.pageSize = spec.indexing == Indexing::Packed ? 1 : pageSize;
    spec.precision =
        parseName<Precision>(precision.empty() ? "accurate" : precision, "--precision");
    if (spec.precision == Precision::Fast)
      recipe.logitSpread = 1;
    validate(spec);
    return recipe;
  }

  void addGroup(const Group &group, const std::string &name) {
    KvFormat format = ownFormat(name);
    if (!options.formats.empty() && std::ranges::none_of(options.formats, [&](const auto &each) {
          return each == name || parseName<KvFormat>(each, "--kv-format") == format;
        }))
      return;
    Texts precisions{options.precision};
    if (options.precision.empty() && group.name == "wide" && name == "fp8")
      precisions.emplace_back("fast");
    std::vector<Shape> shapes = group.shapes;
    if (device.isSimulated())
      shapes = {{simulatorShape.batch, simulatorShape.length, shapes.back().heads}};
    for (const std::string &precision : precisions)
      for (int pageSize : options.pageSizes)
        for (Shape shape : shapes)
          addOfGroup(group.name, shape, makeRecipe(format, shape, pageSize, precision));
  }

  void addOfGroup(const std::string &group, Shape shape, Recipe recipe) {
    bool isRagged = group == "narrow" || group == "wide";
    recipe.lengths = isRagged ? raggedLengths(shape) : std::vector(shape.batch, shape.length);
    if (group == "sparse") {
      recipe.spec.indexing = Indexing::Sparse;
      recipe.lengths.resize(shape.batch * std::exchange(recipe.spec.maxQueries, 1), shape.length);
    }
    recipe.logitSpread = 1;
    setDefaultHints(recipe);
    all.push_back(
        {group, concat(recipe.lengths.size(), isRagged ? "x~" : "x", shape.length), recipe});
  }

  void addCombinations() {
    Texts usual;
    for (Shape shape : device.isSimulated() ? std::vector{simulatorShape} : groups[0].shapes)
      usual.push_back(concat(shape.batch, "x", shape.length));
    for (const std::string &name :
         orDefault(options.formats, {"bf16", nameOf(ownFormat("fp8")), "mxfp4"}))
      for (int heads : orDefault(options.heads, {16}))
        for (int queries : orDefault(options.queries, {1}))
          for (int pageSize : options.pageSizes)
            for (const std::string &shape : orDefault(options.shapes, usual)) {
              Workload work{"", shape,
                            makeRecipe(parseName<KvFormat>(name, "--kv-format"),
                                       {0, 0, heads, queries}, pageSize, options.precision)};
              work.recipe.lengths = parseLengths(shape);
              KernelSpec &spec = work.recipe.spec;
              spec.batchHint = work.recipe.lengths.size();
              spec.lengthHint = std::max<int64_t>(work.tokens() / spec.batchHint, 1);
              all.push_back(work);
            }
  }

  const BenchOptions &options;
  const Device &device;
  std::vector<Workload> all;
};

} // namespace

int64_t Workload::tokens() const {
  return std::accumulate(recipe.lengths.begin(), recipe.lengths.end(), int64_t{0});
}

std::vector<Workload> listWorkloads(const BenchOptions &options, const Device &device) {
  return Lister(options, device).list();
}

} // namespace mla
