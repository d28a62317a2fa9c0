#pragma once

#include "config/device_choice.h"
#include "config/job.h"
#include "config/layout.h"
#include "config/recorded_job.h"
#include "io/log.h"

namespace isotrain {

/// What was asked of the run that wrote a log.
struct LoggedRun {
  Job job;
  Layout layout;
  DeviceChoice device = DeviceChoice::Cpu;
  KernelChoice kernels = KernelChoice::Auto;
};

LoggedRun logged_run(const Log& log);

struct ResolvedJob;

/// Opens its model, data and weights again, and refuses any that have changed. Where `moved` names
/// data or weights, they are looked for there.
ResolvedJob logged_job(const Log& log, const Job& moved = {});

}  // namespace isotrain
