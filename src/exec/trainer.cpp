#include "exec/trainer.h"

#include <cstring>
#include <numeric>

#include "exec/tensors.h"
#include "support/clock.h"

namespace isotrain {

Feed feed_from(const Workload& work, std::vector<int> samples, std::optional<int64_t> epoch) {
  const Dataset* data = (epoch ? work.data.train : work.data.eval).get();
  const auto shared = std::make_shared<const std::vector<int>>(std::move(samples));
  const auto input = [=, &work](int position, std::span<std::byte> memory) {
    const int sample = (*shared)[position];
    const RandomField random{work.job.seed, Purpose::Augmentation,
                             static_cast<uint32_t>(epoch.value_or(0)),
                             static_cast<uint32_t>(sample)};
    const Image image = epoch ? work.preprocessing.for_training(data->read(sample), random)
                              : work.preprocessing.for_evaluation(data->read(sample));
    std::memcpy(memory.data(), image.pixels.data(), memory.size());
  };
  return {input, [=](int position, std::span<std::byte> memory) {
            const std::int32_t label = data->label((*shared)[position]);
            std::memcpy(memory.data(), &label, sizeof(label));
          }};
}

Trainer::Trainer(const Workload& work, const Plan& plan, const Site& site, int loader_threads)
    : Learner(work.job, work.json, plan, site),
      work_(work),
      sampler_(work.sampler()),
      loader_threads_(loader_threads) {
  load_parameters(executor(), [&](int index) {
    const Parameter& parameter = work.network->parameters[index];
    auto loaded = work.weights ? work.weights->read(parameter) : std::nullopt;
    return loaded ? std::move(*loaded) : initial_value(parameter, index, work.job.seed);
  });
}

void Trainer::stage_training(int64_t step) {
  const std::span<const int> samples = sampler_.batch(step);
  executor().stage(
      work_.training_batch(count_of(samples)),
      feed_from(work_, {samples.begin(), samples.end()}, step / sampler_.steps_per_epoch()),
      loader_threads_);
  staged_step_ = step;
}

void Trainer::step(Progress& progress, const Requests& requests) {
  const Stopwatch stopwatch;
  const int64_t step = log().steps();
  if (staged_step_ != step) stage_training(step);
  learn(progress, stopwatch, requests, [&] {
    if (step + 1 < work_.steps) stage_training(step + 1);
  });
}

int64_t Trainer::stage_evaluation(int64_t first) {
  const Batch batch = work_.evaluation_batch(first);
  std::vector<int> samples(batch.samples());
  std::iota(samples.begin(), samples.end(), static_cast<int>(first));
  executor().stage(batch, feed_from(work_, std::move(samples), std::nullopt), loader_threads_);
  staged_step_ = -1;
  return first + batch.samples();
}

bool Trainer::evaluate(const std::function<bool()>& wants_stop) {
  const Stopwatch stopwatch;
  const int64_t size = work_.data.eval->size();
  StepTotals all;
  for (int64_t staged = stage_evaluation(0), done = 0; done < size;) {
    done = staged;
    const auto stage_next = [&] {
      if (staged < size) staged = stage_evaluation(staged);
    };
    const StepTotals totals =
        executor().run({.requests = {wants_stop && wants_stop()}}, stage_next).totals;
    if (totals.stop_requests > 0) return false;
    all.loss.merge(totals.loss);
    all.correct += totals.correct;
    all.correct_top5 += totals.correct_top5;
    all.samples += totals.samples;
  }
  Log::Eval& eval = log().eval;
  eval.step.push_back(log().steps());
  eval.loss.push_back(all.loss.value() / static_cast<double>(all.samples));
  eval.correct.push_back(all.correct);
  eval.correct_top5.push_back(all.correct_top5);
  eval.samples.push_back(all.samples);
  eval.seconds.push_back(stopwatch.seconds());
  return true;
}

std::vector<float> Trainer::test_logits() {
  std::vector<float> all;
  for (int64_t first = 0; first < work_.data.eval->size();) {
    first = stage_evaluation(first);
    executor().run();
    const std::vector<float> batch = executor().logits();
    all.insert(all.end(), batch.begin(), batch.end());
  }
  return all;
}

}  // namespace isotrain
