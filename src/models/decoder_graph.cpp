#include "base/errors.h"
#include "models/decoder.h"
#include "models/file/model_graph.h"

namespace isotrain {

namespace {

/// Lists a decoder's layers. Each reads the one before it, unless it names its inputs.
class DecoderLayers {
 public:
  using Json = nlohmann::json;

  DecoderLayers(const DecoderConfig& config, int tokens) : c_(config), tokens_(tokens) {}

  Json all() && {
    const std::string root = c_.is_llama ? "model." : "transformer.";
    const std::string table = root + (c_.is_llama ? "embed_tokens" : "wte");
    add(table, "embedding",
        {{"rows", c_.vocabulary}, {"width", c_.width}, {"block", "embeddings"}});
    if (!c_.is_llama) {
      add(root + "wpe", "parameter", {{"shape", {c_.positions, c_.width}}});
      add("positions", "slice", {{"axis", -2}, {"start", 0}, {"stop", tokens_}});
      add("embedded", "add", {{"inputs", {table, "positions"}}});
    }
    drop("embedded", c_.embedding_dropout);
    for (int i = 0; i < c_.layers; ++i) {
      c_.is_llama ? llama_layer(fmt::format("{}layers.{}.", root, i))
                  : gpt2_layer(fmt::format("{}h.{}.", root, i));
    }
    norm(root + (c_.is_llama ? "norm" : "ln_f"), "head");
    add("lm_head", "linear",
        {{"outputs", c_.vocabulary}, {"weight", (c_.is_tied ? table : "lm_head") + ".weight"}});
    add("logits", "rearrange",
        {{"shape", {c_.vocabulary, tokens_}},
         {"lengths", {c_.vocabulary, tokens_}},
         {"strides", {1, c_.vocabulary}}});
    return std::move(layers_);
  }

 private:
  std::string last() const { return layers_.back()["name"]; }

  std::string add(const std::string& name, const std::string& op, Json keys = Json::object()) {
    keys["name"] = name;
    keys["op"] = op;
    layers_.push_back(std::move(keys));
    return name;
  }

  void drop(const std::string& after, double rate) {
    if (rate > 0) add(after + ".dropout", "dropout", {{"rate", rate}});
  }

  std::string norm(const std::string& name, const std::string& block) {
    return add(name, c_.is_llama ? "rms_norm" : "layer_norm",
               {{"epsilon", c_.epsilon}, {"block", block}});
  }

  /// GPT-2 stores its matrices as inputs x outputs.
  std::string project(const std::string& name, const std::string& x, int outputs, bool has_bias) {
    Json keys{{"inputs", {x}}, {"outputs", outputs}, {"transposed", !c_.is_llama}};
    if (has_bias) keys["bias"] = name + ".bias";
    return add(name, "linear", std::move(keys));
  }

  void attend(const std::string& name, const std::vector<std::string>& inputs) {
    add(name, "attention",
        {{"inputs", inputs},
         {"head_width", c_.head_width},
         {"causal", true},
         {"dropout", c_.attention_dropout}});
  }

  /// Ends a sublayer whose input was `x`.
  std::string join(const std::string& name, const std::string& x, bool has_bias) {
    drop(project(name, last(), c_.width, has_bias), c_.residual_dropout);
    return add(name + ".sum", "add", {{"inputs", Json::array({last(), x})}});
  }

  void gpt2_layer(const std::string& layer) {
    std::string x = last();
    attend(layer + "attn", {project(layer + "attn.c_attn", norm(layer + "ln_1", layer + "attn"),
                                    3 * c_.width, true)});
    x = join(layer + "attn.c_proj", x, true);
    project(layer + "mlp.c_fc", norm(layer + "ln_2", layer + "mlp"), c_.mlp_width, true);
    add(layer + "mlp.act", c_.activation);
    join(layer + "mlp.c_proj", x, true);
  }

  void llama_layer(const std::string& layer) {
    std::string x = last();
    std::string y = norm(layer + "input_layernorm", layer + "self_attn");
    const auto heads_of = [&](const char* name, int heads, bool rotates) {
      const std::string own =
          project(layer + "self_attn." + name, y, heads * c_.head_width, c_.has_attention_bias);
      if (!rotates) return last();
      Json keys{{"head_width", c_.head_width}};
      for (const auto& [key, value] : c_.rotary) keys[key] = value;
      return add(own + ".rotary", "rotary", std::move(keys));
    };
    attend(layer + "self_attn",
           {heads_of("q_proj", c_.heads, true), heads_of("k_proj", c_.kv_heads, true),
            heads_of("v_proj", c_.kv_heads, false)});
    x = join(layer + "self_attn.o_proj", x, c_.has_attention_bias);
    y = norm(layer + "post_attention_layernorm", layer + "mlp");
    project(layer + "mlp.gate_proj", y, c_.mlp_width, c_.has_mlp_bias);
    const std::string gate = add(layer + "mlp.act", c_.activation);
    const std::string up = project(layer + "mlp.up_proj", y, c_.mlp_width, c_.has_mlp_bias);
    add(layer + "mlp.gated", "multiply", {{"inputs", Json::array({gate, up})}});
    join(layer + "mlp.down_proj", x, c_.has_mlp_bias);
  }

  const DecoderConfig& c_;
  int tokens_;
  Json layers_ = Json::array();
};

}  // namespace

std::shared_ptr<const ModelGraph> decoder_graph(const DecoderConfig& config, int tokens) {
  using Json = nlohmann::json;
  if (int64_t{tokens} * config.vocabulary > kMostElementsInSample)
    refuse("a sequence would have over 2^30 logits; use --seq-len {} or less",
           kMostElementsInSample / config.vocabulary);
  const Json input{{"shape", {tokens}}, {"type", "integer"}, {"below", config.vocabulary}};
  JsonSettings file("the decoder", {{"format", kModelFormat},
                                    {"format_version", kModelFormatVersion},
                                    {"input", {tokens}},
                                    {"inputs", Json::array({input})},
                                    {"output", {config.vocabulary, tokens}},
                                    {"init_std", config.initial_deviation},
                                    {"layers", DecoderLayers(config, tokens).all()}});
  return std::make_shared<const ModelGraph>(file);
}

}  // namespace isotrain
