#include <cmath>

#include "api/session_implementation.h"
#include "ir/optim/update_rule.h"

namespace isotrain {

namespace {

/// The map of a TrainingState that holds a tensor.
template <class State>
auto& map_for(State& state, const TensorId& id) {
  if (id.kind == TensorId::Kind::OptimizerState) return state.moments[id.state];
  if (id.kind == TensorId::Kind::Average) return state.averages;
  return id.kind == TensorId::Kind::Inverses ? state.inverses : state.weights;
}

}  // namespace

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

}  // namespace isotrain
