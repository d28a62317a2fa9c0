#include "config/cli/toml_file.h"

#include <toml++/toml.h>

#include <algorithm>
#include <cctype>

#include "base/errors.h"
#include "base/text.h"
#include "base/text_file.h"
#include "config/cli/json_text.h"

namespace isotrain {
namespace {

constexpr int kDeepestToml = 16;
constexpr int kMostTomlValues = 1 << 21;

/// Where the string or comment that starts at `at` ends.
size_t end_of_text(std::string_view text, size_t at) {
  if (text[at] == '#') return text.find('\n', at);
  const std::string triple(3, text[at]);
  const std::string quotes = text.substr(at).starts_with(triple) ? triple : triple.substr(2);
  for (at += quotes.size(); at < text.size(); ++at) {
    if (text.substr(at).starts_with(quotes)) return at + quotes.size();
    if (text[at] == '\n' && quotes != triple) break;
    if (text[at] == '\\' && quotes[0] == '"') ++at;
  }
  return at;
}

/// toml++ builds all of a file first, and overruns the stack on a key of very many parts.
void require_within_limits(std::string_view text, std::string_view file_name) {
  int dots = 0;
  int brackets = 0;
  int values = 0;
  for (size_t at = 0; at < text.size();) {
    const char c = text[at];
    at = c == '#' || c == '"' || c == '\'' ? end_of_text(text, at) : at + 1;
    if (c == '.') ++dots;
    if (c == '[' || c == '{') ++brackets;
    if (c == ']' || c == '}') --brackets;
    if (c == '=' || c == ',' || c == '\n') dots = 0;
    if (c == '=' || c == ',' || c == '[') ++values;
    if (std::max(dots, brackets) > kDeepestToml) {
      refuse("{}:{}: nested over {} deep; check that line", file_name,
             std::ranges::count(text.substr(0, at), '\n') + 1, kDeepestToml);
    }
    if (values > kMostTomlValues)
      refuse("{} has over {} values, too many for settings; check the path", file_name,
             kMostTomlValues);
  }
}

/// The first line is 1.
std::string_view line_of(std::string_view text, size_t number) {
  for (size_t i = 1; i < number; ++i) text.remove_prefix(text.find('\n') + 1);
  return trim(text.substr(0, text.find('\n')));
}

/// Most mistakes are text without quotes, as in `mem-cap = 8G`.
const char* remedy_for(std::string_view line) {
  const size_t equals = line.find('=');
  const bool bare = equals != std::string_view::npos &&
                    line.find_first_of("\"'") == std::string_view::npos &&
                    std::ranges::any_of(line.substr(equals),
                                        [](unsigned char c) { return std::isalpha(c) != 0; });
  if (bare) return "text needs quotes, and true and false are in lower case";
  return line.find('\\') == std::string_view::npos ? "correct it"
                                                   : "text with a backslash needs single quotes";
}

std::string to_text(const toml::node& node, const std::string& source) {
  if (const auto* text = node.as_string()) return upgrade_text(trim(text->get()));
  if (const auto* whole = node.as_integer()) return std::to_string(whole->get());
  if (const auto* real = node.as_floating_point()) return fmt::format("{}", real->get());
  if (const auto* truth = node.as_boolean()) return truth->get() ? "true" : "false";
  refuse("{}: expected a string, a number, true or false, or a flat array of them", source);
}

void flatten(const toml::table& table, const std::string& prefix, std::string_view file_name,
             std::vector<TomlSetting>& settings) {
  for (const auto& [name, node] : table) {
    const std::string key = prefix + std::string(name.str());
    if (const toml::table* inner = node.as_table()) {
      flatten(*inner, key + '.', file_name, settings);
      continue;
    }
    TomlSetting setting{
        key, {}, fmt::format("{}:{}: {}", file_name, node.source().begin.line, excerpt(key))};
    if (const toml::array* items = node.as_array()) {
      for (const toml::node& item : *items) setting.values.push_back(to_text(item, setting.source));
    } else {
      setting.values.push_back(to_text(node, setting.source));
    }
    settings.push_back(std::move(setting));
  }
}

}  // namespace

std::vector<TomlSetting> read_toml(const Path& path, Pipes pipes) {
  const std::string text = read_text_file(path, pipes);
  require_within_limits(text, path.string());
  std::vector<TomlSetting> settings;
  try {
    flatten(toml::parse(text), "", path.string(), settings);
  } catch (const toml::parse_error& error) {
    const std::string_view line = line_of(text, error.source().begin.line);
    refuse("{}:{}: `{}` is not valid TOML ({}); {}", path.string(), error.source().begin.line,
           excerpt(line), error.description(), remedy_for(line));
  }
  return settings;
}

}  // namespace isotrain
