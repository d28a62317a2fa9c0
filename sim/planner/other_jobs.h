#pragma once

#include <functional>

#include "sim/planner/search.h"

namespace isotrain {

/// A job that would run faster, and whose results would differ.
struct OtherJob {
  int grain;
  int max_tp;
  Layout layout;
  double speedup;
};

/// Tries other grains and numbers of slices around `best`. `network_of` may refuse a job. A
/// calibration knows only its own job's kernels, so all are compared by the roofline.
std::vector<OtherJob> faster_jobs(
    const Problem& problem, const Trial& best,
    const std::function<std::shared_ptr<const Network>(const Job&)>& network_of);

}  // namespace isotrain
