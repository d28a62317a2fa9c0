#include "base/files.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdio>
#include <fstream>
#include <system_error>

#include "base/errors.h"

namespace isotrain {
namespace {

namespace fs = std::filesystem;

void write_bytes(const Path& file, const Path& named,
                 const std::function<void(std::ostream&)>& write) {
  std::ofstream stream(file, std::ios::binary);
  write(stream);
  stream.close();
  if (!stream) fail("cannot write {}: {}", named.string(), system_reason());
}

/// Removes what a path names when it goes out of scope.
struct Temporary {
  explicit Temporary(Path name) : path(std::move(name)) {}
  Temporary(const Temporary&) = delete;
  Temporary& operator=(const Temporary&) = delete;
  ~Temporary() {
    std::error_code ignored;
    fs::remove_all(path, ignored);
  }

  Path path;
};

/// Whether it has files and no folders, and is neither a mount nor this process's place of work.
bool can_be_exchanged(const Path& folder) {
  struct stat own{}, above{};
  return ::stat(folder.c_str(), &own) == 0 && ::stat(folder.parent_path().c_str(), &above) == 0 &&
         own.st_dev == above.st_dev && ::access(folder.parent_path().c_str(), W_OK) == 0 &&
         !is_same_file(folder, ".") &&
         std::none_of(fs::directory_iterator(folder), fs::directory_iterator(),
                      [](const fs::directory_entry& entry) { return entry.is_directory(); });
}

/// The other files of `folder` are linked into `staged` first.
bool exchange(const Path& folder, const Path& staged, const std::vector<std::string>& names) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder)) {
    if (!error && std::ranges::count(names, entry.path().filename().string()) == 0)
      fs::create_hard_link(entry.path(), staged / entry.path().filename(), error);
  }
  if (!error) fs::permissions(staged, fs::status(folder).permissions(), error);
  return !error &&
         ::renameat2(AT_FDCWD, staged.c_str(), AT_FDCWD, folder.c_str(), RENAME_EXCHANGE) == 0;
}

}  // namespace

bool is_file(const Path& path) {
  std::error_code ignored;
  return fs::is_regular_file(path, ignored);
}

bool is_folder(const Path& path) {
  std::error_code ignored;
  return fs::is_directory(path, ignored);
}

bool is_stream(const Path& path) {
  std::error_code ignored;
  return fs::is_fifo(path, ignored) || fs::is_character_file(path, ignored);
}

bool is_same_file(const Path& first, const Path& second) {
  std::error_code ignored;
  return fs::equivalent(first, second, ignored);
}

Path resolved(const Path& path) {
  std::error_code unreachable;  // it is named when it is used
  const Path real = fs::weakly_canonical(fs::absolute(path), unreachable);
  return unreachable ? fs::absolute(path) : real.has_filename() ? real : real.parent_path();
}

void require_readable(const Path& path) {
  if (::access(path.c_str(), R_OK) != 0) {
    refuse("cannot read {}: {}; check the path", path.string(), system_reason());
  }
  if (!is_file(path)) refuse("{} is not a regular file; give the path of a file", path.string());
}

std::string read_text(const Path& path, Pipes pipes, std::int64_t most_bytes) {
  std::error_code ignored;
  if (pipes == Pipes::Refused || !fs::is_fifo(path, ignored)) require_readable(path);
  std::ifstream file(path, std::ios::binary);
  if (!file) refuse("cannot read {}: {}; check the path", path.string(), system_reason());
  const auto require_within = [&](std::uintmax_t bytes) {
    if (std::cmp_greater(bytes, most_bytes))
      refuse("{} is over {} MiB, too large for a file of its kind; check the path", path.string(),
             most_bytes >> 20);
  };
  std::string text;
  if (is_file(path)) {
    require_within(fs::file_size(path));
    text.reserve(fs::file_size(path));
  }
  for (std::string piece(1 << 16, '\0'); file.read(piece.data(), std::ssize(piece)).gcount() > 0;) {
    text.append(piece, 0, file.gcount());
    require_within(text.size());
  }
  return text;
}

void require_writable_folder(const Path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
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
  if (is_stream(path)) {
    std::string folder = fs::temp_directory_path() / "isotrain-XXXXXX";
    if (::mkdtemp(folder.data()) == nullptr) fail("cannot make {}: {}", folder, system_reason());
    const Temporary temporary(folder);
    write(temporary.path / "content");
    std::ifstream content(temporary.path / "content", std::ios::binary);
    return write_bytes(path, path, [&](std::ostream& stream) { stream << content.rdbuf(); });
  }
  const Path target = resolved(path);
  const Temporary temporary(fmt::format("{}.{}.tmp", target.string(), ::getpid()));
  write(temporary.path);
  sync_to_disk(temporary.path);
  fs::rename(temporary.path, target);
}

void replace_file(const Path& path, std::string_view content) {
  const auto write = [&](const Path& file) {
    write_bytes(file, path, [&](std::ostream& stream) { stream << content; });
  };
  is_stream(path) ? write(path) : replace_file(path, write);
}

void replace_files(const Path& folder, const std::vector<std::string>& names,
                   const std::function<void(const Path&)>& write) {
  const Path place = resolved(folder);
  fs::create_directories(place);
  const bool as_a_whole =
      std::ranges::any_of(names, [&](const std::string& name) { return is_file(place / name); }) &&
      can_be_exchanged(place);
  const Temporary staged((as_a_whole ? place.parent_path() : place) /
                         ('.' + place.filename().string() + ".partial"));
  fs::remove_all(staged.path);  // of an attempt that was killed
  fs::create_directory(staged.path);
  write(staged.path);
  if (as_a_whole && exchange(place, staged.path, names)) return sync_to_disk(place.parent_path());

  const auto stays = [&](const std::string& name) {
    return name.ends_with(".json") && is_file(place / name) && is_file(staged.path / name) &&
           read_text(place / name) == read_text(staged.path / name);
  };
  for (const std::string& name : std::vector(names.rbegin(), names.rend())) {
    if (!stays(name) && (name != names[0] || !is_file(staged.path / name)))
      fs::remove(place / name);
  }
  for (const std::string& name : names) {
    if (is_file(staged.path / name)) fs::rename(staged.path / name, place / name);
  }
  sync_to_disk(place);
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
  if (is_stream(file)) {
    if (::access(file.c_str(), W_OK) != 0)
      refuse("cannot write to {}: {}; choose another", file.string(), system_reason());
    return;
  }
  if (std::error_code ignored; fs::exists(file, ignored) && !is_file(file))
    refuse("{} is neither a file nor a pipe; choose another place for the results", file.string());
  if (is_file(file) && !overwrite) {
    refuse("{} exists; choose another folder, or add --overwrite", file.string());
  }
  require_writable_folder(resolved(file).parent_path());
}

}  // namespace isotrain
