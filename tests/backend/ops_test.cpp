#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <random>
#include <set>

#include "base/numerics/rounding.h"
#include "ir/autodiff.h"
#include "ir/fusion.h"
#include "ir/map_fusion.h"
#include "ir/view_fusion.h"
#include "tests/backend/guarded_call.h"
#include "tests/backend/op_cases.h"
#include "tests/backend/reference.h"
#include "tests/harness/devices.h"
#include "workload/resolved_job.h"

namespace isotrain {
namespace {

using reference::Tensor;
using Ids = std::vector<ValueId>;
using Tensors = std::vector<Tensor>;

/// Builds a case's layer and its gradient, and runs their kernels on random numbers.
class Ops : public testing::TestWithParam<std::tuple<Kernels, Precision, int>> {
 protected:
  static const OpCase& op() { return op_cases()[std::get<int>(GetParam())]; }

  static GraphOptions options() {
    Job job;
    job.max_tp = 1;
    job.precision = std::get<Precision>(GetParam());
    GraphOptions chosen = graph_options(job);
    chosen.frozen = {"frozen.weight", "frozen.bias"};
    return chosen;
  }

  void SetUp() override {
    const Kernels kernels = std::get<Kernels>(GetParam());
    if (!why_absent(kernels).empty()) GTEST_SKIP() << why_absent(kernels);
    backend_ = open_kernels(kernels);
    samples_ = op().inputs[0].n;
    Graph& graph = builder_.graph();
    Ids inputs;
    for (Shape shape : op().inputs) {
      shape.type = options().type;
      inputs.push_back(builder_.input(std::to_string(inputs.size()), shape));
      graph.values.back().differentiable = true;
    }
    builder_.begin_block("first", inputs[0]);
    graph.logits = op().build(builder_, inputs);
    fuse(graph);
    output_ = graph.logits;
    leaves_ = inputs;
    for (ValueId id = 0; id < count_of(graph.values); ++id) {
      if (graph.values[id].role == Role::Parameter && graph.values[id].differentiable)
        leaves_.push_back(id);
    }
    for (const ValueId id : leaves_) arguments_.push_back(randomize(id));
    for (ValueId id = 0; id < count_of(graph.values); ++id) {
      if (graph.values[id].role != Role::Parameter) continue;
      const Parameter& parameter = builder_.parameters()[graph.values[id].parameter];
      if (parameter.group.frozen)
        arguments_.push_back(randomize(id, parameter.name.ends_with("var")));
    }
    seed_ = graph.add(builder_.like(output_));
    upstream_ = randomize(seed_).values;
    run(graph.blocks[0].forward);
  }

  /// Numbers that the precision holds exactly.
  Tensor randomize(ValueId id, bool positive = false) {
    Tensor tensor(builder_.value(id).tile(0, samples_));
    std::vector<float> values(tensor.values.size());
    std::ranges::generate(
        values, [&] { return std::normal_distribution<float>(0.25F, op().deviation)(random_); });
    for (int64_t i = 0; op().without_ties && i < std::ssize(values); ++i) {
      const int64_t row = i / tensor.shape.c;
      const int64_t place =
          row / tensor.shape.w % tensor.shape.h % 3 * 3 + row % tensor.shape.w % 3;
      values[i] = std::round(std::clamp(values[i], -3.0F, 3.0F) * 4) / 4 +
                  static_cast<float>(place + 1) / 64;
    }
    for (float& value : values) value = positive ? std::abs(value) + 0.5F : value;
    round_to(tensor.shape.type, values);
    if (options().tf32) round_to_tf32(values, values.data());
    for (const float bend : op().bends) std::ranges::replace(values, bend, bend / 2);
    std::ranges::copy(values, tensor.values.begin());
    memory_[id] = stored_as(tensor.shape.type, values);
    return tensor;
  }

  void run(const std::vector<Node>& nodes) {
    for (const Node& node : nodes) {
      std::vector<Bytes> inputs;
      inputs.reserve(node.inputs.size());
      for (const ValueId id : node.inputs) inputs.push_back(memory_.at(id));
      const Kernel kernel = builder_.graph().kernel(node, 0, samples_);
      const std::vector<Bytes> outputs = guarded_call(*backend_, kernel, inputs);
      EXPECT_EQ(backend_->engine_choice(kernel).value_or(EngineChoice{}).wrong, "")
          << "fails its trial for " << kernel.describe();
      if (std::get<Kernels>(GetParam()) >= Kernels::PortableStandIn) {
        EXPECT_TRUE(outputs == guarded_call(*open_kernels(Kernels::Cpu), kernel, inputs))
            << kernel.describe() << " lacks the CPU's bits";
      }
      for (size_t i = 0; i < outputs.size(); ++i) memory_[node.outputs[i]] = outputs[i];
    }
  }

  void expect_same_bits_when_fused(Graph& graph, ValueId gradient) {
    const Block& block = graph.blocks[0];
    const size_t nodes = block.forward.size() + block.backward.size();
    fuse_maps(graph);
    fuse_views(graph);
    if (block.forward.size() + block.backward.size() == nodes) return;
    const std::map<ValueId, Bytes> apart = memory_;
    std::erase_if(memory_, [&](const auto& entry) {
      if (entry.first >= count_of(graph.values)) return true;  // of an earlier leaf's gradient
      return entry.first > leaves_.at(op().inputs.size() - 1) && entry.first != seed_ &&
             std::ranges::count(leaves_, entry.first) == 0 &&
             graph.values[entry.first].role != Role::Parameter;
    });
    run(block.forward);
    run(block.backward);
    EXPECT_TRUE(memory_.at(output_) == apart.at(output_) &&
                memory_.at(gradient) == apart.at(gradient));
    memory_ = apart;
  }

  /// Differentiates as if the leaf were the block's input, whose gradient is the one that is kept.
  std::vector<float> gradient_of(ValueId leaf) {
    const Graph forward_only = builder_.graph();
    Graph& graph = builder_.graph();
    graph.values[leaf].role = Role::Activation;
    graph.blocks[0].inputs = {leaf};
    add_backward(graph, output_, seed_);
    run(graph.blocks[0].backward);
    const ValueId result = graph.blocks[0].input_gradients.at(0);
    std::vector<float> gradient = floats_of(options().type, memory_.at(result));
    expect_same_bits_when_fused(graph, result);
    graph = forward_only;
    return gradient;
  }

  /// The derivative of <output, upstream> by one element of an argument, by central differences.
  /// All kinds of kernels get the same arguments, and so share it.
  double derivative(size_t argument, size_t element) const {
    constexpr double kStep = 1e-6;
    static std::map<std::tuple<Precision, int, size_t, size_t>, double> known;
    const auto [entry, is_new] = known.try_emplace(
        {std::get<Precision>(GetParam()), std::get<int>(GetParam()), argument, element});
    if (!is_new) return entry->second;
    const auto at = [&](double shift) {
      Tensors moved = arguments_;
      moved[argument].values[element] += shift;
      return op().expected(moved).values;
    };
    const std::vector<double> above = at(kStep);
    const std::vector<double> below = at(-kStep);
    double sum = 0;
    for (size_t i = 0; i < above.size(); ++i) sum += (above[i] - below[i]) * upstream_[i];
    return entry->second = sum / (2 * kStep);
  }

  /// A sum of n terms errs by about sqrt(n) roundings of its largest value. No sum here is longer
  /// than the largest operand, and the factor allows for a few steps and for the worst element.
  /// A narrower format adds its own unit roundoff, for the result and up to three values on the
  /// way.
  template <class T>
  double tolerance(const std::vector<T>& values) const {
    double largest = 0;
    for (const double value : values) largest = std::max(largest, std::abs(value));
    const double roundoff = std::array{
        0.0, 0x1p-11, 0x1p-8, 0x1p-11}[static_cast<size_t>(std::get<Precision>(GetParam()))];
    return (2 * std::sqrt(arguments_[0].values.size()) * 0x1p-24 + 4 * roundoff) * largest;
  }

  std::unique_ptr<Backend> backend_;
  Builder builder_{Mode::Training, options()};
  std::mt19937 random_{1};
  int64_t samples_ = 0;
  ValueId output_ = kNoValue;
  ValueId seed_ = kNoValue;
  Ids leaves_;
  Tensors arguments_;
  std::vector<double> upstream_;
  std::map<ValueId, Bytes> memory_;
};

TEST_P(Ops, MatchTheReferenceAndItsFiniteDifferences) {
  const Tensor expected = op().expected(arguments_);
  Shape shape = expected.shape;
  shape.type = options().type;
  ASSERT_EQ(builder_.value(output_).tile(0, samples_), shape);
  const std::vector<float> actual = floats_of(options().type, memory_.at(output_));
  const double bound = tolerance(expected.values);
  for (size_t i = 0; i < actual.size(); ++i) ASSERT_NEAR(actual[i], expected.values[i], bound) << i;

  for (size_t argument = 0; argument < leaves_.size(); ++argument) {
    const std::vector<float> gradient = gradient_of(leaves_[argument]);
    ASSERT_EQ(gradient.size(), arguments_[argument].values.size());
    ASSERT_TRUE(std::ranges::all_of(gradient, [](float value) { return std::isfinite(value); }));
    std::set<size_t> elements{0, gradient.size() - 1};
    for (int drawn = 0; drawn < 28; ++drawn) elements.insert(random_() % gradient.size());
    const double slack = tolerance(gradient);
    for (const size_t i : elements) {
      ASSERT_NEAR(gradient[i], derivative(argument, i), slack)
          << "argument " << argument << ", element " << i;
    }
  }
}

std::string op_case_name(const testing::TestParamInfo<Ops::ParamType>& test) {
  const auto& [kernels, precision, index] = test.param;
  return to_string(kernels) +
         std::array{"_fp32_", "_tf32_", "_bf16_", "_fp16_"}[static_cast<size_t>(precision)] +
         op_cases()[index].name;
}

INSTANTIATE_TEST_SUITE_P(Table, Ops,
                         testing::Combine(kAllKernels,
                                          testing::Values(Precision::Fp32, Precision::Tf32,
                                                          Precision::Bf16, Precision::Fp16),
                                          testing::Range(0, count_of(op_cases()))),
                         op_case_name);
INSTANTIATE_TEST_SUITE_P(
    Portable, Ops,
    testing::Combine(testing::Values(Kernels::PortableStandIn, Kernels::PortableGpu),
                     testing::Values(Precision::Fp32), testing::Range(0, count_of(op_cases()))),
    op_case_name);

}  // namespace
}  // namespace isotrain
