#include "data/shards.h"

#include <archive.h>
#include <archive_entry.h>
#include <nlohmann/json.hpp>

#include <fstream>
#include <map>

#include "base/errors.h"
#include "base/numerics/hash.h"
#include "base/stopping.h"
#include "base/text.h"
#include "base/text_file.h"
#include "config/cli/json_text.h"
#include "data/decode.h"
#include "data/image_files.h"
#include "data/lists/cells.h"
#include "data/shard_names.h"

namespace isotrain {
namespace {

constexpr int64_t kLongestLabel = 1 << 20;
constexpr int64_t kTarBlockBytes = 512;
/// Two blocks end an archive, and its writer fills up a record of twenty.
constexpr int64_t kMostClosingBytes = 22 * kTarBlockBytes;

struct Sample {
  std::string name;  ///< of its image, within the shard
  int shard = 0;
  int label = -1;
  int64_t first_byte = 0, bytes = 0;

  auto place() const {
    const size_t file = name.rfind('/') + 1;
    const std::string_view all = name;
    return std::tuple(label, all.substr(0, std::max<size_t>(file, 1) - 1), all.substr(file), shard);
  }
};

std::optional<int> label_in(const std::string& text, bool is_json) {
  if (!is_json) return class_number(lists::plain_label(std::string(trim(text))));
  nlohmann::json value = json_of(text, /*throws=*/false);
  if (value.is_object()) value = value.value("label", value.value("cls", nlohmann::json()));
  return value.is_number() ? label_in(json_text(value), false) : std::nullopt;
}

/// The members of one shard. It reads the headers and the labels, and seeks past the images.
class ShardIndex {
 public:
  ShardIndex(const Path& path, const Job& job) : path_(path) {
    require_readable(path);
    archive_read_support_format_tar(reader_.get());
    check(archive_read_open_filename(reader_.get(), path.c_str(), 4096) == ARCHIVE_OK);
    archive_entry* entry = nullptr;
    int64_t end = 0;
    for (int status = 0;
         (status = archive_read_next_header(reader_.get(), &entry)) != ARCHIVE_EOF;) {
      stop_if_asked();
      check(status >= ARCHIVE_WARN && archive_entry_pathname(entry) != nullptr);
      const int64_t first_byte = archive_filter_bytes(reader_.get(), 0);
      end = first_byte + round_up(archive_entry_size(entry), kTarBlockBytes);
      add(entry, first_byte);
    }
    if (job.has_latest_rules()) require_one_whole_archive(end);
  }

  std::vector<Sample> samples(int shard) const {
    std::vector<Sample> all;
    for (const Group& group : divided_groups()) {
      if (group.images.empty() && !group.labels.empty())
        refuse("{} has no image for {}; give each .cls file an image, not compressed any further",
               path_.string(), excerpt(group.labels[0].name));
      for (const TarMember& image : group.images)
        all.push_back({image.name, shard, label_of(image, group), image.first_byte, image.bytes});
    }
    return all;
  }

 private:
  struct TarMember {
    std::string name;
    int64_t first_byte = 0, bytes = 0;
    std::optional<int> label = {};
    bool is_json = false;

    std::string_view stem() const { return std::string_view(name).substr(0, name.rfind('.')); }
  };

  /// The members that have one key, which ends at the first dot of a file's name.
  struct Group {
    std::vector<TarMember> images, labels;
  };

  void check(bool succeeded) const {
    if (succeeded) return;
    const char* reason = archive_error_string(reader_.get());
    refuse("{} is not a whole, uncompressed tar file ({}); fetch it again, or decompress it",
           path_.string(), reason != nullptr ? reason : "it ends early");
  }

  void add(archive_entry* entry, int64_t first_byte) {
    const std::string name = Path(archive_entry_pathname(entry)).lexically_normal();
    const size_t file = name.rfind('/') + 1;
    const size_t dot = name.find('.', file);
    const std::string top = name.substr(0, name.find('/'));
    const char* original = archive_entry_hardlink(entry);
    if ((archive_entry_filetype(entry) != AE_IFREG && original == nullptr) ||
        dot == std::string::npos || dot == file || (top.starts_with("__") && top.ends_with("__")))
      return;
    const std::string ending = to_lower(name.substr(name.rfind('.') + 1));
    const bool is_image = is_named_as_image(name) || ending == "img" || ending == "image";
    TarMember member{
        name, first_byte, archive_entry_size(entry), {}, ending == "json" || ending == "jsn"};
    if (!is_image && !member.is_json && !is_among(ending, std::array{"cls", "cls2", "class"}))
      return;
    if (original != nullptr) {
      const auto found = members_.find(Path(original).lexically_normal());
      if (found == members_.end())
        refuse("{} has {} as a link to a file that it lacks; pack it with tar --hard-dereference",
               path_.string(), excerpt(name));
      member = {name, found->second.first_byte, found->second.bytes, found->second.label,
                member.is_json};
    } else if (!is_image) {
      std::string text(std::min(member.bytes, kLongestLabel), '\0');
      check(archive_read_data(reader_.get(), text.data(), text.size()) == std::ssize(text));
      member.label = label_in(text, member.is_json);
    }
    // A name that comes again starts another sample with that key.
    const auto [open, is_new] = open_groups_.try_emplace(name.substr(0, dot), groups_.size());
    const auto has_it = [&](const Group& group) {
      return std::ranges::count(is_image ? group.images : group.labels, name, &TarMember::name) > 0;
    };
    if (is_new || (members_.contains(name) && has_it(groups_[open->second]))) {
      open->second = groups_.size();
      groups_.emplace_back();
    }
    Group& group = groups_[open->second];
    if (is_image || member.label) (is_image ? group.images : group.labels).push_back(member);
    members_[name] = std::move(member);
  }

  /// Where a key has several images, its names have dots of their own, and each stem is a sample.
  std::vector<Group> divided_groups() const {
    std::vector<Group> all;
    for (const Group& group : groups_) {
      std::map<std::string_view, Group> by_stem;
      const bool is_divided = group.images.size() > 1;
      for (const TarMember& image : group.images)
        by_stem[is_divided ? image.stem() : ""].images.push_back(image);
      for (const TarMember& label : group.labels)
        by_stem[is_divided ? label.stem() : ""].labels.push_back(label);
      const auto lacks_label = [](const auto& entry) { return entry.second.labels.empty(); };
      if (is_divided && group.labels.size() == 1 && std::ranges::any_of(by_stem, lacks_label))
        refuse_two_images(group);
      for (auto& [stem, part] : by_stem) all.push_back(std::move(part));
    }
    return all;
  }

  [[noreturn]] void refuse_two_images(const Group& group) const {
    refuse("{} has {} and {}; keep one image for each sample", path_.string(),
           excerpt(group.images[0].name), excerpt(group.images[1].name));
  }

  /// A .cls comes before a .json, and one under the image's own name before another.
  int label_of(const TarMember& image, const Group& group) const {
    const auto rank = [&](const TarMember& label) {
      return std::pair(label.is_json, label.stem() != image.stem());
    };
    const auto best = std::ranges::min_element(group.labels, {}, rank);
    if (best == group.labels.end())
      refuse("{} has no label for {}; give each image a .cls file with the number of its class",
             path_.string(), excerpt(image.stem()));
    if (group.images.size() > 1) refuse_two_images(group);
    for (const TarMember& other : group.labels) {
      if (rank(other) == rank(*best) && other.label != best->label)
        refuse("{} has other labels in {} and {}; keep one", path_.string(), excerpt(best->name),
               excerpt(other.name));
    }
    return best->label.value_or(0);
  }

  /// `end` is that of the last member. A reader takes any block of zeros for the archive's end.
  void require_one_whole_archive(int64_t end) const {
    const int64_t rest = static_cast<int64_t>(std::filesystem::file_size(path_)) - end;
    std::string closing(std::clamp<int64_t>(rest, 0, 2 * kMostClosingBytes), '\0');
    std::ifstream(path_, std::ios::binary).seekg(end).read(closing.data(), std::ssize(closing));
    if (rest < kTarBlockBytes)
      refuse("{} lacks the blocks that end a tar file, so it has been cut short; fetch it again",
             path_.string());
    if (closing.find_first_not_of('\0') != std::string::npos)
      refuse(
          "{} goes on after the end of its archive; give the shards as separate files, or fetch it "
          "again",
          path_.string());
    if (rest > kMostClosingBytes)
      refuse(
          "{} has zeros where more samples would be, as after a download that broke off; fetch it "
          "again, or pack it "
          "with tar's usual block size",
          path_.string());
  }

  const Path& path_;
  std::unique_ptr<archive, decltype(&archive_read_free)> reader_{archive_read_new(),
                                                                 archive_read_free};
  std::vector<Group> groups_;
  std::map<std::string, size_t> open_groups_;
  std::map<std::string, TarMember> members_;
};

class Shards final : public Dataset {
 public:
  Shards(std::vector<Path> files, const Job& job)
      : files_(std::move(files)), orientation_(job.exif_orientation.value_or(Orientation::Ignore)) {
    for (int shard = 0; shard < count_of(files_); ++shard)
      std::ranges::move(ShardIndex(files_[shard], job).samples(shard),
                        std::back_inserter(samples_));
    std::ranges::sort(samples_, {}, &Sample::place);
  }

  int64_t size() const override { return std::ssize(samples_); }
  Shape shape() const override { return {1, 0, 0, 3, DType::U8}; }
  int label(int64_t index) const override { return samples_[index].label; }
  Image read(int64_t index) const override { return read_part(index, {}); }

  Image read_part(int64_t index, const WantedPart& wanted) const override {
    const Sample& sample = samples_[index];
    return read_image(files_[sample.shard], {sample.name, sample.first_byte, sample.bytes},
                      orientation_, wanted);
  }

 private:
  uint64_t sample_fingerprint(int64_t index) const override {
    return hash_of(std::string_view(samples_[index].name), samples_[index].bytes);
  }

  std::vector<Path> files_;
  Orientation orientation_;
  std::vector<Sample> samples_;
};

}  // namespace

std::optional<Data> open_shards(const std::string& name, const Job& job) {
  std::map<std::string, std::vector<Path>> splits;
  if (is_folder(name)) {
    splits = shards_in(name, job);
  } else if (is_shard(name)) {
    for (const std::string& file : expand_braces(name)) splits[""].emplace_back(file);
  }
  const auto open = [&](std::initializer_list<const char*> choices) -> DatasetPtr {
    for (const char* split : choices) {
      if (auto files = splits.extract(split))
        return std::make_shared<Shards>(std::move(files.mapped()), job);
    }
    return nullptr;
  };
  Data data{.train = open({"train", ""}),
            .eval = open({"val", "test"}),
            .mean = {kImageNetMean.begin(), kImageNetMean.end()},
            .stddev = {kImageNetDeviation.begin(), kImageNetDeviation.end()}};
  for (DatasetPtr* split : {&data.train, &data.eval}) {
    if (*split && (*split)->size() == 0) split->reset();
  }
  if (!data.train && !data.eval) return std::nullopt;
  for (const auto& [split, files] : splits) {
    data.notices.push_back(fmt::format("{} of {}, such as {}, are left out",
                                       counted(count_of(files), "shard"), name, files[0].string()));
  }
  return data;
}

}  // namespace isotrain
