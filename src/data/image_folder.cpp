#include "data/image_folder.h"

#include <algorithm>
#include <set>
#include <sstream>
#include <unordered_map>

#include "base/errors.h"
#include "base/stopping.h"
#include "base/text.h"
#include "base/text_file.h"
#include "data/image_files.h"
#include "data/lists/cells.h"

namespace isotrain {
namespace {

using Names = std::vector<std::string>;

constexpr const char* kAnnotationsFile = "val_annotations.txt";
/// Tiny ImageNet keeps all of its validation and test images in a folder of this name.
constexpr const char* kUnsortedFolder = "images";
constexpr int kMostWrappers = 4;

std::optional<Path> find_split(const Path& folder, const Listing& listing, const char* name) {
  const auto found = std::ranges::find(listing.folders, name,
                                       [](const std::string& each) { return to_lower(each); });
  return found == listing.folders.end() ? std::nullopt : std::optional(folder / *found);
}

/// As "Training" and "Testing" do, or "seg_train" and "seg_test".
bool look_like_splits(const Names& names) {
  std::set<lists::Split> splits;
  for (const std::string& name : names) {
    for (const std::string& word : lists::pieces_of(name, " _-")) {
      if (const auto split = lists::split_named(word)) splits.insert(*split);
    }
  }
  return names.size() <= 4 && splits.contains(lists::Split::Train) && splits.size() > 1;
}

class Scanner {
 public:
  Scanner(const Job& job, Data& data) : job_(job), data_(data) {}

  /// Where the classes are, if `folder` holds nothing but another folder, as an unpacked archive
  /// often does.
  Path unwrapped(const Path& folder) {
    if (job_.has_first_rules()) return folder;
    Path inner = folder;
    for (int depth = 0; depth <= kMostWrappers; ++depth) {
      const Listing listing(inner);
      if (listing.folders.empty() || (depth > 0 && listing.images() > 0)) break;
      if (listing.folders.size() > 1 ||
          std::ranges::count(data_.class_names, listing.folders[0]) > 0) {
        if (depth > 0 && to_lower(inner.filename().string()) != "train")
          notice("{} holds only one folder, so the classes are sought in {}", folder.string(),
                 inner.string());
        return inner;
      }
      inner /= listing.folders[0];
    }
    return folder;
  }

  /// The first split that is scanned names the classes, unless they are known. Each of its classes
  /// must have images; one of a later split need not.
  DatasetPtr scan(const Path& root) {
    const Listing listing(root);
    const bool unsorted = listing.folders == Names{kUnsortedFolder};
    if (unsorted && is_file(root / kAnnotationsFile) && !job_.has_first_rules())
      return scan_annotated(root);
    const bool names_classes = data_.class_names.empty();
    if (unsorted && !names_classes && std::ranges::count(data_.class_names, kUnsortedFolder) == 0)
      return nullptr;
    know_classes(root, listing.folders);

    const auto images = std::make_shared<ImageFiles>(root, job_);
    for (const std::string& name : listing.folders) {
      stop_if_asked();
      const int64_t before = images->size();
      images->add_folder(name, label_of(name, root));
      if (names_classes && images->size() == before) {
        refuse(
            "the class {} has no JPEG, PNG, WebP, GIF or BMP image; add some, or remove the folder",
            (root / name).string());
      }
    }
    if (images->size() == 0) return nullptr;
    if (const auto left_out = images->left_out()) {
      if (job_.has_latest_rules()) refuse("{}; convert or remove them", *left_out);
      data_.notices.push_back(*left_out);
    }
    if (const int64_t loose = listing.images(); loose > 0)
      notice("{} has {} outside the folders of its classes, which are left out", root.string(),
             counted(loose, "image"));
    return images;
  }

 private:
  template <class... Args>
  void notice(fmt::format_string<Args...> format, Args&&... args) {
    data_.notices.push_back(fmt::format(format, std::forward<Args>(args)...));
  }

  void know_classes(const Path& root, const Names& found) {
    if (data_.class_names.empty()) {
      if (count_of(found) > kMostClasses)
        refuse("{} has over {} classes; check the path", root.string(), kMostClasses);
      data_.class_names = found;
      if (look_like_splits(found) && job_.has_latest_rules()) {
        refuse(
            "the folders of {} are {}, which are splits and no classes; give the one to train on "
            "as --data, and "
            "the other as --eval-data",
            root.string(), join(found, ", "));
      }
      if (found.size() == 1 && job_.has_latest_rules() && job_.steps != 0 && job_.epochs != 0) {
        refuse(
            "{} has only the class {}, so every answer would be right; give the folder that has a "
            "folder for each class",
            root.string(), found[0]);
      }
    }
    data_.classes = count_of(data_.class_names);
    for (int label = 0; label < data_.classes; ++label)
      labels_.emplace(data_.class_names[label], label);
  }

  int label_of(const std::string& name, const Path& source) const {
    const auto known = labels_.find(name);
    if (known == labels_.end()) {
      refuse("{} has the class {}, which the training data lacks; remove it, or add it there",
             source.string(), excerpt(name));
    }
    return known->second;
  }

  DatasetPtr scan_annotated(const Path& root) {
    const Path file = root / kAnnotationsFile;
    const std::string text = read_text_file(file);
    std::vector<Annotation> lines;
    try {
      lines = parse_annotations(text);
    } catch (const InputError& error) {
      refuse("{}: {}; repair it", file.string(), error.what());
    }
    std::set<std::string> names;
    for (const Annotation& line : lines) names.insert(line.class_name);
    know_classes(root, {names.begin(), names.end()});
    const auto images = std::make_shared<ImageFiles>(root / kUnsortedFolder, job_);
    for (const Annotation& line : lines) images->add(line.file, label_of(line.class_name, file));
    if (const int64_t spare = Listing(root / kUnsortedFolder).images() - images->size(); spare > 0)
      notice("{} gives no class to {}, which are left out", file.string(), counted(spare, "image"));
    return images->size() > 0 ? images : nullptr;
  }

  const Job& job_;
  Data& data_;
  std::unordered_map<std::string, int> labels_;
};

}  // namespace

std::vector<Annotation> parse_annotations(std::string_view text) {
  std::vector<Annotation> annotations;
  std::istringstream lines{std::string(text)};
  int64_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    ++number;
    Names fields = split(line, line.find('\t') == std::string::npos ? ' ' : '\t');
    std::erase(fields, "");
    if (fields.empty()) continue;
    if (fields.size() < 2) refuse("line {} is not a file's name and a class", number);
    annotations.push_back({fields[0], fields[1]});
  }
  return annotations;
}

Data open_image_folder(const Path& folder, const Job& job, const Names& known_classes) {
  Data data{.train = {},
            .eval = {},
            .class_names = known_classes,
            .mean = {kImageNetMean.begin(), kImageNetMean.end()},
            .stddev = {kImageNetDeviation.begin(), kImageNetDeviation.end()}};
  Scanner scanner(job, data);
  const Path root = scanner.unwrapped(folder);
  const Listing listing(root);
  const std::optional<Path> train = find_split(root, listing, "train");
  // A class may be called "train" too, but then it has images and no folders in it.
  if (!train || Listing(*train).folders.empty()) {
    data.train = scanner.scan(root);
    return data;
  }
  data.train = scanner.scan(scanner.unwrapped(*train));
  for (const char* name : {"val", "valid", "validation", "test"}) {
    const std::optional<Path> split = find_split(root, listing, name);
    if (!split || data.eval) continue;
    data.eval = scanner.scan(scanner.unwrapped(*split));
    if (!data.eval)
      data.notices.push_back(split->string() +
                             " has no images in folders by class, so it is not used");
  }
  return data;
}

}  // namespace isotrain
