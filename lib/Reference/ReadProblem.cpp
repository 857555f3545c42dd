// Problems from safetensors files, in the forms that PyTorch and numpy save.

#include "CacheFile.h"
#include "mla/Bundle/Files.h"
#include "mla/Reference/Numbers.h"

#include <algorithm>
#include <bit>
#include <climits>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <utility>

namespace mla {
namespace {

constexpr int defaultRotary = 64;

int narrow(int64_t value) { return std::clamp<int64_t>(value, INT_MIN, INT_MAX); }

template <typename T>
T valueOf(const Scalar &given) {
  if constexpr (std::is_enum_v<T>)
    return parseName<T>(given.text, given.name);
  else if constexpr (std::is_same_v<T, bool>)
    return given.flag();
  else if constexpr (std::is_integral_v<T>)
    return given.whole();
  else
    return given.real();
}

/// Drops axes of one entry until `rank` are left, as the C API does.
void dropUnitAxes(NamedTensor &tensor, size_t rank) {
  std::vector<int64_t> &shape = tensor.shape;
  for (int axis = std::ssize(shape) - (rank == 1 ? 1 : 2); axis >= 0 && shape.size() > rank; --axis)
    if (shape[axis] == 1)
      shape.erase(shape.begin() + axis);
}

/// With one more axis than `rank`, the first two are [batch, queries].
NamedTensor byToken(NamedTensor tensor, size_t rank) {
  if (tensor.shape.size() == rank + 1) {
    tensor.shape[1] *= tensor.shape[0];
    tensor.shape.erase(tensor.shape.begin());
  }
  return tensor;
}

class Reader {
public:
  Reader(std::istream &stream, std::string target) : file(stream), target(std::move(target)) {}

  Problem read() {
    NamedTensor q = readQuery();
    readCache(file, "", clues(), problem);
    spec.kvFormat = problem.shape.format;
    spec.pageSize = storedPageSize = problem.shape.pageSize;
    readQueryType(q);
    problem.q = std::move(q.bytes);
    const char *places = readSequences();
    problem.shape.pageSize = spec.pageSize;
    readQueryCounts();
    readMasks();
    readShard();
    readOptions();
    checkRestatements();
    file.finish(places);
    validate(spec);
    return std::move(problem);
  }

private:
  FormatClues clues() const { return {target, spec.latent, spec.rotary}; }

  /// Sets `value` to the argument, if the file has it.
  template <typename T>
  bool read(const char *name, T &value) {
    auto given = file.scalar(name);
    if (given)
      value = valueOf<T>(*given);
    return given.has_value();
  }

  static std::vector<float> floats(const NamedTensor &tensor, int64_t count) {
    if ((tensor.dtype != "F32" && tensor.dtype != "F64") || tensor.elements() != count)
      tensor.mustBe(concat("F32 [", count, "]"));
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i) {
      double wide = 0;
      if (tensor.dtype == "F64")
        std::memcpy(&wide, &tensor.bytes[i * sizeof wide], sizeof wide);
      else
        wide = loadValue(ElementType::F32, tensor.bytes.data(), i);
      values[i] = wide;
    }
    return values;
  }

  /// An I64 beyond I32's range saturates, and so stays negative or past any cache.
  static std::vector<int32_t> integers(NamedTensor tensor, size_t rank, int64_t least,
                                       std::string_view shape) {
    dropUnitAxes(tensor, rank);
    if ((tensor.dtype != "I32" && tensor.dtype != "I64") || tensor.shape.size() != rank ||
        tensor.shape[0] < least)
      tensor.mustBe(concat("I32 or I64 ", shape));
    std::vector<int32_t> values(tensor.elements());
    for (size_t i = 0; i < values.size(); ++i) {
      int64_t wide = 0;
      if (tensor.dtype == "I32") {
        std::memcpy(&values[i], &tensor.bytes[i * sizeof(int32_t)], sizeof(int32_t));
        continue;
      }
      std::memcpy(&wide, &tensor.bytes[i * sizeof wide], sizeof wide);
      values[i] = narrow(wide);
    }
    return values;
  }

  static std::vector<int32_t> list(const NamedTensor &tensor, int64_t least) {
    return integers(tensor, 1, least, concat("[", least, "]"));
  }

  /// Gives Q as [tokens, heads, width], whatever its form in the file.
  NamedTensor readQuery() {
    NamedTensor q = file.need("q");
    if (q.shape.size() != 3 && q.shape.size() != 4)
      q.mustBe("[tokens, heads, width] or [batch, queries, heads, width]");
    problem.queryAxis = q.shape.size() == 4 ? q.shape[1] : 0;
    std::optional<int> rotaryWidth;
    if (auto rotary = file.tensor("q_rotary")) {
      if (rotary->dtype != q.dtype || rotary->shape.size() != q.shape.size() ||
          !std::equal(q.shape.begin(), q.shape.end() - 1, rotary->shape.begin()))
        rotary->mustBe(concat("as ", q.name, ", ", q.describe(), ", but for its width"));
      rotaryWidth = narrow(rotary->shape.back());
      join(q, *rotary);
    }
    q = byToken(std::move(q), 3);
    readWidths(q, rotaryWidth);
    return q;
  }

  static void join(NamedTensor &q, const NamedTensor &rotary) {
    std::vector<uint8_t> bytes;
    int64_t rows = q.shape.back() ? q.elements() / q.shape.back() : 0;
    for (int64_t row = 0; row < rows; ++row)
      for (const NamedTensor *part : {&std::as_const(q), &rotary}) {
        int64_t size = std::ssize(part->bytes) / rows;
        bytes.insert(bytes.end(), part->bytes.begin() + row * size,
                     part->bytes.begin() + (row + 1) * size);
      }
    q.bytes = std::move(bytes);
    q.shape.back() += rotary.shape.back();
  }

  void readWidths(const NamedTensor &q, std::optional<int> rotaryWidth) {
    problem.tokens = q.shape[0];
    spec.heads = narrow(q.shape[1]);
    int64_t width = narrow(q.shape[2]);
    spec.rotary = rotaryWidth ? restated("rotary", *rotaryWidth) : defaultRotary;
    bool hasLatent = read("latent", spec.latent);
    bool hasRotary = rotaryWidth || read("rotary", spec.rotary);
    if (!hasLatent)
      spec.latent = narrow(width - spec.rotary);
    else if (!hasRotary)
      spec.rotary = narrow(width - spec.latent);
    else if (spec.latent != width - spec.rotary)
      q.mustBe(concat("as wide as latent and rotary, ", spec.latent, " + ", spec.rotary));
    if (!hasLatent && !hasRotary &&
        (spec.latent <= 0 || !std::has_single_bit<unsigned>(spec.latent)))
      reject(q.name, " is ", q.describe(), ", which may or may not end in ", defaultRotary,
             " rotary values; the metadata's latent must give the width of V");
    try {
      validate(spec);
    } catch (const Error &error) {
      reject(q.name, " is ", q.describe(), ", so ", error.what());
    }
  }

  ElementType queryType(const NamedTensor &q) {
    for (auto type : {ElementType::BF16, ElementType::F16, ElementType::FP8, ElementType::FP8Fnuz})
      if (q.dtype == dtypeName(type))
        return restated("q_format", type);
    if (q.dtype != "U8" && q.dtype != "I8")
      q.mustBe("of type BF16, F16, F8_E4M3, F8_E4M3FNUZ or U8");
    ElementType type = hasTensorScale(spec.kvFormat) ? elementOf(spec.kvFormat) : ElementType::BF16;
    read("q_format", type);
    if (!isFp8(type))
      reject(q.name, " is ", q.describe(), "; the metadata's q_format must say fp8 or fp8_fnuz");
    return type;
  }

  void readQueryType(const NamedTensor &q) {
    spec.inputType = queryType(q);
    spec.outputType = spec.inputType == ElementType::F16 ? ElementType::F16 : ElementType::BF16;
    read("out_dtype", spec.outputType);
    read("static_scale", spec.staticScale);
    if (isFp8(spec.inputType) || spec.staticScale)
      problem.qScale = file.needScale("q_scale", "an 8-bit q or a static scale needs it");
    file.skip("q_scale");
  }

  static void readTable(NamedTensor table, int64_t rows, const char *columns, Source &source) {
    dropUnitAxes(table, 2);
    source.indices = integers(table, 2, rows, concat("[", rows, ", ", columns, "]"));
    source.tableRows = table.shape[0];
    source.tableColumns = table.shape[1];
  }

  void readSlots(NamedTensor table, const std::optional<NamedTensor> &lengths,
                 Source &source) const {
    dropUnitAxes(table, 3);
    readTable(byToken(std::move(table), 2), problem.tokens, "k", source);
    if (!lengths)
      return;
    // Beside a Q with a batch axis, a vector has a length for each sequence.
    int64_t sharers = lengths->shape.size() == 1 ? std::max<int64_t>(problem.queryAxis, 1) : 1;
    std::vector<int32_t> given =
        list(problem.queryAxis ? byToken(*lengths, 1) : *lengths, problem.tokens / sharers);
    for (int64_t token = 0; token < problem.tokens; ++token)
      source.lengths.push_back(given[token / sharers]);
  }

  void readExtraCache() {
    if (!file.hasRows("extra_kv") && !file.hasRows("extra_sparse_indices"))
      return;
    readCache(file, "extra_", clues(), problem.extra);
    spec.extraKvFormat = problem.extra.shape.format;
    spec.extraPageSize = problem.extra.shape.pageSize;
    if (spec.extraPageSize == 0)
      reject("extra_kv has pages of no tokens");
    readSlots(file.need("extra_sparse_indices", "a second cache needs it"),
              file.tensor("extra_kv_lens"), problem.extra);
  }

  /// Returns the name of the tensor that says where the tokens are.
  const char *readSequences() {
    auto sparse = file.tensor("sparse_indices"), table = file.tensor("block_table");
    auto pages = file.tensor("kv_indices");
    if (sparse.has_value() + table.has_value() + pages.has_value() > 1)
      reject("give only one of kv_indices, block_table and sparse_indices");
    if (spec.pageSize == 1)
      file.skip("kv_last_page_len");
    auto lengths = file.tensor("kv_lens", sparse ? "topk_length" : "cache_seqlens");

    if (sparse) {
      spec.indexing = Indexing::Sparse;
      readSlots(*sparse, lengths, problem);
      readExtraCache();
      return "sparse_indices";
    }
    if (table) {
      spec.indexing = Indexing::BlockTable;
      if (!lengths)
        reject("the tensor kv_lens is missing; a block table needs it");
      problem.lengths = integers(*lengths, 1, 0, "[batch]");
      readTable(*table, problem.batch(), "pages", problem);
      return "block_table";
    }

    problem.kvIndptr = integers(file.need("kv_indptr"), 1, 1, "[batch + 1]");
    if (pages)
      readPageList(*pages);
    else
      spec.pageSize = 1;
    if (lengths)
      checkLengths(*lengths);
    return pages ? "kv_indices" : "packed tokens, which have no kv_indices";
  }

  void readPageList(const NamedTensor &pages) {
    spec.indexing = Indexing::PageList;
    problem.indices = integers(pages, 1, 0, "[pages]");
    if (auto last = file.tensor("kv_last_page_len"))
      problem.lastPageLen = list(*last, problem.batch());
    else if (spec.pageSize != 1)
      problem.lastPageLen.assign(problem.batch(), spec.pageSize);
  }

  void checkLengths(const NamedTensor &given) const {
    std::vector<int32_t> lengths = list(given, problem.batch());
    for (int64_t i = 0; i < problem.batch(); ++i)
      if (lengths[i] != problem.length(i))
        reject(given.name, "[", i, "] is ", lengths[i], ", but kv_indptr",
               spec.pageSize == 1 ? " gives " : " and kv_last_page_len give ", problem.length(i));
  }

  void readQueryCounts() {
    if (spec.indexing == Indexing::Sparse) {
      // Each query token has a row of indices, whichever sequence it is in.
      file.skip("qo_indptr");
      return file.skip("max_queries");
    }
    int64_t batch = problem.batch();
    bool hasLimit = read("max_queries", spec.maxQueries);
    auto starts = file.tensor("qo_indptr");
    if (!starts && problem.queryAxis > 0 && (!hasLimit || problem.queryAxis < spec.maxQueries))
      spec.maxQueries = narrow(problem.queryAxis);
    if (!starts && problem.tokens != batch * spec.maxQueries)
      reject("q has ", problem.tokens, " tokens for ", batch,
             " sequences; without qo_indptr it must have max_queries, ", spec.maxQueries,
             ", for each");
    if (!starts)
      return;
    problem.qoIndptr = list(*starts, batch + 1);
    // A count above the limit is left for the checked mode to name.
    for (int64_t i = 0; i < batch && !hasLimit; ++i)
      spec.maxQueries = std::clamp<int64_t>(int64_t{problem.qoIndptr[i + 1]} - problem.qoIndptr[i],
                                            spec.maxQueries, maxQueryTokens);
  }

  void readMasks() {
    // Peers turn a window off with -1.
    spec.window = read("window", problem.window) && problem.window != -1 && problem.window != 0;
    problem.window = spec.window ? problem.window : 0;
    if (auto given = file.tensor("tree_mask")) {
      NamedTensor marks = byToken(*given, 2);
      if ((marks.dtype != "BOOL" && marks.dtype != "U8") || marks.shape.size() != 2 ||
          marks.shape[0] < problem.tokens)
        given->mustBe(concat("BOOL [", problem.tokens, ", queries]"));
      spec.treeMask = true;
      problem.treeColumns = marks.shape[1];
      problem.treeMask = std::move(marks.bytes);
      problem.treeMask.resize(problem.tokens * problem.treeColumns);
    }
    for (auto [name, text] : {std::pair("score_mod", &spec.scoreMod), {"mask_mod", &spec.maskMod}})
      if (auto function = file.scalar(name))
        *text = function->text;
  }

  void readShard() {
    auto lengths = file.tensor("global_lens"), starts = file.tensor("g_kv_indptr");
    bool hasRanks = read("cp_world_size", problem.worldSize);
    read("cp_rank", problem.rank);
    read("cp_interleave", problem.interleave);
    spec.contextParallel = lengths || starts;
    restated<bool>("is_cp_round_robin", problem.worldSize > 1, spec.contextParallel);
    if (lengths && starts)
      reject("give only one of global_lens and g_kv_indptr");
    if (spec.contextParallel && !hasRanks)
      reject((lengths ? lengths : starts)->name, " is given; it needs cp_world_size");
    if (!spec.contextParallel && (problem.worldSize != 1 || problem.rank != 0))
      reject("the tensor global_lens is missing; cp_world_size and cp_rank need it");
    if (problem.interleave < 1)
      reject("cp_interleave is ", problem.interleave, "; it must be at least 1");
    if (lengths)
      problem.globalLengths = list(*lengths, problem.batch());
    if (starts) {
      std::vector<int32_t> ends = list(*starts, problem.batch() + 1);
      for (int64_t i = 0; i < problem.batch(); ++i)
        problem.globalLengths.push_back(narrow(int64_t{ends[i + 1]} - ends[i]));
    }
  }

  void readOptions() {
    problem.smScale = 1 / std::sqrt(problem.width());
    read("sm_scale", problem.smScale);
    read("soft_cap", problem.softCap);
    spec.softCap = problem.softCap != 0;
    read("causal", spec.causal);
    read("precision", spec.precision);
    read("batch_invariant", spec.batchInvariant);
    read("wide_indices", spec.wideIndices);
    if (auto variant = file.scalar("variant"))
      spec.variant = variant->text;
    problem.setHints();
    read("batch_hint", spec.batchHint);
    read("length_hint", spec.lengthHint);
    if (auto sinks = file.tensor("sinks")) {
      spec.sinks = true;
      problem.sinks = floats(*sinks, spec.heads);
    }
  }

  /// An argument that repeats what the tensors say must agree with them.
  template <typename T>
  T restated(const char *name, T actual, std::optional<T> alternative = std::nullopt) {
    auto given = file.scalar(name);
    if (!given)
      return actual;
    T value = valueOf<T>(*given);
    if (value == actual || value == alternative)
      return actual;
    if constexpr (std::is_enum_v<T>)
      given->mustBe(concat(nameOf(actual), ", to agree with the tensors"));
    else
      given->mustBe(concat(std::boolalpha, actual, ", to agree with the tensors"));
  }

  void checkRestatements() {
    bool isSparse = spec.indexing == Indexing::Sparse;
    restated("heads", spec.heads);
    restated<int>("page_size", storedPageSize, spec.pageSize);
    restated("extra_page_size", spec.extraPageSize);
    restated("indexing", spec.indexing);
    restated("is_sparse", isSparse);
    restated<int>("topk", isSparse ? narrow(problem.tableColumns) : -1, -1);
    // FlashMLA's dense fp8 decode is called with either value.
    bool isQuantized = bitsOf(elementOf(spec.kvFormat)) < 16;
    restated<bool>("is_fp8_kvcache", isQuantized && !hasTensorScale(spec.kvFormat), isQuantized);
  }

  Arguments file;
  const std::string target;
  Problem problem;
  KernelSpec &spec = problem.spec;
  int storedPageSize = 1;
};

} // namespace

Problem readProblem(std::istream &stream, const std::string &target) {
  return Reader(stream, target).read();
}

Problem readProblemFile(const std::string &path, const std::string &target) {
  std::error_code code;
  if (!std::filesystem::is_regular_file(path, code))
    fail(MLAC_IO_ERROR, "cannot read ", path, ": ", code ? code.message() : "not a regular file");
  std::ifstream stream(path, std::ios::binary);
  if (!stream)
    fail(MLAC_IO_ERROR, "cannot read ", path, ": ", std::generic_category().message(errno));
  try {
    return readProblem(stream, target);
  } catch (const Error &error) {
    fail(error.status(), path, ": ", error.what());
  }
}

} // namespace mla
