// Problems to and from safetensors files, in the forms that PyTorch and numpy save.

#include "Arguments.h"
#include "mla/Bundle/Files.h"
#include "mla/Reference/Numbers.h"
#include "mla/Reference/Problem.h"

#include <algorithm>
#include <bit>
#include <charconv>
#include <climits>
#include <cmath>
#include <cstring>
#include <filesystem>
#include <fstream>

namespace mla {
namespace {

constexpr int defaultRotary = 64, maxQueries = 128;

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

class Reader {
public:
  explicit Reader(std::istream &stream) : file(stream) {}

  Problem read() {
    NamedTensor q = need("q");
    readWidths(q);
    readCache();
    readQueryType(q);
    problem.q = std::move(q.bytes);
    const char *places = readSequences();
    readQueryCounts();
    readOptions();
    checkRestatements();
    file.finish(places);
    validate(spec);
    return std::move(problem);
  }

private:
  NamedTensor need(const char *name, std::string_view why = "") {
    auto tensor = file.tensor(name);
    if (!tensor)
      reject("the tensor ", name, " is missing", why.empty() ? "" : "; ", why);
    return std::move(*tensor);
  }

  float needScale(const char *name, const char *why) {
    auto scale = file.scalar(name);
    if (!scale)
      reject("the tensor ", name, " is missing; ", why);
    return scale->real();
  }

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
  static std::vector<int32_t> integers(const NamedTensor &tensor, size_t rank, int64_t least,
                                       std::string_view shape) {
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

  void readWidths(const NamedTensor &q) {
    if (q.shape.size() != 3)
      q.mustBe("[tokens, heads, width]");
    problem.tokens = q.shape[0];
    spec.heads = narrow(q.shape[1]);
    int64_t width = narrow(q.shape[2]);
    spec.rotary = defaultRotary;
    bool hasLatent = read("latent", spec.latent), hasRotary = read("rotary", spec.rotary);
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

  static std::vector<KvFormat> formatsOfType(const NamedTensor &kv) {
    using enum KvFormat;
    static const std::map<std::string, std::vector<KvFormat>> formats{
        {"BF16", {BF16}},
        {"F16", {F16}},
        {"F8_E4M3", {FP8, FP8Block}},
        {"F8_E4M3FNUZ", {FP8Fnuz}},
        {"F4", {MXFP4}},
        {"U8", {FP8, FP8Fnuz, MXFP4, FP8Block}},
        {"I8", {FP8, FP8Fnuz, MXFP4, FP8Block}}};
    auto found = formats.find(kv.dtype);
    if (found == formats.end())
      kv.mustBe("of type BF16, F16, F8_E4M3, F8_E4M3FNUZ, F4 or U8");
    return found->second;
  }

  void readCacheFormat(const NamedTensor &kv) {
    std::vector<KvFormat> formats = formatsOfType(kv);
    auto named = file.scalar("kv_format");
    if (named) {
      auto format = parseName<KvFormat>(named->text, named->name);
      if (std::ranges::count(formats, format) == 0)
        reject(named->name, " is ", nameOf(format), ", which a kv of type ", kv.dtype,
               " cannot hold");
      formats = {format};
    } else if (spec.latent != 4 * fp8Block) {
      std::erase(formats, KvFormat::FP8Block);
    }
    std::string widths;
    std::erase_if(formats, [&](KvFormat format) {
      int bytes = rowBytes(format, spec.latent, spec.rotary);
      int width = kv.dtype == "F4" ? bytes * 2 : bytes / bytesOf(elementOf(format));
      widths += concat(widths.empty() ? "" : " or ", width, " for ", nameOf(format));
      return width != kv.shape.back();
    });
    if (formats.empty())
      reject(kv.name, " is ", kv.describe(), "; to match q, its width must be ", widths);
    if (formats.size() > 1)
      reject(kv.name, " is ", kv.describe(),
             ", which may be fp8 or fp8_fnuz; the metadata's kv_format must say which");
    spec.kvFormat = formats[0];
    if (named || spec.kvFormat != KvFormat::FP8Block)
      return;
    if (spec.rotary == 0)
      reject(kv.name, " is ", kv.describe(),
             ", whose rows may end in four f32 scales, or in DeepSeek-V4.1's 16 E8M0, which mlac "
             "does not read; only for the first, set the metadata's kv_format to fp8_block");
    problem.encodingIsAssumed = kv.dtype != dtypeName(ElementType::FP8);
  }

  void readCache() {
    NamedTensor kv = need("kv");
    size_t rank = kv.shape.size();
    if (rank < 2 || rank > 4 || (rank == 4 && kv.shape[2] != 1))
      kv.mustBe("[pages, page_size, width], [pages, page_size, 1, width] or [tokens, width]");
    readCacheFormat(kv);
    spec.pageSize = storedPageSize = rank > 2 ? narrow(kv.shape[1]) : 1;
    problem.kv = std::move(kv.bytes);
    problem.slots = problem.storedRows();

    if (hasTensorScale(spec.kvFormat))
      problem.kvScale = needScale("kv_scale", "an fp8 cache needs it");
    if (spec.kvFormat != KvFormat::MXFP4)
      return file.skip("kv_scale");
    NamedTensor scales = need("kv_scale", "an mxfp4 cache needs it");
    int blocks = problem.width() / mxBlock;
    if ((scales.dtype != "U8" && scales.dtype != "F8_E8M0") || scales.shape.size() < 2 ||
        scales.shape.back() < blocks || scales.elements() / scales.shape.back() < problem.slots)
      scales.mustBe(concat("U8 or F8_E8M0 [at least ", problem.slots, ", at least ", blocks, "]"));
    problem.scaleColumns = scales.shape.back();
    problem.blockScales = std::move(scales.bytes);
    problem.blockScales.resize(problem.slots * problem.scaleColumns);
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
      problem.qScale = needScale("q_scale", "an 8-bit q or a static scale needs it");
    file.skip("q_scale");
  }

  void readTable(const NamedTensor &table, int64_t rows, const char *columns) {
    problem.indices = integers(table, 2, rows, concat("[", rows, ", ", columns, "]"));
    problem.tableRows = table.shape[0];
    problem.tableColumns = table.shape[1];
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
      readTable(*sparse, problem.tokens, "k");
      if (lengths)
        problem.lengths = list(*lengths, problem.tokens);
      return "sparse_indices";
    }
    if (table) {
      spec.indexing = Indexing::BlockTable;
      if (!lengths)
        reject("the tensor kv_lens is missing; a block table needs it");
      problem.lengths = integers(*lengths, 1, 0, "[batch]");
      readTable(*table, problem.batch(), "pages");
      return "block_table";
    }

    problem.kvIndptr = integers(need("kv_indptr"), 1, 1, "[batch + 1]");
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
                                            spec.maxQueries, maxQueries);
  }

  void readOptions() {
    problem.smScale = 1 / std::sqrt(problem.width());
    read("sm_scale", problem.smScale);
    read("soft_cap", problem.softCap);
    spec.softCap = problem.softCap != 0;
    read("causal", spec.causal);
    read("precision", spec.precision);
    read("batch_invariant", spec.batchInvariant);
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
    restated("indexing", spec.indexing);
    restated("is_sparse", isSparse);
    restated<int>("topk", isSparse ? narrow(problem.tableColumns) : -1, -1);
    // FlashMLA's dense fp8 decode is called with either value.
    restated<bool>("is_fp8_kvcache", spec.kvFormat == KvFormat::FP8Block,
                   spec.kvFormat == KvFormat::FP8Block || hasTensorScale(spec.kvFormat));
  }

  Arguments file;
  Problem problem;
  KernelSpec &spec = problem.spec;
  int storedPageSize = 1;
};

template <typename T>
HostTensor tensorOf(const char *dtype, std::vector<int64_t> shape, const std::vector<T> &values) {
  auto *bytes = reinterpret_cast<const uint8_t *>(values.data());
  return {dtype, std::move(shape), {bytes, bytes + values.size() * sizeof(T)}};
}

std::string exactText(float value) {
  char text[32];
  return {text, std::to_chars(text, std::end(text), double{value}).ptr};
}

} // namespace

const char *dtypeName(ElementType type) {
  constexpr const char *names[] = {"BF16", "F16", "F8_E4M3", "F8_E4M3FNUZ", "F32"};
  return names[static_cast<int>(type)];
}

Problem readProblem(std::istream &stream) { return Reader(stream).read(); }

Problem readProblemFile(const std::string &path) {
  std::error_code code;
  if (!std::filesystem::is_regular_file(path, code))
    fail(MLAC_IO_ERROR, "cannot read ", path, ": ", code ? code.message() : "not a regular file");
  std::ifstream stream(path, std::ios::binary);
  if (!stream)
    fail(MLAC_IO_ERROR, "cannot read ", path, ": ", std::generic_category().message(errno));
  try {
    return readProblem(stream);
  } catch (const Error &error) {
    fail(error.status(), path, ": ", error.what());
  }
}

std::string writeProblem(const Problem &problem) {
  const KernelSpec &spec = problem.spec;
  if (problem.storedRows() != problem.slots)
    reject("a cache that repeats its rows cannot be saved");
  std::map<std::string, HostTensor> tensors;
  auto addList = [&](const char *name, const std::vector<int32_t> &values) {
    tensors[name] = tensorOf("I32", {std::ssize(values)}, values);
  };

  tensors["q"] =
      tensorOf(dtypeName(spec.inputType), {problem.tokens, spec.heads, problem.width()}, problem.q);
  tensors["q_scale"] = tensorOf("F32", {1}, std::vector{problem.qScale});
  bool isBytes = spec.kvFormat == KvFormat::MXFP4 || spec.kvFormat == KvFormat::FP8Block;
  ElementType element = elementOf(spec.kvFormat);
  tensors["kv"] = tensorOf(
      isBytes ? "U8" : dtypeName(element),
      {problem.slots / spec.pageSize, spec.pageSize, problem.bytesPerRow() / bytesOf(element)},
      problem.kv);
  tensors["kv_scale"] =
      spec.kvFormat == KvFormat::MXFP4
          ? tensorOf("U8", {problem.slots, problem.scaleColumns}, problem.blockScales)
          : tensorOf("F32", {1}, std::vector{problem.kvScale});

  std::vector<int32_t> starts;
  for (int64_t i = 0; i <= problem.batch(); ++i)
    starts.push_back(problem.firstQuery(i));
  addList("qo_indptr", starts);
  if (spec.indexing == Indexing::Sparse || spec.indexing == Indexing::BlockTable) {
    tensors[spec.indexing == Indexing::Sparse ? "sparse_indices" : "block_table"] =
        tensorOf("I32", {problem.tableRows, problem.tableColumns}, problem.indices);
    if (spec.indexing == Indexing::BlockTable || !problem.lengths.empty())
      addList("kv_lens", problem.lengths);
  } else {
    addList("kv_indptr", problem.kvIndptr);
  }
  if (spec.indexing == Indexing::PageList) {
    addList("kv_indices", problem.indices);
    addList("kv_last_page_len", problem.lastPageLen);
  }
  if (spec.sinks)
    tensors["sinks"] = tensorOf("F32", {spec.heads}, problem.sinks);

  auto truth = [](bool value) { return value ? "true" : "false"; };
  return writeTensorFile(tensors, {{"kv_format", nameOf(spec.kvFormat)},
                                   {"latent", std::to_string(spec.latent)},
                                   {"sm_scale", exactText(problem.smScale)},
                                   {"soft_cap", exactText(problem.softCap)},
                                   {"max_queries", std::to_string(spec.maxQueries)},
                                   {"out_dtype", nameOf(spec.outputType)},
                                   {"precision", nameOf(spec.precision)},
                                   {"variant", spec.variant},
                                   {"causal", truth(spec.causal)},
                                   {"static_scale", truth(spec.staticScale)},
                                   {"batch_invariant", truth(spec.batchInvariant)}});
}

} // namespace mla
