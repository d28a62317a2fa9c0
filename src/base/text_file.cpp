#include "base/text_file.h"

#include <algorithm>

#include "base/errors.h"

namespace isotrain {

std::string read_text_file(const Path& path, Pipes pipes) {
  constexpr std::string_view kUtf8Mark = "\xEF\xBB\xBF";
  const std::string bytes = read_text(path, pipes);
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF"))
    refuse("{} is saved as UTF-16; save it as UTF-8", path.string());
  std::string text;
  text.reserve(bytes.size());
  for (size_t i = bytes.starts_with(kUtf8Mark) ? kUtf8Mark.size() : 0; i < bytes.size(); ++i) {
    if (bytes.compare(i, 2, "\r\n") != 0) text += bytes[i] == '\r' ? '\n' : bytes[i];
  }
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
