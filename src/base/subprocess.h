#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace isotrain {

/// Runs a program from PATH to its end, with no input and both outputs sent to a file.
/// `defaults` are NAME=VALUE settings for variables that the environment leaves unset.
/// Returns the exit status, or 128 plus the signal that ended it.
int run_program(std::vector<std::string> command, const Path& output,
                std::vector<std::string> defaults = {});

}  // namespace isotrain
