#pragma once

#include "tools/report/entries.h"

namespace isotrain {

/// Plans each run again from its log, and simulates it on `cluster`. If that is empty, only runs
/// without a prediction are, on the usual preset of their device. It needs neither their data nor
/// their weights. Returns a notice for each run that it must leave out.
std::vector<std::string> predict_entries(std::vector<Entry>& entries, const std::string& cluster);

}  // namespace isotrain
