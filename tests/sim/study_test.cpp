#include "sim/study/study.h"

#include <gtest/gtest.h>

#include <random>

#include "tests/harness/clusters.h"
#include "tests/harness/expect.h"

namespace isotrain {
namespace {

/// ResNet-50 for ten epochs of 100 steps on a node of H100.
Question resnet(std::vector<std::string> settings = {}) {
  Question question;
  question.job.model = "resnet50";
  question.job.data = "synthetic";
  question.job.precision = Precision::Bf16;
  question.job.batch_size = 1024;
  question.job.momentum = 0.9;
  question.job.train_samples = 102400;
  question.job.epochs = 10;
  question.cluster = "dgx-h100";
  question.nodes = 1;
  question.settings = std::move(settings);
  return question;
}

WholeRun run_of(const Question& question) {
  return Study(question).forecast().run.value_or(WholeRun());
}
Prediction step_of(const Question& question) { return Study(question).forecast().prediction; }

TEST(WholeRun, AddsEvaluationsAndCheckpointsToTheSteps) {
  Question question = resnet({"failures.device_mtbf_hours=0", "cost.per_device_hour=2"});
  const WholeRun plain = run_of(question);
  question.habits = {.eval_every = 3, .checkpoint_every = 100};
  const WholeRun run = run_of(question);
  EXPECT_NEAR(run.training_seconds, 1000 * step_of(question).step_seconds, 1e-9);
  EXPECT_GT(plain.evaluation_seconds, 0);
  EXPECT_DOUBLE_EQ(run.evaluation_seconds, 4 * plain.evaluation_seconds);
  EXPECT_EQ(run.checkpoint_bytes, 2 * 4 * 25557032);
  EXPECT_DOUBLE_EQ(run.checkpoint_seconds, 10 * 8 * 25557032 / 2e9);
  EXPECT_EQ(run.failure_seconds, 0);
  EXPECT_DOUBLE_EQ(run.cost.value_or(0), 2 * 8 * run.seconds() / 3600);
  EXPECT_DOUBLE_EQ(run.kilowatt_hours.value_or(0), (8 * 0.7 + 4) * run.seconds() / 3600);
}

TEST(WholeRun, TakesAsLongAsRunsWithRandomFailuresDo) {
  Question question = resnet({"failures.device_mtbf_hours=0.02", "failures.restart_seconds=3",
                              "storage.read_gb_per_s=0", "storage.write_gb_per_s=0.5"});
  question.habits.checkpoint_every = 100;
  const WholeRun run = run_of(question);
  std::mt19937 random(1);
  std::exponential_distribution<double> until_failure(8 / (0.02 * 3600));
  const double attempt = run.interval_seconds + run.checkpoint_seconds / 10;
  constexpr int kRuns = 4000;
  double seconds = 0;
  for (int interval = 0; interval < 10 * kRuns; ++interval) {
    for (double needed = attempt;; needed = attempt + 3) {
      const double lasts = until_failure(random);
      seconds += std::min(lasts, needed);
      if (lasts >= needed) break;
    }
  }
  EXPECT_LT(run.goodput(), 0.6);
  EXPECT_NEAR(seconds / kRuns / run.seconds(), 1, 0.02);
}

TEST(WholeRun, NamesTheIntervalThatLosesLeast) {
  Question question = resnet({"failures.device_mtbf_hours=0.1", "storage.write_gb_per_s=1"});
  question.job.epochs = 1000;
  const double best = run_of(question).best_interval_seconds / step_of(question).step_seconds;
  const auto seconds_with = [&](double steps) {
    question.habits.checkpoint_every = std::llround(steps);
    return run_of(question).seconds();
  };
  EXPECT_LT(seconds_with(best), seconds_with(best * 1.2));
  EXPECT_LT(seconds_with(best), seconds_with(best / 1.2));
}

TEST(Study, IsHeldUpByLoadersAndStorage) {
  Question question = resnet({"host.sample_us=5000"});
  question.loader_threads = 4;
  EXPECT_NEAR(step_of(question).step_seconds, 128 * 5e-3 / 4, 1e-9);
  question.loader_threads = 64;  // 112 cores for 8 ranks
  EXPECT_NEAR(step_of(question).step_seconds, 1024 * 5e-3 / 112, 1e-9);
  EXPECT_NEAR(step_of(resnet({"storage.sample_kb=100", "storage.read_gb_per_s=1"})).step_seconds,
              0.1024, 1e-9);
}

TEST(Study, KnowsTheLimitsOfTheHost) {
  Question question = resnet({"host.memory_gib=0.5"});
  EXPECT_TRUE(step_of(question).fits());
  question.layout.offload = Offload::All;
  EXPECT_FALSE(step_of(question).fits());
  const auto with_switches_of = [&](const char* devices) {
    question.settings = {"device.host_gb_per_s=1",
                         std::string("node.devices_per_pcie_switch=") + devices};
    return step_of(question).step_seconds;
  };
  EXPECT_GT(with_switches_of("4"), 2 * with_switches_of("1"));
}

TEST(Study, HasARangeThatWidensWithWhatIsAssumed) {
  const auto range_of = [](const char* setting) {
    const Study study(resnet({setting}));
    const Forecast forecast = study.forecast();
    const StepRange range = forecast.range.value_or(StepRange());
    EXPECT_LT(range.low_seconds, forecast.prediction.step_seconds);
    EXPECT_GT(range.high_seconds, forecast.prediction.step_seconds);
    return range.high_seconds - range.low_seconds;
  };
  EXPECT_GT(range_of("uncertainty.kernels=0.5"), 1.5 * range_of("uncertainty.kernels=0.1"));
}

TEST(Study, NamesTheSettingsThatChangeNothing) {
  const Study study(resnet({"network.gbit_per_nic=10", "node.link_gb_per_s=10", "node.devices=8",
                            "device.fp16_tflops=1", "failures.restart_seconds=1"}));
  EXPECT_EQ(study.idle_settings(),
            (std::vector<std::string>{"network.gbit_per_nic=10", "device.fp16_tflops=1"}));
}

Question pytorch(const char* model) {
  Question question = resnet();
  question.job.model = model;
  question.framework = Framework::PyTorch;
  return question;
}

TEST(PyTorchBaseline, PaysForItsVariantsAndGainsWithoutABackwardPass) {
  for (const char* model : {"resnet50", "vit_base_patch16_224"}) {
    Question question = pytorch(model);
    const Prediction plain = step_of(question);
    question.memory_format = MemoryFormat::Nchw;
    question.unfused_attention = true;
    EXPECT_GT(step_of(question).step_seconds, 1.05 * plain.step_seconds) << model;
    question = pytorch(model);
    question.forward_only = true;
    EXPECT_LT(step_of(question).step_seconds, 0.4 * plain.step_seconds) << model;
    EXPECT_LT(step_of(question).peak_bytes, plain.peak_bytes / 2) << model;
  }
}

TEST(Study, CountsTheCoresThatFeedADevice) {
  Question question = resnet();
  question.settings = {"host.sample_us=0"};
  const double plain = Study(question).forecast().loader_cores();
  question.job.aa = "rand-m9";
  EXPECT_GT(Study(question).forecast().loader_cores(), plain);
  question.settings = {"host.sample_us=10"};
  const Study study(question);
  const Forecast forecast = study.forecast();
  EXPECT_DOUBLE_EQ(forecast.loader_cores(),
                   forecast.prediction.images_per_second / study.plan().mesh().dp / 1e5);
}

TEST(PyTorchBaseline, SendsFp32AndShardsUnderFsdp) {
  Question question = pytorch("vit_base_patch16_224");
  question.settings = {"node.link_gb_per_s=0.01", "node.switch_gb_per_s=0",
                       "node.all_reduce_gain=1", "node.link_efficiency=1"};
  const double lap_seconds = 4 * 86567656 * 7.0 / 8 / 1e7;
  const Prediction ddp = step_of(question);
  EXPECT_NEAR(ddp.step_seconds / lap_seconds, 2, 0.02);
  question.layout.zero = 3;
  question.named = {"zero"};
  const Prediction fsdp = step_of(question);
  EXPECT_NEAR(fsdp.step_seconds / lap_seconds, 3, 0.1);
  EXPECT_EQ(fsdp.stages[0].memory.optimizer, ddp.stages[0].memory.optimizer / 8);
}

TEST(PyTorchBaseline, AccumulatesGradientsToFitAndRefusesWhatItLacks) {
  Question question = pytorch("resnet50");
  question.job.batch_size = 32768;
  EXPECT_FALSE(step_of(question).fits());
  question.search = true;
  EXPECT_EQ(Study(question).layout().microbatches, 4);
  question.layout.offload = Offload::Optimizer;
  EXPECT_TRUE(throws([&] { step_of(question); }, {"DDP, FSDP and Megatron-LM", "--offload"}));
  question = resnet();
  question.unfused_attention = true;
  EXPECT_TRUE(throws([&] { step_of(question); }, {"--framework pytorch"}));
}

}  // namespace
}  // namespace isotrain
