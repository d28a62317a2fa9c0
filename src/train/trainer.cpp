#include "train/trainer.h"

#include <numeric>
#include <utility>

#include "base/clock.h"
#include "runtime/tensors.h"

namespace isotrain {

namespace {

Trainer::LogitSink appending_to(std::vector<float>& all) {
  return [&all](const std::vector<float>& batch) {
    all.insert(all.end(), batch.begin(), batch.end());
  };
}

}  // namespace

Trainer::Trainer(const ResolvedJob& work, const Plan& plan, const DeviceContext& context,
                 int loader_threads)
    : TrainEngine(work.job, work.json, plan, context),
      work_(work),
      sampler_(work.sampler()),
      loader_threads_(loader_threads) {
  log().class_names = work.unicode_class_names();
  load_parameters(executor(), [&](int index) {
    const Parameter& parameter = work.network->parameters[index];
    auto loaded = work.weights ? work.weights->read(parameter) : std::nullopt;
    return loaded ? std::move(*loaded) : initial_value(parameter, index, work.job.seed);
  });
}

void Trainer::stage_training(int64_t step) {
  const std::span<const int> samples = sampler_.batch(step);
  executor().stage(work_.training_batch(count_of(samples)),
                   training_feed(work_, {samples.begin(), samples.end()}, step), loader_threads_);
  staged_step_ = step;
}

void Trainer::step(Progress& progress, const Requests& requests) {
  const Stopwatch stopwatch;
  const int64_t step = log().steps();
  kept_logits_.reset();
  if (staged_step_ != step) stage_training(step);
  const auto stage_next = [&] {
    if (step + 1 < work_.steps) stage_training(step + 1);
  };
  StepChoices choices;
  if (work_.model.decoder)
    choices.normalizer = static_cast<double>(sampler_.batch_size(step)) * work_.labels_of_sample();
  learn(progress, stopwatch, requests, stage_next, choices);
}

int64_t Trainer::stage_evaluation(const Dataset& images, int64_t first) {
  const Batch batch = work_.evaluation_batch(images.size() - first);
  std::vector<int> samples(batch.samples());
  std::iota(samples.begin(), samples.end(), static_cast<int>(first));
  executor().stage(batch, evaluation_feed(work_, images, std::move(samples)), loader_threads_);
  staged_step_ = -1;
  return first + batch.samples();
}

std::optional<StepTotals> Trainer::infer(const Dataset& images, bool averaged,
                                         const std::function<bool()>& wants_stop,
                                         const LogitSink& take) {
  StepTotals all;
  for (int64_t staged = stage_evaluation(images, 0), done = 0; done < images.size();) {
    done = staged;
    const auto stage_next = [&] {
      if (staged < images.size()) staged = stage_evaluation(images, staged);
    };
    const StepTotals totals =
        executor()
            .run({.requests = {wants_stop && wants_stop()}, .averaged = averaged}, stage_next)
            .totals;
    if (totals.stop_requests > 0) return std::nullopt;
    if (take) take(executor().logits());
    all.loss.merge(totals.loss);
    all.correct += totals.correct;
    all.correct_top5 += totals.correct_top5;
    all.samples += totals.samples;
  }
  return all;
}

bool Trainer::evaluate(const std::function<bool()>& wants_stop, bool keep_logits) {
  const Stopwatch stopwatch;
  std::vector<float> logits;
  const std::optional<StepTotals> totals = infer(*work_.data.eval, average_is_result(), wants_stop,
                                                 keep_logits ? appending_to(logits) : nullptr);
  if (!totals) return false;
  const bool has_other = work_.reports_both_weights();
  const std::optional<StepTotals> other =
      has_other ? infer(*work_.data.eval, !average_is_result(), wants_stop, nullptr) : StepTotals{};
  if (!other) return false;
  if (keep_logits) kept_logits_ = std::move(logits);
  const StepTotals& all = *totals;
  const double labels = static_cast<double>(all.samples) * work_.labels_of_sample();
  Log::Eval& eval = log().eval;
  eval.step.push_back(log().steps());
  eval.loss.push_back(all.loss.value() / labels);
  eval.correct.push_back(all.correct);
  eval.correct_top5.push_back(all.correct_top5);
  eval.samples.push_back(all.samples);
  eval.averaged.push_back(has_other && average_is_result() ? 1 : 0);
  eval.other_loss.push_back(other->loss.value() / labels);
  eval.other_correct.push_back(other->correct);
  eval.other_correct_top5.push_back(other->correct_top5);
  eval.seconds.push_back(stopwatch.seconds());
  return true;
}

std::vector<float> Trainer::test_logits() {
  if (auto kept = std::exchange(kept_logits_, std::nullopt)) return std::move(*kept);
  std::vector<float> all;
  classify(*work_.data.eval, appending_to(all));
  return all;
}

}  // namespace isotrain
