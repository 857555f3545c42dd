#include "Checked.h"

#include <cmath>
#include <unordered_map>

namespace mla {
namespace {

/// An i32 vector or table, copied to the host.
class Entries {
public:
  Entries(Device &device, const char *name, const void *data, int64_t count)
      : name(name), values(count) {
    if (count > 0)
      device.copy(values.data(), data, count * sizeof(int32_t), Direction::ToHost);
  }

  /// `stride` counts bytes.
  static Entries table(Device &device, const void *data, int64_t rows, int64_t columns,
                       int64_t stride) {
    stride /= sizeof(int32_t);
    Entries entries(device, "indices", data, rows && columns ? (rows - 1) * stride + columns : 0);
    entries.rowStride = stride;
    entries.isTable = true;
    return entries;
  }

  int64_t operator[](int64_t index) const { return values[index]; }

  int64_t within(int64_t index, int64_t least, int64_t most, const char *meaning) const {
    if (values[index] < least || values[index] > most)
      refuse(concat(index), values[index], least, most, meaning);
    return values[index];
  }

  /// A negative index is no token.
  void indexBelow(int64_t row, int64_t column, int64_t limit, const char *meaning) const {
    if (int64_t value = values[row * rowStride + column]; value >= limit)
      refuse(isTable ? concat(row, ", ", column) : concat(column), value, 0, limit - 1,
             concat(meaning, ", or negative for none").c_str());
  }

  /// An indptr starts at 0 or above, never falls, and ends at `most` or below.
  void risesTo(int64_t most, const char *meaning) const {
    for (int64_t i = 0; i < std::ssize(values); ++i) {
      if (i > 0 && values[i] < values[i - 1])
        reject(name, "[", i, "] is ", values[i], ", below the ", values[i - 1],
               " before it; it must not decrease");
      within(i, 0, most, meaning);
    }
  }

private:
  [[noreturn]] void refuse(const std::string &place, int64_t value, int64_t least, int64_t most,
                           const char *meaning) const {
    reject(name, "[", place, "] is ", value, "; it must be from ", least, " to ", most, ", ",
           meaning);
  }

  const char *name;
  std::vector<int32_t> values;
  int64_t rowStride = 0;
  bool isTable = false;
};

void checkQueries(Device &device, const KernelSpec &spec, const KernelArguments &run) {
  Entries starts(device, "qo_indptr", run.qoIndptr, run.batch + 1);
  starts.risesTo(run.qTokens, "the tokens of q");
  for (int64_t i = 0; i < run.batch; ++i)
    if (int64_t count = starts[i + 1] - starts[i]; count > spec.maxQueries)
      reject("qo_indptr[", i + 1, "] gives sequence ", i, " ", count,
             " query tokens; the plan's max_queries is ", spec.maxQueries);
}

void checkLengths(const Entries &starts, int64_t batch, int pageSize) {
  for (int64_t i = 0; i < batch; ++i)
    if (starts[i + 1] - starts[i] > maxSequenceTokens / pageSize)
      reject("kv_indptr[", i + 1, "] gives sequence ", i, " room for more than ", maxSequenceTokens,
             " tokens");
}

void checkPacked(Device &device, const KernelArguments &run) {
  Entries starts(device, "kv_indptr", run.kvIndptr, run.batch + 1);
  starts.risesTo(run.kvPages, "the tokens of kv");
  checkLengths(starts, run.batch, 1);
}

void checkPageList(Device &device, const KernelSpec &spec, const KernelArguments &run) {
  Entries starts(device, "kv_indptr", run.kvIndptr, run.batch + 1);
  starts.risesTo(run.indicesSize, "the entries of indices");
  checkLengths(starts, run.batch, spec.pageSize);
  Entries pages(device, "indices", run.indices, starts[run.batch]);
  for (int64_t i = starts[0]; i < starts[run.batch]; ++i)
    pages.indexBelow(0, i, run.kvPages, "a page of kv");
  if (spec.pageSize == 1)
    return;
  Entries lastLengths(device, "last_page_len", run.lastPageLen, run.batch);
  for (int64_t i = 0; i < run.batch; ++i) {
    if (starts[i + 1] > starts[i])
      lastLengths.within(i, 0, spec.pageSize, "the page size");
  }
}

void checkTable(Device &device, const KernelSpec &spec, const KernelArguments &run) {
  bool sparse = spec.indexing == Indexing::Sparse;
  int tokensAnEntry = sparse ? 1 : spec.pageSize;
  Entries lengths(device, "lengths", run.lengths, run.lengths ? run.batch : 0);
  auto table = Entries::table(device, run.indices, run.batch, run.indicesSize, run.indicesStride);
  for (int64_t row = 0; row < run.batch; ++row) {
    int64_t length = run.indicesSize * tokensAnEntry;
    if (run.lengths)
      length = lengths.within(row, 0, length, "the tokens that a row of indices can name");
    if (int64_t most = int64_t{maxSequenceTokens} / tokensAnEntry * tokensAnEntry; length > most)
      reject("sequence ", row, " has ", length, " tokens; the most is ", most);
    for (int64_t column = 0; column * tokensAnEntry < length; ++column) {
      if (sparse)
        table.indexBelow(row, column, run.kvPages * spec.pageSize, "a slot of kv");
      else
        table.indexBelow(row, column, run.kvPages, "a page of kv");
    }
  }
}

template <typename Member>
void checkOwner(Device &device, std::string name, Member value) {
  if constexpr (std::is_pointer_v<Member>) {
    if (!value || !device.isForeign(value))
      return;
    if (name.starts_with("batch."))
      name = name.substr(name.find('.') + 1);
    name = name == "scratch" ? "workspace" : name == "kv.scale" ? "kv_scale" : name;
    reject(name, " is at ", value, ", which is not memory of device ", device.info().ordinal);
  }
}

} // namespace

void beginChecks(Device &device, const KernelArguments &arguments, void *stream) {
  if (device.isCapturing(stream))
    reject("stream is being captured, which a plan with MLAC_CHECKED does not allow");
  device.synchronize(stream);
#define CHECK_OWNER(type, member, name) checkOwner(device, name, arguments.member);
  MLA_KERNEL_PARAMS(CHECK_OWNER)
}

void checkScale(Device &device, const char *name, const void *scale, bool divides) {
  float value = 0;
  device.copy(&value, scale, sizeof value, Direction::ToHost);
  if (!std::isfinite(value) || value < 0 || (divides && value == 0))
    reject(name, " is ", value, "; it must be finite and ", divides ? "above 0" : "not negative");
}

void checkDecodeContents(Device &device, const KernelSpec &spec, const KernelArguments &run) {
  if (run.qScale)
    checkScale(device, "q_scale", run.qScale, /*divides=*/spec.staticScale);
  if (hasTensorScale(spec.kvFormat))
    checkScale(device, "kv_scale", run.kvScale, /*divides=*/false);
  if (run.qoIndptr)
    checkQueries(device, spec, run);
  if (spec.indexing == Indexing::Packed)
    checkPacked(device, run);
  else if (spec.indexing == Indexing::PageList)
    checkPageList(device, spec, run);
  else
    checkTable(device, spec, run);
}

void checkAppendContents(Device &device, const KernelSpec &spec, const KernelArguments &run) {
  if (hasTensorScale(spec.kvFormat))
    checkScale(device, "kv_scale", run.kvScale, /*divides=*/true);
  Entries slots(device, "slots", run.slots, run.latentTokens);
  std::unordered_map<int64_t, int64_t> writers;
  for (int64_t i = 0; i < run.latentTokens; ++i) {
    if (slots[i] < 0)
      continue;
    slots.within(i, 0, run.kvPages * spec.pageSize - 1, "a slot of kv, or negative to skip");
    if (auto [first, isNew] = writers.try_emplace(slots[i], i); !isNew)
      reject("slots[", i, "] is ", slots[i], ", and so is slots[", first->second,
             "]; a slot takes one token");
  }
}

} // namespace mla
