#include "models/file/tensor_list.h"

#include <fmt/format.h>

#include "models/layers/layer.h"

namespace isotrain {

ListedTensor::ListedTensor(JsonSettings& entry, const char* key) {
  if (entry.find(key) != JsonSettings::Json::array())
    dims = entry.integers(key, kMostElementsInSample);
  double elements = 1;
  for (const int length : dims) elements *= length;
  if (dims.size() > kMostAxes || elements > kMostElementsInSample)
    entry.reject(key,
                 "a shape such as [channels, height, width] or [tokens, channels], of up to 8 axes "
                 "and 2^30 elements");
  if (dims.size() == 3) {
    sample = {1, dims[1], dims[2], dims[0]};
  } else if (!dims.empty()) {
    sample = Shape::of({dims.begin(), dims.end()});
  }
}

std::vector<ListedTensor> read_tensor_list(const JsonSettings& file, const char* key) {
  constexpr int kExactIntegers = 1 << 24;
  const JsonSettings::Json entries = file.find(key, JsonSettings::Json::array());
  if (!entries.is_array() || entries.size() > kMostInputs)
    file.reject(key, fmt::format("a list of up to {} objects", kMostInputs));
  std::vector<ListedTensor> tensors;
  for (const JsonSettings::Json& object : entries) {
    JsonSettings entry(fmt::format("{}, {}[{}]", file.path(), key, tensors.size()), object);
    entry.require_known({"shape", "type", "below", "ignored"});
    tensors.emplace_back(entry, "shape").is_float =
        entry.choice("type", {"float", "integer", "boolean"}) == "float";
    entry.natural("below", kExactIntegers);
    entry.real("ignored", 0);
  }
  return tensors;
}

}  // namespace isotrain
