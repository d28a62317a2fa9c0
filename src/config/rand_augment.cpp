#include "config/rand_augment.h"

#include <set>

#include "base/text_file.h"
#include "config/cli/option.h"

namespace isotrain {

RandAugment parse_rand_augment(std::string_view policy) {
  const std::vector<std::string> parts = split(to_lower(policy), '-');
  if (parts.empty() || parts[0] != "rand")
    refuse("expected a policy of RandAugment, such as rand-m9-mstd0.5-inc1");
  RandAugment parsed;
  int increasing = 0;
  const Options keys{option("m", parsed.magnitude, real({0, 100}), ""),
                     option("mstd", parsed.deviation, real(kNotNegative), ""),
                     option("mmax", parsed.largest_magnitude, real({1, 100}), ""),
                     option("n", parsed.layers, integer(1, 100), ""),
                     option("p", parsed.probability, real({0, 1}), ""),
                     option("inc", increasing, integer(0, 1), "")};
  std::set<const Option*> seen;
  for (const std::string& part : std::span(parts).subspan(1)) {
    const size_t digit = part.find_first_of("0123456789.");
    const Option* key = find_option(keys, part.substr(0, digit));
    if (key == nullptr || digit == std::string::npos)
      refuse("'{}' is not one of {}, followed by a number", excerpt(part), list_names(keys));
    if (!seen.insert(key).second) refuse("{} is given twice; keep one", key->name);
    assign(*key, part.substr(digit), key->name);
    if (key->name == "inc" && increasing == 0)
      refuse("timm takes inc0 for inc1, so it is ambiguous; write inc1, or leave it out");
  }
  parsed.increasing = increasing == 1;
  return parsed;
}

}  // namespace isotrain
