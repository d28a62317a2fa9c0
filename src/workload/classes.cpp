#include "workload/classes.h"

#include "base/errors.h"
#include "base/spelling.h"
#include "base/text.h"
#include "base/text_file.h"
#include "workload/class_map.h"

namespace isotrain {

namespace {

/// WordNet's numbers, which name ImageNet's folders in the order of its classes.
bool is_synset(const std::string& name) {
  return name.size() == 9 && name[0] == 'n' &&
         name.find_first_not_of("0123456789", 1) == std::string::npos;
}

class ClassResolver {
 public:
  ClassResolver(ResolvedJob& work, const std::vector<Description>& descriptions)
      : work_(work), job_(work.job), data_(work.data), descriptions_(descriptions) {}

  void settle() {
    std::string source = map_classes(known_head());
    const int classes = job_.num_classes.value_or(data_.classes);
    if (classes < data_.classes) {
      refuse("--num-classes {} is too few for data with labels up to {}; use {} or more", classes,
             data_.classes - 1, data_.classes);
    }
    if (classes > data_.classes || (job_.num_classes && source == kTheDefault))
      source = "--num-classes";
    job_.num_classes = classes;
    std::vector<std::string>& names = work_.class_names;
    for (int i = count_of(names); i > 0 && i < classes; ++i)
      names.push_back(fmt::format("LABEL_{}", i));
    work_.settings.push_back(
        {"classes",
         std::to_string(classes) + (names.empty() ? ", without names" : ": " + some_names(names)),
         source});

    const bool keeps_head = work_.weights && work_.weights->classes() == classes;
    for (const Description& each : descriptions_) {
      if (each.spec.problem_type == kMultiLabelProblem) continue;
      if (each.spec.problem_type.empty() || job_.has_first_rules() ||
          (!keeps_head && each.source != job_.model))
        continue;
      refuse(
          "{} has the problem_type {}, and only single_label_classification and "
          "multi_label_classification are computed; to use the model for those, remove the key "
          "from its config.json",
          each.source, each.spec.problem_type);
    }
    if (!keeps_head && only_evaluates() && job_.data.empty()) {
      refuse(
          "{} has no classifier for the {} of {}{}, so only a random one could be evaluated; train "
          "one first",
          job_.init, counted(classes, "class"), job_.eval_data,
          names.empty() ? "" : " (" + some_names(names) + ")");
    }
    if (work_.weights && !keeps_head) {
      work_.start_notices.push_back(
          fmt::format("{} has no classifier for {}, so a new one starts random", job_.init,
                      counted(classes, "class")));
    }
  }

 private:
  /// The classifier that the run could keep: how many outputs it has, and what they are called.
  struct Head {
    int outputs = 0;
    std::vector<std::string> names;
    std::string source;
  };

  Head known_head() const {
    const Description& first = descriptions_.front();
    Head head{count_of(first.spec.class_names), first.spec.class_names, first.source};
    if (work_.weights) head.outputs = work_.weights->classes().value_or(0);
    if (count_of(head.names) != head.outputs) head = {head.outputs, {}, job_.init};
    if (job_.num_classes.value_or(head.outputs) != head.outputs) return {};
    return head;
  }

  /// Returns where the order of the classes comes from.
  std::string keep_head(const Head& head, const ClassMap& map) {
    std::vector<std::string>& names = work_.class_names;
    names = head.names;
    for (int i = count_of(names); i < head.outputs; ++i) names.push_back(std::to_string(i));
    bool moved = false;
    for (int label = 0; label < count_of(map.outputs); ++label) {
      moved = moved || map.outputs[label] != label;
      if (head.names.empty()) names[map.outputs[label]] = data_.class_names[label];
    }
    data_.classes = head.outputs;
    data_.class_names = names;
    if (moved) {
      data_.train = relabelled(data_.train, map.outputs);
      if (data_.eval) data_.eval = relabelled(data_.eval, map.outputs);
    }
    if (map.by_name) return head.source + ", matched to the data by name";
    if (moved) {
      work_.notices.push_back(
          fmt::format("the classes' names are numbers, so each is that output of {}; for a "
                      "classifier that was trained on them sorted as text, add --sorted-classes",
                      job_.init));
    }
    return "the numbers that name them";
  }

  bool only_evaluates() const {
    return work_.weights && job_.has_latest_rules() && job_.has_data() &&
           (job_.steps == 0 || job_.epochs == 0);
  }

  /// Where some of the data's classes are the classifier's, all must be.
  void require_no_misspelling(const Head& head) const {
    const std::vector<std::string> unknown =
        unmatched_classes(data_.class_names, head.names, head.outputs);
    const bool some_are_known = unknown.size() < data_.class_names.size();
    if (unknown.empty() ||
        !(job_.data.empty() ? some_are_known : 2 * unknown.size() <= data_.class_names.size()))
      return;
    refuse(
        "the classifier of {} has no class {}{}, so nothing could be evaluated; rename or remove "
        "it",
        head.source, excerpt(unknown[0]), did_you_mean(unknown[0], head.names));
  }

  /// Of a classifier that has as many outputs as the data has classes, and does not name them so.
  void notice_unmatched(const Head& head) {
    const std::vector<std::string>& names = data_.class_names;
    if (!work_.weights || std::ranges::all_of(names, is_synset)) return;
    work_.start_notices.push_back(fmt::format(
        "the classifier of {} {}, so its outputs are taken for the data's classes in their order "
        "({})",
        head.source,
        head.names.empty() ? "does not name its classes"
                           : fmt::format("has other classes ({})", some_names(head.names)),
        some_names(names)));
  }

  /// Returns where the order of the classes comes from.
  std::string map_classes(const Head& head) {
    work_.class_names = data_.class_names;
    if (head.outputs == 0) return job_.has_data() ? kTheData : kTheDefault;
    if (data_.class_names.empty()) {
      if (job_.data.empty()) data_.classes = std::max(data_.classes, head.outputs);
      if (job_.num_classes.value_or(data_.classes) != head.outputs) return kTheData;
      work_.class_names = head.names;
      return head.source;
    }
    if (job_.has_first_rules() || job_.sorted_classes == true ||
        count_of(data_.class_names) < data_.classes)
      return kTheData;
    const std::optional<ClassMap> map = match_classes(data_.class_names, head.names, head.outputs);
    const bool wanted = job_.num_classes || data_.classes == head.outputs;
    if (map && (map->by_name || work_.weights)) {
      if (wanted || job_.steps == 0 || job_.epochs == 0) return keep_head(head, *map);
      work_.start_notices.push_back(fmt::format(
          "the data's classes are among those of {}; --num-classes {} would keep its classifier",
          head.source, head.outputs));
    } else if (only_evaluates()) {
      require_no_misspelling(head);
      if (wanted) notice_unmatched(head);
    } else if (wanted) {
      notice_unmatched(head);
    }
    return kTheData;
  }

  ResolvedJob& work_;
  Job& job_;
  Data& data_;
  const std::vector<Description>& descriptions_;
};

}  // namespace

void settle_classes(ResolvedJob& work, const std::vector<Description>& descriptions) {
  ClassResolver(work, descriptions).settle();
}

}  // namespace isotrain
