#include "data/hdf5_images.h"

#include <algorithm>

#include "base/errors.h"
#include "base/process.h"
#include "base/shell_words.h"
#include "base/text.h"
#include "config/job.h"
#include "data/image_array.h"
#include "io/hdf5_file.h"

namespace isotrain {

namespace {

/// A larger array stays in its file.
constexpr int64_t kMostBytesInMemory = 1 << 30;
constexpr int64_t kFingerprintedImages = 1024;
/// What may have to be unpacked beside an image that is read from its file.
constexpr int64_t kMostSpareBytes = 4 << 20;
constexpr const char* kRemedy =
    "give a file with images (count x height x width [x channels], uint8) and labels";

[[noreturn]] void ask_to_repack(const std::string& reason, const std::string& path) {
  refuse("{}; with h5py installed, repack it by\n  python3 {} {} {}", reason,
         shell_quoted(shared_data_folder() / "tools/repack_hdf5.py"), shell_quoted(path),
         shell_quoted(Path(path).replace_extension("repacked.h5")));
}

class StoredImages final : public Dataset {
 public:
  StoredImages(std::shared_ptr<const Hdf5File> file, const std::string& group)
      : file_(std::move(file)), name_(group + "images") {
    const Hdf5File::Description images = file_->describe(name_);
    const std::vector<int64_t>& dims = images.dims;
    if (!images.unsigned_integers || images.element_bytes != 1) reject("are not bytes");
    if (dims.size() < 3 || dims.size() > 4 || std::ranges::min(dims) < 1)
      reject("have no usable shape");
    shape_ = {1, dims[1], dims[2], dims.size() == 4 ? dims[3] : 1, DType::U8};
    channels_first_ = dims.size() == 4 && dims[1] <= 4 && dims[3] > 4;
    if (channels_first_) shape_ = {1, dims[2], dims[3], dims[1], DType::U8};
    if (std::max(shape_.h, shape_.w) > kLargestImageSize || shape_.c > kMostChannels) {
      reject(fmt::format("are {}x{}x{}, and the limit is {} pixels a side and {} channels",
                         shape_.h, shape_.w, shape_.c, kLargestImageSize, kMostChannels));
    }
    if (dims[0] > kMostSamples)
      reject(fmt::format("are {}, and the limit is {}", dims[0], kMostSamples));
    packed_together_ = std::min(images.rows_packed_together, dims[0]);

    double declared = 1;
    for (const int64_t extent : file_->describe(group + "labels").dims)
      declared *= static_cast<double>(extent);
    if (declared != static_cast<double>(dims[0]))
      reject(fmt::format("are {}, with {:.0f} labels", dims[0], declared));
    std::vector<double> labels;
    file_->read(group + "labels", labels);
    for (const double label : labels) {
      const bool in_range = label >= 0 && label < kMostClasses;  // which NaN is not
      if (!in_range || label != static_cast<int>(label))
        reject(fmt::format("have the label {}, and labels are whole numbers from 0 to {}", label,
                           kMostClasses - 1));
      labels_.push_back(static_cast<int>(label));
    }
  }

  int64_t size() const override { return std::ssize(labels_); }
  Shape shape() const override { return shape_; }
  Image read(int64_t index) const override { return {shape_, read_run(index, 1)}; }
  int label(int64_t index) const override { return labels_[index]; }

  DatasetPtr in_memory() const {
    return std::make_shared<ImageArray>(shape_, read_run(0, size()), labels_);
  }

  void require_quick_reads() const {
    if ((packed_together_ - 1) * shape_.bytes() <= kMostSpareBytes) return;
    ask_to_repack(
        fmt::format("the {} of {} are compressed {} at a time, so to read one would unpack {}",
                    name_, file_->path(), packed_together_,
                    format_bytes(packed_together_ * shape_.bytes())),
        file_->path());
  }

 private:
  [[noreturn]] void reject(const std::string& reason) const {
    refuse("the {} of {} {}; {}", name_, file_->path(), reason, kRemedy);
  }

  std::vector<uint8_t> read_run(int64_t first, int64_t count) const {
    std::vector<uint8_t> pixels(count * shape_.elements());
    file_->read_rows(name_, first, count, pixels);
    std::vector<uint8_t> planes;
    for (int64_t image = 0; channels_first_ && image < count; ++image) {
      uint8_t* own = &pixels[image * shape_.elements()];
      planes.assign(own, own + shape_.elements());
      for (int64_t i = 0; i < shape_.elements(); ++i)
        own[i] = planes[i % shape_.c * shape_.rows() + i / shape_.c];
    }
    return pixels;
  }

  uint64_t sample_fingerprint(int64_t index) const override {
    return index % ceil_div(size(), kFingerprintedImages) == 0 ? hash_of(read_run(index, 1))
                                                               : index;
  }

  std::shared_ptr<const Hdf5File> file_;
  std::string name_;
  Shape shape_;
  bool channels_first_ = false;
  int64_t packed_together_ = 1;
  std::vector<int> labels_;
};

/// The first of `groups` that has images.
DatasetPtr open_split(const Path& path, std::initializer_list<const char*> groups, const Job& job) {
  const std::shared_ptr<const Hdf5File> file(new Hdf5File(Hdf5File::open(path, kRemedy)));
  for (const std::string group : groups) {
    if (!file->has(group + "images")) continue;
    try {
      const auto stored = std::make_shared<StoredImages>(file, group);
      if (stored->size() <= kMostBytesInMemory / stored->shape().bytes())
        return stored->in_memory();
      if (!job.has_first_rules()) stored->require_quick_reads();
      return stored;
    } catch (const MissingFilter& error) {
      ask_to_repack(error.what(), path);
    }
  }
  return nullptr;
}

DatasetPtr require_split(const Path& path, std::initializer_list<const char*> groups,
                         const Job& job) {
  DatasetPtr split = open_split(path, groups, job);
  if (!split) refuse("{} has no images; {}", path.string(), kRemedy);
  return split;
}

DatasetPtr open_first(const Path& folder, std::initializer_list<const char*> stems,
                      const Job& job) {
  for (const std::string stem : stems) {
    for (const char* ending : {".h5", ".hdf5"}) {
      if (is_file(folder / (stem + ending)))
        return require_split(folder / (stem + ending), {""}, job);
    }
  }
  return nullptr;
}

}  // namespace

std::optional<Data> open_hdf5_images(const Path& path, const Job& job) {
  if (is_folder(path)) {
    const DatasetPtr train = open_first(path, {"train"}, job);
    return train ? std::optional(Data{train, open_first(path, {"val", "validation", "test"}, job)})
                 : std::nullopt;
  }
  if (!Hdf5File::recognizes(path) && path.extension() != ".h5" && path.extension() != ".hdf5")
    return std::nullopt;
  return Data{require_split(path, {"train/", ""}, job),
              open_split(path, {"val/", "validation/", "test/"}, job)};
}

}  // namespace isotrain
