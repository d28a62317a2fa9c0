#pragma once

#include "io/log.h"
#include "isotrain/tools.h"

namespace isotrain::tools {

RunLog published(const Log& log);

}  // namespace isotrain::tools
