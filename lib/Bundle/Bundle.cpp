// A bundle is a header, a JSON manifest, and then each kernel's object and PTX in order.

#include "mla/Bundle/Bundle.h"

#include "Migration.h"
#include "Records.h"
#include "mla/Bundle/BundleFile.h"

#include <bit>
#include <cstring>

namespace mla {

void fields(TensorMap &map, auto &&visit) {
  visit("pages", map.pages);
  visit("page_stride", map.pageStride);
  visit("row_stride", map.rowStride);
  visit("offset", map.offset);
  visit("width", map.width);
  visit("box_rows", map.boxRows);
  visit("box_bytes", map.boxBytes);
}

void fields(KernelParam &param, auto &&visit) {
  visit("name", param.name);
  visit("type", param.type);
  visit("map", param.map);
}

static void finish(const KernelParam &param) {
  require(param.map.has_value() == (param.type == ParamType::TensorMap), "map",
          "given for a tensor map, and for nothing else");
}

void fields(LaunchManifest &launch, auto &&visit) {
  visit("symbol", launch.symbol);
  visit("params", launch.params);
  visit("threads", launch.threads);
  visit("dynamic_shared_bytes", launch.dynamicSharedBytes);
  visit("rows", launch.rows);
  visit("row_blocks", launch.rowBlocks);
  visit("rows_first", launch.rowsFirst);
  visit("workgroups_per_unit", launch.workgroupsPerUnit);
  visit("workgroups", launch.workgroups);
  visit("items_per_workgroup", launch.itemsPerWorkgroup);
  visit("scratch_bytes_per_workgroup", launch.scratchBytesPerWorkgroup);
  visit("counter_bytes_per_workgroup", launch.counterBytesPerWorkgroup);
  visit("dependent_launch", launch.dependentLaunch);
}

void fields(KernelResources &resources, auto &&visit) {
  visit("vector_registers", resources.vectorRegisters);
  visit("scalar_registers", resources.scalarRegisters);
  visit("shared_bytes", resources.sharedBytes);
  visit("spilled_bytes", resources.spilledBytes);
}

using Entry = BundleFile::Entry;

void fields(Entry &entry, auto &&visit) {
  visit("spec", entry.kernel.spec);
  visit("launch", entry.kernel.launch);
  visit("reduce", entry.kernel.reduce);
  visit("resources", entry.kernel.resources);
  visit("schedule", entry.kernel.schedule);
  visit("object_bytes", entry.objectBytes);
  visit("ptx_bytes", entry.ptxBytes);
}

static void finish(const LaunchManifest &launch) {
  require(!launch.symbol.empty(), "symbol", "given");
  require(launch.params.size() <= maxParams, "params", "at most 64");
  require(launch.threads >= 1 && launch.threads <= 1024, "threads", "from 1 to 1024");
  require(launch.rowBlocks >= 1 && launch.rowBlocks <= 65535, "row_blocks", "from 1 to 65535");
  require(launch.workgroupsPerUnit >= 1, "workgroups_per_unit", "at least 1");
}

static void finish(const Entry &entry) { finish(entry.kernel.launch); }

namespace {

struct Header {
  char magic[8];
  uint32_t version;
  uint32_t checksum; ///< Of every byte after this field.
  uint64_t manifestBytes;
};
static_assert(sizeof(Header) == 24 && std::endian::native == std::endian::little);

constexpr std::string_view magic = "MLACBNDL";
constexpr size_t checkedFrom = offsetof(Header, manifestBytes);
constexpr size_t maxManifestBytes = 16 << 20;
constexpr size_t maxSpecBytes = 256 << 10;

Entry entryFor(const Kernel &kernel) {
  return {{kernel.spec, kernel.launch, kernel.resources, kernel.schedule, "", "", kernel.reduce},
          std::ssize(kernel.object),
          std::ssize(kernel.ptx)};
}

struct Manifest {
  std::vector<Entry> kernels;
};

void fields(Manifest &manifest, auto &&visit) { visit("kernels", manifest.kernels); }

[[noreturn]] void rejectDamage() {
  reject("the bundle is truncated or damaged: its checksum does not match");
}

/// `start` is the beginning of a bundle of `size` bytes.
Header readHeader(std::string_view start, uint64_t size) {
  Header header;
  if (start.size() < sizeof header || !start.starts_with(magic))
    reject("this is not a kernel bundle: it does not start with a ", magic, " header");
  if (size > maxBundleBytes)
    reject("the bundle has ", size, " bytes; the limit is ", maxBundleBytes);
  std::memcpy(&header, start.data(), sizeof header);
  if (header.version > bundleVersion)
    fail(MLAC_NEWER_VERSION, "the bundle has format version ", header.version,
         ", and this release of mlac reads versions up to ", bundleVersion);
  if (header.version == 0)
    rejectDamage();
  return header;
}

/// The manifest's entries, whose code must fill the `codeBytes` that follow it.
std::vector<Entry> readManifest(std::string_view text, uint32_t version, uint64_t codeBytes) {
  std::vector<Entry> entries = parse<Manifest>(text, maxManifestBytes, "the manifest").kernels;
  uint64_t total = 0;
  for (Entry &entry : entries) {
    if (version == 1)
      for (std::string *schedule : {&entry.kernel.spec.schedule, &entry.kernel.schedule})
        *schedule = migrateSchedule(*schedule);
    if (entry.objectBytes + entry.ptxBytes == 0)
      reject("kernel ", &entry - entries.data(), " of the bundle has no code");
    total += entry.objectBytes + entry.ptxBytes;
  }
  if (total != codeBytes)
    reject("the bundle is ", total > codeBytes ? "shorter" : "longer", " than its manifest says");
  return entries;
}

/// `code` starts with the entry's.
Kernel withCode(Entry entry, std::string_view code) {
  entry.kernel.object = code.substr(0, entry.objectBytes);
  entry.kernel.ptx = code.substr(entry.objectBytes, entry.ptxBytes);
  return std::move(entry.kernel);
}

template <typename Read>
auto naming(const std::string &path, Read read) {
  try {
    return read();
  } catch (const Error &error) {
    fail(error.status(), path, ": ", error.what());
  }
}

} // namespace

std::string toJson(const KernelSpec &spec) { return print(spec); }

std::string toJson(const Kernel &kernel) { return print(entryFor(kernel)); }

KernelSpec specFromJson(std::string_view text) {
  return parse<KernelSpec>(text, maxSpecBytes, "the kernel spec");
}

// A list has no version. The first release recorded each of its 20 fields, and knew no window.
KernelSpec specFromList(std::string_view line) {
  constexpr size_t firstFields = 20;
  Json json = parseJson(line, maxSpecBytes, "the kernel spec");
  bool wasRecorded = json.size() == firstFields && !json.contains("window");
  KernelSpec spec = specFromJson(line);
  if (wasRecorded || isOfVersion1(spec.schedule))
    spec.schedule = migrateSchedule(spec.schedule);
  return spec;
}

std::string writeBundle(const std::vector<Kernel> &kernels) {
  Manifest manifest;
  for (const Kernel &kernel : kernels)
    manifest.kernels.push_back(entryFor(kernel));
  std::string text = print(std::move(manifest));

  Header header{{}, bundleVersion, 0, text.size()};
  magic.copy(header.magic, magic.size());
  std::string bytes(reinterpret_cast<const char *>(&header), sizeof header);
  bytes += text;
  for (const Kernel &kernel : kernels)
    bytes.append(kernel.object).append(kernel.ptx);
  header.checksum = crc32(std::string_view(bytes).substr(checkedFrom));
  std::memcpy(bytes.data(), &header, sizeof header);
  return bytes;
}

std::vector<Kernel> readBundle(std::string_view bytes) {
  Header header = readHeader(bytes, bytes.size());
  if (header.checksum != crc32(bytes.substr(checkedFrom)))
    rejectDamage();
  bytes.remove_prefix(sizeof header);
  if (header.manifestBytes > bytes.size())
    reject("the bundle is shorter than its manifest says");
  std::string_view code = bytes.substr(header.manifestBytes);
  std::vector<Kernel> kernels;
  for (Entry &entry :
       readManifest(bytes.substr(0, header.manifestBytes), header.version, code.size())) {
    const Kernel &kernel = kernels.emplace_back(withCode(std::move(entry), code));
    code.remove_prefix(kernel.object.size() + kernel.ptx.size());
  }
  return kernels;
}

std::vector<Kernel> readBundleFile(const std::string &path) {
  std::string bytes = readFile(path, maxBundleBytes);
  return naming(path, [&] { return readBundle(bytes); });
}

size_t BundleFile::list() {
  uint64_t size = file.size();
  return naming(file.path, [&] {
    std::string start = file.read(0, sizeof(Header));
    Header header = readHeader(start, size);
    if (header.manifestBytes > std::min<uint64_t>(size - sizeof header, maxManifestBytes))
      rejectDamage();
    std::string text = file.read(sizeof header, header.manifestBytes);
    offsets = {sizeof header + text.size()};
    entries = readManifest(text, header.version, size - offsets[0]);
    for (const Entry &entry : entries)
      offsets.push_back(offsets.back() + entry.objectBytes + entry.ptxBytes);
    sums = {crc32(text, crc32(start.substr(checkedFrom)))};
    checksum = header.checksum;
    return entries.size();
  });
}

std::string BundleFile::codeOf(size_t index) const {
  return file.read(offsets[index], offsets[index + 1] - offsets[index]);
}

Kernel BundleFile::read(size_t index) {
  return naming(file.path, [&] {
    while (sums.size() < offsets.size())
      sums.push_back(crc32(codeOf(sums.size() - 1), sums.back()));
    std::string code = codeOf(index);
    if (sums.back() != checksum || crc32(code, sums[index]) != sums[index + 1])
      rejectDamage();
    return withCode(entries[index], code);
  });
}

} // namespace mla
