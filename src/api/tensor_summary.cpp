#include "base/numerics/tensor_summary.h"

namespace isotrain {

TensorSummary summarize(std::span<const float> values, std::span<const std::int64_t> starts) {
  return summary_of_runs(values, starts);
}

TensorSummary summarize(std::span<const double> values, std::span<const std::int64_t> starts) {
  return summary_of_runs(values, starts);
}

}  // namespace isotrain
