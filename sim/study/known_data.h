#pragma once

#include "config/job.h"

namespace isotrain {

/// A prediction needs only the size of a data set. So where --data is the name of a well-known one
/// and no path, this gives the job synthetic data of that size. It refuses epochs over synthetic
/// data of no stated size, whose cost would mean nothing.
void size_data(Job& job, bool has_model);

}  // namespace isotrain
