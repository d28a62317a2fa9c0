#include "io/log.h"

#include <nlohmann/json.hpp>

#include <numeric>

#include "base/errors.h"
#include "base/text.h"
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

std::vector<std::string> read_names(const Hdf5File& file, const std::string& attribute) {
  if (!file.has_attribute(attribute.c_str())) return {};
  std::string text;
  file.get_attribute(attribute.c_str(), text);
  const nlohmann::json list = json_of(text, /*throws=*/false);
  if (!list.is_array() ||
      !std::all_of(list.begin(), list.end(), std::mem_fn(&nlohmann::json::is_string)))
    refuse("{} is damaged: its {} are no JSON list; repeat the run", file.path(),
           replace_all(attribute, "_", " "));
  return list;
}

void write_tables(Hdf5File& file, const Log& log) {
  for_each_table(log, [&](const std::string& group, const TensorTable& table, int64_t rows) {
    if (table.names.empty()) return;
    file.set_attribute(("names_of_" + group).c_str(), json_text(nlohmann::json(table.names)));
    for_each_array(table, rows,
                   [&](const char* name, const auto& values, const std::vector<int64_t>& dims) {
                     file.write(fmt::format("/tensors/{}/{}", group, name), values, dims);
                   });
  });
}

void read_tables(const Hdf5File& file, Log& log) {
  for_each_table(log, [&](const std::string& group, TensorTable& table, int64_t rows) {
    table.names = read_names(file, "names_of_" + group);
    if (table.names.empty()) return;
    for_each_array(table, rows,
                   [&](const char* name, auto& values, const std::vector<int64_t>& /*dims*/) {
                     file.read(fmt::format("/tensors/{}/{}", group, name), values);
                   });
  });
}

}  // namespace

void write_class_names(Hdf5File& file, const std::vector<std::string>& names) {
  file.set_attribute(kClassNames, json_text(nlohmann::json(names)));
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
  write_tables(file, log);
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
  log.class_names = read_names(file, kClassNames);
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
  read_tables(file, log);
  require_whole(log, path);
  return log;
}

void require_whole(const Log& log, const Path& path) {
  const auto require = [&](const std::string& name, int64_t entries, int64_t expected) {
    if (entries == expected) return;
    refuse("{} is truncated: {} has {} entries where its group has {}; repeat the run",
           path.string(), name, entries, expected);
  };
  for_each_column(log, [&](const std::string& name, const auto& column, const auto& peer) {
    require(name, std::ssize(column), std::ssize(peer));
  });
  for_each_table(log, [&](const char* group, const TensorTable& table, int64_t rows) {
    for_each_array(table, rows,
                   [&](const char* name, const auto& values, const std::vector<int64_t>& dims) {
                     require(fmt::format("/tensors/{}/{}", group, name), std::ssize(values),
                             std::reduce(dims.begin(), dims.end(), int64_t{1}, std::multiplies()));
                   });
  });
}

}  // namespace isotrain
