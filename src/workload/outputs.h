#pragma once

#include <vector>

#include "base/files.h"
#include "config/cli/command_line.h"

// No output may destroy an input or another output, with --overwrite or without.

namespace isotrain {

/// A file or folder that a command reads, and the flag that names it.
struct NamedInput {
  std::string flag;
  Path path;
};

std::vector<NamedInput> inputs_of(const Invocation& invocation);

/// Refuses an output that is named twice, lies below another, or is one of the inputs or a file
/// that is read from an input's folder.
void require_apart(const std::vector<Path>& outputs, const std::vector<NamedInput>& inputs);

}  // namespace isotrain
