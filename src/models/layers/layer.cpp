#include "models/layers/layer.h"

#include <map>

#include "base/errors.h"
#include "base/text.h"
#include "models/layers/record.h"

namespace isotrain {

namespace {

const LayerRecord& record_of(JsonSettings& entry) {
  static const auto kRecords = [] {
    std::map<std::string, LayerRecord> all;
    for (const auto list : {attention_layers, elementwise_layers, norm_layers, product_layers,
                            reduction_layers, source_layers, view_layers}) {
      for (const LayerRecord& record : list()) all.emplace(record.op, record);
    }
    return all;
  }();
  std::vector<std::string> known;
  known.reserve(kRecords.size());
  for (const auto& row : kRecords) known.push_back(row.first);
  entry.name("op");
  return kRecords.at(entry.choice("op", known));
}

bool is_axis(const JsonSettings::Json& value) {
  return value.is_number() && value >= -kMostAxes && value <= -1 && value == value.get<int>();
}

}  // namespace

StoredWeight& LayerReader::weight(const char* key, const char* own) const {
  const std::string stored = entry.name(key, layer.name + '.' + key);
  return layer.weights
      .emplace_back(layer.name + '.' + (own == nullptr ? key : own),
                    StoredWeight{stored, {}, frozen_.contains(stored)})
      .second;
}

void LayerReader::channel_weight(const char* key, const char* own) const {
  const std::vector<int> shape = entry.integers("shape", {}, kMostElementsInSample);
  weight(key, own).dims.assign(shape.begin(), shape.end());
}

bool LayerReader::has_bias() const {
  if (entry.find("bias").is_null()) return false;
  weight("bias");
  return true;
}

int LayerReader::axis(const char* key) const {
  if (!is_axis(entry.find(key, -1)))
    entry.reject(key, fmt::format("counted from the end: from -1 to -{}", kMostAxes));
  return entry.find(key, -1);
}

std::vector<int> LayerReader::axes(const char* key) const {
  const JsonSettings::Json list = entry.find(key);
  if (!list.is_array() || !std::all_of(list.begin(), list.end(), is_axis))
    entry.reject(key,
                 fmt::format("a list of axes, counted from the end: from -1 to -{}", kMostAxes));
  return list;
}

Dims LayerReader::dims(const char* key) const {
  const std::vector<int> lengths = entry.integers(key, kMostElementsInSample);
  return {lengths.begin(), lengths.end()};
}

double LayerReader::rate(const char* key, const JsonSettings::Json& usual) const {
  const double value = entry.real(key, usual);
  if (value < 0 || value >= 1) entry.reject(key, "from 0 to below 1");
  return value;
}

ValueId Layer::apply(Builder& b, const std::vector<ValueId>& values,
                     const Outputs& sharding) const {
  Operands operands{{}, sharding};
  for (const ValueId id : values) operands.inputs.emplace_back(b, id);
  for (const auto& [own, stored] : weights) {
    if (!stored.dims.empty() && Shape::of(stored.dims).elements() != operands.x().dim(-1))
      refuse("{} needs an element for each of {}; give it that shape", stored.name,
             counted(operands.x().dim(-1), "channel"));
    b.store_as(own, stored);
  }
  const ValueId y = build(b, operands);
  Shape::of(b.value(y).whole().dims());  // which refuses one that is too large
  return y;
}

bool takes_inputs(JsonSettings& entry) { return record_of(entry).most_inputs > 0; }

Layer read_layer(JsonSettings& entry, size_t input_count, const std::set<std::string>& frozen) {
  const LayerRecord& record = record_of(entry);
  std::vector<std::string> keys{"name", "op", "inputs", "block"};
  keys.insert(keys.end(), record.keys.begin(), record.keys.end());
  entry.require_known(keys);
  if (input_count < record.least_inputs || input_count > record.most_inputs) {
    entry.reject(
        "inputs",
        record.least_inputs == record.most_inputs
            ? "a list of " + counted(static_cast<int64_t>(record.most_inputs), "name")
            : fmt::format("a list of {} to {} names", record.least_inputs, record.most_inputs));
  }
  Layer layer{entry.name("name")};
  if (!entry.find("block").is_null()) layer.block = entry.name("block");
  record.read({entry, layer, input_count, frozen});
  return layer;
}

}  // namespace isotrain
