// One job on different machines: the stand-in, and both instruction sets where there are two.

#include "config/difference.h"
#include "io/log.h"
#include "tests/harness/binaries.h"

namespace isotrain {
namespace {

const std::string kPortableTrain = "iso-train" + kJob + "--eval-samples 9 ";
const std::string kOnCpu = kPortableTrain + "--device cpu ";
const std::string kOnGpu = kPortableTrain + "--device cuda ";
const std::string kNarrow = "env ISOTRAIN_MAX_ISA=avx2 ";

class Portable : public Binaries {
 protected:
  /// With no word of an environment.
  testing::AssertionResult identical(const std::string& first, const std::string& second) const {
    const Outcome outcome = run("iso-check " + folder_ / first + ' ' + folder_ / second);
    if (outcome.status == 0 && !mentions(outcome.output, {"environment"}))
      return mentions(outcome.output, {"identical, bit for bit"});
    return testing::AssertionFailure() << outcome.output;
  }
};

TEST_F(Portable, ARunMovesBetweenMachinesWithoutAWarning) {
  ASSERT_TRUE(gives(kOnCpu + out("whole"), 0, {}));
  ASSERT_TRUE(gives(kNarrow + kOnCpu + "--stop-after 1" + out("moved"), 0, {}));
  for (const std::string& next : {over_stand_in() + kOnGpu + "--stop-after 2", kOnCpu}) {
    const Outcome outcome = run(next + " --resume" + out("moved"));
    EXPECT_TRUE(mentions(outcome.output, {"resuming after"}));
    EXPECT_FALSE(mentions(outcome.output, {"warning"}));
  }
  EXPECT_TRUE(identical("whole", "moved"));
  EXPECT_TRUE(mentions(read_log(folder_ / "moved/log.h5").environment,
                       {R"("arithmetic":1,"kernels":"portable")", R"("jpeg":"libjpeg-turbo )"}));
}

TEST_F(Portable, OneJobMixesRanksOfDifferentKinds) {
  ASSERT_TRUE(gives(kOnCpu + out("one"), 0, {}));
  for (const std::string layout : {"--dp 2 --zero 3", "--tp 2", "--pp 2 --schedule zero-bubble"}) {
    const std::string flags = layout + " --overwrite" + out("mixed");
    const std::string ranks = fmt::format("{0}{2}: -np 1 {1}{2}", kOnGpu, kOnCpu, flags);
    ASSERT_TRUE(gives(over_stand_in() + mpirun(1) + ranks, 0, {}));
    EXPECT_TRUE(identical("one", "mixed")) << layout;
  }
  ASSERT_TRUE(gives(
      mpirun(1) + kOnCpu + out("widths") + ": -np 1 " + kNarrow + kOnCpu + out("widths"), 0, {}));
  EXPECT_TRUE(identical("one", "widths"));
}

TEST_F(Portable, TheVendorsKernelsAreAnotherEnvironment) {
  const std::string vendor = kOnGpu + "--kernels vendor ";
  EXPECT_TRUE(gives(over_stand_in() + mpirun(1) + vendor + ": -np 1 " + kOnCpu, kExitBadInput,
                    {"disagree on the environment", "kernels (vendor against portable)"}));
  ASSERT_TRUE(gives(over_stand_in() + vendor + "--stop-after 1" + out("a"), 0, {}));
  EXPECT_TRUE(gives("iso-check --device cpu --audit " + folder_ / "a", kExitBadInput,
                    {"equal bits cannot be expected", "kernels (vendor against portable)"}));
  EXPECT_TRUE(gives(over_stand_in() + "iso-check --audit " + folder_ / "a", 0, {"identical"}));
  EXPECT_TRUE(
      gives(kOnCpu + "--resume" + out("a"), 0, {"warning: the environment has changed in"}));
}

TEST_F(Portable, ChoicesThatCannotHoldAreNamed) {
  EXPECT_TRUE(gives(over_stand_in() + kOnGpu + "--kernels portable --precision bf16", kExitBadInput,
                    {"--kernels portable needs --precision fp32"}));
  EXPECT_TRUE(gives(kOnCpu + "--kernels vendor", 0, {"warning: --kernels vendor is for a GPU"}));
  EXPECT_TRUE(
      gives("env ISOTRAIN_MAX_ISA=sse " + kOnCpu, kExitBadInput, {"ISOTRAIN_MAX_ISA is 'sse'"}));
  EXPECT_EQ(environment_difference(R"({"arithmetic":1,"kernels":"portable"})",
                                   R"({"arithmetic":2,"kernels":"portable"})"),
            "arithmetic (1 against 2)");
}

class Audit : public Binaries {
 protected:
  void SetUp() override {
    ASSERT_TRUE(
        gives(mpirun(2) + kOnCpu + "--steps 7 --checkpoint-every 4 --tp 2" + out("run"), 0, {}));
  }

  std::string audit_ = "iso-check --audit " + folder_ / "run ";
};

TEST_F(Audit, RepeatsStepsFromTheOlderCheckpointOnAnyMachine) {
  const std::string log = read_text(folder_ / "run/log.h5");
  EXPECT_TRUE(
      gives(audit_, 0, {"steps 5 to 7 from", "checkpoint.previous.h5", "identical to the log"}));
  EXPECT_TRUE(gives(over_stand_in() + audit_ + "--steps 1 --layout pp=2", 0,
                    {"step 5 from", "on stand-in", "identical"}));
  EXPECT_TRUE(gives(kNarrow + audit_ + "--steps 9 --json", 0,
                    {"only 3 steps", R"("identical": true)", R"("last_step": 7)"}));
  EXPECT_TRUE(read_text(folder_ / "run/log.h5") == log);
  std::filesystem::remove(folder_ / "run/checkpoint.previous.h5");
  EXPECT_TRUE(
      gives(audit_ + "--steps 2", 0, {"steps 1 to 2 from the starting weights", "identical"}));
}

TEST_F(Audit, CatchesOneFlippedBitOfALoggedResult) {
  Log log = read_log(folder_ / "run/log.h5");
  log.train.grad_digest[5] ^= 1U;
  write_log(folder_ / "run/log.h5", log);
  EXPECT_TRUE(gives(audit_ + "--steps 1", 0, {"identical"}));
  EXPECT_TRUE(gives(audit_, kExitDifferent, {"DIFFERENT", "diverge at step 6: grad_digest"}));
}

TEST_F(Audit, FindsDataThatHasMovedAndRefusesAnotherJob) {
  std::filesystem::copy(program_folder() / "../share/isotrain/fashion-mnist-sample",
                        folder_ / "copy");
  EXPECT_TRUE(gives(audit_ + "--steps 1 --data " + folder_ / "copy", 0, {"identical"}));
  EXPECT_TRUE(gives(audit_ + "--data synthetic", kExitBadInput, {}));
  EXPECT_TRUE(gives(audit_ + "--lr 0.3", kExitBadInput, {"no use for --lr"}));
  EXPECT_TRUE(gives(audit_ + "--steps 0", kExitBadInput, {"raise --steps"}));
  EXPECT_TRUE(gives("iso-check --audit " + folder_ / "none", kExitBadInput, {"none"}));
}

}  // namespace
}  // namespace isotrain
