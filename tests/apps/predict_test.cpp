#include <cmath>

#include "comm/local_transport.h"
#include "io/hdf5_file.h"
#include "tests/harness/interrupted.h"
#include "tests/harness/local_run.h"
#include "train/checkpoint.h"
#include "train/run.h"

namespace isotrain {
namespace {

/// A folder "data" of three classes, whose names would harm a careless CSV file.
class OwnImages : public Interrupted {
 protected:
  OwnImages() {
    const std::array images{"plain.jpg", "grey.jpeg", "palette.png", "cmyk.JPEG", "one_bit.png"};
    for (size_t i = 0; i < images.size(); ++i) {
      for (const std::string split : {"data/train/", "data/val/"})
        folder_.write(split + classes_.at(i % 3) + '/' + images.at(i),
                      read_text(fixture("data/images/") + images.at(i)));
    }
  }

  testing::AssertionResult here(const std::string& line, int status,
                                std::initializer_list<std::string_view> parts = {}) const {
    return gives(shell(line), status, parts);
  }

  template <class T>
  std::vector<T> column(const std::string& file, const char* name) const {
    std::vector<T> values;
    Hdf5File::open(folder_ / file).read(name, values);
    return values;
  }

  const std::vector<std::string> classes_{"=sum", "a,\"b\"", "caf\xC3\xA9"};
  const std::string train_ =
      "iso-train --model resnet8 --image-size 12 --data data --batch-size 4 --grain 2 --steps 30 "
      "--lr 0.02 ";
};

TEST_F(OwnImages, PredictionsAreThoseOfTheLogitsInEveryLayout) {
  ASSERT_TRUE(here(
      train_ + "--out run --export model --logits logits.h5 --predict data/val --predictions "
               "trained.csv",
      0, {"size       12x12x3", "from --image-size", "classes    3: =sum", "classified 5 images"}));
  const std::string table = read_text(folder_ / "trained.csv");
  const std::vector<std::string> lines = split(table, '\n');
  EXPECT_EQ(lines.at(0), "path,label,probability,index");
  EXPECT_TRUE(lines.at(1).starts_with("data/val/=sum/cmyk.JPEG,"));
  EXPECT_TRUE(lines.at(3).starts_with(R"("data/val/a,""b""/grey.jpeg",)"));
  const std::vector<float> logits = column<float>("logits.h5", "logits");
  const std::array labels{"'=sum", R"("a,""b""")", "caf\xC3\xA9"};
  for (size_t image = 0; image < 5; ++image) {
    const std::span own = std::span(logits).subspan(3 * image, 3);
    const auto best = std::ranges::max_element(own);
    double total = 0;
    for (const double logit : own) total += std::exp(logit - *best);
    EXPECT_TRUE(lines.at(image + 1).ends_with(
        fmt::format(",{},{:.6g},{}", labels.at(best - own.begin()), 1 / total, best - own.begin())))
        << table;
  }

  const std::string predict =
      "iso-train --batch-size 4 --grain 2 --predict data/val --predictions p.csv --overwrite ";
  for (const std::string& line :
       {predict + "--model model", predict + "--model resnet8 --init run/checkpoint.h5",
        mpirun(4) + predict + "--model resnet8 --init run --tp 2 --pp 2",
        mpirun(3) + predict + "--model model --zero 3"}) {
    ASSERT_TRUE(here(line, 0));
    EXPECT_EQ(read_text(folder_ / "p.csv"), table) << line;
  }
  EXPECT_TRUE(
      here("cp data/val/=sum/plain.jpg ./=a.jpg; iso-train --model model --predict =a.jpg "
           "--predictions one.csv; cat one.csv",
           0, {"\n./=a.jpg,"}));
  EXPECT_TRUE(here("iso-train --model model --predict data/val", kExitBadInput, {"--predictions"}));
}

TEST_F(OwnImages, OneFolderIsEvaluatedAndEveryFileNamesTheClasses) {
  ASSERT_TRUE(here(train_ + "--out run --export model --logits a.h5", 0));
  ASSERT_TRUE(here("iso-train --model model --steps 0 --grain 2 --eval-data data/val --logits b.h5",
                   0, {"0 training and 5 test", "matched to the data by name"}));
  EXPECT_EQ(column<float>("a.h5", "logits"), column<float>("b.h5", "logits"));
  EXPECT_EQ(column<int64_t>("b.h5", "labels"), (std::vector<int64_t>{0, 0, 1, 1, 2}));
  // A finished run has not kept them, and computes them again.
  ASSERT_TRUE(here(train_ + "--out run --resume --logits c.h5", 0));
  EXPECT_EQ(column<float>("a.h5", "logits"), column<float>("c.h5", "logits"));

  EXPECT_EQ(read_log(folder_ / "run/log.h5").class_names, classes_);
  EXPECT_EQ(read_checkpoint_log(folder_ / "run/checkpoint.h5").class_names, classes_);
  std::string names;
  Hdf5File::open(folder_ / "b.h5").get_attribute("class_names", names);
  EXPECT_EQ(names, "[\"=sum\",\"a,\\\"b\\\"\",\"caf\xC3\xA9\"]");
  EXPECT_TRUE(here("iso-train --model model --eval-data data/val", kExitBadInput, {"--steps 0"}));
}

TEST_F(OwnImages, CheckingListsEachBadOneOnce) {
  EXPECT_TRUE(here("iso-train --check-data --data data", 0, {"all of 10 images"}));
  folder_.write("data/train/=sum/empty.jpg", "");
  folder_.write("data/val/=sum/page.png", "<html>");
  for (const std::string& launcher : {std::string(), mpirun(3)}) {
    const Outcome outcome = run(shell(launcher + train_ + "--check-data --out run"));
    EXPECT_EQ(outcome.status, kExitBadInput);
    EXPECT_TRUE(mentions(outcome.output, {"empty.jpg is not a usable image: it is empty\n",
                                          "page.png", "2 of 12 images"}));
    EXPECT_EQ(outcome.output.find("page.png"), outcome.output.rfind("page.png"));
  }
  EXPECT_FALSE(is_folder(folder_ / "run"));
}

TEST_F(OwnImages, NoOutputTakesThePlaceOfAnother) {
  for (const char* outputs :
       {"--logits run/checkpoint.h5", "--logits ./run/../run/log.h5", "--logits x --trace x",
        "--logits m/config.json --export m", "--logits m --export m"})
    EXPECT_TRUE(
        here(train_ + "--overwrite --out run " + outputs, kExitBadInput, {"choose another name"}));
  ASSERT_TRUE(here(train_ + "--out run", 0));
  EXPECT_TRUE(
      here(train_ + "--out run --overwrite --init run", kExitBadInput, {"would be replaced"}));
}

TEST_F(OwnImages, ARepairMayNotRenameOrMove) {
  ASSERT_TRUE(here(train_ + "--out run --stop-after 2", 0));
  const std::string resume = train_ + "--out run --resume --repaired";
  EXPECT_TRUE(here("for s in train val; do mv data/$s/=sum data/$s/zebra; done; " + resume,
                   kExitBadInput, {"the class =sum"}));
  EXPECT_TRUE(
      here("for s in train val; do mv data/$s/zebra data/$s/=sum; done; mv "
           "data/train/=sum/plain.jpg data/train/caf*/; " +
               resume,
           kExitBadInput, {"not moved"}));
}

TEST_F(OwnImages, ARunKeepsTheRulesThatItStartedWith) {
  ASSERT_TRUE(
      here("iso-train --model resnet8 --steps 0 --mean 0.1 --crop-pct 0.5 --export model", 0));
  const std::string tune = train_ + "--init model ";
  Job first =
      job_from("--model resnet8 --image-size 12 --batch-size 4 --grain 2 --steps 30 --lr 0.02",
               {"--data", folder_ / "data", "--init", folder_ / "model"});
  first.input_rules = kFirstInputRules;
  RunSettings settings;
  settings.device = DeviceChoice::Cpu;
  settings.out = folder_ / "a";
  run_training(first, {}, settings, *open_local_transport(1));
  settings.out = folder_ / "b";
  settings.stop_after = 2;
  run_training(first, {}, settings, *open_local_transport(1));
  ASSERT_TRUE(here("rm b/log.h5", 0));
  const Outcome resumed = run(shell(tune + "--out b --resume"));
  EXPECT_TRUE(
      mentions(resumed.output, {"0.485", "from the run that is resumed", "resuming after step 2"}));
  EXPECT_FALSE(mentions(resumed.output, {"warning"}));
  EXPECT_TRUE(same_logs("a", "b"));
  EXPECT_TRUE(here(tune, 0, {"0.1,0.1,0.1"}));
}

TEST_F(OwnImages, NamesInAnotherEncodingAreReadBack) {
  ASSERT_TRUE(
      here("for s in train val; do mv data/$s/=sum data/$s/\xE9t\xE9; done; mv data d\xE9", 0));
  const std::string train = replace_all(train_, "--data data", "--data d\xE9");
  ASSERT_TRUE(here(train + "--out run --export model", 0));
  EXPECT_TRUE(here("iso-train --model model --steps 0 --eval-data d\xE9", 0,
                   {"matched to the data by name"}));
  EXPECT_TRUE(here(train + "--out run --resume", 0, {"has finished"}));
}

}  // namespace
}  // namespace isotrain
