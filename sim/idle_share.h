#pragma once

#include "compiler/plan.h"

namespace isotrain {

/// What is lost because the replicas' shares of a batch differ, and all wait for the largest.
struct IdleShare {
  double share = 0;    ///< of the devices' time
  std::string remedy;  ///< the flag that evens them out, if they differ

  bool is_worth_saying() const { return share >= 0.01; }
  std::string text() const;
};

IdleShare idle_share(const Plan& plan);

}  // namespace isotrain
