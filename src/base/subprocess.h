#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/files.h"

namespace isotrain {

enum class Captured : bool { Both, Errors };

/// Runs a program from PATH to its end, with no input and its outputs sent to a file.
/// `defaults` are NAME=VALUE settings for variables that the environment leaves unset.
/// Returns the exit status, or 128 plus the signal that ended it.
/// Where the thread's `StopScope` asks for a stop, the program gets a SIGUSR1, which launchers pass
/// on. The program is killed once `gives_up` says so, which is asked about once a second.
int run_program(std::vector<std::string> command, const Path& output,
                std::vector<std::string> defaults = {}, Captured captured = Captured::Both,
                const std::function<bool()>& gives_up = {});

}  // namespace isotrain
