#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

namespace isotrain {

using Path = std::filesystem::path;

/// These two answer false where the standard ones would throw.
bool is_file(const Path& path);
bool is_folder(const Path& path);

/// Refuses, with the reason, anything but a file that can be read.
void require_readable(const Path& path);

/// A pipe serves only where a file is read once.
enum class Pipes : bool { Refused, Read };

/// The whole of a configuration file.
std::string read_text(const Path& path, Pipes pipes = Pipes::Refused);

/// Creates the folder if need be, and refuses one that cannot be written to.
void require_writable_folder(const Path& folder);

/// Refuses to replace a result unasked, and makes sure that it can be written.
void require_new_file(const Path& file, bool overwrite);

/// Has `write` fill a temporary file, then syncs that and renames it to `path`. Whatever
/// happens, `path` holds either its old content or all of the new.
void replace_file(const Path& path, const std::function<void(const Path&)>& write);
void replace_file(const Path& path, std::string_view content);

/// Of a file, or of a folder's entries.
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
