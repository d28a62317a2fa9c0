#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace isotrain {

/// Splits a command at blanks, with a shell's quotes and backslashes and none of its expansions.
/// Throws an InputError with the reason alone.
std::vector<std::string> shell_words(std::string_view command);

/// Quotes text so that a shell reads it as one word.
std::string shell_quoted(const std::string& word);

}  // namespace isotrain
