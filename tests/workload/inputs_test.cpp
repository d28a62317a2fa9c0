#include <fmt/format.h>
#include <gtest/gtest.h>

#include "base/text.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"
#include "train/export.h"
#include "workload/class_map.h"

namespace isotrain {
namespace {

using Names = std::vector<std::string>;

/// A folder "model" with weights for resnet8, and a folder "data".
class Inputs : public testing::Test {
 protected:
  /// `keys` go into its config.json.
  void publish(int classes, const std::string& keys = "") const {
    LocalRun run(fmt::format("--model resnet8 --steps 0 --num-classes {}", classes), "dp=1");
    folder_.write("model/config.json", "");
    export_model(folder_ / "model", run.work, run.trainer, true);
    folder_.write(
        "model/config.json",
        R"({"architecture": "resnet8", )" + keys +
            R"("pretrained_cfg": {"input_size": [3, 16, 16], "crop_pct": 0.9, "mean": 0.3, "std": 0.4}})");
  }

  void add_classes(const Names& names) const {
    for (const std::string& name : names) {
      for (const std::string split : {"data/train/", "data/val/"})
        folder_.write(split + name + "/1.jpg", read_text(fixture("data/images/plain.jpg")));
    }
  }

  std::string flags(const std::string& more) const {
    return fmt::format("--model resnet8 --init {} --data {} {}", folder_ / "model",
                       folder_ / "data", more);
  }
  ResolvedJob work(const std::string& more = "") const {
    return resolve_job(job_from(flags(more)));
  }

  static std::vector<int> labels_of(const Dataset& split) {
    std::vector<int> labels(split.size());
    for (int i = 0; i < count_of(labels); ++i) labels[i] = split.label(i);
    return labels;
  }
  static std::string notices_of(const ResolvedJob& work) { return join(work.all_notices(), "\n"); }
  static std::string source_of(const ResolvedJob& work, const std::string& name) {
    return std::ranges::find(work.settings, name, &InputSetting::name)->source;
  }

  TempFolder folder_;
};

TEST_F(Inputs, PreprocessingComesFromAFlagThenTheWeightsThenTheData) {
  publish(2, R"("label_names": ["a", "b"], )");
  add_classes({"a", "b"});
  const ResolvedJob plain = work();
  EXPECT_EQ(plain.job.mean, std::vector(3, 0.3));
  EXPECT_EQ(plain.job.image_size, 16);
  EXPECT_EQ(plain.job.crop_pct, 0.9);
  EXPECT_EQ(plain.job.interpolation, Interpolation::Bicubic);
  for (const char* name : {"size", "crop", "mean", "deviation"})
    EXPECT_EQ(source_of(plain, name), folder_ / "model");
  EXPECT_EQ(notices_of(plain), "");

  const ResolvedJob told = work("--mean 0.5");
  EXPECT_EQ(told.job.mean, std::vector(3, 0.5));
  EXPECT_EQ(source_of(told, "mean"), "--mean");
  EXPECT_TRUE(mentions(notices_of(told), {"has mean 0.3,0.3,0.3", "0.5,0.5,0.5 from --mean"}));
  EXPECT_EQ(work("--input-rules 1").job.mean[0], 0.485);

  folder_.write("model/config.json", R"({"model_type": "swin"})");
  EXPECT_TRUE(mentions(notices_of(work()), {"is not used", "swin", "guesses", "--mean 0.485"}));
}

TEST_F(Inputs, ClassesAreMatchedByName) {
  publish(3, R"("label_names": ["Sea lion", "tench, Tinca tinca", "cat"], )");
  add_classes({"cat", "sea_lion"});
  EXPECT_EQ(labels_of(*work("--steps 0").data.eval), (std::vector{2, 0}));
  EXPECT_EQ(labels_of(*work("--num-classes 3").data.train), (std::vector{2, 0}));
  EXPECT_EQ(work().job.num_classes, 2);
  EXPECT_TRUE(mentions(notices_of(work()), {"--num-classes 3 would keep", "starts random"}));

  add_classes({"tench"});
  EXPECT_EQ(labels_of(*work().data.train), (std::vector{2, 0, 1}));
  EXPECT_EQ(work().class_names, (Names{"Sea lion", "tench, Tinca tinca", "cat"}));
  EXPECT_EQ(notices_of(work()), "");
  EXPECT_TRUE(
      same_as_one_rank(flags("--steps 3 --grain 1 --exif-orientation apply --crop-mode squash"),
                       {"dp=3", "tp=2,pp=2"}));
}

TEST_F(Inputs, ClassesThatDoNotMatchAreNamed) {
  publish(2, R"("label_names": ["dog", "cat"], )");
  add_classes({"cats", "dog"});
  EXPECT_TRUE(mentions(notices_of(work()), {"other classes (dog, cat)", "(cats, dog)"}));
  EXPECT_EQ(work().class_names, (Names{"cats", "dog"}));
  EXPECT_FALSE(match_classes({"crane"}, {"crane", "crane"}, 2));
  EXPECT_FALSE(match_classes({"1", "01"}, {}, 2));
  EXPECT_FALSE(match_classes({"1", "2"}, {}, 2));
}

TEST_F(Inputs, UnderAPretrainedClassifierANumberIsItsOutput) {
  publish(11);
  add_classes({"0", "1", "2", "3", "4", "5", "6", "7", "8", "9", "10"});
  EXPECT_EQ(labels_of(*work().data.eval), (std::vector{0, 1, 10, 2, 3, 4, 5, 6, 7, 8, 9}));
  EXPECT_TRUE(mentions(notices_of(work()), {"names are numbers"}));
  EXPECT_EQ(work("--input-rules 1").data.eval->label(2), 2);
  // One that was trained on them in the order of their text says so.
  publish(11, R"("label_names": ["0", "1", "10", "2", "3", "4", "5", "6", "7", "8", "9"], )");
  EXPECT_EQ(work().data.eval->label(2), 2);
}

TEST_F(Inputs, WithoutDataAModelHasItsOwnMean) {
  EXPECT_EQ(resolve_job(job_from("--model resnet18 --steps 0")).job.mean,
            (std::vector{0.485, 0.456, 0.406}));
  EXPECT_EQ(resolve_job(job_from("--model vit_tiny_patch16_32 --steps 0")).job.stddev,
            std::vector(3, 0.5));
}

TEST_F(Inputs, ATransformersModelTurnsPhotosAndKeepsItsLoss) {
  for (const char* path : {"data/a/1.png", "data/b/1.png"})
    folder_.write(path, read_text(fixture("data/images/turned_6.png")));
  const auto prepared = [&](const std::string& config, const std::string& more = "") {
    return resolve_job(job_from(fmt::format(
        "--model {} --data {} {}", folder_.write("config.json", config), folder_ / "data", more)));
  };
  const std::string resnet = R"({"model_type": "resnet", "depths": [1], "hidden_sizes": [16])";
  EXPECT_EQ(prepared(resnet + "}").data.train->read(0).shape.h, 5);
  EXPECT_EQ(prepared(resnet + "}", "--exif-orientation ignore").data.train->read(0).shape.h, 3);
  EXPECT_EQ(
      prepared(R"({"architecture": "resnet8", "pretrained_cfg": {}})").data.train->read(0).shape.h,
      3);
  EXPECT_TRUE(prepared(resnet + R"(, "problem_type": "multi_label_classification"})")
                  .job.has_binary_loss());
  EXPECT_TRUE(throws([&] { prepared(resnet + R"(, "problem_type": "regression"})"); },
                     {"problem_type regression"}));
}

TEST_F(Inputs, SmallImagesAreEnlargedWithANotice) {
  add_classes({"a", "b"});
  const std::string job = "--model resnet18 --data " + folder_ / "data";
  const ResolvedJob enlarged = resolve_job(job_from(job));
  EXPECT_EQ(enlarged.job.image_size, 224);
  EXPECT_TRUE(mentions(notices_of(enlarged), {"--image-size 27"}));
  EXPECT_EQ(notices_of(resolve_job(job_from(job + " --image-size 224"))), "");
}

}  // namespace
}  // namespace isotrain
