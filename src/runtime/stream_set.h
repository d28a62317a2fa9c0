#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "compiler/instruction_cursor.h"

namespace isotrain {

/// A rank's queues, and the marks that join them as the plan's waits say.
class Sequencer {
 public:
  Sequencer(const Plan& plan, const Coordinates& at, Backend& backend);

  Queue& queue(Stream stream) { return *queues_[stream]; }

  /// Comes before each script.
  void begin(const Script& script);
  /// The marks on other queues that a step must follow.
  std::vector<Mark> before(const Step& step);
  /// Says that the step's queue now ends with it.
  void after(const Step& step);
  void drain();

  /// How many kernels from this step on can be launched as one, because no wait begins or ends
  /// among them. 0 unless the step starts such a run.
  int run_length(const Step& step) const {
    return bodies_.at(step.call->body)[step.index].run_length;
  }

 private:
  struct Joints {
    bool first_on_stream = false;
    bool last_on_stream = false;
    bool awaited = false;
    int run_length = 0;
  };

  static std::vector<Joints> joints_of(const Body& body);

  ByStream<std::unique_ptr<Queue>> queues_;
  std::map<int, std::vector<Joints>> bodies_;
  int current_call_ = -1;
  std::map<int, Mark> instruction_marks_;              ///< in the current call
  std::map<std::pair<int, Stream>, Mark> call_marks_;  ///< has a key for each that is awaited
};

}  // namespace isotrain
