#include "base/text.h"
#include "comm/agreement.h"
#include "comm/local_transport.h"
#include "commands/commands.h"
#include "commands/reply.h"
#include "compiler/print.h"
#include "compiler/strategy.h"
#include "compiler/verify.h"
#include "config/cli/command_line.h"
#include "models/model.h"
#include "sim/study/sweep.h"
#include "train/run.h"

namespace isotrain {
namespace {

constexpr const char* kSimProgram = "iso-sim";

constexpr const char* kExamples = R"(Examples:
  # Step time and memory of one layout.
  iso-sim --model vit_base_patch16_224 --batch-size 4096 --cluster dgx-h100 --nodes 4 --pp 2
  # The fastest layouts that fit.
  iso-sim --model vit_huge_patch14_224 --batch-size 4096 --cluster dgx-a100 --nodes 8 --search
  # Days and cost of a whole run on 1 to 16 nodes, beside PyTorch's.
  iso-sim --model resnet50 --batch-size 4096 --precision bf16 --epochs 90 --train-samples 1281167 \
    --cluster dgx-h100 --sweep nodes=1,4,16 --sweep framework=isotrain,pytorch --csv sweep.csv
  # Each stage's order of compute.
  iso-sim --model resnet20 --pp 2 --schedule zero-bubble --print-schedule
  # Real arithmetic for 16 ranks, in one process.
  iso-sim --model resnet8 --steps 3 --layout dp=4,tp=2,pp=2 --replay --out runs/replay)";

/// Of iso-train's flags, those that only a replay reads.
constexpr std::array kReplayFlags{"device", "kernels",  "engines", "transport", "timeout",
                                  "resume", "repaired", "extend",  "stop-after"};

/// Of the job's, those that change its numbers and none of its work.
constexpr std::array kValueFlags{"seed",
                                 "lr",
                                 "sched",
                                 "warmup-steps",
                                 "warmup-epochs",
                                 "warmup-lr",
                                 "sched-by-epoch",
                                 "zero-init-last",
                                 "min-lr",
                                 "sched-power",
                                 "sched-milestones",
                                 "sched-factor",
                                 "sched-epochs",
                                 "sched-halve-at",
                                 "betas",
                                 "eps",
                                 "nesterov",
                                 "no-decay",
                                 "no-decay-norm-bias",
                                 "lars-trust",
                                 "lars-eps",
                                 "thor-damping",
                                 "thor-damping-decay",
                                 "thor-stop",
                                 "smoothing",
                                 "loss-scale",
                                 "initial-loss-scale",
                                 "mean",
                                 "std",
                                 "no-shuffle",
                                 "subset",
                                 "augment",
                                 "crop-pct",
                                 "crop-mode",
                                 "interpolation",
                                 "exif-orientation",
                                 "aug-repeats",
                                 "mixup-prob",
                                 "mixup-switch-prob",
                                 "bce-target-thresh"};

struct SimRequest : Reply {
  std::vector<std::string> sweeps;
  std::string csv;
  bool list_clusters = false;
  bool show_plan = false;
  bool show_schedule = false;
  bool show_model = false;
  bool replay = false;
  std::set<std::string> given;  ///< the names of all flags that were

  bool prints() const { return show_plan || show_schedule || show_model; }
};

Options request_options(Question& question, SimRequest& request) {
  Options options = question_options(question);
  options.insert(
      options.end(),
      {repeated_option("sweep", request.sweeps, "KEY=A,B,...",
                       "predict each combination of these values of flags or cluster keys"),
       option("csv", request.csv, words("FILE"), "write a sweep's rows there"),
       option("json", request.json, on_off(), "print the prediction as JSON"),
       option("list-clusters", request.list_clusters, on_off(), "print the presets"),
       option("print-model", request.show_model, on_off(), "print the blocks and their stages"),
       option("print-schedule", request.show_schedule, on_off(),
              "print each stage's order of compute"),
       option("print-plan", request.show_plan, on_off(), "print every instruction"),
       option("replay", request.replay, on_off(),
              "run the real arithmetic, all ranks in one process")});
  return options;
}

/// Those of `names` that were given, as flags.
std::string given_among(const SimRequest& request, std::span<const char* const> names) {
  std::vector<std::string> flags;
  for (const char* name : names) {
    if (request.given.contains(name)) flags.push_back(std::string("--") + name);
  }
  return join(flags, ", ");
}

void name_idle_flags(const Question& question, const SimRequest& request) {
  if (request.replay) return;
  const auto tell = [&](auto say, std::span<const char* const> names, const char* why) {
    if (const std::string flags = given_among(request, names); !flags.empty())
      (request.*say)(fmt::format("{}: {}", why, flags));
  };
  tell(&Reply::warn, kReplayFlags, "only --replay reads");
  tell(&Reply::note, kValueFlags, "neither time nor memory depends on");
  if (question.framework == Framework::PyTorch) {
    tell(&Reply::warn, std::array{"grain", "max-tp", "sums"},
         "PyTorch takes a rank's batch whole and sums in fp32, whatever is given for");
  }
  if (question.habits.no_eval) tell(&Reply::warn, std::array{"eval-every"}, "--no-eval overrides");
  if (question.habits.no_checkpoint)
    tell(&Reply::warn, std::array{"checkpoint-every"}, "--no-checkpoint overrides");
}

void sweep(const Question& question, const SimRequest& request, const RunSettings& settings) {
  if (request.replay || request.prints() || !settings.trace_file.empty())
    refuse("--sweep makes many plans; leave --replay, --trace and --print-... out");
  Sweep sweep(question, request.sweeps, request.given);
  const Path csv = request.csv.empty() ? Path() : std::filesystem::absolute(request.csv);
  const Path json = settings.out.empty() ? Path() : Path(settings.out) / kSweepFile;
  std::vector outputs{csv, json};
  std::erase(outputs, Path());
  std::vector<NamedInput> inputs = settings.inputs;
  for (const std::string& axis : request.sweeps) {
    for (const std::string& value : split(axis.substr(axis.find('=') + 1), ','))
      if (is_file(value)) inputs.push_back({"sweep", value});
  }
  require_apart(outputs, inputs);
  for (const Path& file : outputs) require_new_file(file, settings.overwrite);
  sweep.run();
  for (const std::string& key : sweep.idle_keys())
    request.warn(fmt::format("--sweep {} changes nothing in these predictions", key));
  request.answer(sweep.text(), sweep.json());
  if (!csv.empty()) replace_file(csv, sweep.csv());
  if (!json.empty()) replace_file(json, sweep.json());
}

void require_new_files(const RunSettings& settings) {
  std::vector<Path> outputs;
  if (!settings.trace_file.empty()) outputs.emplace_back(settings.trace_file);
  if (!settings.out.empty())
    outputs.insert(outputs.end(),
                   {Path(settings.out) / kPredictionFile, Path(settings.out) / kStrategyFile});
  require_apart(outputs, settings.inputs);
  if (!settings.trace_file.empty())
    require_new_file(std::filesystem::absolute(settings.trace_file), settings.overwrite);
  if (settings.out.empty()) return;
  for (const char* file : {kPredictionFile, kStrategyFile})
    require_new_file(Path(settings.out) / file, settings.overwrite || settings.resume);
}

void predict(const Study& study, const SimRequest& request, const RunSettings& settings) {
  const Forecast forecast = study.forecast();
  for (const std::string& setting : study.idle_settings())
    request.warn(fmt::format("--set {} changes nothing in the prediction of this layout", setting));
  request.answer(forecast_text(forecast), forecast_json(forecast));
  if (!settings.out.empty()) {
    write_forecast(Path(settings.out) / kPredictionFile, forecast, study.work().json);
    replace_file(Path(settings.out) / kStrategyFile, to_strategy(study.plan()));
  }
  if (!settings.trace_file.empty())
    replace_file(std::filesystem::absolute(settings.trace_file), study.trace());
}

/// Returns the layout as it has been settled.
Layout explain(const Question& question, const SimRequest& request, const RunSettings& settings) {
  const bool predicts = !question.cluster.empty();
  if (predicts) require_new_files(settings);
  const Study study(question);
  verify(study.plan());
  for (const std::string& warning : study.warnings()) {
    // A guest only predicts, and no prediction depends on the starting weights.
    if (request.guest == nullptr || std::ranges::count(study.work().start_notices, warning) == 0)
      request.warn(warning);
  }
  if (predicts && question.loader_threads && study.cluster().host.sample_us == 0)
    request.warn("--loader-threads limits the step only with --set host.sample_us=MICROSECONDS");
  if (request.show_model) fmt::print("{}", print_model(study.plan()));
  if (request.show_schedule) fmt::print("{}", print_schedule(study.plan()));
  if (request.show_plan) fmt::print("{}", print_plan(study.plan()));
  if (predicts) predict(study, request, settings);
  return study.layout();
}

void require_consistent(const Question& question, const SimRequest& request) {
  if (!request.csv.empty()) refuse("--csv writes a sweep's rows; add --sweep KEY=A,B,...");
  const bool stands_in = question.framework == Framework::PyTorch || question.forward_only;
  if (request.replay && stands_in)
    refuse("--replay trains with isotrain; leave --framework and --forward-only out");
  const bool needs_cluster = question.nodes || request.json || question.search ||
                             question.throughput || question.wire || stands_in ||
                             question.memory_format || question.unfused_attention ||
                             !question.settings.empty() || !(request.prints() || request.replay);
  if (needs_cluster && question.cluster.empty()) {
    refuse("no cluster is given; add --cluster with a file or one of {}",
           join(cluster_presets(), ", "));
  }
}

void admit(Guest& guest, Question& question, SimRequest& request) {
  if (request.replay) refuse("--replay predicts nothing; train with --virtual in its place");
  request.guest = &guest;
  if (!guest.defined) return;
  question.defined = guest.defined;
  question.job.model = "custom";
  for (const std::string& flag : request.given) {
    if (is_among(flag, kModelFlags, kMixingFlags, kImageFlags))
      refuse("--{} does not apply to a model that the program defines; leave it out", flag);
  }
}

int simulate_or_replay(const Question& question, const SimRequest& request, RunSettings settings) {
  require_consistent(question, request);
  const bool predicts = !question.cluster.empty();
  if (!request.replay && !predicts && !(settings.out.empty() && settings.trace_file.empty()))
    request.warn("--out and --trace are written only with --cluster or --replay");
  Layout layout = question.layout;
  if (predicts || request.prints() || question.ranks || !question.strategy.empty())
    layout = explain(question, request, settings);
  if (!request.replay) return 0;
  if (predicts) settings.trace_file.clear();
  const auto transport = open_local_transport(layout.ranks());
  return run_reporting_once(*transport, kSimProgram,
                            [&] { run_training(question.job, layout, settings, *transport); });
}

}  // namespace

int simulate_command(Arguments arguments, Guest* guest) {
  Question question;
  question.job.data = "synthetic";
  SimRequest request;
  RunSettings settings;
  Options running = run_options(settings);
  running.push_back(trace_option(settings));
  const Invocation invocation = parse_command_line(
      {kSimProgram,
       "Verifies the plan that iso-train would run, and replays it: against a cluster, for time, "
       "memory and cost, or with real arithmetic. It needs no MPI and no GPU.",
       kExamples,
       {{kJobGroup, job_options(question.job, model_patterns())},
        {kLayoutGroup, layout_options(question.layout)},
        {"Simulating", request_options(question, request)},
        {"Files, and the run", running},
        {"Checkpoints", checkpoint_options(settings)}}},
      arguments);

  if (!invocation.reply.empty()) {
    fmt::print("{}", invocation.reply);
    return 0;
  }
  if (request.list_clusters) {
    for (const std::string& name : cluster_presets()) {
      const Cluster cluster = load_cluster(name);
      fmt::print("{:<13}{} x {}\n", name, cluster.node.devices, cluster.device.name);
    }
    return 0;
  }
  settings.inputs = inputs_of(invocation);
  question.named = named_fields(invocation.settings);
  question.loader_threads = settings.loader_threads;
  question.habits = {settings.eval_every, settings.checkpoint_every, settings.no_eval,
                     settings.no_checkpoint};
  for (const std::string& setting : invocation.settings)
    request.given.insert(setting.substr(2, setting.find('=') - 2));
  if (guest != nullptr) admit(*guest, question, request);
  name_idle_flags(question, request);
  if (request.sweeps.empty()) return simulate_or_replay(question, request, settings);
  sweep(question, request, settings);
  return 0;
}

}  // namespace isotrain
