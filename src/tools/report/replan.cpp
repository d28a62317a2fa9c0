#include "tools/report/replan.h"

#include "base/errors.h"
#include "sim/output/report.h"
#include "workload/logged_run.h"
#include "workload/resolved_job.h"

namespace isotrain {
namespace {

/// A job with the same plan.
Job without_files(Job job) {
  job.init.clear();
  if (!job.image_size) return job;  // only the data knows the shape of oblong images
  job.data = "synthetic";
  job.eval_data.clear();
  job.val_fraction.reset();
  return job;
}

PredictionSummary predict(const Log& log, const std::optional<Cluster>& named) {
  const LoggedRun run = logged_run(log);
  const DeviceKind device = run.device == DeviceChoice::Cpu ? DeviceKind::Cpu : DeviceKind::Cuda;
  Cluster cluster = named ? *named : load_cluster(usual_preset(device));
  if (!named) cluster.nodes.reset();
  if (cluster.kind() != device) refuse("{} has another kind of device", cluster.name);
  const ResolvedJob work = resolve_job(without_files(run.job));
  if (field_of(work.json, "model-fingerprint") != field_of(log.job, "model-fingerprint"))
    refuse("{} has changed since the run", run.job.model);
  const Plan plan = work.plan(run.layout, cluster.target(), log.planned_evaluations > 0);
  const Prediction prediction = simulate(plan, work.job, cluster);
  return summary_of(
      record_of({plan, cluster, prediction, work.data.train->size(), work.job}, log.job),
      "the prediction");
}

}  // namespace

std::vector<std::string> predict_entries(std::vector<Entry>& entries, const std::string& cluster) {
  std::optional<Cluster> named;
  if (!cluster.empty()) named = load_cluster(cluster);
  std::vector<std::string> notices;
  for (Entry& entry : entries) {
    if (!entry.log || entry.log->is_recorded() || entry.log->planned_steps == 0 ||
        (entry.prediction && !named))
      continue;
    try {
      entry.prediction = predict(*entry.log, named);
      entry.prediction_is_generic = !named;
    } catch (const InputError& error) {
      notices.push_back(fmt::format("{} cannot be simulated: {}", entry.name, error.what()));
    }
  }
  return notices;
}

}  // namespace isotrain
