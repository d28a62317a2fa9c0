// Published weights and recipes are taken as their own libraries take them.

#include <gtest/gtest.h>

#include <cmath>

#include "io/safetensors.h"
#include "ir/optim/learning_rate.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

const std::string kOnSample =
    " --data fashion-mnist-sample --batch-size 6 --grain 2 --steps 3 --eval-samples 3 ";

std::string with_vit_config(const TempFolder& folder, const std::string& keys) {
  return "--model " +
         folder.write(
             "config.json",
             R"({"image_size": 28, "patch_size": 14, "hidden_size": 48, "num_hidden_layers": 1,
    "intermediate_size": 16, )" +
                 keys + "}");
}

TEST(Published, QueriesKeysAndValuesAreThreeMatricesToALayerwiseOptimizer) {
  const TempFolder folder;
  for (const int heads : {3, 4}) {
    const std::string job =
        with_vit_config(folder,
                        fmt::format(R"("model_type": "vit", "num_attention_heads": {})", heads)) +
        kOnSample + "--weight-decay 0.1 --lr 0.01 --steps 3 --opt ";
    EXPECT_TRUE(same_as_one_rank(job + "muon", {"tp=2,pp=2,dp=2"}));
    LocalRun run(job + "lamb", "tp=2");
    // LAMB moves each tensor by the rate times its own norm.
    for (const char* part : kQkvParts) {
      const int index = run.parameter_index(fmt::format("blocks.0{}.weight", part));
      LocalRun fresh(job + "lamb", "dp=1");
      const std::vector<float> before = fresh.tensor(index);
      fresh.step();
      double moved = 0;
      double length = 0;
      for (size_t i = 0; const float after : fresh.tensor(index)) {
        moved += std::pow(after - before[i], 2);
        length += std::pow(before[i++], 2);
      }
      EXPECT_NEAR(std::sqrt(moved / length), 0.01, 1e-6) << part;
    }
    EXPECT_NO_THROW(
        LocalRun(job + "lamb --packed-qkv", "dp=1").parameter_index("blocks.0.attn.qkv.weight"));
  }
}

TEST(Published, WeightsLoadWhetherTheirProjectionsArePackedOrApart) {
  const TempFolder folder;
  const std::string job =
      with_vit_config(folder, R"("model_type": "vit", "num_attention_heads": 4)") + kOnSample +
      "--mean 0.5 --std 0.5 --opt ";
  for (const auto& [from, to] : {std::pair("lamb", "sgd"), {"sgd", "lamb"}}) {
    LocalRun first(job + from, "dp=1");
    const double loss = first.finish().eval.loss[0];
    write_weights(folder / "w", *first.work.model.architecture, Naming::Timm, *first.work.network,
                  0, [&](int index) { return first.tensor(index); });
    EXPECT_NEAR(
        LocalRun(job + to + " --steps 0 --init " + folder / "w", "dp=1").finish().eval.loss[0],
        loss, 1e-6);
  }
}

TEST(Published, WeightsWithoutADescriptionGetTheirPublishersMeanOrARefusal) {
  const TempFolder folder;
  const auto with_own_weights = [&](const std::string& model) {
    const ResolvedJob work = resolve_job(job_from(model + kOnSample));
    write_weights(
        folder / "w", *work.model.architecture, Naming::Timm, *work.network, 0,
        [&](int index) { return initial_value(work.network->parameters[index], index, 0); });
    return resolve_job(job_from(model + kOnSample + "--init " + folder / "w")).job;
  };
  EXPECT_EQ(with_own_weights("--in-chans 3 --model deit_tiny_patch14_28").mean,
            (std::vector{0.485, 0.456, 0.406}));
  EXPECT_TRUE(throws([&] { with_own_weights("--model vit_tiny_patch14_28"); },
                     {"config.json", "--mean", "--std"}));
  EXPECT_EQ(with_own_weights("--model resnet8").mean, std::vector{0.2829});
}

TEST(Published, ADropPathThatWouldBeIgnoredIsRefusedInTraining) {
  const TempFolder folder;
  const std::string job =
      with_vit_config(
          folder, R"("model_type": "dinov2", "num_attention_heads": 4, "drop_path_rate": 0.1)") +
      kOnSample;
  EXPECT_TRUE(throws([&] { resolve_job(job_from(job)); }, {"drop_path_rate"}));
  EXPECT_NO_THROW(resolve_job(job_from(job + "--steps 0")));
}

TEST(Published, AStepOfAProcessorThatWouldBeIgnoredIsRefused) {
  const TempFolder folder;
  folder.write("config.json", R"({"model_type": "resnet"})");
  folder.write("preprocessor_config.json", R"({"do_flip_channel_order": true})");
  EXPECT_TRUE(throws([&] { find_model(folder.path()); }, {"do_flip_channel_order"}));
  folder.write("preprocessor_config.json", R"({"do_flip_channel_order": false, "do_pad": null})");
  EXPECT_NO_THROW(find_model(folder.path()));
}

TEST(Published, MetasRegistersAreConvertedAsInTimm) {
  const TempFolder folder;
  const std::vector<TensorInfo> tensors{{"patch_embed.proj.weight", "F32", {1, 1, 1, 1}},
                                        {"cls_token", "F32", {1, 1, 1}},
                                        {"pos_embed", "F32", {1, 3, 1}},
                                        {"register_tokens", "F32", {1, 1, 1}}};
  write_safetensors(folder / "w", tensors, [](const ByteSink& write) {
    write(std::as_bytes(std::span<const float>(std::array<float, 6>{0, 1, 10, 20, 30, 7})));
  });
  const WeightFile file(folder / "w", find_model("vit_small_patch14_reg4_dinov2").architecture);
  const auto read = [&](const char* name) {
    return file.read({.name = name, .dims = {1, 1, 1}, .shape = {}, .cut = {}, .initializer = {}});
  };
  EXPECT_EQ(read("cls_token"), std::vector<float>{11});
  EXPECT_EQ(read("pos_embed"), (std::vector<float>{20, 30}));
  EXPECT_EQ(read("reg_token"), std::vector<float>{7});
}

TEST(Published, RecipesHaveTimmsImplicitSettings) {
  const std::string small = " --data synthetic --train-samples 4096";
  const Job deit = resolve_job(job_from("--recipe deit" + small)).job;
  EXPECT_EQ(learning_rate(deit, 3), 1e-6);
  EXPECT_DOUBLE_EQ(learning_rate(deit, 4), 1e-6 + (1e-3 - 1e-6) / 5);
  EXPECT_DOUBLE_EQ(learning_rate(deit, 4 * 100 + 3), 1e-5 + (1e-3 - 1e-5) * 0.75);

  const ResolvedJob a3 = resolve_job(job_from("--recipe resnet-a3" + small));
  EXPECT_EQ(a3.full_batch().grains.at(0), 256);
  for (const Parameter& each : a3.network->parameters) {
    if (each.dims.size() > 1 || !each.name.ends_with(".weight")) continue;
    EXPECT_EQ(each.initializer.scale, each.name.ends_with("bn3.weight") ? 0 : 1) << each.name;
  }
}

}  // namespace
}  // namespace isotrain
