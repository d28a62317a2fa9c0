#pragma once

#include "compiler/launches.h"
#include "sim/costs/message_costs.h"
#include "sim/pytorch/library.h"

// Eager PyTorch as a baseline: the same network in a plan of `ForeignRules`, whose ops are costed
// as the launches that PyTorch makes for them.

namespace isotrain {

enum class MemoryFormat : uint8_t { ChannelsLast, Nchw };

/// How PyTorch is used, and how well its kernels do. experiments/published fits the figures.
struct Eager {
  MemoryFormat format = MemoryFormat::ChannelsLast;
  bool unfused_attention = false;

  // Shares of a plain copy's speed.
  double channels_last_norm = 0.793;
  double nchw_norm = 0.972;
  double layer_norm = 0.448;
  double layer_norm_gradient = 0.443;
  double pooling = 0.818;
  double transpose = 0.598;
  double softmax = 0.621;
  /// What the caching allocator holds, over the activations that are alive.
  double allocator = 1.14;
  /// The host's time for a launch: a forward pass of one image takes 5 to 8 ms in the tables of
  /// github.com/facebookincubator/AITemplate, for ResNet-50's 175 launches.
  double dispatch_us = 35;

  /// Without one, it is plain PyTorch under autocast, with DDP or FSDP.
  std::optional<Library> library = {};
  bool recomputes_scores = false;  ///< selective recomputation, of unfused attention

  ForeignRules rules(const Layout& layout) const;
};

/// Whether a layout asks for more than DDP and FSDP can do.
bool needs_library(const Layout& layout, bool names_zero);

/// Refuses what PyTorch cannot do, and gives a rank's microbatch one grain and one slice.
void adapt_to_eager(const Eager& eager, Job& job, Layout& layout, bool names_zero);

/// The ranks that share out the tokens between the products, under sequence parallelism.
int sequence_shards(const Plan& plan);

struct EagerWork {
  double seconds = 0;
  GpuWork work = {};
};

class EagerCosts {
 public:
  EagerCosts(const Plan& plan, const Cluster& cluster, const Eager& eager);

  /// What PyTorch does in a kernel's place, which may be nothing.
  EagerWork of(const Kernel& kernel) const;
  GpuWork step_work(const RankProgram& rank_program) const;

  /// Changes one of the plan's messages into what PyTorch sends in its place.
  void replace(const Instruction& instruction, Action& action, double& bytes, Reach& reach) const;

  /// For how long a collective of the TP ranks holds up their kernels. It may hide behind a GEMM
  /// that takes `beside_seconds`, and then is that of a column-parallel layer's backward pass.
  double exposed_seconds(const Instruction& instruction, const Reach& reach,
                         std::optional<double> beside_seconds) const;

 private:
  class Launches;

  const Plan& plan_;
  const Cluster& cluster_;
  const Eager& eager_;
  bool wide_stream_;
};

/// Whether autocast leaves the residual stream in fp32, as it does once positions are added to it.
bool has_wide_stream(const Network& network);

/// The memory of the fullest rank. Its workspace is what the allocator holds beyond the live
/// tensors.
MemoryUse eager_memory(const Plan& plan, const Eager& eager);

/// The same for one stage, under a library.
MemoryUse library_memory(const Plan& plan, const Eager& eager, const Library& library, int stage);

}  // namespace isotrain
