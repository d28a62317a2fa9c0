#include <gtest/gtest.h>
#include <zlib.h>

#include <map>
#include <numeric>
#include <set>

#include "data/idx.h"
#include "data/open_data.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

using Pixels = std::vector<uint8_t>;

Pixels pixels_of(const Dataset& data, int index) { return data.read(index).pixels; }

Data data_of(const std::string& flags) {
  return open_data(job_from(flags), {1, 4, 4, 3, DType::U8}, 7);
}

std::string gzipped(const std::string& bytes) {
  const TempFolder folder;
  gzFile file = gzopen((folder / "gz").c_str(), "wb");
  gzwrite(file, bytes.data(), bytes.size());
  gzclose(file);
  return read_text(folder / "gz");
}

class Idx : public testing::Test {
 protected:
  std::function<void()> reading(const std::string& images, const std::string& labels) const {
    folder_.write("train-labels-idx1-ubyte", labels);
    return [path = folder_.write("train-images-idx3-ubyte", images)] { read_idx(path); };
  }

  TempFolder folder_;
  std::string images_ = idx_bytes({4, 1, 3}, "abcdefghijkl");
  std::string labels_ = idx_bytes({4}, {"\2\0\1\5", 4});
};

TEST_F(Idx, ReadsPlainAndGzippedAlike) {
  folder_.write("a/train-images.idx3-ubyte", images_);
  folder_.write("a/train-labels.idx1-ubyte", labels_);
  folder_.write("b/raw/train-images-idx3-ubyte.gz", gzipped(images_));
  folder_.write("b/raw/train-labels-idx1-ubyte.gz", gzipped(labels_));
  const Data plain = data_of("--data " + folder_ / "a");
  EXPECT_EQ(pixels_of(*plain.train, 1), (Pixels{'d', 'e', 'f'}));
  EXPECT_EQ(plain.train->label(3), 5);
  EXPECT_EQ(plain.classes, 6);
  EXPECT_EQ(plain.eval, nullptr) << "training data must not stand in for a test split";
  EXPECT_EQ(data_of("--data " + folder_ / "b").train->fingerprint(), plain.train->fingerprint());
}

TEST_F(Idx, RefusesDamage) {
  EXPECT_TRUE(throws(reading("", labels_), {"train-images", "ends before"}));
  EXPECT_TRUE(throws(reading("<html>not found</html>", labels_), {"does not start as"}));
  EXPECT_TRUE(throws(reading(images_.substr(0, 20), labels_), {"ends before"}));
  EXPECT_TRUE(throws(reading(images_ + "x", labels_), {"longer than"}));
  EXPECT_TRUE(throws(reading(idx_bytes({1 << 30, 4096, 4096}, "x"), labels_), {"ends before"}));
  EXPECT_TRUE(throws(reading(idx_bytes({0, 2, 2}, ""), labels_), {"0 items"}));
  EXPECT_TRUE(throws(reading(labels_, labels_), {"images must be"}));
  EXPECT_TRUE(throws(reading(images_, idx_bytes({2}, "ab")), {"4 images", "2 labels"}));

  std::string packed = gzipped(images_);
  EXPECT_TRUE(throws(reading(packed.substr(0, packed.size() - 3), labels_), {"train-images"}));
  packed[packed.size() - 6] ^= 1;  // in the checksum
  EXPECT_TRUE(throws(reading(packed, labels_), {"corrupt"}));
}

TEST_F(Idx, EvaluatesOnlyOnOtherImages) {
  reading(images_, labels_)();
  const std::string data = "--data " + folder_.path().string();
  const Data split = data_of(data + " --val-fraction 0.25");
  ASSERT_EQ(split.train->size(), 3);
  std::set all{pixels_of(*split.eval, 0)};
  for (int i = 0; i < 3; ++i) all.insert(pixels_of(*split.train, i));
  EXPECT_EQ(all.size(), 4U);
  EXPECT_EQ(data_of(data + " --eval-data fashion-mnist-sample").eval->size(), 200);
  EXPECT_TRUE(throws([&] { data_of(data + " --eval-data " + folder_.path().string()); },
                     {"is the training data"}));
  EXPECT_TRUE(throws([&] { data_of(data + " --val-fraction 0.01"); }, {"empty"}));
}

TEST(BundledSample, IsTheStartOfFashionMnist) {
  const Data data = data_of("--data fashion-mnist-sample --train-samples 500");
  EXPECT_EQ(data.train->size(), 500);
  EXPECT_EQ(data.eval->size(), 200);
  EXPECT_EQ(data.class_names.at(data.train->label(0)), "Ankle boot");
  EXPECT_NEAR(data.mean.at(0), 0.286, 0.01);
  EXPECT_EQ(data_of("--data fashion-mnist --train-samples 500").train->fingerprint(),
            data.train->fingerprint());
}

TEST(Synthetic, DependsOnSeedSplitAndSampleOnly) {
  const Data data = data_of("--data synthetic --batch-size 4");
  EXPECT_EQ(data.train->size(), 40);
  EXPECT_EQ(pixels_of(*data.train, 3), pixels_of(*data_of("--data synthetic").train, 3));
  EXPECT_NE(pixels_of(*data.train, 3), pixels_of(*data.train, 2));
  EXPECT_NE(pixels_of(*data.train, 3), pixels_of(*data.eval, 3));
  EXPECT_NE(pixels_of(*data.train, 3), pixels_of(*data_of("--data synthetic --seed 1").train, 3));
}

std::vector<int> epoch_order(Sampler& sampler, int epoch) {
  std::vector<int> order;
  for (int step = 0; step < sampler.steps_per_epoch(); ++step) {
    const auto batch = sampler.batch(epoch * sampler.steps_per_epoch() + step);
    order.insert(order.end(), batch.begin(), batch.end());
  }
  return order;
}

TEST(Sampler, DrawsEveryOrderAboutEquallyOften) {
  Sampler sampler(job_from(""), 3);
  std::map<std::vector<int>, int> counts;
  for (int epoch = 0; epoch < 600; ++epoch) ++counts[epoch_order(sampler, epoch)];
  EXPECT_EQ(counts.size(), 6U);
  for (const auto& entry : counts) EXPECT_NEAR(entry.second, 100, 37);  // four deviations
}

TEST(Sampler, VisitsEachSampleOnceAnEpoch) {
  std::vector<int> all(37);
  std::iota(all.begin(), all.end(), 0);
  Sampler sampler(job_from("--batch-size 8"), 37);
  const std::vector<int> second = epoch_order(sampler, 1);
  EXPECT_TRUE(std::ranges::is_permutation(second, all));
  EXPECT_NE(epoch_order(sampler, 0), second);
  EXPECT_EQ(epoch_order(sampler, 1), second);

  Sampler plain(job_from("--batch-size 8 --no-shuffle --drop-last"), 37);
  all.resize(32);
  EXPECT_EQ(epoch_order(plain, 1), all);
  EXPECT_TRUE(throws([] { Sampler(job_from("--drop-last"), 37).batch(0); }, {"--drop-last"}));
}

}  // namespace
}  // namespace isotrain
