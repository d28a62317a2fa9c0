#include "data/lists/image_list.h"

#include <map>
#include <set>
#include <unordered_map>

#include "base/stopping.h"
#include "base/text.h"
#include "base/text_file.h"
#include "data/image_files.h"
#include "data/lists/columns.h"
#include "data/lists/labels.h"

namespace isotrain {
namespace lists {
namespace {

/// What some datasets give a row whose label is withheld.
constexpr const char* kWithheld = "-1";

/// Whole numbers by their values, and then names as text.
struct ClassOrder {
  bool operator()(const std::string& left, const std::string& right) const {
    const auto key = [&](const std::string& name) {
      return std::pair(by_value && !name.starts_with('-') ? name.size() : 0,
                       std::string_view(name));
    };
    return key(left) < key(right);
  }

  bool by_value;
};

class ListReader {
 public:
  ListReader(const Path& file, const Job& job)
      : job_(job),
        table_(file),
        locator_(table_, job.list.image_root),
        columns_(table_, locator_, job.list, file != job.data) {}

  Data read(const std::vector<std::string>& known_classes) {
    read_labels();
    Data data{.train = {},
              .eval = {},
              .class_names = known_classes,
              .mean = {kImageNetMean.begin(), kImageNetMean.end()},
              .stddev = {kImageNetDeviation.begin(), kImageNetDeviation.end()}};
    number_classes(data);
    const Split evaluated = labelled_rows_[1] > 0 ? Split::Val : Split::Test;
    int64_t unlabelled = 0;
    table_.for_each_row([&](const CsvRow& row) {
      stop_if_asked();
      const Split split = columns_.split_of(table_, row);
      if (split != Split::Train && split != evaluated) return;
      const int wording = wordings_.at(wording_of(row));
      if (is_withheld(wording, split)) {
        ++unlabelled;
      } else {
        add(row, split, wording);
      }
    });
    if (unlabelled > 0)
      notice(data, "has {} to evaluate without a label, which are left out",
             counted(unlabelled, "row"));
    notice_overlap(data);
    data.train = dataset_of(splits_[0]);
    data.eval = dataset_of(splits_[1]);
    if (!data.train && !data.eval)
      table_.reject("lists no image with a label; give rows of a path and a label");

    std::string roles = columns_.describe(table_);
    if (const auto folders = locator_.folders(); !folders.empty())
      roles += ", images in " + join(folders, " and ");
    data.columns.emplace_back(roles, table_.file());
    return data;
  }

 private:
  /// One way in which rows give their labels. A list has far fewer of those than rows.
  struct Wording {
    std::vector<std::string> names;
    std::vector<int> labels = {};
    std::array<bool, 3> is_used_in{};
  };

  /// The rows of one split. Each is a sample, unless it adds labels to an earlier one.
  struct Rows {
    struct Image {
      std::vector<int> labels;
      std::vector<std::pair<int, int>> repeats;  ///< of each wording
      int samples = 0;
    };

    std::unordered_map<std::string, Image> images;
    std::vector<const std::pair<const std::string, Image>*> samples;
  };

  template <class... Args>
  void notice(Data& data, fmt::format_string<Args...> format, Args&&... args) const {
    data.notices.push_back(table_.file().string() + ' ' +
                           fmt::format(format, std::forward<Args>(args)...));
  }

  /// Several cells are joined by a character that a list does not have.
  std::string wording_of(const CsvRow& row) const {
    if (columns_.labels.size() == 1) return row.cells[columns_.labels[0]];
    std::string joined;
    for (size_t i = 0; i < columns_.labels.size(); ++i) {
      const std::string& cell = row.cells[columns_.labels[i]];
      if (!columns_.is_one_for_each_class) {
        joined += cell + '\0';
      } else if (truth_of(cell) == true) {
        joined += std::to_string(i) + '\0';
      } else if (plain_label(cell) == kWithheld) {
        return kWithheld;
      }
    }
    return joined;
  }

  void read_labels() {
    std::vector<std::string> cells;
    std::vector<std::array<int64_t, 3>> uses;
    table_.for_each_row([&](const CsvRow& row) {
      const auto [found, is_new] = wordings_.try_emplace(wording_of(row), count_of(uses));
      if (is_new) {
        cells.push_back(found->first);
        uses.emplace_back();
      }
      ++uses[found->second].at(static_cast<size_t>(columns_.split_of(table_, row)));
    });
    const bool is_one_cell = columns_.labels.size() == 1;
    const LabelSyntax syntax(table_, is_one_cell ? cells : std::vector<std::string>(), job_);
    marked_classes_ =
        columns_.is_one_for_each_class ? count_of(columns_.labels) : syntax.marked_classes();
    for (size_t i = 0; i < cells.size(); ++i) {
      Wording& wording = meanings_.emplace_back();
      for (const std::string& cell : is_one_cell ? std::vector{cells[i]} : split(cells[i], '\0')) {
        for (std::string& name : syntax.labels_in(cell)) wording.names.push_back(std::move(name));
      }
      for (size_t split = 0; split < 3; ++split)
        wording.is_used_in.at(split) = uses[i].at(split) > 0;
    }
    std::set<std::string> trained;
    for (const Wording& wording : meanings_) {
      if (wording.is_used_in[0]) trained.insert(wording.names.begin(), wording.names.end());
    }
    has_class_minus_one_ = marked_classes_ == 0 && trained == std::set<std::string>{kWithheld, "1"};
    for (size_t i = 0; i < cells.size(); ++i) {
      for (size_t split = 0; split < 3; ++split)
        labelled_rows_.at(split) +=
            meanings_[i].names.empty() || is_minus_one(meanings_[i]) ? 0 : uses[i].at(split);
    }
  }

  bool is_minus_one(const Wording& wording) const {
    return !has_class_minus_one_ && std::ranges::count(wording.names, kWithheld) > 0;
  }

  /// Under the binary loss an image may well have no label, but not all of a split.
  bool is_withheld(int wording, Split split) const {
    if (split == Split::Train) return false;
    return is_minus_one(meanings_[wording]) ||
           (meanings_[wording].names.empty() &&
            (!job_.has_binary_loss() || labelled_rows_.at(static_cast<size_t>(split)) == 0));
  }

  std::vector<std::string> sorted_classes() const {
    std::set<std::string> names;
    for (const Wording& wording : meanings_) {
      if (!is_minus_one(wording)) names.insert(wording.names.begin(), wording.names.end());
    }
    if (count_of(names) > kMostClasses)
      table_.reject("has over {} classes; see --label-column", kMostClasses);
    std::vector sorted(names.begin(), names.end());
    std::ranges::sort(sorted, ClassOrder{std::ranges::all_of(sorted, is_whole_number)});
    return sorted;
  }

  void number_classes(Data& data) {
    if (columns_.is_one_for_each_class && !table_.header().empty()) {
      for (Wording& wording : meanings_) {
        if (is_minus_one(wording)) continue;
        for (std::string& name : wording.names)
          name = table_.header()[columns_.labels[std::stoul(name)]];
      }
      for (size_t i = data.class_names.empty() ? 0 : columns_.labels.size();
           i < columns_.labels.size(); ++i)
        data.class_names.push_back(table_.header()[columns_.labels[i]]);
    }
    const std::vector<std::string> classes = sorted_classes();
    require_header_is_no_row(classes);
    const bool numbered = std::ranges::all_of(
        classes, [](const std::string& name) { return class_number(name).has_value(); });
    if (data.class_names.empty() && !numbered) data.class_names = classes;

    std::unordered_map<std::string, int> numbers;
    for (int i = 0; i < count_of(data.class_names); ++i) numbers.emplace(data.class_names[i], i);
    const auto unknown = std::ranges::find_if(
        classes, [&](const std::string& name) { return !numbers.contains(name); });
    if (unknown != classes.end() && !numbered)
      table_.reject("has the class {}, which the training data lacks; remove it, or add it there",
                    excerpt(*unknown));
    data.classes = std::max(count_of(data.class_names), marked_classes_);
    std::map<std::string, std::string> spellings;
    for (const std::string& name : classes) {
      if (unknown != classes.end()) numbers[name] = class_number(name).value_or(0);
      data.classes = std::max(data.classes, numbers[name] + 1);
      if (const auto [first, is_new] = spellings.emplace(to_lower(name), name); !is_new)
        notice(data, "has both {} and {}, which are two classes", excerpt(first->second),
               excerpt(name));
    }
    for (Wording& wording : meanings_) {
      if (is_minus_one(wording)) continue;
      for (const std::string& name : wording.names) wording.labels.push_back(numbers.at(name));
    }
  }

  /// A first row whose image is missing must not pass for a header.
  void require_header_is_no_row(const std::vector<std::string>& classes) const {
    if (table_.header().empty() || columns_.has_usual_path_name || columns_.is_one_for_each_class)
      return;
    const std::string title = plain_label(table_.header()[columns_.labels[0]]);
    const bool is_pandas_default = table_.header()[columns_.path] == "0" && title == "1";
    if (!is_pandas_default && std::ranges::count(classes, title) > 0)
      table_.reject(
          table_.first_row(),
          "{} is not a file, and the row is no header either, since {} is a class; correct it",
          excerpt(table_.header()[columns_.path]), excerpt(title));
  }

  void add(const CsvRow& row, Split split, int wording) {
    if (is_minus_one(meanings_[wording]))
      table_.reject(row,
                    "a row to train on has the label -1; remove it, mark it as test, or give its "
                    "class a name");
    Rows& rows = splits_.at(split == Split::Train ? 0 : 1);
    auto& entry = *rows.images.try_emplace(locator_.locate(row, columns_.path, split)).first;
    Rows::Image& image = entry.second;
    auto repeats = std::ranges::find(image.repeats, wording, &std::pair<int, int>::first);
    if (repeats == image.repeats.end()) {
      repeats = image.repeats.emplace(image.repeats.end(), wording, 0);
      image.labels.insert(image.labels.end(), meanings_[wording].labels.begin(),
                          meanings_[wording].labels.end());
      std::ranges::sort(image.labels);
      image.labels.erase(std::ranges::unique(image.labels).begin(), image.labels.end());
    }
    if (++repeats->second > image.samples) {
      ++image.samples;
      rows.samples.push_back(&entry);
    }
    if (image.labels.size() == 1 || job_.has_binary_loss()) return;
    table_.reject(row, "{} has {} labels; give it one, or add --bce-loss{}", excerpt(entry.first),
                  image.labels.size(),
                  image.labels.empty() ? "" : ", or see --label-separator and --label-column");
  }

  void notice_overlap(Data& data) const {
    const int64_t both = std::ranges::count_if(splits_[1].images, [&](const auto& entry) {
      return splits_[0].images.contains(entry.first);
    });
    if (both > 0) notice(data, "has {} both to train on and to evaluate", counted(both, "image"));
  }

  DatasetPtr dataset_of(const Rows& rows) const {
    const auto files = std::make_shared<ImageFiles>(locator_.root(), job_);
    for (const auto* sample : rows.samples) files->add(sample->first, sample->second.labels);
    return files->size() > 0 ? files : nullptr;
  }

  const Job& job_;
  Table table_;
  Locator locator_;
  Columns columns_;
  std::unordered_map<std::string, int> wordings_;
  std::vector<Wording> meanings_;
  int marked_classes_ = 0;
  bool has_class_minus_one_ = false;  ///< the two classes are -1 and 1
  std::array<int64_t, 3> labelled_rows_{};
  std::array<Rows, 2> splits_;  ///< to train on, and to evaluate
};

}  // namespace
}  // namespace lists

Data open_image_list(const Path& file, const Job& job,
                     const std::vector<std::string>& known_classes) {
  return lists::ListReader(file, job).read(known_classes);
}

}  // namespace isotrain
