#include <nlohmann/json.hpp>

#include "config/cli/json_text.h"
#include "io/hdf5_file.h"
#include "tests/harness/binaries.h"
#include "tests/harness/local_run.h"
#include "tools/check/compare.h"
#include "tools/check/dump_file.h"
#include "tools/dump/tensor_dump.h"
#include "workload/logged_run.h"

namespace isotrain {
namespace {

const std::string kTinyJob =
    "--model resnet8 --data synthetic --image-size 8 --batch-size 8 --grain 4 --steps 4";

class Explaining : public testing::Test {
 protected:
  Log log_ = LocalRun(kTinyJob, "dp=1").finish();
  Log other_ = log_;
};

TEST_F(Explaining, NamesWhatPartedFirst) {
  const auto parts_in = [&](Phase phase, std::string_view words) {
    const Comparison comparison = compare_logs(log_, other_);
    const Parting parting = comparison.parting.value_or(Parting{});
    EXPECT_EQ(parting.phase, phase);
    EXPECT_EQ(parting.step, phase == Phase::Evaluation ? 4 : 2);
    EXPECT_TRUE(mentions(comparison.account, {words}));
  };
  // Each change is a cause of the ones before it.
  other_.eval.loss[0] += 1;
  parts_in(Phase::Evaluation, "The evaluation diverged first");
  ++other_.train.digest[1];
  parts_in(Phase::Weights, "The weights diverged first");
  ++other_.train.grad_digest[1];
  parts_in(Phase::Gradients, "The gradients diverged first");
  other_.train.loss[1] += 1;
  parts_in(Phase::Forward, "The forward pass diverged first");
  other_.train.lr[1] += 1;
  parts_in(Phase::Rate, "The learning rate or the loss scale diverged first");
  ++other_.train.input_digest[1];
  parts_in(Phase::Inputs, "The inputs diverged first");
}

TEST_F(Explaining, AToleranceBoundsEachRealNumber) {
  EXPECT_TRUE(compare_logs(log_, other_, 1e-3).identical);
  ++other_.train.digest[0];
  ++other_.train.grad_digest[0];
  other_.train.loss[2] *= 1 - 5e-4;
  const Comparison close = compare_logs(log_, other_, 1e-3);
  EXPECT_TRUE(close.close && !close.identical);
  EXPECT_EQ(close.account, "within 5.0e-04 in 4 steps and 1 evaluation");
  EXPECT_TRUE(
      mentions(compare_logs(log_, other_, 4e-4).account, {"step 3: loss", "beyond --rtol"}));
  for (double* value : {&other_.train.grad_norm[1], other_.eval.loss.data()}) {
    const double kept = *value;
    for (const double wrong : {kept * 1.01, double{NAN}, HUGE_VAL}) {
      *value = wrong;
      EXPECT_FALSE(compare_logs(log_, other_, 1e-3).agrees()) << wrong;
    }
    *value = kept;
  }
}

TEST_F(Explaining, AToleranceExcusesNoOtherInputAndFewAnswers) {
  const auto agrees_after = [&](const std::function<void(Log&)>& change) {
    other_ = log_;
    change(other_);
    return compare_logs(log_, other_, 1e-3).agrees();
  };
  EXPECT_TRUE(agrees_after([](Log& log) { log.train.correct[0] += 1; }));
  EXPECT_FALSE(agrees_after([](Log& log) { log.train.correct[0] += 2; }));
  EXPECT_FALSE(agrees_after([](Log& log) { ++log.train.input_digest[0]; }));
  EXPECT_FALSE(agrees_after([](Log& log) { ++log.train.skipped[0]; }));
  EXPECT_FALSE(agrees_after([](Log& log) { ++log.eval.samples[0]; }));
  EXPECT_FALSE(agrees_after([](Log& log) { log.job = R"({"seed":5})"; }));
}

TEST_F(Explaining, ADumpNamesTheWeightThatWasChanged) {
  const TempFolder folder;
  const auto dump = [&](const std::string& layout, const std::string& changed) {
    LocalRun run(kTinyJob, layout);
    run.step();
    if (!changed.empty()) {
      const int index = run.parameter_index(changed);
      std::vector<float> values = run.tensor(index);
      values.at(3) = 7;
      write_tensor(run.trainer.executor(), {index}, [&] { return values; });
    }
    write_dump(folder / layout, run.trainer, log_);
    return folder / layout;
  };
  const std::string reference = dump("dp=1", "");
  EXPECT_EQ(compare_dumps(reference, dump("dp=2,tp=2,pp=2,zero=3,offload=all", "")),
            std::vector<std::string>{"the reruns have equal gradients and weights"});
  EXPECT_TRUE(mentions(join(compare_dumps(reference, dump("tp=2", "layer2.0.conv1.weight")), "\n"),
                       {"differ in 1 of", "is layer2.0.conv1.weight, in 1 of 4608 elements",
                        "element 3 is", "against 7"}));
}

TEST(LoggedRun, GivesBackTheJobAndTheLayout) {
  for (const char* flags :
       {"--opt adamw --precision fp16 --sched cosine --warmup-epochs 0.2 --clip-grad 0.1",
        "--opt thor --nesterov --augment crop-flip --mean 0.1,0.2,0.3 --seed 9007199254740993",
        "--val-fraction 0.25 --data fashion-mnist-sample --no-shuffle --train-samples 100"}) {
    LocalRun run(kTinyJob + ' ' + flags, "dp=2,pp=2,cuts=1,recompute=1-2");
    const LoggedRun logged = logged_run(run.trainer.log());
    EXPECT_EQ(logged_job(run.trainer.log()).json, run.work.json);
    EXPECT_EQ(to_string(logged.layout), to_string(run.plan.layout));
  }
}

TEST_F(Binaries, ARerunUnderMpiNamesTheGradient) {
  EXPECT_TRUE(
      gives("iso-check" + kJob + "--no-predict --sums float --layout dp=2 --rerun" + out("c"),
            kExitDifferent, {"The gradients diverged first", "the first from the output is fc."}));
  EXPECT_EQ(read_text(folder_ / "output").find("leaves its own log"), std::string::npos);
  EXPECT_EQ(
      Hdf5File::open(folder_ / "c/reruns/run2-step1.h5").describe("/gradients/fc.weight").dims,
      (std::vector<int64_t>{10, 64}));

  const std::string logs = "iso-check " + folder_ / "c/dp1 " + folder_ / "c/dp2 ";
  EXPECT_TRUE(gives(logs, kExitDifferent, {"--rerun would name the tensor"}));
  EXPECT_TRUE(gives(logs + "--rerun", kExitBadInput, {"--out"}));
  EXPECT_TRUE(gives(logs + "--rerun --launcher false" + out("f"), kExitDifferent,
                    {"no tensor is named", "status 1"}));
  EXPECT_TRUE(gives(logs + "--rtol 0.01", 0, {"close", "not bit for bit"}));
  const auto verdict = json_of(run(logs + "--rtol 0.01 --json").output);
  EXPECT_EQ(verdict["identical"], false);
  EXPECT_EQ(verdict["agree"], true);
  EXPECT_EQ(json_of(run(logs + "--json").output)["runs"][1]["parted"]["in"], "gradients");
}

TEST_F(Binaries, ARerunTellsAFaultThatDoesNotRepeat) {
  ASSERT_TRUE(gives("iso-train" + kJob + out("a"), 0, {}));
  Log log = read_log(folder_ / "a/log.h5");
  ++log.train.digest[1];
  write_log(folder_ / "flipped.h5", log);
  EXPECT_TRUE(gives(
      "iso-check --rerun --virtual " + folder_ / "a " + folder_ / "flipped.h5" + out("r"),
      kExitDifferent,
      {"The weights diverged first", "this run leaves its own log at step 2", "equal gradients"}));

  const std::string dump = "iso-dump " + folder_ / "flipped.h5";
  EXPECT_TRUE(gives(dump + " --step 4" + out("d.h5"), kExitBadInput, {"3 steps"}));
  EXPECT_TRUE(gives(dump + out("a/log.h5"), kExitBadInput, {"--overwrite"}));
  log.job = replace_all(log.job, field_of(log.job, "data-fingerprint"), "0");
  write_log(folder_ / "flipped.h5", log);
  EXPECT_TRUE(gives(dump + out("d.h5"), kExitBadInput, {"data (its content)"}));
}

}  // namespace
}  // namespace isotrain
