#pragma once

#include "models/hugging_face.h"
#include "models/json_settings.h"

// Each kind of JSON file in a model's folder, in both directions.

namespace isotrain {

ModelSpec read_transformers_config(JsonSettings& config);
nlohmann::json transformers_config(const ModelSpec& spec, const ModelInterface& interface);

void read_image_processor(JsonSettings& settings, ModelSpec& spec);
nlohmann::json image_processor(const ModelInterface& interface);

ModelSpec read_timm_config(JsonSettings& config);
nlohmann::json timm_config(const Architecture& architecture, const ModelInterface& interface);

}  // namespace isotrain
