#pragma once

#include "base/files.h"
#include "config/job.h"
#include "data/dataset.h"

namespace isotrain {

/// A CSV file of images' paths and labels; docs/data.md describes it. Labels follow
/// `known_classes`, if there are any.
Data open_image_list(const Path& file, const Job& job,
                     const std::vector<std::string>& known_classes = {});

/// The same as release 0.3 read it, for its runs.
Data open_list_by_second_rules(const Path& file, const Job& job,
                               const std::vector<std::string>& known_classes);

}  // namespace isotrain
