#pragma once

#include "base/numerics/philox.h"
#include "ir/operand_bytes.h"
#include "ir/primitives/symbol.h"
#include "ir/step_control.h"

namespace isotrain {

/// each sample's position in the batch, StepControl -> fp32 numbers between 0 and 1, which are
/// never either. They are a function of the seed, the step, the position, the layer and the
/// element.
struct Uniform final : ScratchlessOp {
  explicit Uniform(int layer_number) : layer(layer_number) {}

  std::string describe() const override { return "uniform #" + std::to_string(layer); }
  GpuPasses gpu_passes(const OperandBytes& on) const override { return {1, on.out(0)}; }

  /// The elements from 4 x `group` on.
  ISOTRAIN_HOST_DEVICE static std::array<float, 4> draw(const StepControl& control, int layer,
                                                        int position, int64_t group) {
    const RandomField field{control.seed, Purpose::Uniform, control.step,
                            static_cast<uint32_t>(position)};
    const std::array<uint32_t, 4> words =
        philox_bits(field, (static_cast<uint64_t>(layer) << 36U) + group);
    std::array<float, 4> numbers{};
    for (int i = 0; i < 4; ++i) numbers[i] = (static_cast<float>(words[i] >> 9U) + 0.5F) * 0x1p-23F;
    return numbers;
  }

  int layer;
};

inline Symbol uniform(Builder& b, const Dims& dims) {
  const std::vector inputs{b.positions(), b.control()};
  return {b, b.apply(make_op<Uniform>(b.next_random_layer()), inputs,
                     {Value{.tiles = {Shape::of(dims)}}})};
}

}  // namespace isotrain
