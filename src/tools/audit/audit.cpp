#include "tools/audit/audit.h"

#include <nlohmann/json.hpp>

#include "base/stopping.h"
#include "base/terminal.h"
#include "comm/local_transport.h"
#include "config/cli/json_text.h"
#include "config/difference.h"
#include "train/checkpoint.h"
#include "train/memory_check.h"
#include "train/planning.h"
#include "train/trainer.h"
#include "workload/logged_run.h"

namespace isotrain {

namespace {

/// Empty if none has a step of the log after it.
Path older_checkpoint(const Path& folder, const Log& log) {
  for (const char* name : {kPreviousCheckpointFile, kCheckpointFile}) {
    const Path path = folder / name;
    if (!is_file(path)) continue;
    require_intact_checkpoint(path);
    const Log stored = read_checkpoint_log(path);
    if (stored.steps() >= log.steps()) continue;
    if (const auto fields = job_difference(stored.job, log.job, {"steps"}))
      refuse("{} and the log beside it are of jobs that differ in {}; audit a run's own folder",
             path.string(), *fields);
    return path;
  }
  return {};
}

/// Returns what is wrong with it, if anything.
std::optional<Comparison> try_to_load(const Path& checkpoint, Trainer& trainer) {
  try {
    load_checkpoint(checkpoint, trainer);
  } catch (const SharedFailure& failure) {
    const std::string message = failure.what();
    if (failure.exit_status() != kExitBadInput) throw_failure({failure.exit_status(), message});
    return Comparison{false, message.substr(0, message.rfind(';'))};
  }
  return std::nullopt;
}

/// Its training up to a step, and nothing else that could differ.
Log steps_of(Log log, int64_t steps, const std::string& job) {
  Log::Train::for_each_result(
      [&](const char* /*name*/, auto column) { (log.train.*column).resize(steps); });
  log.eval = {};
  log.job = job;
  return log;
}

Audit repeat_steps(const AuditRequest& request) {
  const Path log_file = log_in(request.folder);
  const Log log = read_log(log_file);
  if (log.steps() == 0) refuse("{} has no step to repeat; let the run take one", log_file.string());
  const Path start = older_checkpoint(log_file.parent_path(), log);
  const LoggedRun logged = logged_run(log);
  const RunSettings& settings = request.settings;
  const OpenedBackend device = open_backend(
      settings.device, settings.kernels == KernelChoice::Auto ? logged.kernels : settings.kernels,
      logged.job.precision);
  if (!settings.engines_file.empty())
    device.backend->use_engines(read_engines(settings.engines_file));

  // Sums in floating point depend on the layout.
  Layout layout =
      request.layout.value_or(logged.job.sums == Sums::Float ? logged.layout : Layout{});
  const auto transport = open_local_transport(layout.ranks());
  const ResolvedJob work = logged_job(log, request.moved);
  const Plan plan = work.plan(fit_to_ranks(layout, transport->ranks()),
                              target_of(*device.backend, *transport), false);
  check_memory_together(plan, transport->local_ranks(), *transport);
  const DeviceContext context(plan, *device.backend, *transport);
  Trainer trainer(work, plan, context, loader_threads(settings));
  Progress progress(stderr, 0, log.steps());
  trainer.agree_on_engines(progress);
  const std::string here = trainer.log().environment;
  if (const auto fields = environment_difference(log.environment, here)) {
    refuse(
        "the run's arithmetic is not this machine's, so equal bits cannot be expected: they differ "
        "in {}; audit it in an environment like its own",
        *fields);
  }

  if (const auto fault = start.empty() ? std::nullopt : try_to_load(start, trainer))
    return {start, 0, 0, log.steps(), device.backend->name(), *fault};
  const int64_t first = trainer.log().steps();
  const int64_t left = log.steps() - first;
  if (request.steps > left)
    progress.warn(fmt::format("the log has only {} after step {}", counted(left, "step"), first));
  const Log& repeated = trainer.log();
  do {
    stop_if_asked();
    trainer.step(progress);
  } while (repeated.steps() < first + std::min(left, request.steps.value_or(left)) &&
           repeated.train.digest.back() == log.train.digest[repeated.steps() - 1]);
  trainer.log().environment = here;
  Audit result{start,
               first + 1,
               repeated.steps(),
               log.steps(),
               device.backend->name(),
               compare_logs(steps_of(log, repeated.steps(), log.job),
                            steps_of(repeated, repeated.steps(), log.job))};
  // The run would go on from this one, so it must be sound too.
  if (const Path newest = log_file.parent_path() / kCheckpointFile;
      result.comparison.identical && newest != start && is_file(newest)) {
    require_intact_checkpoint(newest);
    result.comparison = try_to_load(newest, trainer).value_or(result.comparison);
  }
  return result;
}

}  // namespace

Audit audit(const AuditRequest& request) {
  try {
    return repeat_steps(request);
  } catch (const UnreadSamples& failure) {
    throw_failure({failure.exit_status(), failure.what()});
  }
}

std::string Audit::text() const {
  if (last_step == 0) return fmt::format("DIFFERENT from the log: {}\n", comparison.account);
  const std::string steps = first_step == last_step
                                ? fmt::format("step {}", first_step)
                                : fmt::format("steps {} to {}", first_step, last_step);
  const int64_t others = logged_steps - (last_step - first_step + 1);
  const std::string rest =
      others == 0 ? ""
                  : fmt::format("; its other {} not been repeated",
                                counted(others, "step") + (others == 1 ? " has" : " have"));
  return fmt::format("repeated {} from {}, on {}\n{}\n", steps,
                     start.empty() ? "the starting weights" : start, device,
                     comparison.identical ? "identical to the log in " + steps + rest
                                          : "DIFFERENT from the log: " + comparison.account);
}

std::string Audit::json() const {
  using Json = nlohmann::ordered_json;
  Json fields{{"identical", comparison.identical},
              {"checkpoint", start.empty() ? Json() : Json(to_unicode(start))},
              {"first_step", first_step},
              {"last_step", last_step},
              {"logged_steps", logged_steps},
              {"device", to_unicode(device)}};
  if (const auto& parting = comparison.parting) {
    fields["parted"] = {
        {"step", parting->step}, {"in", name_of(parting->phase)}, {"column", parting->column}};
  }
  if (!comparison.identical) fields["account"] = to_unicode(comparison.account);
  return json_text(fields, 2) + '\n';
}

}  // namespace isotrain
