#include "sim/study/study.h"

#include "compiler/strategy.h"
#include "sim/idle_share.h"
#include "sim/pytorch/decoder.h"
#include "sim/study/known_data.h"
#include "workload/token_inputs.h"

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

/// PyTorch's libraries have a program of their own for a decoder.
void find_decoder(Question& question) {
  Job& job = question.job;
  if (!question.decoder && !question.defined) {
    validate(job);
    question.decoder = find_model(job.model).decoder;
  }
  if (!question.decoder) return;
  require_token_job(job);
  job.seq_len = question.decoder->tokens(job.seq_len);
  const DecoderConfig config =
      question.decoder->with_dropout(job.dropout.value_or(question.decoder->residual_dropout));
  question.defined = [config, tokens = *job.seq_len](const GraphOptions& options) {
    return megatron_decoder(config, tokens, options);
  };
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
    if (question.describes_pytorch())
      refuse(
          "--memory-format, --unfused-attention, --library and --selective-recompute describe "
          "PyTorch; add --framework pytorch");
    return assumptions;
  }
  if (cluster.kind() == DeviceKind::Cpu)
    refuse("--framework pytorch is modelled on GPUs, and {} has none", cluster.name);
  if (!question.strategy.empty()) refuse("--framework pytorch takes no --strategy");
  if (question.selective_recompute && !question.unfused_attention)
    refuse(
        "--selective-recompute repeats the scores that fused attention never keeps; add "
        "--unfused-attention");
  Eager& eager = assumptions.eager.emplace();
  eager.format = question.memory_format.value_or(MemoryFormat::ChannelsLast);
  eager.unfused_attention = question.unfused_attention;
  eager.recomputes_scores = question.selective_recompute;
  if (question.library || question.decoder || question.selective_recompute ||
      needs_library(question.layout, question.named.contains("zero"))) {
    Library& library = eager.library.emplace(
        kLibraries.at(static_cast<size_t>(question.library.value_or(LibraryName::MegatronLm))));
    if (question.wire) library.gradient_bytes = assumptions.gradient_bytes;
  }
  return assumptions;
}

}  // namespace

Options question_options(Question& question) {
  std::vector<std::string> libraries(kLibraries.size());
  std::ranges::transform(kLibraries, libraries.begin(), &Library::name);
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
             "cost gradient sums as if they were kept and sent in this type"),
      option("framework", question.framework, one_of<Framework>({"isotrain", "pytorch"}),
             "pytorch is eager PyTorch, with DDP, FSDP or a --library (isotrain)"),
      option("library", question.library, one_of<LibraryName>(libraries),
             "what trains over PyTorch (megatron-lm for a decoder, --tp, --pp, or --zero 1 or 2)"),
      option("selective-recompute", question.selective_recompute, on_off(),
             "the library recomputes the scores of unfused attention"),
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
    size_data(question_.job, !question_.defined);
    if (question_.framework == Framework::PyTorch) find_decoder(question_);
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
    adapt_to_eager(*assumptions_.eager, question_.job, layout, question_.named.contains("zero"));
    settle(layout);
  }
  if (!question_.search || assumptions_.eager) anchor(layout.dp.value_or(1));
  Target target = predicts() ? cluster_.target() : Target();
  if (assumptions_.eager) target.foreign = assumptions_.eager->rules(layout);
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
  if (assumptions_.eager && assumptions_.eager->library)
    refuse(
        "--single-device-throughput cannot tell a library's host from its kernels; leave it out");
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
  forecast.is_imported = work_.model.graph || (work_.defined && !question_.decoder);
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

std::vector<std::string> Study::warnings() const {
  std::vector<std::string> all = work_.warnings(plan_);
  const IdleShare idle = idle_share(plan_);
  if (idle.is_worth_saying()) all.push_back(idle.text());
  if (predicts() && question_.loader_threads && cluster_.host.sample_us == 0)
    all.emplace_back(
        "--loader-threads limits the step only with --set host.sample_us=MICROSECONDS");
  return all;
}

std::optional<Alternative> Study::in_bf16() const {
  if (work_.job.precision != Precision::Fp32 || cluster_.kind() != DeviceKind::Cuda ||
      question_.throughput || cluster_.device.bf16_tflops == 0)
    return std::nullopt;
  Question other = question_;
  other.job.precision = Precision::Bf16;
  other.layout = plan_.layout;
  other.search = false;
  other.strategy.clear();
  try {
    const Study study(other);
    const Forecast forecast = study.forecast();
    const WholeRun run = forecast.run.value_or(WholeRun());
    return Alternative{forecast.prediction.step_seconds, run.seconds(), run.device_hours(),
                       run.cost};
  } catch (const InputError&) {
    return std::nullopt;  // the job has a flag that bf16 does not take
  }
}

Forecast Study::report() const {
  Forecast forecast = this->forecast();
  forecast.warnings = question_.warnings;
  for (std::string& warning : warnings()) forecast.warnings.push_back(std::move(warning));
  forecast.in_bf16 = in_bf16();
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
