#pragma once

#include <map>

#include "backend/cpu/limits.h"
#include "runtime/executor.h"

namespace isotrain {

/// Where the first rank's time goes, over the steps that are added.
class Profile {
 public:
  /// The step that an executor has just traced, which took `seconds` with all around it.
  void add(const Executor& executor, double seconds);

  /// A table by op and by wait, and one of the costliest kernels. On a CPU it first measures the
  /// core's limits.
  std::string text() const;

 private:
  struct Entry {
    double seconds = 0;
    double calls = 0;
    double flops = 0;
    double bytes = 0;
    /// The calls by their multiplications and their bytes.
    std::map<std::pair<double, double>, double> work;

    double least_seconds(const cpu::Limits& limits) const;
  };
  using Entries = std::map<std::string, Entry>;

  void add_waits(const Plan& plan, std::vector<Span> spans, double& seconds);
  std::string table(const char* title, const Entries& entries, size_t most,
                    const std::optional<cpu::Limits>& limits = {}) const;

  int steps_ = 0;
  double seconds_ = 0;
  bool on_cpu_ = false;
  bool has_threads_ = false;
  Entries ops_, kernels_, waits_;
};

}  // namespace isotrain
