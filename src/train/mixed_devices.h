#pragma once

#include "comm/transport.h"
#include "compiler/device_kind.h"
#include "config/layout.h"

namespace isotrain {

/// Collective: whether some ranks are on CPUs and others on GPUs.
bool mixes_devices(Transport& transport, DeviceKind own);

/// Each rank plans for its own device. This settles what would then make their messages differ.
Layout for_mixed_devices(Layout layout);

}  // namespace isotrain
