#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace isotrain {

/// One key of a TOML file with its value as text: one piece, or one for each item of an array.
struct TomlSetting {
  std::string key;  ///< dotted, for a key inside a table
  std::vector<std::string> values;
  std::string source;  ///< "FILE:LINE: KEY", for messages
};

std::vector<TomlSetting> read_toml(const Path& path, Pipes pipes = Pipes::Refused);

}  // namespace isotrain
