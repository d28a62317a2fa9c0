#pragma once

#include "isotrain/tensor_summary.h"

namespace isotrain {

/// `summarize`, for float and double.
template <class T>
TensorSummary summary_of_runs(std::span<const T> values, std::span<const std::int64_t> starts);

}  // namespace isotrain
