#pragma once

#include <nlohmann/json_fwd.hpp>

namespace isotrain::stand_in {

/// The GPU that STAND_IN_GPU names (A100, H100, B200, or a file that a GPU check has brought back),
/// as cuDNN describes one. It is read once.
const nlohmann::json& described_gpu();

}  // namespace isotrain::stand_in
