#include "base/text_file.h"

#include <algorithm>

#include "base/errors.h"

namespace isotrain {

std::string read_text_file(const Path& path, Pipes pipes, std::int64_t most_bytes) {
  constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
  std::string text = read_text(path, pipes, most_bytes);
  if (text.starts_with("\xFF\xFE") || text.starts_with("\xFE\xFF"))
    refuse("{} is saved as UTF-16; save it as UTF-8", path.string());
  if (text.starts_with(kUtf8Mark)) text.erase(0, kUtf8Mark.size());
  size_t length = std::min(text.find('\r'), text.size());
  for (size_t i = length; i < text.size(); ++i) {
    if (text[i] != '\r' || text[i + 1] != '\n') text[length++] = text[i] == '\r' ? '\n' : text[i];
  }
  text.resize(length);
  return text;
}

std::string excerpt(std::string_view text) {
  constexpr size_t kLongest = 200;
  std::string shown(text.substr(0, kLongest));
  std::ranges::replace_if(
      shown, [](unsigned char c) { return (c < ' ' && c != '\t') || c == 0x7F; }, '?');
  return text.size() > kLongest ? shown + "..." : shown;
}

}  // namespace isotrain
