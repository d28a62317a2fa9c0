#include "models/file/model_graph.h"

#include <map>

#include "base/errors.h"
#include "base/numerics/hash.h"
#include "base/text.h"
#include "ir/ops/convert.h"
#include "ir/primitives/views.h"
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
  return ordered.dump();
}

}  // namespace

ModelGraph::ModelGraph(JsonSettings& file)
    : source_(file.path()), given_text_(file.text()), file_(Json::parse(given_text_)) {
  if (file.find("format") != kModelFormat) file.reject("format", Json(kModelFormat).dump());
  if (const int version = file.integer("format_version", kMostElementsInSample);
      version > kModelFormatVersion) {
    refuse("{} has model format {}, and this isotrain reads up to format {}; upgrade isotrain",
           source_, version, kModelFormatVersion);
  }
  file.require_known({"format", "format_version", kInput, "output", "layers", "frozen", "mean",
                      "std", "crop_pct", "crop_mode", "interpolation", "exif_orientation",
                      "class_names", "multi_label"});
  const std::vector<int> dims = file.integers(kInput, kMostElementsInSample);
  if (dims.size() > kMostAxes || product_of(dims) > kMostElementsInSample)
    file.reject(kInput,
                "a shape such as [channels, height, width] or [tokens, channels], of up to 8 axes "
                "and 2^30 elements");
  input_ = dims.size() == 3 ? Shape{1, dims[1], dims[2], dims[0]}
                            : Shape::of({dims.begin(), dims.end()});
  takes_images_ = dims.size() == 3 && input_.c <= kMostChannels &&
                  std::max(input_.h, input_.w) <= kLargestImageSize;

  read_layers(file);
  divide();
  const auto whole = [&](Builder& b, ValueId x) {
    return apply(b, convert(b, b.begin_block("", x)));
  };
  network_ = build_network(whole, input_, {}, Loss::Sum);
  outputs_ = static_cast<int>(network_.training.values[network_.training.logits].channels());
  if (product_of(file.integers("output", {outputs_}, kMostElementsInSample)) != outputs_)
    file.reject("output", fmt::format("a shape of the last layer's {} elements", outputs_));
  file_[kInput] = dims;
  file_["output"] = file.integers("output", {outputs_}, kMostElementsInSample);
  if (network_.trained_weights() == 0)
    refuse("{} has no weights to train; give it a layer that has", source_);
  find_head();

  Json& entries = file_["layers"];
  for (size_t i = 0; i < layers_.size(); ++i) {
    if (!layers_[i].block.empty()) entries[i]["block"] = layers_[i].block;
    if (const std::optional<bool> split = layers_[i].split) entries[i]["split"] = *split;
  }
  Json arithmetic{entries, file_[kInput], file.find("frozen", Json::array())};
  if (!head_.empty()) arithmetic[0].back().erase("outputs");
  description_ = fmt::format("model file of {}, {}", counted(count_of(layers_), "layer"),
                             format_digest(hash_of(arithmetic.dump())));
}

void ModelGraph::read_layers(const JsonSettings& file) {
  const Json entries = file.find("layers");
  if (!entries.is_array() || entries.empty() || entries.size() > kMostFileLayers)
    file.reject("layers", fmt::format("a list of 1 to {} objects", kMostFileLayers));
  const std::vector<std::string> listed = file.names("frozen", {});
  const std::set<std::string> frozen(listed.begin(), listed.end());
  std::map<std::string, int> values{{kInput, 0}};
  std::vector<bool> is_read(entries.size());
  std::string last = kInput;
  for (const Json& object : entries) {
    const std::string name =
        JsonSettings(fmt::format("{}, layer {}", source_, layers_.size() + 1), object).name("name");
    JsonSettings entry(fmt::format("{}, layer {}", source_, name), object);
    const std::vector<std::string> inputs =
        entry.names("inputs", std::vector(takes_inputs(entry) ? 1 : 0, last));
    Layer& layer = layers_.emplace_back(read_layer(entry, inputs.size(), frozen));
    for (const std::string& input : inputs) {
      if (!values.contains(input)) entry.reject("inputs", "names of earlier layers, or \"input\"");
      is_read[layer.inputs.emplace_back(values[input])] = true;
    }
    if (!values.emplace(name, count_of(layers_)).second)
      entry.reject("name", "one that nothing else has");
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
  std::vector<Value> values;
  if (file_["format_version"] != 1) {
    Builder b(Mode::Training, {});
    const ValueId x = b.begin_block("", b.input(kImagesInput, input_));
    for (const ValueId id : apply_layers(b, x, std::nullopt, false)) values.push_back(b.value(id));
  }
  splits_ = find_tp_splits(layers_, values);
  try {
    find_blocks(layers_, splits_, values);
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
  if (last.kind != Layer::Kind::Product || last.outputs != outputs_) return;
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

Shape ModelGraph::image() const { return takes_images_ ? input_ : Shape{.w = input_.elements()}; }

std::optional<int> ModelGraph::fixed_classes() const {
  return head_.empty() ? std::optional(outputs_) : std::nullopt;
}

std::vector<ValueId> ModelGraph::apply_layers(Builder& b, ValueId x, std::optional<int> classes,
                                              bool in_blocks) const {
  std::vector values{x};
  LiveValues live(layers_);
  const auto ids_of = [&](const auto& numbers) {
    std::vector<ValueId> ids(numbers.size());
    std::ranges::transform(numbers, ids.begin(), [&](int number) { return values[number]; });
    return ids;
  };
  for (size_t i = 0; i < layers_.size(); ++i, live.pass_layer()) {
    const Layer& layer = layers_[i];
    try {
      if (in_blocks && i > 0 && !layer.block.empty()) {
        auto number = live.values().begin();
        for (const ValueId id : b.begin_block(layer.block, ids_of(live.values())))
          values[*number++] = id;
      }
      const int64_t outputs =
          i + 1 == layers_.size() ? classes.value_or(layer.outputs) : layer.outputs;
      const ValueId y =
          layer.apply(b, ids_of(layer.inputs), splits_[i].outputs(outputs, b.options().max_tp));
      values.push_back(splits_[i].stays_sharded ? y : b.replicated(y));
    } catch (const InputError& error) {
      refuse("{}, layer {}: {}", source_, layer.name, error.what());
    }
  }
  return values;
}

ValueId ModelGraph::apply(Builder& b, ValueId x, std::optional<int> classes) const {
  if (b.options().dropout > 0 || b.options().drop_path > 0)
    refuse(
        "{} has its own rates of dropping; change them there, and leave --dropout and --drop-path "
        "out",
        source_);
  if (b.options().divides_as_format_1 && file_["format_version"] != 1) {
    Json earlier = Json::parse(given_text_);
    earlier["format_version"] = 1;
    JsonSettings file(source_, std::move(earlier));
    return ModelGraph(file).apply(b, x, classes);
  }
  b.graph().blocks.back().name = layers_[0].block;
  const Symbol last(b, apply_layers(b, reshape({b, x}, input_.dims()), classes, true).back());
  return reshape(last, {last.shape().elements()});
}

ValueId ModelGraph::build(Builder& b, ValueId x, int classes) const {
  const Shape given = b.value(x).tiles[0];
  if (const Shape own = image(); given.h != own.h || given.w != own.w || given.c != own.c) {
    refuse(
        "{} takes images of {}x{}x{}, and not {}x{}x{}; leave --image-size and --in-chans out, or "
        "export it for those",
        source_, own.h, own.w, own.c, given.h, given.w, given.c);
  }
  if (head_.empty() && classes != outputs_) {
    refuse(
        "{} has {} and no classifier to replace, so it cannot tell {} classes; add --num-classes "
        "{}, or export it for those",
        source_, counted(outputs_, "output"), classes, outputs_);
  }
  return apply(b, takes_images_ ? x : view({b, x}, input_.dims()),
               head_.empty() ? std::nullopt : std::optional(classes));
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
  std::vector<std::string> lines;
  for (const Json& layer : file["layers"])
    lines.push_back(line_of(layer, {"block", "name", "op", "inputs"}));
  file.erase("layers");
  std::string head = line_of(file, {"format", "format_version", kInput, "output"});
  head.pop_back();
  return head + ",\n\"layers\":[\n" + join(lines, ",\n") + "\n]}\n";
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
                 .usual_classes = graph->outputs(),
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
