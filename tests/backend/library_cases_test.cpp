// Cases in which NVIDIA's libraries are known to refuse, or to go wrong.

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "ir/ops/attention.h"
#include "ir/ops/fused_conv.h"
#include "tests/backend/guarded_call.h"
#include "tests/harness/devices.h"

namespace isotrain {
namespace {

class LibraryCases : public testing::TestWithParam<Kernels> {
 protected:
  void SetUp() override {
    if (!why_absent(GetParam()).empty()) GTEST_SKIP() << why_absent(GetParam());
    backend_ = open_kernels(GetParam());
  }

  /// From -1 to 1.
  std::vector<float> integers(const Shape& shape) {
    std::vector<float> values(shape.elements());
    std::ranges::generate(values, [&] { return static_cast<float>(random_() % 3) - 1; });
    return values;
  }

  void expect_exact_linear(int64_t inputs, int64_t outputs) {
    const Shape x{3, 1, 5, inputs, DType::BF16};
    const Shape weight{outputs, 1, 1, inputs, DType::BF16};
    const Shape bias = flat(outputs, DType::BF16);
    const Shape y{3, 1, 5, outputs, DType::BF16};
    const std::vector<float> left = integers(x), right = integers(weight), shifts = integers(bias);
    std::vector<float> expected(y.elements());
    for (int64_t at = 0; at < y.elements(); ++at) {
      expected[at] = shifts[at % outputs];
      for (int64_t i = 0; i < inputs; ++i)
        expected[at] += left[at / outputs * inputs + i] * right[at % outputs * inputs + i];
    }
    const Kernel kernel{make_op<FusedConv>(Conv({}, Conv::Pass::Forward, false), CutAxis::None,
                                           FusedConv::Epilogue::Bias),
                        {{x, weight, bias}, {y}}};
    const std::vector operands{stored_as(x.type, left), stored_as(x.type, right),
                               stored_as(x.type, shifts)};
    EXPECT_EQ(floats_of(y.type, guarded_call(*backend_, kernel, operands)[0]), expected)
        << kernel.describe();
  }

  /// Of two heads, in which all scores are about -100. Returns why cuDNN did not run the gradient.
  std::string expect_attention_as_on_cpu(int64_t tokens) {
    constexpr int64_t kWidth = 64;
    const Shape qkv{2, 1, tokens, 6 * kWidth, DType::BF16};
    const Shape y{2, 1, tokens, 2 * kWidth, DType::BF16};
    const Shape saved{2, 1, 2, tokens};
    std::vector<float> values = integers(qkv);
    for (int64_t row = 0; row < qkv.rows(); ++row) {
      for (const int64_t head : {0, 1}) {
        values[row * qkv.c + head * kWidth] = -200;
        values[row * qkv.c + y.c + head * kWidth] = 4;
      }
    }
    const std::unique_ptr<Backend> cpu = open_kernels(Kernels::Cpu);
    const Bytes input = stored_as(qkv.type, values);
    const std::vector<Bytes> forward = guarded_call(
        *cpu, {make_op<Attention>(Attention::Pass::Forward, kWidth, false), {{qkv}, {y, saved}}},
        {input});
    const Kernel kernel{make_op<Attention>(Attention::Pass::Gradient, kWidth, false),
                        {{y, qkv, y, saved}, {qkv}}};
    const std::vector operands{stored_as(y.type, integers(y)), input, forward[0], forward[1]};
    const std::vector<float> expected =
        floats_of(qkv.type, guarded_call(*cpu, kernel, operands)[0]);
    const std::vector<float> actual =
        floats_of(qkv.type, guarded_call(*backend_, kernel, operands)[0]);
    const float bound = 4 * 0x1p-8F * std::ranges::max(expected);
    EXPECT_TRUE(std::ranges::equal(actual, expected, [&](float a, float b) {
      return std::abs(a - b) <= bound;
    })) << kernel.describe();
    return backend_->engine_choice(kernel).value_or(EngineChoice{}).fallback;
  }

  std::unique_ptr<Backend> backend_;
  std::mt19937 random_{1};
};

TEST_P(LibraryCases, ALinearLayerAddsItsBiasAtAnyWidth) {
  for (const int64_t outputs : {1, 5, 10, 1000}) expect_exact_linear(24, outputs);
  expect_exact_linear(1, 16);
}

TEST_P(LibraryCases, AttentionHasAGradientWhereAllScoresAreLow) {
  const std::string of_197 = expect_attention_as_on_cpu(197);
  const std::string of_64 = expect_attention_as_on_cpu(64);
  if (!has_cudnn(*backend_)) return;
  EXPECT_EQ(of_197, "");
  const bool is_hopper = backend_->environment().find("sm_90") != std::string::npos;
  EXPECT_EQ(of_64, is_hopper ? "on Hopper it can give NaN for 64 tokens" : "");
}

INSTANTIATE_TEST_SUITE_P(Table, LibraryCases, testing::Values(Kernels::StandIn, Kernels::Gpu),
                         [](const auto& test) { return to_string(test.param); });

}  // namespace
}  // namespace isotrain
