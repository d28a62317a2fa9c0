// The kernels against the order as it is defined, in plain loops.

#include "base/numerics/order.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numbers>
#include <random>

#include "backend/common/formulas.h"
#include "backend/cpu/kernels.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/bias.h"
#include "ir/ops/gelu.h"
#include "ir/primitives/map.h"
#include "ir/scratch/grouped_conv.h"
#include "tests/backend/guarded_call.h"
#include "tests/backend/reference.h"
#include "tests/harness/devices.h"

namespace isotrain {
namespace {

using Floats = std::vector<float>;
using reference::add_runs;

/// A convolution outside Winograd's method, with its padding as zeros.
struct DefinedConv {
  int64_t taps() const { return window.size * window.size; }

  /// -1 in the padding.
  int64_t source(int64_t out, int64_t tap) const {
    const int64_t i = out / y.w % y.h * window.stride - window.padding + tap / window.size;
    const int64_t j = out % y.w * window.stride - window.padding + tap % window.size;
    return i < 0 || i >= x.h || j < 0 || j >= x.w ? -1 : (out / (y.h * y.w) * x.h + i) * x.w + j;
  }

  /// A row for each pixel of y.
  Floats patches(const Floats& image) const {
    Floats rows(y.rows() * taps() * x.c);
    for (int64_t at = 0; at < y.rows() * taps(); ++at) {
      const int64_t pixel = source(at / taps(), at % taps());
      if (pixel >= 0) std::copy_n(&image[pixel * x.c], x.c, &rows[at * x.c]);
    }
    return rows;
  }

  Floats forward(const Floats& image, const Floats& weight) const {
    const int64_t depth = taps() * x.c;
    const int64_t segment = x.c >= 32 ? x.c : depth;
    const Floats rows = patches(image);
    Floats result(y.elements());
    for (int64_t at = 0; at < y.elements(); ++at) {
      for (int64_t first = 0; first < depth; first += segment) {
        result[at] = add_runs(result[at], segment, {&rows[at / y.c * depth + first], 1},
                              {&weight[at % y.c * depth + first], 1});
      }
    }
    return result;
  }

  Floats input_gradient(const Floats& dy, const Floats& weight) const {
    Floats result(x.elements());
    for (int64_t tap = 0; tap < taps(); ++tap) {
      for (int64_t out = 0; out < y.rows(); ++out) {
        const int64_t pixel = source(out, tap);
        for (int64_t c = 0; pixel >= 0 && c < x.c; ++c) {
          result[pixel * x.c + c] +=
              add_runs(0, y.c, {&dy[out * y.c], 1}, {&weight[tap * x.c + c], taps() * x.c});
        }
      }
    }
    return result;
  }

  Floats weight_gradient(const Floats& dy, const Floats& image) const {
    const int64_t depth = taps() * x.c;
    const Floats rows = patches(image);
    Floats result(y.c * depth);
    for (int64_t at = 0; at < y.c * depth; ++at)
      result[at] = add_runs(0, y.rows(), {&dy[at / depth], y.c}, {&rows[at % depth], depth});
    return result;
  }

  ConvParams window;
  Shape x, y;
};

class Order : public testing::TestWithParam<Kernels> {
 protected:
  void SetUp() override {
    if (!why_absent(GetParam()).empty()) GTEST_SKIP() << why_absent(GetParam());
    backend_ = open_kernels(GetParam());
  }

  Floats draw(const Shape& shape) {
    Floats values(shape.elements());
    std::normal_distribution<float> normal;
    std::ranges::generate(values, [&] { return normal(random_); });
    return values;
  }

  void expect_defined_bits(const Shape& x, int64_t outputs, const ConvParams& window) {
    const Shape y{x.n, window.positions(x.h), window.positions(x.w), outputs};
    const Shape w{outputs, window.size, window.size, x.c};
    ASSERT_NE(conv_method(window, x, y), ConvMethod::Winograd);
    const DefinedConv defined{window, x, y};
    const Floats image = draw(x), weight = draw(w), dy = draw(y);
    const auto expect = [&](Conv::Pass pass, const Signature& tiles, const Floats& first,
                            const Floats& second, const Floats& result) {
      const Kernel kernel{make_op<Conv>(window, pass, false), tiles};
      EXPECT_TRUE(guarded_call(*backend_, kernel, {to_bytes(first), to_bytes(second)})[0] ==
                  to_bytes(result))
          << kernel.describe();
    };
    expect(Conv::Pass::Forward, {{x, w}, {y}}, image, weight, defined.forward(image, weight));
    expect(Conv::Pass::InputGradient, {{y, w}, {x}}, dy, weight,
           defined.input_gradient(dy, weight));
    expect(Conv::Pass::WeightGradient, {{y, x}, {w}}, dy, image,
           defined.weight_gradient(dy, image));
  }

  /// Against the CPU's plain convolutions of the bundles.
  void expect_bits_of_bundles(const Shape& x, int64_t group, const ConvParams& window) {
    const Shape y{x.n, window.positions(x.h), window.positions(x.w), x.c};
    const Shape w{x.c, window.size, window.size, group};
    for (const auto& [pass, tiles] : {std::pair(Conv::Pass::Forward, Signature{{x, w}, {y}}),
                                      {Conv::Pass::InputGradient, {{y, w}, {x}}},
                                      {Conv::Pass::WeightGradient, {{y, x}, {w}}}}) {
      const auto op = std::make_shared<GroupedConv>(Conv(window, pass, false));
      std::array<Floats, 3> all{draw(tiles.inputs[0]), draw(tiles.inputs[1]),
                                Floats(tiles.outputs[0].elements())};
      Floats workspace(bundled_conv_workspace(*op, tiles, DeviceKind::Cpu) / 4);
      const auto start = [](Floats& values) { return reinterpret_cast<std::byte*>(values.data()); };
      cpu::bundled_conv(*op, tiles, cpu::kernel_table())(
          {std::array{start(all[0]), start(all[1])}, std::array{start(all[2])}, start(workspace)});
      const Kernel kernel{op, tiles};
      EXPECT_TRUE(guarded_call(*backend_, kernel, {to_bytes(all[0]), to_bytes(all[1])})[0] ==
                  to_bytes(all[2]))
          << kernel.describe();
    }
  }

  std::unique_ptr<Backend> backend_;
  std::mt19937 random_{1};
};

TEST_P(Order, OfProductsOfRandomSizes) {
  for (int i = 0; i < 24; ++i) {
    std::array<int64_t, 3> sizes{};
    for (int64_t& size : sizes) size = 1 + random_() % 70;
    sizes[i % 3] = 1 + random_() % 1000;
    expect_defined_bits({1, 1, sizes[0], sizes[1]}, sizes[2], {});
  }
}

/// Up to the largest weight that the CPU does not pack, and just past it.
TEST_P(Order, OfNarrowProducts) {
  expect_defined_bits({1, 1, 531, 24}, 72, {});
  expect_defined_bits({1, 1, 257, 8}, 256, {});
  expect_defined_bits({1, 1, 49, 64}, 40, {});
  expect_defined_bits({1, 1, 49, 64}, 48, {});
  expect_defined_bits({1, 1, 3, 16}, 5, {});
  expect_defined_bits({3, 29, 31, 8}, 16, {3, 2, 1});  // whose patches come in two rounds
}

TEST_P(Order, OfProductsOfManyBlocks) { expect_defined_bits({1, 1, 830, 260}, 400, {}); }

/// Large enough for a GPU's large tiles. A sample of the rows is held to the definition.
TEST_P(Order, OfALargeProduct) {
  const Shape x{1, 1, 1400, 259}, w{1410, 1, 1, x.c}, y{1, 1, x.w, w.n};
  const Floats image = draw(x), weight = draw(w);
  const Kernel kernel{make_op<Conv>(ConvParams{}, Conv::Pass::Forward, false), {{x, w}, {y}}};
  const Floats result =
      from_bytes(guarded_call(*backend_, kernel, {to_bytes(image), to_bytes(weight)})[0]);
  for (int64_t row = x.w - 1; row >= 0; row -= 37) {
    const Floats expected = DefinedConv{{}, flat(x.c), flat(y.c)}.forward(
        {image.begin() + row * x.c, image.begin() + (row + 1) * x.c}, weight);
    EXPECT_TRUE(std::ranges::equal(expected, std::span(result).subspan(row * y.c, y.c))) << row;
  }
}

TEST_P(Order, OfLargeWeightGradients) {
  expect_defined_bits({1, 1, 12, 1412}, 1416, {});  // which a GPU reads in packs
  expect_defined_bits({1, 1, 9, 1411}, 1413, {});
}

/// A GPU has its own instructions for the reciprocal within it. These inputs give that every
/// mantissa, and the last ones overflow it.
TEST_P(Order, OfGelu) {
  const bool is_card =
      backend_->kind() == DeviceKind::Cuda && !backend_->name().starts_with("stand-in");
  Floats x;
  for (int i = 0; i < 3 << 23; i += is_card ? 1 : 251)
    x.push_back(static_cast<float>(i) * -0x1p-23F);
  x.insert(x.end(), {1e10F, -1e19F, 1e20F, -3e38F, 3e38F, std::numeric_limits<float>::infinity()});
  Floats expected(x.size());
  std::ranges::transform(x, expected.begin(), [](float value) { return gelu(value); });
  const Kernel kernel{make_op<Gelu>(false), {{flat(std::ssize(x))}, {flat(std::ssize(x))}}};
  EXPECT_TRUE(guarded_call(*backend_, kernel, {to_bytes(x)})[0] == to_bytes(expected));
}

TEST_P(Order, OfConvolutions) {
  expect_defined_bits({3, 21, 19, 33}, 17, {3, 2, 1});
  expect_defined_bits({2, 3, 2, 270}, 261, {3, 1, 1});
  expect_defined_bits({70, 2, 2, 32}, 9, {3, 1, 1});  // runs of a tap that have few terms
  expect_defined_bits({5, 1, 1, 40}, 24, {3, 1, 1});  // and taps that have none
  expect_defined_bits({3, 9, 9, 48}, 20, {1, 2, 0});
  expect_defined_bits({2, 3, 3, 32}, 5, {1, 1, 2});
  expect_defined_bits({2, 3, 3, 5}, 5, {1, 1, 2});
  expect_defined_bits({3, 29, 31, 7}, 12, {7, 2, 3});
}

TEST_P(Order, OfGroupedConvolutions) {
  for (const auto& [channels, group] : {std::pair(7, 1),
                                        {16, 1},
                                        {24, 1},
                                        {41, 1},
                                        {76, 1},
                                        {32, 2},
                                        {24, 4},
                                        {48, 3},
                                        {8, 8},
                                        {32, 16},
                                        {24, 24},
                                        {72, 24},
                                        {80, 40}}) {
    expect_bits_of_bundles({4, 11, 12, channels}, group, {3, 1, 1});  // by Winograd's method
    expect_bits_of_bundles({5, 13, 15, channels}, group, {5, 2, 2});
    if (backend_->kind() != DeviceKind::Cpu && group > 1)
      continue;  // a GPU runs the bundles themselves
    expect_bits_of_bundles({3, 2, 3, channels}, group, {3, 1, 1});
    expect_bits_of_bundles({2, 9, 8, channels}, group, {7, 1, 3});
    expect_bits_of_bundles({2, 8, 7, channels}, group, {3, 2, 0, 1});
    expect_bits_of_bundles({2, 7, 2, channels}, group, {2, 3, 0});
    expect_bits_of_bundles({2, 5, 5, channels}, group, {});
  }
}

TEST_P(Order, OfABatchNormWithItsActivation) {
  using Pass = BatchNorm::Pass;
  std::vector<Unary> functions{{UnaryOp::Silu}, {UnaryOp::HardSwish}, {UnaryOp::Clamp, 0, 1.5}};
  if (backend_->kind() == DeviceKind::Cpu) functions.push_back({UnaryOp::Relu});
  for (const Shape& x : {Shape{3, 5, 7, 24}, {2, 3, 3, 136}, {3, 5, 7, 24, DType::BF16}}) {
    const Shape row = flat(x.c, x.type), saved{1, 1, 2, x.c}, statistic = flat(x.c);
    const auto random = [&](const Shape& shape) { return stored_as(shape.type, draw(shape)); };
    const Bytes image = random(x), scale = random(row), shift = random(row), dy = random(x);
    const auto run = [&](OpPtr op, const Signature& tiles, const std::vector<Bytes>& inputs) {
      return guarded_call(*backend_, {std::move(op), tiles}, inputs);
    };
    const Signature forward{{x, row, row}, {x, saved, statistic, statistic}};
    const auto plain =
        run(make_op<BatchNorm>(Pass::Training, false), forward, {image, scale, shift});
    for (const Unary& function : functions) {
      BatchNorm fused(Pass::Training, false);
      fused.activation = function;
      EXPECT_TRUE(
          run(make_op<BatchNorm>(fused), forward, {image, scale, shift})[0] ==
          run(make_op<Map>(MapProgram::of(MapStep::unary(function))), {{x}, {x}}, {plain[0]})[0])
          << fused.describe();
      const Bytes before = run(make_op<Map>(MapProgram::of(MapStep::gradient(function))),
                               {{x, x}, {x}}, {dy, plain[0]})[0];
      fused.pass = Pass::Gradient;
      EXPECT_TRUE(run(make_op<BatchNorm>(fused), {{x, x, row, saved, row}, {x, row, row}},
                      {dy, image, scale, plain[1], shift}) ==
                  run(make_op<BatchNorm>(Pass::Gradient, false),
                      {{x, x, row, saved}, {x, row, row}}, {before, image, scale, plain[1]}))
          << fused.describe();
    }
  }
}

TEST_P(Order, OfSumsDownColumns) {
  for (const Shape& shape : {Shape{1, 1, 5, 3}, {1, 1, 777, 44}, {1, 1, 256 * 35 + 9, 8}}) {
    const Floats x = draw(shape);
    Floats expected(shape.c);
    for (int64_t c = 0; c < shape.c; ++c) {
      std::array<double, 32> runs{};
      for (int64_t first = 0; first < shape.rows(); first += 256) {
        std::array<float, 8> lanes{};
        for (int64_t row = first; row < std::min<int64_t>(first + 256, shape.rows()); ++row)
          lanes[row % 8] += x[row * shape.c + c];
        runs[first / 256 % 32] += halving_sum(lanes);
      }
      expected[c] = static_cast<float>(halving_sum(runs));
    }
    const Kernel kernel{make_op<SumRows>(), {{shape}, {flat(shape.c)}}};
    EXPECT_TRUE(guarded_call(*backend_, kernel, {to_bytes(x)})[0] == to_bytes(expected))
        << kernel.describe();
  }
}

INSTANTIATE_TEST_SUITE_P(Table, Order,
                         testing::Values(Kernels::Cpu, Kernels::PortableStandIn,
                                         Kernels::PortableGpu),
                         [](const auto& test) { return to_string(test.param); });

TEST(GeluFormula, IsWithinAFewRoundingsOverTheWholeRange) {
  Floats all{-1e18F, -1e4F, 1e4F, 1e18F};
  for (int i = -20 * 1024; i <= 20 * 1024; ++i) all.push_back(static_cast<float>(i) / 1024);
  // The distribution is at most 1, and takes an exponential, a division and a polynomial.
  constexpr double kError = 6 * 0x1p-24;
  for (const float x : all) {
    const double at = x;
    const double cdf = std::erfc(-at / std::numbers::sqrt2) / 2;
    const double density = std::exp(-at * at / 2) / std::sqrt(2 * std::numbers::pi);
    ASSERT_NEAR(gelu(x), at * cdf, kError * std::abs(at)) << at;
    ASSERT_NEAR(gelu_slope(x), cdf + at * density, kError) << at;
  }
}

TEST(FixedPoint, TheShortFormsAgreeWithTheFullOnes) {
  std::mt19937_64 random(1);
  for (int i = 0; i < 100000; ++i) {
    const auto sum = static_cast<uint64_t>(static_cast<int64_t>(random()) >> (8 + i % 56));
    const float value = gradient_of(sum);
    ASSERT_TRUE(beyond_small(sum) != 0 || small_from_fixed(sum) == value) << sum;
    const float tie = value + 0x1p-45F;
    ASSERT_TRUE(std::abs(tie) >= kSmallGradient || small_to_fixed(tie) == to_fixed(tie)) << tie;
    ASSERT_TRUE(beyond_small(sum) == 0 || std::abs(value) >= kSmallGradient) << sum;
  }
}

}  // namespace
}  // namespace isotrain
