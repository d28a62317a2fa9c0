#pragma once

#include "backend/open_backend.h"
#include "io/log.h"
#include "job/job.h"
#include "job/layout.h"

namespace isotrain {

/// The fields of one of a log's JSON objects that are set, each as a flag and its value.
std::vector<std::pair<std::string, std::string>> fields_of(const std::string& json);

/// One of those values, or "" if it is not set.
std::string field_of(const std::string& json, std::string_view flag);

/// What was asked of the run that wrote a log.
struct LoggedRun {
  Job job;
  Layout layout;
  DeviceChoice device = DeviceChoice::Cpu;
};

LoggedRun logged_run(const Log& log);

struct Workload;

/// Opens its model, data and weights again, and refuses any that have changed.
Workload logged_workload(const Log& log);

}  // namespace isotrain
