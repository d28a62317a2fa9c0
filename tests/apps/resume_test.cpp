#include <gtest/gtest.h>

#include "tests/harness/interrupted.h"
#include "tests/harness/local_run.h"
#include "tools/check/compare.h"
#include "train/checkpoint.h"

namespace isotrain {

namespace {

class Resume : public Interrupted {
 protected:
  /// Stops at each of `stops`, and goes on in the next of `layouts`, all in one process.
  testing::AssertionResult equals_an_unbroken_run(const std::string& flags,
                                                  const std::vector<int>& stops,
                                                  const std::vector<std::string>& layouts) {
    const std::string replay = "iso-sim --replay" + kJob +
                               "--train-samples 40 --eval-samples 9 --eval-every 1 --steps 10 " +
                               flags;
    if (auto result = gives(replay + out("unbroken"), 0, {}); !result) return result;
    for (size_t i = 0; i < layouts.size(); ++i) {
      const std::string stop = i < stops.size() ? fmt::format(" --stop-after {}", stops[i]) : "";
      if (auto result = gives(
              fmt::format("{}{}--resume --layout {}{}", replay, out("broken"), layouts[i], stop), 0,
              {i > 0 ? "resuming" : ""});
          !result)
        return result;
    }
    return same_logs("unbroken", "broken");
  }
};

TEST_F(Resume, MidEpochAndAtItsEndWithAugmentationAndDropout) {
  EXPECT_TRUE(equals_an_unbroken_run(
      "--momentum 0 --opt adamw --augment crop-flip --dropout 0.2 --sched cosine --warmup-steps 2",
      {0, 2, 6}, {"dp=2", "tp=2", "dp=3,offload=all", "pp=3"}));
}

TEST_F(Resume, WithARecipeMuonAndAnAverage) {
  EXPECT_TRUE(equals_an_unbroken_run(
      "--opt muon --model-ema-decay 0.7 --mixup 0.8 --cutmix 1 --reprob 0.5 --aug-repeats 3 "
      "--aa rand-m9-mstd0.5-inc1 --bce-loss --eval-image-size 16",
      {0, 2, 6}, {"dp=2,zero=3", "tp=2", "dp=3,offload=all", "pp=3"}));
}

TEST_F(Resume, AfterAnOverflow) {
  EXPECT_TRUE(equals_an_unbroken_run("--precision fp16 --initial-loss-scale 2097152", {1, 7},
                                     {"dp=2,zero=2", "pp=2", "dp=1"}));
  const std::vector<int64_t> skipped = read_log(folder_ / "broken/log.h5").train.skipped;
  EXPECT_EQ(std::pair(skipped.front(), skipped.back()), std::pair(int64_t{1}, int64_t{0}));
}

TEST_F(Resume, BetweenRefreshesOfThor) {
  EXPECT_TRUE(equals_an_unbroken_run("--opt thor --lr 0.01 --thor-frequency 3 --thor-stop",
                                     {2, 4, 6},
                                     {"dp=4,zero=3", "tp=2,pp=2", "offload=all", "dp=3"}));
}

TEST_F(Resume, OnOtherRanks) {
  const std::string train = "iso-train" + kJob + "--steps 6 --resume ";
  ASSERT_TRUE(gives(train + out("a"), 0, {}));
  ASSERT_TRUE(
      gives(mpirun(4) + train + "--zero 3 --stop-after 3" + out("b"), 0, {"stopped after step 3"}));
  EXPECT_TRUE(throws([&] { read_complete_log(folder_ / "b/log.h5"); }, {"3 of 6"}));
  ASSERT_TRUE(gives(mpirun(4) + train + "--tp 2 --pp 2" + out("b"), 0, {"resuming after step 3"}));
  EXPECT_TRUE(same_logs("a", "b"));

  const std::string checkpoint = read_text(folder_ / "b/checkpoint.h5");
  EXPECT_TRUE(
      gives(train + out("b") + "--export " + folder_ / "b", 0, {"has finished", "exported"}));
  EXPECT_TRUE(same_logs("a", "b"));
  EXPECT_TRUE(read_text(folder_ / "b/checkpoint.h5") == checkpoint);
}

TEST_F(Resume, ASignalSavesAndExitsWith75) {
  const std::string train = "iso-train" + kJob + "--steps 600 --resume";
  EXPECT_TRUE(
      gives(meanwhile(train + out("b"), "b", "kill -TERM $!"), kExitStopped, {"--resume goes on"}));
  std::filesystem::remove(folder_ / "b/log.h5");
  EXPECT_TRUE(gives(meanwhile(mpirun(2) + train + out("b"), "b", "kill -USR1 $!"), kExitStopped,
                    {"resuming"}));
  ASSERT_TRUE(gives(train + out("b"), 0, {"resuming"}));
  ASSERT_TRUE(gives(train + out("a"), 0, {}));
  EXPECT_TRUE(same_logs("a", "b"));
}

TEST_F(Resume, CtrlCAHangUpAndAClosedPipeSaveToo) {
  const std::string train = "iso-train" + kJob + "--steps 1000000";
  // A shell starts a background job with SIGINT ignored.
  for (const std::string signal : {"INT", "HUP"}) {
    EXPECT_TRUE(gives(
        meanwhile("env --default-signal " + train + out(signal), signal, "kill -" + signal + " $!"),
        kExitStopped, {"with a checkpoint"}));
  }
  EXPECT_TRUE(gives(shell(train + out("pipe") + "| true"), 0, {"with a checkpoint"}));
  EXPECT_TRUE(is_file(folder_ / "pipe/checkpoint.h5"));
}

TEST_F(Resume, WithMoreStepsGoesOnIfNoRateWouldHaveChanged) {
  const std::string train = "iso-train" + kJob + "--resume --warmup-steps 2 ";
  ASSERT_TRUE(gives(train + "--steps 6" + out("a"), 0, {}));
  ASSERT_TRUE(gives(train + out("b"), 0, {}));
  ASSERT_TRUE(gives(mpirun(2) + train + "--steps 6" + out("b"), 0, {"resuming after step 3"}));
  EXPECT_TRUE(
      compare_logs(read_complete_log(folder_ / "a/log.h5"), read_complete_log(folder_ / "b/log.h5"))
          .identical);
  EXPECT_TRUE(gives(train + "--steps 5" + out("b"), kExitBadInput, {"steps (6 against 5)"}));

  const std::string cosine = train + "--sched cosine" + out("c");
  ASSERT_TRUE(gives(cosine + "--steps 5", 0, {}));
  EXPECT_TRUE(gives(cosine + "--steps 8", kExitBadInput, {"in step 4", "--extend"}));
  ASSERT_TRUE(gives(cosine + "--steps 8 --extend --stop-after 6", 0, {"other learning rates"}));
  EXPECT_TRUE(gives(cosine + "--steps 8", 0, {"resuming after step 6", "8/8"}));
}

TEST_F(Resume, KeepsAFinishedLogWhoseCheckpointsAreGone) {
  const std::string train = "iso-train" + kJob + "--resume" + out("a");
  ASSERT_TRUE(gives(train, 0, {}));
  std::filesystem::remove(folder_ / "a/checkpoint.h5");
  const std::string log = read_text(folder_ / "a/log.h5");
  EXPECT_TRUE(gives(train, kExitBadInput, {"finished run", "no checkpoint"}));
  EXPECT_TRUE(read_text(folder_ / "a/log.h5") == log);
}

TEST_F(Resume, OneRunAtATimeHasAFolder) {
  const std::string train = "iso-train" + kJob + "--steps 1000000 --resume" + out("a");
  EXPECT_TRUE(gives(meanwhile(train, "a", train + "; echo second: $?; kill $!"), kExitStopped,
                    {"another run is using", "second: 2"}));
}

TEST_F(Resume, RefusesAnotherJobAndLosesNothing) {
  const std::string train = "iso-train" + kJob + out("a");
  ASSERT_TRUE(gives(train + "--stop-after 2", 0, {}));
  const std::string checkpoint = read_text(folder_ / "a/checkpoint.h5");
  EXPECT_TRUE(gives(train, kExitBadInput, {"--resume", "--overwrite"}));
  EXPECT_TRUE(gives(train + "--resume --lr 0.2", kExitBadInput, {"lr (0.1 against 0.2)"}));
  EXPECT_TRUE(gives(train + "--resume --train-samples 999", kExitBadInput, {"data (its content)"}));
  EXPECT_TRUE(gives("iso-train" + kJob + "--resume", kExitBadInput, {"--out"}));
  EXPECT_TRUE(read_text(folder_ / "a/checkpoint.h5") == checkpoint);
}

TEST_F(Resume, KeepsThePreviousCheckpointAndFallsBackToIt) {
  const std::string train = "iso-train" + kJob + "--steps 6 --checkpoint-every 2 --resume";
  ASSERT_TRUE(gives(train + out("a"), 0, {}));
  ASSERT_TRUE(gives(train + " --stop-after 5" + out("b"), 0, {}));
  EXPECT_EQ(read_checkpoint_log(folder_ / "b/checkpoint.previous.h5").steps(), 4);
  std::string damaged = read_text(folder_ / "b/checkpoint.h5");
  for (size_t i = damaged.size() / 2; i < damaged.size() / 2 + 50000; ++i) damaged[i] ^= 1;
  folder_.write("b/checkpoint.h5", damaged);
  EXPECT_TRUE(gives(mpirun(2) + train + out("b"), 0, {"damaged", "resuming after step 4"}));
  EXPECT_TRUE(same_logs("a", "b"));

  folder_.write("c/checkpoint.h5", "");
  EXPECT_TRUE(gives(train + out("c"), kExitBadInput, {"c/checkpoint.h5", "--overwrite"}));
}

TEST_F(Resume, ACheckpointThatCannotBeWrittenLeavesTheLastOne) {
  const std::string train = "iso-train" + kJob + "--steps 6 --resume" + out("a");
  ASSERT_TRUE(gives(train + "--stop-after 2", 0, {}));
  const std::string limited = folder_.write("limit.sh", "ulimit -f 400; exec \"$@\"");
  EXPECT_TRUE(gives("sh " + limited + ' ' + train + "--checkpoint-every 4", kExitFailed,
                    {"no checkpoint was saved after step 4", "File too large"}));
  EXPECT_TRUE(gives(train, 0, {"resuming after step 2"}));
}

TEST_F(Resume, AfterADamagedTestImageIsReplaced) {
  const std::string sound = read_text(fixture("data/images/plain.jpg"));
  for (const char* path : {"d/train/a/1.jpg", "d/train/b/1.jpg", "d/val/a/1.jpg"})
    folder_.write(path, sound);
  folder_.write("d/val/b/1.jpg", sound.substr(0, 100));
  const std::string train =
      "iso-train --model resnet8 --image-size 16 --steps 3 --resume --data " + folder_ / "d";
  EXPECT_TRUE(gives(train + out("a"), kExitBadInput, {"val/b/1.jpg", "--repaired"}));
  folder_.write("d/val/b/1.jpg", sound);
  EXPECT_TRUE(gives(train + out("a"), kExitBadInput, {"another job", "eval_data"}));
  EXPECT_TRUE(gives(train + out("a") + "--repaired --seed 1", kExitBadInput, {"seed"}));
  EXPECT_TRUE(gives(train + out("a") + "--repaired", 0, {"resuming after step 3", "repaired"}));
  EXPECT_TRUE(gives(train + out("a"), 0, {"has finished"}));
  ASSERT_TRUE(gives(train + out("b"), 0, {}));
  EXPECT_TRUE(same_logs("a", "b"));
}

TEST_F(Resume, ReplacesOnlyTheRunsOwnExport) {
  const std::string train = "iso-train --resume" + kJob + out("a") + "--export ";
  for (int attempt = 0; attempt < 2; ++attempt)
    EXPECT_TRUE(gives(train + folder_ / "own", 0, {"exported"}));
  const std::string other = folder_.write("other/model.safetensors", "precious");
  EXPECT_TRUE(gives(train + folder_ / "other", kExitBadInput, {"--overwrite"}));
  EXPECT_EQ(read_text(other), "precious");
  EXPECT_TRUE(gives(train + folder_ / "own --trace " + folder_ / "t.json", 0,
                    {"no step is left for --trace"}));
}

/// These files were written by the first release. Every later one must open them.
TEST_F(Resume, FromFormatOne) {
  const std::string stored = fixture("format1/");
  const Log log = read_complete_log(stored + "log.h5");
  EXPECT_EQ(log.steps(), 4);
  const std::string flags = fmt::format("--config {0}job.toml --model {0}config.json", stored);

  LocalRun loaded(flags, "tp=2");
  load_checkpoint(stored + "checkpoint.h5", loaded.trainer);
  EXPECT_EQ(loaded.trainer.log().train.digest,
            std::vector(log.train.digest.begin(), log.train.digest.begin() + 2));
  loaded.step();
  EXPECT_EQ(loaded.trainer.log().train.input_digest[2], log.train.input_digest[2]);
  loaded.step();
  // Another processor rounds otherwise, so this cannot ask for equal bits.
  EXPECT_NEAR(loaded.trainer.log().train.loss[3], log.train.loss[3], 1e-5);

  for (const std::string name : {"checkpoint.h5", "sealed.h5"}) {
    folder_.write(name + "/checkpoint.h5", read_text(stored + name));
    EXPECT_TRUE(
        gives("iso-train --resume " + flags + out(name), 0, {"resuming after step 2", "4/4"}));
  }
}

}  // namespace

}  // namespace isotrain
