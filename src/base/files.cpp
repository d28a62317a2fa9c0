#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>
#include <system_error>

#include "base/errors.h"

namespace isotrain {
namespace {

constexpr std::uintmax_t kLargestTextBytes = 64 << 20;

}  // namespace

bool is_file(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_regular_file(path, ignored);
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return std::filesystem::is_directory(path, ignored);
}

void require_readable(const Path& path) {
  if (::access(path.c_str(), R_OK) != 0) {
    refuse("cannot read {}: {}; check the path", path.string(), system_reason());
  }
  if (!is_file(path)) refuse("{} is not a regular file; give the path of a file", path.string());
}

std::string read_text(const Path& path, Pipes pipes) {
  std::error_code ignored;
  if (pipes == Pipes::Refused || !std::filesystem::is_fifo(path, ignored)) require_readable(path);
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse("cannot read {}: {}; check the path", path.string(), system_reason());
  std::string text;
  for (std::string piece(1 << 16, '\0'); file.read(piece.data(), std::ssize(piece)).gcount() > 0;) {
    text.append(piece, 0, file.gcount());
    if (text.size() > kLargestTextBytes)
      refuse("{} is over 64 MiB, too large for a configuration file; check the path",
             path.string());
  }
  return text;
}

void require_writable_folder(const Path& folder) {
  std::error_code error;
  std::filesystem::create_directories(folder, error);
  if (error || ::access(folder.c_str(), W_OK | X_OK) != 0) {
    refuse("cannot write to the folder {}: {}; choose another", folder.string(),
           error ? error.message() : system_reason());
  }
}

void sync_to_disk(const Path& path) {
  const int descriptor = ::open(path.c_str(), O_RDONLY | O_CLOEXEC);
  const bool synced = descriptor >= 0 && ::fsync(descriptor) == 0;
  const std::string reason = system_reason();
  if (descriptor >= 0) ::close(descriptor);
  if (!synced) fail("cannot write {}: {}", path.string(), reason);
}

void replace_file(const Path& path, const std::function<void(const Path&)>& write) {
  const Path temporary = fmt::format("{}.{}.tmp", path.string(), ::getpid());
  try {
    write(temporary);
    sync_to_disk(temporary);
    std::filesystem::rename(temporary, path);
  } catch (...) {
    std::error_code ignored;
    std::filesystem::remove(temporary, ignored);
    throw;
  }
}

void replace_file(const Path& path, std::string_view content) {
  replace_file(path, [&](const Path& temporary) {
    std::ofstream file(temporary, std::ios::binary);
    file << content;
    file.close();
    if (!file) fail("cannot write {}: {}", path.string(), system_reason());
  });
}

FileLock::FileLock(const Path& path)
    : descriptor_(::open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)),
      held_(descriptor_ >= 0 &&
            (::flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK)) {
  if (descriptor_ < 0)
    refuse("cannot create {}: {}; choose another folder", path.string(), system_reason());
}

FileLock::~FileLock() { ::close(descriptor_); }

void require_new_file(const Path& file, bool overwrite) {
  if (is_folder(file))
    refuse("{} is a folder; choose another place for the results", file.string());
  if (is_file(file) && !overwrite) {
    refuse("{} exists; choose another folder, or add --overwrite", file.string());
  }
  require_writable_folder(file.parent_path());
}

}  // namespace isotrain
