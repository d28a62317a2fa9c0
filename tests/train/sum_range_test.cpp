#include "ir/optim/sum_range.h"

#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "tests/harness/files.h"
#include "tests/harness/local_run.h"
#include "tests/harness/random_case.h"
#include "train/checkpoint.h"

namespace isotrain {
namespace {

const std::string kSteepJob =
    "--model tied_mlp --data synthetic --image-size 6 --batch-size 8 --grain 2 --steps 4 "
    "--eval-samples 2 --std 1e-7 ";

// Once the softmax is saturated, the gradients before the classifier are proportional to its
// weights.
TEST(LargeGradients, AreTheSameButForAPowerOfTwo) {
  const auto gradient_at = [](float factor, Kernels kernels) {
    LocalRun run(
        "--model resnet8 --data synthetic --image-size 8 --batch-size 8 --grain 4 --steps 1 --lr 0",
        "dp=2,pp=2", kernels);
    run.scale_parameter("fc.weight", factor);
    run.step();
    EXPECT_EQ(run.trainer.log().train.skipped[0], 0);
    EXPECT_EQ(run.trainer.state().sum_range.exponent > 0, factor > 0x1p20F);
    return std::pair(run.tensor(0, TensorId::Kind::Gradient), run.trainer.log().train.grad_norm[0]);
  };
  const auto [usual, usual_norm] = gradient_at(0x1p14F, Kernels::Cpu);
  for (const int bits : {20, 70}) {
    const auto [large, norm] = gradient_at(std::ldexp(0x1p14F, bits),
                                           bits == 20 ? Kernels::PortableStandIn : Kernels::Cpu);
    EXPECT_NEAR(std::ldexp(norm, -bits), usual_norm, 1e-6 * usual_norm);
    for (size_t i = 0; i < usual.size(); ++i)
      ASSERT_NEAR(std::ldexp(large[i], -bits), usual[i], 1e-7 * usual_norm);
  }
}

TEST(LargeGradients, MoveTheWeightsByTheirRateAndAreClipped) {
  for (const bool clips : {false, true}) {
    LocalRun run(kSteepJob + (clips ? "--lr 1 --clip-grad 2" : "--lr 1e-8"), "dp=1");
    const std::vector<float> before = run.tensor(0);
    run.step();
    const double norm = run.trainer.log().train.grad_norm[0];
    ASSERT_GT(norm, 0x1p19);
    const std::vector<float> gradient = run.tensor(0, TensorId::Kind::Gradient);
    const std::vector<float> after = run.tensor(0);
    for (size_t i = 0; i < before.size(); ++i)
      ASSERT_NEAR(before[i] - after[i], gradient[i] * (clips ? 2 / norm : 1e-8), 1e-6);
  }
}

TEST(LargeGradients, CostNoStepInAnyLayoutUnderAnyOptimizer) {
  for (const std::string optimizer : {"adamw", "lamb --weight-decay 0.1", "lars --weight-decay 0.1",
                                      "muon", "thor --thor-frequency 2 --lr 1e-3 --clip-grad 1"}) {
    const std::string flags = fmt::format("{}--opt {}", kSteepJob, optimizer);
    LocalRun run(flags, "dp=1");
    EXPECT_EQ(run.finish().train.skipped, std::vector<int64_t>(4)) << optimizer;
    EXPECT_GT(run.trainer.state().sum_range.exponent, 0) << optimizer;
    EXPECT_TRUE(same_as_one_rank(flags, {"dp=2,tp=2,pp=2,zero=3", "dp=3,offload=optimizer"}));
    EXPECT_EQ(LocalRun(flags, "dp=2", Kernels::PortableStandIn).finish().train.digest,
              run.trainer.log().train.digest)
        << optimizer;
  }
}

TEST(LargeGradients, KeepTheirRangeAcrossAResume) {
  const TempFolder folder;
  LocalRun first(kSteepJob + "--opt adam", "dp=2");
  first.step();
  write_checkpoint(folder / "checkpoint.h5", first.trainer);
  LocalRun second(kSteepJob + "--opt adam", "pp=2");
  load_checkpoint(folder / "checkpoint.h5", second.trainer);
  EXPECT_GT(second.trainer.state().sum_range.exponent, 0);
  EXPECT_EQ(second.trainer.state().sum_range.exponent, first.trainer.state().sum_range.exponent);
  EXPECT_EQ(second.finish().train.grad_digest, first.finish().train.grad_digest);
}

TEST(LargeGradients, AreAmongTheRandomLayouts) {
  const TempFolder folder;
  int widened = 0;
  for (int seed = 6; seed < 100; seed += 14) {
    LocalRun run(random_case(seed, 5, 40, folder).flags, "dp=1");
    run.step();
    widened += run.trainer.state().sum_range.exponent > 0 ? 1 : 0;
  }
  EXPECT_GE(widened, 3);
}

TEST(SumRange, NarrowsAfterACalmStretchOrAtOnceAfterAnOutlier) {
  SumRange range;
  ASSERT_TRUE(range.widen(1));
  for (int step = 0; step < 300; ++step) range.after_step(1e6);
  EXPECT_EQ(range.exponent, 8);
  for (int step = 0; step < 99; ++step) range.after_step(1);
  EXPECT_EQ(range.exponent, 8);
  range.after_step(1);
  EXPECT_EQ(range.exponent, 0);

  while (range.widen(0x1p16)) continue;
  EXPECT_EQ(range.exponent, 110);
  range.after_step(0);
  EXPECT_EQ(range.exponent, 0);
}

}  // namespace
}  // namespace isotrain
