#pragma once

#include "base/numerics/pages.h"
#include "ir/operand_bytes.h"
#include "ir/ops/conv.h"
#include "ir/optim/step_state.h"
#include "ir/parameter.h"

namespace isotrain {

// THOR (Chen et al., 2021) multiplies a layer's gradient by the inverses of two Kronecker factors:
// A, over its input patches, and G, over the gradients at its output. Each slice keeps the diagonal
// blocks of its own A and then of its own G, as square matrices that are padded with zeros.

inline constexpr int64_t kFactorWidth = 128;
inline constexpr int64_t kFactorElements = kFactorWidth * kFactorWidth;
inline constexpr int64_t kPagesPerFactor = kFactorElements / kPageElements;

/// The weights of linear layers and convolutions, unless they are shared or frozen.
inline bool is_preconditioned(const Parameter& parameter) {
  return parameter.positions > 0 && parameter.uses == 1 && parameter.trains();
}

/// The matrices of one slice of a weight.
struct FactorLayout {
  constexpr explicit FactorLayout(const Shape& weight)
      : depth(weight.h * weight.w * weight.c),
        outputs(weight.n),
        of_inputs(ceil_div(depth, kFactorWidth)),
        of_outputs(ceil_div(outputs, kFactorWidth)) {}

  constexpr Shape shape() const { return {.n = of_inputs + of_outputs, .c = kFactorElements}; }

  /// The width of the block that starts at `first`, along an axis of `length`.
  static constexpr int64_t width(int64_t first, int64_t length) {
    return length - first < kFactorWidth ? length - first : kFactorWidth;
  }

  int64_t depth, outputs;
  int64_t of_inputs, of_outputs;
};

/// What every rank keeps for each parameter.
struct LayerCurvature {
  double positions =
      0;  ///< T: the output pixels or tokens of a sample; 0 if it is not preconditioned
  double slices = 0;
  double elements = 0;
  double trace = 0;       ///< damped, at its last refresh; 0 before the first
  int64_t refreshes = 0;  ///< in the current step
  int64_t stopped = 0;

  /// The trace rule. One of the two factors is repeated in each slice.
  ISOTRAIN_HOST_DEVICE void check(const LayerSums& traces, const StepControl& control,
                                  bool may_stop) {
    if (positions == 0) return;
    const double scale = control.sum_scale;
    const double now = traces.first.value() * traces.second.value() * (scale * scale) / slices +
                       control.damping * elements;
    const double change = trace > 0 ? (now > trace ? now - trace : trace - now) / trace : 1;
    refreshes = stopped == 0 && change > 0.01 ? 1 : 0;
    if (may_stop && change < 0.001) stopped = 1;
    if (refreshes != 0) trace = now;
  }
};

/// dy, x, StepControl -> one grain's share of A and G, times the loss scale.
struct Factors final : Op {
  Factors(const ConvParams& over, bool of_mean_loss) : window(over), mean_loss(of_mean_loss) {}

  std::string describe() const override;
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  double flops(const Signature& tiles) const override;

  FactorLayout layout(const Signature& tiles) const;

  /// What turns a product into the share. dy carries the loss scale, and a mean's 1 / samples.
  static constexpr float scale(const StepControl& control, double positions, bool of_outputs,
                               bool of_mean) {
    const auto samples = static_cast<double>(control.samples);
    const double undone = of_outputs ? (of_mean ? samples : 1) / control.loss_scale : 1;
    return static_cast<float>(undone * undone / (samples * positions) * control.loss_scale);
  }

  ConvParams window;
  bool mean_loss;
};

/// factor sums, PageTags -> +LayerSums of every parameter: the traces of A and of G.
struct MeasureTraces final : ScratchlessOp {
  std::string describe() const override { return "measure_traces"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
};

/// LayerSums, StepControl, OptimizerClock -> +LayerCurvatures.
struct SelectRefreshes final : ScratchlessOp {
  explicit SelectRefreshes(bool stops_for_good) : may_stop(stops_for_good) {}
  std::string describe() const override {
    return may_stop ? "judge_layers or stop" : "judge_layers";
  }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  bool may_stop;
};

/// factor sums, PageTags, LayerCurvatures, StepControl, OptimizerClock -> +inverses of the damped
/// matrices, by Cholesky in double precision, for the layers that refresh.
struct Invert final : Op {
  std::string describe() const override { return "invert"; }
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
  double flops(const Signature& tiles) const override;
};

/// gradient sums -> the gradient in fp32.
struct SumsToFloat final : ScratchlessOp {
  std::string describe() const override { return "settle"; }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return on.once(); }
};

/// inverses -> +gradient of one slice: G^-1 gradient A^-1 / T.
struct Precondition final : Op {
  explicit Precondition(int64_t positions_of_layer) : positions(positions_of_layer) {}
  std::string describe() const override { return "precondition 1/" + std::to_string(positions); }
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override;
  double flops(const Signature& tiles) const override;
  int64_t positions;
};

/// The training graph with the factors of each preconditioned layer beside its gradient.
Graph with_factors(const Network& network);

}  // namespace isotrain
