#include "tests/backend/op_cases.h"

#include "ir/ops/add.h"
#include "ir/ops/attention.h"
#include "ir/ops/average_pool.h"
#include "ir/ops/batch_norm.h"
#include "ir/ops/bias.h"
#include "ir/ops/gelu.h"
#include "ir/ops/grouped_conv.h"
#include "ir/ops/layer_norm.h"
#include "ir/ops/pool.h"
#include "ir/ops/rearrange.h"
#include "ir/ops/tokens.h"
#include "ir/primitives/map.h"
#include "ir/primitives/views.h"

namespace isotrain {
namespace {

using reference::Tensor;
using Ids = std::vector<ValueId>;
using Tensors = std::vector<Tensor>;

OpCase conv_case(std::string name, const Shape& x, int64_t outputs, const ConvParams& window) {
  return {std::move(name),
          {x},
          [=](Builder& b, const Ids& in) {
            return conv(b, "c", in[0], Outputs::replicated(outputs), window, {});
          },
          [=](const Tensors& in) { return reference::conv(in[0], in[1], window); }};
}

OpCase grouped_case(std::string name, const Shape& x, int64_t group, const ConvParams& window) {
  return {std::move(name),
          {x},
          [=](Builder& b, const Ids& in) { return grouped_conv(b, "c", in[0], group, window, {}); },
          [=](const Tensors& in) { return reference::conv(in[0], in[1], window); }};
}

OpCase batch_norm_case(std::string name, const Shape& x, bool rectified, bool residual,
                       bool frozen = false) {
  return {std::move(name), std::vector(residual ? 2 : 1, x),
          [=](Builder& b, const Ids& in) {
            ValueId y = batch_norm(b, frozen ? "frozen" : "n", in[0]);
            if (residual) y = add(b, y, in[1]);
            return rectified ? relu(b, y) : y;
          },
          [=](const Tensors& in) {
            const std::span own = std::span(in).subspan(residual ? 2 : 1);
            Tensor y = frozen ? reference::frozen_batch_norm(in[0], own[0], own[1], own[2], own[3])
                              : reference::batch_norm(in[0], own[0], own[1]);
            if (residual) y = reference::add(y, in[1]);
            return rectified ? reference::relu(y) : y;
          }};
}

OpCase max_pool_case(std::string name, const Shape& x, const ConvParams& window) {
  return {std::move(name),
          {x},
          [=](Builder& b, const Ids& in) { return max_pool(b, in[0], window); },
          [=](const Tensors& in) { return reference::max_pool(in[0], window); },
          true};
}

OpCase attention_case(std::string name, const Shape& qkv, int64_t head_width) {
  return {std::move(name),
          {qkv},
          [=](Builder& b, const Ids& in) { return attention(b, in[0], head_width); },
          [=](const Tensors& in) { return reference::attention(in[0], head_width); }};
}

/// Its inputs reach beyond all bends.
OpCase unary_case(std::string name, int64_t width, const Unary& function) {
  return {std::move(name),
          {{3, 1, 11, width}},
          [=](Builder& b, const Ids& in) { return unary(function, {b, in[0]}); },
          [=](const Tensors& in) { return reference::unary(in[0], function); },
          false,
          3,
          {-3, 3}};
}

OpCase layer_norm_case(std::string name, const Shape& x) {
  return {std::move(name),
          {x},
          [](Builder& b, const Ids& in) { return layer_norm(b, "n", in[0], 0.01); },
          [](const Tensors& in) { return reference::layer_norm(in[0], in[1], in[2], 0.01); }};
}

OpCase average_pool_case(std::string name, const Shape& x, const ConvParams& window,
                         bool counts_padding) {
  return {
      std::move(name),
      {x},
      [=](Builder& b, const Ids& in) { return average_pool(b, in[0], window, counts_padding); },
      [=](const Tensors& in) { return reference::average_pool(in[0], window, counts_padding); }};
}

/// `source` gives the place within a sample of the element at a column and a channel.
OpCase view_case(std::string name, const Shape& x, const Shape& y,
                 const std::vector<StridedView::Axis>& axes, int offset,
                 int64_t (*source)(int64_t, int64_t)) {
  return {
      std::move(name),
      {x},
      [=](Builder& b, const Ids& in) { return view({b, in[0]}, {y.w, y.c}, axes, offset); },
      [=](const Tensors& in) {
        Tensor result(y);
        for (int64_t i = 0; i < y.elements(); ++i)
          result.values[i] =
              in[0].values[in[0].index(i / y.c / y.w, 0, 0, 0) + source(i / y.c % y.w, i % y.c)];
        return result;
      }};
}

std::vector<OpCase> shaped_cases() {
  return {
      unary_case("Affine", 40, {UnaryOp::Affine, -1.5, 0.25}),
      unary_case("Clamp", 37, {UnaryOp::Clamp, -0.7, 2.3}),
      unary_case("Elu", 40, {UnaryOp::Elu, 1.5}),
      unary_case("GeluTanh", 37, {UnaryOp::GeluTanh}),
      unary_case("HardSigmoid", 40, {UnaryOp::HardSigmoid}),
      unary_case("HardSwish", 37, {UnaryOp::HardSwish}),
      unary_case("LeakyRelu", 40, {UnaryOp::LeakyRelu, 0.125}),
      unary_case("Sigmoid", 37, {UnaryOp::Sigmoid}),
      unary_case("Silu", 40, {UnaryOp::Silu}),
      unary_case("Tanh", 37, {UnaryOp::Tanh}),
      unary_case("Abs", 40, {UnaryOp::Abs}),
      unary_case("Cos", 37, {UnaryOp::Cos}),
      unary_case("Exp", 40, {UnaryOp::Exp}),
      unary_case("OddPower", 37, {UnaryOp::Power, 3}),
      unary_case("Sin", 40, {UnaryOp::Sin}),
      unary_case("Softplus", 37, {UnaryOp::Softplus}),
      layer_norm_case("LayerNormInRuns", {2, 1, 150, 24}),
      layer_norm_case("LayerNormInTeamsOfEight", {1, 1, 133, 104}),
      layer_norm_case("LayerNormInTeamsOfSixteen", {1, 1, 67, 200}),
      layer_norm_case("LayerNormFullWidth", {1, 1, 11, 768}),
      layer_norm_case("LayerNormWider", {1, 1, 11, 1000}),
      layer_norm_case("LayerNormInStrips", {1, 1, 11, 1096}),
      layer_norm_case("LayerNormInOddStrips", {1, 1, 11, 301}),
      view_case("Transposition", {3, 1, 5, 7}, {3, 1, 7, 5}, {{7, 1}, {5, 7}}, 0,
                [](int64_t column, int64_t channel) { return 7 * channel + column; }),
      view_case("RepeatedSlice", {3, 1, 4, 32}, {3, 1, 6, 16}, {{3, 0}, {2, 64}, {16, 1}}, 8,
                [](int64_t column, int64_t channel) { return 8 + column % 2 * 64 + channel; }),
      {"AveragePool",
       {{2, 5, 7, 16}},
       [](Builder& b, const Ids& in) { return average_pool(b, in[0], {2, 2, 0}, false, true); },
       [](const Tensors& in) { return reference::halving_pool(in[0]); }},
      average_pool_case("AveragePoolWithPadding", {2, 6, 7, 8}, {3, 2, 1}, true),
      average_pool_case("AveragePoolWithoutPadding", {2, 5, 4, 7}, {3, 1, 1}, false),
      {"AdaptivePool",
       {{2, 7, 5, 8}},
       [](Builder& b, const Ids& in) { return adaptive_pool(b, in[0], 3, 4); },
       [](const Tensors& in) { return reference::adaptive_pool(in[0], 3, 4); }},
      conv_case("ConvDirect", {2, 9, 8, 16}, 24, {3, 1, 1}),
      conv_case("ConvDirectStrided", {2, 13, 14, 8}, 16, {3, 2, 1}),
      conv_case("ConvDirectOddChannels", {2, 7, 7, 11}, 19, {3, 1, 1}),
      conv_case("ConvEightChannels", {2, 7, 12, 8}, 8, {3, 1, 1}),
      conv_case("ConvWinograd", {7, 8, 8, 16}, 80, {3, 1, 1}),
      conv_case("ConvWinogradRagged", {5, 14, 15, 24}, 16, {3, 1, 1}),
      conv_case("ConvWinogradOfEightInputs", {7, 8, 8, 8}, 16, {3, 1, 1}),
      conv_case("ConvWinogradOfEightOutputs", {7, 8, 8, 16}, 8, {3, 1, 1}),
      conv_case("ConvWide", {1, 6, 6, 8}, 128, {3, 1, 1}),
      conv_case("ConvSmallMapStrided", {5, 2, 2, 40}, 33, {3, 2, 1}),
      conv_case("ConvSmallMapOfManySamples", {300, 1, 2, 32}, 32, {3, 1, 1}),
      conv_case("ConvStem", {2, 17, 19, 3}, 8, {7, 2, 3}),
      conv_case("ConvStemWithOverhang", {2, 10, 8, 4}, 8, {3, 2, 0, 1}),
      conv_case("ConvStemWithoutStride", {2, 6, 5, 5}, 8, {3, 1, 1}),
      conv_case("ConvInSeveralRounds", {5, 30, 30, 3}, 4, {7, 1, 3}),
      conv_case("ConvSmallMap", {3, 2, 2, 24}, 16, {3, 1, 1}),
      conv_case("ConvOnePixel", {3, 1, 1, 16}, 16, {3, 2, 1}),
      conv_case("ConvStridedPointwise", {2, 7, 7, 16}, 8, {1, 2, 0}),
      conv_case("ConvPatches", {2, 13, 13, 3}, 10, {4, 4, 0}),
      conv_case("ConvOverWholeImage", {3, 6, 6, 1}, 16, {6, 6, 0}),
      grouped_case("ConvGrouped", {2, 6, 7, 16}, 4, {3, 1, 1}),
      grouped_case("ConvGroupedInBundles", {2, 5, 4, 256}, 8, {3, 2, 1}),
      grouped_case("ConvInOddGroups", {1, 3, 4, 144}, 24, {3, 2, 1}),
      grouped_case("ConvDepthwise", {2, 6, 7, 16}, 1, {3, 1, 1}),
      grouped_case("ConvDepthwiseStrided", {2, 9, 8, 7}, 1, {5, 2, 2}),
      grouped_case("ConvDepthwiseWithOverhang", {2, 8, 8, 24}, 1, {3, 2, 0, 1}),
      grouped_case("ConvDepthwiseOfFive", {1, 5, 9, 36}, 1, {5, 1, 2}),
      grouped_case("ConvDepthwiseOfFiveStrided", {1, 6, 17, 4}, 1, {5, 2, 1, 1}),
      grouped_case("ConvDepthwiseOfSeven", {3, 9, 8, 4}, 1, {7, 1, 3}),
      grouped_case("ConvDepthwiseOfSevenStrided", {1, 7, 9, 4}, 1, {7, 2, 3}),
      conv_case("ConvWithOverhang", {2, 8, 10, 8}, 16, {5, 2, 1, 1}),
      conv_case("ConvPatchesWithOverhang", {2, 7, 7, 3}, 8, {4, 4, 0, 1}),
      conv_case("Linear", {3, 1, 11, 21}, 13, {}),
      conv_case("LinearAligned", {3, 1, 11, 32}, 24, {}),
      batch_norm_case("BatchNorm", {3, 5, 5, 7}, false, false),
      batch_norm_case("BatchNormRelu", {2, 3, 3, 300}, true, false),
      batch_norm_case("BatchNormResidualRelu", {3, 7, 7, 16}, true, true),
      batch_norm_case("BatchNormInManyParts", {2, 16, 17, 136}, false, true),
      batch_norm_case("BatchNormByRows", {3, 23, 23, 8}, true, true),
      layer_norm_case("LayerNormByRows", {3, 1, 529, 8}),
      {"BiasGeluByRows",
       {{3, 1, 529, 8}},
       [](Builder& b, const Ids& in) { return bias(b, "c", gelu(b, bias(b, "b", in[0]))); },
       [](const Tensors& in) {
         return reference::add(reference::gelu(reference::add(in[0], in[1])), in[2]);
       }},
      batch_norm_case("BatchNormFrozenRelu", {3, 5, 5, 7}, true, false, true),
      batch_norm_case("BatchNormFrozenResidual", {2, 3, 3, 300}, false, true, true),
      batch_norm_case("BatchNormFrozenResidualRelu", {3, 7, 7, 16}, true, true, true),
      {"BatchNormOfAnotherEpsilon",
       {{3, 5, 5, 8}},
       [](Builder& b, const Ids& in) { return batch_norm(b, "n", in[0], 0.5); },
       [](const Tensors& in) { return reference::batch_norm(in[0], in[1], in[2], 0.5); }},
      max_pool_case("MaxPoolApart", {2, 7, 8, 16}, {2, 2, 0}),
      max_pool_case("MaxPoolDense", {2, 5, 4, 7}, {3, 1, 1}),
      max_pool_case("MaxPoolWithGaps", {1, 8, 9, 8}, {2, 3, 0}),
      attention_case("Attention", {2, 1, 11, 45}, 5),
      attention_case("AttentionInBlocks", {1, 1, 261, 24}, 4),
      attention_case("AttentionThatCudnnFuses", {2, 1, 37, 96}, 16),
  };
}

std::vector<OpCase> cases_of_width(int64_t width) {
  const Shape tokens{3, 1, 11, width};
  return {
      {"Relu",
       {tokens},
       [](Builder& b, const Ids& in) { return relu(b, in[0]); },
       [](const Tensors& in) { return reference::relu(in[0]); },
       true},
      {"Bias",
       {tokens},
       [](Builder& b, const Ids& in) { return bias(b, "b", in[0]); },
       [](const Tensors& in) { return reference::add(in[0], in[1]); }},
      {"BiasResidual",
       {tokens, tokens},
       [](Builder& b, const Ids& in) { return add(b, bias(b, "b", in[0]), in[1]); },
       [](const Tensors& in) { return reference::add(reference::add(in[0], in[2]), in[1]); }},
      {"AddOfOneValueTwice",
       {tokens, tokens, tokens},
       [](Builder& b, const Ids& in) {
         return b.apply(make_op<Add>(), {in[0], in[1], in[0], in[2]}, {b.like(in[0])});
       },
       [](const Tensors& in) {
         return reference::add(reference::add(in[0], in[1]), reference::add(in[0], in[2]));
       }},
      {"BiasGelu",
       {tokens},
       [](Builder& b, const Ids& in) { return gelu(b, bias(b, "b", in[0])); },
       [](const Tensors& in) { return reference::gelu(reference::add(in[0], in[1])); }},
      layer_norm_case("LayerNorm", tokens),
      {"Gelu",
       {tokens},
       [](Builder& b, const Ids& in) { return gelu(b, in[0]); },
       [](const Tensors& in) { return reference::gelu(in[0]); }},
      {"Multiply",
       {tokens, tokens},
       [](Builder& b, const Ids& in) { return Symbol(b, in[0]) * Symbol(b, in[1]); },
       [](const Tensors& in) { return reference::multiply(in[0], in[1]); }},
      {"LayerScale",
       {tokens},
       [](Builder& b, const Ids& in) { return layer_scale(b, "s", in[0], 1); },
       [](const Tensors& in) { return reference::multiply(in[0], in[1]); }},
      {"Concatenate",
       {tokens, {3, 1, 11, 8}},
       [](Builder& b, const Ids& in) { return concatenate({{b, in[0]}, {b, in[1]}}, -1); },
       [](const Tensors& in) { return reference::concatenate(in[0], in[1]); }},
      max_pool_case("MaxPool", {2, 7, 8, width}, kResNetPool),
      {"MeanPool",
       {{3, 3, 5, width}},
       [](Builder& b, const Ids& in) { return mean_pool(b, in[0]); },
       [](const Tensors& in) { return reference::mean_pool(in[0]); }},
      {"AddClassAndPosition",
       {{3, 2, 3, width}},
       [](Builder& b, const Ids& in) { return embed(b, in[0], {}); },
       [](const Tensors& in) { return reference::embed(in[0], in[1], in[2]); }},
      {"EmbedWithRegisters",
       {{3, 2, 3, width}},
       [](Builder& b, const Ids& in) { return embed(b, in[0], {}, false, 2); },
       [](const Tensors& in) {
         return reference::embed_with_registers(in[0], in[1], in[2], in[3]);
       }},
      {"HalvingPool",
       {{2, 5, 7, width}},
       [](Builder& b, const Ids& in) { return halving_pool(b, in[0]); },
       [](const Tensors& in) { return reference::halving_pool(in[0]); }},
      {"MeanOfTokens",
       {tokens},
       [](Builder& b, const Ids& in) { return mean_of_tokens(b, in[0], 3); },
       [](const Tensors& in) { return reference::mean_of_tokens(in[0], 3); }},
      {"FirstToken",
       {tokens},
       [](Builder& b, const Ids& in) { return first_token(b, in[0]); },
       [](const Tensors& in) { return reference::first_token(in[0]); }},
  };
}

}  // namespace

const std::vector<OpCase>& op_cases() {
  static const std::vector<OpCase> kCases = [] {
    std::vector<OpCase> all = shaped_cases();
    for (const int64_t width : {37, 264}) {
      for (OpCase& each : cases_of_width(width)) {
        each.name += std::to_string(width);
        all.push_back(std::move(each));
      }
    }
    std::ranges::move(primitive_cases(), std::back_inserter(all));
    return all;
  }();
  return kCases;
}

}  // namespace isotrain
