#pragma once

#include <map>
#include <memory>
#include <vector>

#include "backend/backend.h"
#include "compiler/instruction_cursor.h"

namespace isotrain {

/// A rank's streams, and the events that join them as the plan's waits say.
class StreamSet {
 public:
  StreamSet(const Plan& plan, const Coordinates& at, Backend& backend);

  Stream& stream(StreamId stream_id) { return *streams_[stream_id]; }

  /// Comes before each rank program.
  void begin(const RankProgram& rank_program);
  /// The events on other streams that a step must follow.
  std::vector<Event> before(const IssuedInstruction& issued);
  /// Says that the step's stream now ends with it.
  void after(const IssuedInstruction& issued);
  void drain();

  /// How many kernels from this step on can be launched as one, because no wait begins or ends
  /// among them. 0 unless the step starts such a run.
  int run_length(const IssuedInstruction& issued) const {
    return functions_.at(issued.call->function)[issued.index].run_length;
  }

 private:
  struct Joints {
    bool first_on_stream = false;
    bool last_on_stream = false;
    bool awaited = false;
    int run_length = 0;
  };

  static std::vector<Joints> joints_of(const Function& function);

  ByStream<std::unique_ptr<Stream>> streams_;
  std::map<int, std::vector<Joints>> functions_;
  int current_call_ = -1;
  std::map<int, Event> instruction_events_;                ///< in the current call
  std::map<std::pair<int, StreamId>, Event> call_events_;  ///< has a key for each that is awaited
};

}  // namespace isotrain
