#include "tests/stand_in/cudnn/interpreter.h"

#include <algorithm>

#include "tests/stand_in/memory.h"

namespace isotrain::stand_in {

namespace {

DType type_of(cudnnDataType_t type, bool is_virtual) {
  if (type == CUDNN_DATA_BFLOAT16) return DType::BF16;
  if (is_virtual && (type == CUDNN_DATA_INT32 || type == CUDNN_DATA_BOOLEAN)) return DType::F32;
  require(type == CUDNN_DATA_HALF || type == CUDNN_DATA_FLOAT, "a tensor holds fp32, fp16 or bf16");
  return type == CUDNN_DATA_HALF ? DType::F16 : DType::F32;
}

BoundTensor bind(const Descriptor& described, const Descriptor& pack) {
  BoundTensor tensor{described.value(CUDNN_ATTR_TENSOR_UNIQUE_ID),
                     type_of(described.value<cudnnDataType_t>(CUDNN_ATTR_TENSOR_DATA_TYPE),
                             described.flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL))};
  const std::vector<int64_t> dims = described.values(CUDNN_ATTR_TENSOR_DIMENSIONS);
  require(dims.size() <= tensor.dims.size(), "the stand-in's tensors have at most four axes");
  std::ranges::copy_backward(dims, tensor.dims.end());
  std::ranges::copy_backward(described.values(CUDNN_ATTR_TENSOR_STRIDES), tensor.strides.end());
  if (described.flag(CUDNN_ATTR_TENSOR_IS_VIRTUAL)) return tensor;

  const std::vector<int64_t> ids = pack.values(CUDNN_ATTR_VARIANT_PACK_UNIQUE_IDS);
  require(std::ranges::count(ids, tensor.id) == 1,
          "a variant pack has one address for each tensor");
  std::byte* const address = pack.values<std::byte*>(CUDNN_ATTR_VARIANT_PACK_DATA_POINTERS)
                                 .at(std::ranges::find(ids, tensor.id) - ids.begin());
  if (described.flag(CUDNN_ATTR_TENSOR_IS_BY_VALUE)) {
    require(place_of(address, tensor.bytes()) != Place::Device, "a tensor by value is on the host");
    tensor.constant = Strided{tensor.type, address, 1, 1, 1, 1}.read().values[0];
    return tensor;
  }
  require_on_device(address, tensor.bytes(), described.value(CUDNN_ATTR_TENSOR_BYTE_ALIGNMENT),
                    "a tensor of cuDNN");
  tensor.start = address;
  return tensor;
}

}  // namespace

size_t BoundTensor::bytes() const {
  int64_t last = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis) last += (dims[axis] - 1) * strides[axis];
  return (last + 1) * bytes_of(type);
}

Strided BoundTensor::matrix(int row_axis, int column_axis, std::array<int64_t, 4> index) const {
  int64_t offset = 0;
  for (size_t axis = 0; axis < dims.size(); ++axis)
    offset += dims[axis] == 1 ? 0 : index[axis] * strides[axis];
  return {type,
          start + offset * bytes_of(type),
          dims[row_axis],
          dims[column_axis],
          strides[row_axis],
          strides[column_axis],
          tf32};
}

Interpreter::Interpreter(Descriptor::Shared graph, const Descriptor& pack,
                         std::span<std::byte> workspace, bool tensor_cores)
    : graph_(std::move(graph)) {
  for (const Descriptor::Shared& operation : graph_->children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS)) {
    for (const auto& [name, children] : operation->children) {
      if (children.at(0)->type != CUDNN_BACKEND_TENSOR_DESCRIPTOR) continue;
      BoundTensor tensor = bind(*children[0], pack);
      tensor.tf32 = tensor_cores && tensor.type == DType::F32 && is_convolution(*operation);
      require(tensor.start == nullptr ||
                  !overlap(tensor.start, tensor.bytes(), workspace.data(), workspace.size()),
              "cuDNN's workspace overlaps no tensor");
      tensors_.emplace(tensor.id, tensor);
    }
  }
}

void Interpreter::spoil_last_result() const {
  // The backend numbers its operands from 1, and the frontend's own tensors come after them.
  int64_t id = 1;
  while (tensors_.contains(id + 1) && tensors_.at(id + 1).start != nullptr) ++id;
  const BoundTensor& tensor = tensors_.at(id);
  const Strided last{
      tensor.type, tensor.start + tensor.bytes() - bytes_of(tensor.type), 1, 1, 1, 1};
  Dense value = last.read();
  value.values[0] += 1;
  last.write(value);
}

void Interpreter::run(bool sampled) const {
  const std::vector<Descriptor::Shared>& operations =
      graph_->children.at(CUDNN_ATTR_OPERATIONGRAPH_OPS);
  if (operations.size() == 1 && is_convolution(*operations[0]))
    return run_convolution(*this, *operations[0], sampled);
  int64_t samples = 1;
  int64_t heads = 1;
  for (const auto& [id, tensor] : tensors_) {
    samples = std::max(samples, tensor.dims[0]);
    heads = std::max(heads, tensor.dims[1]);
  }
  for (int64_t i = sampled ? samples * heads - 1 : 0; i < samples * heads; ++i)
    run_by_heads(*this, operations, i / heads, i % heads);
}

}  // namespace isotrain::stand_in
