#pragma once

#include "base/files.h"
#include "tools/report/timeline.h"

namespace isotrain {

struct MeasuredTrace {
  Timeline timeline;
  std::string layout;  ///< empty if the file does not say
};

/// Reads what --trace wrote, of any length.
MeasuredTrace read_trace(const Path& path);

}  // namespace isotrain
