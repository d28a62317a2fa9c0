#include <nlohmann/json.hpp>

#include <limits>
#include <random>

#include "base/numerics/rounding.h"
#include "comm/agreement.h"
#include "config/cli/json_text.h"
#include "ir/ops/batched.h"
#include "ir/scratch/workspace.h"
#include "tools/calibrate/probes.h"

namespace isotrain {

namespace {

constexpr int kRepeats = 5;
/// Another engine than the heuristic's must take less than this share of its time.
constexpr double kWorthwhile = 0.98;

/// A kernel's operands on the device. They are random, since tensor cores run faster on zeros.
class Bench {
 public:
  Bench(const Kernel& kernel, Backend& backend)
      : backend_(backend), stream_(backend.open_stream()) {
    // The slices of an operand lie at equal distances.
    int64_t bytes = round_up(kernel.workspace_bytes(backend.kind()), kTileAlignment);
    std::vector<int64_t> offsets;
    for (const auto* shapes : {&kernel.tiles.inputs, &kernel.tiles.outputs}) {
      for (const Shape& shape : *shapes)
        offsets.push_back(std::exchange(bytes, bytes + round_up(shape.bytes(), kTileAlignment)));
    }
    memory_ = backend.allocate_device(bytes);
    call_.workspace = memory_.get();
    for (size_t i = 0; i < offsets.size(); ++i) {
      const bool is_input = i < kernel.tiles.inputs.size();
      (is_input ? call_.inputs : call_.outputs).push_back(memory_.get() + offsets[i]);
      if (is_input) randomize(kernel.tiles.inputs[i], call_.inputs.back());
    }
  }

  /// The least of a few runs from a graph.
  double seconds_of(const Launch& launch) {
    call_.launch = &launch;
    stream_->run(call_);
    stream_->drain();
    const std::vector<TimingEvent> times =
        stream_->capture_timed(kRepeats, [&](int /*piece*/) { stream_->run(call_); })();
    stream_->drain();
    double least = std::numeric_limits<double>::infinity();
    for (int i = 0; i < kRepeats; ++i) least = std::min(least, times[i + 1]() - times[i]());
    return least;
  }

 private:
  void randomize(const Shape& shape, std::byte* memory) {
    constexpr int64_t kPeriod = 1 << 18;
    std::vector<float> values(std::min(shape.elements(), kPeriod));
    std::ranges::generate(values,
                          [&] { return std::uniform_real_distribution<float>(-1, 1)(random_); });
    std::vector<std::byte> stored(values.size() * bytes_of(shape.type));
    if (shape.type == DType::F32 || is_16_bit(shape.type))
      narrow(shape.type, values, stored.data());
    for (int64_t first = 0; first < shape.bytes(); first += std::ssize(stored))
      backend_.copy(memory + first, stored.data(),
                    std::min(std::ssize(stored), shape.bytes() - first));
  }

  Backend& backend_;
  std::unique_ptr<Stream> stream_;
  Allocation memory_;
  KernelCall call_;
  std::minstd_rand random_{1};
};

/// Of each tile in the job's full batch, timed side by side as in a step.
EngineTable fastest_engines(const ResolvedJob& work, Backend& backend, Layout layout) {
  Batch batch = work.full_batch();
  // As many of the first size as there are branches, and one of the last.
  batch.grains.erase(batch.grains.begin() + std::min(count_of(batch.grains) - 1, kBranches - 1),
                     batch.grains.end() - 1);
  layout.microbatches = 1;
  const Plan plan = make_plan(work.network, work.job, layout, {batch}, backend.kind());
  EngineTable table;
  for (const Kernel& kernel : plan.kernels) {
    const Batched* batched = as_batched(kernel);
    if (batched == nullptr || !batched->on_branches() || table.contains(batched->tile.describe()))
      continue;
    const std::string name = batched->tile.describe();
    const std::vector<std::string> engines = backend.engines_for(batched->tile);
    if (engines.empty()) continue;
    Bench bench(kernel, backend);
    double to_beat = std::numeric_limits<double>::infinity();
    for (const std::string& engine : engines) {
      backend.use_engines({{name, engine}});
      const double seconds = bench.seconds_of(backend.compile(kernel));
      if (seconds >= to_beat) continue;
      to_beat = engine == engines[0] ? kWorthwhile * seconds : seconds;
      table[name] = engine;
    }
  }
  return table;
}

}  // namespace

void choose_engines(const ResolvedJob& work, Backend& backend, Transport& transport,
                    const CalibrationSettings& settings, Cluster& cluster) {
  EngineTable table;
  together(transport, [&] {
    if (transport.is_root() && backend.kind() == DeviceKind::Cuda)
      table = fastest_engines(work, backend, settings.memory);
  });
  cluster.calibration.engines =
      json_of(transport.all_gather(json_text(nlohmann::json(table)))[0]).get<EngineTable>();
  backend.use_engines(cluster.calibration.engines);
}

}  // namespace isotrain
