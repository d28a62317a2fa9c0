#pragma once

#include <memory>
#include <vector>

#include "compiler/instruction.h"
#include "compiler/placement.h"
#include "compiler/state.h"
#include "compiler/target.h"
#include "compiler/timeline.h"
#include "config/job.h"

namespace isotrain {

/// One kind of step: training or evaluation, over a batch cut into these grains.
struct Batch {
  bool training = true;
  std::vector<int> grains;  ///< their sizes, in order
  bool refresh = false;     ///< a training step that also renews THOR's inverses
  bool averaged = false;    ///< an evaluation of the weights' moving average

  int samples() const;
  bool operator==(const Batch&) const = default;

  /// ceil(samples / grain) grains whose sizes differ by at most one.
  static Batch for_training(int samples, int grain);
  /// Runs of `grain` samples, and what is left.
  static Batch for_evaluation(int samples, int grain);
};

/// What one rank does in a step.
struct RankProgram {
  std::vector<FunctionCall> calls;
  int64_t scratch_bytes = 0;
  int64_t frame_bytes = 0;  ///< the peak of all microbatches in flight
  int64_t host_frame_bytes = 0;
};

/// What all ranks do in one kind of step. Replicas whose grains have the same sizes are of one
/// class and share their rank programs, so a program does not grow with dp.
struct Program {
  Batch batch;
  Schedule schedule;
  std::vector<std::vector<ScheduleEntry>>
      entries;  ///< of each stage: its actions with their transfers
  std::vector<int> class_of_replica;
  std::vector<int> first_replica_of_class;
  Mesh folded;                             ///< the mesh with one replica for each class
  std::vector<RankProgram> rank_programs;  ///< for each rank of `folded`

  const RankProgram& rank_program(Coordinates at) const {
    at.dp_rank = class_of_replica[at.dp_rank];
    at.tp_rank %= folded.tp;
    return rank_programs[folded.rank(at)];
  }

  /// The real rank that stands for a rank of `folded`.
  Coordinates representative(int folded_rank) const {
    Coordinates at = folded.coordinates(folded_rank);
    at.dp_rank = first_replica_of_class[at.dp_rank];
    return at;
  }
};

/// The bytes of one rank's two arenas.
struct MemoryUse {
  int64_t weights = 0;
  int64_t gradients = 0;
  int64_t optimizer = 0;
  int64_t activations = 0;
  int64_t workspace = 0;
  int64_t host = 0;  ///< with two sets of frames: one is filled while the other is in use

  int64_t device() const { return weights + gradients + optimizer + activations + workspace; }
};

/// Everything that the ranks of a layout do, as plain data. The executor, the verifier and the
/// simulator all read this.
struct Plan {
  std::shared_ptr<const Network> network;
  Layout layout;
  DeviceKind device;
  Placement placement;
  bool joins_slices = true;  ///< as in its `Target`
  std::optional<ForeignRules> foreign = {};
  /// Not so for a decoder outside a session: its logits are many, and nobody reads them.
  bool returns_logits = true;
  std::vector<Kernel> kernels = {};
  std::vector<Buffer> buffers = {};
  std::vector<Function> functions = {};
  std::vector<RankState> states = {};  ///< for each stage and planned TP rank
  std::vector<Program> programs = {};

  const Mesh& mesh() const { return placement.mesh; }
  /// The TP ranks that have states and rank programs of their own.
  int planned_tp() const { return foreign ? 1 : mesh().tp; }
  int threads() const { return device == DeviceKind::Cpu ? layout.threads : 1; }
  /// See `Instruction::sequence`.
  int sequences() const { return device == DeviceKind::Cpu ? layout.threads : 2; }
  /// A GPU's receive is a kernel that spins while it waits, and a product with a block for each
  /// multiprocessor then needs a second wave.
  bool receives_early() const { return device == DeviceKind::Cpu || layout.overlap_p2p; }
  bool reduces_last() const { return foreign && foreign->reduces_last; }
  /// GPUs, or cores.
  int devices() const { return mesh().ranks() * threads(); }
  const RankState& state(const Coordinates& at) const {
    return states[at.stage * planned_tp() + at.tp_rank % planned_tp()];
  }
  const Graph& graph(const Batch& batch) const {
    if (batch.refresh) return network->refresh;
    return batch.training ? network->training : network->evaluation;
  }
  const Program& program(const Batch& batch) const;

  /// The sizes of a replica's grains.
  std::span<const int> grains(const Batch& batch, int dp_rank) const;

  /// Where an operand lies in its arena.
  int64_t address(const FunctionCall& call, const Operand& operand, int dp_rank) const {
    const Buffer& buffer = buffers[operand.buffer];
    return call.base[buffer.segment] + buffer.offset + operand.offset +
           mesh().shard_of(dp_rank) * operand.dp_stride;
  }

  /// Where it begins and ends in its segment. All replicas share a function, so a shard stands for
  /// all.
  std::pair<int64_t, int64_t> reach(const Operand& operand) const {
    return {address({}, operand, 0), address({}, operand, mesh().dp - 1) + operand.bytes};
  }

  /// The most that any program needs.
  MemoryUse memory(const Coordinates& at) const;
  /// The memory of the rank of a stage that needs the most on its device.
  MemoryUse largest_memory(int stage) const;
  /// The stage where that is most, and that.
  std::pair<int, MemoryUse> fullest_stage() const;
};

/// Lowers a network in a layout, with a program for each of `batches`. Refuses one that
/// needs more memory than the layout allows.
Plan make_plan(const std::shared_ptr<const Network>& network, const Job& job, const Layout& layout,
               const std::vector<Batch>& batches, const Target& target);

}  // namespace isotrain
