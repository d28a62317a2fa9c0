#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <string_view>
#include <tuple>

namespace isotrain {

/// An optimizer's name and the defaults of its flags.
struct OptimizerSpec {
  std::string_view name;
  double lr;
  std::optional<double> momentum;  ///< nothing if it has --betas instead
  double eps = 1e-8;
  double beta2 = 0.999;
};

/// `Rule` is in ir/optim, and declares the rest: see `UpdateRule`.
template <class Rule>
struct OptimizerRow {
  OptimizerSpec spec;
};

inline constexpr std::tuple kOptimizers{
    OptimizerRow<struct Sgd>{{"sgd", 0.1, 0}},
    OptimizerRow<struct Adam>{{"adam", 1e-3, {}}},
    OptimizerRow<struct AdamW>{{"adamw", 1e-3, {}}},
    OptimizerRow<struct Lars>{{"lars", 0.1, 0}},
    OptimizerRow<struct Thor>{{"thor", 0.1, 0.9}},
    OptimizerRow<struct Lamb>{{"lamb", 1e-3, {}, 1e-6}},
    OptimizerRow<struct Muon>{{"muon", 0.02, 0.95, 1e-7, 0.95}},
};

inline constexpr std::array kOptimizerSpecs =
    std::apply([](const auto&... row) { return std::array{row.spec...}; }, kOptimizers);

/// The number of a row.
enum class Optimizer : std::uint8_t {};

constexpr const OptimizerSpec& spec_of(Optimizer optimizer) {
  return kOptimizerSpecs.at(static_cast<size_t>(optimizer));
}

}  // namespace isotrain
