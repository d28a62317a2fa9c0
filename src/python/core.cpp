// isotrain._core: the public C++ interface, as Python sees it. The modules beside it add the types
// and the keyword arguments that users meet.

#include <isotrain/isotrain.h>
#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include <chrono>
#include <cstdlib>
#include <future>
#include <mutex>

#include "bindings.h"

namespace isotrain {
namespace {

using Floats = Array<float>;
/// As os.fsencode gives them.
using Paths = std::vector<nb::bytes>;

constexpr std::chrono::milliseconds kSignalPeriod(20);

using isotrain::raw;

tools::Flags raw(const Paths& words) {
  tools::Flags flags;
  for (const nb::bytes& word : words) flags.push_back(raw(word));
  return flags;
}

/// A message may quote a path that is not UTF-8.
nb::object decoded(const std::string& text) {
  return nb::steal(PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "backslashreplace"));
}

/// MPI can be started only once, so the world lives until the process ends. A process that fails
/// must not wait for the others there: its launcher ends them.
const World& world() {
  static auto* const kWorld = [] {  // NOLINT(cppcoreguidelines-avoid-non-const-global-variables)
    auto made = std::make_unique<World>(World::launched());
    ::on_exit(
        [](int status, void* held) {
          if (status == 0) std::default_delete<World>()(static_cast<World*>(held));
        },
        made.get());
    return made.release();
  }();
  return *kWorld;
}

/// Runs `work` on a thread of its own, without the GIL. If a signal's handler raises, as Ctrl-C's
/// does, the work is stopped first.
template <class Work>
auto interruptibly(const Work& work) {
  std::stop_source stop;  // NOLINT(misc-const-correctness)
  auto done = std::async(std::launch::async, work, stop.get_token());
  const auto has_ended = [&] {
    const nb::gil_scoped_release release;
    return done.wait_for(kSignalPeriod) == std::future_status::ready;
  };
  while (!has_ended()) {
    if (PyErr_CheckSignals() == 0) continue;
    const nb::python_error raised;
    stop.request_stop();
    while (!has_ended()) continue;
    try {
      done.get();
    } catch (const std::exception& error) {
      PySys_FormatStderr("isotrain: %s\n", error.what());
    }
    throw nb::python_error(raised);
  }
  return done.get();
}

/// An object that Python's threads take turns on, without the GIL.
template <class T>
class Shared {
 public:
  explicit Shared(T object) : object_(std::move(object)) {}

  template <class Call, class... Arguments>
  auto operator()(const Call& call, const Arguments&... arguments) {
    const nb::gil_scoped_release release;
    const std::scoped_lock lock(turn_);
    return std::invoke(call, object_, arguments...);
  }

 private:
  T object_;
  std::mutex turn_;
};

template <class Error>
nb::object define_error(nb::module_& module, const char* name, nb::handle base) {
  const nb::object type =
      nb::steal(PyErr_NewException((std::string("isotrain.") + name).c_str(), base.ptr(), nullptr));
  module.attr(name) = type;
  nb::register_exception_translator(
      [](const std::exception_ptr& thrown, void* raised) {
        try {
          std::rethrow_exception(thrown);
        } catch (const Error& error) {
          PyErr_SetObject(static_cast<PyObject*>(raised), decoded(error.what()).ptr());
        }
      },
      type.ptr());
  return type;
}

nb::list all_decoded(const std::vector<std::string>& texts) {
  nb::list list;
  for (const std::string& text : texts) list.append(decoded(text));
  return list;
}

nb::tuple to_python(const tools::Report& report) {
  return nb::make_tuple(decoded(report.text), decoded(report.json), all_decoded(report.warnings));
}

nb::dict to_python(const tools::RunLog::Columns& columns) {
  nb::dict arrays;
  for (const auto& [name, column] : columns)
    arrays[name.c_str()] = std::visit([](const auto& values) { return to_numpy(values); }, column);
  return arrays;
}

nb::tuple to_python(const tools::RunLog& log) {
  nb::dict tensors;
  for (const auto& [group, table] : log.tensors)
    tensors[group.c_str()] = nb::make_tuple(table.names, to_python(table.arrays));
  return nb::make_tuple(to_python(log.train), to_python(log.eval), to_python(log.memory),
                        std::vector{log.job, log.layout, log.environment}, log.class_names,
                        log.planned_steps, log.finished, tensors);
}

nb::tuple to_python(LabelledBatch batch) {
  return nb::make_tuple(to_numpy(std::move(batch.inputs)), to_numpy(std::move(batch.labels)));
}

void define_tools(nb::module_& module) {
  using Stop = const std::stop_token&;
  module.def("simulate", [](const Paths& words) {
    return to_python(
        interruptibly([flags = raw(words)](Stop stop) { return tools::simulate(flags, stop); }));
  });
  module.def("train", [](const Paths& words) {
    return to_python(interruptibly([flags = raw(words), &ranks = world()](Stop stop) {
      return tools::train(flags, ranks, stop);
    }));
  });
  module.def("check", [](const Paths& words) {
    const tools::Verdict verdict =
        interruptibly([flags = raw(words)](Stop stop) { return tools::check(flags, stop); });
    return nb::make_tuple(to_python(verdict), verdict.identical, verdict.agree);
  });
  module.def("read_log", [](const nb::bytes& path) {
    return to_python(
        interruptibly([file = raw(path)](Stop /*stop*/) { return tools::read_log(file); }));
  });
  module.def("is_root", [] { return world().is_root(); });
}

void define_model_file(nb::module_& module) {
  nb::class_<ModelFile>(module, "ModelFile")
      .def("__init__",
           [](ModelFile* self, const std::string& text,
              const std::map<std::string, Floats>& arrays) {
             // The arrays stay Python's, and are copied one at a time.
             const auto lookup =
                 [arrays](const std::string& name) -> std::optional<std::vector<float>> {
               if (!arrays.contains(name)) return std::nullopt;
               const std::span values = span_of(arrays.at(name));
               return std::vector(values.begin(), values.end());
             };
             std::construct_at(self, text, arrays.empty() ? ModelFile::Weights() : lookup);
           })
      .def_static("open", [](const nb::bytes& path,
                             int seq_len) { return ModelFile::open(raw(path), seq_len); })
      .def("text", &ModelFile::text)
      .def("save", [](const ModelFile& self, const nb::bytes& folder, bool overwrite) {
        const std::string path = raw(folder);
        const nb::gil_scoped_release release;
        self.save(path, overwrite);
      });
}

Weights weights_of(bool average) { return average ? Weights::Average : Weights::Trained; }

void define_session(nb::module_& module) {
  nb::enum_<Loss>(module, "Loss")
      .value("cross_entropy", Loss::CrossEntropy)
      .value("squared_error", Loss::SquaredError)
      .value("sum", Loss::Sum)
      .value("soft_cross_entropy", Loss::SoftCrossEntropy)
      .value("binary_cross_entropy", Loss::BinaryCrossEntropy)
      .value("custom", Loss::Custom);
  using Self = Shared<Session>;
  const auto step = [](Self& self, const Floats& inputs, const auto&... labels) {
    const StepReport done =
        self([&](Session& session) { return session.step(span_of(inputs), span_of(labels)...); });
    return std::tuple(done.loss, done.correct, done.gradient_norm, done.loss_scale, done.skipped,
                      done.digest);
  };
  const auto at_path = [](auto call) {
    return [call](Self& self, const nb::bytes& path) { self(call, raw(path)); };
  };
  nb::class_<Self>(module, "Session")
      .def("__init__",
           [](Self* self, const ModelFile& model, Loss loss, const Paths& words,
              const std::string& device, const std::vector<int>& other_batch_sizes,
              const std::string& kernels, int ignore_index,
              const std::vector<float>& class_weights) {
             const World& ranks = world();
             const Settings settings{"", "", device, other_batch_sizes, kernels, raw(words)};
             ModelDefinition definition = model.definition(loss);
             definition.ignore_index = ignore_index;
             definition.class_weights = class_weights;
             definition.labels_each_place = true;
             const nb::gil_scoped_release release;
             std::construct_at(self, Session(definition, settings, ranks));
           })
      .def("step_on_labels",
           [step](Self& self, const Floats& inputs, const Array<int>& labels) {
             return step(self, inputs, labels);
           })
      .def("step_on_targets", [step](Self& self, const Floats& inputs,
                                     const Floats& targets) { return step(self, inputs, targets); })
      .def("step", [step](Self& self, const Floats& inputs) { return step(self, inputs); })
      .def(
          "set_learning_rate",
          [](Self& self, std::optional<double> rate) { self(&Session::set_learning_rate, rate); },
          nb::arg("rate").none())
      .def("predict",
           [](Self& self, const Floats& inputs, bool average) {
             return to_numpy(self(&Session::predict, span_of(inputs), weights_of(average)));
           })
      .def("names", [](Self& self) { return self(&Session::names); })
      .def("shape", [](Self& self, const std::string& name) { return self(&Session::shape, name); })
      .def("weight",
           [](Self& self, const std::string& name, bool average) {
             return to_numpy(self(&Session::weight, name, weights_of(average)));
           })
      .def("gradient",
           [](Self& self, const std::string& name) {
             return to_numpy(self(&Session::gradient, name));
           })
      .def("set_weight",
           [](Self& self, const std::string& name, const Floats& values, bool average) {
             self(&Session::set_weight, name, span_of(values), weights_of(average));
           })
      .def("steps", [](Self& self) { return self(&Session::steps); })
      .def("updates", [](Self& self) { return self(&Session::updates); })
      .def("save_checkpoint", at_path(&Session::save_checkpoint))
      .def("load_checkpoint", at_path(&Session::load_checkpoint))
      .def("write_log", at_path(&Session::write_log));
}

void define_data_loader(nb::module_& module) {
  using Self = Shared<DataLoader>;
  nb::class_<Self>(module, "DataLoader")
      .def("__init__",
           [](Self* self, const Paths& words) {
             const tools::Flags flags = raw(words);
             const nb::gil_scoped_release release;
             std::construct_at(self, DataLoader(flags));
           })
      .def("shape",
           [](Self& self) {
             const SampleShape shape = self(&DataLoader::shape);
             return std::tuple(shape.height, shape.width, shape.channels);
           })
      .def("classes", [](Self& self) { return self(&DataLoader::classes); })
      .def("class_names", [](Self& self) { return self(&DataLoader::class_names); })
      .def("warnings", [](Self& self) { return all_decoded(self(&DataLoader::warnings)); })
      .def("steps_per_epoch", [](Self& self) { return self(&DataLoader::steps_per_epoch); })
      .def("batch_sizes", [](Self& self) { return self(&DataLoader::batch_sizes); })
      .def("test_batches", [](Self& self) { return self(&DataLoader::test_batches); })
      .def("training_batch",
           [](Self& self, std::int64_t step) {
             return to_python(self(&DataLoader::training_batch, step));
           })
      .def("test_batch", [](Self& self, std::int64_t index) {
        return to_python(self(&DataLoader::test_batch, index));
      });
}

}  // namespace
}  // namespace isotrain

NB_MODULE(_core, module) {  // NOLINT(performance-unnecessary-value-param)
  using namespace isotrain;
  module.attr("version") = std::string(kVersion);
  define_error<InputError>(module, "InputError", PyExc_ValueError);
  // The one that is defined last is tried first.
  define_error<Stopped>(module, "Stopped",
                        define_error<RunError>(module, "RunError", PyExc_RuntimeError));
  define_tools(module);
  define_model_file(module);
  define_session(module);
  define_data_loader(module);
  define_recording(module);
}
