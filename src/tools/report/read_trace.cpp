#include "tools/report/read_trace.h"

#include <nlohmann/json.hpp>

#include <fstream>
#include <set>

#include "base/errors.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

constexpr int kDeepestTrace = 8;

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

MeasuredTrace read_trace(const Path& path) {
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
  std::string layout;
  try {
    const Json about = Json::parse(file, take_and_drop).at("otherData");
    layout = about.value("layout", "");
    if (about.at("origin") != "measured")
      refuse("{} is a predicted trace; give the folder of iso-sim --out instead", path.string());
  } catch (const Json::exception& error) {
    refuse("{} is not a whole trace ({:.200}); give a file from iso-train --trace", path.string(),
           error.what());
  }
  if (reader.timeline.stages() == 0)
    refuse("{} has no events; give a file from iso-train --trace", path.string());
  return {std::move(reader.timeline), layout};
}

}  // namespace isotrain
