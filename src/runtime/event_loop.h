#pragma once

#include <deque>
#include <string>

#include "runtime/rank.h"

namespace isotrain {

/// Takes the local ranks, which have begun their rank programs, through a program, until their
/// devices have finished it. The watchdog learns of every wait, as one `during` "step 3".
void walk(const Plan& plan, const Program& program, std::deque<Rank>& ranks,
          const DeviceContext& context, const std::string& during);

}  // namespace isotrain
