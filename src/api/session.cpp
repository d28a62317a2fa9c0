#include "isotrain/session.h"

#include <nlohmann/json.hpp>
#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "api/calls.h"
#include "api/definition.h"
#include "backend/cpu/borrowed_thread.h"
#include "base/clock.h"
#include "comm/agreement.h"
#include "config/difference.h"
#include "ir/optim/update_rule.h"
#include "runtime/tensors.h"
#include "train/checkpoint.h"
#include "train/memory_check.h"
#include "train/planning.h"
#include "train/run.h"
#include "train/train_engine.h"

namespace isotrain {

namespace {

/// Writes the samples of a dense array from `first` on, and zeros beyond its end.
InputWriter samples_of(std::span<const std::byte> all, int64_t first) {
  return [=](int position, std::span<std::byte> memory) {
    const size_t start = (first + position) * memory.size();
    std::ranges::fill(memory, std::byte{0});
    if (start < all.size()) std::ranges::copy(all.subspan(start, memory.size()), memory.begin());
  };
}

Feed feed_of(std::span<const std::byte> inputs, std::span<const std::byte> labels,
             int64_t first = 0) {
  return {{kImagesInput, samples_of(inputs, first)},
          {kLabelsInput, samples_of(labels, first)},
          {kTargetsInput, samples_of(labels, first)}};
}

std::span<const std::byte> bytes_in(const std::string& text) {
  return std::as_bytes(std::span(text));
}

template <class Scalar>
std::span<const std::byte> bytes_in(const Scalar& value) {
  return std::as_bytes(std::span(&value, 1));
}

/// The map of a TrainingState that holds a tensor.
template <class State>
auto& map_for(State& state, const TensorId& id) {
  if (id.kind == TensorId::Kind::OptimizerState) return state.moments[id.state];
  if (id.kind == TensorId::Kind::Average) return state.averages;
  return id.kind == TensorId::Kind::Inverses ? state.inverses : state.weights;
}

}  // namespace

World::World() = default;

bool World::is_root() const { return !processes_ || processes_->is_root(); }

struct Session::Implementation {
  Implementation(const ModelDefinition& model, const Settings& settings, World processes,
                 bool divides_as_format_1 = false)
      : world(std::move(processes)), asked_model(model), asked_settings(settings) {
    asked_model.start = {};
    transport = WorldAccess::open(world, [&] { return layout_of(settings).ranks(); });
    require_same_call(*transport, "the making of a session", {});
    std::string job_json;
    std::optional<Definition> definition;
    together(*transport, [&] {
      definition.emplace(model, settings, divides_as_format_1);
      job = definition->job;
      job_json = definition->job_json;
      backend = open_backend(definition->device, definition->kernels, job.precision).backend;
    });
    const Target target = target_of(*backend, *transport);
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
    require_same(
        *transport, "layout",
        nlohmann::ordered_json{{"layout", to_unicode(to_string(plan.layout))},
                               {"batch_sizes", join_numbers(settings.other_batch_sizes, ",")}}
            .dump());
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

  bool is_in_fork() const { return ::getpid() != process; }

  /// Each public call starts with this, since it may come from any thread, in any state.
  [[nodiscard]] cpu::BorrowedThread enter(
      const char* call, std::initializer_list<std::span<const std::byte>> arguments = {}) const {
    if (is_in_fork() && !survives_a_fork())
      refuse(
          "{} was called after a fork, which a session's threads, GPU and MPI do not survive; make "
          "the session in "
          "this process, or start it by spawn",
          call);
    require_same_call(*transport, call, arguments);
    backend->enter_thread();
    return {};
  }

  bool survives_a_fork() const {
    return plan.threads() == 1 && plan.device == DeviceKind::Cpu &&
           transport->local_ranks().size() == transport->ranks();
  }

  TensorId id_of(const std::string& name, Weights which) const {
    require_kept(which);
    return {index_of(name),
            which == Weights::Average ? TensorId::Kind::Average : TensorId::Kind::Value};
  }

  void require_kept(Weights which) const {
    if (which == Weights::Average && !job.model_ema_decay)
      refuse("the session keeps no average; give it --model-ema-decay");
  }

  const std::vector<Parameter>& parameters() const { return plan.network->parameters; }

  int index_of(const std::string& name) const {
    const auto found = std::ranges::find(parameters(), name, &Parameter::name);
    if (found == parameters().end())
      refuse("the model has no weight {}; Session::names lists them", name);
    return static_cast<int>(found - parameters().begin());
  }

  void require_length(int index, size_t given, int64_t elements) const {
    if (std::cmp_not_equal(given, elements))
      refuse("{} has {} elements, and {} were given", parameters()[index].name, elements, given);
  }

  Batch prediction_batch() const { return Batch::for_evaluation(job.batch_size, job.grain); }

  const Graph& graph() const { return plan.network->training; }
  int64_t elements_of(ValueId id) const { return graph().values[id].tile(0, 1).elements(); }
  int64_t outputs() const { return elements_of(graph().logits); }

  int samples_in(std::span<const float> inputs) const {
    const int64_t each = elements_of(graph().input(kImagesInput));
    if (std::ssize(inputs) % each != 0)
      refuse("a sample has {} inputs, and {} are no whole number of samples", each, inputs.size());
    return static_cast<int>(std::ssize(inputs) / each);
  }

  /// From the root to all processes.
  std::vector<float> everywhere(const std::vector<float>& on_root) const {
    const std::string bytes = transport->all_gather(
        {reinterpret_cast<const char*>(on_root.data()), on_root.size() * sizeof(float)})[0];
    std::vector<float> values(bytes.size() / sizeof(float));
    std::memcpy(values.data(), bytes.data(), bytes.size());
    return values;
  }

  std::vector<float> read(const TensorId& id) const {
    return everywhere(read_tensor(engine->executor(), id));
  }

  void require_classes(std::span<const int> labels) const {
    for (const int label : labels) {
      if (label < 0 || label >= outputs())
        refuse("the label {} is not among the model's classes, 0 to {}", label, outputs() - 1);
    }
  }

  /// Labels and targets both have four bytes.
  StepReport step(std::span<const float> inputs, Loss loss, std::span<const std::byte> labels) {
    const Stopwatch stopwatch;
    const auto thread = enter("step", {std::as_bytes(inputs), labels});
    if (loss == Loss::CrossEntropy)
      require_classes({reinterpret_cast<const int*>(labels.data()), labels.size() / 4});
    const bool has_end = job.sched != RateSchedule::Constant && job.sched != RateSchedule::Step;
    if (has_end && engine->steps() >= job.steps)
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
    const int64_t wanted =
        loss == Loss::Sum
            ? 0
            : samples *
                  (loss == Loss::CrossEntropy ? 1 : elements_of(graph().input(kTargetsInput)));
    if (std::ssize(labels) != 4 * wanted)
      refuse("{} need {} labels or targets, and {} were given", counted(samples, "sample"), wanted,
             labels.size() / 4);

    engine->executor().stage(batch, feed_of(std::as_bytes(inputs), labels));
    Progress silent(nullptr, 0, 0);
    has_gradient = false;
    publicly([&] { engine->learn(silent, stopwatch); });
    const Log::Train& train = engine->log().train;
    has_gradient = train.skipped.back() == 0;
    return {train.loss.back(),       train.correct.back(),      train.grad_norm.back(),
            train.loss_scale.back(), train.skipped.back() != 0, train.digest.back()};
  }

  // Each refers to those before it.
  World world;
  ModelDefinition asked_model;
  Settings asked_settings;
  std::unique_ptr<Backend> backend;
  std::unique_ptr<Transport> transport;
  Job job;
  Plan plan;
  std::unique_ptr<DeviceContext> context;
  std::unique_ptr<TrainEngine> engine;
  bool has_gradient = false;
  pid_t process = ::getpid();
};

Session::Session(const ModelDefinition& model, const Settings& settings, World world) {
  const cpu::BorrowedThread thread;
  publicly([&] {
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
  return implementation_->step(inputs, Loss::Sum, {});
}

std::vector<float> Session::predict(std::span<const float> inputs, Weights which) {
  const auto thread = implementation_->enter("predict", {std::as_bytes(inputs), bytes_in(which)});
  const Implementation& self = *implementation_;
  self.require_kept(which);
  const int samples = self.samples_in(inputs);
  Executor& executor = self.engine->executor();
  std::vector<float> outputs;
  for (int first = 0; first < samples; first += self.job.batch_size) {
    executor.stage(self.prediction_batch(), feed_of(std::as_bytes(inputs), {}, first));
    executor.run({.averaged = which == Weights::Average});
    const std::vector<float> batch = self.everywhere(executor.logits());
    outputs.insert(outputs.end(), batch.begin(), batch.end());
  }
  outputs.resize(samples * self.outputs());
  return outputs;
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

TrainingState Session::state() const {
  const auto thread = implementation_->enter("state");
  const Implementation& self = *implementation_;
  const TrainEngineState learned = self.engine->state();
  TrainingState state;
  state.moments.resize(UpdateRule::of(self.job).state_tensors);
  state.steps = learned.steps;
  state.updates = learned.clock.updates;
  state.beta1_power = learned.clock.beta1_power;
  state.beta2_power = learned.clock.beta2_power;
  state.loss_scale = learned.loss_scale.dynamic ? learned.loss_scale.value : 0;
  state.steps_since_overflow = learned.loss_scale.clean_steps;
  state.sum_exponent = learned.sum_range.exponent;
  state.calm_steps = learned.sum_range.calm_steps;
  for (const LayerCurvature& layer : read_curvature(self.engine->executor()))
    state.traces.push_back(layer.stopped != 0 ? -layer.trace : layer.trace);
  for (const StateTensor& tensor : state_tensors(self.plan))
    map_for(state, tensor.id)[self.parameters()[tensor.id.parameter].name] = self.read(tensor.id);
  return state;
}

void Session::load_state(const TrainingState& state) {
  const auto thread = implementation_->enter("load_state", {bytes_in(state.steps)});
  const Implementation& self = *implementation_;
  std::vector<LayerCurvature> layers = read_curvature(self.engine->executor());
  if (count_of(state.moments) != UpdateRule::of(self.job).state_tensors ||
      state.traces.size() != layers.size()) {
    refuse("the state is of another optimizer; use the same one");
  }
  int exponent = 0;
  const bool sound_scale =
      state.loss_scale == 0 ||
      (std::frexp(state.loss_scale, &exponent) == 0.5 && state.loss_scale <= kLargestLossScale);
  if (std::min<int64_t>({state.steps, state.updates, state.steps_since_overflow, state.sum_exponent,
                         state.calm_steps}) < 0 ||
      !sound_scale) {
    refuse(
        "the state has a negative count, or a loss scale that is no power of two up to 2^40; give "
        "one from state()");
  }
  const auto values_of = [&](const StateTensor& tensor) -> const std::vector<float>& {
    const std::string& name = self.parameters()[tensor.id.parameter].name;
    const TrainingState::Tensors& given = map_for(state, tensor.id);
    if (!given.contains(name)) refuse("the state lacks {}; give one of the same model", name);
    return given.at(name);
  };
  const std::vector<StateTensor> tensors = state_tensors(self.plan);
  for (const StateTensor& tensor : tensors)
    self.require_length(tensor.id.parameter, values_of(tensor).size(), tensor.elements);
  for (const StateTensor& tensor : tensors)
    write_tensor(self.engine->executor(), tensor.id, [&] { return values_of(tensor); });
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].trace = std::abs(state.traces[i]);
    layers[i].stopped = state.traces[i] < 0 ? 1 : 0;
  }
  if (!layers.empty()) write_curvature(self.engine->executor(), layers);
  LossScale scale = LossScale::of(self.job);
  if (scale.dynamic && state.loss_scale > 0)
    scale = {state.loss_scale, true, state.steps_since_overflow};
  self.engine->restore(
      {state.steps,
       {0, state.updates, state.beta1_power, state.beta2_power},
       scale,
       0,
       {std::min<int64_t>(state.sum_exponent, SumRange::kMostExponent - std::ilogb(scale.value)),
        state.calm_steps}});
}

std::int64_t Session::steps() const { return implementation_->engine->steps(); }
std::int64_t Session::updates() const { return implementation_->engine->updates(); }

void Session::save_checkpoint(const std::string& path) {
  const auto thread = implementation_->enter("save_checkpoint");
  const Implementation& self = *implementation_;
  const Path file = resolved(path);
  const Path partial = file.string() + ".partial";
  const auto on_root = [&](const std::function<void()>& work) {
    together(*self.transport, self.transport->is_root() ? work : [] {});
  };
  self.engine->record_memory();
  publicly([&] {
    on_root([&] {
      require_new_file(file, true);
      if (is_stream(file)) refuse("{} is a pipe or a device; a checkpoint needs a file", path);
      if (is_log(file)) refuse("{} is a log; give the checkpoint another name", path);
    });
    write_checkpoint(partial, *self.engine);
    on_root([&] {
      replace_file(file,
                   [&](const Path& temporary) { std::filesystem::rename(partial, temporary); });
    });
  });
}

void Session::load_checkpoint(const std::string& path) {
  const auto thread = implementation_->enter("load_checkpoint");
  std::unique_ptr<Implementation> remade;
  publicly([&] {
    const Implementation& now = *implementation_;
    std::optional<bool> divides_as_format_1;
    together(*now.transport, [&] {
      require_readable(path);
      require_intact_checkpoint(path);
      const std::string stored = read_checkpoint_log(path).job;
      const auto fields = job_difference(stored, now.engine->log().job);
      if (!fields) return;
      // How a model is divided is part of its bits, so a run goes on as it began.
      for (const bool earlier : {true, false}) {
        if (!job_difference(stored,
                            Definition(now.asked_model, now.asked_settings, earlier).job_json))
          divides_as_format_1 = earlier;
      }
      if (!divides_as_format_1)
        refuse("{} is of another job, which differs in {}; make the session as that one was", path,
               *fields);
    });
    if (divides_as_format_1)
      remade = std::make_unique<Implementation>(now.asked_model, now.asked_settings, now.world,
                                                *divides_as_format_1);
    TrainEngine& engine = *(remade ? remade : implementation_)->engine;
    const Log fresh = engine.log();
    isotrain::load_checkpoint(path, engine, LogExtent::Any);
    engine.log().layout = fresh.layout;
    engine.log().environment = fresh.environment;
  });
  if (remade) implementation_ = std::move(remade);
  implementation_->has_gradient = false;
}

void Session::write_log(const std::string& path) {
  const auto thread = implementation_->enter("write_log");
  const Implementation& self = *implementation_;
  self.engine->record_memory();
  Log log = self.engine->log();
  log.planned_steps = log.steps();
  log.finished = 1;
  publicly([&] {
    together(*self.transport, [&] {
      if (!self.transport->is_root()) return;
      require_new_file(std::filesystem::absolute(path), true);
      if (is_checkpoint(path)) refuse("{} is a checkpoint; give the log another name", path);
      isotrain::write_log(path, log);
    });
  });
}

}  // namespace isotrain
