#pragma once

#include "io/log.h"
#include "train/run.h"

// What --resume lets differ between a stored run and the job that goes on from it.

namespace isotrain {

/// Collective. Gives `job` the input rules of the run to be resumed. If those are the first, it
/// also gets what they settled wherever no flag does, and this returns true.
bool inherit_input_rules(Job& job, const RunSettings& settings, Transport& transport);

/// Whether a job takes more steps than a stored run was to.
bool is_longer(const std::string& job_json, const Log& stored);

/// The fields in which a job may not differ from a stored run's, and does.
std::optional<std::string> forbidden_difference(const Log& stored, const std::string& job_json,
                                                const RunSettings& settings);

/// Why the run of the log `fresh` cannot go on from the stored one; nothing if it can.
std::optional<std::string> obstacle_to_resuming(const Log& stored, const Log& fresh,
                                                const RunSettings& settings);

/// The first step of a stored run, from 1, that this job would have taken at another rate.
std::optional<int64_t> first_changed_rate(const Log& stored, const std::string& job_json);

}  // namespace isotrain
