#include "train/train_engine.h"

#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>
#include <limits>

#include "base/clock.h"
#include "comm/agreement.h"
#include "config/cli/json_text.h"
#include "config/cli/option.h"
#include "config/difference.h"
#include "data/decode.h"
#include "ir/optim/learning_rate.h"
#include "ir/optim/update_rule.h"
#include "ir/primitives/gather.h"
#include "runtime/engines.h"
#include "runtime/tensors.h"

namespace isotrain {

namespace {

constexpr int kMostSkipsInARow = 50;

std::string layout_json(const Plan& plan) {
  Layout layout = plan.layout;
  layout.dp = plan.mesh().dp;
  const std::vector<int>& firsts = plan.placement.first_blocks;
  layout.cuts.assign(firsts.begin() + 1, firsts.end() - 1);
  std::string text = to_string(plan.layout);
  Options fields = layout_fields(layout);
  fields.push_back(option("layout", text, words(""), ""));
  return to_json(fields);
}

bool is_not_finite(const Faults& faults) { return faults.not_finite != 0; }

/// Whether all faults are of finite gradients.
bool needs_wider_sums(const Network& network, const std::vector<Faults>& faults) {
  for (size_t i = 0; i < faults.size(); ++i) {
    if (is_not_finite(faults[i]) || (faults[i].any() && network.parameters[i].statistic))
      return false;
  }
  return std::ranges::any_of(faults, &Faults::any);
}

}  // namespace

TrainEngine::TrainEngine(Job job, const std::string& job_json, const Plan& plan,
                         const DeviceContext& context)
    : job_(std::move(job)),
      plan_(plan),
      context_(context),
      executor_(plan, context),
      loss_scale_(LossScale::of(job_)) {
  log_.job = job_json;
  log_.layout = layout_json(plan);
  auto environment = json_of<nlohmann::ordered_json>(context.backend().environment());
  environment["jpeg"] = jpeg_decoder();
  log_.environment = json_text(environment);
  log_.planned_steps = job_.steps.value_or(0);
}

void TrainEngine::agree_on_engines(Progress& progress) {
  if (is_portable(log_.environment)) return;
  const Engines engines(plan_, context_.backend(), context_.transport());
  log_.environment = engines.added_to(log_.environment);
  for (const std::string& warning : engines.warnings()) progress.warn(warning);
}

TrainEngineState TrainEngine::state() const {
  return {steps_, read_clock(executor_), loss_scale_, skipped_in_a_row_, sum_range_};
}

void TrainEngine::restore(const TrainEngineState& state) {
  steps_ = state.steps;
  updates_ = state.clock.updates;
  skipped_in_a_row_ = state.skipped_in_a_row;
  loss_scale_ = state.loss_scale;
  sum_range_ = state.sum_range;
  write_clock(executor_, state.clock);
}

void TrainEngine::learn(Progress& progress, const Stopwatch& since_start, const Requests& requests,
                        const std::function<void()>& stage_next, const StepChoices& choices) {
  const double rate = choices.rate ? *choices.rate : learning_rate(job_, steps_);
  // By updates, so that a refresh which is skipped is tried again.
  const UpdateRule rule = UpdateRule::of(job_);
  const bool refresh = rule.preconditions() && updates_ % rule.refresh_period == 0;
  SumRange range = sum_range_;
  const auto settings = [&] {
    return StepSettings{rate,
                        loss_scale_.value,
                        steps_,
                        job_.seed,
                        damping(job_, steps_),
                        refresh,
                        requests,
                        static_cast<int>(range.exponent),
                        false,
                        choices.normalizer};
  };
  StepResult result = executor_.run(settings(), stage_next);
  while (needs_wider_sums(*plan_.network, result.faults) && range.widen(loss_scale_.value))
    result = executor_.repeat(settings());
  const StepTotals& totals = result.totals;
  const bool skipped = std::ranges::any_of(result.faults, &Faults::any);

  const double norm = std::sqrt(totals.squared_norm.value()) * totals.sum_scale();
  if (!skipped) {
    sum_range_ = range;
    sum_range_.after_step(norm);
  }
  ++steps_;
  updates_ += skipped ? 0 : 1;
  requested_ = {totals.stop_requests > 0, totals.save_requests > 0};

  Log::Train& train = log_.train;
  train.loss.push_back(totals.loss.value() / (plan_.network->loss == Loss::Sum
                                                  ? 1
                                                  : choices.normalizer.value_or(totals.samples)));
  train.correct.push_back(totals.correct);
  train.samples.push_back(totals.samples);
  train.lr.push_back(rate);
  train.loss_scale.push_back(loss_scale_.value);
  train.skipped.push_back(skipped ? 1 : 0);
  // The sums of a skipped step have overflowed, and mean nothing.
  train.grad_norm.push_back(skipped ? std::numeric_limits<double>::quiet_NaN() : norm);
  train.grad_digest.push_back(skipped ? 0 : totals.gradient_digest);
  train.input_digest.push_back(totals.input_digest);
  train.digest.push_back(result.digest);
  train.step_seconds.push_back(since_start.seconds());

  const bool scale_fell = loss_scale_.after_step(skipped);
  skipped_in_a_row_ = skipped ? skipped_in_a_row_ + 1 : 0;
  if (skipped) report_faults(result.faults, scale_fell, progress);
  progress.stepped(log_);
}

void TrainEngine::report_faults(const std::vector<Faults>& faults, bool scale_fell,
                                Progress& progress) {
  auto fault = std::ranges::find_if(faults, is_not_finite);
  if (fault == faults.end()) fault = std::ranges::find_if(faults, &Faults::any);
  const Parameter& parameter = plan_.network->parameters[fault - faults.begin()];
  const std::string reason = fmt::format(
      "{} {} is {}", parameter.statistic ? "the batch's" : "the gradient of", parameter.name,
      is_not_finite(*fault) ? "not finite" : "beyond the range of its sum");

  if (job_.precision != Precision::Fp16) {
    throw SharedFailure(
        {kExitFailed, fmt::format("step {}: {}; lower --lr{}", log_.steps(), reason,
                                  takes_indices(plan_.network->training)
                                      ? ", or look for an index that is out of range"
                                      : "")});
  }
  if (skipped_in_a_row_ >= kMostSkipsInARow) {
    const bool blame_scale = !loss_scale_.dynamic && loss_scale_.value > 1;
    throw SharedFailure(
        {kExitFailed,
         fmt::format("{} steps in a row were skipped because {}; lower {}", skipped_in_a_row_,
                     reason, blame_scale ? "--loss-scale or --lr" : "--lr")});
  }
  progress.warn(fmt::format(
      "step {} is skipped: {}{}", log_.steps(), reason,
      scale_fell ? fmt::format("; the loss scale falls to {:.0f}", loss_scale_.value) : ""));
}

void TrainEngine::record_memory() {
  Transport& transport = context_.transport();
  const std::vector<std::string> peaks =
      transport.all_gather(std::to_string(context_.backend().measured_peak_bytes()));
  log_.memory = {};
  for (int rank = 0; rank < transport.ranks(); ++rank) {
    const MemoryUse use = plan_.memory(plan_.mesh().coordinates(rank));
    log_.memory.planned_bytes.push_back(use.device() +
                                        (plan_.device == DeviceKind::Cpu ? use.host : 0));
    log_.memory.measured_peak_bytes.push_back(
        std::stoll(peaks[rank / transport.local_ranks().size()]));
  }
}

}  // namespace isotrain
