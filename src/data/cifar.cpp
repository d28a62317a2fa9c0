#include "data/cifar.h"

#include <archive.h>
#include <archive_entry.h>

#include <algorithm>
#include <fstream>
#include <map>

#include "base/errors.h"
#include "base/text.h"
#include "data/image_array.h"
#include "data/pickle.h"

namespace isotrain {

namespace {

constexpr Shape kImage{1, 32, 32, 3, DType::U8};
constexpr int64_t kLargestBatchBytes = 512 << 20;
constexpr int64_t kPieceBytes = 1 << 20;

/// One of the four forms in which the data is published.
struct Edition {
  const char* folder;
  const char* archive;
  int classes;
  bool pickled;
  std::vector<std::string> train;
  std::string test, names;

  bool has(const std::string& file) const {
    return std::ranges::count(train, file) > 0 || file == test || file == names;
  }
};

std::vector<std::string> five_batches(const char* ending) {
  std::vector<std::string> names;
  for (int i = 1; i <= 5; ++i) names.push_back(fmt::format("data_batch_{}{}", i, ending));
  return names;
}

const std::vector<Edition>& editions() {
  static const std::vector<Edition> kEditions{
      {"cifar-10-batches-bin", "cifar-10-binary.tar.gz", 10, false, five_batches(".bin"),
       "test_batch.bin", "batches.meta.txt"},
      {"cifar-10-batches-py", "cifar-10-python.tar.gz", 10, true, five_batches(""), "test_batch",
       "batches.meta"},
      {"cifar-100-binary",
       "cifar-100-binary.tar.gz",
       100,
       false,
       {"train.bin"},
       "test.bin",
       "fine_label_names.txt"},
      {"cifar-100-python", "cifar-100-python.tar.gz", 100, true, {"train"}, "test", "meta"}};
  return kEditions;
}

/// By their names, without their folders.
using Files = std::map<std::string, std::string>;

bool is_wanted(const std::string& name) {
  return std::ranges::any_of(editions(), [&](const Edition& edition) { return edition.has(name); });
}

Files read_folder(const Path& folder) {
  Files files;
  std::error_code ignored;
  for (const auto& entry : std::filesystem::directory_iterator(folder, ignored)) {
    const std::string name = entry.path().filename().string();
    if (!is_wanted(name) || !is_file(entry.path())) continue;
    require_readable(entry.path());
    if (entry.file_size() > kLargestBatchBytes)
      refuse("{} is too large for a file of CIFAR; check --data", entry.path().string());
    std::string& content = files[name];
    content.resize(entry.file_size());
    std::ifstream(entry.path(), std::ios::binary).read(content.data(), std::ssize(content));
  }
  return files;
}

Files read_archive(const Path& path) {
  require_readable(path);
  const std::unique_ptr<archive, decltype(&archive_read_free)> reader(archive_read_new(),
                                                                      archive_read_free);
  const auto require = [&](bool fine) {
    if (fine) return;
    const char* reason = archive_error_string(reader.get());
    refuse("{} is not a whole archive of CIFAR: {}; fetch it again from {}", path.string(),
           reason != nullptr ? reason : "a file is too large or cut short", kCifarSource);
  };
  archive_read_support_filter_gzip(reader.get());
  archive_read_support_format_tar(reader.get());
  require(archive_read_open_filename(reader.get(), path.c_str(), kPieceBytes) == ARCHIVE_OK);
  Files files;
  archive_entry* entry = nullptr;
  for (int status = 0; (status = archive_read_next_header(reader.get(), &entry)) != ARCHIVE_EOF;) {
    require(status >= ARCHIVE_WARN);
    const char* stored = archive_entry_pathname(entry);
    const std::string name = Path(stored != nullptr ? stored : "").filename().string();
    if (!is_wanted(name) || archive_entry_filetype(entry) != AE_IFREG) continue;
    require(archive_entry_size(entry) <= kLargestBatchBytes);
    std::string& content = files[name];
    content.clear();
    // In pieces, so that a size which the archive only claims is never allocated.
    while (std::ssize(content) < archive_entry_size(entry)) {
      const int64_t piece = std::min(archive_entry_size(entry) - std::ssize(content), kPieceBytes);
      content.resize(content.size() + piece);
      require(archive_read_data(reader.get(), &content[content.size() - piece], piece) == piece);
    }
  }
  return files;
}

bool is_archive(const Path& path) {
  const std::string name = to_lower(path.filename().string());
  return is_file(path) &&
         (name.ends_with(".tar.gz") || name.ends_with(".tgz") || name.ends_with(".tar"));
}

/// The edition's own folder or archive inside `folder`, or else `folder` itself.
Path descend(const Path& folder) {
  Path found = folder;
  int classes = 0;
  for (const bool packed : {false, true}) {
    for (const Edition& edition : editions()) {
      const Path inner = folder / (packed ? edition.archive : edition.folder);
      if (!is_folder(inner) && !is_file(inner)) continue;
      if (classes == 0) found = inner;
      if (classes != 0 && classes != edition.classes) {
        refuse("{} has both CIFAR-10 and CIFAR-100; give {} or {}", folder.string(), found.string(),
               inner.string());
      }
      classes = edition.classes;
    }
  }
  return found;
}

class SplitReader {
 public:
  explicit SplitReader(const Edition& edition) : edition_(edition) {}

  void read(std::string_view content) {
    if (edition_.pickled) {
      const Pickle pickle(content);
      const std::string planes = pickle.matrix("data", kImage.elements());
      const std::vector<int> labels =
          pickle.integers(pickle.has("fine_labels") ? "fine_labels" : "labels");
      if (labels.empty() || labels.size() * kImage.elements() != planes.size())
        refuse("it does not have a label for each image");
      for (size_t i = 0; i < labels.size(); ++i) add(labels[i], &planes[i * kImage.elements()]);
      return;
    }
    const size_t label_bytes = edition_.classes == 10 ? 1 : 2;  // the coarse label comes first
    const size_t record = label_bytes + kImage.elements();
    if (content.empty() || content.size() % record != 0)
      refuse("its length is no multiple of an image's {} bytes", record);
    for (size_t at = label_bytes; at < content.size(); at += record)
      add(static_cast<uint8_t>(content[at - 1]), &content[at]);
  }

  DatasetPtr finish() {
    return std::make_shared<ImageArray>(kImage, std::move(pixels_), std::move(labels_));
  }

 private:
  /// All red, then all green, then all blue.
  void add(int label, const char* planes) {
    if (label < 0 || label >= edition_.classes) refuse("it has the label {}", label);
    labels_.push_back(label);
    pixels_.resize(pixels_.size() + kImage.elements());
    uint8_t* pixel = &pixels_[pixels_.size() - kImage.elements()];
    for (int64_t i = 0; i < kImage.elements(); ++i)
      pixel[i] = planes[i % 3 * kImage.rows() + i / 3];
  }

  const Edition& edition_;
  std::vector<uint8_t> pixels_;
  std::vector<int> labels_;
};

Data read_edition(const Edition& edition, const Files& files, const Path& where) {
  const auto with_file = [&](const std::string& name, auto use) {
    if (!files.contains(name))
      refuse("{} lacks {}; fetch CIFAR-{} again from {}", where.string(), name, edition.classes,
             kCifarSource);
    try {
      use(files.at(name));
    } catch (const InputError& error) {
      refuse("{} in {} is not usable: {}; fetch it again from {}", name, where.string(),
             error.what(), kCifarSource);
    }
  };
  const auto split_of = [&](const std::vector<std::string>& names) {
    SplitReader reader(edition);
    for (const std::string& name : names)
      with_file(name, [&](const std::string& content) { reader.read(content); });
    return reader.finish();
  };
  Data data{split_of(edition.train),
            files.contains(edition.test) ? split_of({edition.test}) : nullptr, edition.classes};
  if (!files.contains(edition.names)) return data;
  with_file(edition.names, [&](const std::string& content) {
    data.class_names =
        edition.pickled
            ? Pickle(content).strings(edition.classes == 10 ? "label_names" : "fine_label_names")
            : split(content, '\n');
    std::erase(data.class_names, "");
  });
  return data;
}

}  // namespace

std::optional<Data> open_cifar(const Path& path) {
  const Path where = is_folder(path) ? descend(path) : path;
  const Files files = is_archive(where) ? read_archive(where) : read_folder(where);
  for (const Edition& edition : editions()) {
    const auto present = [&](const std::string& name) { return files.contains(name); };
    if (std::ranges::any_of(edition.train, present)) return read_edition(edition, files, where);
  }
  if (where == path && !is_archive(where)) return std::nullopt;
  refuse(
      "{} has none of CIFAR's training files; fetch it from {}, and unpack any other archive first",
      where.string(), kCifarSource);
}

}  // namespace isotrain
