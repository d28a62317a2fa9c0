#include "backend/cuda/cudnn_graphs.h"

#include <nvrtc.h>

#include <cmath>
#include <unordered_map>

#include "backend/cuda/check.h"
#include "backend/cuda/cudnn_engines.h"
#include "ir/scratch/attention.h"
#include "ir/scratch/workspace.h"

namespace isotrain::cuda {

namespace {

using Tensor = std::shared_ptr<fe::graph::Tensor_attributes>;

/// cuDNN documents fused attention for heads up to this width, from Ampere to Blackwell.
constexpr int64_t kWidestSureHead = 128;

void check(cudnnStatus_t status, const char* what) {
  if (status != CUDNN_STATUS_SUCCESS)
    fail("cuDNN failed in {}: {}", what, cudnnGetErrorString(status));
}

fe::DataType_t type_of(DType type) {
  if (type == DType::BF16) return fe::DataType_t::BFLOAT16;
  return type == DType::F16 ? fe::DataType_t::HALF : fe::DataType_t::FLOAT;
}

/// cuDNN's four axes, and the distances along them in elements.
struct FusedOperand {
  std::vector<int64_t> dims, strides;
  DType type;
  bool is_shared = false;  ///< by all samples
};

/// A weight's axes are those of an image, with its outputs for the samples.
FusedOperand channels_last(const Shape& shape) {
  return {{shape.n, shape.c, shape.h, shape.w},
          {shape.h * shape.w * shape.c, 1, shape.w * shape.c, shape.c},
          shape.type};
}

/// A graph of one operation, whose tensors lie in a call's operands.
class Operation {
 public:
  Operation(Owned<cudnnHandle_t> handle, const Op& op, const Signature& tiles,
            const std::string& part = "")
      : handle_(std::move(handle)),
        workspace_bytes_(op.workspace_bytes(tiles, DeviceKind::Cuda)),
        graph_(std::make_shared<EngineGraph>(fmt::format("{} of {} and {}{}", op.describe(),
                                                         to_string(tiles.inputs[0]),
                                                         to_string(tiles.outputs[0]), part))) {
    graph_->set_io_data_type(type_of(tiles.inputs[0].type))
        .set_intermediate_data_type(fe::DataType_t::FLOAT)
        .set_compute_data_type(fe::DataType_t::FLOAT);
  }

  EngineGraph& graph() const { return *graph_; }

  Tensor input(const FusedOperand& view, int operand, int64_t offset_bytes = 0) {
    fe::graph::Tensor_attributes tensor;
    bind(tensor, view, {false, operand, offset_bytes});
    return graph_->tensor(tensor);
  }

  void output(const Tensor& tensor, const FusedOperand& view, int operand,
              int64_t offset_bytes = 0) {
    bind(tensor->set_output(true), view, {true, operand, offset_bytes});
  }

  /// Returns whether it has an engine. See `EngineDemands`. `trial(workspace's bytes, launch)` says
  /// whether one is right.
  bool prepare(EngineDemands demands, EngineRequest& choice, Trials& trials,
               const std::function<bool(int64_t, const Launch&)>& trial) const {
    const auto leave_stream = [&] {  // which may be gone
      check(cudnnSetStream(handle_.get(), nullptr), "cudnnSetStream");
    };
    demands.workspace_bytes = workspace_bytes_;
    demands.place = choice.place;
    demands.is_right = [&](const std::string& engine) {
      const bool right = trials.passes(graph_->subject(), "cuDNN " + engine, choice,
                                       [&] { return trial(workspace_bytes_, *this); });
      leave_stream();
      return right;
    };
    leave_stream();
    if (!graph_->choose(handle_.get(), demands)) {
      choice.fall_back(graph_->objection());
      return false;
    }
    choice.add("cuDNN " + graph_->engine_name());
    return true;
  }

  /// Each tensor starts at `first_sample` of its operand.
  void operator()(const Addresses& at, int64_t first_sample = 0) const {
    std::unordered_map<int64_t, void*> addresses;
    for (const Place& place : places_) {
      addresses.emplace(std::ssize(addresses) + 1,
                        (place.is_output ? at.outputs : at.inputs)[place.operand] +
                            place.offset_bytes + first_sample * place.sample_bytes);
    }
    check(cudnnSetStream(handle_.get(), static_cast<cudaStream_t>(at.stream)), "cudnnSetStream");
    graph_->run(handle_.get(), addresses, at.workspace);
  }

 private:
  struct Place {
    bool is_output;
    int operand;
    int64_t offset_bytes;
    int64_t sample_bytes = 0;
  };

  /// A tensor's id is its place in `places_`, from 1.
  void bind(fe::graph::Tensor_attributes& tensor, const FusedOperand& view, Place place) {
    place.sample_bytes = view.is_shared ? 0 : view.strides[0] * bytes_of(view.type);
    places_.push_back(place);
    tensor.set_name(fmt::format("t{}", places_.size()))
        .set_uid(std::ssize(places_))
        .set_dim(view.dims)
        .set_stride(view.strides)
        .set_data_type(type_of(view.type));
  }

  Owned<cudnnHandle_t> handle_;
  int64_t workspace_bytes_;
  std::shared_ptr<EngineGraph> graph_;
  std::vector<Place> places_;
};

template <class Attributes>
Attributes sliding(const ConvParams& window) {
  Attributes attributes;
  const int64_t after = window.padding + window.overhang;
  attributes.set_pre_padding({window.padding, window.padding})
      .set_post_padding({after, after})
      .set_stride({window.stride, window.stride})
      .set_dilation({1, 1});
  return attributes;
}

/// All that cuDNN's heuristics know of the current device, as JSON.
std::string device_description() {
  int device = 0;
  cuda::check(cudaGetDevice(&device), "cudaGetDevice");
  fe::DeviceProperties properties;
  std::vector<uint8_t> text;
  fe::error_t status = properties.set_device_id(device).build();
  if (status.is_good()) status = properties.serialize(text);
  if (status.is_bad()) return "none, since " + status.get_message();
  return {text.begin(), std::ranges::find(text, 0)};
}

/// The first cuDNN with a deterministic gradient of attention on a kind of GPU, or 0. Before 9.15.1
/// the frontend copies from a temporary for it on Hopper, which a CUDA graph must not capture.
int64_t first_with_deterministic_gradient(int architecture) {
  if (architecture == 8) return 91801;
  if (architecture == 9) return 91501;
  return architecture == 10 ? 91800 : 0;
}

/// Fused attention over `samples` of the tiles' samples.
Operation fused_attention(const Owned<cudnnHandle_t>& handle, const Attention& op,
                          const Signature& tiles, int64_t samples) {
  const bool forward = op.pass == Attention::Pass::Forward;
  const Shape qkv = op.qkv(tiles);
  const int64_t channels = qkv.c / 3;
  const int64_t heads = channels / op.head_width;
  const int64_t part_bytes = channels * bytes_of(qkv.type);
  const auto by_head = [&](int64_t token_stride) {
    return FusedOperand{{samples, heads, qkv.w, op.head_width},
                        {qkv.w * token_stride, op.head_width, token_stride, 1},
                        qkv.type};
  };
  const FusedOperand saved{{samples, heads, qkv.w, 1}, {heads * qkv.w, qkv.w, 1, 1}, DType::F32};
  const float scale = 1 / std::sqrt(static_cast<float>(op.head_width));

  Operation operation(handle, op, tiles,
                      samples == qkv.n ? "" : fmt::format(", {} samples at a time", samples));
  std::array<Tensor, 3> parts;
  for (int i = 0; i < 3; ++i)
    parts[i] = operation.input(by_head(qkv.c), forward ? 0 : 1, i * part_bytes);
  // Inputs are bound before outputs.
  const auto with_extras = [&](auto attributes) {
    attributes.set_attn_scale(scale).set_causal_mask(op.extras.is_causal);
    if (!op.extras.has_bias) return attributes;
    const auto [of_sequence, of_head] = op.bias_strides(tiles);
    const int64_t matrices = of_head > 0 ? heads : 1;
    const int64_t matrix = qkv.w * qkv.w;
    attributes.set_bias(operation.input({{of_sequence > 0 ? samples : 1, matrices, qkv.w, qkv.w},
                                         {matrices * matrix, matrix, qkv.w, 1},
                                         qkv.type,
                                         of_sequence == 0},
                                        op.bias_input()));
    return attributes;
  };
  if (forward) {
    const auto attributes = with_extras(fe::graph::SDPA_attributes().set_generate_stats(true));
    const auto results = operation.graph().sdpa(parts[0], parts[1], parts[2], attributes);
    operation.output(results[0], by_head(channels), 0);
    operation.output(results[1], saved, 1);
    return operation;
  }
  const Tensor dy = operation.input(by_head(channels), 0);
  const Tensor y = operation.input(by_head(channels), 2);
  const Tensor log_sums = operation.input(saved, 3);
  auto attributes =
      with_extras(fe::graph::SDPA_backward_attributes().set_deterministic_algorithm(true));
  if (op.gives_score_gradients(tiles)) {
    const Tensor dscores = operation.graph().tensor(fe::graph::Tensor_attributes());
    operation.output(dscores,
                     {{samples, heads, qkv.w, qkv.w},
                      {heads * qkv.w * qkv.w, qkv.w * qkv.w, qkv.w, 1},
                      qkv.type},
                     1);
    attributes.set_dbias(dscores);
  }
  const auto results =
      operation.graph().sdpa_backward(parts[0], parts[1], parts[2], y, dy, log_sums, attributes);
  for (int i = 0; i < 3; ++i) operation.output(results[i], by_head(qkv.c), 0, i * part_bytes);
  return operation;
}

}  // namespace

Cudnn::Cudnn(int architecture, Trials& trials) : architecture_(architecture), trials_(trials) {
  cudnnHandle_t made = nullptr;
  check(cudnnCreate(&made), "cudnnCreate");
  handle_ = {made, cudnnDestroy};
  if (explains_engines()) fmt::print(stderr, "cuDNN's device: {}\n", device_description());
}

int64_t Cudnn::version() { return static_cast<int64_t>(cudnnGetVersion()); }

// This call also makes NVRTC a dependency, so that the loader finds it for cuDNN or refuses.
int64_t Cudnn::nvrtc_version() {
  int major = 0;
  int minor = 0;
  if (const nvrtcResult status = nvrtcVersion(&major, &minor); status != NVRTC_SUCCESS)
    fail("NVRTC failed in nvrtcVersion: {}", nvrtcGetErrorString(status));
  return 1000 * major + 10 * minor;
}

Launch Cudnn::convolution(const Op& whole, const Conv& op, const Signature& tiles,
                          EngineRequest& choice) const {
  Operation operation(handle_, whole, tiles);
  fe::graph::Graph& graph = operation.graph();
  if (choice.multiprocessors > 0) graph.set_sm_count(choice.multiprocessors);
  // cuDNN takes the operands of each pass in the op's order.
  const Tensor first = operation.input(channels_last(tiles.inputs[0]), 0);
  const Tensor second = operation.input(channels_last(tiles.inputs[1]), 1);
  Tensor result;
  if (op.pass == Conv::Pass::Forward) {
    result = graph.conv_fprop(first, second, sliding<fe::graph::Conv_fprop_attributes>(op.window));
  } else if (op.pass == Conv::Pass::InputGradient) {
    result = graph.conv_dgrad(first, second, sliding<fe::graph::Conv_dgrad_attributes>(op.window));
  } else {
    result = graph.conv_wgrad(first, second, sliding<fe::graph::Conv_wgrad_attributes>(op.window));
  }
  operation.output(result, channels_last(tiles.outputs[0]), 0);

  using Note = fe::NumericalNote_t;
  EngineDemands demands;
  demands.barred = {Note::DOWN_CONVERT_INPUTS, Note::REDUCED_PRECISION_REDUCTION, Note::FFT,
                    Note::WINOGRAD};
  // This one uses Winograd's method too, and has no note of it.
  if (op.pass == Conv::Pass::WeightGradient) demands.barred_engine = "eng17";
  const bool allows_tensor_cores = op.tf32 || is_16_bit(tiles.inputs[0].type);
  if (!allows_tensor_cores) demands.barred.push_back(Note::TENSOR_CORE);
  const auto trial = [&](int64_t workspace, const Launch& launch) {
    return try_convolution(op, tiles, workspace, launch);
  };
  // For a depthwise convolution, the engines on tensor cores launch kernels for each channel.
  const bool is_depthwise = op.shapes(tiles).weight.c == 1 && &whole != &op;
  demands.prefers_tensor_cores = allows_tensor_cores && !is_depthwise;
  if (!operation.prepare(demands, choice, trials_, trial)) return {};
  return operation;
}

Launch Cudnn::attention(const Attention& op, const Signature& tiles, EngineRequest& choice) const {
  const Shape qkv = op.qkv(tiles);
  // Its dropout would draw by the place in the tile.
  if (!is_16_bit(qkv.type) || op.extras.dropout > 0) return {};
  const int64_t first_version = first_with_deterministic_gradient(architecture_);
  if (op.pass == Attention::Pass::Gradient && (first_version == 0 || version() < first_version)) {
    choice.fall_back(fmt::format("cuDNN {} has no deterministic one on this GPU", version()));
    return {};
  }
  if (op.head_width % 8 != 0) {
    choice.fall_back("its heads are not a multiple of 8 wide");
    return {};
  }

  // The frontend refuses it for a bias that is learned, and cuDNN 9.19 cannot compile it for a
  // mask.
  if (op.pass == Attention::Pass::Gradient && op.extras.has_bias && architecture_ >= 10) {
    choice.fall_back("on this GPU it has no deterministic one with a bias");
    return {};
  }

  // The kernel then leaves the keys' padding unmasked, and a row of very low scores gives NaN:
  // NVIDIA/cudnn-frontend, issue 628.
  if (op.pass == Attention::Pass::Gradient && architecture_ == 9 && qkv.w % 128 == 64) {
    choice.fall_back(fmt::format("on Hopper it can give NaN for {} tokens", qkv.w));
    return {};
  }

  const int64_t at_once = fused_samples(op, tiles);
  std::vector<Operation> operations;
  for (const int64_t samples : {at_once, qkv.n % at_once}) {
    if (samples == 0) continue;
    const Operation& operation =
        operations.emplace_back(fused_attention(handle_, op, tiles, samples));
    const auto trial = [&](int64_t workspace, const Launch& launch) {
      return try_attention(op, tiles, samples, workspace, launch);
    };
    if (operation.prepare({}, choice, trials_, trial)) continue;
    // Without the means to compile them, cuDNN may just leave its fused engines off the list.
    if (operation.graph().has_supported_form() && op.head_width <= kWidestSureHead &&
        first_version != 0 && choice.wrong.empty() && !op.extras.has_bias)
      operation.graph().give_up(operation.graph().objection());
    return {};
  }
  return [operations, at_once, samples = qkv.n](const Addresses& at) {
    for (int64_t first = 0; first < samples; first += at_once)
      (first + at_once <= samples ? operations.front() : operations.back())(at, first);
  };
}

}  // namespace isotrain::cuda
