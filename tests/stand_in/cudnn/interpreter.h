#pragma once

#include <array>
#include <span>

#include "tests/stand_in/cudnn/descriptor.h"
#include "tests/stand_in/matrices.h"

namespace isotrain::stand_in {

/// A tensor descriptor of four axes, with the address that a variant pack gives its id.
struct BoundTensor {
  int64_t id = 0;
  DType type = DType::F32;
  std::array<int64_t, 4> dims{1, 1, 1, 1}, strides{};
  std::byte* start = nullptr;  ///< null if it is virtual or passed by value
  std::optional<float> constant = {};
  bool tf32 = false;

  size_t bytes() const;
  /// The matrix over two axes, at `index` of the others. An axis of length 1 is broadcast.
  Strided matrix(int row_axis, int column_axis, std::array<int64_t, 4> index) const;
};

/// Carries out an operation graph with plain loops, knowing only its descriptors: a convolution, or
/// the operations of attention.
class Interpreter {
 public:
  /// Checks the addresses, and reads what is passed by value.
  Interpreter(Descriptor::Shared graph, const Descriptor& pack, std::span<std::byte> workspace,
              bool tensor_cores);

  /// See `sample_graphs`.
  void run(bool sampled) const;

  /// Adds 1 to the last element of the last tensor that the backend has named, which is a result.
  void spoil_last_result() const;

  /// Of all tensors in memory outside the workspace.
  int64_t operand_bytes(std::span<const std::byte> workspace) const {
    int64_t bytes = 0;
    for (const auto& [id, each] : tensors_) {
      if (each.start == nullptr ||
          (each.start >= workspace.data() && each.start < workspace.data() + workspace.size()))
        continue;
      bytes += each.dims[0] * each.dims[1] * each.dims[2] * each.dims[3] * bytes_of(each.type);
    }
    return bytes;
  }

  const BoundTensor& tensor(const Descriptor& operation, Descriptor::Name name) const {
    return tensors_.at(operation.child(name).value(CUDNN_ATTR_TENSOR_UNIQUE_ID));
  }

 private:
  Descriptor::Shared graph_;
  std::map<int64_t, BoundTensor> tensors_;
};

bool is_convolution(const Descriptor& operation);
void run_convolution(const Interpreter& graph, const Descriptor& operation, bool sampled);

/// Operations that treat each head of each sample by itself.
void run_by_heads(const Interpreter& graph, std::span<const Descriptor::Shared> operations,
                  int64_t sample, int64_t head);

}  // namespace isotrain::stand_in
