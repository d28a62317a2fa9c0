#include "config/difference.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <vector>

#include "base/text.h"
#include "config/cli/json_text.h"

namespace isotrain {

std::optional<std::string> field_difference(std::string_view first, std::string_view second,
                                            std::span<const std::string_view> ignored) {
  using OrderedJson = nlohmann::ordered_json;
  constexpr std::string_view kFingerprint = "_fingerprint";
  const OrderedJson left = json_of<OrderedJson>(first);
  const OrderedJson right = json_of<OrderedJson>(second);
  OrderedJson both = left;
  both.update(right);

  const auto show = [](const OrderedJson& object, const std::string& key) {
    const OrderedJson value = object.value(key, OrderedJson());
    if (value.is_null()) return std::string("none");
    return value.is_string() ? value.get<std::string>() : json_text(value);
  };

  std::vector<std::string> differences;
  for (const auto& item : both.items()) {
    const std::string& key = item.key();
    if (key.ends_with(kFingerprint) || std::ranges::count(ignored, key) > 0) continue;
    const std::string companion = key + std::string(kFingerprint);
    const std::string& judged = both.contains(companion) ? companion : key;
    if (left.value(judged, OrderedJson()) == right.value(judged, OrderedJson())) continue;
    if (show(left, key) == show(right, key)) {
      differences.push_back(fmt::format("{} (its content)", key));
    } else {
      differences.push_back(
          fmt::format("{} ({} against {})", key, show(left, key), show(right, key)));
    }
  }
  if (differences.empty()) return std::nullopt;
  return join(differences, ", ");
}

std::optional<std::string> job_difference(std::string_view first, std::string_view second,
                                          std::vector<std::string_view> ignored) {
  const auto with_defaults = [](std::string_view text) {
    nlohmann::ordered_json job = json_of<nlohmann::ordered_json>(text);
    for (const auto& [key, usual] :
         {std::pair{"crop_mode", "center"}, {"exif_orientation", "ignore"}})
      job.emplace(key, usual);
    return json_text(job);
  };
  // What these decide shows in the data's fingerprints.
  ignored.insert(ignored.end(), {"input_rules", "subset", "path_column", "label_column",
                                 "split_column", "image_root", "label_separator"});
  return field_difference(with_defaults(first), with_defaults(second), ignored);
}

bool is_portable(std::string_view environment) {
  return json_of(environment)["kernels"] == "portable";
}

std::optional<std::string> environment_difference(std::string_view first, std::string_view second) {
  const auto arithmetic = [](std::string_view text) { return json_of(text)["arithmetic"]; };
  if (is_portable(first) && is_portable(second) && arithmetic(first) == arithmetic(second))
    return std::nullopt;
  return platform_difference(first, second);
}

std::optional<std::string> platform_difference(std::string_view first, std::string_view second) {
  constexpr std::string_view kOfEvaluation = "evaluation_engines";
  const auto evaluates = [&](std::string_view text) {
    return json_of(text).contains(kOfEvaluation);
  };
  std::vector<std::string_view> ignored{"sm_clock_khz", "memory_clock_khz"};
  if (!evaluates(first) || !evaluates(second)) ignored.push_back(kOfEvaluation);
  if (!field_difference(first, second, ignored)) return std::nullopt;
  return field_difference(first, second, std::span(ignored).subspan(2));
}

}  // namespace isotrain
