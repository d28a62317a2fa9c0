#pragma once

#include <cmath>

#include "base/numerics/elementary.h"
#include "base/numerics/philox.h"
#include "ir/ops/mix.h"
#include "ir/step_control.h"

namespace isotrain {

/// A standard normal value for an element of a sample, by Box and Muller's method.
ISOTRAIN_HOST_DEVICE inline float erasing_noise(const StepControl& control, int position,
                                                int element) {
  const std::array<uint32_t, 4> words = philox_bits(
      {control.seed, Purpose::ErasingNoise, control.step, static_cast<uint32_t>(position)},
      element);
  const double radius = std::sqrt(-2 * portable::log((words[0] + 0.5) * 0x1p-32));
  return static_cast<float>(radius * portable::at_half_turns(words[1] * 0x1p-31).cos);
}

/// An element of a `Mix`, from that of the sample and that of its partner.
ISOTRAIN_HOST_DEVICE inline float mixed(const StepControl& control, const Mixing& of_own, float own,
                                        const Mixing& of_partner, float partner, int row,
                                        int column, int element) {
  const bool is_cut = of_own.cut.has(row, column);
  const bool is_blended = of_own.partner != 0;
  if ((is_cut || is_blended) && of_partner.erased.has(row, column))
    partner = erasing_noise(control, of_partner.position, element);
  if (is_cut) return partner;
  if (of_own.erased.has(row, column)) own = erasing_noise(control, of_own.position, element);
  return is_blended ? own * of_own.own + partner * of_own.partner : own;
}

}  // namespace isotrain
