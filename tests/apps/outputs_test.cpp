// No output destroys an input or leaves half a result, and no failure costs the training.

#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include <future>

#include "io/hdf5_file.h"
#include "io/log.h"
#include "io/run_files.h"
#include "models/model.h"
#include "tests/harness/binaries.h"

namespace isotrain {
namespace {

class Results : public Binaries {
 protected:
  /// A folder of photos, with two for each class in each split.
  std::string photos() const {
    for (const char* split : {"train", "val"}) {
      for (const char* name : {"a/0.jpg", "a/1.jpg", "b/0.jpg", "b/1.jpg"})
        folder_.write(fmt::format("photos/{}/{}", split, name), photo_);
    }
    return " --model resnet8 --image-size 12 --batch-size 2 --grain 2 --steps 3 --no-shuffle "
           "--data " +
           folder_ / "photos ";
  }

  std::string exporting(const std::string& name) const {
    return " --export " + folder_ / name + ' ';
  }
  std::string weights(const std::string& name) const {
    return read_text(Path(folder_ / name) / kWeightsFile);
  }

  std::string photo_ = read_text(fixture("data/images/photo.jpg"));
};

TEST_F(Results, ACutImageCostsNoStepEvenWithoutAFolderForTheRun) {
  const std::string train = mpirun(2) + "iso-train --pp 2" + photos();
  ASSERT_TRUE(gives(train + exporting("whole"), 0, {}));
  EXPECT_FALSE(is_folder(folder_ / "whole.unfinished"));
  for (const auto& [image, kept] :
       {std::pair("val/b/1.jpg", "3 steps so far"), {"train/b/1.jpg", "1 step so far"}}) {
    folder_.write(std::string("photos/") + image, photo_.substr(0, photo_.size() / 2));
    ASSERT_TRUE(gives(train + exporting("m") + "--overwrite", kExitBadInput,
                      {image, kept, "m.unfinished", "--resume --repaired"}));
    folder_.write(std::string("photos/") + image, photo_);
    EXPECT_TRUE(gives(train + exporting("m"), kExitBadInput, {"--resume"}));
    EXPECT_TRUE(gives(train + exporting("m") + "--resume --repaired", 0, {"resuming after step"}));
    EXPECT_TRUE(weights("m") == weights("whole"));
    EXPECT_FALSE(is_folder(folder_ / "m.unfinished"));
  }
  folder_.write("photos/val/b/1.jpg", "");
  EXPECT_FALSE(mentions(run(train).output, {"--resume"}));
}

TEST_F(Results, APipeIsWrittenInto) {
  const std::string pipe = folder_ / "pipe";
  ASSERT_EQ(::mkfifo(pipe.c_str(), 0600), 0);
  const std::string train = "iso-train" + photos();
  ASSERT_TRUE(gives(train + out("run"), 0, {}));
  const std::vector<std::pair<std::string, std::string>> cases{
      {"iso-sim --model resnet8 --cluster dgx-h100 --sweep nodes=1,2 --csv " + pipe, "nodes,"},
      {train + "--predict " + folder_ / "photos/val --predictions " + pipe, "path,label"},
      {"iso-report " + folder_ / "run --out " + pipe, "<!"},
      {"iso-dump " + folder_ / "run --out " + pipe, "\x89HDF"}};
  for (const auto& [command, start] : cases) {
    auto content = std::async(std::launch::async, [&] { return read_text(pipe, Pipes::Read); });
    const int keeps_it_open = ::open(pipe.c_str(), O_WRONLY | O_CLOEXEC);
    EXPECT_TRUE(gives(command, 0, {}));
    ::close(keeps_it_open);
    EXPECT_TRUE(content.get().starts_with(start)) << command;
    ASSERT_TRUE(std::filesystem::is_fifo(pipe));
  }
}

TEST_F(Results, NoOutputReplacesAnInput) {
  const std::string job = photos();
  const std::string list = folder_.write(
      "photos/list.csv", "train/a/0.jpg,a,train\ntrain/b/0.jpg,b,train\nval/a/0.jpg,a,val\n");
  const std::string cluster =
      folder_.write("cluster.toml", read_text(shared_data_folder() / "clusters/dgx-h100.toml"));
  const std::string config = folder_.write("job.toml", "seed = 1\n");
  ASSERT_TRUE(gives("iso-train" + job + exporting("m") + out("t/dp1"), 0, {}));
  const std::string before = weights("m");
  const std::vector<std::pair<std::string, std::string>> cases{
      {"iso-train" + job + "--data " + list + " --logits " + list, "--data"},
      {"iso-train" + job + "--logits " + folder_ / "photos/val/a/0.jpg", "--data"},
      {"iso-train" + job + "--config " + config + " --trace " + config, "--config"},
      {"iso-train" + job + "--model " + folder_ / "m" + exporting("m/."), "--model"},
      {"iso-train" + job + "--init " + folder_ / "m/model.safetensors" + exporting("m"), "--init"},
      {"iso-sim --model resnet8 --cluster " + cluster + " --trace " + cluster, "--cluster"},
      {"iso-sim --model resnet8 --sweep nodes=1,2 --cluster dgx-h100 --csv " +
           folder_ / "sw/sweep.json" + out("sw"),
       "two outputs"},
      {"iso-calibrate" + job + "--data " + list + " --out " + list, "--data"},
      {"iso-check" + job + "--layout dp=2" + out("t"), "a run of its own"},
      {"iso-dump " + folder_ / "t/dp1 --out " + folder_ / "t/dp1/checkpoint.h5", "own files"}};
  for (const auto& [command, cause] : cases)
    EXPECT_TRUE(gives(command + " --overwrite", kExitBadInput, {cause}));
  EXPECT_TRUE(weights("m") == before);
  EXPECT_TRUE(read_text(folder_ / "photos/val/a/0.jpg") == photo_);
  for (int again = 0; again < 2; ++again)
    EXPECT_TRUE(gives("iso-train" + job + "--overwrite --logits " + folder_ / "photos/logits.h5" +
                          out("photos/.run"),
                      0, {}));
}

TEST_F(Results, AModelsFilesAreReplacedTogether) {
  const std::vector<std::string> names{"weights", "stale.json", "config.json"};
  for (const std::string other : {"README.md", "logs/notes"}) {
    const Path place = folder_ / ("with-" + other.substr(0, 4));
    for (const std::string& name : {names[0], names[1], names[2], other})
      folder_.write(place.filename() / name, "old");
    const auto write = [&](const Path& staged) {
      for (const char* name : {"weights", "config.json"}) replace_file(staged / name, "new");
      for (const std::string& name : names) EXPECT_EQ(read_text(place / name), "old");
    };
    EXPECT_THROW(
        replace_files(place, names,
                      [&](const Path& staged) { write(staged), fail("the disk is full"); }),
        RunError);
    replace_files(place, names, write);
    EXPECT_EQ(
        read_text(place / "weights") + read_text(place / "config.json") + read_text(place / other),
        "newnewold");
    EXPECT_EQ(std::distance(std::filesystem::directory_iterator(place), {}), 3);
  }
  EXPECT_EQ(std::distance(std::filesystem::directory_iterator(folder_.path()), {}), 2);
}

/// Copies a checkpoint into a valid new file, with a zero at the start of one tensor.
void alter_checkpoint(const Path& path, const std::string& tensor, bool keeps_digest) {
  Hdf5File copy = Hdf5File::in_memory();
  {
    const Hdf5File file = Hdf5File::open(path);
    copy.set_attribute("format_version", 1);
    write_log_into(copy, "/log", read_log_from(file, "/log"));
    const auto copy_as = [&]<class T>(const std::string& name, std::vector<T> values) {
      file.read(name, values);
      if (name == tensor) values[0] = 0;
      copy.write(name, values);
    };
    for (const std::string group : {"/weights/", "/moment1/", "/average/"}) {
      for (const std::string& name : file.list(group)) copy_as(group + name, std::vector<float>());
    }
    for (const std::string& name : file.list("/state")) {
      if (name == "digest" && keeps_digest) copy_as("/state/" + name, std::vector<uint64_t>());
      if (name.ends_with("power") || name == "loss_scale") {
        copy_as("/state/" + name, std::vector<double>());
      } else if (name != "digest") {
        copy_as("/state/" + name, std::vector<int64_t>());
      }
    }
  }
  replace_file(path, copy.image());
}

TEST_F(Results, ACheckpointIsHeldToItsLog) {
  const std::string train =
      "iso-train" + kJob + "--no-eval --freeze conv1.weight --model-ema-decay 0.5 --resume";
  ASSERT_TRUE(gives(train + " --stop-after 2" + out("sound"), 0, {}));
  for (const auto& [tensor, keeps_digest] : {std::pair("/weights/fc.weight", true),
                                             {"/weights/conv1.weight", true},
                                             {"/moment1/fc.weight", true},
                                             {"/average/fc.weight", true},
                                             {"/weights/fc.weight", false},
                                             {"/average/bn1.running_mean", false},
                                             {"", true},
                                             {"", false}}) {
    std::filesystem::remove_all(folder_ / "run");
    std::filesystem::copy(folder_ / "sound", folder_ / "run");
    alter_checkpoint(Path(folder_ / "run") / kCheckpointFile, tensor, keeps_digest);
    const bool is_sound = *tensor == 0;
    EXPECT_TRUE(gives("iso-check --audit " + folder_ / "run", is_sound ? 0 : kExitDifferent,
                      {is_sound ? "identical to the log in steps 1 to 2" : "altered"}))
        << tensor;
    EXPECT_TRUE(gives(train + out("run"), is_sound ? 0 : kExitBadInput,
                      {is_sound ? "resuming" : "altered"}))
        << tensor;
  }
}

TEST_F(Results, ACheckThatComparesNothingDoesNotPass) {
  const std::string job = kJob + "--no-eval --precision fp16 --initial-loss-scale 1099511627776 ";
  ASSERT_TRUE(gives("iso-train" + kJob + out("r"), 0, {}));
  EXPECT_TRUE(
      gives("iso-check " + folder_ / "r " + folder_ / "r/./log.h5", kExitBadInput, {"one log"}));
  EXPECT_TRUE(gives("iso-check --virtual --layout dp=2" + job + out("c"), kExitBadInput,
                    {"every step was skipped"}));
}

TEST_F(Results, TheAverageIsTheModelOnlyOnceItHasLeftTheStart) {
  const std::string train = "iso-train" + kJob;
  ASSERT_TRUE(gives(train + exporting("plain") + out("p"), 0,
                    {"BatchNorm normalizes over a grain: 4 of the batch's 16"}));
  ASSERT_TRUE(gives(train + "--model-ema-decay 0.9998" + exporting("young") + out("y"), 0,
                    {"that is the trained weights"}));
  ASSERT_TRUE(gives(train + "--model-ema-decay 0.05" + exporting("old") + out("o"), 0,
                    {"that is the average"}));
  EXPECT_TRUE(weights("young") == weights("plain"));
  EXPECT_TRUE(read_text(Path(folder_ / "old") / kTrainedFile) == weights("plain"));
  EXPECT_FALSE(weights("old") == weights("plain"));
  const auto eval_of = [&](const char* name) { return read_log(log_in(folder_ / name)).eval; };
  EXPECT_EQ(eval_of("y").loss, eval_of("p").loss);
  EXPECT_EQ(eval_of("o").other_loss, eval_of("p").loss);
  EXPECT_EQ(eval_of("o").averaged, std::vector<int64_t>{1});
  // Each is evaluated again from its file, and from the checkpoint.
  for (const auto& [start, loss] :
       {std::pair("young/model.average.safetensors", eval_of("y").other_loss),
        {"y", eval_of("y").loss},
        {"o", eval_of("o").loss}}) {
    ASSERT_TRUE(
        gives(train + "--steps 0 --overwrite --init " + folder_ / start + out("again"), 0, {}));
    EXPECT_EQ(eval_of("again").loss, loss) << start;
  }
}

TEST_F(Results, AnExportRemembersItsSigmoids) {
  const std::string job = photos();
  const std::string predict = " --predict " + folder_ / "photos/val --predictions ";
  ASSERT_TRUE(gives("iso-train --bce-loss" + job + exporting("m") + predict + folder_ / "first.csv",
                    0, {}));
  ASSERT_TRUE(gives("iso-train --model " + folder_ / "m" + predict + folder_ / "second.csv", 0,
                    {"binary cross-entropy"}));
  EXPECT_TRUE(
      read_text(folder_ / "first.csv").starts_with("path,label,probability,index,labels\n"));
  EXPECT_EQ(read_text(folder_ / "second.csv"), read_text(folder_ / "first.csv"));
}

TEST_F(Results, NeitherARandomHeadNorAMisspeltClassIsEvaluated) {
  ASSERT_TRUE(gives("iso-train" + photos() + exporting("m"), 0, {}));
  const std::string evaluate =
      "iso-train --steps 0 --model " + folder_ / "m --eval-data " + folder_ / "photos/val";
  std::filesystem::rename(folder_ / "photos/val/b", folder_ / "photos/val/bb");
  EXPECT_TRUE(gives(evaluate, kExitBadInput, {"no class bb"}));
  std::filesystem::rename(folder_ / "photos/val/a", folder_ / "photos/val/aa");
  folder_.write("photos/val/c/0.jpg", photo_);
  EXPECT_TRUE(gives(evaluate, kExitBadInput, {"only a random one"}));
}

TEST_F(Results, AGrainOfOneCannotBeMixed) {
  EXPECT_TRUE(gives("iso-train" + kJob + "--mixup 0.8 --grain 1", kExitBadInput, {"--grain"}));
  EXPECT_TRUE(
      gives("iso-train" + kJob + "--cutmix 1 --train-samples 17", kExitBadInput, {"--drop-last"}));
}

}  // namespace
}  // namespace isotrain
