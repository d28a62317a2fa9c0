#include "base/csv.h"

#include "base/text.h"

namespace isotrain {
namespace {

std::string field(std::string text, const char* guard) {
  const bool is_number = text.size() > 1 && text[0] == '-' &&
                         text.find_first_not_of("0123456789.", 1) == std::string::npos;
  if (text.find_first_of("=+-@\t\r") == 0 && !is_number) text.insert(0, guard);
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  return '"' + replace_all(text, "\"", "\"\"") + '"';
}

}  // namespace

std::string csv_text(const std::string& text) { return field(text, "'"); }
std::string csv_path(const std::string& path) { return field(path, "./"); }

}  // namespace isotrain
