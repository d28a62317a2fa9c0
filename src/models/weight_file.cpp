#include "models/weight_file.h"

#include <cmath>
#include <set>
#include <utility>

#include "base/errors.h"
#include "base/text.h"
#include "config/job.h"
#include "io/safetensors.h"
#include "models/adapt.h"

namespace isotrain {
namespace {

/// PyTorch keeps a step counter beside each BatchNorm's statistics.
constexpr std::string_view kCounter = "num_batches_tracked";
constexpr std::string_view kBeforeCounter = "running_var";

std::vector<int64_t> dims_of_part(const Parameter& parameter, size_t parts) {
  std::vector<int64_t> dims = parameter.dims;
  dims[0] /= static_cast<int64_t>(parts);
  return dims;
}

/// Meta's DINOv2 with registers has a position for the class token. As in timm, that joins the
/// token.
void convert_registers(std::map<std::string, StoredTensors::Tensor>& tensors) {
  if (!tensors.contains("register_tokens") || !tensors.contains("cls_token") ||
      !tensors.contains("pos_embed"))
    return;
  StoredTensors::Tensor& token = tensors.at("cls_token");
  StoredTensors::Tensor& positions = tensors.at("pos_embed");
  if (positions.dims.size() != 3 || positions.dims[0] != 1 || positions.dims[1] < 2 ||
      token.dims != std::vector<int64_t>{1, 1, positions.dims[2]})
    return;
  token.read = [own = token.read, all = positions.read] {
    std::vector<float> values = own();
    std::ranges::transform(values, all(), values.begin(), std::plus());
    return values;
  };
  --positions.dims[1];
  positions.read = [all = positions.read, width = positions.dims[2]] {
    std::vector<float> values = all();
    values.erase(values.begin(), values.begin() + width);
    return values;
  };
  tensors.emplace("reg_token", tensors.extract("register_tokens").mapped());
}

}  // namespace

WeightFile::WeightFile(const Path& path, ArchitecturePtr architecture, int input_rules)
    : file_(path, architecture->stem().empty(), input_rules),
      architecture_(std::move(architecture)) {
  if (architecture_->stem().empty()) {
    for (auto& [stored, tensor] : std::exchange(file_.all(), {})) {
      const std::optional<std::string> name = architecture_->parameter_name(stored);
      if (name && !file_.all().emplace(*name, std::move(tensor)).second)
        refuse("{} has {} twice; give the weights of one model", path.string(), *name);
    }
    return;
  }
  convert_registers(file_.all());
  for (const Naming naming :
       {Naming::Timm, Naming::Transformers, Naming::TransformersBackbone, Naming::Torchvision}) {
    naming_ = naming;
    const Tensor* stem = find(stem_weight());
    if (stem != nullptr && stem->dims.size() == 4 && stem->dims[1] >= 1 &&
        stem->dims[1] <= kMostChannels) {
      return;
    }
  }
  refuse(
      "{} has no usable {}, under the names of timm, transformers or torchvision; give the weights "
      "of this --model",
      path.string(), stem_weight());
}

WeightFile::Source WeightFile::source_of(const std::string& parameter) const {
  const auto names_with = [&](const char* own, const char* other) {
    return architecture_->tensor_names(replace_all(parameter, own, other), naming_);
  };
  Source own{architecture_->tensor_names(parameter, naming_)};
  if (file_.find(own.names[0]) != nullptr) return own;
  Source apart;
  for (int64_t part = 0; const char* name : kQkvParts) {
    if (const Source packed{names_with(name, kQkv), part++, 3};
        file_.find(packed.names[0]) != nullptr)
      return packed;
    apart.names.push_back(names_with(kQkv, name)[0]);
  }
  return file_.find(apart.names[0]) != nullptr ? apart : own;
}

const WeightFile::Tensor* WeightFile::find(const std::string& parameter) const {
  return file_.find(architecture_->tensor_names(parameter, naming_)[0]);
}

std::optional<int> WeightFile::channels() const {
  if (architecture_->stem().empty()) return std::nullopt;
  return static_cast<int>(find(stem_weight())->dims[1]);
}

std::optional<int> WeightFile::classes() const {
  if (const std::optional<int> fixed = architecture_->fixed_classes()) return fixed;
  const Tensor* head = find(architecture_->head() + ".weight");
  if (head == nullptr || head->dims.empty() || head->dims[0] < 1 || head->dims[0] > kMostClasses) {
    return std::nullopt;
  }
  return static_cast<int>(head->dims[0]);
}

bool WeightFile::needs_new_head(const Parameter& parameter) const {
  return architecture_->in_head(parameter.name) && classes() != parameter.dims[0];
}

std::optional<Adaptation> WeightFile::adaptation(const Parameter& parameter) const {
  const Tensor* stored = find(parameter.name);
  if (!image_ || stored == nullptr || stored->dims == parameter.dims ||
      stored->dims.size() != parameter.dims.size())
    return std::nullopt;
  std::vector<int64_t> but_for_second = stored->dims;
  if (but_for_second.size() < 2) return std::nullopt;
  but_for_second[1] = parameter.dims[1];
  if (but_for_second != parameter.dims) return std::nullopt;

  if (parameter.name == stem_weight() && stored->dims[1] == 3) {
    return Adaptation{"is adapted from 3 to " + counted(parameter.dims[1], "channel"),
                      [dims = parameter.dims](const std::vector<float>& values) {
                        return adapt_stem(values, dims[2] * dims[3], dims[1]);
                      }};
  }
  return architecture_->adaptation(parameter, stored->dims[1], *image_);
}

std::vector<std::string> WeightFile::require_match(const Network& network) const {
  std::vector<std::string> notices;
  const std::string path = file_.path().string();
  std::set<std::string> known;
  for (const Parameter& parameter : network.parameters) {
    const auto [names, part, parts] = source_of(parameter.name);
    known.insert(names.begin(), names.end());
    if (needs_new_head(parameter)) continue;
    if (const auto change = adaptation(parameter)) {
      notices.push_back(fmt::format("{} of {} {}", names[0], path, change->description));
      continue;
    }
    std::vector<int64_t> dims = dims_of_part(parameter, names.size());
    dims[0] *= parts;
    for (const std::string& name : names) {
      const Tensor* tensor = file_.find(name);
      if (tensor == nullptr) refuse("{} lacks {}; give the weights of this --model", path, name);
      if (tensor->dims != dims) {
        refuse(
            "{} has {} with shape [{}], and the model needs [{}]; check --model, --image-size "
            "and --in-chans",
            path, name, join_numbers(tensor->dims, ","), join_numbers(dims, ","));
      }
    }
  }
  for (const auto& [name, tensor] : file_.all()) {
    const bool unused_by_classifiers = name.ends_with(kCounter) ||
                                       name.find("pooler.") != std::string::npos ||
                                       name.ends_with("mask_token");
    if (!known.contains(name) && !unused_by_classifiers)
      refuse("{} has {}, which the model has no place for; give the weights of this --model", path,
             name);
  }
  return notices;
}

std::optional<std::vector<float>> WeightFile::read(const Parameter& parameter) const {
  if (needs_new_head(parameter)) return std::nullopt;
  std::vector<float> values;
  const Source source = source_of(parameter.name);
  for (const std::string& name : source.names) {
    const std::vector<float> part = file_.all().at(name).read();
    if (!std::ranges::all_of(part, [](float value) { return std::isfinite(value); })) {
      refuse("{} has a value in {} that is not finite; give undamaged weights",
             file_.path().string(), name);
    }
    const int64_t length = std::ssize(part) / source.parts;
    values.insert(values.end(), part.begin() + source.part * length,
                  part.begin() + (source.part + 1) * length);
  }
  const auto change = adaptation(parameter);
  return change ? change->apply(values) : values;
}

void write_weights(const Path& path, const Architecture& architecture, Naming naming,
                   const Network& network, int64_t updates,
                   const std::function<std::vector<float>(int)>& value_of) {
  std::vector<TensorInfo> counters;
  std::vector<int64_t> counts;
  std::vector<TensorInfo> tensors;
  for (const Parameter& parameter : network.parameters) {
    const std::vector<std::string> names = architecture.tensor_names(parameter.name, naming);
    for (const std::string& name : names) {
      tensors.push_back({name, "F32", dims_of_part(parameter, names.size())});
      if (name.ends_with(kBeforeCounter)) {
        counters.push_back({replace_all(name, kBeforeCounter, kCounter), "I64", {}});
        counts.push_back(parameter.group.frozen ? 0 : updates);
      }
    }
  }
  // The wider type goes first, which keeps every tensor aligned.
  tensors.insert(tensors.begin(), counters.begin(), counters.end());
  write_safetensors(path, tensors, [&](const ByteSink& write) {
    write(std::as_bytes(std::span(counts)));
    for (int i = 0; i < count_of(network.parameters); ++i) {
      const std::vector<float> values = value_of(i);
      write(std::as_bytes(std::span(values)));
    }
  });
}

}  // namespace isotrain
