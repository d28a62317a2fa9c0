#include <gtest/gtest.h>
#include <isotrain/isotrain.h>

#include <cfenv>
#include <cmath>
#include <future>
#include <random>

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

/// Every kind of layer, with a shared one, a block that only passes its gradient on, and a dead
/// end.
const ModelDefinition kEverything{
    {6, 6, 2}, Loss::CrossEntropy, [](Net& net, Activation x) {
      x = net.conv("stem", net.block("stem", x), 16, {}, {.bias = false, .split = true});
      x = net.max_pool(net.batch_norm("norm", x, true));
      x = net.block("residual", x);
      net.linear("unused", x, 3);
      x = net.batch_norm("norm2", net.conv("conv", x, 16), true, x);
      x = net.multiply(net.layer_scale("scale", x, 0.5), net.gelu(x));
      x = net.concatenate(
          {net.conv("left", x, 5), net.max_pool(net.conv("right", x, 11), {3, 1, 1})});
      x = net.add(
          x,
          net.reshape(net.flatten(net.apply(Nonlinearity::Silu, net.grouped_conv("groups", x, 4))),
                      3, 3, 16));
      x = net.average_pool(net.adaptive_pool(x, 4, 4), {2, 1, 0});
      x = net.embed_tokens(net.block("tokens", x));
      for (const char* block : {"first", "second"}) {
        x = net.block(block, x);
        x = net.add(
            x, net.drop_path(net.self_attention("attention", net.layer_norm("ln", x), 2), 0.2));
        x = net.linear(
            "down", net.dropout(net.linear("up", x, 32, {.split = true, .gelu = true}), 0.1), 16);
      }
      x = net.block("nothing", x);
      x = net.block("head", x);
      return net.linear("head", net.add(net.first_token(x), net.relu(net.mean_pool(x))), 5);
    }};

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
  EXPECT_TRUE(throws([&] { session.step(Floats(4), std::vector{0, 7}); }, {"label 7"}));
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
