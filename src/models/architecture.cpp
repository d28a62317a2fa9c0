#include "models/architecture.h"

#include "base/text.h"

namespace isotrain {

std::vector<std::string> Architecture::tensor_names(const std::string& parameter,
                                                    Naming naming) const {
  if (naming == Naming::Timm) return {parameter};
  if (naming == Naming::Torchvision) return {torchvision_name(parameter)};
  std::vector<std::string> names = transformers_names(parameter);
  if (naming == Naming::TransformersBackbone && !transformers_class().empty() &&
      !in_head(parameter)) {
    for (std::string& name : names) name.erase(0, name.find('.') + 1);
  }
  return names;
}

std::string renamed(std::string name,
                    std::initializer_list<std::pair<const char*, const char*>> renamings) {
  for (const auto& [from, to] : renamings) name = replace_all(std::move(name), from, to);
  return name;
}

}  // namespace isotrain
