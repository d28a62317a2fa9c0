#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include <memory>
#include <span>
#include <string>
#include <vector>

namespace isotrain {

namespace nb = nanobind;

template <class T>
using Array = nb::ndarray<const T, nb::c_contig, nb::device::cpu>;

inline std::string raw(const nb::bytes& bytes) { return {bytes.c_str(), bytes.size()}; }

template <class T>
std::span<const T> span_of(const Array<T>& array) {
  return {array.data(), array.size()};
}

template <class T>
nb::object to_numpy(std::vector<T> values) {
  const size_t size = values.size();
  values.reserve(1);  // an empty array too needs an address
  auto held = std::make_unique<std::vector<T>>(std::move(values));
  T* data = held->data();
  const nb::capsule owner(held.release(), [](void* vector) noexcept {
    std::default_delete<std::vector<T>>()(static_cast<std::vector<T>*>(vector));
  });
  return nb::ndarray<nb::numpy, T>(data, {size}, owner).cast();
}

void define_recording(nb::module_& module);

}  // namespace isotrain
