#include <numbers>

#include "ir/primitives/uniform.h"
#include "models/layers/record.h"

namespace isotrain {

// The layers without inputs.

namespace {

void read_parameter(const LayerReader& r) {
  r.weight("weight");
  r.builds([name = r.layer.name + ".weight", dims = r.dims()](Builder& b, On /*on*/) {
    return weight(b, name, dims, Initializer::normal(0.02));
  });
}

void read_constant(const LayerReader& r) {
  r.weight("weight", "table");
  r.builds([name = r.layer.name + ".table", dims = r.dims()](Builder& b, On /*on*/) {
    return constant(b, name, dims);
  });
}

/// A copy of a weight for each sample, in rows of its last axis.
void read_repeated_weight(const LayerReader& r) {
  r.weight("weight");
  r.builds([name = r.layer.name + ".weight", dims = r.dims()](Builder& b, On /*on*/) {
    const Shape all = Shape::of(dims);
    const ValueId stored =
        b.parameter({name, dims, {.n = all.rows(), .c = all.c}, {}, Initializer::normal(0.02)});
    return b.apply(make_op<RepeatWeight>(false), {stored},
                   {Value{.tiles = {{.w = all.rows(), .c = all.c, .type = b.options().type}}}});
  });
}

void read_iota(const LayerReader& r) {
  r.builds([length = r.entry.integer("length", kMostElementsInSample), axis = r.axis()](
               Builder& b, On /*on*/) { return iota(b, length, axis); });
}

void read_uniform(const LayerReader& r) {
  r.builds([dims = r.dims()](Builder& b, On /*on*/) { return uniform(b, dims); });
}

/// By Box and Muller's transform.
void read_normal(const LayerReader& r) {
  r.builds([dims = r.dims()](Builder& b, On /*on*/) {
    const Symbol radius = unary({UnaryOp::Sqrt}, unary({UnaryOp::Log}, uniform(b, dims)) * -2.0);
    return narrowed(radius * unary({UnaryOp::Cos}, uniform(b, dims) * (2 * std::numbers::pi)));
  });
}

}  // namespace

std::vector<LayerRecord> source_layers() {
  return {{"constant", {"weight", "shape"}, read_constant, 0},
          {"iota", {"length", "axis"}, read_iota, 0},
          {"normal", {"shape"}, read_normal, 0},
          {"parameter", {"weight", "shape"}, read_parameter, 0},
          {"uniform", {"shape"}, read_uniform, 0},
          {"weight", {"weight", "shape"}, read_repeated_weight, 0}};
}

}  // namespace isotrain
