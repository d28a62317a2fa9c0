#pragma once

#include <unistd.h>

#include <cstring>

#include "api/calls.h"
#include "api/samples.h"
#include "backend/cpu/borrowed_thread.h"
#include "isotrain/session.h"
#include "runtime/tensors.h"
#include "train/train_engine.h"

namespace isotrain {

inline std::span<const std::byte> bytes_in(const std::string& text) {
  return std::as_bytes(std::span(text));
}

template <class Scalar>
std::span<const std::byte> bytes_in(const Scalar& value) {
  return std::as_bytes(std::span(&value, 1));
}

struct Session::Implementation {
  Implementation(const ModelDefinition& model, const Settings& settings, World processes,
                 bool divides_as_format_1 = false);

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
  int64_t outputs() const {
    const Graph& evaluation = plan.network->evaluation;
    return evaluation.values[evaluation.logits].whole().elements();
  }

  /// What the loss takes: labels or targets.
  SampleLayout answers() const {
    return {graph(), plan.network->loss != Loss::CrossEntropy ? numbered_target : [](int number) {
              return std::string(number == 0 ? kLabelsInput : "");
            }};
  }

  Feed feed_of(std::span<const float> inputs, std::span<const std::byte> labels,
               int64_t first = 0) const;

  int samples_in(std::span<const float> inputs) const {
    const int64_t each = SampleLayout(graph(), numbered_input).elements();
    if (std::ssize(inputs) % each != 0)
      refuse("a sample has {} inputs, and {} are no whole number of samples", each, inputs.size());
    return static_cast<int>(std::ssize(inputs) / each);
  }

  /// Broadcasts the root's values to all processes.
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

  /// Labels and targets both have four bytes.
  StepReport step(std::span<const float> inputs, Loss loss, std::span<const std::byte> labels);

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
  std::optional<double> rate;
  bool has_gradient = false;
  pid_t process = ::getpid();
};

}  // namespace isotrain
