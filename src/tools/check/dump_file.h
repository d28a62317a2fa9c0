#pragma once

#include <string>
#include <vector>

#include "base/files.h"

namespace isotrain {

// What iso-dump writes: one step's tensors, under these groups.
inline constexpr std::int64_t kDumpFormatVersion = 1;
inline constexpr const char* kDumpedGradients = "/gradients/";
inline constexpr const char* kDumpedWeights = "/weights/";

/// Lines that name the tensors in which two dumps of one step differ, and the one that came first.
std::vector<std::string> compare_dumps(const Path& reference, const Path& other);

}  // namespace isotrain
