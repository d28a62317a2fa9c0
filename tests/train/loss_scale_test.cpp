#include <gtest/gtest.h>

#include "comm/agreement.h"
#include "tests/harness/expect.h"
#include "tests/harness/local_run.h"
#include "tools/check/compare.h"

namespace isotrain {

namespace {

const std::string kScaledJob =
    "--model resnet8 --data synthetic --image-size 8 --batch-size 8 --grain 2 --precision fp16 "
    "--opt adam ";

TEST(LossScale, HalvesOnOverflowAndDoublesAfterALongCalm) {
  LossScale scale = LossScale::of(job_from("--precision fp16"));
  EXPECT_TRUE(scale.after_step(true));
  for (int step = 0; step < 1999; ++step) scale.after_step(false);
  EXPECT_EQ(scale.value, 32768);
  scale.after_step(false);
  EXPECT_EQ(scale.value, 65536);
  EXPECT_FALSE(LossScale::of(job_from("--precision fp16 --loss-scale 128")).after_step(true));
  EXPECT_EQ(LossScale::of(job_from("--precision bf16")).value, 1);
  EXPECT_TRUE(throws([] { job_from("--loss-scale 1000"); }, {"power of two", "512", "dynamic"}));
  EXPECT_TRUE(
      throws([] { validate(job_from("--model m --initial-loss-scale 8")); }, {"--precision fp16"}));
}

TEST(LossScale, AnOverflowStartsTheCalmAnew) {
  LossScale scale = LossScale::of(job_from("--precision fp16"));
  for (int step = 0; step < 3000; ++step) scale.after_step(step == 1500);
  EXPECT_EQ(scale.value, 32768);
}

TEST(LossScale, FallsUntilTheGradientFitsInEveryLayout) {
  const std::string flags = kScaledJob + "--initial-loss-scale 4194304 --steps 12";
  EXPECT_TRUE(same_as_one_rank(flags, {"pp=3", "dp=2,tp=2,zero=3,offload=all"}));
  LocalRun run(flags, "dp=2,pp=2");
  const Log::Train& train = run.finish().train;
  EXPECT_EQ(train.skipped[0], 1);
  for (size_t i = 1; i < train.skipped.size(); ++i) {
    EXPECT_EQ(train.loss_scale[i], train.loss_scale[i - 1] / (train.skipped[i - 1] != 0 ? 2 : 1));
  }
}

TEST(LossScale, AnInfinityOnOneRankMakesAllSkip) {
  LocalRun run(kScaledJob + "--initial-loss-scale 8 --steps 2", "dp=2,tp=2,pp=2");
  Rank& last = run.trainer.executor().ranks().back();
  const ParamStore& store = last.state().weights;
  const Operand copy = store.values.of(store.slots.back());
  const std::vector<float> before = run.tensor(0);
  last.write<std::uint16_t>(copy, std::array<std::uint16_t, 1>{0x7C00});
  run.step();
  EXPECT_EQ(run.tensor(0), before);
  run.step();  // the skipped step has copied the sound masters over the infinity
  EXPECT_EQ(run.trainer.log().train.skipped, (std::vector<int64_t>{1, 0}));
  EXPECT_EQ(run.trainer.log().train.loss_scale, (std::vector<double>{8, 4}));
  for (const Rank& rank : run.trainer.executor().ranks())
    EXPECT_EQ(rank.read<OptimizerClock>(rank.state().clock)[0].updates, 1);
}

TEST(LossScale, AFixedOneThatAlwaysOverflowsStopsTheRun) {
  LocalRun run(kScaledJob + "--loss-scale 1073741824 --steps 60", "dp=1");
  EXPECT_TRUE(throws<SharedFailure>([&] { run.finish(); }, {"50 steps", "--loss-scale"}));
}

}  // namespace

}  // namespace isotrain
