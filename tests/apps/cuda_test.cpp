// The binaries over the stand-in, with NCCL between MPI ranks.

#include "base/pattern.h"
#include "config/difference.h"
#include "io/log.h"
#include "tests/harness/binaries.h"
#include "tests/harness/random_case.h"

namespace isotrain {
namespace {

const std::string kTrain = "iso-train --device cuda --kernels vendor" + kJob + "--eval-samples 9 ";
const std::string kCheck = "iso-check --device cuda --kernels vendor --no-predict ";
const std::string kVit =
    " --model vit_tiny_patch4_12 --batch-size 2 --grain 1 --steps 1 --no-eval --precision bf16 ";

class Cuda : public Binaries {
 protected:
  /// Two ranks, of which the second has more settings.
  static std::string with_odd_rank(const std::string& settings, const std::string& command) {
    return over_stand_in() + mpirun(1) + command + " : -np 1 env " + settings + ' ' + command;
  }

  /// One of the numbers that STAND_IN_COUNTS prints.
  int count(const std::string& what, const std::string& command) const {
    const std::string output = run(over_stand_in("STAND_IN_COUNTS=1") + command).output;
    const auto found = Pattern(("(\\d+) " + what).c_str()).search(output);
    EXPECT_FALSE(found.empty()) << output;
    return found.empty() ? -1 : std::stoi(found[1]);
  }
};

class WithCudnn : public Cuda {
 protected:
  void SetUp() override {
    if (!has_cudnn(*open_kernels(Kernels::StandIn))) GTEST_SKIP() << "this build has no cuDNN";
  }
};

TEST_F(Cuda, FourRanksTrainOnFashionMnistAsOneDoes) {
  const std::string train = kTrain + "--image-size 28 --steps 4 --precision bf16";
  ASSERT_TRUE(gives(over_stand_in() + train + out("one"), 0, {"on stand-in for an NVIDIA H100"}));
  ASSERT_TRUE(gives(over_stand_in() + mpirun(4) + train + " --tp 2 --pp 2" + out("four"), 0,
                    {"messages go through NCCL", "done: 4 steps"}));
  EXPECT_TRUE(gives("iso-check " + folder_ / "one " + folder_ / "four", 0,
                    {"All 2 runs are identical, bit for bit, in 4 steps"}));
}

TEST_F(Cuda, EachTransportGivesTheBitsOfOneRank) {
  const std::string check =
      kCheck + kJob + "--eval-samples 9 --layout dp=2,pp=2,zero=3,offload=all";
  EXPECT_TRUE(gives(
      over_stand_in() + check + " --layout dp=3,zero=2 --layout tp=2,split-grains=1,3" + out("own"),
      0, {"All 4 runs are identical, bit for bit, in"}));
  EXPECT_TRUE(gives(over_stand_in("STAND_IN_GPUS=1") + check + out("shared"), 0,
                    {"All 2 runs are identical"}));
  EXPECT_TRUE(mentions(read_text(folder_ / "own/dp3-zero2/output.txt"), {"through NCCL"}));
  EXPECT_TRUE(gives(over_stand_in("STAND_IN_GPUS=1") + mpirun(2) + kTrain, 0,
                    {"through pinned host memory"}));
}

class RandomLayoutsOverNccl : public Cuda, public testing::WithParamInterface<int> {};

TEST_P(RandomLayoutsOverNccl, EqualOneRank) {
  const RandomCase drawn = random_case(GetParam(), 2, 6, folder_);
  std::string line = over_stand_in() + kCheck + drawn.flags + out("check");
  for (const std::string& layout : drawn.layouts) line += " --layout " + layout;
  EXPECT_TRUE(gives(line, 0, {"runs are identical, bit for bit, in"}));
}

INSTANTIATE_TEST_SUITE_P(Seeded, RandomLayoutsOverNccl, testing::Range(300, 306));

TEST_F(Cuda, ResumesInAnotherLayout) {
  ASSERT_TRUE(gives(over_stand_in() + kTrain + out("whole"), 0, {}));
  ASSERT_TRUE(
      gives(over_stand_in() + mpirun(2) + kTrain + "--pp 2 --stop-after 1 --no-eval" + out("parts"),
            0, {}));
  const Outcome resumed =
      run(over_stand_in() + mpirun(2) + kTrain + "--tp 2 --resume" + out("parts"));
  EXPECT_TRUE(mentions(resumed.output, {"resuming after step 1"}));
  EXPECT_FALSE(mentions(resumed.output, {"environment"}));
  EXPECT_TRUE(
      gives("iso-check " + folder_ / "whole " + folder_ / "parts", 0, {"bit for bit, in 3 steps"}));
}

TEST_F(Cuda, OtherEnginesAreNamedBetweenRanksRunsAndResumes) {
  EXPECT_TRUE(gives(with_odd_rank("STAND_IN_SPLIT_K=2", kTrain), kExitBadInput,
                    {"ranks 0 and 1 have other engines for ", "split 1", "split 2"}));
  const std::string other = over_stand_in("STAND_IN_SPLIT_K=2") + kTrain;
  ASSERT_TRUE(gives(over_stand_in() + kTrain + out("first"), 0, {}));
  ASSERT_TRUE(gives(other + "--stop-after 1" + out("second"), 0, {}));
  ASSERT_TRUE(gives(other + "--resume --stop-after 2" + out("second"), 0, {}));
  std::filesystem::copy(folder_ / "second", folder_ / "third");
  ASSERT_TRUE(gives(other + "--resume" + out("second"), 0, {}));
  EXPECT_TRUE(gives("iso-check " + folder_ / "first " + folder_ / "second", kExitDifferent,
                    {"the environments differ in engines ("}));
  EXPECT_TRUE(gives(over_stand_in() + kTrain + "--resume" + out("third"), 0,
                    {"warning: the environment has changed in engines ("}));
}

TEST_F(Cuda, AllRanksPassOverAnEngineThatDropsTerms) {
  // A weight's gradient has a term for each of a grain's samples.
  const std::string train =
      "iso-train --device cuda --precision bf16 --model tied_mlp --data fashion-mnist-sample "
      "--image-size 8 --batch-size 258 --grain 129 --steps 2 --no-eval";
  const std::string faulty = over_stand_in("STAND_IN_SPLIT_K=2");
  ASSERT_TRUE(gives(
      faulty + train + out("one"), 0,
      {"warning: linear_weight_grad passes over an engine that gave a wrong result", "split 2 "}));
  ASSERT_TRUE(gives(faulty + mpirun(2) + train + " --dp 2" + out("two"), 0, {"passes over"}));
  EXPECT_TRUE(
      gives("iso-check " + folder_ / "one " + folder_ / "two", 0, {"All 2 runs are identical"}));
}

TEST_F(Cuda, BranchesAndGraphsCanBeSwitchedOffAndChangeNoBit) {
  const std::string train = kTrain + "--no-eval --overwrite";
  EXPECT_GT(count("graph launches", train + out("usual")), 0);
  EXPECT_EQ(count("graph launches", "ISOTRAIN_CUDA_GRAPHS=0 " + train + out("no-graphs")), 0);
  EXPECT_GT(count("kernels in a row", "ISOTRAIN_CUDA_BRANCHES=0 " + train + out("no-branches")),
            count("kernels in a row", train));
  EXPECT_TRUE(
      gives("iso-check " + folder_ / "usual " + folder_ / "no-graphs " + folder_ / "no-branches", 0,
            {"All 3 runs are identical"}));
  EXPECT_TRUE(gives(over_stand_in("ISOTRAIN_CUDA_GRAPHS=off") + train, kExitBadInput,
                    {"ISOTRAIN_CUDA_GRAPHS is 'off'; set it to 0 or 1"}));
}

TEST_F(Cuda, GrainsAreMergedOnlyWhereThatChangesNoBit) {
  const std::string train =
      "iso-train --device cuda --precision bf16 --model tied_mlp --data fashion-mnist-sample "
      "--image-size 16 --batch-size 512 --grain 128 --steps 2 --no-eval";
  // No tile has so many columns.
  const std::string wide = over_stand_in("STAND_IN_WIDE=512 ISOTRAIN_EXPLAIN_ENGINES=1");
  EXPECT_GT(count("kernels,", "ISOTRAIN_CUDA_MERGING=0 " + train + out("apart")),
            count("kernels,", train + out("merged")));
  ASSERT_TRUE(gives(wide + train + out("refused"), 0, {"gives other bits"}));
  EXPECT_TRUE(gives("iso-check " + folder_ / "apart " + folder_ / "merged " + folder_ / "refused",
                    0, {"All 3 runs are identical"}));
}

TEST_F(Cuda, SlicesShareTheGpuOnlyWhereThatChangesNoBit) {
  const std::string train =
      "iso-train --device cuda --precision bf16 --model tied_mlp --data fashion-mnist-sample "
      "--image-size 16 --batch-size 512 --grain 128 --steps 2 --no-eval";
  const std::string explains = "ISOTRAIN_EXPLAIN_ENGINES=1 ";
  EXPECT_TRUE(
      gives(over_stand_in(explains) + train, 0, {"on 66 multiprocessors gives the tiles' bits"}));
  const std::string differs = over_stand_in(explains + "STAND_IN_LIMITED=2");
  ASSERT_TRUE(gives(differs + train + out("one"), 0, {"on 66 multiprocessors gives other bits"}));
  ASSERT_TRUE(gives(differs + mpirun(2) + train + " --tp 2" + out("two"), 0, {}));
  EXPECT_TRUE(
      gives("iso-check " + folder_ / "one " + folder_ / "two", 0, {"All 2 runs are identical"}));
}

TEST_F(Cuda, OnBlackwellAnOldCublasLtRunsOneProductAtATime) {
  const std::string old = "STAND_IN_GPU=B200 STAND_IN_FAULT=cublasLtGetVersion:130100 ";
  const std::string train = kTrain + "--no-eval --steps 1";
  const int in_a_row = count("kernels in a row", old + train);
  EXPECT_EQ(in_a_row,
            count("kernels in a row", "STAND_IN_GPU=B200 ISOTRAIN_CUDA_BRANCHES=0 " + train));
  EXPECT_GT(in_a_row, count("kernels in a row", "STAND_IN_GPU=B200 " + train));
  EXPECT_TRUE(gives(over_stand_in(old) + kCheck + kJob + "--virtual --layout dp=2" + out("check"),
                    kExitFailed, {"cuBLASLt 130100 can give wrong results", "mpirun"}));
}

TEST_F(Cuda, ALinearLayerDoesWithoutABiasThatCublasLtRefuses) {
  const std::string train = kTrain + "--precision bf16 --no-eval --steps 1";
  const std::string kernels = "kernels in a row";
  EXPECT_GT(count(kernels, "STAND_IN_FAULT=cublasLtBias:1 " + train), count(kernels, train));
}

TEST_F(Cuda, ARunInFp32SaysWhatBf16WouldGain) {
  const std::string train = "iso-train" + kJob + "--steps 1 --no-eval ";
  EXPECT_TRUE(gives(over_stand_in() + train, 0,
                    {"fp32 uses no tensor cores", "--precision bf16 trains ResNet-50 about"}));
  EXPECT_FALSE(
      mentions(run(over_stand_in() + train + "--precision tf32").output, {"tensor cores"}));
  EXPECT_FALSE(mentions(run(train + "--device cpu").output, {"tensor cores"}));
}

TEST_F(Cuda, TheEnvironmentHoldsWhatSteersTheLibraries) {
  EXPECT_TRUE(gives(with_odd_rank("NVIDIA_TF32_OVERRIDE=0", kTrain), kExitBadInput,
                    {"disagree on the environment: NVIDIA_TF32_OVERRIDE (none against 0)"}));
  EXPECT_TRUE(gives(with_odd_rank("CUBLAS_BATCH_INVARIANCE_FLAGS=1", kTrain), kExitBadInput,
                    {"disagree on the environment: CUBLAS_BATCH_INVARIANCE_FLAGS"}));
  const std::string slow = R"({"sm_clock_khz":1755000,"engines":"a"})";
  EXPECT_FALSE(environment_difference(slow, R"({"sm_clock_khz":1980000,"engines":"a"})"));
  EXPECT_EQ(environment_difference(slow, R"({"sm_clock_khz":1980000,"engines":"b"})"),
            "sm_clock_khz (1755000 against 1980000), engines (a against b)");
  EXPECT_TRUE(mentions(open_kernels(Kernels::StandIn)->environment(),
                       {R"("sm_clock_khz":1980000,"memory_clock_khz":2619000)"}));
}

TEST_F(Cuda, ASitesNcclLaunchOrderIsOverridden) {
  EXPECT_TRUE(
      gives(over_stand_in("NCCL_LAUNCH_ORDER_IMPLICIT=1") + mpirun(2) + kTrain + "--pp 2 --steps 1",
            0, {"NCCL"}));
}

TEST_F(Cuda, AProfileTimesGraphsAndNotLaunches) {
  const std::string train = kTrain + "--no-eval ";
  EXPECT_LE(count("kernel launches", train + "--profile"), count("kernel launches", train));
  // The host records only the event of each stream that ties its times to the clock.
  EXPECT_EQ(count("timed events", train + "--profile"), 2 * 3);
  EXPECT_TRUE(gives(over_stand_in() + train + "--profile" + out("profiled"), 0, {"batch_norm"}));
  ASSERT_TRUE(gives(over_stand_in() + mpirun(2) + train + "--pp 2 --offload optimizer --trace " +
                        folder_ / "trace.json" + out("traced"),
                    0, {}));
  EXPECT_TRUE(gives("iso-check " + folder_ / "profiled " + folder_ / "traced", 0, {"identical"}));
}

TEST_F(Cuda, ACalibrationTimesGraphsAndServesTheSimulator) {
  const std::string job = kJob + "--image-size 8 --grain 2 ";
  EXPECT_GT(
      count("graph launches",
            "iso-calibrate --device cuda --kernels vendor --tune-engines=false --seconds 0.1" +
                job + "--out " + folder_ / "gpu.toml"),
      count("timed events",
            "iso-calibrate --device cuda --kernels vendor --tune-engines=false --seconds 0.1" +
                job + "--out " + folder_ / "again.toml"));
  // No probe has the job's number of grains.
  const Outcome predicted = run("iso-sim" + job + "--cluster " + folder_ / "gpu.toml");
  EXPECT_TRUE(mentions(predicted.output, {"% scaled from measured sizes"}));
  EXPECT_FALSE(mentions(predicted.output, {"roofline"}));
}

TEST_F(Cuda, APluginThatCannotBeLoadedIsNoReasonToTakeTheCpu) {
  EXPECT_TRUE(gives("env ISOTRAIN_CUDA_PLUGIN=" + folder_ / "none.so iso-train" + kJob,
                    kExitBadInput,
                    {"ISOTRAIN_CUDA_PLUGIN names a file that cannot be loaded", "none.so"}));
  EXPECT_TRUE(
      gives(over_stand_in() + "iso-train" + kJob + "--steps 1 --no-eval", 0, {"on stand-in"}));
  EXPECT_TRUE(
      gives(over_stand_in("STAND_IN_GPUS=0") + kTrain, kExitBadInput, {"CUDA finds no GPU"}));
}

TEST_F(Cuda, EachFailureOfALibraryEndsTheRunWithItsCause) {
  const auto fails = [&](const std::string& fault, std::string_view message, int ranks = 1) {
    return gives(
        over_stand_in("STAND_IN_FAULT=" + fault) + (ranks > 1 ? mpirun(ranks) : "") + kTrain,
        kExitFailed, {message});
  };
  EXPECT_TRUE(fails("cudaMalloc:2", "out of memory in the trial of an engine"));
  EXPECT_TRUE(gives(over_stand_in("STAND_IN_FAULT=cudaMalloc:2") + kTrain + "--kernels portable",
                    kExitFailed, {"add --mem-cap"}));
  EXPECT_TRUE(fails("cudaMallocHost:2", "the host cannot pin"));
  EXPECT_TRUE(fails("cudaGraphInstantiateWithFlags:2", "out of memory in cudaGraphInstantiate"));
  EXPECT_TRUE(fails("cudaLaunchKernel:1:200", "CUDA failed in a kernel's launch"));
  EXPECT_TRUE(fails("kernel:700:400", "cudaErrorIllegalAddress"));
  EXPECT_TRUE(fails("cublasLtMatmulAlgoGetHeuristic:15", "cuBLASLt has no f32 GEMM"));
  EXPECT_TRUE(fails("cublasLtMatmulAlgoGetHeuristic:3", "cuBLASLt failed in"));
  EXPECT_TRUE(fails("ncclCommInitRankConfig:2", "--transport mpi does without it", 2));
}

TEST_F(WithCudnn, OnlyAnUnsupportedGraphFallsBackAndItSaysSo) {
  const Outcome usual = run(over_stand_in() + kTrain);
  EXPECT_EQ(usual.status, 0);
  EXPECT_FALSE(mentions(usual.output, {"falls back"}));
  for (const char* unsupported : {"cudnnHeuristics:3000", "cudnnPlan:3002"}) {
    EXPECT_TRUE(gives(over_stand_in(std::string("STAND_IN_FAULT=") + unsupported) + kTrain, 0,
                      {"warning: conv falls back from cuDNN",
                       "warning: conv_weight_grad falls back", "NOT_SUPPORTED"}));
  }
  EXPECT_TRUE(gives(with_odd_rank("STAND_IN_FAULT=cudnnPlan:3002", kTrain), kExitBadInput,
                    {"ranks 0 and 1 have other engines for conv"}));
  EXPECT_TRUE(
      gives(over_stand_in("STAND_IN_FAULT=cudnnGetVersion:91500") + kTrain + kVit, 0,
            {"warning: attention_grad falls back", "cuDNN 91500 has no deterministic one"}));
}

TEST_F(WithCudnn, AWrongEngineIsPassedOver) {
  const std::string train = kTrain + "--steps 1 --no-eval";
  const std::string usual = run(over_stand_in("ISOTRAIN_EXPLAIN_ENGINES=1") + train).output;
  EXPECT_FALSE(mentions(usual, {"wrong result"}));
  const auto first = Pattern(R"(takes eng(\d+))").search(usual);
  ASSERT_FALSE(first.empty()) << usual;
  const Outcome with_one = run(over_stand_in("STAND_IN_FAULT=cudnnEngine:" + first[1]) + train);
  EXPECT_TRUE(mentions(with_one.output, {"passes over an engine", "cuDNN eng" + first[1], "done"}));
  EXPECT_FALSE(mentions(with_one.output, {"falls back"}));
  EXPECT_TRUE(gives(
      over_stand_in("STAND_IN_FAULT=cudnnEngine:-1 STAND_IN_BUILD_EVERY=99") + kTrain + kVit, 0,
      {"warning: attention passes over", "warning: attention_grad passes over",
       "warning: attention_grad falls back"}));
}

TEST_F(WithCudnn, AFaultOfTheEnvironmentIsNotTakenForAMissingEngine) {
  for (const auto& [fault, status] :
       {std::pair{"cudnnHeuristics:3008", "RUNTIME_PREREQUISITE_MISSING"},
        {"cudnnHeuristics:4003", "HOST_ALLOCATION_FAILED"},
        {"cudnnPlan:3009", "SUBLIBRARY_UNAVAILABLE"},
        {"cudnnPlan:4004", "DEVICE_ALLOCATION_FAILED"},
        {"cudnnBackendFinalize:1008", "SUBLIBRARY_LOADING_FAILED"},
        {"cudnnCreate:1001", "NOT_INITIALIZED"},
        {"cudnnBackendExecute:5000", "EXECUTION_FAILED"}}) {
    EXPECT_TRUE(gives(over_stand_in(std::string("STAND_IN_FAULT=") + fault) + kTrain, kExitFailed,
                      {"cuDNN failed", status}));
  }
  EXPECT_TRUE(gives(with_odd_rank("STAND_IN_FAULT=cuLibraryLoadData:2", kTrain + kVit), kExitFailed,
                    {"on rank 1: cuDNN failed to prepare attention"}));
  EXPECT_TRUE(gives(over_stand_in("STAND_IN_FAULT=cudnnHeuristics:3000") + kTrain + kVit,
                    kExitFailed, {"cuDNN failed to prepare attention"}));
}

TEST_F(WithCudnn, TheDescriptionOfADeviceLetsTheStandInPlanForIt) {
  const std::string train = kTrain + "--steps 1 --no-eval";
  const std::string output =
      run(over_stand_in("STAND_IN_GPU=A100 ISOTRAIN_EXPLAIN_ENGINES=1") + train + out("a")).output;
  const auto found = Pattern("cuDNN's device: (.*)").search(output);
  ASSERT_FALSE(found.empty()) << output;
  EXPECT_TRUE(mentions(output, {"takes eng"}));
  ASSERT_TRUE(
      gives(over_stand_in("STAND_IN_GPU=" + folder_.write("gpu.json", found[1])) + train + out("b"),
            0, {"A100"}));
  EXPECT_EQ(read_log(folder_ / "a/log.h5").environment, read_log(folder_ / "b/log.h5").environment);
}

}  // namespace
}  // namespace isotrain
