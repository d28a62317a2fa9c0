#include "tests/harness/binaries.h"

#include <gtest/gtest.h>

#include "base/errors.h"
#include "base/process.h"
#include "base/text.h"
#include "io/hdf5_file.h"
#include "tests/harness/expect.h"
#include "tests/harness/random_case.h"
#include "tools/check/compare.h"

namespace isotrain {
namespace {

class MpiRandomLayouts : public Binaries, public testing::WithParamInterface<int> {};

TEST_P(MpiRandomLayouts, EqualOneRank) {
  const RandomCase drawn = random_case(GetParam(), 3, 10, folder_);
  EXPECT_TRUE(gives("iso-check --no-predict " + drawn.flags + " --layout " +
                        join(drawn.layouts, " --layout ") + out("c"),
                    0, {"identical, bit for bit, in 4 steps and 1 evaluation"}));
}

INSTANTIATE_TEST_SUITE_P(Seeded, MpiRandomLayouts, testing::Range(100, 108));

TEST_F(Binaries, CheckPassesOnAllThreeKindsAndOnIdleRanks) {
  EXPECT_TRUE(gives("iso-check --no-predict" + kJob +
                        "--layout dp=2,tp=2,pp=2 --layout dp=3 --layout dp=5" + out("c"),
                    0, {"All 4 runs are identical"}));
  EXPECT_TRUE(
      mentions(read_text(folder_ / "c/dp5/output.txt"), {"1 of the 5 replicas get no grain"}));
  const Log log = read_complete_log(folder_ / "c/dp2-tp2-pp2/log.h5");
  EXPECT_EQ(log.eval.samples, std::vector<int64_t>{101});
  EXPECT_EQ(log.memory.measured_peak_bytes.size(), 8U);
  EXPECT_TRUE(mentions(log.layout, {R"("dp":2,"tp":2,"pp":2)"}));
}

TEST_F(Binaries, CheckPassesThroughPinnedMemory) {
  EXPECT_TRUE(gives("iso-check --no-predict" + kJob +
                        "--precision bf16 --transport staged --layout dp=2,tp=2,pp=2,zero=3 "
                        "--layout dp=3,zero=0" +
                        out("c"),
                    0, {"All 3 runs are identical"}));
  EXPECT_TRUE(mentions(read_text(folder_ / "c/dp3-zero0/output.txt"), {"pinned host memory"}));
}

TEST_F(Binaries, SayWhyThereIsNoGpu) {
  const std::string train = "env CUDA_VISIBLE_DEVICES=-1 iso-train" + kJob;
  EXPECT_TRUE(gives(train, 0, {"on the CPU ("}));
  const bool built = is_file(program_folder() / "libisotrain-cuda.so");
  EXPECT_TRUE(gives(train + "--device cuda", kExitBadInput, {"--device cuda: ", "--device cpu"}));
  // A backend that was built must load, and then be the one that answers.
  const std::string output = run(train + "--device cuda").output;
  EXPECT_EQ(output.find("NVIDIA driver") != std::string::npos ||
                output.find("no GPU") != std::string::npos,
            built)
      << output;
  EXPECT_TRUE(
      gives(train + "--device cpu --transport nccl", kExitBadInput, {"a GPU for each rank"}));
}

TEST_F(Binaries, ThePublicInterfaceRunsUnderMpi) {
  const Outcome outcome =
      run(mpirun(2) + (program_folder() / "zero-consistency").string() + ' ' + folder_ / "z");
  EXPECT_EQ(outcome.status, 0) << outcome.output;
  const std::string logs = folder_ / "z/fp16-recompute_all-offload_all/first/";
  EXPECT_TRUE(gives("iso-check " + logs + "unsharded.h5 " + logs + "zero3.h5", 0, {"in 5 steps"}));
  EXPECT_EQ(read_log(logs + "zero3.h5").memory.planned_bytes.size(), 2U);
}

TEST_F(Binaries, EachZeroStageLowersTheMeasuredMemory) {
  ASSERT_TRUE(
      gives("iso-check --no-predict --device cpu --model vit_small_patch16_32 --data synthetic "
            "--opt adamw "
            "--batch-size 4 --grain 1 --steps 1 --no-eval --layout dp=4,zero=0 --layout dp=4 "
            "--layout dp=4,zero=2 --layout dp=4,zero=3 " +
                out("c"),
            0, {}));
  std::vector<int64_t> peaks;
  for (const std::string run : {"dp4-zero0", "dp4", "dp4-zero2", "dp4-zero3"}) {
    peaks.push_back(
        std::ranges::max(read_log(folder_ / ("c/" + run + "/log.h5")).memory.measured_peak_bytes));
  }
  EXPECT_TRUE(std::ranges::adjacent_find(peaks, std::less_equal()) == peaks.end())
      << join_numbers(peaks, ", ");
  EXPECT_LT(peaks[3], peaks[0] * 45 / 100);
}

TEST_F(Binaries, APrintedScheduleCanBeRun) {
  const std::string file = folder_.write(
      "order.csv",
      run("iso-sim" + kJob + "--pp 2 --chunks 2 --schedule zero-bubble --print-schedule").output);
  EXPECT_TRUE(gives("iso-check --no-predict" + kJob + "--layout pp=2,schedule=" + file + out("c"),
                    0, {"identical"}));
  EXPECT_TRUE(gives(mpirun(2) + "iso-train" + kJob + "--pp 2 --schedule " +
                        folder_.write("stuck.csv", "0B0,0F0\n1F0,1B0\n"),
                    kExitBadInput, {"rank 0 would be stuck at 0B0"}));
}

TEST_F(Binaries, CheckFailsWithFloatSums) {
  EXPECT_TRUE(gives("iso-check --no-predict" + kJob + "--sums float --layout dp=2" + out("c"),
                    kExitDifferent, {"DIFFERENT", "diverge at step 1"}));
}

TEST_F(Binaries, CheckSweepsWithoutMpi) {
  EXPECT_TRUE(gives("iso-check" + kJob + "--ranks 2 --virtual --json" + out("c"), 0,
                    {R"("identical": true)", "dp=2,microbatches=1,zero=0", "pp=2", "tp=2"}));
}

TEST_F(Binaries, CheckDoesNotPassARunThatNeverRan) {
  const std::string check = "iso-check" + kJob + "--layout dp=2 --overwrite" + out("c");
  EXPECT_TRUE(gives(check + "--virtual", 0, {}));
  EXPECT_TRUE(gives(check + "--launcher true", kExitFailed, {"FAILED", "no complete log"}));
}

TEST_F(Binaries, ReplayMpiAndOneProcessAgree) {
  const std::string layout = "--layout dp=2,tp=2";
  EXPECT_TRUE(gives("iso-train" + kJob + out("a") + "--export " + folder_ / "a", 0,
                    {"images/s", "peak memory"}));
  const Outcome mpi =
      run(mpirun(4) + "iso-train" + kJob + layout + out("b") + "--export " + folder_ / "b");
  EXPECT_EQ(mpi.output.find('\033'), std::string::npos) << "a bar was drawn into a file";
  EXPECT_TRUE(
      gives("env ISOTRAIN_MAX_ISA=avx2 iso-sim --replay" + kJob + layout + out("c"), 0, {}));
  EXPECT_TRUE(
      gives(fmt::format("iso-check {0}/a/log.h5 {0}/b/log.h5 {0}/c", folder_.path().string()), 0,
            {"All 3 runs"}));
  EXPECT_TRUE(read_text(folder_ / "a/model.safetensors") ==
              read_text(folder_ / "b/model.safetensors"));
}

TEST_F(Binaries, CheckComparesLogs) {
  ASSERT_TRUE(gives("iso-train" + kJob + out("a"), 0, {}));
  ASSERT_TRUE(gives("iso-train" + kJob + "--seed 1" + out("b"), 0, {}));
  const std::string check = "iso-check " + folder_ / "a/log.h5" + ' ';
  EXPECT_TRUE(gives(check + folder_ / "b/log.h5", kExitDifferent, {"seed (0 against 1)"}));
  EXPECT_TRUE(gives(check + folder_.write("empty.h5", ""), kExitBadInput, {"empty.h5"}));
  EXPECT_TRUE(gives(check, kExitBadInput, {"two or more"}));
}

TEST_F(Binaries, WritesTheLogitsThatItEvaluated) {
  ASSERT_TRUE(gives(mpirun(2) + "iso-train" + kJob + out("a") + "--logits " + folder_ / "logits.h5",
                    0, {}));
  const Hdf5File file = Hdf5File::open(folder_ / "logits.h5");
  std::vector<float> logits;
  std::vector<int64_t> labels;
  file.read("logits", logits);
  file.read("labels", labels);
  ASSERT_EQ(file.describe("logits").dims, (std::vector<int64_t>{101, 10}));
  int64_t correct = 0;
  for (auto row = logits.begin(); const int64_t label : labels) {
    correct += std::max_element(row, row + 10) - row == label ? 1 : 0;
    row += 10;
  }
  EXPECT_EQ(correct, read_log(folder_ / "a/log.h5").eval.correct.back());
}

TEST_F(Binaries, EvaluatesEveryFewEpochs) {
  ASSERT_TRUE(
      gives("iso-train" + kJob + "--train-samples 32 --steps 9 --eval-every 2" + out("a"), 0, {}));
  EXPECT_EQ(read_complete_log(folder_ / "a/log.h5").eval.step, (std::vector<int64_t>{4, 8, 9}));
}

TEST_F(Binaries, BadInputIsReportedOnceByAllRanks) {
  const std::string train = mpirun(3) + "iso-train" + kJob;
  EXPECT_TRUE(gives(train + "--frobnicate", kExitBadInput, {"--frobnicate", "--help"}));
  EXPECT_TRUE(gives(train + "--tp 2", kExitBadInput, {"multiple of 2", "-np 4"}));
  EXPECT_TRUE(
      gives(train + "--init " + folder_.write("w", "junk"), kExitBadInput, {"safetensors"}));
  EXPECT_TRUE(gives(train + "--data " + folder_.write("x-images", "junk"), kExitBadInput, {"IDX"}));
  EXPECT_TRUE(gives(train + "--out " + folder_.write("file", ""), kExitBadInput, {"cannot write"}));
  EXPECT_TRUE(
      gives("iso-check" + kJob + "--layout tp=4" + out("c"), kExitBadInput, {"--max-tp 4"}));
  EXPECT_TRUE(gives("iso-sim --model resnet8", kExitBadInput, {"--cluster"}));
}

TEST_F(Binaries, OneRankAloneCannotLeaveTheOthersWaiting) {
  const auto rank_one_with = [&](const std::string& flags) {
    const std::string script =
        R"([ "$OMPI_COMM_WORLD_RANK" = 1 ] && exec "$@" )" + flags + R"(; exec "$@")";
    return mpirun(2) + "sh " + folder_.write("rank.sh", script) + " iso-train" + kJob;
  };
  EXPECT_TRUE(
      gives(rank_one_with("--seed 7"), kExitBadInput, {"ranks 0 and 1", "seed (0 against 7)"}));
  EXPECT_TRUE(gives(rank_one_with("--zero 0"), kExitBadInput, {"zero (1 against 0)"}));
  EXPECT_TRUE(gives(rank_one_with("--no-eval"), kExitBadInput, {"no_eval"}));
  EXPECT_TRUE(gives(rank_one_with("--data /nowhere"), kExitBadInput, {"on rank 1", "/nowhere"}));
  EXPECT_TRUE(gives(rank_one_with("--help"), kExitBadInput, {"help"}));
}

TEST_F(Binaries, ADivergedRunStopsAllRanksAndKeepsItsLog) {
  EXPECT_TRUE(gives(mpirun(2) + "iso-train" + kJob + "--pp 2 --lr 1e30" + out("a"), kExitFailed,
                    {"not finite"}));
  EXPECT_EQ(read_log(folder_ / "a/log.h5").steps(), 2);
  EXPECT_TRUE(throws([&] { read_complete_log(folder_ / "a/log.h5"); }, {"incomplete"}));
}

TEST_F(Binaries, ResultsAreNotOverwrittenUnasked) {
  const std::string log = folder_.write("a/log.h5", "precious");
  EXPECT_TRUE(gives(mpirun(2) + "iso-train" + kJob + out("a"), kExitBadInput, {"--overwrite"}));
  EXPECT_TRUE(gives("iso-train" + kJob + "--dry-run --overwrite" + out("a"), 0, {"verified"}));
  EXPECT_EQ(read_text(log), "precious");
  EXPECT_TRUE(gives("iso-train" + kJob + "--overwrite" + out("a"), 0, {}));
  EXPECT_EQ(read_complete_log(log).steps(), 3);

  const std::string config =
      folder_.write("m/config.json", read_text(fixture("pytorch/vit/config.json")));
  EXPECT_TRUE(gives("iso-train --steps 0 --model " + config + " --export " + folder_ / "m",
                    kExitBadInput, {"config.json is an input"}));
  EXPECT_TRUE(gives("iso-train" + kJob + "--export " + folder_ / "m", kExitBadInput,
                    {"config.json exists"}));
}

TEST_F(Binaries, SimSaysWhatALayoutCannotUse) {
  EXPECT_TRUE(
      gives("iso-sim --model resnet8 --max-tp 16 --tp 2 --dp 5 --microbatches 2 --print-schedule",
            0, {"--tp divides nothing", "1 of the 5 replicas", "only 1 grain", "0F0,0B0\n"}));
}

TEST_F(Binaries, SimPredictsAsJson) {
  EXPECT_TRUE(gives(
      "iso-sim --model resnet50 --batch-size 1024 --cluster dgx-a100 --nodes 2 --pp 2 --json", 0,
      {"step_seconds", "images_per_second", "peak_bytes", R"("fits": true)",
       R"("layout": "dp=8,pp=2")"}));
}

}  // namespace
}  // namespace isotrain
