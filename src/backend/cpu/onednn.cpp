#include "backend/cpu/onednn.h"

#include <dnnl.hpp>
#include <omp.h>

#include <string_view>

#include "base/errors.h"

namespace isotrain::cpu {
namespace {

using Layout = dnnl::memory::desc;
using Tag = dnnl::memory::format_tag;

Layout layout_of(const Shape& shape, Tag tag = Tag::nhwc) {
  return {{shape.n, shape.c, shape.h, shape.w}, dnnl::memory::data_type::f32, tag};
}

/// Version 2 takes an operation's arguments through a descriptor of its own.
template <class Primitive, class... Hint>
auto describer(const dnnl::engine& engine, const Hint&... hint) {
  return [&](const auto&... arguments) {
    dnnl::primitive_attr attributes;
    attributes.set_scratchpad_mode(dnnl::scratchpad_mode::user);
#if DNNL_VERSION_MAJOR >= 3
    return typename Primitive::primitive_desc(engine, arguments..., hint..., attributes);
#else
    return typename Primitive::primitive_desc({arguments...}, attributes, engine, hint...);
#endif
  };
}

/// A primitive on channels-last tiles. It has its own form of the weight, which is kept in the
/// workspace for the length of a call, followed by its scratchpad.
class DirectConvolution {
 public:
  explicit DirectConvolution(const DirectProblem& problem) : pass_(problem.pass) {
    const Conv::Shapes& shapes = problem.shapes;
    const Layout x = layout_of(shapes.x);
    const Layout y = layout_of(shapes.y);
    const Layout any_weight = layout_of(shapes.weight, Tag::any);
    const dnnl::memory::dims strides{problem.stride_down, problem.stride_across};
    const dnnl::memory::dims padding{problem.padding, problem.padding};
    const auto direct = dnnl::algorithm::convolution_direct;

    const auto forward = describer<dnnl::convolution_forward>(engine_)(
        dnnl::prop_kind::forward_training, direct, x, any_weight, y, strides, padding, padding);
    if (pass_ == Conv::Pass::Forward) {
      adopt(forward, forward.weights_desc());
    } else if (pass_ == Conv::Pass::InputGradient) {
      const auto chosen = describer<dnnl::convolution_backward_data>(engine_, forward)(
          direct, x, any_weight, y, strides, padding, padding);
      adopt(chosen, chosen.weights_desc());
    } else {
      const auto chosen = describer<dnnl::convolution_backward_weights>(engine_, forward)(
          direct, x, any_weight, y, strides, padding, padding);
      adopt(chosen, chosen.diff_weights_desc());
    }
    x_ = unbound(x);
    y_ = unbound(y);
    weight_ = unbound(layout_of(shapes.weight));
    repack_ = pass_ == Conv::Pass::WeightGradient ? dnnl::reorder(packed_, weight_)
                                                  : dnnl::reorder(weight_, packed_);
  }

  bool tuned() const { return tuned_; }

  int64_t workspace_bytes() const {
    return packed_bytes_ + static_cast<int64_t>(scratchpad_.get_desc().get_size());
  }

  void operator()(const Addresses& at) {
    packed_.set_data_handle(at.workspace);
    scratchpad_.set_data_handle(at.workspace + packed_bytes_);
    if (pass_ == Conv::Pass::WeightGradient) {
      bind(at.inputs[1], at.outputs[0], at.inputs[0]);
      run(DNNL_ARG_SRC, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_DST);
      repack_.execute(stream_, packed_, weight_);
    } else if (pass_ == Conv::Pass::Forward) {
      bind(at.inputs[0], at.inputs[1], at.outputs[0]);
      repack_.execute(stream_, weight_, packed_);
      run(DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST);
    } else {
      bind(at.outputs[0], at.inputs[1], at.inputs[0]);
      repack_.execute(stream_, weight_, packed_);
      run(DNNL_ARG_DIFF_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_DST);
    }
    stream_.wait();
  }

 private:
  dnnl::memory unbound(const Layout& layout) const { return {layout, engine_, DNNL_MEMORY_NONE}; }

  void adopt(const dnnl::primitive_desc& chosen, const Layout& packed) {
    const std::string_view name = chosen.impl_info_str();
    tuned_ = name.find("jit") != std::string_view::npos || name.starts_with("brg");
    // Its fallback through unfolded patches is slower than the backend's own.
    tuned_ = tuned_ && name.find("gemm:") == std::string_view::npos;
    primitive_ = dnnl::primitive(chosen);
    packed_ = unbound(packed);
    packed_bytes_ = round_up(static_cast<int64_t>(packed.get_size()), 256);
    scratchpad_ = unbound(chosen.scratchpad_desc());
  }

  void bind(void* x, void* weight, void* y) {
    x_.set_data_handle(x);
    weight_.set_data_handle(weight);
    y_.set_data_handle(y);
  }

  void run(int x_role, int weight_role, int y_role) {
    primitive_.execute(
        stream_,
        {{x_role, x_}, {weight_role, packed_}, {y_role, y_}, {DNNL_ARG_SCRATCHPAD, scratchpad_}});
  }

  Conv::Pass pass_;
  dnnl::engine engine_{dnnl::engine::kind::cpu, 0};
  dnnl::stream stream_{engine_};
  dnnl::primitive primitive_;
  dnnl::reorder repack_;
  dnnl::memory x_, weight_, y_, packed_, scratchpad_;
  int64_t packed_bytes_ = 0;
  bool tuned_ = false;
};

}  // namespace

void use_one_thread() { omp_set_num_threads(1); }

std::string onednn_version() {
  const dnnl_version_t* version = dnnl_version();
  return fmt::format("{}.{}.{}", version->major, version->minor, version->patch);
}

std::string onednn_instruction_set() {
  const dnnl_cpu_isa_t isa = dnnl_get_effective_cpu_isa();
  if (isa == dnnl_cpu_isa_avx2) return "avx2";
  if (isa == dnnl_cpu_isa_avx512_core) return "avx512_core";
  return fmt::format("oneDNN {:#x}", static_cast<unsigned>(isa));
}

void multiply(const GemmSize& size, const Matrix& a, const Matrix& b, float* c, int64_t c_stride,
              float scale, bool accumulate) {
  const dnnl_status_t status = dnnl_sgemm(
      a.transposed ? 'T' : 'N', b.transposed ? 'T' : 'N', size.rows, size.columns, size.depth,
      scale, a.data, a.stride, b.data, b.stride, accumulate ? 1.0F : 0.0F, c, c_stride);
  if (status != dnnl_success)
    fail("oneDNN's sgemm failed with status {}", static_cast<int>(status));
}

int64_t onednn_vector_floats() {
  const auto isa = static_cast<unsigned>(dnnl_get_effective_cpu_isa());
  const auto wide = static_cast<unsigned>(dnnl_cpu_isa_avx512_core);
  return (isa & wide) == wide ? 16 : 8;
}

Launch direct_convolution(const DirectProblem& problem, int64_t workspace_bytes) {
  try {
    DirectConvolution convolution(problem);
    if (convolution.tuned() && convolution.workspace_bytes() <= workspace_bytes) {
      return convolution;
    }
  } catch (const dnnl::error& error) {
    if (error.status != dnnl_unimplemented) throw;
  }
  return {};
}

}  // namespace isotrain::cpu
