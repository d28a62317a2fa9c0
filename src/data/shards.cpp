#include "data/shards.h"

#include <archive.h>
#include <archive_entry.h>
#include <nlohmann/json.hpp>

#include <map>
#include <regex>

#include "base/errors.h"
#include "base/numerics/hash.h"
#include "base/stopping.h"
#include "base/text.h"
#include "base/text_file.h"
#include "data/decode.h"
#include "data/image_files.h"

namespace isotrain {
namespace {

constexpr int64_t kMostShards = 1 << 20;
constexpr int64_t kLongestLabel = 1 << 20;
constexpr size_t kLongestPattern = 4096;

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

class Shards final : public Dataset {
 public:
  Shards(std::vector<Path> files, const Job& job)
      : files_(std::move(files)), orientation_(job.exif_orientation.value_or(Orientation::Ignore)) {
    for (int shard = 0; shard < count_of(files_); ++shard) index(shard);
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

  static std::optional<int> label_in(const std::string& text, bool is_object) {
    nlohmann::json value = nlohmann::json::parse(text, nullptr, false);
    if (is_object && value.is_object())
      value = value.value("label", value.value("cls", nlohmann::json()));
    if (!value.is_number_unsigned() || value >= kMostClasses) return std::nullopt;
    return value.get<int>();
  }

  /// It reads the headers and the labels, and seeks past the images.
  void index(int shard) {
    const Path& path = files_[shard];
    require_readable(path);
    const std::unique_ptr<archive, decltype(&archive_read_free)> reader(archive_read_new(),
                                                                        archive_read_free);
    const auto check = [&](bool succeeded) {
      if (succeeded) return;
      const char* reason = archive_error_string(reader.get());
      refuse("{} is not a whole, uncompressed tar file ({}); fetch it again, or decompress it",
             path.string(), reason != nullptr ? reason : "it ends early");
    };
    archive_read_support_format_tar(reader.get());
    check(archive_read_open_filename(reader.get(), path.c_str(), 4096) == ARCHIVE_OK);
    std::map<std::string, Sample> by_key;
    archive_entry* entry = nullptr;
    for (int status = 0;
         (status = archive_read_next_header(reader.get(), &entry)) != ARCHIVE_EOF;) {
      check(status >= ARCHIVE_WARN && archive_entry_pathname(entry) != nullptr);
      const std::string name = Path(archive_entry_pathname(entry)).lexically_normal();
      const size_t file = name.rfind('/') + 1;
      const size_t dot = name.rfind('.');
      if (archive_entry_filetype(entry) == AE_IFDIR || dot == std::string::npos || dot <= file ||
          name[file] == '.')
        continue;
      const std::string ending = to_lower(name.substr(dot));
      const int64_t bytes = archive_entry_size(entry);
      Sample& sample = by_key[name.substr(0, dot)];
      if (is_named_as_image(name)) {
        if (!sample.name.empty())
          refuse("{} has {} and {}; keep one image for each sample", path.string(),
                 excerpt(sample.name), excerpt(name));
        sample = {name, shard, sample.label, archive_filter_bytes(reader.get(), 0), bytes};
      } else if (ending == ".cls" || (ending == ".json" && sample.label < 0)) {
        std::string text(std::min(bytes, kLongestLabel), '\0');
        check(archive_read_data(reader.get(), text.data(), text.size()) == std::ssize(text));
        sample.label = label_in(text, ending == ".json").value_or(-1);
      }
    }
    for (auto& [key, sample] : by_key) {
      stop_if_asked();
      if (sample.name.empty() && sample.label < 0) continue;
      if (sample.name.empty() || sample.label < 0) {
        refuse("{} has {} for {}; give each image a .cls file with the number of its class",
               path.string(), sample.name.empty() ? "no image" : "no label", excerpt(key));
      }
      samples_.push_back(std::move(sample));
    }
  }

  std::vector<Path> files_;
  Orientation orientation_;
  std::vector<Sample> samples_;
};

bool is_shard(const std::string& name) { return to_lower(name).ends_with(".tar"); }

/// Those in a folder, and in its folders that are named as splits, by their split.
std::map<std::string, std::vector<Path>> shards_in(const Path& folder) {
  std::map<std::string, std::vector<Path>> splits;
  const auto split_of = [](const std::string& name) -> std::string {
    std::smatch found;
    const std::string lower = to_lower(name);
    const std::regex word("(?:^|[^a-z])(train|val|test)(?:ing|id|idation)?(?:$|[^a-z])");
    return std::regex_search(lower, found, word) ? found.str(1) : "";
  };
  const Listing listing(folder);
  for (const std::string& file : listing.files) {
    if (is_shard(file)) splits[split_of(file)].push_back(folder / file);
  }
  for (const std::string& inner : listing.folders) {
    if (split_of(inner).empty()) return {};  // classes, beside the archives that they came from
    const Listing within(folder / inner);
    if (!within.folders.empty()) return {};
    for (const std::string& file : within.files) {
      if (is_shard(file)) splits[split_of(inner)].push_back(folder / inner / file);
    }
  }
  return splits;
}

}  // namespace

std::vector<std::string> expand_range(const std::string& pattern) {
  std::smatch parts;
  if (pattern.size() > kLongestPattern ||
      !std::regex_search(pattern, parts, std::regex(R"(\{(\d{1,9})\.\.(\d{1,9})\})")))
    return {pattern};
  const int first = std::stoi(parts[1]);
  const int last = std::stoi(parts[2]);
  if (last < first || last - first >= kMostShards)
    refuse("{} must count up, by fewer than {}", parts.str(0), kMostShards);
  std::vector<std::string> names;
  for (int number = first; number <= last; ++number)
    names.push_back(fmt::format("{}{:0{}}{}", parts.prefix().str(), number, parts.length(1),
                                parts.suffix().str()));
  return names;
}

std::optional<Data> open_shards(const std::string& name, const Job& job) {
  std::map<std::string, std::vector<Path>> splits;
  if (is_folder(name)) {
    splits = shards_in(name);
  } else if (is_shard(name)) {
    for (const std::string& file : expand_range(name)) splits[""].emplace_back(file);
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
