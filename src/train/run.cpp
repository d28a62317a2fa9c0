#include "train/run.h"

#include "base/numerics/hash.h"
#include "base/process.h"
#include "base/signals.h"
#include "base/terminal.h"
#include "comm/agreement.h"
#include "comm/core_sharing.h"
#include "compiler/print.h"
#include "compiler/strategy.h"
#include "compiler/verify.h"
#include "config/difference.h"
#include "data/resize.h"
#include "models/file/model_graph.h"
#include "train/export.h"
#include "train/memory_check.h"
#include "train/planning.h"
#include "train/resumption.h"
#include "train/training_loop.h"

namespace isotrain {
namespace {

void introduce(const ResolvedJob& work, const RunSettings& settings, const Plan& plan,
               const OpenedBackend& device, Progress& progress) {
  const Batch& batch = plan.programs[0].batch;
  const Job& job = work.job;
  std::string summary = fmt::format("{}: {} weights", job.model, work.network->weights());
  if (!job.freeze.empty())
    summary += fmt::format(", of which {} train", work.network->trained_weights());
  if (const std::string& data = job.data.empty() ? job.eval_data : job.data; !data.empty()) {
    summary += fmt::format(
        "; {}: {} training and {} test {}", data, job.data.empty() ? 0 : work.data.train->size(),
        work.data.eval ? work.data.eval->size() : 0, work.model.decoder ? "sequences" : "images");
  }
  progress.say(summary);
  std::vector<std::vector<std::string>> rows;
  rows.reserve(work.settings.size());
  for (const InputSetting& each : work.settings)
    rows.push_back({"  " + each.name, each.value, "from " + each.source});
  const std::string table = format_table(rows, "lll");
  progress.say(table.substr(0, table.size() - 1));
  std::string steps = counted(work.steps, "step");
  if (batch.training) {
    steps += fmt::format(" of {} in {}", counted(batch.samples(), "sample"),
                         counted(count_of(batch.grains), "grain"));
  }
  progress.say(fmt::format("{}, on {} ({}), on {}{}", steps, counted(plan.mesh().ranks(), "rank"),
                           to_string(plan.layout), device.backend->name(),
                           device.why_not_cuda.empty() ? "" : " (" + device.why_not_cuda + ")"));
  const auto is_observed = [](const Parameter& each) {
    return each.statistic && !each.group.frozen;
  };
  if (batch.training && batch.grains.size() > 1 &&
      std::ranges::any_of(work.network->parameters, is_observed)) {
    progress.say(fmt::format(
        "BatchNorm normalizes over a grain: {} of the batch's {} samples; --grain sets that",
        batch.grains[0], batch.samples()));
  }
  if (device.backend->kind() == DeviceKind::Cuda && job.precision == Precision::Fp32) {
    progress.say(
        "fp32 uses no tensor cores; on an H100, --precision bf16 trains ResNet-50 about 5 and "
        "ViT-B/16 about 12 times as fast");
  }
  for (const std::string& warning : work.warnings(plan)) progress.warn(warning);
  if (settings.kernels == KernelChoice::Vendor && plan.device == DeviceKind::Cpu)
    progress.warn("--kernels vendor is for a GPU; the CPU has only the portable kernels");
  if (!settings.engines_file.empty() && is_portable(device.backend->environment()))
    progress.warn("--engines is for cuDNN and cuBLASLt, and this run has the portable kernels");
  if (usable_processors() < plan.threads()) {
    progress.warn(fmt::format(
        "{0} threads share {1}; under mpirun, add --map-by slot:PE={0} or --bind-to none",
        plan.threads(), counted(usable_processors(), "core")));
  }
  if (settings.shows_strategy) progress.say(print_strategy(plan));
}

/// A run without data is one that exports or predicts.
void require_purpose(Job& job, RunSettings& settings) {
  if (settings.predict_path.empty() != settings.predictions_file.empty())
    refuse(
        "--predict and --predictions go together; give both, as in --predict photos --predictions "
        "classes.csv");
  if (!job.data.empty()) return;
  if (!settings.predict_path.empty() && !job.steps && !job.epochs) job.steps = 0;
  if (!job.eval_data.empty() || !settings.predict_path.empty()) return;
  if (settings.export_folder.empty())
    refuse("no data is given; add --data fashion-mnist, synthetic or a path");
  settings.no_eval = true;
  if (job.has_first_rules() && job.steps == 0) job.data = "synthetic";
}

void open_images_to_classify(ResolvedJob& work, const Path& path) {
  work.unlabelled = open_unlabelled(path, work.job);
  require_convertible(work.unlabelled->shape().c, work.preprocessing.input.c);
  if (const auto notice = work.unlabelled->left_out()) work.notices.push_back(*notice);
  if (work.steps == 0 && !work.weights)
    refuse("the model has no weights and takes no step, so it would predict at random; add --init");
}

/// The files that the run is asked for, beside its log and its checkpoints.
std::vector<Path> outputs_of(const ResolvedJob& work, const RunSettings& settings) {
  std::vector<Path> outputs;
  if (!settings.logits_file.empty()) {
    if (!work.data.eval || settings.no_eval)
      refuse("--logits needs a test split that is evaluated; see --eval-data and --no-eval");
    outputs.emplace_back(settings.logits_file);
  }
  if (work.unlabelled) outputs.emplace_back(settings.predictions_file);
  if (!settings.trace_file.empty()) {
    if (work.steps == 0) refuse("--trace needs a training step; raise --steps");
    outputs.emplace_back(settings.trace_file);
  }
  if (settings.export_folder.empty()) return outputs;
  for (const char* file : kExportedFiles) outputs.push_back(Path(settings.export_folder) / file);
  return outputs;
}

void write_exports(const ResolvedJob& work, const RunSettings& settings, Trainer& trainer,
                   Progress& progress) {
  const bool is_root = trainer.executor().transport().is_root();
  if (!settings.export_folder.empty()) {
    export_model(settings.export_folder, work, trainer, is_root);
    progress.say("exported to " + settings.export_folder);
  }
  if (!settings.logits_file.empty()) export_logits(settings.logits_file, work, trainer, is_root);
  if (!work.unlabelled) return;
  export_predictions(settings.predictions_file, work, trainer, is_root);
  progress.say(fmt::format("classified {} into {}", counted(work.unlabelled->size(), "image"),
                           settings.predictions_file));
}

/// Trains as far as the run is to go, and saves what it has then. A file that cannot be written
/// does not keep the exports, which may be on another disk, from being tried.
void complete(const ResolvedJob& work, const RunSettings& settings, Trainer& trainer,
              RunDirectory& directory, Progress& progress) {
  RunEnd end = RunEnd::Finished;
  std::optional<Failure> unsaved;
  if (trainer.log().finished == 0) {
    end = train(work, settings, trainer, directory, progress);
    unsaved = directory.save_checkpoint(trainer);
  } else {
    if (!settings.trace_file.empty() && !is_file(settings.trace_file))
      progress.warn("no step is left for --trace");
    if (work.data.eval && !settings.no_eval && trainer.log().evaluations() == 0)
      progress.warn(
          "the run has finished without an evaluation; --export it, and give that as --init with "
          "--steps 0");
  }
  try {
    directory.save_log(trainer.log());  // a finished run too may have been cut off before this
  } catch (const SharedFailure& failure) {
    if (!unsaved) unsaved = Failure{failure.exit_status(), failure.what()};
  }
  if (end == RunEnd::Finished) {
    try {
      write_exports(work, settings, trainer, progress);
    } catch (const UnreadSamples& failure) {
      if (unsaved || !directory.keeps_checkpoints() || trainer.log().steps() == 0) throw;
      throw SharedFailure(
          {failure.exit_status(),
           fmt::format("{}. Training is kept in {}: then run the same command with --resume",
                       failure.what(), settings.out)});
    }
    directory.mark_done();
    if (settings.is_out_temporary) unsaved.reset();
  }
  if (unsaved) throw SharedFailure(*unsaved);
  if (end == RunEnd::Finished) return progress.finished(trainer.log());
  const std::string message = fmt::format(
      "stopped after step {}{}", trainer.log().steps(),
      settings.out.empty() || settings.no_checkpoint
          ? ""
          : " with a checkpoint" + (settings.is_out_temporary ? " in " + settings.out : "") +
                "; --resume goes on from it");
  if (end == RunEnd::Signalled) throw SharedFailure({kExitStopped, message});
  progress.say(message);
}

Plan plan_run(const ResolvedJob& work, Layout layout, const RunSettings& settings,
              const Target& target, int ranks) {
  if (settings.choose_layout) layout = settings.choose_layout(work, layout, target.device);
  return work.plan(layout_for(target, layout, ranks), target, !settings.no_eval);
}

/// What must be alike on all ranks for them to send the same messages.
std::string shared_settings(const ResolvedJob& work, const Plan& plan, RunSettings settings) {
  Layout layout = plan.layout;
  std::string order = format_digest(hash_of(print_schedule(plan)));
  bool exports = !settings.export_folder.empty();
  Options fields = layout_fields(layout);
  fields.insert(fields.end(), {option("eval-every", settings.eval_every, integer(1, 1), ""),
                               option("no-eval", settings.no_eval, on_off(), ""),
                               option("dry-run", settings.dry_run, on_off(), ""),
                               option("export", exports, on_off(), "")});
  fields.push_back(transport_option(settings.transport));
  for (const Option& each : checkpoint_options(settings)) fields.push_back(each);
  bool writes_logits = !settings.logits_file.empty();
  fields.push_back(option("logits", writes_logits, on_off(), ""));
  int64_t unlabelled = work.unlabelled ? work.unlabelled->size() : 0;
  fields.push_back(option("predict", unlabelled, long_integer(0, kMostSamples), ""));
  bool traces = !settings.trace_file.empty();
  fields.push_back(option("trace", traces, on_off(), ""));
  bool keeps_results = !settings.out.empty();
  fields.push_back(option("out", keeps_results, on_off(), ""));
  if (!layout.schedule.file.empty())
    fields.push_back(option("schedule-fingerprint", order, words(""), ""));
  return to_json(fields);
}

void require_trainable(const ResolvedJob& work, const RunSettings& settings) {
  const std::string& model = work.job.model;
  if (const auto& graph = work.model.graph; graph && (graph->has_loss() || graph->inputs() > 1))
    refuse("{} has several inputs or a loss of its own; train it in a Session", model);
  if (work.model.decoder && !(settings.predict_path.empty() && settings.logits_file.empty()))
    refuse("{} is a decoder, and classifies no images; ask a Session for its logits", model);
}

}  // namespace

Log run_training(Job job, const Layout& layout, RunSettings settings, Transport& transport) {
  const RankDevice device = open_device("iso-train", settings, job.precision, transport);
  choose_temporary_out(job, settings);
  std::optional<StopSignals> signals;
  if (!settings.out.empty() && !settings.no_checkpoint && !settings.dry_run)
    signals.emplace(settings.in_library);

  const bool inherits = inherit_input_rules(job, settings, transport);
  together(transport, [&] { require_purpose(job, settings); });

  ResolvedJob work;
  Plan plan;
  together(transport, [&] {
    if (!settings.choose_layout)
      fit_to_ranks(layout, transport.ranks());  // before the data is read
    work = resolve_job(job);
    require_trainable(work, settings);
    if (!settings.predict_path.empty()) open_images_to_classify(work, settings.predict_path);
    if (!settings.dry_run) check_memory_for_model(work, *device.backend, transport);
    plan = plan_run(work, layout, settings, device.target, transport.ranks());
  });
  require_same(transport, "job", work.json);
  require_same(transport, "settings", shared_settings(work, plan, settings));
  require_same_environment(transport, device.backend->environment());
  std::unique_ptr<RunDirectory> directory;
  if (!settings.dry_run) {
    check_memory_together(plan, transport.local_ranks(), transport);
    together(transport, [&] {
      directory = std::make_unique<RunDirectory>(settings, work.json, transport);
      if (transport.is_root()) directory->claim(outputs_of(work, settings), work.job.init);
    });
    if (settings.resume && directory->has_checkpoint()) work.start_notices.clear();
  }
  for (InputSetting& each : work.settings) {
    if (inherits) each.source = "the run that is resumed";
  }

  Progress progress(transport.is_root() ? stdout : nullptr, terminal_columns(), work.steps,
                    work.model.decoder.has_value());
  introduce(work, settings, plan, device, progress);
  if (settings.dry_run) {
    together(transport, [&] { verify(plan); });
    progress.say(print_memory(plan) + "the plan is verified; nothing was run");
    return {};
  }
  if (!work.data.eval && !settings.no_eval && !job.data.empty()) {
    progress.warn(
        "the data has no test split, so nothing is evaluated; see --eval-data and --val-fraction");
  }

  const DeviceContext context(plan, *device.backend, transport, settings.transport);
  if (!context.wiring().empty()) progress.say("messages go through " + context.wiring());
  std::unique_ptr<Trainer> trainer;
  together(transport, [&] {
    trainer = std::make_unique<Trainer>(work, plan, context, loader_threads(settings));
  });
  share_cores_evenly(transport,
                     !settings.in_library && plan.device == DeviceKind::Cpu && plan.threads() == 1);
  trainer->agree_on_engines(progress);
  directory->start(*trainer, progress);
  together(transport, [&] {
    if (transport.is_root() && settings.shows_strategy && !settings.out.empty())
      replace_file(Path(settings.out) / kStrategyFile, to_strategy(plan));
  });
  complete(work, settings, *trainer, *directory, progress);
  return trainer->log();
}

}  // namespace isotrain
