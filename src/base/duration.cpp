#include "base/duration.h"

#include <array>

#include "base/errors.h"
#include "base/pattern.h"
#include "base/text.h"

namespace isotrain {

double parse_duration(std::string_view text) {
  constexpr size_t kLongest = 64;
  constexpr std::string_view kUnits = "wdhms";
  constexpr std::array kSeconds{604800, 86400, 3600, 60, 1};
  static const Pattern kPart(
      R"(^\s*(\d+\.?\d*|\.\d+)\s*)"
      R"((w(?:eeks?)?|d(?:ays?)?|h(?:ours?|rs?)?|m(?:in(?:ute)?s?)?|s(?:ec(?:ond)?s?)?)(?![a-z])\s*)");
  std::string rest = to_lower(text);
  double seconds = 0;
  while (rest.size() <= kLongest) {
    const Pattern::Groups part = kPart.search(rest);
    if (part.empty()) break;
    seconds += std::stod(part[1]) * kSeconds.at(kUnits.find(part[2][0]));
    rest.erase(0, part[0].size());
  }
  if (!rest.empty() || seconds <= 0)
    refuse("expected a time with its unit, such as 7d, 36h or 1h30m");
  return seconds;
}

}  // namespace isotrain
