#include "ir/ops/attention.h"

#include "base/errors.h"
#include "ir/autodiff.h"
#include "ir/primitives/map.h"
#include "ir/primitives/reduce.h"
#include "ir/primitives/views.h"
#include "ir/scratch/attention.h"
#include "ir/scratch/workspace.h"

namespace isotrain {

namespace {

/// Gives each slice its own heads of a value that has them along `axis`.
ValueId by_heads(Builder& b, ValueId x, int axis, ValueId qkv, int64_t head_width) {
  if (b.value(qkv).sharding != Sharding::Sharded) return b.replicated(x);
  Value cut{.tiles = {}, .sharding = Sharding::Sharded, .axis = axis};
  for (const Value all = b.value(qkv); const Shape& tile : all.tiles)
    cut.tiles.push_back(Shape().with_dim(axis, tile.c / 3 / head_width));
  return b.sharded_like(b.replicated(x), b.graph().add(cut));
}

/// In one of the forms that the op takes. One that is learned has all heads.
ValueId fitted_bias(Symbol bias, ValueId qkv, int64_t head_width) {
  Builder& b = bias.builder();
  const Shape all = b.value(qkv).whole();
  const int64_t heads = all.c / 3 / head_width;
  const bool is_shared = !bias.value().per_sample && bias.dim(-4) == 1;
  const bool has_heads = bias.dim(-3) > 1 || bias.value().differentiable;
  bias = expand(narrowed(bias), {is_shared ? 1 : all.h, has_heads ? heads : 1, all.w, all.w});
  const Symbol own(b, has_heads ? by_heads(b, bias, -3, qkv, head_width) : b.replicated(bias));
  return is_shared ? own : for_each_sample(own);
}

}  // namespace

Shape Attention::qkv(const Signature& tiles) const {
  const Shape& all = tiles.inputs[pass == Pass::Forward ? 0 : 1];
  return {all.n * all.h, 1, all.w, all.c, all.type};
}

std::pair<int64_t, int64_t> Attention::bias_strides(const Signature& tiles) const {
  const Shape& bias = tiles.inputs[bias_input()];
  const int64_t of_sequence = bias.dim(-3) * bias.w * bias.c;
  return {bias.elements() > of_sequence ? of_sequence : 0, bias.dim(-3) > 1 ? bias.w * bias.c : 0};
}

std::string Attention::describe() const {
  return fmt::format("attention{} d{}{}{}{}{}", pass == Pass::Forward ? "" : "_grad", head_width,
                     tf32 ? " tf32" : "", extras.is_causal ? " causal" : "",
                     extras.has_bias ? (extras.may_hide_rows ? " mask" : " bias") : "",
                     extras.dropout > 0 ? " " + dropout().describe() : "");
}

double Attention::flops(const Signature& tiles) const {
  const Shape& y = pass == Pass::Forward ? tiles.outputs[0] : tiles.inputs[0];
  const double products = pass == Pass::Forward ? 2 : 5;
  return products * static_cast<double>(y.elements()) *
         static_cast<double>(extras.is_causal ? y.w + 1 : 2 * y.w);
}

void Attention::differentiate(Backward& backward) const {
  const OpPtr op = make_op<Attention>(Pass::Gradient, head_width, tf32, extras);
  std::vector operands{backward.output_gradient(), backward.input(0), backward.output(0),
                       backward.output(1)};
  for (int i = 1; i < backward.inputs(); ++i) operands.push_back(backward.input(i));
  if (!extras.has_bias || !backward.wants(1)) return backward.emit(op, operands, {0});
  Value scores = backward.value(backward.input(1));
  if (scores.per_sample) return backward.emit(op, operands, {0, 1});
  scores.per_sample = true;
  const int64_t windows = backward.value(backward.input(0)).tiles[0].h;
  for (Shape& tile : scores.tiles) tile = tile.with_dim(-4, windows);
  backward.emit(make_op<Reduce>(Reduce::Kind::Sum), {backward.emit_with(op, operands, {0}, scores)},
                {1});
}

ValueId attention(Builder& b, ValueId qkv, int64_t head_width, AttentionExtras extras,
                  ValueId bias) {
  qkv = b.by_channels(for_each_sample({b, qkv}));
  const auto has_whole_heads = [&](const Shape& tile) { return tile.c % (3 * head_width) == 0; };
  if (const Value all = b.value(qkv);
      all.groups != 3 || !std::ranges::all_of(all.tiles, has_whole_heads))
    qkv = b.replicated(qkv);
  if (const Shape tile = b.value(qkv).tiles[0]; tile.c % (3 * head_width) != 0) {
    refuse(
        "attention needs a row of tokens with queries, keys and values in heads of {}, and gets "
        "{}x{}x{}; rearrange them",
        head_width, tile.h, tile.w, tile.c);
  }
  if (b.mode() != Mode::Training) extras.dropout = 0;
  std::vector inputs{qkv};
  if (extras.has_bias) inputs.push_back(fitted_bias({b, bias}, qkv, head_width));
  if (extras.dropout > 0) {
    extras.layer = b.next_random_layer();
    const Symbol numbers = iota(b, b.value(qkv).channels() / 3 / head_width);
    inputs.insert(inputs.end(),
                  {b.positions(), b.control(), by_heads(b, numbers, -1, qkv, head_width)});
  }
  Value y = b.like(qkv, [](Shape& tile) { tile.c /= 3; });
  y.groups = 1;
  const Value saved =
      b.like(qkv, [&](Shape& tile) { tile = {1, tile.h * tile.c / 3 / head_width, tile.w}; });
  return b.apply(make_op<Attention>(Attention::Pass::Forward, head_width, b.options().tf32, extras),
                 inputs, {y, saved});
}

ValueId packed(Builder& b, const std::vector<ValueId>& parts) {
  return concatenate({{b, parts[0]}, {b, parts[1]}, {b, parts[2]}}, -1);
}

int64_t Attention::workspace_bytes(const Signature& tiles, DeviceKind device) const {
  return attention_workspace(*this, tiles, device);
}

GpuPasses Attention::gpu_passes(const OperandBytes& on) const {
  const Shape qkv = this->qkv(on.tiles());
  // cuDNN's gradient has a tensor of its own, with a sum for each of those that were saved.
  if (cudnn_fuses(*this, on.tiles()))
    return {ceil_div(qkv.n, fused_samples(*this, on.tiles())),
            on.tiles().bytes() + (pass == Pass::Gradient ? on.in(3) : 0)};
  const int64_t rounds = ceil_div(qkv.n, unfused_samples(*this, on.tiles()));
  const int64_t part = qkv.bytes() / 3;
  // A matrix of scores is written and read in fp32, and then in the operands' type.
  const int64_t scores = qkv.n * qkv.c / 3 / head_width * qkv.w * qkv.w;
  const int64_t size = bytes_of(qkv.type);
  const int64_t bias = extras.has_bias ? on.in(bias_input()) : 0;
  if (pass == Attention::Pass::Forward)
    return {5 * rounds, 12 * part + scores * (8 + 2 * size) + bias};
  return {9 * rounds, 24 * part + scores * (16 + 5 * size) + bias + on.out(1)};
}

}  // namespace isotrain
