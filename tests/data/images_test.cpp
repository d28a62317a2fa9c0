#include <gtest/gtest.h>
#include <zlib.h>

#include <cmath>
#include <set>

#include "base/numerics/hash.h"
#include "data/decode.h"
#include "data/preprocess.h"
#include "data/resize.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"

namespace isotrain {

namespace {

std::string stored(const std::string& name) { return read_text(fixture("data/images/" + name)); }
Image decoded(const std::string& name) { return read_image(fixture("data/images/" + name)); }
std::string bytes_of_pixels(const Image& image) {
  return {image.pixels.begin(), image.pixels.end()};
}
Shape square(int64_t side, int64_t channels = 3) { return {1, side, side, channels, DType::U8}; }

TEST(Decode, GivesPillowsPixelsByContent) {
  for (const std::string name :
       {"plain.jpg",   "progressive.JPG", "grey.jpeg",      "cmyk.JPEG",      "really_png.JPEG",
        "palette.png", "alpha.PNG",       "grey_alpha.png", "one_bit.png",    "deep.png",
        "lossy.webp",  "alpha.webp",      "animated.webp",  "interlaced.gif", "animated.gif",
        "plain.bmp",   "alpha.bmp",       "palette.bmp",    "one_bit.bmp",    "masks.bmp",
        "runs.bmp",    "nibble_runs.bmp"}) {
    EXPECT_EQ(decoded(name).shape, (Shape{1, 19, 27, 3, DType::U8})) << name;
    EXPECT_TRUE(bytes_of_pixels(decoded(name)) == stored(name + ".rgb")) << name;
  }
}

TEST(Decode, GivesTheGoldenPixels) {
  uint64_t digest = 0;
  for (const char* name : {"plain.jpg", "progressive.JPG", "grey.jpeg", "cmyk.JPEG", "lossy.webp"})
    digest = hash_of(decoded(name).pixels, digest);
  EXPECT_EQ(digest, 0x8e6e79967b95a5f9U) << "with " << jpeg_decoder();
}

TEST(Decode, ForgivesWhatCostsNoPixel) {
  const TempFolder folder;
  const auto pixels = [&](const std::string& content) {
    return bytes_of_pixels(read_image(folder.write("a.jpg", content)));
  };
  for (const std::string name : {"plain.jpg", "progressive.JPG"}) {
    for (const size_t missing : {1, 2})
      EXPECT_TRUE(pixels(stored(name).substr(0, stored(name).size() - missing)) ==
                  stored(name + ".rgb"))
          << name;
  }
  const std::string scans = stored("progressive.JPG");
  EXPECT_TRUE(throws([&] { pixels(scans.substr(0, scans.rfind("\xFF\xC4"))); }, {"ends early"}));

  std::string png = stored("alpha.PNG");
  png[png.rfind("IEND") - 5] ^= 1;  // in the checksum of the chunk before it
  EXPECT_TRUE(pixels(png) == stored("alpha.PNG.rgb"));
  png[png.size() / 2] ^= 1;
  EXPECT_TRUE(throws([&] { pixels(png); }, {"a.jpg"}));
}

TEST(Decode, TurnsAPhotoUprightOnlyOnRequest) {
  std::vector<std::string> names{"turned_6.jpg", "turned_6.webp"};
  for (int orientation = 1; orientation <= 8; ++orientation)
    names.push_back("turned_" + std::to_string(orientation) + ".png");
  for (const std::string& name : names) {
    const Image upright = read_image(fixture("data/images/" + name), Orientation::Apply);
    EXPECT_TRUE(bytes_of_pixels(upright) == stored(name + ".rgb")) << name;
    EXPECT_EQ(upright.shape.w, name >= "turned_5" ? 3 : 5) << name;
    EXPECT_EQ(decoded(name).shape.w, 5) << name;
  }
}

TEST(Decode, NamesADamagedFile) {
  const TempFolder folder;
  const auto refused = [&](const std::string& content, std::string_view reason) {
    return throws([&] { read_image(folder.write("bad.jpg", content)); }, {"bad.jpg", reason});
  };
  EXPECT_TRUE(refused("", "empty"));
  EXPECT_TRUE(refused("<html>", "no JPEG"));
  for (const char* name : {"plain.jpg", "progressive.JPG", "alpha.PNG", "lossy.webp",
                           "interlaced.gif", "plain.bmp", "runs.bmp"}) {
    for (const size_t share : {10, 50, 90})
      EXPECT_TRUE(refused(stored(name).substr(0, stored(name).size() * share / 100), ""))
          << name << share;
  }

  std::string jpeg = stored("plain.jpg");
  EXPECT_TRUE(
      refused(jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, "\x28\x01\x28\x01"), "100 megapixels"));
  std::string png = stored("alpha.PNG");
  png[18] = png[22] = 0x28;
  const uLong checksum = crc32(0, reinterpret_cast<const Bytef*>(&png[12]), 17);
  for (int i = 0; i < 4; ++i) png[29 + i] = static_cast<char>(checksum >> (24 - 8 * i));
  EXPECT_TRUE(refused(png, "100 megapixels"));
}

TEST(Preprocessing, GivesTorchvisionsPixels) {
  const auto fitted = [](int64_t side, const Resizing& resizing) {
    return bytes_of_pixels(
        Preprocessing{square(side), resizing}.for_evaluation(decoded("alpha.PNG")));
  };
  EXPECT_TRUE(fitted(8, {}) == stored("stretched_8.rgb"));
  EXPECT_TRUE(fitted(40, {{}, Interpolation::Bicubic}) == stored("stretched_40_bicubic.rgb"));
  EXPECT_TRUE(fitted(14, {0.875}) == stored("cropped_14.rgb"));
  EXPECT_TRUE(fitted(9, {0.75, Interpolation::Bicubic}) == stored("cropped_9_bicubic.rgb"));
  const Image tall =
      resize(decoded("alpha.PNG"), {0, 2, 16, 6}, 8, 8, {0, 0, 8, 8}, Interpolation::Bilinear);
  EXPECT_TRUE(bytes_of_pixels(tall) == stored("tall_8.rgb"));
}

TEST(Preprocessing, ConvertsChannels) {
  EXPECT_EQ(Preprocessing{square(2)}.for_evaluation({square(1, 1), {9}}).pixels,
            std::vector<uint8_t>(12, 9));
  EXPECT_EQ(Preprocessing{square(1, 1)}.for_evaluation({square(1), {255, 0, 0}}).pixels,
            std::vector<uint8_t>{76});
  EXPECT_TRUE(throws([] { require_convertible(3, 2); }, {"--in-chans 3"}));
}

TEST(Augmentation, CropFlipReachesEveryShiftAndItsMirrorImage) {
  Image dots{square(12, 1), std::vector<uint8_t>(144)};
  dots.pixels[5 * 12 + 5] = 1;
  dots.pixels[5 * 12 + 6] = 2;
  const Preprocessing augment{.input = dots.shape, .augmentation = Augmentation::CropFlip};
  std::set<std::vector<uint8_t>> seen;
  for (uint32_t sample = 0; sample < 3000; ++sample)
    seen.insert(augment.for_training(dots, {0, Purpose::Augmentation, 0, sample}).pixels);
  EXPECT_EQ(seen.size(), 9U * 9 * 2);
  EXPECT_EQ(augment.for_evaluation(dots).pixels, dots.pixels);
}

TEST(Augmentation, ImageNetCropsKeepTheirAreaAndProportions) {
  // Red is the column and green the row, so the corners of a result tell what was cut out.
  Image ramp{{1, 200, 250, 3, DType::U8}, {}};
  for (int i = 0; i < 200 * 250; ++i)
    ramp.pixels.insert(ramp.pixels.end(),
                       {static_cast<uint8_t>(i % 250), static_cast<uint8_t>(i / 250), 0});
  const Preprocessing augment{.input = square(50), .augmentation = Augmentation::ImageNet};
  std::set<double> areas;
  int mirrored = 0;
  for (uint32_t epoch = 0; epoch < 300; ++epoch) {
    const std::vector<uint8_t> crop =
        augment.for_training(ramp, {0, Purpose::Augmentation, epoch, 0}).pixels;
    const double width = (crop[crop.size() - 3] - crop[0]) * 50 / 49.0;
    const double height = (crop[crop.size() - 2] - crop[1]) * 50 / 49.0;
    mirrored += width < 0 ? 1 : 0;
    areas.insert(std::abs(width) * height / (200 * 250));
    EXPECT_NEAR(std::log(std::abs(width) / height), 0, std::log(4 / 3.0) + 0.04);
  }
  EXPECT_NEAR(*areas.begin(), 0.08, 0.02);
  EXPECT_GT(*areas.rbegin(), 0.9);
  EXPECT_NEAR(mirrored, 150, 35);
}

}  // namespace

}  // namespace isotrain
