#pragma once

#include "config/job.h"
#include "data/dataset.h"

namespace isotrain {

/// Uniformly random pixels and labels, computed when they are read.
Data synthetic_data(const Job& job, const Shape& image, int classes);

}  // namespace isotrain
