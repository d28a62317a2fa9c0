#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>
#include <vector>

namespace isotrain {

using Path = std::filesystem::path;

/// These two answer false where the standard ones would throw.
bool is_file(const Path& path);
bool is_folder(const Path& path);

/// A pipe or a terminal, which is written into and never replaced.
bool is_stream(const Path& path);
bool is_same_file(const Path& first, const Path& second);

/// Absolute, and with its links followed as far as they lead.
Path resolved(const Path& path);

/// Refuses, with the reason, anything but a file that can be read.
void require_readable(const Path& path);

/// A pipe serves only where a file is read once.
enum class Pipes : bool { Refused, Read };

inline constexpr std::int64_t kMostTypedBytes = 64 << 20;

/// The whole of a file, which is refused if it is longer.
std::string read_text(const Path& path, Pipes pipes = Pipes::Refused,
                      std::int64_t most_bytes = kMostTypedBytes);

/// Creates the folder if need be, and refuses one that cannot be written to.
void require_writable_folder(const Path& folder);

/// Refuses to replace a result unasked, and makes sure that it can be written.
void require_new_file(const Path& file, bool overwrite);

/// Has `write` fill a temporary file, then syncs that and renames it to `path`. Whatever
/// happens, `path` holds either its old content or all of the new. A link is followed, and a stream
/// gets the content once it is whole.
void replace_file(const Path& path, const std::function<void(const Path&)>& write);
void replace_file(const Path& path, std::string_view content);

/// Has `write` fill an empty folder with files that belong together, and then puts them in place of
/// `names` in `folder`. Old and new ones never stand side by side. Where the folder cannot be
/// exchanged as a whole, the last of `names` are missing while the first are replaced.
void replace_files(const Path& folder, const std::vector<std::string>& names,
                   const std::function<void(const Path&)>& write);

/// Flushes a file, or a folder's entries, to the disk.
void sync_to_disk(const Path& path);

/// An advisory lock, which ends with its process. Where a file system has none, it counts as held.
class FileLock {
 public:
  explicit FileLock(const Path& path);
  FileLock(const FileLock&) = delete;
  FileLock& operator=(const FileLock&) = delete;
  ~FileLock();

  bool held() const { return held_; }

 private:
  int descriptor_;
  bool held_;
};

}  // namespace isotrain
