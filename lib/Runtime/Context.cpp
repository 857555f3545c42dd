#include "mla/Runtime/Context.h"

#include "CompilerLibrary.h"
#include "Environment.h"
#include "mla/Bundle/BundleFile.h"
#include "mla/Bundle/Files.h"

#include <algorithm>
#include <filesystem>
#include <fstream>

namespace mla {
namespace {

/// The files of a list with colons between. A folder stands for its files with that extension.
std::vector<std::string> filesIn(const char *variable, const char *extension) {
  std::vector<std::string> files;
  std::istringstream list(environment(variable));
  for (std::string path; std::getline(list, path, ':');) {
    std::error_code notFolder;
    std::set<std::string> sorted;
    for (const auto &entry : std::filesystem::directory_iterator(path, notFolder))
      if (entry.path().extension() == extension)
        sorted.insert(entry.path());
    if (notFolder && !path.empty())
      sorted.insert(path);
    files.insert(files.end(), sorted.begin(), sorted.end());
  }
  return files;
}

} // namespace

bool hasCompiler() { return CompilerLibrary::find().has_value(); }

std::vector<std::string> listSchedules(const KernelSpec &spec) {
  auto compiler = CompilerLibrary::find();
  if (!compiler)
    fail(MLAC_NO_KERNEL, "cannot list schedules: ", whyNoCompiler());
  return compiler->schedules(roundedUp(spec));
}

Context::Context(std::shared_ptr<Device> device)
    : gpu(std::move(device)), diskCache(DiskCache::fromEnvironment()) {
  for (const std::string &path : filesIn("MLAC_BUNDLES", ".mlab"))
    addKernels(readBundleFile(path));
  for (const std::string &path : filesIn("MLAC_TUNING", ".json"))
    addTuning(TuningTable::readFile(path));
}

void Context::addKernels(std::vector<Kernel> kernels) {
  std::lock_guard lock(mutex);
  added.add(std::move(kernels), gpu->info().target);
}

void Context::addTuning(const TuningTable &table) {
  std::lock_guard lock(mutex);
  added.tuning.add(table);
}

void Context::useBundlesOnly() {
  std::lock_guard lock(mutex);
  bundlesOnly = true;
}

std::vector<std::string> Context::bundledSchedules(const KernelSpec &spec) {
  std::lock_guard lock(mutex);
  std::vector<std::string> schedules;
  for (const auto &[kernel, unread] : added.items)
    if (hintDistance(spec, kernel->spec) == 0 && serves(*kernel, spec, {}) &&
        !std::ranges::count(schedules, kernel->spec.schedule))
      schedules.push_back(kernel->spec.schedule);
  return schedules;
}

void Context::Shelf::add(std::vector<Kernel> more, const std::string &target) {
  for (Kernel &kernel : more)
    if (kernel.spec.target == target)
      items.push_back({std::make_shared<Kernel>(std::move(kernel))});
}

bool Context::serves(const Kernel &kernel, KernelSpec spec, Leeway leeway) {
  const KernelSpec &offered = kernel.spec;
  // Kernels of version 1 take no count from a run, so they know a lower one only from qo_indptr.
  bool takesFewer = kernel.launch.rows > 0 || leeway.moreQueries;
  int least = spec.maxQueries, most = takesFewer ? roundedUp(spec).maxQueries : least;
  if (takesFewer && (leeway.moreQueries || leeway.isLastResort))
    most = maxQueryTokens;
  // Two kernels would give two sets of bits.
  if (spec.batchInvariant && !leeway.isLastResort)
    least = roundedUp(spec).maxQueries;
  if (offered.maxQueries < least || offered.maxQueries > most)
    return false;
  if (spec.maxQueries == 1 && !spec.contextParallel && !spec.batchInvariant)
    spec.causal = offered.causal;
  spec.maxQueries = offered.maxQueries;
  spec.wideIndices |= leeway.isLastResort && offered.wideIndices;
  return sameOperation(canonical(spec), offered);
}

/// The fewest query tokens that are enough, then the nearest shape, then the same overrides.
std::shared_ptr<const Kernel> Context::Shelf::find(const KernelSpec &spec, Leeway leeway) {
  if (isUnlisted) {
    for (size_t i = 0, count = file->list(); i < count; ++i)
      items.push_back({{file, &file->listed(i)}, i});
    isUnlisted = false;
  }
  Item *best = nullptr;
  std::tuple<int, bool, double, bool> bestRank;
  for (Item &item : items) {
    const KernelSpec &offered = item.kernel->spec;
    bool sameOverrides = spec.schedule == offered.schedule;
    if (offered.kvFormat != spec.kvFormat || offered.heads != spec.heads ||
        !(spec.schedule.empty() || sameOverrides || spec.schedule == item.kernel->schedule) ||
        !serves(*item.kernel, spec, leeway))
      continue;
    std::tuple rank{spec.batchInvariant ? -offered.maxQueries : offered.maxQueries,
                    offered.wideIndices, hintDistance(spec, offered), !sameOverrides};
    if (!best || rank <= bestRank) {
      best = &item;
      bestRank = rank;
    }
  }
  if (best && best->unread)
    *best = {std::make_shared<Kernel>(file->read(*best->unread))};
  return best ? best->kernel : nullptr;
}

Context::Shelf Context::openShipped() const {
  Shelf shelf;
  const std::string &target = gpu->info().target;
  if (std::string path = findShipped(target + ".mlab"); !path.empty()) {
    shelf.file = std::make_shared<BundleFile>(path);
    shelf.stamp = stampOf(path);
    shelf.isUnlisted = true;
  }
  if (std::string path = findShipped("tuning/" + target + ".json"); !path.empty())
    shelf.tuning = TuningTable::readFile(path);
  return shelf;
}

/// A kernel is compiled only if the shipped bundle lacks it. So with the bundle's stamp in the key,
/// a hit shows that there is no need to read the bundle.
std::string Context::cacheIdentity(const CompilerLibrary &compiler) const {
  return concat(compiler.identity(gpu->info().target), " beside ", shipped->stamp);
}

/// The caller holds the mutex. Nothing is compiled while the shipped bundle is unlisted, so no
/// other thread is using the entry.
std::shared_ptr<const Kernel> Context::findCached(const KernelSpec &spec,
                                                  const CompilerLibrary &compiler) {
  Compiled &entry = compiled[toJson(spec)];
  if (auto kernel = entry.kernel ? std::nullopt : diskCache.find(spec, cacheIdentity(compiler))) {
    entry.kernel = std::make_shared<Kernel>(std::move(*kernel));
    entry.origin = "cache";
  }
  return entry.kernel;
}

// A table's schedule is a wish: where it cannot be had, the kernel without it serves.
LoadedKernel Context::find(const KernelSpec &given, bool moreQueries) {
  std::unique_lock lock(mutex);
  if (!shipped)
    shipped = openShipped();
  KernelSpec asked = added.tuning.apply(given), tuned = shipped->tuning.apply(asked);
  // A schedule that was tuned for another operation is only borrowed, and may not compile for this.
  const TuningEntry *entry = tuned == asked ? nullptr : shipped->tuning.find(asked);
  bool isBorrowed = entry && !sameOperation(entry->spec, asked);
  record(roundedUp(isBorrowed ? asked : tuned));
  bool isVariant = !given.variant.empty();
  auto compiler = bundlesOnly || isVariant ? std::nullopt : CompilerLibrary::find();

  std::vector<std::pair<Shelf *, const KernelSpec *>> places{
      {&added, &tuned}, {&added, &asked}, {&*shipped, &tuned}};
  // What ships was compiled for its own operation, and beats a borrowed schedule.
  if (isBorrowed)
    places.emplace_back(&*shipped, &asked);
  if (!compiler)
    places.insert(places.end(), {{&added, &given}, {&*shipped, &given}});
  for (auto [shelf, spec] : places) {
    if (shelf != &added && bundlesOnly)
      continue;
    if (auto kernel =
            shelf->isUnlisted && compiler ? findCached(roundedUp(*spec), *compiler) : nullptr)
      return {kernel, nullptr, "cache"};
    if (auto kernel = shelf->find(*spec, {moreQueries, !compiler && !gpu->isAbsent()}))
      return {kernel, nullptr, "bundle"};
  }
  if (isVariant)
    fail(MLAC_NO_KERNEL, "no loaded bundle has the variant ", quote(given.variant),
         " of this decode: ", toJson(given));
  if (gpu->isAbsent())
    return {std::make_shared<Kernel>(Kernel{.spec = roundedUp(tuned)}), nullptr, "none"};
  if (!compiler)
    fail(MLAC_NO_KERNEL, "no bundle has this kernel",
         bundlesOnly ? std::string() : ", and " + whyNoCompiler(), ": ", toJson(given));
  lock.unlock();

  if (tuned != given) {
    try {
      LoadedKernel loaded = compile(roundedUp(tuned), *compiler);
      if (loaded.kernel->resources.spilledBytes == 0)
        return loaded;
      log("ignoring a tuning table's schedule: it spills");
    } catch (const Error &error) {
      if (error.status() != MLAC_COMPILE_FAILED)
        throw;
      log(concat("ignoring a tuning table's schedule: ", error.what()));
    }
  }
  return compile(roundedUp(given), *compiler);
}

LoadedKernel Context::compile(const KernelSpec &spec, const CompilerLibrary &compiler) {
  std::string key = toJson(spec);
  std::unique_lock lock(mutex);
  Compiled &entry = compiled[key];
  lock.unlock();
  std::lock_guard onlyOne(entry.mutex);
  if (!entry.kernel) {
    entry.origin = "cache";
    entry.kernel = std::make_shared<Kernel>(diskCache.get(spec, cacheIdentity(compiler), [&] {
      log("compiling " + key);
      entry.origin = "compiler";
      return compiler.compile(spec);
    }));
  }
  return {entry.kernel, nullptr, entry.origin};
}

std::shared_ptr<const Kernel> Context::compile(const KernelSpec &spec) {
  auto compiler = CompilerLibrary::find();
  if (!compiler)
    fail(MLAC_NO_KERNEL, "cannot compile: ", whyNoCompiler());
  if (std::lock_guard lock(mutex); !shipped)
    shipped = openShipped();
  return compile(spec, *compiler).kernel;
}

LoadedKernel Context::load(const KernelSpec &spec, bool moreQueries) {
  LoadedKernel loaded = find(spec, moreQueries);
  std::lock_guard lock(mutex);
  Handle &module = modules[loaded.kernel];
  if (!module)
    module = gpu->load(*loaded.kernel);
  loaded.module = module;
  return loaded;
}

bool Context::remembers(const std::string &key) {
  std::lock_guard lock(mutex);
  return remembered.contains(std::hash<std::string>()(key)) || diskCache.hasMark(key);
}

void Context::remember(const std::string &key) {
  diskCache.mark(key);
  std::lock_guard lock(mutex);
  remembered.insert(std::hash<std::string>()(key));
}

/// The caller holds the mutex.
void Context::record(const KernelSpec &spec) {
  std::string path = environment("MLAC_RECORD_SPECS");
  if (path.empty())
    return;
  std::string line = toJson(spec) + "\n";
  if (recorded.contains(line))
    return;
  // One write to a file opened for appending, so that several processes may share it.
  if (!(std::ofstream(path, std::ios::app) << line << std::flush))
    fail(MLAC_IO_ERROR, "cannot append to ", path, ", which MLAC_RECORD_SPECS names");
  recorded.insert(line);
}

} // namespace mla
