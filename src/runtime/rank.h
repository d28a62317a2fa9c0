#pragma once

#include <map>
#include <set>
#include <span>
#include <tuple>
#include <vector>

#include "runtime/compiled_kernels.h"
#include "runtime/device_context.h"
#include "runtime/stream_set.h"
#include "runtime/tracer.h"

namespace isotrain {

/// One rank's two arenas, and the interpreter of its instructions. It knows no model and no
/// schedule, and it never waits for the device.
class Rank final : public InstructionCursor::Reader {
 public:
  Rank(const Plan& plan, int rank, const DeviceContext& context, CompiledKernels& kernels);

  const Coordinates& at() const { return at_; }
  const RankState& state() const { return plan_->state(at_); }
  const std::vector<OwnedRun>& owned_runs(const ParamStore& store) const {
    return owned_runs_.at(&store);
  }

  /// An operand's bytes. Only those in the host's arena may be touched directly. There are two sets
  /// of host frames, `side` 0 and 1.
  std::span<std::byte> bytes(const Operand& operand, const FunctionCall& call = {},
                             int side = 0) const;

  template <class T>
  T* host(const Operand& operand) const {
    return reinterpret_cast<T*>(bytes(operand).data());
  }

  /// Between steps, these copy to and from the start of an operand in the state.
  template <class T>
  void write(const Operand& operand, std::span<const T> values) {
    if (!values.empty()) backend_->copy(bytes(operand).data(), values.data(), values.size_bytes());
  }

  template <class T>
  std::vector<T> read(const Operand& operand) const {
    std::vector<T> values(operand.bytes / sizeof(T));
    backend_->copy(values.data(), bytes(operand).data(), operand.bytes);
    return values;
  }

  /// Between steps: records the kernels and copies of a rank program with timing events between
  /// them, if the device can and that has not been done.
  void prepare_tracing(const RankProgram& rank_program);

  /// A step: `begin`, then an InstructionCursor over the rank program, then `drain`.
  void begin(const RankProgram& rank_program, int side, bool traced);
  void drain() { stream_set_.drain(); }
  bool waits_for_device() const { return communicator_->waits_for_device(); }

  /// The spans of the last step, if that was traced.
  std::vector<Span> spans() const { return tracer_ ? tracer_->spans() : std::vector<Span>(); }

  void start(const IssuedInstruction& issued) override;
  bool finished(const IssuedInstruction& message) override;
  bool queues_messages() const override { return true; }

 private:
  /// A run of kernels, with the frames that it is bound to.
  using RunKey = std::tuple<int, int, std::array<int64_t, kSegments>>;
  static RunKey key_of(const IssuedInstruction& issued);

  /// A timing event holds one time, so each call has its own graphs. A copy has one for each side.
  using TimedKey = std::tuple<const FunctionCall*, int, int>;
  static TimedKey timed_key(const IssuedInstruction& issued, int side);

  KernelCall bind(const IssuedInstruction& issued) const;
  std::vector<ThreadedCall> bind_run(const IssuedInstruction& first, int length) const;
  void rehearse(CompiledKernels& kernels);
  void capture_runs();
  void initialize_state();
  /// Starts a whole run of kernels, if this is the first of one and there are threads for it.
  bool start_on_threads(const IssuedInstruction& first, Stream& stream);
  /// Starts a run or a copy with its timing events, if the step is traced and it has been captured
  /// so.
  bool start_timed(const IssuedInstruction& first);
  void add_copy(const IssuedInstruction& issued, int side, Stream& stream) const;
  void start_kernel(const IssuedInstruction& issued, Stream& stream);

  const Plan* plan_;
  Coordinates at_;
  Backend* backend_;
  Communicator* communicator_;
  const CompiledKernels* kernels_;
  std::map<const ParamStore*, std::vector<OwnedRun>> owned_runs_;
  int64_t side_bytes_;
  Allocation device_;
  Allocation host_;
  StreamSet stream_set_;
  std::map<RunKey, std::function<void()>> graphs_;
  std::map<RunKey, std::vector<ThreadedCall>> threaded_runs_;
  std::map<TimedKey, TimedGraph> timed_graphs_;
  std::set<const RankProgram*> prepared_for_tracing_;
  std::optional<Tracer> tracer_;
  int side_ = 0;
  int launched_ = 0;  ///< the coming steps that a graph has launched already
};

}  // namespace isotrain
