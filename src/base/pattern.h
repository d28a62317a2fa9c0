#pragma once

#include <memory>
#include <string>
#include <vector>

namespace isotrain {

/// A regular expression in ECMAScript's syntax. It keeps std::regex in one source, since each that
/// uses that takes seconds longer to compile.
class Pattern {
 public:
  /// All that has matched, and then each group. Empty if nothing has.
  using Groups = std::vector<std::string>;

  explicit Pattern(const char* expression);

  /// Against the whole text.
  Groups match(const std::string& text) const;
  Groups search(const std::string& text) const;
  std::string replace(const std::string& text, const char* replacement) const;

 private:
  struct Compiled;
  std::shared_ptr<const Compiled> compiled_;
};

}  // namespace isotrain
