#pragma once

#include <string>

#include "config/cli/command_line.h"

namespace isotrain {

/// What --help prints: the usage, the flags by group and topic, and the examples. It is not left to
/// CLI11, whose versions lay it out differently, and which has no headings within a group.
std::string help_text(const Command& command);

}  // namespace isotrain
