#include "io/log.h"

#include <nlohmann/json.hpp>

#include "base/errors.h"
#include "config/cli/json_text.h"
#include "config/difference.h"
#include "io/hdf5_file.h"

namespace isotrain {
namespace {

constexpr const char* kClassNames = "class_names";

template <class AnyLog, class Visit>
void for_each_attribute(AnyLog& log, Visit visit) {
  visit("job", log.job);
  visit("layout", log.layout);
  visit("environment", log.environment);
  visit("planned_steps", log.planned_steps);
  visit("planned_evaluations", log.planned_evaluations);
  visit("finished", log.finished);
}

std::vector<std::string> read_class_names(const Hdf5File& file) {
  if (!file.has_attribute(kClassNames)) return {};
  std::string text;
  file.get_attribute(kClassNames, text);
  const nlohmann::json list = nlohmann::json::parse(text, nullptr, false);
  if (!list.is_array() ||
      !std::all_of(list.begin(), list.end(), std::mem_fn(&nlohmann::json::is_string)))
    refuse("{} is damaged: its class names are no JSON list; repeat the run", file.path());
  return list;
}

}  // namespace

void write_class_names(Hdf5File& file, const std::vector<std::string>& names) {
  file.set_attribute(kClassNames, nlohmann::json(names).dump());
}

void write_log_into(Hdf5File& file, const std::string& group, const Log& log) {
  write_class_names(file, log.class_names);
  for_each_attribute(log,
                     [&](const char* name, const auto& value) { file.set_attribute(name, value); });
  for_each_column(log, [&](const std::string& name, const auto& column, const auto& /*peer*/) {
    file.write(group + name, column);
  });
}

void write_log(const Path& path, const Log& log) {
  Hdf5File file = Hdf5File::in_memory();
  file.set_attribute("format_version", kLogFormatVersion);
  write_log_into(file, "", log);
  replace_file(path, file.image());
}

Log read_log(const Path& path) {
  const Hdf5File file = Hdf5File::open(path);
  int64_t version = 0;
  file.get_attribute("format_version", version);
  if (version != kLogFormatVersion) {
    refuse("{} has log format {}, and this isotrain reads format {}; upgrade isotrain",
           path.string(), version, kLogFormatVersion);
  }
  return read_log_from(file, "");
}

Log read_log_from(const Hdf5File& file, const std::string& group) {
  const Path path = file.path();
  Log log;
  log.class_names = read_class_names(file);
  for_each_attribute(log, [&](const char* name, auto& value) { file.get_attribute(name, value); });
  for (const std::string* text : {&log.job, &log.layout, &log.environment}) {
    if (!is_json_object(*text)) {
      refuse("{} is damaged: its job, layout or environment is not JSON; repeat the run",
             path.string());
    }
  }
  for_each_column(log, [&](const std::string& name, auto& column, const auto& /*peer*/) {
    const bool is_since_0_4 = name == "/eval/averaged" || name.starts_with("/eval/other_");
    if (is_since_0_4 && !file.has(group + name)) {
      column.resize(log.eval.samples.size());
    } else {
      file.read(group + name, column);
    }
  });
  for_each_column(log, [&](const std::string& name, const auto& column, const auto& peer) {
    if (column.size() == peer.size()) return;
    refuse("{} is truncated: {} has {} entries where its group has {}; repeat the run",
           path.string(), name, column.size(), peer.size());
  });
  return log;
}

}  // namespace isotrain
