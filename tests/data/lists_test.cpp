#include <gtest/gtest.h>

#include "base/subprocess.h"
#include "data/open_data.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

/// Four images in two classes, as a folder, which shards and lists then name.
class ListedImages : public testing::Test {
 protected:
  ListedImages() {
    for (const auto& [name, source] : {std::pair("cat/a.jpg", "photo.jpg"),
                                       {"cat/b, c.jpg", "plain.jpg"},
                                       {"dog/a.png", "alpha.PNG"},
                                       {"dog/d.jpg", "grey.jpeg"}}) {
      const Path file = folder_.write(std::string("images/") + name,
                                      read_text(fixture(std::string("data/images/") + source)));
      folder_.write("images/" + (file.parent_path().filename() / file.stem()).string() + ".cls",
                    name[0] == 'c' ? "0\n" : "1");
    }
  }

  void pack(const std::string& shard, std::vector<std::string> members) const {
    members.insert(members.begin(),
                   {"tar", "-C", folder_ / "images", "-cf", folder_.write(shard, "")});
    ASSERT_EQ(run_program(members, folder_ / "output", {}), 0);
  }

  static Data open(const std::string& path, const std::string& flags = "") {
    return open_data(job_from(flags, {"--data", path}), {}, 0);
  }
  Data list(const std::string& text, const std::string& flags = "") const {
    return open(folder_.write("images/list.csv", text), flags);
  }

  testing::AssertionResult equals_the_folder(const Data& data) const {
    const Data expected = open(folder_ / "images");
    if (data.train->size() != 4 || data.classes != 2)
      return testing::AssertionFailure()
             << data.train->size() << " images of " << data.classes << " classes";
    for (int64_t i = 0; i < 4; ++i) {
      if (data.train->label(i) != expected.train->label(i) ||
          data.train->read(i).pixels != expected.train->read(i).pixels)
        return testing::AssertionFailure() << "sample " << i << " differs";
    }
    return testing::AssertionSuccess();
  }

  TempFolder folder_;
};

TEST_F(ListedImages, ShardsHaveTheFoldersOrder) {
  pack("shards/train-08.tar", {"dog/d.cls", "dog/d.jpg", "cat/b, c.jpg", "cat/b, c.cls"});
  pack("shards/train-09.tar", {"./dog/a.png", "./dog/a.cls", "cat/a.jpg", "cat/a.cls"});
  pack("shards/val-0.tar", {"dog"});
  EXPECT_TRUE(equals_the_folder(open(folder_ / "shards/train-{08..09}.tar")));
  EXPECT_TRUE(equals_the_folder(open(folder_ / "shards")));
  EXPECT_EQ(open(folder_ / "shards").eval->size(), 2);
}

TEST_F(ListedImages, AFaultOfAShardIsNamed) {
  pack("bare.tar", {"cat/a.jpg"});
  EXPECT_TRUE(throws([&] { open(folder_ / "bare.tar"); }, {"no label", "cat/a"}));
  const std::string cut = folder_.write("cut.tar", read_text(folder_ / "bare.tar").substr(0, 900));
  EXPECT_TRUE(throws([&] { open(cut); }, {"cut.tar", "not a whole"}));
  pack("part-0.tar", {"cat"});
  EXPECT_TRUE(throws([&] { open(folder_ / "part-{0..1}.tar"); }, {"part-1.tar"}));
}

TEST_F(ListedImages, AListIsReadAsPeopleSaveIt) {
  const char* from_windows =
      "\xEF\xBB\xBFLabel;File Name\r\ncat;cat\\a.jpg\r\ncat;cat\\b, c.jpg\r\n"
      "dog;dog\\a.png\r\ndog;dog\\d.jpg\r\n;\r\n";
  for (const char* text :
       {"path,label\ncat/a.jpg,cat\n\"cat/b, c.jpg\",cat\ndog/a.png,dog\ndog/d.jpg,dog\n",
        "cat/a.jpg,0\n\"cat/b, c.jpg\",0\n\ndog/a.png, 1\ndog/d.jpg,1", from_windows,
        "sep=;\n# Pets\n\ncat/a.jpg;cat\ncat/b, c.jpg;cat\ndog/a.png;dog\ndog/d.jpg;dog\n",
        ",image,class\n0,cat/a.jpg,0\n1,\"cat/b, c.jpg\",0\n2,dog/a.png,1\n3,dog/d.jpg,1\n",
        "file\tcat\tdog\ncat/a.jpg\t1\t0\ncat/b, c.jpg\t1\t0\ndog/a.png\t0\t1\ndog/d.jpg\t0\t1\n"})
    EXPECT_TRUE(equals_the_folder(list(text))) << text;
  EXPECT_TRUE(
      throws([&] { list("path,label\ncat/a.jpg,cat\nno.jpg,dog"); }, {"list.csv:3", "no.jpg"}));
  EXPECT_TRUE(mentions(list("cat/a.jpg,cat\ndog/a.png,Cat").notices.at(0), {"both Cat and cat"}));
}

TEST_F(ListedImages, SeveralLabelsNeedTheBinaryLoss) {
  const std::string text = "path,labels\ncat/a.jpg,\"cat,pet\"\ndog/a.png,pet|dog\ndog/d.jpg,\n";
  EXPECT_TRUE(throws([&] { list(text); }, {"list.csv:2", "--bce-loss"}));
  const Data data = list(text, "--bce-loss");
  EXPECT_EQ(data.train->labels(0), (std::vector{0, 2}));
  EXPECT_EQ(data.train->labels(1), (std::vector{1, 2}));
  EXPECT_TRUE(data.train->labels(2).empty());
  EXPECT_TRUE(same_as_one_rank(
      "--model resnet8 --image-size 12 --batch-size 3 --grain 2 --steps 4 --bce-loss --data " +
          folder_ / "images/list.csv" + " --eval-data " +
          folder_.write("images/val.csv", "cat/a.jpg,cat,dog"),
      {"dp=2,pp=2"}));
}

}  // namespace
}  // namespace isotrain
