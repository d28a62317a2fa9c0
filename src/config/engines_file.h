#pragma once

#include <map>
#include <string>
#include <string_view>

#include "base/files.h"

namespace isotrain {

struct Option;

/// The engines of cuDNN and cuBLASLt that were fastest, by the description of a tile's kernel.
using EngineTable = std::map<std::string, std::string>;

/// How their keys begin in a cluster file.
inline constexpr std::string_view kEngineKeys = "engines.";

/// Reads the engines from a cluster file that iso-calibrate has written on a GPU. Refuses a file
/// without any.
EngineTable read_engines(const Path& path);

Option engines_option(std::string& path);

}  // namespace isotrain
