#include "workload/parameter_groups.h"

#include "ir/optim/update_rule.h"
#include "workload/resolved_job.h"

namespace isotrain {

Network build_with_groups(const Job& job,
                          const std::function<Network(const GraphOptions&)>& build) {
  Network network = build(graph_options(job));
  const bool spares = UpdateRule::of(job).spares_norms_and_biases;
  for (Parameter& parameter : network.parameters)
    parameter.group.decays = !spares || parameter.dims.size() > 1;
  return network;
}

}  // namespace isotrain
