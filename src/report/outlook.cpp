#include "report/outlook.h"

#include <nlohmann/json.hpp>

#include <fstream>
#include <set>

#include "support/errors.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

constexpr int kDeepestTrace = 8;

Outlook::Candidate candidate_of(const Json& json) {
  Outlook::Candidate candidate{
      json.at("layout").get<std::string>(), json.value("why_it_lost", ""),
      json.at("fits").get<bool>(),          json.value("step_seconds", 0.0),
      json.value("images_per_second", 0.0), json.value("peak_bytes", int64_t{0})};
  for (size_t i = 0; i < kTimeParts.size(); ++i)
    candidate.seconds.at(i) = json.value(std::string(kTimeParts.at(i)) + "_seconds", 0.0);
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

/// Takes events one by one. A process and its threads are named before their first span.
class TraceReader {
 public:
  void take(const Json& event) {
    const auto process = event.at("pid").get<int64_t>();
    if (event.at("ph") == "X") {
      const auto stage = stage_of_process_.find(process);
      if (stage == stage_of_process_.end()) return;
      const double begin = event.at("ts").get<double>() * 1e-6;
      timeline.add(stage->second, streams_[event.at("tid").get<int64_t>()],
                   event.at("cat").get<std::string>(),
                   event.at("args").at("microbatch").get<int64_t>(), begin,
                   begin + event.at("dur").get<double>() * 1e-6);
      return;
    }
    const auto name = event.at("args").at("name").get<std::string>();
    if (event.at("name") == "thread_name") {
      streams_[event.at("tid").get<int64_t>()] = name;
    } else if (const size_t word = name.rfind("stage "); word != std::string::npos) {
      const auto stage = Json::parse(name.substr(name.find(' ', word))).get<int64_t>();
      if (stages_.insert(stage).second) stage_of_process_[process] = stage;
    }
  }

  Timeline timeline;

 private:
  std::set<int64_t> stages_;
  std::map<int64_t, int64_t> stage_of_process_;
  std::map<int64_t, std::string> streams_;
};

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

Timeline read_trace(const Path& path) {
  require_readable(path);
  std::ifstream file(path);
  TraceReader reader;
  const auto take_and_drop = [&](int depth, Json::parse_event_t event, Json& parsed) {
    if (depth > kDeepestTrace)
      refuse("{} is nested too deeply for a trace; give a file from --trace", path.string());
    if (depth != 2 || event != Json::parse_event_t::object_end) return true;
    reader.take(parsed);
    return false;
  };
  try {
    if (Json::parse(file, take_and_drop).at("otherData").at("origin") != "measured")
      refuse("{} is a predicted trace; give the folder of iso-sim --out instead", path.string());
  } catch (const Json::exception& error) {
    refuse("{} is not a whole trace ({:.200}); give a file from iso-train --trace", path.string(),
           error.what());
  }
  if (reader.timeline.stages() == 0)
    refuse("{} has no events; give a file from iso-train --trace", path.string());
  return std::move(reader.timeline);
}

}  // namespace isotrain
