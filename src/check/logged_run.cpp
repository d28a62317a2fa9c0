#include "check/logged_run.h"

#include <nlohmann/json.hpp>

#include "exec/workload.h"
#include "job/difference.h"
#include "job/option.h"

namespace isotrain {

std::vector<std::pair<std::string, std::string>> fields_of(const std::string& json) {
  using Json = nlohmann::ordered_json;
  const auto text_of = [](const Json& value) {
    if (value.is_structured()) return std::string("...");
    return value.is_string() ? value.get<std::string>() : value.dump();
  };
  std::vector<std::pair<std::string, std::string>> fields;
  const Json object = Json::parse(json, nullptr, false);
  if (!object.is_object()) return fields;
  for (const auto& [key, value] : object.items()) {
    if (value.empty()) continue;
    std::vector<std::string> pieces;
    for (const Json& piece : value) pieces.push_back(text_of(piece));  // a scalar is its one piece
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

LoggedRun logged_run(const Log& log) {
  if (field_of(log.job, "data-fingerprint").empty())
    refuse("its model and data are a program's own, and not in the log");
  LoggedRun run;
  const Options options = job_options(run.job);
  for (const auto& [name, value] : fields_of(log.job)) {
    if (const Option* option = find_option(options, name)) assign(*option, value, name);
  }
  run.layout = parse_layout(field_of(log.layout, "layout"));
  run.layout.dp = parse_layout("dp=" + field_of(log.layout, "dp")).dp;
  if (field_of(log.environment, "device") == "cuda") run.device = DeviceChoice::Cuda;
  return run;
}

Workload logged_workload(const Log& log) {
  Job job = logged_run(log).job;
  Workload work = prepare_workload(job);
  if (!field_difference(log.job, work.json)) return work;
  // The log has each split's size even if none was given, and giving one changes the fingerprint
  // of a split that --val-fraction made.
  const auto differs = [&](const char* key) {
    return field_of(log.job, key) != field_of(work.json, key);
  };
  if (job.val_fraction) {
    if (differs("data-fingerprint")) job.train_samples.reset();
    if (differs("eval-data-fingerprint")) job.eval_samples.reset();
    work = prepare_workload(job);
  }
  if (const auto fields = field_difference(log.job, work.json))
    refuse("the job has changed since the run, in {}; restore that", *fields);
  return work;
}

}  // namespace isotrain
