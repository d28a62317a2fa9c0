#pragma once

#include "tools/check/launch.h"

namespace isotrain {

/// Repeats each run that has diverged from the first, and the first, up to that step, and notes the
/// tensors in which they differ. The tensors stay in `folder`. A rerun that fails changes no
/// verdict.
void name_tensors(std::vector<CheckedRun>& runs, const Launcher& launcher, const Path& folder,
                  bool overwrite);

}  // namespace isotrain
