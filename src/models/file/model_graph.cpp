#include "models/file/model_graph.h"

#include <map>

#include "base/errors.h"
#include "base/numerics/hash.h"
#include "base/text.h"
#include "config/cli/json_text.h"
#include "ir/ops/convert.h"
#include "models/file/blocks.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

constexpr const char* kInput = "input";
constexpr size_t kMostFileLayers = 1 << 14;

template <class Integer>
double product_of(const std::vector<Integer>& lengths) {
  double product = 1;
  for (const Integer length : lengths) product *= static_cast<double>(length);
  return product;
}

/// On one line, with the keys that say what it is in front.
std::string line_of(const Json& object, std::initializer_list<const char*> first) {
  nlohmann::ordered_json ordered;
  for (const char* key : first) {
    if (object.contains(key)) ordered[key] = object[key];
  }
  ordered.update(nlohmann::ordered_json(object));
  return json_text(ordered);
}

}  // namespace

ModelGraph::ModelGraph(JsonSettings& file)
    : source_(file.path()), given_text_(file.text()), file_(json_of(given_text_)) {
  if (file.find("format") != kModelFormat) file.reject("format", json_text(Json(kModelFormat)));
  if (const int version = file.integer("format_version", kMostElementsInSample);
      version > kModelFormatVersion) {
    refuse("{} has model format {}, and this isotrain reads up to format {}; upgrade isotrain",
           source_, version, kModelFormatVersion);
  }
  file.require_known({"format", "format_version", kInput, "inputs", "output", "outputs", "targets",
                      "layers", "loss", "frozen", "mean", "std", "crop_pct", "crop_mode",
                      "interpolation", "exif_orientation", "class_names", "multi_label",
                      "init_std"});
  read_inputs(file);
  read_layers(file);
  divide();
  const auto whole = [&](Builder& b, ValueId x) {
    return apply(b, convert(b, b.begin_block("", x)));
  };
  network_ = build_network(whole, input(), {}, has_loss() ? Loss::Custom : Loss::Sum);
  read_outputs(file);
  if (network_.trained_weights() == 0)
    refuse("{} has no weights to train; give it a layer that has", source_);
  find_head();

  for (int i = 0; i < count_of(layers_); ++i) {
    Json& entry = i < model_layers_ ? file_["layers"][i] : file_["loss"][i - model_layers_];
    if (!layers_[i].block.empty()) entry["block"] = layers_[i].block;
    if (const std::optional<bool> split = layers_[i].split) entry["split"] = *split;
  }
  Json arithmetic{file_["layers"], file_[kInput], file.find("frozen", Json::array())};
  for (const char* key : {"inputs", "targets", "loss"}) {
    if (file_.contains(key)) arithmetic.push_back(file_[key]);
  }
  if (!head_.empty()) arithmetic[0].back().erase("outputs");
  description_ = fmt::format("model file of {}, {}", counted(count_of(layers_), "layer"),
                             format_digest(hash_of(json_text(arithmetic))));
}

void ModelGraph::read_inputs(JsonSettings& file) {
  for (const char* key : {"inputs", "outputs", "targets", "loss"}) {
    if (file_["format_version"] == 1 && file_.contains(key))
      file.reject(key, "left out, unless format_version is 2");
  }
  const ListedTensor first(file, kInput);
  if (file_.contains("inputs")) inputs_ = read_tensor_list(file, "inputs");
  if (inputs_.empty()) inputs_ = {first};
  if (inputs_[0].dims != first.dims) file.reject(kInput, "the shape of the first of the inputs");
  file_[kInput] = first.dims;
  targets_ = read_tensor_list(file, "targets");
  takes_images_ = first.dims.size() == 3 && inputs_[0].is_float && input().c <= kMostChannels &&
                  std::max(input().h, input().w) <= kLargestImageSize;
}

void ModelGraph::read_outputs(JsonSettings& file) {
  const Graph& graph = network_.evaluation;
  outputs_ = static_cast<int>(graph.values[graph.logits].whole().elements());
  const std::vector<int> dims = file.integers("output", {outputs_}, kMostElementsInSample);
  if (product_of(dims) != outputs_)
    file.reject("output", fmt::format("a shape of the last layer's {} elements", outputs_));
  file_["output"] = dims;
  if (!file_.contains("outputs")) return;
  int64_t listed = 0;
  for (const ListedTensor& part : read_tensor_list(file, "outputs"))
    listed += part.sample.elements();
  if (listed != outputs_)
    file.reject("outputs", fmt::format("shapes of the last layer's {} elements in all", outputs_));
}

void ModelGraph::read_layers(const JsonSettings& file) {
  Json entries = file.find("layers");
  if (!entries.is_array() || entries.empty() || entries.size() > kMostFileLayers)
    file.reject("layers", fmt::format("a list of 1 to {} objects", kMostFileLayers));
  model_layers_ = count_of(entries);
  const Json loss = file.find("loss", Json::array());
  if (!loss.is_array() || loss.size() > kMostFileLayers)
    file.reject("loss", fmt::format("a list of up to {} objects", kMostFileLayers));
  entries.insert(entries.end(), loss.begin(), loss.end());
  const std::vector<std::string> listed = file.names("frozen", {});
  const std::set<std::string> frozen(listed.begin(), listed.end());
  std::map<std::string, int> values{{kInput, 0}};
  std::vector<bool> is_read(entries.size());
  is_read[0] = inputs() > 1;
  if (!loss.empty()) is_read[model_layers_] = true;
  std::string last = kInput;
  const double deviation = file.find("init_std").is_null() ? 0 : file.positive("init_std", 1);
  for (const Json& object : entries) {
    const std::string name =
        JsonSettings(fmt::format("{}, layer {}", source_, layers_.size() + 1), object).name("name");
    JsonSettings entry(fmt::format("{}, layer {}", source_, name), object);
    const std::vector<std::string> inputs =
        entry.names("inputs", std::vector(takes_inputs(entry) ? 1 : 0, last));
    Layer& layer = layers_.emplace_back(read_layer(entry, inputs.size(), frozen));
    const bool has_matrix = layer.kind == Layer::Kind::Product || layer.kind == Layer::Kind::Table;
    if (has_matrix && inputs.size() == 1 && deviation > 0)
      layer.weights[0].second.start = Initializer::normal(deviation);
    for (const std::string& input : inputs) {
      if (!values.contains(input)) entry.reject("inputs", "names of earlier layers, or \"input\"");
      is_read[layer.inputs.emplace_back(values[input])] = true;
    }
    if (!values.emplace(name, count_of(layers_)).second)
      entry.reject("name", "one that nothing else has");
    if (object["op"] == "target" && count_of(layers_) <= model_layers_)
      refuse("{}: {} reads a target, which only the loss may; move it there", source_, name);
    last = name;
  }
  if (const auto unread = std::find(is_read.begin(), is_read.end(), false) - is_read.begin();
      unread < std::ssize(is_read))
    refuse("{}: nothing reads {}; use it or remove it", source_,
           unread == 0 ? "the input" : layers_[unread - 1].name);
  check_weights(frozen);
}

void ModelGraph::divide() {
  splits_.resize(layers_.size());
  if (file_["format_version"] != 1) {
    Builder b(Mode::Training, {.loss = has_loss() ? Loss::Custom : Loss::Sum});
    const ValueId x = b.begin_block("", b.input(kImagesInput, input()));
    for (const ValueId id : apply_layers(b, x, std::nullopt, {}))
      whole_values_.push_back(b.value(id));
    classifier_ = classifier_layers(std::span(layers_).first(model_layers_));
    if (!classifier_.empty() && has_loss() && classifier_layers(layers_) != classifier_)
      classifier_.clear();
  }
  splits_ = find_tp_splits(layers_, whole_values_);
  try {
    find_blocks(layers_, splits_, whole_values_, model_layers_);
  } catch (const InputError& error) {
    refuse("{}: {}", source_, error.what());
  }
}

void ModelGraph::check_weights(const std::set<std::string>& frozen) const {
  std::map<std::string, std::string> roles;
  for (const Layer& layer : layers_) {
    for (const auto& [own, stored] : layer.weights) {
      const std::string role = own.substr(own.rfind('.') + 1);
      const auto [first, is_new] = roles.emplace(stored.name, role);
      if ((role == "table") != (first->second == "table"))
        refuse("{}: {} is both a constant and a weight; give them different names", source_,
               stored.name);
      if (!is_new && (role.starts_with("running_") || first->second.starts_with("running_")))
        refuse("{}: {} would be observed in two places; give each BatchNorm statistics of its own",
               source_, stored.name);
    }
  }
  for (const std::string& name : frozen) {
    if (!roles.contains(name))
      refuse("{}: no layer has the frozen weight {}; correct or remove it", source_, name);
  }
}

/// A last linear layer whose weights alone bear its name.
void ModelGraph::find_head() {
  const Layer& last = layers_.back();
  if (has_loss() || last.kind != Layer::Kind::Product || last.outputs != outputs_ ||
      last.inputs.size() > 1 || last.weights[0].second.transposed)
    return;
  const std::string& weight = last.weights[0].second.name;
  if (!weight.ends_with(".weight")) return;
  const std::string prefix = weight.substr(0, weight.rfind('.') + 1);
  for (const Layer& layer : layers_) {
    for (const auto& each : layer.weights) {
      if (each.second.name.starts_with(prefix) != (&layer == &last)) return;
    }
  }
  head_ = prefix.substr(0, prefix.size() - 1);
}

Shape ModelGraph::image() const { return takes_images_ ? input() : Shape{.w = input().elements()}; }

std::optional<int> ModelGraph::fixed_classes() const {
  return head_.empty() && !has_loss() ? std::optional(outputs_) : std::nullopt;
}

std::string ModelGraph::text(const std::optional<ModelInterface>& changed) const {
  Json file = file_;
  if (changed) {
    const Resizing& resizing = changed->resizing;
    if (changed->classes != outputs_) {
      file["layers"].back()["outputs"] = changed->classes;
      file["output"] = {changed->classes};
    }
    file.update(
        {{"mean", changed->mean},
         {"std", changed->stddev},
         {"crop_pct", resizing.crop_pct.value_or(0)},
         {"crop_mode", resizing.crop_mode == CropMode::Squash ? "squash" : "center"},
         {"interpolation",
          resizing.interpolation == Interpolation::Bicubic ? "bicubic" : "bilinear"},
         {"exif_orientation", changed->orientation == Orientation::Apply ? "apply" : "ignore"},
         {"class_names", changed->class_names}});
    file.erase("multi_label");
    if (changed->is_multi_label) file["multi_label"] = true;
  }
  std::string lists;
  for (const char* key : {"layers", "loss"}) {
    if (!file.contains(key)) continue;
    std::vector<std::string> lines;
    for (const Json& layer : file[key])
      lines.push_back(line_of(layer, {"block", "name", "op", "inputs"}));
    file.erase(key);
    lists += fmt::format(",\n\"{}\":[\n{}\n]", key, join(lines, ",\n"));
  }
  std::string head = line_of(file, {"format", "format_version", kInput, "output"});
  head.pop_back();
  return head + lists + "}\n";
}

ModelSpec read_model_file(JsonSettings& file) {
  const auto graph = std::make_shared<const ModelGraph>(file);
  const Shape image = graph->image();
  ModelSpec spec{.architecture = graph,
                 .image_size = Sides{static_cast<int>(image.h), static_cast<int>(image.w)},
                 .channels = static_cast<int>(image.c),
                 .mean = file.reals("mean", {}, false),
                 .stddev = file.reals("std", {}, true),
                 .class_names = file.labels("class_names"),
                 .usual_classes = graph->has_loss() ? 1 : graph->outputs(),
                 .graph = graph};
  for (const auto& [key, values] : {std::pair("mean", spec.mean), {"std", spec.stddev}}) {
    if (values.size() > 1 && std::ssize(values) != image.c)
      file.reject(key, "one number, or one for each channel");
  }
  if (const Json names = file.find("class_names", Json::array());
      !names.empty() && count_of(names) != graph->outputs())
    file.reject("class_names", fmt::format("a list of {}", counted(graph->outputs(), "name")));
  if (file.flag("multi_label", false)) spec.problem_type = kMultiLabelProblem;
  if (!file.find("exif_orientation").is_null())
    spec.orientation = file.choice("exif_orientation", {"ignore", "apply"}) == "apply"
                           ? Orientation::Apply
                           : Orientation::Ignore;
  if (file.find("crop_pct").is_null() && file.find("crop_mode").is_null() &&
      file.find("interpolation").is_null())
    return spec;
  Resizing& resizing = spec.resizing.emplace();
  if (file.find("crop_pct") != 0) resizing.crop_pct = file.crop_share();
  if (file.choice("crop_mode", {"center", "squash"}) == "squash")
    resizing.crop_mode = CropMode::Squash;
  resizing.interpolation = file.choice("interpolation", {"bilinear", "bicubic"}) == "bicubic"
                               ? Interpolation::Bicubic
                               : Interpolation::Bilinear;
  return spec;
}

}  // namespace isotrain
