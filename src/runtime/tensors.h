#pragma once

#include <functional>
#include <vector>

#include "ir/optim/thor.h"
#include "runtime/executor.h"

namespace isotrain {

// The logical tensors of a run, as PyTorch would hold them, whatever the layout has made of them.
// One passes through a process at a time.

/// One of the tensors that are kept for a parameter.
struct TensorId {
  enum class Kind : uint8_t {
    Value,     ///< the fp32 master
    Gradient,  ///< of the last training step, before clipping
    OptimizerState,
    Average,   ///< or the value, of a parameter that has none
    Inverses,  ///< a whole-matrix phase's, slice after slice
  };

  int parameter = 0;
  Kind kind = Kind::Value;
  int state = 0;  ///< which of those that the optimizer declares
};

/// A tensor that a later step depends on.
struct StateTensor {
  TensorId id;
  std::string path;  ///< in a checkpoint
  std::vector<int64_t> dims;
  int64_t elements;
};

/// All that a plan has declared.
std::vector<StateTensor> state_tensors(const Plan& plan);

/// Collective: the tensor on the root, and nothing elsewhere.
std::vector<float> read_tensor(const Executor& executor, const TensorId& id);

/// Sets anything but a gradient. `logical` is called only if some local rank holds part of it.
void write_tensor(Executor& executor, const TensorId& id,
                  const std::function<std::vector<float>()>& logical);

/// Sets the value of every parameter, and its average.
void load_parameters(Executor& executor, const std::function<std::vector<float>(int)>& value_of);

/// Collective: what a step that ended with these values would log as its digest.
uint64_t digest_of_parameters(const Executor& executor);

/// Empty unless the optimizer is THOR.
std::vector<LayerCurvature> read_curvature(const Executor& executor);
void write_curvature(Executor& executor, std::span<const LayerCurvature> layers);

OptimizerClock read_clock(const Executor& executor);
void write_clock(Executor& executor, const OptimizerClock& clock);

}  // namespace isotrain
