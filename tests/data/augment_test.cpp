#include <gtest/gtest.h>
#include <zlib.h>

#include <map>
#include <set>

#include "backend/common/mixing.h"
#include "base/csv.h"
#include "base/text.h"
#include "data/augment/mixing.h"
#include "data/decode.h"
#include "data/image_files.h"
#include "data/preprocess.h"
#include "data/resize.h"
#include "io/safetensors.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

TEST(RandAugment, EachOperationGivesTimmsPixels) {
  const Image photo = read_image(fixture("data/images/photo.jpg"));
  const std::vector<CsvRow> rows = parse_csv(read_text(fixture("data/augmented.csv")));
  ASSERT_EQ(rows.size(), 1U + 16 * kImageOperations);
  for (const auto& [line, cells] : std::span(rows).subspan(1)) {
    const Image result = isotrain::apply(
        {static_cast<ImageOperation>(std::stoi(cells[0])), std::stod(cells[1]), cells[2] == "1",
         cells[3] == "1"},
        with_channels(photo, cells[5] == "1" ? 1 : 3),
        {cells[4] == "1" ? Interpolation::Bicubic : Interpolation::Bilinear, {124, 116, 104}});
    EXPECT_EQ(crc32_z(0, result.pixels.data(), result.pixels.size()), std::stoul(cells[6]))
        << join(cells, ",");
  }
}

TEST(RandAugment, ReadsTimmsNotation) {
  const RandAugment policy = parse_rand_augment("rand-m9-n3-mstd0.5-inc1-p0.7");
  EXPECT_EQ(std::tuple(policy.magnitude, policy.layers, policy.deviation, policy.increasing,
                       policy.probability),
            std::tuple(9.0, 3, 0.5, true, 0.7));
  EXPECT_TRUE(throws([] { job_from("--aa augmix-m5"); }, {"--aa", "rand"}));
}

TEST(Mixing, GivesTimmsImagesAndTargets) {
  const SafetensorsReader timm(fixture("data/mixed.safetensors"));
  const std::vector<float> images = timm.read("images");
  const Shape shape{1, 9, 11, 1};
  for (const auto& [name, grain] : std::map<std::string, GrainMixing>{
           {"mixup", {0.7}}, {"cutmix", cut_around(shape, 0.7, 2, 9)}}) {
    const Mixing drawn = mixing_of(grain, {}, shape, 0, 0);
    std::vector<float> ours(images.size());
    for (int i = 0; i < 2 * 99; ++i)
      ours[i] =
          mixed({}, drawn, images[i], drawn, images[(i + 99) % 198], i % 99 / 11, i % 11, i % 99);
    EXPECT_EQ(ours, timm.read(name)) << name;
    EXPECT_EQ(static_cast<float>(grain.own_share), timm.read(name + "_targets")[0]) << name;
  }
}

TEST(Mixing, DrawsHaveTheirDistributions) {
  constexpr int kDraws = 20000;
  const Job job = job_from("--mixup 0.8 --reprob 0.25");
  const Shape shape{1, 32, 32, 3};
  double variance = 0;
  double erased = 0;
  double noise = 0;
  for (int i = 0; i < kDraws; ++i) {
    const GrainMixing grain = draw_mixing(job, shape, i, 0);
    variance += std::pow(grain.own_share - 0.5, 2) / kDraws;
    erased += mixing_of(grain, job, shape, i, 0).erased.bottom > 0 ? 1.0 / kDraws : 0;
    noise += std::pow(erasing_noise({}, 0, i), 2) / kDraws;
  }
  EXPECT_NEAR(variance, 1 / (4 * (2 * 0.8 + 1)), 0.003);
  EXPECT_NEAR(erased, 0.25, 0.01);
  EXPECT_NEAR(noise, 1, 0.04);
}

TEST(Augmentation, DecodingOnlyTheCropChangesNoPixel) {
  const Job job;
  ImageFiles files(fixture("data/images"), job);
  for (const char* name : {"photo.jpg", "plain.jpg", "grey.jpeg", "progressive.JPG", "cmyk.JPEG"})
    files.add(name, 0);
  const Preprocessing steps{.input = {1, 40, 40, 3, DType::U8},
                            .resizing = {{}, Interpolation::Bicubic},
                            .augmentation = Augmentation::ImageNet};
  for (int64_t index = 0; index < files.size(); ++index) {
    for (uint32_t epoch = 0; epoch < 300; ++epoch) {
      const RandomField random{0, Purpose::Augmentation, epoch, 0};
      ASSERT_TRUE(steps.for_training(files, index, random).pixels ==
                  steps.for_training(files.read(index), random).pixels)
          << index << ", " << epoch;
    }
  }
}

TEST(Augmentation, RepeatsASampleWithinItsBatch) {
  Sampler sampler(job_from("--batch-size 12 --aug-repeats 3"), 48);
  std::set<int> seen;
  for (int step = 0; step < 4; ++step) {
    const std::span<const int> batch = sampler.batch(step);
    for (const int sample : batch) EXPECT_EQ(std::ranges::count(batch, sample), 3);
    seen.insert(batch.begin(), batch.end());
  }
  EXPECT_EQ(seen.size(), 16U);
}

TEST(Recipes, ResolveAndYieldToFlags) {
  for (const std::string name : {"deit", "resnet-a3", "resnet-cifar"})
    EXPECT_GT(
        resolve_job(job_from("--data synthetic --train-samples 40960 --recipe " + name)).steps,
        1000);
  const Job job = job_from("--mixup 0.2 --recipe deit --steps 7");
  EXPECT_EQ(std::tuple(job.mixup, job.cutmix, job.steps, job.batch_size),
            std::tuple(0.2, 1.0, 7, 1024));
  EXPECT_TRUE(throws([] { job_from("--recipe diet"); }, {"deit"}));
}

}  // namespace
}  // namespace isotrain
