#include "base/errors.h"
#include "base/text.h"
#include "models/decoder.h"
#include "models/families.h"
#include "models/json_settings.h"

namespace isotrain {

namespace {

constexpr int kUsualTokens = 2048;

/// What is asked of a decoder before its length is known. `decoder_graph` has its layers.
class Decoder final : public Architecture {
 public:
  explicit Decoder(DecoderConfig config) : config_(std::move(config)) {}

  std::string describe() const override {
    const DecoderConfig& c = config_;
    std::string rotary;
    for (const auto& [key, value] : c.rotary) rotary += fmt::format(" {}={}", key, value);
    return fmt::format(
        "{} layers={} width={} heads={},{}x{} mlp={} vocabulary={} tied={} bias={},{} {} "
        "epsilon={} dropout={},{},{}{} init={}",
        kDecoderTypes.at(c.is_llama ? 1 : 0), c.layers, c.width, c.heads, c.kv_heads, c.head_width,
        c.mlp_width, c.vocabulary, c.is_tied, c.has_attention_bias, c.has_mlp_bias, c.activation,
        c.epsilon, c.embedding_dropout, c.attention_dropout, c.residual_dropout, rotary,
        c.initial_deviation);
  }

  ValueId build(Builder& /*b*/, ValueId /*x*/, int /*classes*/) const override {
    refuse("a decoder takes tokens, and no images; give it --data synthetic");
  }
  std::string stem() const override { return ""; }
  std::string head() const override { return ""; }
  std::optional<int> fixed_classes() const override { return config_.vocabulary; }
  std::string timm_name() const override { return ""; }

  int layer_of(const std::string& /*parameter*/, int block) const override {
    return (block + 1) / 2;
  }

  /// A model that was saved without its head has no prefix, and older files hold their masks and
  /// frequencies.
  std::optional<std::string> parameter_name(const std::string& stored) const override {
    if (stored == "lm_head.weight") return config_.is_tied ? std::nullopt : std::optional(stored);
    for (const char* buffer : {".attn.bias", ".attn.masked_bias", "rotary_emb.inv_freq"}) {
      if (stored.ends_with(buffer)) return std::nullopt;
    }
    const char* prefix = config_.is_llama ? "model." : "transformer.";
    return stored.starts_with(prefix) ? stored : prefix + stored;
  }

 private:
  DecoderConfig config_;
};

double dropout_rate(const JsonSettings& config, const char* key, double usual) {
  const double rate = config.real(key, usual);
  if (rate < 0 || rate >= 1) config.reject(key, "from 0 to below 1");
  return rate;
}

std::string activation_of(JsonSettings& config, const char* key, const char* usual) {
  std::string name = config.word(key, usual);
  if (name == "gelu_new" || name == "gelu_pytorch_tanh") return "gelu_tanh";
  if (name == "swish") return "silu";
  if (!is_among(name, std::array{"gelu", "relu", "silu"}))
    config.reject(key, "gelu, gelu_new, gelu_pytorch_tanh, relu, silu or swish");
  return name;
}

DecoderConfig read_gpt2(JsonSettings& config) {
  DecoderConfig c{.has_attention_bias = true, .has_mlp_bias = true};
  c.layers = config.integer("n_layer", 12, kMostLayers);
  c.width = config.integer("n_embd", 768, kWidestLayer);
  c.heads = c.kv_heads = config.integer("n_head", 12, kWidestLayer);
  if (c.width % c.heads != 0) config.reject("n_head", "a divisor of n_embd");
  c.head_width = c.width / c.heads;
  c.mlp_width = config.integer("n_inner", 4 * c.width, 4 * kWidestLayer);
  c.vocabulary = config.integer("vocab_size", 50257, kMostClasses);
  c.positions = config.integer("n_positions", 1024, kMostTokens);
  c.is_tied = config.flag("tie_word_embeddings", true);
  c.activation = activation_of(config, "activation_function", "gelu_new");
  c.epsilon = config.positive("layer_norm_epsilon", 1e-5);
  c.embedding_dropout = dropout_rate(config, "embd_pdrop", 0.1);
  c.attention_dropout = dropout_rate(config, "attn_pdrop", 0.1);
  c.residual_dropout = dropout_rate(config, "resid_pdrop", 0.1);
  config.require("scale_attn_weights", true);
  config.require("scale_attn_by_inverse_layer_idx", false);
  config.require("add_cross_attention", false);
  return c;
}

/// transformers 5 keeps under rope_parameters what was rope_theta and rope_scaling.
void read_rope(JsonSettings& config, DecoderConfig& c) {
  const char* key = config.find("rope_parameters").is_null() ? "rope_scaling" : "rope_parameters";
  c.rotary = {{"base", config.positive("rope_theta", 10000)}};
  if (config.find(key).is_null()) return;
  JsonSettings rope = config.part(key);
  c.rotary[0].second = rope.positive("rope_theta", c.rotary[0].second);
  rope.require("partial_rotary_factor", 1);
  const std::string kind = rope.choice(rope.find("rope_type").is_null() ? "type" : "rope_type",
                                       {"default", "linear", "llama3"});
  if (kind != "default") c.rotary.emplace_back("stretch", rope.positive("factor", 1));
  if (kind != "llama3") return;
  const int original = rope.integer("original_max_position_embeddings", kMostTokens);
  c.rotary.emplace_back("stretched_from", original / rope.positive("low_freq_factor", 1));
  c.rotary.emplace_back("unstretched_to", original / rope.positive("high_freq_factor", 4));
}

DecoderConfig read_llama(JsonSettings& config) {
  DecoderConfig c{.is_llama = true};
  c.layers = config.integer("num_hidden_layers", 32, kMostLayers);
  c.width = config.integer("hidden_size", 4096, kWidestLayer);
  c.heads = config.integer("num_attention_heads", 32, kWidestLayer);
  c.kv_heads = config.integer("num_key_value_heads", c.heads, kWidestLayer);
  if (c.heads % c.kv_heads != 0)
    config.reject("num_key_value_heads", "a divisor of num_attention_heads");
  c.head_width = config.integer("head_dim", c.width / c.heads, kWidestLayer);
  if (c.head_width % 2 != 0 || int64_t{c.heads} * c.head_width > kWidestLayer)
    config.reject("head_dim", fmt::format("even, and at most {} for all heads", kWidestLayer));
  c.mlp_width = config.integer("intermediate_size", 11008, 4 * kWidestLayer);
  c.vocabulary = config.integer("vocab_size", 32000, kMostClasses);
  c.positions = config.integer("max_position_embeddings", 2048, kMostTokens);
  c.is_tied = config.flag("tie_word_embeddings", false);
  c.has_attention_bias = config.flag("attention_bias", false);
  c.has_mlp_bias = config.flag("mlp_bias", false);
  c.activation = activation_of(config, "hidden_act", "silu");
  c.epsilon = config.positive("rms_norm_eps", 1e-6);
  c.attention_dropout = dropout_rate(config, "attention_dropout", 0);
  read_rope(config, c);
  return c;
}

}  // namespace

int DecoderConfig::tokens(std::optional<int> asked) const {
  if (asked && *asked > positions && !is_llama)
    refuse("--seq-len {} is more than the model's {} positions; lower it, or raise n_positions",
           *asked, positions);
  return asked.value_or(std::min(positions, kUsualTokens));
}

DecoderConfig DecoderConfig::with_dropout(double rate) const {
  DecoderConfig other = *this;
  if (rate != residual_dropout)
    other.embedding_dropout = other.attention_dropout = other.residual_dropout = rate;
  return other;
}

ModelSpec read_decoder_config(JsonSettings& config) {
  DecoderConfig c = config.word("model_type") == "llama" ? read_llama(config) : read_gpt2(config);
  c.initial_deviation = config.positive("initializer_range", 0.02);
  return {.architecture = std::make_shared<Decoder>(c),
          .dropout = c.residual_dropout,
          .config = config.text(),
          .decoder = c};
}

}  // namespace isotrain
