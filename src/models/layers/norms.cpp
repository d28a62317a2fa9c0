#include "ir/ops/batch_norm.h"
#include "ir/ops/bias.h"
#include "ir/ops/layer_norm.h"
#include "models/layers/record.h"

namespace isotrain {

namespace {

void read_batch_norm(const LayerReader& r) {
  const bool constant_scale = r.weight("weight").frozen;
  const bool is_constant = r.weight("bias").frozen && constant_scale;
  const double momentum = r.entry.real("momentum", kBatchNormMomentum);
  if (momentum < 0 || momentum > 1) r.entry.reject("momentum", "from 0 to 1");
  for (const char* key : {"running_mean", "running_var"}) r.weight(key).momentum = momentum;
  const bool fixed = r.entry.flag("fixed", false);
  if (fixed && !is_constant)
    r.entry.reject("fixed", "false, unless the weight and the bias are frozen");
  r.builds([name = r.layer.name, epsilon = r.entry.positive("epsilon", kBatchNormEpsilon),
            observes = is_constant && !fixed](
               Builder& b, On on) { return batch_norm(b, name, on.x(), epsilon, observes); },
           Layer::Kind::Channelwise);
}

void read_layer_norm(const LayerReader& r) {
  r.channel_weight("weight", "weight");
  r.channel_weight("bias", "bias");
  r.builds([name = r.layer.name, epsilon = r.entry.positive("epsilon", kBatchNormEpsilon)](
               Builder& b, On on) { return layer_norm(b, name, on.x(), epsilon); });
}

void read_rms_norm(const LayerReader& r) {
  r.channel_weight("weight", "weight");
  r.builds([name = r.layer.name, epsilon = r.entry.positive("epsilon", 1e-6)](Builder& b, On on) {
    const Symbol x = cast(on.x(), DType::F32);
    const Symbol normal = x * unary({UnaryOp::Rsqrt}, mean(x * x, -1) + epsilon);
    return narrowed(normal) * weight(b, name + ".weight", {x.dim(-1)}, Initializer::constant(1));
  });
}

void read_scale(const LayerReader& r) {
  r.channel_weight("weight", "gamma");
  r.builds([name = r.layer.name](Builder& b, On on) { return layer_scale(b, name, on.x(), 1); },
           Layer::Kind::Channelwise);
}

void read_shift(const LayerReader& r) {
  r.channel_weight("weight", "bias");
  r.builds([name = r.layer.name](Builder& b, On on) { return bias(b, name, on.x()); },
           Layer::Kind::Channelwise);
}

}  // namespace

std::vector<LayerRecord> norm_layers() {
  return {{"batch_norm",
           {"weight", "bias", "running_mean", "running_var", "epsilon", "momentum", "fixed"},
           read_batch_norm},
          {"layer_norm", {"weight", "bias", "shape", "epsilon"}, read_layer_norm},
          {"rms_norm", {"weight", "shape", "epsilon"}, read_rms_norm},
          {"scale", {"weight", "shape"}, read_scale},
          {"shift", {"weight", "shape"}, read_shift}};
}

}  // namespace isotrain
