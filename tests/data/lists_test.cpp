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

using Labels = std::vector<std::vector<int>>;

Labels labels_of(const DatasetPtr& images) {
  Labels all;
  for (int64_t i = 0; images && i < images->size(); ++i) all.push_back(images->labels(i));
  return all;
}

/// A list of three images, with these cells after their paths.
std::string rows_with(const std::string& header, const std::array<const char*, 3>& cells) {
  return fmt::format("{}cat/a.jpg,{}\ndog/a.png,{}\ndog/d.jpg,{}\n",
                     header.empty() ? "" : header + '\n', cells[0], cells[1], cells[2]);
}

TEST_F(ListedImages, ValidationRowsAreHeldOutHoweverTheyAreMarked) {
  for (const std::string& text :
       {rows_with("fname,labels,is_valid", {"a,False", "b,False", "b,True"}),
        rows_with("path,label,is_training_image", {"a,1", "b,1.0", "b,0"}),
        rows_with("path,label,data set", {"a,train", "b,Training", "b,valid"}),
        rows_with("path,phase,label", {"train,a", "train,b", "dev,b"}),
        rows_with("path,label,whatever", {"a,train", "b,train", "b,test"}),
        rows_with("", {"a,train", "b,train", "b,val"})}) {
    for (const char* flags : {"", "--bce-loss"}) {
      const Data data = list(text, flags);
      EXPECT_EQ(labels_of(data.train), (Labels{{0}, {1}})) << text;
      EXPECT_EQ(labels_of(data.eval), Labels{{1}}) << text;
    }
  }
  const std::string fastai = rows_with("fname,labels,is_valid", {"a,False", "b,False", "b,True"});
  EXPECT_EQ(list(fastai).columns.at(0).first,
            "paths in fname, labels in labels, split in is_valid");
  EXPECT_EQ(list(fastai, "--split-column none").train->size(), 3);
  EXPECT_EQ(list(fastai, "--input-rules 2").train->size(), 3);
  EXPECT_EQ(list(rows_with("path,label", {"train", "truck", "test"})).classes, 3);
}

TEST_F(ListedImages, WhatCanBeReadInTwoWaysIsRefusedWithItsFlag) {
  for (const auto& [text, flag, decision] :
       {std::tuple(rows_with("path,label,valid", {"a,0", "b,0", "b,1"}), "--split-column", "valid"),
        {rows_with("path,label,set", {"a,0", "b,1", "b,2"}), "--split-column", "none"},
        {rows_with("path,label,is_valid,is_test", {"a,0,0", "b,0,1", "b,1,0"}), "--split-column",
         "3"},
        {rows_with("path,breed,owner", {"a,x", "b,y", "b,z"}), "--label-column", "breed"},
        {rows_with("path,label,category", {"a,x", "b,x", "b,y"}), "--label-column", "label"},
        {rows_with("", {"a,640", "b,640", "b,480"}), "--label-column", "2"},
        {rows_with("path,label", {"rust", "scab", "rust scab"}), "--label-separator", "none"},
        {rows_with("before,after,label", {"dog/a.png,a", "cat/a.jpg,b", "cat/a.jpg,b"}),
         "--path-column", "before"}}) {
    EXPECT_TRUE(throws([&] { list(text); }, {"list.csv", flag})) << text;
    EXPECT_GE(list(text, fmt::format("{} {}", flag, decision)).train->size(), 2) << text;
  }
  EXPECT_TRUE(throws([&] { list("cat/a.jpg,a", "--label-column 3"); }, {"no column 3"}));
  EXPECT_TRUE(throws([&] { open(folder_ / "images", "--label-column 2"); }, {".csv"}));
}

TEST_F(ListedImages, SeveralLabelsAreReadInEveryNotation) {
  for (const std::string& text :
       {rows_with("path,tags", {"cat sofa", "sofa", "cat"}),
        rows_with("path,tags", {"['cat' 'sofa']", "['sofa']", "['cat']"}),
        rows_with("path,tags", {"\"('cat', 'sofa')\"", "\"('sofa',)\"", "\"('cat',)\""}),
        rows_with("path,tags", {"\"[1, 1]\"", "\"[0, 1]\"", "\"[1, 0]\""}),
        rows_with("path,tags", {"[1. 1.]", "[0. 1.]", "[1. 0.]"}),
        rows_with("path,tags", {"0 1", "1", "0"}), rows_with("", {"1,1", "0,1", "1,0"}),
        rows_with("path,cat,sofa", {"True,True", "False,True", "True,False"})})
    EXPECT_EQ(labels_of(list(text, "--bce-loss").train), (Labels{{0, 1}, {1}, {0}})) << text;
  const Data one_hot = list(rows_with("", {"0,1,0,0", "0,0,1,0", "1,0,0,0"}));
  EXPECT_EQ(labels_of(one_hot.train), (Labels{{1}, {2}, {0}}));
  EXPECT_EQ(one_hot.classes, 4);
}

TEST_F(ListedImages, NamesKeepTheirSpacesAndCommasAndNumbersAreNumbers) {
  EXPECT_EQ(
      list(rows_with("path,label",
                     {"\"tench, Tinca tinca\"", "golden retriever", "labrador retriever"}))
          .class_names,
      (std::vector<std::string>{"golden retriever", "labrador retriever", "tench, Tinca tinca"}));
  EXPECT_EQ(labels_of(list(rows_with("path,label", {"0.0", "12.0", "3.0"})).train),
            (Labels{{0}, {12}, {3}}));
  EXPECT_EQ(labels_of(list(rows_with("path,label", {"1", "-1", "1"})).train),
            (Labels{{1}, {0}, {1}}));
  EXPECT_TRUE(
      throws([&] { list(rows_with("path,label", {"0", "-1", "1"})); }, {"list.csv:3", "-1"}));
  for (const char* withheld : {"-1,test", ",test", "nan,val"}) {
    const Data data = list(rows_with("path,label,split", {"0,train", "1,train", withheld}));
    EXPECT_EQ(labels_of(data.train), (Labels{{0}, {1}}));
    EXPECT_EQ(data.classes, 2);
    EXPECT_EQ(data.eval, nullptr);
  }
}

TEST_F(ListedImages, IdsFindTheirFilesAndARepeatedRowCountsEachTime) {
  const Data whole = list("path,label\ndog/a.png,x\ndog/d.jpg,y\n");
  for (const char* text : {"id,breed\na,x\nd,y\n", "a,x\nd,y\n", "0,a.png,x\n1,d.jpg,y\n",
                           ",image_id,label\n7,a,x\n3,d,y\n",
                           "class id,filepaths,labels\n0,dog/a.png,x\n1,dog/d.jpg,y\n"})
    EXPECT_EQ(open(folder_.write("images/dog.csv", text)).train->fingerprint(),
              whole.train->fingerprint())
        << text;
  EXPECT_EQ(open_data(job_from("", {"--data", folder_.write("elsewhere/l.csv", "a,x\nd,y"),
                                    "--image-root", folder_ / "images/dog"}),
                      {}, 0)
                .train->size(),
            2);
  EXPECT_TRUE(throws([&] { open(folder_.write("images/dog.csv", "gone,x\na,x\nd,y\n")); },
                     {"dog.csv:1", "gone"}));
  EXPECT_EQ(labels_of(list("cat/a.jpg,x\ndog/a.png,y\ncat/a.jpg,x\n").train),
            (Labels{{0}, {1}, {0}}));
  EXPECT_EQ(labels_of(list("cat/a.jpg,x\ncat/a.jpg,y\n", "--bce-loss").train), (Labels{{0, 1}}));
}

TEST_F(ListedImages, AListMayBeLongButMustBeUtf8AndHaveRowsOfALimitedWidth) {
  EXPECT_TRUE(throws([&] { list("cat/a.jpg,x\ndog/a.png,caf\xE9\n"); }, {"list.csv:2", "UTF-8"}));
  EXPECT_EQ(list("cat/a.jpg,caf\xC3\xA9\n").class_names.at(0), "caf\xC3\xA9");
  EXPECT_TRUE(throws([&] { list(std::string(3 << 20, ',')); }, {"list.csv:1", "cells"}));
  EXPECT_TRUE(
      throws([&] { list("cat/a.jpg,\"x\ndog/a.png,y\ndog/d.jpg,\"z\"\n"); }, {"close its quotes"}));
  std::string text = "path,label,note\n";
  for (int row = 0; row < 65; ++row) text += "cat/a.jpg,x," + std::string(1 << 20, 'n') + '\n';
  EXPECT_EQ(list(text).train->size(), 65);
}

TEST_F(ListedImages, ShardsHaveWebDatasetsKeysAndMayHaveHardLinks) {
  namespace fs = std::filesystem;
  const Path images = folder_ / "images";
  const auto link = [&](const char* from, const char* to) {
    fs::create_hard_link(images / from, images / to);
  };
  link("cat/a.jpg", "1.input.jpg");
  link("cat/a.cls", "1.output.cls");
  link("cat/a.jpg", "2.JPG");
  folder_.write("images/2.info.json", R"({"label": 1})");
  link("dog/d.jpg", "v1.5.jpg");
  link("dog/d.cls", "v1.5.cls");
  link("dog/d.jpg", "v1.6.jpg");
  link("dog/d.cls", "v1.6.cls");
  pack("all.tar", {"1.input.jpg", "1.output.cls", "2.JPG", "2.info.json", "v1.5.jpg", "v1.5.cls",
                   "v1.6.jpg", "v1.6.cls"});
  const Data data = open(folder_ / "all.tar");
  ASSERT_EQ(labels_of(data.train), (Labels{{0}, {1}, {1}, {1}}));
  EXPECT_EQ(data.train->read(1).pixels, data.train->read(0).pixels);
  EXPECT_EQ(data.train->read(3).pixels, data.train->read(2).pixels);
  link("dog/d.jpg", "1.mask.png");
  pack("two.tar", {"1.input.jpg", "1.mask.png", "1.output.cls"});
  EXPECT_TRUE(throws([&] { open(folder_ / "two.tar"); }, {"1.mask.png", "one image"}));
}

TEST_F(ListedImages, AShardThatHasLostSamplesIsRefused) {
  pack("one.tar", {"cat/a.jpg", "cat/a.cls"});
  const std::string whole = read_text(folder_ / "one.tar");
  const std::string members =
      whole.substr(0, round_up(static_cast<int64_t>(whole.find_last_not_of('\0')) + 1, 512));
  for (const auto& [bytes, cause] : {std::pair(members, "cut short"),
                                     {members + std::string(30720, '\0'), "zeros"},
                                     {whole + whole, "goes on"}}) {
    const std::string file = folder_.write("bad.tar", bytes);
    EXPECT_TRUE(throws([&] { open(file); }, {"bad.tar", cause}));
    EXPECT_EQ(open(file, "--input-rules 2").train->size(), 1);
  }
}

TEST_F(ListedImages, AShardThatIsNamedForEvaluationIsNeverTrainedOn) {
  for (const auto& [name, is_plain] : {std::pair("imagenetVal0000", true),
                                       {"eval-0", true},
                                       {"dev_0", true},
                                       {"train-cars-val-0000", false},
                                       {"imagenetval0000", false}}) {
    pack(std::string(name) + "/shard-0.tar", {"cat"});
    pack(fmt::format("{0}/{0}.tar", name), {"dog/a.png", "dog/a.cls"});
    if (is_plain) {
      EXPECT_EQ(open(folder_ / name).train->size(), 2) << name;
      EXPECT_EQ(open(folder_ / name).eval->size(), 1) << name;
    } else {
      EXPECT_TRUE(throws([&] { open(folder_ / name); }, {name, "--eval-data"}));
    }
  }
  EXPECT_EQ(open(folder_ / "{eval-0,dev_0}/shard-{0..0}.tar::" + folder_ / "eval-0/eval-0.tar")
                .train->size(),
            5);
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
