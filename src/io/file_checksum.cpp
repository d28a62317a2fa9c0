#include "io/file_checksum.h"

#include <fstream>

#include "base/errors.h"
#include "base/numerics/hash.h"
#include "base/text.h"

namespace isotrain {
namespace {

constexpr int64_t kPieceBytes = 1 << 20;  ///< a part of the format: each seeds the next one's hash
constexpr std::string_view kHdf5Signature = "\x89HDF\r\n\x1a\n";

/// Shorter at the end of the file.
std::string next_bytes(std::istream& file, int64_t count) {
  std::string bytes(count, '\0');
  bytes.resize(file.read(bytes.data(), count).gcount());
  return bytes;
}

std::string checksum_of_rest(std::istream& file) {
  uint64_t hash = 0;
  while (file) hash = hash_of(next_bytes(file, kPieceBytes), hash);
  std::string text = fmt::format("isotrain xxh3 {}\n", format_digest(hash));
  text.resize(kChecksumBytes);
  return text;
}

}  // namespace

void write_checksum(const Path& path) {
  std::fstream file(path, std::ios::in | std::ios::out | std::ios::binary);
  const std::string text = checksum_of_rest(file.seekg(kChecksumBytes));
  if (file.bad() || !file.eof()) fail("cannot read {} back", path.string());
  file.clear();
  file.seekp(0) << text;
  file.close();
  if (!file) fail("cannot write the start of {}: {}", path.string(), system_reason());
}

bool fails_its_checksum(const Path& path) {
  require_readable(path);
  std::ifstream file(path, std::ios::binary);
  const std::string start = next_bytes(file, kChecksumBytes);
  return !start.starts_with(kHdf5Signature) && start != checksum_of_rest(file);
}

}  // namespace isotrain
