#include <fmt/format.h>

#include <cmath>

#include "config/cli/json_text.h"
#include "ir/primitives/gather.h"
#include "ir/primitives/map.h"
#include "ir/primitives/reduce.h"
#include "ir/primitives/views.h"
#include "models/layers/layer.h"
#include "tests/backend/op_cases.h"

namespace isotrain {

namespace {

using reference::Tensor;
using Ids = std::vector<ValueId>;
using Tensors = std::vector<Tensor>;
using Element = std::function<double(const Tensors&, int64_t, int64_t, int64_t, int64_t)>;
using Expected = decltype(OpCase::expected);

constexpr double kHiddenScore = -std::numeric_limits<double>::infinity();

ValueId layer_of(Builder& b, const Ids& in, const std::string& keys) {
  JsonSettings entry("a case", parse_json(R"({"name": "x", )" + keys + '}'));
  return read_layer(entry, in.size(), {}).apply(b, in, {});
}

Expected each_element(const Shape& shape, const Element& element) {
  return [=](const Tensors& in) {
    return reference::generate(
        shape, [&](int64_t n, int64_t h, int64_t w, int64_t c) { return element(in, n, h, w, c); });
  };
}

OpCase layer_case(std::string name, std::vector<Shape> inputs, const std::string& keys,
                  Expected expected) {
  return {std::move(name), std::move(inputs),
          [=](Builder& b, const Ids& in) { return layer_of(b, in, keys); }, std::move(expected)};
}

OpCase binary_case(std::string name, const char* op, const Shape& x, const Shape& y,
                   double (*function)(double, double)) {
  const Shape both{x.n, std::max(x.h, y.h), std::max(x.w, y.w), std::max(x.c, y.c)};
  return layer_case(std::move(name), {x, y}, fmt::format(R"("op": "{}")", op),
                    each_element(both, [=](const Tensors& in, auto... at) {
                      return function(reference::broadcast(in[0], at...),
                                      reference::broadcast(in[1], at...));
                    }));
}

/// Of queries, keys and values that are apart, with a learned bias if that has dimensions.
OpCase fused_attention_case(std::string name, Shape qkv, int64_t head_width, bool is_causal,
                            const Dims& bias) {
  qkv.c /= 3;
  return {std::move(name),
          {qkv, qkv, qkv},
          [=](Builder& b, Ids in) {
            if (!bias.empty()) in.push_back(weight(b, "bias", bias, {}));
            return layer_of(
                b, in,
                fmt::format(R"("op": "attention", "head_width": {}, "causal": {}, "has_bias": {})",
                            head_width, is_causal, !bias.empty()));
          },
          [=](const Tensors& in) {
            return reference::attention(
                in[0], in[1], in[2], head_width, [&](int64_t head, int64_t query, int64_t key) {
                  if (is_causal && key > query) return kHiddenScore;
                  return bias.empty() ? 0 : reference::broadcast(in[3], 0, head, query, key);
                });
          }};
}

/// Of 1 + x^2, which is within any function's domain.
OpCase positive_case(std::string name, const Unary& function) {
  const Shape shape{2, 1, 5, 12};
  return {std::move(name),
          {shape},
          [=](Builder& b, const Ids& in) {
            return unary(function, Symbol(b, in[0]) * Symbol(b, in[0]) + 1.0);
          },
          [=](Tensors in) {
            for (double& x : in[0].values) x = x * x + 1;
            return reference::unary(in[0], function);
          }};
}

/// `join` folds the elements along the height, the width or the channels.
OpCase reduction_case(std::string name, const char* op, const Shape& x, int axis,
                      double (*join)(double, double)) {
  return layer_case(
      std::move(name), {x}, fmt::format(R"("op": "{}", "axis": {})", op, axis),
      each_element(
          x.with_dim(axis, 1), [=](const Tensors& in, int64_t n, int64_t h, int64_t w, int64_t c) {
            double result = in[0].at(n, h, w, c);
            for (int64_t i = 1; i < x.dim(axis); ++i)
              result = join(result, in[0].values[in[0].index(n, h, w, c) + i * x.stride(axis)]);
            return result;
          }));
}

OpCase matmul_case(std::string name, const std::string& side, const Shape& a, const Shape& b) {
  const bool left = side == "left";
  const bool right = side == "right";
  return layer_case(
      std::move(name), {a, b}, fmt::format(R"("op": "matmul", "transposed": "{}")", side),
      each_element({a.n, a.h, left ? a.c : a.w, right ? b.w : b.c},
                   [=](const Tensors& in, int64_t n, int64_t h, int64_t w, int64_t c) {
                     double total = 0;
                     for (int64_t i = 0; i < (left ? a.w : a.c); ++i)
                       total += in[0].at(n, h, left ? i : w, left ? w : i) *
                                reference::broadcast(in[1], n, h, right ? c : i, right ? i : c);
                     return total;
                   }));
}

/// It picks each row of a table twice, and the last row never.
OpCase gather_case(std::string name, const Shape& x) {
  return {std::move(name),
          {x},
          [x](Builder& b, const Ids& in) {
            const Symbol rows = for_each_sample(unary({UnaryOp::Floor}, iota(b, x.w) / 2.0));
            return gather(weight(b, "table", {x.w / 2 + 2, x.c}, {}), rows) * Symbol(b, in[0]);
          },
          each_element(x, [](const Tensors& in, int64_t n, int64_t h, int64_t w, int64_t c) {
            return in[1].at(0, 0, w / 2, c) * in[0].at(n, h, w, c);
          })};
}

/// The weight is the last argument.
OpCase weight_case(std::string name, const Shape& x, const Dims& dims) {
  return {std::move(name),
          {x},
          [=](Builder& b, const Ids& in) {
            return Symbol(b, in[0]) * unary({UnaryOp::Tanh}, weight(b, "w", dims, {}));
          },
          each_element(x, [](const Tensors& in, auto... at) {
            return in[0].at(at...) * std::tanh(reference::broadcast(in[1], at...));
          })};
}

OpCase rotary_case(std::string name, bool is_interleaved) {
  const Shape shape{2, 1, 7, 24};
  return layer_case(
      std::move(name), {shape},
      fmt::format(R"("op": "rotary", "head_width": 8, "base": 100, "interleaved": {})",
                  is_interleaved),
      each_element(shape, [=](const Tensors& in, int64_t n, int64_t, int64_t token, int64_t c) {
        const int64_t apart = is_interleaved ? 1 : 4;
        const bool is_first = c / apart % 2 == 0;
        const int64_t pair = is_interleaved ? c % 8 / 2 : c % 4;
        const double angle =
            static_cast<double>(token) * std::pow(100, -static_cast<double>(pair) / 4);
        const double other =
            is_first ? -in[0].at(n, 0, token, c + apart) : in[0].at(n, 0, token, c - apart);
        return in[0].at(n, 0, token, c) * std::cos(angle) + other * std::sin(angle);
      }));
}

double any_conv(const Tensors& in, int64_t n, int64_t h, int64_t w, int64_t out) {
  double total = 0;
  for (int64_t tap = 0; tap < 2 * 3 * 2; ++tap) {  // channels, rows and columns of the kernel
    const int64_t row = 2 * h - 1 + 2 * (tap / 2 % 3);
    const int64_t column = w + tap % 2;
    if (in[0].has(row, column))
      total += in[0].at(n, row, column, out / 3 * 2 + tap / 6) * in[1].values[out * 12 + tap];
  }
  return total;
}

std::vector<OpCase> composite_cases() {
  const Shape tokens{2, 1, 5, 16};
  const Shape fewer{2, 1, 7, 8};
  const auto silu = [](double x) { return x / (1 + std::exp(-x)); };
  return {
      layer_case("RmsNorm", {{3, 1, 5, 70}}, R"("op": "rms_norm", "epsilon": 0.01)",
                 each_element({3, 1, 5, 70},
                              [](const Tensors& in, int64_t n, int64_t, int64_t w, int64_t c) {
                                double squares = 0;
                                for (int64_t i = 0; i < 70; ++i)
                                  squares += std::pow(in[0].at(n, 0, w, i), 2);
                                return in[0].at(n, 0, w, c) / std::sqrt(squares / 70 + 0.01) *
                                       in[1].values[c];
                              })),
      layer_case("SwiGlu", {tokens, tokens}, R"("op": "swiglu")",
                 each_element(tokens,
                              [=](const Tensors& in, auto... at) {
                                return silu(in[0].at(at...)) * in[1].at(at...);
                              })),
      layer_case("SwiGluPacked", {{2, 1, 5, 32}}, R"("op": "swiglu")",
                 each_element(tokens,
                              [=](const Tensors& in, int64_t n, int64_t h, int64_t w, int64_t c) {
                                return silu(in[0].at(n, h, w, c)) * in[0].at(n, h, w, c + 16);
                              })),
      rotary_case("Rotary", false),
      rotary_case("RotaryInterleaved", true),
      layer_case("SoftmaxDownColumns", {tokens}, R"("op": "softmax", "axis": -2)",
                 each_element(tokens,
                              [](const Tensors& in, int64_t n, int64_t, int64_t w, int64_t c) {
                                double total = 0;
                                for (int64_t i = 0; i < 5; ++i)
                                  total += std::exp(in[0].at(n, 0, i, c));
                                return std::exp(in[0].at(n, 0, w, c)) / total;
                              })),
      layer_case("CausalAttentionWithSharedKeys", {tokens, fewer, fewer},
                 R"("op": "attention", "head_width": 4, "causal": true)",
                 [](const Tensors& in) {
                   return reference::attention(in[0], in[1], in[2], 4,
                                               [](int64_t, int64_t query, int64_t key) {
                                                 return key > query ? kHiddenScore : 0;
                                               });
                 }),
      {"AttentionWithABiasAndAMask",
       {tokens, tokens, tokens},
       [](Builder& b, Ids in) {
         in.push_back(weight(b, "bias", {4, 5, 5}, {}));
         const Symbol key = iota(b, 5, -1);
         in.push_back(binary(BinaryOp::Greater, key, iota(b, 5, -2)));  // the last query sees none
         return layer_of(
             b, in, R"("op": "attention", "head_width": 4, "has_bias": true, "has_mask": true)");
       },
       [](const Tensors& in) {
         return reference::attention(
             in[0], in[1], in[2], 4, [&](int64_t head, int64_t query, int64_t key) {
               return key > query ? in[3].at(0, head, query, key) : kHiddenScore;
             });
       }},
      fused_attention_case("CausalAttentionInBlocks", {1, 1, 305, 24}, 8, true, {}),
      fused_attention_case("AttentionWithABiasForEachHead", {2, 1, 53, 48}, 8, false, {2, 53, 53}),
      fused_attention_case("CausalAttentionWithOneBias", {2, 1, 56, 48}, 8, true, {56, 56}),
      {"LongSlicesThatMapsReadInPlace",
       {{2, 1, 2, 1060}},
       [](Builder& b, const Ids& in) {
         const Symbol x(b, in[0]);
         return unary({UnaryOp::Tanh}, slice(x, -1, 0, 532)) * slice(x, -1, 528, 1060);
       },
       each_element({2, 1, 2, 532},
                    [](const Tensors& in, int64_t n, int64_t, int64_t w, int64_t c) {
                      return std::tanh(in[0].at(n, 0, w, c)) * in[0].at(n, 0, w, 528 + c);
                    })},
      {"SlicesThatMapsReadThrough",
       {{2, 1, 6, 16}},
       [](Builder& b, const Ids& in) {
         const Symbol x(b, in[0]);
         const Symbol odd = view(x, {6, 8}, {{48, 2}}, 1);
         return unary({UnaryOp::Tanh}, slice(x, -1, 0, 8)) * slice(x, -1, 8, 16) +
                odd * slice(x, -1, 4, 12);
       },
       each_element({2, 1, 6, 8},
                    [](const Tensors& in, int64_t n, int64_t, int64_t w, int64_t c) {
                      const auto x = [&](int64_t i) { return in[0].at(n, 0, w, i); };
                      return std::tanh(x(c)) * x(c + 8) + x(2 * c + 1) * x(c + 4);
                    })},
      layer_case(
          "ConvOblongDilatedAndGrouped", {{2, 7, 4, 4}},
          R"("op": "conv", "outputs": 6, "groups": 2, "size": [3, 2], "stride": [2, 1], "padding": [1, 0], "dilation": [2, 1])",
          each_element({2, 3, 3, 6}, any_conv)),
  };
}

}  // namespace

std::vector<OpCase> primitive_cases() {
  const Shape image{3, 4, 5, 8};
  const auto plus = [](double x, double y) { return x + y; };
  const auto larger = [](double x, double y) { return std::max(x, y); };
  std::vector<OpCase> all{
      binary_case("AddOfTwoBroadcasts", "add", {3, 4, 1, 8}, {3, 1, 5, 1}, plus),
      binary_case("SubtractAlongOddRows", "subtract", {3, 4, 5, 7}, {3, 4, 5, 1},
                  [](double x, double y) { return x - y; }),
      binary_case("MultiplyOverTwoRuns", "multiply", image, {3, 1, 5, 1},
                  [](double x, double y) { return x * y; }),
      binary_case("MultiplyOverManyPixels", "multiply", {3, 7, 11, 8}, {3, 1, 1, 8},
                  [](double x, double y) { return x * y; }),
      binary_case("Maximum", "maximum", image, {3, 1, 1, 8}, larger),
      binary_case("Minimum", "minimum", image, image,
                  [](double x, double y) { return std::min(x, y); }),
      {"Where",
       {image, {3, 1, 1, 8}},
       [](Builder& b, const Ids& in) {
         return layer_of(b, {in[0], in[0], in[1]}, R"("op": "where")");
       },
       each_element(image,
                    [](const Tensors& in, auto... at) {
                      return in[0].at(at...) > 0 ? in[0].at(at...)
                                                 : reference::broadcast(in[1], at...);
                    })},
      positive_case("Log", {UnaryOp::Log}),
      positive_case("Power", {UnaryOp::Power, -0.75}),
      positive_case("Rsqrt", {UnaryOp::Rsqrt}),
      positive_case("Sqrt", {UnaryOp::Sqrt}),
      weight_case("WeightOfChannels", image, {8}),
      weight_case("WeightOfRows", image, {4, 1, 8}),
      weight_case("WeightOfOne", image, {1}),
      reduction_case("SumOfRows", "sum", {3, 2, 5, 70}, -1, plus),
      reduction_case("SumOfColumns", "sum", image, -2, plus),
      reduction_case("MaxOfRows", "amax", {3, 1, 2, 37}, -1, larger),
      reduction_case("MaxOfColumns", "amax", image, -3, larger),
      matmul_case("MatMul", "neither", {2, 3, 5, 7}, {2, 3, 7, 9}),
      matmul_case("MatMulOfATransposed", "left", {2, 2, 300, 8}, {2, 2, 300, 16}),
      matmul_case("MatMulByOneTransposed", "right", {2, 3, 8, 16}, {2, 1, 24, 16}),
      layer_case("Permute", {image}, R"("op": "permute", "axes": [-1, -3, -2])",
                 each_element({3, 8, 4, 5}, [](const Tensors& in, int64_t n, int64_t h, int64_t w,
                                               int64_t c) { return in[0].at(n, w, c, h); })),
      layer_case("Roll", {image}, R"("op": "roll", "axis": -2, "shift": 7)",
                 each_element(image, [](const Tensors& in, int64_t n, int64_t h, int64_t w,
                                        int64_t c) { return in[0].at(n, h, (w + 3) % 5, c); })),
      layer_case("Pad", {image},
                 R"("op": "pad", "axis": -3, "before": 2, "after": 1, "value": 0.5)",
                 each_element({3, 7, 5, 8},
                              [](const Tensors& in, int64_t n, int64_t h, int64_t w, int64_t c) {
                                return in[0].has(h - 2, w) ? in[0].at(n, h - 2, w, c) : 0.5;
                              })),
      gather_case("GatherFromATable", {3, 1, 9, 8}),
      gather_case("GatherOfFewRows", {1, 1, 3, 5}),
      gather_case("GatherOfWideRows", {4, 1, 9, 35}),
      {"Divide",
       {image, {3, 4, 1, 1}},
       [](Builder& b, const Ids& in) {
         return Symbol(b, in[0]) / (unary({UnaryOp::Sigmoid}, {b, in[1]}) + 0.5);
       },
       each_element(image,
                    [](const Tensors& in, auto... at) {
                      return in[0].at(at...) /
                             (1 / (1 + std::exp(-reference::broadcast(in[1], at...))) + 0.5);
                    })},
  };
  std::ranges::move(composite_cases(), std::back_inserter(all));
  return all;
}

}  // namespace isotrain
