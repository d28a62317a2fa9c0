#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "backend/cpu/onednn.h"
#include "backend/cpu/vectors/kernels.h"
#include "compiler/scratch/workspace.h"

namespace isotrain::cpu {
namespace {

using Operands = std::vector<std::vector<float>>;

std::vector<std::byte*> addresses_of(Operands& operands) {
  std::vector<std::byte*> addresses;
  for (auto& each : operands) addresses.push_back(reinterpret_cast<std::byte*>(each.data()));
  return addresses;
}

template <class T>
Operands run(void (*kernel)(const T&, const Call&), const T& op, const Signature& tiles,
             Operands inputs) {
  Operands outputs;
  for (const Shape& shape : tiles.outputs) outputs.emplace_back(shape.elements(), NAN);
  std::vector<std::byte> workspace(workspace_bytes(op, tiles, DeviceKind::Cpu));
  const std::vector<std::byte*> from = addresses_of(inputs);
  const std::vector<std::byte*> to = addresses_of(outputs);
  kernel(op, {tiles, {from, to, workspace.data()}});
  return outputs;
}

class BothWidths : public testing::Test {
 protected:
  void SetUp() override {
    if (onednn_vector_floats() < 16) GTEST_SKIP() << "this processor has no AVX-512";
  }

  template <class T>
  bool agree(void (*VectorKernels::*kernel)(const T&, const Call&), const T& op,
             const Signature& tiles) {
    Operands inputs;
    for (const Shape& shape : tiles.inputs) {
      std::ranges::generate(inputs.emplace_back(shape.elements()),
                            [&] { return std::normal_distribution<float>()(random_); });
    }
    const auto same_bits = [](const std::vector<float>& a, const std::vector<float>& b) {
      return std::ranges::equal(std::as_bytes(std::span(a)), std::as_bytes(std::span(b))) &&
             std::ranges::all_of(a, [](float value) { return std::isfinite(value); });
    };
    return std::ranges::equal(run(narrow_kernels().*kernel, op, tiles, inputs),
                              run(wide_kernels().*kernel, op, tiles, inputs), same_bits);
  }

  std::mt19937 random_{1};
};

TEST_F(BothWidths, AgreeOnWinogradsConvolution) {
  const ConvParams window{3, 1, 1};
  for (const auto& [x, outputs] : {std::pair{Shape{7, 8, 8, 16}, 80},
                                   {Shape{5, 14, 15, 24}, 16},
                                   {Shape{7, 8, 8, 8}, 8},
                                   {Shape{9, 12, 12, 72}, 40}}) {
    const Shape weight{outputs, 3, 3, x.c};
    const Shape y{x.n, x.h, x.w, outputs};
    ASSERT_TRUE(WinogradTiling::suits(window, x, y, 8));
    const auto passes = [&](Conv::Pass pass, const Signature& tiles) {
      return agree(&VectorKernels::winograd, Conv(window, pass, false), tiles);
    };
    EXPECT_TRUE(passes(Conv::Pass::Forward, {{x, weight}, {y}})) << x.c;
    EXPECT_TRUE(passes(Conv::Pass::InputGradient, {{y, weight}, {x}})) << x.c;
    EXPECT_TRUE(passes(Conv::Pass::WeightGradient, {{y, x}, {weight}})) << x.c;
  }
}

TEST_F(BothWidths, AgreeOnAttention) {
  for (const auto& [tokens, width] : {std::pair{11, 5}, {65, 64}, {131, 24}}) {
    const Shape qkv{2, 1, tokens, 3 * 2 * width};
    const Shape y{2, 1, tokens, 2 * width};
    const Shape saved{2, 2, tokens};
    const auto passes = [&](Attention::Pass pass, const Signature& tiles) {
      return agree(&VectorKernels::attention, Attention(pass, y.c / 2, false), tiles);
    };
    EXPECT_TRUE(passes(Attention::Pass::Forward, {{qkv}, {y, saved}})) << tokens;
    EXPECT_TRUE(passes(Attention::Pass::Gradient, {{y, qkv, y, saved}, {qkv}})) << tokens;
  }
}

TEST_F(BothWidths, AgreeOnGelu) {
  const Shape x{3, 1, 11, 45};
  EXPECT_TRUE(agree(&VectorKernels::gelu_forward, Gelu(true), {{x, flat(x.c)}, {x}}));
  EXPECT_TRUE(agree(&VectorKernels::gelu_gradient, GeluGradient(true),
                    {{x, x, flat(x.c)}, {x, flat(x.c)}}));
}

TEST(VectorGelu, IsWithinAFewRoundingsOverTheWholeRange) {
  std::vector<float> x{-1e18F, -1e4F, 1e4F, 1e18F};
  for (int i = -20 * 1024; i <= 20 * 1024; ++i) x.push_back(static_cast<float>(i) / 1024);
  const Shape shape = flat(std::ssize(x));
  const std::vector zeros(x.size(), 0.0F);
  const std::vector<float> y =
      run(vector_kernels().gelu_forward, Gelu(true), {{shape, shape}, {shape}}, {x, zeros})[0];
  const std::vector<float> slope =
      run(vector_kernels().gelu_gradient, GeluGradient(true),
          {{shape, shape, shape}, {shape, shape}}, {std::vector(x.size(), 1.0F), x, zeros})[0];
  // The distribution is at most 1, and takes an exponential, a division and a polynomial.
  constexpr double kError = 6 * 0x1p-24;
  for (size_t i = 0; i < x.size(); ++i) {
    const double at = x[i];
    const double cdf = std::erfc(-at / std::numbers::sqrt2) / 2;
    const double density = std::exp(-at * at / 2) / std::sqrt(2 * std::numbers::pi);
    ASSERT_NEAR(y[i], at * cdf, kError * std::abs(at)) << at;
    ASSERT_NEAR(slope[i], cdf + at * density, kError) << at;
  }
}

}  // namespace
}  // namespace isotrain::cpu
