#include "dataset/image_folder.h"

#include <algorithm>
#include <array>
#include <utility>

#include "dataset/decode.h"
#include "job/job.h"
#include "numerics/hash.h"
#include "support/errors.h"
#include "support/text.h"

namespace isotrain {

namespace {

namespace fs = std::filesystem;

constexpr int kDeepestNesting = 16;

class ImageFolder final : public Dataset {
 public:
  explicit ImageFolder(Path root) : root_(std::move(root)) {}

  int64_t size() const override { return std::ssize(labels_); }
  Shape shape() const override { return {1, 0, 0, 3, DType::U8}; }
  Image read(int64_t index) const override { return read_image(root_ / name(index)); }
  int label(int64_t index) const override { return labels_[index]; }

  void add(const std::string& relative_path, int label) {
    names_ += relative_path;
    ends_.push_back(names_.size());
    labels_.push_back(label);
  }

 private:
  std::string_view name(int64_t index) const {
    return std::string_view(names_).substr(ends_[index], ends_[index + 1] - ends_[index]);
  }

  /// Its name and its length, since to read a million files would take minutes.
  uint64_t sample_fingerprint(int64_t index) const override {
    std::error_code unreadable;  // it is named when it is needed
    return hash_of(name(index), fs::file_size(root_ / name(index), unreadable));
  }

  Path root_;
  std::string names_;
  std::vector<size_t> ends_{0};
  std::vector<int> labels_;
};

struct Listing {
  std::vector<std::string> folders, files;
};

/// Sorted, and without what is hidden or what an archiver has left behind.
Listing list(const Path& folder) {
  Listing listing;
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    std::string name = entry.path().filename().string();
    if (name.starts_with('.') || name == "__MACOSX") continue;
    std::error_code dangling;
    (entry.is_directory(dangling) ? listing.folders : listing.files).push_back(std::move(name));
  }
  if (error) refuse("cannot list {}: {}; check the path", folder.string(), error.message());
  std::ranges::sort(listing.folders);
  std::ranges::sort(listing.files);
  return listing;
}

bool ends_with_any(const std::string& name, std::initializer_list<const char*> endings) {
  const std::string lower = to_lower(name);
  return std::ranges::any_of(endings, [&](const char* ending) { return lower.ends_with(ending); });
}

class Scanner {
 public:
  explicit Scanner(std::vector<std::string>& notices) : notices_(notices) {}

  /// A class of the training split must have images; one of a test split need not.
  DatasetPtr scan(const Path& root, const std::vector<std::string>& classes, bool is_training) {
    const auto images = std::make_shared<ImageFolder>(root);
    for (const std::string& name : list(root).folders) {
      const auto known = std::ranges::is_sorted(classes) ? std::ranges::lower_bound(classes, name)
                                                         : std::ranges::find(classes, name);
      if (known == classes.end() || *known != name) {
        refuse("{} has the class {}, which the training data lacks; remove it, or add it there",
               root.string(), name);
      }
      const int64_t before = images->size();
      add_class(*images, root, name, static_cast<int>(known - classes.begin()));
      if (is_training && images->size() == before) {
        refuse("the class {} has no JPEG or PNG image; add some, or remove the folder",
               (root / name).string());
      }
    }
    if (const int64_t count = std::exchange(unsupported_, 0); count > 0) {
      notices_.push_back(
          fmt::format("{} has {} in formats other than JPEG and PNG, which are left out",
                      root.string(), counted(count, "image")));
    }
    return images->size() > 0 ? images : nullptr;
  }

 private:
  void add_class(ImageFolder& images, const Path& root, const std::string& name, int label) {
    std::vector<std::pair<std::string, std::vector<std::string>>> folders{{name, {}}};
    for (size_t i = 0; i < folders.size(); ++i) {
      const std::string folder = folders[i].first;
      if (std::ranges::count(folder, '/') > kDeepestNesting)
        refuse("{} is nested too deep; is it a loop of links?", (root / folder).string());
      Listing listing = list(root / folder);
      folders[i].second = std::move(listing.files);
      for (const std::string& inner : listing.folders)
        folders.push_back({fmt::format("{}/{}", folder, inner), {}});
    }
    std::ranges::sort(folders);
    for (const auto& [folder, files] : folders) {
      for (const std::string& file : files) {
        const std::string path = fmt::format("{}/{}", folder, file);
        // One that is named as an image must be one, so that damage cannot make it vanish.
        if (ends_with_any(file, {".jpg", ".jpeg", ".png"}) ||
            (is_file(root / path) && looks_like_image(root / path))) {
          images.add(path, label);
        } else if (ends_with_any(file,
                                 {".bmp", ".gif", ".pgm", ".ppm", ".tif", ".tiff", ".webp"})) {
          ++unsupported_;
        }
      }
    }
  }

  std::vector<std::string>& notices_;
  int64_t unsupported_ = 0;
};

std::optional<Path> find_split(const Path& folder, const Listing& listing, const char* name) {
  const auto found = std::ranges::find(listing.folders, name,
                                       [](const std::string& each) { return to_lower(each); });
  return found == listing.folders.end() ? std::nullopt : std::optional(folder / *found);
}

bool look_like_splits(const std::vector<std::string>& names) {
  const auto have = [&](const char* word) {
    return std::ranges::any_of(names, [&](const std::string& name) {
      return to_lower(name).find(word) != std::string::npos;
    });
  };
  return names.size() <= 4 && have("train") && (have("test") || have("val"));
}

}  // namespace

Data open_image_folder(const Path& folder, const std::vector<std::string>& known_classes) {
  const Listing listing = list(folder);
  std::optional<Path> train = find_split(folder, listing, "train");
  // A class may be called "train" too, but then it has images and no folders in it.
  if (train && list(*train).folders.empty()) train.reset();

  Data data{.train = {},
            .eval = {},
            .class_names = known_classes,
            .mean = {0.485, 0.456, 0.406},
            .stddev = {0.229, 0.224, 0.225}};
  if (known_classes.empty()) data.class_names = list(train.value_or(folder)).folders;
  data.classes = count_of(data.class_names);
  if (data.classes > kMostClasses)
    refuse("{} has over {} classes; check the path", folder.string(), kMostClasses);
  if (known_classes.empty() && look_like_splits(data.class_names)) {
    data.notices.push_back(
        fmt::format("the classes of {} are {}. If those are splits, give the one to train on as "
                    "--data, and the other as --eval-data",
                    folder.string(), join(data.class_names, ", ")));
  }
  Scanner scanner(data.notices);
  data.train = scanner.scan(train.value_or(folder), data.class_names, known_classes.empty());
  for (const char* name : {"val", "valid", "validation", "test"}) {
    const std::optional<Path> split = find_split(folder, listing, name);
    if (!train || !split || data.eval) continue;
    // Tiny ImageNet keeps all of a split in one folder.
    const bool unsorted = list(*split).folders == std::vector<std::string>{"images"} &&
                          std::ranges::count(data.class_names, "images") == 0;
    if (!unsorted) data.eval = scanner.scan(*split, data.class_names, false);
    if (!data.eval)
      data.notices.push_back(split->string() +
                             " has no images in folders by class, so it is not used");
  }
  return data;
}

}  // namespace isotrain
