#include "ir/ops/batch_norm.h"

#include <algorithm>
#include <array>

#include "base/errors.h"
#include "base/text.h"
#include "ir/autodiff.h"
#include "ir/primitives/views.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

namespace {

constexpr int64_t kFewestValues = 8;

ValueId statistic(Builder& b, std::string name, ValueId like, double start, bool frozen) {
  if (std::ranges::count(b.parameters(), name, &Parameter::name) > 0) {
    refuse("{} would be observed in two places; give each BatchNorm a name of its own", name);
  }
  Parameter parameter = b.parameters()[b.value(like).parameter];
  parameter.name = std::move(name);
  parameter.initializer = Initializer::constant(start);
  parameter.statistic = true;
  parameter.group.frozen = frozen;
  return b.parameter(std::move(parameter));
}

Value batch_statistic_of(Value running) {
  running.role = Role::BatchStatistic;
  return running;
}

}  // namespace

std::string BatchNorm::describe() const {
  return fmt::format("batch_norm{}{}{}",
                     std::array{"", "_eval", "_grad", "_eval_grad"}.at(static_cast<size_t>(pass)),
                     activation ? " then " + MapStep::unary(*activation).describe()
                                : std::string(relu ? " relu" : ""),
                     epsilon == kBatchNormEpsilon ? "" : fmt::format(" e{}", epsilon));
}

void BatchNorm::differentiate(Backward& backward) const {
  const bool frozen = pass == Pass::Evaluation;
  const ValueId dy = backward.output_gradient();
  std::vector operands =
      frozen ? std::vector{dy, backward.input(1), backward.input(4)}
             : std::vector{dy, backward.input(0), backward.input(1), backward.output(1)};
  if (relu) operands.push_back(backward.output(0));
  std::vector gradients = frozen ? std::vector{0} : std::vector{0, 1, 2};
  if (backward.inputs() > residual_input()) gradients.push_back(residual_input());
  backward.emit(make_op<BatchNorm>(frozen ? Pass::FrozenGradient : Pass::Gradient, relu, epsilon),
                operands, gradients);
}

ValueId batch_norm(Builder& b, const std::string& name, ValueId x, double epsilon,
                   bool always_observes, double first_scale) {
  x = b.by_channels(for_each_sample({b, x}));
  const ValueId scale =
      b.channel_parameter(name + ".weight", x, Initializer::constant(first_scale));
  const ValueId shift = b.channel_parameter(name + ".bias", x, Initializer::constant(0));
  const bool frozen =
      !always_observes && !b.value(scale).differentiable && !b.value(shift).differentiable;
  const ValueId mean = statistic(b, name + ".running_mean", scale, 0, frozen);
  const ValueId variance = statistic(b, name + ".running_var", scale, 1, frozen);

  std::vector inputs{x, scale, shift};
  std::vector outputs{b.like(x)};
  const bool training = b.mode() == Mode::Training && !frozen;
  if (training) {
    Value saved = b.like(x, [](Shape& tile) { tile = {.w = 2, .c = tile.c}; });
    saved.per_sample = false;
    outputs.insert(outputs.end(), {saved, batch_statistic_of(b.value(mean)),
                                   batch_statistic_of(b.value(variance))});
  } else {
    inputs.insert(inputs.end(), {mean, variance});
  }
  const auto pass = training ? BatchNorm::Pass::Training : BatchNorm::Pass::Evaluation;
  return b.apply(make_op<BatchNorm>(pass, false, epsilon), inputs, outputs);
}

void require_enough_values(const Network& network, int64_t grain_samples, std::string_view remedy) {
  const Graph& graph = network.training;
  for (const Block& block : graph.blocks) {
    for (const Node& node : block.forward) {
      const auto* norm = dynamic_cast<const BatchNorm*>(node.op.get());
      if (norm == nullptr || norm->pass != BatchNorm::Pass::Training) continue;
      const int64_t values = graph.values[node.inputs[0]].tile(0, grain_samples).rows();
      if (values < kFewestValues) {
        refuse("in a grain of {}, BatchNorm in {} would see {} a channel, and it needs {}; {}",
               counted(grain_samples, "sample"), block.name, counted(values, "value"),
               kFewestValues, remedy);
      }
    }
  }
}

int BatchNorm::rounds(const Signature& tiles, int parts) const {
  const bool has_sums = pass == Pass::Training || pass == Pass::Gradient;
  return has_sums ? column_sums_rounds(tiles.inputs[0], parts) : 1;
}

int64_t BatchNorm::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  return column_sums_workspace(tiles.inputs[0], device);
}

GpuPasses BatchNorm::gpu_passes(const OperandBytes& on) const {
  const int64_t y = on.tiles().inputs[0].bytes();
  if (pass == BatchNorm::Pass::Training)
    return {3, on.in(0) + on.again(0) + on.in(3) + y + on.out(4)};
  if (pass == BatchNorm::Pass::Evaluation) return {2, on.in(0) + on.in(5) + y + on.out(1)};
  if (pass == BatchNorm::Pass::FrozenGradient) return {2, on.in(0) + on.in(3) + y + on.out(1)};
  // The second pass takes the residual's gradient for dy, if there is one.
  const int64_t upstream = on.in(0) + (relu ? on.in(4) : 0);
  return {3, upstream + (on.outputs() == 4 ? 2 * y : upstream) + 3 * y};
}

}  // namespace isotrain
