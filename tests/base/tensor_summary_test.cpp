#include "base/numerics/tensor_summary.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

namespace isotrain {

namespace {

std::vector<float> normal_values(std::mt19937& engine, size_t count) {
  std::vector<float> values(count);
  for (float& value : values) value = std::normal_distribution<float>()(engine);
  return values;
}

TensorSummary summary_at(std::span<const float> values, int64_t start) {
  return summary_of_runs(values, std::span(&start, 1));
}

TEST(TensorSummary, ShardsAddUpWhereverTheyAreCut) {
  std::mt19937 engine(1);  // NOLINT(cert-msc32-c,cert-msc51-cpp)
  for (const int64_t start : {int64_t{0}, (int64_t{1} << 32) - 700}) {
    const std::vector<float> values = normal_values(engine, 1500);
    const TensorSummary whole = summary_at(values, start);
    for (int trial = 0; trial < 50; ++trial) {
      const auto cut = static_cast<int64_t>(engine() % values.size());
      const TensorSummary first = summary_at(std::span(values).first(cut), start);
      const TensorSummary second = summary_at(std::span(values).subspan(cut), start + cut);
      EXPECT_EQ(first.digest + second.digest, whole.digest);
      EXPECT_NEAR(first.squares + second.squares, whole.squares, 1e-9);
      for (int i = 0; i < kSketchSize; ++i)
        EXPECT_NEAR(first.sketch.at(i) + second.sketch.at(i), whole.sketch.at(i), 1e-9);
    }
  }
}

TEST(TensorSummary, TheDigestSeesOneBitAndASwap) {
  std::vector values{0.0F, 1.0F, 2.0F};
  const uint64_t digest = summary_at(values, 0).digest;
  for (const std::vector<float>& other :
       {std::vector{-0.0F, 1.0F, 2.0F}, {0, std::nextafter(1.0F, 2.0F), 2}, {0, 2, 1}})
    EXPECT_NE(summary_at(other, 0).digest, digest);
}

TEST(TensorSummary, TheSketchKeepsTheNormOnAverage) {
  const std::vector<float> values(1000, 1);
  double squares = 0;
  constexpr int kTrials = 400;
  for (int64_t trial = 0; trial < kTrials; ++trial) {
    for (const double each : summary_at(values, 1000 * trial).sketch)
      squares += each * each / kTrials;
  }
  EXPECT_NEAR(squares, 1000, 100);
}

}  // namespace

}  // namespace isotrain
