#include "base/shell_words.h"

#include "base/errors.h"
#include "base/text.h"

namespace isotrain {

std::vector<std::string> shell_words(std::string_view command) {
  std::vector<std::string> words;
  bool in_word = false;
  char quote = 0;
  for (size_t i = 0; i < command.size(); ++i) {
    const char c = command[i];
    if (quote == 0 && (c == ' ' || c == '\t' || c == '\n')) {
      in_word = false;
      continue;
    }
    if (!in_word) words.emplace_back();
    in_word = true;
    const std::string_view next = command.substr(i + 1, 1);
    if (c == '\\' && !next.empty() &&
        (quote == 0 || (quote == '"' && (next == "\"" || next == "\\")))) {
      words.back() += command[++i];
    } else if (quote == 0 ? c == '"' || c == '\'' : c == quote) {
      quote = quote == 0 ? c : '\0';
    } else {
      words.back() += c;
    }
  }
  if (quote != 0) refuse("the quote {} is not closed", quote);
  return words;
}

std::string shell_quoted(const std::string& word) {
  return '\'' + replace_all(word, "'", R"('\'')") + '\'';
}

}  // namespace isotrain
