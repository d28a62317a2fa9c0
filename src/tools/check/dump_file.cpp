#include "tools/check/dump_file.h"

#include <algorithm>

#include "base/errors.h"
#include "base/text.h"
#include "io/hdf5_file.h"
#include "tools/check/tensor_difference.h"

namespace isotrain {

namespace {

TensorDifference compare_tensor(const Hdf5File& reference, const Hdf5File& other,
                                const std::string& group, const std::string& name) {
  std::vector<float> a, b;
  reference.read(group + name, a);
  other.read(group + name, b);
  if (a.size() != b.size())
    refuse("{} has two sizes in {} and {}; rerun both", name, reference.path(), other.path());
  TensorDifference found;
  found.add({"F32", std::as_bytes(std::span(a))}, {"F32", std::as_bytes(std::span(b))});
  return found;
}

/// `names` are in the order in which the tensors come about.
std::vector<std::string> compare_group(const Hdf5File& reference, const Hdf5File& other,
                                       const char* group, const std::vector<std::string>& names,
                                       const char* noun, const char* order) {
  std::vector<std::pair<std::string, TensorDifference>> differences;
  int64_t tensors = 0;
  for (const std::string& name : names) {
    if (!reference.has(group + name)) continue;
    ++tensors;
    TensorDifference found = compare_tensor(reference, other, group, name);
    if (found.differing() > 0) differences.emplace_back(name, std::move(found));
  }
  if (differences.empty()) return {};
  const auto& [name, first] = differences.front();
  const auto furthest =
      std::ranges::max(differences, {}, [](const auto& each) { return each.second.distance(); });
  return {fmt::format("the reruns differ in {} of {}", differences.size(), counted(tensors, noun)),
          fmt::format("the first {} is {}, in {} of {}: {}", order, name, first.differing(),
                      counted(first.elements(), "element"), first.example()),
          fmt::format("the furthest apart is {}, by {:.1e} of its norm", furthest.first,
                      furthest.second.distance())};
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
