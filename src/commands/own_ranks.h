#pragma once

#include "config/cli/command_line.h"
#include "tools/check/launch.h"
#include "train/run.h"

namespace isotrain {

/// The ranks that a program starts for a run, where no launcher has started the program.
class OwnRanks {
 public:
  Options options();
  /// Refuses them in a program that is a rank already.
  void validate(const Transport& transport) const;

  bool are_asked_for() const {
    return ranks_ || launcher_.in_one_process || !launcher_.command.empty();
  }
  int count(const Layout& layout) const { return ranks_.value_or(layout.ranks()); }
  bool are_processes(int count) const {
    return !launcher_.in_one_process && (count > 1 || !launcher_.command.empty());
  }

  /// Runs iso-train with what was set, and throws its error. Returns its log, if it `trains`.
  Log launch(int count, const Invocation& invocation, const RunSettings& settings, bool trains);

 private:
  std::optional<int> ranks_;
  Launcher launcher_;
};

}  // namespace isotrain
