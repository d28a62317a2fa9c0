#include "comm/agreement.h"
#include "comm/local_transport.h"
#include "compiler/print.h"
#include "compiler/strategy.h"
#include "compiler/verify.h"
#include "config/cli/command_line.h"
#include "models/model.h"
#include "sim/output/report.h"
#include "train/run.h"
#include "workload/resolved_job.h"

namespace isotrain {
namespace {

constexpr const char* kProgram = "iso-sim";

constexpr const char* kExamples = R"(Examples:
  # Step time and memory of one layout.
  iso-sim --model vit_base_patch16_224 --batch-size 4096 --cluster dgx-h100 --nodes 4 --pp 2
  # The fastest layouts that fit.
  iso-sim --model vit_huge_patch14_224 --batch-size 4096 --cluster dgx-a100 --nodes 8 --search
  # Each stage's order of compute.
  iso-sim --model resnet20 --pp 2 --schedule zero-bubble --print-schedule
  # Real arithmetic for 16 ranks, in one process.
  iso-sim --model resnet8 --steps 3 --layout dp=4,tp=2,pp=2 --replay --out runs/replay)";

enum class GradientWire : uint8_t { Int64, Fp32, Bf16 };

struct Request {
  std::string cluster;
  std::optional<int> nodes;
  std::vector<std::string> settings;
  std::optional<int> ranks;
  std::optional<double> throughput;
  std::optional<GradientWire> wire;
  std::string strategy;
  std::set<std::string> named;  ///< the layout's fields that were given
  bool search = false;
  bool json = false;
  bool list_clusters = false;
  bool show_plan = false;
  bool show_schedule = false;
  bool show_model = false;
  bool replay = false;

  bool prints() const { return show_plan || show_schedule || show_model; }
};

Options request_options(Request& request) {
  return {
      option("cluster", request.cluster, words("NAME|FILE"), "predict a step on this cluster"),
      option("nodes", request.nodes, integer(1, kMostRanks),
             "its nodes; dp then defaults to filling them"),
      repeated_option("set", request.settings, "KEY=VALUE", "change a key of the cluster"),
      option("search", request.search, on_off(),
             "rank layouts; what the layout flags give stays as it is"),
      option("ranks", request.ranks, integer(1, kMostRanks),
             "how many to use (for --search, all of the cluster's devices)"),
      strategy_option(request.strategy),
      option("single-device-throughput", request.throughput, real({1e-6, 1e12}),
             "scale the kernels so that one device, at a replica's batch, does this many images/s"),
      option("grad-wire", request.wire, one_of<GradientWire>({"int64", "fp32", "bf16"}),
             "cost gradient sums as if they were sent in this type"),
      option("json", request.json, on_off(), "print the prediction as JSON"),
      option("list-clusters", request.list_clusters, on_off(), "print the presets"),
      option("print-model", request.show_model, on_off(), "print the blocks and their stages"),
      option("print-schedule", request.show_schedule, on_off(),
             "print each stage's order of compute"),
      option("print-plan", request.show_plan, on_off(), "print every instruction"),
      option("replay", request.replay, on_off(),
             "run the real arithmetic, all ranks in one process"),
  };
}

std::optional<Cluster> choose_cluster(const Request& request) {
  if (request.cluster.empty()) {
    const bool needed = request.nodes || request.json || request.search || request.throughput ||
                        request.wire || !request.settings.empty();
    if (!needed && (request.prints() || request.replay)) return std::nullopt;
    refuse("no cluster is given; add --cluster with a file or one of {}",
           join(cluster_presets(), ", "));
  }
  Cluster cluster = load_cluster(request.cluster, request.settings);
  if (request.nodes) cluster.nodes = request.nodes;
  return cluster;
}

int ranks_in_cluster(const Cluster& cluster, const Layout& layout) {
  const int threads = cluster.kind() == DeviceKind::Cpu ? layout.threads : 1;
  const int64_t devices = int64_t{cluster.nodes.value_or(1)} * cluster.ranks_per_node(threads);
  if (devices > kMostRanks) refuse("the cluster has over {} devices; lower --nodes", kMostRanks);
  return static_cast<int>(devices);
}

/// A job, what is asked about it, and the layout once that is settled.
class Study {
 public:
  Study(const Job& job, Layout layout, const Request& request)
      : request_(request),
        cluster_(choose_cluster(request)),
        work_(resolve_job(job)),
        layout_(std::move(layout)) {
    if (work_.steps == 0)
      refuse("a run of no steps leaves nothing to predict; raise --steps or --epochs");
    if (!request.strategy.empty()) {
      if (request.search) refuse("--search and --strategy exclude each other; keep one");
      layout_ = read_strategy(request.strategy, *work_.network, layout_, request.named);
    }
    if (request.search) return;
    if (request.ranks) layout_ = fit_to_ranks(layout_, *request.ranks);
    if (cluster_ && cluster_->nodes && !layout_.dp)
      layout_.dp = std::max(ranks_in_cluster(*cluster_, layout_) / layout_.ranks(), 1);
  }

  const Layout& layout() const { return layout_; }

  void explain(const RunSettings& settings) {
    if (cluster_) {
      Cluster& cluster = *cluster_;
      require_new_files(settings);
      assume(cluster);
      if (request_.search) search_layouts(cluster);
    }
    const Plan plan =
        work_.plan(layout_, cluster_ ? cluster_->target() : Target(), !settings.no_eval);
    verify(plan);
    for (const std::string& warning : work_.warnings(plan))
      fmt::print(stderr, "warning: {}\n", warning);
    if (request_.show_model) fmt::print("{}", print_model(plan));
    if (request_.show_schedule) fmt::print("{}", print_schedule(plan));
    if (request_.show_plan) fmt::print("{}", print_plan(plan));
    if (cluster_) predict(plan, *cluster_, settings);
  }

 private:
  void require_new_files(const RunSettings& settings) const {
    if (!settings.trace_file.empty())
      require_new_file(std::filesystem::absolute(settings.trace_file), settings.overwrite);
    if (settings.out.empty()) return;
    for (const char* file : {kPredictionFile, kStrategyFile})
      require_new_file(Path(settings.out) / file, settings.overwrite || settings.resume);
  }

  int search_ranks(const Cluster& cluster) const {
    return request_.ranks.value_or(request_.named.contains("dp") && !cluster.nodes
                                       ? layout_.ranks()
                                       : ranks_in_cluster(cluster, layout_));
  }

  void assume(const Cluster& cluster) {
    if (request_.wire)
      assumptions_.gradient_bytes = std::array{8, 4, 2}.at(static_cast<size_t>(*request_.wire));
    if (!request_.throughput) return;
    const std::vector<int> grains = work_.full_batch().grains;
    const int replicas = request_.search ? search_ranks(cluster) : layout_.dp.value_or(1);
    assumptions_.kernel_factor =
        kernel_factor_for(*request_.throughput, work_.network, work_.job,
                          std::span(grains).first(ceil_div(count_of(grains), replicas)), cluster);
  }

  void search_layouts(const Cluster& cluster) {
    const Problem problem{work_.job, work_.network, work_.full_batch(),
                          cluster,   assumptions_,  search_ranks(cluster),
                          layout_,   request_.named};
    trials_ = search(problem);
    layout_ = winner_of(trials_).layout;
    other_jobs_ =
        faster_jobs(problem, trials_[0], [&](const Job& job) { return recut_network(work_, job); });
  }

  void predict(const Plan& plan, const Cluster& cluster, const RunSettings& settings) const {
    const Prediction prediction = simulate(plan, work_.job, cluster, assumptions_);
    const Forecast forecast{plan,
                            cluster,
                            prediction,
                            work_.data.train->size(),
                            request_.throughput.has_value(),
                            request_.search ? &trials_ : nullptr,
                            other_jobs_};
    fmt::print("{}", request_.json ? forecast_json(forecast) : forecast_text(forecast));
    if (!settings.out.empty()) {
      write_forecast(Path(settings.out) / kPredictionFile, forecast, work_.json);
      replace_file(Path(settings.out) / kStrategyFile, to_strategy(plan));
    }
    if (settings.trace_file.empty()) return;
    Assumptions in_detail = assumptions_;
    in_detail.each_instruction = true;
    replace_file(std::filesystem::absolute(settings.trace_file),
                 trace_of(plan, simulate_step(plan, plan.programs[0], cluster, in_detail)));
  }

  const Request& request_;
  std::optional<Cluster> cluster_;
  ResolvedJob work_;
  Layout layout_;
  Assumptions assumptions_;
  std::vector<Trial> trials_;
  std::vector<OtherJob> other_jobs_;
};

int simulate_or_replay(const Job& job, Layout layout, const Request& request,
                       RunSettings settings) {
  const bool predicts = !request.cluster.empty();
  if (!request.replay && !predicts && !(settings.out.empty() && settings.trace_file.empty()))
    fmt::print(stderr, "warning: --out and --trace are written only with --cluster or --replay\n");
  if (choose_cluster(request) || request.prints() || request.ranks || !request.strategy.empty()) {
    Study study(job, layout, request);
    study.explain(settings);
    layout = study.layout();
  }
  if (!request.replay) return 0;
  if (predicts) settings.trace_file.clear();
  const auto transport = open_local_transport(layout.ranks());
  return run_reporting_once(*transport, kProgram,
                            [&] { run_training(job, layout, settings, *transport); });
}

int run(int argc, char** argv) {
  Job job;
  job.data = "synthetic";
  Layout layout;
  Request request;
  RunSettings settings;
  Options running = run_options(settings);
  running.push_back(trace_option(settings));
  const Invocation invocation = parse_command_line(
      {kProgram,
       "Verifies the plan that iso-train would run, and replays it: against a cluster, for step "
       "time and memory, or with real arithmetic. It needs no MPI and no GPU.",
       kExamples,
       {{kJobGroup, job_options(job, model_patterns())},
        {kLayoutGroup, layout_options(layout)},
        {"Simulating", request_options(request)},
        {"Files, and a replay", running},
        {"Checkpoints of a replay", checkpoint_options(settings)}}},
      std::span(argv, argc));

  if (!invocation.reply.empty()) {
    fmt::print("{}", invocation.reply);
  } else if (request.list_clusters) {
    for (const std::string& name : cluster_presets()) {
      const Cluster cluster = load_cluster(name);
      fmt::print("{:<12}{} x {}\n", name, cluster.node.devices, cluster.device.name);
    }
  } else {
    request.named = named_fields(invocation.settings);
    return simulate_or_replay(job, layout, request, settings);
  }
  return 0;
}

}  // namespace
}  // namespace isotrain

int main(int argc, char** argv) {
  return isotrain::guarded_main(isotrain::kProgram, isotrain::run, argc, argv);
}
