// The real cuDNN plans every convolution and attention of the standard models, for described GPUs.
// Each plan is then carried out from its own descriptors in a sample of its result.

#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>
#include <random>

#include "backend/cuda/cuda_backend.h"
#include "base/numerics/rounding.h"
#include "ir/ops/attention.h"
#include "ir/ops/grouped_conv.h"
#include "ir/scratch/workspace.h"
#include "tests/harness/expect.h"
#include "tests/harness/model_kernels.h"
#include "tests/harness/scoped_variable.h"
#include "tests/stand_in/cudnn/library.h"

namespace isotrain {

namespace {

using stand_in::sampled_place;

constexpr std::array kResnets{"resnet18", "resnet34", "resnet50", "resnet101", "resnet152"};
constexpr std::array kVits{"vit_tiny_patch16_224",  "vit_small_patch16_224",
                           "vit_base_patch16_224",  "vit_large_patch16_224",
                           "vit_large_patch16_384", "vit_huge_patch14_224"};

/// The inputs of all kernels lie in one buffer, which repeats after a prime number of elements.
constexpr int64_t kPeriod = 1000003;
constexpr int64_t kSecondInput = 4096;  ///< in elements
constexpr int64_t kLargestOperandBytes = int64_t{1} << 30;
constexpr int64_t kLargestWorkspaceBytes = int64_t{3} << 30;

class CudnnPlans : public testing::TestWithParam<std::tuple<const char*, const char*>> {
 protected:
  void SetUp() override {
    backend_ = cuda::open(0, cuda::Multiplier::UntriedVendor);
    if (!backend_->name().ends_with(std::get<0>(GetParam())))
      GTEST_SKIP() << "the stand-in is one GPU in a process; ctest gives each test its own";
    stream_ = backend_->open_stream();
    stand_in::sample_graphs(&launched_);
    std::mt19937 random(1);
    std::ranges::generate(period_, [&] { return std::normal_distribution<float>()(random); });
    round_to(type_, period_);
    round_to_tf32(period_, period_.data());
    std::vector<std::byte> stored(kPeriod * bytes_of(type_));
    narrow(type_, period_, stored.data());
    inputs_ = backend_->allocate_device(kLargestOperandBytes + std::ssize(stored));
    for (int64_t at = 0; at < kLargestOperandBytes; at += std::ssize(stored))
      backend_->copy(inputs_.get() + at, stored.data(), std::ssize(stored));
    workspace_ = backend_->allocate_device(kLargestWorkspaceBytes);
  }

  void TearDown() override { stand_in::sample_graphs(nullptr); }

  template <class Op>
  KernelSet kernels_of(std::span<const char* const> models) const {
    KernelSet kernels;
    for (const char* model : models) {
      for (const int slices : {1, 2, 4}) {
        kernels.merge(gemm_kernels(
            fmt::format("--model {} --precision {} --max-tp {}", model, precision_, slices),
            {8, 16, 32, 64, 128, 256}));
      }
    }
    std::erase_if(kernels, [](const auto& entry) {
      return dynamic_cast<const Op*>(entry.second.op.get()) == nullptr;
    });
    return kernels;
  }

  /// Runs a kernel, which must be cuDNN's alone, and checks what cuDNN says of its plans.
  void run(const Kernel& kernel, std::vector<std::byte*> inputs, std::vector<std::byte*> outputs) {
    const Launch launch = backend_->compile(kernel);
    const EngineChoice choice = backend_->engine_choice(kernel).value_or(EngineChoice{});
    ASSERT_EQ(choice.fallback, "");
    launched_.clear();
    stream_->run({&launch, std::move(inputs), std::move(outputs), workspace_.get()});
    stream_->drain();
    ASSERT_FALSE(launched_.empty());
    for (const stand_in::LaunchedPlan& plan : launched_) {
      EXPECT_TRUE(plan.deterministic) << choice.engines;
      EXPECT_TRUE(precision_ == "fp32" ? !plan.tensor_cores
                                       : plan.tensor_cores || !needs_tensor_cores_)
          << choice.engines;
      EXPECT_LE(plan.workspace_end - workspace_.get(), kernel.workspace_bytes(DeviceKind::Cuda));
    }
    plans_ += count_of(launched_);
  }

  /// Reads a line of a result, and leaves NaN there for the next kernel.
  std::vector<float> take(std::byte* result, int64_t first, int64_t length, DType type) const {
    std::vector<std::byte> stored(length * bytes_of(type));
    backend_->copy(stored.data(), result + first * bytes_of(type), std::ssize(stored));
    std::vector<float> values(length);
    widen(type, stored.data(), values);
    std::ranges::fill(stored, std::byte{0xFF});
    backend_->copy(result + first * bytes_of(type), stored.data(), std::ssize(stored));
    return values;
  }

  double input(int operand, int64_t element) const {
    return period_[(operand * kSecondInput + element) % kPeriod];
  }
  std::byte* address_of_input(int operand) const {
    return inputs_.get() + operand * kSecondInput * bytes_of(type_);
  }
  double roundoff() const {
    return type_ == DType::BF16 ? 0x1p-8 : type_ == DType::F16 ? 0x1p-11 : 0x1p-15;
  }

  ScopedVariable gpu_{"STAND_IN_GPU", std::get<0>(GetParam())};
  std::string precision_ = std::get<1>(GetParam());
  DType type_ = precision_ == "bf16" ? DType::BF16 : precision_ == "fp16" ? DType::F16 : DType::F32;
  std::vector<float> period_ = std::vector<float>(kPeriod);
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<Stream> stream_;
  Allocation inputs_, workspace_;
  std::vector<stand_in::LaunchedPlan> launched_;
  int plans_ = 0;
  bool needs_tensor_cores_ = true;
};

class ConvolutionPlans : public CudnnPlans {
 protected:
  using Index = std::array<int64_t, 4>;  ///< as in a Shape

  static int64_t offset(const Shape& shape, const Index& at) {
    return ((at[0] * shape.h + at[1]) * shape.w + at[2]) * shape.c + at[3];
  }

  /// One element of a result by the definition, and the root of its terms' squares.
  std::pair<double, double> expected(const Conv& op, const Signature& tiles,
                                     const Index& at) const {
    const Conv::Shapes shapes = op.shapes(tiles);
    const ConvParams& window = op.window;
    double sum = 0;
    double squares = 0;
    const int64_t group_outputs = shapes.y.c * shapes.weight.c / shapes.x.c;
    // y[n, p, q, k] has the term x[n, h, w, the group's channel c] weight[k, r, s, c].
    const auto add = [&](int64_t n, int64_t p, int64_t q, int64_t k, int64_t r, int64_t s,
                         int64_t c) {
      const int64_t h = p * window.stride - window.padding + r;
      const int64_t w = q * window.stride - window.padding + s;
      if (h < 0 || h >= shapes.x.h || w < 0 || w >= shapes.x.w) return;
      if (op.pass == Conv::Pass::InputGradient && (h != at[1] || w != at[2])) return;
      const int64_t x = offset(shapes.x, {n, h, w, k / group_outputs * shapes.weight.c + c});
      const int64_t first = op.pass == Conv::Pass::Forward ? x : offset(shapes.y, {n, p, q, k});
      const int64_t second =
          op.pass == Conv::Pass::WeightGradient ? x : offset(shapes.weight, {k, r, s, c});
      const double term = input(0, first) * input(1, second);
      sum += term;
      squares += term * term;
    };
    const int64_t size = window.size;
    if (op.pass == Conv::Pass::Forward) {
      for (int64_t i = 0; i < size * size * shapes.weight.c; ++i)
        add(at[0], at[1], at[2], at[3], i % size, i / size % size, i / size / size);
    } else if (op.pass == Conv::Pass::InputGradient) {
      for (int64_t i = 0; i < size * size * group_outputs; ++i) {
        const int64_t p = (at[1] + window.padding - i % size) / window.stride;
        const int64_t q = (at[2] + window.padding - i / size % size) / window.stride;
        if (p < shapes.y.h && q < shapes.y.w)
          add(at[0], p, q, at[3] / shapes.weight.c * group_outputs + i / size / size, i % size,
              i / size % size, at[3] % shapes.weight.c);
      }
    } else {
      for (int64_t row = 0; row < shapes.y.n * shapes.y.h; ++row) {
        for (int64_t q = 0; q < shapes.y.w; ++q)
          add(row / shapes.y.h, row % shapes.y.h, q, at[0], at[1], at[2], at[3]);
      }
    }
    return {sum, std::sqrt(squares)};
  }

  /// Returns whether the element that it has checked has any terms.
  bool check(const Kernel& kernel, const Conv& op, std::byte* output) {
    SCOPED_TRACE(kernel.describe());
    run(kernel, {address_of_input(0), address_of_input(1)}, {output});
    const Shape& result = kernel.tiles.outputs[0];
    Index at{result.n - 1, sampled_place(result.h), sampled_place(result.w), 0};
    const std::vector<float> line = take(output, offset(result, at), result.c, type_);
    at[3] = plans_ % result.c;
    const auto [value, spread] = expected(op, kernel.tiles, at);
    EXPECT_NEAR(line[at[3]], value, roundoff() * (std::abs(value) + spread));
    return spread > 0;
  }
};

/// Layers of ConvNeXt-T, MobileNetV3, EfficientNet, RegNet and ResNeXt, at the default grain.
std::vector<Kernel> grouped_kernels(DType type, bool tf32) {
  struct Layer {
    int64_t side, channels, group;
    ConvParams window;
  };
  std::vector<Kernel> kernels;
  for (const auto& [side, channels, group, window] : {Layer{56, 96, 1, {7, 1, 3}},
                                                      {7, 768, 1, {7, 1, 3}},
                                                      {112, 16, 1, {3, 1, 1}},
                                                      {112, 48, 1, {3, 2, 0, 1}},
                                                      {56, 40, 1, {5, 2, 2}},
                                                      {14, 336, 1, {5, 1, 2}},
                                                      {14, 64, 1, {9, 1, 4}},
                                                      {7, 1056, 24, {3, 1, 1}},
                                                      {56, 64, 16, {3, 2, 1}},
                                                      {56, 64, 4, {3, 1, 1}}}) {
    const Shape x{32, side, side, channels, type};
    const Shape y{x.n, window.positions(side), window.positions(side), channels, type};
    const Shape weight{channels, window.size, window.size, group, type};
    for (const auto& [pass, tiles] : {std::pair(Conv::Pass::Forward, Signature{{x, weight}, {y}}),
                                      {Conv::Pass::InputGradient, {{y, weight}, {x}}},
                                      {Conv::Pass::WeightGradient, {{y, x}, {weight}}}})
      kernels.push_back({make_op<GroupedConv>(Conv(window, pass, tf32)), tiles});
  }
  return kernels;
}

/// Unless the environment asks for another share of the plans.
std::optional<ScopedVariable> build_every(const char* count) {
  if (std::getenv("STAND_IN_BUILD_EVERY") != nullptr) return std::nullopt;
  return std::make_optional<ScopedVariable>("STAND_IN_BUILD_EVERY", count);
}

TEST_P(ConvolutionPlans, AreDeterministicFitAndComputeTheirOp) {
  // Only here does cuDNN compile many of its kernels.
  const bool compiles = precision_ == "tf32" && backend_->name().ends_with("A100");
  const auto fewer_compilations = build_every(compiles ? "7" : "1");
  const Allocation output = backend_->allocate_device(kLargestOperandBytes);
  for (const auto& [name, kernel] : kernels_of<Conv>(kResnets)) {
    const auto& op = static_cast<const Conv&>(*kernel.op);
    EXPECT_TRUE(op.window.pointwise() || check(kernel, op, output.get())) << name;
  }
  EXPECT_GT(plans_, 900);
  RecordProperty("plans", plans_);
}

TEST_P(ConvolutionPlans, OfGroupsAreSoToo) {
  const Allocation output = backend_->allocate_device(kLargestOperandBytes);
  needs_tensor_cores_ = false;
  for (const Kernel& kernel : grouped_kernels(type_, precision_ == "tf32")) {
    const auto& op = static_cast<const GroupedConv&>(*kernel.op);
    if (op.has_strips_on_gpu(kernel.tiles)) continue;
    EXPECT_TRUE(check(kernel, op.conv, output.get()));
  }
}

class AttentionPlans : public CudnnPlans {
 protected:
  using Rows = std::vector<std::vector<double>>;

  /// The last head of the last sample, in one of the groups of channels of an input.
  Rows head(int operand, const Shape& shape, int64_t last_channel, int64_t width) const {
    Rows rows(shape.w, std::vector<double>(width));
    for (int64_t token = 0; token < shape.w; ++token) {
      for (int64_t i = 0; i < width; ++i)
        rows[token][i] =
            input(operand, ((shape.n - 1) * shape.w + token) * shape.c + last_channel - width + i);
    }
    return rows;
  }

  static double dot(const std::vector<double>& a, const std::vector<double>& b) {
    return std::inner_product(a.begin(), a.end(), b.begin(), 0.0);
  }

  /// y, dq, dk and dv of the last token, by the definition.
  static Rows expected(const Rows& q, const Rows& k, const Rows& v, const Rows& dy) {
    const size_t tokens = q.size();
    const double scale = 1 / std::sqrt(q[0].size());
    Rows results(4, std::vector<double>(q[0].size()));
    const auto add = [&](int which, double factor, const std::vector<double>& row) {
      for (size_t i = 0; i < row.size(); ++i) results[which][i] += factor * row[i];
    };
    std::vector<double> weights(tokens);
    std::vector<double> dweights(tokens);
    for (size_t query = 0; query < tokens; ++query) {
      for (size_t key = 0; key < tokens; ++key) {
        weights[key] = std::exp(scale * dot(q[query], k[key]));
        dweights[key] = dot(dy[query], v[key]);
      }
      const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
      const double mean = dot(weights, dweights) / total;
      const auto dscore = [&](size_t key) {
        return scale * weights[key] / total * (dweights[key] - mean);
      };
      add(2, dscore(tokens - 1), q[query]);
      add(3, weights.back() / total, dy[query]);
      for (size_t key = 0; query + 1 == tokens && key < tokens; ++key) {
        add(0, weights[key] / total, v[key]);
        add(1, dscore(key), k[key]);
      }
    }
    return results;
  }

  void expect_line(std::byte* result, int64_t end, const std::vector<double>& line) const {
    const std::vector<float> actual = take(result, end - std::ssize(line), std::ssize(line), type_);
    const double length = std::sqrt(dot(line, line));
    for (size_t i = 0; i < line.size(); ++i)
      ASSERT_NEAR(actual[i], line[i], 2 * roundoff() * length) << i;
  }
};

TEST_P(AttentionPlans, AreDeterministicFitAndComputeTheirOp) {
  const auto fewer_compilations = build_every("17");
  const Allocation y = backend_->allocate_device(kLargestOperandBytes);
  const Allocation saved = backend_->allocate_device(kLargestOperandBytes / 64);
  const Allocation dqkv = backend_->allocate_device(kLargestOperandBytes);
  int in_rounds = 0;
  for (const auto& [name, kernel] : kernels_of<Attention>(kVits)) {
    const auto& op = static_cast<const Attention&>(*kernel.op);
    if (op.pass == Attention::Pass::Forward) continue;
    SCOPED_TRACE(name);
    const std::vector<Shape>& shapes = kernel.tiles.inputs;
    run({make_op<Attention>(Attention::Pass::Forward, op.head_width, op.tf32),
         {{shapes[1]}, {shapes[2], shapes[3]}}},
        {address_of_input(1)}, {y.get(), saved.get()});
    run(kernel, {address_of_input(0), address_of_input(1), y.get(), saved.get()}, {dqkv.get()});
    in_rounds += launched_.size() > 1 ? 1 : 0;

    const int64_t channels = shapes[0].c;
    const auto part = [&, width = op.head_width](int which) {
      return head(1, shapes[1], (which + 1) * channels, width);
    };
    const Rows lines =
        expected(part(0), part(1), part(2), head(0, shapes[0], channels, op.head_width));
    expect_line(y.get(), shapes[2].elements(), lines[0]);
    for (int which = 0; which < 3; ++which)
      expect_line(dqkv.get(), shapes[1].elements() - (2 - which) * channels, lines[which + 1]);
  }
  EXPECT_GT(plans_, 100);
  EXPECT_GT(in_rounds, 0) << "ViT-L/384 at the largest grain";
  RecordProperty("plans", plans_);
}

/// Those of GPT-2, BEiT, Swin and a padded BERT. The op table holds their values to the definition.
TEST_P(AttentionPlans, WithABiasOrAMaskAreDeterministicAndFit) {
  struct Layer {
    int64_t windows, tokens, heads, width;
    AttentionExtras extras;
    Shape bias = {};
    bool is_learned = false;
  };
  const Allocation first = backend_->allocate_device(kLargestOperandBytes);
  const Allocation second = backend_->allocate_device(kLargestOperandBytes / 4);
  for (auto [windows, tokens, heads, width, extras, bias, is_learned] :
       {Layer{1, 1024, 6, 64, {true}},
        {1, 197, 6, 64, {false, true}, {1, 6, 197, 197}, true},
        {16, 49, 3, 32, {false, true}, {32, 48, 49, 49, DType::F32, {3, 16}}, true},
        {1, 128, 6, 64, {false, true, true}, {32, 1, 128, 128}}}) {
    const Shape y{32, windows, tokens, heads * width, type_};
    const Shape qkv{y.n, windows, tokens, 3 * y.c, type_};
    const Shape saved{y.n, windows * heads, tokens};
    bias.type = type_;
    for (auto [pass, tiles] : {std::pair(Attention::Pass::Forward, Signature{{qkv}, {y, saved}}),
                               {Attention::Pass::Gradient, {{y, qkv, y, saved}, {qkv}}}}) {
      if (extras.has_bias) tiles.inputs.push_back(bias);
      const bool gives_scores = is_learned && pass == Attention::Pass::Gradient;
      if (gives_scores) tiles.outputs.push_back({y.n, windows * heads, tokens, tokens, type_});
      const Kernel kernel{make_op<Attention>(pass, width, false, extras), tiles};
      SCOPED_TRACE(kernel.describe());
      if (extras.has_bias && pass == Attention::Pass::Gradient &&
          backend_->name().ends_with("B200")) {
        backend_->compile(kernel);
        EXPECT_TRUE(backend_->engine_choice(kernel)
                        .value_or(EngineChoice{})
                        .fallback.ends_with("with a bias"));
        continue;
      }
      std::vector outputs{first.get(), second.get()};
      outputs.resize(tiles.outputs.size());
      run(kernel, std::vector(tiles.inputs.size(), address_of_input(0)), outputs);
    }
  }
}

/// What is chosen for a forward convolution of 64 channels in bf16.
EngineChoice choice_of_forward_tile() {
  const Shape x{1, 4, 4, 64, DType::BF16};
  const Kernel kernel{make_op<Conv>(ConvParams{3, 1, 1}, Conv::Pass::Forward, false),
                      {{x, {64, 3, 3, 64, DType::BF16}}, {x}}};
  const std::unique_ptr<Backend> backend = cuda::open(0, cuda::Multiplier::Vendor);
  backend->compile(kernel);
  return backend->engine_choice(kernel).value_or(EngineChoice{});
}

TEST(HoppersEngines, ComeFirstForAForwardTileAndAreNamedIfWrong) {
  const EngineChoice usual = choice_of_forward_tile();
  EXPECT_TRUE(mentions(usual.engines, {"cuDNN eng62_", " on 128 multiprocessors"}));
  EXPECT_EQ(usual.wrong, "");

  const ScopedVariable fault("STAND_IN_FAULT", "cudnnEngine:62");
  const EngineChoice other = choice_of_forward_tile();
  EXPECT_TRUE(mentions(other.wrong, {"cuDNN eng62_"}));
  EXPECT_TRUE(mentions(other.engines, {"cuDNN eng"}));
  EXPECT_FALSE(mentions(other.engines, {"multiprocessors"}));
  EXPECT_EQ(other.fallback, "");
}

const auto kGpus = testing::Values("A100", "H100", "B200");

std::string case_name(const testing::TestParamInfo<CudnnPlans::ParamType>& test) {
  return fmt::format("{}_{}", std::get<0>(test.param), std::get<1>(test.param));
}

INSTANTIATE_TEST_SUITE_P(Cudnn, ConvolutionPlans,
                         testing::Combine(kGpus, testing::Values("fp32", "tf32", "bf16", "fp16")),
                         case_name);
// cuDNN has fused attention only in 16 bits.
INSTANTIATE_TEST_SUITE_P(Cudnn, AttentionPlans,
                         testing::Combine(kGpus, testing::Values("bf16", "fp16")), case_name);

}  // namespace
}  // namespace isotrain
