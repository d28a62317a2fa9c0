#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace isotrain {

/// Compares two JSON objects, such as two jobs or two environments, and describes the fields in
/// which they differ: "seed (0 against 1)". A field K that has a companion K_fingerprint is
/// judged by that, so the same file under another path is no difference.
std::optional<std::string> field_difference(std::string_view first, std::string_view second,
                                            std::span<const std::string_view> ignored = {});

/// The same for two jobs. A field that an older version has not written has its default, and the
/// input rules count only through what they have settled.
std::optional<std::string> job_difference(std::string_view first, std::string_view second,
                                          std::vector<std::string_view> ignored = {});

/// The same for two environments. The engines of evaluation count only if both have evaluated. A
/// GPU's clocks steer the bits only through the engines, so they are named only beside another
/// difference.
std::optional<std::string> platform_difference(std::string_view first, std::string_view second);

/// Whether an environment's results follow from the version of its arithmetic alone.
bool is_portable(std::string_view environment);

/// As `platform_difference`, but nothing if both are portable with one version of the arithmetic.
std::optional<std::string> environment_difference(std::string_view first, std::string_view second);

}  // namespace isotrain
