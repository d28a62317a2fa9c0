#pragma once

#include <optional>

#include "base/files.h"
#include "data/dataset.h"

namespace isotrain {

inline constexpr const char* kCifarSource = "https://www.cs.toronto.edu/~kriz/cifar.html";

/// CIFAR-10, or CIFAR-100 with its fine labels, binary or pickled: its folder, its .tar.gz, or the
/// folder that holds either. Nothing if `path` is none of those.
std::optional<Data> open_cifar(const Path& path);

}  // namespace isotrain
