#include <gtest/gtest.h>
#include <isotrain/isotrain.h>

#include <cfenv>
#include <cmath>
#include <future>
#include <numeric>
#include <random>

#include "tests/harness/every_layer.h"
#include "tests/harness/expect.h"
#include "tests/harness/files.h"
#include "tools/check/compare.h"

namespace isotrain {

namespace {

using Floats = std::vector<float>;

Floats random_floats(size_t count, unsigned seed) {
  std::mt19937 random(seed);
  Floats values(count);
  for (float& value : values) value = std::normal_distribution<float>()(random);
  return values;
}

const ModelDefinition kLine{{.channels = 2}, Loss::SquaredError, [](Net& net, Activation x) {
                              return net.linear("fit", x, 1);
                            }};

TEST(Session, GivesTheSameBitsOnAnyThreadAndLeavesItAsItWas) {
  const Floats input = random_floats(7 * 72, 0);
  const std::vector labels{0, 1, 2, 3, 4, 0, 1};
  const auto open = [] {
    return Session(kEverything, {"--batch-size 7 --grain 2 --opt adamw", "dp=1", "cpu"});
  };
  const auto train = [&](Session& session) {
    for (int step = 0; step < 3; ++step) session.step(input, labels);
    return std::pair(session.state(), session.predict(input));
  };
  Session usual = open();
  Session moved = open();
  const auto expected = train(usual);
  std::async(std::launch::async, [&] {
    std::fesetround(FE_UPWARD);
    EXPECT_TRUE(train(moved) == expected);
    Session own = open();
    EXPECT_TRUE(train(own) == expected);
    EXPECT_EQ(std::fegetround(), FE_UPWARD);
  }).get();
}

TEST(Session, GivesTheSameBitsInEveryLayout) {
  const TempFolder folder;
  const std::vector labels{0, 1, 2, 3, 4, 0, 1};
  const auto train = [&](const std::string& layout) {
    Session session(kEverything,
                    {"--batch-size 7 --grain 2 --opt adamw --precision bf16", layout, "cpu", {3}});
    for (unsigned step = 0; step < 3; ++step)
      EXPECT_FALSE(session.step(random_floats(7 * 72, step), labels).skipped);
    session.step(random_floats(3 * 72, 9), std::span(labels).first(3));
    session.write_log(folder / layout);
    return std::tuple(session.state(), session.gradient("attention.qkv.weight"),
                      session.predict(random_floats(9 * 72, 5)));
  };
  const auto one = train("dp=1");
  EXPECT_EQ(std::get<2>(one).size(), 9U * 5);
  for (const char* layout : {"dp=3,zero=3,offload=all", "tp=2,pp=7",
                             "dp=2,tp=2,pp=2,schedule=zero-bubble,chunks=3,recompute=all,zero=2"}) {
    EXPECT_TRUE(train(layout) == one) << layout;
    EXPECT_TRUE(compare_logs(read_complete_log(folder / "dp=1"), read_complete_log(folder / layout))
                    .identical);
  }
}

TEST(Session, GivesTheGradientThatIsWorkedOutByHand) {
  Session session(kLine, {"--batch-size 2 --grain 1 --lr 0.5", "dp=2,zero=3"});
  session.set_weight("fit.weight", Floats{1, 2});
  const Floats inputs{1, 0, 2, 1};
  EXPECT_EQ(session.predict(inputs), (Floats{1, 4}));
  const StepReport report = session.step(inputs, Floats{0, 1});  // the errors are 1 and 3
  EXPECT_EQ(report.loss, 5);
  EXPECT_EQ(session.gradient("fit.weight"), (Floats{7, 3}));
  EXPECT_EQ(session.gradient("fit.bias"), Floats{4});
  EXPECT_EQ(report.gradient_norm, std::sqrt(74.0));
  EXPECT_EQ(session.weight("fit.weight"), (Floats{-2.5F, 0.5F}));
  EXPECT_EQ(session.shape("fit.weight"), (std::vector<int64_t>{1, 2}));
}

TEST(Session, SoftTargetsGiveTheGradientThatIsWorkedOutByHand) {
  const ModelDefinition model{
      {}, Loss::SoftCrossEntropy, [](Net& net, Activation x) { return net.linear("fit", x, 2); }};
  Session session(model, {"--batch-size 2 --grain 1", "dp=2"});
  session.set_weight("fit.weight", Floats{0, 0});  // so both classes get a half
  const StepReport report = session.step(Floats{2, 4}, Floats{0.25F, 0.75F, 1, 0});
  EXPECT_FLOAT_EQ(static_cast<float>(report.loss), std::log(2.0F));
  EXPECT_EQ(session.gradient("fit.bias"), (Floats{-0.125F, 0.125F}));
  EXPECT_EQ(session.gradient("fit.weight"), (Floats{-0.75F, 0.75F}));
}

TEST(Session, TakesALossOfItsOwnAndSeveralValuesAcrossACut) {
  const ModelDefinition model{
      .input = {},
      .loss = Loss::Custom,
      .forward =
          [](Net& net, Activation x) {
            const Activation first = net.linear("a", x, 1, {.bias = false});
            const std::vector<Activation> passed = net.block("b", {first, x});
            const std::vector<Activation> again =
                net.block("c", {net.layer_scale("b", passed[1], 1), passed[0]});
            return net.add(again[0], again[1]);
          },
      .custom_loss =
          [](Net& net, Activation output, Activation target) {
            return net.layer(
                "worst", "amax",
                {net.layer("size", "abs", {net.layer("error", "subtract", {output, target})})});
          },
      .target = {.channels = 2}};
  for (const char* layout : {"dp=1", "dp=2,pp=3", "tp=2,split-grains=1"}) {
    Session session(model, {"--batch-size 2 --grain 1", layout});
    session.set_weight("a.weight", Floats{2});
    // The outputs are 3 and 6, and their worst errors 2 and -4.
    EXPECT_EQ(session.step(Floats{1, 2}, Floats{1, 4, 5, 10}).loss, 3);
    EXPECT_EQ(session.gradient("a.weight"), Floats{-0.5F});
    EXPECT_EQ(session.gradient("b.gamma"), Floats{-0.5F});
  }
}

TEST(Session, DrawsUniformAndNormalNumbersForEachSample) {
  const auto moments = [](const char* op) {
    const auto forward = [&](Net& net, Activation x) {
      return net.layer(
          "sum", "add",
          {net.layer_scale("zero", x), net.layer("drawn", op, {}, R"({"shape": [5001]})")});
    };
    const Floats drawn = Session({{}, Loss::Sum, forward}, {"--batch-size 2"}).predict(Floats(2));
    EXPECT_FALSE(std::equal(drawn.begin(), drawn.begin() + 8, drawn.begin() + 5001));
    const auto count = static_cast<double>(drawn.size());
    return std::pair(std::reduce(drawn.begin(), drawn.end(), 0.0) / count,
                     std::transform_reduce(drawn.begin(), drawn.end(), drawn.begin(), 0.0) / count);
  };
  // Within four standard errors.
  EXPECT_NEAR(moments("uniform").first, 0.5, 0.012);
  EXPECT_NEAR(moments("uniform").second, 1.0 / 3, 0.012);
  EXPECT_NEAR(moments("normal").first, 0, 0.04);
  EXPECT_NEAR(moments("normal").second, 1, 0.057);
}

TEST(Session, TakesParameterGroups) {
  const ModelDefinition model{{}, Loss::Sum, [](Net& net, Activation x) {
                                x = net.linear("a", x, 1, {.bias = false});
                                x = net.layer_scale("b", net.block("b", x), 1);
                                return net.linear("c", net.block("c", x), 1);
                              }};
  Session session(
      model,
      {"--batch-size 1 --lr 0.5 --weight-decay 0.5 --layer-decay 0.5 --freeze c.w* --no-decay b.*",
       "pp=3"});
  for (const char* name : {"a.weight", "c.weight", "c.bias"}) session.set_weight(name, Floats{1});
  session.step(Floats{1});  // every gradient is 1
  EXPECT_EQ(session.weight("a.weight"), Floats{1 - 0.125F * 1.5F});
  EXPECT_EQ(session.weight("b.gamma"), Floats{1 - 0.25F});
  EXPECT_EQ(session.weight("c.weight"), Floats{1});
  EXPECT_EQ(session.weight("c.bias"), Floats{1 - 0.5F * 1.5F});
  EXPECT_TRUE(throws([&] { session.gradient("c.weight"); }, {"c.weight is frozen"}));
}

TEST(Session, GoesOnFromAStateInAnotherLayout) {
  const std::string job =
      "--batch-size 4 --grain 2 --opt adam --sched cosine --steps 6 --precision fp16 "
      "--initial-loss-scale 64";
  const std::vector labels{0, 1, 2, 3};
  const auto train = [&](Session& session, unsigned first, unsigned end) {
    for (unsigned step = first; step < end; ++step)
      session.step(random_floats(4 * 72, step), labels);
  };
  Session unbroken(kEverything, {job});
  train(unbroken, 0, 6);
  Session before(kEverything, {job, "dp=2,zero=3"});
  train(before, 0, 3);
  Session after(kEverything, {job, "tp=2,pp=2,offload=optimizer"});
  after.load_state(before.state());
  train(after, 3, 6);
  EXPECT_TRUE(after.state() == unbroken.state());
  EXPECT_FALSE(after.state() == before.state());
}

TEST(Session, RefusesBadArgumentsAndGoesOn) {
  Session session(kLine, {"--batch-size 2"});
  const TrainingState start = session.state();
  EXPECT_TRUE(throws([&] { session.step(Floats(3), Floats(2)); }, {"2 inputs", "3"}));
  EXPECT_TRUE(
      throws([&] { session.step(Floats(6), Floats(3)); }, {"batch of 3", "other_batch_sizes"}));
  EXPECT_TRUE(throws([&] { session.step(Floats(4), Floats(1)); }, {"need 2"}));
  EXPECT_TRUE(throws([&] { session.step(Floats(4)); }, {"a target for each output"}));
  ModelDefinition classifier = kLine;
  classifier.loss = Loss::CrossEntropy;
  EXPECT_TRUE(
      throws([&] { Session(classifier, {"--batch-size 2"}).step(Floats(4), std::vector{0, 7}); },
             {"label 7"}));
  EXPECT_TRUE(throws([&] { session.weight("fit"); }, {"no weight fit"}));
  EXPECT_TRUE(throws([&] { session.gradient("fit.bias"); }, {"before the first step"}));
  EXPECT_TRUE(throws([&] { session.set_weight("fit.bias", Floats(2)); }, {"1 elements"}));
  EXPECT_TRUE(throws([&] { session.load_state({}); }, {"lacks fit.weight"}));
  TrainingState odd = start;
  odd.steps = -1;
  EXPECT_TRUE(throws([&] { session.load_state(odd); }, {"negative count"}));
  odd = start;
  odd.loss_scale = 3;
  EXPECT_TRUE(throws([&] { session.load_state(odd); }, {"power of two"}));
  EXPECT_TRUE(session.state() == start);
  EXPECT_TRUE(
      throws<RunError>([&] { session.step(Floats(4, std::nanf("")), Floats(2)); }, {"not finite"}));
  EXPECT_TRUE(throws([] { Session(kLine, {"--data synthetic"}); }, {"--data", "batch-size"}));
  EXPECT_TRUE(throws([] { Session(kLine, {"--sched cosine"}); }, {"--steps"}));
  EXPECT_TRUE(throws([] { Session(kLine, {"", "pp=2"}); }, {"--pp 2"}));
}

TEST(Net, RefusesWhatCannotBeComputed) {
  const auto refused = [](const Net::Forward& forward,
                          std::initializer_list<std::string_view> parts) {
    return throws([&] { Session({{4, 4, 8}, Loss::Sum, forward}, {}); }, parts);
  };
  EXPECT_TRUE(refused([](Net& net, Activation x) { return net.add(x, net.linear("a", x, 3)); },
                      {"cannot be added"}));
  EXPECT_TRUE(
      refused([](Net& net, Activation x) { return net.linear("a", net.linear("a", x, 3), 3); },
              {"a.weight is used twice"}));
  EXPECT_TRUE(
      refused([](Net& net, Activation x) { return net.batch_norm("n", net.batch_norm("n", x)); },
              {"n.running_mean"}));
  EXPECT_TRUE(refused(
      [](Net& net, Activation x) { return net.add(net.block("b", net.linear("a", x, 8)), x); },
      {"block b", "before its start"}));
  EXPECT_TRUE(refused([](Net& net, Activation x) { return net.self_attention("a", x, 2); },
                      {"embed_tokens"}));
  EXPECT_TRUE(refused([](Net& net, Activation x) { return net.relu(x); }, {"no weights"}));
}

}  // namespace

}  // namespace isotrain
