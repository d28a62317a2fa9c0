#include <gtest/gtest.h>

#include "sim/study/study.h"
#include "tests/harness/clusters.h"
#include "tests/harness/expect.h"

namespace isotrain {

namespace {

class Libraries : public testing::Test {
 protected:
  static constexpr double kLayers = 8, kWidth = 4096, kHeads = 32, kTokens = 2048;

  /// A GPT of 1.8 billion weights on a node of A100.
  static Question gpt(const std::string& layout, int batch = 16) {
    Question question;
    question.decoder = DecoderConfig();
    question.decoder->layers = kLayers;
    question.decoder->width = kWidth;
    question.decoder->heads = question.decoder->kv_heads = kHeads;
    question.decoder->head_width = kWidth / kHeads;
    question.decoder->mlp_width = 4 * kWidth;
    question.decoder->vocabulary = 51200;
    question.decoder->positions = kTokens;
    question.decoder->residual_dropout = question.decoder->attention_dropout = 0.1;
    question.job = job_from(fmt::format(
        "--model gpt --data synthetic --precision bf16 --opt adamw --batch-size {}", batch));
    question.layout = parse_layout(layout);
    question.named = {"zero"};
    question.cluster = "dgx-a100";
    question.framework = Framework::PyTorch;
    return question;
  }

  static Prediction of(const Question& question) { return Study(question).forecast().prediction; }
};

// Korthikanti et al. (arXiv 2205.05198), table 2: the bytes that a layer keeps.
TEST_F(Libraries, KeepThePublishedActivations) {
  const auto of_layer = [](const std::string& layout, bool is_selective) {
    Question question = gpt("dp=1,tp=4," + layout);
    question.unfused_attention = true;
    question.selective_recompute = is_selective;
    const int64_t all = of(question).stages[0].memory.activations;
    question.decoder->layers = kLayers / 2;
    return static_cast<double>(all - of(question).stages[0].memory.activations) /
           (kLayers / 2 * kTokens * kWidth);
  };
  const double scores = 5 * kHeads * kTokens / kWidth;
  EXPECT_NEAR(of_layer("shard-activations=false", false), 10 + (24 + scores) / 4, 0.1);
  EXPECT_NEAR(of_layer("shard-activations=true", false), (34 + scores) / 4, 0.1);
  EXPECT_NEAR(of_layer("shard-activations=true", true), 34.0 / 4, 0.1);
  EXPECT_NEAR(of_layer("shard-activations=false,recompute=all", false), 2, 0.1);
}

TEST_F(Libraries, ShardTheirStateAsZeroSays) {
  const MemoryUse whole = of(gpt("dp=8,zero=0")).stages[0].memory;
  const MemoryUse first = of(gpt("dp=8,zero=1")).stages[0].memory;
  const MemoryUse second = of(gpt("dp=8,zero=2")).stages[0].memory;
  EXPECT_EQ(whole.gradients, 2 * whole.weights);
  EXPECT_EQ(whole.optimizer, 6 * whole.weights);
  EXPECT_NEAR(1.0 * whole.optimizer / first.optimizer, 8, 0.01);
  EXPECT_NEAR(1.0 * first.gradients / second.gradients, 8, 0.01);
}

TEST_F(Libraries, WaitForTheHostWhereALayerIsSmall) {
  Question question = gpt("dp=1,tp=2,recompute=all", 64);
  question.job.seq_len = 32;
  if (question.decoder) question.decoder->mlp_width = 64;
  question.library = LibraryName::MegatronDeepSpeed;
  question.unfused_attention = true;
  const double of_layer_ms = 1e3 * of(question).step_seconds / 64 / kLayers;
  EXPECT_GT(of_layer_ms, 3);
  EXPECT_LT(of_layer_ms, 5);
}

TEST_F(Libraries, InterleavingShortensTheBubble) {
  EXPECT_LT(of(gpt("dp=1,pp=4,schedule=interleaved,chunks=2", 4)).step_seconds,
            0.95 * of(gpt("dp=1,pp=4", 4)).step_seconds);
}

TEST(GradientWire, NarrowsTheSumsInMemoryToo) {
  const auto bytes = [](int size) {
    return predict("--model resnet18 --num-classes 1000", "dp=2", ideal_cluster(),
                   {.gradient_bytes = size})
        .stages[0]
        .memory.gradients;
  };
  constexpr double kWeights = 11689512;
  EXPECT_NEAR((bytes(0) - bytes(4)) / kWeights, 4, 0.1);
  EXPECT_NEAR((bytes(0) - bytes(2)) / kWeights, 6, 0.15);
}

TEST(SustainedShare, HoldsBackOnlyTheTensorCores) {
  const auto slowdown = [](const std::string& precision) {
    const std::string job = "--model vit_large_patch16_224 --precision " + precision;
    return predict(job, "dp=1", load_cluster("dgx-h100", {"device.sustained_share=0.2"}))
               .step_seconds /
           predict(job, "dp=1", load_cluster("dgx-h100")).step_seconds;
  };
  EXPECT_GT(slowdown("bf16"), 1.5);
  EXPECT_EQ(slowdown("fp32"), 1);
}

}  // namespace

}  // namespace isotrain
