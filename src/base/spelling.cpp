#include "base/spelling.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/integers.h"
#include "base/text.h"

namespace isotrain {
namespace {

/// No name is this long, and the cost of a comparison grows with both lengths.
constexpr size_t kMostLetters = 128;

std::string plain(std::string_view name) {
  return replace_all(to_lower(trim(name).substr(0, kMostLetters)), "-", "_");
}

/// As "batch" is of "batch_size", and "lr" of "optimizer.lr".
bool is_part_of(const std::string& part, const std::string& whole) {
  return (part.size() >= 3 && whole.find(part) != std::string::npos) || whole.ends_with('.' + part);
}

}  // namespace

int slips_between(std::string_view first, std::string_view second) {
  const std::string from = plain(first);
  const std::string to = plain(second);
  // The last three rows of the table of distances between prefixes.
  std::vector<int> row(to.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  std::vector<int> above = row;
  for (int i = 1; i <= count_of(from); ++i) {
    const std::vector<int> two_above = std::exchange(above, row);
    row[0] = i;
    for (int j = 1; j <= count_of(to); ++j) {
      row[j] = std::min(
          {above[j] + 1, row[j - 1] + 1, above[j - 1] + (from[i - 1] == to[j - 1] ? 0 : 1)});
      if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
        row[j] = std::min(row[j], two_above[j - 2] + 1);
    }
  }
  return row.back();
}

std::string did_you_mean(std::string_view typed, const std::vector<std::string>& known) {
  const std::string word = plain(typed);
  const std::string* nearest = nullptr;
  std::pair<int, int> best;
  for (const std::string& name : known) {
    const int slips = slips_between(word, name);
    const bool near = slips <= std::max(count_of(word) / 3, 1) && slips < count_of(word);
    const bool shares = is_part_of(word, plain(name)) || is_part_of(plain(name), word);
    if (!near && !shares) continue;
    // A slip of the finger is likelier than a part left out, and that than many slips.
    const std::pair score{near && slips <= 2 ? 0 : (shares ? 1 : 2), slips};
    if (nearest != nullptr && score >= best) continue;
    nearest = &name;
    best = score;
  }
  return nearest == nullptr ? "" : " (did you mean " + *nearest + "?)";
}

}  // namespace isotrain
