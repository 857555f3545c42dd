// Reading and writing whole files, and the checks on what they hold. Failures throw mla::Error.

#ifndef MLA_BUNDLE_FILES_H
#define MLA_BUNDLE_FILES_H

#include <cstdint>
#include <string>
#include <string_view>

namespace mla {

/// Refuses a file above `limit` bytes; a regular file, before reading any of it.
std::string readFile(const std::string &path, size_t limit);

/// Writes a temporary file beside `path` and renames it, so that readers see the old contents or
/// all of the new. A device or pipe, such as /dev/stdout, is written in place.
void replaceFile(const std::string &path, std::string_view contents, unsigned mode = 0666);

/// zlib's CRC-32, continued from that of the bytes `before`.
uint32_t crc32(std::string_view bytes, uint32_t before = 0);

/// Refuses JSON nested more deeply than `limit`, before a parser spends memory on it.
void checkJsonDepth(std::string_view text, int limit, std::string_view what);

/// Foreign text made fit for a message: quoted, printable and short.
std::string quote(std::string_view text);

} // namespace mla

#endif // MLA_BUNDLE_FILES_H
