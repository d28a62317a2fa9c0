#include "data/lists/labels.h"

#include <unordered_map>
#include <unordered_set>

#include "base/integers.h"
#include "base/text.h"
#include "base/text_file.h"
#include "data/lists/cells.h"

namespace isotrain::lists {
namespace {

using Texts = std::vector<std::string>;

/// A sentence is no list of tags, and each of its words would cost a search.
constexpr size_t kMostWordsCompared = 64;

bool has_only_numbers(const std::string& cell) {
  return std::ranges::all_of(pieces_of(cell, " ,;|"), [](const std::string& piece) {
    return is_whole_number(plain_label(piece));
  });
}

/// The signs that a character stands between tags, among the cells that have it.
struct Evidence {
  Evidence(const Texts& cells, char separator) {
    const std::string_view separators(&separator, 1);
    std::unordered_map<std::string, int> uses;
    std::unordered_set<std::string> wholes;
    for (const std::string& cell : cells) {
      const Texts pieces = pieces_of(cell, separators);
      wholes.insert(join(pieces, separators));
      for (const std::string& piece : std::unordered_set(pieces.begin(), pieces.end()))
        ++uses[piece];
    }
    for (const std::string& cell : cells) {
      const Texts pieces = pieces_of(cell, separators);
      if (pieces.size() < 2) continue;
      if (divided++ == 0) example = excerpt(cell);
      sharing +=
          std::ranges::any_of(pieces, [&](const std::string& piece) { return uses[piece] > 1; })
              ? 1
              : 0;
      composed += std::ranges::all_of(
                      pieces, [&](const std::string& piece) { return wholes.contains(piece); })
                      ? 1
                      : 0;
      bool extends = false;
      for (size_t i = 0; i < pieces.size() && pieces.size() <= kMostWordsCompared; ++i) {
        Texts fewer = pieces;
        fewer.erase(fewer.begin() + static_cast<int64_t>(i));
        extends = extends || wholes.contains(join(fewer, separators));
      }
      extending += extends ? 1 : 0;
    }
  }

  bool mostly(int count) const { return 2 * count > divided; }

  int divided = 0;
  int sharing = 0;    ///< a piece with another cell
  int extending = 0;  ///< another cell by one piece
  int composed = 0;   ///< of pieces that each are a cell too
  std::string example;
};

[[noreturn]] void reject_as_unclear(const Table& table, const Evidence& evidence,
                                    const char* separator, const Job& job) {
  table.reject(
      "has labels such as '{}', which may be one name or several; add --label-separator none, or "
      "--label-separator {}{}",
      evidence.example, separator, job.has_binary_loss() ? "" : " and --bce-loss");
}

std::string guess_separators(const Table& table, Texts cells, const Job& job) {
  std::erase_if(cells, [](const std::string& cell) {
    return bracketed_items(cell) || has_only_numbers(cell);
  });
  const auto any_has = [&](std::string_view characters) {
    return std::ranges::any_of(cells, [&](const std::string& cell) {
      return cell.find_first_of(characters) != std::string::npos;
    });
  };
  std::string separators = ";|";
  if (const Evidence commas(cells, ','); commas.divided > 0) {
    // Prose has a space after each comma, as in "tench, Tinca tinca".
    const bool is_prose = std::ranges::all_of(cells, [](const std::string& cell) {
      return replace_all(cell, ", ", "").find(',') == std::string::npos;
    });
    if (!is_prose || commas.mostly(commas.sharing)) {
      separators += ',';
    } else if (job.has_binary_loss() && !any_has(";|")) {
      reject_as_unclear(table, commas, "','", job);
    }
  }
  if (any_has(";|,")) return separators;
  const Evidence spaces(cells, ' ');
  if (spaces.divided == 0) return separators;
  const bool are_tags =
      spaces.mostly(spaces.composed) || (spaces.mostly(spaces.extending) && spaces.extending > 2);
  if (are_tags && job.has_binary_loss()) return " ";
  if (are_tags || (job.has_binary_loss() && spaces.mostly(spaces.sharing)))
    reject_as_unclear(table, spaces, "space", job);
  return separators;
}

}  // namespace

LabelSyntax::LabelSyntax(const Table& table, const Texts& cells, const Job& job) {
  const std::string& given = job.list.label_separator;
  is_given_ = !given.empty();
  if (!is_given_) separators_ = guess_separators(table, cells, job);
  if (is_given_ && given != "none") separators_ = given == "space" ? " " : given;

  std::unordered_set<size_t> lengths;
  bool are_marks = true;
  for (const std::string& cell : cells) {
    const Texts items = items_in(cell);
    if (cell.find('\n') != std::string::npos && !bracketed_items(cell))
      table.reject("has the label '{}', which runs over several lines; close its quotes",
                   excerpt(cell));
    if (items.empty() || items == Texts{"-1"}) continue;
    lengths.insert(items.size());
    are_marks = are_marks && std::ranges::all_of(items, [](const std::string& item) {
                  return truth_of(item).has_value();
                });
    const auto is_share = [](const std::string& item) {
      return item.starts_with("0.") && is_whole_number(item.substr(2));
    };
    if (items.size() > 1 && std::ranges::any_of(items, is_share))
      table.reject(
          "has the label '{}', which looks like probabilities; give each image its classes",
          excerpt(cell));
  }
  if (are_marks && lengths.size() == 1 && *lengths.begin() > 1)
    marked_classes_ = static_cast<int>(*lengths.begin());
}

Texts LabelSyntax::items_in(const std::string& cell) const {
  if (is_blank(cell)) return {};
  std::optional<Texts> items =
      is_given_ && separators_.empty() ? std::nullopt : bracketed_items(cell);
  if (!items) items = pieces_of(cell, !is_given_ && has_only_numbers(cell) ? " ,;|" : separators_);
  for (std::string& item : *items) item = plain_label(std::move(item));
  return *items;
}

Texts LabelSyntax::labels_in(const std::string& cell) const {
  Texts items = items_in(cell);
  if (count_of(items) != marked_classes_) return items;
  Texts labels;
  for (size_t i = 0; i < items.size(); ++i) {
    if (truth_of(items[i]) == true) labels.push_back(std::to_string(i));
  }
  return labels;
}

}  // namespace isotrain::lists
