#include "ir/optim/step_ops.h"

#include <gtest/gtest.h>

#include <cmath>
#include <random>

#include "base/numerics/fixed_point.h"
#include "base/numerics/pages.h"
#include "ir/ops/add.h"
#include "ir/ops/channels.h"
#include "ir/ops/convert.h"
#include "ir/ops/dropout.h"
#include "ir/ops/loss.h"
#include "ir/ops/normalize.h"
#include "ir/ops/pool.h"
#include "ir/step_control.h"
#include "tests/backend/guarded_call.h"
#include "tests/harness/devices.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

using Floats = std::vector<float>;

/// The ops that have no gradient, on every backend.
class StepOps : public testing::TestWithParam<Kernels> {
 protected:
  void SetUp() override {
    if (!why_absent(GetParam()).empty()) GTEST_SKIP() << why_absent(GetParam());
    backend_ = open_kernels(GetParam());
  }

  std::vector<Bytes> call(const Kernel& kernel, const std::vector<Bytes>& inputs,
                          const std::vector<Bytes>& outputs = {}) {
    return guarded_call(*backend_, kernel, inputs, outputs);
  }

  /// What offload needs: the very bits that the host's kernel gives.
  void expect_bits_of_the_host(const Kernel& kernel, const std::vector<Bytes>& inputs,
                               const std::vector<Bytes>& outputs) {
    const std::vector<Bytes> results = call(kernel, inputs, outputs);
    EXPECT_TRUE(results == guarded_call(*open_kernels(Kernels::Cpu), kernel, inputs, outputs))
        << kernel.describe();
    EXPECT_FALSE(results == outputs) << kernel.describe() << " did nothing";
  }

  std::pair<std::vector<int64_t>, Faults> accumulate(const Floats& tile, float limit,
                                                     float loss_scale = 1, int uses = 1) {
    const int64_t length = std::ssize(tile);
    const auto outputs = call(
        {make_op<AccumulateGrad>(uses),
         {{flat(length), records<StepControl>()}, {flat(length, DType::I64), records<Faults>()}}},
        {to_bytes(tile), record(StepControl{.gradient_limit = limit, .loss_scale = loss_scale})},
        {to_bytes(std::vector<int64_t>(length, 5)), record(Faults{})});
    return {from_bytes<int64_t>(outputs[0]), from_bytes<Faults>(outputs[1])[0]};
  }

  template <class T>
  static Bytes record(const T& value) {
    return to_bytes(std::vector{value});
  }

  /// Of many magnitudes, so that another order of additions would round otherwise.
  Floats random_floats(int64_t count) {
    Floats values(count);
    for (float& value : values) {
      value = std::normal_distribution<float>()(random_);
      value = std::ldexp(value, -static_cast<int>(random_() % 16));
    }
    return values;
  }

  std::unique_ptr<Backend> backend_;
  std::mt19937 random_{1};
};

TEST_P(StepOps, CrossEntropyMatchesItsDefinitionAndItsDerivative) {
  const Floats logits{2, -1, 0.5F, 90, 90, -90};
  const std::vector labels{2, 1};
  const Shape shape{.n = 2, .c = 3};
  const auto outputs = call(
      {make_op<CrossEntropy>(),
       {{shape, records<StepControl>(), {.n = 2, .type = DType::I32}}, {{.n = 2, .c = 2}, shape}}},
      {to_bytes(logits), record(StepControl{.sample_weight = 0x1p-5F, .loss_scale = 4}),
       to_bytes(labels)});

  const auto loss = [&](size_t sample, size_t moved, double shift) {
    const auto logit = [&](size_t c) { return logits[3 * sample + c] + (c == moved ? shift : 0); };
    return std::log(std::exp(logit(0)) + std::exp(logit(1)) + std::exp(logit(2))) -
           logit(labels[sample]);
  };
  const Floats scores = from_bytes(outputs[0]);
  for (size_t sample = 0; sample < 2; ++sample) {
    EXPECT_FLOAT_EQ(scores[2 * sample], static_cast<float>(loss(sample, 0, 0)));
    EXPECT_EQ(scores[2 * sample + 1], 1) << "a tie goes to the first class";
    for (size_t c = 0; c < 3; ++c) {
      const double derivative = (loss(sample, c, 1e-5) - loss(sample, c, -1e-5)) / 2e-5;
      EXPECT_NEAR(from_bytes(outputs[1])[3 * sample + c], derivative / 8, 0x1p-24);
    }
  }
}

TEST_P(StepOps, SliceTreeAddsPairsAndNotInSequence) {
  std::vector<Bytes> terms;
  for (const float term : {0x1p24F, 0.0F, 1.0F, 1.0F})
    terms.push_back(to_bytes(Floats(2500, term)));
  const auto sum = call({make_op<Add>(), {std::vector(4, flat(2500)), {flat(2500)}}}, terms);
  EXPECT_EQ(from_bytes(sum[0]), Floats(2500, 0x1p24F + 2));
}

TEST_P(StepOps, ChannelsTakingThemUndoesJoiningThem) {
  const Shape left{.n = 2, .c = 1};
  const Shape right{.n = 2, .c = 2};
  const Shape whole{.n = 2, .c = 3};
  const auto joined = call({make_op<Concatenate>(), {{left, right}, {whole}}},
                           {to_bytes(Floats{1, 4}), to_bytes(Floats{2, 3, 5, 6})});
  EXPECT_EQ(from_bytes(joined[0]), (Floats{1, 2, 3, 4, 5, 6}));
  EXPECT_EQ(from_bytes(call({make_op<TakeChannels>(1), {{whole}, {right}}}, joined)[0]),
            (Floats{2, 3, 5, 6}));
}

TEST_P(StepOps, AccumulateGradAddsWhatLlrintGivesOverTheWholeRange) {
  Floats tile;
  for (uint32_t bits = 0; bits < std::bit_cast<uint32_t>(0x1p19F); bits += 1201) {
    tile.push_back(std::bit_cast<float>(bits | (bits << 31U)));
  }
  const auto [sums, faults] = accumulate(tile, 0x1p19F);
  EXPECT_FALSE(faults.any());
  for (size_t i = 0; i < tile.size(); ++i)
    ASSERT_EQ(sums[i], 5 + std::llrint(tile[i] * 0x1p44)) << tile[i];
}

TEST_P(StepOps, AccumulateGradJudgesTheTile) {
  const auto faults_with = [&](float value) {
    Floats tile(37, 1);
    tile[20] = value;
    const Faults faults = accumulate(tile, 100).second;
    return std::pair(faults.too_large, faults.not_finite);
  };
  using Counts = std::pair<int64_t, int64_t>;
  EXPECT_EQ(faults_with(-99.9F), Counts(0, 0));
  EXPECT_EQ(faults_with(-100), Counts(1, 0));
  EXPECT_EQ(faults_with(std::numeric_limits<float>::infinity()), Counts(0, 1));
  EXPECT_EQ(faults_with(std::nanf("")), Counts(0, 1));
}

TEST_P(StepOps, AccumulateGradUnscalesAndSharesItsRangeAmongUses) {
  EXPECT_EQ(accumulate({1024}, 100, 512).first[0], 5 + (int64_t{2} << 44));
  EXPECT_FALSE(accumulate({1024}, 100, 512).second.any());
  EXPECT_FALSE(accumulate({49}, 100, 1, 2).second.any());
  EXPECT_TRUE(accumulate({50}, 100, 1, 2).second.any());
}

TEST_P(StepOps, SliceTreeRoundsEachNode) {
  // In bf16, 256 + 1 rounds to 256. Unrounded, the sum would be 258.
  const Shape shape = flat(16, DType::BF16);
  std::vector<Bytes> terms;
  for (const float term : {256.0F, 1.0F, 1.0F, 0.0F, 0.0F, 0.0F, 0.0F, 0.0F})
    terms.push_back(stored_as(shape.type, Floats(16, term)));
  EXPECT_EQ(
      floats_of(shape.type, call({make_op<Add>(), {std::vector(8, shape), {shape}}}, terms)[0]),
      Floats(16, 256));
}

TEST_P(StepOps, ConvertRoundsToNearestEven) {
  const auto converted = [&](DType type, const Floats& values) {
    return floats_of(
        type, call({make_op<Convert>(), {{flat(4)}, {flat(4, type)}}}, {to_bytes(values)})[0]);
  };
  EXPECT_EQ(converted(DType::BF16, {257, 259, -257.1F, 1e38F}),
            (Floats{256, 260, -258, 0x1.2cp126F}));
  EXPECT_EQ(converted(DType::F16, {2049, 2051, 0x1.8p-24F, 65520}),
            (Floats{2048, 2052, 0x1p-23F, std::numeric_limits<float>::infinity()}));
}

TEST_P(StepOps, NormalizeGoesByChannel) {
  const Shape pixels{1, 2, 2, 3, DType::U8};
  const auto y =
      call({make_op<Normalize>(std::vector{0.0, 0.5, 1.0}, std::vector{1.0, 0.25, 2.0}),
            {{pixels}, {{1, 2, 2, 3}}}},
           {to_bytes(std::vector<uint8_t>{0, 0, 0, 255, 255, 255, 0, 255, 0, 255, 0, 255})});
  EXPECT_EQ(from_bytes(y[0]), (Floats{0, -2, -0.5F, 1, 2, 0, 0, 2, -0.5F, 1, -2, 0}));
}

TEST_P(StepOps, OutputLossesMatchTheirDefinitions) {
  const Shape shape{.n = 2, .c = 2};
  const Bytes control = record(StepControl{.sample_weight = 0.5F, .loss_scale = 8});
  const auto sum = call({make_op<OutputLoss>(), {{shape, records<StepControl>()}, {shape, shape}}},
                        {to_bytes(Floats{1, 2, 3, -5}), control});
  EXPECT_EQ(from_bytes(sum[0]), (Floats{3, -1, -2, -1}));
  EXPECT_EQ(from_bytes(sum[1]), Floats(4, 8));
  const auto squared =
      call({make_op<OutputLoss>(), {{shape, records<StepControl>(), shape}, {shape, shape}}},
           {to_bytes(Floats{1, 2, 3, -5}), control, to_bytes(Floats{0, 0, 3, -3})});
  EXPECT_EQ(from_bytes(squared[0]), (Floats{2.5F, -1, 2, -1}));
  EXPECT_EQ(from_bytes(squared[1]), (Floats{4, 8, 0, -8}));
}

TEST_P(StepOps, DropoutMasksFollowFromStepSampleAndLayer) {
  constexpr int kLength = 4001;
  const auto mask = [&](const DropRates& rates, int layer, uint32_t step,
                        const std::vector<int>& positions, int length) {
    const Shape shape{.n = std::ssize(positions), .c = length};
    return from_bytes(
        call({make_op<Dropout>(rates, layer),
              {{shape, {.n = shape.n, .type = DType::I32}, records<StepControl>()}, {shape}}},
             {to_bytes(Floats(shape.elements(), 1)), to_bytes(positions),
              record(StepControl{.step = step})})[0]);
  };
  const Floats first = mask({0.75}, 0, 0, {7}, kLength);
  EXPECT_EQ(std::ranges::count(first, 0) + std::ranges::count(first, 4), kLength);
  EXPECT_NEAR(static_cast<double>(std::ranges::count(first, 0)), 0.75 * kLength,
              4 * std::sqrt(kLength * 0.75 * 0.25));
  EXPECT_NE(first, mask({0.75}, 1, 0, {7}, kLength));
  EXPECT_NE(first, mask({0.75}, 0, 1, {7}, kLength));
  EXPECT_NE(first, mask({0.75}, 0, 0, {8}, kLength));
  EXPECT_TRUE(std::ranges::equal(
      first, std::span<const float>(mask({0.75}, 0, 0, {3, 7}, kLength)).last(kLength)));

  std::vector<int> positions(1000);
  std::iota(positions.begin(), positions.end(), 0);
  const Floats paths = mask({.path = 0.5}, 0, 0, positions, 5);
  for (size_t i = 0; i < paths.size(); ++i) ASSERT_EQ(paths[i], paths[i - i % 5]);
  EXPECT_NEAR(static_cast<double>(std::ranges::count(paths, 2)) / 5, 500, 4 * std::sqrt(250));
}

TEST_P(StepOps, TheUpdateHasTheBitsOfTheHost) {
  constexpr int64_t kPages = 77;
  const Shape floats = flat(kPages * kPageElements);
  const Shape sums = flat(floats.c, DType::I64);
  std::vector<uint64_t> fixed;
  for (const float gradient : random_floats(floats.c))
    fixed.push_back(to_fixed(gradient) + random_() % 1000);
  std::vector<PageTag> tags(kPages);
  for (uint32_t i = 0; i < kPages; ++i)
    tags[i] = {3 * i, i % 5 != 0 ? 1U : 0U, i / 30 == 1 ? 1U : 0U, i / 30};
  const Bytes weights = to_bytes(random_floats(floats.c));

  expect_bits_of_the_host({make_op<Accumulate>(), {{sums}, {sums}}}, {to_bytes(fixed)},
                          {to_bytes(fixed)});
  expect_bits_of_the_host(
      {make_op<MeasureGradient>(), {{sums, records<PageTag>(kPages)}, {records<StepTotals>()}}},
      {to_bytes(fixed), to_bytes(tags)}, {record(StepTotals{})});
  expect_bits_of_the_host(
      {make_op<Digest>(), {{floats, records<PageTag>(kPages)}, {records<uint64_t>()}}},
      {weights, to_bytes(tags)}, {record(uint64_t{1})});
  std::vector<Bytes> norms{to_bytes(std::vector<LayerSums>(3))};
  for (const uint32_t which : {0, 1}) {
    const Kernel measure{
        make_op<MeasureLayers>(which),
        {{which == 0 ? floats : sums, records<PageTag>(kPages)}, {records<LayerSums>(3)}}};
    const std::vector<Bytes> inputs{which == 0 ? weights : to_bytes(fixed), to_bytes(tags)};
    expect_bits_of_the_host(measure, inputs, norms);
    norms = call(measure, inputs, norms);
  }
  for (const char* flags : {"", "--momentum 0.9 --no-decay-norm-bias", "--opt adam", "--opt adamw",
                            "--opt lars --momentum 0.9 --nesterov", "--opt lamb"}) {
    const UpdateRule rule = UpdateRule::of(job_from(std::string("--weight-decay 0.01 ") + flags));
    std::vector<Bytes> state(1 + rule.state_tensors, weights);
    if (rule.state_tensors == 2) state[2] = to_bytes(Floats(floats.c, 0.003F));
    Kernel update{
        make_op<Update>(rule),
        {{sums, records<StepControl>(), records<OptimizerClock>(), records<PageTag>(kPages)},
         std::vector(state.size(), floats)}};
    std::vector inputs{to_bytes(fixed), record(StepControl{.rate = 0.03}),
                       record(OptimizerClock{0, 3, 0.729, 0.997, 0.7}), to_bytes(tags)};
    if (rule.norms == NormPhase::OfUpdate) {
      Kernel measure{make_op<MeasureUpdate>(rule), {update.tiles.inputs, {records<LayerSums>(3)}}};
      measure.tiles.inputs.resize(inputs.size() + state.size(), floats);
      std::vector all = inputs;
      all.insert(all.end(), state.begin(), state.end());
      expect_bits_of_the_host(measure, all, norms);
    }
    if (rule.norms != NormPhase::None) {
      update.tiles.inputs.push_back(records<LayerSums>(3));
      inputs.push_back(norms[0]);
    }
    expect_bits_of_the_host(update, inputs, state);
    update.tiles.inputs.push_back(records<double>(3));
    inputs.push_back(to_bytes(std::vector{0.3, 0.7, 1.0}));
    expect_bits_of_the_host(update, inputs, state);
  }
}

TEST_P(StepOps, TotalsAndStatisticsHaveTheBitsOfTheHost) {
  const Shape values = flat(300);
  const Shape sums = records<WideSum>(values.c);
  const Kernel accumulate_stats{make_op<AccumulateStats>(7), {{values}, {sums, records<Faults>()}}};
  const std::vector<Bytes> inputs{to_bytes(random_floats(values.c))};
  const std::vector empty{to_bytes(std::vector<WideSum>(values.c)), record(Faults{})};
  expect_bits_of_the_host(accumulate_stats, inputs, empty);
  expect_bits_of_the_host({make_op<MoveStatistics>(),
                           {{sums, records<StepControl>(), records<OptimizerClock>()}, {values}}},
                          {call(accumulate_stats, inputs, empty)[0],
                           record(StepControl{.samples = 9}), record(OptimizerClock{})},
                          inputs);

  Floats scores = random_floats(200);
  for (size_t i = 1; i < scores.size(); i += 2) scores[i] = static_cast<float>(i % 9) - 1;
  expect_bits_of_the_host(
      {make_op<AccumulateMetrics>(), {{{.n = 100, .c = 2}}, {records<StepTotals>()}}},
      {to_bytes(scores)}, {record(StepTotals{})});

  StepTotals totals;
  totals.squared_norm.add(7);
  for (const int64_t fault : {0, 1}) {
    std::vector<Faults> faults(70);
    faults[67].too_large = fault;
    expect_bits_of_the_host(
        {make_op<CheckOverflowAndClip>(UpdateRule::of(job_from("--opt adam --clip-grad 1"))),
         {{records<Faults>(70), records<StepTotals>()}, {records<OptimizerClock>()}}},
        {to_bytes(faults), record(totals)}, {record(OptimizerClock{})});
  }
}

// The op table has no ties, where a maximum has no derivative.
TEST_P(StepOps, MaxPoolingTakesTheFirstOfEqualValues) {
  const Kernel square{make_op<MaxPool>(ConvParams{2, 2, 0}),
                      {{{1, 2, 2, 1}}, {{1, 1, 1, 1}, {1, 1, 1, 1, DType::U8}}}};
  EXPECT_EQ(call(square, {to_bytes(Floats{-1, -0.0F, 0, 0})})[1], Bytes{std::byte{1}});

  const auto few_values = [&](const Shape& shape) {
    Floats values(shape.elements());
    for (float& value : values) value = std::array{-1.0F, -0.0F, 0.0F, 1.5F}.at(random_() % 4);
    return stored_as(shape.type, values);
  };
  for (const DType type : {DType::F32, DType::BF16, DType::F16}) {
    for (const ConvParams window : {kResNetPool, ConvParams{2, 1, 1}, ConvParams{5, 2, 2}}) {
      for (const int64_t channels : {3, 16}) {
        const Shape x{2, 7, 10, channels, type};
        const Shape y{2, window.positions(x.h), window.positions(x.w), channels, type};
        const Shape taps{y.n, y.h, y.w, y.c, DType::U8};
        const Kernel forward{make_op<MaxPool>(window), {{x}, {y, taps}}};
        const std::vector<Bytes> images{few_values(x)};
        expect_bits_of_the_host(forward, images, {});
        expect_bits_of_the_host({make_op<MaxPoolGradient>(window), {{y, taps}, {x}}},
                                {few_values(y), call(forward, images)[1]}, {});
      }
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Table, StepOps, kAllKernels,
                         [](const auto& test) { return to_string(test.param); });

}  // namespace
}  // namespace isotrain
