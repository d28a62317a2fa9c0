#include "models/weight_file.h"

#include <cmath>
#include <set>

#include "base/errors.h"
#include "base/text.h"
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

}  // namespace

WeightFile::WeightFile(const Path& path, Architecture architecture)
    : file_(path), architecture_(std::move(architecture)) {
  for (const Naming naming :
       {Naming::Timm, Naming::Transformers, Naming::TransformersBackbone, Naming::Torchvision}) {
    naming_ = naming;
    const Tensor* stem = find(stem_weight(architecture_));
    if (stem != nullptr && stem->dims.size() == 4 && stem->dims[1] >= 1 &&
        stem->dims[1] <= kMostChannels) {
      return;
    }
  }
  refuse(
      "{} has no usable {}, under the names of timm, transformers or torchvision; give the weights "
      "of this --model",
      path.string(), stem_weight(architecture_));
}

const WeightFile::Tensor* WeightFile::find(const std::string& parameter) const {
  return file_.find(tensor_names(architecture_, parameter, naming_)[0]);
}

int WeightFile::channels() const {
  return static_cast<int>(find(stem_weight(architecture_))->dims[1]);
}

std::optional<int> WeightFile::classes() const {
  const Tensor* head = find(head_weight(architecture_));
  if (head == nullptr || head->dims.empty() || head->dims[0] < 1 || head->dims[0] > kMostClasses) {
    return std::nullopt;
  }
  return static_cast<int>(head->dims[0]);
}

bool WeightFile::needs_new_head(const Parameter& parameter) const {
  return in_head(architecture_, parameter.name) && classes() != parameter.dims[0];
}

std::optional<WeightFile::Adaptation> WeightFile::adaptation(const Parameter& parameter) const {
  const Tensor* stored = find(parameter.name);
  if (!image_ || stored == nullptr || stored->dims == parameter.dims ||
      stored->dims.size() != parameter.dims.size())
    return std::nullopt;
  std::vector<int64_t> but_for_second = stored->dims;
  if (but_for_second.size() > 1) but_for_second[1] = parameter.dims[1];
  if (but_for_second != parameter.dims) return std::nullopt;

  if (parameter.name == stem_weight(architecture_) && stored->dims[1] == 3) {
    return Adaptation{"is adapted from 3 to " + counted(parameter.dims[1], "channel"),
                      [dims = parameter.dims](const std::vector<float>& values) {
                        return adapt_stem(values, dims[2] * dims[3], dims[1]);
                      }};
  }
  const Vit* vit = std::get_if<Vit>(&architecture_);
  if (vit == nullptr || parameter.name != "pos_embed" || stored->dims[1] < 2) return std::nullopt;
  const Sides from = Sides::square(static_cast<int>(std::sqrt(stored->dims[1] - 1)));
  const Sides to{static_cast<int>(image_->h / vit->patch),
                 static_cast<int>(image_->w / vit->patch)};
  if (int64_t{from.height} * from.width + 1 != stored->dims[1]) return std::nullopt;
  return Adaptation{
      fmt::format("is resampled from {}x{} to {}x{} patches", from.height, from.width, to.height,
                  to.width),
      [=](const std::vector<float>& values) { return resample_positions(values, from, to); }};
}

std::vector<std::string> WeightFile::require_match(const Network& network) const {
  std::vector<std::string> notices;
  const std::string path = file_.path().string();
  std::set<std::string> known;
  for (const Parameter& parameter : network.parameters) {
    const std::vector<std::string> names = tensor_names(architecture_, parameter.name, naming_);
    known.insert(names.begin(), names.end());
    if (needs_new_head(parameter)) continue;
    if (const auto change = adaptation(parameter)) {
      notices.push_back(fmt::format("{} of {} {}", names[0], path, change->description));
      continue;
    }
    const std::vector<int64_t> dims = dims_of_part(parameter, names.size());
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
    const bool unused_by_classifiers =
        name.ends_with(kCounter) || name.find("pooler.") != std::string::npos;
    if (!known.contains(name) && !unused_by_classifiers)
      refuse("{} has {}, which the model has no place for; give the weights of this --model", path,
             name);
  }
  return notices;
}

std::optional<std::vector<float>> WeightFile::read(const Parameter& parameter) const {
  if (needs_new_head(parameter)) return std::nullopt;
  std::vector<float> values;
  for (const std::string& name : tensor_names(architecture_, parameter.name, naming_)) {
    const std::vector<float> part = file_.all().at(name).read();
    if (!std::ranges::all_of(part, [](float value) { return std::isfinite(value); })) {
      refuse("{} has a value in {} that is not finite; give undamaged weights",
             file_.path().string(), name);
    }
    values.insert(values.end(), part.begin(), part.end());
  }
  const auto change = adaptation(parameter);
  return change ? change->apply(values) : values;
}

void write_weights(const Path& path, const Architecture& architecture, Naming naming,
                   const Network& network, int64_t updates,
                   const std::function<std::vector<float>(int)>& value_of) {
  std::vector<TensorInfo> counters;
  std::vector<TensorInfo> tensors;
  for (const Parameter& parameter : network.parameters) {
    const std::vector<std::string> names = tensor_names(architecture, parameter.name, naming);
    for (const std::string& name : names) {
      tensors.push_back({name, "F32", dims_of_part(parameter, names.size())});
      if (name.ends_with(kBeforeCounter)) {
        counters.push_back({replace_all(name, kBeforeCounter, kCounter), "I64", {}});
      }
    }
  }
  // The wider type goes first, which keeps every tensor aligned.
  tensors.insert(tensors.begin(), counters.begin(), counters.end());
  write_safetensors(path, tensors, [&](const ByteSink& write) {
    const std::vector<int64_t> counts(counters.size(), updates);
    write(std::as_bytes(std::span(counts)));
    for (int i = 0; i < count_of(network.parameters); ++i) {
      const std::vector<float> values = value_of(i);
      write(std::as_bytes(std::span(values)));
    }
  });
}

}  // namespace isotrain
