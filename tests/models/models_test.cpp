#include <gtest/gtest.h>

#include "models/model.h"
#include "models/weight_file.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {
namespace {

Network network_of(const std::string& name, int size, int channels, int classes) {
  const Normalize plain(std::vector(channels, 0.0), std::vector(channels, 1.0));
  return build_classifier(*find_model(name).architecture, {1, size, size, channels, DType::U8},
                          plain, classes, {2});
}

TEST(Models, HaveAsManyWeightsAsTimmGivesThem) {
  const std::vector<std::pair<const char*, int64_t>> counts{{"resnet18", 11'689'512},
                                                            {"resnet34", 21'797'672},
                                                            {"resnet50", 25'557'032},
                                                            {"resnet101", 44'549'160},
                                                            {"resnet152", 60'192'808},
                                                            {"vit_tiny_patch16_224", 5'717'416},
                                                            {"vit_small_patch16_224", 22'050'664},
                                                            {"vit_base_patch16_224", 86'567'656},
                                                            {"vit_large_patch16_224", 304'326'632},
                                                            {"vit_huge_patch14_224", 632'045'800}};
  for (const auto& [name, weights] : counts) {
    EXPECT_EQ(network_of(name, 224, 3, 1000).weights(), weights) << name;
  }
}

TEST(Models, CifarResNetsHaveTheirDepth) {
  for (const int depth : {8, 20, 32, 44, 56, 110}) {
    const Network network = network_of("resnet" + std::to_string(depth), 32, 3, 10);
    const auto on_main_path = [](const Parameter& parameter) {
      return parameter.dims.size() > 1 && parameter.name.find("downsample") == std::string::npos;
    };
    EXPECT_EQ(std::ranges::count_if(network.parameters, on_main_path), depth);
  }
}

TEST(Models, UnknownNamesAreRefused) {
  EXPECT_TRUE(throws([] { find_model("resnet9"); }, {"resnet9", "resnet{8,20"}));
  EXPECT_TRUE(throws([] { find_model("vit_tiny_patch0_32"); }, {"patch from 1"}));
  EXPECT_TRUE(throws([] { network_of("vit_tiny_patch16_224", 8, 3, 10); }, {"--image-size"}));
}

TEST(HuggingFace, RefusesByNameWhatItCannotCompute) {
  const TempFolder folder;
  const auto read = [&](const char* text) {
    return [&folder, text] { find_model(folder.write("config.json", text)); };
  };
  EXPECT_TRUE(throws(read(R"({"model_type": "swin"})"), {"model_type", "swin"}));
  EXPECT_TRUE(
      throws(read(R"({"model_type": "vit", "hidden_act": "silu"})"), {"hidden_act", "silu"}));
  EXPECT_TRUE(
      throws(read(R"({"model_type": "vit", "attention_probs_dropout_prob": 0.1})"), {"dropout"}));
  EXPECT_TRUE(throws(read(R"({"model_type": "vit", "num_attention_heads": 7})"), {"divisor"}));
  EXPECT_TRUE(throws(read(R"({"model_type": "vit", "hidden_size": "big"})"), {"hidden_size"}));
  EXPECT_TRUE(throws(read(R"({"model_type": "vit", "image_size": [32, 16]})"), {"square"}));
  EXPECT_TRUE(throws(read(R"({"model_type": "resnet", "depths": [1]})"), {"depths"}));
  EXPECT_TRUE(throws(read(R"({"model_type": "vi)"), {"config.json", "not valid JSON"}));
}

TEST(HuggingFace, AFolderBringsItsPreprocessing) {
  const TempFolder folder;
  folder.write("config.json", R"({"model_type": "resnet"})");
  folder.write(
      "preprocessor_config.json",
      R"({"size": {"shortest_edge": 96}, "image_mean": [0.1, 0.2, 0.3], "image_std": 0.4})");
  const ModelSpec spec = find_model(folder.path());
  EXPECT_EQ(spec.image_size, Sides::square(96));
  EXPECT_EQ(spec.mean, (std::vector{0.1, 0.2, 0.3}));
  EXPECT_EQ(spec.stddev, std::vector{0.4});
  EXPECT_EQ(spec.architecture->describe(), find_model("resnet50").architecture->describe());

  folder.write("pytorch_model.bin", "PK\x03\x04");
  EXPECT_TRUE(
      throws([&] { WeightFile(find_model(folder.path()).weights, spec.architecture); },
             {"pytorch_model.bin is a pickle", "torch.load", folder / "model.safetensors"}));
}

TEST(WeightFile, WithAValueThatIsNotFiniteIsRefused) {
  const TempFolder folder;
  const ArchitecturePtr resnet = find_model("resnet8").architecture;
  const Network network = network_of("resnet8", 32, 3, 10);
  write_weights(folder / "w", *resnet, Naming::Timm, network, 0, [&](int i) {
    return std::vector(network.parameters[i].shape.elements(),
                       std::numeric_limits<float>::infinity());
  });
  EXPECT_TRUE(throws([&] { WeightFile(folder / "w", resnet).read(network.parameters[0]); },
                     {"conv1.weight", "not finite"}));
}

TEST(WeightFile, OfAnotherModelIsRefused) {
  const TempFolder folder;
  const ArchitecturePtr resnet = find_model("resnet20").architecture;
  const Network network = network_of("resnet20", 32, 3, 10);
  write_weights(folder / "w", *resnet, Naming::Timm, network, 0,
                [&](int i) { return initial_value(network.parameters[i], i, 0); });
  const WeightFile file(folder / "w", resnet);
  file.require_match(network);
  EXPECT_TRUE(
      throws([&] { file.require_match(network_of("resnet32", 32, 3, 10)); }, {"lacks layer1.3"}));
  EXPECT_TRUE(throws([&] { file.require_match(network_of("resnet8", 32, 3, 10)); },
                     {"has layer1.1", "no place"}));
  EXPECT_TRUE(throws([&] { file.require_match(network_of("resnet20", 32, 1, 10)); },
                     {"conv1.weight", "[16,3,3,3]", "[16,1,3,3]"}));
  EXPECT_TRUE(throws(
      [&] { WeightFile(folder / "w", find_model("vit_base_patch16_224").architecture).channels(); },
      {"patch_embed.proj.weight"}));
}

TEST(HuggingFace, KnowsHowEachFamilyResizes) {
  const auto resizing = [](const char* config, const char* preprocessor) {
    const TempFolder folder;
    folder.write("config.json", config);
    if (*preprocessor != 0) folder.write("preprocessor_config.json", preprocessor);
    const Resizing found = find_model(folder.path()).resizing.value_or(Resizing{-1});
    return std::pair(found.crop_pct.value_or(0), found.interpolation == Interpolation::Bicubic);
  };
  const char* resnet = R"({"model_type": "resnet"})";
  EXPECT_EQ(resizing(resnet, R"({"size": 224})"), std::pair(0.0, false));
  EXPECT_EQ(resizing(resnet, R"({"crop_pct": 0.875, "resample": 3, "size": 224})"),
            std::pair(0.875, true));
  EXPECT_EQ(resizing(resnet, R"({"crop_pct": 0.875, "size": 384})"), std::pair(0.0, false));
  EXPECT_EQ(
      resizing(resnet,
               R"({"size": {"shortest_edge": 256}, "do_center_crop": true, "crop_size": 192})"),
      std::pair(0.75, false));
  EXPECT_EQ(resizing(R"({"architecture": "resnet18", "pretrained_cfg": {"crop_pct": 0.95}})", ""),
            std::pair(0.95, true));
  EXPECT_TRUE(throws([&] { resizing(resnet, R"({"resample": 1})"); }, {"resample"}));
  EXPECT_TRUE(
      throws([&] { resizing(R"({"architecture": "resnet50t", "pretrained_cfg": {}})", ""); },
             {"architecture", "resnet50t"}));
  EXPECT_TRUE(throws(
      [&] {
        resizing(R"({"architecture": "resnet50", "global_pool": "max", "pretrained_cfg": {}})", "");
      },
      {"global_pool"}));
}

TEST(HuggingFace, AHubNameGetsTheCommandThatFetchesIt) {
  EXPECT_TRUE(throws([] { find_model("microsoft/resnet-50"); },
                     {"hf download microsoft/resnet-50", "--model models/resnet-50"}));
  EXPECT_TRUE(
      throws([] { find_model("resnet50.a1_in1k"); }, {"hf download timm/resnet50.a1_in1k"}));
}

}  // namespace
}  // namespace isotrain
