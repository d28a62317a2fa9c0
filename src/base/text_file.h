#pragma once

#include <string>
#include <string_view>

#include "base/files.h"

namespace isotrain {

/// A file that a person may have typed or saved, without its byte-order mark and with every line
/// ended by \n.
std::string read_text_file(const Path& path, Pipes pipes = Pipes::Refused,
                           std::int64_t most_bytes = kMostTypedBytes);

/// A user's text for a message: cut short if it is long, and with '?' for control characters.
std::string excerpt(std::string_view text);

}  // namespace isotrain
