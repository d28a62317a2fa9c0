#include "sim/output/shortlist.h"

#include <map>

#include "base/text.h"

namespace isotrain {
namespace {

constexpr int kMostVariants = 6;
constexpr size_t kMostPlaces = 20;

std::string mesh_of(const Contender& contender) {
  std::string mesh;
  for (const std::string& field : split(contender.layout, ',')) {
    if (field.starts_with("tp=") || field.starts_with("pp=")) mesh += field;
  }
  return mesh;
}

}  // namespace

std::vector<size_t> shortlist(const std::vector<Contender>& all) {
  std::vector<size_t> places;
  std::map<std::string, int> shown;
  for (size_t i = 0; i < all.size() && places.size() < kMostPlaces; ++i) {
    if (i > 0 && all[i].fits && all[i].step_seconds == all[i - 1].step_seconds)
      continue;  // the same plan, spelled in another way
    const std::string mesh = mesh_of(all[i]);
    if (++shown[mesh] <= (mesh == mesh_of(all[0]) ? kMostVariants : 1)) places.push_back(i);
  }
  return places;
}

}  // namespace isotrain
