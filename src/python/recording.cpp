// What isotrain.Recorder needs of the library.

#include <isotrain/isotrain.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings.h"

namespace isotrain {

namespace {

using Arrays = std::map<std::string, nb::ndarray<nb::ro, nb::c_contig, nb::device::cpu>>;

/// The digest of each summary, and the sums of their squares and of their sketches.
nb::tuple totals_of(const std::vector<TensorSummary>& summaries) {
  std::vector<std::uint64_t> digests;
  digests.reserve(summaries.size());
  std::vector<double> figures(1 + kSketchSize);
  for (const TensorSummary& summary : summaries) {
    digests.push_back(summary.digest);
    figures[0] += summary.squares;
    for (size_t i = 0; i < kSketchSize; ++i) figures[1 + i] += summary.sketch.at(i);
  }
  return nb::make_tuple(to_numpy(std::move(digests)), to_numpy(std::move(figures)));
}

/// `values` are so many tensors, which are laid out alike.
template <class T>
nb::tuple summarize_each(const Array<T>& values, const Array<std::int64_t>& starts,
                         size_t tensors) {
  std::vector<TensorSummary> summaries(tensors);
  {
    const nb::gil_scoped_release release;
    const size_t length = values.size() / std::max<size_t>(tensors, 1);
    for (size_t i = 0; i < tensors; ++i)
      summaries[i] = summarize(span_of(values).subspan(i * length, length), span_of(starts));
  }
  return totals_of(summaries);
}

tools::RunLog::Columns columns_of(const Arrays& arrays) {
  tools::RunLog::Columns columns;
  for (const auto& entry : arrays) {
    const auto take_if = [&]<class T>(T /*zero*/) {
      const auto* first = static_cast<const T*>(entry.second.data());
      if (entry.second.dtype() == nb::dtype<T>())
        columns[entry.first] = std::vector(first, first + entry.second.size());
    };
    take_if(double{});
    take_if(std::int64_t{});
    take_if(std::uint64_t{});
  }
  return columns;
}

void write_recorded_log(
    const nb::bytes& file, const Arrays& train, const Arrays& memory,
    const std::vector<std::string>& texts, bool finished,
    const std::map<std::string, std::pair<std::vector<std::string>, Arrays>>& tensors) {
  tools::RunLog log{columns_of(train),
                    {},
                    columns_of(memory),
                    texts.at(0),
                    texts.at(1),
                    texts.at(2),
                    {},
                    static_cast<std::int64_t>(train.at("loss").size()),
                    finished};
  for (const auto& [group, table] : tensors)
    log.tensors[group] = {table.first, columns_of(table.second)};
  const std::string path = raw(file);
  const nb::gil_scoped_release release;
  tools::write_log(path, log);
}

}  // namespace

void define_recording(nb::module_& module) {
  module.attr("sketch_size") = kSketchSize;
  module.def("summarize", summarize_each<float>);
  module.def("summarize", summarize_each<double>);
  module.def("write_log", write_recorded_log);
}

}  // namespace isotrain
