#pragma once

#include <cudnn.h>

#include <cstring>
#include <map>
#include <memory>
#include <vector>

#include "tests/stand_in/rules.h"

namespace isotrain::stand_in {

/// A copy of all that the real cuDNN has been told about one of its descriptors.
struct Descriptor {
  using Name = cudnnBackendAttributeName_t;
  using Shared = std::shared_ptr<const Descriptor>;

  cudnnBackendDescriptorType_t type;
  cudnnBackendDescriptor_t original = nullptr;
  std::map<Name, std::vector<char>> bytes = {};
  std::map<Name, std::vector<Shared>> children = {};

  template <class T = std::int64_t>
  std::vector<T> values(Name name) const {
    const auto found = bytes.find(name);
    if (found == bytes.end()) return {};
    require(found->second.size() % sizeof(T) == 0, "an attribute of cuDNN has its own type");
    std::vector<T> all(found->second.size() / sizeof(T));
    std::memcpy(static_cast<void*>(all.data()), found->second.data(), found->second.size());
    return all;
  }

  template <class T = std::int64_t>
  T value(Name name) const {
    return values<T>(name).at(0);
  }

  bool flag(Name name) const { return bytes.contains(name) && value<char>(name) != 0; }
  const Descriptor& child(Name name) const { return *children.at(name).at(0); }
};

}  // namespace isotrain::stand_in
