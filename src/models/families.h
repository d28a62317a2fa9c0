#pragma once

#include <array>

#include "models/model.h"

namespace isotrain {

inline constexpr int kWidestLayer = 1 << 16;
inline constexpr int kMostLayers = 1024;

/// How the models of one family are found.
struct ModelFamily {
  /// Its built-in names, as a shell would expand them.
  const char* patterns;
  /// The model of a name in lower case, if that is one of the family's.
  std::optional<ModelSpec> (*named)(const std::string& name);
  /// The names to suggest for a mistyped one.
  std::vector<std::string> (*names_like)(const std::string& typed);

  /// Its model_type in a config.json of transformers, if it has one, and the reader of that.
  const char* model_type = nullptr;
  ModelSpec (*read_transformers)(JsonSettings& config) = nullptr;
};

/// Each is defined in a file of its own.
extern const ModelFamily kResNets, kVits, kDinov2s, kDinov2sWithRegisters, kTiedMlps;
inline constexpr std::array kModelFamilies{&kResNets, &kVits, &kDinov2s, &kDinov2sWithRegisters,
                                           &kTiedMlps};

/// Null if there is none.
const ModelFamily* family_of_model_type(std::string_view model_type);

}  // namespace isotrain
