#include "commands/check.h"

#include "compiler/strategy.h"
#include "config/cli/command_line.h"
#include "models/model.h"
#include "sim/output/report.h"
#include "tools/audit/audit.h"
#include "tools/check/launch.h"
#include "tools/check/predict.h"
#include "tools/check/rerun.h"
#include "tools/check/sweep.h"
#include "tools/check/tensor_source.h"
#include "tools/check/tensor_verdict.h"
#include "train/run.h"
#include "workload/resolved_job.h"

namespace isotrain {
namespace {

constexpr const char* kCheckProgram = "iso-check";
constexpr const char* kCalibrationFile = "machine.toml";

Options request_options(CheckRequest& request) {
  return {
      repeated_option("layout", request.layouts, "KEY=VALUE,...",
                      "a layout to compare with one rank; give it once for each"),
      repeated_option("strategy", request.strategies, "FILE", "the same, for a saved strategy"),
      option("ranks", request.ranks, integer(1, kMostRanks),
             "compare the layouts of this many ranks"),
      launcher_option(request.launcher),
      option("virtual", request.launcher.in_one_process, on_off(),
             "replay each layout's ranks in one process, without MPI"),
      option("cluster", request.cluster, words("NAME|FILE"),
             "predict each run for this cluster (a short calibration here, unless --virtual)"),
      option("no-predict", request.no_predict, on_off(), "neither calibrate nor predict"),
      option("trace", request.launcher.traces, on_off(),
             "keep a step's measured timeline beside each log, for iso-report and Perfetto"),
      option("rtol", request.rtol, real(kBelowOne),
             "accept losses, gradients and tensors within this relative difference"),
      option("rerun", request.rerun, on_off(),
             "repeat runs that differ up to the step at which they diverge, and name the tensor"),
      option(
          "audit", request.audit, words("DIR"),
          "repeat --steps of this run here, from its older checkpoint, and compare with its log"),
      option("json", request.json, on_off(), "print the verdict as JSON"),
  };
}

/// One rank, then the layouts asked for. Each is planned here, so that a mistake shows at once.
std::vector<Layout> choose_layouts(const ResolvedJob& work, const CheckRequest& request,
                                   DeviceKind device, bool evaluates) {
  std::vector<Layout> asked{Layout{}};
  for (const std::string& text : request.layouts) asked.push_back(parse_layout(text));
  for (const std::string& file : request.strategies)
    asked.push_back(read_strategy(file, *work.network));
  if (work.steps == 0 && !(evaluates && work.data.eval)) {
    refuse("with no step and no evaluation there is nothing to compare; raise --steps");
  }
  if (request.ranks) {
    const auto sweep =
        sweep_layouts(*request.ranks, work.job.max_tp, count_of(work.network->training.blocks),
                      std::ranges::max(work.network->parameters, {}, &Parameter::uses).uses > 1);
    asked.insert(asked.end(), sweep.begin(), sweep.end());
  }
  std::vector<Layout> layouts;
  for (const Layout& layout : asked) {
    const auto is_same = [&](const Layout& other) { return to_string(other) == to_string(layout); };
    if (std::ranges::any_of(layouts, is_same)) continue;
    work.plan(layout, device, evaluates);
    layouts.push_back(layout);
  }
  if (layouts.size() < 2)
    refuse("there is nothing to compare with one rank; add --layout dp=2 or --ranks 2");
  for (const std::string& notice : work.all_notices()) request.warn(notice);
  return layouts;
}

/// A cluster that the user names must serve. A calibration that fails costs only the predictions.
std::vector<Expectation> predict_all(const ResolvedJob& work, const std::vector<Layout>& layouts,
                                     const CheckRequest& request, const RunSettings& settings,
                                     DeviceKind device) {
  if (request.no_predict || work.steps == 0 ||
      (request.cluster.empty() && request.launcher.in_one_process))
    return {};
  std::string name = request.cluster;
  if (name.empty()) {
    name = Path(settings.out) / kCalibrationFile;
    require_new_file(name, settings.overwrite);
    fmt::print(stderr, "calibrating, for the predictions\n");
    const int most_ranks = std::ranges::max(layouts, {}, &Layout::ranks).ranks();
    if (const auto failure = calibrate_here(request.launcher, most_ranks, device, name)) {
      request.warn("nothing is predicted, since " + *failure);
      return {};
    }
  }
  const Cluster cluster = load_cluster(name);
  std::vector<Expectation> expected;
  expected.reserve(layouts.size());
  for (const Layout& layout : layouts) {
    expected.push_back(
        expectation_for(work, layout, cluster, !settings.no_eval,
                        Path(settings.out) / folder_name(layout, layouts) / kPredictionFile));
  }
  return expected;
}

std::vector<CheckedRun> launch_all(const Job& job, const CheckRequest& request,
                                   const RunSettings& settings) {
  const DeviceKind device =
      open_backend(settings.device, settings.kernels, job.precision).backend->kind();
  const ResolvedJob work = resolve_job(job);
  const std::vector<Layout> layouts = choose_layouts(work, request, device, !settings.no_eval);
  if (settings.out.empty()) refuse("the runs need a folder for their logs; add --out DIR");
  const Path out = settings.out;
  std::vector outputs{out / kCalibrationFile};
  if (request.no_predict || !request.cluster.empty() || request.launcher.in_one_process)
    outputs.clear();
  for (const Layout& layout : layouts) {
    const Path folder = out / folder_name(layout, layouts);
    if (is_file(folder / kCheckpointFile) || is_file(folder / kPreviousCheckpointFile))
      refuse("{} has a run of its own, with a checkpoint; choose another --out", folder.string());
    for (const char* name : {kLogFile, kOutputFile, kPredictionFile, kTraceFile})
      outputs.push_back(folder / name);
  }
  require_apart(outputs, settings.inputs);
  for (const Layout& layout : layouts) {
    require_new_file(out / folder_name(layout, layouts) / kLogFile, settings.overwrite);
    if (!request.no_predict)
      require_new_file(out / folder_name(layout, layouts) / kPredictionFile, settings.overwrite);
    if (request.launcher.traces)
      require_new_file(out / folder_name(layout, layouts) / kTraceFile, settings.overwrite);
  }
  const std::vector<Expectation> expected = predict_all(work, layouts, request, settings, device);
  std::vector<CheckedRun> runs;
  for (const Layout& layout : layouts) {
    fmt::print(stderr, "[{}/{}] {}\n", runs.size() + 1, layouts.size(), to_string(layout));
    runs.push_back(request.launcher.run(layout, out / folder_name(layout, layouts)));
    if (!expected.empty()) runs.back().predicted = expected[runs.size() - 1];
    if (!runs[0].log) break;  // nothing to compare the others with
  }
  return runs;
}

std::vector<CheckedRun> read_all(const std::vector<std::string>& names) {
  if (names.size() < 2)
    refuse("one log cannot be compared; give two or more, or a job and its layouts");
  std::vector<CheckedRun> runs;
  for (const std::string& name : names) {
    const Path path = log_in(name);
    for (const CheckedRun& earlier : runs) {
      if (is_same_file(earlier.log_path, path))
        refuse("{} and {} are one log, so nothing would be compared; give those of two runs",
               earlier.name, name);
    }
    runs.push_back({name, path, read_complete_log(path)});
  }
  return runs;
}

/// Runs that have never changed a weight agree whatever their gradients were.
void require_updates(const std::vector<CheckedRun>& runs) {
  const std::optional<Log>& log = runs[0].log;
  if (exit_status(runs) != 0 || !log || log->steps() == 0 ||
      std::ranges::count(log->train.skipped, 0) > 0)
    return;
  refuse(
      "every step was skipped, so no gradient or update was compared; raise --steps, or lower the "
      "loss scale");
}

/// What a run that crashed has recorded can show where two runs part, but not that they agree.
void require_ends(const std::vector<CheckedRun>& runs) {
  for (const CheckedRun& run : runs) {
    if (&run == runs.data() || run.comparison.parting) continue;
    for (const CheckedRun* each : {runs.data(), &run}) {
      if (!each->log || is_complete(*each->log)) continue;
      refuse("{} is incomplete, and nothing differs in its {}; let the run finish",
             each->log_path.string(), counted(each->log->steps(), "step"));
    }
  }
}

CheckAnswer compare_files(const CheckRequest& request) {
  if (request.rerun)
    refuse("--rerun repeats runs from their logs, and these are tensors; leave it out");
  const TensorVerdict verdict(request.logs, request.rtol);
  return {
      {verdict.text(), verdict.json()}, verdict.identical(), verdict.agree() ? 0 : kExitDifferent};
}

/// The log has the job. Only what says how much to repeat, and where and how, may be given.
void require_audit_flags(const Invocation& invocation, CheckRequest& request) {
  Job& job = request.job;
  RunSettings& settings = request.settings;
  constexpr std::array<std::string_view, 11> kAllowed{
      "image-root", "audit",  "steps",   "data",           "eval-data", "init",
      "layout",     "device", "kernels", "loader-threads", "json"};
  for (const Options& group : {job_options(job), request_options(request), run_options(settings)}) {
    for (const Option& each : group) {
      if (std::ranges::count(kAllowed, each.name) == 0 && !invocation.settings_of({each}).empty())
        refuse("--audit takes the job from the run's log, and has no use for --{}; leave it out",
               each.name);
    }
  }
  if (!invocation.operands.empty() || request.layouts.size() > 1)
    refuse("--audit repeats one run in one layout; give one folder and at most one --layout");
  if (job.steps == 0) refuse("an audit of no steps shows nothing; raise --steps");
}

CheckAnswer run_audit(const CheckRequest& request) {
  AuditRequest asked{request.audit, request.job.steps, {}, request.job, request.settings};
  if (!request.layouts.empty()) asked.layout = parse_layout(request.layouts[0]);
  const Audit result = audit(asked);
  const bool identical = result.comparison.identical;
  return {{result.text(), result.json()}, identical, identical ? 0 : kExitDifferent};
}

}  // namespace

CheckRequest read_check_request(Arguments arguments) {
  CheckRequest request;
  Job& job = request.job;
  RunSettings& settings = request.settings;
  const Invocation invocation = parse_command_line(
      {kCheckProgram,
       "Runs one job in several layouts, or reads their logs, and compares them bit for bit.\n"
       "Exits with 0 if all are identical, and with 1 if not.",
       "Examples:\n"
       "  iso-check --model resnet8 --data fashion-mnist --steps 10 --layout dp=2 --layout "
       "tp=2,pp=2 --out runs/check\n"
       "  iso-check runs/one/log.h5 runs/eight/log.h5\n"
       "  iso-check runs/one runs/eight --rerun --out runs/why\n"
       "  iso-check runs/cpu-bf16 runs/gpu-bf16 --rtol 1e-2\n"
       "  iso-check a/model.safetensors b/model.safetensors\n"
       "  iso-check --audit runs/cluster --steps 5",
       {{kJobGroup, job_options(job, model_patterns())},
        {"Checking", request_options(request)},
        {"Running", run_options(settings)}},
       "logs, or safetensors files, exports or checkpoints, to compare with the first"},
      arguments);
  request.help = invocation.reply;
  request.logs = invocation.operands;
  if (!request.help.empty()) return request;
  if (!request.audit.empty()) {
    require_audit_flags(invocation, request);
    return request;
  }
  settings.inputs = inputs_of(invocation);
  Options passed_on = job_options(job);
  if (!invocation.operands.empty() && !invocation.settings_of(passed_on).empty()) {
    refuse("{} is not a flag, and logs cannot be given together with a job; give one or the other",
           invocation.operands[0]);
  }
  if (request.rerun && settings.out.empty())
    refuse("--rerun needs a folder for the tensors; add --out DIR");
  Options running;
  for (const Option& option : run_options(settings)) {
    if (option.name != "out")
      (option.name == "device" || option.name == "kernels" || option.name == "transport" ? passed_on
                                                                                         : running)
          .push_back(option);
  }
  request.launcher.job_flags = invocation.settings_of(passed_on);
  request.launcher.flags = invocation.settings_of(running);

  return request;
}

CheckAnswer answer(const CheckRequest& request) {
  if (!request.help.empty()) return {{request.help, request.help}};
  if (!request.audit.empty()) return run_audit(request);
  const bool shapes_runs = !request.layouts.empty() || !request.strategies.empty() ||
                           request.ranks || !request.cluster.empty() || request.launcher.traces;
  if (!request.logs.empty() && shapes_runs) {
    request.warn(
        "logs are compared as they are; --layout, --strategy, --ranks, --cluster "
        "and --trace only apply to a job");
  }
  if (std::ranges::any_of(request.logs, holds_only_tensors)) return compare_files(request);
  const RunSettings& settings = request.settings;
  std::vector<CheckedRun> runs =
      request.logs.empty() ? launch_all(request.job, request, settings) : read_all(request.logs);
  compare_runs(runs, request.rtol);
  require_ends(runs);
  require_updates(runs);
  if (request.rerun)
    name_tensors(runs, request.launcher, Path(settings.out) / "reruns", settings.overwrite);
  return {{verdict_text(runs), verdict_json(runs)}, all_identical(runs), exit_status(runs)};
}

int check_command(Arguments arguments) {
  const CheckRequest request = read_check_request(arguments);
  const CheckAnswer found = answer(request);
  found.print(request.json);
  return found.exit_status;
}

}  // namespace isotrain
