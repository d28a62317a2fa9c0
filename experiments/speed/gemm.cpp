// The CPU's ordered matrix product beside oneDNN's sgemm, by turns, on the shapes of real layers.
// Run it with OMP_NUM_THREADS=1.

#include <dnnl.h>
#include <fmt/format.h>

#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "backend/cpu/kernels.h"
#include "base/clock.h"
#include "base/errors.h"
#include "base/numerics/random.h"
#include "base/statistics.h"
#include "ir/ops/conv.h"
#include "ir/scratch/workspace.h"

namespace isotrain {
namespace {

constexpr int kRounds = 15;

struct Layer {
  const char* name;
  int64_t rows, inputs, outputs;
};

constexpr std::array kLayers{Layer{"ViT-B qkv", 788, 768, 1152},
                             Layer{"ViT-B fc1", 788, 768, 1536},
                             Layer{"ViT-B fc2", 788, 1536, 768},
                             Layer{"ViT-Ti fc1", 2080, 192, 384},
                             Layer{"ResNet-50 stage 1", 25088, 64, 256},
                             Layer{"ResNet-50 stage 3", 1568, 1024, 128},
                             Layer{"ResNet-50 at 32 pixels", 32, 2048, 256}};

void peers_product(Conv::Pass pass, const Layer& layer, const float* a, const float* b, float* c) {
  const auto [name, rows, in, out] = layer;
  dnnl_status_t status{};
  if (pass == Conv::Pass::Forward) {
    status = dnnl_sgemm('N', 'T', rows, out, in, 1, a, in, b, in, 0, c, out);
  } else if (pass == Conv::Pass::InputGradient) {
    status = dnnl_sgemm('N', 'N', rows, in, out, 1, a, out, b, in, 0, c, in);
  } else {
    status = dnnl_sgemm('T', 'N', out, in, rows, 1, a, out, b, in, 0, c, in);
  }
  if (status != dnnl_success) fail("oneDNN's sgemm failed on {}", name);
}

/// Prints a row, and returns our speed over the peer's.
double compare(Backend& backend, const Layer& layer, Conv::Pass pass) {
  const Shape x{.n = layer.rows, .c = layer.inputs};
  const Shape y{.n = layer.rows, .c = layer.outputs};
  const Shape weight{.n = layer.outputs, .c = layer.inputs};
  const std::array<Signature, 3> signatures{
      {{{x, weight}, {y}}, {{y, weight}, {x}}, {{y, x}, {weight}}}};
  const Kernel kernel{make_op<Conv>(ConvParams{}, pass, false),
                      signatures.at(static_cast<size_t>(pass))};
  std::vector<Allocation> memory;
  const auto filled = [&](const Shape& shape) {
    auto* values =
        reinterpret_cast<float*>(memory.emplace_back(backend.allocate_device(shape.bytes())).get());
    RandomField{count_of(memory), Purpose::InitialWeights}.fill_uniform(
        {values, static_cast<size_t>(shape.elements())}, 1);
    return values;
  };
  const Shape& result = kernel.tiles.outputs[0];
  const float* a = filled(kernel.tiles.inputs[0]);
  const float* b = filled(kernel.tiles.inputs[1]);
  const float* ours = filled(result);
  float* theirs = filled(result);
  filled(flat(kernel.workspace_bytes(DeviceKind::Cpu) / 4));
  const Launch launch = backend.compile(kernel);
  const KernelCall call{
      &launch, {memory[0].get(), memory[1].get()}, {memory[2].get()}, memory[4].get()};

  std::vector<double> own_seconds, peer_seconds, ratios;
  for (int round = 0; round < kRounds; ++round) {
    const Stopwatch first;
    call();
    own_seconds.push_back(first.seconds());
    const Stopwatch second;
    peers_product(pass, layer, a, b, theirs);
    peer_seconds.push_back(second.seconds());
    ratios.push_back(peer_seconds.back() / own_seconds.back());
  }
  for (int64_t i = 0; i < result.elements(); ++i) {
    if (!(std::abs(ours[i] - theirs[i]) < 1e-2)) fail("the two disagree on {}", kernel.describe());
  }
  const double gflop = kernel.op->flops(kernel.tiles) / 1e9;
  // The peak is the best of its trials, and so are these.
  const auto of_peak = [&, peak = cpu::peak_flops()](const std::vector<double>& seconds) {
    return 100 * 1e9 * gflop / std::ranges::min(seconds) / peak;
  };
  fmt::print("{:<24}{:<20}{:>9.0f}{:>8.0f}{:>7.2f}{:>12.0f}{:>8.0f}\n", layer.name,
             kernel.op->describe(), gflop / median(own_seconds), gflop / median(peer_seconds),
             median(ratios), of_peak(own_seconds), of_peak(peer_seconds));
  return median(ratios);
}

int run(int /*argc*/, char** /*argv*/) {
  const auto backend = cpu::open();
  fmt::print("{:<44}{:>9}{:>8}{:>7}{:>12}{:>8}\n", "GFLOP/s", "isotrain", "oneDNN", "ratio",
             "% of peak", "oneDNN");
  std::vector<double> logs;
  for (const Layer& layer : kLayers) {
    for (const auto pass :
         {Conv::Pass::Forward, Conv::Pass::InputGradient, Conv::Pass::WeightGradient})
      logs.push_back(std::log(compare(*backend, layer, pass)));
  }
  fmt::print("{:<61}{:>7.2f}\n", "geometric mean", std::exp(mean(logs)));
  return 0;
}

}  // namespace
}  // namespace isotrain

int main(int argc, char** argv) {
  return isotrain::guarded_main("gemm-bench", isotrain::run, argc, argv);
}
