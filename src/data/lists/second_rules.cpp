// Lists as 0.3 read them. Its checkpoints and audits need the very samples that it took, so this
// does not change.

#include <map>
#include <set>

#include "base/csv.h"
#include "base/errors.h"
#include "base/text.h"
#include "base/text_file.h"
#include "data/image_files.h"
#include "data/lists/image_list.h"

namespace isotrain {
namespace {

using Names = std::vector<std::string>;

std::optional<size_t> column_named(const Names& header, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    const auto found = std::ranges::find(header, name, [](const std::string& cell) {
      return replace_all(replace_all(to_lower(cell), "_", ""), " ", "");
    });
    if (found != header.end()) return found - header.begin();
  }
  return std::nullopt;
}

/// Names may have spaces in them, and numbers may have them between.
Names labels_in(const std::string& cell) {
  std::string text =
      cell.starts_with('[') && cell.ends_with(']')
          ? replace_all(replace_all(cell.substr(1, cell.size() - 2), "'", ""), "\"", "")
          : cell;
  const bool numbers = text.find_first_not_of("0123456789 ,;|") == std::string::npos;
  std::ranges::replace_if(
      text, [&](char c) { return c == ';' || c == '|' || (numbers && c == ' '); }, ',');
  Names labels = split(text, ',');
  std::erase(labels, "");
  return labels;
}

class SecondRulesList {
 public:
  SecondRulesList(Path file, const Job& job) : file_(std::move(file)), job_(job) {
    std::vector<CsvRow> rows;
    const std::string text = read_text_file(file_);
    try {
      rows = parse_csv(text);
    } catch (const InputError& error) {
      refuse("{}:{}", file_.string(), error.what());
    }
    // Titles, comments and Excel's sep= come before the table.
    const auto table = std::ranges::find_if(
        rows, [&](const CsvRow& row) { return row.cells.size() > 1 || names_image(row.cells[0]); });
    if (table != rows.end() && table->cells.size() > 1) rows.erase(rows.begin(), table);
    const bool has_header = !rows.empty() && read_header(rows[0].cells);
    for (const CsvRow& row : std::span(rows).subspan(has_header ? 1 : 0)) add(row);
    if (images_.empty())
      refuse("{} lists no image; give rows of a path and a label", file_.string());
  }

  Data data(const Names& known_classes) const {
    Data data{.train = {},
              .eval = {},
              .class_names = known_classes,
              .mean = {kImageNetMean.begin(), kImageNetMean.end()},
              .stddev = {kImageNetDeviation.begin(), kImageNetDeviation.end()}};
    const bool numbered = std::ranges::all_of(
        classes_, [](const std::string& name) { return class_number(name).has_value(); });
    if (known_classes.empty() && !flag_columns_.empty()) {
      for (const size_t column : flag_columns_) data.class_names.push_back(header_[column]);
    } else if (known_classes.empty() && !numbered) {
      data.class_names.assign(classes_.begin(), classes_.end());
    }
    std::map<std::string, int> numbers;
    for (const std::string& name : data.class_names) numbers.emplace(name, count_of(numbers));
    const bool by_name =
        std::ranges::all_of(classes_, [&](auto& name) { return numbers.contains(name); });
    for (const std::string& name : classes_) {
      if (!by_name && !numbered && !numbers.contains(name))
        refuse("{} has the class {}, which the training data lacks; remove it, or add it there",
               file_.string(), excerpt(name));
      if (!by_name) numbers[name] = class_number(name).value_or(0);
      data.classes = std::max({data.classes, numbers[name] + 1, count_of(data.class_names)});
    }
    std::map<std::string, std::string> spellings;
    for (const std::string& name : classes_) {
      if (const auto [first, is_new] = spellings.emplace(to_lower(name), name); !is_new) {
        data.notices.push_back(fmt::format("{} has both {} and {}, which are two classes",
                                           file_.string(), excerpt(first->second), excerpt(name)));
      }
    }
    data.train = split_named("train", numbers);
    data.eval = split_named("val", numbers);
    if (!data.eval) data.eval = split_named("test", numbers);
    return data;
  }

 private:
  struct Listed {
    std::string path, split;
    std::set<std::string> labels = {};
  };

  template <class... Args>
  [[noreturn]] void reject(const CsvRow& row, fmt::format_string<Args...> format,
                           Args&&... args) const {
    refuse("{}:{}: {}", file_.string(), row.line, fmt::format(format, std::forward<Args>(args)...));
  }

  bool names_image(const std::string& cell) const {
    return is_named_as_image(cell) || is_file(file_.parent_path() / cell);
  }

  bool read_header(const Names& cells) {
    const auto path = column_named(cells, {"path", "filepath", "imagepath", "file", "filename",
                                           "fname", "image", "imagename", "img"});
    if (!path && names_image(cells[0])) return false;
    header_ = cells;
    path_column_ = path.value_or(0);
    label_column_ = column_named(
        cells, {"label", "labels", "class", "classes", "classname", "category", "target", "tags"});
    split_column_ = column_named(cells, {"split"});
    for (size_t column = 0; !label_column_ && column < cells.size(); ++column) {
      if (column != path_column_ && column != split_column_) flag_columns_.push_back(column);
    }
    if (flag_columns_.size() == 1) label_column_ = std::exchange(flag_columns_, {})[0];
    return true;
  }

  Names labels_of(const CsvRow& row) const {
    if (label_column_) return labels_in(row.cells[*label_column_]);
    if (header_.empty()) return labels_in(join({row.cells.begin() + 1, row.cells.end()}, ","));
    Names labels;
    for (const size_t column : flag_columns_) {
      const std::string& cell = row.cells[column];
      if (cell == "1" || cell == "1.0") {
        labels.push_back(header_[column]);
      } else if (cell != "0" && cell != "0.0" && !cell.empty()) {
        reject(row, "{} is '{}'; name one column label, or give each class a column of 0 and 1",
               excerpt(header_[column]), excerpt(cell));
      }
    }
    return labels;
  }

  std::string split_of(const CsvRow& row) const {
    const std::string name = split_column_ ? to_lower(row.cells[*split_column_]) : "train";
    for (const char* split : {"train", "val", "test"}) {
      if (name.starts_with(split)) return split;
    }
    reject(row, "the split is '{}'; use train, val or test", excerpt(name));
  }

  void add(CsvRow row) {
    if (!header_.empty() && row.cells.size() > header_.size())
      reject(row, "it has more cells than the first line; put a list of labels in quotes");
    row.cells.resize(std::max(row.cells.size(), header_.size()));
    const std::string path = replace_all(row.cells[path_column_], "\\", "/");
    if (!is_file(file_.parent_path() / path))
      reject(row, "{} is not a file; paths are relative to the list's folder", excerpt(path));
    const auto [place, is_new] = places_.try_emplace({path, split_of(row)}, images_.size());
    if (is_new) images_.push_back({path, place->first.second});
    std::set<std::string>& labels = images_[place->second].labels;
    for (const std::string& label : labels_of(row)) labels.insert(*classes_.insert(label).first);
    if (labels.size() != 1 && !job_.has_binary_loss())
      reject(row, "{} has {} labels; give it one, or add --bce-loss", excerpt(path), labels.size());
    if (count_of(classes_) > kMostClasses) reject(row, "there are over {} classes", kMostClasses);
  }

  DatasetPtr split_named(const char* split, const std::map<std::string, int>& numbers) const {
    const auto files = std::make_shared<ImageFiles>(file_.parent_path(), job_);
    for (const Listed& image : images_) {
      if (image.split != split) continue;
      std::set<int> labels;
      for (const std::string& name : image.labels) labels.insert(numbers.at(name));
      files->add(image.path, {labels.begin(), labels.end()});
    }
    return files->size() > 0 ? files : nullptr;
  }

  Path file_;
  const Job& job_;
  Names header_;
  size_t path_column_ = 0;
  std::optional<size_t> label_column_, split_column_;
  std::vector<size_t> flag_columns_;  ///< one for each class, if none has the labels
  std::vector<Listed> images_;
  std::map<std::pair<std::string, std::string>, size_t> places_;
  std::set<std::string> classes_;
};

}  // namespace

Data open_list_by_second_rules(const Path& file, const Job& job, const Names& known_classes) {
  return SecondRulesList(file, job).data(known_classes);
}

}  // namespace isotrain
