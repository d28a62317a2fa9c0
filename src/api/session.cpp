#include "isotrain/session.h"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "api/calls.h"
#include "api/definition.h"
#include "api/session_implementation.h"
#include "backend/cpu/borrowed_thread.h"
#include "base/clock.h"
#include "comm/agreement.h"
#include "config/cli/json_text.h"
#include "ir/primitives/gather.h"
#include "runtime/tensors.h"
#include "train/memory_check.h"
#include "train/planning.h"
#include "train/run.h"
#include "train/train_engine.h"

namespace isotrain {

World::World() = default;

bool World::is_root() const { return !processes_ || processes_->is_root(); }

Feed Session::Implementation::feed_of(std::span<const float> inputs,
                                      std::span<const std::byte> labels, int64_t first) const {
  Feed feed{{kClassWeightsInput, [this](int /*position*/, std::span<std::byte> memory) {
               std::ranges::copy(std::as_bytes(std::span(asked_model.class_weights)),
                                 memory.begin());
             }}};
  SampleLayout(graph(), numbered_input).add_to(feed, std::as_bytes(inputs), first);
  answers().add_to(feed, labels);
  return feed;
}

Session::Implementation::Implementation(const ModelDefinition& model, const Settings& settings,
                                        World processes, bool divides_as_format_1)
    : world(std::move(processes)), asked_model(model), asked_settings(settings) {
  asked_model.start = {};
  transport = WorldAccess::open(world, [&] { return layout_of(settings).ranks(); });
  require_same_call(*transport, "the making of a session", {});
  std::string job_json;
  std::unique_ptr<const Definition> definition;
  together(*transport, [&] {
    definition = std::make_unique<const Definition>(model, settings, divides_as_format_1);
    job = definition->job;
    job_json = definition->job_json;
  });
  RankDevice device = open_device("isotrain", definition->running, job.precision, *transport);
  backend = std::move(device.backend);
  const Target& target = device.target;
  together(*transport, [&] {
    const Definition& asked = *definition;
    std::vector<Batch> batches;
    batches.reserve(asked.batch_sizes.size() + 1);
    for (const int size : asked.batch_sizes)
      batches.push_back(Batch::for_training(size, job.grain));
    batches.push_back(prediction_batch());
    plan = make_plan(asked.network, job, layout_for(target, asked.layout, transport->ranks()),
                     batches, target);
  });
  require_same(*transport, "job", job_json);
  require_same(*transport, "layout",
               json_text(nlohmann::ordered_json{
                   {"layout", to_unicode(to_string(plan.layout))},
                   {"batch_sizes", join_numbers(settings.other_batch_sizes, ",")}}));
  require_same_environment(*transport, backend->environment());
  check_memory_together(plan, transport->local_ranks(), *transport);

  context = std::make_unique<DeviceContext>(plan, *backend, *transport);
  together(*transport, [&] {
    engine = std::make_unique<TrainEngine>(job, job_json, plan, *context);
    load_parameters(engine->executor(), [&](int index) {
      return starting_value(model.start, *plan.network, index, job.seed);
    });
  });
  Progress warnings(transport->is_root() ? stderr : nullptr, 0, 0);
  engine->agree_on_engines(warnings);
}

StepReport Session::Implementation::step(std::span<const float> inputs, Loss loss,
                                         std::span<const std::byte> labels) {
  const Stopwatch stopwatch;
  const auto thread = enter("step", {std::as_bytes(inputs), labels});
  const bool has_end = job.sched != RateSchedule::Constant && job.sched != RateSchedule::Step;
  if (has_end && !rate && engine->steps() >= job.steps)
    refuse(
        "the learning rate's schedule has ended with step {}; make the session with more --steps",
        engine->steps());
  if (loss != plan.network->loss) {
    refuse("this model's loss takes {}",
           std::array{"a label for each sample", "a target for each output", "only the inputs",
                      "a probability for each class", "a probability for each output",
                      "a target for each sample"}
               .at(static_cast<size_t>(plan.network->loss)));
  }
  const int samples = samples_in(inputs);
  const Batch batch = Batch::for_training(samples, job.grain);
  if (std::ranges::count(plan.programs, batch, &Program::batch) == 0) {
    refuse(
        "a batch of {} was not planned; set --batch-size, or add it to "
        "Settings::other_batch_sizes",
        samples);
  }
  const int64_t wanted = samples * answers().elements();
  if (std::ssize(labels) != 4 * wanted)
    refuse("{} need {} labels or targets, and {} were given", counted(samples, "sample"), wanted,
           labels.size() / 4);

  StepChoices choices{rate};
  std::optional<ClassLabels> classes;
  if (loss == Loss::CrossEntropy) {
    classes.emplace(std::span(reinterpret_cast<const int*>(labels.data()), wanted),
                    graph().values[graph().logits].channels(), asked_model);
    labels = std::as_bytes(std::span(classes->labels));
    choices.normalizer = classes->weight;
  }
  engine->executor().stage(batch, feed_of(inputs, labels));
  Progress silent(nullptr, 0, 0);
  has_gradient = false;
  translate_errors([&] { engine->learn(silent, stopwatch, {}, {}, choices); });
  const Log::Train& train = engine->log().train;
  has_gradient = train.skipped.back() == 0;
  return {train.loss.back(),       train.correct.back(),      train.grad_norm.back(),
          train.loss_scale.back(), train.skipped.back() != 0, train.digest.back()};
}

Session::Session(const ModelDefinition& model, const Settings& settings, World world) {
  const cpu::BorrowedThread thread;
  translate_errors([&] {
    implementation_ = std::make_unique<Implementation>(model, settings, std::move(world));
  });
}

Session::Session(Session&&) noexcept = default;
Session& Session::operator=(Session&&) noexcept = default;

Session::~Session() {
  // It would wait for threads that only the parent has.
  if (implementation_ && implementation_->is_in_fork() && !implementation_->survives_a_fork())
    std::ignore = implementation_.release();
}

StepReport Session::step(std::span<const float> inputs, std::span<const int> labels) {
  return implementation_->step(inputs, Loss::CrossEntropy, std::as_bytes(labels));
}

StepReport Session::step(std::span<const float> inputs, std::span<const float> targets) {
  const Loss loss = implementation_->plan.network->loss;
  const bool takes_targets = loss != Loss::CrossEntropy && loss != Loss::Sum;
  return implementation_->step(inputs, takes_targets ? loss : Loss::SquaredError,
                               std::as_bytes(targets));
}

StepReport Session::step(std::span<const float> inputs) {
  const bool is_custom = implementation_->plan.network->loss == Loss::Custom;
  return implementation_->step(inputs, is_custom ? Loss::Custom : Loss::Sum, {});
}

void Session::set_learning_rate(std::optional<double> rate) {
  const auto thread = implementation_->enter("set_learning_rate", {bytes_in(rate.value_or(-1))});
  if (rate && (*rate < 0 || !std::isfinite(*rate)))
    refuse("the learning rate is {}; give a finite one from 0 on", *rate);
  implementation_->rate = rate;
}

std::vector<float> Session::predict(std::span<const float> inputs, Weights which) {
  const auto thread = implementation_->enter("predict", {std::as_bytes(inputs), bytes_in(which)});
  const Implementation& self = *implementation_;
  self.require_kept(which);
  const int samples = self.samples_in(inputs);
  Executor& executor = self.engine->executor();
  std::vector<float> outputs;
  for (int first = 0; first < samples; first += self.job.batch_size) {
    executor.stage(self.prediction_batch(), self.feed_of(inputs, {}, first));
    executor.run({.averaged = which == Weights::Average});
    const std::vector<float> batch = self.everywhere(executor.logits());
    outputs.insert(outputs.end(), batch.begin(), batch.end());
  }
  outputs.resize(samples * self.outputs());
  if (takes_indices(self.plan.network->evaluation) &&
      std::ranges::any_of(outputs, [](float value) { return std::isnan(value); }))
    fail("an output is not a number; look for an index that is out of range");
  if (self.plan.network->loss != Loss::CrossEntropy) return outputs;
  const int64_t classes = self.graph().values[self.graph().logits].channels();
  const int64_t places = self.outputs() / classes;
  std::vector<float> classes_first(outputs.size());
  for (int64_t i = 0; i < std::ssize(outputs); ++i) {
    const int64_t within = i % self.outputs();
    classes_first[i - within + within % classes * places + within / classes] = outputs[i];
  }
  return classes_first;
}

std::vector<std::string> Session::names() const {
  std::vector<std::string> all;
  for (const Parameter& parameter : implementation_->parameters()) all.push_back(parameter.name);
  return all;
}

std::vector<std::int64_t> Session::shape(const std::string& name) const {
  return implementation_->parameters()[implementation_->index_of(name)].dims;
}

std::vector<float> Session::weight(const std::string& name, Weights which) const {
  const auto thread = implementation_->enter("weight", {bytes_in(name), bytes_in(which)});
  return implementation_->read(implementation_->id_of(name, which));
}

void Session::set_weight(const std::string& name, std::span<const float> values, Weights which) {
  const auto thread = implementation_->enter(
      "set_weight", {bytes_in(name), std::as_bytes(values), bytes_in(which)});
  const Implementation& self = *implementation_;
  const TensorId id = self.id_of(name, which);
  self.require_length(id.parameter, values.size(),
                      self.parameters()[id.parameter].shape.elements());
  const auto given = [&] { return std::vector(values.begin(), values.end()); };
  const bool is_frozen =
      self.parameters()[id.parameter].group.frozen;  // and so has no average of its own
  write_tensor(self.engine->executor(), is_frozen ? TensorId{id.parameter} : id, given);
  // Before the first update, the average is the weights.
  if (self.job.model_ema_decay && self.engine->updates() == 0 && !is_frozen)
    write_tensor(self.engine->executor(), {id.parameter, TensorId::Kind::Average}, given);
}

std::vector<float> Session::gradient(const std::string& name) const {
  const auto thread = implementation_->enter("gradient", {bytes_in(name)});
  const int index = implementation_->index_of(name);
  if (implementation_->parameters()[index].statistic)
    refuse("{} is a running statistic, and has no gradient", name);
  if (!implementation_->parameters()[index].trains())
    refuse("{} is frozen, and has no gradient", name);
  if (!implementation_->has_gradient)
    refuse("there is no gradient before the first step, or after one that was skipped");
  return implementation_->read({index, TensorId::Kind::Gradient});
}

std::int64_t Session::steps() const { return implementation_->engine->steps(); }
std::int64_t Session::updates() const { return implementation_->engine->updates(); }

}  // namespace isotrain
