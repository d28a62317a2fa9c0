#include "commands/simulate.h"

#include "base/text.h"
#include "comm/agreement.h"
#include "comm/local_transport.h"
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
  iso-sim --model resnet50 --batch-size 4096 --precision bf16 --epochs 90 --data imagenet \
    --cluster dgx-h100 --sweep nodes=1,4,16 --sweep framework=isotrain,pytorch --csv sweep.csv
  # A llama as Megatron-LM trains it.
  iso-sim --model llama/config.json --seq-len 4096 --batch-size 1024 --precision bf16 --opt adamw \
    --cluster dgx-h100 --nodes 16 --framework pytorch --tp 4 --pp 4 --zero 1
  # Each stage's order of compute.
  iso-sim --model resnet20 --pp 2 --schedule zero-bubble --print-schedule
  # Real arithmetic for 16 ranks, in one process.
  iso-sim --model resnet8 --steps 3 --layout dp=4,tp=2,pp=2 --replay --out runs/replay)";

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
  std::ranges::move(goal_options(request.goal), std::back_inserter(options));
  return options;
}

/// Those that were given and have one of `traits`, or are among `names`.
std::string flags_with(const SimRequest& request, unsigned traits,
                       const std::vector<std::string>& names = {}) {
  std::vector<std::string> flags;
  for (const auto& [name, own] : request.given) {
    if ((own & traits) != 0 || is_among(name, names)) flags.push_back("--" + name);
  }
  return join(flags, ", ");
}

void name_idle_flags(Question& question, const SimRequest& request) {
  if (request.replay) return;
  const auto tell = [&](const std::string& flags, const char* why) {
    if (!flags.empty())
      request.warn(question.warnings.emplace_back(fmt::format("{}: {}", why, flags)));
  };
  tell(flags_with(request, kOnlyWhenRun), "only --replay reads");
  if (const std::string flags = flags_with(request, kCostsNothing); !flags.empty())
    request.note("neither time nor memory depends on: " + flags);
  if (question.framework == Framework::PyTorch) {
    tell(flags_with(request, 0, {"grain", "max-tp", "sums"}),
         "PyTorch takes a rank's batch whole and sums in fp32, whatever is given for");
  }
  if (question.habits.no_eval) tell(flags_with(request, 0, {"eval-every"}), "--no-eval overrides");
  if (question.habits.no_checkpoint)
    tell(flags_with(request, 0, {"checkpoint-every"}), "--no-checkpoint overrides");
}

SimAnswer sweep(const Question& question, const SimRequest& request, const RunSettings& settings) {
  if (request.replay || request.prints() || !settings.trace_file.empty())
    refuse("--sweep makes many plans; leave --replay, --trace and --print-... out");
  std::set<std::string> given;
  for (const auto& flag : request.given) given.insert(flag.first);
  Sweep sweep(question, request.sweeps, given);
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
  sweep.run(request.goal);
  std::ranges::for_each(sweep.warnings(), request.warn);
  if (!csv.empty()) replace_file(csv, sweep.csv());
  if (!json.empty()) replace_file(json, sweep.json());
  return {{sweep.text(), sweep.json()}};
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

SimAnswer predict(const Study& study, const SimRequest& request, const RunSettings& settings) {
  Forecast forecast = study.report();
  for (const std::string& setting : study.idle_settings()) {
    request.warn(forecast.warnings.emplace_back(
        fmt::format("--set {} changes nothing in the prediction of this layout", setting)));
  }
  if (!settings.out.empty()) {
    write_forecast(Path(settings.out) / kPredictionFile, forecast, study.work().json);
    replace_file(Path(settings.out) / kStrategyFile, to_strategy(study.plan()));
  }
  if (!settings.trace_file.empty())
    replace_file(std::filesystem::absolute(settings.trace_file), study.trace());
  const Prediction& prediction = forecast.prediction;
  return {{forecast_text(forecast), forecast_json(forecast)},
          study.layout(),
          prediction.step_seconds,
          prediction.peak_bytes,
          prediction.fits()};
}

SimAnswer explain(const Question& question, const SimRequest& request,
                  const RunSettings& settings) {
  const bool predicts = !question.cluster.empty();
  if (predicts) require_new_files(settings);
  const Study study(question);
  if (!study.plan().foreign) verify(study.plan());
  for (const std::string& warning : study.warnings()) {
    (is_among(warning, study.work().start_notices) ? request.warn_of_weights
                                                   : request.warn)(warning);
  }
  if (request.show_model) fmt::print("{}", print_model(study.plan()));
  if (request.show_schedule) fmt::print("{}", print_schedule(study.plan()));
  if (request.show_plan) fmt::print("{}", print_plan(study.plan()));
  return predicts ? predict(study, request, settings) : SimAnswer{{}, study.layout()};
}

void require_consistent(const Question& question, const SimRequest& request) {
  if (!request.csv.empty()) refuse("--csv writes a sweep's rows; add --sweep KEY=A,B,...");
  if (request.goal.is_given())
    refuse(
        "--deadline and --budget choose among a sweep's rows; add --sweep, such as nodes=1,2,4,8");
  const bool stands_in = question.framework == Framework::PyTorch || question.forward_only;
  if (request.replay && stands_in)
    refuse("--replay trains with isotrain; leave --framework and --forward-only out");
  const bool needs_cluster = question.nodes || request.json || question.search ||
                             question.throughput || question.wire || stands_in ||
                             question.describes_pytorch() || !question.settings.empty() ||
                             !(request.prints() || request.replay);
  if (needs_cluster && question.cluster.empty()) {
    refuse("no cluster is given; add --cluster with a file or one of {}",
           join(cluster_presets(), ", "));
  }
}

}  // namespace

SimRequest read_sim_request(Arguments arguments, NetworkMaker defined) {
  SimRequest request;
  Question& question = request.question;
  RunSettings& settings = request.settings;
  question.job.data = "synthetic";
  Options running = run_options(settings);
  running.push_back(trace_option(settings));
  const Command command{
      kSimProgram,
      "Verifies the plan that iso-train would run, and replays it: against a cluster, for time, "
      "memory and cost, or with real arithmetic. It needs no MPI and no GPU.",
      kExamples,
      {{kJobGroup, job_options(question.job, model_patterns())},
       {kLayoutGroup, layout_options(question.layout)},
       {"Simulating", request_options(question, request)},
       {"Files, and the run", running},
       {"Checkpoints", checkpoint_options(settings)}}};
  const Invocation invocation = parse_command_line(command, arguments);

  request.help = invocation.reply;
  settings.inputs = inputs_of(invocation);
  question.named = named_fields(invocation.settings);
  question.loader_threads = settings.loader_threads;
  question.habits = {settings.eval_every, settings.checkpoint_every, settings.no_eval,
                     settings.no_checkpoint};
  for (const std::string& setting : invocation.settings) {
    const std::string name = setting.substr(2, setting.find('=') - 2);
    unsigned& traits = request.given[name];
    for (const OptionGroup& group : command.groups) {
      if (const Option* found = find_option(group.options, name)) traits = found->traits;
    }
  }
  if (!defined) return request;
  if (const std::string flags = flags_with(request, kShapesModel | kMixesSamples | kOfImages);
      !flags.empty())
    refuse("{} does not apply to a model that the program defines; leave it out",
           flags.substr(0, flags.find(',')));
  question.defined = std::move(defined);
  question.job.model = "custom";
  return request;
}

SimAnswer answer(const SimRequest& request) {
  SimAnswer listing{{request.help}};
  for (const std::string& name : request.list_clusters&& request.help.empty()
                                     ? cluster_presets()
                                     : std::vector<std::string>()) {
    const Cluster cluster = load_cluster(name);
    listing.text += fmt::format("{:<13}{} x {}\n", name, cluster.node.devices, cluster.device.name);
  }
  if (!listing.text.empty()) return listing;

  Question question = request.question;
  const RunSettings& settings = request.settings;
  name_idle_flags(question, request);
  if (!request.sweeps.empty()) return sweep(question, request, settings);
  require_consistent(question, request);
  const bool predicts = !question.cluster.empty();
  if (!request.replay && !predicts && !(settings.out.empty() && settings.trace_file.empty()))
    request.warn("--out and --trace are written only with --cluster or --replay");
  if (predicts || request.prints() || question.ranks || !question.strategy.empty())
    return explain(question, request, settings);
  return {{}, question.layout};
}

int simulate_command(Arguments arguments) {
  SimRequest request = read_sim_request(arguments);
  const SimAnswer found = answer(request);
  found.print(request.json && !found.json.empty());
  if (!request.replay || !found.layout) return 0;

  if (!request.question.cluster.empty())
    request.settings.trace_file.clear();  // it has the prediction's
  const auto transport = open_local_transport(found.layout->ranks());
  return run_reporting_once(*transport, kSimProgram, [&] {
    run_training(request.question.job, *found.layout, request.settings, *transport);
  });
}

}  // namespace isotrain
