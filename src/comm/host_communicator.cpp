#include "comm/host_communicator.h"

#include <algorithm>
#include <deque>

#include "compiler/instruction_cursor.h"

namespace isotrain {

namespace {

class HostCourier final : public Courier {
 public:
  HostCourier(const Plan& plan, int rank, Backend& backend, Transport& transport, bool always_stage)
      : rank_(rank),
        transport_(transport),
        separate_memory_(!backend.identity().empty()),
        always_stage_(always_stage) {
    ByStream<int64_t> longest{};
    for (const Program& program : plan.programs) {
      for_each_step(plan, program.script(plan.mesh().coordinates(rank)), [&](const Step& step) {
        const Route& route = step.instruction().route;
        if (!route.communicates() || !stages(route)) return;
        int64_t bytes = 0;
        step.instruction().for_each_operand(
            [&](const Operand& operand, bool, bool) { bytes += operand.bytes; });
        longest[route.stream] = std::max(longest[route.stream], bytes);
      });
    }
    for (int i = 0; i < kStreams; ++i) {
      const auto stream = static_cast<Stream>(i);
      if (longest[stream] > 0) lines_[stream].staging = backend.allocate_host(longest[stream]);
    }
  }

  void post(Parcel parcel) override {
    lines_[parcel.message.route.stream].parcels.push_back(std::move(parcel));
  }

  bool delivered(Stream stream) override {
    Line& line = lines_[stream];
    const Parcel& parcel = line.parcels.front();
    const Message& own = parcel.message;
    Message sent = own;
    if (stages(own.route)) {
      sent.input = {line.staging.get(), own.input.size()};
      sent.output = {line.staging.get() + own.input.size(), own.output.size()};
    }

    if (line.phase == Phase::Posted) {
      for (const Mark& mark : parcel.after) parcel.queue->wait(mark);
      copy(*parcel.queue, own.input, sent.input);
      line.phase = Phase::OnDevice;
    }
    if (line.phase == Phase::OnDevice) {
      // That includes the copy out of the staging for the message before.
      if (!parcel.queue->drained()) return false;
      transport_.start(rank_, sent);
      line.phase = Phase::InTransit;
    }
    if (!transport_.finished(rank_, stream)) return false;
    copy(*parcel.queue, sent.output, own.output);
    line.parcels.pop_front();
    line.phase = Phase::Posted;
    return true;
  }

  bool waits_for_device() const override {
    return std::ranges::count(lines_, Phase::OnDevice, &Line::phase) > 0;
  }

 private:
  enum class Phase : uint8_t { Posted, OnDevice, InTransit };

  struct Line {
    std::deque<Parcel> parcels;
    Phase phase = Phase::Posted;  ///< of the first
    Allocation staging;
  };

  bool stages(const Route& route) const {
    return always_stage_ || (separate_memory_ && !transport_.reaches_device(route));
  }

  static void copy(Queue& queue, std::span<std::byte> from, std::span<std::byte> to) {
    if (!from.empty() && from.data() != to.data())
      queue.copy(to.data(), from.data(), std::ssize(from));
  }

  int rank_;
  Transport& transport_;
  bool separate_memory_;
  bool always_stage_;
  ByStream<Line> lines_;
};

}  // namespace

std::unique_ptr<Courier> open_host_courier(const Plan& plan, int rank, Backend& backend,
                                           Transport& transport, bool always_stage) {
  return std::make_unique<HostCourier>(plan, rank, backend, transport, always_stage);
}

}  // namespace isotrain
