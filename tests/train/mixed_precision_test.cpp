#include <fmt/format.h>
#include <gtest/gtest.h>

#include <cmath>
#include <numeric>

#include "ir/step_control.h"
#include "tests/backend/guarded_call.h"
#include "tests/harness/files.h"
#include "tests/harness/local_run.h"

// In 16 bits some ReLUs and maxima switch, so a ResNet's gradient has no bound against one that
// comes from another forward pass. Here the reference is given the same forward pass: each op of
// that is compared with its fp32 twin on the same inputs, and the backward pass is then run in fp32
// on the activations that were saved. pytorch_test.cpp compares the fp32 kernels with PyTorch.

namespace isotrain {
namespace {

using Floats = std::vector<float>;

constexpr int kGrainSamples = 12;
constexpr float kFixedLossScale = 256;

bool is_narrow(DType type) { return type == DType::BF16 || type == DType::F16; }

double relative_distance(const Floats& ours, const Floats& theirs) {
  double error = 0;
  double length = 0;
  for (size_t i = 0; i < theirs.size(); ++i) {
    error += std::pow(ours.at(i) - theirs[i], 2);
    length += std::pow(theirs[i], 2);
  }
  return error == 0 ? 0 : std::sqrt(error / length);
}

/// Runs the training graph on one grain, node by node. It keeps 16-bit values widened to fp32.
class WidenedStep {
 public:
  WidenedStep(LocalRun& run, int step, double roundoff)
      : run_(run),
        graph_(run.work.network->training),
        roundoff_(roundoff),
        tiles_(graph_.values.size()) {
    read_inputs(step);
    read_weights();
    for (const Block& block : graph_.blocks) {
      for (const Node& node : block.forward) apply(node, true);
    }
    for (int block = count_of(graph_.blocks) - 1; block >= 0; --block) {
      for (const Node& node : graph_.blocks[block].backward) apply(node, false);
    }
  }

  Floats gradient(int index) const {
    const Parameter& parameter = run_.work.network->parameters[index];
    const auto found = std::ranges::find_if(graph_.values, [&](const Value& value) {
      return value.role == Role::Gradient && value.parameter == index;
    });
    Floats logical(parameter.shape.elements());
    for (int slice = 0; slice < parameter.slices(); ++slice)
      parameter.insert(slice, from_bytes(tiles_.at(found - graph_.values.begin())[slice]), logical);
    for (float& each : logical) each /= kFixedLossScale;
    return logical;
  }

 private:
  void read_inputs(int step) {
    std::vector<int> samples(kGrainSamples);
    std::iota(samples.begin(), samples.end(), step * kGrainSamples);
    for (const auto& [name, write] : training_feed(run_.work, samples, step)) {
      const ValueId id = graph_.input(name);
      if (id == kNoValue) continue;
      const int64_t size = graph_.values[id].tile(0, 1).bytes();
      Bytes& bytes = tiles_[id].emplace_back(size * kGrainSamples);
      for (int i = 0; i < kGrainSamples; ++i) write(i, std::span(bytes).subspan(i * size, size));
    }
  }

  void read_weights() {
    const StepControl control{.samples = kGrainSamples,
                              .sample_weight = 1.0F / kGrainSamples,
                              .loss_scale = kFixedLossScale};
    for (ValueId id = 0; id < count_of(graph_.values); ++id) {
      const Value& value = graph_.values[id];
      if (value.role == Role::Control) tiles_[id] = {to_bytes(std::vector{control})};
      if (value.role != Role::Parameter) continue;
      const Floats master = run_.tensor(value.parameter);
      for (int slice = 0; slice < count_of(value.tiles); ++slice) {
        Floats tile(value.tiles[slice].elements());
        run_.work.network->parameters[value.parameter].extract(slice, master, tile);
        tiles_[id].push_back(rounded(value.tiles[slice].type, tile));
      }
    }
  }

  static Bytes rounded(DType type, const Floats& values) {
    return to_bytes(floats_of(type, stored_as(type, values)));
  }

  void apply(const Node& node, bool is_forward) {
    if (node.kind == NodeKind::Compute) {
      for (int slice = 0; slice < graph_.slices(node); ++slice) compute(node, slice, is_forward);
      return;
    }
    const std::vector<Bytes>& from = tiles_[node.inputs[0]];
    const Value& to = graph_.values[node.outputs[0]];
    std::vector<Bytes>& result = tiles_[node.outputs[0]];
    if (node.kind == NodeKind::AllReduce) {
      Floats sum = from_bytes(from.at(0));
      std::ranges::transform(sum, from_bytes(from.at(1)), sum.begin(), std::plus());
      result = {is_forward ? rounded(to.tiles[0].type, sum) : to_bytes(sum)};
      return;
    }
    // Rows of channels, from slices to a whole or back.
    const int64_t rows = to.tile(0, kGrainSamples).rows();
    result.resize(to.tiles.size());
    for (int64_t row = 0; row < rows; ++row) {
      Bytes whole;
      for (const Bytes& tile : from) {
        const int64_t size = std::ssize(tile) / rows;
        whole.insert(whole.end(), tile.begin() + row * size, tile.begin() + (row + 1) * size);
      }
      auto next = whole.begin();
      for (size_t slice = 0; slice < result.size(); ++slice) {
        const auto end = next + to.tiles[slice].c * bytes_of(DType::F32);
        result[slice].insert(result[slice].end(), next, end);
        next = end;
      }
    }
  }

  void compute(const Node& node, int slice, bool is_forward) {
    const Kernel narrow = graph_.kernel(node, slice, kGrainSamples);
    Kernel wide = narrow;
    for (auto* shapes : {&wide.tiles.inputs, &wide.tiles.outputs}) {
      for (Shape& shape : *shapes) shape.type = is_narrow(shape.type) ? DType::F32 : shape.type;
    }
    std::vector<Bytes> inputs;
    inputs.reserve(node.inputs.size());
    for (const ValueId id : node.inputs)
      inputs.push_back(tiles_[id].at(tiles_[id].size() > 1 ? slice : 0));
    std::vector<Bytes> outputs = guarded_call(*cpu_, wide, inputs);
    if (is_forward) compare_narrow(narrow, inputs, outputs);
    for (size_t i = 0; i < outputs.size(); ++i) tiles_[node.outputs[i]].push_back(outputs[i]);
  }

  /// Replaces the fp32 twin's `outputs` with the kernel's own.
  void compare_narrow(const Kernel& kernel, std::vector<Bytes> inputs,
                      std::vector<Bytes>& outputs) const {
    for (size_t i = 0; i < inputs.size(); ++i) {
      const DType type = kernel.tiles.inputs[i].type;
      if (is_narrow(type)) inputs[i] = stored_as(type, from_bytes(inputs[i]));
    }
    std::vector<Bytes> own = guarded_call(*cpu_, kernel, inputs);
    for (size_t i = 0; i < own.size(); ++i) {
      const DType type = kernel.tiles.outputs[i].type;
      if (!is_narrow(type)) continue;
      own[i] = to_bytes(floats_of(type, own[i]));
      EXPECT_LE(relative_distance(from_bytes(own[i]), from_bytes(outputs[i])), roundoff_)
          << kernel.describe();
    }
    outputs = std::move(own);
  }

  LocalRun& run_;
  const Graph& graph_;
  double roundoff_;
  std::unique_ptr<Backend> cpu_ = open_kernels(Kernels::Cpu);
  std::vector<std::vector<Bytes>> tiles_;
};

class NarrowResNet : public testing::TestWithParam<std::tuple<const char*, const char*>> {};

TEST_P(NarrowResNet, HasTheGradientsAndUpdatesOfItsOwnForwardPass) {
  constexpr float kRate = 0.05F;
  constexpr float kMomentum = 0.9F;
  const auto [model, precision] = GetParam();
  const double roundoff = precision == std::string("bf16") ? 0x1p-8 : 0x1p-11;
  // Each of at most 25 layers rounds twice on the way back, and the errors add up in quadrature.
  // That is the typical error, and the worst of all tensors may have twice as much.
  const double bound = 2 * std::sqrt(2 * 25) * roundoff;
  const Job job =
      job_from(fmt::format("--data fashion-mnist-sample --no-shuffle --steps 3 --batch-size {0} "
                           "--grain {0} --lr {1} --momentum {2} --precision {3}",
                           kGrainSamples, kRate, kMomentum, precision),
               {"--model", fixture(std::string("pytorch/") + model), "--loss-scale",
                fmt::format("{}", kFixedLossScale)});
  LocalRun run(job, parse_layout("tp=2,pp=2"));
  const std::vector<Parameter>& parameters = run.work.network->parameters;
  std::vector<Floats> velocity(parameters.size());
  for (int step = 0; step < 3; ++step) {
    const WidenedStep reference(run, step, roundoff);
    std::vector<Floats> before(parameters.size());
    for (int i = 0; i < count_of(parameters); ++i) before[i] = run.tensor(i);
    run.step();
    for (int i = 0; i < count_of(parameters); ++i) {
      if (!parameters[i].trains()) continue;
      SCOPED_TRACE(fmt::format("{} in step {}", parameters[i].name, step + 1));
      const Floats gradient = run.tensor(i, TensorId::Kind::Gradient);
      EXPECT_LE(relative_distance(gradient, reference.gradient(i)), bound);
      velocity[i].resize(gradient.size());
      Floats change = run.tensor(i);
      for (size_t j = 0; j < gradient.size(); ++j) {
        velocity[i][j] = kMomentum * velocity[i][j] + gradient[j];
        change[j] = (before[i][j] - change[j]) / kRate;
      }
      EXPECT_LE(relative_distance(change, velocity[i]), 1e-3);  // the update is in fp32
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Fixtures, NarrowResNet,
                         testing::Combine(testing::Values("basic", "bottleneck"),
                                          testing::Values("bf16", "fp16")),
                         [](const auto& test) {
                           return fmt::format("{}_{}", std::get<0>(test.param),
                                              std::get<1>(test.param));
                         });

}  // namespace
}  // namespace isotrain
