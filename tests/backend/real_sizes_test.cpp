// The op table's shapes select none of the engines that a real model runs on. These are the
// products that the GPU check times, compared element by element with the CPU's.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "ir/ops/attention.h"
#include "ir/scratch/workspace.h"
#include "tests/backend/guarded_call.h"
#include "tests/harness/devices.h"
#include "tests/harness/model_kernels.h"

namespace isotrain {
namespace {

/// Each test takes one of so many shares of the kernels, so that they can run side by side.
constexpr int kShares = 4;

struct Size {
  const char* name;
  const char* flags;
  int grain;
  const char* small_flags;  ///< for the stand-in, at a grain of 2
};

constexpr const char* kSmallResnet = "--model resnet8 --image-size 16";
constexpr const char* kSmallVit = "--model vit_tiny_patch16_32";
constexpr std::array kSizes{
    Size{"resnet50_defaults", "--model resnet50", 32, kSmallResnet},
    Size{"resnet50_unsliced", "--model resnet50 --max-tp 1", 256, kSmallResnet},
    Size{"vit_defaults", "--model vit_base_patch16_224", 32, kSmallVit},
    Size{"vit_unsliced", "--model vit_base_patch16_224 --max-tp 1", 256, kSmallVit}};

class RealSizes : public testing::TestWithParam<std::tuple<Kernels, int, int>> {
 protected:
  /// It repeats after a prime number of elements, which is quick and fits no stride.
  Bytes random_operand(const Shape& shape) {
    std::vector<float> values(std::min<int64_t>(shape.elements(), 1000003));
    std::ranges::generate(values, [&] { return std::normal_distribution<float>()(random_); });
    const Bytes period = stored_as(shape.type, values);
    Bytes bytes(shape.bytes());
    for (size_t at = 0; at < bytes.size(); at += period.size())
      std::memcpy(&bytes[at], period.data(), std::min(period.size(), bytes.size() - at));
    return bytes;
  }

  std::vector<Bytes> on_cpu(const Kernel& kernel, std::vector<Bytes>& inputs) const {
    std::vector<Bytes> outputs;
    const Allocation workspace = cpu_->allocate_device(kernel.workspace_bytes(DeviceKind::Cpu));
    const Launch launch = cpu_->compile(kernel);
    KernelCall call{&launch, {}, {}, workspace.get()};
    outputs.reserve(kernel.tiles.outputs.size());
    for (Bytes& input : inputs) call.inputs.push_back(input.data());
    for (const Shape& shape : kernel.tiles.outputs)
      call.outputs.push_back(outputs.emplace_back(shape.bytes()).data());
    call();
    return outputs;
  }

  std::vector<Bytes> inputs_for(const Kernel& kernel) {
    const std::vector<Shape>& shapes = kernel.tiles.inputs;
    std::vector<Bytes> inputs;
    inputs.reserve(shapes.size());
    for (const Shape& shape : shapes) inputs.push_back(random_operand(shape));
    const auto* attention = dynamic_cast<const Attention*>(kernel.op.get());
    if (attention == nullptr || attention->pass == Attention::Pass::Forward) return inputs;
    std::vector<Bytes> qkv{inputs[1]};
    std::ranges::move(
        on_cpu({make_op<Attention>(Attention::Pass::Forward, attention->head_width, false),
                {{shapes[1]}, {shapes[2], shapes[3]}}},
               qkv),
        inputs.begin() + 2);
    return inputs;
  }

  /// Both round the result to bf16, and attention also its weights and their gradients.
  static testing::AssertionResult close(const std::vector<float>& actual,
                                        const std::vector<float>& expected) {
    float largest = 0;
    for (const float value : expected) largest = std::max(largest, std::abs(value));
    for (size_t i = 0; i < expected.size(); ++i) {
      if (!(std::abs(actual[i] - expected[i]) <= 4 * 0x1p-8 * largest)) {
        return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not "
                                           << expected[i] << "; the largest is " << largest;
      }
    }
    return largest > 0 ? testing::AssertionSuccess() : testing::AssertionFailure() << "all are 0";
  }

  std::unique_ptr<Backend> cpu_ = open_kernels(Kernels::Cpu);
  std::mt19937 random_{1};
};

TEST_P(RealSizes, RepeatTheirBitsAndMatchTheCpu) {
  const auto [kernels, index, share] = GetParam();
  if (!why_absent(kernels).empty()) GTEST_SKIP() << why_absent(kernels);
  const std::unique_ptr<Backend> backend = open_kernels(kernels);
  const Size& size = kSizes.at(index);
  const bool small = backend->name().starts_with("stand-in");
  int number = 0;
  for (const auto& [name, kernel] : gemm_kernels(
           fmt::format("--precision bf16 {} {}", size.flags, small ? size.small_flags : ""),
           {small ? 2 : size.grain})) {
    if (number++ % kShares != share) continue;
    if (!small) fmt::print(stderr, "{}\n", name);  // the GPU check takes silence for a hang
    std::vector<Bytes> inputs = inputs_for(kernel);
    const std::vector<Bytes> actual = guarded_call(*backend, kernel, inputs);
    const std::vector<Bytes> expected = on_cpu(kernel, inputs);
    const EngineChoice choice = backend->engine_choice(kernel).value_or(EngineChoice{});
    EXPECT_TRUE(choice.fallback.empty() || !has_cudnn(*backend)) << name << ": " << choice.fallback;
    EXPECT_EQ(choice.wrong, "") << "fails its trial for " << name;
    for (size_t i = 0; i < actual.size(); ++i) {
      const DType type = kernel.tiles.outputs[i].type;
      EXPECT_TRUE(close(floats_of(type, actual[i]), floats_of(type, expected[i])))
          << name << " by " << choice.engines;
    }
  }
  EXPECT_GT(number, share);
}

INSTANTIATE_TEST_SUITE_P(Models, RealSizes,
                         testing::Combine(testing::Values(Kernels::StandIn, Kernels::Gpu),
                                          testing::Range(0, count_of(kSizes)),
                                          testing::Range(0, kShares)),
                         [](const auto& test) {
                           return fmt::format("{}_{}_{}", to_string(std::get<0>(test.param)),
                                              kSizes.at(std::get<1>(test.param)).name,
                                              std::get<2>(test.param));
                         });

}  // namespace
}  // namespace isotrain
