#include "config/recorded_job.h"

#include <nlohmann/json.hpp>

#include "config/cli/json_text.h"
#include "config/cli/option.h"

namespace isotrain {

std::vector<std::pair<std::string, std::string>> fields_of(const std::string& json) {
  using OrderedJson = nlohmann::ordered_json;
  const auto text_of = [](const OrderedJson& value) {
    if (value.is_structured()) return std::string("...");
    return value.is_string() ? upgrade_text(value.get<std::string>()) : json_text(value);
  };
  std::vector<std::pair<std::string, std::string>> fields;
  const OrderedJson object = json_of<OrderedJson>(json, /*throws=*/false);
  if (!object.is_object()) return fields;
  for (const auto& [key, value] : object.items()) {
    if (value.empty()) continue;
    std::vector<std::string> pieces;
    for (const OrderedJson& piece : value)
      pieces.push_back(text_of(piece));  // a scalar is its one piece
    fields.emplace_back(replace_all(key, "_", "-"), join(pieces, ","));
  }
  return fields;
}

std::string field_of(const std::string& json, std::string_view flag) {
  for (auto& [name, value] : fields_of(json)) {
    if (name == flag) return std::move(value);
  }
  return "";
}

Job recorded_job(const std::string& json) {
  Job job;
  job.input_rules = kFirstInputRules;  // unless it has the field
  const Options options = recorded_options(job);
  for (const auto& [name, value] : fields_of(json)) {
    if (const Option* option = find_option(options, name)) assign(*option, value, name);
  }
  return job;
}

}  // namespace isotrain
