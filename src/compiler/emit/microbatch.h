#pragma once

#include <unordered_map>
#include <unordered_set>

#include "compiler/emit/emitter.h"
#include "compiler/emit/shard_prefetcher.h"

namespace isotrain {

/// What a pass runs of each of `blocks`, in its order. The second half of a backward pass has the
/// nodes that compute nothing but weight gradients.
std::vector<NodeRun> nodes_of(const Graph& graph, std::span<const Block> blocks,
                              PipelineAction::Pass pass);

/// One rank's view of one shape of microbatch in one chunk: which tiles it has, and where they lie.
///
/// A value has one buffer, with a run of grains for each slice that the rank holds. So one message
/// carries a whole microbatch.
class Microbatch {
 public:
  /// `halved` says that the backward pass is split into input and weight gradients.
  Microbatch(Emitter& emitter, const Graph& graph, int chunk, std::vector<int> grains, bool halved);

  Emitter& emit() const { return emitter_; }
  const Graph& graph() const { return graph_; }
  const Coordinates& at() const { return emitter_.at(); }
  int chunk() const { return chunk_; }
  const Mesh& mesh() const { return emitter_.plan().mesh(); }

  std::span<const Block> blocks() const { return blocks_; }
  const Placement& placement() const { return emitter_.plan().placement; }
  int grains() const { return count_of(grains_); }
  int samples(int grain) const { return grains_[grain]; }

  /// The tensor-parallel mode of the block that computes a value.
  TpMode mode(ValueId id) const;
  /// The slices of a value that this rank holds, and the grains of it that it computes.
  Range slices(ValueId id) const;
  Range own_grains(ValueId id) const {
    return placement().tp_grains(mode(id), at().tp_rank, grains());
  }
  /// Whether a value passes from a block whose TP ranks split the grains to one that needs them
  /// all.
  bool is_handed_over(ValueId id) const { return handed_over_.contains(id); }

  /// The runs of grains that one kernel takes: on a GPU all consecutive grains of one size, and
  /// otherwise single grains.
  std::vector<Range> grain_runs(ValueId id) const;

  /// One tile of an activation. Its operand extends to the start of the next grain's.
  TensorView tile(ValueId id, int slice, int grain);
  /// All that this rank holds of a value.
  Operand all(ValueId id);
  /// The part of a value that a block of another chunk needs on this TP rank.
  Operand for_block(ValueId id, int block);
  /// A value's whole buffer. If it is handed over, it is padded so that every TP rank has an equal
  /// shard.
  Operand padded(ValueId id) { return storage(id).buffer; }

  /// Some replicated values are saved as a shard on each TP rank. These say that a value's shard
  /// has yet to be written, and that this pass has yet to all-gather it.
  bool awaits_sharing(ValueId id) const { return shared_.contains(id) && !shares_.contains(id); }
  bool awaits_regathering(ValueId id) const {
    return shared_.contains(id) && !regathered_.contains(id);
  }
  Operand share(ValueId id);
  /// Gives the value a new buffer until the end of the pass, and returns that.
  Operand regathered(ValueId id);

  /// A buffer in this microbatch's frame of a segment.
  Operand in_frame(std::string name, Segment segment, int64_t bytes);

  /// Ends a pass. Each function has scratch buffers of its own.
  void forget_scratch();

 private:
  struct Storage {
    Operand buffer;
    std::vector<int64_t> tile_starts;  ///< and then the end
  };

  void follow_tp_modes();
  void fuse_products(std::vector<Block>& blocks) const;
  void choose_shared();
  void drop_copies(std::vector<Block>& blocks);
  /// The value whose buffer it has.
  ValueId owner(ValueId id) const;
  void choose_segments(bool halved);
  Range held_grains(ValueId id) const;
  void keep_between(PipelineAction::Pass earlier, PipelineAction::Pass later, Segment segment);
  int64_t stride_bytes(ValueId id, int slice, int grain) const;
  Storage lay_out(ValueId id, std::optional<Segment> segment);
  const Storage& storage(ValueId id);

  Emitter& emitter_;
  const Graph& graph_;
  int chunk_;
  std::vector<int> grains_;
  std::span<const Block> blocks_;  ///< the graph's, or the fused ones
  std::shared_ptr<const std::vector<Block>> fused_blocks_;
  std::unordered_map<ValueId, Segment> segments_;  ///< of the values that outlive a function
  std::unordered_map<ValueId, TpMode> modes_;      ///< of the values that are not split by slices
  std::unordered_map<ValueId, ValueId> owners_;    ///< of the values that are only reshaped
  std::unordered_set<ValueId> gathered_, handed_over_, shared_;
  std::unordered_map<ValueId, Storage> storage_, regathered_;
  std::unordered_map<ValueId, Operand> shares_;
  BySegment<int64_t> frame_bytes_{};
};

}  // namespace isotrain
