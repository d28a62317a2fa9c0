#include "workload/class_map.h"

#include <algorithm>
#include <unordered_map>

#include "base/text.h"
#include "base/text_file.h"
#include "config/cli/json_text.h"
#include "data/dataset.h"

namespace isotrain {
namespace {

constexpr int kNone = -1;
constexpr size_t kNamesShown = 5;

std::string loosely(const std::string& name) {
  return to_lower(trim(replace_all(replace_all(name, "_", " "), "-", " ")));
}

/// A name that several outputs have stands for none of them.
class NameIndex {
 public:
  void add(const std::string& name, int output) {
    int& entry = outputs_.emplace(name, output).first->second;
    if (entry != output) entry = kNone;
  }
  int find(const std::string& name) const {
    const auto entry = outputs_.find(name);
    return entry == outputs_.end() ? kNone : entry->second;
  }

 private:
  std::unordered_map<std::string, int> outputs_;
};

bool is_one_to_one(std::vector<int> chosen, int outputs) {
  std::ranges::sort(chosen);
  return !chosen.empty() && chosen.front() >= 0 && chosen.back() < outputs &&
         std::ranges::adjacent_find(chosen) == chosen.end();
}

/// By name and by number, with `kNone` for a class that is not found so.
std::pair<ClassMap, ClassMap> look_up_classes(const std::vector<std::string>& classes,
                                              const std::vector<std::string>& output_names) {
  NameIndex exact;
  NameIndex loose;
  NameIndex synonyms;
  for (int output = 0; output < count_of(output_names); ++output) {
    exact.add(to_unicode(output_names[output]), output);
    loose.add(loosely(output_names[output]), output);
    for (const std::string& synonym : split(output_names[output], ','))
      synonyms.add(loosely(synonym), output);
  }
  ClassMap named;
  ClassMap numbered{{}, false};
  for (const std::string& name : classes) {
    int output = exact.find(to_unicode(name));
    if (output == kNone) output = loose.find(loosely(name));
    if (output == kNone) output = synonyms.find(loosely(name));
    named.outputs.push_back(output);
    numbered.outputs.push_back(class_number(name).value_or(kNone));
  }
  return {named, numbered};
}

}  // namespace

std::vector<std::string> unmatched_classes(const std::vector<std::string>& classes,
                                           const std::vector<std::string>& output_names,
                                           int outputs) {
  const auto [named, numbered] = look_up_classes(classes, output_names);
  std::vector<std::string> unmatched;
  for (size_t i = 0; i < classes.size(); ++i) {
    if (named.outputs[i] == kNone &&
        (numbered.outputs[i] == kNone || numbered.outputs[i] >= outputs))
      unmatched.push_back(classes[i]);
  }
  return unmatched;
}

std::optional<ClassMap> match_classes(const std::vector<std::string>& classes,
                                      const std::vector<std::string>& output_names, int outputs) {
  const auto [named, numbered] = look_up_classes(classes, output_names);
  if (is_one_to_one(named.outputs, outputs)) return named;
  if (is_one_to_one(numbered.outputs, outputs)) return numbered;
  return std::nullopt;
}

std::string some_names(const std::vector<std::string>& names) {
  std::vector<std::string> shown;
  for (size_t i = 0; i < std::min(names.size(), kNamesShown); ++i)
    shown.push_back(excerpt(names[i].substr(0, names[i].find(','))));
  return join(shown, ", ") + (names.size() > kNamesShown ? ", ..." : "");
}

}  // namespace isotrain
