#include "ir/ops/add.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/batched.h"
#include "ir/ops/bias.h"
#include "ir/ops/convert.h"
#include "ir/ops/fused_conv.h"
#include "ir/ops/gelu.h"
#include "ir/ops/grouped_conv.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/normalize.h"
#include "ir/ops/pool.h"
#include "ir/ops/tokens.h"
#include "ir/optim/orthogonalize.h"
#include "ir/optim/step_ops.h"
#include "ir/primitives/map.h"
#include "sim/costs/gpu_model.h"
#include "sim/pytorch/decoder.h"
#include "sim/pytorch/eager.h"

namespace isotrain {

namespace {

/// Bytes for each element: read in one type and written in the other.
constexpr int64_t kCast = 6;
constexpr int64_t kIndexBytes = 8;

template <class... Ops>
bool is_one_of(const Op& op) {
  return ((typeid(op) == typeid(Ops)) || ...);
}

}  // namespace

/// Adds up the launches for one tile of an op.
class EagerCosts::Launches {
 public:
  Launches(const EagerCosts& costs, const Kernel& tile)
      : costs_(costs),
        eager_(costs.eager_),
        model_(costs.cluster_),
        tile_(tile),
        in_(tile.tiles.inputs),
        out_(tile.tiles.outputs),
        library_(costs.eager_.library ? &*costs.eager_.library : nullptr),
        autocast_(library_ == nullptr && is_16_bit(costs.plan_.network->type)) {}

  EagerWork total;

  void add_op() {
    const Op& op = *tile_.op;
    // The first are the exact sums' own, and the bias is the product's.
    if (is_one_of<Clear, AccumulateStats, AccumulateMetrics, MoveStatistics, MeasureGradient,
                  CheckOverflowAndClip, Digest, Convert, Swap>(op) ||
        add_if<Conv, FusedConv, GroupedConv, Orthogonalize, BatchNorm, Attention, Update,
               AccumulateGrad, GeluGradient, Map, MatMul, SumOfViews, LibraryOp>(op))
      return;
    if (library_ != nullptr && is_one_of<LayerNorm, LayerNormGradient, Dropout>(op)) {
      const GpuWork work = gpu_work(tile_);
      return pass_over_stream(work.bytes + (is_one_of<Dropout>(op) ? out_[0].elements() : 0),
                              work.launches);
    }
    if (is_one_of<Bias>(op)) {
      if (in_.size() == 3) add_residual(out_[0], false);
    } else if (is_one_of<Add>(op)) {
      add_residual(out_[0], false);
    } else if (is_one_of<LayerNorm>(op)) {
      pass(8 * in_[0].elements(), eager_.layer_norm);
      cast(in_[0]);
    } else if (is_one_of<LayerNormGradient>(op)) {
      cast(in_[0]);
      pass(12 * in_[0].elements(), eager_.layer_norm_gradient);
      pass(8 * in_[0].elements(), eager_.layer_norm_gradient);
    } else if (is_one_of<MaxPool>(op)) {
      pass(in_[0].bytes() + out_[0].bytes() + kIndexBytes * out_[0].elements(), eager_.pooling);
    } else if (is_one_of<MaxPoolGradient>(op)) {
      pass(out_[0].bytes());
      pass(in_[0].bytes() + kIndexBytes * in_[0].elements() + out_[0].bytes(), eager_.pooling);
    } else if (is_one_of<Normalize>(op)) {
      cast(out_[0]);
    } else {
      pass(gpu_work(tile_).bytes);
    }
  }

  /// In an fp32 stream, a branch comes in 16 bits, and its gradient leaves in them.
  void add_residual(const Shape& sum, bool of_gradients) {
    if (!costs_.wide_stream_) return pass_over_stream(3 * sum.bytes());
    pass((of_gradients ? 12 : 10) * sum.elements());
    if (of_gradients) cast(sum);
  }

 private:
  template <class... Ops>
  bool add_if(const Op& op) {
    return ((typeid(op) == typeid(Ops) && (add(static_cast<const Ops&>(op)), true)) || ...);
  }

  void launch(int64_t bytes, double seconds) {
    total = {total.seconds + seconds,
             {total.work.launches + 1, total.work.chain + 1, total.work.bytes + bytes}};
  }
  void pass(int64_t bytes, double share = 1) {
    // The passes over gradients and the optimizer's state are plain streams in any library.
    if (library_ != nullptr && !is_one_of<Update, AccumulateGrad>(*tile_.op))
      share = std::min(share, library_->pointwise_share);
    launch(bytes, model_.pass_seconds(static_cast<double>(bytes), 1, share));
  }
  /// Of what all TP ranks have whole, unless they share out its tokens.
  void pass_over_stream(int64_t bytes, int64_t launches = 1) {
    for (int i = 0; i < launches; ++i) pass(bytes / launches / sequence_shards(costs_.plan_));
  }
  void multiply(const GemmWork& product, int64_t bytes) {
    launch(bytes, model_.product_seconds(product, static_cast<double>(bytes)));
  }
  void cast(const Shape& shape) {
    if (autocast_) pass(kCast * shape.elements());
  }

  void add(const FusedConv& fused) { add(fused.conv, fused.of_slice(tile_.tiles)); }
  void add(const GroupedConv& grouped) {
    if (grouped.conv.pass != Conv::Pass::InputGradient)
      cast(grouped.conv.shapes(tile_.tiles).weight);
    launch(tile_.tiles.bytes(), model_.grouped_seconds(grouped, tile_.tiles));
  }
  void add(const Orthogonalize& op) {
    const Orthogonalize::Arrangement whole = op.arrange(tile_.tiles);
    const auto side = static_cast<double>(whole.side());
    const auto longer = static_cast<double>(std::max(whole.rows, whole.columns));
    const DType type = costs_.plan_.network->type;
    for (size_t step = 0; step < kNewtonSchulzSteps.size(); ++step) {
      for (const GemmWork& product : {GemmWork{side, side, longer, type},
                                      {side, side, side, type},
                                      {side, longer, side, type}})
        multiply(product, in_[0].bytes());
    }
  }
  /// Each gradient is copied into zeros, and then added.
  void add(const SumOfViews& /*sum*/) {
    for (size_t i = 0; i < in_.size(); ++i) {
      if (in_[i].bytes() < out_[0].bytes()) {
        pass(out_[0].bytes());
        pass(2 * in_[i].bytes());
      }
      if (i > 0) pass(3 * out_[0].bytes());
    }
  }
  void add(const MatMul& matmul) { multiply(product_of(matmul, tile_.tiles), tile_.tiles.bytes()); }

  /// Nothing is fused, so each function is a pass of its own.
  void add(const Map& map) {
    if (map.program.steps.size() <= 1) return pass(map.touched_bytes(tile_.tiles));
    for (const MapStep& step : map.program.steps) {
      if (step.arity() > 0 && step.kind != MapStep::Kind::Round)
        pass((step.arity() + 1) * out_[0].bytes());
    }
  }

  void add(const Conv& conv) { add(conv, tile_.tiles); }
  void add(const Conv& conv, const Signature& tiles) {
    const auto [x, weight, y] = conv.shapes(tiles);
    if (conv.pass != Conv::Pass::InputGradient) cast(weight);
    // cuDNN's kernels for tensor cores take their images channels last, but for a plain product.
    if (eager_.format == MemoryFormat::Nchw && x.h > 1 && (is_16_bit(x.type) || conv.tf32) &&
        (!conv.window.pointwise() || conv.pass == Conv::Pass::WeightGradient)) {
      pass(2 * x.bytes(), eager_.transpose);
      pass(2 * y.bytes(), eager_.transpose);
    }
    multiply(product_of(conv, tiles), tiles.bytes());
  }

  void add(const BatchNorm& norm) {
    const int64_t bytes = in_[0].bytes();
    const double share =
        eager_.format == MemoryFormat::Nchw ? eager_.nchw_norm : eager_.channels_last_norm;
    if (norm.pass >= BatchNorm::Pass::Gradient) {
      if (norm.relu || norm.activation) pass(3 * bytes);
      return pass((norm.pass == BatchNorm::Pass::Gradient ? 5 : 2) * bytes, share);
    }
    if (norm.pass == BatchNorm::Pass::Training) {
      pass(0);  // it counts the batches
      pass(3 * bytes, share);
    } else {
      pass(2 * bytes);
    }
    if (count_of(in_) > norm.residual_input()) pass(3 * bytes);
    if (norm.relu || norm.activation) pass(2 * bytes);
  }

  void add(const GeluGradient& gradient) {
    pass(3 * in_[0].bytes());
    if (gradient.has_bias) pass(in_[0].bytes());
  }

  void add(const Attention& attention) {
    const Shape qkv = attention.qkv(tile_.tiles);
    const AttentionSize size = attention_size(attention, tile_.tiles);
    const bool forward = attention.pass == Attention::Pass::Forward;
    if (library_ != nullptr) return add_library_attention(attention, size);
    // Three gradients are stacked, and then copied into the order of the tokens.
    for (int i = 0; !forward && i < 2; ++i) pass(2 * qkv.bytes());
    if (!eager_.unfused_attention) {
      const int64_t bytes = tile_.tiles.bytes();
      return launch(bytes, model_.attention_seconds(size, static_cast<double>(bytes)));
    }
    const int64_t part = qkv.bytes() / 3;
    const Shape scores = flat(static_cast<int64_t>(size.heads) * qkv.w * qkv.w, qkv.type);
    for (int i = 0; i < (forward ? 4 : 1); ++i) pass(2 * part);
    for (int i = 0; i < (forward ? 2 : 4); ++i) {
      GemmWork product{size.tokens, size.tokens, size.head_width, qkv.type, size.tf32, size.heads};
      if (i > 0) std::swap(product.n, product.k);
      multiply(product, 2 * part + scores.bytes());
    }
    pass(2 * scores.bytes());
    pass(scores.bytes() + (forward ? 4 : 8) * scores.elements(), eager_.softmax);
    if (!forward) pass(12 * scores.elements());
    cast(scores);
  }

  /// Unfused, it computes the hidden half of the scores too, and only a fused softmax skips that.
  void add_library_attention(const Attention& attention, AttentionSize size) {
    const Shape qkv = attention.qkv(tile_.tiles);
    if (size.backward) pass(2 * qkv.bytes());  // the three gradients are joined
    if (!eager_.unfused_attention) {
      const int64_t bytes = tile_.tiles.bytes();
      return launch(bytes, model_.attention_seconds(size, static_cast<double>(bytes)) /
                               library_->attention_share);
    }
    const bool drops = attention.extras.dropout > 0;
    if (!size.backward || eager_.recomputes_scores) add_scores(size, qkv, drops, false);
    if (size.backward) add_scores(size, qkv, drops, true);
  }

  void add_scores(const AttentionSize& size, const Shape& qkv, bool drops, bool backward) {
    const int64_t part = qkv.bytes() / 3;
    const Shape scores = flat(static_cast<int64_t>(size.heads) * qkv.w * qkv.w, qkv.type);
    for (int i = 0; i < (backward ? 4 : 2); ++i) {
      GemmWork product{size.tokens, size.tokens, size.head_width, qkv.type, size.tf32, size.heads};
      if (i > 0) std::swap(product.n, product.k);
      multiply(product, 2 * part + scores.bytes());
    }
    pass(2 * part);
    if (drops) pass(2 * scores.bytes() + scores.elements());
    const int64_t read = (backward ? 2 : 1) * scores.bytes();
    if (library_->fuses_softmax && is_16_bit(qkv.type))
      return pass(scores.bytes() + (size.is_causal ? read / 2 : read));
    // PyTorch's own kernels. The mask is broadcast, so its pass is strided.
    pass(2 * scores.bytes() + scores.elements(), eager_.transpose);
    pass((backward ? 12 : 8) * scores.elements(), eager_.softmax);
    if (backward) {
      pass(12 * scores.elements());  // the gradient times the result
      pass(2 * scores.bytes());      // a copy for the mask to fill
    }
    for (int i = 0; is_16_bit(qkv.type) && i < 2; ++i) pass(kCast * scores.elements());
  }

  void add(const LibraryOp& op) {
    const Shape& x = op.argument(tile_.tiles);
    if (op.kind == LibraryOp::Kind::Swiglu) return pass(tile_.tiles.bytes());
    if (op.kind == LibraryOp::Kind::Rotary) {
      const int64_t queries = (op.is_gradient ? in_ : out_)[0].bytes() / 3;
      pass(2 * queries);
      return pass(x.bytes() - queries);  // the keys, in and out
    }
    if (library_->fuses_loss) return pass((op.is_gradient ? 2 : 1) * x.bytes());
    // In fp32: a cast, the maxima, the differences, their exponentials, the sums and the shares.
    for (const int each : op.is_gradient ? std::vector{8, 6} : std::vector{6, 4, 8, 8, 4, 8})
      pass(each * x.elements());
  }

  /// A gradient is copied into its bucket and back, or added to that of the last microbatch.
  void add(const AccumulateGrad& accumulate) {
    const Plan& plan = costs_.plan_;
    for (size_t i = 0; i < accumulate.terms.size(); ++i) {
      if (library_ != nullptr) {
        const int64_t own = library_->fuses_accumulation ? -in_[i].bytes() : in_[i].bytes();
        const int64_t size = std::max<int64_t>(library_->gradient_bytes, bytes_of(in_[i].type));
        pass(own + 2 * size * in_[i].elements());
      } else if (plan.programs[0].schedule.microbatches > 1) {
        pass(12 * in_[i].elements());
      } else if (plan.mesh().dp > 1) {
        pass(16 * in_[i].elements());
      }
    }
  }

  /// The foreach optimizers make a pass for each operation of their formulas.
  void add(const Update& update) {
    const UpdateRule& rule = update.rule;
    const auto passes = [&](bool needed, std::initializer_list<int> tensors) {
      for (const int count : tensors) {
        if (needed) pass(count * out_[0].bytes());
      }
    };
    passes(costs_.plan_.network->type == DType::F16, {2});
    if (library_ != nullptr) {
      // The norm, the clipping, one fused update, the weights in 16 bits, and zeros for the sums.
      passes(library_->gradient_bytes < 4, {2});
      return passes(true, {1, 2, 3 + 2 * rule.state_tensors, 2, 1});
    }
    passes(rule.clip_norm > 0, {1, 2});
    passes(rule.weight_decay > 0, {rule.state_tensors == 2 ? 2 : 3});
    passes(rule.state_tensors < 2, {3});
    passes(rule.state_tensors == 1, {2, 3});
    passes(rule.state_tensors == 2, {3, 2, 3, 2, 2, 2, 4});
  }

  const EagerCosts& costs_;
  const Eager& eager_;
  GpuModel model_;
  const Kernel& tile_;
  const std::vector<Shape>& in_;
  const std::vector<Shape>& out_;
  const Library* library_;  ///< null for plain PyTorch
  bool autocast_;
};

bool has_wide_stream(const Network& network) {
  const std::vector<Node>& stem = network.evaluation.blocks[0].forward;
  return is_16_bit(network.type) && std::ranges::any_of(stem, [](const Node& node) {
           return node.op_as<AddClassAndPosition>() != nullptr;
         });
}

EagerCosts::EagerCosts(const Plan& plan, const Cluster& cluster, const Eager& eager)
    : plan_(plan),
      cluster_(cluster),
      eager_(eager),
      wide_stream_(!eager.library && has_wide_stream(*plan.network)) {}

EagerWork EagerCosts::of(const Kernel& kernel) const {
  Launches launches(*this, tile_of(kernel));
  launches.add_op();
  const Batched* batched = as_batched(kernel);
  if (batched == nullptr) return launches.total;
  const Signature& tiles = batched->tile.tiles;
  for (size_t i = 0; i < tiles.inputs.size(); ++i) {
    if (batched->inputs[i].addend >= 0) launches.add_residual(tiles.inputs[i], false);
  }
  for (size_t i = 0; i < tiles.outputs.size(); ++i) {
    if (batched->outputs[i].addend >= 0) launches.add_residual(tiles.outputs[i], true);
  }
  return launches.total;
}

GpuWork EagerCosts::step_work(const RankProgram& rank_program) const {
  return isotrain::step_work(plan_, rank_program,
                             [this](const Kernel& kernel) { return of(kernel).work; });
}

}  // namespace isotrain
