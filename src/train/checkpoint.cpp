#include "train/checkpoint.h"

#include <exception>

#include "comm/agreement.h"
#include "comm/timeout.h"
#include "io/file_checksum.h"
#include "io/hdf5_file.h"
#include "runtime/tensors.h"

namespace isotrain {

namespace {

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

void write_small_state(Hdf5File& file, TrainEngine& engine) {
  file.set_attribute("format_version", kCheckpointFormatVersion);
  write_log_into(file, kCheckpointLogGroup, engine.log());
  const TrainEngineState state = engine.state();
  for_each_scalar(state,
                  [&](const char* name, auto value) { file.write(name, std::vector{value}); });
  std::vector<double> traces;
  std::vector<int64_t> stopped;
  for (const LayerCurvature& layer : read_curvature(engine.executor())) {
    traces.push_back(layer.trace);
    stopped.push_back(layer.stopped);
  }
  if (traces.empty()) return;
  file.write("/thor/traces", traces);
  file.write("/thor/stopped", stopped);
}

}  // namespace

void write_checkpoint(const Path& path, TrainEngine& engine) {
  const Executor& executor = engine.executor();
  std::unique_ptr<Hdf5File> file;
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
    write_small_state(*file, engine);
  });
  for (const StateTensor& tensor : state_tensors(executor.plan())) {
    const std::vector<float> values = read_tensor(executor, tensor.id);
    on_root([&] { file->write(tensor.path, values, tensor.dims); });
  }
  on_root([&] {
    file->close();
    write_checksum(path);
  });
  together(executor.transport(), [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

void load_checkpoint(const Path& path, TrainEngine& engine, LogExtent extent) {
  Log log = read_checkpoint_log(path);
  const Hdf5File file = Hdf5File::open(path, kCheckpointRemedy);
  Executor& executor = engine.executor();
  for (const StateTensor& tensor : state_tensors(executor.plan())) {
    write_tensor(executor, tensor.id,
                 [&] { return read_exactly<float>(file, tensor.path, tensor.elements); });
  }
  TrainEngineState state = engine.state();
  for_each_scalar(state, [&]<class T>(const char* name, T& value) {
    value = read_exactly<T>(file, name, 1)[0];
  });
  if (extent == LogExtent::AllSteps && state.steps != log.steps())
    refuse("{} is damaged: its log and its state disagree; {}", path.string(), kCheckpointRemedy);
  engine.restore(state);

  if (std::vector<LayerCurvature> layers = read_curvature(executor); !layers.empty()) {
    const auto traces = read_exactly<double>(file, "/thor/traces", std::ssize(layers));
    const auto stopped = read_exactly<int64_t>(file, "/thor/stopped", std::ssize(layers));
    for (size_t i = 0; i < layers.size(); ++i) {
      layers[i].trace = traces[i];
      layers[i].stopped = stopped[i];
    }
    write_curvature(executor, layers);
  }

  engine.log() = std::move(log);
}

}  // namespace isotrain
