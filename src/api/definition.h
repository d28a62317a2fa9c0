#pragma once

#include <memory>
#include <string>
#include <vector>

#include "config/device_choice.h"
#include "config/job.h"
#include "config/layout.h"
#include "ir/graph.h"
#include "isotrain/session.h"
#include "train/run.h"
#include "workload/resolved_job.h"

namespace isotrain {

struct NetAccess {
  static Network build(const ModelDefinition& model, const GraphOptions& options);
};

NetworkMaker network_maker(const ModelDefinition& model);

/// What `start` gives for a parameter, if it fits, or else its initial value.
std::vector<float> starting_value(const decltype(ModelDefinition::start)& start,
                                  const Network& network, int index, int64_t seed);

Layout layout_of(const Settings& settings);

/// What a session was asked for, checked and in the trainer's own terms.
struct Definition {
  Definition(const ModelDefinition& model, const Settings& settings,
             bool divides_as_format_1 = false);

  Job job;
  Layout layout;
  RunSettings running;
  std::vector<int> batch_sizes;
  std::shared_ptr<const Network> network;
  std::string job_json;  ///< with a fingerprint of the model
};

}  // namespace isotrain
