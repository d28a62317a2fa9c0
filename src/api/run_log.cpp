#include "api/run_log.h"

#include "api/calls.h"
#include "base/errors.h"
#include "config/cli/json_text.h"
#include "io/run_files.h"

namespace isotrain::tools {

namespace {

template <class AnyRunLog>
auto& group_of(AnyRunLog& log, const std::string& path) {
  if (path.starts_with("/train/")) return log.train;
  return path.starts_with("/eval/") ? log.eval : log.memory;
}

std::string column_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

template <class T>
void take(const RunLog::Columns& columns, const std::string& name, std::vector<T>& values) {
  if (columns.empty()) return;
  const auto found = columns.find(name);
  if (found == columns.end() || !std::holds_alternative<std::vector<T>>(found->second))
    refuse("the log has no column {} of its type; docs/formats.md lists them", name);
  values = std::get<std::vector<T>>(found->second);
}

}  // namespace

RunLog published(const Log& log) {
  RunLog result{{},
                {},
                {},
                log.job,
                log.layout,
                log.environment,
                log.class_names,
                log.planned_steps,
                log.finished != 0};
  for_each_column(log, [&](const std::string& path, const auto& column, const auto& /*peer*/) {
    group_of(result, path)[column_of(path)] = column;
  });
  for_each_table(log, [&](const char* group, const TensorTable& table, int64_t rows) {
    if (table.names.empty()) return;
    RunLog::Tensors& tensors = result.tensors[group];
    tensors.names = table.names;
    for_each_array(table, rows, [&](const char* name, const auto& values, const auto& /*dims*/) {
      tensors.arrays[name] = values;
    });
  });
  return result;
}

RunLog read_log(const std::string& path) { return published(isotrain::read_log(log_in(path))); }

void write_log(const std::string& file, const RunLog& log) {
  translate_errors([&] {
    if (!is_json_object(log.job) || !is_json_object(log.layout) || !is_json_object(log.environment))
      refuse("a log's job, layout and environment are JSON objects");
    Log own;
    own.job = log.job;
    own.layout = log.layout;
    own.environment = log.environment;
    own.class_names = log.class_names;
    own.planned_steps = log.planned_steps;
    own.finished = log.finished ? 1 : 0;
    for_each_column(own, [&](const std::string& path, auto& column, const auto& /*peer*/) {
      take(group_of(log, path), column_of(path), column);
    });
    own.planned_evaluations = own.evaluations();
    for_each_table(own, [&](const char* group, TensorTable& table, int64_t rows) {
      const auto found = log.tensors.find(group);
      if (found == log.tensors.end()) return;
      table.names = found->second.names;
      for_each_array(table, rows, [&](const char* name, auto& values, const auto& /*dims*/) {
        take(found->second.arrays, name, values);
      });
    });
    require_whole(own, file);
    isotrain::write_log(file, own);
  });
}

}  // namespace isotrain::tools
