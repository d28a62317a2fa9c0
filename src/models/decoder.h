#pragma once

#include "models/architecture.h"

namespace isotrain {

class ModelGraph;

/// A causal language model, as the config.json of a gpt2 or a llama describes it.
struct DecoderConfig {
  /// Llama has RMSNorm, rotary positions and a gated MLP. GPT-2 has LayerNorm and learned
  /// positions.
  bool is_llama = false;
  int layers = 0, width = 0, heads = 0, kv_heads = 0, head_width = 0, mlp_width = 0;
  int vocabulary = 0;
  int positions = 0;  ///< the most tokens that it was made for
  bool is_tied = false;
  bool has_attention_bias = false, has_mlp_bias = false;
  std::string activation = "gelu_tanh";  ///< as a model file's op
  double epsilon = 1e-5;
  double initial_deviation = 0.02;
  double embedding_dropout = 0, attention_dropout = 0, residual_dropout = 0;
  /// The further keys of its `rotary` layers.
  std::vector<std::pair<std::string, double>> rotary = {};

  /// The length of its sequences: what is asked for, or else its own up to 2,048. Refuses one that
  /// it has no positions for.
  int tokens(std::optional<int> asked) const;
  /// With one rate in all three places, unless that is the one that it has for its residuals.
  DecoderConfig with_dropout(double rate) const;
};

inline constexpr std::array kDecoderTypes{"gpt2", "llama"};

/// The result has `ModelSpec::decoder` set.
ModelSpec read_decoder_config(JsonSettings& config);

/// Its layers as a model file, with transformers' names for the weights. It takes a row of tokens,
/// and gives vocabulary x tokens, as `F.cross_entropy` wants them.
std::shared_ptr<const ModelGraph> decoder_graph(const DecoderConfig& config, int tokens);

}  // namespace isotrain
