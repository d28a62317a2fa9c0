#include "sim/study/study.h"

#include "compiler/strategy.h"

namespace isotrain {

namespace {

Cluster cluster_of(const Question& question) {
  Cluster cluster = load_cluster(question.cluster, question.settings);
  if (question.nodes) cluster.nodes = question.nodes;
  return cluster;
}

int ranks_in_cluster(const Cluster& cluster, const Layout& layout) {
  const int threads = cluster.kind() == DeviceKind::Cpu ? layout.threads : 1;
  const int64_t devices = int64_t{cluster.nodes.value_or(1)} * cluster.ranks_per_node(threads);
  if (devices > kMostRanks) refuse("the cluster has over {} devices; lower --nodes", kMostRanks);
  return static_cast<int>(devices);
}

Assumptions assumptions_of(const Question& question, const Cluster& cluster) {
  Assumptions assumptions;
  assumptions.loader_threads = question.loader_threads;
  if (question.wire)
    assumptions.gradient_bytes = std::array{8, 4, 2}.at(static_cast<size_t>(*question.wire));
  if (question.search && !question.strategy.empty())
    refuse("--search and --strategy exclude each other; keep one");
  if (question.search && question.forward_only)
    refuse("--search ranks training steps; leave --forward-only out");
  if (question.framework == Framework::Isotrain) {
    if (question.memory_format || question.unfused_attention)
      refuse("--memory-format and --unfused-attention describe PyTorch; add --framework pytorch");
    return assumptions;
  }
  if (cluster.kind() == DeviceKind::Cpu)
    refuse("--framework pytorch is modelled on GPUs, and {} has none", cluster.name);
  if (!question.strategy.empty()) refuse("--framework pytorch takes no --strategy");
  assumptions.eager = {question.memory_format.value_or(MemoryFormat::ChannelsLast),
                       question.unfused_attention};
  return assumptions;
}

}  // namespace

Options question_options(Question& question) {
  return {
      option("cluster", question.cluster, words("NAME|FILE"), "predict the run on this cluster"),
      option("nodes", question.nodes, integer(1, kMostRanks),
             "its nodes; dp then defaults to filling them"),
      repeated_option("set", question.settings, "KEY=VALUE", "change a key of the cluster"),
      option("search", question.search, on_off(),
             "rank layouts; what the layout flags give stays as it is"),
      option("ranks", question.ranks, integer(1, kMostRanks),
             "how many to use (for --search, all of the cluster's devices)"),
      strategy_option(question.strategy),
      option("single-device-throughput", question.throughput, real({1e-6, 1e12}),
             "scale the kernels so that one device, at a replica's batch, does this many images/s"),
      option("grad-wire", question.wire, one_of<GradientWire>({"int64", "fp32", "bf16"}),
             "cost gradient sums as if they were sent in this type"),
      option("framework", question.framework, one_of<Framework>({"isotrain", "pytorch"}),
             "pytorch is eager PyTorch, with DDP, or with FSDP under --zero 3 (isotrain)"),
      option("memory-format", question.memory_format,
             one_of<MemoryFormat>({"channels-last", "nchw"}),
             "of PyTorch's images (channels-last)"),
      option("unfused-attention", question.unfused_attention, on_off(),
             "PyTorch writes attention's scores to memory, as it did before 2.0"),
      option("forward-only", question.forward_only, on_off(),
             "predict inference at --batch-size, and not training"),
  };
}

Study::Study(Question question) : question_(std::move(question)) {
  if (predicts()) {
    cluster_ = cluster_of(question_);
    assumptions_ = assumptions_of(question_, cluster_);
  }
  if (question_.search && assumptions_.eager) {
    search_eager_layouts();
  } else if (question_.search) {
    settle(question_.layout);
    anchor(search_ranks());
    search_layouts();
  } else {
    if (!assumptions_.eager) settle(question_.layout);
    plan_for(filled_layout());
  }
}

void Study::settle(const Layout& layout) {
  work_ = question_.defined ? resolve_job(question_.job, question_.defined)
                            : resolve_job(question_.job);
  if (work_.steps == 0)
    refuse("a run of no steps leaves nothing to predict; raise --steps or --epochs");
  if (!question_.strategy.empty())
    question_.layout = read_strategy(question_.strategy, *work_.network, layout, question_.named);
}

Layout Study::filled_layout() const {
  Layout layout = question_.layout;
  if (question_.ranks) layout = fit_to_ranks(layout, *question_.ranks);
  if (cluster_.nodes && !layout.dp)
    layout.dp = std::max(ranks_in_cluster(cluster_, layout) / layout.ranks(), 1);
  return layout;
}

void Study::plan_for(const Layout& wanted) {
  Layout layout = wanted;
  if (assumptions_.eager) {
    adapt_to_eager(question_.job, layout, question_.named.contains("zero"));
    settle(layout);
  }
  if (!question_.search || assumptions_.eager) anchor(layout.dp.value_or(1));
  const Target target = predicts() ? cluster_.target() : Target();
  plan_ = question_.forward_only ? make_plan(work_.network, work_.job, layout,
                                             {work_.evaluation_batch(work_.job.batch_size)}, target)
                                 : work_.plan(layout, target, !question_.habits.no_eval);
}

int Study::search_ranks() const {
  return question_.ranks.value_or(question_.named.contains("dp") && !cluster_.nodes
                                      ? question_.layout.ranks()
                                      : ranks_in_cluster(cluster_, question_.layout));
}

void Study::anchor(int replicas) {
  if (!question_.throughput) return;
  if (assumptions_.eager) assumptions_.eager->dispatch_us = 0;  // the throughput includes it
  Batch batch =
      question_.forward_only ? work_.evaluation_batch(work_.job.batch_size) : work_.full_batch();
  batch.grains.resize(ceil_div(count_of(batch.grains), replicas));
  assumptions_.kernel_factor = kernel_factor_for(*question_.throughput, work_.network, work_.job,
                                                 batch, cluster_, assumptions_.eager);
}

void Study::search_layouts() {
  const Problem problem{work_.job,    work_.network,  work_.full_batch(), cluster_,
                        assumptions_, search_ranks(), question_.layout,   question_.named};
  trials_ = search(problem);
  plan_for(winner_of(trials_).layout);
  other_jobs_ =
      faster_jobs(problem, trials_[0], [&](const Job& job) { return recut_network(work_, job); });
}

/// DDP and FSDP, each with as few microbatches as fit.
void Study::search_eager_layouts() {
  const Layout given = fit_to_ranks(question_.layout, search_ranks());
  const bool names_zero = !question_.named.insert("zero").second;
  for (const int zero : names_zero ? std::vector{given.zero} : std::vector{0, 3}) {
    Layout layout = given;
    layout.zero = zero;
    for (int count = 1;; count *= 2) {
      layout.microbatches = given.microbatches.value_or(count);
      plan_for(layout);
      Trial& trial = trials_.emplace_back(Trial{plan_.layout});
      trial.prediction = simulate(plan_, work_.job, cluster_, assumptions_);
      trial.prediction.simulation = {};
      trial.excess_bytes = {trial.prediction.peak_bytes - trial.prediction.memory_bytes};
      if (trial.fits() || given.microbatches || work_.job.grain == 1) break;
    }
  }
  std::stable_sort(trials_.begin(), trials_.end(),
                   [](const Trial& a, const Trial& b) { return a.standing() < b.standing(); });
  plan_for(winner_of(trials_).layout);
}

double Study::evaluation_seconds(const Cluster& cluster) const {
  if (question_.habits.no_eval || question_.forward_only || !work_.data.eval) return 0;
  const int64_t samples = work_.data.eval->size();
  const Batch batch = work_.evaluation_batch(samples);
  return simulate_step(plan_, plan_.program(batch), cluster, assumptions_).seconds *
         static_cast<double>(samples) / batch.samples();
}

Forecast Study::forecast_on(const Cluster& cluster) const {
  Forecast forecast{plan_, cluster, simulate(plan_, work_.job, cluster, assumptions_),
                    work_.data.train->size(), work_.job};
  forecast.assumptions = assumptions_;
  forecast.search = question_.search ? &trials_ : nullptr;
  forecast.other_jobs = other_jobs_;
  forecast.range = step_range(plan_, cluster, forecast.prediction, assumptions_);
  const Sampler sampler = work_.sampler();
  const int64_t epoch_steps = sampler.steps_per_epoch();
  const int64_t full = sampler.batch_size(0);
  const int64_t short_by = full - sampler.batch_size(epoch_steps - 1);
  forecast.run = whole_run(
      plan_, cluster, forecast.prediction,
      {work_.steps, epoch_steps, work_.steps * full - work_.steps / epoch_steps * short_by,
       evaluation_seconds(cluster) * (work_.reports_both_weights() ? 2 : 1)},
      question_.habits);
  return forecast;
}

std::string Study::trace() const {
  Assumptions in_detail = assumptions_;
  in_detail.each_instruction = true;
  return trace_of(plan_, simulate_step(plan_, plan_.programs[0], cluster_, in_detail));
}

std::vector<std::string> Study::idle_settings() const {
  std::vector<std::string> idle;
  if (question_.settings.empty()) return idle;
  const std::string with_all = forecast_json(forecast());
  for (int i = 0; i < count_of(question_.settings); ++i) {
    Question without = question_;
    without.settings.erase(without.settings.begin() + i);
    try {
      const Cluster other = cluster_of(without);
      const bool says_the_same = to_toml(other) == to_toml(cluster_);
      if (!says_the_same && other.device.name == cluster_.device.name &&
          forecast_json(forecast_on(other)) == with_all)
        idle.push_back(question_.settings[i]);
    } catch (const InputError&) {
      continue;  // the job needs it
    }
  }
  return idle;
}

}  // namespace isotrain
