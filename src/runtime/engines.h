#pragma once

#include <map>

#include "backend/backend.h"
#include "comm/transport.h"
#include "compiler/plan.h"

namespace isotrain {

/// What the libraries of all ranks have chosen for a plan's kernels. Every layout of a job has the
/// same such kernels, so the digests are those of the job.
class Engines {
 public:
  /// Collective, once the local ranks are compiled. Throws a SharedFailure if two ranks have chosen
  /// differently for a kernel.
  Engines(const Plan& plan, const Backend& backend, Transport& transport);

  /// An environment with a digest of the engines of training, and one of those of evaluation.
  std::string added_to(const std::string& environment) const;

  /// A sentence for each op that runs without cuDNN, and for each with an engine that was wrong.
  std::vector<std::string> warnings() const;

 private:
  struct Entry {
    EngineChoice choice;
    int kernel;  ///< in the plan
    size_t rank;
  };

  const Plan& plan_;
  std::map<std::string, Entry> entries_;  ///< by the kernel's description
};

}  // namespace isotrain
