#include "commands/train.h"

#include <nlohmann/json.hpp>

#include "comm/agreement.h"
#include "comm/launcher.h"
#include "comm/local_transport.h"
#include "commands/own_ranks.h"
#include "commands/parse_together.h"
#include "compiler/strategy.h"
#include "config/cli/command_line.h"
#include "config/cli/json_text.h"
#include "models/model.h"
#include "sim/planner/search.h"
#include "train/check_data.h"
#include "train/run_directory.h"
#include "workload/resolved_job.h"

namespace isotrain {
namespace {

constexpr const char* kTrainProgram = "iso-train";

/// A layout that comes from a file, or from the planner.
struct Planning {
  bool automatic = false;
  std::string strategy;
  std::string cluster;
  std::vector<std::string> settings;

  Options options() {
    return {option("auto", automatic, on_off(),
                   "let the simulator choose what the layout flags leave open"),
            option("cluster", cluster, words("NAME|FILE"),
                   "what --auto plans for: a preset, or iso-calibrate's file"),
            repeated_option("set", settings, "KEY=VALUE", "change a key of the cluster"),
            strategy_option(strategy)};
  }

  void validate() const {
    if (automatic && !strategy.empty())
      refuse("--auto and --strategy exclude each other; keep one");
    if (!automatic && (!cluster.empty() || !settings.empty()))
      refuse("--cluster and --set serve only --auto; add that, or leave them out");
  }

  Layout choose(const ResolvedJob& work, const Layout& given, const std::set<std::string>& named,
                DeviceKind device, const Transport& transport) const {
    if (!automatic) return read_strategy(strategy, *work.network, given, named);
    if (work.steps == 0) return given;
    const char* usual = usual_preset(device);
    const Cluster target = load_cluster(cluster.empty() ? usual : cluster, settings);
    if (target.kind() != device) {
      refuse("--cluster {} has {}, and this run is on {}; give a file from iso-calibrate", cluster,
             target.kind() == DeviceKind::Cpu ? "CPUs" : "GPUs",
             device == DeviceKind::Cpu ? "the CPU" : "GPUs");
    }
    const std::vector<Trial> trials = search(
        {work.job, work.network, work.full_batch(), target, {}, transport.ranks(), given, named});
    const Trial& best = winner_of(trials);
    if (transport.is_root()) {
      if (cluster.empty())
        fmt::print(stderr,
                   "warning: --auto plans for the preset {}; iso-calibrate measures this machine "
                   "for --cluster\n",
                   usual);
      fmt::print("the best of {} for {}, predicted at {} a step\n",
                 counted(count_of(trials), "layout"), target.name,
                 format_seconds(best.prediction.step_seconds));
    }
    return best.layout;
  }
};

}  // namespace

Log train_command(Arguments arguments, Transport& transport, bool in_library) {
  Job job;
  Layout layout;
  RunSettings settings;
  Planning planning;
  bool checks_data = false;
  Options running = run_options(settings);
  running.push_back(option(
      "export", settings.export_folder, words("DIR"),
      "write the trained model there, as a folder for --model and for timm or transformers"));
  running.push_back(option("logits", settings.logits_file, words("FILE.h5"),
                           "write the trained model's logits for the test split there"));
  running.push_back(option(
      "predict", settings.predict_path, words("PATH"),
      "classify this image, or all in this folder, with the trained model; it needs no --data"));
  running.push_back(option("predictions", settings.predictions_file, words("FILE.csv"),
                           "where --predict writes its path,label,probability,index"));
  running.push_back(option("check-data", checks_data, on_off(),
                           "decode every image, list the bad ones, and train nothing"));
  running.push_back(trace_option(settings));
  running.push_back(option("profile", settings.profile, on_off(),
                           "end with a table of the time by kernel and by wait"));
  running.push_back(option("dry-run", settings.dry_run, on_off(),
                           "check the input, verify the plan, show its memory, and stop"));
  Command command{
      kTrainProgram,
      "Trains and evaluates a model, under mpirun or alone. No layout changes a bit of the result.",
      "Examples:\n"
      "  iso-train --model resnet8 --data fashion-mnist --momentum 0.9 --out runs/one\n"
      "  mpirun -np 8 iso-train --config job.toml --tp 2 --pp 2 --out runs/eight",
      {{kJobGroup, job_options(job, model_patterns())},
       {kLayoutGroup, layout_options(layout)},
       {"Choosing a layout", planning.options()},
       {"Running", running},
       {"Checkpoints", checkpoint_options(settings)}}};

  OwnRanks own_ranks;
  settings.in_library = in_library;
  command.groups.push_back({"Starting the ranks", own_ranks.options()});

  const auto invocation = parse_together(transport, command, arguments);
  if (!invocation) return {};
  together(transport, [&] { settings.inputs = inputs_of(*invocation); });
  together(transport, [&] {
    require_all_tasks(transport);
    planning.validate();
    own_ranks.validate(transport);
  });
  require_same(transport, "settings", json_text(nlohmann::json{{"check_data", checks_data}}));
  std::unique_ptr<Transport> in_turns;
  if ((settings.in_library || own_ranks.are_asked_for()) && !launched_by_mpi() &&
      transport.ranks() == 1) {
    const int count = own_ranks.count(layout);
    if (own_ranks.are_processes(count)) {
      if (!checks_data) choose_temporary_out(job, settings);
      return own_ranks.launch(count, *invocation, settings, !checks_data);
    }
    in_turns = open_local_transport(count);
  }
  Transport& ranks = in_turns ? *in_turns : transport;
  if (checks_data) {
    check_data(job, settings, ranks);
    return {};
  }
  settings.shows_strategy = planning.automatic || !planning.strategy.empty();
  if (settings.shows_strategy)
    settings.choose_layout = [&](const ResolvedJob& work, const Layout& given, DeviceKind device) {
      return planning.choose(work, given, named_fields(invocation->settings), device, ranks);
    };
  return run_training(job, layout, settings, ranks);
}

}  // namespace isotrain
