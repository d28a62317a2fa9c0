#pragma once

#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "config/job.h"

namespace isotrain {

/// The fields of a JSON object that have a value, each under its flag's name and as a user would
/// type it: {"batch-size", "128"}, {"betas", "0.9,0.999"}.
std::vector<std::pair<std::string, std::string>> fields_of(const std::string& json);

/// "" if there is no such field.
std::string field_of(const std::string& json, std::string_view flag);

/// The job that a log or a checkpoint of any version has recorded.
Job recorded_job(const std::string& json);

}  // namespace isotrain
