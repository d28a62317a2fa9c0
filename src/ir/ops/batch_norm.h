#pragma once

#include "ir/builder.h"
#include "ir/operand_bytes.h"
#include "ir/primitives/map_program.h"

namespace isotrain {

/// PyTorch's default.
inline constexpr double kBatchNormEpsilon = 1e-5;

/// BatchNorm over one grain, fused with an optional residual and an optional ReLU after that.
///
/// On a GPU a forward pass may have a last output of bytes, each with a bit for the elements of one
/// pack of y that are positive. That mask then takes the place of y in the gradient.
///
/// A plan may give a training pass without those an `activation`, whose argument is then never
/// stored. Its gradient computes that again, and takes the shift in the place of y.
struct BatchNorm final : Op {
  enum class Pass : uint8_t {
    /// x, scale, shift [, residual] -> y, saved (mean and 1/deviation), mean, unbiased variance
    Training,
    /// x, scale, shift, running mean, running variance [, residual] -> y
    Evaluation,
    /// dy, x, scale, saved [, y if relu] -> dx, dscale, dshift [, dresidual]
    Gradient,
    /// Of Evaluation: dy, scale, running variance [, y if relu] -> dx [, dresidual]
    FrozenGradient,
  };

  BatchNorm(Pass which, bool with_relu, double variance_epsilon = kBatchNormEpsilon)
      : pass(which), relu(with_relu), epsilon(variance_epsilon) {}

  /// The number that the residual has among the inputs of a forward pass.
  int residual_input() const { return pass == Pass::Training ? 3 : 5; }
  bool divides() const override { return true; }
  int rounds(const Signature& tiles, int parts) const override;
  std::string describe() const override;
  Norm norm() const override { return Norm::OfGrain; }
  int64_t workspace_bytes(const Signature& tiles, DeviceKind device) const override;
  GpuPasses gpu_passes(const OperandBytes& on) const override;
  void differentiate(Backward& backward) const override;

  Pass pass;
  bool relu;
  double epsilon;
  std::optional<Unary> activation;
};

/// Creates "NAME.weight", "NAME.bias", "NAME.running_mean" and "NAME.running_var". If the first two
/// are frozen, so are the others, and it normalizes by them in training too, unless it
/// `always_observes`.
ValueId batch_norm(Builder& b, const std::string& name, ValueId x,
                   double epsilon = kBatchNormEpsilon, bool always_observes = false,
                   double first_scale = 1);

/// Refuses a grain in which some BatchNorm would see too few values for a usable variance.
/// `remedy` ends the message.
void require_enough_values(const Network& network, int64_t grain_samples, std::string_view remedy);

}  // namespace isotrain
