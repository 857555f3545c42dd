#include "mla/Bundle/Files.h"

#include "mla/Bundle/BundleFile.h"
#include "mla/Bundle/Error.h"

#include <array>
#include <cerrno>
#include <cstdio>
#include <fcntl.h>
#include <filesystem>
#include <random>
#include <sys/stat.h>
#include <system_error>
#include <unistd.h>
#include <zlib.h>

namespace mla {
namespace {

class Descriptor {
public:
  Descriptor(const std::string &path, int flags, unsigned mode = 0)
      : number(open(path.c_str(), flags | O_CLOEXEC, mode)) {}
  Descriptor(const Descriptor &) = delete;
  ~Descriptor() {
    if (number >= 0)
      close(number);
  }
  const int number;
};

[[noreturn]] void failIo(const char *action, const std::string &path, int code = errno) {
  fail(MLAC_IO_ERROR, "cannot ", action, " ", path, ": ", std::generic_category().message(code));
}

bool writeAll(int descriptor, std::string_view bytes) {
  while (!bytes.empty()) {
    ssize_t count = write(descriptor, bytes.data(), bytes.size());
    if (count < 0 && errno != EINTR)
      return false;
    bytes.remove_prefix(std::max<ssize_t>(count, 0));
  }
  return true;
}

} // namespace

std::string readFile(const std::string &path, size_t limit) {
  Descriptor file(path, O_RDONLY);
  struct stat status;
  if (file.number < 0 || fstat(file.number, &status) != 0)
    failIo("read", path);
  if (static_cast<size_t>(status.st_size) > limit)
    reject(path, " has ", status.st_size, " bytes; the limit is ", limit);

  std::string contents;
  contents.reserve(status.st_size);
  std::array<char, 1 << 16> block;
  while (ssize_t count = read(file.number, block.data(), block.size())) {
    if (count < 0 && errno != EINTR)
      failIo("read", path);
    contents.append(block.data(), std::max<ssize_t>(count, 0));
    if (contents.size() > limit)
      reject(path, " is longer than the limit of ", limit, " bytes");
  }
  return contents;
}

OpenFile::OpenFile(const std::string &path)
    : path(path), descriptor(open(path.c_str(), O_RDONLY | O_CLOEXEC)) {
  if (descriptor < 0)
    failIo("read", path);
}

OpenFile::~OpenFile() { close(descriptor); }

uint64_t OpenFile::size() const {
  struct stat status;
  if (fstat(descriptor, &status) != 0)
    failIo("read", path);
  return status.st_size;
}

std::string OpenFile::read(uint64_t offset, size_t count) const {
  std::string bytes(count, '\0');
  size_t done = 0;
  while (ssize_t more = pread(descriptor, bytes.data() + done, count - done, offset + done)) {
    if (more < 0 && errno != EINTR)
      failIo("read", path);
    done += std::max<ssize_t>(more, 0);
  }
  bytes.resize(done);
  return bytes;
}

void replaceFile(const std::string &path, std::string_view contents, unsigned mode) {
  // It may be a file that the shell has opened, and that holds other output too.
  if (path == "/dev/stdout") {
    if (std::fflush(stdout) != 0 || !writeAll(STDOUT_FILENO, contents))
      failIo("write", path);
    return;
  }
  struct stat status;
  if (stat(path.c_str(), &status) == 0 && !S_ISREG(status.st_mode)) {
    Descriptor file(path, O_WRONLY);
    if (file.number < 0 || !writeAll(file.number, contents))
      failIo("write", path);
    return;
  }

  // Renaming onto a symbolic link would replace the link instead of its file.
  std::error_code missing;
  std::string real = std::filesystem::canonical(path, missing);
  const std::string &destination = missing ? path : real;
  std::string temporary = concat(destination, ".", getpid(), "-", std::random_device()(), ".tmp");
  Descriptor file(temporary, O_WRONLY | O_CREAT | O_EXCL, mode);
  if (file.number < 0)
    failIo("write", path);
  if (!writeAll(file.number, contents) || rename(temporary.c_str(), destination.c_str()) != 0) {
    int code = errno;
    unlink(temporary.c_str());
    failIo("write", path, code);
  }
}

uint32_t crc32(std::string_view bytes, uint32_t before) {
  // zlib takes a null pointer as a request for the first value.
  return bytes.empty()
             ? before
             : crc32_z(before, reinterpret_cast<const Bytef *>(bytes.data()), bytes.size());
}

void checkJsonDepth(std::string_view text, int limit, std::string_view what) {
  int depth = 0;
  bool inString = false;
  for (size_t i = 0; i < text.size(); ++i) {
    char c = text[i];
    if (c == '"')
      inString = !inString;
    else if (inString)
      i += c == '\\';
    else if (c == ']' || c == '}')
      --depth;
    else if ((c == '[' || c == '{') && ++depth > limit)
      reject(what, " is nested more than ", limit, " levels deep");
  }
}

std::string quote(std::string_view text) {
  constexpr size_t longest = 60;
  std::string result = "'";
  for (char c : text.substr(0, longest))
    result += c >= ' ' && c <= '~' ? c : '?';
  return result + (text.size() > longest ? "...'" : "'");
}

} // namespace mla
