#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/text_file.h"
#include "models/configs.h"

namespace isotrain {
namespace {

using Json = nlohmann::json;

constexpr int kBilinear = 2;
constexpr int kBicubic = 3;
constexpr int kConvNextStretchesFrom = 384;

/// What an image processor of transformers 5 does where its file is silent.
struct Family {
  std::string_view name;
  int resample = kBicubic;
  int size = 224;
  bool keeps_ratio = false;  ///< whether one number for the size is the shorter side
  bool crops = false;        ///< to 224
  bool has_clip_moments = false;
};

constexpr std::string_view kConvNext = "ConvNext";
constexpr std::array kFamilies{Family{"ViT", kBilinear},
                               Family{kConvNext, kBicubic, kConvNextStretchesFrom, true},
                               Family{"DeiT", kBicubic, 256, false, true},
                               Family{"Beit"},
                               Family{"Siglip"},
                               Family{"Bit", kBicubic, 224, true, true, true},
                               Family{"CLIP", kBicubic, 224, true, true, true},
                               Family{"MobileNetV2", kBilinear, 256, true, true}};

std::optional<Family> family_of(const JsonSettings& settings, ModelSpec& spec) {
  const Json kind = settings.find("image_processor_type", settings.find("feature_extractor_type"));
  if (!kind.is_string()) return std::nullopt;
  for (const Family& family : kFamilies) {
    for (const char* ending : {"ImageProcessor", "FeatureExtractor"}) {
      if (kind.get<std::string>().starts_with(std::string(family.name) + ending)) return family;
    }
  }
  spec.notices.push_back(
      fmt::format("{} is for {}, whose defaults and steps are not known; check the size, crop, "
                  "mean and deviation",
                  settings.path(), excerpt(kind.get<std::string>())));
  return std::nullopt;
}

/// For a file that names no known family: what its keys suggest.
Family guess_family(const JsonSettings& settings) {
  if (!settings.find("crop_pct").is_null()) return {kConvNext, kBilinear, 224, true};
  return {"", kBilinear, 224, false,
          settings.find("size").contains("shortest_edge") && !settings.find("crop_size").is_null()};
}

/// Returns the size of the result.
Sides read_resizing(JsonSettings& settings, const Family& family, Resizing& resizing) {
  settings.require("do_resize", true);
  const Json filter = settings.find("resample", family.resample);
  if (filter != kBilinear && filter != kBicubic)
    settings.reject("resample", "2 (bilinear) or 3 (bicubic)");
  resizing.interpolation = filter == kBicubic ? Interpolation::Bicubic : Interpolation::Bilinear;
  const Sides size = settings.sides("size").value_or(Sides::square(family.size));
  if (family.name == kConvNext) {
    if (size.height < kConvNextStretchesFrom) resizing.crop_pct = settings.crop_share();
    return size;
  }

  const Json stated = settings.find("size");
  const bool keeps_ratio =
      stated.is_structured() ? stated.contains("shortest_edge") : family.keeps_ratio;
  const Sides crop =
      settings.flag("do_center_crop", family.crops)
          ? settings.sides("crop_size").value_or(family.name.empty() ? size : Sides::square(224))
          : size;
  if (!keeps_ratio && crop == size) return size;
  const double share =
      static_cast<double>(std::max(crop.height, crop.width)) / std::max(size.height, size.width);
  if (share < kLeastCrop || share > 1)
    settings.reject("crop_size", "at most size, and at least a tenth of it");
  if (!keeps_ratio && size != Sides{static_cast<int>(side_before_crop(crop.height, share)),
                                    static_cast<int>(side_before_crop(crop.width, share))})
    settings.reject("crop_size", "in the proportions of size");
  resizing.crop_pct = share;
  resizing.crop_mode = keeps_ratio ? CropMode::Center : CropMode::Squash;
  return crop;
}

void read_moments(const JsonSettings& settings, const Family& family, ModelSpec& spec) {
  const Json mean = family.has_clip_moments ? Json{0.48145466, 0.4578275, 0.40821073} : Json(0.5);
  const Json stddev =
      family.has_clip_moments ? Json{0.26862954, 0.26130258, 0.27577711} : Json(0.5);
  const bool normalizes = settings.flag("do_normalize", true);
  spec.mean = normalizes ? settings.reals("image_mean", mean, false) : std::vector{0.0};
  spec.stddev = normalizes ? settings.reals("image_std", stddev, true) : std::vector{1.0};
  // Ours are of pixels in [0, 1].
  const double white =
      255 *
      (settings.flag("do_rescale", true) ? settings.positive("rescale_factor", 1 / 255.0) : 1);
  if (std::abs(white - 1) <= 1e-6) return;
  for (std::vector<double>* values : {&spec.mean, &spec.stddev}) {
    for (double& value : *values) value /= white;
  }
}

}  // namespace

void read_image_processor(JsonSettings& settings, ModelSpec& spec) {
  // Steps of other families' processors, which would change the pixels.
  for (const char* step : {"do_flip_channel_order", "do_pad", "include_top", "rescale_offset"})
    settings.require(step, false);
  const std::optional<Family> known = family_of(settings, spec);
  const Family family = known ? *known : guess_family(settings);
  read_moments(settings, family, spec);
  const Sides size = read_resizing(settings, family, spec.resizing.emplace());
  if (!spec.image_size || spec.resamples_positions) spec.image_size = size;
  if (spec.image_size != size && !settings.find("size").is_null()) {
    spec.notices.push_back(
        fmt::format("{} makes images of {}x{}, and the model's config.json has an image_size of "
                    "{}, which is used",
                    settings.path(), size.height, size.width, spec.image_size->height));
  }
}

Json image_processor(const ModelInterface& interface) {
  const Shape& image = interface.image;
  const Resizing& resizing = interface.resizing;
  Json processor{
      {"image_processor_type", "ViTImageProcessor"},
      {"do_resize", true},
      {"resample", resizing.interpolation == Interpolation::Bicubic ? kBicubic : kBilinear},
      {"size", {{"height", image.h}, {"width", image.w}}},
      {"do_normalize", true},
      {"image_mean", interface.mean},
      {"image_std", interface.stddev}};
  if (!resizing.crop_pct) return processor;
  const auto before_crop = [share = *resizing.crop_pct](int64_t side) {
    return side_before_crop(side, share);
  };
  processor["image_processor_type"] = "BitImageProcessor";
  processor["do_center_crop"] = true;
  processor["do_convert_rgb"] = image.c == 3;
  processor["crop_size"] = processor["size"];
  processor["size"] = resizing.crop_mode == CropMode::Squash
                          ? Json{{"height", before_crop(image.h)}, {"width", before_crop(image.w)}}
                          : Json{{"shortest_edge", before_crop(std::max(image.h, image.w))}};
  return processor;
}

}  // namespace isotrain
