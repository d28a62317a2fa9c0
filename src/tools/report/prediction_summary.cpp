#include "tools/report/prediction_summary.h"

#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "sim/output/report.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

PredictionSummary::Candidate candidate_of(const Json& json) {
  PredictionSummary::Candidate candidate{
      json.at("layout").get<std::string>(), json.value("why_it_lost", ""),
      json.at("fits").get<bool>(),          json.value("step_seconds", 0.0),
      json.value("images_per_second", 0.0), json.value("peak_bytes", int64_t{0})};
  for (size_t i = 0; i < kPartNames.size(); ++i)
    candidate.seconds.at(i) = json.value(std::string(kPartNames.at(i)) + "_seconds", 0.0);
  return candidate;
}

/// Ranks are numbered stage by stage.
Timeline timeline_of(const ForecastRecord& record, int64_t ranks_in_stage) {
  const Json names = json_of(record.names);
  const auto name = [&](const char* list, int64_t index) -> const std::string& {
    return names.at(list).at(index).get_ref<const std::string&>();
  };
  Timeline timeline;
  for (size_t i = 0; i < record.rank.size(); ++i) {
    if (record.rank[i] % ranks_in_stage != 0) continue;
    timeline.add(record.rank[i] / ranks_in_stage, name("streams", record.stream[i]),
                 name("bodies", record.function[i]), record.microbatch[i], record.begin_seconds[i],
                 record.end_seconds[i]);
  }
  return timeline;
}

}  // namespace

std::vector<std::vector<std::string>> lines_of(const Json& prediction) {
  using Words = std::vector<std::string>;
  auto lines = prediction.value("summary", std::vector<Words>());
  std::erase_if(lines, [](const Words& line) { return line.size() != 2; });
  if (lines.empty()) {
    if (prediction.contains("step_seconds_low"))
      lines.push_back({"range", format_seconds(prediction.at("step_seconds_low")) + " to " +
                                    format_seconds(prediction.at("step_seconds_high"))});
    if (const Words untested = prediction.value("not_validated", Words()); !untested.empty())
      lines.push_back({"", "not validated: " + join(untested, ", ")});
    if (prediction.contains("run_seconds"))
      lines.push_back({"run", format_seconds(prediction.at("run_seconds"))});
    if (prediction.value("cost", Json()).is_number())
      lines.push_back({"cost", format_amount(prediction.at("cost"))});
  }
  for (const std::string& warning : prediction.value("warnings", Words()))
    lines.push_back({"warning", warning});
  return lines;
}

PredictionSummary summary_of(const ForecastRecord& record, const std::string& source) {
  PredictionSummary prediction;
  try {
    const Json json = json_of(record.prediction);
    prediction.job = record.job;
    prediction.cluster = json.at("cluster").get<std::string>();
    prediction.summary = lines_of(json);
    prediction.ranks = json.at("ranks").get<int64_t>();
    prediction.memory_bytes = json.at("memory_bytes").get<int64_t>();
    prediction.chosen = candidate_of(json);
    for (const Json& each : json.at("stages")) {
      PredictionSummary::Stage& stage = prediction.stages.emplace_back();
      stage.peak_bytes = each.at("peak_bytes").get<int64_t>();
      for (size_t i = 0; i < kMemoryKinds.size(); ++i)
        stage.bytes.at(i) = each.at(std::string(kMemoryKinds.at(i)) + "_bytes").get<int64_t>();
    }
    if (prediction.stages.empty() || prediction.ranks < std::ssize(prediction.stages))
      refuse("{} is damaged: its stages have no ranks; predict it again", source);
    prediction.timeline = timeline_of(record, prediction.ranks / std::ssize(prediction.stages));
    if (!json.contains("search")) return prediction;
    for (const Json& trial : json.at("search")) prediction.search.push_back(candidate_of(trial));
    for (const Json& job : json.at("faster_jobs")) {
      prediction.faster_jobs.push_back(
          fmt::format("{:.2f}x with --grain {} --max-tp {} --layout {}",
                      job.at("speedup").get<double>(), job.at("grain").get<int>(),
                      job.at("max_tp").get<int>(), job.at("with_layout").get<std::string>()));
    }
  } catch (const Json::exception& error) {
    refuse("{} is damaged ({}); predict it again", source, error.what());
  }
  return prediction;
}

}  // namespace isotrain
