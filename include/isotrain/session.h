#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "isotrain/net.h"

namespace isotrain {

class Transport;

/// The processes that run a session.
class World {
 public:
  /// This process runs all ranks of the layout, by turns.
  World();

  /// One rank for each process that mpirun or srun started. Unless the program has started MPI
  /// itself, MPI lives as long as this world, its copies and its sessions.
  static World mpi();

  /// `mpi()` if a launcher has started this process, and else `World()`.
  static World launched();

  /// True in exactly one process.
  bool is_root() const;

 private:
  friend struct WorldAccess;
  std::shared_ptr<Transport> processes_;
  std::function<std::unique_ptr<Transport>()> open_;  ///< empty within one process
};

struct Settings {
  /// iso-train's flags for the batch, the precision and the optimizer:
  /// "--batch-size 64 --opt adam --precision bf16". Those of a layout override `layout`.
  std::string job = {};
  /// As in --layout: "dp=2,pp=2,zero=3". If it is empty, dp fills the world.
  std::string layout = "dp=1";
  /// "auto", "cpu" or "cuda".
  std::string device = "auto";
  /// Beside --batch-size, the sizes that `Session::step` will be given. Each is planned in advance.
  std::vector<int> other_batch_sizes = {};
  /// As in --kernels: "auto", "portable" or "vendor".
  std::string kernels = "auto";
  /// More for `job`, one word to an element, so that a value may have blanks.
  std::vector<std::string> flags = {};
};

struct StepReport {
  double loss = 0;  ///< before the update
  std::int64_t correct = 0;
  double gradient_norm = 0;  ///< before clipping
  double loss_scale = 1;
  bool skipped = false;      ///< a gradient overflowed in fp16, and nothing was changed
  std::uint64_t digest = 0;  ///< of all weights and statistics after the step
};

/// All that training has changed, in a form that no layout or precision shows in.
struct TrainingState {
  using Tensors = std::map<std::string, std::vector<float>>;

  Tensors weights;               ///< with the running statistics
  std::vector<Tensors> moments;  ///< SGD's momentum, or Adam's two
  Tensors inverses;              ///< THOR's, for each weight that it preconditions
  std::vector<double> traces;    ///< THOR's, for each of `names`; negative once a layer has stopped
  std::int64_t steps = 0;
  std::int64_t updates = 0;  ///< the steps that were not skipped
  double beta1_power = 1;
  double beta2_power = 1;
  double loss_scale = 0;  ///< of a dynamic scale, else 0
  std::int64_t steps_since_overflow = 0;
  Tensors averages = {};          ///< under --model-ema-decay
  std::int64_t sum_exponent = 0;  ///< by which large gradients have widened their sums
  std::int64_t calm_steps = 0;    ///< toward narrowing them again

  bool operator==(const TrainingState&) const = default;
};

/// Under --model-ema-decay a session has a second model.
enum class Weights : std::uint8_t { Trained, Average };

/// A model in training, in one layout. No layout changes a bit of anything that it returns.
///
/// Every process of the world makes the same calls with the same arguments, or all get an
/// InputError, and gets the same results. Tensors are dense and fp32. Samples are channels last,
/// and weights have PyTorch's order. Bad arguments throw an InputError and change nothing; a run
/// that diverges throws a RunError.
class Session {
 public:
  Session(const ModelDefinition& model, const Settings& settings, World world = {});
  Session(Session&&) noexcept;
  Session& operator=(Session&&) noexcept;
  ~Session();

  /// One update from a global batch, with what the model's loss needs: a class for each sample, a
  /// target for each output, or nothing. Where a model file has several inputs or targets, a sample
  /// has them one after the other.
  StepReport step(std::span<const float> inputs, std::span<const int> labels);
  StepReport step(std::span<const float> inputs, std::span<const float> targets);
  StepReport step(std::span<const float> inputs);

  /// Gives the next steps this learning rate, or with none the job's again.
  void set_learning_rate(std::optional<double> rate);

  /// The outputs for any number of samples, without dropout and with the running statistics.
  std::vector<float> predict(std::span<const float> inputs, Weights which = Weights::Trained);

  /// The names of the weights and the running statistics, in the model's order.
  std::vector<std::string> names() const;
  std::vector<std::int64_t> shape(const std::string& name) const;

  std::vector<float> weight(const std::string& name, Weights which = Weights::Trained) const;
  void set_weight(const std::string& name, std::span<const float> values,
                  Weights which = Weights::Trained);

  /// A weight's gradient in the last step, without the loss scale and before clipping.
  std::vector<float> gradient(const std::string& name) const;

  /// These hold the whole model in each process. A state loads into any layout and precision.
  TrainingState state() const;
  void load_state(const TrainingState& state);

  /// One file with the state and the log. It loads into any layout of the same model and job.
  void save_checkpoint(const std::string& path);
  void load_checkpoint(const std::string& path);

  /// All that were taken, and those of them that were not skipped.
  std::int64_t steps() const;
  std::int64_t updates() const;

  /// Writes this session's steps as a log that iso-check compares.
  void write_log(const std::string& path);

 private:
  struct Implementation;
  std::unique_ptr<Implementation> implementation_;
};

}  // namespace isotrain
