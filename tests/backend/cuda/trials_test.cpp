// The trials find engines that are wrong.

#include "backend/cuda/trials/trials.h"

#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/merge_trial.h"
#include "ir/scratch/workspace.h"
#include "tests/harness/expect.h"
#include "tests/harness/scoped_variable.h"

namespace isotrain {
namespace {

using cuda::Multiplier;

/// The sum of 11,528 ones, as a weight's gradient, and what was chosen for it.
std::pair<float, EngineChoice> sum_of_ones(Multiplier multiplier, const char* split) {
  const ScopedVariable first_offer("STAND_IN_SPLIT_K", split);
  const std::unique_ptr<Backend> backend = cuda::open(0, multiplier);
  const Shape factor{1, 1, 11528, 2};
  const Kernel kernel{make_op<Conv>(ConvParams{}, Conv::Pass::WeightGradient, true),
                      {{factor, factor}, {{2, 1, 1, 2}}}};
  const Launch launch = backend->compile(kernel);
  const Allocation ones = backend->allocate_device(factor.bytes());
  const Allocation sums = backend->allocate_device(kernel.tiles.outputs[0].bytes());
  const Allocation workspace = backend->allocate_device(kernel.workspace_bytes(DeviceKind::Cuda));
  backend->copy(ones.get(), std::vector(factor.elements(), 1.0F).data(), factor.bytes());
  const std::unique_ptr<Stream> stream = backend->open_stream();
  stream->run({&launch, {ones.get(), ones.get()}, {sums.get()}, workspace.get()});
  stream->drain();
  float sum = 0;
  backend->copy(&sum, sums.get(), sizeof(sum));
  return {sum, backend->engine_choice(kernel).value_or(EngineChoice{})};
}

TEST(Trials, PassOverASplitThatDropsTerms) {
  EXPECT_EQ(sum_of_ones(Multiplier::UntriedVendor, "12").first, 11520);
  const auto [sum, choice] = sum_of_ones(Multiplier::Vendor, "12");
  EXPECT_EQ(sum, 11528);
  EXPECT_TRUE(mentions(choice.wrong, {"split 12 "}));
  EXPECT_TRUE(mentions(choice.engines, {"split 13 "}));
}

TEST(Trials, LeaveTheSumWholeIfAllSplitsAreWrong) {
  const auto [sum, choice] = sum_of_ones(Multiplier::Vendor, "9");
  EXPECT_EQ(sum, 11528);
  EXPECT_TRUE(mentions(choice.engines, {"split 1 "}));
}

TEST(Trials, SeeAnotherOrderInOneSmallGrainOfAMergedCall) {
  const std::unique_ptr<Backend> backend = cuda::open(0, Multiplier::Vendor);
  for (const DType type : {DType::BF16, DType::F16}) {
    for (const Conv::Pass pass : {Conv::Pass::Forward, Conv::Pass::InputGradient}) {
      const auto kernel = [&](int64_t samples) {
        const Shape x{samples, 1, 4, 64, type};
        return Kernel{make_op<Conv>(ConvParams{}, pass, false), {{x, {64, 1, 1, 64, type}}, {x}}};
      };
      const Launch usual = backend->compile(kernel(1));
      const ScopedVariable first_offer("STAND_IN_SPLIT_K", "2");
      const Launch split = backend->compile(kernel(1));
      const auto ending_with = [&](const Launch& last) -> Launch {
        return [&, bytes = kernel(1).tiles.inputs[0].bytes()](const Addresses& at) {
          for (int grain = 0; grain < 3; ++grain) {
            (grain < 2 ? usual : last)({std::array{at.inputs[0] + grain * bytes, at.inputs[1]},
                                        std::array{at.outputs[0] + grain * bytes}, at.workspace,
                                        at.stream});
          }
        };
      };
      cuda::MergeTrial trial(kernel(1), usual, kernel(3));
      EXPECT_TRUE(trial.passes(ending_with(usual)));
      EXPECT_FALSE(trial.passes(ending_with(split)));
      EXPECT_FALSE(trial.passes(ending_with([](const Addresses& /*at*/) {})));
    }
  }
}

TEST(Trials, AnEngineThatWasTunedForAnotherMethodIsLeftOut) {
  const std::unique_ptr<Backend> backend = cuda::open(0, Multiplier::Vendor);
  const Kernel stem{make_op<Conv>(ConvParams{7, 2, 3}, Conv::Pass::Forward, true),
                    {{{2, 8, 8, 3}, {8, 7, 7, 3}}, {{2, 4, 4, 8}}}};
  const std::string usual = backend->engines_for(stem).at(0);
  backend->use_engines({{stem.describe(), "cuDNN eng999"}});  // as version 0.3.0 would name it
  backend->compile(stem);
  EXPECT_EQ(backend->engine_choice(stem).value_or(EngineChoice{}).engines, usual);
  backend->use_engines({{stem.describe(), "folded by cuDNN eng999"}});
  EXPECT_TRUE(throws([&] { backend->compile(stem); }, {"--engines names"}));
}

TEST(Trials, AnEngineForTheWholeGpuCanStillBeNamedForASmallGradient) {
  const std::unique_ptr<Backend> backend = cuda::open(0, Multiplier::Vendor);
  const Shape factor{1, 1, 256, 8, DType::BF16};
  const Kernel kernel{make_op<Conv>(ConvParams{}, Conv::Pass::WeightGradient, false),
                      {{factor, factor}, {{8, 1, 1, 8, DType::BF16}}}};
  const std::vector<std::string> engines = backend->engines_for(kernel);
  ASSERT_EQ(engines.size(), 6U);
  EXPECT_EQ(engines[0], engines[3] + " on 32 multiprocessors");
  for (const std::string& engine : engines) {
    backend->use_engines({{kernel.describe(), engine}});
    backend->compile(kernel);
    EXPECT_EQ(backend->engine_choice(kernel).value_or(EngineChoice{}).engines, engine);
  }
}

TEST(Trials, SeeOneMissingTermOfALongSumIn16Bits) {
  const ScopedVariable first_offer("STAND_IN_SPLIT_K", "2");
  const std::unique_ptr<Backend> backend = cuda::open(0, Multiplier::Vendor);
  for (const int64_t terms : {129, 6401, 409601}) {
    const Shape factor{1, 1, terms, 8, DType::BF16};
    const Kernel kernel{make_op<Conv>(ConvParams{}, Conv::Pass::WeightGradient, false),
                        {{factor, factor}, {{8, 1, 1, 8, DType::BF16}}}};
    backend->compile(kernel);
    EXPECT_TRUE(
        mentions(backend->engine_choice(kernel).value_or(EngineChoice{}).wrong, {"split 2 "}))
        << terms;
  }
}

TEST(Trials, TellAlgorithmsApartByTheirClusters) {
  const Shape factor{1, 1, 8, 8};
  const std::vector<std::string> engines =
      cuda::open(0, Multiplier::Vendor)
          ->engines_for({make_op<Conv>(ConvParams{}, Conv::Pass::WeightGradient, true),
                         {{factor, factor}, {{8, 1, 1, 8}}}});
  ASSERT_EQ(engines.size(), 3U);
  EXPECT_TRUE(mentions(engines[2], {"split 1 ", "cluster 1"}));
}

/// A right kernel, and one that takes the last row of an input for zeros.
class Spoiled : public testing::Test {
 protected:
  Launch right(const Kernel& kernel) const { return backend_->compile(kernel); }

  Launch wrong(const Kernel& kernel, int input) const {
    const Shape shape = kernel.tiles.inputs[input];
    return [=, launch = right(kernel)](const Addresses& at) {
      const std::vector<std::byte> zeros(shape.bytes() / shape.rows());
      cudaMemcpyAsync(at.inputs[input] + shape.bytes() - zeros.size(), zeros.data(), zeros.size(),
                      cudaMemcpyDefault, static_cast<cudaStream_t>(at.stream));
      cudaStreamSynchronize(static_cast<cudaStream_t>(at.stream));
      launch(at);
    };
  }

  std::unique_ptr<Backend> backend_ = cuda::open(0, Multiplier::UntriedVendor);
};

TEST_F(Spoiled, ConvolutionsFailTheirTrials) {
  const ConvParams window{3, 2, 1};
  const Shape x{2, 9, 7, 16, DType::BF16}, weight{24, 3, 3, 16, x.type}, y{2, 5, 4, 24, x.type};
  for (const auto& [pass, tiles] : {std::pair{Conv::Pass::Forward, Signature{{x, weight}, {y}}},
                                    {Conv::Pass::InputGradient, {{y, weight}, {x}}},
                                    {Conv::Pass::WeightGradient, {{y, x}, {weight}}}}) {
    const Conv op(window, pass, false);
    const Kernel kernel{make_op<Conv>(op), tiles};
    const int64_t workspace = kernel.workspace_bytes(DeviceKind::Cuda);
    EXPECT_TRUE(cuda::try_convolution(op, tiles, workspace, right(kernel))) << kernel.describe();
    for (const int input : {0, 1})
      EXPECT_FALSE(cuda::try_convolution(op, tiles, workspace, wrong(kernel, input)))
          << kernel.describe();
  }
}

TEST_F(Spoiled, AttentionFailsItsTrials) {
  const Shape qkv{4, 1, 197, 96, DType::BF16}, y{4, 1, 197, 32, qkv.type}, saved{4, 1, 2, 197};
  for (const auto& [pass, tiles] :
       {std::pair{Attention::Pass::Forward, Signature{{qkv}, {y, saved}}},
        {Attention::Pass::Gradient, {{y, qkv, y, saved}, {qkv}}}}) {
    const Attention op(pass, 16, false);
    const Kernel kernel{make_op<Attention>(op), tiles};
    const int64_t workspace = kernel.workspace_bytes(DeviceKind::Cuda);
    EXPECT_TRUE(cuda::try_attention(op, tiles, qkv.n, workspace, right(kernel)))
        << kernel.describe();
    EXPECT_FALSE(cuda::try_attention(op, tiles, qkv.n, workspace, wrong(kernel, 0)))
        << kernel.describe();
  }
}

}  // namespace
}  // namespace isotrain
