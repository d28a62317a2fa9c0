#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

namespace isotrain {

/// Markup. A string that becomes part of it is escaped, so tags can only come from the literal
/// patterns of `markup`.
class Html {
 public:
  Html() = default;
  /// Text, which is cut short if it is very long.
  Html(std::string_view text);
  Html(const std::string& text) : Html(std::string_view(text)) {}
  Html(const char* text) : Html(std::string_view(text)) {}

  /// Takes markup as it is. Use it only for what the program itself has written.
  static Html trusted(std::string source);

  const std::string& source() const { return source_; }
  bool empty() const { return source_.empty(); }

  Html& operator+=(const Html& more) {
    source_ += more.source_;
    return *this;
  }

 private:
  std::string source_;
};

template <class T>
using Escaped = std::conditional_t<std::is_arithmetic_v<T>, T, std::string>;

template <class T>
Escaped<T> escaped(const T& value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else {
    return Html(value).source();
  }
}

/// Fills a pattern with numbers, text and other markup.
template <class... Args>
Html markup(fmt::format_string<Escaped<Args>...> pattern, const Args&... args) {
  return Html::trusted(fmt::format(pattern, escaped(args)...));
}

/// The first row is the heading. `alignment` has an 'l' or an 'r' for each column, or a 'w' for one
/// that takes the spare width.
Html table(const std::vector<std::vector<Html>>& rows, std::string_view alignment);

/// A section of the page, or nothing if its body is empty.
Html section(const char* id, const char* title, const Html& lead, const Html& body);

/// A coloured square. Each colour is a class of the style sheet.
Html swatch(std::string_view colour);

/// A legend, whose entries are a colour and a label.
Html legend(const std::vector<std::pair<std::string, std::string>>& entries);

struct BarPart {
  std::string colour;
  double share = 0;  ///< of the full width
  std::string hint = {};
};

/// Parts side by side.
Html bar(const std::vector<BarPart>& parts);

}  // namespace isotrain
