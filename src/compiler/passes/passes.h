#pragma once

#include <functional>
#include <memory>
#include <set>

#include "compiler/emit/microbatch.h"
#include "ir/optim/update_rule.h"

namespace isotrain {

// The passes in the order in which lower.cpp runs them. Each is defined in the file that it names.
// Placement and the schedule come after the first two.

/// norm_activations.cpp: moves the activation after a BatchNorm into it, with the same bits.
std::shared_ptr<const Network> with_norm_activations(std::shared_ptr<const Network> network,
                                                     DeviceKind device);

/// relu_masks.cpp: for a GPU, the network in which a BatchNorm with a ReLU keeps a bit for each
/// output, so that its gradient need not read the outputs.
std::shared_ptr<const Network> with_relu_masks(const Network& network);

/// recompute.cpp: the network with the chosen blocks' forward nodes repeated in their backward
/// pass. Where the TP ranks keep shares of activations, LayerNorms are repeated too: that saves
/// gathering their outputs beside their inputs.
std::shared_ptr<const Network> with_recomputation(std::shared_ptr<const Network> network,
                                                  const Layout& layout,
                                                  const std::optional<ForeignRules>& foreign);

/// shard_state.cpp: lays out the weights, sums and optimizer state of a stage and TP rank. What is
/// streamed is never whole on the device.
RankState shard_state(Emitter& emit, const Job& job, const Coordinates& at);
bool streams_sums(const Layout& layout, const Mesh& mesh);
bool streams_weights(const Layout& layout, const Mesh& mesh);

/// rank programs.cpp: the rank programs of a stage and TP rank, in all programs, from the functions
/// below.
void write_rank_programs(Plan& plan, Emitter& emit, const UpdateRule& rule, const Coordinates& at);

/// compute.cpp: the kernels of each node, and the accumulation of each tile of a sum.
/// The buckets in `closing` are reduced as soon as they have their last accumulation.
void emit_pass(Microbatch& microbatch, PipelineAction::Pass pass, const std::set<int>& closing);

/// slices.cpp: the nodes that change how a value is sharded, with their tensor-parallel messages.
void emit_reshard(Microbatch& microbatch, const Node& node);

/// The same file: after a block whose TP ranks share out the grains, gives all TP ranks all grains
/// of what it passes on, if the next block needs that.
void emit_handover(Microbatch& microbatch, int block, PipelineAction::Pass pass);

/// activation_shares.cpp: keeps this TP rank's share of what a block of the forward pass has made
/// or first read, and gathers the shares of what a block of a backward pass reads.
void emit_sharing(Microbatch& microbatch, const NodeRun& run);
void emit_regathering(Microbatch& microbatch, const NodeRun& run);

/// transfers.cpp: what enters and leaves a chunk, from its neighbours or from the host. `source` is
/// the neighbour, if that is on the same rank.
void emit_arrival(Microbatch& microbatch, bool forward, Microbatch* source);
void emit_departure(Microbatch& microbatch, bool forward);
void emit_logit_download(Microbatch& microbatch);

/// update.cpp: what comes before and after a step's microbatches.
/// Orthogonalizes the matrices among a unit's whole `directions`, in place.
void emit_orthogonalization(Emitter& emit, const UpdateRule& rule, int unit,
                            const PageArray& directions);

void emit_step_start(Emitter& emit, const Batch& batch);
void emit_update(Emitter& emit, const UpdateRule& rule, bool refresh);
void emit_evaluation_end(Emitter& emit, const Batch& batch);

/// precondition.cpp: THOR's part of an update. A refresh reduces the factors and measures their
/// traces, and once the step is judged, inverts them. Every step gathers each unit's gradient on
/// the device and turns it into directions. All replicas do that alike, which takes 512 FLOPs a
/// weight.
void emit_traces(Emitter& emit);
void emit_inversion(Emitter& emit, const UpdateRule& rule);
PageArray emit_directions(Emitter& emit, int unit);

/// thread_buffers.cpp: a scratch buffer for each tile that is used by itself, with its `thread`.
void split_scratch_by_thread(Plan& plan, Function& function);

/// memory.cpp: offsets for scratch buffers and for frames, from their lifetimes. A kernel that runs
/// aside keeps its buffers during the next `overlapped` others, which so need not wait for it.
void assign_memory(Plan& plan, int overlapped);

/// memory_cap.cpp: refuses a plan over its layout's cap. `replan` tries the remedies.
void require_under_cap(const Plan& plan, const std::function<Plan(const Layout&)>& replan);

/// dependencies.cpp: a wait wherever two streams touch the same bytes.
void add_dependencies(Plan& plan);

/// threads.cpp: the same between the threads of a CPU rank, and for the kernels that a GPU runs
/// aside.
void order_threads(Plan& plan);

}  // namespace isotrain
