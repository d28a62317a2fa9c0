#include <fmt/format.h>
#include <gtest/gtest.h>

#include <atomic>

#include "base/subprocess.h"
#include "base/text.h"
#include "data/open_data.h"
#include "data/pickle.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"

namespace isotrain {

namespace {

Data data_at(const std::string& flags) { return open_data(job_from("--data " + flags), {}, 0); }

/// That of tests/fixtures/data/make_fixtures.py.
uint8_t pattern(int64_t image, int64_t row, int64_t column, int64_t channel) {
  return static_cast<uint8_t>(image * 50 + row * 7 + column * 3 + channel * 90);
}

testing::AssertionResult has_the_pattern(const Data& data, int64_t training, int64_t test) {
  if (data.train->size() != training || data.eval->size() != test)
    return testing::AssertionFailure() << "the sizes differ";
  for (int64_t number = 0; number < training + test; ++number) {
    const Dataset& split = number < training ? *data.train : *data.eval;
    const int64_t index = number < training ? number : number - training;
    const Image image = split.read(index);
    for (int64_t i = 0; i < image.shape.elements(); ++i) {
      if (split.label(index) != number ||
          image.pixels[i] != pattern(number, i / 3 / image.shape.w, i / 3 % image.shape.w, i % 3)) {
        return testing::AssertionFailure() << "image " << number << " differs";
      }
    }
  }
  return testing::AssertionSuccess();
}

class Formats : public testing::Test {
 protected:
  static std::string cifar_records(int first, int count, bool coarse_label = false) {
    std::string bytes;
    for (int image = first; image < first + count; ++image) {
      bytes.append(coarse_label ? 1 : 0, '\x13');
      bytes += static_cast<char>(image);
      for (int i = 0; i < 3072; ++i)
        bytes += static_cast<char>(pattern(image, i / 32 % 32, i % 32, i / 1024));
    }
    return bytes;
  }

  void add_image(const std::string& path, const std::string& like = "plain.jpg") const {
    folder_.write(path, read_text(fixture("data/images/" + like)));
  }

  TempFolder folder_;
  std::string root_ = folder_.path().string();
};

TEST_F(Formats, CifarIsTheSameInEveryForm) {
  const Data packed = data_at(fixture("data/cifar-10-python.tar.gz"));
  EXPECT_TRUE(has_the_pattern(packed, 5, 2));
  EXPECT_EQ(packed.class_names.at(9), "j");
  EXPECT_EQ(packed.classes, 10);

  ASSERT_EQ(run_program({"tar", "-C", root_, "-xzf", fixture("data/cifar-10-python.tar.gz")},
                        folder_ / "output"),
            0);
  for (int i = 0; i < 5; ++i)
    folder_.write(fmt::format("bin/cifar-10-batches-bin/data_batch_{}.bin", i + 1),
                  cifar_records(i, 1));
  folder_.write("bin/cifar-10-batches-bin/test_batch.bin", cifar_records(5, 2));
  for (const std::string& path :
       {fixture("data"), root_, folder_ / "cifar-10-batches-py", folder_ / "bin"}) {
    EXPECT_EQ(data_at(path).train->fingerprint(), packed.train->fingerprint()) << path;
    EXPECT_EQ(data_at(path).eval->fingerprint(), packed.eval->fingerprint()) << path;
  }
}

TEST_F(Formats, Cifar100HasItsFineLabels) {
  folder_.write("cifar-100-binary/train.bin", cifar_records(0, 3, true));
  folder_.write("cifar-100-binary/test.bin", cifar_records(3, 1, true));
  folder_.write("cifar-100-binary/fine_label_names.txt", "apple\r\naquarium_fish\r\n\r\n");
  const Data data = data_at(root_);
  EXPECT_TRUE(has_the_pattern(data, 3, 1));
  EXPECT_EQ(data.classes, 100);
  EXPECT_EQ(data.class_names, (std::vector<std::string>{"apple", "aquarium_fish"}));
}

TEST_F(Formats, MissingOrDamagedCifarSaysWhereToGetIt) {
  const auto refused = [](const std::string& path, std::string_view reason) {
    return throws([&] { data_at(path); }, {reason, "cs.toronto.edu"});
  };
  EXPECT_TRUE(refused("data/CIFAR10", "neither"));
  EXPECT_TRUE(throws([] { data_at("/data/imagenet"); }, {"image-net.org"}));
  folder_.write("a/data_batch_1.bin", cifar_records(0, 1));
  EXPECT_TRUE(refused(folder_ / "a", "lacks data_batch_2.bin"));
  folder_.write("a/data_batch_2.bin", cifar_records(0, 1) + "x");
  EXPECT_TRUE(refused(folder_ / "a", "data_batch_2.bin in"));
  EXPECT_TRUE(refused(
      folder_.write("b.tar.gz", read_text(fixture("data/cifar-10-python.tar.gz")).substr(0, 900)),
      "not a whole archive"));
}

TEST_F(Formats, APickleIsOnlyData) {
  EXPECT_TRUE(throws(
      [] {
        Pickle(
            "\x80\x02"
            "cos\nsystem\nU\x02ls\x85R.");
      },
      {"os.system", "nothing in a pickle is run"}));
  ASSERT_EQ(run_program({"tar", "-C", root_, "-xzf", fixture("data/cifar-10-python.tar.gz")},
                        folder_ / "output"),
            0);
  const std::string whole = read_text(folder_ / "cifar-10-batches-py/data_batch_1");
  int refusals = 0;
  for (size_t i = 0; i < whole.size(); ++i) {
    EXPECT_THROW(Pickle(std::string_view(whole).substr(0, i)), InputError);
    for (const char wrong : {'\0', '(', 'R', 't', 'b', '\xff'}) {
      std::string changed = whole;
      changed[i] = wrong;
      try {
        EXPECT_EQ(Pickle(changed).matrix("data", 3072).size(), 3072U);
      } catch (const InputError&) {
        ++refusals;
      }
    }
  }
  EXPECT_GT(refusals, 100);
}

TEST_F(Formats, Hdf5HasImagesAndLabels) {
  EXPECT_TRUE(has_the_pattern(data_at(fixture("data/groups.h5")), 3, 2));
  EXPECT_TRUE(throws([] { data_at(fixture("data/floats.h5")); }, {"floats.h5", "not bytes"}));
  EXPECT_TRUE(
      throws([&] { data_at(folder_.write("cut.h5", "")); }, {"cut.h5", "not an HDF5 file"}));
  const Data huge = data_at(fixture("data/huge.h5") + " --input-rules 1");
  EXPECT_EQ(huge.train->read(700).pixels[(5 * 1024 + 6) * 3], 9);
  EXPECT_EQ(huge.eval, nullptr);
}

TEST_F(Formats, Hdf5ThatWouldBeSlowOrIsPastALimitIsRefusedAtOnce) {
  EXPECT_TRUE(throws([] { data_at(fixture("data/huge.h5")); }, {"at a time", "repack_hdf5.py"}));
  EXPECT_TRUE(throws([] { data_at(fixture("data/lzf.h5")); }, {"lzf", "repack_hdf5.py"}));
  EXPECT_TRUE(
      throws([] { data_at(fixture("data/countless.h5")); }, {"1073741825", "limit is 1073741824"}));
  EXPECT_EQ(data_at(fixture("data/one_by_one.h5")).train->size(), 1024);
}

TEST_F(Formats, FoldersThatOnlyWrapOthersAreEntered) {
  for (const char* path :
       {"a/images/x/1.jpg", "a/images/y/1.jpg", "b/set/train/more/x/1.jpg",
        "b/set/train/more/y/1.jpg", "b/set/val/y/1.jpg", "c/x/1.jpg", "c/loose.jpg"})
    add_image(path);
  const std::vector<std::string> both{"x", "y"};
  EXPECT_EQ(data_at(folder_ / "a").class_names, both);
  EXPECT_TRUE(mentions(data_at(folder_ / "a").notices.at(0), {"only one folder", "a/images"}));
  EXPECT_EQ(data_at(folder_ / "a --input-rules 1").classes, 1);
  EXPECT_EQ(data_at(folder_ / "b").class_names, both);
  EXPECT_EQ(data_at(folder_ / "b").eval->label(0), 1);
  EXPECT_TRUE(throws([&] { data_at(folder_ / "c"); }, {"only the class x"}));
  EXPECT_TRUE(mentions(data_at(folder_ / "c --steps 0").notices.at(0), {"1 image outside"}));
  EXPECT_TRUE(throws([&] { data_at(folder_ / "c/x"); }, {"no folder for each class", "--predict"}));
}

TEST_F(Formats, TinyImageNetHasTheLabelsOfItsValidationImagesInAFile) {
  for (const char* path : {"train/n1/images/1.JPEG", "train/n2/images/1.JPEG", "val/images/a.JPEG",
                           "val/images/b.JPEG", "test/images/c.JPEG"})
    add_image(path);
  folder_.write("val/val_annotations.txt",
                "\xEF\xBB\xBF"
                "a.JPEG\tn2\t0\t0\t63\t63\r\n\r\nb.JPEG  n1\r\n");
  for (const Data& data :
       {data_at(root_), open_data(job_from("--eval-data " + folder_ / "val"), {}, 0)}) {
    ASSERT_EQ(data.eval->size(), 2);
    EXPECT_EQ(data.class_names.at(data.eval->label(0)), "n2");
    EXPECT_EQ(data.class_names.at(data.eval->label(1)), "n1");
    EXPECT_EQ(data.eval->read(1).shape.h, 19);
  }
  folder_.write("val/val_annotations.txt", "a.JPEG\tn2\nb.JPEG\n");
  EXPECT_TRUE(throws([&] { data_at(root_); }, {"val_annotations.txt", "line 2"}));
}

TEST_F(Formats, ASpreadSubsetTakesAllClassesEvenly) {
  for (const char* path :
       {"a/1.jpg", "a/2.jpg", "a/3.jpg", "a/4.jpg", "b/1.jpg", "c/1.webp", "c/2.bmp", "c/3.gif"})
    add_image(path);
  const Data data = data_at(root_ + " --train-samples 5");
  std::vector<int> labels(data.train->size());
  for (int i = 0; i < count_of(labels); ++i) labels[i] = data.train->label(i);
  EXPECT_EQ(labels, (std::vector{0, 0, 1, 2, 2}));
  EXPECT_TRUE(data.notices.empty());
  for (const char* first : {"--subset first", "--input-rules 2"})
    EXPECT_EQ(data_at(root_ + " --train-samples 5 " + first).train->label(4), 1);
  EXPECT_EQ(data_at(root_ + " --input-rules 1").train->size(), 8);  // each is a JPEG within
}

TEST_F(Formats, AnImageFolderIsInTorchvisionsOrder) {
  add_image("train/cat/10.JPEG", "really_png.JPEG");
  add_image("train/cat/9.jpg", "grey.jpeg");
  add_image("train/cat/0/deeper.png", "palette.png");
  add_image("train/Zebra/without_ending", "cmyk.JPEG");
  for (const char* hidden :
       {"train/cat/._9.jpg", "train/.ipynb_checkpoints/a.jpg", "train/cat/notes.txt",
        "train/cat/a.tif", "train/list.txt", "test/unlabelled.jpg"})
    folder_.write(hidden, "junk");
  add_image("val/cat/a.jpg");
  EXPECT_TRUE(throws([&] { data_at(root_); }, {"1 image in formats other than", "cat/a.tif"}));
  EXPECT_EQ(data_at(root_ + " --input-rules 2").train->size(), 4);
  std::filesystem::remove(folder_ / "train/cat/a.tif");

  const Data data = data_at(root_);
  EXPECT_EQ(data.class_names, (std::vector<std::string>{"Zebra", "cat"}));
  ASSERT_EQ(data.train->size(), 4);
  int64_t index = 0;
  for (const std::string name : {"cmyk.JPEG", "really_png.JPEG", "grey.jpeg", "palette.png"}) {
    const std::vector<uint8_t> pixels = data.train->read(index).pixels;
    EXPECT_TRUE(std::string(pixels.begin(), pixels.end()) ==
                read_text(fixture("data/images/" + name + ".rgb")))
        << name;
    EXPECT_EQ(data.train->label(index), std::min<int64_t>(index, 1));
    ++index;
  }
  EXPECT_EQ(data.eval->label(0), 1);
  EXPECT_EQ(data_at(folder_ / "train").eval, nullptr);
  EXPECT_EQ(data_at(folder_ / "train --eval-data " + folder_ / "val").eval->label(0), 1);
}

TEST_F(Formats, AnImageFolderNamesWhatIsWrong) {
  add_image("train/a/1.jpg");
  folder_.write("train/b/readme.txt", "");
  EXPECT_TRUE(throws([&] { data_at(root_); }, {"train/b has no JPEG"}));
  folder_.write("train/b/cut.jpg", "\xFF\xD8\xFF");
  EXPECT_TRUE(throws<UnreadSamples>(
      [&] { LocalRun("--model resnet8 --steps 1 --data " + root_, "dp=1").step(); },
      {"train/b/cut.jpg"}));
  add_image("val/c/1.jpg");
  EXPECT_TRUE(throws([&] { data_at(root_); }, {"class c", "training data lacks"}));
}

TEST_F(Formats, AnImageFolderNamesWhatIsProbablyNotMeant) {
  for (const char* path : {"a/seg_train/x/1.jpg", "a/seg_test/x/1.jpg", "b/train/x/1.jpg",
                           "b/train/y/1.jpg", "b/val/images/1.jpg"})
    add_image(path);
  EXPECT_TRUE(throws([&] { data_at(folder_ / "a"); }, {"seg_test, seg_train", "splits"}));
  const Data data = data_at(folder_ / "b --train-samples 1");
  EXPECT_EQ(data.eval, nullptr);
  EXPECT_TRUE(mentions(data.notices.at(0), {"b/val", "not used"}));
}

TEST_F(Formats, NumberedFoldersAreTheLabelsOfDataWithoutNames) {
  for (const char* path : {"a/10/1.jpg", "a/2/1.jpg", "b/cat/1.jpg", "b/dog/1.jpg"})
    add_image(path);
  const std::string arrays = fixture("data/groups.h5") + " --eval-data ";
  const Data data = data_at(arrays + folder_ / "a");
  EXPECT_EQ(data.eval->label(0), 10);
  EXPECT_EQ(data.eval->label(1), 2);
  EXPECT_TRUE(mentions(data_at(arrays + folder_ / "b").notices.at(0), {"have no names"}));
}

TEST_F(Formats, AugmentedImagesAreTheSameInEveryLayout) {
  for (const std::string name :
       {"plain.jpg", "grey.jpeg", "cmyk.JPEG", "palette.png", "deep.png"}) {
    add_image("train/" + name.substr(0, 1) + '/' + name, name);
  }
  add_image("val/p/a.png", "alpha.PNG");
  EXPECT_TRUE(
      same_as_one_rank("--model resnet8 --image-size 16 --batch-size 4 --grain 1 --steps 4 "
                       "--augment imagenet --data " +
                           root_,
                       {"dp=3", "tp=2,pp=2"}));
}

TEST(Loading, ARankAsksOnlyForItsOwnSamples) {
  LocalRun run("--model resnet8 --data synthetic --image-size 8 --batch-size 12 --grain 2",
               "dp=3,pp=2");
  std::vector<std::atomic<int>> asked(12);
  Feed feed;
  feed[kImagesInput] = [&](int position, std::span<std::byte> /*memory*/) { ++asked[position]; };
  feed[kLabelsInput] = [](int /*position*/, std::span<std::byte> memory) {
    std::ranges::fill(memory, std::byte{0});
  };
  run.trainer.executor().stage(run.work.training_batch(12), feed, 3);
  run.trainer.executor().run();
  for (const std::atomic<int>& times : asked) EXPECT_EQ(times, 1);
}

}  // namespace

}  // namespace isotrain
