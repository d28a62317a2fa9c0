#pragma once

#include "config/job.h"
#include "data/dataset.h"

namespace isotrain {

/// The data that a job names. Synthetic data takes the shape and the classes given here.
/// It needs `data` or `eval_data`.
Data open_data(const Job& job, const Shape& synthetic_image, int synthetic_classes);

}  // namespace isotrain
