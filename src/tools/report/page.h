#pragma once

#include "tools/report/entries.h"

namespace isotrain {

/// A whole HTML document, which has no script and loads nothing.
std::string report_page(std::vector<Entry> entries, const std::string& title,
                        const std::vector<std::string>& notices);

}  // namespace isotrain
