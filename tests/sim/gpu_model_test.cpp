#include "sim/costs/gpu_model.h"

#include <gtest/gtest.h>

#include "tests/harness/clusters.h"

namespace isotrain {
namespace {

/// 100 multiprocessors of 1 TFLOP/s each, with memory that takes no time.
Cluster hundred() {
  Cluster cluster;
  cluster.device.bf16_tflops = 100;
  cluster.device.multiprocessors = 100;
  cluster.device.fed_tile = 128;
  cluster.device.tile_us = 0;
  cluster.device.split_us = 1e6;
  cluster.device.memory_gb_per_s = 1e12;
  return cluster;
}

constexpr double kTileSeconds = 2.0 * 128 * 128 * 1000 / 1e12;

TEST(GpuModel, WorksThroughTilesInWaves) {
  const Cluster cluster = hundred();
  const GpuModel model(cluster);
  EXPECT_NEAR(model.product_seconds({12800, 128, 1000}, 0), kTileSeconds, 1e-12);
  // One more row needs a second wave, which half-sized tiles, fed at two thirds, cannot undercut.
  EXPECT_NEAR(model.product_seconds({12801, 128, 1000}, 0), 2 * kTileSeconds, 1e-12);
}

TEST(GpuModel, SplitsADeepProductOfFewTiles) {
  Cluster cluster = hundred();
  const double whole = GpuModel(cluster).product_seconds({128, 128, 64000}, 0);
  cluster.device.split_us = 0;
  EXPECT_NEAR(GpuModel(cluster).product_seconds({128, 128, 64000}, 0), kTileSeconds, 1e-12);
  EXPECT_NEAR(whole, 16 * kTileSeconds, 1e-12);
}

TEST(GpuModel, LetsSideBySideCallsShareTheDevice) {
  const Cluster cluster = hundred();
  const GpuModel model(cluster);
  const GemmWork small{320, 32, 1000};
  const double alone = model.product_seconds(small, 0);
  EXPECT_DOUBLE_EQ(model.product_seconds(small, 0, 8), alone);
  EXPECT_DOUBLE_EQ(model.product_seconds(small, 0, 9), 2 * alone);
  EXPECT_NEAR(model.product_seconds({12800, 128, 1000}, 0, 8), 8 * kTileSeconds, 1e-12);
}

TEST(GpuModel, ServesOnlySmallPassesFromL2) {
  Cluster cluster = hundred();
  cluster.device.memory_gb_per_s = 1;
  cluster.device.l2_mib = 50;
  cluster.device.l2_speedup = 4;
  const GpuModel model(cluster);
  EXPECT_NEAR(model.pass_seconds(1e3) / 1e-6, 0.25, 1e-3);
  EXPECT_NEAR(model.pass_seconds(1e9), 1, 1e-3);
}

TEST(GpuModel, GivesEachPassOfAConvolutionItsWork) {
  const Shape x{8, 14, 14, 64, DType::BF16};
  const Shape weight{128, 3, 3, 64, DType::BF16};
  const Shape y{8, 7, 7, 128, DType::BF16};
  for (const auto& [pass, tiles] : {std::pair(Conv::Pass::Forward, Signature{{x, weight}, {y}}),
                                    {Conv::Pass::InputGradient, {{y, weight}, {x}}},
                                    {Conv::Pass::WeightGradient, {{y, x}, {weight}}}}) {
    const Conv conv({3, 2, 1}, pass, false);
    const GemmWork product = product_of(conv, tiles);
    EXPECT_DOUBLE_EQ(2 * product.m * product.n * product.k, conv.flops(tiles));
    EXPECT_DOUBLE_EQ(product.m * product.n, static_cast<double>(tiles.outputs[0].elements()));
  }
}

}  // namespace
}  // namespace isotrain
