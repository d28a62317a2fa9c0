#pragma once

#include <gtest/gtest.h>

#include "runtime/tensors.h"
#include "tests/harness/devices.h"
#include "train/trainer.h"

namespace isotrain {

/// The job that these flags, separated by spaces, describe. `paths` are more words, which may hold
/// spaces.
Job job_from(const std::string& flags, const std::vector<std::string>& paths = {});

/// The plan of such a job, on synthetic data.
Plan plan_of(const std::string& flags, const std::string& layout);

/// A run with all its ranks in this process, under the worst conditions that are allowed: on a
/// LazyDevice or the stand-in, and with messages that are held back for random lengths of time.
class LocalRun {
 public:
  /// `tamper` may change the plan after it has been verified.
  LocalRun(const Job& job, const Layout& layout, Kernels kernels = Kernels::Cpu,
           const std::function<void(Plan&)>& tamper = {});
  LocalRun(const std::string& flags, const std::string& layout, Kernels kernels = Kernels::Cpu)
      : LocalRun(job_from(flags), parse_layout(layout), kernels) {}

  /// Takes the remaining steps, and evaluates.
  const Log& finish();
  void step() { trainer.step(progress_); }

  int parameter_index(const std::string& name) const;
  std::vector<float> tensor(int parameter, TensorId::Kind kind = TensorId::Kind::Value) {
    return read_tensor(trainer.executor(), {parameter, kind});
  }

  /// Gives it its usual starting weights, but for one parameter that is multiplied by `factor`.
  void scale_parameter(const std::string& name, float factor);

  /// Whether every rank's copy of every slice of every parameter has the same bits.
  testing::AssertionResult copies_agree();

  std::unique_ptr<Backend> backend;
  ResolvedJob work;
  Plan plan;
  std::unique_ptr<Transport> transport;
  DeviceContext context;
  Trainer trainer;

 private:
  Progress progress_{nullptr, 0, 0};
};

/// Whether each layout gives the log and the parameters of one rank, bit for bit, over steps of
/// which at least three changed the weights.
testing::AssertionResult same_as_one_rank(const std::string& flags,
                                          const std::vector<std::string>& layouts,
                                          Kernels kernels = Kernels::Cpu);

}  // namespace isotrain
