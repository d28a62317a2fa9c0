#include "train/checkpoint.h"

#include <exception>

#include "base/numerics/hash.h"
#include "comm/agreement.h"
#include "comm/timeout.h"
#include "io/file_checksum.h"
#include "io/hdf5_file.h"
#include "runtime/tensors.h"

namespace isotrain {

namespace {

// Checkpoints from before 0.4 lack these.
constexpr std::string_view kSumExponent = "/state/sum_exponent";
constexpr std::string_view kCalmSteps = "/state/calm_steps";
/// Of all the state, and of the digests of the steps that led to it.
constexpr const char* kStateDigest = "/state/digest";

/// Calls `visit(path, number)` for each of the state's scalars.
template <class State, class Visit>
void for_each_scalar(State& state, Visit visit) {
  visit("/state/steps", state.steps);
  visit("/state/updates", state.clock.updates);
  visit("/state/beta1_power", state.clock.beta1_power);
  visit("/state/beta2_power", state.clock.beta2_power);
  visit("/state/loss_scale", state.loss_scale.value);
  visit("/state/steps_since_overflow", state.loss_scale.clean_steps);
  visit("/state/skipped_in_a_row", state.skipped_in_a_row);
  visit(kSumExponent, state.sum_range.exponent);
  visit(kCalmSteps, state.sum_range.calm_steps);
}

template <class T>
std::vector<T> read_exactly(const Hdf5File& file, const std::string& name, int64_t count) {
  std::vector<T> values;
  file.read(name, values);
  if (std::ssize(values) != count)
    refuse("{} is damaged: {} has {} elements and not {}; {}", file.path(), name, values.size(),
           count, kCheckpointRemedy);
  return values;
}

uint64_t digest_of_small_state(const Log& log, const TrainEngineState& state,
                               const std::vector<LayerCurvature>& layers) {
  uint64_t digest = hash_of(log.train.digest);
  for_each_scalar(state, [&](std::string_view /*name*/, auto value) {
    digest = hash_of(std::array{value}, digest);
  });
  for (const LayerCurvature& layer : layers)
    digest = hash_of(std::array{layer.trace, static_cast<double>(layer.stopped)}, digest);
  return digest;
}

/// Returns its digest.
uint64_t write_small_state(Hdf5File& file, TrainEngine& engine) {
  file.set_attribute("format_version", kCheckpointFormatVersion);
  write_log_into(file, kCheckpointLogGroup, engine.log());
  const TrainEngineState state = engine.state();
  for_each_scalar(state, [&](std::string_view name, auto value) {
    file.write(std::string(name), std::vector{value});
  });
  const std::vector<LayerCurvature> layers = read_curvature(engine.executor());
  std::vector<double> traces;
  std::vector<int64_t> stopped;
  for (const LayerCurvature& layer : layers) {
    traces.push_back(layer.trace);
    stopped.push_back(layer.stopped);
  }
  if (!layers.empty()) {
    file.write("/thor/traces", traces);
    file.write("/thor/stopped", stopped);
  }
  return digest_of_small_state(engine.log(), state, layers);
}

struct StoredState {
  StoredState(const Hdf5File& file, TrainEngine& engine)
      : scalars(engine.state()), layers(read_curvature(engine.executor())) {
    for_each_scalar(scalars, [&]<class T>(std::string_view name, T& value) {
      const bool is_absent =
          (name == kSumExponent || name == kCalmSteps) && !file.has(std::string(name));
      value = is_absent ? 0 : read_exactly<T>(file, std::string(name), 1)[0];
    });
    if (layers.empty()) return;
    const auto traces = read_exactly<double>(file, "/thor/traces", std::ssize(layers));
    const auto stopped = read_exactly<int64_t>(file, "/thor/stopped", std::ssize(layers));
    for (size_t i = 0; i < layers.size(); ++i) {
      layers[i].trace = traces[i];
      layers[i].stopped = stopped[i];
    }
  }

  TrainEngineState scalars;
  std::vector<LayerCurvature> layers;
};

[[noreturn]] void refuse_as_altered(const Path& path) {
  refuse(
      "{} has been altered: it is not the state that the steps of its log led to; restore it, or "
      "start another run from its weights with --init",
      path.string());
}

}  // namespace

void write_checkpoint(const Path& path, TrainEngine& engine) {
  const Executor& executor = engine.executor();
  std::unique_ptr<Hdf5File> file;
  uint64_t digest = 0;
  // After a failure the root must still take what the others send it.
  std::exception_ptr failure;
  const auto on_root = [&](const std::function<void()>& work) {
    if (!executor.transport().is_root() || failure) return;
    const Watchdog::Wait wait = wait_for_disk(executor.transport(), path);
    try {
      work();
    } catch (const std::exception&) {
      failure = std::current_exception();
    }
  };
  on_root([&] {
    // NOLINTNEXTLINE(modernize-make-unique): it cannot be moved
    file.reset(new Hdf5File(Hdf5File::create(path, kChecksumBytes)));
    digest = write_small_state(*file, engine);
  });
  for (const StateTensor& tensor : state_tensors(executor.plan())) {
    const std::vector<float> values = read_tensor(executor, tensor.id);
    on_root([&] {
      file->write(tensor.path, values, tensor.dims);
      digest = hash_of(values, digest);
    });
  }
  on_root([&] {
    file->write(kStateDigest, std::vector{digest});
    file->close();
    write_checksum(path);
  });
  together(executor.transport(), [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

void load_checkpoint(const Path& path, TrainEngine& engine, LogExtent extent) {
  Executor& executor = engine.executor();
  Transport& transport = executor.transport();
  const std::vector<StateTensor> tensors = state_tensors(executor.plan());
  const auto with_file = [&](const std::function<void(const Hdf5File&, const StoredState&)>& work) {
    together(transport, [&] {
      const Watchdog::Wait wait = wait_for_disk(transport, path);
      const Hdf5File file = Hdf5File::open(path, kCheckpointRemedy);
      work(file, StoredState(file, engine));
    });
  };

  Log log;
  bool has_digest = false;
  with_file([&](const Hdf5File& file, const StoredState& state) {
    log = read_checkpoint_log(path);
    if (extent == LogExtent::AllSteps && state.scalars.steps != log.steps())
      refuse("{} is damaged: its log and its state disagree; {}", path.string(), kCheckpointRemedy);
    has_digest = file.has(kStateDigest);
    if (!has_digest || !transport.is_root()) return;
    uint64_t digest = digest_of_small_state(log, state.scalars, state.layers);
    for (const StateTensor& tensor : tensors)
      digest = hash_of(read_exactly<float>(file, tensor.path, tensor.elements), digest);
    if (digest != read_exactly<uint64_t>(file, kStateDigest, 1)[0]) refuse_as_altered(path);
  });
  with_file([&](const Hdf5File& file, const StoredState& state) {
    for (const StateTensor& tensor : tensors) {
      write_tensor(executor, tensor.id,
                   [&] { return read_exactly<float>(file, tensor.path, tensor.elements); });
    }
    engine.restore(state.scalars);
    if (!state.layers.empty()) write_curvature(executor, state.layers);
  });
  // A session's weights may have been set since its last step.
  if (!has_digest && extent == LogExtent::AllSteps && log.steps() > 0) {
    const bool agrees = digest_of_parameters(executor) == log.train.digest.back();
    together(transport, [&] {
      if (!agrees) refuse_as_altered(path);
    });
  }
  engine.log() = std::move(log);
}

}  // namespace isotrain
