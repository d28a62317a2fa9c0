#pragma once

#include "backend/open_backend.h"
#include "io/log.h"
#include "job/job.h"
#include "job/layout.h"
#include "job/recorded_job.h"

namespace isotrain {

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
