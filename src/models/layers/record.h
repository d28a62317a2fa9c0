#pragma once

#include "config/job.h"
#include "ir/primitives/map.h"
#include "ir/primitives/reduce.h"
#include "ir/primitives/views.h"
#include "models/layers/layer.h"

namespace isotrain {

using On = const Layer::Operands&;

/// What a record fills a layer in with.
class LayerReader {
 public:
  LayerReader(JsonSettings& from, Layer& to, size_t input_count,
              const std::set<std::string>& frozen)
      : entry(from), layer(to), inputs(input_count), frozen_(frozen) {}

  void builds(decltype(Layer::build) build, Layer::Kind kind = Layer::Kind::Other) const {
    layer.kind = kind;
    layer.build = std::move(build);
  }

  /// Declares the tensor that `key` names, and that the layer creates as "NAME.own".
  StoredWeight& weight(const char* key, const char* own = nullptr) const;
  /// The same for one with an element for each channel, in the shape under the key "shape".
  void channel_weight(const char* key, const char* own) const;
  bool has_bias() const;

  /// Counted from the end.
  int axis(const char* key = "axis") const;
  std::vector<int> axes(const char* key) const;
  Dims dims(const char* key = "shape") const;
  /// A probability below 1.
  double rate(const char* key, const JsonSettings::Json& usual = {}) const;

  JsonSettings& entry;
  Layer& layer;
  size_t inputs;

 private:
  const std::set<std::string>& frozen_;
};

/// All that is known of one op of model files. Its shape, its gradient, its slices, its kernels and
/// its cost follow from the primitives and fused ops that it is built of.
struct LayerRecord {
  std::string op;
  std::vector<std::string> keys;
  std::function<void(const LayerReader&)> read;
  size_t least_inputs = 1;
  size_t most_inputs = least_inputs;
};

// One list for each file of this folder.
std::vector<LayerRecord> attention_layers();
std::vector<LayerRecord> elementwise_layers();
std::vector<LayerRecord> norm_layers();
std::vector<LayerRecord> product_layers();
std::vector<LayerRecord> reduction_layers();
std::vector<LayerRecord> source_layers();
std::vector<LayerRecord> view_layers();

}  // namespace isotrain
