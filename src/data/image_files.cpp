#include "data/image_files.h"

#include <algorithm>

#include "base/errors.h"
#include "base/numerics/hash.h"
#include "base/text.h"
#include "data/decode.h"

namespace isotrain {
namespace {

namespace fs = std::filesystem;

constexpr int kDeepestNesting = 16;

bool ends_with_any(const std::string& name, std::initializer_list<const char*> endings) {
  const std::string lower = to_lower(name);
  return std::ranges::any_of(endings, [&](const char* ending) { return lower.ends_with(ending); });
}

std::string below(const std::string& folder, const std::string& name) {
  return folder.empty() ? name : folder + '/' + name;
}

}  // namespace

bool is_named_as_image(const std::string& name) {
  return ends_with_any(name, {".avif", ".bmp", ".gif", ".heic", ".jpeg", ".jpg", ".jxl", ".pgm",
                              ".png", ".ppm", ".tif", ".tiff", ".webp"});
}

Listing::Listing(const Path& folder) {
  std::error_code error;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, error)) {
    std::string name = entry.path().filename().string();
    if (name.starts_with('.') || name == "__MACOSX") continue;
    std::error_code dangling;
    (entry.is_directory(dangling) ? folders : files).push_back(std::move(name));
  }
  if (error) refuse("cannot list {}: {}; check the path", folder.string(), error.message());
  std::ranges::sort(folders);
  std::ranges::sort(files);
}

int64_t Listing::images() const { return std::ranges::count_if(files, is_named_as_image); }

Image ImageFiles::read_part(int64_t index, const WantedPart& wanted) const {
  return read_image(path(index), {}, orientation_, wanted);
}

std::vector<int> ImageFiles::labels(int64_t index) const {
  const auto found = label_lists_.find(index);
  return found == label_lists_.end() ? std::vector{labels_[index]} : found->second;
}

void ImageFiles::add(const std::string& file, std::vector<int> labels) {
  add(file, labels.empty() ? 0 : labels[0]);
  if (labels.size() != 1) label_lists_[size() - 1] = std::move(labels);
}

void ImageFiles::add(const std::string& file, int label) {
  names_ += file;
  ends_.push_back(names_.size());
  labels_.push_back(label);
}

/// One that is named as an image must be one, so that damage cannot make it vanish.
bool ImageFiles::takes(const std::string& file) const {
  if (ends_with_any(file, {".jpg", ".jpeg", ".png"})) return true;
  if (!first_rules_ && ends_with_any(file, {".webp", ".gif", ".bmp"})) return true;
  return is_file(root_ / file) &&
         format_of_file(root_ / file) <= (first_rules_ ? ImageFormat::Png : ImageFormat::Gif);
}

void ImageFiles::add_folder(const std::string& folder, int label) {
  std::vector<std::pair<std::string, std::vector<std::string>>> folders{{folder, {}}};
  for (size_t i = 0; i < folders.size(); ++i) {
    const std::string outer = folders[i].first;
    if (std::ranges::count(outer, '/') > kDeepestNesting)
      refuse("{} is nested over {} deep; is it a loop of links?", (root_ / outer).string(),
             kDeepestNesting);
    Listing listing(root_ / outer);
    folders[i].second = std::move(listing.files);
    for (const std::string& inner : listing.folders) folders.push_back({below(outer, inner), {}});
  }
  std::ranges::sort(folders);
  for (const auto& [inner, files] : folders) {
    for (const std::string& file : files) {
      if (takes(below(inner, file))) {
        add(below(inner, file), label);
      } else if (is_named_as_image(file)) {
        if (left_out_++ == 0) first_left_out_ = below(inner, file);
      }
    }
  }
}

std::optional<std::string> ImageFiles::left_out() const {
  if (left_out_ == 0) return std::nullopt;
  return fmt::format("{} has {} in formats other than {}, which cannot be read, such as {}",
                     root_.string(), counted(left_out_, "image"),
                     first_rules_ ? "JPEG and PNG" : "JPEG, PNG, WebP, GIF and BMP",
                     first_left_out_);
}

/// Its name and its length, since to read a million files would take minutes.
uint64_t ImageFiles::sample_fingerprint(int64_t index) const {
  std::error_code unreadable;  // it is named when it is needed
  const uint64_t hash = hash_of(name(index), fs::file_size(path(index), unreadable));
  return label_lists_.contains(index) ? hash_of(labels(index), hash) : hash;
}

std::shared_ptr<const ImageFiles> open_unlabelled(const Path& path, const Job& job) {
  Job latest = job;
  latest.input_rules = kLatestInputRules;  // no checkpoint relies on these
  const auto images = std::make_shared<ImageFiles>(is_folder(path) ? path : Path(), latest);
  if (is_folder(path)) {
    images->add_folder("", 0);
  } else {
    require_readable(path);
    images->add(path, 0);
  }
  if (images->size() == 0)
    refuse("{} has no JPEG, PNG, WebP, GIF or BMP image; check the path", path.string());
  return images;
}

}  // namespace isotrain
