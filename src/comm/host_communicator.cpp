#include "comm/host_communicator.h"

#include <algorithm>
#include <deque>

#include "compiler/instruction_cursor.h"

namespace isotrain {

namespace {

class HostCommunicator final : public Communicator {
 public:
  HostCommunicator(const Plan& plan, int rank, Backend& backend, Transport& transport,
                   bool always_stage)
      : rank_(rank),
        transport_(transport),
        separate_memory_(!backend.identity().empty()),
        always_stage_(always_stage) {
    ByStream<int64_t> longest{};
    for (const Program& program : plan.programs) {
      for_each_instruction(
          plan, program.rank_program(plan.mesh().coordinates(rank)),
          [&](const IssuedInstruction& issued) {
            const Route& route = issued.instruction().route;
            if (!route.communicates() || !stages(route)) return;
            int64_t bytes = 0;
            issued.instruction().for_each_operand(
                [&](const Operand& operand, bool, bool) { bytes += operand.bytes; });
            longest[route.stream] = std::max(longest[route.stream], bytes);
          });
    }
    for (int i = 0; i < kStreams; ++i) {
      const auto stream_id = static_cast<StreamId>(i);
      if (longest[stream_id] > 0)
        lines_[stream_id].staging = backend.allocate_host(longest[stream_id]);
    }
  }

  void post(Message message) override {
    lines_[message.payload.route.stream].messages.push_back(std::move(message));
  }

  bool delivered(StreamId stream_id) override {
    Line& line = lines_[stream_id];
    const Message& message = line.messages.front();
    const Payload& own = message.payload;
    Payload sent = own;
    if (stages(own.route)) {
      sent.input = {line.staging.get(), own.input.size()};
      sent.output = {line.staging.get() + own.input.size(), own.output.size()};
    }

    if (line.phase == Phase::Posted) {
      for (const Event& event : message.after) message.stream->wait(event);
      copy(*message.stream, own.input, sent.input);
      line.phase = Phase::OnDevice;
    }
    if (line.phase == Phase::OnDevice) {
      // That includes the copy out of the staging for the message before.
      if (!message.stream->drained()) return false;
      transport_.start(rank_, sent);
      line.phase = Phase::InTransit;
    }
    if (!transport_.finished(rank_, stream_id)) return false;
    copy(*message.stream, sent.output, own.output);
    line.messages.pop_front();
    line.phase = Phase::Posted;
    return true;
  }

  bool waits_for_device() const override {
    return std::ranges::count(lines_, Phase::OnDevice, &Line::phase) > 0;
  }

 private:
  enum class Phase : uint8_t { Posted, OnDevice, InTransit };

  struct Line {
    std::deque<Message> messages;
    Phase phase = Phase::Posted;  ///< of the first
    Allocation staging;
  };

  bool stages(const Route& route) const {
    return always_stage_ || (separate_memory_ && !transport_.reaches_device(route));
  }

  static void copy(Stream& stream, std::span<std::byte> from, std::span<std::byte> to) {
    if (!from.empty() && from.data() != to.data())
      stream.copy(to.data(), from.data(), std::ssize(from));
  }

  int rank_;
  Transport& transport_;
  bool separate_memory_;
  bool always_stage_;
  ByStream<Line> lines_;
};

}  // namespace

std::unique_ptr<Communicator> open_host_communicator(const Plan& plan, int rank, Backend& backend,
                                                     Transport& transport, bool always_stage) {
  return std::make_unique<HostCommunicator>(plan, rank, backend, transport, always_stage);
}

}  // namespace isotrain
