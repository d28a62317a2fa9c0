#include "data/lists/cells.h"

#include <algorithm>

#include "base/text.h"

namespace isotrain::lists {

std::string bare_name(const std::string& title) {
  std::string name = to_lower(title);
  std::erase_if(name, [](char c) { return c == ' ' || c == '_' || c == '-' || c == '.'; });
  return name;
}

std::optional<Split> split_named(const std::string& cell) {
  if (cell.size() > 16) return std::nullopt;
  std::string name = bare_name(cell);
  name.erase(name.find_last_not_of("0123456789") + 1);  // train2017
  if (name.ends_with("set")) name.resize(name.size() - 3);
  if (is_among(name, std::array{"train", "training", "trainval", "trn"})) return Split::Train;
  if (is_among(name, std::array{"val", "valid", "validation", "validate", "dev", "eval",
                                "evaluation", "publictest"}))
    return Split::Val;
  if (is_among(name, std::array{"test", "testing", "holdout", "privatetest"})) return Split::Test;
  return std::nullopt;
}

std::optional<bool> truth_of(const std::string& cell) {
  if (cell.size() > 8) return std::nullopt;
  const std::string word = to_lower(plain_label(cell));
  if (is_among(word, std::array{"1", "true", "yes"})) return true;
  if (is_among(word, std::array{"0", "false", "no"})) return false;
  return std::nullopt;
}

bool is_blank(const std::string& cell) {
  return cell.size() <= 4 && is_among(cell, std::array{"", "nan", "NaN", "NA", "<NA>", "#N/A"});
}

bool is_whole_number(const std::string& label) {
  const size_t first = label.starts_with('-') ? 1 : 0;
  return label.size() > first && label.find_first_not_of("0123456789", first) == std::string::npos;
}

std::string plain_label(std::string label) {
  const size_t point = label.find('.');
  if (point != std::string::npos && label.find_first_not_of('0', point + 1) == std::string::npos &&
      is_whole_number(label.substr(0, point)))
    label.resize(point);
  return label;
}

std::vector<std::string> pieces_of(std::string cell, std::string_view separators) {
  std::ranges::replace_if(
      cell, [&](char c) { return separators.find(c) != std::string_view::npos; }, '\0');
  std::vector<std::string> pieces = split(cell, '\0');
  std::erase(pieces, "");
  return pieces;
}

std::optional<std::vector<std::string>> bracketed_items(const std::string& cell) {
  if (cell.size() < 2 ||
      !is_among(std::string{cell.front(), cell.back()}, std::array{"[]", "()", "{}"}))
    return std::nullopt;
  const std::string inner = cell.substr(1, cell.size() - 2);
  std::vector<std::string> items;
  for (size_t first = inner.find_first_of("'\""); first != std::string::npos;) {
    const size_t last = inner.find(inner[first], first + 1);
    if (last == std::string::npos) return std::nullopt;
    items.push_back(inner.substr(first + 1, last - first - 1));
    first = inner.find_first_of("'\"", last + 1);
  }
  if (!items.empty()) return items;
  items = pieces_of(inner, ", \n");
  for (std::string& item : items) {  // NumPy 2 prints np.int64(3)
    if (const size_t open = item.find('(');
        item.starts_with("np.") && open != std::string::npos && item.ends_with(')'))
      item = item.substr(open + 1, item.size() - open - 2);
  }
  const auto is_plain = [](const std::string& item) {
    return truth_of(item) || item.find_first_not_of("0123456789.-e") == std::string::npos;
  };
  return std::ranges::all_of(items, is_plain) ? items : pieces_of(inner, ",");
}

}  // namespace isotrain::lists
