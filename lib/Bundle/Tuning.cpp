#include "mla/Bundle/Tuning.h"

#include "Migration.h"
#include "Records.h"

#include <bit>
#include <set>

namespace mla {

void fields(TuningEntry &entry, auto &&visit) {
  visit("spec", entry.spec);
  visit("microseconds", entry.microseconds);
  visit("basis", entry.basis);
}

namespace {

constexpr const char *formatName = "mlac-tuning";

struct StoredTable {
  std::string format;
  int version = 0;
  std::vector<TuningEntry> entries;
};

void fields(StoredTable &table, auto &&visit) {
  visit("format", table.format);
  visit("version", table.version);
  visit("entries", table.entries);
}

/// The bits of a batch-invariant decode, and so its schedule, must not depend on its count.
KernelSpec withoutCount(const KernelSpec &spec) {
  return spec.batchInvariant ? roundedUp(spec) : spec;
}

int rowsOf(const KernelSpec &spec) { return spec.heads * spec.maxQueries; }

/// What the best schedule of a decode depends on: the bytes of a token, the types that multiply,
/// and how many rows fit a workgroup. How tokens are found, masked or weighed is not among them.
auto essenceOf(const KernelSpec &spec) {
  constexpr unsigned fewestRows = 16, mostRows = 128;
  return std::tuple(spec.op, spec.target, spec.latent, spec.rotary, spec.kvFormat,
                    spec.extraPageSize > 0, spec.extraKvFormat, spec.inputType, spec.precision,
                    spec.batchInvariant,
                    std::clamp(std::bit_ceil<unsigned>(rowsOf(spec)), fewestRows, mostRows));
}

} // namespace

TuningTable TuningTable::parse(std::string_view text) {
  Json json = parseJson(text, maxTuningBytes, "the tuning table");
  if (!json.is_object() || json["format"] != formatName)
    reject("this is not a tuning table: it lacks \"format\": \"", formatName, "\"");
  // A later version may have fields that would be refused as unknown, so this comes first.
  int version = 0;
  decode(json["version"], "version", version);
  require(version >= 1, "version", "at least 1");
  if (version > tuningVersion)
    fail(MLAC_NEWER_VERSION, "the tuning table has format version ", version,
         ", and this release of mlac reads versions up to ", tuningVersion);

  StoredTable stored;
  decode(json, "the tuning table", stored);
  TuningTable table;
  table.list = std::move(stored.entries);
  if (version == 1)
    for (TuningEntry &entry : table.list)
      entry.spec.schedule = migrateSchedule(entry.spec.schedule);
  return table;
}

TuningTable TuningTable::readFile(const std::string &path) {
  std::string text = mla::readFile(path, maxTuningBytes);
  try {
    return parse(text);
  } catch (const Error &error) {
    fail(error.status(), path, ": ", error.what());
  }
}

// One entry a line, so that a new tuning shows as a small change.
std::string TuningTable::print() const {
  std::set<std::string> shapes;
  std::vector<std::string> lines;
  for (auto entry = list.rbegin(); entry != list.rend(); ++entry) {
    KernelSpec shape = entry->spec;
    shape.schedule.clear();
    if (shapes.insert(toJson(shape)).second)
      lines.push_back(mla::print(*entry));
  }
  std::string text =
      concat("{\"format\":\"", formatName, "\",\"version\":", tuningVersion, ",\"entries\":[");
  for (auto line = lines.rbegin(); line != lines.rend(); ++line)
    text += (line == lines.rbegin() ? "\n" : ",\n") + *line;
  return text + "\n]}\n";
}

void TuningTable::add(const TuningEntry &entry) {
  list.push_back({canonical(entry.spec), entry.microseconds, entry.basis});
}

void TuningTable::add(const TuningTable &table) {
  list.insert(list.end(), table.list.begin(), table.list.end());
}

const TuningEntry *TuningTable::find(const KernelSpec &given) const {
  KernelSpec spec = withoutCount(given);
  const TuningEntry *best = nullptr;
  std::tuple<bool, bool, double, int, bool, bool> bestRank;
  for (const TuningEntry &entry : list) {
    double distance = hintDistance(spec, entry.spec);
    bool isFar = distance > 1;
    if (isFar && (entry.spec.batchHint || entry.spec.lengthHint))
      continue;
    KernelSpec tuned = withoutCount(entry.spec);
    bool isOther = !sameOperation(spec, tuned);
    if (isOther && (spec.op != KernelOp::Decode || essenceOf(spec) != essenceOf(tuned)))
      continue;
    std::tuple rank{isFar,
                    isOther,
                    distance,
                    std::abs(rowsOf(spec) - rowsOf(tuned)),
                    spec.pageSize != tuned.pageSize,
                    spec.indexing != tuned.indexing};
    if (!best || rank <= bestRank) {
      best = &entry;
      bestRank = rank;
    }
  }
  return best;
}

KernelSpec TuningTable::apply(KernelSpec spec) const {
  if (const TuningEntry *entry = spec.schedule.empty() ? find(spec) : nullptr)
    spec.schedule = entry->spec.schedule;
  return spec;
}

} // namespace mla
