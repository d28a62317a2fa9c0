#include <fmt/format.h>
#include <gtest/gtest.h>

#include "base/text.h"
#include "data/decode.h"
#include "data/preprocess.h"
#include "io/safetensors.h"
#include "models/adapt.h"
#include "models/hugging_face.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"

// The forms in which people publish and save their models.

namespace isotrain {
namespace {

class Published : public testing::Test {
 protected:
  ModelSpec model_of(const std::string& config, const std::string& processor = "") const {
    folder_.write("config.json", config);
    if (!processor.empty()) folder_.write("preprocessor_config.json", processor);
    return find_model(folder_.path());
  }

  /// Writes some of the tensors of a file again, under other names.
  static void rewrite(const Path& from, const Path& to,
                      const std::function<std::string(const std::string&)>& name_of) {
    const SafetensorsReader source(from);
    std::vector<TensorInfo> tensors;
    for (const TensorInfo& tensor : source.tensors()) {
      if (!name_of(tensor.name).empty())
        tensors.push_back({name_of(tensor.name), "F32", tensor.dims});
    }
    write_safetensors(to, tensors, [&](const ByteSink& write) {
      for (const TensorInfo& tensor : source.tensors()) {
        const std::vector<float> values = source.read(tensor.name);
        if (!name_of(tensor.name).empty()) write(std::as_bytes(std::span(values)));
      }
    });
  }

  static double loss_of(const std::string& flags) {
    return LocalRun("--data fashion-mnist-sample --eval-samples 9 --steps 0 " + flags, "dp=1")
        .finish()
        .eval.loss.at(0);
  }

  TempFolder folder_;
};

TEST_F(Published, ImageProcessorsGiveThePixelsThatTransformersGives) {
  const SafetensorsReader expected(fixture("data/processed.safetensors"));
  const Image photo = read_image(fixture("data/images/alpha.PNG"));
  std::vector<std::string> processors = split(read_text(fixture("data/processors.jsonl")), '\n');
  std::erase(processors, "");
  ASSERT_EQ(processors.size(), expected.tensors().size());
  for (size_t number = 0; number < processors.size(); ++number) {
    SCOPED_TRACE(processors[number]);
    const ModelSpec spec = model_of(R"({"model_type": "resnet"})", processors[number]);
    const Sides size = spec.image_size.value_or(Sides{});
    const Shape input{1, size.height, size.width, 3, DType::U8};
    const Resizing resizing = spec.resizing.value_or(Resizing{});
    const Image image = Preprocessing{input, resizing, true}.for_evaluation(photo);
    const std::vector<float> theirs = expected.read(std::to_string(number));
    ASSERT_EQ(image.pixels.size(), theirs.size());
    for (size_t i = 0; i < theirs.size(); ++i) {
      const double their_pixel =
          255 * (theirs[i] * spec.stddev[i % spec.stddev.size()] + spec.mean[i % spec.mean.size()]);
      ASSERT_NEAR(image.pixels[i], their_pixel, 0.01) << i;
    }

    write_hugging_face(folder_.path(), spec,
                       {input, spec.mean, spec.stddev, resizing, Orientation::Ignore, 2, {}});
    const ModelSpec again = find_model(folder_.path());
    EXPECT_EQ(again.image_size, size);
    EXPECT_EQ(again.orientation, Orientation::Ignore);
    EXPECT_EQ((Preprocessing{input, again.resizing.value_or(Resizing{}), true}
                   .for_evaluation(photo)
                   .pixels),
              image.pixels);
  }
}

TEST_F(Published, AProcessorThatIsUnknownOrAtOddsWithItsModelIsNamed) {
  EXPECT_TRUE(mentions(
      model_of(R"({"model_type": "resnet"})", R"({"image_processor_type": "LevitImageProcessor"})")
          .notices.at(0),
      {"LevitImageProcessor", "not known"}));
  EXPECT_TRUE(mentions(model_of(R"({"model_type": "vit"})", R"({"size": 384})").notices.at(0),
                       {"384x384", "224"}));
}

TEST_F(Published, TimmHasOtherNamesAndArgumentsForOurModels) {
  const auto named = [](const char* name) { return find_model(name).architecture->describe(); };
  EXPECT_EQ(named("deit_tiny_patch16_224"), named("vit_tiny_patch16_224"));
  EXPECT_EQ(named("gluon_resnet50_v1b"), named("resnet50"));
  EXPECT_EQ(named("tv_resnet34"), named("resnet34"));
  EXPECT_TRUE(throws([] { find_model("deit_tiny_distilled_patch16_224"); }, {"neither"}));

  const ModelSpec backbone =
      model_of(R"({"architecture": "vit_base_patch16_224", "num_classes": 0, "pretrained_cfg": {},
      "model_args": {"global_pool": "token", "img_size": 32, "patch_size": 4, "embed_dim": 192, "num_heads": 3}})");
  EXPECT_EQ(backbone.architecture->describe(), named("vit_tiny_patch4_32"));
  EXPECT_EQ(backbone.image_size, Sides::square(32));
  const ModelSpec old =
      model_of(R"({"architecture": "resnet18", "input_size": [3, 64, 64], "labels": ["b", "a"]})");
  EXPECT_EQ(old.class_names, (std::vector<std::string>{"b", "a"}));
  EXPECT_EQ(old.image_size, Sides::square(64));
  EXPECT_TRUE(throws(
      [&] {
        model_of(
            R"({"architecture": "resnet18", "pretrained_cfg": {}, "model_args": {"stem_type": "deep_tiered"}})");
      },
      {"stem_type"}));
}

TEST_F(Published, AStemAndPositionsAreAdaptedAsTimmAdaptsThem) {
  const SafetensorsReader timm(fixture("data/adapted.safetensors"));
  const auto expect_as_timm = [&](const std::vector<float>& ours, const std::string& name) {
    const std::vector<float> theirs = timm.read(name);
    ASSERT_EQ(ours.size(), theirs.size()) << name;
    for (size_t i = 0; i < ours.size(); ++i) ASSERT_NEAR(ours[i], theirs[i], 2e-6) << name;
  };
  for (const int channels : {1, 2, 4})
    expect_as_timm(adapt_stem(timm.read("stem"), 4, channels), fmt::format("stem_{}", channels));
  for (const Sides to : {Sides{7, 7}, Sides{2, 2}, Sides{3, 6}})
    expect_as_timm(resample_positions(timm.read("positions"), {4, 4}, to),
                   fmt::format("positions_{}x{}", to.height, to.width));
}

TEST_F(Published, AVitServesAtAnotherSizeAndWithOtherChannels) {
  const std::string model =
      "--data synthetic --batch-size 4 --grain 2 --steps 3 --lr 0.01 --model vit_tiny_patch8_16 ";
  LocalRun first(model, "dp=1");
  write_weights(folder_ / "w", *first.work.model.architecture, Naming::Torchvision,
                *first.work.network, 0, [&](int i) { return first.tensor(i); });
  EXPECT_NE(SafetensorsReader(folder_ / "w")
                .find("encoder.layers.encoder_layer_11.self_attention.in_proj_weight"),
            nullptr);

  LocalRun other(model + "--image-size 24 --in-chans 1 --init " + folder_ / "w", "tp=2,pp=2");
  const int positions = first.parameter_index("pos_embed");
  const int stem = first.parameter_index("patch_embed.proj.weight");
  EXPECT_EQ(other.tensor(positions), resample_positions(first.tensor(positions), {2, 2}, {3, 3}));
  EXPECT_EQ(other.tensor(stem), adapt_stem(first.tensor(stem), 64, 1));
  EXPECT_TRUE(
      mentions(join(other.work.start_notices, "\n"), {"2x2 to 3x3 patches", "3 to 1 channel"}));
}

TEST_F(Published, WeightsMayBeWrappedOrSharded) {
  const std::string weights = fixture("pytorch/vit/model.safetensors");
  const std::string model = "--model " + fixture("pytorch/vit");
  const double loss = loss_of(model);
  for (const char* wrapper : {"module.", "_orig_mod.module.", "model."}) {
    rewrite(weights, folder_ / "w", [&](const std::string& name) { return wrapper + name; });
    EXPECT_EQ(loss_of(model + " --init " + folder_ / "w"), loss) << wrapper;
  }
  for (const bool bias : {false, true}) {
    rewrite(weights, folder_ / (bias ? "b.safetensors" : "a.safetensors"),
            [&](const std::string& name) { return name.ends_with("bias") == bias ? name : ""; });
  }
  folder_.write(kShardIndexFile, R"({"weight_map": {"x": "a.safetensors", "y": "b.safetensors"}})");
  EXPECT_EQ(loss_of(model + " --init " + folder_.path().string()), loss);
  std::filesystem::remove(folder_ / "b.safetensors");
  EXPECT_TRUE(throws([&] { loss_of(model + " --init " + folder_.path().string()); },
                     {"cannot read", "b.safetensors"}));
}

}  // namespace
}  // namespace isotrain
