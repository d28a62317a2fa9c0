#include "workload/logged_run.h"

#include "base/errors.h"
#include "config/difference.h"
#include "workload/resolved_job.h"

namespace isotrain {

LoggedRun logged_run(const Log& log) {
  if (log.is_recorded()) refuse("it was recorded from PyTorch, and its job is not in the log");
  if (field_of(log.job, "data-fingerprint").empty())
    refuse("its model and data are a program's own, and not in the log");
  LoggedRun run;
  run.job = recorded_job(log.job);
  run.layout = parse_layout(field_of(log.layout, "layout"));
  run.layout.dp = parse_layout("dp=" + field_of(log.layout, "dp")).dp;
  if (field_of(log.environment, "device") != "cuda") return run;
  run.device = DeviceChoice::Cuda;
  if (!is_portable(log.environment)) run.kernels = KernelChoice::Vendor;
  return run;
}

ResolvedJob logged_job(const Log& log, const Job& moved) {
  Job job = logged_run(log).job;
  for (const auto path : {&Job::data, &Job::eval_data, &Job::init}) {
    if (!(moved.*path).empty()) job.*path = moved.*path;
  }
  if (!moved.list.image_root.empty()) job.list.image_root = moved.list.image_root;
  ResolvedJob work = resolve_job(job);
  if (!job_difference(log.job, work.json)) return work;
  // The log has each split's size even if none was given, and giving one changes the fingerprint
  // of a split that --val-fraction made.
  const auto differs = [&](const char* key) {
    return field_of(log.job, key) != field_of(work.json, key);
  };
  if (job.val_fraction) {
    if (differs("data-fingerprint")) job.train_samples.reset();
    if (differs("eval-data-fingerprint")) job.eval_samples.reset();
    work = resolve_job(job);
  }
  if (const auto fields = job_difference(log.job, work.json))
    refuse("the job has changed since the run, in {}; restore that", *fields);
  return work;
}

}  // namespace isotrain
