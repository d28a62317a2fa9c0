#include "check/tensor_dump.h"

#include <bit>
#include <cmath>
#include <exception>

#include "comm/agreement.h"
#include "exec/learner.h"
#include "exec/tensors.h"
#include "io/hdf5_file.h"

namespace isotrain {
namespace {

constexpr int64_t kDumpFormatVersion = 1;
constexpr const char* kGradients = "/gradients/";
constexpr const char* kWeights = "/weights/";

/// The first step, from 1, in which a rerun is not its original; 0 if there is none.
int64_t first_departure(const Log& rerun, const Log& original) {
  for (int64_t i = 0; i < rerun.steps(); ++i) {
    if (rerun.train.digest[i] != original.train.digest.at(i) ||
        rerun.train.grad_digest[i] != original.train.grad_digest.at(i))
      return i + 1;
  }
  return 0;
}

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

void write_dump(const Path& path, Learner& learner, const Log& original) {
  const Executor& executor = learner.executor();
  const std::vector<Parameter>& parameters = executor.plan().network->parameters;
  int taken = 0;
  const auto tensor = [&](int piece) {
    const Facet facet = piece % 2 == 0 ? Facet::Value : Facet::Gradient;
    taken = piece + 1;
    if (facet == Facet::Gradient && parameters[piece / 2].statistic) return std::vector<float>();
    return read_tensor(executor, piece / 2, facet);
  };
  const auto fill = [&](const Path& temporary) {
    Hdf5File file = Hdf5File::create(temporary);
    std::vector<std::string> names;
    for (int piece = 0; piece < 2 * count_of(parameters); ++piece) {
      const Parameter& parameter = parameters[piece / 2];
      if (piece % 2 == 0) names.push_back(parameter.name);
      if (const std::vector<float> values = tensor(piece); !values.empty())
        file.write((piece % 2 == 0 ? kWeights : kGradients) + parameter.name, values,
                   parameter.dims);
    }
    file.set_attribute("format_version", kDumpFormatVersion);
    file.set_attribute("names", join(names, "\n"));
    file.set_attribute("step", learner.log().steps());
    file.set_attribute("departs_at_step", first_departure(learner.log(), original));
    file.close();
  };
  std::exception_ptr failure;
  try {
    if (executor.transport().is_root()) replace_file(path, fill);
  } catch (const std::exception&) {
    failure = std::current_exception();
  }
  // The others send everything, and after a failure the root must still take it.
  while (taken < 2 * count_of(parameters)) tensor(taken);
  together(executor.transport(), [&] {
    if (failure) std::rethrow_exception(failure);
  });
}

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
  std::vector<std::string> found = compare_group(
      first, second, kGradients, {names.rbegin(), names.rend()}, "gradient", "from the output");
  if (found.empty())
    found = compare_group(first, second, kWeights, names, "weight", "from the input");
  if (found.empty()) found = {"the reruns have equal gradients and weights"};
  lines.insert(lines.end(), found.begin(), found.end());
  return lines;
}

}  // namespace isotrain
