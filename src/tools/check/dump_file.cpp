#include "tools/check/dump_file.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "base/errors.h"
#include "base/text.h"
#include "io/hdf5_file.h"

namespace isotrain {

namespace {

struct TensorDifference {
  std::string name;
  int64_t elements = 0;
  int64_t differing = 0;
  std::string example;
  double share_of_norm = 0;
};

TensorDifference compare_tensor(const Hdf5File& reference, const Hdf5File& other,
                                const std::string& group, const std::string& name) {
  std::vector<float> a, b;
  reference.read(group + name, a);
  other.read(group + name, b);
  if (a.size() != b.size())
    refuse("{} has two sizes in {} and {}; rerun both", name, reference.path(), other.path());
  TensorDifference found{name, std::ssize(a), 0, "", 0};
  double norm = 0;
  double error = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    norm += std::pow(std::max(std::abs(a[i]), std::abs(b[i])), 2.0);
    if (std::bit_cast<uint32_t>(a[i]) == std::bit_cast<uint32_t>(b[i])) continue;
    error += std::pow(double{a[i]} - b[i], 2.0);
    if (found.differing++ == 0)
      found.example = fmt::format("element {} is {} against {}", i, a[i], b[i]);
  }
  found.share_of_norm = norm > 0 ? std::sqrt(error / norm) : 0;
  return found;
}

/// `names` are in the order in which the tensors come about.
std::vector<std::string> compare_group(const Hdf5File& reference, const Hdf5File& other,
                                       const char* group, const std::vector<std::string>& names,
                                       const char* noun, const char* order) {
  std::vector<TensorDifference> differences;
  int64_t tensors = 0;
  for (const std::string& name : names) {
    if (!reference.has(group + name)) continue;
    ++tensors;
    TensorDifference found = compare_tensor(reference, other, group, name);
    if (found.differing > 0) differences.push_back(std::move(found));
  }
  if (differences.empty()) return {};
  const TensorDifference& first = differences.front();
  const TensorDifference furthest =
      std::ranges::max(differences, {}, &TensorDifference::share_of_norm);
  return {fmt::format("the reruns differ in {} of {}", differences.size(), counted(tensors, noun)),
          fmt::format("the first {} is {}, in {} of {}: {}", order, first.name, first.differing,
                      counted(first.elements, "element"), first.example),
          fmt::format("the furthest apart is {}, by {:.1e} of its norm", furthest.name,
                      furthest.share_of_norm)};
}

}  // namespace

std::vector<std::string> compare_dumps(const Path& reference, const Path& other) {
  const Hdf5File first = Hdf5File::open(reference);
  const Hdf5File second = Hdf5File::open(other);
  std::vector<std::string> lines;
  for (const Hdf5File* file : {&first, &second}) {
    int64_t departure = 0;
    file->get_attribute("departs_at_step", departure);
    if (departure == 0) continue;
    lines.push_back(fmt::format(
        "the rerun of {} leaves its own log at step {}: its environment or its hardware has "
        "changed, or it does not repeat",
        file == &first ? "the reference" : "this run", departure));
  }
  std::string listed;
  first.get_attribute("names", listed);
  const std::vector<std::string> names = split(listed, '\n');
  std::vector<std::string> found =
      compare_group(first, second, kDumpedGradients, {names.rbegin(), names.rend()}, "gradient",
                    "from the output");
  if (found.empty())
    found = compare_group(first, second, kDumpedWeights, names, "weight", "from the input");
  if (found.empty()) found = {"the reruns have equal gradients and weights"};
  lines.insert(lines.end(), found.begin(), found.end());
  return lines;
}

}  // namespace isotrain
