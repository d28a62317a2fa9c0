#pragma once

#include "compiler/plan.h"

namespace isotrain {

/// Proves a plan safe to run, or throws a RunError that names the rank and the instruction. It
/// trusts no pass: it reads only the plan and the graph.
void verify(const Plan& plan);

}  // namespace isotrain
