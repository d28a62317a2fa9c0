#pragma once

#include "ir/builder.h"

namespace isotrain {

/// x, bias [, residual] -> (x + bias) + residual.
struct Bias final : Op {
  std::string describe() const override { return "bias"; }
  void differentiate(Backward& backward) const override;
};

/// x -> the sum of its rows: the gradient of a bias.
struct SumRows final : Op {
  std::string describe() const override { return "sum_rows"; }
};

struct BiasOptions {
  ValueId residual = kNoValue;
  int groups = 1;  ///< as in the layer that made `x`
};

/// Creates "NAME.bias", which starts at zero.
ValueId bias(Builder& b, const std::string& name, ValueId x, const BiasOptions& options = {});

/// The end of a residual branch: the bias, the job's dropout, drop-path at a rate, and the
/// residual.
ValueId end_branch(Builder& b, const std::string& name, ValueId x, ValueId residual,
                   double drop_path);

}  // namespace isotrain
