#include "tools/dump/tensor_dump.h"

#include <exception>

#include "base/errors.h"
#include "base/text.h"
#include "comm/agreement.h"
#include "io/hdf5_file.h"
#include "runtime/tensors.h"
#include "tools/check/dump_file.h"
#include "train/train_engine.h"

namespace isotrain {
namespace {

/// The first step, from 1, in which a rerun is not its original; 0 if there is none.
int64_t first_departure(const Log& rerun, const Log& original) {
  for (int64_t i = 0; i < rerun.steps(); ++i) {
    if (rerun.train.digest[i] != original.train.digest.at(i) ||
        rerun.train.grad_digest[i] != original.train.grad_digest.at(i))
      return i + 1;
  }
  return 0;
}

}  // namespace

void write_dump(const Path& path, TrainEngine& engine, const Log& original) {
  const Executor& executor = engine.executor();
  const std::vector<Parameter>& parameters = executor.plan().network->parameters;
  int taken = 0;
  const auto tensor = [&](int piece) {
    const bool of_gradient = piece % 2 == 1;
    taken = piece + 1;
    if (of_gradient && !parameters[piece / 2].trains()) return std::vector<float>();
    return read_tensor(executor,
                       {piece / 2, of_gradient ? TensorId::Kind::Gradient : TensorId::Kind::Value});
  };
  const auto fill = [&](const Path& temporary) {
    Hdf5File file = Hdf5File::create(temporary);
    std::vector<std::string> names;
    for (int piece = 0; piece < 2 * count_of(parameters); ++piece) {
      const Parameter& parameter = parameters[piece / 2];
      if (piece % 2 == 0) names.push_back(parameter.name);
      if (const std::vector<float> values = tensor(piece); !values.empty())
        file.write((piece % 2 == 0 ? kDumpedWeights : kDumpedGradients) + parameter.name, values,
                   parameter.dims);
    }
    file.set_attribute("format_version", kDumpFormatVersion);
    file.set_attribute("names", join(names, "\n"));
    file.set_attribute("step", engine.log().steps());
    file.set_attribute("departs_at_step", first_departure(engine.log(), original));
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

}  // namespace isotrain
