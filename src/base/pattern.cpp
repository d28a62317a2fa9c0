#include "base/pattern.h"

#include <regex>

namespace isotrain {

struct Pattern::Compiled : std::regex {
  using std::regex::regex;
};

Pattern::Pattern(const char* expression) : compiled_(std::make_shared<Compiled>(expression)) {}

Pattern::Groups Pattern::match(const std::string& text) const {
  std::smatch found;
  return std::regex_match(text, found, *compiled_) ? Groups(found.begin(), found.end()) : Groups();
}

Pattern::Groups Pattern::search(const std::string& text) const {
  std::smatch found;
  return std::regex_search(text, found, *compiled_) ? Groups(found.begin(), found.end()) : Groups();
}

std::string Pattern::replace(const std::string& text, const char* replacement) const {
  return std::regex_replace(text, *compiled_, replacement);
}

}  // namespace isotrain
