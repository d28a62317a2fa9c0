#pragma once

#include <array>
#include <cstdint>

namespace isotrain {

/// What a rank does during a step. The parts add up to the step.
enum class Part : uint8_t {
  Compute,
  Optimizer,
  Communication,  ///< messages and host copies that compute does not hide
  Bubble,         ///< waiting for other ranks
  Input,          ///< waiting for the next step's samples, or for PyTorch's launches
};
inline constexpr std::array kPartNames{"compute", "optimizer", "communication", "bubble", "input"};

}  // namespace isotrain
