#pragma once

#include <nlohmann/json_fwd.hpp>

#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "base/errors.h"
#include "base/integers.h"
#include "base/text.h"
#include "config/cli/json_text.h"

namespace isotrain {

using OptionJson = nlohmann::ordered_json;

/// What a flag needs or does, for a program that takes only some flags.
// NOLINTBEGIN(readability-identifier-naming): these are unscoped, and so named as constants
enum OptionTrait : uint8_t {
  kShapesModel = 1,   ///< it changes how a model that --model names is built
  kMixesSamples = 2,  ///< it draws on the device, between the samples and the model
  kOfImages = 4,      ///< it says which images are read, or what is made of them
  kSizesEpoch = 8,
  kCountsEpochs = 16,
  kCostsNothing = 32,  ///< it changes a job's numbers, and none of its work
  kOnlyWhenRun = 64,   ///< no prediction reads it
};
// NOLINTEND(readability-identifier-naming)

/// One setting, bound to the variable that holds it. The same entry serves the command line, the
/// TOML file, a --layout string, the help text and the JSON in the log.
struct Option {
  std::string name;  ///< "batch-size"
  std::string help;
  std::string placeholder;  ///< "N"; empty for a switch
  /// Throws an InputError that says what was expected; `assign` adds where.
  std::function<void(std::string_view)> parse;
  /// Sets a null to the current value, if there is one.
  std::function<void(OptionJson&)> write;
  bool repeatable = false;
  /// Another option that says the same thing in another way; the two cannot both be given.
  std::string rival = {};
  /// Its heading within a long group of the help text.
  std::string topic = {};
  unsigned traits = 0;

  Option with(unsigned more) && {
    traits |= more;
    return std::move(*this);
  }
  bool has_any(unsigned of) const { return (traits & of) != 0; }
  std::string json() const;
};

using Options = std::vector<Option>;

/// Finds an option; `-` and `_` are the same in a name.
const Option* find_option(const Options& options, std::string_view name);

/// " (did you mean X?)" for a name that `find_option` does not find, or nothing if none is near.
std::string suggest_option(const Options& options, std::string_view name);

/// One table of several, each of which has a topic.
Options by_topic(const std::vector<std::pair<std::string, Options>>& topics);

/// "dp, tp, pp".
std::string list_names(const Options& options);

/// Sets an option from text. `source` is how the user wrote its name, for the message.
void assign(const Option& option, std::string_view text, std::string_view source);

/// The name of an option as a JSON key: "batch_size".
std::string json_key(const Option& option);

/// The current values as one JSON object.
std::string to_json(const Options& options);

/// How to read and write one kind of value.
template <class T>
struct Syntax {
  std::string placeholder;
  std::function<T(std::string_view)> parse;
  std::function<void(const T&, OptionJson&)> write;
};

void write_text(std::string_view text, OptionJson& json);
void write_list(size_t length, const std::function<void(size_t, OptionJson&)>& write_item,
                OptionJson& json);

/// Real numbers between two bounds, each of which may be left out.
struct Interval {
  double low = -1e30;
  double high = 1e30;
  bool without_low = false;
  bool without_high = false;
};

inline constexpr Interval kPositive{.low = 0, .without_low = true};
inline constexpr Interval kNotNegative{.low = 0};
inline constexpr Interval kBelowOne{.low = 0, .high = 1, .without_high = true};

Syntax<int> integer(int least, int most);
Syntax<int64_t> long_integer(int64_t least, int64_t most);
Syntax<double> real(Interval interval);
Syntax<std::string> words(std::string placeholder);
Syntax<bool> on_off();

/// Shell patterns between commas. A comma within brackets belongs to its pattern.
Syntax<std::vector<std::string>> globs();
/// A number of bytes: 8G and 8GiB are 8 x 2^30, and 8GB is 8 x 10^9.
Syntax<int64_t> byte_size();

/// The position of a word among `names`, in any letter case and with `_` for `-`.
size_t position_among(const std::vector<std::string>& names, std::string_view word);

/// One of `names`, as the enumerator at its position.
template <class Enum>
Syntax<Enum> one_of(const std::vector<std::string>& names) {
  return {join(names, "|"),
          [names](std::string_view text) { return static_cast<Enum>(position_among(names, text)); },
          [names](const Enum& value, OptionJson& json) {
            write_text(names[static_cast<size_t>(value)], json);
          }};
}

/// The pieces between commas, of a list that may stand in brackets.
std::vector<std::string> list_items(std::string_view text);

/// Values separated by commas.
template <class T>
Syntax<std::vector<T>> list_of(const Syntax<T>& item) {
  return {item.placeholder + ",...",
          [item](std::string_view text) {
            std::vector<T> values;
            for (const std::string& piece : list_items(text)) values.push_back(item.parse(piece));
            return values;
          },
          [item](const std::vector<T>& values, OptionJson& json) {
            write_list(
                values.size(),
                [&](size_t i, OptionJson& element) { item.write(values[i], element); }, json);
          }};
}

template <class T>
Option option(std::string name, T& target, const Syntax<T>& syntax, std::string help) {
  return {std::move(name), std::move(help), syntax.placeholder,
          [&target, parse = syntax.parse](std::string_view text) { target = parse(text); },
          [&target, write = syntax.write](OptionJson& json) { write(target, json); }};
}

template <class T>
Option option(std::string name, std::optional<T>& target, const Syntax<T>& syntax,
              std::string help) {
  return {std::move(name), std::move(help), syntax.placeholder,
          [&target, parse = syntax.parse](std::string_view text) { target = parse(text); },
          [&target, write = syntax.write](OptionJson& json) {
            if (target) write(*target, json);
          }};
}

/// An option that may be given many times; each use appends to `target`.
Option repeated_option(std::string name, std::vector<std::string>& target, std::string placeholder,
                       std::string help);

}  // namespace isotrain
