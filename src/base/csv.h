#pragma once

#include <string>

namespace isotrain {

/// A field of a CSV file (RFC 4180). Text that a spreadsheet would take for a formula gets an
/// apostrophe before it.
std::string csv_text(const std::string& text);

/// The same for a path, which gets "./" instead, and so still names its file.
std::string csv_path(const std::string& path);

}  // namespace isotrain
