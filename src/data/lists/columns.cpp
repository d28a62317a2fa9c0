#include "data/lists/columns.h"

#include <numeric>
#include <unordered_map>

#include "base/spelling.h"
#include "base/text.h"
#include "base/text_file.h"
#include "data/image_files.h"

namespace isotrain::lists {
namespace {

using Numbers = std::vector<size_t>;

// Each in the order of preference.
constexpr std::array kPathNames{
    "path",  "filepath", "filepaths", "imagepath", "imgpath", "file",    "filename", "filenames",
    "fname", "image",    "images",    "imagename", "img",     "imageid", "imgid",    "id"};
constexpr std::array kLabelNames{"label",     "labels",   "class",   "classes",
                                 "classname", "category", "target",  "tags",
                                 "labelname", "classid",  "labelid", "categoryid"};
constexpr std::array kSplitNames{"split", "set", "subset", "phase", "partition", "datasplit"};
/// Under these, only cells that name splits make one.
constexpr std::array kVagueSplitNames{"dataset", "mode", "stage", "usage", "fold", "type"};
constexpr std::array kIndexNames{"", "unnamed:0", "index", "idx", "id"};

/// What the cells of a column are like.
struct Profile {
  void add(const std::string& cell, int64_t row) {
    if (row == 0) first_number = cell == "1" ? 1 : 0;
    counts_rows = counts_rows && cell == std::to_string(row + first_number);
    if (is_blank(cell)) return;
    ++filled;
    numbers += is_whole_number(plain_label(cell)) ? 1 : 0;
    truths += truth_of(cell) || plain_label(cell) == "-1" ? 1 : 0;
    if (const auto split = split_named(cell)) ++splits.at(static_cast<size_t>(*split));
  }

  int64_t named_splits() const { return splits[0] + splits[1] + splits[2]; }
  bool is_binary() const { return truths == filled; }

  int64_t filled = 0, numbers = 0, truths = 0, first_number = 0;
  std::array<int64_t, 3> splits{};
  bool counts_rows = true;
};

/// What true and false stand for under a name such as is_valid.
std::optional<std::array<Split, 2>> splits_by_truth_under(const std::string& title) {
  std::string name = bare_name(title);
  for (const std::string_view word : {"is", "for"}) {
    if (name.starts_with(word)) name.erase(0, word.size());
  }
  if (name.ends_with("image")) name.resize(name.size() - 5);
  const std::optional<Split> split = split_named(name);
  if (!split) return std::nullopt;
  return std::array{split == Split::Train ? Split::Test : Split::Train, *split};
}

class Chooser {
 public:
  Chooser(Table& table, const Locator& locator) : table_(table), locator_(locator) {}

  /// By a name of the first row, or else by a number.
  std::optional<size_t> find(const std::string& given) const {
    const std::vector<std::string>& first = table_.first_row().cells;
    auto named = std::ranges::find(first, given);
    if (named == first.end()) named = std::ranges::find(first, bare_name(given), bare_name);
    const std::optional<size_t> number = class_number(given);
    if (number)
      return *number >= 1 && *number <= table_.width() ? std::optional(*number - 1) : std::nullopt;
    return named == first.end() ? std::nullopt : std::optional<size_t>(named - first.begin());
  }

  size_t require(const char* flag, const std::string& given) const {
    if (const auto column = find(given)) return *column;
    table_.reject("has no column {}{}; give {} a name of its first line, or a number from 1 to {}",
                  excerpt(given), did_you_mean(given, table_.first_row().cells), flag,
                  table_.width());
  }

  size_t path(const std::string& given) {
    const size_t column = given.empty() ? guess_path() : require("--path-column", given);
    const std::string first = cell_of(table_.first_row(), column);
    if (is_among(bare_name(first), kPathNames) ||
        !(is_named_as_image(first) || locator_.names_a_file(first)))
      table_.take_first_row_as_header();
    if (column >= table_.width())
      table_.reject("has no name for column {}; add it to the first line", column + 1);

    profiles_.resize(table_.width());
    table_.for_each_row([&](const CsvRow& row) {
      for (size_t i = 0; i < profiles_.size(); ++i) {
        if (i != column) profiles_[i].add(row.cells[i], rows_);
      }
      ++rows_;
    });
    if (rows_ == 0) table_.reject("lists no image; give rows of a path and a label");
    left_.resize(table_.width());
    std::iota(left_.begin(), left_.end(), 0);
    std::erase_if(left_, [&](size_t i) {
      const bool is_index =
          has_header() ? is_among(name(i), kIndexNames) && (i < column || profiles_[i].counts_rows)
                       : i < column && profiles_[i].counts_rows;
      return i == column || is_index;
    });
    return column;
  }

  void take(size_t column) { std::erase(left_, column); }

  std::optional<size_t> guess_split(bool has_labels) const {
    const bool may_be_classes = !has_labels && named_among(kLabelNames, left_).empty();
    Numbers found;
    for (const size_t i : left_) {
      const Profile& cells = profiles_[i];
      const bool is_label = is_among(name(i), kLabelNames) || (!has_labels && left_.size() == 1);
      const bool has_splits =
          cells.named_splits() > 0 &&
          (cells.named_splits() == cells.filled || is_among(name(i), kVagueSplitNames) ||
           (cells.splits[0] > 0 && cells.splits[0] < cells.named_splits()));
      const bool is_flag = cells.is_binary() && splits_by_truth_under(name(i));
      // "train" may be a class, and "valid" may speak of the image.
      const bool is_bare = is_flag && split_named(name(i));
      if (is_bare && !(may_be_classes && split_named(name(i)) == Split::Train))
        table_.reject(
            "has the column {}, which may or may not mark a split; add --split-column '{}', or "
            "--split-column none",
            table_.title(i), table_.title(i));
      if (is_among(name(i), kSplitNames) || (has_splits && !is_label) || (is_flag && !is_bare))
        found.push_back(i);
    }
    require_one(found, "the split", "--split-column");
    return found.empty() ? std::nullopt : std::optional(found[0]);
  }

  bool is_binary(size_t column) const { return profiles_[column].is_binary(); }

  void guess_labels(Columns& columns) const {
    Numbers filled = left_;
    std::erase_if(filled, [&](size_t i) { return profiles_[i].filled == 0; });
    if (const Numbers named = named_among(kLabelNames, left_); !named.empty()) {
      for (const size_t other : named) {
        if (profiles_[other].filled > 0 && !correspond(named[0], other))
          require_one({named[0], other}, "the labels", "--label-column");
      }
      columns.labels = {named[0]};
      return;
    }
    if (filled.empty())
      table_.reject("has no column of labels; add one, or classify its images with --predict");
    const auto all = [&](auto holds) {
      return std::ranges::all_of(filled, [&](size_t i) { return holds(profiles_[i]); });
    };
    const int64_t full = profiles_[filled[0]].filled;
    const bool is_rectangular = all([&](const Profile& cells) { return cells.filled == full; });
    columns.is_one_for_each_class = filled.size() > 1 && all(std::mem_fn(&Profile::is_binary)) &&
                                    (has_header() || is_rectangular);
    columns.labels = columns.is_one_for_each_class && has_header() ? left_ : filled;
    if (columns.is_one_for_each_class) return;
    // Without a header a row may go on with more labels, but these are of one kind.
    const bool are_alike =
        all([](const Profile& cells) { return cells.numbers == 0; }) ||
        (all([](const Profile& cells) { return cells.numbers == cells.filled; }) &&
         !is_rectangular);
    if (has_header() || !are_alike) require_one(filled, "the labels", "--label-column");
  }

 private:
  static std::string cell_of(const CsvRow& row, size_t column) {
    return column < row.cells.size() ? row.cells[column] : "";
  }

  bool has_header() const { return !table_.header().empty(); }
  std::string name(size_t column) const {
    return has_header() ? bare_name(table_.header()[column]) : "?";
  }

  /// In the order of `names`.
  Numbers named_among(std::span<const char* const> names, const Numbers& columns) const {
    Numbers found;
    for (const char* wanted : names)
      std::ranges::copy_if(columns, std::back_inserter(found),
                           [&](size_t i) { return name(i) == wanted; });
    return found;
  }

  void require_one(const Numbers& columns, const char* what, const char* flag) const {
    if (columns.size() > 1)
      table_.reject("could have {} in {} or in {}; choose with {}", what, table_.title(columns[0]),
                    table_.title(columns[1]), flag);
  }

  /// Whether each cell of one column always stands beside the same cell of the other, as a class's
  /// name does beside its number.
  bool correspond(size_t first, size_t second) const {
    std::unordered_map<std::string, std::string> there, back;
    bool holds = true;
    if (first == second) return true;
    table_.for_each_row([&](const CsvRow& row) {
      const std::string& left = row.cells[first];
      const std::string& right = row.cells[second];
      holds = holds && there.try_emplace(left, right).first->second == right &&
              back.try_emplace(right, left).first->second == left;
    });
    return holds;
  }

  size_t guess_path() const {
    constexpr size_t kMostLookedAt = 64;
    const std::vector<CsvRow>& rows = table_.first_rows();
    const auto rank = [&](size_t column) {
      return std::ranges::find(kPathNames, bare_name(cell_of(rows[0], column))) -
             kPathNames.begin();
    };
    // Whole names count for more than ids, since a label or a row's number may be some image's id.
    std::vector<std::pair<std::array<int64_t, 3>, size_t>> merits;
    for (size_t column = 0; column < std::min(table_.width(), kMostLookedAt); ++column) {
      const auto any_row = [&](auto holds) {
        return std::ranges::any_of(rows,
                                   [&](const CsvRow& row) { return holds(cell_of(row, column)); });
      };
      const bool is_label = is_among(bare_name(cell_of(rows[0], column)), kLabelNames);
      const bool is_found = !is_label && any_row([&](const std::string& cell) {
        return locator_.names_a_file(cell);
      });
      merits.push_back(
          {{is_found ? 0 : 1, any_row(is_named_as_image) ? 0 : 1, rank(column)}, column});
    }
    std::ranges::sort(merits);
    const auto& [best, column] = merits[0];
    if (merits.size() > 1 && merits[1].first == best && best[0] == 0 &&
        (best[1] == 0 || cell_of(rows[0], column).empty()))
      require_one({column, merits[1].second}, "the paths", "--path-column");
    return column;
  }

  Table& table_;
  const Locator& locator_;
  std::vector<Profile> profiles_;
  int64_t rows_ = 0;
  Numbers left_;  ///< that have no role yet
};

}  // namespace

Columns::Columns(Table& table, const Locator& locator, const ListFormat& format,
                 bool is_for_evaluation) {
  Chooser chooser(table, locator);
  path = chooser.path(format.path_column);
  has_usual_path_name =
      !table.header().empty() && is_among(bare_name(table.header()[path]), kPathNames);
  if (!format.label_column.empty()) {
    labels = {chooser.require("--label-column", format.label_column)};
    chooser.take(labels[0]);
  }
  if (format.split_column.empty() ||
      (is_for_evaluation && format.split_column != "none" && !chooser.find(format.split_column))) {
    split = chooser.guess_split(!labels.empty());
  } else if (format.split_column != "none") {
    split = chooser.require("--split-column", format.split_column);
  }
  if (split) {
    chooser.take(*split);
    if (!table.header().empty() && chooser.is_binary(*split))
      splits_by_truth = splits_by_truth_under(table.header()[*split]);
  }
  if (labels.empty()) chooser.guess_labels(*this);
  if (labels[0] == path || split == path || split == labels[0])
    table.reject("would have two things in {}; name another column",
                 table.title(split.value_or(path)));
}

Split Columns::split_of(const Table& table, const CsvRow& row) const {
  if (!split) return Split::Train;
  const std::string& cell = row.cells[*split];
  if (const auto truth = truth_of(cell); truth && splits_by_truth)
    return splits_by_truth->at(*truth ? 1 : 0);
  if (const auto named = split_named(cell)) return *named;
  table.reject(row, "the split in {} is '{}'; use {}, or see --split-column", table.title(*split),
               excerpt(cell), splits_by_truth ? "True or False" : "train, val or test");
}

std::string Columns::describe(const Table& table) const {
  std::string text = fmt::format("paths in {}, ", table.title(path));
  text += is_one_for_each_class ? "a class for each of " : "labels in ";
  text += table.title(labels[0]);
  if (labels.size() > 1) text += " to " + table.title(labels.back());
  return text + (split ? ", split in " + table.title(*split) : ", no split");
}

}  // namespace isotrain::lists
