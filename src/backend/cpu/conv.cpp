#define HWY_TARGET_INCLUDE "backend/cpu/conv.cpp"
#include "ir/scratch/conv.h"

#include <hwy/foreach_target.h>

#include "backend/cpu/patches.h"
#include "backend/cpu/vectors/kernels-inl.h"
#include "backend/cpu/vectors/several-inl.h"

HWY_BEFORE_NAMESPACE();
namespace isotrain::cpu::HWY_NAMESPACE {

namespace {

using Pass = Conv::Pass;

/// Does an epilogue's work on some of a row. `sums(first, count)` loads the product's.
template <class Sums>
HWY_FLATTEN void finish_row(const ConvCall& conv, int64_t at, int64_t column, int64_t length,
                            Sums sums) {
  using Kind = FusedConv::Epilogue;
  float* result = conv.result() + at;
  const auto write = [&](float* to, auto value) {
    for_each_vector(length, [&](int64_t i, int64_t n) { store(to + i, value(i, n), n); });
  };
  const Kind kind = conv.op.epilogue;
  if (kind == Kind::None) return write(result, sums);
  const bool bias_first = kind != Kind::Residual && kind != Kind::GeluGradient;
  const float* first = conv.epilogue_input(0) + (bias_first ? column : at);
  const auto with_first = [&](int64_t i, int64_t n) { return sums(i, n) + load(first + i, n); };
  if (kind == Kind::BiasGelu) {
    map_row(
        length, with_first, [](auto x) { return gelu(x); },
        [to = conv.epilogue_output() + at](int64_t i, int64_t n, Vector<> y) {
          store(to + i, y, n);
        });
  } else if (kind == Kind::BiasResidual) {
    write(result, [&, residual = conv.epilogue_input(1) + at](int64_t i, int64_t n) {
      return with_first(i, n) + load(residual + i, n);
    });
  } else if (kind == Kind::GeluGradient) {
    map_row(
        length,
        [&, bias = conv.epilogue_input(1) + column](int64_t i, int64_t n) {
          return load(first + i, n) + load(bias + i, n);
        },
        [](auto x) { return gelu_slope(x); },
        [&](int64_t i, int64_t n, Vector<> slope) { store(result + i, sums(i, n) * slope, n); });
  } else {
    write(result, with_first);
  }
}

/// The matrix that an epilogue reads or writes, beside the result.
const float* touched_by(const ConvCall& conv) {
  switch (conv.op.epilogue) {
    case FusedConv::Epilogue::BiasResidual:
      return conv.epilogue_input(1);
    case FusedConv::Epilogue::Residual:
    case FusedConv::Epilogue::GeluGradient:
      return conv.epilogue_input(0);
    case FusedConv::Epilogue::BiasGelu:
      return conv.epilogue_output();
    default:
      return nullptr;
  }
}

/// A convolution as matrix products over its pixels, in the orders of `ConvMethod`.
class DirectConv {
 public:
  DirectConv(const ConvCall& conv, Workspace& workspace)
      : conv_(conv),
        pass_(conv.op.conv.pass),
        x_(conv.shapes.x),
        y_(conv.shapes.y),
        patches_(conv.op.conv.window, x_, y_),
        depth_(patches_.depth()),
        workspace_(workspace) {}

  void pointwise_weight_gradient() {
    std::byte* room = workspace_.rest();
    const bool as_one = conv_.has_adjacent_slices();
    for (int slice = 0; slice < (as_one ? 1 : conv_.slices()); ++slice) {
      Gemm product = weight_gradient({conv_.first(slice), conv_.y_stride()},
                                     {conv_.second(slice), x_.c}, y_.rows(), 0, slice);
      if (as_one) product.size.rows *= 2;
      multiply(product, room);
    }
  }

  /// Two slices are one product where they can be. Otherwise, if they give terms of the result, the
  /// first leaves its own there, and the second adds to it.
  void pointwise() {
    if (pass_ == Pass::WeightGradient) return pointwise_weight_gradient();
    std::byte* room = workspace_.rest();
    const bool is_forward = pass_ == Pass::Forward;
    const int64_t width = is_forward ? y_.c : x_.c;
    const auto product_of = [&](int slice) -> Gemm {
      return {{y_.rows(), width, x_.c + y_.c - width},
              {conv_.first(slice), is_forward ? x_.c : conv_.y_stride()},
              {conv_.second(slice), x_.c, nullptr, is_forward},
              {conv_.result(slice), is_forward ? conv_.y_stride() : x_.c},
              false,
              {},
              conv_.part()};
    };
    const bool as_one = conv_.has_adjacent_slices();
    Gemm last = product_of(as_one ? 0 : conv_.slices() - 1);
    last.epilogue.touched[0] = {touched_by(conv_), width};
    if (as_one) {
      (is_forward ? last.size.columns : last.size.depth) *= 2;
      if (!is_forward) last.second_run = conv_.first(1);
    } else if (conv_.slices() == 2) {
      multiply(product_of(0), room);
    }
    if (!as_one && conv_.op.sums_slices()) {
      last.c = {};
      last.epilogue.touched[1] = {conv_.result(), width};
      last.epilogue.finish = [&](int64_t row, int64_t column, int64_t count, float* sums) {
        const float* earlier = conv_.result() + row * width + column;
        finish_row(conv_, row * width + column, column, count,
                   [=](int64_t i, int64_t n) { return load(earlier + i, n) + load(sums + i, n); });
      };
    } else if (conv_.op.epilogue != FusedConv::Epilogue::None) {
      last.epilogue.finish = [&](int64_t row, int64_t column, int64_t count, float* sums) {
        finish_row(conv_, row * width + column, column, count,
                   [=](int64_t i, int64_t n) { return load(sums + i, n); });
      };
    }
    multiply(last, room);
  }

  /// A product for each tap, over the pixels that it joins. The padding is left out.
  void by_taps() {
    auto* of_x = workspace_.take<int64_t>(y_.rows());
    auto* of_y = workspace_.take<int64_t>(y_.rows());
    std::byte* room = workspace_.rest();
    float* result = conv_.result();
    // The only tap of a window that has no padding writes all of y.
    const bool adds =
        pass_ == Pass::InputGradient || depth_ > x_.c || conv_.op.conv.window.padding > 0;
    if (pass_ != Pass::WeightGradient && adds) clear_own(pass_ == Pass::Forward ? y_ : x_);
    for (int64_t column = 0; column < depth_; column += x_.c) {
      const int64_t pixels = patches_.join(column / x_.c, of_x, of_y);
      const Matrix dy{conv_.first(), y_.c, of_y};
      if (pass_ == Pass::WeightGradient) {
        if (pixels > 0 || !conv_.deposits())
          multiply(weight_gradient(dy, {conv_.second(), x_.c, of_x}, pixels, column), room);
        continue;
      }
      const Matrix weight{conv_.second() + column, depth_};
      if (pass_ == Pass::Forward) {
        multiply(own_pixels({{pixels, y_.c, x_.c},
                             {conv_.first(), x_.c, of_x},
                             weight.transpose(),
                             {result, y_.c, of_y},
                             adds},
                            y_),
                 room);
      } else {
        add_whole(own_pixels({{pixels, x_.c, y_.c}, dy, weight, {result, x_.c, of_x}, true}, x_),
                  room);
      }
    }
  }

  /// Patches are unfolded into the workspace, some runs at a time. Two slices of y share them.
  void by_patches() {
    auto* patches = workspace_.take<float>(std::min(y_.rows(), kPatchesAtOnce) * depth_);
    std::byte* room = workspace_.rest();
    if (pass_ == Pass::InputGradient) {
      float* result = conv_.result();
      const Matrix weight{conv_.second(), depth_};
      const auto [first, last] = conv_.part().of(y_.rows(), y_.h * y_.w);
      const int64_t pixels = y_.h * y_.w;
      std::fill(result + first / pixels * x_.sample_elements(),
                result + last / pixels * x_.sample_elements(), 0.0F);
      for (int64_t end = last; end > first; end -= kPatchesAtOnce) {
        const int64_t rows = std::min(kPatchesAtOnce, end - first);
        multiply({{rows, depth_, y_.c},
                  {conv_.first() + (end - rows) * y_.c, y_.c},
                  weight,
                  {patches, depth_}},
                 room);
        patches_.fold(patches, end - rows, rows, result);
      }
      return;
    }
    const auto [first, last] = (pass_ == Pass::Forward ? conv_.part() : KernelPart()).of(y_.rows());
    for (int64_t begin = first; begin < last; begin += kPatchesAtOnce) {
      const int64_t rows = std::min(kPatchesAtOnce, last - begin);
      const Matrix unfolded = patches_.unfold(
          pass_ == Pass::Forward ? conv_.first() : conv_.second(), begin, rows, patches);
      for (int slice = 0; slice < conv_.slices(); ++slice) {
        if (pass_ == Pass::Forward) {
          multiply({{rows, y_.c, depth_},
                    unfolded,
                    Matrix{conv_.second(slice), depth_}.transpose(),
                    {conv_.result(slice) + begin * y_.c, y_.c}},
                   room);
        } else {
          multiply({{y_.c, depth_, rows},
                    Matrix{conv_.first(slice) + begin * y_.c, y_.c}.transpose(),
                    unfolded,
                    {conv_.result(slice), depth_},
                    begin > 0,
                    {},
                    conv_.part()},
                   room);
        }
      }
    }
  }

  /// The two rounds of `conv_rounds`.
  void by_runs_of_patches(const Call& call) {
    const KernelPart part = conv_.part();
    const int64_t weights = y_.c * depth_;
    const Signature tiles = conv_.op.of_slice(call.tiles);
    auto* sums = workspace_.take<float>(kept_run_sums(conv_.op.conv, tiles, conv_.slices()));
    if (part.round == 1)
      return add_runs(call.at.workspace, conv_.op.workspace_bytes(call.tiles, DeviceKind::Cpu));
    auto* patches = workspace_.take<float>(kRun * depth_);
    std::byte* room = workspace_.rest();
    for (auto [first, end] = part.of(y_.rows(), kRun); first < end; first += kRun) {
      const int64_t rows = std::min(kRun, end - first);
      const Matrix unfolded = patches_.unfold(conv_.second(), first, rows, patches);
      for (int slice = 0; slice < conv_.slices(); ++slice, sums += weights) {
        multiply({{y_.c, depth_, rows},
                  Matrix{conv_.first(slice) + first * y_.c, y_.c}.transpose(),
                  unfolded,
                  {sums, depth_}},
                 room);
      }
    }
  }

 private:
  /// This part's share of the weights, from all parts' workspaces, which lie so far `apart`.
  void add_runs(const std::byte* workspaces, int64_t apart) const {
    const int64_t weights = y_.c * depth_;
    const auto [begin, end] = conv_.part().of(weights, 16);
    for (int slice = 0; slice < conv_.slices(); ++slice) {
      float* total = conv_.result(slice);
      std::fill(total + begin, total + end, 0.0F);
      for (KernelPart other{0, conv_.part().count}; other.number < other.count; ++other.number) {
        const auto [first, last] = other.of(y_.rows(), kRun);
        const auto* sums =
            reinterpret_cast<const float*>(workspaces + other.number * apart) + slice * weights;
        for (int64_t row = first; row < last; row += kRun, sums += conv_.slices() * weights) {
          for (int64_t i = begin; i < end; ++i) total[i] += sums[i];
        }
      }
    }
  }

  void clear_own(const Shape& result) const {
    const auto [first, last] = conv_.part().of(result.rows());
    std::fill(conv_.result() + first * result.c, conv_.result() + last * result.c, 0.0F);
  }

  /// Those rows of a tap's product that are this part's pixels of the result.
  Gemm own_pixels(Gemm product, const Shape& result) const {
    const auto [first, last] = conv_.part().of(result.rows());
    const std::span picked(product.c.picked, product.size.rows);
    const int64_t before = std::ranges::lower_bound(picked, first) - picked.begin();
    product.size.rows = std::ranges::lower_bound(picked, last) - picked.begin() - before;
    product.a.picked += before;
    product.c.picked += before;
    return product;
  }

  /// Of the tap whose weights start at `column`.
  Gemm weight_gradient(const Matrix& dy, const Matrix& x, int64_t pixels, int64_t column = 0,
                       int slice = 0) const {
    Gemm product{{y_.c, x_.c, pixels}, dy.transpose(), x};
    product.part = conv_.part();
    if (!conv_.deposits()) {
      product.c = {conv_.result(slice) + column, depth_};
      return product;
    }
    product.epilogue.touched[0] = {conv_.deposit(slice).sums + column, depth_, sizeof(uint64_t)};
    product.epilogue.finish = [into = conv_.deposit(slice), column, depth = depth_](
                                  int64_t row, int64_t first, int64_t count, float* sums) {
      deposit(into, row * depth + column + first, sums, count);
    };
    return product;
  }

  /// Adds the whole of each dot product to c, and not its runs one by one.
  static void add_whole(Gemm product, std::byte* room) {
    if (product.size.depth > kRun) {
      const Rows<float> c = std::exchange(product.c, {});
      product.accumulate = false;
      product.epilogue.touched[0] = {c.data, c.stride, sizeof(float), c.picked};
      product.epilogue.finish = [c](int64_t row, int64_t column, int64_t count, float* sums) {
        float* into = c.row(row) + column;
        for (int64_t i = 0; i < count; ++i) into[i] += sums[i];
      };
    }
    multiply(product, room);
  }

  const ConvCall& conv_;
  Pass pass_;
  Shape x_, y_;
  Patches patches_;
  int64_t depth_;
  Workspace& workspace_;
};

void fused_conv(const FusedConv& op, const Call& call) {
  const ConvCall conv(op, call);
  Workspace workspace(op, call);
  switch (conv_method(op.conv.window, conv.shapes.x, conv.shapes.y)) {
    case ConvMethod::Pointwise:
      return DirectConv(conv, workspace).pointwise();
    case ConvMethod::Patches:
      if (conv.part().rounds > 1) return DirectConv(conv, workspace).by_runs_of_patches(call);
      return DirectConv(conv, workspace).by_patches();
    case ConvMethod::Taps:
      return DirectConv(conv, workspace).by_taps();
    case ConvMethod::Winograd:
      return winograd(conv, workspace);
  }
}

void plain_conv(const Conv& op, const Call& call) {
  fused_conv({op, CutAxis::None, FusedConv::Epilogue::None}, call);
}

}  // namespace

void add_conv(KernelTable& table) {
  table.add(plain_conv);
  table.add(fused_conv);
}

}  // namespace isotrain::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
