// An entry is a bundle of one kernel, so it has a checksum and a version, and it is renamed into
// place whole. Its name is a hash; the spec inside it guards against a collision.

#include "mla/Runtime/DiskCache.h"

#include "Environment.h"
#include "mla/Bundle/Files.h"

#include <algorithm>
#include <charconv>
#include <fcntl.h>
#include <filesystem>
#include <sys/stat.h>
#include <thread>
#include <unistd.h>

namespace fs = std::filesystem;

namespace mla {
namespace {

constexpr uint64_t defaultMegabytes = 1024;
constexpr std::string_view entrySuffix = ".kernel";

/// 64-bit FNV-1a.
uint64_t hashOf(const std::string &key) {
  uint64_t hash = 0xCBF29CE484222325;
  for (unsigned char byte : key)
    hash = (hash ^ byte) * 0x100000001B3;
  return hash;
}

uint64_t hashOf(const KernelSpec &spec, const std::string &identity) {
  return hashOf(concat(identity, "\n", bundleVersion, "\n", toJson(spec)));
}

bool isPrivate(const std::string &path, mode_t kind) {
  struct stat status;
  return stat(path.c_str(), &status) == 0 && (status.st_mode & S_IFMT) == kind &&
         status.st_uid == geteuid() && !(status.st_mode & (S_IWGRP | S_IWOTH));
}

std::optional<Kernel> readEntry(const std::string &path, const KernelSpec &spec) {
  if (!isPrivate(path, S_IFREG))
    return std::nullopt;
  try {
    std::vector<Kernel> kernels = readBundleFile(path);
    if (kernels.size() != 1 || kernels[0].spec != spec)
      return std::nullopt;
    utimensat(AT_FDCWD, path.c_str(), nullptr, 0); // Marks it as recently used.
    return std::move(kernels[0]);
  } catch (const Error &error) {
    log(concat("ignoring a cache entry: ", error.what()));
    return std::nullopt;
  }
}

/// Locks the byte of a shared file that the hash names. The system unlocks it if the process dies.
/// Where locking fails or times out, the worst outcome is a kernel compiled twice.
class KeyLock {
public:
  KeyLock(const std::string &path, uint64_t hash, std::chrono::milliseconds patience)
      : descriptor(open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600)) {
    range.l_whence = SEEK_SET;
    range.l_start = static_cast<off_t>(hash >> 2);
    range.l_len = 1;
    // The call that waits for a lock has no time limit.
    auto deadline = std::chrono::steady_clock::now() + patience;
    while (!set(F_WRLCK) && (errno == EAGAIN || errno == EACCES)) {
      if (std::chrono::steady_clock::now() >= deadline) {
        log("no longer waiting for another process that is compiling the same kernel");
        return;
      }
      std::this_thread::sleep_for(std::chrono::milliseconds(10));
    }
  }
  KeyLock(const KeyLock &) = delete;
  ~KeyLock() {
    // Closing alone would leave it locked by a child that was forked meanwhile.
    set(F_UNLCK);
    if (descriptor >= 0)
      close(descriptor);
  }

private:
  bool set(short type) {
    range.l_type = type;
    return fcntl(descriptor, F_OFD_SETLK, &range) == 0;
  }

  int descriptor;
  struct flock range{};
};

} // namespace

DiskCache DiskCache::fromEnvironment() {
  uint64_t megabytes = defaultMegabytes;
  if (std::string text = environment("MLAC_CACHE_MB"); !text.empty()) {
    auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), megabytes);
    if (error != std::errc() || end != text.data() + text.size() || megabytes >> 40)
      reject("MLAC_CACHE_MB is ", quote(text), "; it must be a whole number of MiB");
  }
  std::string folder = environment("MLAC_CACHE_DIR");
  if (std::string base = environment("XDG_CACHE_HOME"); folder.empty() && base.starts_with('/'))
    folder = base + "/mlac";
  if (std::string home = environment("HOME"); folder.empty() && !home.empty())
    folder = home + "/.cache/mlac";
  return {folder, megabytes << 20};
}

Kernel DiskCache::get(const KernelSpec &spec, const std::string &identity,
                      const std::function<Kernel()> &compile) const {
  if (!prepareFolder())
    return compile();
  uint64_t hash = hashOf(spec, identity);
  std::string path = pathOf(hash);
  if (auto kernel = readEntry(path, spec))
    return std::move(*kernel);

  KeyLock lock(folder + "/lock", hash, patience);
  if (auto kernel = readEntry(path, spec))
    return std::move(*kernel);
  Kernel kernel = compile();
  store(path, writeBundle({kernel}));
  return kernel;
}

std::optional<Kernel> DiskCache::find(const KernelSpec &spec, const std::string &identity) const {
  if (limit == 0 || !isPrivate(folder, S_IFDIR))
    return std::nullopt;
  return readEntry(pathOf(hashOf(spec, identity)), spec);
}

bool DiskCache::hasMark(const std::string &key) const {
  std::string path = pathOf(hashOf(key));
  if (limit == 0 || !isPrivate(folder, S_IFDIR) || !isPrivate(path, S_IFREG))
    return false;
  utimensat(AT_FDCWD, path.c_str(), nullptr, 0);
  return true;
}

void DiskCache::mark(const std::string &key) const {
  if (prepareFolder())
    store(pathOf(hashOf(key)), "");
}

std::string DiskCache::pathOf(uint64_t hash) const {
  return concat(folder, "/", std::hex, hash, entrySuffix);
}

bool DiskCache::prepareFolder() const {
  if (folder.empty() || limit == 0)
    return false;
  std::error_code ignored;
  fs::path path = folder;
  fs::create_directories((path.has_filename() ? path : path.parent_path()).parent_path(), ignored);
  mkdir(folder.c_str(), 0700);
  bool usable = isPrivate(folder, S_IFDIR);
  if (!usable)
    log(concat("not using the cache: ", folder, " is no folder that only this user can write"));
  return usable;
}

void DiskCache::store(const std::string &path, std::string_view bytes) const {
  try {
    unlink(path.c_str()); // Whatever is there was refused, and may be a link or a pipe.
    replaceFile(path, bytes, 0600);
    trim();
  } catch (const std::exception &error) {
    log(concat("not caching a kernel: ", error.what()));
  }
}

/// Removes the entries that were used longest ago, and what killed writers left behind.
void DiskCache::trim() const {
  struct Entry {
    fs::file_time_type used;
    uint64_t size;
    fs::path path;
  };
  std::vector<Entry> entries;
  uint64_t total = 0;
  auto abandoned = fs::file_time_type::clock::now() - std::chrono::hours(1);
  for (const fs::directory_entry &file : fs::directory_iterator(folder)) {
    std::string name = file.path().filename();
    size_t digits = name.find_first_not_of("0123456789abcdef");
    if (digits == 0 || digits == name.npos || !name.substr(digits).starts_with(entrySuffix))
      continue;
    std::error_code noTime, noSize;
    Entry entry{file.last_write_time(noTime), file.file_size(noSize), file.path()};
    if (noTime || noSize)
      continue;
    if (name.ends_with(entrySuffix)) {
      total += entry.size;
      entries.push_back(std::move(entry));
    } else if (name.ends_with(".tmp") && entry.used < abandoned) {
      unlink(entry.path.c_str());
    }
  }
  std::ranges::sort(entries, {}, &Entry::used);
  for (auto entry = entries.begin(); entry != entries.end() && total > limit; ++entry) {
    unlink(entry->path.c_str());
    total -= entry->size;
  }
}

} // namespace mla
