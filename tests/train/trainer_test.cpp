#include <gtest/gtest.h>

#include "comm/agreement.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"
#include "train/export.h"

namespace isotrain {
namespace {

const std::string kSmall =
    "--model resnet8 --data synthetic --image-size 8 --batch-size 8 --grain 4 ";

/// It overflows in fp16, until its classifier is given its usual weights again.
const std::string kInFp16 = kSmall + "--precision fp16 --loss-scale 1 ";

TEST(Overflow, InFp16SkipsTheStepAndLeavesNoTrace) {
  for (const char* optimizer :
       {"adam", "thor --lr 0.01 --thor-frequency 5 --thor-damping-decay 1"}) {
    const std::string flags =
        kInFp16 + "--train-samples 8 --no-shuffle --steps 3 --opt " + optimizer;
    LocalRun run(flags, "dp=2,tp=2,pp=2");
    run.scale_parameter("fc.weight", 1e9F);
    run.step();
    run.scale_parameter("fc.weight", 1);
    run.step();
    EXPECT_EQ(run.trainer.log().train.skipped, (std::vector<int64_t>{1, 0}));
    EXPECT_EQ(run.trainer.updates(), 1);
    // So neither moments nor counters moved, and a refresh was tried again.
    EXPECT_EQ(run.trainer.log().train.digest[1], LocalRun(flags, "dp=1").finish().train.digest[0]);
  }
}

TEST(Overflow, FiftySkipsInARowStopTheRun) {
  LocalRun run(kInFp16 + "--steps 60", "pp=2");
  run.scale_parameter("fc.weight", 1e9F);
  EXPECT_TRUE(throws<SharedFailure>([&] { run.finish(); }, {"50 steps", "conv1.weight", "--lr"}));
  const std::vector<uint64_t>& digests = run.trainer.log().train.digest;
  EXPECT_EQ(std::ranges::count(digests, digests[0]), 50) << "weights or statistics moved";
}

TEST(Overflow, SkipsInARowAreCountedAcrossAResumeAndEndWithAGoodStep) {
  const auto skips_after_a_step = [](float factor) {
    LocalRun run(kInFp16 + "--steps 3", "dp=1");
    TrainEngineState state = run.trainer.state();
    state.skipped_in_a_row = 7;
    run.trainer.restore(state);
    run.scale_parameter("fc.weight", factor);
    run.step();
    return run.trainer.state().skipped_in_a_row;
  };
  EXPECT_EQ(skips_after_a_step(1e9F), 8);
  EXPECT_EQ(skips_after_a_step(1), 0);
}

TEST(Digest, CoversTheRunningStatistics) {
  const std::vector<uint64_t> digests =
      LocalRun(kSmall + "--lr 0 --steps 2", "dp=1").finish().train.digest;
  EXPECT_NE(digests[0], digests[1]);
}

TEST(Overflow, ANonFiniteValueStopsTheRun) {
  LocalRun run(kSmall + "--steps 3", "dp=2,pp=2");
  run.scale_parameter("layer2.0.conv1.weight", std::nanf(""));
  EXPECT_TRUE(throws<SharedFailure>([&] { run.step(); }, {"step 1", "not finite"}));
}

TEST(ResolvedJob, RefusesBatchNormOverTooFewValues) {
  const auto prepare = [](const char* flags) {
    return [flags] {
      resolve_job(job_from(std::string("--data synthetic --image-size 32 ") + flags));
    };
  };
  EXPECT_TRUE(
      throws(prepare("--model resnet50 --batch-size 2"), {"2 values", "layer4.0", "--grain"}));
  EXPECT_TRUE(
      throws(prepare("--model resnet18 --batch-size 8 --train-samples 17"), {"--drop-last"}));
  EXPECT_NO_THROW(prepare("--model resnet18 --batch-size 8 --train-samples 17 --drop-last")());
  EXPECT_NO_THROW(prepare("--model resnet18 --batch-size 8 --train-samples 17 --steps 2")());
}

TEST(ResolvedJob, TakesItsShapeFromTheModelAndThenTheData) {
  const auto shape = [](const std::string& flags) {
    return resolve_job(job_from("--data fashion-mnist-sample " + flags)).preprocessing.input;
  };
  EXPECT_EQ(shape("--model resnet8"), (Shape{1, 28, 28, 1, DType::U8}));
  EXPECT_EQ(shape("--model vit_tiny_patch4_32"), (Shape{1, 32, 32, 1, DType::U8}));
  EXPECT_EQ(shape("--model resnet8 --image-size 20 --in-chans 3"),
            (Shape{1, 20, 20, 3, DType::U8}));
  EXPECT_TRUE(throws([&] { shape("--model resnet8 --num-classes 5"); }, {"--num-classes 5", "10"}));
  EXPECT_TRUE(throws([&] { shape("--model resnet8 --mean 1,2"); }, {"--mean has 2", "1 channel"}));
}

TEST(Export, LoadsBackToTheSameModel) {
  for (const std::string& model : {std::string("resnet8"), std::string("tied_mlp"),
                                   fixture("pytorch/vit"), fixture("pytorch/bottleneck")}) {
    const TempFolder folder;
    const std::string data =
        " --data fashion-mnist-sample --eval-samples 20 --batch-size 8 --grain 4";
    LocalRun trained(fmt::format("--steps 2 --mean 0.3 --std 0.4 --model {} {}", model, data),
                     "dp=3,tp=2,pp=2,zero=3");
    const double loss = trained.finish().eval.loss[0];
    export_model(folder.path(), trained.work, trained.trainer, true);

    for (const std::string& source :
         {model + " --init " + folder.path().string(), folder.path().string()}) {
      LocalRun loaded(fmt::format("--steps 0 --seed 5 --model {} {}", source, data), "dp=1");
      EXPECT_EQ(loaded.finish().eval.loss[0], loss) << source;
      EXPECT_EQ(loaded.work.all_notices(), std::vector<std::string>()) << source;
    }
  }
}

TEST(Init, MakesANewHeadForOtherClasses) {
  const std::string flags = "--data fashion-mnist-sample --steps 0 --mean 0.5 --std 0.5 --model " +
                            fixture("pytorch/vit");
  LocalRun same(flags, "dp=1");
  LocalRun wider(flags + " --num-classes 12", "dp=1");
  EXPECT_TRUE(mentions(wider.work.start_notices.at(0), {"12 classes"}));
  const int body = same.parameter_index("blocks.1.mlp.fc2.weight");
  EXPECT_EQ(wider.tensor(body), same.tensor(body));
  EXPECT_EQ(wider.tensor(wider.parameter_index("head.bias")), std::vector<float>(12));
}

std::string progress_output(int columns) {
  const TempFolder folder;
  LocalRun run(kSmall + "--steps 3", "dp=1");
  std::FILE* file = std::fopen((folder / "out").c_str(), "w");
  if (file == nullptr) return "";
  Progress progress(file, columns, 3);
  for (int step = 0; step < 3; ++step) run.trainer.step(progress);
  run.trainer.record_memory();
  progress.finished(run.trainer.log());
  std::fclose(file);
  return read_text(folder / "out");
}

TEST(Progress, DrawsABarOnlyOnATerminal) {
  EXPECT_TRUE(mentions(progress_output(100),
                       {"\r[###", "loss", "accuracy", "images/s", "left", "peak memory"}));
  const std::string plain = progress_output(0);
  EXPECT_TRUE(mentions(plain, {"step 1/3", "step 3/3", "images/s", "peak memory"}));
  EXPECT_EQ(plain.find_first_of("\r\033"), std::string::npos);
}

}  // namespace
}  // namespace isotrain
