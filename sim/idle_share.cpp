#include "sim/idle_share.h"

#include <fmt/format.h>

#include <numeric>

#include "base/text.h"

namespace isotrain {

std::string IdleShare::text() const {
  return fmt::format(
      "the devices idle for {} of their time, since the replicas' shares of the batch differ; {} "
      "evens those out, and changes the job's results",
      percent(share), remedy);
}

IdleShare idle_share(const Plan& plan) {
  const Program& program = plan.programs[0];
  const int dp = plan.mesh().dp;
  const int samples = program.batch.samples();
  int most = 0;
  for (const int dp_rank : program.first_replica_of_class) {
    const std::span<const int> own = plan.grains(program.batch, dp_rank);
    most = std::max(most, std::reduce(own.begin(), own.end()));
  }
  if (int64_t{most} * dp == samples) return {};
  const int grain = program.batch.grains[0];
  const auto each = static_cast<int>(ceil_div(samples, dp));
  // A much smaller grain would lose more than it gains, so then the batch should grow.
  int even = std::min(grain, each);
  while (each % even != 0) --even;
  const bool has_grain = 2 * even >= std::min(grain, each) || plan.foreign;
  std::vector<std::string> flags;
  const int64_t batch = has_grain ? int64_t{each} * dp : round_up(samples, int64_t{dp} * grain);
  if (batch != samples) flags.push_back(fmt::format("--batch-size {}", batch));
  if (has_grain && !plan.foreign) flags.push_back(fmt::format("--grain {}", even));
  if (flags.empty()) flags.push_back(fmt::format("--microbatches {}", each / even));
  return {1 - samples / (static_cast<double>(most) * dp), join(flags, " ")};
}

}  // namespace isotrain
