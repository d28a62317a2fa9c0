#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace isotrain {

/// A folder that is deleted with all that is in it.
class TempFolder {
 public:
  TempFolder();
  TempFolder(const TempFolder&) = delete;
  TempFolder& operator=(const TempFolder&) = delete;
  ~TempFolder();

  const Path& path() const { return path_; }
  std::string operator/(const std::string& name) const { return (path_ / name).string(); }

  /// Returns the file's path.
  std::string write(const std::string& name, std::string_view content) const;

 private:
  Path path_;
};

/// A path under tests/fixtures. It leads through a temporary link, since flags are split at spaces,
/// which the tests' own folder may have.
std::string fixture(const std::string& name);

/// The bytes of an IDX file of unsigned bytes.
std::string idx_bytes(const std::vector<int>& dims, std::string_view data);

}  // namespace isotrain
