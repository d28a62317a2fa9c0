#include "tests/harness/files.h"

#include <cstdlib>

#include "base/errors.h"
#include "base/process.h"

namespace isotrain {

TempFolder::TempFolder() {
  std::string pattern = (std::filesystem::temp_directory_path() / "isotrain-XXXXXX").string();
  if (::mkdtemp(pattern.data()) == nullptr) fail("cannot make a temporary folder");
  path_ = pattern;
}

TempFolder::~TempFolder() {
  std::error_code ignored;
  std::filesystem::remove_all(path_, ignored);
}

std::string TempFolder::write(const std::string& name, std::string_view content) const {
  std::filesystem::create_directories((path_ / name).parent_path());
  replace_file(path_ / name, content);
  return *this / name;
}

std::string fixture(const std::string& name) {
  static const TempFolder kFolder;
  const Path link = kFolder.path() / "fixtures";
  if (!std::filesystem::is_symlink(link))
    std::filesystem::create_directory_symlink(shared_data_folder().parent_path() / "fixtures",
                                              link);
  return (link / name).string();
}

std::string idx_bytes(const std::vector<int>& dims, std::string_view data) {
  std::string bytes{0, 0, 8, static_cast<char>(dims.size())};
  for (const int length : dims) {
    for (const int shift : {24, 16, 8, 0}) bytes += static_cast<char>(length >> shift);
  }
  return bytes.append(data);
}

}  // namespace isotrain
