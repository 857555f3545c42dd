#include "Checked.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <unordered_map>

namespace mla {
namespace {

/// A vector or table of indices or lengths, copied to the host.
class Entries {
public:
  Entries(Device &device, std::string name, const void *data, int64_t count, bool isWide)
      : name(std::move(name)), values(count) {
    std::vector<int32_t> narrow(isWide ? 0 : count);
    if (count > 0)
      device.copy(isWide ? static_cast<void *>(values.data()) : narrow.data(), data,
                  count * (isWide ? 8 : 4), Direction::ToHost);
    std::ranges::copy(narrow, values.begin());
  }

  static Entries table(Device &device, std::string name, const BatchArguments &batch) {
    bool isWide = batch.wide & wideBit(Property::Indices);
    int64_t stride = batch.indicesStride / (isWide ? 8 : 4), columns = batch.indicesSize;
    Entries entries(device, std::move(name), batch.indices,
                    batch.size && columns ? (batch.size - 1) * stride + columns : 0, isWide);
    entries.rowStride = stride;
    entries.isTable = true;
    return entries;
  }

  int64_t operator[](int64_t index) const { return values[index]; }

  int64_t within(int64_t index, int64_t least, int64_t most, std::string_view meaning) const {
    if (values[index] < least || values[index] > most)
      refuse(concat(index), values[index], least, most, meaning);
    return values[index];
  }

  /// A negative index is no token.
  void indexBelow(int64_t row, int64_t column, int64_t limit, std::string_view meaning) const {
    if (int64_t value = values[row * rowStride + column]; value >= limit)
      refuse(isTable ? concat(row, ", ", column) : concat(column), value, 0, limit - 1,
             concat(meaning, ", or negative for none"));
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
                           std::string_view meaning) const {
    reject(name, "[", place, "] is ", value, "; it must be from ", least, " to ", most, ", ",
           meaning);
  }

  std::string name;
  std::vector<int64_t> values;
  int64_t rowStride = 0;
  bool isTable = false;
};

class DecodeChecks {
public:
  DecodeChecks(Device &device, const KernelSpec &spec, const KernelArguments &run)
      : device(device), spec(spec), run(run), batch(run.batch),
        queries(read("qo_indptr", batch.qoIndptr, Property::QoIndptr, batch.size + 1)),
        globalLengths(device, "global_lengths", run.shard.lengths,
                      spec.contextParallel ? batch.size : 0, run.shard.wide) {}

  void check() const {
    if (batch.qoIndptr)
      checkQueries();
    if (spec.indexing == Indexing::Sparse)
      checkSlots("", batch, run.kv.pages * spec.pageSize);
    else if (spec.indexing == Indexing::BlockTable)
      checkBlockTable();
    else
      checkIndptr();
    if (spec.extraPageSize > 0)
      checkSlots("extra_", run.extraBatch, run.extraKv.pages * spec.extraPageSize);
  }

private:
  Entries read(const char *name, const void *data, Property array, int64_t count) const {
    return {device, name, data, data ? count : 0, (batch.wide & wideBit(array)) != 0};
  }

  int64_t queriesOf(int64_t sequence) const {
    return batch.qoIndptr ? queries[sequence + 1] - queries[sequence] : batch.maxQueries;
  }

  void checkQueries() const {
    queries.risesTo(run.q.size0, "the tokens of q");
    for (int64_t i = 0; i < batch.size; ++i)
      if (queriesOf(i) > batch.maxQueries)
        reject("qo_indptr[", i + 1, "] gives sequence ", i, " ", queriesOf(i), " query tokens; ",
               spec.treeMask ? "the width of tree_mask or " : "", "max_queries is ",
               batch.maxQueries);
  }

  /// How many of this rank's tokens lie before a position.
  int64_t tokensBefore(int64_t position) const {
    if (!spec.contextParallel)
      return position;
    int64_t turn = run.shard.interleave, round = turn * run.shard.worldSize;
    return position / round * turn +
           std::clamp<int64_t>(position % round - run.shard.rank * turn, 0, turn);
  }

  /// Checks a sequence's length, and gives its first page that is read. Engines free those that a
  /// window has left.
  int64_t firstPage(int64_t sequence, int64_t length) const {
    int64_t positions = length;
    if (spec.contextParallel) {
      positions = globalLengths.within(sequence, 0, maxPositions, "the limit");
      if (length > tokensBefore(positions))
        reject("global_lengths[", sequence, "] is ", positions, ", of which rank ", run.shard.rank,
               " holds ", tokensBefore(positions), ", but the sequence has ", length, " tokens");
    }
    int64_t start = spec.window ? positions - queriesOf(sequence) + 1 - run.window : 0;
    return tokensBefore(std::max<int64_t>(start, 0)) / spec.pageSize;
  }

  void checkIndptr() const {
    bool isPacked = spec.indexing == Indexing::Packed;
    Entries starts = read("kv_indptr", batch.kvIndptr, Property::KvIndptr, batch.size + 1);
    starts.risesTo(isPacked ? run.kv.pages : batch.indicesSize,
                   isPacked ? "the tokens of kv" : "the entries of indices");
    Entries pages =
        read("indices", batch.indices, Property::Indices, isPacked ? 0 : starts[batch.size]);
    Entries last = read("last_page_len", batch.lastPageLen, Property::LastPageLen, batch.size);
    for (int64_t i = 0; i < batch.size; ++i) {
      int64_t count = starts[i + 1] - starts[i], length = count;
      if (count > maxSequenceTokens / spec.pageSize)
        reject("kv_indptr[", i + 1, "] gives sequence ", i, " room for more than ",
               maxSequenceTokens, " tokens");
      if (spec.pageSize > 1 && count > 0)
        length = (count - 1) * spec.pageSize + last.within(i, 0, spec.pageSize, "the page size");
      for (int64_t page = firstPage(i, length); !isPacked && page < count; ++page)
        pages.indexBelow(0, starts[i] + page, run.kv.pages, "a page of kv");
    }
  }

  static void checkLength(int64_t sequence, int64_t length, int tokensAnEntry) {
    if (int64_t most = int64_t{maxSequenceTokens} / tokensAnEntry * tokensAnEntry; length > most)
      reject("sequence ", sequence, " has ", length, " tokens; the most is ", most);
  }

  static constexpr const char *lengthMeaning = "the tokens that a row of indices can name";

  void checkBlockTable() const {
    Entries lengths = read("lengths", batch.lengths, Property::Lengths, batch.size);
    Entries table = Entries::table(device, "indices", batch);
    for (int64_t i = 0; i < batch.size; ++i) {
      int64_t length = lengths.within(i, 0, batch.indicesSize * spec.pageSize, lengthMeaning);
      checkLength(i, length, spec.pageSize);
      for (int64_t page = firstPage(i, length); page * spec.pageSize < length; ++page)
        table.indexBelow(i, page, run.kv.pages, "a page of kv");
    }
  }

  void checkSlots(const std::string &prefix, const BatchArguments &own, int64_t slots) const {
    Entries lengths(device, prefix + "lengths", own.lengths,
                    own.lengths ? own.size / own.tokensPerLength : 0,
                    own.wide & wideBit(Property::Lengths));
    Entries table = Entries::table(device, prefix + "indices", own);
    std::string meaning = concat("a slot of ", prefix, "kv");
    for (int64_t i = 0; i < own.size; ++i) {
      int64_t length = own.indicesSize;
      if (own.lengths)
        length = lengths.within(i / own.tokensPerLength, 0, length, lengthMeaning);
      checkLength(i, length, 1);
      for (int64_t column = 0; column < length; ++column)
        table.indexBelow(i, column, slots, meaning);
    }
  }

  Device &device;
  const KernelSpec &spec;
  const KernelArguments &run;
  const BatchArguments &batch;
  Entries queries, globalLengths;
};

/// What the C API calls a kernel's parameter.
std::string argumentFor(std::string name) {
  if (name == "scratch" || name == "shard.lengths")
    return name == "scratch" ? "workspace" : "global_lengths";
  if (size_t at = name.find("batch."); at != name.npos)
    name.erase(at, std::strlen("batch."));
  std::ranges::replace(name, '.', '_');
  return name;
}

} // namespace

void beginChecks(Device &device, const KernelArguments &arguments, void *stream) {
  if (device.isCapturing(stream))
    reject("stream is being captured, which a plan with MLAC_CHECKED does not allow");
  device.synchronize(stream);
  for (const KnownParam &param : knownParams()) {
    void *address = nullptr;
    if (param.type == ParamType::Pointer)
      std::memcpy(&address, reinterpret_cast<const char *>(&arguments) + param.offset,
                  sizeof address);
    if (address && device.isForeign(address))
      reject(argumentFor(param.name), " is at ", address, ", which is not memory of device ",
             device.info().ordinal);
  }
}

void checkScale(Device &device, const char *name, const void *scale, bool divides) {
  float value = 1;
  if (scale)
    device.copy(&value, scale, sizeof value, Direction::ToHost);
  if (!std::isfinite(value) || value < 0 || (divides && value == 0))
    reject(name, " is ", value, "; it must be finite and ", divides ? "above 0" : "not negative");
}

void checkDecodeContents(Device &device, const KernelSpec &spec, const KernelArguments &run) {
  checkScale(device, "q_scale", run.qScale.data, /*divides=*/spec.staticScale);
  if (hasTensorScale(spec.kvFormat))
    checkScale(device, "kv_scale", run.kv.scale, /*divides=*/false);
  if (hasTensorScale(spec.extraKvFormat))
    checkScale(device, "extra_kv_scale", run.extraKv.scale, /*divides=*/false);
  DecodeChecks(device, spec, run).check();
}

void checkAppendContents(Device &device, const KernelSpec &spec, const KernelArguments &run) {
  if (hasTensorScale(spec.kvFormat))
    checkScale(device, "kv_scale", run.kv.scale, /*divides=*/true);
  Entries slots(device, "slots", run.slots.data, run.latent.size0, run.slots.wide);
  std::unordered_map<int64_t, int64_t> writers;
  for (int64_t i = 0; i < run.latent.size0; ++i) {
    if (slots[i] < 0)
      continue;
    slots.within(i, 0, run.kv.pages * spec.pageSize - 1, "a slot of kv, or negative to skip");
    if (auto [first, isNew] = writers.try_emplace(slots[i], i); !isNew)
      reject("slots[", i, "] is ", slots[i], ", and so is slots[", first->second,
             "]; a slot takes one token");
  }
}

} // namespace mla
