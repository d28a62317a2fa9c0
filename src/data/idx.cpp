#include "data/idx.h"

#include <zlib.h>

#include <algorithm>

#include "base/errors.h"
#include "base/memory_pool.h"
#include "base/text.h"
#include "config/job.h"

namespace isotrain {
namespace {

constexpr uint8_t kUnsignedBytes = 0x08;
constexpr uint8_t kIntegers = 0x0C;
constexpr int64_t kMostItems = int64_t{1} << 30;
constexpr const char* kTooShort = "it ends before its header says that it does";

int64_t big_endian(const uint8_t* bytes) {
  return (int64_t{bytes[0]} << 24U) | (int64_t{bytes[1]} << 16U) | (int64_t{bytes[2]} << 8U) |
         bytes[3];
}

/// An open IDX file, after its header. zlib reads plain files too.
class IdxReader {
 public:
  explicit IdxReader(const Path& path) : path_(path), file_(nullptr, gzclose) {
    require_readable(path);
    file_.reset(gzopen(path.c_str(), "rb"));
    if (!file_) damaged("it cannot be opened");
    gzbuffer(file_.get(), 1 << 17);
    const std::vector<uint8_t> magic = take(4);
    type_ = magic[2];
    if (magic[0] != 0 || magic[1] != 0 || magic[3] < 1 || magic[3] > 4) {
      damaged("it does not start as one does (nor is it CIFAR, HDF5 or a folder of images)");
    }
    for (int axis = 0; axis < magic[3]; ++axis) dims_.push_back(big_endian(take(4).data()));
    if (dims_[0] < 1 || dims_[0] > kMostItems) damaged(fmt::format("it claims {} items", dims_[0]));
  }

  uint8_t type() const { return type_; }
  const std::vector<int64_t>& dims() const { return dims_; }

  std::vector<uint8_t> take_rest(int64_t bytes) {
    // The header is believed only as far as the file could hold: deflate shrinks 1032:1 at best.
    const auto file_bytes = static_cast<int64_t>(std::filesystem::file_size(path_));
    if (bytes > file_bytes * (gzdirect(file_.get()) != 0 ? 1 : 1032)) damaged(kTooShort);
    if (const MemoryPool pool = own_memory_pool(); bytes > pool.bytes) {
      refuse("{} holds {}, and {} has {}; convert it to HDF5, which is read as it is needed",
             path_.string(), format_bytes(bytes), pool.name, format_bytes(pool.bytes));
    }
    std::vector<uint8_t> data = take(bytes);
    // Reading on to the end also has zlib compare its checksum.
    if (gzgetc(file_.get()) != -1) damaged("it is longer than its header says");
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status != Z_OK) damaged("its compressed data is corrupt");
    return data;
  }

  [[noreturn]] void damaged(const std::string& reason) const {
    refuse("{} is not a usable IDX file: {}; fetch it again or check --data", path_.string(),
           reason);
  }

 private:
  std::vector<uint8_t> take(int64_t bytes) {
    std::vector<uint8_t> data;
    data.reserve(bytes);
    while (std::ssize(data) < bytes) {
      const auto piece = static_cast<int>(std::min<int64_t>(bytes - std::ssize(data), 1 << 22));
      data.resize(data.size() + piece);
      const int got = gzread(file_.get(), &data[data.size() - piece], piece);
      if (got != piece) damaged(got < 0 ? "its compressed data is corrupt" : kTooShort);
    }
    return data;
  }

  Path path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
  uint8_t type_ = 0;
  std::vector<int64_t> dims_;
};

std::string without_gz(const std::string& name) {
  return name.ends_with(".gz") ? name.substr(0, name.size() - 3) : name;
}

Path labels_for(const Path& images) {
  std::string name = replace_all(without_gz(images.filename().string()), "images", "labels");
  const bool renamed = name != without_gz(images.filename().string());
  name = replace_all(replace_all(name, "idx3", "idx1"), "idx4", "idx1");
  for (const char* ending : {"", ".gz"}) {
    Path labels = images.parent_path() / (name + ending);
    if (renamed && is_file(labels)) return labels;
  }
  refuse(
      "{} has no labels beside it; name the two files like train-images-idx3-ubyte and "
      "train-labels-idx1-ubyte",
      images.string());
}

std::vector<int> read_labels(const Path& path) {
  IdxReader file(path);
  if (file.dims().size() != 1 || (file.type() != kUnsignedBytes && file.type() != kIntegers)) {
    file.damaged("labels must be one row of bytes or 32-bit integers");
  }
  const int64_t width = file.type() == kIntegers ? 4 : 1;
  const std::vector<uint8_t> bytes = file.take_rest(file.dims()[0] * width);
  std::vector<int> labels(file.dims()[0]);
  for (size_t i = 0; i < labels.size(); ++i) {
    const int64_t label = width == 1 ? bytes[i] : big_endian(&bytes[4 * i]);
    if (label >= kMostClasses) file.damaged(fmt::format("label {} is out of range", i));
    labels[i] = static_cast<int>(label);
  }
  return labels;
}

/// The one file of images in a folder whose name has one of `words`.
Path find_split(const Path& folder, std::initializer_list<const char*> words) {
  Path found;
  std::error_code error;
  for (const auto& entry : std::filesystem::directory_iterator(folder, error)) {
    const std::string name = without_gz(entry.path().filename().string());
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    if (name.starts_with('.') || !name.ends_with("ubyte") || !has("images") ||
        std::ranges::none_of(words, has) || is_folder(entry.path())) {
      continue;
    }
    if (!found.empty() && without_gz(found.filename().string()) != name) {
      refuse("{} has both {} and {}; give one file as --data and one as --eval-data",
             folder.string(), found.filename().string(), entry.path().filename().string());
    }
    if (found.empty() || entry.path() < found) found = entry.path();  // plain before gzipped
  }
  if (error) refuse("cannot list {}: {}; check the path", folder.string(), error.message());
  return found;
}

}  // namespace

IdxFiles find_idx_files(const Path& path) {
  if (!is_folder(path)) return {path, {}};
  // torchvision keeps them a level or two down.
  Path folder = path;
  for (const char* inner : {"raw", "FashionMNIST/raw"}) {
    if (is_folder(path / inner)) folder = path / inner;
  }
  return {find_split(folder, {"train"}), find_split(folder, {"t10k", "test"})};
}

ImageArray read_idx(const Path& images) {
  IdxReader file(images);
  const std::vector<int64_t>& dims = file.dims();
  if (dims.size() < 3 || file.type() != kUnsignedBytes) {
    file.damaged("images must be bytes, as count x height x width [x channels]");
  }
  const Shape image{1, dims[1], dims[2], dims.size() == 4 ? dims[3] : 1, DType::U8};
  if (std::min({image.h, image.w, image.c}) < 1 || std::max(image.h, image.w) > kLargestImageSize ||
      image.c > kMostChannels) {
    file.damaged(fmt::format("it claims images of {}x{}x{}", image.h, image.w, image.c));
  }
  std::vector<uint8_t> pixels = file.take_rest(dims[0] * image.elements());
  const Path labels_path = labels_for(images);
  std::vector<int> labels = read_labels(labels_path);
  if (std::ssize(labels) != dims[0]) {
    refuse("{} has {} images, but {} has {} labels; give files that belong together",
           images.string(), dims[0], labels_path.string(), labels.size());
  }
  return {image, std::move(pixels), std::move(labels)};
}

}  // namespace isotrain
