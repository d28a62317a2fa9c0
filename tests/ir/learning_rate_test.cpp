#include "ir/optim/learning_rate.h"

#include <gtest/gtest.h>

#include "ir/optim/thor.h"
#include "tests/harness/expect.h"
#include "tests/harness/local_run.h"

namespace isotrain {

namespace {

Job settled(const std::string& flags) {
  Job job = job_from("--lr 1 " + flags);
  job.epoch_steps = 10;
  settle_defaults(job);
  return job;
}

TEST(Rate, WarmsUpAndThenFollowsItsSchedule) {
  const auto rate = [](const std::string& schedule, int64_t step) {
    return learning_rate(settled("--steps 120 --warmup-epochs 2 --sched " + schedule), step);
  };
  EXPECT_EQ(rate("cosine", 0), 0.05);
  EXPECT_EQ(rate("cosine", 19), 1);
  EXPECT_EQ(rate("constant", 119), 1);
  EXPECT_DOUBLE_EQ(rate("cosine --min-lr 0.2", 70), 0.6);
  EXPECT_EQ(rate("linear", 45), 0.75);
  EXPECT_EQ(rate("poly", 70), 0.25);
  EXPECT_EQ(rate("poly --sched-power 3", 70), 0.125);
  EXPECT_EQ(rate("step", 49), 1);
  EXPECT_EQ(rate("step", 50), 0.1);
  EXPECT_DOUBLE_EQ(rate("step", 100), 0.001);
  EXPECT_EQ(rate("step --sched-milestones 0.5 --sched-factor 0.5", 119), 0.5);
}

TEST(Rate, ThorsCountsEpochs) {
  const Job job = settled("--steps 420 --sched thor --opt thor");
  EXPECT_EQ(learning_rate(job, 350), 1 / 64.0);
  EXPECT_DOUBLE_EQ(learning_rate(job, 395), std::pow(1 - 39.5 / 70, 6) / 2);
  EXPECT_DOUBLE_EQ(learning_rate(job, 400), std::pow(1 - 40 / 70.0, 6) / 4);
  EXPECT_DOUBLE_EQ(damping(job, 200), 0.03 * 0.87 * 0.87);
}

TEST(TraceRule, RefreshesKeepsOrStops) {
  const auto verdicts = [](bool may_stop) {
    LayerCurvature layer{.positions = 1, .slices = 2, .elements = 100};
    std::string text;
    for (const double trace : {1000.0, 1009.0, 1011.0, 1011.5, 2000.0}) {
      LayerSums sums;
      sums.first.add(2);
      sums.second.add(trace - 50);
      layer.check(sums, {.damping = 0.5}, may_stop);
      text += layer.refreshes != 0 ? 'R' : '-';
    }
    return text;
  };
  EXPECT_EQ(verdicts(false), "R-R-R");
  EXPECT_EQ(verdicts(true), "R-R--");
}

TEST(Recipes, LarsAndThorAreTheSameInEveryLayout) {
  const std::vector<std::string> layouts{
      "dp=3", "dp=2,tp=2,pp=2,zero=0", "dp=2,zero=3,offload=all,recompute=all",
      "pp=2,dp=2,schedule=zero-bubble,offload=optimizer,bucket-mb=0.01"};
  for (const std::string model : {"resnet8 --image-size 10", "tied_mlp"}) {
    for (const char* optimizer : {" --opt lars --momentum 0.9 --clip-grad 1",
                                  " --opt thor --thor-frequency 2 --lr 0.01 --precision bf16"}) {
      EXPECT_TRUE(
          same_as_one_rank("--data fashion-mnist-sample --batch-size 10 --grain 3 --steps 4 "
                           "--eval-samples 5 --model " +
                               model + optimizer,
                           layouts));
    }
  }
}

TEST(Recipes, TopFiveCountsTheLabelAmongTheFiveLargestLogits) {
  LocalRun run("--model resnet8 --data fashion-mnist-sample --steps 0 --eval-samples 100", "dp=2");
  const Log& log = run.finish();
  const std::vector<float> logits = run.trainer.executor().logits();
  int64_t among = 0;
  for (int64_t sample = 0; sample < 100; ++sample) {
    const std::span own = std::span(logits).subspan(sample * 10, 10);
    among +=
        std::ranges::count_if(
            own, [&](float logit) { return logit > own[run.work.data.eval->label(sample)]; }) < 5
            ? 1
            : 0;
  }
  EXPECT_EQ(log.eval.correct_top5.at(0), among);
  EXPECT_GT(among, log.eval.correct[0]);
}

}  // namespace

}  // namespace isotrain
