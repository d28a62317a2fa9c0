#include "tools/report/prediction_summary.h"

#include <nlohmann/json.hpp>

#include "base/errors.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

Outlook::Candidate candidate_of(const Json& json) {
  Outlook::Candidate candidate{
      json.at("layout").get<std::string>(), json.value("why_it_lost", ""),
      json.at("fits").get<bool>(),          json.value("step_seconds", 0.0),
      json.value("images_per_second", 0.0), json.value("peak_bytes", int64_t{0})};
  for (size_t i = 0; i < kPartNames.size(); ++i)
    candidate.seconds.at(i) = json.value(std::string(kPartNames.at(i)) + "_seconds", 0.0);
  return candidate;
}

/// Ranks are numbered stage by stage.
Timeline timeline_of(const ForecastRecord& record, int64_t ranks_in_stage) {
  const Json names = Json::parse(record.names);
  const auto name = [&](const char* list, int64_t index) -> const std::string& {
    return names.at(list).at(index).get_ref<const std::string&>();
  };
  Timeline timeline;
  for (size_t i = 0; i < record.rank.size(); ++i) {
    if (record.rank[i] % ranks_in_stage != 0) continue;
    timeline.add(record.rank[i] / ranks_in_stage, name("streams", record.stream[i]),
                 name("bodies", record.body[i]), record.microbatch[i], record.begin_seconds[i],
                 record.end_seconds[i]);
  }
  return timeline;
}

}  // namespace

Outlook outlook_of(const ForecastRecord& record, const std::string& source) {
  Outlook outlook;
  try {
    const Json json = Json::parse(record.prediction);
    outlook.job = record.job;
    outlook.cluster = json.at("cluster").get<std::string>();
    outlook.ranks = json.at("ranks").get<int64_t>();
    outlook.memory_bytes = json.at("memory_bytes").get<int64_t>();
    outlook.chosen = candidate_of(json);
    for (const Json& each : json.at("stages")) {
      Outlook::Stage& stage = outlook.stages.emplace_back();
      stage.peak_bytes = each.at("peak_bytes").get<int64_t>();
      for (size_t i = 0; i < kMemoryKinds.size(); ++i)
        stage.bytes.at(i) = each.at(std::string(kMemoryKinds.at(i)) + "_bytes").get<int64_t>();
    }
    if (outlook.stages.empty() || outlook.ranks < std::ssize(outlook.stages))
      refuse("{} is damaged: its stages have no ranks; predict it again", source);
    outlook.timeline = timeline_of(record, outlook.ranks / std::ssize(outlook.stages));
    if (!json.contains("search")) return outlook;
    for (const Json& trial : json.at("search")) outlook.search.push_back(candidate_of(trial));
    for (const Json& job : json.at("faster_jobs")) {
      outlook.faster_jobs.push_back(
          fmt::format("{:.2f}x with --grain {} --max-tp {} --layout {}",
                      job.at("speedup").get<double>(), job.at("grain").get<int>(),
                      job.at("max_tp").get<int>(), job.at("with_layout").get<std::string>()));
    }
  } catch (const Json::exception& error) {
    refuse("{} is damaged ({}); predict it again", source, error.what());
  }
  return outlook;
}

}  // namespace isotrain
