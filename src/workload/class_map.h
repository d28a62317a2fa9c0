#pragma once

#include <optional>
#include <string>
#include <vector>

namespace isotrain {

/// Which output of a classifier stands for each class of the data.
struct ClassMap {
  std::vector<int> outputs;
  bool by_name = true;  ///< or else by the numbers that the data's names spell
};

/// Nothing, unless each of `classes` finds an output of its own. A name is sought as it is; then
/// without regard to case, '_' and '-'; then among the synonyms of a name such as "tench, Tinca
/// tinca". `output_names` may be empty.
std::optional<ClassMap> match_classes(const std::vector<std::string>& classes,
                                      const std::vector<std::string>& output_names, int outputs);

/// The first few, for a message: "cat, dog, ...".
std::string some_names(const std::vector<std::string>& names);

/// The classes that match no output, by name or by number.
std::vector<std::string> unmatched_classes(const std::vector<std::string>& classes,
                                           const std::vector<std::string>& output_names,
                                           int outputs);

}  // namespace isotrain
