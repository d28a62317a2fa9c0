#include <cfloat>
#include <cmath>
#include <numbers>

#include "base/errors.h"
#include "ir/ops/convert.h"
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

/// JSON has no infinities, so those are text.
void read_full(const LayerReader& r) {
  const double value =
      r.entry.find("value").is_string()
          ? (r.entry.choice("value", {"inf", "-inf"}) == "inf" ? HUGE_VAL : -HUGE_VAL)
          : std::clamp<double>(r.entry.real("value", {}), -FLT_MAX, FLT_MAX);
  r.builds([value = static_cast<float>(value), dims = r.dims()](Builder& b, On /*on*/) {
    return full(b, dims, value);
  });
}

/// What the host supplies does not cross cuts, but is read anew by each of these layers.
LayerRecord supplied(const char* op, std::string (*name_of)(int), int first) {
  const auto read = [=](const LayerReader& r) {
    const int number = r.entry.natural("number", kMostInputs - 1);
    if (number < first) r.entry.reject("number", "at least 1; the first input is called \"input\"");
    r.builds([=](Builder& b, On /*on*/) {
      const ValueId given = b.graph().input(name_of(number));
      if (given == kNoValue) refuse("the model has no {0} {1}; list it under {0}s", op, number);
      return b.apply(make_op<Convert>(), {given}, {b.like(given)});
    });
  };
  return {op, {"number"}, read, 0};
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
          {"full", {"shape", "value"}, read_full, 0},
          supplied("input", numbered_input, 1),
          supplied("target", numbered_target, 0),
          {"iota", {"length", "axis"}, read_iota, 0},
          {"normal", {"shape"}, read_normal, 0},
          {"parameter", {"weight", "shape"}, read_parameter, 0},
          {"uniform", {"shape"}, read_uniform, 0},
          {"weight", {"weight", "shape"}, read_repeated_weight, 0}};
}

}  // namespace isotrain
