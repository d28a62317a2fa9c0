#include "config/cli/option.h"

#include <nlohmann/json.hpp>

#include <charconv>
#include <cmath>

#include "base/spelling.h"
#include "base/text_file.h"
#include "config/cli/json_text.h"

namespace isotrain {
namespace {

constexpr int64_t kMostListItems = 1 << 20;
constexpr size_t kLongestGlobs = 1 << 14;

template <class Number>
std::optional<Number> parse_number(std::string_view text) {
  std::string_view digits = trim(text);
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.remove_prefix(1);
  if (digits.empty()) return std::nullopt;
  const char* end = digits.data() + digits.size();
  Number value{};
  const auto [stop, error] = std::from_chars(&digits.front(), end, value);
  if (error != std::errc() || stop != end) return std::nullopt;
  return value;
}

/// Also 1e3 and 128.0, but not 1.000, which to some is a thousand.
std::optional<int64_t> parse_whole(std::string_view text) {
  if (const std::optional<int64_t> digits = parse_number<int64_t>(text)) return digits;
  if (!trim(text).ends_with(".0") && text.find_first_of("eE") == std::string_view::npos)
    return std::nullopt;
  const double value = parse_number<double>(text).value_or(NAN);
  const bool exact = std::abs(value) < 0x1p53 && value == std::floor(value);
  return exact ? std::optional(static_cast<int64_t>(value)) : std::nullopt;
}

template <class T>
void write_plain(const T& value, OptionJson& json) {
  json = value;
}

template <class Integer>
Syntax<Integer> whole_number(Integer least, Integer most) {
  return {"N",
          [=](std::string_view text) {
            const std::optional<int64_t> value = parse_whole(text);
            if (!value || *value < least || *value > most) {
              refuse("expected a whole number from {} to {}", least, most);
            }
            return static_cast<Integer>(*value);
          },
          write_plain<Integer>};
}

bool contains(const Interval& interval, double value) {
  return (interval.without_low ? value > interval.low : value >= interval.low) &&
         (interval.without_high ? value < interval.high : value <= interval.high);
}

std::string describe(const Interval& interval) {
  std::vector<std::string> bounds;
  if (interval.low != Interval{}.low) {
    bounds.push_back(
        fmt::format(" {} {}", interval.without_low ? "above" : "at least", interval.low));
  }
  if (interval.high != Interval{}.high) {
    bounds.push_back(
        fmt::format(" {} {}", interval.without_high ? "below" : "at most", interval.high));
  }
  return bounds.empty() ? "a finite number" : "a finite number that is" + join(bounds, " and");
}

std::vector<std::string> names_of(const Options& options) {
  std::vector<std::string> names;
  for (const Option& option : options) names.push_back(option.name);
  return names;
}

}  // namespace

const Option* find_option(const Options& options, std::string_view name) {
  const std::string wanted = replace_all(to_lower(name), "-", "_");
  const auto found = std::ranges::find(options, wanted, json_key);
  return found == options.end() ? nullptr : &*found;
}

std::string suggest_option(const Options& options, std::string_view name) {
  return did_you_mean(name, names_of(options));
}

Options by_topic(const std::vector<std::pair<std::string, Options>>& topics) {
  Options all;
  for (const auto& [topic, options] : topics) {
    for (const Option& option : options) all.emplace_back(option).topic = topic;
  }
  return all;
}

std::string list_names(const Options& options) { return join(names_of(options), ", "); }

void assign(const Option& option, std::string_view text, std::string_view source) {
  try {
    option.parse(text);
  } catch (const InputError& error) {
    refuse("{} '{}': {}", source, excerpt(text), error.what());
  }
}

std::string json_key(const Option& option) { return replace_all(option.name, "-", "_"); }

std::string Option::json() const {
  OptionJson value;
  write(value);
  return json_text(value);
}

std::string to_json(const Options& options) {
  OptionJson object = OptionJson::object();
  for (const Option& option : options) option.write(object[json_key(option)]);
  return json_text(object);
}

void write_text(std::string_view text, OptionJson& json) { json = to_unicode(text); }

void write_list(size_t length, const std::function<void(size_t, OptionJson&)>& write_item,
                OptionJson& json) {
  json = OptionJson::array();
  for (size_t i = 0; i < length; ++i) write_item(i, json[i]);
}

Syntax<int> integer(int least, int most) { return whole_number(least, most); }

Syntax<int64_t> long_integer(int64_t least, int64_t most) { return whole_number(least, most); }

Syntax<double> real(Interval interval) {
  return {"F",
          [=](std::string_view text) {
            const std::optional<double> value = parse_number<double>(text);
            if (!value || !contains(interval, *value)) refuse("expected {}", describe(interval));
            return *value;
          },
          write_plain<double>};
}

Syntax<std::string> words(std::string placeholder) {
  return {std::move(placeholder),
          [](std::string_view text) {
            if (text.empty()) refuse("expected a value");
            return std::string(text);
          },
          [](const std::string& value, OptionJson& json) {
            if (!value.empty()) write_text(value, json);
          }};
}

Syntax<bool> on_off() {
  return {"",
          [](std::string_view text) {
            const std::string word = to_lower(trim(text));
            if (word != "true" && word != "false") refuse("expected true or false");
            return word == "true";
          },
          write_plain<bool>};
}

Syntax<std::vector<std::string>> globs() {
  return {"GLOB,...",
          [](std::string_view text) {
            if (text.size() > kLongestGlobs)
              refuse("expected at most {} characters", kLongestGlobs);
            std::vector<std::string> patterns;
            bool in_brackets = false;
            for (const std::string& piece : split(text, ',')) {
              if (in_brackets) {
                patterns.back() += ',' + std::string(trim(piece));
              } else if (!trim(piece).empty()) {
                patterns.emplace_back(trim(piece));
              }
              const size_t bracket = piece.find_last_of("[]");
              if (bracket != std::string::npos) in_brackets = piece[bracket] == '[';
            }
            if (in_brackets) refuse("expected a ] after each [");
            return patterns;
          },
          [](const std::vector<std::string>& patterns, OptionJson& json) {
            if (!patterns.empty()) list_of(words("")).write(patterns, json);
          }};
}

Syntax<int64_t> byte_size() {
  return {"SIZE",
          [](std::string_view text) {
            const std::string lower = to_lower(trim(text));
            const size_t digits = lower.find_last_of("0123456789.") + 1;
            const std::string unit(trim(lower.substr(digits)));
            const size_t power = unit.empty() ? 0 : std::string_view("kmgt").find(unit[0]) + 1;
            const std::string rest = unit.substr(power > 0 ? 1 : 0);
            const bool known =
                rest.empty() || rest == "b" || (power > 0 && (rest == "i" || rest == "ib"));
            const double bytes = parse_number<double>(lower.substr(0, digits)).value_or(0) *
                                 std::pow(rest == "b" ? 1000 : 1024, power);
            const bool in_range = bytes >= 1 && bytes <= 0x1p60;  // which NaN is not
            if (!known || !in_range) refuse("expected a size, such as 500M, 8G, 8GiB or 8GB");
            return static_cast<int64_t>(bytes);
          },
          write_plain<int64_t>};
}

size_t position_among(const std::vector<std::string>& names, std::string_view word) {
  const auto found = std::ranges::find(names, replace_all(to_lower(trim(word)), "_", "-"));
  if (found == names.end()) refuse("expected {}{}", join(names, " or "), did_you_mean(word, names));
  return found - names.begin();
}

std::vector<std::string> list_items(std::string_view text) {
  text = trim(text);
  if (std::ranges::count(text, ',') >= kMostListItems)
    refuse("expected at most {} values", kMostListItems);
  const bool bracketed = (text.starts_with('[') && text.ends_with(']')) ||
                         (text.starts_with('(') && text.ends_with(')'));
  return split(bracketed ? text.substr(1, text.size() - 2) : text, ',');
}

Option repeated_option(std::string name, std::vector<std::string>& target, std::string placeholder,
                       std::string help) {
  return {.name = std::move(name),
          .help = std::move(help),
          .placeholder = std::move(placeholder),
          .parse = [&target](std::string_view text) { target.emplace_back(text); },
          .write = [&target](OptionJson& json) { list_of(words("")).write(target, json); },
          .repeatable = true};
}

}  // namespace isotrain
