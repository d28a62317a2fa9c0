#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "io/safetensors.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"

namespace isotrain {
namespace {

struct Setting {
  const char* name;
  const char* flags;
  const char* layout;
  double roundoff = 0;  ///< of the format, if it is narrower than fp32
  Kernels kernels = Kernels::Cpu;
};

constexpr const char* kSliced = "dp=2,tp=2,pp=2";
constexpr const char* kFp16 = "--precision fp16 --initial-loss-scale 256";

constexpr int kSettingsInFp32 = 5;

const std::array kSettings{
    Setting{"whole", "--max-tp 1", "dp=1"},
    Setting{"sliced", "", kSliced},
    Setting{"streamed", "", "dp=3,pp=2,zero=3,offload=all,recompute=all"},
    Setting{"StandIn", "", kSliced, 0, Kernels::StandIn},
    Setting{"Gpu", "", kSliced, 0, Kernels::Gpu},
    Setting{"tf32", "--precision tf32", kSliced, 0x1p-11},
    Setting{"bf16", "--precision bf16", kSliced, 0x1p-8},
    Setting{"fp16", kFp16, kSliced, 0x1p-11},
    Setting{"StandIn_bf16", "--precision bf16", kSliced, 0x1p-8, Kernels::StandIn},
    Setting{"Gpu_bf16", "--precision bf16", kSliced, 0x1p-8, Kernels::Gpu}};

/// The fixtures come from PyTorch in float64 (tests/fixtures/pytorch/make_fixtures.py), so all of
/// the error is ours. "tied" has shared weights, and a norm that is clipped in every step.
class PyTorch : public testing::TestWithParam<std::tuple<const char*, int>> {
 protected:
  /// A sum of n fp32 terms errs by about sqrt(n) roundings, and the longest here has 12 x 14 x 14.
  /// A narrower format rounds a layer's input, weight and output. Errors add up in quadrature over
  /// at most 25 layers, forward and back.
  double bound() const {
    return std::sqrt(2 * 25) *
           (std::sqrt(12 * 14 * 14) * 0x1p-24 + std::sqrt(3) * setting_.roundoff);
  }

  /// In a narrow format some ReLUs and maxima switch, and each changes a whole term of the
  /// gradient.
  /// No bound follows from the format then. So a ResNet's gradient as a whole, and what follows
  /// from it, may err twice as much as PyTorch's own does with as many bits of mantissa.
  /// mixed_precision_test.cpp has the tight check of its gradients and updates.
  bool switches() const { return setting_.roundoff > 0 && model_ != "vit" && model_ != "tied"; }
  double trained_bound(const std::string& error = "_error") const {
    return switches()
               ? 2 * expected_.read((setting_.roundoff > 0x1p-11 ? "bf16" : "fp16") + error)[0]
               : bound();
  }

  template <class T>
  static testing::AssertionResult close(const std::vector<T>& actual,
                                        const std::vector<float>& expected, double share) {
    if (actual.size() != expected.size())
      return testing::AssertionFailure() << "the lengths differ";
    double largest = 0;
    for (const double value : expected) largest = std::max(largest, std::abs(value));
    for (size_t i = 0; i < actual.size(); ++i) {
      if (!(std::abs(actual[i] - expected[i]) <= share * largest)) {
        return testing::AssertionFailure() << "element " << i << " is " << actual[i] << ", not "
                                           << expected[i] << "; the largest is " << largest;
      }
    }
    return testing::AssertionSuccess();
  }

  static std::vector<float> logits(LocalRun& run) {
    const Batch batch = run.work.evaluation_batch(run.work.data.eval->size());
    std::vector<int> samples(batch.samples());
    std::iota(samples.begin(), samples.end(), 0);
    run.trainer.executor().stage(batch, evaluation_feed(run.work, *run.work.data.eval, samples));
    run.trainer.executor().run({.averaged = run.work.reports_both_weights()});
    return run.trainer.executor().logits();
  }

  /// Compares each parameter's gradient or value with the tensor of its name in a file. Then all
  /// together, and a value by its change, since weights that were never updated are close too.
  void expect_tensors(LocalRun& run, const char* file, TensorId::Kind kind,
                      bool statistics = false) const {
    const WeightFile theirs(folder_ + file, run.work.model.architecture);
    const std::vector<Parameter>& parameters = run.work.network->parameters;
    const bool values = kind == TensorId::Kind::Value;
    const auto read = [](const WeightFile& from, const Parameter& parameter) {
      return from.read(parameter).value_or(std::vector<float>{});
    };
    double squared_error = 0;
    double squared_change = 0;
    double squared_length = 0;
    for (int i = 0; i < count_of(parameters); ++i) {
      if (parameters[i].statistic != statistics || (!values && !parameters[i].trains())) continue;
      const std::vector<float> ours = run.tensor(i, kind);
      const std::vector<float> expected = read(theirs, parameters[i]);
      const std::vector<float> start =
          values ? read(*run.work.weights, parameters[i]) : std::vector<float>(ours.size());
      EXPECT_TRUE(switches() || close(ours, expected, bound()))
          << file << ": " << parameters[i].name << ": " << close(ours, expected, bound()).message();
      for (size_t j = 0; j < ours.size(); ++j) {
        squared_error += std::pow(ours[j] - expected.at(j), 2);
        squared_change += std::pow(expected[j] - start.at(j), 2);
        squared_length += std::pow(expected[j], 2);
      }
    }
    if (squared_length == 0) return;  // a model without statistics
    // Each of five updates rounds the weight to fp32, and so does the fixture.
    const double share = trained_bound(values && !statistics ? "_change_error" : "_error") +
                         std::sqrt(6 * squared_length / squared_change) * 0x1p-24;
    const double error = std::sqrt(squared_error / squared_change);
    if (!statistics)
      RecordProperty(values ? "weight_error" : "gradient_error", fmt::format("{:.2g}", error));
    EXPECT_LE(error, share) << file;
    EXPECT_LT(share, 0.75) << "a tensor that was never computed or updated errs by 1";
  }

  std::string model_ = std::get<0>(GetParam());
  Setting setting_ = kSettings[std::get<1>(GetParam())];
  std::string folder_ = fixture("pytorch/" + model_);
  SafetensorsReader expected_{folder_ + "/expected.safetensors"};
};

TEST_P(PyTorch, LogitsGradientsAndFiveStepsMatch) {
  if (!why_absent(setting_.kernels).empty()) GTEST_SKIP() << why_absent(setting_.kernels);

  const Job job = job_from(
      fmt::format("--data fashion-mnist-sample --model tied_mlp {}", setting_.flags),
      {model_ == "tied" ? "--init" : "--model", folder_, "--config", folder_ + "/job.toml"});
  LocalRun run(job, parse_layout(setting_.layout), setting_.kernels);
  EXPECT_TRUE(close(logits(run), expected_.read("first_logits"), bound()));

  run.step();
  EXPECT_TRUE(close(run.trainer.log().train.loss, {expected_.read("losses")[0]}, bound()));
  expect_tensors(run, "/first_gradients.safetensors", TensorId::Kind::Gradient);

  const Log& log = run.finish();
  EXPECT_TRUE(close(log.train.loss, expected_.read("losses"), trained_bound()));
  EXPECT_TRUE(close(log.train.grad_norm, expected_.read("gradient_norms"), trained_bound()));
  EXPECT_TRUE(close(run.work.reports_both_weights() ? log.eval.other_loss : log.eval.loss,
                    expected_.read("test_loss"), trained_bound()));
  EXPECT_TRUE(close(logits(run), expected_.read("last_logits"), trained_bound()));
  expect_tensors(run, "/last_weights.safetensors", TensorId::Kind::Value);
  expect_tensors(run, "/last_weights.safetensors", TensorId::Kind::Value, true);
  EXPECT_GT(std::ranges::min(log.train.grad_norm), run.work.job.clip_grad.value_or(0));
}

std::string fixture_case_name(const testing::TestParamInfo<PyTorch::ParamType>& test) {
  return std::get<0>(test.param) + std::string("_") + kSettings[std::get<1>(test.param)].name;
}

INSTANTIATE_TEST_SUITE_P(Fixtures, PyTorch,
                         testing::Combine(testing::Values("basic", "bottleneck", "vit", "tied"),
                                          testing::Range(0, count_of(kSettings))),
                         fixture_case_name);

// "lamb" is timm's optimizer on timm's ViT with LayerScale, in timm's groups, and partly frozen.
// "resnext" has ResNet-D's stem and shortcuts, timm's binary cross-entropy and its average of the
// weights. "muon" is timm's optimizer on a DeiT III with registers, and "dinov2" is transformers'.
INSTANTIATE_TEST_SUITE_P(InFp32, PyTorch,
                         testing::Combine(testing::Values("lars", "lamb", "frozen", "resnext",
                                                          "muon", "dinov2"),
                                          testing::Range(0, kSettingsInFp32)),
                         fixture_case_name);

// THOR's blocks follow the slices, so its fixture does not hold for the first setting.
INSTANTIATE_TEST_SUITE_P(Thor, PyTorch,
                         testing::Combine(testing::Values("thor"),
                                          testing::Range(1, kSettingsInFp32)),
                         fixture_case_name);

}  // namespace
}  // namespace isotrain
