#pragma once

#include <functional>
#include <vector>

#include "ir/optim/thor.h"
#include "runtime/executor.h"

namespace isotrain {

// The logical tensors of a run, as PyTorch would hold them, whatever the layout has made of them.
// One passes through a process at a time.

/// What is kept for each weight. A running statistic has only its value.
enum class Facet : uint8_t {
  Value,
  FirstMoment,
  SecondMoment,
  Gradient,
  Inverses,  ///< THOR's matrices, slice after slice
};

int64_t logical_elements(const Parameter& parameter, Facet facet);

/// Collective: the tensor on the root, and nothing elsewhere. A value is the fp32 master. A
/// gradient is that of the last training step, before clipping.
std::vector<float> read_tensor(const Executor& executor, int parameter, Facet facet = Facet::Value);

/// Sets anything but a gradient. `logical` is called only if some local rank holds part of it.
void write_tensor(Executor& executor, int parameter, Facet facet,
                  const std::function<std::vector<float>()>& logical);

/// Sets the value of every parameter.
void load_parameters(Executor& executor, const std::function<std::vector<float>(int)>& value_of);

/// Empty unless the optimizer is THOR.
std::vector<LayerCurvature> read_curvature(const Executor& executor);
void write_curvature(Executor& executor, std::span<const LayerCurvature> layers);

OptimizerClock read_clock(const Executor& executor);
void write_clock(Executor& executor, const OptimizerClock& clock);

}  // namespace isotrain
