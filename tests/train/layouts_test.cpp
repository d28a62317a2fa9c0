#include <fmt/format.h>
#include <gtest/gtest.h>

#include <numeric>
#include <set>

#include "base/numerics/hash.h"
#include "base/text.h"
#include "compiler/print.h"
#include "tests/harness/expect.h"
#include "tests/harness/local_run.h"
#include "tests/harness/narrow_models.h"
#include "tests/harness/random_case.h"
#include "tools/check/compare.h"

namespace isotrain {
namespace {

class RandomLayouts : public testing::TestWithParam<int> {};

TEST_P(RandomLayouts, EqualOneRank) {
  const TempFolder folder;
  const RandomCase drawn = random_case(GetParam(), 5, 40, folder);
  EXPECT_TRUE(same_as_one_rank(drawn.flags, drawn.layouts));
}

INSTANTIATE_TEST_SUITE_P(Seeded, RandomLayouts, testing::Range(0, 100));

class RandomLayoutsOnCuda : public testing::TestWithParam<std::tuple<Kernels, int>> {};

TEST_P(RandomLayoutsOnCuda, EqualOneRank) {
  const auto [kernels, seed] = GetParam();
  if (!why_absent(kernels).empty()) GTEST_SKIP() << why_absent(kernels);
  const TempFolder folder;
  const RandomCase drawn = random_case(seed, 2, 8, folder);
  EXPECT_TRUE(same_as_one_rank(drawn.flags, drawn.layouts, kernels));
}

INSTANTIATE_TEST_SUITE_P(Seeded, RandomLayoutsOnCuda,
                         testing::Combine(testing::Values(Kernels::StandIn, Kernels::Gpu),
                                          testing::Range(200, 207)),
                         [](const auto& test) {
                           return to_string(std::get<0>(test.param)) +
                                  std::to_string(std::get<1>(test.param));
                         });

class ViewsOnCuda : public testing::TestWithParam<Kernels> {};

// One rank joins the slices within its kernels, and also across blocks. These layouts cannot.
TEST_P(ViewsOnCuda, ChangeNoBit) {
  if (!why_absent(GetParam()).empty()) GTEST_SKIP() << why_absent(GetParam());
  const TempFolder folder;
  const std::string job =
      "--precision bf16 --batch-size 5 --grain 2 --steps 3 --eval-samples 3 --momentum 0.9";
  for (const std::string& model :
       {narrow_resnet(folder), narrow_vit(folder), narrow_vit(folder) + "--max-tp 4 "})
    EXPECT_TRUE(same_as_one_rank(
        model + job, {"tp=2", "pp=5,dp=2,zero=3,recompute=2,microbatches=2"}, GetParam()));
}

INSTANTIATE_TEST_SUITE_P(Both, ViewsOnCuda, testing::Values(Kernels::StandIn, Kernels::Gpu),
                         [](const auto& test) { return to_string(test.param); });

class RandomJobsOnCuda : public RandomLayoutsOnCuda {};

TEST_P(RandomJobsOnCuda, GiveTheBitsOfTheCpu) {
  const auto [kernels, seed] = GetParam();
  if (!why_absent(kernels).empty()) GTEST_SKIP() << why_absent(kernels);
  const TempFolder folder;
  const RandomCase drawn = random_case(seed, 1, 4, folder);
  Job job = job_from(drawn.flags);
  job.precision = Precision::Fp32;
  job.loss_scale = job.initial_loss_scale = std::nullopt;
  LocalRun cpu(job, {}), gpu(job, parse_layout(drawn.layouts.at(0)), kernels);
  const Comparison comparison = compare_logs(cpu.finish(), gpu.finish());
  EXPECT_TRUE(comparison.identical) << comparison.account << " (" << drawn.flags << ")";
}

INSTANTIATE_TEST_SUITE_P(Seeded, RandomJobsOnCuda,
                         testing::Combine(testing::Values(Kernels::PortableStandIn,
                                                          Kernels::PortableGpu),
                                          testing::Range(400, 408)),
                         [](const auto& test) {
                           return to_string(std::get<0>(test.param)) +
                                  std::to_string(std::get<1>(test.param));
                         });

/// A ResNet and a ViT with 3 heads, on real images, each with plain SGD, which hides no scale.
class Layouts : public testing::TestWithParam<const char*> {
 protected:
  static std::string job(const std::string& flags) {
    const std::string model = GetParam();
    return "--data fashion-mnist-sample --lr 0.05 --eval-samples 10 " + flags + " --model " +
           (model == "vit" ? fixture("pytorch/vit/config.json") : "resnet8 --image-size 12");
  }
};

TEST_P(Layouts, AllThreeKindsWorkTogether) {
  EXPECT_TRUE(
      same_as_one_rank(job("--batch-size 16 --grain 4 --steps 3"),
                       {"dp=2", "tp=2", "pp=2", "dp=2,tp=2,pp=2", "dp=2,tp=2,pp=2,zero=0"}));
}

TEST_P(Layouts, CopiesOfAWeightNeverDrift) {
  LocalRun run(job("--batch-size 8 --grain 4 --steps 5 --momentum 0.9"), "dp=2,tp=2");
  for (int step = 0; step < 5; ++step) {
    run.step();
    EXPECT_TRUE(run.copies_agree());
  }
}

TEST_P(Layouts, TpNeedNotDivideAWidth) {
  EXPECT_TRUE(same_as_one_rank(job("--batch-size 8 --steps 3 --num-classes 11"), {"tp=2"}));
}

TEST_P(Layouts, MicrobatchesChangeNothing) {
  EXPECT_TRUE(
      same_as_one_rank(job("--batch-size 16 --grain 4 --steps 3"),
                       {"microbatches=1", "microbatches=2", "microbatches=4", "microbatches=9",
                        "pp=2,microbatches=1", "pp=2,microbatches=2,schedule=gpipe"}));
}

TEST_P(Layouts, AShortLastBatchIsTrainedAtItsTrueSize) {
  const std::string flags = job("--train-samples 37 --batch-size 8 --grain 3 --epochs 2");
  EXPECT_TRUE(same_as_one_rank(flags, {"pp=3", "pp=3,schedule=gpipe"}));
  EXPECT_EQ(LocalRun(flags, "pp=3").finish().train.samples,
            (std::vector<int64_t>{8, 8, 8, 8, 5, 8, 8, 8, 8, 5}));
}

TEST_P(Layouts, RanksWithoutDataDoNotHangTheRest) {
  EXPECT_TRUE(same_as_one_rank(job("--train-samples 17 --batch-size 8 --grain 2 --steps 4"),
                               {"dp=4", "dp=5,zero=0", "dp=4,tp=2,pp=2"}));
}

TEST_P(Layouts, EvaluationCountsEachImageOnce) {
  const std::string flags = job("--batch-size 16 --grain 3 --steps 3") + " --eval-samples 101";
  EXPECT_TRUE(same_as_one_rank(flags, {"dp=2", "dp=4"}));
  for (const char* layout : {"dp=1", "dp=2", "dp=4", "tp=2,pp=2"}) {
    EXPECT_EQ(LocalRun(flags, layout).finish().eval.samples, std::vector<int64_t>{101});
  }
}

TEST_P(Layouts, DropoutDoesNotDependOnTpOrRecomputation) {
  const std::string flags = job("--batch-size 8 --grain 2 --steps 3 --max-tp 4");
  EXPECT_TRUE(same_as_one_rank(flags + " --dropout 0.5 --drop-path 0.5",
                               {"tp=2", "tp=4", "recompute=all", "dp=3,pp=2,recompute=1,3"}));
  const auto losses = [&](const char* more) {
    LocalRun run(flags + " --lr 0 --train-samples 8 --no-shuffle " + more, "dp=1");
    return run.finish().train.loss;
  };
  // The weights and the batch stay as they are, so only a new mask can change the loss.
  const std::vector<double> plain = losses("");
  EXPECT_EQ(plain[0], plain[1]);
  for (const char* more : {"--dropout 0.5", "--drop-path 0.5"})
    EXPECT_NE(losses(more)[0], losses(more)[1]);
}

TEST_P(Layouts, EverySampleOfEveryMicrobatchCounts) {
  const std::string flags = job("--batch-size 16 --grain 2 --steps 3");
  const std::vector<std::string> layouts{
      "pp=2,microbatches=4", "dp=2,zero=2,microbatches=4", "dp=2,zero=3,microbatches=4",
      "offload=optimizer,microbatches=4", "dp=2,offload=all,microbatches=4"};
  EXPECT_TRUE(same_as_one_rank(flags, layouts));

  LocalRun run(flags, "dp=2,pp=2,zero=3,offload=all,microbatches=4");
  std::set<uint64_t> weights;
  for (int changed = -1; changed < 16; ++changed) {
    std::vector<int> samples(16);
    std::iota(samples.begin(), samples.end(), 0);
    if (changed >= 0) samples[changed] = 100;
    run.scale_parameter(run.work.network->parameters[0].name, 1);
    run.trainer.executor().stage(run.work.training_batch(16), training_feed(run.work, samples, 0));
    run.trainer.executor().run({.rate = 0.1});
    weights.insert(hash_of(run.tensor(0)));
  }
  EXPECT_EQ(weights.size(), 17U);
}

TEST_P(Layouts, AllStagesClipByTheWholeNorm) {
  const std::string flags = job("--batch-size 8 --grain 2 --steps 3 --clip-grad 0.01");
  EXPECT_TRUE(same_as_one_rank(
      flags, {"pp=3", "tp=2", "dp=2,zero=3", "dp=2,tp=2,pp=2,zero=2,offload=optimizer"}));
  LocalRun run(flags, "pp=2");
  EXPECT_GT(std::ranges::min(run.finish().train.grad_norm), 0.01);
}

TEST_P(Layouts, EveryPairOfOptionsWorks) {
  const std::vector<std::string> options{"zero=0",
                                         "zero=2",
                                         "zero=3",
                                         "tp=2",
                                         "tp=2,split-grains=0,2-3,replicate=1",
                                         "pp=2",
                                         "microbatches=2",
                                         "schedule=gpipe",
                                         "schedule=interleaved",
                                         "schedule=zero-bubble",
                                         "chunks=2",
                                         "offload=optimizer",
                                         "offload=all",
                                         "recompute=all",
                                         "bucket-mb=0.01",
                                         "bucket-splits=4",
                                         "threads=2",
                                         "mem-cap=1G"};
  std::vector<std::string> layouts;
  for (size_t i = 0; i < options.size(); ++i) {
    for (size_t j = 0; j < i; ++j) {
      if (split(options[i], '=')[0] != split(options[j], '=')[0])
        layouts.push_back("dp=2," + options[j] + ',' + options[i]);
    }
  }
  EXPECT_TRUE(same_as_one_rank(job("--batch-size 10 --grain 2 --steps 3 --momentum 0.9"), layouts));
}

TEST_P(Layouts, EachBlockMayHaveItsOwnTpMode) {
  EXPECT_TRUE(
      same_as_one_rank(job("--batch-size 11 --grain 2 --steps 3 --max-tp 4 --dropout 0.2"),
                       {"tp=2,split-grains=all", "tp=4,split-grains=all,pp=2", "tp=2,replicate=all",
                        "tp=4,split-grains=1,3,microbatches=1",
                        "dp=2,tp=2,pp=2,cuts=2,split-grains=0-1,4,replicate=2,recompute=1"}));
}

TEST_P(Layouts, AScheduleFromAFileChangesNothing) {
  const TempFolder folder;
  // A V: the first and the last chunk share a rank, and microbatches overtake each other.
  const std::string file = folder.write("v.csv",
                                        "0F0,0F1,0F2,3F1,3I1,3F0,3B0,3F2,3B2,3W1,0B2,0B0,0B1\n1F1,"
                                        "2F1,1F0,1F2,2F2,2F0,2B0,2B1,1B0,2B2,1I2,1B1,1W2\n");
  const std::string layout = "pp=2,schedule=" + file;
  EXPECT_TRUE(
      same_as_one_rank(job("--batch-size 16 --grain 2 --train-samples 35 --steps 4"),
                       {layout, layout + ",dp=2,tp=2", layout + ",dp=3,zero=3,recompute=all"}));
}

TEST_P(Layouts, FloatSumsDependOnTheLayout) {
  const std::string flags = job("--batch-size 16 --grain 4 --steps 3 --sums float");
  const Comparison comparison =
      compare_logs(LocalRun(flags, "dp=1").finish(), LocalRun(flags, "dp=2").finish());
  EXPECT_FALSE(comparison.identical);
  EXPECT_TRUE(mentions(comparison.account, {"step 1: grad_digest"}));
}

INSTANTIATE_TEST_SUITE_P(Models, Layouts, testing::Values("resnet", "vit"),
                         [](const auto& model) { return std::string(model.param); });

TEST(CpuKernels, JoinSlicesAndShareAGrainWithTheSameBits) {
  const TempFolder folder;
  // A slice's terms take one pass of a product in the first stage, and two in the second.
  const std::string flags =
      "--data synthetic --num-classes 8 --image-size 32 --batch-size 16 --grain 8 --steps 3 "
      "--eval-samples 8 --model " +
      folder.write("resnet.json",
                   R"({"model_type": "resnet", "layer_type": "bottleneck", "embedding_size": 16,
                       "hidden_sizes": [256, 512], "depths": [1, 1]})");
  const std::string shared = "threads=2,microbatches=2";
  EXPECT_TRUE(mentions(print_plan(plan_of(flags, shared)),
                       {"linear 2 by rows joined", "linear_input_grad 2 by rows joined",
                        "linear_weight_grad+deposit 2 by rows joined"}));
  // Each rank of the first has one slice. In the last, a bucket may end between two slices.
  EXPECT_TRUE(same_as_one_rank(flags, {"tp=2", shared, "threads=2", "threads=3,microbatches=2",
                                       "dp=2,zero=3,bucket-mb=0.01"}));
}

TEST(CpuKernels, SharePatchesBetweenSlicesWithTheSameBits) {
  const std::string flags =
      "--model resnet8 --data synthetic --image-size 32 --batch-size 8 --grain 8 --steps 3 "
      "--eval-samples 8";
  EXPECT_TRUE(mentions(print_plan(plan_of(flags, "threads=2")),
                       {"conv k3 s2 p1 2 by rows", "conv_weight_grad k3 s2 p1 2 by rows"}));
  EXPECT_TRUE(same_as_one_rank(flags, {"tp=2", "threads=2", "threads=3"}));
}

TEST(SharedWeights, AreOneWeightInEveryLayout) {
  const std::string flags =
      "--model tied_mlp --data fashion-mnist-sample --batch-size 12 --grain 2 --steps 3 "
      "--eval-samples 9 --momentum 0.9";
  std::vector<std::string> layouts{"pp=6", "pp=3,tp=2,offload=all",
                                   "pp=2,schedule=interleaved,dp=2"};
  for (int zero = 0; zero <= 3; ++zero)
    layouts.push_back(fmt::format("dp=3,pp=2,cuts=3,zero={}", zero));
  EXPECT_TRUE(same_as_one_rank(flags, layouts));
  EXPECT_FALSE(LocalRun(flags, "pp=2,cuts=3").plan.states[0].shared_buckets.empty());
}

}  // namespace
}  // namespace isotrain
