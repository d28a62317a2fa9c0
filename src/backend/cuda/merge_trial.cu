#include "backend/cuda/any_type.cuh"
#include "backend/cuda/loops.cuh"
#include "backend/cuda/merge_trial.h"
#include "ir/merged_grains.h"
#include "ir/ops/fused_conv.h"

namespace isotrain::cuda {

namespace {

/// From 0 to below 1.
__device__ float scrambled(uint32_t number) {
  for (int round = 0; round < 3; ++round) number = (number ^ number >> 15U) * 0x2C1B3C6DU + 1;
  return static_cast<float>(number >> 8U) * 0x1p-24F;
}

template <class Value>
void fill(void* stream, const Shape& shape, std::byte* memory, Value value) {
  const AnyOutput to(memory, shape.type);
  for_each(stream, shape.elements(),
           [=] __device__(int64_t at) { to.write(at, Floats<1>{value(static_cast<int>(at))}); });
}

/// Just above 1, but for two in eight of the blocks of elements.
struct NearlyConstant {
  __device__ float operator()(int at) const {
    const int kind = block.divide(at).quotient % 8;
    return (1 + scrambled(at) / 32) * (kind == 5 ? 0.0F : kind == 6 ? subnormal : 1.0F);
  }

  Divisor block;
  float subnormal;
};

/// Values of 16 binades. The second half of each line is the first, mirrored and negated.
struct Cancelling {
  __device__ float operator()(int at) const {
    const int place = length.divide(step.divide(at).quotient).remainder;
    const int to_mirror = length.value() - 1 - 2 * place;
    const uint32_t first = at + std::min(to_mirror, 0) * step.value();
    const auto binade = static_cast<uint32_t>(16 * scrambled(~first));
    const float value = (1 + scrambled(first)) * static_cast<float>(1U << binade) / 256;
    return to_mirror < 0 ? -value : value;
  }

  Divisor step, length;
};

/// Along the axis of the operand that the pass sums over.
Cancelling cancelling(Conv::Pass pass, const Shape& operand, bool is_grouped) {
  if (pass == Conv::Pass::WeightGradient) return {Divisor(operand.c), Divisor(operand.rows())};
  if (operand.c == 1 && is_grouped) return {Divisor(1), Divisor(operand.sample_elements())};
  if (pass == Conv::Pass::Forward) return {Divisor(1), Divisor(operand.c)};
  return {Divisor(operand.sample_elements()), Divisor(is_grouped ? operand.c : operand.n)};
}

void note_difference(void* stream, int64_t bytes, const std::byte* one, const std::byte* other,
                     std::byte* flag) {
  for_each(stream, bytes / 4, [=] __device__(int64_t at) {
    const bool differs =
        reinterpret_cast<const uint32_t*>(one)[at] != reinterpret_cast<const uint32_t*>(other)[at];
    if (differs) *reinterpret_cast<float*>(flag) = 1;  // all that write, write the same
  });
}

}  // namespace

MergeTrial::MergeTrial(const Kernel& tile, const Launch& of_tile, const Kernel& merged)
    : result_(merged.tiles.outputs[0]),
      workspace_(bench_.allocate(std::max(tile.workspace_bytes(DeviceKind::Cuda),
                                          merged.workspace_bytes(DeviceKind::Cuda)))),
      expected_(bench_.allocate(result_.bytes())),
      found_(bench_.allocate(result_.bytes())) {
  const Conv::Pass pass = pass_of(tile.op.get())->pass;
  const bool of_weight = pass == Conv::Pass::WeightGradient;
  for (size_t i = 0; const Shape& shape : merged.tiles.inputs) {
    const Shape& own = tile.tiles.inputs[i];
    inputs_.push_back(bench_.allocate(shape.bytes()));
    if (i++ == (of_weight ? 0 : 1)) {
      const bool is_grouped = conv_of(tile.op.get()) == nullptr;
      fill(bench_.stream(), shape, inputs_.back(), cancelling(pass, own, is_grouped));
    } else {
      fill(bench_.stream(), shape, inputs_.back(),
           NearlyConstant{Divisor(of_weight ? 1 : own.sample_elements()),
                          shape.type == DType::F16 ? 0x1p-20F : 0x1p-130F});
    }
  }
  std::vector<std::byte*> inputs = inputs_;
  for (int64_t done = 0; done < result_.bytes(); done += tile.tiles.outputs[0].bytes()) {
    of_tile({inputs, std::array{expected_ + done}, workspace_, bench_.stream()});
    for (int i = 0; i < (of_weight ? 2 : 1); ++i) inputs[i] += tile.tiles.inputs[i].bytes();
  }
}

bool MergeTrial::passes(const Launch& of_merged) {
  std::byte* const differs = bench_.allocate(sizeof(float));
  clear_bytes(differs, sizeof(float), bench_.stream());
  clear_bytes(found_, result_.bytes(), bench_.stream());
  of_merged({inputs_, std::array{found_}, workspace_, bench_.stream()});
  note_difference(bench_.stream(), result_.bytes(), expected_, found_, differs);
  return bench_.fetch(flat(1), differs).read(0, 1)[0] == 0;
}

}  // namespace isotrain::cuda
