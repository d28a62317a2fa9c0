#pragma once

#include "base/numerics/philox.h"
#include "ir/ops/dropout.h"
#include "ir/step_control.h"

namespace isotrain {

/// The factors of one layer's dropout, for every backend. Its elements come in groups of four.
class DropoutMask {
 public:
  static constexpr int kGroup = 4;

  explicit DropoutMask(const Dropout& op)
      : layer_(static_cast<uint64_t>(op.layer) << 36U),
        element_bar_(bar(op.rates.element)),
        path_bar_(bar(op.rates.path)),
        kept_(static_cast<float>(1 / ((1 - op.rates.element) * (1 - op.rates.path)))) {}

  /// The mask's factors for the elements from 4 x `group` on, in the sample at `position` of the
  /// batch.
  ISOTRAIN_HOST_DEVICE std::array<float, kGroup> factors(const StepControl& control, int position,
                                                         int64_t group) const {
    const float factor = kept(control, position);
    if (element_bar_ == 0) return {factor, factor, factor, factor};
    return of_elements(control, position, group, factor);
  }

  /// The factor of the elements that a sample keeps.
  ISOTRAIN_HOST_DEVICE float kept(const StepControl& control, int position) const {
    const RandomField field{control.seed, Purpose::DropPath, control.step,
                            static_cast<uint32_t>(position)};
    return path_bar_ > 0 && philox_bits(field, layer_)[0] < path_bar_ ? 0 : kept_;
  }

  ISOTRAIN_INLINE std::array<float, kGroup> of_elements(const StepControl& control, int position,
                                                        int64_t group, float factor) const {
    const RandomField field{control.seed, Purpose::Dropout, control.step,
                            static_cast<uint32_t>(position)};
    const std::array<uint32_t, kGroup> words = philox_bits(field, layer_ + group);
    std::array<float, kGroup> result{};
    for (int i = 0; i < kGroup; ++i) result[i] = words[i] < element_bar_ ? 0 : factor;
    return result;
  }

 private:
  static uint32_t bar(double rate) { return static_cast<uint32_t>(rate * 0x1p32); }

  uint64_t layer_;
  uint32_t element_bar_, path_bar_;
  float kept_;
};

}  // namespace isotrain
