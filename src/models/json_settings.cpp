#include "models/json_settings.h"

#include <cmath>

#include "base/errors.h"
#include "base/spelling.h"
#include "base/text.h"
#include "base/text_file.h"
#include "config/cli/json_text.h"
#include "config/job.h"

namespace isotrain {
namespace {

constexpr size_t kLongestList = 16;
constexpr size_t kLongestName = 400;

bool is_name(const nlohmann::json& value) {
  if (!value.is_string()) return false;
  const auto& text = value.get_ref<const std::string&>();
  return !text.empty() && text.size() <= kLongestName &&
         std::ranges::none_of(text, [](unsigned char letter) { return letter < ' '; });
}

bool is_natural(const nlohmann::json& value, int most) {
  return value.is_number() && value >= 0 && value <= most &&
         value == std::floor(value.get<double>());
}

}  // namespace

JsonSettings::JsonSettings(const Path& path) : path_(path.string()) {
  const std::string text = read_text_file(path);
  try {
    json_ = parse_json(text);
  } catch (const InputError& error) {
    refuse("{} is not valid JSON ({}); repair it or download it again", path_, error.what());
  }
  if (!json_.is_object()) refuse("{} is not a JSON object; give a model's config.json", path_);
}

JsonSettings::JsonSettings(std::string source, Json object)
    : path_(std::move(source)), json_(std::move(object)) {
  if (!json_.is_object()) refuse("{} is not a JSON object; make it one", path_);
}

JsonSettings::Json JsonSettings::find(const char* key, const Json& usual) const {
  if (json_.contains(key)) return json_[key].is_null() ? usual : json_[key];
  // Such files have many keys that mean nothing here, so only a single slip counts as a mistake.
  // transformers starts its private keys, such as _num_labels, with an underscore.
  for (const auto& item : json_.items()) {
    if (item.key().starts_with('_') || slips_between(item.key(), key) > 1) continue;
    refuse("{}: {} is not a known key (did you mean {}?); correct or remove it", path_, item.key(),
           key);
  }
  return usual;
}

JsonSettings JsonSettings::part(const char* key) const {
  JsonSettings inner = *this;
  inner.json_ = find(key, Json::object());
  if (!inner.json_.is_object()) reject(key, "an object");
  return inner;
}

std::string JsonSettings::word(const char* key, const std::string& usual) {
  const Json value = find(key);
  if (!value.is_string()) return value.is_null() ? usual : "";
  std::string lower = to_lower(trim(value.get<std::string>()));
  json_[key] = lower;
  return lower;
}

std::string JsonSettings::choice(const char* key, const std::vector<std::string>& choices) {
  std::string chosen = word(key, choices[0]);
  if (std::ranges::count(choices, chosen) == 0)
    reject(key, fmt::format("\"{}\"{}", join(choices, "\" or \""), did_you_mean(chosen, choices)));
  return chosen;
}

std::string JsonSettings::name(const char* key, const Json& usual) const {
  const Json value = find(key, usual);
  if (!is_name(value)) reject(key, fmt::format("one line of up to {} characters", kLongestName));
  return value;
}

std::vector<std::string> JsonSettings::names(const char* key,
                                             const std::vector<std::string>& usual) const {
  const Json list = find(key, usual);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_name))
    reject(key, "a list of names");
  return list;
}

bool JsonSettings::flag(const char* key, bool usual) const {
  if (!find(key, usual).is_boolean()) reject(key, "true or false");
  return find(key, usual).get<bool>();
}

int JsonSettings::count(const char* key, Json& value, int most) const {
  const double number = value.is_number() ? value.get<double>() : 0;
  if (number < 1 || number > most || number != std::floor(number))
    reject(key, fmt::format("made of whole numbers from 1 to {}", most));
  value = static_cast<int>(number);
  return static_cast<int>(number);
}

int JsonSettings::integer(const char* key, int usual, int most) {
  return find(key).is_null() ? usual : count(key, json_[key], most);
}

std::vector<int> JsonSettings::integers(const char* key, const std::vector<int>& usual, int most) {
  if (find(key).is_null()) return usual;
  Json& list = json_[key];
  if (!list.is_array() || list.empty() || list.size() > kLongestList)
    reject(key, fmt::format("a list of 1 to {} numbers", kLongestList));
  std::vector<int> values;
  for (Json& item : list) values.push_back(count(key, item, most));
  return values;
}

int JsonSettings::integer(const char* key, int most) {
  Json value = find(key);
  return count(key, value, most);
}

std::vector<int> JsonSettings::integers(const char* key, int most) {
  if (find(key).is_null()) reject(key, "a list of numbers");
  return integers(key, {}, most);
}

int JsonSettings::natural(const char* key, int most) const {
  if (!is_natural(find(key, 0), most))
    reject(key, fmt::format("a whole number from 0 to {}", most));
  return find(key, 0);
}

std::vector<int> JsonSettings::naturals(const char* key, int most) const {
  const Json list = find(key, Json::array());
  if (!list.is_array() || !std::all_of(list.begin(), list.end(),
                                       [&](const Json& item) { return is_natural(item, most); }))
    reject(key, fmt::format("a list of whole numbers from 0 to {}", most));
  return list;
}

std::optional<Sides> JsonSettings::sides(const char* key) {
  if (find(key).is_null()) return std::nullopt;
  Json& given = json_[key];
  std::vector<int> values;  // an object's keys are sorted, so its height comes first
  for (Json& item : given) {
    if (!item.is_null()) values.push_back(count(key, item, kLargestImageSize));
  }
  if (values.empty()) return std::nullopt;
  const bool is_pair = values.size() == 2 && (given.is_array() || given.contains("height"));
  if (!is_pair && std::ranges::count(values, values[0]) != std::ssize(values))
    reject(key, "square, or a height and a width");
  return Sides{values.front(), values.back()};
}

std::optional<int> JsonSettings::side(const char* key) {
  const std::optional<Sides> both = sides(key);
  if (!both) return std::nullopt;
  if (both->height != both->width) reject(key, "square");
  return both->height;
}

std::vector<std::string> JsonSettings::labels(const char* key) const {
  const Json given = find(key);
  std::vector<std::string> names;
  bool placeholders = true;
  for (size_t i = 0; given.is_structured() && i < given.size(); ++i) {
    const Json name = given.is_array() ? given[i] : given.value(std::to_string(i), Json());
    if (!name.is_string() && !name.is_number_integer()) return {};
    names.push_back(name.is_string() ? upgrade_text(name.get<std::string>()) : json_text(name));
    placeholders = placeholders && names.back() == fmt::format("LABEL_{}", i);
  }
  return placeholders ? std::vector<std::string>() : names;
}

std::vector<double> JsonSettings::reals(const char* key, const Json& usual, bool positive) const {
  std::vector<double> values;
  for (const Json& item : find(key, usual)) {
    if (!item.is_number() || (positive && item <= 0))
      reject(key, positive ? "made of positive numbers" : "made of numbers");
    values.push_back(item.get<double>());
  }
  return values;
}

double JsonSettings::real(const char* key, const Json& usual) const {
  if (!find(key, usual).is_number()) reject(key, "one number");
  return find(key, usual);
}

double JsonSettings::positive(const char* key, double usual) const {
  const std::vector<double> values = reals(key, usual, true);
  if (values.size() != 1) reject(key, "one number");
  return values[0];
}

double JsonSettings::crop_share() const {
  const double share = positive("crop_pct", kUsualCrop);
  if (share < kLeastCrop || share > 1) reject("crop_pct", "from 0.1 to 1");
  return share;
}

void JsonSettings::require(const char* key, const Json& only) const {
  if (find(key, only) != only) reject(key, json_text(only));
}

void JsonSettings::require_known(const std::vector<std::string>& keys) const {
  for (const auto& item : json_.items()) {
    if (std::ranges::count(keys, item.key()) > 0) continue;
    refuse("{}: {} is not a known key{}; the keys are {}", path_, excerpt(item.key()),
           did_you_mean(excerpt(item.key()), keys), join(keys, ", "));
  }
}

void JsonSettings::reject(const char* key, std::string_view expected) const {
  refuse("{}: {} = {} is not supported; it must be {}", path_, key, excerpt(json_text(find(key))),
         expected);
}

}  // namespace isotrain
